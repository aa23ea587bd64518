"""Scaling numbers to about ±1, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..support.errors import ConfigError

NORMALIZATIONS = ("mean_std", "min_max", "quantile")
_FARTHEST = 20  # half-spans. Percentiles that leave values farther out than this say nothing of a joint's moves.
_NOISE = 1e-7  # a spread below this share of the value is rounding


@dataclass(frozen=True, eq=False)
class Normalizer:
    """`(value - centre) / scale`. It never clips, so it can always be undone."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, method: str, statistics: Mapping[str, np.ndarray], skipped: Any = False) -> "Normalizer":
        """From statistics as `Dataset.stats` has them. A constant becomes 0, and `skipped` values stay as they are."""
        low, high = statistics["min"], statistics["max"]
        centre, scale = (low + high) / 2, (high - low) / 2
        if method == "mean_std":
            centre, scale = np.where(low == high, low, statistics["mean"]), statistics["std"]
        elif method == "quantile":
            middle, half_span = (statistics["q01"] + statistics["q99"]) / 2, (statistics["q99"] - statistics["q01"]) / 2
            is_telling = np.maximum(high - middle, middle - low) <= _FARTHEST * half_span
            centre, scale = np.where(is_telling, middle, centre), np.where(is_telling, half_span, scale)
        is_constant = scale <= _NOISE * np.abs(centre) + 1e-12
        return cls(np.where(skipped, 0.0, centre), np.where(is_constant | skipped, 1.0, scale))

    def apply(self, values: Any) -> np.ndarray:
        return np.asarray((values - self.centre) / self.scale, np.float32)

    def undo(self, values: Any) -> np.ndarray:
        return values * self.scale + self.centre

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any], shape: tuple[int, ...]) -> "Normalizer":
        centre, scale = np.array(fields["centre"], float), np.array(fields["scale"], float)
        if not (centre.shape == scale.shape == shape and np.isfinite([centre, scale]).all() and (scale > 0).all()):
            raise ConfigError(f"a normalizer needs a finite centre and a positive scale, both of shape {shape}")
        return cls(centre, scale)
