"""Values of varying length in the shared memory of Gymnasium's AsyncVectorEnv."""

from collections.abc import Sequence
from typing import Any


class ByteSlots(Sequence[bytes]):
    """One env's bytes to a slot of shared memory. AsyncVectorEnv deep-copies it at each step, and gets a tuple."""

    def __init__(self, room: int, count: int, context: Any) -> None:
        self._room = room
        self._lengths = context.RawArray("q", count)
        self._data = context.RawArray("B", count * room)

    def __len__(self) -> int:
        return len(self._lengths)

    def __getitem__(self, index: Any) -> Any:
        return bytes(self._slot(index % len(self), self._lengths[index]))

    def __setitem__(self, index: int, data: bytes) -> None:
        self._slot(index, len(data))[:] = data
        self._lengths[index] = len(data)

    def __deepcopy__(self, memo: Any) -> tuple[bytes, ...]:
        return tuple(self)

    def _slot(self, index: int, length: int) -> memoryview:
        return memoryview(self._data).cast("B")[index * self._room : (index + 1) * self._room][:length]
