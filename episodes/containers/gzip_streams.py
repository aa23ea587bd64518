"""Reading bytes by offset from a file that may be compressed as one gzip or zlib stream.

indexed_gzip finds the points from which such a stream can be inflated, and they are kept in the cache folder. zlib does
the reading. indexed_gzip would inflate from a point again at each read, which takes 5 times as long for a run of
JPEGs, and would load the points of the whole file, 3% of its size, where a read needs one.
"""

import hashlib
import io
import os
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...support.files import atomic_path, cache_folder
from ..files import File, Ranges
from . import memory

_SPACING = 1 << 20  # of inflated bytes. Each point takes 32 kB.
_LEAST_FILE_BYTES = 128 << 10  # a smaller file is inflated whole
# The layout of indexed_gzip's export: a header, the points, and then the window of each point that has one.
_HEADER = np.dtype([("magic", "S6"), ("sizes", "V21"), ("window", "<u4"), ("count", "<u4")])
_POINT = np.dtype([("packed", "<u8"), ("offset", "<u8"), ("bits", "u1"), ("has_window", "u1")])
_MAGIC = b"GZIDX\x01"
# A deflate block that holds nothing. As its length is odd, some number of them ends at any wanted bit of a byte.
_EMPTY_BLOCK, _EMPTY_BLOCK_BITS = 2 << 1 | 15 << 13 | 1 << 23 | 1 << 68 | 255 << 74 | 215 << 82, 93
_MOST_BLOCK_BYTES = 256 << 20
_GZIP_TRAILER_BYTES = 8
_ANY_HEADER = zlib.MAX_WBITS | 32  # gzip's or zlib's
_NO_SEEK_POINT = f"the compressed stream is damaged, or has a block past the limit of {_MOST_BLOCK_BYTES >> 20} MiB"
_BLOCK_WEIGHT = 8  # few are worth keeping: the cameras of a step lie in one block, but it is seldom needed later

ReadAt = Callable[[int, int], bytes]  # (offset, size) to the bytes there; fewer only at the end


@contextmanager
def open_bytes(file: File, compressed: bool = False) -> Iterator[ReadAt]:
    """For reads that each depend on the one before."""
    with file.open() as stream:

        def read(offset: int, size: int) -> bytes:
            stream.seek(offset)
            return stream.read(size)

        yield _Inflated(file, read).read if compressed else read


def read_ranges(file: File, ranges: Ranges, compressed: bool) -> Iterator[bytes]:
    """The bytes of each range. In a compressed file, offsets count in the inflated stream."""
    if not compressed:
        yield from file.read_ranges(ranges)
        return
    with open_bytes(file, compressed) as read:
        yield from (read(offset, size) for offset, size in ranges)


def seek_points_folder() -> Path:
    return cache_folder() / "gzip"


def seek_points_file(file: File) -> Path:
    """Where the cache keeps the places from which a compressed file, a gzip stream or a video, can be read."""
    return seek_points_folder() / hashlib.sha256(os.fsencode(f"{file.path} {file.fingerprint}")).hexdigest()[:32]


def stored_ranges(file: File, ranges: Ranges, compressed: bool) -> Ranges:
    """The bytes of the file that `read_ranges` will read."""
    if not compressed:
        return ranges
    return _Inflated(file, lambda offset, size: file.read_ranges([(offset, size)])[0]).stored_ranges(ranges)


class _Inflated:
    """A gzip or zlib stream, in blocks from one seek point to the next.

    Point `n` is at `_offsets[n]` of the inflated stream, and its first bits are in byte `_packed[n]` of the file.
    """

    def __init__(self, file: File, read: ReadAt) -> None:
        self._file, self._read = file, read
        self._cached = seek_points_file(file)
        self._points = np.zeros(1, _POINT)
        if file.size >= _LEAST_FILE_BYTES:
            [header] = np.frombuffer(self._stored(0, _HEADER.itemsize), _HEADER)
            if header["magic"] != _MAGIC:
                raise ImportError("this indexed_gzip writes a format that gymreel does not know; upgrade gymreel")
            table = self._stored(_HEADER.itemsize, int(header["count"]) * _POINT.itemsize)
            self._window_bytes, self._windows_at = int(header["window"]), _HEADER.itemsize + len(table)
            if header["count"] > 1:
                self._points = np.frombuffer(table, _POINT)[:-1]  # the last may be the end of the file
        self._offsets: list[int] = self._points["offset"].tolist()
        self._packed: list[int] = [0, *(self._points["packed"] - (self._points["bits"] > 0))[1:].tolist()]

    def read(self, offset: int, size: int) -> bytes:
        pieces = []
        while size:
            number = bisect_right(self._offsets, offset) - 1
            start = offset - self._offsets[number]
            block = memory.chunks.get((self._file, number), partial(self._block, number), _weight)
            if not (piece := block[start : start + size]):
                break
            pieces.append(piece)
            offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def stored_ranges(self, ranges: Ranges) -> Ranges:
        """Of the blocks that hold these ranges and are not inflated yet."""
        spans = (
            (bisect_right(self._offsets, at) - 1, bisect_right(self._offsets, at + size - 1)) for at, size in ranges
        )
        numbers = {number for span in spans for number in range(*span) if (self._file, number) not in memory.chunks}
        ends = [*(start + 1 for start in self._packed[1:]), self._file.size]
        return [(self._packed[number], ends[number] - self._packed[number]) for number in sorted(numbers)]

    def _start_at(self, number: int, packed: bytes) -> tuple[Any, bytes]:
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
        with suppress(OSError), self._cached.open("rb") as file:
            file.seek(offset)
            if len(data := file.read(size)) == size:
                return data
        return memory.tables.get(self._cached, self._find, len)[offset : offset + size]  # the cache may be read-only

    def _find(self) -> bytes:
        import indexed_gzip

        with (
            self._file.storage.unfailing(),
            indexed_gzip.IndexedGzipFile(self._file.source(), spacing=_SPACING) as stream,
        ):
            # The points before any damage are sound, and the damage is named when it is read.
            with suppress(indexed_gzip.ZranError):
                stream.build_full_index()
            stream.export_index(fileobj=(exported := io.BytesIO()))
        with suppress(OSError), atomic_path(self._cached) as draft:
            draft.write_bytes(exported.getvalue())
        return exported.getvalue()

    def _block(self, number: int) -> bytes:
        is_last = number + 1 == len(self._offsets)
        size = _MOST_BLOCK_BYTES if is_last else self._offsets[number + 1] - self._offsets[number]
        end = self._file.size if is_last else self._packed[number + 1] + 1
        if max(size, end - self._packed[number]) > _MOST_BLOCK_BYTES:
            raise ValueError(_NO_SEEK_POINT)
        packed = self._read(self._packed[number], end - self._packed[number])
        inflater, packed = self._start_at(number, packed) if number else (zlib.decompressobj(_ANY_HEADER), packed)
        block, trailer = inflater.decompress(packed, size), _GZIP_TRAILER_BYTES * (number > 0)
        while inflater.eof and len(block) < size and (packed := inflater.unused_data[trailer:]):
            inflater, trailer = zlib.decompressobj(_ANY_HEADER), 0  # gzip files may be joined end to end
            block += inflater.decompress(packed, size - len(block))
        if is_last and len(block) == size:
            raise ValueError(_NO_SEEK_POINT)
        if not (inflater.eof if is_last else len(block) == size):
            raise ValueError("the compressed stream is cut off")
        return block


def _weight(block: bytes) -> int:
    return _BLOCK_WEIGHT * len(block)


def inflate(data: bytes, most: int) -> bytes:
    """A zlib buffer's content, refused if longer than `most`."""
    inflater = zlib.decompressobj()
    content = inflater.decompress(data, most + 1)
    if not inflater.eof or len(content) > most:
        raise ValueError("a compressed value is cut off, or larger than its shape allows")
    return content
