"""A lock that survives a fork."""

import os
import threading
from weakref import WeakSet

_locks: "WeakSet[ForkSafeLock]" = WeakSet()


class ForkSafeLock:
    """A lock that is free in a forked child, where the thread that held it does not exist. It pickles as a new one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _locks.add(self)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ForkSafeLock, ()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()


def _free_all() -> None:
    for lock in _locks:
        lock._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
