"""Minari datasets: T actions and T + 1 observations an episode, in any Gymnasium space."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ...frames.resize import Size
from ...support.extras import require
from ..storage import hdf5
from ..storage.files import FileTree, read_json, reading
from ..storage.memory import RecentlyUsed
from ..storage.tracks import Track
from .columns import MAX_SENSOR_VALUES, joined, state_columns
from .instructions import add_step_instructions
from .reader import MAX_EPISODES, ColumnKeys, Damage, Part, Reader, Scan, attempt

_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"

_arrow_episodes: RecentlyUsed[dict[str, Any]] = RecentlyUsed(
    64 << 20, lambda arrays: sum(np.asarray(array).nbytes for array in arrays.values())
)


class Minari(Reader):
    """Spaces and Arrow storage are read through Minari's API. That loads all of an episode's images at once,
    so the arrays of its HDF5 storage are read directly, a frame at a time."""

    name = "minari"

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self.metadata_files = [_METADATA]
        with reading(tree.path(_METADATA)):
            metadata = read_json(tree.confined(_METADATA))
            # Without the spaces, Minari would import and run whatever env the file names.
            deserialize = require("minari.serialization", "minari").deserialize_space
            self._observed = _leaves(deserialize(metadata["observation_space"]), "observations")
            self._acted = _leaves(deserialize(metadata["action_space"]), "actions")
            self._count, self._is_hdf5 = int(metadata["total_episodes"]), metadata.get("data_format", "hdf5") == "hdf5"
            if self._count > MAX_EPISODES:
                raise ValueError(f"it counts {self._count} episodes; the limit is {MAX_EPISODES}")
            self._extras = metadata.get("gymreel", {})  # what `export_minari` adds
            self.fps = float(self._extras["fps"]) if self._extras.get("fps") else None
        by_name = {_name(key, ""): space for key, space in self._acted.items()}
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
        path, *_ = (self.tree.confined(name) for name in (part.name, *part.files))
        with hdf5.open_hdf5(path) if self._is_hdf5 else nullcontext() as file:
            for episode_id in part.ids:
                yield attempt(episode_id, f"{path}, episode {episode_id}", self._scan_episode, path, file, episode_id)

    def _scan_episode(self, path: str, file: Any, episode_id: str) -> Scan:
        read: Any = hdf5.read_array if self._is_hdf5 else np.asarray
        if self._is_hdf5:
            group = hdf5.member(file, f"episode_{episode_id}")
            arrays, details = hdf5.arrays(group), group.attrs
        else:
            arrays, details = _read_arrow(path), read_json(f"{path}/{_METADATA}")
        actions = {_name(key, ""): read(arrays[key]).astype(space.dtype) for key, space in self._acted.items()}
        scan = Scan(episode_id, actions.get("", actions), rewards=read(arrays["rewards"]), has_final_observation=True)
        scan.terminated = bool(read(arrays["terminations"])[-1:].any())
        scan.instruction = hdf5.read_text(details.get("instruction", ""))
        scan.action_names, scan.state_names = self._extras.get("action_names"), self._extras.get("state_names")
        for key, space in self._observed.items():
            if _is_image(space, arrays[key]) and self._is_hdf5:
                scan.cameras[_name(key, "image")] = hdf5.camera_track(path, arrays[key], shape=space.shape)
            elif _is_image(space, arrays[key]):
                scan.cameras[_name(key, "image")] = ArrowTrack(path, space.shape, np.arange(len(arrays[key])), key)
            elif space.shape is not None:
                scan.observations[_name(key, "state")] = read(arrays[key]).astype(space.dtype)
            elif isinstance(space, spaces.Text) and _name(key, "instruction") in ("instruction", "mission"):
                add_step_instructions(scan, [hdf5.read_text(text) for text in read(arrays[key])])
            else:
                scan.left_out.append(key)
        if self.keys.state:
            scan.observations["state"] = joined(scan.observations, state_columns(scan.observations, self.keys.state))
        for key, array in arrays.items():
            if key.startswith("infos/") and _is_label(array, len(arrays["rewards"]) + 1):
                scan.labels[_name(key, "")] = read(array)[:-1]
        return scan


class ArrowTrack(Track):
    """Rows of the observation `key`, in the episode whose folder is `path`."""

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        arrays = _arrow_episodes.get((self.path, self.version), partial(_read_arrow, self.path))
        return (arrays[self.key][row].reshape(self.shape).copy() for row in places)


def _read_arrow(folder: str) -> dict[str, Any]:
    """An episode's arrays, under the names that they would have in the HDF5 storage."""
    storage = require("minari.dataset.minari_storage", "minari").MinariStorage.read(Path(folder).parent)
    # Arrow trusts the offsets in a file, and a damaged one would end the process.
    files = require("pyarrow.dataset", "lerobot").dataset(
        folder, format=storage.FORMAT, ignore_prefixes=["_", ".", _METADATA]
    )
    files.to_table(use_threads=False).validate(full=True)
    (episode,) = storage.get_episodes([int(Path(folder).name)])
    return {key: array for name, value in episode.items() for key, array in _leaves(value, name).items()}


def _leaves(value: Any, path: str) -> dict[str, Any]:
    """What nested dicts and tuples, or Dict and Tuple spaces, hold, by path."""
    if isinstance(value, Mapping):
        children = list(value.items())
    elif isinstance(value, tuple | spaces.Tuple):
        children = [(f"_index_{number}", child) for number, child in enumerate(value)]
    else:
        return {path: value}
    return {key: leaf for name, child in children for key, leaf in _leaves(child, f"{path}/{name}").items()}


def _name(path: str, if_bare: str) -> str:
    return path.partition("/")[2].replace("_index_", "").replace("/", ".") or if_bare


def _is_image(space: spaces.Space, stored: Any) -> bool:
    if not isinstance(space, spaces.Box) or np.uint8 not in (space.dtype, stored.dtype):
        return False
    if (space.low != 0).any() or (space.high != 255).any():
        return False
    is_gray = len(space.shape) >= 2 and space.shape[2:] in ((), (1,)) and min(space.shape[:2]) >= 32
    return is_gray or space.shape[2:] == (3,)


def _is_label(array: Any, rows: int) -> bool:
    is_numeric = hasattr(array, "dtype") and array.dtype.kind in "fiub"
    return is_numeric and array.shape[:1] == (rows,) and array.size <= rows * MAX_SENSOR_VALUES
