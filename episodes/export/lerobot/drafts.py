"""An episode on its way into a set. Its frames are encoded as they come, and wait on disk."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ....frames.montage import as_rgb
from ....frames.video_copy import PacketTable, VideoCut
from ....frames.video_writer import VideoWriter, closing_with
from ...formats.lerobot.extension import EpisodeNote, Feature
from .features import stored_shape
from .statistics import FrameMoments, Moments

USUAL_CRF = {"h264": 18, "av1": 30}  # about equally fine; the second is lerobot's
_KEYFRAME_INTERVAL = 2  # as lerobot's, since training reads frames at random


@dataclass(frozen=True)
class Encoding:
    """How new video is made."""

    fps: float
    codec: str = "h264"
    crf: int | None = None
    threads: int = 1

    def writer(self, path: Path) -> VideoWriter:
        crf = USUAL_CRF[self.codec] if self.crf is None else self.crf
        options: dict[str, Any] = {"keyframe_interval": _KEYFRAME_INTERVAL, "threads": self.threads, "pad": False}
        return VideoWriter(path, self.fps, crf, codec=self.codec, **options)


class Spool:
    """A string of bytes for each step, in a file without a name."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 (`close` does it)
        self._ends = [0]

    @property
    def nbytes(self) -> int:
        return self._ends[-1]

    def append(self, data: bytes) -> None:
        while data:  # an unbuffered write may be partial, and a buffer would be written twice after a fork
            data = data[self._file.write(data) :]
        self._ends.append(self._file.tell())

    def __getitem__(self, steps: slice) -> list[bytes]:
        start, stop, _ = steps.indices(len(self._ends) - 1)
        self._file.seek(self._ends[start])
        return [self._file.read(size) for size in np.diff(self._ends[start : stop + 1]).tolist()]

    def close(self) -> None:
        self._file.close()


@dataclass
class EpisodeDraft:
    """All that a set's writer needs of an episode. Every dict is by feature key."""

    tasks: list[str]  # of each step
    note: EpisodeNote
    columns: dict[str, Any]  # each an array or a list of texts with a row a step, or a Spool
    videos: dict[str, VideoCut] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)  # of videos and spools
    final_frames: dict[str, np.ndarray] = field(default_factory=dict)  # of spools


class FrameSink:
    """One camera or large array through one episode. Closing it removes what it wrote to `folder`."""

    def __init__(self, feature: Feature, folder: Path, encoding: Encoding) -> None:
        self._feature, self._moments, self._steps = feature, FrameMoments(feature), 0
        written = ExitStack()
        self._store: VideoWriter | Spool
        if feature.storage == "video":
            path = folder / f".{os.urandom(8).hex()}.mp4"
            written.callback(path.unlink, missing_ok=True)
            self._store = encoding.writer(path)
            written.callback(self._store.discard)
        else:
            self._store = Spool(folder)
            written.callback(self._store.close)
        self._remove = closing_with(self, written)

    def add(self, frame: np.ndarray) -> None:
        frame = as_stored(self._feature, frame)
        self._moments.add(frame)
        if isinstance(self._store, VideoWriter):
            self._store.write(frame)
        else:
            self._store.append(_encoded(frame) if self._feature.is_picture else frame.tobytes())
        self._steps += 1

    def finish(self, draft: EpisodeDraft, final: np.ndarray | None) -> None:
        """Hand the frames to `draft`, with that of the final observation if there is one."""
        key = self._feature.key
        draft.moments[key] = self._moments.result(self._steps)
        if isinstance(self._store, Spool):
            draft.columns[key] = self._store
            draft.final_frames |= {} if final is None else {key: final}
            return
        if final is not None:
            self._store.write(final)
        self._store.close()
        draft.videos[key] = PacketTable(str(self._store.path)).whole()

    def close(self) -> None:
        self._remove()


def as_stored(feature: Feature, frame: np.ndarray) -> np.ndarray:
    return as_rgb(frame) if feature.is_picture and feature.dtype == "uint8" else frame.reshape(stored_shape(feature))


def _encoded(frame: np.ndarray) -> bytes:
    """An exact image, in the format that lerobot has for its type."""
    import cv2

    suffix = ".tiff" if frame.dtype == np.float32 else ".png"
    return cv2.imencode(suffix, cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) if frame.shape[2] == 3 else frame)[1].tobytes()
