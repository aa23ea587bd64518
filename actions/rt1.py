"""RT-1's action tokens, rounding included."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.arguments import flag, whole_number
from ..support.errors import ConfigError, unknown
from .binned import MOST_BINS, BinnedTokenizer
from .layout import ActionLayout
from .samples import Samples


class RT1Tokenizer(BinnedTokenizer):
    """Clips a value, scales it to 0–1, multiplies by `vocab_size - 1` and truncates, all in float32.

    Args:
        space: A Box, or a Dict of Box, Discrete and MultiBinary. A vector of flags is one-hot and makes one token.
        order: The Dict's keys in the order of their tokens. Keys left out are neither encoded nor decoded.
        clip_tokens: Decode a token outside the vocabulary as the nearest one inside, instead of refusing it.
    """

    kind = "rt1"
    _may_skip_entries = True

    def __init__(
        self,
        space: spaces.Space,
        vocab_size: int = 256,
        order: Sequence[str] | None = None,
        *,
        names: Sequence[str] | None = None,
        clip_tokens: bool = False,
    ) -> None:
        super().__init__(space if order is None else _ordered(space, order), names, one_hot=True)
        layout = self._layout
        self.vocab_size = whole_number("vocab_size", vocab_size, 2, MOST_BINS)
        self.clip_tokens = flag("clip_tokens", clip_tokens)
        classes = layout.classes(self.vocab_size)
        low, high = (bound.astype(np.float32) for bound in layout.bounds())
        span, last = high - low, np.float32(self.vocab_size - 1)
        tokens = np.arange(self.vocab_size, dtype=np.float32)
        levels = np.where(span[:, None] > 0, tokens / last * span[:, None] + low[:, None], layout.low[:, None])
        for joint in np.flatnonzero(classes):
            levels[joint] = layout.low[joint] + np.where(tokens < classes[joint], tokens, 0)
        self._set_bins(levels, layout.bounds())
        is_scaled = (classes == 0) & (span > 0)
        self._constants = (low, high, *(np.where(is_scaled, value, 1).astype(np.float32) for value in (span, last)))

    @classmethod
    def fit(
        cls, samples: Samples, vocab_size: int = 256, order: Sequence[str] | None = None, clip_tokens: bool = False
    ) -> "RT1Tokenizer":
        has_column_per_name = order is None and not any(
            e.one_hot for e in ActionLayout(samples.space, one_hot=True).parts
        )
        names = samples.names if has_column_per_name else None
        return cls(samples.space, vocab_size, order, names=names, clip_tokens=clip_tokens)

    def _quantize(self, values: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        low, high, span, last = constants
        places = np.minimum(np.maximum(values, low), high, dtype=np.float32)
        places -= low
        places /= span
        places *= last
        return places

    def _settings(self) -> dict[str, Any]:
        return {"vocab_size": self.vocab_size, "clip_tokens": self.clip_tokens}


def _ordered(space: spaces.Space, order: Sequence[str]) -> spaces.Dict:
    if not isinstance(space, spaces.Dict):
        raise ConfigError(f"order goes with a Dict space, not {space}")
    if isinstance(order, str | set) or not len(order) or len(set(order)) != len(order):
        raise ConfigError(f"order must be a list of the space's keys, none of them twice, not {order!r}")
    for key in order:
        if key not in space.spaces:
            raise ConfigError(unknown("key in order", key, space.spaces))
    return spaces.Dict([(key, space[key]) for key in order])
