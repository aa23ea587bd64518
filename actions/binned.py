"""Tokenizers that give each joint one token a step."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.arguments import share, whole_number
from ..support.errors import ConfigError
from ..support.process import usable_cores
from .layout import ActionLayout
from .recoding import Recoding
from .samples import Samples
from .tokenizer import RoundTrip, Tokenizer, recoding_arguments, token_prefix

MOST_BINS = 65_536
BLOCK = 65_536  # Numbers handled at a time.
_BLOCKS_PER_THREAD = 8
_MOST_THREADS = 4  # Beyond this, memory sets the pace.


def fill_in_blocks(
    out: np.ndarray, compute: Callable[[slice, list[np.ndarray]], np.ndarray], constants: Sequence[np.ndarray]
) -> np.ndarray:
    """Set `out[rows] = compute(rows, constants)` for one block of rows after another. A constant is one row."""
    step = max(1, BLOCK // out.shape[1])
    # NumPy is several times faster on arrays of equal shape than when it broadcasts along short rows.
    tiles = [np.tile(constant, (step, 1)) for constant in constants]

    def fill(starts: np.ndarray) -> None:
        for start in starts.tolist():
            rows = slice(start, start + step)
            out[rows] = compute(rows, [tile[: len(out) - start] for tile in tiles])

    starts = np.arange(0, len(out), step)
    threads = min(usable_cores(), _MOST_THREADS, len(starts) // _BLOCKS_PER_THREAD)
    if threads < 2:
        fill(starts)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, np.array_split(starts, threads)))
    return out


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
        if self.recoding:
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

    def allowed_tokens(self, prefix: Any, steps: int = 1) -> np.ndarray:
        width, vocabulary = len(self._first), int(self._last.max()) + 1
        tokens = token_prefix(prefix, vocabulary, steps * width)
        joints = np.arange(tokens.shape[-1] + 1) % width
        first, last = self._first[joints], self._last[joints]
        is_sound = ((tokens >= first[:-1]) & (tokens <= last[:-1])).all(axis=-1, keepdims=True)
        allowed = np.zeros((*tokens.shape[:-1], vocabulary), bool)
        allowed[..., first[-1] : last[-1] + 1] = is_sound & (tokens.shape[-1] < steps * width)
        return allowed

    def _outside(self, values: np.ndarray) -> np.ndarray:
        values, low, high = (array.astype(self._layout.dtype, copy=False) for array in (values, *self._covered))
        return (values < low) | (values > high)

    def _allowed(self, tokens: np.ndarray) -> np.ndarray:
        whole = tokens.dtype.kind != "f" or np.isfinite(tokens) & (tokens == np.rint(tokens))
        return whole & (self.clip_tokens | (tokens >= self._first) & (tokens <= self._last))

    def _coded(self, actions: np.ndarray, state: Any) -> np.ndarray:
        if self.recoding is None:
            return actions
        return self.recoding.encode(actions.astype(self._layout.dtype, copy=False), state)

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
        return values if self.recoding is None else self.recoding.decode(values, state)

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


def fitted_recoding(samples: Samples, layout: ActionLayout, relative: Any, horizon: int | None) -> Recoding | None:
    """What the options `relative` and `horizon` of a binned kind stand for."""
    recoding = samples.recoding(layout, relative, horizon)
    if horizon is not None and not (recoding and recoding.offsets):
        raise ConfigError("horizon goes with relative=True, or with the kind fast; other tokens fit any horizon")
    return recoding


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
        recoding = fitted_recoding(samples, layout, relative, horizon)
        if recoding is None:
            low, high = layout.bounds()
        else:
            low, high = np.where(recoding.is_changed, samples.survey(layout, recoding)[1:], [layout.low, layout.high])
        low, high = layout.widened(low, high, share("room", room))
        return cls(samples.space, vocab_size, names=samples.names, low=low, high=high, **recoding_arguments(recoding))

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
