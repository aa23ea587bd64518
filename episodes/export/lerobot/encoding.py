"""Getting an episode's frames ready for the writer: video is copied where it can be, and other frames are encoded."""

import math
import os
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....frames.montage import as_rgb
from ....frames.video_writer import PacketTable, VideoCut, VideoWriter, closing_with
from ....support.moments import Moments
from ....support.process import usable_cores
from ...containers.decoders import Decoders
from ...containers.tracks import Track
from ...containers.video import VideoTrack
from ...dataset import Dataset
from ...episode import Episode
from ...files import local_file, reading
from ...formats.lerobot.extension import EpisodeNote, Feature
from .features import SMALLEST_VIDEO, stored_shape
from .statistics import FrameMoments

_DEFAULT_CRF = {"h264": 18, "av1": 30}  # about equally fine; the second is lerobot's
_KEYFRAME_INTERVAL = 2  # as lerobot's, since training reads frames at random
_MOST_GROWTH = 2  # from the frames that are copied only because others are decoded from them
_STEPS_PER_SAMPLE, _PIXELS_PER_EPISODE = 32, 150_000
_FRAMES_AT_ONCE = 8


@dataclass(frozen=True)
class Encoding:
    """How new video is made."""

    fps: float
    codec: str = "h264"
    crf: int | None = None
    threads: int = 1

    def writer(self, path: Path) -> VideoWriter:
        crf = _DEFAULT_CRF[self.codec] if self.crf is None else self.crf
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
class EpisodeBuffer:
    """All that a set's writer needs of an episode. Every dict is by feature key."""

    tasks: list[str]  # of each step
    note: EpisodeNote
    columns: dict[str, Any]  # each an array or a list of texts with a row a step, or a Spool
    videos: dict[str, VideoCut] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)  # of videos and spools
    final_frames: dict[str, np.ndarray] = field(default_factory=dict)  # of spools


class FrameEncoder:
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
        frame = _as_stored(self._feature, frame)
        self._moments.add(frame)
        if isinstance(self._store, VideoWriter):
            self._store.write(frame)
        else:
            self._store.append(_encoded(frame) if self._feature.is_picture else frame.tobytes())
        self._steps += 1

    def finish(self, buffer: EpisodeBuffer, final: np.ndarray | None) -> None:
        """Hand the frames to `buffer`, with that of the final observation if there is one."""
        key = self._feature.key
        buffer.moments[key] = self._moments.result(self._steps)
        if isinstance(self._store, Spool):
            buffer.columns[key] = self._store
            buffer.final_frames |= {} if final is None else {key: final}
            return
        if final is not None:
            self._store.write(final)
        self._store.close()
        buffer.videos[key] = PacketTable(local_file(self._store.path)).whole()

    def close(self) -> None:
        self._remove()


class _Started(NamedTuple):
    buffer: EpisodeBuffer
    jobs: list[Future]
    encoders: ExitStack


class ParallelEncoder:
    """Encodes a dataset's frames on all cores, a few episodes ahead of the writer.

    A job is one camera of one episode. `copied` has the cuts of the cameras that need no encoding.
    """

    def __init__(
        self, features: Sequence[Feature], copied: dict[str, list[VideoCut]], encoding: Encoding, folder: Path
    ) -> None:
        self._copied, self._encoding, self._folder = copied, encoding, folder
        self._features = [feature for feature in features if feature.storage != "numbers"]
        self._decoders = Decoders(usable_cores() + len(self._features))
        self._pool = ThreadPoolExecutor(usable_cores(), "gymreel-encode")
        self._is_stopped = threading.Event()

    def episodes(
        self, dataset: Dataset, numbers_of: Callable[[Episode], EpisodeBuffer]
    ) -> Generator[EpisodeBuffer, None, None]:
        """Each episode's `numbers_of`, with its frames added. A buffer is valid until the next is asked for."""
        ahead = -(-2 * usable_cores() // len(self._features)) if self._features else 0
        waiting: deque[_Started] = deque()
        try:
            for position in range(len(dataset) + ahead):
                if position < len(dataset):
                    waiting.append(self._start(position, episode := dataset[position], numbers_of(episode)))
                if position >= ahead:
                    for job in waiting[0].jobs:
                        job.result()
                    yield waiting[0].buffer
                    waiting.popleft().encoders.close()
        finally:
            self._is_stopped.set()
            self._pool.shutdown(cancel_futures=True)
            self._decoders.close()
            for started in waiting:
                started.encoders.close()

    def _start(self, position: int, episode: Episode, buffer: EpisodeBuffer) -> _Started:
        _, jobs, encoders = started = _Started(buffer, [], ExitStack())
        for feature in self._features:
            if feature.role == "camera" and feature.name in self._copied:
                buffer.videos[feature.key] = self._copied[feature.name][position]
                jobs.append(self._pool.submit(self._sample, buffer, episode, feature))
            else:
                encoder = encoders.enter_context(closing(FrameEncoder(feature, self._folder, self._encoding)))
                jobs.append(self._pool.submit(self._encode, buffer, episode, feature, encoder))
        return started

    def _sample(self, buffer: EpisodeBuffer, episode: Episode, feature: Feature) -> None:
        moments = FrameMoments(feature)
        for frame in self._frames(episode, feature, _steps_to_sample(episode.track(feature.name), len(episode))):
            moments.add(frame)
        buffer.moments[feature.key] = moments.result(len(episode))

    def _encode(self, buffer: EpisodeBuffer, episode: Episode, feature: Feature, encoder: FrameEncoder) -> None:
        frames = self._frames(episode, feature, range(len(episode) + episode.has_final_observation))
        for frame in islice(frames, len(episode)):
            if self._is_stopped.is_set():
                return
            encoder.add(frame)
        encoder.finish(buffer, next(frames, None))

    def _frames(self, episode: Episode, feature: Feature, steps: Sequence[int]) -> Iterator[np.ndarray]:
        if feature.role == "sensor":
            yield from (episode.sensors_at(step)[feature.name] for step in steps)
        elif feature.role == "array":
            yield from episode.array(feature.name)  # it has no final observation
        else:
            track, size = episode.track(feature.name), (feature.shape[0], feature.shape[1])
            for start in range(0, len(steps), _FRAMES_AT_ONCE):
                yield from track.read(steps[start : start + _FRAMES_AT_ONCE], size, decoders=self._decoders)


def cuts_to_copy(dataset: Dataset, camera: str, shape: tuple[int, ...], may_lead: bool) -> list[VideoCut] | None:
    """A cut for each episode, or None if any must be encoded: a camera has one codec throughout.

    Args:
        may_lead: Whether frames may come before an episode's first, so that it need not start on a keyframe.
    """
    if min(shape[:2]) < SMALLEST_VIDEO:
        return None
    positions_by_file = defaultdict(list)
    for position, episode in enumerate(dataset):
        track = episode.track(camera)
        if not isinstance(track, VideoTrack) or track.swapped or track.mirrored or track.shape != shape:
            return None
        positions_by_file[track.file].append(position)
    cuts: dict[int, VideoCut] = {}
    for file, positions in positions_by_file.items():
        with reading(file):
            table = PacketTable(file)
            for position in positions:
                cut = table.cut(dataset[position].track(camera).places[:, 0])
                if cut is None or (cut.lead and not may_lead):
                    return None
                cuts[position] = cut
            if table.is_rotated():
                return None
    is_uniform = len({(cut.format.codec, cut.format.pixels) for cut in cuts.values()}) == 1
    is_lean = sum(cut.packets for cut in cuts.values()) <= _MOST_GROWTH * (dataset.lengths + 1).sum()
    return [cuts[position] for position in range(len(dataset))] if is_uniform and is_lean else None


def _as_stored(feature: Feature, frame: np.ndarray) -> np.ndarray:
    return as_rgb(frame) if feature.is_picture and feature.dtype == "uint8" else frame.reshape(stored_shape(feature))


def _encoded(frame: np.ndarray) -> bytes:
    """An exact image, in the format that lerobot has for its type."""
    import cv2

    suffix = ".tiff" if frame.dtype == np.float32 else ".png"
    return cv2.imencode(suffix, cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) if frame.shape[2] == 3 else frame)[1].tobytes()


def _steps_to_sample(track: Track, steps: int) -> list[int]:
    """A few, spread evenly over an episode, whose frames stand for all in the statistics."""
    count = min(steps, max(-(-steps // _STEPS_PER_SAMPLE), _PIXELS_PER_EPISODE // math.prod(track.shape[:2])))
    chosen = ((np.arange(count) + 0.5) * steps / count).astype(int)
    # A keyframe decodes alone. It stands in for a frame if that shifts the sample by less than its spacing.
    keyframes = np.searchsorted(track.places[:, 0], track.places[chosen, 1])
    return np.where(chosen - keyframes < steps / count, keyframes, chosen).tolist()
