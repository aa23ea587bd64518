"""Reading exact frames from a video file."""

import math
from collections.abc import Iterator
from itertools import chain, dropwhile
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from .resize import Size, resize, shrink, shrink_factor
from .video_index import open_video, quarter_turns

# Callers decode many videos at once, so a converter needs none of the threads that PyAV 17 gives it.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}


class VideoReader:
    """A decoder that carries on where it can, and seeks where it must. For one thread at a time."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._container = open_video(path)
        self._converter = VideoReformatter()
        self._packets: Iterator[av.Packet] = iter(())
        self._decoded: list[av.VideoFrame] = []  # not looked at yet
        self._frame: Any = None
        self._sought = 0  # the keyframe that decoding started from

    def ticks_before(self, stamp: int, keyframe: int) -> float:
        """How far decoding must go on to reach a frame; infinite where seeking is better."""
        frame = self._frame
        if frame is None or frame.pts > stamp or frame.pts + (frame.duration or 0) < keyframe:
            return math.inf
        return stamp - frame.pts

    def go_to(self, stamp: int, keyframe: int) -> None:
        """Decode the frame at one of `VideoIndex.places`, and never a neighbour in its stead."""
        if self.ticks_before(stamp, keyframe) == math.inf:
            self._packets, self._decoded, self._frame = self._packets_from(keyframe), [], None
            self._sought = keyframe
        while self._frame is None or self._frame.pts < stamp:
            while not self._decoded and (packet := next(self._packets, None)) is not None:
                self._decoded = self._decode(packet, stamp)
            self._frame = self._decoded.pop(0) if self._decoded else None
            if self._frame is None or self._frame.is_corrupt or self._frame.pts > stamp:
                raise ValueError("the video is damaged: the frame does not decode")

    def rgb(self, size: Size | None = None) -> np.ndarray:
        """The current frame in its true colours."""
        frame = self._frame
        # Before version 17, PyAV heeds the source's colour space and range only if the target's differ from them.
        other_space = Colorspace.ITU601 if frame.colorspace == Colorspace.ITU709 else Colorspace.ITU709
        colours = {"src_color_range": frame.color_range, "dst_color_range": ColorRange.JPEG}
        converted = self._converter.reformat(
            frame, format="rgb24", dst_colorspace=other_space, **colours, **_ONE_THREAD
        )
        image = self._upright(converted.to_ndarray())
        factor = shrink_factor(image.shape[:2], size)
        image = resize(image, (image.shape[0] // factor, image.shape[1] // factor))
        return np.ascontiguousarray(shrink(image, size, factor))

    def first_plane(self) -> np.ndarray:
        """The current frame's gray or luma numbers as they are stored, (H, W, 1) in uint16."""
        plane, pixels = self._frame.planes[0], self._frame.format
        dtype = "u1" if pixels.components[0].bits <= 8 else ">u2" if pixels.is_big_endian else "<u2"
        rows = np.frombuffer(plane, dtype).reshape(plane.height, -1, 1)
        return self._upright(rows[:, : plane.width]).astype(np.uint16, order="C")

    def close(self) -> None:
        self._container.close()

    def _decode(self, packet: Any, goal: int) -> list[av.VideoFrame]:
        shown, codec = goal if packet.pts is None else packet.pts, packet.stream.codec_context
        if codec.name == "h264":  # only there is a frame that is marked so sure to be needed by no other
            codec.skip_frame = "NONREF" if shown < goal else "DEFAULT"
        try:
            return packet.decode()
        except av.error.InvalidDataError:
            if shown >= self._sought:
                raise
            return []  # in an open group of pictures, it refers to frames before the keyframe

    def _upright(self, image: np.ndarray) -> np.ndarray:
        turns = quarter_turns(self._frame)
        return np.rot90(image, turns) if turns else image

    def _packets_from(self, keyframe: int) -> Iterator[av.Packet]:
        stream = self._container.streams.video[0]
        for seconds_early in (0, 1):  # in a fragmented MP4, a seek may land after its goal
            self._container.seek(keyframe - int(seconds_early / stream.time_base), stream=stream)
            packets = self._container.demux(stream)
            if (first := next(packets)).pts is not None and first.pts <= keyframe:
                packets = chain([first], packets)
                break
        else:
            self._container.close()
            self._container = open_video(self._path)
            packets = self._container.demux(video=0)
        return dropwhile(lambda packet: packet.pts != keyframe, packets)
