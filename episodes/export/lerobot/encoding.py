"""Getting an episode's frames ready for the writer: video is copied where it can be, and other frames are encoded."""

import json
import math
import os
import shutil
import tempfile
import threading
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import av
import numpy as np

from ....frames.montage import as_rgb
from ....frames.video_writer import PacketTable, VideoCut, VideoWriter, closing_with, cuts_of_whole_file
from ....support.executors import map_on_ray
from ....support.process import usable_cores
from ....support.terminal import progress
from ...containers.decoders import Decoders
from ...containers.tracks import Track
from ...containers.video import VideoTrack
from ...dataset import Dataset
from ...episode import Episode
from ...files import File, local_file, reading
from ...formats.lerobot.extension import EpisodeNote, Feature
from ...index.index import code_digest, digest
from ..output import Scratch, logger
from .features import stored_shape
from .statistics import FrameStatistics, Statistics

_DEFAULT_CRF = {"h264": 18, "av1": 30}  # about equally fine; the second is lerobot's
_KEYFRAME_INTERVAL = 2  # as lerobot's, since training reads frames at random
_MOST_GROWTH = 2  # from the frames that are copied only because others are decoded from them
_STEPS_PER_SAMPLE, _PIXELS_PER_EPISODE = 32, 150_000
_FRAMES_AT_ONCE, _EPISODES_TO_LOOK_AT = 8, 5
_LEAST_SHADES, _SLIGHT_CHANGE = 64, 8  # of a colour channel in a camera's frame; from one pixel to the next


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


class CopyRules(NamedTuple):
    """What the new set allows of copied video."""

    fps: float
    may_lead: bool  # whether frames may come before an episode's first, so that it need not start on a keyframe
    shares_files: bool  # whether several episodes may lie in one file
    keeps_files: bool  # whether the source's files are fit for lerobot as they are


class Spool:
    """A string of bytes for each step, in a file that it owns. `ends` is where each begins, and the last ends."""

    def __init__(self, file: IO[bytes], ends: Sequence[int] = (0,)) -> None:
        self._file, self.ends = file, list(ends)

    @property
    def nbytes(self) -> int:
        return self.ends[-1]

    def append(self, data: bytes) -> None:
        while data:  # an unbuffered write may be partial, and a buffer would be written twice after a fork
            data = data[self._file.write(data) :]
        self.ends.append(self._file.tell())

    def __getitem__(self, steps: slice) -> list[bytes]:
        start, stop, _ = steps.indices(len(self.ends) - 1)
        self._file.seek(self.ends[start])
        return [self._file.read(size) for size in np.diff(self.ends[start : stop + 1]).tolist()]

    def save(self, path: Path) -> None:
        self._file.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(self._file, copy)

    def close(self) -> None:
        self._file.close()


@dataclass
class EpisodeBuffer:
    """All that a set's writer needs of an episode. Every dict is by feature key."""

    tasks: list[str]  # of each step
    note: EpisodeNote
    columns: dict[str, Any]  # with a row for each step: an array, a list of texts, an Arrow column or a Spool
    fields: dict[str, Any] = field(default_factory=dict)  # for its row in the list of episodes
    videos: dict[str, VideoCut] = field(default_factory=dict)
    statistics: dict[str, Statistics] = field(default_factory=dict)  # of videos and spools
    final_frames: dict[str, np.ndarray] = field(default_factory=dict)  # of spools


class FrameEncoder:
    """One camera or large array through one episode. Closing it removes what it wrote to `scratch`."""

    def __init__(self, feature: Feature, scratch: Path, encoding: Encoding) -> None:
        self._feature, self._statistics = feature, FrameStatistics(feature)
        written = ExitStack()
        self._store: VideoWriter | Spool
        if feature.storage == "video":
            path = scratch / f"{os.urandom(8).hex()}.mp4"
            written.callback(path.unlink, missing_ok=True)
            self._store = encoding.writer(path)
            written.callback(self._store.discard)
        else:
            self._store = Spool(tempfile.TemporaryFile(dir=scratch, buffering=0))  # noqa: SIM115 (it closes it)
            written.callback(self._store.close)
        self._remove = closing_with(self, written)

    def add(self, frame: np.ndarray) -> None:
        frame = _as_stored(self._feature, frame)
        self._statistics.add(frame)
        if isinstance(self._store, VideoWriter):
            self._store.write(frame)
        else:
            self._store.append(_encoded(frame) if self._feature.is_picture else frame.tobytes())

    def add_encoded(self, image: bytes) -> None:
        """Take a PNG, JPEG or TIFF as it is. It does not count in the statistics."""
        assert isinstance(self._store, Spool)
        self._store.append(image)

    def finish(self, buffer: EpisodeBuffer, final: np.ndarray | None) -> None:
        """Hand the frames to `buffer`, with that of the final observation if there is one."""
        key = self._feature.key
        if key not in buffer.statistics:
            buffer.statistics[key] = self._statistics.result()
        if isinstance(self._store, Spool):
            buffer.columns[key] = self._store
            buffer.final_frames |= {} if final is None else {key: final}
            return
        buffer.videos[key] = PacketTable(local_file(_finished_video(self._store, final))).whole()

    def save(self, path: Path, final: np.ndarray | None) -> None:
        """Move the frames to `path`, and then write beside it their statistics and sizes."""
        if isinstance(self._store, Spool):
            self._store.save(path)
        else:
            _finished_video(self._store, final).replace(path)
        ends = self._store.ends if isinstance(self._store, Spool) else [path.stat().st_size]
        _facts_file(path).write_text(json.dumps({"statistics": self._statistics.result().tolist(), "ends": ends}))

    def close(self) -> None:
        self._remove()


def _finished_video(video: VideoWriter, final: np.ndarray | None) -> Path:
    if final is not None:
        video.write(final, keyframe=True)  # so that lerobot can cut the episode out without encoding it again
    video.close()
    return Path(video.path)


class CameraJob(NamedTuple):
    """One camera of one episode, to be encoded by any process that can read the track."""

    track: Track
    steps: int
    has_final_observation: bool
    feature: Feature
    encoding: Encoding

    def digest(self) -> str:
        """Of all that the encoded bytes depend on, but for the code."""
        places = self.track.places
        return digest(replace(self.track, opened_ns=0), self.track.fingerprint(), places.tobytes(), *self[1:])

    def encode(self, path: Path, scratch: Path, decoders: Decoders, stop: threading.Event) -> None:
        frames = _frames_of(self.track, self.feature, range(self.steps + self.has_final_observation), decoders)
        with closing(FrameEncoder(self.feature, scratch, self.encoding)) as encoder:
            for frame in islice(frames, self.steps):
                if stop.is_set():
                    raise CancelledError
                encoder.add(frame)
            encoder.save(path, next(frames, None))

    def encoded_bytes(self) -> tuple[bytes, bytes]:
        """The content of the two files, for a worker that need not share a disk with the writer."""
        with tempfile.TemporaryDirectory() as folder, closing(Decoders(1)) as decoders:
            self.encode(path := Path(folder, "frames"), Path(folder), decoders, threading.Event())
            return path.read_bytes(), _facts_file(path).read_bytes()


def _facts_file(frames: Path) -> Path:
    return frames.with_suffix(".json")


def _is_saved(frames: Path) -> bool:
    """Whether both files of `FrameEncoder.save` are whole."""
    with suppress(OSError, ValueError):
        return json.loads(_facts_file(frames).read_bytes())["ends"][-1] == frames.stat().st_size
    return False


class _Started(NamedTuple):
    buffer: EpisodeBuffer
    jobs: list[Future]
    encoders: ExitStack


class ParallelEncoder:
    """Encodes a dataset's frames on all cores, a few episodes ahead of the writer. A job is one camera of one episode.

    Encoded cameras stay among the scratch folder's kept files, each under a digest of what it was made from. So a later
    run finds those that it can use, and a cluster can make them beforehand.

    Args:
        copied: The cameras that need no encoding: videos with each episode's cut, and still images with None.
    """

    def __init__(
        self,
        dataset: Dataset,
        features: Sequence[Feature],
        copied: dict[str, list[VideoCut] | None],
        encoding: Encoding,
        scratch: Scratch,
    ) -> None:
        self._dataset, self._copied, self._encoding, self._scratch = dataset, copied, encoding, scratch.path
        self._features = [feature for feature in features if feature.storage not in ("numbers", "verbatim")]
        self._decoders = Decoders(usable_cores() + len(self._features))
        self._pool = ThreadPoolExecutor(usable_cores(), "gymreel-encode")
        self._is_stopped = threading.Event()
        self._paths = self._places_in(scratch.kept)

    def encode_on_ray(self) -> None:
        """Have a cluster encode the cameras that are not there yet."""
        missing = [place for place, path in self._paths.items() if not _is_saved(path)]
        jobs = [self._camera_job(self._dataset[position], feature) for position, feature in missing]
        with closing(map_on_ray(CameraJob.encoded_bytes, jobs)) as results:
            for number, (frames, facts) in progress(results, "Encoding", "video", len(jobs)):
                (path := self._paths[missing[number]]).write_bytes(frames)
                _facts_file(path).write_bytes(facts)

    def episodes(self, numbers_of: Callable[[int], EpisodeBuffer]) -> Generator[EpisodeBuffer, None, None]:
        """The `numbers_of` each position, with its frames added. A buffer is valid until the next is asked for."""
        ahead = -(-2 * usable_cores() // len(self._features)) if self._features else 0
        dataset, waiting = self._dataset, deque[_Started]()
        try:
            for position in range(len(dataset) + ahead):
                if position < len(dataset):
                    waiting.append(self._start(position, dataset[position], numbers_of(position)))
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

    def _places_in(self, kept: Path) -> dict[tuple[int, Feature], Path]:
        """The file of each episode's cameras. What an earlier run kept of other frames or settings is removed."""
        cameras = [each for each in self._features if each.role == "camera" and each.name not in self._copied]
        paths, seen = {}, Counter[str]()
        code = digest(_own_code(), *map(code_digest, self._dataset.readers[:1]))
        for position, episode in enumerate(self._dataset if cameras else ()):
            for feature in cameras:
                seen[name := digest(code, self._camera_job(episode, feature).digest())] += 1
                paths[position, feature] = kept / f"{name}-{seen[name]}.frames"  # an episode may be there twice
        kept.mkdir(exist_ok=True)
        found, wanted = list(kept.iterdir()), {path.stem for path in paths.values()}
        for path in found:
            if path.stem not in wanted:
                path.unlink()
        if found and (done := sum(_is_saved(path) for path in paths.values())):
            logger.warning("an earlier run has encoded %d of the %d videos, which are used again", done, len(paths))
        return paths

    def _camera_job(self, episode: Episode, feature: Feature) -> CameraJob:
        track = episode.track(feature.name)
        return CameraJob(track, len(episode), bool(episode.has_final_observation), feature, self._encoding)

    def _start(self, position: int, episode: Episode, buffer: EpisodeBuffer) -> _Started:
        _, jobs, encoders = started = _Started(buffer, [], ExitStack())
        for feature in self._features:
            is_copied = feature.role == "camera" and feature.name in self._copied
            if is_copied and (cuts := self._copied[feature.name]):
                buffer.videos[feature.key] = cuts[position]
                if feature.key not in buffer.statistics:
                    jobs.append(self._pool.submit(self._sample, buffer, episode, feature))
            elif path := self._paths.get((position, feature)):
                jobs.append(self._pool.submit(self._add_camera, started, self._camera_job(episode, feature), path))
            else:
                encoder = encoders.enter_context(closing(FrameEncoder(feature, self._scratch, self._encoding)))
                job = self._copy_images if is_copied else self._encode
                jobs.append(self._pool.submit(job, buffer, episode, feature, encoder))
        return started

    def _add_camera(self, started: _Started, job: CameraJob, path: Path) -> None:
        if not _is_saved(path):
            job.encode(path, self._scratch, self._decoders, self._is_stopped)
        facts = json.loads(_facts_file(path).read_bytes())
        buffer, key = started.buffer, job.feature.key
        buffer.statistics[key] = np.array(facts["statistics"])
        if job.feature.storage == "video":
            buffer.videos[key] = PacketTable(local_file(path)).whole()
            return
        buffer.columns[key] = started.encoders.enter_context(closing(Spool(path.open("rb"), facts["ends"])))
        if job.has_final_observation:
            [buffer.final_frames[key]] = _frames_of(job.track, job.feature, [job.steps], self._decoders)

    def _sample(self, buffer: EpisodeBuffer, episode: Episode, feature: Feature) -> None:
        statistics = FrameStatistics(feature)
        for frame in self._frames(episode, feature, _steps_to_sample(episode.track(feature.name), len(episode))):
            statistics.add(frame)
        buffer.statistics[feature.key] = statistics.result()

    def _copy_images(self, buffer: EpisodeBuffer, episode: Episode, feature: Feature, encoder: FrameEncoder) -> None:
        track, steps = episode.track(feature.name), len(episode)
        if feature.key not in buffer.statistics:
            self._sample(buffer, episode, feature)
        track.check_unchanged()
        with reading(track.path):
            for image in track.fetch(track.places[:steps].tolist(), None):
                encoder.add_encoded(bytes(image))
        encoder.finish(buffer, track.read([steps])[0] if episode.has_final_observation else None)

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
            yield from _frames_of(episode.track(feature.name), feature, steps, self._decoders)


def _frames_of(track: Track, feature: Feature, steps: Sequence[int], decoders: Decoders) -> Iterator[np.ndarray]:
    size = feature.shape[0], feature.shape[1]
    for start in range(0, len(steps), _FRAMES_AT_ONCE):
        yield from track.read(steps[start : start + _FRAMES_AT_ONCE], size, decoders=decoders)


def _own_code() -> list[Any]:
    return [av.__version__, *(zlib.crc32(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("*.py")))]


def cuts_to_copy(tracks: Sequence[Track], shape: tuple[int, ...], rules: CopyRules) -> list[VideoCut] | None:
    """A cut for each episode's track, or None if any must be encoded: a camera has one codec throughout."""
    if not all(isinstance(t, VideoTrack) and is_as_stored(t, shape) and t.key == tracks[0].key for t in tracks):
        return None
    cuts: dict[int, VideoCut | None] = {}
    to_cut: dict[File, list[int]] = defaultdict(list)
    for run in _runs_in_one_file(tracks):
        tracks[run[0]].check_unchanged()
        file, stamps = tracks[run[0]].file, [tracks[position].places[:, 0] for position in run]
        # Where episodes may share a file, those that have their own are joined.
        with reading(file):
            is_wanted = rules.keeps_files and rules.shares_files == (len(run) > 1)
            whole = cuts_of_whole_file(file, stamps, rules.fps) if is_wanted else None
        cuts |= zip(run, whole or (), strict=False)
        to_cut[file] += [] if whole else run
    for file, positions in to_cut.items():
        with reading(file):
            if positions and (table := PacketTable(file)).is_rotated():
                return None
            cuts |= {position: table.cut(tracks[position].places[:, 0]) for position in positions}
        if any((cut := cuts[position]) is None or (cut.lead and not rules.may_lead) for position in positions):
            return None
    found = [cut for _, cut in sorted(cuts.items()) if cut]
    is_uniform = len({(cut.format.codec, cut.format.pixels) for cut in found}) == 1
    is_lean = sum(cut.packets for cut in found) <= _MOST_GROWTH * sum(len(track.places) + 1 for track in tracks)
    return found if is_uniform and is_lean else None


def is_as_stored(track: Track, shape: tuple[int, ...]) -> bool:
    """Whether frames of this shape are those in the track's file, with nothing done to them."""
    return track.shape == shape and not (track.swapped or track.mirrored or track.upside_down)


def holds_photographs(tracks: Sequence[Track]) -> bool:
    """Whether a camera's frames may become video: they have been compressed with loss before, or look like it."""
    for position in np.unique(np.linspace(0, len(tracks) - 1, _EPISODES_TO_LOOK_AT).astype(int)).tolist():
        track, middle = tracks[position], len(tracks[position].places) // 2
        if (track.dtype, track.shape[2:]) != ("uint8", (3,)):
            return False
        if isinstance(track, VideoTrack) or is_photographic(track.read([middle])[0]):
            return True
        stored = next(track.fetch(track.places[[middle]].tolist(), None))
        if not isinstance(stored, np.ndarray) and stored[:2] == b"\xff\xd8":  # a JPEG
            return True
    return False


def is_photographic(frame: np.ndarray) -> bool:
    """Whether a colour frame is like a camera's, and so loses nothing that matters as video.

    It has many shades, which often change slightly from one pixel to the next. Sprites and grids of codes do not.
    """
    shades = max(np.count_nonzero(np.bincount(channel.ravel())) for channel in frame.transpose(2, 0, 1))
    changes = np.abs(np.diff(frame.astype(np.int16), axis=1)).max(axis=2)
    slight = np.count_nonzero((changes > 0) & (changes <= _SLIGHT_CHANGE))
    return bool(shades >= _LEAST_SHADES and slight >= max(0.06 * changes.size, np.count_nonzero(changes) / 3))


def _runs_in_one_file(tracks: Sequence[Track]) -> list[list[int]]:
    """The positions of tracks that go on in the file of the one before."""
    runs = [[0]]
    for position, (before, track) in enumerate(pairwise(tracks), 1):
        if track.path != before.path or track.places[0, 0] <= before.places[-1, 0]:
            runs.append([])
        runs[-1].append(position)
    return runs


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
    if not isinstance(track, VideoTrack):
        return chosen.tolist()
    # A keyframe decodes alone. It stands in for a frame if that shifts the sample by less than its spacing.
    keyframes = np.searchsorted(track.places[:, 0], track.places[chosen, 1])
    return np.where(chosen - keyframes < steps / count, keyframes, chosen).tolist()
