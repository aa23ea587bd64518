"""NumPy's .npz: a zip of arrays. Arrays of objects are pickles, and are never read."""

import math
import struct
import zipfile
from typing import Any

import numpy as np

from ..files import File
from .arrays import ArrayColumn
from .tracks import ChunkedTrack, Track, chunk_places

_CHUNK_BYTES = 32 << 20  # of a deflated array, which must be inflated from its start for each chunk


class NpzColumn(ArrayColumn):
    def __init__(self, file: File, archive: zipfile.ZipFile, name: str) -> None:
        self._file, self._archive, self._member = file, archive, archive.getinfo(f"{name}.npy")
        with archive.open(self._member) as stream:
            is_first_version = np.lib.format.read_magic(stream) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            )
            shape, self._is_by_column, dtype = read_header(stream)
            self._start = stream.tell()
        super().__init__(name, shape, dtype)
        if not dtype.hasobject and self._start + math.prod(shape) * dtype.itemsize != self._member.file_size:
            raise ValueError(f"{name} does not hold the array of shape {shape} that it declares")

    @property
    def chunk_rows(self) -> int:
        if self._is_by_column:
            return len(self)
        return max(1, _CHUNK_BYTES // self.row_bytes) if self._member.compress_type else 1

    def load(self, rows: range) -> np.ndarray:
        self.check_size(len(rows))
        start, size = self._start + rows.start * self.row_bytes, len(rows) * self.row_bytes
        if self._member.compress_type or len(rows) == len(self):  # zipfile verifies the checksum of what it reads whole
            with self._archive.open(self._member) as stream:
                stream.seek(start)
                data = stream.read(size)
        else:
            [lengths] = self._file.read_ranges([(self._member.header_offset + 26, 4)])  # of the name and the extras
            [data] = self._file.read_ranges(
                [(self._member.header_offset + 30 + sum(struct.unpack("<HH", lengths)) + start, size)]
            )
        shape = (len(rows), *self.shape[1:]) if self.shape else ()
        return np.frombuffer(data, self.dtype).reshape(shape, order="F" if self._is_by_column else "C")

    def track(self, rows: range, shape: tuple[int, ...], dtype: str) -> Track:
        places = chunk_places(self.chunk_rows, rows, self.chunk_rows)
        return NpzTrack.inside(self._file, shape, places, self.name, dtype=dtype)


class NpzTrack(ChunkedTrack):
    """Rows of the array `key`, at (rows in a chunk, chunk, row). Of a stack of colour frames, it gives the last."""

    def load_chunk(self, rows: int, number: int, /) -> np.ndarray:
        with self.file.open() as stream, zipfile.ZipFile(stream) as archive:
            column = NpzColumn(self.file, archive, self.key)
            return column.load(range(number * rows, min((number + 1) * rows, len(column))))

    def _as_frame(self, row: Any) -> bytes | np.ndarray:
        return super()._as_frame(row[-3:] if row.size > math.prod(self.shape) else row)
