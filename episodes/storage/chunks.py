"""Tracks whose frames are compressed several at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np

from ...frames.resize import Size
from .memory import RecentlyUsed
from .tracks import Track

_BYTES_KEPT = 128 << 20
_CHUNKS_KEPT = 256


class Chunk(Protocol):
    """Decoded rows, each an array or an encoded image. A NumPy array is one."""

    @property
    def nbytes(self) -> int: ...

    def __getitem__(self, row: int, /) -> Any: ...


_chunks: RecentlyUsed[Chunk] = RecentlyUsed(
    _BYTES_KEPT, lambda chunk: max(chunk.nbytes, _BYTES_KEPT // _CHUNKS_KEPT), at_least=4
)


class ChunkedTrack(Track):
    """Frames at (two numbers that address a chunk, row in that chunk). The chunks used last stay decoded."""

    def load_chunk(self, first: int, second: int, /) -> Chunk:
        """Decode the chunk at this address."""
        raise NotImplementedError

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        held = None
        for *address, row in places:
            if address != held:
                key = (self.path, self.version, self.key, self.dtype, *address)
                held, chunk = address, _chunks.get(key, partial(self.load_chunk, *address))
            yield self._as_frame(chunk[row])

    def builds_on(self, step: int, other: Track, other_step: int) -> bool:
        is_same_column = (other.path, other.key) == (self.path, self.key)
        return is_same_column and self.places[step, :2].tolist() == other.places[other_step, :2].tolist()

    def _as_frame(self, row: Any) -> bytes | np.ndarray:
        if isinstance(row, bytes):
            return row
        if row.ndim == 3 and row.shape != self.shape:  # channels first
            row = row.transpose(1, 2, 0)
        return np.array(row, self.dtype, order="C").reshape(self.shape)


def chunk_places(column: int, rows: range, chunk_rows: int) -> np.ndarray:
    """The places of rows as (column, number of the chunk, row in that chunk)."""
    numbers, offsets = np.divmod(np.arange(rows.start, rows.stop), chunk_rows)
    return np.stack([np.full(len(rows), column), numbers, offsets], axis=1)
