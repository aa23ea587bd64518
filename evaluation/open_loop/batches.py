"""Batches of recorded observations, in which each row follows one episode after another."""

import heapq
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import count, islice, tee, zip_longest
from typing import Any, NamedTuple

import numpy as np

from ...episodes import Dataset, Episode, ObservationStream
from ...episodes.containers.decoders import MOST_DECODERS, Decoders
from ...episodes.containers.video import VideoTrack
from ...episodes.windows import history_offsets
from ...frames.buffers import Buffers
from ...samples import PolicyIO
from ...samples.observations import Source

_BYTES_AT_ONCE, _MOST_BATCHES_AT_ONCE = 1 << 20, 256  # sensors are gathered for many batches together
# Decoded ahead for each row. Video is cheaper in longer runs of frames; for stills more memory only costs time.
_AHEAD_MB, _AHEAD_MB_OF_VIDEO = 12, 32


class RowStep(NamedTuple):
    """Where a row is: the episode, its position in the dataset, and the step."""

    episode: Episode
    position: int
    step: int


def walk_rows(
    dataset: Dataset, io: PolicyIO, positions: Sequence[int], rows: int, stride: int
) -> Generator[tuple[list[RowStep | None], dict[str, Any]], None, None]:
    """Each row's place, and the policy's batch there. A row with no episode left has no place, and stays as it was.

    Frames are decoded ahead, while the caller works on the batch.
    """
    source, shares = Source(dataset, io), _deal(dataset, positions, rows)
    turns = zip_longest(*(_places(dataset, share, stride) for share in shares))
    at_once = min(max(1, _BYTES_AT_ONCE // (rows * io.number_bytes)), _MOST_BATCHES_AT_ONCE)
    latest = [(0, 0)] * rows
    with closing(_frame_batches(dataset, io, shares, stride)) as frames:
        while block := list(islice(turns, at_once)):
            places = []
            for turn in block:
                latest = [place[1:] if place else last for place, last in zip(turn, latest, strict=True)]
                places += latest
            observations = source.observations(*np.array(places).T)
            for start, turn in zip(count(0, rows), block):
                batch = {name: values[start : start + rows] for name, values in observations.items()}
                yield list(turn), batch | io.assemble_frames(next(frames) if io.cameras else {}, (rows,))


def _deal(dataset: Dataset, positions: Sequence[int], rows: int) -> list[list[int]]:
    """Each row's episodes: the next one goes to the row that is free first."""
    lengths = dataset.lengths
    shares: list[list[int]] = [[] for _ in range(rows)]
    free_at = [(0, row) for row in range(rows)]
    for position in positions:
        time, row = free_at[0]
        shares[row].append(position)
        heapq.heapreplace(free_at, (time + lengths[position], row))
    return shares


def _places(dataset: Dataset, positions: Sequence[int], stride: int) -> Iterator[RowStep]:
    for position in positions:
        episode = dataset[position]
        yield from (RowStep(episode, position, step) for step in range(0, len(episode), stride))


class _ComingBatches:
    """One camera's part of the coming batches, which frames are decoded straight into."""

    def __init__(self, buffers: Buffers, shape: tuple[int, ...], dtype: str) -> None:
        self._coming: dict[int, np.ndarray] = defaultdict(partial(buffers.empty, shape, dtype))

    def slots(self, row: int) -> Iterator[np.ndarray]:
        """The place of the row's latest frame, in each batch in turn."""
        return (self._coming[number][row, -1] for number in count())

    def finish(self, number: int, frames: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """The batch of each row's `frames`, oldest first. Those that are not in their places yet are copied."""
        batch = self._coming[number]
        del self._coming[number]
        for row, history in enumerate(frames):
            if not np.may_share_memory(history[0], batch):
                np.stack(history, out=batch[row])
        return batch


def _frame_batches(
    dataset: Dataset, io: PolicyIO, shares: list[list[int]], stride: int
) -> Generator[dict[str, np.ndarray], None, None]:
    """The cameras of each batch, whose rows walk the episodes in `shares`."""
    cameras, offsets, frames = io.cameras, history_offsets(io.history), io.frame_signals
    new_mb = min(len(offsets), stride) * sum(frame.nbytes for frame in frames.values()) / 2**20
    is_video = any(isinstance(dataset[0].track(name), VideoTrack) for name in cameras)
    ahead_mb = max(_AHEAD_MB_OF_VIDEO if is_video else _AHEAD_MB, 2 * new_mb)  # the next batch at least
    with ExitStack() as cleanup:
        buffers = cleanup.enter_context(closing(Buffers()))
        room = min(2 * len(shares) * len(cameras), MOST_DECODERS)  # each row's videos, and its next episode's
        decoders = cleanup.enter_context(closing(Decoders(room)))
        coming = {
            name: _ComingBatches(buffers, (len(shares), len(offsets), *frame.shape), frame.dtype)
            for name, frame in frames.items()
        }
        walks = []
        for row, share in enumerate(shares):
            episodes, ahead = tee(dataset[position] for position in share)
            moments = ((episode, step) for episode in ahead for step in _seen_steps(episode, offsets, stride))
            # A frame of a history is in several batches, so it cannot live in one of them.
            slots = {name: coming[name].slots(row) for name in cameras if len(offsets) == 1}
            stream = ObservationStream(moments, cameras, io.framings, ahead_mb, None, slots, decoders)
            walks.append(_histories(episodes, cleanup.enter_context(closing(stream)), offsets, stride))
        histories: list[list] = [[] for _ in shares]
        for number in count():
            histories = [next(walk, last) for walk, last in zip(walks, histories, strict=True)]
            batch = {
                name: coming[name].finish(number, [[seen[name] for seen in history] for history in histories])
                for name in cameras
            }
            yield {name: values[:, 0] for name, values in batch.items()} if io.history is None else batch


def _seen_steps(episode: Episode, offsets: Sequence[int], stride: int) -> list[int]:
    """The steps that are in the history of any prediction."""
    is_seen, asked = np.zeros(len(episode), bool), np.arange(0, len(episode), stride)
    for offset in offsets:
        is_seen[np.maximum(asked + offset, 0)] = True
    return np.flatnonzero(is_seen).tolist()


def _histories(episodes: Iterator[Episode], stream: Iterator, offsets: Sequence[int], stride: int) -> Iterator[list]:
    """The observations in the history of each of a row's predictions, from a stream of its `_seen_steps`."""
    ring: list[Any] = [None] * (1 - offsets[0])
    for episode in episodes:
        for step in _seen_steps(episode, offsets, stride):
            ring[step % len(ring)] = next(stream)
            if step % stride == 0:
                yield [ring[max(step + offset, 0) % len(ring)] for offset in offsets]
