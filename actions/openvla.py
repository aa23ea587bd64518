"""OpenVLA's action tokens, id for id."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.arguments import flag, whole_number
from ..support.errors import ConfigError
from .binned import MOST_BINS, BinnedTokenizer
from .layout import ActionLayout
from .samples import Samples


class OpenVLATokenizer(BinnedTokenizer):
    """Normalises each joint from q01..q99 to -1..1, bins it, and counts the bin down from the vocabulary's end.

    Args:
        space: Its bounds stand in for `q01` and `q99`. A joint bounded by -1 and 1 is then normalised already.
        vocab_size: The language model's, without its padding.
        mask: False for joints that are binned as they are, such as grippers. By default all are normalised.
        clip_tokens: Decode an id that is no action as the nearest one that is, as OpenVLA does, instead of refusing it.
    """

    kind = "openvla"

    def __init__(
        self,
        space: spaces.Space,
        bins: int = 256,
        vocab_size: int = 32000,
        *,
        q01: Any = None,
        q99: Any = None,
        mask: Any = None,
        names: Sequence[str] | None = None,
        clip_tokens: bool = False,
    ) -> None:
        super().__init__(space, names)
        layout = self._layout
        self.bins = whole_number("bins", bins, 2, MOST_BINS)
        self.vocab_size = whole_number("vocab_size", vocab_size, self.bins, 2**31)
        self.clip_tokens = flag("clip_tokens", clip_tokens)
        self.q01 = layout.bounds()[0] if q01 is None else layout.per_joint("q01", q01)
        self.q99 = layout.bounds()[1] if q99 is None else layout.per_joint("q99", q99)
        self.mask = np.ones(layout.width, bool) if mask is None else layout.per_joint("mask", mask, bool)
        if (self.q01 > self.q99).any():
            raise ConfigError(f"q01 is above q99 for {layout.named(self.q01 > self.q99)}")
        if q01 is None and q99 is None:
            self.mask &= (self.q01 != -1) | (self.q99 != 1)

        edges = np.linspace(-1, 1, self.bins)
        centres = (edges[:-1] + edges[1:]) / 2
        centres = np.r_[centres, centres[-1]][::-1]  # The top edge has an id of its own, and ids run backwards.
        restored = 0.5 * (centres + 1) * (self.q99 - self.q01)[:, None] + self.q01[:, None]
        covered = np.where(self.mask, self.q01, -1), np.where(self.mask, self.q99, 1)
        self._set_bins(
            np.where(self.mask[:, None], restored, centres), covered, first_token=self.vocab_size - self.bins
        )

        self._edges = edges
        self._inner_edges = edges[1:].copy()
        self._ids = self.vocab_size - 1 - np.arange(self.bins)
        # Every joint goes through (x - origin) / half_span - shift. That leaves a masked one as it is, and an unused
        # one 0. Halving the span instead of doubling the value rounds the same.
        unused = layout.low == layout.high
        origin = np.where(self.mask, self.q01, 0)
        half_span = np.where(unused, np.inf, np.where(self.mask, (self.q99 - self.q01 + 1e-8) / 2, 1))
        constants = (origin, half_span, self.mask & ~unused) if (self.mask | unused).any() else ()
        self._constants = tuple(array.astype(layout.dtype) for array in constants)

    @classmethod
    def fit(
        cls, samples: Samples, vocab_size: int = 32000, bins: int = 256, mask: Any = None, clip_tokens: bool = False
    ) -> "OpenVLATokenizer":
        layout = ActionLayout(samples.space, samples.names)
        q01, q99 = samples.percentiles(layout) if samples.lengths else (None, None)
        return cls(
            samples.space, bins, vocab_size, q01=q01, q99=q99, mask=mask, names=samples.names, clip_tokens=clip_tokens
        )

    @classmethod
    def from_statistics(cls, statistics: Mapping[str, Any], **options: Any) -> "OpenVLATokenizer":
        """From the `action` entry of a dataset's statistics: `q01`, `q99` and, if there, `min`, `max` and `mask`."""
        q01, q99 = statistics["q01"], statistics["q99"]
        if "min" in statistics:
            low, high = (np.array(statistics[key], np.float32) for key in ("min", "max"))
            space = spaces.Box(low, high)
        else:
            space = spaces.Box(-np.inf, np.inf, np.shape(q01))
        return cls(space, **{"q01": q01, "q99": q99, "mask": statistics.get("mask"), **options})

    def _quantize(self, values: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        if constants:
            origin, half_span, shift = constants
            values = np.subtract(values, origin, dtype=origin.dtype)
            values /= half_span
            values -= shift
        if values.size < 256:
            return self._ids.take(self._inner_edges.searchsorted(values, "right"))
        # Many times faster than a search: find the nearest edge by arithmetic, and see which side of it the value is.
        values = values.astype(np.result_type(values, np.float32), copy=False).clip(-1, 1)
        nearest = (values * ((self.bins - 1) / 2) + self.bins / 2).astype(np.intp)
        nearest += values >= self._edges.take(nearest)
        return np.subtract(self.vocab_size, nearest, out=nearest)

    def _settings(self) -> dict[str, Any]:
        arrays = {"q01": self.q01.tolist(), "q99": self.q99.tolist(), "mask": self.mask.tolist()}
        return {"bins": self.bins, "vocab_size": self.vocab_size, **arrays, "clip_tokens": self.clip_tokens}
