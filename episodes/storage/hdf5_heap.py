"""A guard against the one kind of damage on which the HDF5 library loops for ever."""

import io
import struct
from typing import Any

_HEAP = struct.Struct("<8sQ")  # signature and version; size
_OBJECT = struct.Struct("<H6xQ")  # number, 0 for the free space; size
_MAX_HEAP_BYTES = 1 << 30


class HeapCheckingFile(io.FileIO):
    """A file for h5py that checks each global heap, where strings and ragged rows lie, as the library reads it."""

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        head = bytes(memoryview(buffer)[: min(count, _HEAP.size)])
        if head.startswith(b"GCOL\x01") and len(head) == _HEAP.size:
            self._check_heap(start, _HEAP.unpack(head)[1])
            self.seek(start + count)
        return count

    def _check_heap(self, start: int, size: int) -> None:
        place = _HEAP.size
        while place + _OBJECT.size <= size:
            self.seek(start + place)
            number, length = _OBJECT.unpack(self.read(_OBJECT.size).ljust(_OBJECT.size, b"\0"))
            step = _OBJECT.size + -(-length // 8) * 8 if number else length
            place += step
            if not step or place > size or size > _MAX_HEAP_BYTES:
                raise ValueError("the file is corrupt: a heap of strings is damaged")
