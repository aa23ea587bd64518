"""Tokenizers that give each joint one token a step."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.errors import ConfigError
from .audit import RoundTrip
from .layout import Layout
from .samples import Samples, offsets
from .tokenizer import Tokenizer

MOST_BINS = 65_536
# Numbers handled at a time: few enough that every pass over them stays in the processor's cache.
_BLOCK = 32_768


class BinnedTokenizer(Tokenizer):
    """Decodes by a table of values, one row a joint. A subclass makes the table and says which token a value gets."""

    clip_tokens = False
    _constants: tuple[np.ndarray, ...]  # Arguments of `_quantize`, each with one value a joint.

    def _set_bins(
        self,
        levels: np.ndarray,
        covered: tuple[np.ndarray, np.ndarray],
        counts: np.ndarray | None = None,
        first_token: int = 0,
        relative_joints: Sequence[bool] | None = None,
    ) -> None:
        """Token `first_token + i` of joint `j` stands for `levels[j, i]`, if `i` is below `counts[j]`."""
        width, most = levels.shape
        self._levels = levels.astype(self._layout.dtype).ravel()
        self._covered = covered
        self._first = np.full(width, first_token)
        self._counts = np.full(width, most, np.uint64) if counts is None else counts.astype(np.uint64)
        self._row_starts = np.arange(width) * most
        self.token_space = spaces.MultiDiscrete(self._counts, start=self._first)
        self.relative = relative_joints is not None
        self._relative = (
            None if relative_joints is None else per_joint(self._layout, "relative_joints", relative_joints, bool)
        )

    @abstractmethod
    def _quantize(self, values: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        """The tokens of finite `values`; a fraction is cut off later. The constants broadcast against the values."""

    def encode(self, action: Any, state: Any = None) -> np.ndarray:
        return self._encode(self._coded(self._layout.flatten(action), state))

    def decode(self, tokens: Any, state: Any = None) -> Any:
        return self._layout.structure(self._decode(tokens, state))

    def valid(self, tokens: Any) -> np.ndarray:
        array = np.asarray(tokens)
        if array.dtype.kind not in "iuf" or array.shape[-1:] != self._first.shape:
            return np.zeros(array.shape[:-1], bool)
        return np.asarray(self._allowed(array).all(axis=-1))

    def _allowed(self, tokens: np.ndarray) -> np.ndarray:
        whole = np.isfinite(tokens) & (tokens == np.rint(tokens))
        return whole & (self.clip_tokens | (tokens >= self._first) & (tokens < self._first + self.token_space.nvec))

    def _coded(self, actions: np.ndarray, state: Any) -> np.ndarray:
        if self._relative is None:
            return actions
        return actions.astype(self._layout.dtype, copy=False) - offsets(self._layout, state, self._relative)

    def _encode(self, values: np.ndarray) -> np.ndarray:
        if values.size <= _BLOCK:
            self._layout.require_finite(values)
            return self._quantize(values, *self._constants).astype(np.int64, copy=False)
        rows = values.reshape(-1, self._layout.width)
        tokens = np.empty(rows.shape, np.int64)
        step = max(1, _BLOCK // self._layout.width)
        # NumPy is several times faster on arrays of equal shape than when it broadcasts along short rows.
        tiled = [np.tile(constant, (step, 1)) for constant in self._constants]
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            self._layout.require_finite(block)
            tokens[start : start + step] = self._quantize(block, *(tile[: len(block)] for tile in tiled))
        return tokens.reshape(values.shape)

    def _decode(self, tokens: Any, state: Any) -> np.ndarray:
        array = np.asarray(tokens)
        if array.dtype.kind not in "iuf" or array.shape[-1:] != self._first.shape:
            raise ValueError(
                f"an action is {len(self._first)} whole-number tokens, not {array.dtype} of shape {array.shape}"
            )
        if array.dtype.kind != "i":
            self._require_allowed(array)
            array = array.astype(np.int64)
        bins = array - self._first
        if self.clip_tokens:
            bins = bins.clip(0, self.token_space.nvec - 1)
        elif np.count_nonzero(bins.view(np.uint64) >= self._counts):  # Unsigned, a negative number is huge.
            self._require_allowed(array)
        bins += self._row_starts
        values = self._levels.take(bins)
        return values if self._relative is None else values + offsets(self._layout, state, self._relative)

    def _require_allowed(self, tokens: np.ndarray) -> None:
        for place in np.argwhere(~self._allowed(tokens))[:1]:
            joint = place[-1]
            first, last = self._first[joint], self._first[joint] + self.token_space.nvec[joint] - 1
            raise ValueError(
                f"{tokens[tuple(place)]} is not a token of {self._layout.labels[joint]}, "
                f"whose tokens are the whole numbers from {first} to {last}"
            )

    def _round_trip(self, actions: np.ndarray, state: Any) -> RoundTrip:
        values = self._coded(actions, state)
        tokens = self._encode(values)
        values, low, high = (array.astype(self._layout.dtype, copy=False) for array in (values, *self._covered))
        clipped = (values < low) | (values > high)
        return RoundTrip(actions, self._decode(tokens, state), clipped, tokens - self._first, tokens.size)


def per_joint(layout: Layout, name: str, values: Any, dtype: Any = float) -> np.ndarray:
    """An argument that holds one finite number, or one flag, for each joint."""
    array = np.asarray(values)
    is_numbers = array.shape == (layout.width,) and array.dtype.kind in "fiub" and np.isfinite(array).all()
    if not is_numbers or (dtype is bool and not np.isin(array, (0, 1)).all()):
        wanted = "true or false" if dtype is bool else "a finite number"
        raise ConfigError(f"{name} must hold {wanted} for each of the {layout.width} joints, not {values!r:.200}")
    return array.astype(dtype)


def relative_joints(samples: Samples, relative: bool) -> np.ndarray | None:
    """The joints to code less the state. Constant and whole-numbered ones are left out, so that they stay exact."""
    if not isinstance(relative, bool | np.bool_):
        raise ConfigError(f"relative must be True or False, not {relative!r}")
    layout = Layout(samples.space)
    return (layout.low < layout.high) & ~layout.whole if relative else None
