"""Reading bytes by offset from a file that is plain, or compressed as one stream."""

import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from .files import stamp
from .memory import RecentlyUsed
from .seek_points import SeekPoints

_MOST_BLOCK_BYTES = 256 << 20
_CHEAP_BYTES = 32 << 10  # copying as many costs less than a system call
_GZIP_TRAILER_BYTES = 8
_ANY_HEADER = zlib.MAX_WBITS | 32  # gzip's or zlib's
_NO_SEEK_POINT = f"the compressed stream is damaged, or has a block past the limit of {_MOST_BLOCK_BYTES >> 20} MiB"

_blocks: RecentlyUsed[bytes] = RecentlyUsed(12 << 20, len, at_least=2)  # the cameras of a step lie in the same block

ReadAt = Callable[[int, int], bytes]  # (offset, size) to the bytes there; fewer only at the end


@contextmanager
def open_bytes(path: str, compressed: bool = False) -> Iterator[ReadAt]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path costs more than reading a frame)

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        yield _Inflated(path, read).read if compressed else read


def read_places(read: ReadAt, places: list[list[int]]) -> list[bytes]:
    """The bytes at each (offset, size). Places that lie close together take one read, since each gives up the GIL."""
    start, end = min(places, default=[0])[0], max(map(sum, places), default=0)
    if end - start > _CHEAP_BYTES * len(places):
        return [read(*place) for place in places]
    span = read(start, end - start)
    return [span[offset - start : offset - start + size] for offset, size in places]


class _Inflated:
    """A gzip or zlib stream, in blocks from one seek point to the next."""

    def __init__(self, path: str, file: ReadAt) -> None:
        self._key, self._file = (path, stamp(path)), file
        self._points = SeekPoints(*self._key)

    def read(self, offset: int, size: int) -> bytes:
        pieces = []
        while size:
            number = bisect_right(self._points.offsets, offset) - 1
            start = offset - self._points.offsets[number]
            piece = _blocks.get((*self._key, number), partial(self._block, number))[start : start + size]
            if not piece:
                break
            pieces.append(piece)
            offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def _block(self, number: int) -> bytes:
        points, is_last = self._points, number + 1 == len(self._points.offsets)
        size = _MOST_BLOCK_BYTES if is_last else points.offsets[number + 1] - points.offsets[number]
        end = points.file_size if is_last else points.packed[number + 1] + 1
        if max(size, end - points.packed[number]) > _MOST_BLOCK_BYTES:
            raise ValueError(_NO_SEEK_POINT)
        packed = self._file(points.packed[number], end - points.packed[number])
        inflater, packed = points.start_at(number, packed) if number else (zlib.decompressobj(_ANY_HEADER), packed)
        block, trailer = inflater.decompress(packed, size), _GZIP_TRAILER_BYTES * (number > 0)
        while inflater.eof and len(block) < size and (packed := inflater.unused_data[trailer:]):
            inflater, trailer = zlib.decompressobj(_ANY_HEADER), 0  # gzip files may be joined end to end
            block += inflater.decompress(packed, size - len(block))
        if is_last and len(block) == size:
            raise ValueError(_NO_SEEK_POINT)
        if not (inflater.eof if is_last else len(block) == size):
            raise ValueError("the compressed stream is cut off")
        return block


def inflate(data: bytes, most: int) -> bytes:
    """A zlib buffer's content, refused if longer than `most`."""
    inflater = zlib.decompressobj()
    content = inflater.decompress(data, most + 1)
    if not inflater.eof or len(content) > most:
        raise ValueError("a compressed value is cut off, or larger than its shape allows")
    return content
