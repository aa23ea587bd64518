"""An episode in Minari's Arrow or Parquet storage, as columns with the names that its HDF5 storage gives them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ...support.errors import require
from .arrays import ArrayColumn
from .tracks import ChunkedTrack, Track, chunk_places


class ArrowColumn(ArrayColumn):
    """The values `key` of the episode in `folder`. Minari reads an episode whole."""

    def __init__(self, folder: str, key: str, values: np.ndarray) -> None:
        super().__init__(key, values.shape, values.dtype)
        self._folder, self._values = folder, values

    @property
    def chunk_rows(self) -> int:
        return max(len(self), 1)

    def load(self, rows: range) -> np.ndarray:
        return self._values[rows.start : rows.stop] if self.shape else self._values

    def track(self, rows: range, shape: tuple[int, ...], dtype: str) -> Track:
        return ArrowTrack(self._folder, shape, chunk_places(0, rows, self.chunk_rows), self.name, dtype=dtype)


class ArrowTrack(ChunkedTrack):
    """Rows of the values `key`, in the episode whose folder is `path`."""

    def load_chunk(self, column: int, number: int, /) -> np.ndarray:
        return arrow_columns(self.path)[self.key].read()


def arrow_columns(folder: str) -> dict[str, ArrowColumn]:
    storage = require("minari.dataset.minari_storage", "minari").MinariStorage.read(Path(folder).parent)
    # Arrow trusts the offsets in a file, and a damaged one would end the process.
    files = require("pyarrow.dataset", "lerobot").dataset(
        folder, format=storage.FORMAT, ignore_prefixes=["_", ".", "metadata.json"]
    )
    files.to_table(use_threads=False).validate(full=True)
    (episode,) = storage.get_episodes([int(Path(folder).name)])
    found = {key: values for name, value in episode.items() for key, values in leaves(value, name).items()}
    return {key: ArrowColumn(folder, key, np.asarray(values)) for key, values in found.items() if values is not None}


def leaves(value: Any, path: str) -> dict[str, Any]:
    """What nested dicts and tuples, or Dict and Tuple spaces, hold, by path."""
    if isinstance(value, Mapping):
        children = list(value.items())
    elif isinstance(value, tuple | spaces.Tuple):
        children = [(f"_index_{number}", child) for number, child in enumerate(value)]
    else:
        return {path: value}
    return {key: leaf for name, child in children for key, leaf in leaves(child, f"{path}/{name}").items()}
