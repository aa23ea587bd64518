"""The life of a worker process."""

import gc
import multiprocessing
import os
import pickle
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .group import EnvGroup
from .remote_errors import Failure
from .runner import APPLY, EnvFunction, Traits
from .transport import Inbox, accept_memory, dumps, framed, unpack
from .worker_settings import CoreShare

# A request is (ticket, ids, orders, arguments). A reply is (ticket, ids, body), and the body is a pickle of
# (results or a Failure, loose leaves). Ids count from the worker's first env.
EACH_AS_IT_ENDS = -1  # the ticket of a request that gets one reply for each env
MORE_TO_SEND = -1  # the byte of the shared memory that is set while other workers still await their requests

_ORPHAN_SECONDS = 3
_AWAKE_SECONDS = 500e-6


class WorkerSlot(NamedTuple):
    """A worker's part of a vector env."""

    number: int
    envs: range
    num_envs: int
    cores: CoreShare


def work(connection: socket.socket, slot: WorkerSlot, functions: Sequence[EnvFunction] | bytes) -> None:
    """Build some envs, then carry out orders until the caller hangs up."""
    _settle_in(slot)
    connection.setblocking(True)
    with closing(EnvGroup()) as group, suppress(EOFError, ConnectionError):
        try:
            group.build(pickle.loads(functions) if isinstance(functions, bytes) else functions)
            greeting = _greeting(group.traits, group)
        except Exception as error:
            connection.sendall(framed(_greeting(_failure(error, group, slot), group)))
            connection.recv(1)  # to end before the caller hangs up would look like a death
            return
        connection.sendall(framed(greeting))
        _serve(connection, group, slot)


def _serve(connection: socket.socket, group: EnvGroup, slot: WorkerSlot) -> None:
    layout, latest, first = group.layout, group.latest, slot.envs.start
    memory = accept_memory(connection)
    arrays = layout.arrays_in(memory, slot.num_envs + 1)
    has_loose_leaves = any(array is None for array in arrays)

    def answer(ticket: int, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> None:
        try:
            results = group.run(ids, orders, arguments)
            loose = [] if orders[0] == APPLY else [layout.store(latest[index], arrays, first + index) for index in ids]
            reply = _reply(ticket, ids, results, loose if has_loose_leaves else None)
        except Exception as error:
            reply = _reply(ticket, ids, _failure(error, group, slot))
        connection.sendall(framed(reply))

    inbox, requests = Inbox(connection), select.poll()
    requests.register(connection, select.POLLIN)
    while True:
        if slot.cores.is_alone:
            _give_way_until(partial(requests.poll, 0))  # a core that has slept is slow to start
        arrived = inbox.read()
        _give_way_until(lambda: not memory[MORE_TO_SEND])  # this worker may have woken up on the caller's core
        for request in arrived:
            ticket, ids, orders, arguments = _opened(request)
            if ticket != EACH_AS_IT_ENDS:
                answer(ticket, ids, orders, arguments)
                continue
            for position, index in enumerate(ids):
                answer(ticket, [index], [orders[position]], arguments[position : position + 1])


def _reply(ticket: int, ids: Sequence[int], results: Any, loose: list[Any] | None = None) -> bytes:
    """The body is pickled apart, so that a caller who cannot unpickle it still knows which envs have answered."""
    return pickle.dumps((ticket, ids, dumps((results, loose))))


def _opened(request: bytearray) -> tuple[int, Sequence[int], Sequence[int], Any]:
    """A request. If its arguments cannot be unpickled here, each of its orders is to raise that error."""
    ticket, ids, orders, packed = pickle.loads(request)
    try:
        return ticket, ids, orders, unpack(packed)
    except Exception as error:
        return ticket, ids, [APPLY] * len(ids), [partial(_raise, error)] * len(ids)


def _raise(error: Exception, env: Any) -> None:
    raise error


def _greeting(outcome: Traits | Failure, group: EnvGroup) -> bytes:
    """The first reply: how the building went, and how many envs it gave."""
    if isinstance(outcome, Traits):
        try:
            dumps(outcome.spec)
        except Exception:  # a spec holds the env's arguments, which a fork did not have to pickle
            outcome = replace(outcome, spec=None)
    return _reply(0, [0], [(outcome, len(group.envs))])


def _failure(error: Exception, group: EnvGroup, slot: WorkerSlot) -> Failure:
    env = "" if group.current is None else f"env {slot.envs.start + group.current} in "
    group.current = None
    return Failure.of(error, f"{env}worker {slot.number}")


def _settle_in(slot: WorkerSlot) -> None:
    gc.freeze()  # a fork holds copies of the caller's objects, whose files and threads are not ours to close
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the caller too, which then hangs up
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_caller, daemon=True).start()
    np.random.seed([np.random.randint(2**31), slot.number])  # forks would all draw the same global numbers
    slot.cores.apply()


def _give_way_until(is_ready: Callable[[], object]) -> None:
    """Wait a moment without sleeping, and let any other work have the core meanwhile."""
    deadline = time.perf_counter() + _AWAKE_SECONDS
    while not is_ready() and time.perf_counter() < deadline:
        os.sched_yield()


def _end_with_caller() -> None:
    """End a worker that is stuck in an env when the caller is killed."""
    if caller := multiprocessing.parent_process():
        caller.join()
        time.sleep(_ORPHAN_SECONDS)
        os._exit(1)
