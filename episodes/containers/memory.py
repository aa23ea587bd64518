"""A cache bounded in bytes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from ...support.process import ForkSafeLock

Value = TypeVar("Value")


class RecentlyUsed(Generic[Value]):
    """Keeps the values used last: `limit` bytes of them, or `at_least` values where those are larger."""

    def __init__(self, limit: int, weigh: Callable[[Value], int], at_least: int = 1) -> None:
        self._limit, self._weigh, self._at_least = limit, weigh, at_least
        self._values: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._bytes = 0
        self._lock = ForkSafeLock()
        self._loading: WeakValueDictionary[Hashable, ForkSafeLock] = WeakValueDictionary()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def get(self, key: Hashable, load: Callable[[], Value]) -> Value:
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
            with self._lock:
                self._values[key] = value, self._weigh(value)
                self._bytes += self._values[key][1]
                while self._bytes > self._limit and len(self._values) > self._at_least:
                    self._bytes -= self._values.popitem(last=False)[1][1]
            return value

    def _find(self, key: Hashable) -> tuple[Value, int] | None:
        if key in self._values:
            self._values.move_to_end(key)
        return self._values.get(key)
