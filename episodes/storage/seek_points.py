"""The places in a gzip or zlib stream from which inflating can start. They are found once, and kept on disk."""

import hashlib
import io
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...support.files import atomic_path, cache_folder
from .memory import RecentlyUsed

_SPACING = 1 << 20  # of inflated bytes. Each point takes 32 kB.
_LEAST_FILE_BYTES = 128 << 10  # a smaller file is inflated whole
# The layout of indexed_gzip's export: a header, the points, and then the window of each point that has one.
_HEADER = np.dtype([("magic", "S6"), ("sizes", "V21"), ("window", "<u4"), ("count", "<u4")])
_POINT = np.dtype([("packed", "<u8"), ("offset", "<u8"), ("bits", "u1"), ("has_window", "u1")])
_MAGIC = b"GZIDX\x01"
# A deflate block that holds nothing. As its length is odd, some number of them ends at any wanted bit of a byte.
_EMPTY_BLOCK, _EMPTY_BLOCK_BITS = 2 << 1 | 15 << 13 | 1 << 23 | 1 << 68 | 255 << 74 | 215 << 82, 93

_found: RecentlyUsed[bytes] = RecentlyUsed(16 << 20, len)  # for a cache folder that cannot be written


def seek_points_folder() -> Path:
    return cache_folder() / "gzip"


class SeekPoints:
    """Point `n` is at `offsets[n]` of the inflated stream, and its first bits are in byte `packed[n]` of the file."""

    def __init__(self, path: str, version: str) -> None:
        self._path, self.file_size = path, Path(path).stat().st_size
        self._file = seek_points_folder() / hashlib.sha256(os.fsencode(f"{path} {version}")).hexdigest()[:32]
        self._points = np.zeros(1, _POINT)
        if self.file_size >= _LEAST_FILE_BYTES:
            [header] = np.frombuffer(self._stored(0, _HEADER.itemsize), _HEADER)
            if header["magic"] != _MAGIC:
                raise ImportError("this indexed_gzip writes a format that gymreel does not know; upgrade gymreel")
            table = self._stored(_HEADER.itemsize, int(header["count"]) * _POINT.itemsize)
            self._window_bytes, self._windows_at = int(header["window"]), _HEADER.itemsize + len(table)
            if header["count"] > 1:
                self._points = np.frombuffer(table, _POINT)[:-1]  # the last may be the end of the file
        self.offsets: list[int] = self._points["offset"].tolist()
        self.packed: list[int] = [0, *(self._points["packed"] - (self._points["bits"] > 0))[1:].tolist()]

    def start_at(self, number: int, packed: bytes) -> tuple[Any, bytes]:
        """An inflater for a point after the first, and what to feed it in place of the file's bytes from there."""
        window, bits = b"", int(self._points["bits"][number])
        if self._points["has_window"][number]:
            earlier = int(self._points["has_window"][:number].sum())
            window = self._stored(self._windows_at + earlier * self._window_bytes, self._window_bytes)
        if bits:  # Python's zlib starts only at a whole byte, so empty blocks fill the byte's low bits
            blocks = next(count for count in range(8) if (count * _EMPTY_BLOCK_BITS + bits) % 8 == 0)
            filler = sum(_EMPTY_BLOCK << count * _EMPTY_BLOCK_BITS for count in range(blocks))
            start = filler | (packed[0] >> 8 - bits) << blocks * _EMPTY_BLOCK_BITS
            packed = start.to_bytes((blocks * _EMPTY_BLOCK_BITS + bits) // 8, "little") + packed[1:]
        return zlib.decompressobj(-zlib.MAX_WBITS, window), packed

    def _stored(self, offset: int, size: int) -> bytes:
        with suppress(OSError), self._file.open("rb") as file:
            file.seek(offset)
            if len(data := file.read(size)) == size:
                return data
        return _found.get(self._file, self._find)[offset : offset + size]

    def _find(self) -> bytes:
        import indexed_gzip

        with indexed_gzip.IndexedGzipFile(self._path, spacing=_SPACING) as stream:
            # The points before any damage are sound, and the damage is named when it is read.
            with suppress(indexed_gzip.ZranError):
                stream.build_full_index()
            stream.export_index(fileobj=(exported := io.BytesIO()))
        with suppress(OSError), atomic_path(self._file) as draft:
            draft.write_bytes(exported.getvalue())
        return exported.getvalue()
