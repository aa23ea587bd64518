"""Minari datasets: T actions and T + 1 observations an episode, in any Gymnasium space."""

import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from gymnasium import spaces

from ...support.errors import require
from ...support.spaces import leaves
from ..containers import hdf5
from ..containers.arrays import ArrayColumn
from ..containers.hdf5 import hdf5_columns
from ..containers.minari_arrow import arrow_columns
from ..containers.tracks import image_type
from ..files import File, FileTree, reading
from .columns import action_columns, joined, state_columns
from .ends import add_success
from .fields import add_fields, as_text, json_value
from .instructions import add_instruction_columns, field_instruction
from .kinds import frame_shape, is_large, is_point_cloud
from .reader import MAX_EPISODES, ColumnKeys, Damage, Part, Reader, Scan, attempt
from .table import read_field

_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"
_OUTCOMES = ("rewards", "terminations", "truncations")
_TUPLE_INDEX = re.compile(r"(?<=/)_index_(?=\d+(/|$))")


class Minari(Reader):
    """Spaces are read through Minari's API. That loads all of an episode's images at once, so its storage is read
    directly, a frame at a time."""

    name = "minari"
    scans_in_workers = True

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
            names = [_name(key, "state") for key, space in self._observed.items() if space.shape is not None]
            self._state = state_columns(names, keys.state) if keys.state not in ((), ("observations",)) else []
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
        actions = {_name(key, ""): columns[key].read().astype(space.dtype) for key, space in self._acted.items()}
        scan = Scan(episode_id, actions.get("", actions), rewards=columns["rewards"].read(), has_final_observation=True)
        scan.terminated = bool(columns["terminations"].read()[-1:].any())
        scan.action_names, scan.state_names = self._extras.get("action_names"), self._extras.get("state_names")
        scan.instruction = field_instruction(details)
        add_fields(scan, details)
        self._add_observations(scan, columns)
        for key, column in columns.items():
            if key not in (*self._observed, *self._acted, *_OUTCOMES):
                self._add_info(scan, key, column, len(columns["rewards"]))
        add_success(scan)
        if self._is_export:
            scan.metadata = json_value(details.get("gymreel_metadata", "{}"))
        return scan

    def _add_observations(self, scan: Scan, columns: Mapping[str, ArrayColumn]) -> None:
        texts = {}
        sizes = [space.shape[:2] for key, space in self._observed.items() if _is_image(space, columns[key])]
        for key, space in self._observed.items():
            column, shape, name = columns[key], space.shape, _name(key, "state")
            rows, may_be_lazy = range(len(column)), shape is not None and name not in ("state", *self._state)
            if _is_image(space, column):
                scan.cameras[_name(key, "image")] = column.track(rows, shape, "uint8")
            elif may_be_lazy and space.dtype != np.uint8 and (frame := frame_shape(shape, space.dtype, sizes)):
                scan.cameras[name] = column.track(rows, frame, space.dtype.name)
            elif may_be_lazy and is_point_cloud(shape) and is_large(shape, is_observed=True):
                scan.arrays[name] = column.track(rows, shape, space.dtype.name)
            elif shape is not None:
                scan.observations[name] = column.read().astype(space.dtype)
            elif isinstance(space, spaces.Text):
                texts[_name(key, "instruction")] = [as_text(text) for text in column.read()]
            else:
                scan.left_out.append(key)
        add_instruction_columns(scan, texts)
        if self._state:
            scan.observations["state"] = joined(scan.observations, self._state)

    def _add_info(self, scan: Scan, key: str, column: ArrayColumn, steps: int) -> None:
        """A step's label is the info that it returned. Minari stores the reset's info before those."""
        name = _name(key, key) if key.startswith("infos/") else key
        if name == key or not column.shape or len(column) not in (steps, steps + 1):
            add_fields(scan, {name: read_field(column, name)})
            return
        first = 0 if self._is_export else len(column) - steps  # an export has each label beside its observation
        rows = range(first, first + steps)
        if column.first_image:
            scan.arrays[name] = column.track(rows, *image_type(column.first_image))
        elif column.dtype.kind not in "fiub":
            add_instruction_columns(scan, {name: [as_text(text) for text in column.read()[first:]]})
        elif is_large(column.shape[1:], is_observed=False):
            scan.arrays[name] = column.track(rows, column.shape[1:], column.dtype.name)
        else:
            values = column.read()
            scan.labels[name] = values[first : first + steps]
            add_fields(scan, {f"reset.{name}": values[0]} if first else {})


def _leaf_spaces(space: spaces.Space, top: str) -> dict[str, Any]:
    """By their paths in Minari's HDF5 storage."""
    return {
        "/".join(key if isinstance(key, str) else f"_index_{key}" for key in path): leaf
        for path, leaf in leaves(space, (top,))
    }


def _name(path: str, if_bare: str) -> str:
    return _TUPLE_INDEX.sub("", path).partition("/")[2].replace("/", ".") or if_bare


def _is_image(space: spaces.Space, stored: ArrayColumn) -> bool:
    if not isinstance(space, spaces.Box) or np.uint8 not in (space.dtype, stored.dtype):
        return False
    if (space.low != 0).any() or (space.high != 255).any():
        return False
    is_gray = len(space.shape) >= 2 and space.shape[2:] in ((), (1,)) and min(space.shape[:2]) >= 32
    return is_gray or space.shape[2:] == (3,)
