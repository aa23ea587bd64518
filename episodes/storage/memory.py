"""A cache bounded in bytes."""

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class RecentlyUsed(Generic[Value]):
    """Keeps the values used last: `limit` bytes of them, or `at_least` values where those are larger."""

    def __init__(self, limit: int, weigh: Callable[[Value], int], at_least: int = 1) -> None:
        self._limit, self._weigh, self._at_least = limit, weigh, at_least
        self.clear()
        _caches.add(self)

    def clear(self) -> None:
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def get(self, key: Hashable, load: Callable[[], Value]) -> Value:
        with self._lock:  # held while loading, so that two threads never load the same value
            if key not in self._values:
                self._values[key] = load()
                self._bytes += self._weigh(self._values[key])
            self._values.move_to_end(key)
            while self._bytes > self._limit and len(self._values) > self._at_least:
                self._bytes -= self._weigh(self._values.popitem(last=False)[1])
            return self._values[key]


_caches: weakref.WeakSet[RecentlyUsed] = weakref.WeakSet()


def _clear_all() -> None:
    for cache in _caches:
        cache.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_clear_all)  # a thread of the parent may have held a lock
