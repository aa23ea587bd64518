"""Reading exact frames from a video file."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, dropwhile, islice
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from .images import check_size
from .resize import MAX_SIDE, Size, resize, shrink, shrink_factor

# Playlist formats are left out, since they would have FFmpeg open other files or URLs.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}
_FRAMES_TO_CHECK_ORDER = 300

VideoSource = str | BinaryIO  # a local path, or a seekable file object


class VideoIndex(NamedTuple):
    """A video's frames in the order shown."""

    size: Size  # as shown, after any rotation
    seconds: np.ndarray  # when each frame is shown, counted from the first
    places: np.ndarray  # per frame, its own time stamp and that of the keyframe that decoding starts from
    bits: int  # of a number in the first plane
    is_gray: bool


def open_video(source: VideoSource, **options: str) -> Any:
    """A container whose first video stream decodes on the calling thread, and fails on damage."""
    if not isinstance(source, str):
        source.seek(0)
    name = f"file:{source}" if isinstance(source, str) else source
    container = av.open(name, "r", container_options=_CONTAINERS | options)
    if not container.streams.video or (codec := container.streams.video[0].codec_context) is None:
        container.close()
        raise ValueError("the file holds no video that can be decoded")
    set_up_decoder(codec)
    return container


def set_up_decoder(codec: Any) -> None:
    codec.thread_count = 1
    codec.options = {"max_pixels": str(MAX_SIDE**2), "err_detect": "explode"}


def quarter_turns(frame: av.VideoFrame) -> int:
    """How often a frame is turned anticlockwise for display, as phones and some cameras ask."""
    return round(frame.rotation / 90) % 4


def index_video(source: VideoSource) -> VideoIndex:
    """List a video's frames, decoding as a rule only the first. Damage is a ValueError."""
    with open_video(source) as container:
        stream = container.streams.video[0]
        codec, tick = stream.codec_context, float(stream.time_base)
        size, parts = (codec.height, codec.width), codec.format.components if codec.format else ()
        check_size(size)
        packets = [
            (packet.pts, packet.is_keyframe, packet.is_discard)
            for packet in container.demux(stream)
            if packet.size and packet.pts is not None and not packet.is_corrupt
        ]
        if len(packets) < max(1, stream.frames):
            raise ValueError(f"the video is cut off: it holds {len(packets)} of {stream.frames} frames")
        # B-frames are stored out of order. Time stamps that rise all the same may be made up, as they are in AVI.
        is_doubtful = codec.has_b_frames and packets == sorted(packets)
        bits = parts[0].bits if parts else 8
    video = index_packets(packets, tick, size, bits, len(parts) == 1)
    first: list[tuple[int, int]] = []  # time stamps and turns, up to any damage, which is reported when it is read
    with open_video(source) as container, suppress(av.error.InvalidDataError):
        frames = islice(container.decode(video=0), _FRAMES_TO_CHECK_ORDER if is_doubtful else 1)
        first.extend((frame.pts or 0, quarter_turns(frame)) for frame in frames)
    if first != sorted(first):
        raise ValueError("the video has B-frames but no time stamps that tell their order; encode it again as MP4")
    return video._replace(size=size[::-1]) if first and first[0][1] % 2 else video


def index_packets(
    packets: list[tuple[int, bool, bool]], tick: float, size: Size, bits: int, is_gray: bool
) -> VideoIndex:
    """From each packet's time stamp, and whether it is a keyframe, and whether it is hidden."""
    stamps = np.sort([pts for pts, _, hidden in packets if not hidden])
    keyframes = np.sort([pts for pts, is_keyframe, _ in packets if is_keyframe])
    if not len(keyframes) or keyframes[0] > stamps[0] or not np.diff(stamps).all():
        raise ValueError("the video's table of frames is damaged")
    starts = keyframes[np.searchsorted(keyframes, stamps, side="right") - 1]
    return VideoIndex(size, (stamps - stamps[0]) * tick, np.stack([stamps, starts], axis=1), bits, is_gray)


@cache
def _to_rgb(colorspace: int, color_range: int) -> dict[str, Any]:
    """The arguments of `reformat` that give such a frame its true colours."""
    # Before version 17, PyAV heeds the source's colour space and range only if the target's differ from them.
    other_space = Colorspace.ITU601 if colorspace == Colorspace.ITU709 else Colorspace.ITU709
    colours = {
        "dst_colorspace": int(other_space),
        "src_color_range": color_range,
        "dst_color_range": int(ColorRange.JPEG),
    }
    # Callers decode many videos at once, so a converter needs none of the threads that PyAV 17 gives it.
    threads = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}
    return {"format": "rgb24", **colours, **threads}


class VideoReader:
    """A decoder that carries on where it can, and seeks where it must. For one thread at a time."""

    def __init__(self, source: VideoSource) -> None:
        self._source = source
        self._container = open_video(source)
        self.stream = self._container.streams.video[0]
        self._begin(self.stream.codec_context)

    def _begin(self, codec: Any) -> None:
        self._codec = codec
        self._converter = VideoReformatter()
        self._packets: Iterator[av.Packet] = iter(())
        self._decoded: list[av.VideoFrame] = []  # not looked at yet
        self._frame: Any = None
        self._sought = 0  # the keyframe from which on every frame must be sound

    def ticks_before(self, stamp: int, keyframe: int) -> float:
        """How far decoding must go on to reach a frame; infinite where seeking is better."""
        frame = self._frame
        if frame is None or frame.pts > stamp or not self._sought <= keyframe <= frame.pts + (frame.duration or 0):
            return math.inf
        return stamp - frame.pts

    def go_to(self, stamp: int, keyframe: int) -> None:
        """Decode the frame at one of `VideoIndex.places`, and never a neighbour in its stead."""
        if self.ticks_before(stamp, keyframe) == math.inf:
            self._start(keyframe, keyframe)
        try:
            self._decode_up_to(stamp)
        except av.error.InvalidDataError:
            # An open group of H.264 may free a frame of the group before, which is an error if that was not decoded.
            if self._codec.name != "h264" or (earlier := self._keyframe_before(keyframe)) is None:
                raise
            self._start(earlier, keyframe)
            self._decode_up_to(stamp)

    def rgb(self, size: Size | None = None) -> np.ndarray:
        """The current frame in its true colours."""
        frame = self._frame
        plane: Any = self._converter.reformat(frame, **_to_rgb(frame.colorspace, frame.color_range)).planes[0]
        # `to_ndarray` gives the same, but holds the GIL several times as long.
        image = self._upright(np.ndarray((plane.height, plane.width, 3), np.uint8, plane, 0, (plane.line_size, 3, 1)))
        factor = shrink_factor(image.shape[:2], size)
        image = resize(image, (image.shape[0] // factor, image.shape[1] // factor))
        return np.ascontiguousarray(shrink(image, size, factor))

    def first_plane(self) -> np.ndarray:
        """The current frame's gray or luma numbers as they are stored, (H, W, 1) in uint16."""
        plane, pixels = self._frame.planes[0], self._frame.format
        dtype = "u1" if pixels.components[0].bits <= 8 else ">u2" if pixels.is_big_endian else "<u2"
        rows = np.frombuffer(plane, dtype).reshape(plane.height, -1, 1)
        return self._upright(rows[:, : plane.width]).astype(np.uint16, order="C")

    def turns(self) -> int:
        """The `quarter_turns` of the current frame."""
        return quarter_turns(self._frame)

    def close(self) -> None:
        self._container.close()

    def _start(self, first: int, sought: int) -> None:
        self._packets, self._decoded, self._frame, self._sought = self._packets_from(first), [], None, sought

    def _decode_up_to(self, stamp: int) -> None:
        while self._frame is None or self._frame.pts < stamp:
            while not self._decoded and (packet := next(self._packets, None)) is not None:
                self._decoded = self._decode(packet, stamp)
            frame: Any = self._decoded.pop(0) if self._decoded else None
            self._frame = frame
            if frame is None or frame.pts > stamp or (frame.is_corrupt and frame.pts >= self._sought):
                raise ValueError("the video is damaged: the frame does not decode")

    def _decode(self, packet: Any, goal: int) -> list[av.VideoFrame]:
        shown, codec = goal if packet.pts is None else packet.pts, self._codec
        if codec.name == "h264":  # only there is a frame that is marked so sure to be needed by no other
            codec.skip_frame = "NONREF" if shown < goal else "DEFAULT"
        try:
            return codec.decode(packet)
        except av.error.InvalidDataError:
            if shown >= self._sought:
                raise
            return []  # in an open group of pictures, it refers to frames before the keyframe

    def _upright(self, image: np.ndarray) -> np.ndarray:
        turns = self.turns()
        return np.rot90(image, turns) if turns else image

    def _keyframe_before(self, keyframe: int) -> int | None:
        self._container.seek(keyframe - 1, stream=self.stream)
        found = next(self._container.demux(self.stream)).pts
        return found if found is not None and found < keyframe else None

    def _packets_from(self, keyframe: int) -> Iterator[av.Packet]:
        stream = self.stream
        for seconds_early in (0, 1):  # in a fragmented MP4, a seek may land after its goal
            self._container.seek(keyframe - int(seconds_early / stream.time_base), stream=stream)
            packets = self._container.demux(stream)
            if (first := next(packets)).pts is not None and first.pts <= keyframe:
                packets = chain([first], packets)
                break
        else:
            self._container.close()
            self._container = open_video(self._source)
            self.stream = self._container.streams.video[0]
            self._codec = self.stream.codec_context
            packets = self._container.demux(video=0)
        return dropwhile(lambda packet: packet.pts != keyframe, packets)
