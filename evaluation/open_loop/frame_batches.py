"""Batches of camera frames, without copies or fresh memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np

from ...frames.buffers import Buffers


class FrameBatches:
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
