"""Reading one column, or the instructions, of many episodes at once."""

import math
from functools import lru_cache, partial

import numpy as np

from .index import Index
from .packing import FIRST_COLUMN, INSTRUCTIONS, directory_entries, json_at, release_pages


class StoredColumn:
    """A column as stored, for the episodes in `rows`, each counted from its step in `starts`."""

    def __init__(self, index: Index, rows: np.ndarray, starts: np.ndarray, name: str) -> None:
        self._numbers, found = index.checked(rows)
        keys, self._variants = np.unique(found["variant"], return_inverse=True)
        columns = [index.variants[key].columns for key in keys.tolist()]
        self._shape = tuple(columns[0][name][1])
        self._dtypes = [np.dtype(each[name][0]) for each in columns]
        self._is_uniform = len(set(self._dtypes)) == 1
        sizes = [math.prod(self._shape) * dtype.itemsize for dtype in self._dtypes]
        positions = np.array([FIRST_COLUMN + list(each).index(name) for each in columns])
        offsets = directory_entries(self._numbers, found, positions[self._variants])
        self._strides = np.where(offsets < 0, 0, np.array(sizes)[self._variants])
        self._firsts = found["chunk"] + np.where(offsets < 0, ~offsets, offsets) + starts * self._strides
        # Each of these has an item at every byte, so that one index gathers rows wherever they lie.
        self._items = [np.ndarray(len(self._numbers) - size + 1, f"V{size}", self._numbers, 0, (1,)) for size in sizes]

    def at(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A new array of these steps' values."""
        addresses = self._firsts[episodes] + self._strides[episodes] * steps
        if self._is_uniform:
            return self._read(0, addresses)
        values = np.empty(addresses.shape + self._shape, np.result_type(*self._dtypes))
        variants = np.broadcast_to(self._variants[episodes], addresses.shape)
        for variant in range(len(self._dtypes)):
            values[variants == variant] = self._read(variant, addresses[variants == variant])
        return values

    def release(self) -> None:
        release_pages(self._numbers)

    def _read(self, variant: int, addresses: np.ndarray) -> np.ndarray:
        if 0 in self._shape:
            return np.empty(addresses.shape + self._shape, self._dtypes[variant])
        items = self._items[variant][addresses.ravel()]
        return items.view(self._dtypes[variant]).reshape(addresses.shape + self._shape)


class StoredInstructions:
    """The instructions of the episodes in `rows`."""

    def __init__(self, index: Index, rows: np.ndarray) -> None:
        numbers, found = index.checked(rows)
        self._addresses = found["chunk"] + directory_entries(numbers, found, INSTRUCTIONS)
        self._texts_at = lru_cache(maxsize=1 << 17)(partial(json_at, numbers))

    def at(self, episodes: np.ndarray, steps: np.ndarray) -> list[str]:
        texts = map(self._texts_at, self._addresses[episodes].tolist())
        return [
            instruction_at(first, later, step) if later else first
            for (first, _, later), step in zip(texts, steps.tolist(), strict=True)
        ]


def instruction_at(first: str, later: list[tuple[int, str]], step: int) -> str:
    """The instruction in force at a step."""
    return next((text for start, text in reversed(later) if start <= step), first)
