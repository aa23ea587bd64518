"""The life of a worker process."""

import gc
import multiprocessing
import os
import pickle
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


class Place(NamedTuple):
    """A worker's part of a vector env."""

    number: int
    workers: int
    envs: slice
    cores: int


def work(connection: Connection, place: Place, functions: Sequence[EnvFunction] | bytes) -> None:
    """Build some envs, then answer commands until the caller hangs up."""
    _settle_in(place)
    group = EnvGroup()

    def failure(error: Exception) -> bytes:
        env = "" if group.current is None else f"env {place.envs.start + group.current} in "
        return dumps(Failure.of(error, f"{env}worker {place.number}"))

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


def _settle_in(place: Place) -> None:
    gc.freeze()  # a fork holds copies of the caller's objects, whose files and threads are not ours to close
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the caller too, which then hangs up
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_caller, daemon=True).start()
    np.random.seed([np.random.randint(2**31), place.number])  # forks would all draw the same global numbers

    limit_cores(place.cores)
    os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(place.cores)))
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(place.cores)
    _wake_promptly(place)


def _wake_promptly(place: Place) -> None:
    """Linux often wakes a worker on a busy core, which loses up to a tenth of each step."""
    with suppress(AttributeError, OSError):  # other systems lack these calls, and a sandbox may forbid them
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # so that the caller can first wake the others
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) == place.workers:
            os.sched_setaffinity(0, [cores[place.number]])


def _end_with_caller() -> None:
    """End a worker that is stuck in an env when the caller is killed."""
    if caller := multiprocessing.parent_process():
        caller.join()
        time.sleep(_ORPHAN_SECONDS)
        os._exit(1)
