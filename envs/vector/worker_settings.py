"""A worker's share of the machine: its cores and threads. Only workers are changed, never the caller."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import threadpoolctl

from ...support.process import limit_cores, usable_cores

_OPENMP_VARIABLE = "OMP_NUM_THREADS"  # each BLAS falls back on it
_BLAS_VARIABLES = {"openblas": "OPENBLAS_NUM_THREADS", "mkl": "MKL_NUM_THREADS", "blis": "BLIS_NUM_THREADS"}
_OPENCV_VARIABLE = "OPENCV_FOR_THREADS_NUM"


@dataclass(frozen=True)
class CoreShare:
    """How many cores a worker may keep busy, and which ones if it is pinned."""

    count: int
    pinned: tuple[int, ...]
    is_alone: bool  # no other worker runs on the pinned cores, and no quota counts its time there
    opencv_threads: int | None  # the caller's, which a fork cannot inherit

    def apply(self) -> None:
        limit_cores(self.count)
        _limit_numeric_threads(self.count)
        if cv2 := sys.modules.get("cv2"):
            threads = self.opencv_threads or cv2.getNumThreads()
            cv2.setNumThreads(threads if _OPENCV_VARIABLE in os.environ else min(threads, self.count))
        os.environ.setdefault(_OPENCV_VARIABLE, str(self.count))
        if self.pinned:
            with suppress(OSError):  # a sandbox may forbid it
                os.sched_setaffinity(0, self.pinned)


def share_cores(workers: int, pin_cores: bool | None) -> list[CoreShare]:
    """By default workers are pinned if there is one for each core. Else Linux often wakes two on the same core."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    is_alone = workers <= len(cores) == usable_cores()
    if pin_cores is None:
        pin_cores = is_alone and workers == len(cores)
    count = max(1, usable_cores() // workers)
    threads = cv2.getNumThreads() if (cv2 := sys.modules.get("cv2")) else None
    if not (pin_cores and cores):
        return [CoreShare(count, (), False, threads)] * workers
    starts = (number * count % len(cores) for number in range(workers))
    return [CoreShare(count, tuple(cores[start : start + count]), is_alone, threads) for start in starts]


@contextmanager
def opencv_threads_stopped() -> Iterator[None]:
    """A fork inherits OpenCV's thread pool without its threads, and would wait for them for ever."""
    if (cv2 := sys.modules.get("cv2")) is None:
        yield
        return
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


def _limit_numeric_threads(count: int) -> None:
    """Lower the thread counts that the user has not set."""
    if _OPENMP_VARIABLE in os.environ:
        return
    os.environ[_OPENMP_VARIABLE] = str(count)  # for libraries that load later
    for library in threadpoolctl.ThreadpoolController().lib_controllers:
        if _BLAS_VARIABLES.get(library.internal_api, "") not in os.environ and library.num_threads > count:
            library.set_num_threads(count)
