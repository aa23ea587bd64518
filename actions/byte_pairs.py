"""FAST's byte-pair vocabulary: spelling text in it, training it, and which of its tokens may come next."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..support.errors import require
from ..support.lazy import lazy_property

# A tokenizer.json spells a byte as a visible character: as itself if it is one, else as the next free one from 256.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_LETTERS = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(256 + rank) for rank, byte in enumerate(_HIDDEN)}
_BYTES = {letter: byte for byte, letter in _LETTERS.items()}


class BytePairs:
    """A vocabulary that, unlike the library's, never drops a byte or patches up broken text in silence."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.pieces = {token: _spelled(word) for word, token in spec["model"]["vocab"].items()}
        self.size = max(self.pieces) + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return BytePairs, (self.spec,)

    @lazy_property
    def _encoder(self) -> Any:
        # Entries that spell no byte are never given, and make the library's ids vary from run to run since its 1.0.
        vocab = {word: token for word, token in self.spec["model"]["vocab"].items() if _BYTES.keys() >= set(word)}
        spec = {**self.spec, "model": {**self.spec["model"], "vocab": vocab}, "padding": None, "truncation": None}
        tokenizer = require("tokenizers", "fast").Tokenizer.from_str(json.dumps(spec))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # A step of its own since 1.0.

    def can_spell(self, count: int) -> np.ndarray:
        """For each of the first `count` characters, whether the vocabulary has all its bytes."""
        known = {byte for byte, letter in _LETTERS.items() if letter in self.spec["model"]["vocab"]}
        return np.array([known.issuperset(chr(code).encode()) for code in range(count)])

    def encode(self, text: str) -> list[int]:
        return self._encoder.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Iterable[int]) -> str:
        try:
            return b"".join([self.pieces[token] for token in tokens]).decode()
        except KeyError as error:
            raise ValueError(f"{error} is not a token of this vocabulary") from None
        except UnicodeDecodeError:
            raise ValueError("the tokens break off in the middle of a coefficient") from None


def train(texts: Sequence[str], alphabet: Sequence[int], vocab_size: int) -> dict[str, Any]:
    """Start from the bytes of `alphabet` and merge the commonest pair, until the vocabulary is full or none repeats.

    The library has no trainer since its version 1.0.
    """
    words = [_LETTERS[byte] for byte in alphabet]
    vocab = {word: token for token, word in enumerate(words)}
    boundary = vocab_size  # Parts the texts. It takes the place of byte 255, which UTF-8 never uses.
    token_of_byte = np.full(256, boundary, np.min_scalar_type((boundary + 1) ** 2 + 2**16))
    token_of_byte[list(alphabet)] = range(len(alphabet))
    tokens = token_of_byte[np.frombuffer(b"\xff".join(text.encode() for text in texts), np.uint8)]
    merges = []
    while len(words) < vocab_size:
        pairs = tokens[:-1] * (boundary + 1) + tokens[1:]
        inside = tokens != boundary
        distinct, counts = np.unique(pairs[inside[:-1] & inside[1:]], return_counts=True)
        if counts.max(initial=0) < 2:
            break
        best = distinct[counts.argmax()]
        left, right = (words[token] for token in divmod(int(best), boundary + 1))
        merges.append([left, right])
        if left + right not in vocab:
            vocab[left + right] = len(words)
            words.append(left + right)
        places = _not_overlapping(np.flatnonzero(pairs == best))
        tokens[places] = vocab[left + right]
        tokens = np.delete(tokens, places + 1)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    model = {"type": "BPE", "vocab": vocab, "merges": merges}
    return {"version": "1.0", "added_tokens": [], "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}


def _not_overlapping(places: np.ndarray) -> np.ndarray:
    """Every other place of each run of neighbours, as in a row of equal tokens."""
    run_starts = np.maximum.accumulate(np.where(np.diff(places, prepend=-2) > 1, places, 0))
    return places[(places - run_starts) % 2 == 0]


def _spelled(word: str) -> bytes:
    # FAST's own training also puts characters into the vocabulary that spell no byte. They stand for themselves.
    return bytes(_BYTES[letter] for letter in word) if _BYTES.keys() >= set(word) else word.encode()


# The states of reading UTF-8. Those between the first and the last two are inside a character.
_BETWEEN, _PADDING, _BROKEN = 0, 8, 9
_UTF_8 = [  # from a state, the bytes from first to last lead to a state
    (0, 0x00, 0x7F, 0),
    (0, 0xC2, 0xDF, 1),
    (0, 0xE1, 0xEF, 2),
    (0, 0xF1, 0xF3, 3),
    *((0, lead, lead, state) for lead, state in ((0xE0, 4), (0xED, 5), (0xF0, 6), (0xF4, 7))),
    *((state, 0x80, 0xBF, state - 1) for state in (1, 2, 3)),
    (4, 0xA0, 0xBF, 1),
    (5, 0x80, 0x9F, 1),
    (6, 0x90, 0xBF, 2),
    (7, 0x80, 0x8F, 2),
]


class TokenGrammar:
    """The rows of `length` tokens that spell just so many `characters` of UTF-8, and then hold only padding."""

    def __init__(self, pieces: Mapping[int, bytes], pad_token: int, characters: int, length: int) -> None:
        self._characters, self._length = characters, length
        after_byte = np.full((_BROKEN + 1, 256), _BROKEN)
        for state, first, last, after in _UTF_8:
            after_byte[state, first : last + 1] = after
        self._after = np.full((pad_token + 1, _BROKEN + 1), _BROKEN, np.int8)  # by token, and the state before it
        self._begun = np.zeros(pad_token + 1, np.int32)  # the characters that begin in each token
        for token, piece in pieces.items():
            self._after[token] = reduce(lambda states, byte: after_byte[states, byte], piece, np.arange(_BROKEN + 1))
            self._after[token, _PADDING] = _BROKEN
            self._begun[token] = sum(not 0x80 <= byte <= 0xBF for byte in piece)
        self._after[pad_token, [_BETWEEN, _PADDING]] = _PADDING
        # Most tokens end in one state whatever came before. For the others, this is -1.
        ends = np.where(self._after == _BROKEN, self._after.min(axis=1, keepdims=True), self._after)
        self._end = np.where(np.ptp(ends, axis=1) == 0, ends[:, 0], -1).astype(np.int8)
        # Tokens that act alike are looked at together.
        classes, class_of = np.unique(np.c_[self._begun, self._after], axis=0, return_inverse=True)
        self._class_of, self._class_begun, self._class_after = class_of.ravel(), classes[:, 0], classes[:, 1:].T
        self._fewest = self._fewest_tokens()

    def allowed(self, prefix: np.ndarray) -> np.ndarray:
        """(..., vocabulary): the tokens after which a row can still be finished within its length."""
        rows = prefix.reshape(math.prod(prefix.shape[:-1]), prefix.shape[-1])
        left = self._characters - self._begun.take(rows).sum(axis=1, keepdims=True) - self._class_begun
        needed = self._fewest[self._class_after[self._states(rows)], left.clip(-1)]
        allowed = (needed < self._length - rows.shape[1]).take(self._class_of, axis=1)
        return allowed.reshape(*prefix.shape[:-1], len(self._class_of))

    def _states(self, rows: np.ndarray) -> np.ndarray:
        """The state after each row. Each token's own is guessed from the token, and then all are checked at once."""
        if not rows.shape[1]:
            return np.full(len(rows), _BETWEEN)
        states = np.full((len(rows), rows.shape[1] + 1), _BETWEEN, np.int8)
        states[:, 1:] = self._end.take(rows)
        row, place = np.divmod(np.flatnonzero(states < 0), states.shape[1])
        for _ in range(3):  # a character has at most three more bytes
            states[row, place] = self._after[rows[row, place - 1], states[row, place - 1]]
        is_sound = (self._after.take(rows * (_BROKEN + 1) + states[:, :-1]) == states[:, 1:]).all(axis=1)
        return np.where(is_sound, states[:, -1], _BROKEN)

    def _fewest_tokens(self) -> np.ndarray:
        """By state and by the characters still to begin, the fewest tokens that finish a row. The last is for -1."""
        fewest = np.full((_BROKEN + 1, self._characters + 2), self._length + 1)
        fewest[[_BETWEEN, _PADDING], 0] = 0
        for left in range(self._characters + 1):
            then_left = (left - self._class_begun).clip(-1)
            for _ in range(4):  # up to three tokens only carry a character on
                by_one_more = 1 + fewest[self._class_after, then_left].min(axis=1)
                fewest[:, left] = np.minimum(fewest[:, left], by_one_more)
        return fewest
