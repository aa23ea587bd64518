"""Cameras stored as video, and the few decoders that stay open for them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ...frames.resize import Size
from .files import checked, reading, stamp
from .tracks import Track

if TYPE_CHECKING:
    from ...frames.video_reader import VideoIndex, VideoReader

_MOST_DECODERS = 256

_room = 9  # for idle decoders, which take about 8 MB each at 480×640
_idle: list[tuple[tuple[str, str], "VideoReader"]] = []  # the one used last comes last
_lock = threading.Lock()


class VideoTrack(Track):
    """Frames at (time stamp, time stamp of the keyframe before)."""

    @classmethod
    def whole(cls, path: str) -> "VideoTrack":
        """Every frame of a video."""
        video = indexed_video(path)
        return cls(path, (*video.size, 3), video.places)

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        with _decoder((self.path, self.version), places[0]) as decoder:
            for shown, keyframe in places:
                yield decoder.read(shown, keyframe, size)

    def builds_on(self, step: int, other: Track, other_step: int) -> bool:
        shown, keyframe = self.places[step]
        return other.path == self.path and keyframe < shown and keyframe <= other.places[other_step, 0] <= shown


def indexed_video(path: str) -> "VideoIndex":
    """A video's table of frames. The last few are kept, since many episodes may share one video."""
    return _indexed_video(checked(path), stamp(path))


@lru_cache(maxsize=16)
def _indexed_video(path: str, version: str) -> "VideoIndex":
    from ...frames.video_reader import index_video  # imports PyAV, which numbers alone do not need

    with reading(path):
        return index_video(path)


def make_room_for_decoders(count: int) -> None:
    """Keep at least this many open, for callers that play many videos side by side."""
    global _room
    _room = min(max(_room, count), _MOST_DECODERS)


@contextmanager
def _decoder(file: tuple[str, str], place: list[int]) -> Iterator["VideoReader"]:
    """Borrow the decoder of this file that is nearest before `place`. One that fails is not used again."""
    from ...frames.video_reader import VideoReader

    with _lock:
        candidates = [entry for entry in _idle if entry[0] == file]
        best = min(candidates, key=lambda entry: entry[1].ticks_before(*place), default=None)
        if best and best[1].ticks_before(*place) == float("inf") and len(_idle) < _room:
            best = None  # while there is room, it stays where another reader may want it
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
        if len(_idle) > _room:
            _idle.pop(0)[1].close()


def _close_decoders() -> None:
    while _idle:
        _idle.pop()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_decoders)  # their file positions are shared with the parent
