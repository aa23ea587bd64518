"""Streaming frames into an MP4 file."""

import os
import weakref
from contextlib import ExitStack
from fractions import Fraction
from typing import Any

import av
import numpy as np

from ..support.files import PathLike, atomic_path
from .montage import as_rgb


class VideoWriter:
    """Writes H.264 that browsers play, a frame at a time.

    The file appears, whole, at `close`, or at exit if the writer was never closed. No frames make no file,
    nor does a `with` block that raises. A lower `crf` gives a larger and finer video.
    """

    def __init__(self, path: PathLike, fps: float, crf: int = 20) -> None:
        self.path = path
        self.frames = 0
        self._rate = Fraction(fps).limit_denominator(1001)
        self._crf = crf
        self._open = ExitStack()
        self._finish = weakref.finalize(self, _close_in_owner, self._open, os.getpid())

    def write(self, image: np.ndarray) -> None:
        """Add a uint8 frame; later frames are scaled to the first one's size."""
        if image.dtype != np.uint8:
            raise ValueError(f"{self.path}: video frames must be uint8, not {image.dtype}")
        if not self._finish.alive:
            raise ValueError(f"{self.path}: the video is closed")
        image = as_rgb(image)
        height, width = image.shape[:2]
        if height % 2 or width % 2:  # yuv420p has no odd sizes
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        if not self.frames:
            self._start(*image.shape[:2])
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
        frame.pts = self.frames
        self._container.mux(self._stream.encode(frame))
        self.frames += 1

    def close(self) -> None:
        """Finish the file. Safe to call twice."""
        self._finish()

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)
        self.close()

    def _start(self, height: int, width: int) -> None:
        draft = self._open.enter_context(atomic_path(self.path))
        container = av.open(str(draft), "w", format="mp4", options={"movflags": "+faststart"})
        self._open.enter_context(container)
        stream = container.add_stream("libx264", self._rate, options={"crf": str(self._crf), "preset": "veryfast"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = height, width, "yuv420p"
        self._open.callback(lambda: container.mux(stream.encode()))
        self._container, self._stream = container, stream


def _close_in_owner(resources: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not finish its parent's file
        resources.close()
