"""Tokenizers that give each joint one token a step."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces

from ...support.errors import ConfigError
from ..audit import RoundTrip
from ..layout import ActionLayout
from ..offsets import Offsets
from ..samples import Samples
from ..tokenizer import Tokenizer
from .blocks import BLOCK, fill_in_blocks

MOST_BINS = 65_536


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
    ) -> None:
        """Token `first_token + i` of joint `j` stands for `levels[j, i]`, if `i` is below `counts[j]`."""
        width, most = levels.shape
        self._levels = levels.astype(self._layout.dtype).ravel()
        self._covered = covered
        self._first = np.full(width, first_token)
        counts = np.full(width, most) if counts is None else counts
        self._last = self._first + counts - 1
        self._common_tokens = (first_token, int(self._last.min()))
        self._table_offset = np.arange(width) * most - first_token
        self.token_space = spaces.MultiDiscrete(counts, start=self._first)

    @abstractmethod
    def _quantize(self, values: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        """The tokens of finite `values`; a fraction is cut off later. The constants broadcast against the values."""

    def encode(self, action: Any, state: Any = None) -> np.ndarray:
        layout = self._layout
        if self.offsets:
            return self._encode([self._coded(layout.flatten(action), state)], itemgetter(0))
        return self._encode(layout.split(action), layout.join)

    def decode(self, tokens: Any, state: Any = None) -> Any:
        return self._layout.structure(self._decode(tokens, state), copy=False)

    def valid(self, tokens: Any) -> np.ndarray:
        array = np.asarray(tokens)
        if array.dtype.kind not in "iuf" or array.shape[-1:] != self._first.shape:
            return np.zeros(array.shape[:-1], bool)
        return np.asarray(self._allowed(array).all(axis=-1))

    def clipped(self, action: Any, state: Any = None) -> np.ndarray:
        return self._outside(self._coded(self._layout.flatten(action), state))

    def _outside(self, values: np.ndarray) -> np.ndarray:
        values, low, high = (array.astype(self._layout.dtype, copy=False) for array in (values, *self._covered))
        return (values < low) | (values > high)

    def _allowed(self, tokens: np.ndarray) -> np.ndarray:
        whole = tokens.dtype.kind != "f" or np.isfinite(tokens) & (tokens == np.rint(tokens))
        return whole & (self.clip_tokens | (tokens >= self._first) & (tokens <= self._last))

    def _coded(self, actions: np.ndarray, state: Any) -> np.ndarray:
        if self.offsets is None:
            return actions
        return actions.astype(self._layout.dtype, copy=False) - self.offsets.origin(state)

    def _encode(self, parts: list[np.ndarray], join: Callable[[list[np.ndarray]], np.ndarray]) -> np.ndarray:
        if parts[0].size <= BLOCK:
            return self._tokens_of(join(parts), self._constants).astype(np.int64, copy=False)
        tables = [part.reshape(-1, part.shape[-1]) for part in parts]
        tokens = fill_in_blocks(
            np.empty((len(tables[0]), self._layout.width), np.int64),
            lambda rows, constants: self._tokens_of(join([table[rows] for table in tables]), constants),
            self._constants,
        )
        return tokens.reshape(*parts[0].shape[:-1], -1)

    def _tokens_of(self, values: np.ndarray, constants: Sequence[np.ndarray]) -> np.ndarray:
        self._layout.require_finite(values)
        return self._quantize(values, *constants)

    def _decode(self, tokens: Any, state: Any) -> np.ndarray:
        array = np.asarray(tokens)
        if array.dtype.kind not in "iuf" or array.shape[-1:] != self._first.shape:
            raise ValueError(
                f"an action is {len(self._first)} whole-number tokens, not {array.dtype} of shape {array.shape}"
            )
        if array.size <= BLOCK:
            values = self._values_of(array, self._table_offset)
        else:
            table = array.reshape(-1, array.shape[-1])
            values = fill_in_blocks(
                np.empty(table.shape, self._levels.dtype),
                lambda rows, constants: self._values_of(table[rows], *constants),
                [self._table_offset],
            ).reshape(array.shape)
        return values if self.offsets is None else values + self.offsets.origin(state)

    def _values_of(self, tokens: np.ndarray, offset: np.ndarray) -> np.ndarray:
        least, most = self._common_tokens
        # For one action, Python is done before NumPy has started.
        ends = tokens.tolist() if tokens.ndim == 1 else (tokens.min(initial=least), tokens.max(initial=least))
        if tokens.dtype != np.int64 or min(ends) < least or max(ends) > most:
            self._require_allowed(tokens)
            tokens = tokens.clip(self._first, self._last).astype(np.int64)
        return self._levels.take(tokens + offset, mode="wrap")  # The fastest mode; nothing is left to wrap.

    def _require_allowed(self, tokens: np.ndarray) -> None:
        allowed = self._allowed(tokens)
        if not allowed.all():
            place = np.argwhere(~allowed)[0]
            joint = place[-1]
            raise ValueError(
                f"{tokens[tuple(place)]} is not a token of {self._layout.labels[joint]}, "
                f"whose tokens are the whole numbers from {self._first[joint]} to {self._last[joint]}"
            )

    def _round_trip(self, actions: np.ndarray, state: Any) -> RoundTrip:
        if self.offsets and state is not None:  # chunk after chunk, each from the state at its first step
            state = np.asarray(state)[np.arange(len(actions)) // self.offsets.chunk_length * self.offsets.chunk_length]
        values = self._coded(actions, state)
        tokens = self._encode([values], itemgetter(0))
        return RoundTrip(actions, self._decode(tokens, state), self._outside(values), tokens - self._first, tokens.size)


def fitted_offsets(samples: Samples, layout: ActionLayout, relative: Any, horizon: int | None) -> Offsets | None:
    """What the options `relative` and `horizon` of a binned kind stand for."""
    offsets = samples.offsets(layout, relative, horizon)
    if offsets is None and horizon is not None:
        raise ConfigError("horizon goes with relative=True, or with the kind fast; other tokens fit any horizon")
    return offsets
