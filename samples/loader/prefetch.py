"""Making batches ahead of their use, within a budget of memory."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import repeat, tee
from pathlib import Path
from typing import Any

import numpy as np

from ...episodes.containers.decoders import MOST_DECODERS, Decoders
from ...episodes.decoding.pool import TINY_FRAME_BYTES, Pool
from ...frames.buffers import Buffers
from ...frames.resize import framed_shape
from ...support.errors import ConfigError
from .disk_cache import DiskCache
from .frame_pool import Decoding, FramePool
from .sampler import Block, Mixing, Shard
from .source import Batch, Source, batches_of_numbers

_MB = 2**20
_RUN, _LONGEST_RUN = 8, 32  # steps: enough to hide the cost of a seek, and of the history before the run
_BYTES_A_JOB = _MB  # of each camera: enough to hide the cost of finding and opening its file
_NUMBERS_AT_ONCE, _NUMBER_THREADS = 1 << 18, 3
_DECODER_SHARE, _LEAST_FOR_DECODERS = 0.1, 64 * _MB
_DECODER_FRAMES = 8  # the memory of a video decoder, in RGB frames
_ALLOWANCE = 100 * _MB  # by which the fewest batches that can work may pass the budget


class Supply:
    """Turns blocks of steps into batches. It keeps its memory from one iteration to the next."""

    def __init__(self, sources: list[Source], batch_size: int, memory_mb: float, transform: Callable | None) -> None:
        self._sources, self._batch_size, self._memory, self._transform = sources, batch_size, memory_mb * _MB, transform
        self._history = sources[0].io.history
        self._frames: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        recorded = [1]
        for source in sources:
            for name, own in source.cameras.items():
                shape, dtype, _ = source.io.camera_signals[own]
                self._frames[name] = framed_shape(shape, source.io.framings[own]), np.dtype(dtype)
                recorded.append(math.prod(shape))
        self._frame_bytes = {name: math.prod(shape) * dtype.itemsize for name, (shape, dtype) in self._frames.items()}
        self._decoder_bytes = _DECODER_FRAMES * max(recorded)
        self._least_job_steps = min(max(_RUN, _BYTES_A_JOB // max(recorded)), _LONGEST_RUN)
        self._useful_threads = max(1, 2 * max(recorded) // TINY_FRAME_BYTES) if self._frames else _NUMBER_THREADS
        self._batch_bytes = batch_size * (self._history or 1) * sum(self._frame_bytes.values())
        if (least := 3 * self._batch_bytes) > self._memory + _ALLOWANCE:  # one in use, the next, and its frames
            raise ConfigError(
                f"memory_mb is {memory_mb:g}, and batches of {self._batch_bytes / _MB:,.0f} MB need at least "
                f"{math.ceil(least / _MB)}: raise it, or lower batch_size or the io's image_size"
            )
        self._intervals = np.array([source.keyframe_interval() for source in sources])
        self._slot_memory, self._batch_memory = Buffers(), Buffers(4 * self._batch_bytes / _MB)

    @property
    def decoded_bytes(self) -> int:
        """The size of all frames of all sources, as the policy has them."""
        return sum(int(of.lengths.sum()) * self._frame_bytes[name] for of in self._sources for name in of.cameras)

    def mixing(self, shard: Shard, workers: int, shuffle: bool) -> Mixing:
        """The longest runs that are of use and keep the shuffle good, in one worker's part of the memory."""
        history, interval = self._history or 1, int(self._intervals.max())
        if not self._frames:
            return Mixing.within(2**62, shard, workers, [1], 1)
        memory = (1 - _DECODER_SHARE) * self._memory / workers - (2 + self._ahead(workers)) * self._batch_bytes
        slots = int(memory // sum(self._frame_bytes.values()))
        if not shuffle:
            return Mixing.within(
                min(slots, 8 * max(self._batch_size * history, interval)), shard, workers, [1], history
            )
        longest = _whole_intervals(min(_RUN * history, _LONGEST_RUN), interval)
        runs = [*range(longest, interval, -interval), *range(interval, 0, -1)]
        return Mixing.within(slots, shard, workers, runs, history)

    def batches(
        self, blocks: Iterator[Block], mixing: Mixing, workers: int, threads: int, cache: Path | None
    ) -> Generator[Any, None, None]:
        """The blocks' batches. One thread makes them in order, so that a seeded `transform` repeats itself."""
        helpers = Pool(min(threads, self._useful_threads))
        with ExitStack() as cleanup:
            cleanup.callback(helpers.close)
            maker = cleanup.enter_context(closing(Pool(min(threads, 1))))
            if self._frames:
                pool = cleanup.enter_context(closing(self._frame_pool(mixing, workers, helpers, cache)))
                groups = self._with_frames(blocks, pool)
            else:
                groups = helpers.map_ahead(
                    partial(batches_of_numbers, self._sources), self._parts(blocks), helpers.threads
                )
            # Batches go in groups, since handing one to another thread costs more than making its numbers.
            made = (self._transformed(group) for group in groups)
            for group in maker.map_ahead(partial(next, made), repeat([]), self._ahead(workers) if threads else 0):
                if not group:
                    return
                yield from group

    def close(self) -> None:
        self._slot_memory.close()
        self._batch_memory.close()

    def _ahead(self, workers: int) -> int:
        """How many batches are made before they are asked for."""
        return sum(count * self._batch_bytes <= self._memory / workers for count in (5, 10))

    def _frame_pool(self, mixing: Mixing, workers: int, threads: Pool, cache: Path | None) -> FramePool:
        for_decoders = (_DECODER_SHARE * self._memory + _LEAST_FOR_DECODERS) / workers
        decoders = Decoders(min(int(for_decoders // self._decoder_bytes), MOST_DECODERS), keep_places=False)
        job_steps = _whole_intervals(max(mixing.run, self._least_job_steps), self._intervals)
        decoding = Decoding(threads, decoders, DiskCache(cache) if cache else None, job_steps)
        empty = self._slot_memory.empty
        slots = {name: empty((mixing.slots, *shape), dtype) for name, (shape, dtype) in self._frames.items()}
        return FramePool(self._sources, slots, self._history, decoding)

    def _with_frames(self, blocks: Iterator[Block], pool: FramePool) -> Iterator[list[Batch]]:
        blocks, ahead = tee(blocks)
        frames = pool.frames(ahead, self._batch_memory)
        for part in self._parts(blocks):
            for batch in batches_of_numbers(self._sources, part):
                yield [batch._replace(observation=batch.observation | next(frames))]

    def _parts(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """As many batches at a time as have their numbers worked out together."""
        io = self._sources[0].io
        sensors = sum(math.prod(signal.shape) for signal in io.sensor_signals.values())
        a_sample = sensors * (io.history or 1) + io.coding.layout.width * (io.horizon or 1)
        count = min(max(1, _NUMBERS_AT_ONCE // (a_sample * self._batch_size)), 4 if self._transform else 64)
        return (block.part(start, start + count) for block in blocks for start in range(0, block.batches, count))

    def _transformed(self, group: list[Batch]) -> list[Any]:
        if self._transform is None:
            return group
        results = [self._transform(batch) for batch in group]
        return [batch if result is None else result for batch, result in zip(group, results, strict=True)]


def _whole_intervals(steps: int, interval: Any) -> Any:
    return -(-steps // interval) * interval
