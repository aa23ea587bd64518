"""The one budget for what containers keep decoded between reads.

A Zarr chunk, a Parquet row group or a gzip block holds many frames and decodes only whole, so the last ones used are
kept. So are the tables that say where frames lie. All readers in a process share them, and keys hold fingerprints.
"""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ...support.process import ForkSafeLock

BUDGET_BYTES = 160 << 20

Value = TypeVar("Value")


class RecentlyUsed:
    """Keeps the values used last: `limit()` bytes of them, or `at_least` values where those are larger."""

    def __init__(self, limit: Callable[[], float], at_least: int = 1) -> None:
        self._limit, self._at_least = limit, at_least
        self._values: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.nbytes = 0
        self._lock = ForkSafeLock()
        self._loading: weakref.WeakValueDictionary[Hashable, ForkSafeLock] = weakref.WeakValueDictionary()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def get(self, key: Hashable, load: Callable[[], Value], weigh: Callable[[Value], int]) -> Value:
        """Threads load different values side by side, and never the same one twice."""
        with self._lock:
            if known := self._find(key):
                return known[0]
            loading = self._loading.setdefault(key, ForkSafeLock())
        with loading:
            with self._lock:
                if known := self._find(key):
                    return known[0]
            value = load()
            size, limit = weigh(value), self._limit()
            with self._lock:
                self._values[key] = value, size
                self.nbytes += size
                while self.nbytes > limit and len(self._values) > self._at_least:
                    self.nbytes -= self._values.popitem(last=False)[1][1]
            return value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
            self.nbytes = 0

    def _find(self, key: Hashable) -> tuple[Any, int] | None:
        if key in self._values:
            self._values.move_to_end(key)
        return self._values.get(key)


class Allowance:
    """What a reader with a memory limit of its own grants. While any are open, the budget is at most their sum."""

    def __init__(self, nbytes: float) -> None:
        self.nbytes = nbytes
        _allowances[id(self)] = self

    def close(self) -> None:
        """The last one to close also frees the chunks."""
        if _allowances.pop(id(self), None) and not _allowances:
            chunks.clear()


_allowances: "weakref.WeakValueDictionary[int, Allowance]" = weakref.WeakValueDictionary()


def budget() -> float:
    """The bytes that `chunks` and `tables` may take together."""
    granted = [allowance.nbytes for reference in _allowances.valuerefs() if (allowance := reference())]
    return min(sum(granted), BUDGET_BYTES) if granted else BUDGET_BYTES


# They have a part each, or a stream of chunks would push out the tables, which cost more to make again.
chunks = RecentlyUsed(lambda: 0.8 * budget(), at_least=4)  # one for each camera, whatever their size
tables = RecentlyUsed(lambda: 0.2 * budget(), at_least=4)
