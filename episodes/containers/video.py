"""Cameras stored as video."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from ...frames.resize import Size
from ..files import checked, reading, stamp
from .decoders import Decoders
from .tracks import Track

if TYPE_CHECKING:  # they import PyAV, which numbers alone do not need
    from ...frames.video_reader import VideoIndex, VideoReader


class VideoTrack(Track):
    """Frames at (time stamp, time stamp of the keyframe before). A `dtype` other than uint8 gives the first plane."""

    @classmethod
    def whole(cls, path: str) -> "VideoTrack":
        """Every frame of a video."""
        video = indexed_video(path)
        return cls(path, (*video.size, 3), video.places)

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        return self.fetch_with(Decoders(0), places, size)

    def fetch_with(self, decoders: Decoders, places: list, size: Size | None) -> Iterator[np.ndarray]:
        from ...frames.video_reader import VideoReader

        with decoders.borrow((self.path, self.version), places[0], partial(VideoReader, self.path)) as reader:
            for shown, keyframe in places:
                reader.go_to(shown, keyframe)
                yield self.picture(reader, size)

    def picture(self, reader: "VideoReader", size: Size | None) -> np.ndarray:
        """The reader's current frame."""
        return reader.rgb(size) if self.dtype == "uint8" else reader.first_plane()

    def builds_on(self, step: int, other: Track, other_step: int) -> bool:
        shown, keyframe = self.places[step]
        return other.path == self.path and keyframe < shown and keyframe <= other.places[other_step, 0] <= shown


def indexed_video(path: str) -> "VideoIndex":
    """A video's table of frames. The last few are kept, since many episodes may share one video."""
    return _indexed_video(checked(path), stamp(path))


@lru_cache(maxsize=16)
def _indexed_video(path: str, version: str) -> "VideoIndex":
    from ...frames.video_reader import index_video

    with reading(path):
        return index_video(path)
