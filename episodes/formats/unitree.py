"""Unitree's teleoperation recorder: a folder per episode, with `data.json` and an image file per camera and step."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..containers.tracks import ImageFiles, Track, image_type
from ..files import FileTree, natural_order
from ..schema.roles import ColumnKeys, Roles, Stored, joined_names
from ..schema.scan import Scan, nested, stored_rate
from .reader import Part, Reader

_EPISODE = re.compile(r"(|.*/)(?:data\.json|colors/\d{6}_[^/]+)")
_USUAL_PARTS = ("left_arm", "right_arm", "left_ee", "right_ee", "left_hand", "right_hand")  # as Unitree trains on them


class Unitree(Reader):
    name = "unitree"

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        def is_episode(folder: str) -> bool:
            if f"{folder}colors/000000_color_0.jpg" in tree:
                return True
            file = tree.file(f"{folder}data.json")
            return bool(file.size and re.search(rb'(?s)"info".*"joint_names"', file.read_ranges([(0, 4096)])[0]))

        return [""] if any(map(is_episode, tree.folders_holding("data.json")[:20])) else []

    @classmethod
    def claims(cls, folder: str, file: str) -> bool:
        return bool(_EPISODE.fullmatch(file))

    def parts(self) -> list[Part]:
        folders = sorted(
            {found[1] for name in self.tree.files if (found := _EPISODE.fullmatch(name))}, key=natural_order
        )
        return [Part(f"{f}data.json", (f[:-1] or self.tree.name,), (f"{f}data.json", f"{f}colors")) for f in folders]

    def scan(self, part: Part) -> Iterator[Scan]:
        content = self.tree.file(part.name).read_json()
        if not (steps := content["data"]):
            raise ValueError("the episode has no steps")
        values = {
            path: _column(steps, path)
            for path in _paths({key: steps[0].get(key) for key in ("states", "actions", "tactiles", "torques")})
        }
        tracks = {
            name: self._track(part.name.removesuffix("data.json"), [nested(step, kind, name) for step in steps], name)
            for kind in ("colors", "depths")
            for name in steps[0].get(kind) or ()
        }
        columns = {path: Stored(rows.shape[1:], rows.dtype, "numbers") for path, rows in values.items()}
        columns |= {name: Stored(track.shape, np.dtype(track.dtype), "picture") for name, track in tracks.items()}
        action, state = (
            _chosen(kind, keys, values) for kind, keys in zip(("actions", "states"), self.keys, strict=True)
        )
        roles = Roles(columns, ColumnKeys(action, state), lambda name: name.startswith(("states.", "tactiles.")))
        scan = roles.scan(part.ids[0], values, tracks)
        scan.action_names, scan.state_names = (_names(content, paths, values) for paths in (roles.action, roles.state))
        scan.instruction, scan.fps = (
            str(nested(content, "text", "goal") or ""),
            stored_rate(nested(content, "info", "image")),
        )
        scan.add_fields({key: text for key, text in (content.get("text") or {}).items() if key != "goal"})
        scan.depth_cameras = [roles.names[name] for name in steps[0].get("depths") or ()]
        scan.left_out += [key for key in ("audios", "sim_state") if steps[0].get(key)]
        yield scan

    def _track(self, folder: str, paths: list[Any], camera: str) -> Track:
        found = [re.fullmatch(r"(\w+)[/\\](\d{6})([^/\\%]*)", str(path)) for path in paths]
        for step, (path, match) in enumerate(zip(paths, found, strict=True)):
            if not match or match.group(1, 3) != found[0].group(1, 3):  # type: ignore[union-attr]
                raise ValueError(f"step {step} names {path!r} as the image of {camera}")
        names: list[Any] = found
        files = [self.tree.file(f"{folder}{name[1]}/{name[2]}{name[3]}") for name in names]
        for file in (file for file in files if not file.size):
            file.checked()
        shape, dtype = image_type(files[0].checked().read())
        numbers = [int(name[2]) for name in names]
        return ImageFiles.inside(
            self.tree.file(folder + names[0][1]), shape, numbers, f"%06d{names[0][3]}", dtype=dtype
        )


def _paths(entry: Any, path: str = "") -> Iterator[str]:
    """Where a step holds numbers, such as `states.left_arm.qpos`."""
    if isinstance(entry, dict):
        for key, inner in entry.items():
            yield from _paths(inner, f"{path}.{key}" if path else key)
    elif isinstance(entry, int | float) or (isinstance(entry, list) and entry):
        yield path


def _column(steps: list[Any], path: str) -> np.ndarray:
    keys = path.split(".")
    try:
        return np.array([nested(step, *keys) for step in steps], float).reshape(len(steps), -1)
    except (ValueError, TypeError):
        raise ValueError(f"{path} does not hold numbers, or not as many in every step") from None


def _chosen(kind: str, keys: tuple[str, ...], values: dict[str, np.ndarray]) -> tuple[str, ...]:
    """A key may be a whole path, or just a part such as `left_arm`."""
    if not keys:
        return tuple(path for part in _USUAL_PARTS if (path := f"{kind}.{part}.qpos") in values)
    return tuple(next((p for p in (f"{kind}.{key}.qpos", f"{kind}.{key}") if p in values), key) for key in keys)


def _names(content: Any, paths: list[str], values: dict[str, np.ndarray]) -> list[str]:
    """The joints' own names, where `info` has one for each."""
    names: list[str] = []
    for path in paths:
        part = path.partition(".")[2].removesuffix(".qpos")
        stated = nested(content, "info", "joint_names", part) or []
        [width] = values[path].shape[1:]
        part = re.sub("_ee$", "_gripper" if width == 1 else "_hand", part)  # names that the schema knows
        names += stated if len(stated) == width else joined_names({part: (width,)})
    return names
