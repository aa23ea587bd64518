"""Cameras stored as video, and the few decoders that stay open for them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ...frames.resize import Size
from .tracks import Track

if TYPE_CHECKING:
    from ...frames.video_reader import VideoReader

MAX_IDLE_DECODERS = 24

_idle: list[tuple[tuple[str, str], "VideoReader"]] = []  # the one used last comes last
_lock = threading.Lock()


class VideoTrack(Track):
    """Frames at (time stamp, time stamp of the keyframe before)."""

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        with _decoder((self.path, self.version), places[0]) as decoder:
            for place in places:
                yield decoder.read(*place, size)

    def needs_previous(self, step: int) -> bool:
        return bool(self.places[step, 0] != self.places[step, 1])


@contextmanager
def _decoder(file: tuple[str, str], place: list[int]) -> Iterator["VideoReader"]:
    """Borrow the decoder of this file that is nearest before `place`. One that fails is not used again."""
    from ...frames.video_reader import VideoReader

    with _lock:
        candidates = [entry for entry in _idle if entry[0] == file]
        best = min(candidates, key=lambda entry: entry[1].ticks_before(*place), default=None)
        if best:
            _idle.remove(best)
    decoder = best[1] if best else VideoReader(file[0])
    try:
        yield decoder
    except BaseException:
        decoder.close()
        raise
    with _lock:
        _idle.append((file, decoder))
        if len(_idle) > MAX_IDLE_DECODERS:
            _idle.pop(0)[1].close()


def _close_decoders() -> None:
    while _idle:
        _idle.pop()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_decoders)  # their file positions are shared with the parent
