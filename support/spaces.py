"""Help with Gymnasium's spaces: walking their leaves, and values of varying length in shared memory."""

from collections.abc import Iterator, Sequence
from typing import Any

from gymnasium import spaces

KeyPath = tuple[Any, ...]  # the keys of Dicts, and the positions in Tuples, that lead to a leaf


def leaves(space: spaces.Space, path: KeyPath = (), tuples: bool = True) -> Iterator[tuple[KeyPath, Any]]:
    """Each leaf with its path, in the space's own order. Without `tuples`, a Tuple counts as a leaf."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from leaves(child, (*path, key), tuples)
    elif tuples and isinstance(space, spaces.Tuple):
        for position, child in enumerate(space):
            yield from leaves(child, (*path, position), tuples)
    else:
        yield path, space


def value_at(value: Any, path: KeyPath) -> Any:
    """The part of an observation or an action that belongs to the leaf at `path`."""
    for key in path:
        value = value[key]
    return value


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
