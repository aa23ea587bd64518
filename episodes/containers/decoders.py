"""The video decoders that a reader keeps open between reads."""

import math
import os
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from ...support.process import ForkSafeLock

MOST_DECODERS = 256  # for one job of any size, since each holds a file open
_SHARED_ROOM = 9

_Idle = list[tuple[Hashable, Any]]  # files and their `VideoReader`s; the one used last comes last


class Decoders:
    """Up to `room` idle decoders, of about 8 MB each at 480×640. They close with `close`, or when this is dropped.

    With `keep_places`, a read that must seek opens another decoder while there is room, and leaves the idle ones where
    they are. That suits readers who come back to go on from there.
    """

    def __init__(self, room: int, keep_places: bool = True) -> None:
        self._room, self._keep_places, self._process = room, keep_places, os.getpid()
        self._borrowed = 0
        self._idle: _Idle = []
        self._lock = ForkSafeLock()
        weakref.finalize(self, _close_all, self._idle)

    def __reduce__(self) -> tuple[type, tuple[int, bool]]:
        return Decoders, (self._room, self._keep_places)

    @contextmanager
    def borrow(self, file: Hashable, place: list[int], open_new: Callable[[], Any]) -> Iterator[Any]:
        """The decoder of this file that is nearest before `place`. One that fails is not used again."""
        decoder = self._take(file, place)
        try:
            yield (decoder := decoder or open_new())
        except BaseException:
            if decoder:
                decoder.close()
            decoder = None
            raise
        finally:
            self._put_back(file, decoder)

    def close(self) -> None:
        """Close the idle decoders now, and borrowed ones when they come back."""
        with self._lock:
            self._room = 0
            _close_all(self._idle)

    def _take(self, file: Hashable, place: list[int]) -> Any:
        with self._lock:
            if self._process != os.getpid():  # after a fork, their file positions are shared with the parent
                self._process, self._borrowed = os.getpid(), 0
                _close_all(self._idle)
            has_room = len(self._idle) + self._borrowed < self._room
            self._borrowed += 1
            candidates = [entry for entry in reversed(self._idle) if entry[0] == file]
            best = min(candidates, key=lambda entry: entry[1].ticks_before(*place), default=None)
            if best is None or (self._keep_places and has_room and best[1].ticks_before(*place) == math.inf):
                return None
            self._idle.remove(best)
            return best[1]

    def _put_back(self, file: Hashable, decoder: Any) -> None:
        with self._lock:
            self._borrowed -= 1
            if decoder:
                self._idle.append((file, decoder))
            if len(self._idle) > self._room:
                self._idle.pop(0)[1].close()


_shared: "weakref.WeakValueDictionary[int, Decoders]" = weakref.WeakValueDictionary()


def shared_decoders() -> Decoders:
    """A few decoders for the readers that have no `close`, however many they are. They close with the last of those."""
    return _shared.setdefault(_SHARED_ROOM, Decoders(_SHARED_ROOM))


def _close_all(idle: _Idle) -> None:
    while idle:
        idle.pop()[1].close()
