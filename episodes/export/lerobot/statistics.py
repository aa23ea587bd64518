"""The statistics by which lerobot's policies normalise, gathered in bounded memory.

lerobot's tools fail on a set that lacks any statistic that they would write themselves, or has it in another shape. So
every feature of numbers or pictures has all of `NAMES`, for each place of its last axis or for each colour.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ....support.moments import Moments
from ...containers import parquet
from ...files import local_file
from ...formats.lerobot.extension import Feature
from .features import stored_shape

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
NAMES = ("mean", "std", "min", "max", *_QUANTILES)

Statistics = np.ndarray  # of one feature, with a row for each of NAMES
Shapes = Mapping[str, tuple[int, ...]]  # of one statistic of each feature

_MOMENTS = len(NAMES) - len(_QUANTILES)
_LARGEST = float(np.finfo(np.float32).max)  # lerobot normalises in single precision
_MOST_VALUES_FOR_QUANTILES = 1 << 22  # of a feature; above this they come from a random sample of its rows
_GRID, _FRAMES_AT_ONCE, _MOST_CHANNELS, _SAMPLES_PER_FOLD = 48, 32, 1 << 16, 1 << 13


def statistics_of(columns: Mapping[str, np.ndarray], shapes: Shapes) -> dict[str, Statistics]:
    """Of one episode's columns. Those with as many rows are taken side by side, since most episodes are short."""
    by_length: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for key, shape in shapes.items():
        rows = columns[key].reshape(-1, math.prod(shape))
        by_length[len(rows)][key] = rows.T
    found: dict[str, Statistics] = {}
    for group in by_length.values():
        values = _usable(np.concatenate(list(group.values()), dtype=float).T)
        found |= _split(np.vstack([*Moments.of(values)[1:], _quantiles(values)]), {key: shapes[key] for key in group})
    return found


def to_json(statistics: Statistics, steps: int) -> dict[str, list]:
    return dict(zip(NAMES, statistics.tolist(), strict=True)) | {"count": [steps]}


def from_json(entry: Mapping[str, Any]) -> Statistics:
    """A quantile that is absent is taken as the mean."""
    return np.array([entry.get(name, entry["mean"]) for name in NAMES], float)


class Totals:
    """The statistics of a set's episodes so far. A quantile is the outermost of the episodes', as in lerobot."""

    def __init__(self, statistics: Mapping[str, Statistics], steps: int) -> None:
        self.shapes = {key: values.shape[1:] for key, values in statistics.items()}
        self.steps, self._rows = steps, self._joined(statistics)

    def add(self, statistics: Mapping[str, Statistics], steps: int) -> None:
        if misfits := [key for key, shape in self.shapes.items() if np.shape(statistics.get(key, ()))[1:] != shape]:
            # Another writer began the set, and pooled these otherwise. They stay as they are.
            statistics = {**statistics, **{key: self.by_key()[key] for key in misfits}}
        old, new = self._rows, self._joined(statistics)
        self.steps, *moments = Moments(self.steps, *old[:_MOMENTS]).merged(Moments(steps, *new[:_MOMENTS]))
        is_low = np.array([[share <= 0.5] for share in _QUANTILES.values()])
        outermost = np.where(is_low, np.minimum(old, new)[_MOMENTS:], np.maximum(old, new)[_MOMENTS:])
        self._rows = np.vstack([*moments, outermost])

    def by_key(self) -> dict[str, Statistics]:
        return _split(self._rows, self.shapes)

    def to_json(self, quantiles: Mapping[str, np.ndarray | None]) -> dict[str, dict[str, list]]:
        """`quantiles` has those that are known better, and None for those to leave out."""
        entries = {key: to_json(values, self.steps) for key, values in self.by_key().items()}
        for key in entries.keys() & quantiles.keys():
            entries[key] = {name: value for name, value in entries[key].items() if name not in _QUANTILES}
            if (rows := quantiles[key]) is not None:
                entries[key] |= zip(_QUANTILES, rows.tolist(), strict=True)
        return entries

    def _joined(self, statistics: Mapping[str, Statistics]) -> np.ndarray:
        return np.hstack([statistics[key].reshape(len(NAMES), -1) for key in self.shapes])


class FrameStatistics:
    """Those of each channel of large arrays, or of pictures from an even grid over each."""

    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        self._channels = last if (last := stored_shape(feature)[-1]) <= _MOST_CHANNELS else 1
        self._waiting: list[np.ndarray] = []
        self._samples: list[np.ndarray] = []  # for the quantiles
        self._moments: Moments | None = None

    def add(self, frame: np.ndarray) -> None:
        """Take a frame in its stored shape."""
        if self._feature.is_picture:
            stride = max(1, min(frame.shape[:2]) // _GRID)
            frame = frame[stride // 2 :: stride, stride // 2 :: stride]
        self._waiting.append(frame.reshape(-1, self._channels).T.copy())
        if len(self._waiting) == _FRAMES_AT_ONCE:
            self._fold()

    def result(self) -> Statistics:
        """As lerobot has them: colours from 0 to 1, and a picture's channels first."""
        rows = np.vstack([*self._fold()[1:], _quantiles(np.concatenate(self._samples))])
        if self._feature.is_picture:
            return rows[..., None, None] / (255 if self._feature.dtype == "uint8" else 1)
        return rows

    def _fold(self) -> Moments:
        if self._waiting or self._moments is None:
            # A channel's values lie together, since NumPy sums slowly across a few columns.
            values, self._waiting = _usable(np.concatenate(self._waiting, axis=1).T), []
            self._moments = Moments.of(values).merged(self._moments)
            count = min(len(values), -(-_SAMPLES_PER_FOLD // self._channels))
            self._samples.append(values[np.linspace(0, len(values) - 1, count).astype(int)])
        return self._moments


def quantiles_of_files(files: Iterable[Path], shapes: Shapes, steps: int) -> dict[str, np.ndarray]:
    """The quantiles over a set's data files, which have `steps` rows in all."""
    samples: dict[str, list[np.ndarray]] = defaultdict(list)
    random = np.random.default_rng(0)
    for batch in (batch for path in files for batch in _batches(path, list(shapes))):
        draws = random.random(len(batch))
        for key, shape in shapes.items():
            values: Any = parquet.as_array(batch[key])
            is_drawn = draws * steps * values[0].size < _MOST_VALUES_FOR_QUANTILES
            samples[key].append(values[is_drawn].reshape(-1, *shape))
    return {key: _quantiles(_usable(np.concatenate(samples.pop(key)))) for key in shapes}


def _batches(path: Path, columns: list[str]) -> Iterable[Any]:
    with parquet.open_parquet(local_file(path)) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns, use_threads=False)


def _quantiles(values: np.ndarray) -> np.ndarray:
    """Over the first axis, as `np.quantile` gives them in ten times as long for a short episode."""
    ordered = np.sort(values, axis=0)
    below, share = np.divmod(np.array([*_QUANTILES.values()]) * (len(values) - 1), 1)
    low, high = ordered[np.minimum([below, below + 1], len(values) - 1).astype(int)].astype(float)
    return low + ((high - low).T * share).T


def _usable(values: np.ndarray) -> np.ndarray:
    """With NaN, infinity and absurdly large values, such as the holes of a depth map, replaced by the others' mean."""
    if values.dtype.kind != "f" or (is_usable := np.abs(values) <= np.float64(_LARGEST)).all():
        return values
    means = values.sum(axis=0, dtype=float, where=is_usable) / np.maximum(is_usable.sum(axis=0), 1)
    return np.where(is_usable, values, means)


def _split(rows: np.ndarray, shapes: Shapes) -> dict[str, Statistics]:
    statistics, start = {}, 0
    for key, shape in shapes.items():
        statistics[key] = rows[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
    return statistics
