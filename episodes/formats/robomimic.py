"""HDF5 with a group per episode: robomimic, MimicGen, LIBERO, RoboCasa, robosuite, Isaac Lab and ManiSkill."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ..containers import hdf5
from ..containers.hdf5 import hdf5_columns
from ..files import File, natural_order, reading
from ..schema.scan import Scan, as_text, json_value, nested, stored_rate
from ..schema.table import Table
from .hdf5 import ManyEpisodesHdf5
from .reader import MIRRORING

_EPISODE = re.compile(r"(demo|traj|trajectory|episode|ep|rollout)[_-]?\d+", re.IGNORECASE)
_LEAST_UNNAMED_EPISODES = 3  # two groups with an action each may be two arms
_GROUPS_ASKED = 8
_MOVES = "arm_delta"
_LIBERO_CAMERAS = {"agentview_rgb", "eye_in_hand_rgb"}


class Robomimic(ManyEpisodesHdf5):
    name = "robomimic"

    @classmethod
    def recognises(cls, source: File, file: Any) -> bool:
        return bool(_episode_groups(file)) or "env_args" in getattr(hdf5.lookup(file, "data"), "attrs", ())

    def declared_groups(self, column: str) -> dict[str, dict[str, Any]]:
        return {_MOVES: {"absolute": False}} if column == "action" else {}

    def episode_names(self, name: str, file: Any) -> list[str]:
        return list(_episode_groups(file))

    def stored_splits(self, name: str, file: Any) -> Mapping[str, list[str]]:
        mask = hdf5.lookup(file, "mask")
        columns = hdf5_columns(self.tree.file(name), mask) if hdf5.is_group(mask) else {}
        return {split: [as_text(episode) for episode in column.read().flat] for split, column in columns.items()}

    def first_table(self, name: str, file: Any) -> Table:
        paths = islice(_episode_groups(file).values(), _GROUPS_ASKED)
        groups = (hdf5_columns(self.tree.file(name), hdf5.lookup(file, path)) for path in paths)
        return self.table(next((columns for columns in groups if any(map(len, columns.values()))), {}))

    def scanner(self, name: str, file: Any) -> Callable[[str, str], Scan]:
        source, paths = self.tree.file(name), _episode_groups(file)
        parents = dict.fromkeys(map(posixpath.dirname, paths.values()))
        known = {"mask", *parents, *paths.values()}
        of_all, of_each = self.facts(name)
        shared = _fields_of(file, "", known) | of_all
        fields = {parent: shared | (_fields_of(file[parent], parent, known) if parent else {}) for parent in parents}

        def scan_episode(episode: str, episode_id: str) -> Scan:
            if episode not in paths:
                raise ValueError("it is listed but not in the file: the recording was cut off")
            group = hdf5.lookup(file, paths[episode])
            own = fields[posixpath.dirname(paths[episode])] | hdf5.attributes(group) | of_each.get(episode, {})
            return self._scan_group(source, group, own, episode_id)

        return scan_episode

    def facts(self, name: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """What other files say of all episodes in a file, and of each."""
        return {}, {}

    def _scan_group(self, source: File, group: Any, fields: dict[str, Any], episode_id: str) -> Scan:
        scan = self.table(hdf5_columns(source, group)).scan_rows(episode_id, fields=fields)
        scan.instruction = _instruction(fields) or scan.instruction or _task_name(fields)
        scan.fps = scan.fps or _nested_rate(fields)
        if not self.keys.action and isinstance(scan.actions, np.ndarray):
            scan.action_groups = _controller_groups(fields, scan.actions)
        convention = as_text(fields.get("macros_image_convention", ""))
        is_libero = scan.cameras.keys() >= _LIBERO_CAMERAS
        if is_libero and not convention:
            convention = "opengl"
            scan.assumed.append("the images are stored upside down, as LIBERO's are")
        if is_libero and convention == "opengl":
            scan.assumed.append(
                f"{MIRRORING}frames are wanted upright. lerobot and openpi turn LIBERO's by 180 degrees, "
                "which is the mirror image; open with mirror=True for their view"
            )
        if convention == "opengl":
            scan.cameras = {camera: replace(track, upside_down=True) for camera, track in scan.cameras.items()}
        return scan


class ManiSkill(Robomimic):
    """Groups `traj_N`, and a JSON file beside them with the task and each episode's facts."""

    name = "maniskill"
    usual_fps = 20

    @classmethod
    def recognises(cls, source: File, file: Any) -> bool:
        return next(iter(file)).startswith("traj_") and bool(_episode_groups(file))

    def companions(self, name: str) -> list[str]:
        return [self.tree.spelled(f"{name.rpartition('.')[0]}.json")]

    def episode_names(self, name: str, file: Any) -> list[str]:
        return sorted({*super().episode_names(name, file), *self.facts(name)[1]}, key=natural_order)

    def facts(self, name: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        file = self.tree.file(self.companions(name)[0])
        if not file.exists:
            return {}, {}
        with reading(file):
            shared = _present(file.read_json())
            return shared, {f"traj_{int(facts['episode_id'])}": _present(facts) for facts in shared.pop("episodes", ())}


def _episode_groups(file: Any) -> dict[str, str]:
    """The path of each episode's group, by the episode's name and in order. They lie at the top or one level down."""
    if _holds_action(file):
        return {}
    paths = _episodes_in(file) or [
        f"{name}/{episode}" for name in file if name != "mask" for episode in _episodes_in(hdf5.member(file, name))
    ]
    paths.sort(key=natural_order)
    has_one_parent = len(set(map(posixpath.dirname, paths))) == 1
    return {posixpath.basename(path) if has_one_parent else path: path for path in paths}


def _episodes_in(parent: Any) -> list[str]:
    if not hdf5.is_group(parent) or _holds_action(parent):
        return []
    names = list(parent)
    named = [name for name in names if _EPISODE.fullmatch(name)]
    unnamed = [name for name in names if not _EPISODE.fullmatch(name) and _holds_action(hdf5.member(parent, name))]
    are_groups = bool(named) and hdf5.is_group(hdf5.member(parent, named[0]))
    return named + unnamed if are_groups or len(unnamed) >= _LEAST_UNNAMED_EPISODES else []


def _holds_action(group: Any) -> bool:
    return any(hdf5.lookup(group, name) is not None for name in ("action", "actions"))


def _fields_of(group: Any, path: str, known: set[str]) -> dict[str, Any]:
    """A group's attributes, and its members that are not `known`: single values, or None for anything else."""
    members = {name: hdf5.member(group, name) for name in group if posixpath.join(path, name) not in known}
    values = {name: member[()] if getattr(member, "shape", None) == () else None for name, member in members.items()}
    return hdf5.attributes(group) | values


def _instruction(fields: Mapping[str, Any]) -> str:
    text = nested(fields, "ep_meta", "lang") or nested(fields, "problem_info", "language_instruction") or ""
    return ("".join(map(str, text)) if isinstance(text, list) else str(text)).strip('"')


def _task_name(fields: Mapping[str, Any]) -> str:
    paths = (("env_args", "env_name"), ("env_info", "env_id"), ("env_info", "env_name"), ("env_name",), ("env",))
    return next(filter(None, (as_text(nested(fields, *path)) for path in paths)), "")


def _controller_groups(fields: Mapping[str, Any], actions: np.ndarray) -> dict[str, list[int]]:
    """The columns of one arm's moves and of its gripper, where the controller is said to take moves."""
    if actions.ndim != 2 or not (moved := _moved_columns(fields)):
        return {}
    # Diffusion Policy's files of absolute actions still name the controller that took moves, which end at 1.
    if actions.shape[1] not in (moved, moved + 1) or not np.abs(actions).max(initial=0) <= 1.001:
        return {}
    return {_MOVES: list(range(moved))} | ({"gripper": [moved]} if actions.shape[1] > moved else {})


def _moved_columns(fields: Mapping[str, Any]) -> int:
    """How many of the action's first columns robosuite's, ManiSkill's or Isaac Lab's metadata calls moves."""
    settings = nested(fields, "env_args", "env_kwargs") or nested(fields, "env_info")
    if controller := nested(settings, "controller_configs"):
        arm = nested(controller, "body_parts", "right") or controller
        if nested(arm, "control_delta") is False or nested(arm, "input_type") == "absolute":
            return 0
        return {"OSC_POSE": 6, "IK_POSE": 6, "OSC_POSITION": 3}.get(as_text(nested(arm, "type")), 0)
    mode = as_text(nested(fields, "control_mode") or nested(fields, "env_info", "env_kwargs", "control_mode"))
    if mode in ("pd_ee_delta_pose", "pd_ee_delta_pos"):
        return 6 if mode.endswith("pose") else 3
    return 6 if "-IK-Rel" in as_text(nested(fields, "env_args", "env_name")) else 0


def _nested_rate(fields: Mapping[str, Any]) -> float | None:
    paths = (("env_args", "env_kwargs"), ("env_info",), ("env_info", "env_kwargs", "sim_config"))
    stated = filter(None, (stored_rate(json_value(nested(fields, *path))) for path in paths))
    # Isaac Lab states the length of a physics step, and how many of them make a step.
    step, decimation = (nested(fields, "env_args", "sim_args", key) for key in ("dt", "decimation"))
    is_stated = isinstance(step, float) and isinstance(decimation, int) and step * decimation > 0
    return next(stated, round(1 / (step * decimation), 6) if is_stated else None)


def _present(facts: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in facts.items() if value is not None}
