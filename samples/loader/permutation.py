"""A seeded shuffle that can be entered at any position, and takes no memory."""

from collections.abc import Sequence

import numpy as np

_ROUNDS = 4
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)  # multipliers that spread bits well
_MOST_STORED = 1 << 14


class Permutation:
    """A permutation of `range(size)`. A large one is a Feistel cipher, applied again until it lands within range."""

    def __init__(self, size: int, seed: Sequence[int]) -> None:
        random, self._size = np.random.default_rng(seed), size
        self._stored = random.permutation(size) if size <= _MOST_STORED else None  # a cipher of few bits is lopsided
        self._keys = random.integers(2**63, size=_ROUNDS, dtype=np.uint64)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        if self._stored is not None:
            return self._stored[positions]
        values = self._enciphered(positions.astype(np.uint64))
        outside = np.flatnonzero(values >= self._size)
        while len(outside):
            values[outside] = self._enciphered(values[outside])
            outside = outside[values[outside] >= self._size]
        return values.astype(np.int64)

    def _enciphered(self, values: np.ndarray) -> np.ndarray:
        bits = (self._size - 1).bit_length()
        high_bits, low_bits = bits // 2, bits - bits // 2
        high, low = values >> np.uint64(low_bits), values & np.uint64((1 << low_bits) - 1)
        for key in self._keys:
            noise = (low ^ key) * _ODD[0]
            noise = ((noise ^ (noise >> np.uint64(32))) * _ODD[1]) >> np.uint64(64 - high_bits)
            high, low, high_bits, low_bits = low, high ^ noise, low_bits, high_bits
        return (high << np.uint64(low_bits)) | low
