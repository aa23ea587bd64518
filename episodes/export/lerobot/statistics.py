"""The statistics by which lerobot's policies normalise, gathered in bounded memory."""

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

Statistics = dict[str, list]  # of one feature, as JSON has them

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_VALUES_FOR_QUANTILES = 1 << 22  # of a feature; above this they come from a random sample of its rows
_GRID, _FRAMES_AT_ONCE, _MOST_CHANNELS = 48, 32, 16


def moments_of(values: np.ndarray) -> Moments:
    return Moments.of(_finite(values))


def from_json(statistics: Statistics) -> Moments:
    return Moments(statistics["count"][0], *(np.array(statistics[name], float) for name in Moments._fields[1:]))


def to_json(moments: Moments) -> Statistics:
    return {name: getattr(moments, name).tolist() for name in Moments._fields[1:]} | {"count": [moments.steps]}


class FrameMoments:
    """The moments of each channel of pictures or large arrays, from an even grid over each."""

    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        shape = stored_shape(feature)
        self._channels = shape[-1] if len(shape) > 1 and shape[-1] <= _MOST_CHANNELS else 1
        self._waiting: list[np.ndarray] = []
        self._moments: Moments | None = None

    def add(self, frame: np.ndarray) -> None:
        """Take a frame in its stored shape."""
        if self._feature.is_picture:
            stride = max(1, min(frame.shape[:2]) // _GRID)
            frame = frame[stride // 2 :: stride, stride // 2 :: stride]
        self._waiting.append(frame.reshape(-1, self._channels).T.copy())
        if len(self._waiting) == _FRAMES_AT_ONCE:
            self._fold()

    def result(self, steps: int) -> Moments:
        """As lerobot has them: colours from 0 to 1, and a picture's channels first."""
        _, *values = self._fold()
        if self._feature.is_picture:
            values = [value.reshape(-1, 1, 1) / (255 if self._feature.dtype == "uint8" else 1) for value in values]
        return Moments(steps, *values)

    def _fold(self) -> Moments:
        if self._waiting or self._moments is None:
            # A channel's values lie together, since NumPy sums slowly across a few columns.
            self._moments = moments_of(np.concatenate(self._waiting, axis=1).T).merged(self._moments)
            self._waiting = []
        return self._moments


def has_quantiles(feature: Feature) -> bool:
    """Whether a feature's statistics come from all of its numbers."""
    return feature.storage == "numbers" and feature.role != "end" and not feature.has_gaps


def quantiles(values: np.ndarray) -> Statistics:
    """Over the first axis, as `np.quantile` gives them in ten times as long for a short episode."""
    ordered = np.sort(_finite(values), axis=0)
    below, share = np.divmod(np.array([*_QUANTILES.values()]) * (len(values) - 1), 1)
    low, high = ordered[np.minimum([below, below + 1], len(values) - 1).astype(int)].astype(float)
    return dict(zip(_QUANTILES, (low + ((high - low).T * share).T).tolist(), strict=True))


def quantiles_of_files(files: Iterable[Path], features: Iterable[Feature], steps: int) -> Mapping[str, Statistics]:
    """The quantiles over a set's data files, which have `steps` rows in all."""
    shapes = {feature.key: stored_shape(feature) for feature in features if has_quantiles(feature)}
    samples: dict[str, list[np.ndarray]] = defaultdict(list)
    random = np.random.default_rng(0)
    for batch in (batch for path in files for batch in _batches(path, list(shapes))):
        draws = random.random(len(batch))
        for key, shape in shapes.items():
            values: Any = parquet.as_array(batch[key])
            is_drawn = draws * steps * math.prod(shape) < _MOST_VALUES_FOR_QUANTILES
            samples[key].append(values[is_drawn].reshape(-1, *shape))
    return {key: quantiles(np.concatenate(samples.pop(key))) for key in shapes}


def _batches(path: Path, columns: list[str]) -> Iterable[Any]:
    with parquet.open_parquet(local_file(path)) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns, use_threads=False)


def _finite(values: np.ndarray) -> np.ndarray:
    """With NaN and infinity, such as the holes of a depth map, replaced by the mean of the rest."""
    if values.dtype.kind != "f" or (is_finite := np.isfinite(values)).all():
        return values
    means = values.sum(axis=0, dtype=float, where=is_finite) / np.maximum(is_finite.sum(axis=0), 1)
    return np.where(is_finite, values, means)
