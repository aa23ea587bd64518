"""The decoded frames that a block's batches are gathered from."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Future
from typing import NamedTuple

import numpy as np

from ...episodes.containers.decoders import Decoders
from ...episodes.decoding.pool import Pool
from ...episodes.windows import history_steps
from ...frames.buffers import Buffers
from .disk_cache import DiskCache
from .sampler import Block
from .source import Source


class _Needs:
    """The distinct frames of a block, the jobs that decode them, and the slots that they get."""

    def __init__(self, block: Block, history: int, job_steps: np.ndarray) -> None:
        self.block = block
        seen = history_steps(block.step, history)
        episodes = block.episode * len(job_steps) + block.source
        keys, frame_of = np.unique((episodes[:, None] << 32) + seen, return_inverse=True)
        self.frame_of = frame_of.reshape(seen.shape)
        (self.episode, self.source), self.step = np.divmod(keys >> 32, len(job_steps)), keys & 0xFFFFFFFF
        self.slot = np.zeros(len(keys), np.intp)
        batch = np.repeat(np.arange(block.batches), np.diff(block.edges) * history)
        first_use, self.last_use = np.full(len(keys), block.batches), np.zeros(len(keys), np.intp)
        np.minimum.at(first_use, frame_of.ravel(), batch)
        np.maximum.at(self.last_use, frame_of.ravel(), batch)
        starts = np.flatnonzero(np.diff(keys - self.step % job_steps[self.source], prepend=-1))
        jobs = np.stack([np.minimum.reduceat(first_use, starts), starts, np.append(starts[1:], len(keys))], axis=1)
        self.unstarted = deque(sorted(jobs.tolist()))  # the first batch that needs it, and its range of frames
        self.started: deque[tuple[int, Future]] = deque()


class Decoding(NamedTuple):
    """What frames are decoded with. `job_steps` is, by source, how many steps of an episode one job may cover."""

    threads: Pool
    decoders: Decoders
    cache: DiskCache | None
    job_steps: np.ndarray


class FramePool:
    """Decodes each frame of a block once, as soon as a slot is free, and frees the slot after the frame's last batch.

    `slots` is, by camera, an array with a frame a row.
    """

    def __init__(
        self, sources: list[Source], slots: dict[str, np.ndarray], history: int | None, decoding: Decoding
    ) -> None:
        self._sources, self._slots, self._history, self._decoding = sources, slots, history, decoding
        self._capacity = len(next(iter(slots.values())))
        self._free = list(reversed(range(self._capacity)))  # a stack, so that slots that are never needed cost nothing
        self._planned: deque[_Needs] = deque()
        self._is_closed = False

    def frames(self, blocks: Iterable[Block], buffers: Buffers) -> Iterator[dict[str, np.ndarray]]:
        """The cameras of each batch in turn."""
        coming = (needs for block in blocks for needs in self._fitting(block))
        self._start_jobs(coming)
        while self._planned:
            needs = self._planned[0]
            for number, rows in enumerate(map(slice, needs.block.edges, needs.block.edges[1:])):
                while needs.started and needs.started[0][0] <= number:
                    needs.started.popleft()[1].result()
                used = needs.frame_of[rows]
                batch = self._gathered(needs.slot[used[:, 0] if self._history is None else used], buffers)
                self._free += np.unique(needs.slot[used[needs.last_use[used] == number]]).tolist()
                self._start_jobs(coming)
                yield batch
            self._planned.popleft()

    def close(self) -> None:
        """Drop the jobs that have not begun, wait for the others, and close the videos. Any thread may call it."""
        self._is_closed = True
        self._decoding.threads.close()
        self._decoding.decoders.close()

    def _fitting(self, block: Block) -> Iterator[_Needs]:
        """Histories can need more frames than a block was planned for. Its halves then decode some of them twice."""
        needs = _Needs(block, self._history or 1, self._decoding.job_steps)
        if len(needs.slot) <= self._capacity:
            yield needs
        else:
            yield from self._fitting(block.part(0, block.batches // 2))
            yield from self._fitting(block.part(block.batches // 2, block.batches))

    def _start_jobs(self, coming: Iterator[_Needs]) -> None:
        while not self._is_closed:
            if not self._planned or not self._planned[-1].unstarted:
                if (following := next(coming, None)) is None:
                    return
                self._planned.append(following)
            needs = self._planned[-1]
            first_use, start, stop = needs.unstarted[0]
            if stop - start > len(self._free):
                return
            needs.unstarted.popleft()
            needs.slot[start:stop] = slots = [self._free.pop() for _ in range(start, stop)]
            job = int(needs.source[start]), int(needs.episode[start]), needs.step[start:stop].tolist(), slots
            needs.started.append((first_use, self._decoding.threads.submit(self._decode, *job)))
        raise CancelledError

    def _decode(self, number: int, position: int, steps: list[int], slots: list[int]) -> None:
        source, (_, decoders, cache, _) = self._sources[number], self._decoding
        episode = source.dataset[position]
        for name, frames in self._slots.items():
            if name not in source.cameras:
                frames[slots] = 0
                continue
            track, framing = episode.track(source.cameras[name]), source.io.framings[source.cameras[name]]
            into = [frames[slot] for slot in slots]
            if cache:
                cache.read((number, position, name), track, steps, framing, into, decoders)
            else:
                track.read(steps, framing, into, decoders)

    def _gathered(self, slots: np.ndarray, buffers: Buffers) -> dict[str, np.ndarray]:
        return {
            # In its default mode, `take` would copy twice.
            name: frames.take(slots, 0, buffers.empty((*slots.shape, *frames.shape[1:]), frames.dtype), "clip")
            for name, frames in self._slots.items()
        }
