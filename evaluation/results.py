"""What all results share: the interquartile mean, intervals, paired differences, and saving as JSON or CSV."""

import csv
import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..support.arguments import as_path
from ..support.errors import ConfigError
from ..support.files import PathLike, write_text
from ..support.json_files import plain, write_json

Interval = tuple[float, float]

_RESAMPLES = 2000
_STRATIFIED_RESAMPLES = 50_000  # as rliable
_Z_95 = 1.959963984540054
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
    return _middle_95(np.concatenate(estimates))


def stratified_interval(scores: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Interval:
    """The 95% percentile interval of a `statistic` of (..., runs, tasks), with each task's runs resampled on their own.

    This is the stratified bootstrap of Agarwal et al. 2021. One run gives no interval.
    """
    runs, tasks = scores.shape
    if runs < 2:
        return np.nan, np.nan
    rng = np.random.RandomState(0)  # draws what rliable draws after np.random.seed(0)
    at_once = max(1, _MOST_DRAWS_AT_ONCE // scores.size)
    counts = [min(at_once, _STRATIFIED_RESAMPLES - done) for done in range(0, _STRATIFIED_RESAMPLES, at_once)]
    estimates = [statistic(scores[rng.choice(runs, (count, runs, tasks)), np.arange(tasks)]) for count in counts]
    return _middle_95(np.concatenate(estimates))


def _middle_95(estimates: np.ndarray) -> Interval:
    method: Any = "linear" if np.isfinite(estimates).all() else "nearest"  # nothing lies between infinities
    low, high = np.percentile(estimates, [2.5, 97.5], method=method)
    return float(low), float(high)


def share_interval(share: float, count: int) -> Interval:
    """Wilson's 95% interval for a share of `count` trials. Unlike a bootstrap, it has a width at 0 and at 1."""
    weight = _Z_95**2 / count
    middle = (share + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return (middle - reach if share > 0 else 0.0), (middle + reach if share < 1 else 1.0)


def describe_interval(interval: Interval, spec: str = ".5g") -> str:
    """An interval in words."""
    return "no interval" if np.isnan(interval[0]) else f"95% interval {interval[0]:{spec}} to {interval[1]:{spec}}"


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
        with np.errstate(invalid="ignore"):  # each side may have an episode of minus infinity
            return cls(float(values.mean()), bootstrap_interval(values, np.mean), *counts)

    @property
    def pairs(self) -> int:
        return self.higher + self.equal + self.lower

    def __str__(self) -> str:
        return (
            f"{self.mean:+.5g} ({describe_interval(self.interval)}) over {self.pairs} paired episodes: "
            f"{self.higher} higher, {self.equal} equal, {self.lower} lower"
        )


def save(path: PathLike, document: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `document` to a .json file, or `rows` to a .csv file."""
    suffix = as_path("path", path).suffix.lower()
    if suffix == ".json":
        write_json(path, document)
    elif suffix == ".csv":
        text, version = io.StringIO(), document["version"]
        writer = csv.DictWriter(text, [*dict.fromkeys(column for row in rows for column in row), "version"])
        writer.writeheader()
        writer.writerows({**{key: _cell(value) for key, value in row.items()}, "version": version} for row in rows)
        write_text(path, text.getvalue())
    else:
        raise ConfigError(f"{path}: results are saved as .json or .csv")


def _cell(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else plain(value)
