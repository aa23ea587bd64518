"""Making batches ahead of their use, from a pool of decoded frames, within a budget of memory."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from itertools import repeat, tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...episodes.containers.decoders import MOST_DECODERS, Decoders
from ...episodes.containers.memory import Allowance
from ...episodes.decoding.disk_cache import DiskCache
from ...episodes.decoding.pool import TINY_FRAME_BYTES, Pool
from ...episodes.decoding.read_ahead import ReadAhead, TrackSteps
from ...episodes.windows import History, history_offsets, history_steps
from ...frames.buffers import Buffers
from ...support.errors import ConfigError
from ..observations import Source
from .columns import ExtraColumns
from .sampler import Block, Shard, ShuffleBuffer

_MB = 2**20
_STEPS_TO_SURVEY = 1000
_RUN, _LONGEST_RUN = 8, 32  # steps: enough to hide the cost of a seek, and of the history before the run
_BYTES_A_JOB = _MB  # of each camera: enough to hide the cost of finding and opening its file
# Episodes are kept between jobs, since finding their tracks costs more than reading a small frame.
_STEPS_KEPT, _LEAST_STEPS_COUNTED = 1 << 18, 256
_NUMBER_THREADS = 3
_NUMBER_BYTES_AT_ONCE = _MB  # normalising and encoding take several times as much while they work
_DECODER_SHARE, _LEAST_FOR_DECODERS = 0.1, 64 * _MB
_READ_AHEAD_SHARE = 1 / 3  # of the decoders' memory, where frames are remote
_DECODER_FRAMES = 8  # the memory of a video decoder, in RGB frames
_ALLOWANCE = 100 * _MB  # by which the fewest batches that can work may pass the budget


class Batch(NamedTuple):
    """Training samples in the io's spaces, as NumPy arrays with a leading batch axis. They are the caller's to change.

    Attributes:
        observation: The io's sensors and cameras by name, and any `instruction` as a tuple of texts.
        action: What the policy should give.
        mask: False where the action is padding: (B, horizon), or (B,) without one. In a mixture, as `action`.
        episode: The episode's position in its dataset.
        step: The step in that episode.
        source: The dataset's position in a mixture, or 0.
    """

    observation: dict[str, Any]
    action: np.ndarray
    mask: np.ndarray
    episode: np.ndarray
    step: np.ndarray
    source: np.ndarray


class ColumnBatch(NamedTuple):
    """A `Batch`, and by name the `columns` that were asked for. Texts among them are tuples."""

    observation: dict[str, Any]
    action: np.ndarray
    mask: np.ndarray
    episode: np.ndarray
    step: np.ndarray
    source: np.ndarray
    columns: dict[str, Any]


class Prefetcher:
    """Turns blocks of steps into batches. It keeps its memory from one iteration to the next."""

    def __init__(
        self,
        sources: list[Source],
        batch_size: int,
        memory_mb: float,
        transform: Callable | None,
        columns: list[ExtraColumns],
    ) -> None:
        """`columns` has an entry for each source, or none."""
        self._columns = columns
        self._sources, self._batch_size, self._memory, self._transform = sources, batch_size, memory_mb * _MB, transform
        self._history = sources[0].io.history
        self._offsets = history_offsets(self._history)
        self._frames = {  # by the policy's name
            of.io.policy_names[name]: frame for of in sources for name, frame in of.io.frame_signals.items()
        }
        self.frame_bytes = {name: of.nbytes for name, of in self._frames.items()}
        recorded = [1, *(math.prod(camera.shape) for of in sources for camera in of.io.camera_signals.values())]
        self._decoder_bytes = _DECODER_FRAMES * max(recorded)
        self._least_job_steps = max(_RUN, _BYTES_A_JOB // max(recorded))
        self._useful_threads = max(1, 2 * max(recorded) // TINY_FRAME_BYTES) if self._frames else _NUMBER_THREADS
        self._number_bytes = max(source.io.number_bytes for source in sources)  # of a sample
        self._number_bytes += max((each.sample_bytes for each in columns), default=0)
        self._batch_frame_bytes = batch_size * len(self._offsets) * sum(self.frame_bytes.values())
        self._batch_bytes = self._batch_frame_bytes + batch_size * self._number_bytes
        if (least := 3 * self._batch_bytes) > self._memory + _ALLOWANCE:  # one in use, the next, and its frames
            raise ConfigError(
                f"memory_mb is {memory_mb:g}, and batches of {self._batch_bytes / _MB:,.0f} MB need at least "
                f"{math.ceil(least / _MB)}: raise it, or lower batch_size, or the io's image_size or history"
            )
        self._intervals = np.array([_keyframe_interval(source) for source in sources])
        self._slot_memory, self._batch_memory = Buffers(), Buffers(4 * self._batch_frame_bytes / _MB)
        self._chunk_memory: Allowance | None = None

    def shuffle_buffer(self, shard: Shard, workers: int, shuffle: bool) -> ShuffleBuffer:
        """The longest runs that are of use and keep the shuffle good, in one worker's part of the memory."""
        history, interval = len(self._offsets), int(self._intervals.max())
        if not self._frames:
            return ShuffleBuffer.within(2**62, shard, workers, [1], [0])
        slots = self._slots(workers, self._batch_frame_bytes)  # the order, which states save, ignores sensors
        if not shuffle:
            slots = min(slots, 8 * max(self._batch_size * history, interval))
            return ShuffleBuffer.within(slots, shard, workers, [1], self._offsets)
        longest = _whole_intervals(min(_RUN * history, _LONGEST_RUN), interval)
        runs = [*range(longest, interval, -interval), *range(interval, 0, -1)]
        return ShuffleBuffer.within(slots, shard, workers, runs, self._offsets)

    def batches(
        self, blocks: Iterator[Block], buffer: ShuffleBuffer, workers: int, threads: int, cache: Path | None
    ) -> Generator[Any, None, None]:
        """The blocks' batches. One thread makes them in order, so that a seeded `transform` repeats itself."""
        helpers = Pool(min(threads, self._useful_threads))
        ahead = self._ahead(workers, self._batch_bytes) if threads else 0
        with ExitStack() as cleanup:
            cleanup.callback(helpers.close)
            maker = cleanup.enter_context(closing(Pool(min(threads, 1))))
            if self._frames:
                pool = cleanup.enter_context(closing(self._frame_pool(buffer, workers, helpers, cache)))
                groups = self._with_frames(blocks, pool)
            else:
                room = int(self._memory / workers // self._batch_bytes) - 2 - ahead
                groups = helpers.map_ahead(self._numbers, self._parts(blocks), min(max(0, room), helpers.threads))
            # Batches go in groups, since handing one to another thread costs more than making its numbers.
            made = (self._transformed(group) for group in groups)
            for group in maker.map_ahead(partial(next, made), repeat([]), ahead):
                if not group:
                    return
                yield from group

    def close(self) -> None:
        self._slot_memory.close()
        self._batch_memory.close()
        if self._chunk_memory:
            self._chunk_memory.close()

    def _ahead(self, workers: int, batch_bytes: int) -> int:
        """How many batches are made before they are asked for."""
        fitting = self._memory / workers / batch_bytes
        return 2 if fitting >= 10 else 1 if fitting >= 5 else 0

    def _slots(self, workers: int, batch_bytes: int) -> int:
        """For how many steps' frames one worker has room, beside its decoders and its batches."""
        memory = (1 - _DECODER_SHARE) * self._memory / workers - (2 + self._ahead(workers, batch_bytes)) * batch_bytes
        return int(memory // sum(self.frame_bytes.values()))

    def _frame_pool(self, buffer: ShuffleBuffer, workers: int, threads: Pool, cache: Path | None) -> "_FramePool":
        for_decoders = (_DECODER_SHARE * self._memory + _LEAST_FOR_DECODERS) / workers
        read_ahead = None
        if any(not reader.tree.storage.is_local for of in self._sources for reader in of.dataset.readers):
            read_ahead = ReadAhead(_READ_AHEAD_SHARE * for_decoders)
            for_decoders *= 1 - _READ_AHEAD_SHARE
        decoders = Decoders(min(int(for_decoders // self._decoder_bytes), MOST_DECODERS), keep_places=False)
        self._chunk_memory = Allowance(for_decoders)  # chunks are to other containers what decoders are to video
        job_steps = _whole_intervals(max(buffer.run, self._least_job_steps), self._intervals)
        decoding = _Decoding(threads, decoders, DiskCache(cache) if cache else None, job_steps, read_ahead)
        fewest = (self._batch_size + 1) * len(self._offsets)
        count, empty = min(buffer.slots, max(self._slots(workers, self._batch_bytes), fewest)), self._slot_memory.empty
        slots = {name: empty((count, *frame.shape), frame.dtype) for name, frame in self._frames.items()}
        return _FramePool(self._sources, slots, self._history, decoding)

    def _with_frames(self, blocks: Iterator[Block], pool: "_FramePool") -> Iterator[list[Batch]]:
        blocks, ahead = tee(blocks)
        frames = pool.frames(ahead, self._batch_memory)
        for part in self._parts(blocks):
            for batch in self._numbers(part):
                yield [batch._replace(observation=batch.observation | next(frames))]

    def _parts(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """As many batches at a time as have their numbers worked out together."""
        count = max(1, _NUMBER_BYTES_AT_ONCE // (self._number_bytes * self._batch_size))
        count = min(count, 4 if self._transform else 64)
        return (block.part(start, start + count) for block in blocks for start in range(0, block.batches, count))

    def _numbers(self, block: Block) -> list[Batch]:
        """A block's batches without their cameras. They are worked out together, which is quicker than one by one."""
        most_rows = max(1, _NUMBER_BYTES_AT_ONCE // self._number_bytes)
        if len(self._sources) == 1 and len(block.step) <= most_rows:
            observation, labels, columns = self._samples(0, block.episode, block.step)
        else:
            observation, labels, columns = {}, {}, {}
            for number in range(len(self._sources)):
                own = np.flatnonzero(block.source == number)
                for rows in (own[start : start + most_rows] for start in range(0, len(own), most_rows)):
                    pieces = self._samples(number, block.episode[rows], block.step[rows])
                    for whole, piece in zip((observation, labels, columns), pieces, strict=True):
                        _scatter(piece, rows, whole, len(block.step))
            if "instruction" in observation:
                observation["instruction"] = tuple(observation["instruction"])
        edges, (episode, step, origin) = block.edges.tolist(), np.array([block.episode, block.step, block.source])
        columns = {name: tuple(values) if values.dtype.hasobject else values for name, values in columns.items()}
        made: list[Any] = []
        for at in map(slice, edges, edges[1:]):
            seen = {name: values[at] for name, values in observation.items()}
            batch = Batch(seen, labels["action"][at], labels["mask"][at], episode[at], step[at], origin[at])
            made.append(
                ColumnBatch(*batch, {name: each[at] for name, each in columns.items()}) if self._columns else batch
            )
        return made

    def _samples(self, number: int, episode: np.ndarray, step: np.ndarray) -> tuple[dict[str, Any], ...]:
        """The observations, the labels and the further columns at these steps of one source."""
        source = self._sources[number]
        action, mask = source.labels(episode, step)
        columns = self._columns[number].at(episode, step) if self._columns else {}
        return source.observations(episode, step), {"action": action, "mask": mask}, columns

    def _transformed(self, group: list[Batch]) -> list[Any]:
        if self._transform is None:
            return group
        results = [self._transform(batch) for batch in group]
        return [batch if result is None else result for batch, result in zip(group, results, strict=True)]


def _whole_intervals(steps: int, interval: Any) -> Any:
    return -(-steps // interval) * interval


def _keyframe_interval(source: Source) -> int:
    """The most frames in a row that are cheaper to read together, as the longest episode shows it."""
    episode = source.dataset[int(source.lengths.argmax())]
    count, intervals = min(len(episode), _STEPS_TO_SURVEY), [1]
    for track in map(episode.track, source.cameras.values()):
        keyframes = [step for step in range(1, count) if not track.builds_on(step, track, step - 1)]
        intervals.append(int(np.diff([0, *keyframes, count]).max()))
    return max(intervals)


def _scatter(piece: dict[str, Any], rows: np.ndarray, whole: dict[str, Any], count: int) -> None:
    """Put each entry of `piece` into these rows of the entry in `whole`, which has `count` rows."""
    for name, values in piece.items():
        values = np.array(values, object) if isinstance(values, tuple) else values
        if name not in whole:
            whole[name] = np.empty((count, *values.shape[1:]), values.dtype)
        elif whole[name].dtype != values.dtype:  # one source may store as floats what another has as flags
            whole[name] = whole[name].astype(np.result_type(whole[name], values))
        whole[name][rows] = values


class _BlockFrames:
    """The distinct frames of a block, the jobs that decode them, and the slots that they get."""

    def __init__(self, block: Block, history: History | None, job_steps: np.ndarray) -> None:
        self.block = block
        seen = history_steps(block.step, history)
        episodes = block.episode * len(job_steps) + block.source
        keys, frame_of = np.unique((episodes[:, None] << 32) + seen, return_inverse=True)
        self.frame_of = frame_of.reshape(seen.shape)
        (self.episode, self.source), self.step = np.divmod(keys >> 32, len(job_steps)), keys & 0xFFFFFFFF
        self.slot = np.zeros(len(keys), np.intp)
        batch = np.repeat(np.arange(block.batches), np.diff(block.edges) * seen.shape[1])
        first_use, self.last_use = np.full(len(keys), block.batches), np.zeros(len(keys), np.intp)
        np.minimum.at(first_use, frame_of.ravel(), batch)
        np.maximum.at(self.last_use, frame_of.ravel(), batch)
        starts = np.flatnonzero(np.diff(keys - self.step % job_steps[self.source], prepend=-1))
        jobs = np.stack([np.minimum.reduceat(first_use, starts), starts, np.append(starts[1:], len(keys))], axis=1)
        self.unstarted = deque(sorted(jobs.tolist()))  # the first batch that needs it, and its range of frames
        self.started: dict[int, list[Future]] = defaultdict(list)  # by that batch
        self.reads: dict[int, Callable] = {}  # where frames are remote, what each job will read, by its first frame

    def job(self, start: int, stop: int) -> tuple[int, int, list[int]]:
        """The source, the episode and the steps of a range of frames."""
        return int(self.source[start]), int(self.episode[start]), self.step[start:stop].tolist()


class _Decoding(NamedTuple):
    """What frames are decoded with. `job_steps` is, by source, how many steps of an episode one job may cover."""

    threads: Pool
    decoders: Decoders
    cache: DiskCache | None
    job_steps: np.ndarray
    read_ahead: ReadAhead | None


class _FramePool:
    """Decodes each frame of a block once, as soon as a slot is free, and frees the slot after the frame's last batch.

    `slots` is, by camera, an array with a frame a row.
    """

    def __init__(
        self, sources: list[Source], slots: dict[str, np.ndarray], history: History | None, decoding: _Decoding
    ) -> None:
        self._sources, self._slots, self._history, self._decoding = sources, slots, history, decoding
        self._capacity = len(next(iter(slots.values())))
        self._free = list(reversed(range(self._capacity)))  # a stack, so that slots that are never needed cost nothing
        self._planned: deque[_BlockFrames] = deque()
        kept = _STEPS_KEPT // len(sources) // max(_LEAST_STEPS_COUNTED, *(int(of.lengths.max()) for of in sources))
        self._episodes = [lru_cache(kept)(of.dataset.__getitem__) for of in sources]
        self._is_closed = False

    def frames(self, blocks: Iterable[Block], buffers: Buffers) -> Iterator[dict[str, np.ndarray]]:
        """The cameras of each batch in turn."""
        coming = (needed for block in blocks for needed in self._fitting(block))
        self._start_jobs(coming)
        while self._planned:
            needed = self._planned[0]
            for number, rows in enumerate(map(slice, needed.block.edges, needed.block.edges[1:])):
                for job in reversed(needed.started.pop(number, [])):  # the last first, so that this thread wakes once
                    job.result()
                used = needed.frame_of[rows]
                batch = self._gathered(needed.slot[used[:, 0] if self._history is None else used], buffers)
                self._free += sorted(set(needed.slot[used[needed.last_use[used] == number]].tolist()))
                self._start_jobs(coming)
                yield batch
            self._planned.popleft()

    def close(self) -> None:
        """Drop the jobs that have not begun, wait for the others, and close the videos. Any thread may call it."""
        self._is_closed = True
        if self._decoding.read_ahead:
            self._decoding.read_ahead.close()
        self._decoding.threads.close()
        self._decoding.decoders.close()

    def _fitting(self, block: Block) -> Iterator[_BlockFrames]:
        """Histories and wide sensors can leave too few slots for a block. Its halves then decode some frames twice."""
        needed = _BlockFrames(block, self._history, self._decoding.job_steps)
        if len(needed.slot) <= self._capacity:
            yield needed
        else:
            yield from self._fitting(block.part(0, block.batches // 2))
            yield from self._fitting(block.part(block.batches // 2, block.batches))

    def _start_jobs(self, coming: Iterator[_BlockFrames]) -> None:
        while not self._is_closed:
            if not self._planned or not self._planned[-1].unstarted:
                if (following := next(coming, None)) is None:
                    return
                self._planned.append(following)
                if read_ahead := self._decoding.read_ahead:
                    following.reads = {job[1]: partial(self._reads, following, *job[1:]) for job in following.unstarted}
                    read_ahead.add(following.reads.values())
            needed = self._planned[-1]
            first_use, start, stop = needed.unstarted[0]
            if stop - start > len(self._free):
                return
            needed.unstarted.popleft()
            needed.slot[start:stop] = slots = [self._free.pop() for _ in range(start, stop)]
            decode = self._decode if not needed.reads else partial(self._decode_fetched, needed.reads.pop(start))
            needed.started[first_use].append(self._decoding.threads.submit(decode, *needed.job(start, stop), slots))
        raise CancelledError

    def _reads(self, needed: _BlockFrames, start: int, stop: int) -> Iterator[TrackSteps]:
        number, position, steps = needed.job(start, stop)
        source, cache = self._sources[number], self._decoding.cache
        episode = self._episodes[number](position)
        for name, camera in source.cameras.items():
            yield (
                episode.track(camera),
                cache.lacking(episode, camera, steps, source.framings[name]) if cache else steps,
            )

    def _decode_fetched(self, reads: Callable, *job: Any) -> None:
        self._decode(*job)
        if self._decoding.read_ahead:
            self._decoding.read_ahead.finish(reads)

    def _decode(self, number: int, position: int, steps: list[int], slots: list[int]) -> None:
        source, (_, decoders, cache, *_) = self._sources[number], self._decoding
        episode = self._episodes[number](position)
        for name, frames in self._slots.items():
            if name not in source.cameras:
                frames[slots] = 0
                continue
            camera, framing, into = source.cameras[name], source.framings[name], [frames[slot] for slot in slots]
            if cache:
                cache.read((number, position, name), episode, camera, steps, framing, into, decoders)
            else:
                episode.track(camera).read(steps, framing, into, decoders)

    def _gathered(self, slots: np.ndarray, buffers: Buffers) -> dict[str, np.ndarray]:
        return {
            # In its default mode, `take` would copy twice.
            name: frames.take(slots, 0, buffers.empty((*slots.shape, *frames.shape[1:]), frames.dtype), "clip")
            for name, frames in self._slots.items()
        }
