"""The threads that decode frames: one pool a process, whatever the number of envs."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from ...support.cores import usable_cores

MAX_THREADS = 16

_pool: ThreadPoolExecutor | None = None
_lock = threading.Lock()


def thread_count() -> int:
    cores = usable_cores()
    return min(cores + (cores > 1), MAX_THREADS)  # the spare one keeps a core busy while another waits for the GIL


def submit(job: Callable[..., Any], *arguments: Any) -> Future:
    """Run `job` on the pool. Jobs start in the order given."""
    global _pool
    with _lock:
        if _pool is None:
            _keep_freed_frames_mapped()
            _pool = ThreadPoolExecutor(thread_count(), "gymreel-decode")
        return _pool.submit(job, *arguments)


def run_here(job: Callable[..., Any], *arguments: Any) -> Future:
    """Run `job` at once in this thread, and give its outcome as `submit` would."""
    outcome: Future = Future()
    try:
        outcome.set_result(job(*arguments))
    except Exception as error:
        outcome.set_exception(error)
    return outcome


def _keep_freed_frames_mapped() -> None:
    # glibc returns freed memory to the system until it has seen a larger block freed. Faulting it in again for
    # every frame would cost a third of the time.
    np.empty(30 << 20, np.uint8)


def _finish_before_fork() -> None:
    # Threads do not survive a fork. With every job done, the child inherits no held lock and no result still owed.
    global _pool
    _lock.acquire()
    if _pool is not None:
        _pool.shutdown()
        _pool = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
