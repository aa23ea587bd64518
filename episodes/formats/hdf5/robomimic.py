"""HDF5 with a group per episode: robomimic, MimicGen, LIBERO, RoboCasa, robosuite, Isaac Lab and their like."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ...storage import hdf5
from ...storage.files import natural_order
from ...storage.hdf5_columns import Hdf5Column, hdf5_columns
from ..fields import as_text, json_value, nested, stored_rate
from ..reader import Scan
from ..table import Table
from .many_episodes import ManyEpisodesHdf5

_EPISODE = re.compile(r"(demo|traj|trajectory|episode|ep|rollout)[_-]?\d+", re.IGNORECASE)
_LEAST_UNNAMED_EPISODES = 3  # two groups with an action each may be two arms
_GROUPS_ASKED = 8
_LIBERO_CAMERAS = {"agentview_rgb", "eye_in_hand_rgb"}


class Robomimic(ManyEpisodesHdf5):
    name = "robomimic"

    @classmethod
    def recognises(cls, file: Any) -> bool:
        return bool(episode_groups(file)[1]) or "env_args" in getattr(hdf5.lookup(file, "data"), "attrs", ())

    def episode_names(self, name: str, file: Any) -> list[str]:
        return episode_groups(file)[1]

    def stored_splits(self, file: Any) -> Mapping[str, list[str]]:
        mask = hdf5.lookup(file, "mask")
        columns = hdf5_columns("", mask) if isinstance(mask, Mapping) else {}
        return {split: [as_text(episode) for episode in column.read().flat] for split, column in columns.items()}

    def first_table(self, name: str, file: Any) -> Table:
        parent, episodes = episode_groups(file)
        groups = (self._columns(name, hdf5.member(parent, episode)) for episode in episodes[:_GROUPS_ASKED])
        return self.table(next((columns for columns in groups if any(map(len, columns.values()))), {}))

    def scanner(self, name: str, file: Any) -> Callable[[str, str], Scan]:
        return partial(self._scan_group, name, episode_groups(file)[0], self.shared_fields(name, file))

    def shared_fields(self, name: str, file: Any) -> dict[str, Any]:
        """What an open file stores for all of its episodes."""
        parent, episodes = episode_groups(file)
        fields, known = hdf5.attributes(file) | hdf5.attributes(parent), {"mask", parent.name.lstrip("/"), *episodes}
        return fields | {key: _constant(hdf5.member(g, key)) for g in (file, parent) for key in g if key not in known}

    def _scan_group(self, name: str, parent: Any, shared: dict[str, Any], episode: str, episode_id: str) -> Scan:
        if (group := hdf5.lookup(parent, episode)) is None:
            raise ValueError("it is listed but not in the file: the recording was cut off")
        fields = shared | hdf5.attributes(group)
        scan = self.table(self._columns(name, group)).scan(episode_id, fields=fields)
        scan.instruction = _instruction(fields) or scan.instruction or _task_name(fields)
        scan.fps = _rate(fields)
        convention = as_text(fields.get("macros_image_convention", ""))
        if not convention and scan.cameras.keys() >= _LIBERO_CAMERAS:
            convention = "opengl"
            scan.assumed.append("the images are stored upside down, as LIBERO's are")
        if convention == "opengl":
            scan.cameras = {camera: replace(track, upside_down=True) for camera, track in scan.cameras.items()}
        return scan

    def _columns(self, name: str, group: Any) -> dict[str, Hdf5Column]:
        return hdf5_columns(self.tree.path(name), group)


def episode_groups(file: Any) -> tuple[Any, list[str]]:
    """The group whose members are episodes, and their names in order; no names if there is no such group."""
    tops = ["data"] if hdf5.lookup(file, "data") is not None else islice(file, _GROUPS_ASKED)
    for parent in (file, *(hdf5.member(file, name) for name in tops)):
        if not isinstance(parent, Mapping) or _holds_action(parent) or _holds_action(file):
            continue
        named = [name for name in parent if _EPISODE.fullmatch(name)]
        others = [name for name in parent if not _EPISODE.fullmatch(name)]
        unnamed = [name for name in others if _holds_action(hdf5.member(parent, name))]
        if (named and isinstance(hdf5.member(parent, named[0]), Mapping)) or len(unnamed) >= _LEAST_UNNAMED_EPISODES:
            return parent, sorted(named + unnamed, key=natural_order)
    return file, []


def _holds_action(group: Any) -> bool:
    return any(hdf5.lookup(group, name) is not None for name in ("action", "actions"))


def _constant(member: Any) -> Any:
    """The value of a dataset that lies beside the episodes, if it is a single one."""
    return member[()] if getattr(member, "shape", None) == () else None


def _instruction(fields: Mapping[str, Any]) -> str:
    text = nested(fields, "ep_meta", "lang") or nested(fields, "problem_info", "language_instruction") or ""
    return ("".join(map(str, text)) if isinstance(text, list) else str(text)).strip('"')


def _task_name(fields: Mapping[str, Any]) -> str:
    paths = (("env_args", "env_name"), ("env_info", "env_id"), ("env_info", "env_name"), ("env_name",), ("env",))
    return next(filter(None, (as_text(nested(fields, *path)) for path in paths)), "")


def _rate(fields: Mapping[str, Any]) -> float | None:
    paths = (("env_args", "env_kwargs"), ("env_info",), ("env_info", "env_kwargs", "sim_config"))
    stated = filter(None, (stored_rate(fields), *(stored_rate(json_value(nested(fields, *path))) for path in paths)))
    # Isaac Lab states the length of a physics step, and how many of them make a step.
    step, decimation = (nested(fields, "env_args", "sim_args", key) for key in ("dt", "decimation"))
    is_stated = isinstance(step, float) and isinstance(decimation, int) and step * decimation > 0
    return next(stated, round(1 / (step * decimation), 6) if is_stated else None)
