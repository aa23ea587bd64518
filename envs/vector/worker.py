"""The life of a worker process."""

import gc
import multiprocessing
import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from ...support.cores import limit_cores
from .group import EnvFunction, EnvGroup
from .remote_errors import Failure
from .transport import dumps, offer_memory

_THREAD_COUNT_VARIABLES = ("OPENCV_FOR_THREADS_NUM", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_ORPHAN_SECONDS = 3
_AWAKE_SECONDS = 500e-6


class WorkerSlot(NamedTuple):
    """A worker's part of a vector env."""

    number: int
    workers: int
    envs: slice
    cores: int


def work(connection: Connection, slot: WorkerSlot, functions: Sequence[EnvFunction] | bytes) -> None:
    """Build some envs, then answer commands until the caller hangs up."""
    _settle_in(slot)
    has_own_core = _claim_core(slot)
    requests = select.poll()
    requests.register(connection, select.POLLIN)
    group = EnvGroup()

    def failure(error: Exception) -> bytes:
        env = "" if group.current is None else f"env {slot.envs.start + group.current} in "
        return dumps(Failure.of(error, f"{env}worker {slot.number}"))

    with closing(group), suppress(EOFError, ConnectionError):
        try:
            group.build(pickle.loads(functions) if isinstance(functions, bytes) else functions)
            greeting = dumps(group.traits)
        except Exception as error:
            connection.send_bytes(failure(error))
            return
        connection.send_bytes(greeting)
        rows = len(group.latest)
        shared = group.layout.arrays_in(offer_memory(connection, group.layout.array_bytes(rows)), rows)

        while True:
            if has_own_core:
                _stay_awake(requests)
            request = connection.recv_bytes()
            try:
                group.current = None
                command, arguments = pickle.loads(request)
                results = getattr(group, command)(*arguments)
                group.current = None
                columns = [] if command == "apply" else group.layout.columns(group.latest, shared)
                reply = dumps((results, [column if isinstance(column, tuple) else None for column in columns]))
            except Exception as error:
                reply = failure(error)
            connection.send_bytes(reply)


def _settle_in(slot: WorkerSlot) -> None:
    gc.freeze()  # a fork holds copies of the caller's objects, whose files and threads are not ours to close
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the caller too, which then hangs up
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_caller, daemon=True).start()
    np.random.seed([np.random.randint(2**31), slot.number])  # forks would all draw the same global numbers

    limit_cores(slot.cores)
    os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(slot.cores)))
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(slot.cores)


def _claim_core(slot: WorkerSlot) -> bool:
    """Keep to one core if there is one for each worker. Else Linux often wakes two on the same, and a step waits."""
    with suppress(AttributeError, OSError):  # other systems lack these calls, and a sandbox may forbid them
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # so that the caller can first wake the others
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) == slot.workers:
            os.sched_setaffinity(0, [cores[slot.number]])
            return True
    return False


def _stay_awake(requests: "select.poll") -> None:
    """Watch a moment for the next request, giving way to any other work. A core that has slept is slow to start."""
    deadline = time.perf_counter() + _AWAKE_SECONDS
    while not requests.poll(0) and time.perf_counter() < deadline:
        os.sched_yield()


def _end_with_caller() -> None:
    """End a worker that is stuck in an env when the caller is killed."""
    if caller := multiprocessing.parent_process():
        caller.join()
        time.sleep(_ORPHAN_SECONDS)
        os._exit(1)
