"""The interquartile mean, bootstrap intervals and paired differences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Interval = tuple[float, float]

_RESAMPLES = 2000
_MOST_DRAWS_AT_ONCE = 1_000_000


def interquartile_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean without the lowest and the highest quarter, each rounded down to whole values."""
    count = values.shape[axis]
    return np.sort(values, axis).take(np.arange(count // 4, count - count // 4), axis).mean(axis)


def bootstrap_interval(values: np.ndarray, statistic: Callable[..., np.ndarray]) -> Interval:
    """The 95% percentile interval of `statistic`; the same values give the same interval. One value gives none."""
    count = len(values)
    if count < 2:
        return np.nan, np.nan
    rng = np.random.default_rng(0)
    at_once = max(1, _MOST_DRAWS_AT_ONCE // count)
    estimates = [
        statistic(rng.choice(values, (min(at_once, _RESAMPLES - done), count)), axis=-1)
        for done in range(0, _RESAMPLES, at_once)
    ]
    low, high = np.percentile(np.concatenate(estimates), [2.5, 97.5])
    return float(low), float(high)


def describe_interval(interval: Interval) -> str:
    """An interval in words."""
    return "no interval" if np.isnan(interval[0]) else f"95% interval {interval[0]:.5g} to {interval[1]:.5g}"


@dataclass(frozen=True)
class Difference:
    """One evaluation minus another, episode by episode: the mean, its interval, and the counts of each sign."""

    mean: float
    interval: Interval
    higher: int
    equal: int
    lower: int

    @classmethod
    def of(cls, differences: Sequence[float]) -> "Difference":
        values = np.array(differences, float)
        counts = (int(np.sum(sign)) for sign in (values > 0, values == 0, values < 0))
        return cls(float(values.mean()), bootstrap_interval(values, np.mean), *counts)

    @property
    def pairs(self) -> int:
        return self.higher + self.equal + self.lower

    def __str__(self) -> str:
        return (
            f"{self.mean:+.5g} ({describe_interval(self.interval)}) over {self.pairs} paired episodes: "
            f"{self.higher} higher, {self.equal} equal, {self.lower} lower"
        )
