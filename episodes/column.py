"""One column of numbers across all of a dataset's episodes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike


class Column:
    """The action, the reward or a sensor, for all episodes of a dataset."""

    def __init__(self, episodes: list[np.ndarray], lengths: np.ndarray) -> None:
        self._values, self._lengths = np.concatenate(episodes), lengths
        self._starts = np.cumsum([0, *map(len, episodes)])
        self.shape, self.dtype = self._values.shape[1:], self._values.dtype

    def at(self, episodes: ArrayLike, steps: ArrayLike) -> np.ndarray:
        return self._values[self._starts[np.asarray(episodes)] + steps]

    def blocks(self, rows: int = 65536) -> Iterator[np.ndarray]:
        values = self.read()
        return (values[start : start + rows] for start in range(0, len(values), rows))

    def read(self) -> np.ndarray:
        return np.concatenate([self._values[a : a + n] for a, n in zip(self._starts, self._lengths, strict=False)])
