"""How many cores this process may keep busy."""

import os

_share: int | None = None


def usable_cores() -> int:
    """The cores that this process may run on, or its share of them in a worker."""
    if _share is not None:
        return _share
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def limit_cores(count: int) -> None:
    """Give this process `count` cores. A worker calls it first, so that its thread pools leave room for the others."""
    global _share
    _share = max(1, count)
