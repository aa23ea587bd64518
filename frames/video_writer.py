"""Writing MP4 files: by encoding frames, or by copying the packets of other videos, which loses nothing."""

import os
import shutil
import sys
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import av
import numpy as np

from ..support.files import PathLike, atomic_path
from .montage import as_rgb
from .rates import frame_rate
from .video_reader import VideoSource, open_video

ENCODERS = {"h264": ("libx264", "veryfast"), "av1": ("libsvtav1", "12")}  # each with its preset
_ON_TIME_SECONDS = 2e-5  # lerobot allows 1e-4
_CODECS = ("av1", "h264", "hevc", "mpeg4", "vp9")  # those that MP4 holds and that loaders expect


class VideoWriter:
    """Writes a video a frame at a time, by default H.264 that browsers play.

    The file appears, whole, at `close`, or at exit if the writer was never closed. No frames make no file,
    nor does a `with` block that raises, nor a write that fails.

    Args:
        crf: A lower one gives a larger and finer video.
        codec: "h264" or "av1".
        keyframe_interval: The most frames from one keyframe to the next. A short one makes seeking fast.
        threads: The encoder's; by default its own choice.
        pad: Whether an odd size is padded to an even one, as browsers need, or kept, which only H.264 can.
    """

    def __init__(
        self,
        path: PathLike,
        fps: float,
        crf: int = 20,
        *,
        codec: str = "h264",
        keyframe_interval: int | None = None,
        threads: int | None = None,
        pad: bool = True,
    ) -> None:
        self.path = path
        self.frames = 0
        self._rate, self._pads = frame_rate(fps), pad
        self._encoder, preset = ENCODERS[codec]
        self._options = {"crf": str(crf), "preset": preset}
        if codec == "h264":  # or else, with AVX-512, the same frames now and then give other bytes
            self._options["x264-params"] = "cpu-independent=1"
        if keyframe_interval:
            self._options |= {"g": str(keyframe_interval), "bf": "0"}
        if threads:
            self._options |= {"svtav1-params": f"lp={threads}"} if codec == "av1" else {"threads": str(threads)}
        self._container: Any = None
        self._stream: Any = None
        self._open = ExitStack()
        self._finish = closing_with(self, self._open)

    def write(self, image: np.ndarray, keyframe: bool = False) -> None:
        """Add a uint8 frame; later frames are scaled to the first one's size. The video can be cut at a `keyframe`."""
        if image.dtype != np.uint8:
            raise ValueError(f"{self.path}: video frames must be uint8, not {image.dtype}")
        if not self._finish.alive:
            raise ValueError(f"{self.path}: the video is closed")
        image = as_rgb(image)
        height, width = image.shape[:2]
        if self._pads and (height % 2 or width % 2):
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), format="rgb24")
        frame.pts = self.frames
        if keyframe:
            frame.pict_type = av.video.frame.PictureType.I
        try:
            if not self.frames:
                self._start(*image.shape[:2])
            self._container.mux(self._stream.encode(frame))
        except (OSError, av.FFmpegError):
            self.__exit__(*sys.exc_info())
            raise
        self.frames += 1

    def close(self) -> None:
        """Finish the file. Safe to call twice."""
        self._container = self._stream = None  # so that the encoder's memory goes with the file's last write
        self._finish()

    def discard(self) -> None:
        """Give up a file that is not finished."""
        self.__exit__(GeneratorExit, GeneratorExit(), None)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            self._open.__exit__(*error)
        finally:
            self.close()

    def _start(self, height: int, width: int) -> None:
        container = self._open.enter_context(new_mp4(self.path))
        stream = container.add_stream(self._encoder, self._rate, options=self._options)
        encoder = stream.codec_context
        encoder.height, encoder.width = height, width
        encoder.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        self._open.push(lambda error, *_: None if error else container.mux(stream.encode()))
        self._container, self._stream = container, stream


class VideoFile(Protocol):
    """A handle on a video, wherever it lies."""

    def source(self) -> VideoSource: ...


class StreamFormat(NamedTuple):
    """What two videos must share to become one stream."""

    codec: str
    pixels: str
    size: tuple[int, int]
    colours: tuple[int, ...]
    header: bytes
    delay: int  # how many packets before it is shown a frame may be needed


class VideoCut(NamedTuple):
    """A run of packets that decodes on its own."""

    file: VideoFile
    format: StreamFormat
    first_packet: int
    first_stamp: int
    packets: int
    lead: int  # the frames from the keyframe up to the first that was asked for
    is_of_whole_file: bool = False  # the file is then copied byte for byte, and `lead` counts from its start


class PacketTable:
    """A video's packets, in the order stored."""

    def __init__(self, file: VideoFile) -> None:
        self._file = file
        with open_video(file.source()) as container:
            stream: Any = container.streams.video[0]
            rows = [(p.pts, p.is_keyframe, p.is_discard) for p in container.demux(stream) if p.size]
            codec = stream.codec_context
            self._is_usable = codec.codec.canonical_name in _CODECS and container.format.name != "avi"
            table = np.array(rows if self._is_usable else [(0, 0, 0)])
            self._stamps, is_keyframe, self._is_hidden = table[:, 0], table[:, 1], table[:, 2]
            self._shown = np.sort(self._stamps)
            ranks, order = np.asarray(np.searchsorted(self._shown, self._stamps)), np.arange(len(self._stamps))
            self.format = _format_of(stream, int((order - ranks).max()))
        # B-frames are stored out of order. A cut may lie only where all packets before it are also shown before it.
        self._ends = np.flatnonzero(np.maximum.accumulate(ranks) == order) + 1
        keyframes = np.flatnonzero(is_keyframe)
        starts = np.intersect1d(keyframes[ranks[keyframes] == keyframes], np.append(self._ends, 0))
        self._starts = starts if len(starts) == len(keyframes) else starts[starts == 0]  # open GOPs lean on each other

    def is_rotated(self) -> bool:
        """Whether players turn the frames, which some loaders do not."""
        with open_video(self._file.source()) as container:
            return any(frame.rotation for frame in islice(container.decode(video=0), 1))

    def whole(self) -> VideoCut:
        return VideoCut(self._file, self.format, 0, int(self._stamps[0]), len(self._stamps), 0)

    def cut(self, stamps: np.ndarray) -> VideoCut | None:
        """The shortest cut that holds the frames with these time stamps, one after the other, if there is one."""
        first = int(np.searchsorted(self._shown, stamps[0]))
        keyframes = np.searchsorted(self._starts, first, side="right")
        if not (self._is_usable and keyframes and np.array_equal(self._shown[first : first + len(stamps)], stamps)):
            return None
        start, end = int(self._starts[keyframes - 1]), int(self._ends[np.searchsorted(self._ends, first + len(stamps))])
        if self._is_hidden[start:end].any():
            return None
        return VideoCut(self._file, self.format, start, int(self._stamps[start]), end - start, first - start)


def cuts_of_whole_file(file: VideoFile, stamps: Sequence[np.ndarray], fps: float) -> list[VideoCut] | None:
    """Cuts for runs of time stamps, if they are all of an MP4 file's frames in order, with frame k at k / fps."""
    with open_video(file.source()) as container:
        stream: Any = container.streams.video[0]
        seconds, found = np.concatenate(stamps) * float(stream.time_base), _format_of(stream, 0)
        if "mp4" not in container.format.name or found.codec not in _CODECS or stream.frames != len(seconds):
            return None
    if np.abs(seconds - np.arange(len(seconds)) / float(frame_rate(fps))).max() > _ON_TIME_SECONDS:
        return None
    leads = np.cumsum([0, *map(len, stamps)]).tolist()
    return [VideoCut(file, found, 0, 0, len(run), lead, True) for run, lead in zip(stamps, leads, strict=False)]


class VideoJoiner:
    """Writes cuts end to end into MP4 files, one after the other, with frame k at k / fps."""

    def __init__(self, fps: float) -> None:
        self.nbytes = 0  # of the open file
        self._rate = frame_rate(fps)
        self._input, self._output = ExitStack(), ExitStack()
        self._source_file: VideoFile | None = None  # it stays open, since many cuts may come from one long video
        self._last: VideoCut | None = None  # in the open file
        self._frames = 0

    def can_append(self, cut: VideoCut) -> bool:
        """Whether the open file can go on with this cut."""
        if not (last := self._last) or last.format != cut.format:
            return False
        if cut.is_of_whole_file or last.is_of_whole_file:
            return cut.is_of_whole_file and cut.lead > 0
        # Within an H.264 or HEVC stream, a keyframe may number its pictures on from the ones before it.
        follows = (last.file, last.first_packet + last.packets) == (cut.file, cut.first_packet)
        return follows or cut.first_packet == 0 or cut.format.codec == "av1"

    def start(self, path: Path) -> None:
        """Finish the open file, and begin another."""
        self._output.close()
        self._path, self._last, self._frames, self.nbytes = path, None, 0, 0

    def append(self, cut: VideoCut) -> int:
        """Copy a cut, and return the number in the file of the first frame that was asked for."""
        if cut.is_of_whole_file:
            if self._last is None:  # on a thread, while the caller goes on with the episodes' rows
                pool = self._output.enter_context(ThreadPoolExecutor(1))
                self._output.callback(pool.submit(_copy_file, cut.file.source(), self._path).result)
            self._last = cut
            return cut.lead
        if cut.file != self._source_file:
            self._input.close()
            self._source, self._source_file = self._input.enter_context(open_video(cut.file.source())), cut.file
        tick = 1 / self._rate
        if self._last is None:
            self._container = self._output.enter_context(new_mp4(self._path))
            self._stream = self._container.add_stream_from_template(self._source.streams.video[0], opaque=True)
            self._stream.time_base = tick
        # Frames are stamped by their rank, so that the source's clock does not matter.
        is_reordered = cut.format.delay > 0
        ranks = np.argsort(np.argsort([p.pts for p in self._packets(cut)])) if is_reordered else range(cut.packets)
        for number, (packet, rank) in enumerate(zip(self._packets(cut), ranks, strict=True), self._frames):
            packet.pts, packet.dts, packet.duration = self._frames + int(rank), number - cut.format.delay, 1
            packet.time_base, packet.stream = tick, self._stream
            self.nbytes += packet.size
            self._container.mux_one(packet)
        self._last, self._frames = cut, self._frames + cut.packets
        return self._frames - cut.packets + cut.lead

    def __enter__(self) -> "VideoJoiner":
        return self

    def __exit__(self, *error: Any) -> None:
        with self._input:
            self._output.__exit__(*error)

    def _packets(self, cut: VideoCut) -> Iterator[Any]:
        stream = self._source.streams.video[0]
        self._source.seek(cut.first_stamp, stream=stream)
        packets = (packet for packet in self._source.demux(stream) if packet.size)
        return islice(dropwhile(lambda packet: packet.pts != cut.first_stamp, packets), cut.packets)


@contextmanager
def new_mp4(path: PathLike) -> Iterator[Any]:
    """A container that becomes `path` if the block succeeds.

    An error must end the block: FFmpeg crashes if it is given a packet after a write has failed.
    """
    with atomic_path(path) as draft:
        container = av.open(name := f"file:{draft}", "w", format="mp4", options={"movflags": "+faststart"})
        try:
            yield container
            container.close()
        except BaseException as error:
            with suppress(OSError, av.FFmpegError):  # the first error tells more
                container.close()
            if isinstance(error, OSError) and error.filename == name:
                raise OSError(error.errno, error.strerror, os.fspath(path)) from error
            raise


def _format_of(stream: Any, delay: int) -> StreamFormat:
    codec = stream.codec_context
    colours = (codec.colorspace, codec.color_range, codec.color_primaries, codec.color_trc)
    size = (codec.height, codec.width)
    return StreamFormat(codec.codec.canonical_name, codec.pix_fmt, size, colours, codec.extradata or b"", delay)


def _copy_file(source: VideoSource, path: Path) -> None:
    if isinstance(source, str):
        shutil.copyfile(source, path)
    else:
        with source, path.open("wb") as copy:
            shutil.copyfileobj(source, copy)


def closing_with(holder: object, resources: ExitStack) -> weakref.finalize:
    """A function that closes `resources`. If nobody calls it, it runs when `holder` goes, or at exit."""
    return weakref.finalize(holder, _close_in_owner, resources, os.getpid())


def _close_in_owner(resources: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not finish its parent's file
        resources.close()
