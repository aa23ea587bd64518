"""FAST: a chunk of actions as byte-pair tokens of its rounded cosine transform."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.arguments import as_path, flag, positive_number, whole_number
from ..support.errors import ConfigError, require
from ..support.files import PathLike
from ..support.json_files import read_json
from ..support.lazy import lazy_property
from .byte_pairs import BytePairs, TokenGrammar, train
from .layout import MAX_HORIZON, ActionLayout, padded_chunk
from .samples import Samples
from .tokenizer import RoundTrip, Tokenizer, recoding_arguments, token_prefix

FAST_CONFIG = "processor_config.json"
_MOST_TRAINED = 1_000_000  # Coefficients that the vocabulary is trained on.
_FARTHEST = 4  # No action that was fitted to is normalised to more than this.
# A coefficient is spelled as a character. These characters take two bytes in UTF-8, and these three.
_TWO_BYTES, _THREE_BYTES = range(0x80, 0x800), range(0x800, 0xD800)


class _ChunkTokens(spaces.MultiDiscrete):
    """Hardly any random row of tokens spells a chunk, so `sample` draws a chunk and encodes it."""

    def __init__(self, nvec: np.ndarray, draw: Callable[[np.random.Generator], np.ndarray]) -> None:
        super().__init__(nvec)
        self._draw = draw

    def sample(self, mask: Any = None, probability: Any = None) -> np.ndarray:
        return self._draw(self.np_random) if mask is None and probability is None else super().sample(mask, probability)


class FASTTokenizer(Tokenizer):
    """Codes `horizon` steps at once, in fewer tokens the smoother they are. `pad_token` fills up to a fixed length.

    Args:
        bpe: The contents of a tokenizer.json.
        scale: Coefficients are rounded to multiples of its inverse.
        min_token: The coefficient that character 0 stands for.
        q01, q99: What is normalised to -1 and 1. Without them, actions are normalised already.
        max_tokens: The fixed length. By default it is enough for any chunk.
        clip: Clamp coefficients that the vocabulary cannot spell, instead of refusing the chunk.
        offsets: The arguments of `Offsets`, for chunks that are coded less the state at their first step, and
            `rotations`, as a fit finds them.
    """

    kind = "fast"
    horizon: int

    def __init__(
        self,
        space: spaces.Space,
        horizon: int,
        *,
        bpe: dict[str, Any],
        scale: float,
        min_token: int,
        vocab_size: int,
        q01: Any = None,
        q99: Any = None,
        names: Sequence[str] | None = None,
        max_tokens: int | None = None,
        clip: bool = False,
        **offsets: Any,
    ) -> None:
        super().__init__(space, names, **offsets)
        layout = self._layout
        self.horizon = whole_number("horizon", horizon, 1, MAX_HORIZON)
        self.scale = positive_number("scale", scale)
        self.min_token = whole_number("min_token", min_token, -_THREE_BYTES[-1], _THREE_BYTES[-1])
        self.clip = flag("clip", clip)
        is_normalised = q01 is None and q99 is None
        self._range = None if is_normalised else (layout.per_joint("q01", q01), layout.per_joint("q99", q99))
        if self._range is not None and np.greater(*self._range).any():
            raise ConfigError(f"q01 is above q99 for {layout.named(np.greater(*self._range))}")
        self._bpe = BytePairs(bpe)
        self.vocab_size = self.pad_token = max(whole_number("vocab_size", vocab_size, most=2**31), self._bpe.size)
        characters = _TWO_BYTES if -self.min_token <= _middle(_TWO_BYTES) else _THREE_BYTES
        self._can_spell = self._bpe.can_spell(characters.stop)
        self._reach = np.flatnonzero(self._can_spell)[[0, -1]]
        enough = self.horizon * layout.width * len(chr(characters[-1]).encode())
        length = enough if max_tokens is None else whole_number("max_tokens", max_tokens, 1, 1000 * enough)
        self.token_space = _ChunkTokens(np.full(length, self.pad_token + 1), self._random_tokens)

    @classmethod
    def fit(
        cls,
        samples: Samples,
        vocab_size: int | None = None,
        horizon: int | None = None,
        scale: float | None = None,
        pretrained: PathLike | None = None,
        max_tokens: int | None = None,
        clip: bool = False,
        relative: Any = False,
    ) -> "FASTTokenizer":
        layout = ActionLayout(samples.space, samples.names)
        horizon = whole_number("horizon", _usual_horizon(samples) if horizon is None else horizon, 1, MAX_HORIZON)
        recoding = samples.recoding(layout, relative, horizon, are_chunks=True)
        q01, q99 = samples.percentiles(layout, recoding, _FARTHEST)
        if pretrained is None:
            chunks = _normalised(samples.chunks(layout, horizon, _MOST_TRAINED, recoding), q01, q99)
            vocabulary = _trained([chunks], 10 if scale is None else scale, 1024 if vocab_size is None else vocab_size)
        elif vocab_size is None and scale is None:
            vocabulary, _ = read_fast_folder(pretrained)
        else:
            raise ConfigError("a pretrained tokenizer has its own vocab_size and scale; leave them out")
        options = {"names": samples.names, "max_tokens": max_tokens, "clip": clip, **vocabulary}
        return cls(samples.space, horizon, q01=q01, q99=q99, **options, **recoding_arguments(recoding))

    def encode(self, action: Any, state: Any = None) -> np.ndarray:
        return self._tokens(self._coded(action, state))

    def _tokens(self, chunks: np.ndarray) -> np.ndarray:
        codes = self._codes(chunks, self.clip)[0].reshape(-1, *chunks.shape[-2:])
        tokens = np.full((len(codes), self.tokens_per_action), self.pad_token)
        for row, text in zip(tokens, _texts(codes), strict=True):
            ids = self._bpe.encode(text)
            if len(ids) > len(row):
                raise ValueError(f"a chunk takes {len(ids)} tokens, more than max_tokens={len(row)}")
            row[: len(ids)] = ids
        return tokens.reshape(*chunks.shape[:-2], self.tokens_per_action)

    def decode(self, tokens: Any, state: Any = None) -> Any:
        """Chunks from rows of tokens, each either padded as `encode` gives it or without any padding."""
        leading, rows = _rows(tokens)
        codes = np.array([self._read(row) for row in rows]).reshape(*leading, self.horizon, self._layout.width)
        return self._layout.structure(self._actions(codes, state))

    def valid(self, tokens: Any) -> np.ndarray:
        leading, rows = _rows(tokens)
        return np.array([self._is_readable(row) for row in rows], bool).reshape(leading)

    def clipped(self, action: Any, state: Any = None) -> np.ndarray:
        return self._codes(self._coded(action, state), clip=True)[1]

    def allowed_tokens(self, prefix: Any, steps: int = 1) -> np.ndarray:
        return self._grammar.allowed(token_prefix(prefix, self.pad_token + 1, self.tokens_per_action))

    @lazy_property
    def _grammar(self) -> TokenGrammar:
        characters = self.horizon * self._layout.width
        return TokenGrammar(self._bpe.pieces, self.pad_token, characters, self.tokens_per_action)

    @property
    def takes_normalized_actions(self) -> bool:
        """Whether it has no percentiles of its own, as a published tokenizer."""
        return self._range is None

    def _coded(self, action: Any, state: Any) -> np.ndarray:
        chunks = self._layout.flatten(action)
        if chunks.shape[-2:-1] != (self.horizon,):
            raise ValueError(f"FAST codes chunks of shape {(self.horizon, self._layout.width)}, not {chunks.shape}")
        self._layout.require_finite(chunks)
        return self.recoding.encode(chunks, state, are_chunks=True) if self.recoding else chunks

    def _random_tokens(self, rng: np.random.Generator) -> np.ndarray:
        """The tokens of holding one random action."""
        low, high = self._range or (-1, 1)
        action = rng.uniform(low, high, self._layout.width)
        return self._tokens(np.tile(action, (self.horizon, 1)))

    def _codes(self, chunks: np.ndarray, clip: bool) -> tuple[np.ndarray, np.ndarray]:
        """The characters' codes for (..., horizon, joints), and which actions were clipped."""
        constant = self._layout.low == self._layout.high
        constant &= ~self.recoding.is_changed if self.recoding else True
        held = np.where(constant, self._layout.low, chunks) if constant.any() else chunks
        values = held if self._range is None else _normalised(held, *self._range)
        exact = _coefficients(values, self.scale) - self.min_token
        codes = np.nan_to_num(exact).clip(*self._reach).astype(np.int64)
        clamped = codes != exact
        refused = ~self._can_spell[codes] | (clamped & (not clip))
        if refused.any():
            raise ValueError(
                f"the chunk is out of the tokenizer's range at {self._layout.named(refused)}; "
                "check the units and the normalisation, or make the tokenizer with clip=True"
            )
        return codes, clamped.any(axis=-2, keepdims=True) | (held != chunks)

    def _actions(self, codes: np.ndarray, state: Any) -> np.ndarray:
        coefficients = (codes.astype(float) + self.min_token) / self.scale
        values = require("scipy.fft", "fast").idct(coefficients, axis=-2, norm="ortho")
        if self._range is not None:
            q01, q99 = self._range
            values = (values + 1) / 2 * np.where(q99 > q01, q99 - q01 + 1e-6, 0) + q01
        return self.recoding.decode(values, state, are_chunks=True) if self.recoding else values

    def _read(self, row: np.ndarray) -> np.ndarray:
        if row.ndim != 1 or row.dtype.kind not in "iuf":
            raise ValueError(f"a chunk is a row of whole-number tokens, not {row!r:.80}")
        length = np.count_nonzero(row != self.pad_token)
        if length < len(row) != self.tokens_per_action:
            raise ValueError(f"a padded chunk is {self.tokens_per_action} tokens long, not {len(row)}")
        text = self._bpe.decode(row[:length].tolist())
        if len(text) != self.horizon * self._layout.width:
            raise ValueError(
                f"the tokens are of the wrong length: they spell {len(text)} coefficients, but {self.horizon} steps "
                f"of {self._layout.width} joints have {self.horizon * self._layout.width}"
            )
        return np.frombuffer(text.encode("utf-32-le"), "<u4")

    def _is_readable(self, row: np.ndarray) -> bool:
        try:
            self._read(row)
        except ValueError:
            return False
        return True

    def _round_trip(self, actions: np.ndarray, state: Any) -> RoundTrip:
        steps, width = actions.shape
        starts = np.arange(0, steps, self.horizon)
        chunks = padded_chunk(actions, starts, self.horizon)[0]
        origins = None if state is None else np.asarray(state)[starts]
        codes, clipped = self._codes(self._coded(self._layout.structure(chunks), origins), clip=True)
        decoded, clipped = (array.reshape(-1, width)[:steps] for array in (self._actions(codes, origins), clipped))
        return RoundTrip(actions, decoded, clipped, None, sum(len(self._bpe.encode(text)) for text in _texts(codes)))

    def _settings(self) -> dict[str, Any]:
        q01, q99 = (None, None) if self._range is None else (bound.tolist() for bound in self._range)
        return {
            "vocab_size": self.vocab_size,
            "horizon": self.horizon,
            "scale": self.scale,
            "min_token": self.min_token,
            "max_tokens": self.tokens_per_action,
            "clip": self.clip,
            "q01": q01,
            "q99": q99,
            "bpe": self._bpe.spec,
        }


def read_fast_folder(path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of FASTTokenizer that make up the vocabulary, and the whole config. None of its code is run."""
    folder = as_path("pretrained", path)
    config = read_json(folder / FAST_CONFIG)
    nested = folder / "bpe_tokenizer" / "tokenizer.json"
    bpe = read_json(nested if nested.exists() else folder / "tokenizer.json")
    return {"bpe": bpe, **{key: config.get(key) for key in ("scale", "min_token", "vocab_size")}}, config


def _normalised(chunks: np.ndarray, q01: np.ndarray, q99: np.ndarray) -> np.ndarray:
    return (chunks - q01) / (q99 - q01 + 1e-6) * 2 - 1


def _coefficients(chunks: np.ndarray, scale: float) -> np.ndarray:
    return np.rint(require("scipy.fft", "fast").dct(chunks, axis=-2, norm="ortho") * scale)


def _texts(codes: np.ndarray) -> list[str]:
    """Each chunk as text: all joints' lowest frequency first."""
    return [chunk.tobytes().decode("utf-32-le") for chunk in codes.astype("<u4")]


def _rows(tokens: Any) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The leading shape and the rows of an array, or of a list of rows that differ in length."""
    if isinstance(tokens, list | tuple) and tokens and np.ndim(tokens[0]) == 1:
        return (len(tokens),), [np.asarray(row) for row in tokens]
    array = np.asarray(tokens)
    return array.shape[:-1], [array[index] for index in np.ndindex(array.shape[:-1])]


def with_one_vocabulary(tokenizers: Sequence[FASTTokenizer], chunks: Sequence[tuple[Any, Any]]) -> list[FASTTokenizer]:
    """These fitted tokenizers with one vocabulary and one length. `chunks` has each one's actions and states."""
    first, coded = tokenizers[0], [each._coded(*own) for each, own in zip(tokenizers, chunks, strict=True)]
    normalised = [_normalised(own, *each._range) for each, own in zip(tokenizers, coded, strict=True) if each._range]
    shared = _trained(normalised, first.scale, first.vocab_size)
    shared["max_tokens"] = max(each.tokens_per_action for each in tokenizers)
    return [
        FASTTokenizer(
            each.action_space, names=each.names, **each._settings() | shared, **recoding_arguments(each.recoding)
        )
        for each in tokenizers
    ]


def _trained(sources: Sequence[np.ndarray], scale: float, vocab_size: int) -> dict[str, Any]:
    """A vocabulary for normalised chunks. Each source has an array of them, of its own width."""
    horizon = sources[0].shape[1]
    # There is room for twice the farthest action, and for every coefficient on the way, seen in training or not.
    reach = 2 * _FARTHEST * positive_number("scale", scale) * math.sqrt(horizon)
    characters = _TWO_BYTES if reach < len(_TWO_BYTES) / 2 else _THREE_BYTES
    if reach > len(characters) / 2:
        raise ConfigError(f"scale={scale} is too fine for chunks of {horizon} steps; use a binned kind")
    alphabet = sorted(set("".join(map(chr, characters)).encode()))
    vocab_size = whole_number("vocab_size", vocab_size, len(alphabet), 65_535)
    codes = [_coefficients(chunks, scale) + _middle(characters) for chunks in sources]
    bpe = train(
        [text for each in codes for text in _texts(each.clip(characters[0], characters[-1]))], alphabet, vocab_size
    )
    return {"bpe": bpe, "scale": scale, "min_token": -_middle(characters), "vocab_size": vocab_size}


def _middle(characters: range) -> int:
    return characters[len(characters) // 2]


def _usual_horizon(samples: Samples) -> int:
    """The length of data that comes in chunks; else a second, or 25 steps, but no more than the longest episode."""
    longest = int(max(samples.lengths))
    if samples.dataset is None and len(samples.lengths) > 1 and min(samples.lengths) == longest <= 100:
        return longest
    fps = samples.dataset.fps if samples.dataset is not None else None
    return min(math.ceil(round(fps or 25, 1)), longest)
