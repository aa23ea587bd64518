"""The threads that decode frames."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from ...support.errors import ConfigError
from ...support.process import usable_cores

MAX_THREADS = 16
TINY_FRAME_BYTES = 64 * 64 * 3  # two threads can decode such frames; any more only wait for the GIL
THREADS_VARIABLE = "GYMREEL_DECODE_THREADS"
_THREAD_NAME = "gymreel-decode"

_numbers = count()
_pools: "WeakValueDictionary[int, Pool]" = WeakValueDictionary()  # in the order made
_shared: "WeakValueDictionary[int, Pool]" = WeakValueDictionary()  # by number of threads
_forking = threading.local()


def thread_count(processes: int = 1) -> int:
    """The user's setting, or else enough threads for one of `processes` that share the usable cores."""
    if setting := os.environ.get(THREADS_VARIABLE, "").strip():
        if not setting.isdecimal():
            raise ConfigError(f"{THREADS_VARIABLE} must be a whole number of threads, not {setting!r}")
        return int(setting)
    cores = max(1, usable_cores() // processes)
    return min(cores + (cores > 1), MAX_THREADS)  # the spare one keeps a core busy while another waits for the GIL


class Pool:
    """Threads that end with `close`, or when this is dropped. With none, jobs run in the caller's thread.

    A job may hand work only to a pool that is older than its own, since a fork waits for the newest pool first.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._executor: ThreadPoolExecutor | None = None
        self._lock = threading.RLock()
        _pools[next(_numbers)] = self

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future:
        """Run `job` on a thread. Jobs start in the order given."""
        if not self.threads:
            return run_here(job, *arguments)
        with self._lock:
            self._executor = self._executor or ThreadPoolExecutor(self.threads, _THREAD_NAME)
            return self._executor.submit(job, *arguments)

    def map_ahead(self, job: Callable[[Any], Any], items: Iterable[Any], ahead: int) -> Iterator[Any]:
        """`map`, with `ahead` jobs under way beside the one whose result is waited for."""
        coming: deque[Future] = deque()
        for item in items:
            coming.append(self.submit(job, item))
            if len(coming) > ahead:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()

    def close(self, drop_waiting_jobs: bool = True) -> None:
        """Wait for the running jobs, and end the threads. A later job starts them again."""
        with self._lock:
            if self._executor:
                # The collector may close a forgotten reader on any thread, and a thread cannot wait for itself.
                self._executor.shutdown(wait=not is_pool_thread(), cancel_futures=drop_waiting_jobs)
            self._executor = None


def shared_pool() -> Pool:
    """One pool for all who hold it, whatever the number of envs. Its threads end when the last lets go."""
    threads = thread_count()
    return _shared.get(threads) or _shared.setdefault(threads, Pool(threads))


def run_here(job: Callable[..., Any], *arguments: Any) -> Future:
    """Run `job` at once in this thread, and give its outcome as `Pool.submit` would."""
    outcome: Future = Future()
    try:
        outcome.set_result(job(*arguments))
    except Exception as error:
        outcome.set_exception(error)
    return outcome


def is_pool_thread() -> bool:
    """Whether the caller runs on a pool's thread, where it must not wait for that pool."""
    return threading.current_thread().name.startswith(_THREAD_NAME)


def _finish_before_fork() -> None:
    # Threads do not survive a fork. With every job done, the child inherits no held lock and no result still owed.
    _forking.locks = []
    for reference in reversed(_pools.valuerefs()):
        if (pool := reference()) is not None:
            pool._lock.acquire()
            _forking.locks.append(pool._lock)
            pool.close(drop_waiting_jobs=False)


def _go_on_after_fork() -> None:
    while _forking.locks:
        _forking.locks.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_before_fork, after_in_parent=_go_on_after_fork, after_in_child=_go_on_after_fork)
