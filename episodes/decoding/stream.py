"""Observations in any planned order, decoded ahead of their use."""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...frames.buffers import Buffers
from ...frames.resize import Sizing, framed_shape, framing_of
from ...support.arguments import name_list, real_number
from ...support.errors import DatasetError
from ...support.process import ForkSafeLock
from ..containers.decoders import Decoders
from ..containers.tracks import Track
from ..episode import Episode
from .pool import TINY_FRAME_BYTES, Pool, is_pool_thread, run_here, shared_pool
from .read_ahead import StepsAhead


class FrameCache:
    """Keeps the frames that come first, up to a limit.

    It never evicts: on repeated passes over more than fits, dropping the oldest would drop each frame just before
    its next use.
    """

    def __init__(self, megabytes: float) -> None:
        self._megabytes = megabytes
        self._room = megabytes * 2**20
        self._frames: dict[Hashable, np.ndarray] = {}
        self._lock = ForkSafeLock()

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return FrameCache, (self._megabytes,)

    def lookup(self, track: Track, steps: list[int]) -> list[np.ndarray] | None:
        """The frames of these steps, if all are here. They are the cache's own: copy them."""
        try:
            return [self._frames[_key(track, step)] for step in steps]
        except KeyError:
            return None

    def offer(self, track: Track, steps: list[int], frames: list[np.ndarray]) -> None:
        with self._lock:
            for step, frame in zip(steps, frames, strict=True):
                if frame.nbytes + 400 <= self._room and _key(track, step) not in self._frames:
                    self._frames[_key(track, step)] = frame.copy()
                    self._room -= frame.nbytes + 400  # its key and Python's objects


def _key(track: Track, step: int) -> Hashable:
    return (
        track.path,
        track.version,
        track.key,
        track.swapped,
        track.upside_down,
        track.mirrored,
        track.places[step].tobytes(),
    )


EpisodeStep = tuple[Episode, int]

# A job is a few frames of one camera: enough to hide the cost of handing it to a thread.
_BYTES_A_JOB = 6 << 20
_MOST_STEPS_A_JOB = 32
_JOBS_AHEAD_A_THREAD = 2
_DECODERS = 6  # kept open, besides one for each thread


@dataclass
class _Block:
    """Neighbouring moments of one episode, and per camera their frames, decoded or on the way."""

    episode: Episode
    steps: list[int]
    frames: dict[str, Future | list[np.ndarray]] = field(default_factory=dict)
    nbytes: int = 0
    used: int = 0


class ObservationStream(Iterator[dict[str, Any]]):
    """The observation of each (episode, step) in `moments`, which may be endless. Each is made of new arrays.

    A frame that does not decode raises when its turn comes, not before. For a camera in `into`, each moment's frame is
    written to the next of the contiguous arrays given there, unless it comes from the cache or must be read again.
    Video decoders close with the stream, unless the caller gives its own `decoders`.
    """

    def __init__(
        self,
        moments: Iterable[EpisodeStep],
        cameras: Sequence[str] | None = None,
        image_size: Sizing = None,
        ahead_mb: float = 48,
        cache: FrameCache | None = None,
        into: Mapping[str, Iterator[np.ndarray]] | None = None,
        decoders: Decoders | None = None,
    ) -> None:
        self._into, ahead_mb = into or {}, real_number("ahead_mb", ahead_mb, least=0)
        self._pool, self._buffers = shared_pool(), Buffers(ahead_mb)
        self._decoders, self._owns_decoders = decoders or Decoders(self._pool.threads + _DECODERS), decoders is None
        self._moments = iter(moments)
        self._cameras, self._cache = None if cameras is None else name_list("cameras", cameras), cache
        self._framing = lru_cache(partial(framing_of, image_size))
        self._most_bytes = ahead_mb * 2**20
        self._steps_ahead = StepsAhead(self._most_bytes)
        self._waiting = next(self._moments, None)
        self._blocks: deque[_Block] = deque()
        self._blocks_made = 0

    @property
    def upcoming(self) -> EpisodeStep | None:
        """The moment whose observation comes next."""
        if not self._blocks:
            return self._waiting
        return self._blocks[0].episode, self._blocks[0].steps[self._blocks[0].used]

    def __next__(self) -> dict[str, Any]:
        if not self._blocks or not self._blocks[0].used:
            self._plan_ahead()
        if not self._blocks:
            self.close()
            raise StopIteration
        block = self._blocks[0]
        position = block.used
        block.used += 1
        if block.used == len(block.steps):
            self._blocks.popleft()
        observation = block.episode.sensors_at(block.steps[position])
        for camera in block.frames:
            observation[camera] = self._frame(block, camera, position)
        return observation

    def close(self) -> None:
        """Drop the work that has not begun, wait for the rest, and let go of threads, memory and files."""
        jobs = [job for block in self._blocks for job in block.frames.values() if isinstance(job, Future)]
        running = [job for job in reversed(jobs) if not job.cancel()]
        if not is_pool_thread():
            wait(running)
        self._blocks.clear()
        self._waiting, self._pool = None, Pool(0)
        self._steps_ahead = StepsAhead(0)
        self._buffers.close()
        if self._owns_decoders:
            self._decoders.close()

    def _frame(self, block: _Block, camera: str, position: int) -> np.ndarray:
        frames = block.frames[camera]
        if isinstance(frames, list):
            copy = self._buffers.empty(frames[position].shape, frames[position].dtype)
            copy[...] = frames[position]  # that is the cache's own
            return copy
        try:
            return frames.result()[position]
        except DatasetError:  # the damage may be in another frame of the job
            track = block.episode.track(camera)
            return track.read([block.steps[position]], self._framing(camera), None, self._decoders)[0]

    def _plan_ahead(self) -> None:
        most_jobs = _JOBS_AHEAD_A_THREAD * max(1, self._pool.threads)
        while self._waiting:
            jobs = sum(len(block.frames) or most_jobs for block in self._blocks)
            held = sum(block.nbytes for block in self._blocks)
            if self._blocks and (jobs >= most_jobs + len(self._blocks[0].frames) or held >= self._most_bytes):
                return
            try:
                self._blocks.append(self._start_block(self._waiting[0]))
            except DatasetError:
                if not self._blocks:
                    raise
                return

    def _start_block(self, episode: Episode) -> _Block:
        cameras = episode.cameras if self._cameras is None else self._cameras
        tracks = {camera: episode.track(camera) for camera in cameras}
        frame_bytes = [math.prod(framed_shape(track.shape, self._framing(name))) for name, track in tracks.items()]
        most_steps = min(
            _BYTES_A_JOB // max([1, *(math.prod(track.shape) for track in tracks.values())]),
            self._most_bytes / 2 / max(1, sum(frame_bytes)),
            _MOST_STEPS_A_JOB,
            1 + self._blocks_made,  # small at first, so that the first frame comes soon and a reset wastes little
        )
        block = _Block(episode, [])
        while self._waiting and self._waiting[0] is episode and len(block.steps) < max(1, int(most_steps)):
            block.steps.append(self._waiting[1])
            self._waiting = next(self._moments, None)
        block.nbytes = sum(frame_bytes) * len(block.steps)
        self._blocks_made += 1
        uncached: list[Track] = []
        for camera, track in tracks.items():
            cached = self._cache.lookup(track, block.steps) if self._cache else None
            if not cached and not track.storage.is_local:
                uncached.append(track)
            into = None if cached and camera not in self._into else self._room(camera, track, len(block.steps))
            start = self._pool.submit if track.frame_bytes > TINY_FRAME_BYTES else run_here
            read = partial(track.read, block.steps, self._framing(camera), into, self._decoders)
            keep = partial(self._cache.offer, track, block.steps) if self._cache else None
            block.frames[camera] = cached or start(_decode, read, keep, self._job_before(block, camera))
        if uncached:
            self._steps_ahead.reach(episode, uncached, block.steps)
        return block

    def _room(self, camera: str, track: Track, count: int) -> list[np.ndarray]:
        if camera in self._into:
            return [next(self._into[camera]) for _ in range(count)]
        shape = framed_shape(track.shape, self._framing(camera))
        return [self._buffers.empty(shape, track.dtype) for _ in range(count)]

    def _job_before(self, block: _Block, camera: str) -> Future | None:
        """The job whose decoder this block's should take over, rather than decode the same frames again."""
        track = block.episode.track(camera)
        for earlier in reversed(self._blocks):
            job, other = earlier.frames.get(camera), earlier.episode
            if isinstance(job, Future) and track.builds_on(block.steps[0], other.track(camera), earlier.steps[-1]):
                return job
        return None


def _decode(read: partial, keep: partial | None, before: Future | None) -> list[np.ndarray]:
    if before:
        wait([before])
    frames = read()
    if keep:
        keep(frames)
    return frames
