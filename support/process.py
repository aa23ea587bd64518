"""How many cores this process may keep busy."""

import math
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from weakref import WeakSet

_share: int | None = None


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota; in a worker, its share of them."""
    if _share is not None:
        return _share
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


def limit_cores(count: int) -> None:
    """Give this process `count` cores. A worker calls it first, so that its thread pools leave room for the others."""
    global _share
    _share = max(1, count)


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """The tightest CPU limit of this process's cgroup (v1 or v2) and its parents, rounded up to whole cores."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # not Linux
        return None
    quotas = []
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):  # a container may have its own group mounted as the top one
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level
            with suppress(OSError, ValueError):  # no such level, or the quota "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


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


def torch_worker() -> Any:
    """torch's `WorkerInfo`, with `id`, `num_workers` and `seed`; None outside a worker."""
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None
