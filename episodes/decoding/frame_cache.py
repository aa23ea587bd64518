"""Decoded frames kept for the next pass."""

import numpy as np

from ...support.locks import ForkSafeLock
from ..storage.tracks import Track


class FrameCache:
    """Keeps the frames that come first, up to a limit.

    It never evicts: on repeated passes over more than fits, dropping the oldest would drop each frame just before
    its next use.
    """

    def __init__(self, megabytes: float) -> None:
        self._megabytes = megabytes
        self._room = megabytes * 2**20
        self._frames: dict[tuple[str, str, bytes], np.ndarray] = {}
        self._lock = ForkSafeLock()

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return FrameCache, (self._megabytes,)

    def lookup(self, track: Track, steps: list[int]) -> list[np.ndarray] | None:
        """The frames of these steps, if all are here. They are the cache's own: copy them."""
        try:
            return [self._frames[_key(track, step)] for step in steps]
        except KeyError:
            return None

    def offer(self, track: Track, steps: list[int], frames: list[np.ndarray]) -> None:
        with self._lock:
            for step, frame in zip(steps, frames, strict=True):
                if frame.nbytes + 400 <= self._room and _key(track, step) not in self._frames:
                    self._frames[_key(track, step)] = frame.copy()
                    self._room -= frame.nbytes + 400  # its key and Python's objects


def _key(track: Track, step: int) -> tuple[str, str, bytes]:
    return track.path, track.key, track.places[step].tobytes()
