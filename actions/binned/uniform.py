"""The default tokenizer: the nearest value of an even grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ...support.arguments import share, whole_number
from ...support.errors import ConfigError
from ..layout import ActionLayout
from ..samples import Samples
from .tokenizer import MOST_BINS, BinnedTokenizer, fitted_offsets


class UniformTokenizer(BinnedTokenizer):
    """An even grid that covers each joint's range, with zero on it where the range spans zero.

    The range is the space's, unless `low` and `high` give another, as they do for relative tokens.
    """

    kind = "uniform"

    def __init__(
        self,
        space: spaces.Space,
        vocab_size: int = 256,
        *,
        names: Sequence[str] | None = None,
        low: Any = None,
        high: Any = None,
        **offsets: Any,
    ) -> None:
        super().__init__(space, names, **offsets)
        layout = self._layout
        self.vocab_size = whole_number("vocab_size", vocab_size, 2, MOST_BINS)
        low = layout.bounds()[0] if low is None else layout.per_joint("low", low)
        high = layout.bounds()[1] if high is None else layout.per_joint("high", high)
        if (low > high).any():
            raise ConfigError(f"low is above high for {layout.named(low > high)}")
        classes = layout.classes(self.vocab_size)
        grids = [
            (least, 1.0, 0) if count else _grid(least, most, self.vocab_size - 1)
            for least, most, count in zip(low, high, classes, strict=True)
        ]
        origin, step, below = np.array(grids).T
        levels = origin[:, None] + (np.arange(self.vocab_size) - below[:, None]) * step[:, None]
        counts = np.where(classes, classes, self.vocab_size)
        self._set_bins(levels.clip(low[:, None], high[:, None]), (low, high), counts)
        # Half a step is added so that cutting off the fraction rounds to the nearest.
        self._constants = tuple(array.astype(layout.dtype) for array in (low, high, origin, step, below + 0.5))

    @classmethod
    def fit(
        cls, samples: Samples, vocab_size: int = 256, relative: Any = False, horizon: int | None = None, room: float = 0
    ) -> "UniformTokenizer":
        layout = ActionLayout(samples.space, samples.names)
        offsets = fitted_offsets(samples, layout, relative, horizon)
        if offsets is None:
            low, high = layout.bounds()
        else:
            low, high = np.where(offsets.joints, samples.survey(layout, offsets)[1:], [layout.low, layout.high])
        low, high = layout.widened(low, high, share("room", room))
        arguments = offsets.to_dict() if offsets else {}
        return cls(samples.space, vocab_size, names=samples.names, low=low, high=high, **arguments)

    def _quantize(self, values: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        low, high, origin, step, shift = constants
        places = np.minimum(np.maximum(values, low), high)
        places -= origin
        places /= step
        places += shift
        return places

    def _settings(self) -> dict[str, Any]:
        low, high = self._covered
        return {"vocab_size": self.vocab_size, "low": low.tolist(), "high": high.tolist(), "relative_joints": None}


def _grid(low: float, high: float, steps: int) -> tuple[float, float, int]:
    """A value on the finest grid that covers the range, the grid's step, and how many steps lie below that value."""
    if low == high:
        return low, 1.0, 0
    if not low < 0 < high or steps < 2:
        return low, (high - low) / steps, 0
    ideal = int(steps * -low / (high - low))
    choices = (min(max(below, 1), steps - 1) for below in (ideal, ideal + 1))
    step, below = min((max(-low / below, high / (steps - below)), below) for below in choices)
    return 0.0, step, below
