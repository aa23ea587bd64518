"""Batches of camera frames, without copies or fresh memory."""

import math
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import count, tee

import numpy as np

from ...episodes import Dataset, Episode, ObservationStream
from ...episodes.containers.decoders import MOST_DECODERS, Decoders
from ...episodes.containers.video import VideoTrack
from ...episodes.windows import history_steps
from ...frames.buffers import Buffers
from ...frames.resize import Sizing, framed_shape, framing_of

# Decoded ahead for each row. Video is cheaper in longer runs of frames; for stills more memory only costs time.
_AHEAD_MB, _AHEAD_MB_OF_VIDEO = 12, 32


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


def camera_batches(
    dataset: Dataset, shares: list[list[int]], cameras: Sequence[str], size: Sizing, history: int | None, stride: int
) -> Generator[dict[str, np.ndarray], None, None]:
    """The cameras of each batch, whose rows walk the episodes in `shares`. A row that is done keeps its frames."""
    rows, depth, tracks = len(shares), history or 1, {name: dataset[0].track(name) for name in cameras}
    shapes = {name: framed_shape(track.shape, framing_of(size, name)) for name, track in tracks.items()}
    new_mb = min(depth, stride) * sum(map(math.prod, shapes.values())) / 2**20
    is_video = any(isinstance(track, VideoTrack) for track in tracks.values())
    ahead_mb = max(_AHEAD_MB_OF_VIDEO if is_video else _AHEAD_MB, 2 * new_mb)  # the next batch at least
    with ExitStack() as cleanup:
        buffers = cleanup.enter_context(closing(Buffers()))
        room = min(2 * rows * len(cameras), MOST_DECODERS)  # each row's videos, and its next episode's
        decoders = cleanup.enter_context(closing(Decoders(room)))
        coming = {name: _ComingBatches(buffers, (rows, depth, *shapes[name]), tracks[name].dtype) for name in cameras}
        windows: list[deque] = [deque(maxlen=depth) for _ in shares]
        walks = []
        for row, share in enumerate(shares):
            episodes, ahead = tee(dataset[position] for position in share)
            moments = ((episode, step) for episode in ahead for step in _seen(episode, depth, stride))
            # A frame of a history is in several batches, so it cannot live in one of them.
            slots = {name: coming[name].slots(row) for name in cameras if depth == 1}
            stream = ObservationStream(moments, cameras, size, ahead_mb, None, slots, decoders)
            walks.append(_walk(episodes, cleanup.enter_context(closing(stream)), windows[row], depth, stride))
        for number in count():
            for walk in walks:
                next(walk, None)
            batch = {
                name: coming[name].finish(number, [[seen[name] for seen in w] for w in windows]) for name in cameras
            }
            yield {name: frames[:, 0] for name, frames in batch.items()} if history is None else batch


def _seen(episode: Episode, depth: int, stride: int) -> list[int]:
    """The steps that are in any history."""
    return np.unique(history_steps(np.arange(0, len(episode), stride), min(depth, stride))).tolist()


def _walk(episodes: Iterator[Episode], stream: Iterator, window: deque, depth: int, stride: int) -> Iterator[None]:
    """Move a row's `window` of observations on to each of its predictions."""
    for episode in episodes:
        for step in _seen(episode, depth, stride):
            window.extend([next(stream)] * (1 if step else depth))
            if step % stride == 0:
                yield
