"""Reading bytes by offset from a file that is plain, or compressed as one stream."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from .files import stamp

_BLOCK = 4 << 20
_BLOCKS_KEPT = 3


ReadAt = Callable[[int, int], bytes]  # (offset, size) to the bytes there; fewer only at the end


@contextmanager
def open_bytes(path: str, compressed: bool = False) -> Iterator[ReadAt]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path costs more than reading a frame)

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        yield partial(_inflated(path, stamp(path)).read, read) if compressed else read


class _Inflated:
    """A gzip or zlib stream. The inflater's state is kept at each block, so going back does not start over."""

    def __init__(self) -> None:
        self._starts: list[tuple[int, Any]] = [(0, _new_inflater())]
        self._blocks: dict[int, bytes] = {}
        self._lock = threading.Lock()

    def read(self, file: ReadAt, offset: int, size: int) -> bytes:
        pieces = []
        with self._lock:
            while size:
                number, start = divmod(offset, _BLOCK)
                piece = self._block(file, number)[start : start + size]
                if not piece:
                    break
                pieces.append(piece)
                offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def _block(self, file: ReadAt, number: int) -> bytes:
        while number not in self._blocks:
            nearest = min(number, len(self._starts) - 1)
            if len(self._blocks) >= _BLOCKS_KEPT:
                del self._blocks[next(iter(self._blocks))]
            self._blocks[nearest] = self._inflate(file, nearest)
        return self._blocks[number]

    def _inflate(self, file: ReadAt, number: int) -> bytes:
        position, inflater = self._starts[number]
        inflater, pieces, room = inflater.copy(), [], _BLOCK
        while room:
            packed = file(position, 1 << 16)
            if inflater.eof:
                if not packed:
                    break
                inflater = _new_inflater()  # gzip files may be joined end to end
            pieces.append(inflater.decompress(packed, room))
            if not packed and not pieces[-1]:
                raise ValueError("the compressed stream is cut off")
            room -= len(pieces[-1])
            position += len(packed) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
        if number + 1 == len(self._starts):
            self._starts.append((position, inflater))
        return b"".join(pieces)


@lru_cache(maxsize=4)
def _inflated(path: str, version: str) -> _Inflated:
    return _Inflated()  # shared by all threads that read this version of the file


def _new_inflater() -> Any:
    return zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32: take a gzip or a zlib header


def inflate(data: bytes, most: int) -> bytes:
    """A zlib buffer's content, refused if longer than `most`."""
    inflater = zlib.decompressobj()
    content = inflater.decompress(data, most + 1)
    if not inflater.eof or len(content) > most:
        raise ValueError("a compressed value is cut off, or larger than its shape allows")
    return content
