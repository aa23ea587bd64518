"""One column of numbers across all of a dataset's episodes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..support.errors import DatasetError
from .index.checking import OBSERVATION
from .index.index import StoredColumn
from .recording import Recording

_BLOCK_BYTES = 16 << 20


class Spans(NamedTuple):
    """The stretches of a recording's episodes that a dataset consists of."""

    rows: np.ndarray  # in the index
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def entire(cls, recording: Recording, rows: np.ndarray) -> "Spans":
        return cls(rows, np.zeros_like(rows), recording.index.rows["steps"][rows])

    def are_cut_short(self, recording: Recording) -> np.ndarray:
        return self.stops < recording.index.rows["steps"][self.rows]

    def have_final_observation(self, recording: Recording) -> np.ndarray:
        """Where an end is cut off, the first observation that was cut is the final one."""
        return recording.index.rows["has_final_observation"][self.rows] | self.are_cut_short(recording)


class Column:
    """The action, the reward or a sensor of a whole dataset, read from the index without building episodes.

    `shape` and `dtype` are those of one step's value. A column may be shared by threads, and it pickles.
    """

    def __init__(self, recording: Recording, spans: Spans, name: str) -> None:
        self._recording, self._spans, self._name = recording, spans, name
        if not len(spans.rows):
            raise DatasetError(f"{recording.index.reader.tree.root}: this selection has no episodes")
        self._sources = [StoredColumn(recording.index, *spans[:2], source) for source in recording.sources(name)]
        self._lengths = spans.stops - spans.starts
        with_final = name.startswith(OBSERVATION) & spans.have_final_observation(recording)
        self._counts = (self._lengths + with_final).astype(np.uint64)
        nothing = self._gather(np.zeros(0, int), np.zeros(0, int))
        self.shape: tuple[int, ...] = nothing.shape[1:]
        self.dtype: np.dtype = nothing.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self._recording, self._spans, self._name)

    def at(self, episodes: ArrayLike, steps: ArrayLike) -> np.ndarray:
        """The values at these positions in the dataset and these steps, which broadcast against each other.

        A sensor also has step T, where the episode has a final observation.
        """
        episodes, steps = np.asarray(episodes), np.asarray(steps).astype(np.int64, casting="same_kind", copy=False)
        if np.count_nonzero(steps.view(np.uint64) >= self._counts[episodes]):  # as unsigned, a negative step is large
            raise IndexError("a step lies outside its episode")
        return self._gather(episodes, steps)

    def blocks(self, rows: int = 65536) -> Iterator[np.ndarray]:
        """The values of all steps in order, at most `rows` at a time, in memory that does not grow with the dataset."""
        rows = max(1, min(rows, _BLOCK_BYTES // max(1, math.prod(self.shape) * self.dtype.itemsize)))
        edges = np.append(0, self._lengths.cumsum())
        for start in range(0, edges[-1], rows):
            stop = min(start + rows, edges[-1])
            first, end = edges.searchsorted(start, side="right") - 1, edges.searchsorted(stop)
            episodes = np.arange(first, end).repeat(np.diff(edges[first : end + 1].clip(start, stop)))
            block = self._gather(episodes, np.arange(start, stop) - edges[episodes])
            self._sources[0].release()
            yield block

    def read(self) -> np.ndarray:
        """The values of all steps as one new array, episode after episode."""
        values, filled = np.empty((self._lengths.sum(), *self.shape), self.dtype), 0
        for block in self.blocks():
            values[filled : filled + len(block)] = block
            filled += len(block)
        return values

    def _gather(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self._recording.converted(self._name, [source.at(episodes, steps) for source in self._sources])
