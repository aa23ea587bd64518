"""Exact statistics of a column that need not fit in memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..support.moments import Moments

_QUANTILE = 0.01
_VALUES_AT_ONCE = 1 << 18


def column_bounds(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The least and the greatest of each column, as a (2, width) array."""
    found = np.array([(columns.min(axis=1), columns.max(axis=1)) for columns in map(_by_column, blocks)])
    return np.stack([found[:, 0].min(axis=0), found[:, 1].max(axis=0)])


def column_statistics(blocks: Iterable[np.ndarray], rows: int) -> dict[str, np.ndarray]:
    """Statistics over the first axis of arrays that have `rows` rows in all.

    Only finite values count, since a lidar reads infinity. A column without any gets zeros.
    """
    # The two quantiles need only this many of the smallest and of the largest.
    needed = int(_QUANTILE * (rows - 1)) + 2
    smallest, largest, moments = _Smallest(needed), _Smallest(needed), None
    for batch in _batches(blocks):
        shape, columns = batch.shape[1:], _by_column(batch, np.float64)
        if np.isfinite(columns.sum()):
            low, high, found = columns, -columns, Moments.of(columns.T)
        else:
            is_finite = np.isfinite(columns)
            low, high = np.where(is_finite, columns, np.inf), np.where(is_finite, -columns, np.inf)
            found = _moments_where(is_finite, columns)
        smallest.add(low)
        largest.add(high)
        moments = found.merged(moments)
    assert moments is not None
    positions = np.broadcast_to(_QUANTILE * np.maximum(np.rint(moments.steps) - 1, 0), moments.mean.shape)
    low, high = (np.nan_to_num(each.ordered(), posinf=0) for each in (smallest, largest))
    statistics = {"mean": moments.mean, "std": moments.std, "min": low[0], "max": -high[0]}
    statistics |= {"q01": _between(low, positions), "q99": -_between(high, positions)}
    return {name: values.reshape(shape).copy()[()] for name, values in statistics.items()}


def _moments_where(counts: np.ndarray, columns: np.ndarray) -> Moments:
    """Of the values that `counts` marks. A column without any gets a weight that is as good as none."""
    steps, values = np.maximum(counts.sum(axis=1), 1e-30), np.where(counts, columns, 0)
    mean = values.sum(axis=1) / steps
    std = np.sqrt((((values - mean[:, None]) * counts) ** 2).sum(axis=1) / steps)
    return Moments(steps, mean, std, mean, mean)  # its range is not used


class _Smallest:
    """The `count` smallest values of each column so far. Most later values are ruled out by one comparison."""

    def __init__(self, count: int) -> None:
        self._count, self._waiting = count, 0
        self._pieces: list[np.ndarray] = []
        self._limits: np.ndarray | None = None

    def add(self, columns: np.ndarray) -> None:
        if self._limits is not None:
            columns = self._below_limits(columns, self._limits)
        self._pieces.append(columns)
        self._waiting += columns.shape[1]
        if self._waiting >= 2 * self._count:
            joined = np.concatenate(self._pieces, axis=1)
            joined.partition(self._count - 1, axis=1)
            self._pieces, self._waiting = [joined[:, : self._count].copy()], self._count
            self._limits = self._pieces[0][:, -1:]

    def ordered(self) -> np.ndarray:
        """As (count, width), the smallest first."""
        return np.sort(np.concatenate(self._pieces, axis=1), axis=1)[:, : self._count].T

    @staticmethod
    def _below_limits(columns: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Each column's values below its limit, padded with infinity to one length."""
        is_below = columns < limits
        counts = np.count_nonzero(is_below, axis=1)
        kept = np.full((len(columns), counts.max(initial=0)), np.inf)
        kept[np.arange(kept.shape[1]) < counts[:, None]] = columns[is_below]
        return kept


def _by_column(block: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """As (width, rows), along whose last axis NumPy reduces many times faster."""
    return np.ascontiguousarray(block.reshape(len(block), block[0].size).T, dtype)


def _batches(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    waiting, values = [], 0
    for block in filter(len, blocks):
        waiting.append(block)
        values += block.size
        if values >= _VALUES_AT_ONCE:
            yield np.concatenate(waiting)
            waiting, values = [], 0
    if waiting:
        yield np.concatenate(waiting)


def _between(ordered: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each column's value at its own position, which need not be whole."""
    columns = np.arange(ordered.shape[1])
    below, above = ordered[positions.astype(int), columns], ordered[np.ceil(positions).astype(int), columns]
    return below + (above - below) * (positions % 1)
