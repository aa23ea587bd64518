"""Statistics of a large set of numbers, gathered piece by piece."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """The mean, standard deviation and range of `steps` rows. Those of two sets of rows merge exactly."""

    steps: int
    mean: np.ndarray
    std: np.ndarray
    min: np.ndarray
    max: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """Over the first axis. It is quickest where each column's values lie together, as in a transposed array."""
        values = values.astype(float, copy=False)
        mean = values.mean(axis=0)
        centred = values - mean
        std = np.sqrt(np.einsum("i...,i...->...", centred, centred) / len(values))
        return cls(len(values), mean, std, values.min(axis=0), values.max(axis=0))

    def merged(self, other: "Moments | None") -> "Moments":
        """Those of both sets of rows."""
        if other is None:
            return self
        steps, shift = self.steps + other.steps, other.mean - self.mean
        share = other.steps / steps
        variance = (1 - share) * self.std**2 + share * other.std**2 + share * (1 - share) * shift**2
        low, high = np.minimum(self.min, other.min), np.maximum(self.max, other.max)
        return Moments(steps, self.mean + share * shift, np.sqrt(variance), low, high)
