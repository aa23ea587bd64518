"""Reading exact frames from a video file."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from .images import check_size
from .resize import MAX_SIDE, Size, resize, shrink, shrink_factor

# Playlist formats are left out, since they would have FFmpeg open other files or URLs.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}
# Callers decode many videos at once, so a converter needs none of the threads that PyAV 17 gives it.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}


class VideoIndex(NamedTuple):
    """A video's frames in the order shown."""

    size: Size
    seconds: np.ndarray  # when each frame is shown, counted from the first
    places: np.ndarray  # per frame, its own time stamp and that of the keyframe that decoding starts from


def index_video(path: str) -> VideoIndex:
    """List a video's frames without decoding them. Damage is a ValueError."""
    with _open(path) as container:
        stream = container.streams.video[0]
        size = (stream.codec_context.height, stream.codec_context.width)
        check_size(size)
        packets = [
            (packet.pts, packet.is_keyframe, packet.is_discard)
            for packet in container.demux(stream)
            if packet.size and packet.pts is not None and not packet.is_corrupt
        ]
        if len(packets) < max(1, stream.frames):
            raise ValueError(f"the video is cut off: it holds {len(packets)} of {stream.frames} frames")
        tick = float(stream.time_base)
    stamps = np.sort([pts for pts, _, hidden in packets if not hidden])
    keyframes = np.sort([pts for pts, is_keyframe, _ in packets if is_keyframe])
    if not len(keyframes) or keyframes[0] > stamps[0] or not np.diff(stamps).all():
        raise ValueError("the video's table of frames is damaged")
    starts = keyframes[np.searchsorted(keyframes, stamps, side="right") - 1]
    return VideoIndex(size, (stamps - stamps[0]) * tick, np.stack([stamps, starts], axis=1))


class VideoReader:
    """A decoder that carries on where it can, and seeks where it must. For one thread at a time."""

    def __init__(self, path: str) -> None:
        self._container = _open(path)
        self._stream = self._container.streams.video[0]
        self._stream.codec_context.thread_count = 1
        self._stream.codec_context.options = {"max_pixels": str(MAX_SIDE**2), "err_detect": "explode"}
        self._converter = VideoReformatter()
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._last: Any = None

    def ticks_before(self, stamp: int, keyframe: int) -> float:
        """How far decoding must go on to reach a frame; infinite where seeking is better."""
        if self._last is None or self._last.pts > stamp or self._last.pts + (self._last.duration or 0) < keyframe:
            return float("inf")
        return stamp - self._last.pts

    def read(self, stamp: int, keyframe: int, size: Size | None = None) -> np.ndarray:
        """The RGB frame at one of `VideoIndex.places`, and never a neighbour in its stead."""
        if self.ticks_before(stamp, keyframe) == float("inf"):
            self._container.seek(keyframe, stream=self._stream)
            self._frames, self._last = self._container.decode(self._stream), None
        while self._last is None or self._last.pts < stamp:
            self._last = next(self._frames, None)
            if self._last is None or self._last.is_corrupt or self._last.pts > stamp:
                raise ValueError("the video is damaged: the frame does not decode")
        image = self._converter.reformat(self._last, format="rgb24", **_ONE_THREAD).to_ndarray()
        factor = shrink_factor(image.shape[:2], size)
        image = resize(image, (image.shape[0] // factor, image.shape[1] // factor))
        return np.ascontiguousarray(shrink(image, size, factor))

    def close(self) -> None:
        self._container.close()


def _open(path: str) -> Any:
    container = av.open(f"file:{path}", container_options=_CONTAINERS)
    if not container.streams.video or container.streams.video[0].codec_context is None:
        container.close()
        raise ValueError("the file holds no video that can be decoded")
    return container
