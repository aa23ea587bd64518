"""HDF5 datasets as columns. Where rows lie whole in the file, their tracks read them without HDF5 and its lock."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...frames.images import is_image
from ...support.lazy import lazy_property
from . import hdf5
from .array_columns import MAX_ARRAY_BYTES, ArrayColumn
from .chunks import Chunk, ChunkedTrack, chunk_places
from .hdf5_tiles import Tiling, tiling_of
from .memory import RecentlyUsed
from .tracks import EncodedTrack, RawTrack, Track

MAX_FRAMES = 10_000_000
_MOST_BYTES_AT_ONCE = 256 << 20
_UNCHUNKED_ROWS = 4  # read together, since opening the file costs more than a small row does

_tilings: RecentlyUsed[Tiling | None] = RecentlyUsed(32 << 20, lambda tiling: 2000 + (tiling.nbytes if tiling else 0))


def hdf5_columns(path: str, group: Any) -> dict[str, "Hdf5Column"]:
    """Every dataset below a group of the open file `path`, by its relative name."""
    return {name: Hdf5Column(path, array) for name, array in hdf5.arrays(group).items()}


class Hdf5Column(ArrayColumn):
    """A dataset of the open file `path`."""

    def __init__(self, path: str, array: Any) -> None:
        super().__init__(array.name, array.shape, array.dtype)
        self._path, self._array = path, array

    @lazy_property
    def chunk_rows(self) -> int:
        rows = self._array.chunks[0] if self._array.chunks and self.dtype.kind != "O" else _UNCHUNKED_ROWS
        return max(1, min(rows, _MOST_BYTES_AT_ONCE // max(self.row_bytes, 1)))

    @property
    def holds_bytes(self) -> bool:
        """Whether each row is a string of bytes, as an encoded image is."""
        return (len(self.shape) == 2 and self.dtype == np.uint8) or (len(self.shape) == 1 and self.dtype.kind in "SOV")

    @lazy_property
    def first_image(self) -> bytes | None:
        if not self.holds_bytes or not len(self) or self.row_bytes > MAX_ARRAY_BYTES:
            return None
        rows = (_as_bytes(self._array[row]) for row in (0, len(self) - 1))  # one damaged frame hides no camera
        return next(filter(is_image, rows), None)

    def read(self, rows: range | None = None) -> np.ndarray:
        self.check_size(len(self if rows is None else rows))
        self._check_written()
        return super().read(rows)

    def load(self, rows: range) -> np.ndarray:
        if len(rows) == len(self) and self.dtype.kind in "fiub" and 0 not in self.shape:
            return hdf5.read_numbers(self._array, self.shape, self.dtype)
        return np.asarray(self._array[()] if len(rows) == len(self) else self._array[rows.start : rows.stop])

    def track(self, rows: range, shape: tuple[int, ...], dtype: str) -> Track:
        if len(self) > MAX_FRAMES:
            raise ValueError(f"{self.name} has {len(self)} rows, past the limit of {MAX_FRAMES}")
        self._check_written()
        if self._row_places is not None:
            places, is_deflated = self._row_places[rows.start : rows.stop], bool(self._array.compression)
            if self.first_image and not is_deflated:
                return EncodedTrack(self._path, shape, places, dtype=dtype)
            if not self.first_image and self.dtype.isnative and shape in (self.shape[1:], (*self.shape[1:], 1)):
                return RawTrack(self._path, shape, places, "zlib" if is_deflated else "", dtype=dtype)
        return Hdf5Track(self._path, shape, chunk_places(0, rows, self.chunk_rows), self.name, dtype=dtype)

    def followed_by(self, track: Track, rows: range, following: "Hdf5Column") -> Track:
        """The track of these rows, with the last of them in `following` as one frame more."""
        final = following.track(rows[-1:], track.shape, track.dtype)
        if (type(final), final.key) == (type(track), track.key):
            return replace(track, places=np.concatenate([track.places, final.places]))
        places = [chunk_places(0, rows, self.chunk_rows), chunk_places(1, rows[-1:], following.chunk_rows)]
        key = f"{self.name}\0{following.name}"
        return Hdf5Track(self._path, track.shape, np.concatenate(places), key, track.swapped, dtype=track.dtype)

    def _check_written(self) -> None:
        if not self._is_written:
            raise ValueError(f"{self.name} was not written to its end: the recording was cut off")

    @lazy_property
    def _is_written(self) -> bool:
        """Recorders make their datasets first and fill them later, and HDF5 reads what is not filled as zeros."""
        if not (chunks := self._array.chunks):
            return self._array.id.get_storage_size() >= math.prod(self.shape)
        needed = math.prod(-(-length // chunk) for length, chunk in zip(self.shape, chunks, strict=True))
        return self._array.id.get_num_chunks() >= needed

    @lazy_property
    def _row_places(self) -> np.ndarray | None:
        """Each row's (offset, size) in the file, where a row lies in one piece, plain or deflated."""
        if self.dtype.kind == "O" or self._array.file.userblock_size:
            return None
        if (start := self._array.id.get_offset()) is not None:
            return np.stack([start + self.row_bytes * np.arange(len(self)), np.full(len(self), self.row_bytes)], axis=1)
        tiling = tiling_of(self._array) if self._array.chunks == (1, *self.shape[1:]) else None
        return None if tiling is None else tiling.places.reshape(-1, 2)


class Hdf5Track(ChunkedTrack):
    """Rows of the datasets whose names `key` joins with zero bytes."""

    def load_chunk(self, column: int, number: int, /) -> Chunk:
        name = self.key.split("\0")[column]
        if tiling := _tilings.get((self.path, self.version, name), partial(self._tiling, name)):
            return tiling.read(self.path, number)
        with hdf5.open_hdf5(self.path) as file:
            stored = Hdf5Column(self.path, file[name])
            rows = stored.load(range(len(stored))[number * stored.chunk_rows :][: stored.chunk_rows])
            return _Images([_as_bytes(row) for row in rows]) if stored.first_image else rows

    def _tiling(self, name: str) -> Tiling | None:
        with hdf5.open_hdf5(self.path) as file:
            stored = Hdf5Column(self.path, array := file[name])
            is_read_by_chunk = array.chunks and array.chunks[0] == stored.chunk_rows and not stored.holds_bytes
            return tiling_of(array) if is_read_by_chunk and stored.dtype.kind in "fiub" else None


class _Images(list):
    @property
    def nbytes(self) -> int:
        return sum(map(len, self))


def _as_bytes(row: Any) -> bytes:
    return row.tobytes() if isinstance(row, np.ndarray | np.void) else bytes(row) if isinstance(row, bytes) else b""
