"""Batches of camera frames, without copies or fresh memory."""

import math
import weakref
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np


class _Memory(NamedTuple):
    data: memoryview
    resting_rows: set[int]  # rows that are out of episodes, and whose last frames it holds already


class FrameBatches:
    """One camera's part of the coming batches, which frames are decoded straight into.

    Memory is used again once the policy has let go of a batch and of its views, since the page faults of new memory
    cost half as much as decoding.
    """

    def __init__(self, rows: int, depth: int, frame_shape: tuple[int, ...], dtype: str) -> None:
        self._dtype = dtype
        self._shape = (rows, depth, *frame_shape)
        self._spare: list[_Memory] = []
        self._coming: dict[int, tuple[np.ndarray, _Memory]] = defaultdict(self._new)

    def slots(self, row: int) -> Iterator[np.ndarray]:
        """The place of the row's latest frame, in each batch in turn."""
        return (self._coming[number][0][row, -1] for number in count())

    def finish(self, number: int, frames: Sequence[Sequence[np.ndarray]], resting: Container[int]) -> np.ndarray:
        """The batch of each row's `frames`, oldest first. Those that are not in their places yet are copied."""
        batch, memory = self._coming[number]
        del self._coming[number]
        for row, history in enumerate(frames):
            if row not in memory.resting_rows and history[0].base is not batch.base:
                np.stack(history, out=batch[row])
            if row in resting:
                memory.resting_rows.add(row)
        return batch

    def _new(self) -> tuple[np.ndarray, _Memory]:
        memory = (
            self._spare.pop() if self._spare else _Memory(np.empty(math.prod(self._shape), self._dtype).data, set())
        )
        flat = np.frombuffer(memory.data, self._dtype)  # the base of every view, and so the last of them to go
        weakref.finalize(flat, self._spare.append, memory)
        return flat.reshape(self._shape), memory
