"""Cameras stored as video."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...frames.resize import Size
from ...support.files import PathLike
from ..files import File, Ranges, local_file, reading
from . import memory
from .decoders import Decoders
from .tracks import Track

if TYPE_CHECKING:  # they import PyAV, which numbers alone do not need
    from ...frames.video_reader import VideoIndex, VideoReader

_INDEXED_AT_ONCE = 24


class VideoTrack(Track):
    """Frames at (time stamp, time stamp of the keyframe before). A `dtype` other than uint8 gives the first plane."""

    @classmethod
    def whole(cls, path: PathLike | File) -> "VideoTrack":
        """Every frame of a video."""
        file = path if isinstance(path, File) else local_file(path)
        video = indexed_video(file)
        return cls.inside(file, (*video.size, 3), video.places)

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        return self.fetch_with(Decoders(0), places, size)

    def fetch_with(self, decoders: Decoders, places: list, size: Size | None) -> Iterator[np.ndarray]:
        with decoders.borrow(self.file, places[0], self._new_reader) as reader:
            for shown, keyframe in places:
                reader.go_to(shown, keyframe)
                yield self.picture(reader, size)

    def byte_ranges(self, places: list) -> Iterable[tuple[File, Ranges]]:
        from .mp4 import mp4_table

        return [(self.file, table.byte_ranges(places))] if (table := mp4_table(self.file)) else []

    def picture(self, reader: "VideoReader", size: Size | None) -> np.ndarray:
        """The reader's current frame."""
        return reader.rgb(size) if self.dtype == "uint8" else reader.first_plane()

    def builds_on(self, step: int, other: Track, other_step: int) -> bool:
        shown, keyframe = self.places[step]
        return other.path == self.path and keyframe < shown and keyframe <= other.places[other_step, 0] <= shown

    def _new_reader(self) -> "VideoReader":
        from ...frames.video_reader import VideoReader
        from .mp4 import PacketReader, mp4_table

        return PacketReader(self.file, table) if (table := mp4_table(self.file)) else VideoReader(self.file.source())


def index_remote_videos(files: Iterable[File]) -> None:
    """Index these side by side, since each waits for several requests. Damage is left for `indexed_video` to raise."""
    if remote := [file for file in files if file.exists and not file.storage.is_local]:
        with ThreadPoolExecutor(_INDEXED_AT_ONCE) as threads:
            for file in remote:
                threads.submit(indexed_video, file)


def indexed_video(file: File) -> "VideoIndex":
    """A video's table of frames. It is kept for a while, since many episodes may share one video."""
    return memory.tables.get(file, partial(_index_video, file), lambda video: 2000 + 24 * len(video.places))


def _index_video(file: File) -> "VideoIndex":
    from ...frames.video_reader import index_video
    from .mp4 import mp4_table

    with reading(file.checked()):
        return table.video_index() if (table := mp4_table(file)) else index_video(file.source())
