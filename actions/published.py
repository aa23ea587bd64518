"""The binned tokens of published models, id for id: RT-1's and OpenVLA's."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.arguments import flag, whole_number
from ..support.errors import ConfigError, listed, unknown
from .binned import MOST_BINS, BinnedTokenizer
from .layout import ActionLayout
from .samples import Samples

OPENVLA_STATISTICS = "dataset_statistics.json"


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
    if isinstance(order, str | set) or not isinstance(order, Sized) or not len(order) or len(set(order)) != len(order):
        raise ConfigError(f"order must be a list of the space's keys, none of them twice, not {order!r}")
    for key in order:
        if key not in space.spaces:
            raise ConfigError(unknown("key in order", key, space.spaces))
    return spaces.Dict([(key, space[key]) for key in order])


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


def openvla_statistics(fields: dict[str, Any], unnorm_key: str | None) -> dict[str, Any] | None:
    """One dataset's action statistics from a checkpoint's dataset_statistics.json or config.json, if it is either."""
    if _has_statistics(fields):
        return fields["action"]
    datasets = {name: entry for name, entry in fields.get("norm_stats", fields).items() if _has_statistics(entry)}
    if not datasets:
        return None
    if unnorm_key is None and len(datasets) > 1:
        raise ConfigError(f"it has statistics of several datasets; choose one with unnorm_key=: {listed(datasets)}")
    if unnorm_key is not None and unnorm_key not in datasets:
        raise ConfigError(unknown("unnorm_key", unnorm_key, datasets))
    return datasets[unnorm_key or next(iter(datasets))]["action"]


def _has_statistics(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("action"), dict)
