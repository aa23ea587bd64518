"""Worker processes, as the caller sees them."""

import multiprocessing
import os
import pickle
import select
import signal
import sys
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partialmethod
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import numpy as np

from ...support.cores import usable_cores
from .group import EnvFunction, Traits
from .observations import ObservationLayout
from .remote_errors import Failure, WorkerError
from .transport import accept_memory, dumps
from .worker import WorkerSlot, work

_STUCK_SECONDS = 2  # at closing, for a command that is still under way
_CLOSING_SECONDS = 30  # for the envs' own close, which may finish a video
_PULSE_MILLISECONDS = 200

# A worker ends when its connection closes, so no fork may keep a copy of the caller's end.
_callers_ends: weakref.WeakSet[Connection] = weakref.WeakSet()


def _hang_up_in_fork() -> None:
    for connection in _callers_ends:
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hang_up_in_fork)


class _Worker:
    """One process, and the connection to it."""

    def __init__(self, context: Any, slot: WorkerSlot, functions: Sequence[EnvFunction]) -> None:
        self.number, self.envs = slot.number, slot.envs
        self.owes_reply = True
        self.connection, theirs = context.Pipe()
        _callers_ends.add(self.connection)
        forks = context.get_start_method() == "fork"
        self._dumps = dumps if forks else cloudpickle.dumps  # a fresh process lacks what a notebook has defined
        self.process = context.Process(
            target=work,
            args=(theirs, slot, functions if forks else self._dumps(functions)),
            name=f"gymreel-worker-{slot.number}",
        )
        with theirs:
            self.process.start()

    def send(self, command: str, columns: Sequence[Any]) -> None:
        request = self._dumps((command, [column[self.envs] for column in columns]))
        try:
            self.owes_reply = True
            self.connection.send_bytes(request)
        except BaseException as error:
            raise self._broken(error) from None

    def receive(self) -> bytes:
        try:
            reply = self.connection.recv_bytes()
            self.owes_reply = False
        except BaseException as error:
            raise self._broken(error) from None
        return reply

    def _broken(self, error: BaseException) -> BaseException:
        self.connection.close()  # half a message may be left in it
        return self.death() if isinstance(error, EOFError | ConnectionError) else error

    def death(self) -> WorkerError:
        self.connection.close()
        self.process.join(_STUCK_SECONDS)
        code = self.process.exitcode
        cause = f" ({signal.strsignal(-code)})" if code is not None and code < 0 else ""
        first, last = self.envs.start, self.envs.stop - 1
        envs = f"env {first}" if first == last else f"envs {first} to {last}"
        return WorkerError(f"worker {self.number} ({envs}) ended with exit code {code}{cause}; make a new vector env")


class WorkerPool:
    """An `EnvGroup` that is spread over processes."""

    def __init__(self, count: int, start_method: str) -> None:
        self._count = count
        self._context = multiprocessing.get_context(start_method)
        self._workers: list[_Worker] = []
        # Unlike atexit, this runs before multiprocessing waits for its children, and never in a fork.
        self._stop = Finalize(self, _stop, [self._workers], exitpriority=10)

    def build(self, functions: Sequence[EnvFunction]) -> None:
        edges = [len(functions) * number // self._count for number in range(self._count + 1)]
        cores = max(1, usable_cores() // self._count)
        with _opencv_threads_stopped():
            for number in range(self._count):
                slot = WorkerSlot(number, self._count, slice(edges[number], edges[number + 1]), cores)
                self._workers.append(_Worker(self._context, slot, functions[slot.envs]))
        traits: list[Traits] = self._replies()
        self.traits = traits[0]
        for other in traits[1:]:
            self.traits.check_same_spaces(other)
        self._layout = ObservationLayout(self.traits.observation_space)
        self._shared = [
            self._layout.arrays_in(accept_memory(worker.connection), worker.envs.stop - worker.envs.start)
            for worker in self._workers
        ]

    def _run(self, command: str, *columns: Sequence[Any]) -> list[Any]:
        for worker in self._workers:
            if worker.connection.closed:
                raise worker.death()
        for worker in self._arrivals():  # left over from a command that failed or was interrupted
            worker.receive()
        for worker in self._workers:
            worker.send(command, columns)
        results, self._sent_columns = zip(*self._replies(), strict=True)
        return [result for part in results for result in part]

    reset = partialmethod(_run, "reset")
    step = partialmethod(_run, "step")
    apply = partialmethod(_run, "apply")

    def observations(self) -> Any:
        """A new batch of the observations that the last reset or step gave."""
        by_leaf = zip(zip(*self._shared, strict=True), zip(*self._sent_columns, strict=True), strict=True)
        return self._layout.nest(
            [sum(tuples, ()) if arrays[0] is None else np.concatenate(arrays) for arrays, tuples in by_leaf]
        )

    def _replies(self) -> list[Any]:
        """Every worker's reply. A failure is raised as it arrives, however long the others take."""
        replies: list[Any] = [None] * len(self._workers)
        for worker in self._arrivals():
            reply = replies[worker.number] = pickle.loads(worker.receive())
            if isinstance(reply, Failure):
                raise reply.error()
        return replies

    def _arrivals(self) -> Iterator[_Worker]:
        """Each worker that owes a reply, once that can be read."""
        waiting = {worker.connection.fileno(): worker for worker in self._workers if worker.owes_reply}
        poll = select.poll()
        for descriptor in waiting:
            poll.register(descriptor, select.POLLIN)
        while waiting:
            ready = poll.poll(_PULSE_MILLISECONDS)
            for descriptor, _ in ready:
                poll.unregister(descriptor)
                yield waiting.pop(descriptor)
            if not ready:  # a dead worker's own children can hold its connection open
                for worker in waiting.values():
                    if not worker.process.is_alive() and not worker.connection.poll():
                        raise worker.death()

    def close(self) -> None:
        self._shared = []
        self._stop()


def _stop(workers: list[_Worker]) -> None:
    """Hang up, let the workers close their envs, and kill those that are stuck."""
    start = time.monotonic()

    def left(seconds: float) -> float:
        return max(0, start + seconds - time.monotonic())

    try:
        for worker in workers:
            with suppress(OSError):  # already closed
                if worker.owes_reply and not worker.connection.poll(left(_STUCK_SECONDS)):
                    worker.process.kill()
            worker.connection.close()
        for worker in workers:
            worker.process.join(left(_CLOSING_SECONDS))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.process.close()


@contextmanager
def _opencv_threads_stopped() -> Iterator[None]:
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
