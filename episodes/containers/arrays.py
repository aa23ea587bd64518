"""A column in a container of arrays, before it is read."""

import math
from abc import ABC, abstractmethod

import numpy as np

from .tracks import Track

MAX_ARRAY_BYTES = 1 << 30
_READ_AHEAD_BYTES = 1 << 20


class ArrayColumn(ABC):
    """An HDF5 dataset or a Zarr array. Its rows come as numbers, or as a track that reads them later."""

    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._held: tuple[range, np.ndarray] | None = None

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    @abstractmethod
    def chunk_rows(self) -> int:
        """How many rows are decoded together."""

    @property
    def first_image(self) -> bytes | None:
        """The first row, where rows are JPEGs or PNGs."""
        return None

    @abstractmethod
    def load(self, rows: range) -> np.ndarray:
        """Rows from the start of one chunk to the end of another. A single value comes back as it is."""

    @abstractmethod
    def track(self, rows: range, shape: tuple[int, ...], dtype: str) -> Track:
        """Rows as frames of this shape and type."""

    def read(self, rows: range | None = None) -> np.ndarray:
        """Some rows, or all. Later rows are read ahead, so that going through episodes decodes each chunk once."""
        if rows is None or len(rows) == len(self):
            return self._checked_load(range(len(self)))
        if self._held is None or rows.start < self._held[0].start or rows.stop > self._held[0].stop:
            self._held = self._hold(rows)
        held, values = self._held
        return values[rows.start - held.start : rows.stop - held.start]

    def check_size(self, rows: int) -> None:
        """Refuse to read so many rows that memory may run out."""
        if rows * self.row_bytes > MAX_ARRAY_BYTES:
            raise ValueError(f"{self.name} of shape {self.shape} is past the limit of {MAX_ARRAY_BYTES >> 30} GiB")

    def _hold(self, rows: range) -> tuple[range, np.ndarray]:
        start = rows.start - rows.start % self.chunk_rows
        try:
            return self._extended(start, rows.stop + _READ_AHEAD_BYTES // max(self.row_bytes, 1))
        except (ValueError, OSError, RuntimeError):  # damage further on is not this episode's
            return self._extended(start, rows.stop)

    def _extended(self, start: int, stop: int) -> tuple[range, np.ndarray]:
        rows = range(start, min(stop + -stop % self.chunk_rows, len(self)))
        if self._held is None or start not in self._held[0] or self._held[0].stop >= rows.stop:
            return rows, self._checked_load(rows)
        held, values = self._held
        return rows, np.concatenate([values[start - held.start :], self._checked_load(range(held.stop, rows.stop))])

    def _checked_load(self, rows: range) -> np.ndarray:
        self.check_size(len(rows))
        return self.load(rows)
