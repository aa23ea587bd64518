"""Tokenizers whose levels follow the data: `quantile` and `fitted`.

Both placements keep a level at each end of the range and bound the gap between neighbours, so that a value which the
sample lacks still finds a level near it.
"""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ..support.arguments import share, whole_number
from ..support.errors import ConfigError
from .binned import MOST_BINS, BinnedTokenizer, fitted_recoding
from .layout import ActionLayout
from .samples import Samples
from .tokenizer import recoding_arguments

_CELLS = 4096
# The widest gap between levels, in steps of an even grid. Up to 2, no error is greater than RT-1's greatest.
_WIDEST_FOR_LEAST_ERROR = 1.8
_WIDEST_FOR_EQUAL_SHARES = 4
_CELLS_PER_STEP = 16
_ROUNDS = 12


def least_error(values: np.ndarray, low: float, high: float, count: int) -> np.ndarray:
    """Levels as dense as the cube root of the data's density, which is best for squared error, then fine-tuned."""
    cells = np.linspace(low, high, count * _CELLS_PER_STEP + 1)
    histogram = np.diff(np.searchsorted(values, [*cells[:-1], np.inf]))
    bell = np.exp(-0.5 * np.linspace(-4, 4, 8 * _CELLS_PER_STEP + 1) ** 2)
    smooth = np.convolve(histogram, bell)[len(bell) // 2 : -(len(bell) // 2)]
    mass = np.cumsum(np.r_[0, _floored(np.cbrt(smooth), 1 / _WIDEST_FOR_LEAST_ERROR)])
    levels = np.interp(np.linspace(0, mass[-1], count), mass, cells)
    movable = np.arange(1, count - 1)
    if low < 0 < high and count > 2:
        # Zero is a level. The lighter side of it gets the odd step, as the other hardly notices the loss.
        below = np.interp(0, cells, mass)
        ideal = below / mass[-1] * (count - 1)
        zero = int(np.clip(np.ceil(ideal) if 2 * below < mass[-1] else np.floor(ideal), 1, count - 2))
        levels = np.interp(np.interp(np.arange(count), [0, zero, count - 1], [0, below, mass[-1]]), mass, cells)
        levels[zero], movable = 0, movable[movable != zero]
    widest = max(_WIDEST_FOR_LEAST_ERROR * (high - low) / (count - 1), np.diff(levels).max())
    sums = np.cumsum(np.r_[0, values - low])
    for turn in range(_ROUNDS):
        # Lloyd's step: move to the mean of the values served. Neighbours take turns, so that each can mind its gaps.
        moved = movable[movable % 2 == turn % 2]
        starts = np.searchsorted(values, (levels[moved - 1] + levels[moved]) / 2)
        stops = np.searchsorted(values, (levels[moved] + levels[moved + 1]) / 2)
        means = low + (sums[stops] - sums[starts]) / np.maximum(stops - starts, 1)
        wanted = np.where(stops > starts, means, levels[moved])
        levels[moved] = wanted.clip(levels[moved + 1] - widest, levels[moved - 1] + widest)
    return levels


def equal_shares(values: np.ndarray, low: float, high: float, count: int) -> np.ndarray:
    """As many quantiles as leave enough levels to bridge the gaps between them."""
    fixed = [low, high, 0] if low < 0 < high and count > 2 else [low, high]
    widest = _WIDEST_FOR_EQUAL_SHARES * (high - low) / (count - 1)

    def with_quantiles(number: int) -> np.ndarray:
        return np.union1d(fixed, values[((np.arange(number) + 0.5) / max(number, 1) * len(values)).astype(int)])

    # Repeated values make quantiles coincide, so more than `count` of them may fit.
    fits, too_many = 0, len(values) + 1
    while too_many - fits > 1:
        number = min((fits + too_many) // 2, 2 * fits + count)
        needed = 1 + np.ceil(np.diff(with_quantiles(number)) / widest).sum()
        fits, too_many = (number, too_many) if needed <= count else (fits, number)
    return _bridged(with_quantiles(fits), count)


def extended(levels: np.ndarray, count: int, reach: float) -> np.ndarray:
    """`count` more levels beyond each end, ever farther apart, up to half of `reach` away.

    These are for differences from the state: a new episode often holds a move larger than any before it.
    """
    span = levels[-1] - levels[0]
    beyond = np.geomspace(2 * span / len(levels), max(span, reach if np.isfinite(reach) else 0) / 2, count)
    return np.r_[levels[0] - beyond[::-1], levels, levels[-1] + beyond]


def _floored(density: np.ndarray, floor: float) -> np.ndarray:
    """The density scaled and raised to `floor` where it is below, so that its mean is 1."""
    descending = np.sort(density)[::-1]
    above = np.arange(1, len(density) + 1)
    scales = (len(density) - floor * (len(density) - above)) / np.cumsum(descending)
    return np.maximum(density * scales.min(), floor)


def _bridged(levels: np.ndarray, count: int) -> np.ndarray:
    """Add levels up to `count`, each where the gap is widest."""
    gaps, parts = np.diff(levels), np.ones(len(levels) - 1, int)
    queue = sorted((-gap, index) for index, gap in enumerate(gaps))
    for _ in range(count - len(levels)):
        index = queue[0][1]
        parts[index] += 1
        heapq.heapreplace(queue, (-gaps[index] / parts[index], index))
    return np.interp(np.arange(count), np.cumsum(np.r_[0, parts]), levels)


class CodebookTokenizer(BinnedTokenizer):
    """Codes a value as the nearest of its joint's `levels`, which rise. Any spare tokens mean the last level."""

    _place: ClassVar[Callable[..., np.ndarray]]  # where the levels go

    def __init__(
        self,
        space: spaces.Space,
        vocab_size: int = 256,
        *,
        levels: Sequence[Any],
        names: Sequence[str] | None = None,
        **offsets: Any,
    ) -> None:
        super().__init__(space, names, **offsets)
        layout = self._layout
        self.vocab_size = whole_number("vocab_size", vocab_size, 2, MOST_BINS)
        self.levels = [np.array(row, layout.dtype) for row in levels]
        if len(self.levels) != layout.width:
            raise ConfigError(f"levels must have a row for each of the {layout.width} joints, not {len(levels)} rows")
        for name, row in zip(layout.labels, self.levels, strict=True):
            rises = row.ndim == 1 and np.isfinite(row).all() and (np.diff(row) > 0).all()
            if not rises or not 1 <= len(row) <= self.vocab_size:
                raise ConfigError(f"the levels of {name} must be 1 to {self.vocab_size} rising numbers")
        table = np.stack([np.pad(row, (0, self.vocab_size - len(row)), "edge") for row in self.levels])
        classes = layout.classes(self.vocab_size)
        counts = np.where(classes, classes, self.vocab_size)
        self._set_bins(table, (table[:, 0], table[:, -1]), counts)
        self._index(table[:, 0].copy(), table[:, -1].copy())

    @classmethod
    def fit(
        cls, samples: Samples, vocab_size: int = 256, relative: Any = False, horizon: int | None = None, room: float = 0
    ) -> "CodebookTokenizer":
        vocab_size = whole_number("vocab_size", vocab_size, 2, MOST_BINS)
        layout, room = ActionLayout(samples.space, samples.names), share("room", room)
        recoding = fitted_recoding(samples, layout, relative, horizon)
        rows, low, high = samples.survey(layout, recoding)
        is_changed = recoding.is_changed if recoding else np.zeros(layout.width, bool)
        is_relative = recoding.offsets.joints if recoding and recoding.offsets else np.zeros(layout.width, bool)
        low = np.where(is_changed | np.isinf(layout.low), low, layout.low)
        high = np.where(is_changed | np.isinf(layout.high), high, layout.high)
        # Across its cut an angle's bounds span a full turn, which is not how far it goes.
        reach = layout.high - layout.low
        if recoding and recoding.quantities:
            reach = np.where(recoding.quantities.turning, 0, reach)
        levels = []
        for joint, classes in enumerate(layout.classes(vocab_size)):
            if classes or low[joint] == high[joint]:
                levels.append(low[joint] + np.arange(max(classes, 1)))
                continue
            values = np.sort(rows[:, joint]).astype(float).clip(low[joint], high[joint])
            outer = vocab_size // 16 if is_relative[joint] or room else 0
            row = cls._place(values, low[joint], high[joint], vocab_size - 2 * outer)
            row = extended(row, outer, reach=reach[joint] * max(1, 2 * room))
            row = np.unique((np.rint(row) if layout.whole[joint] else row).astype(layout.dtype))
            if is_relative[joint]:
                row = _told_apart(row, np.abs([layout.low[joint], layout.high[joint], row[0], row[-1]]))
            levels.append(row)
        return cls(samples.space, vocab_size, levels=levels, names=samples.names, **recoding_arguments(recoding))

    def _index(self, low: np.ndarray, high: np.ndarray) -> None:
        """Cut each range into even cells that know their first level, so that a search has a step or two left."""
        cell = np.where(high > low, (high - low) / _CELLS, 1).astype(low.dtype)
        borders = [_borders(row) for row in self.levels]
        self._border_lists = [row.tolist() for row in borders]
        cells = [_cell_of(row, low[joint], cell[joint]) for joint, row in enumerate(borders)]
        most_in_a_cell = max(int(np.bincount(row, minlength=1).max()) for row in cells)
        self._strides = [2**power for power in reversed(range(most_in_a_cell.bit_length()))]
        length = self.vocab_size + sum(self._strides)
        starts = np.arange(len(borders)) * length
        self._borders = np.concatenate([np.pad(row, (0, length - len(row)), constant_values=np.inf) for row in borders])
        self._first_in_cell = np.concatenate(
            [start + np.searchsorted(row, np.arange(_CELLS + 1)) for start, row in zip(starts, cells, strict=True)]
        )
        self._constants = (low, high, cell, np.arange(len(borders)) * (_CELLS + 1), starts)

    def _quantize(self, values: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        if values.ndim == 1:  # For one action, Python is done before NumPy has started.
            return np.array([*map(bisect_left, self._border_lists, values.astype(self._layout.dtype).tolist())])
        low, high, cell, first_cell, start = constants
        values = np.minimum(np.maximum(values, low), high, dtype=low.dtype)
        places = self._first_in_cell.take(_cell_of(values, low, cell) + first_cell)
        for stride in self._strides:
            is_above = values > self._borders[stride - 1 :].take(places)
            places += is_above * stride if stride > 1 else is_above
        places -= start
        return places

    def _settings(self) -> dict[str, Any]:
        levels = [row.tolist() for row in self.levels]
        return {"vocab_size": self.vocab_size, "relative_joints": None, "levels": levels}


class QuantileTokenizer(CodebookTokenizer):
    """Levels that are used about equally often."""

    kind = "quantile"
    _place = staticmethod(equal_shares)


class FittedTokenizer(CodebookTokenizer):
    """Levels placed for the least squared error."""

    kind = "fitted"
    _place = staticmethod(least_error)


def _cell_of(values: np.ndarray, low: np.ndarray, cell: np.ndarray) -> np.ndarray:
    return ((values - low) / cell).astype(np.intp)


def _borders(levels: np.ndarray) -> np.ndarray:
    """The greatest value that belongs to each level but the last."""
    halfway = levels[:-1] + np.diff(levels) / 2
    return np.where(halfway < levels[1:], halfway, levels[:-1])


def _told_apart(levels: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """Drop levels so close to a neighbour that adding the state and taking it away again would confuse them."""
    least = 8 * np.finfo(levels.dtype).eps * magnitudes[np.isfinite(magnitudes)].max()
    anchors = levels[(levels == levels[0]) | (levels == levels[-1]) | (levels == 0)]
    is_clear = (np.diff(levels, prepend=-np.inf) > least) & (np.abs(levels[:, None] - anchors).min(axis=1) > least)
    return np.union1d(anchors, levels[is_clear])
