"""Byte-level byte-pair encoding, in the form of Hugging Face's tokenizer.json."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...support.extras import require

# That form spells a byte as a visible character: as itself if it is one, else as the next free one from 256.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_LETTERS = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(256 + rank) for rank, byte in enumerate(_HIDDEN)}
_BYTES = {letter: byte for byte, letter in _LETTERS.items()}


class BytePairs:
    """A vocabulary that, unlike the library's, never drops a byte or patches up broken text in silence."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self._pieces = {token: _spelled(word) for word, token in spec["model"]["vocab"].items()}
        self.size = max(self._pieces) + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return BytePairs, (self.spec,)

    @cached_property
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
            return b"".join([self._pieces[token] for token in tokens]).decode()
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
