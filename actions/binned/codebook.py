"""Tokenizers whose levels follow the data: `quantile` and `fitted`."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ...support.arguments import share, whole_number
from ...support.errors import ConfigError
from ..layout import ActionLayout
from ..samples import Samples
from . import placement
from .tokenizer import MOST_BINS, BinnedTokenizer, fitted_offsets

_CELLS = 4096


class CodebookTokenizer(BinnedTokenizer):
    """Codes a value as the nearest of its joint's `levels`, which rise. Any spare tokens mean the last level."""

    _place: ClassVar[Callable[..., np.ndarray]]  # A function of `placement`.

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
        offsets = fitted_offsets(samples, layout, relative, horizon)
        rows, low, high = samples.survey(layout, offsets)
        is_relative = offsets.joints if offsets else np.zeros(layout.width, bool)
        low = np.where(is_relative | np.isinf(layout.low), low, layout.low)
        high = np.where(is_relative | np.isinf(layout.high), high, layout.high)
        levels = []
        for joint, classes in enumerate(layout.classes(vocab_size)):
            if classes or low[joint] == high[joint]:
                levels.append(low[joint] + np.arange(max(classes, 1)))
                continue
            values = np.sort(rows[:, joint]).astype(float).clip(low[joint], high[joint])
            outer = vocab_size // 16 if is_relative[joint] or room else 0
            row = cls._place(values, low[joint], high[joint], vocab_size - 2 * outer)
            row = placement.extended(row, outer, reach=(layout.high[joint] - layout.low[joint]) * max(1, 2 * room))
            row = np.unique((np.rint(row) if layout.whole[joint] else row).astype(layout.dtype))
            if is_relative[joint]:
                row = _told_apart(row, np.abs([layout.low[joint], layout.high[joint], row[0], row[-1]]))
            levels.append(row)
        arguments = offsets.to_dict() if offsets else {}
        return cls(samples.space, vocab_size, levels=levels, names=samples.names, **arguments)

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
    _place = staticmethod(placement.equal_shares)


class FittedTokenizer(CodebookTokenizer):
    """Levels placed for the least squared error."""

    kind = "fitted"
    _place = staticmethod(placement.least_error)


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
