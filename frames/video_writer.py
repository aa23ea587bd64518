"""Streaming frames into an MP4 file."""

import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import av
import numpy as np

from ..support.files import PathLike, atomic_path
from .montage import as_rgb
from .rates import frame_rate

ENCODERS = {"h264": ("libx264", "veryfast"), "av1": ("libsvtav1", "12")}  # each with its preset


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
        if keyframe_interval:
            self._options |= {"g": str(keyframe_interval), "bf": "0"}
        if threads:
            self._options |= {"svtav1-params": f"lp={threads}"} if codec == "av1" else {"threads": str(threads)}
        self._container: Any = None
        self._stream: Any = None
        self._open = ExitStack()
        self._finish = closing_with(self, self._open)

    def write(self, image: np.ndarray) -> None:
        """Add a uint8 frame; later frames are scaled to the first one's size."""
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


def closing_with(holder: object, resources: ExitStack) -> weakref.finalize:
    """A function that closes `resources`. If nobody calls it, it runs when `holder` goes, or at exit."""
    return weakref.finalize(holder, _close_in_owner, resources, os.getpid())


def _close_in_owner(resources: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not finish its parent's file
        resources.close()
