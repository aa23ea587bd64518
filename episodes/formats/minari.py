"""Minari datasets: T actions and T + 1 observations an episode, in any Gymnasium space."""

import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from gymnasium import spaces

from ...frames.pictures import camera_shape, picture_shape
from ...support.errors import require
from ...support.spaces import leaves
from ..containers import hdf5
from ..containers.arrays import ArrayColumn
from ..containers.hdf5 import hdf5_columns
from ..containers.minari_arrow import arrow_columns
from ..files import File, FileTree, reading
from ..schema.roles import ColumnKeys, Roles, Stored, action_columns, is_point_cloud, state_columns
from ..schema.scan import Scan, as_text, json_value
from ..schema.table import read_field, stored_type
from .reader import MAX_EPISODES, Damage, Part, Reader, attempt

_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"
_OUTCOMES = ("rewards", "terminations", "truncations")
_TUPLE_INDEX = re.compile(r"(?<=/)_index_(?=\d+(/|$))")


class Minari(Reader):
    """Spaces are read through Minari's API. That loads all of an episode's images at once, so its storage is read
    directly, a frame at a time."""

    name = "minari"

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self.metadata_files = [_METADATA]
        with reading(tree.path(_METADATA)):
            metadata = tree.confined(_METADATA).read_json()
            # Without the spaces, Minari would import and run whatever env the file names.
            deserialize = require("minari.serialization", "minari").deserialize_space
            self._observed = _leaf_spaces(deserialize(metadata["observation_space"]), "observations")
            self._acted = _leaf_spaces(deserialize(metadata["action_space"]), "actions")
            self._count, self._is_hdf5 = int(metadata["total_episodes"]), metadata.get("data_format", "hdf5") == "hdf5"
            if self._count > MAX_EPISODES:
                raise ValueError(f"it counts {self._count} episodes; the limit is {MAX_EPISODES}")
            self._extras = metadata.get("gymreel", {})  # what `export_minari` adds
            self.fps = float(self._extras["fps"]) if self._extras.get("fps") else None
            self._is_export = "gymreel" in metadata
            action_columns(["actions"], keys.action)
            self._state = self._state_keys(keys.state)
        by_name = {_name(key, ""): space for key, space in self._acted.items()}
        if isinstance(bare := by_name.get(""), spaces.Box) and not bare.shape and bare.dtype.kind == "f":
            by_name[""] = spaces.Box(bare.low[None], bare.high[None], dtype=bare.dtype.type)  # as one float is served
        self.action_space = by_name[""] if "" in by_name else spaces.Dict(dict(sorted(by_name.items())))

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        stored = {*tree.folders_holding(_HDF5), *tree.folders_holding(f"0/{_METADATA}")}
        return sorted(stored.intersection(tree.folders_holding(_METADATA)))

    def parts(self) -> list[Part]:
        ids = [str(number) for number in range(self._count)]
        if self._is_hdf5:
            return [Part(_HDF5, ids, (_HDF5,))]
        files: dict[str, list[str]] = {}
        for name in sorted(self.tree.files):
            files.setdefault(name.partition("/")[0], []).append(name)
        return [Part(number, (number,), files.get(number, ())) for number in ids]

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        source = self.tree.confined(part.name)
        with hdf5.open_hdf5(source) if self._is_hdf5 else nullcontext() as file:
            for episode_id in part.ids:
                where = f"{source}, episode {episode_id}"
                yield attempt(episode_id, where, self._scan_episode, part, source, file, episode_id)

    def _scan_episode(self, part: Part, source: File, file: Any, episode_id: str) -> Scan:
        columns: Mapping[str, ArrayColumn]
        if self._is_hdf5:
            if (group := hdf5.lookup(file, f"episode_{episode_id}")) is None:
                raise ValueError("it is counted but not in the file: the recording was cut off")
            columns, details = hdf5_columns(source, group), hdf5.attributes(group)
        else:
            tables = [name.partition("/")[2] for name in part.files if name.endswith((".arrow", ".parquet"))]
            shapes = {key: space.shape for key, space in (self._observed | self._acted).items()}
            columns, details = arrow_columns(source, tables, shapes), source.child(_METADATA).read_json()
        return self._scan_columns(episode_id, columns, details)

    def _scan_columns(self, episode_id: str, columns: Mapping[str, ArrayColumn], details: dict[str, Any]) -> Scan:
        steps, fields = len(columns["rewards"]), dict(details)
        stored = {key: _stored(space, columns[key]) for key, space in self._observed.items() if _is_read(space)}
        stored |= {key: Stored(space.shape, space.dtype, "numbers") for key, space in self._acted.items()}
        rows = {key: range(len(columns[key])) for key in stored}
        for key, column in columns.items():
            if key in (*self._observed, *self._acted, *_OUTCOMES):
                continue
            if not key.startswith("infos/") or not column.shape or len(column) not in (steps, steps + 1):
                name = _name(key, key) if key.startswith("infos/") else key
                fields[name] = read_field(column, name)
                continue
            # A step's label is the info that it returned, and Minari stores the reset's info before those.
            first = 0 if self._is_export else len(column) - steps  # an export has each label beside its observation
            stored[key], rows[key] = stored_type(column), range(first, first + steps)

        roles = self._roles(stored)
        values = {key: columns[key].read()[rows[key].start : rows[key].stop] for key in (*roles.numbers, *roles.texts)}
        values |= {key: values[key].astype(stored[key].dtype) for key in roles.numbers}
        texts = {_name(key, "instruction"): list(map(as_text, values[key])) for key in roles.texts}
        tracks = {key: columns[key].track(rows[key], *frame) for key, frame in roles.tracks.items()}
        fields |= {f"reset.{roles.names[key]}": columns[key].read()[0] for key in roles.labels if rows[key].start}
        rewards, terminated = columns["rewards"].read(), bool(columns["terminations"].read()[-1:].any())
        scan = roles.scan(episode_id, values, tracks, texts, fields, rewards=rewards, terminated=terminated)
        scan.has_final_observation = True
        scan.left_out += [key for key in self._observed if key not in stored]
        scan.action_names, scan.state_names = self._extras.get("action_names"), self._extras.get("state_names")
        if self._is_export:
            scan.metadata = json_value(details.get("gymreel_metadata", "{}"))
        return scan

    def _roles(self, stored: dict[str, Stored]) -> Roles:
        """The spaces say what is observed, and their keys are the names."""
        parts = {key: _name(key, "") for key in self._acted if key != "actions"}
        is_bare_state = "observations" in stored and _is_plain(stored["observations"])
        keys = ColumnKeys(("actions",), ("observations",) if is_bare_state else self._state)
        roles = Roles(stored, keys, self._observed.__contains__, action_parts=parts, transposes=True)
        for key in [key for key in roles.cameras if key not in self._observed]:
            roles.arrays[key] = roles.cameras.pop(key)
        roles.names |= {key: _name(key, "image") for key in roles.names if roles.names[key] != "state_"}
        return roles

    def _state_keys(self, named: tuple[str, ...]) -> tuple[str, ...]:
        keys = {_name(key, "state"): key for key, space in self._observed.items() if space.shape is not None}
        return tuple(keys[name] for name in state_columns(keys, named)) if named not in ((), ("observations",)) else ()


def _leaf_spaces(space: spaces.Space, top: str) -> dict[str, Any]:
    """By their paths in Minari's HDF5 storage."""
    return {
        "/".join(key if isinstance(key, str) else f"_index_{key}" for key in path): leaf
        for path, leaf in leaves(space, (top,))
    }


def _name(path: str, if_bare: str) -> str:
    return _TUPLE_INDEX.sub("", path).partition("/")[2].replace("/", ".") or if_bare


def _is_read(space: spaces.Space) -> bool:
    return space.shape is not None or isinstance(space, spaces.Text)


def _is_plain(stored: Stored) -> bool:
    return stored.kind != "picture" and stored.dtype.kind in "fiub"


def _stored(space: Any, column: ArrayColumn) -> Stored:
    """An observation as its space declares it. It stays a sensor at any size, unless it is depth or a point cloud."""
    if space.shape is None:
        return Stored((), np.dtype(str))
    if space.dtype == np.uint16 and column.dtype == np.uint8:  # how lossless images are exported for Minari 0.5.3
        space = spaces.Box(0, 255, space.shape, np.uint8)
    if (frame := camera_shape(space)) or column.first_image:
        return Stored(frame if frame and len(space.shape) == 3 else space.shape, np.dtype(np.uint8), "picture")
    may_be_lazy = space.dtype != np.uint8 and (picture_shape(space.shape, space.dtype) or is_point_cloud(space.shape))
    return Stored(space.shape, space.dtype, "" if may_be_lazy else "numbers")
