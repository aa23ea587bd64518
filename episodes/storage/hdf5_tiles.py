"""Reading a chunked HDF5 dataset by offset.

Left to choose, h5py cuts a camera into tiles of several frames, a few pixels and one channel. The HDF5 library puts
those together a byte at a time, under a lock; NumPy does it a row of pixels at a time, and only for the frame wanted.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .byte_sources import inflate, open_bytes

_GZIP_FILTER = 1
_MOST_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class Tiling:
    """Where the chunks of a dataset lie."""

    row_shape: tuple[int, ...]
    dtype: np.dtype
    chunk: tuple[int, ...]
    places: np.ndarray  # the grid of chunks, then (offset, size)
    is_deflated: bool

    @property
    def nbytes(self) -> int:
        return self.places.nbytes

    def read(self, path: str, number: int) -> "Tiles":
        """The chunks that hold the `number`-th run of rows."""
        places, size = self.places[number], math.prod(self.chunk) * self.dtype.itemsize
        with open_bytes(path) as read:
            stored = (read(*place) for place in places.reshape(-1, 2).tolist())
            data = b"".join([inflate(piece, size) for piece in stored] if self.is_deflated else stored)
        return Tiles(np.frombuffer(data, self.dtype).reshape(*places.shape[:-1], *self.chunk), self.row_shape)


@dataclass(frozen=True, eq=False)
class Tiles:
    """Decoded chunks, as (the grid's axes, row, a tile's axes)."""

    values: np.ndarray
    row_shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def __getitem__(self, row: int) -> np.ndarray:
        axes = len(self.row_shape)
        tiles = self.values.transpose(axes, *(axis + side for axis in range(axes) for side in (0, axes + 1)))[row, ...]
        frame = np.empty(tiles.shape, tiles.dtype)
        if axes and tiles.shape[-1] == 1 and tiles.shape[-2] <= _MOST_CHANNELS:
            for channel in range(tiles.shape[-2]):  # copied at once, the innermost loop would be over the channels
                frame[..., channel, 0] = tiles[..., channel, 0]
        else:
            frame[...] = tiles
        padded = [count * length for count, length in zip(tiles.shape[::2], tiles.shape[1::2], strict=True)]
        return frame.reshape(padded)[tuple(map(slice, self.row_shape))]


def tiling_of(array: Any) -> Tiling | None:
    """The tiling of a chunked dataset; None unless each chunk is there, and all are plain or all deflated."""
    settings = array.id.get_create_plist()
    filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
    if filters not in ([], [_GZIP_FILTER]) or array.file.userblock_size:
        return None
    chunks: list[Any] = []
    array.id.chunk_iter(chunks.append)
    grid = [-(-length // chunk) for length, chunk in zip(array.shape, array.chunks, strict=True)]
    if not chunks or len(chunks) != math.prod(grid) or any(chunk.filter_mask for chunk in chunks):
        return None
    most = 2 * math.prod(array.chunks) * array.dtype.itemsize + 64  # a damaged size must not exhaust memory
    places = np.zeros((*grid, 2), np.int64)
    positions = np.array([chunk.chunk_offset for chunk in chunks]) // array.chunks
    places[tuple(positions.T)] = [(chunk.byte_offset, min(chunk.size, most)) for chunk in chunks]
    return Tiling(array.shape[1:], array.dtype, array.chunks, places, bool(filters))
