"""Users' own open-loop measures."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np


@runtime_checkable
class Metric(Protocol):
    """A measure of predicted against recorded actions. A subclass needs only `score`."""

    def score(self, predicted: np.ndarray, recorded: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """One number per sample, for actions of shape (N, horizon, A). `mask` (N, horizon) is false on padding."""

    def reduce(self, scores: np.ndarray) -> float:
        """One figure from the scores of all samples, which come in order of episode and step."""
        return float(scores.mean())

    def better(self, new: float, old: float) -> bool:
        """Whether `new` is strictly better than `old`."""
        return new < old


def name_of(metric: Metric) -> str:
    """A metric's key in `report.metrics`: its `name` if it has one, else that of its class."""
    return getattr(metric, "name", type(metric).__name__)


@dataclass(frozen=True)
class WithinTolerance(Metric):
    """The share of predictions in which every joint is within `tolerance` over the whole horizon.

    With discrete actions and a tolerance of 0 this is the accuracy.
    """

    tolerance: float

    @property
    def name(self) -> str:
        return f"within {self.tolerance:g}"

    def score(self, predicted: np.ndarray, recorded: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.all(np.abs(predicted - recorded).max(axis=2) <= self.tolerance, axis=1, where=mask)

    def better(self, new: float, old: float) -> bool:
        return new > old
