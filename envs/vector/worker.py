"""A worker process: its life, its share of the cores, and the messages and errors that it exchanges with the caller."""

import gc
import mmap
import multiprocessing
import os
import pickle
import select
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import threadpoolctl

from ...support.errors import ConfigError, DatasetError, SnapshotError
from ...support.process import limit_cores, usable_cores
from .batching import pack_infos
from .group import APPLY, EnvDescription, EnvFunction, EnvGroup

Packed = bytes | tuple[tuple[int, ...], str, bytes]

_LENGTH = struct.Struct("Q")
_READ_BYTES = 1 << 16

_OPENMP_VARIABLE = "OMP_NUM_THREADS"  # each BLAS falls back on it
_BLAS_VARIABLES = {"openblas": "OPENBLAS_NUM_THREADS", "mkl": "MKL_NUM_THREADS", "blis": "BLIS_NUM_THREADS"}
_OPENCV_VARIABLE = "OPENCV_FOR_THREADS_NUM"

# A request is (ticket, ids, orders, arguments, in_columns). A reply is (ticket, ids, body), and the body is a pickle
# of (results or a Failure, loose leaves). Ids count from the worker's first env. Steps in columns are one result.
EACH_AS_IT_ENDS = -1  # the ticket of a request that gets one reply for each env
# Bytes at the end of the shared memory.
MORE_TO_SEND = -1  # set while other workers still await their requests
IS_AT_WORK = -2  # set while worker 0 carries out an order; the other workers' bytes come before it

_ORPHAN_SECONDS = 3
_AWAKE_SECONDS = 0.001


class WorkerError(RuntimeError):
    """A worker process died, or raised an error that cannot be raised again as its own type."""


class _Verbatim(str):
    """A message that keeps its line breaks in a KeyError, which shows the repr."""

    __repr__ = str.__str__


@dataclass(frozen=True)
class Failure:
    """An error in a form that can be sent to another process."""

    kind: type[Exception]
    message: str
    traceback: str
    original: Exception | None  # one of gymreel's, whose message is whole and whose fields are of use

    @classmethod
    def of(cls, error: Exception, where: str) -> "Failure":
        original = None
        if isinstance(error, ConfigError | DatasetError | SnapshotError):
            with suppress(Exception):
                original = pickle.loads(pickle.dumps(error))
        return cls(type(error), f"{where}: {error}", "".join(traceback.format_exception(error)), original)

    def error(self) -> Exception:
        """An error of the first one's type, so that an `except` clause works for any number of workers."""
        text = _Verbatim(f"{self.message}\n\n{self.traceback}")
        if self.original is not None:
            self.original.__cause__ = WorkerError(text)
            return self.original
        with suppress(Exception):  # the type may want other arguments
            if text in str(error := self.kind(text)):
                return error
        return WorkerError(text)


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
            greeting = _greeting(group.description, group)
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

    def answer(ticket: int, ids: Sequence[int], orders: Sequence[int], arguments: Any, in_columns: bool) -> None:
        memory[IS_AT_WORK - slot.number] = True
        try:
            results = group.run(ids, orders, arguments)
            loose = None
            if orders[0] != APPLY:
                loose = layout.store([latest[index] for index in ids], arrays, [first + index for index in ids])
            if in_columns:
                rewards, terminated, truncated, infos = zip(*results, strict=True)
                results = [(rewards, terminated, truncated, pack_infos(infos))]
            reply = _reply(ticket, ids, results, loose if has_loose_leaves else None)
        except Exception as error:
            reply = _reply(ticket, ids, _failure(error, group, slot))
        memory[IS_AT_WORK - slot.number] = False
        connection.sendall(framed(reply))

    inbox, requests = Inbox(connection), select.poll()
    requests.register(connection, select.POLLIN)
    while True:
        if slot.cores.is_alone:
            _give_way_until(partial(requests.poll, 0))  # a core that has slept is slow to start
        arrived = inbox.read()
        _give_way_until(lambda: not memory[MORE_TO_SEND])  # this worker may have woken up on the caller's core
        for request in arrived:
            ticket, ids, orders, arguments, in_columns = _opened(request)
            if ticket != EACH_AS_IT_ENDS:
                answer(ticket, ids, orders, arguments, in_columns)
                continue
            for position, index in enumerate(ids):
                answer(ticket, [index], [orders[position]], arguments[position : position + 1], False)


def _reply(ticket: int, ids: Sequence[int], results: Any, loose: list[Any] | None = None) -> bytes:
    """The body is pickled apart, so that a caller who cannot unpickle it still knows which envs have answered."""
    return pickle.dumps((ticket, ids, dumps((results, loose))))


def _opened(request: bytearray) -> tuple[int, Sequence[int], Sequence[int], Any, bool]:
    """A request. If its arguments cannot be unpickled here, each of its orders is to raise that error."""
    ticket, ids, orders, packed, in_columns = pickle.loads(request)
    try:
        return ticket, ids, orders, unpack(packed), in_columns
    except Exception as error:
        return ticket, ids, [APPLY] * len(ids), [partial(_raise, error)] * len(ids), False


def _raise(error: Exception, env: Any) -> None:
    raise error


def _greeting(outcome: EnvDescription | Failure, group: EnvGroup) -> bytes:
    """The first reply: how the building went, and how many envs it gave."""
    if isinstance(outcome, EnvDescription):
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


def has_used_opengl() -> bool:
    """Whether Mesa's threads run in this process. A fork would lack them, and wait for ever when it renders."""
    names = []
    for thread in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # it has just ended
            names.append(thread.read_bytes())
    return any(b"llvmpipe" in name or b":disk$" in name for name in names)


def _limit_numeric_threads(count: int) -> None:
    """Lower the thread counts that the user has not set."""
    if _OPENMP_VARIABLE in os.environ:
        return
    os.environ[_OPENMP_VARIABLE] = str(count)  # for libraries that load later
    for library in threadpoolctl.ThreadpoolController().lib_controllers:
        if _BLAS_VARIABLES.get(library.internal_api, "") not in os.environ and library.num_threads > count:
            library.set_num_threads(count)


def dumps(message: Any) -> bytes:
    """Pickle by name where that works, which is fast and keeps classes the same; lambdas go by value."""
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(message)


def pack(arguments: Any, pickler: Callable[[Any], bytes]) -> Packed:
    """Arguments in plain types. An array of numbers goes as its bytes, in a fraction of the time that pickle takes."""
    if isinstance(arguments, np.ndarray) and arguments.dtype.kind in "biuf":
        return arguments.shape, arguments.dtype.str, arguments.tobytes()
    return pickler(arguments)


def unpack(packed: Packed) -> Any:
    return pickle.loads(packed) if isinstance(packed, bytes) else np.ndarray(*packed).copy()


def framed(message: bytes) -> bytes:
    """A message as it is written to a socket."""
    return _LENGTH.pack(len(message)) + message


class Inbox:
    """Reads the messages from a socket. Unlike `multiprocessing`'s pipes, it takes many with one system call."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unread = bytearray()

    def read(self) -> list[bytearray]:
        """Wait for some bytes, and return the messages that they complete."""
        unread = self._unread
        size = len(unread)
        # Python raises KeyboardInterrupt between its own calls, and never inside `map`: no byte can be lost here.
        list(map(unread.extend, map(self._connection.recv, [_READ_BYTES])))
        if len(unread) == size:
            raise EOFError
        messages = []
        while len(unread) >= _LENGTH.size and len(unread) >= (end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]):
            messages.append(unread[_LENGTH.size : end])
            del unread[:end]
        return messages


@contextmanager
def new_memory(size: int) -> Iterator[int]:
    """The descriptor of memory that processes can share.

    It has no name, so it goes with the last process that uses it, however that ends. On Linux it does not count
    against /dev/shm either, which has 64 MB in a Docker container.
    """
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("gymreel"), "r+b") if in_memory else tempfile.TemporaryFile() as file:
        file.truncate(size)
        yield file.fileno()


def offer_memory(connection: socket.socket, descriptor: int) -> None:
    socket.send_fds(connection, [b"m"], [descriptor])


def accept_memory(connection: socket.socket) -> mmap.mmap:
    descriptors = socket.recv_fds(connection, 1, 1)[1]
    if not descriptors:
        raise EOFError
    with os.fdopen(descriptors[0], "r+b") as file:
        return mmap.mmap(file.fileno(), 0)
