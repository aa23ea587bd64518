"""The video decoders that a reader keeps open between reads."""

import math
import os
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from ...support.locks import ForkSafeLock

MOST_DECODERS = 256  # for one job of any size, since each holds a file open
_SHARED_ROOM = 9


class Decoder(Protocol):
    def ticks_before(self, stamp: int, keyframe: int) -> float: ...
    def close(self) -> None: ...


AnyDecoder = TypeVar("AnyDecoder", bound=Decoder)
_Idle = list[tuple[Hashable, Any]]  # files and their decoders; the one used last comes last


class Decoders:
    """Up to `room` idle decoders, of about 8 MB each at 480×640. They close with `close`, or when this is dropped."""

    def __init__(self, room: int) -> None:
        self._room, self._process = room, os.getpid()
        self._idle: _Idle = []
        self._lock = ForkSafeLock()
        weakref.finalize(self, _close_all, self._idle)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Decoders, (self._room,)

    @contextmanager
    def borrow(self, file: Hashable, place: list[int], open_new: Callable[[], AnyDecoder]) -> Iterator[AnyDecoder]:
        """The decoder of this file that is nearest before `place`. One that fails is not used again."""
        decoder = self._take(file, place) or open_new()
        try:
            yield decoder
        except BaseException:
            decoder.close()
            raise
        with self._lock:
            self._idle.append((file, decoder))
            if len(self._idle) > self._room:
                self._idle.pop(0)[1].close()

    def close(self) -> None:
        """Close the idle decoders now, and borrowed ones when they come back."""
        with self._lock:
            self._room = 0
            _close_all(self._idle)

    def _take(self, file: Hashable, place: list[int]) -> Any:
        with self._lock:
            if self._process != os.getpid():  # after a fork, their file positions are shared with the parent
                self._process = os.getpid()
                _close_all(self._idle)
            candidates = [entry for entry in self._idle if entry[0] == file]
            best = min(candidates, key=lambda entry: entry[1].ticks_before(*place), default=None)
            # While there is room, one that would have to seek stays where another read may want it.
            if best is None or (best[1].ticks_before(*place) == math.inf and len(self._idle) < self._room):
                return None
            self._idle.remove(best)
            return best[1]


_shared: "weakref.WeakValueDictionary[int, Decoders]" = weakref.WeakValueDictionary()


def shared_decoders() -> Decoders:
    """A few decoders for the readers that have no `close`, however many they are. They close with the last of those."""
    return _shared.setdefault(_SHARED_ROOM, Decoders(_SHARED_ROOM))


def _close_all(idle: _Idle) -> None:
    while idle:
        idle.pop()[1].close()
