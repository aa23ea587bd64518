"""Envs spread over worker processes, as the caller sees them."""

import math
import mmap
import multiprocessing
import os
import pickle
import select
import signal
import socket
import time
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import numpy as np

from .batching import ObservationLayout, join_infos
from .group import HAS_ENDED, EnvDescription, EnvFunction, Outcomes, Raised
from .worker import (
    EACH_AS_IT_ENDS,
    IS_AT_WORK,
    MORE_TO_SEND,
    Failure,
    Inbox,
    WorkerError,
    WorkerSlot,
    dumps,
    framed,
    new_memory,
    offer_memory,
    opencv_threads_stopped,
    pack,
    share_cores,
    work,
)

_STUCK_SECONDS = 2  # at closing, for an order that is still under way
_CLOSING_SECONDS = 30  # for the envs' own close, which may finish a video

# A worker ends when its connection closes, so no fork may keep a copy of the caller's end.
_callers_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()

_PULSE_SECONDS = 0.2
_SHORTEST_NAP, _LONGEST_NAP = 0.0002, 0.002  # seconds


def _hang_up_in_fork() -> None:
    for connection in _callers_ends:
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hang_up_in_fork)


class WorkerProcess:
    """One process, and the connection to it."""

    def __init__(self, context: Any, slot: WorkerSlot, functions: Sequence[EnvFunction]) -> None:
        self.number, self.envs = slot.number, slot.envs
        self.memory: Any = None  # shared, once all envs are built
        self.has_built = False
        self.is_broken = False
        self.connection, theirs = socket.socketpair()
        self.connection.setblocking(True)  # whatever default timeout the program has set
        _callers_ends.add(self.connection)
        self._inbox = Inbox(self.connection)
        self._outbox: tuple[bytes, list[int]] = b"", []  # the latest request, and the sizes of its parts that are sent
        forks = context.get_start_method() == "fork"
        self.pickler = dumps if forks else cloudpickle.dumps  # a fresh process lacks what a notebook has defined
        with theirs:
            self.process = context.Process(
                target=work,
                args=(theirs, slot, functions if forks else self.pickler(functions)),
                name=f"gymreel-worker-{slot.number}",
            )
            self.process.start()

    def send(self, request: bytes, listen: Callable[[float], object]) -> None:
        """The worker may be waiting for room to reply, so `listen` is called while there is none for the request."""
        self._flush(listen)  # Ctrl-C may have left half of the last one
        self._outbox = request, []
        self._flush(listen)

    def _flush(self, listen: Callable[[float], object]) -> None:
        request, sizes = self._outbox
        while (sent := sum(sizes)) < len(request):
            try:  # through `map`, so that no KeyboardInterrupt comes between sending and counting
                sizes.extend(map(self.connection.send, [memoryview(request)[sent:]], [socket.MSG_DONTWAIT]))
            except BlockingIOError:
                self._poll(select.POLLIN | select.POLLOUT, _PULSE_SECONDS)
                listen(0 if self.process.is_alive() else _PULSE_SECONDS)
            except ConnectionError:
                raise self.death() from None

    def receive(self) -> list[bytearray]:
        try:
            replies = self._inbox.read()
        except (EOFError, ConnectionError):
            raise self.death() from None
        self.has_built = True
        return replies

    def death(self) -> WorkerError:
        self.is_broken = True
        self.connection.close()
        self.process.join(_STUCK_SECONDS)
        code = self.process.exitcode
        cause = f" ({signal.strsignal(-code)})" if code is not None and code < 0 else ""
        first, last = self.envs[0], self.envs[-1]
        envs = f"env {first}" if first == last else f"envs {first} to {last}"
        return WorkerError(f"worker {self.number} ({envs}) ended with exit code {code}{cause}; make a new vector env")

    def has_replied(self, seconds: float) -> bool:
        return self._poll(select.POLLIN, seconds)

    def _poll(self, events: int, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self.connection, events)
        return bool(poll.poll(1000 * seconds))


class WorkerPool:
    """Stands for the `EnvGroup`s of the workers. Their numeric observations come through shared memory."""

    def __init__(self, count: int, start_method: str, pin_cores: bool | None) -> None:
        self.finished: dict[int, Any] = {}
        self.built_no_env = False  # true once every worker has failed at its first
        self._shares = share_cores(count, pin_cores)
        self._context = multiprocessing.get_context(start_method)
        self._workers: list[WorkerProcess] = []
        self._by_descriptor: dict[int, WorkerProcess] = {}
        self._ticket = 0  # of the latest `run`. One that failed or was interrupted may leave older replies behind
        self._results: dict[int, Any] = {}
        self._failure: Failure | None = None
        self._has_failed_order = False
        self._seconds_per_result = 0.0
        # Unlike atexit, this runs before multiprocessing waits for its children, and never in a fork.
        self._stop = Finalize(self, stop, [self._workers], exitpriority=10)

    def build(self, functions: Sequence[EnvFunction]) -> None:
        count, total = len(self._shares), len(functions)
        self._replies = select.poll()
        with opencv_threads_stopped():
            for number, share in enumerate(self._shares):
                envs = range(total * number // count, total * (number + 1) // count)
                slot = WorkerSlot(number, envs, total, share)
                self._workers.append(worker := WorkerProcess(self._context, slot, functions[envs.start : envs.stop]))
                self._by_descriptor[worker.connection.fileno()] = worker
                self._replies.register(worker.connection, select.POLLIN)
        outcomes, counts = zip(*self._results_of([worker.envs.start for worker in self._workers]), strict=True)
        self.built_no_env = not any(counts)
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                raise outcome.error()
        self.description = EnvDescription.joined(outcomes)
        self._layout = ObservationLayout(self.description.observation_spaces[0])
        with new_memory(self._layout.array_bytes(total + 1) + 1 + count) as descriptor:
            self._memory: Any = mmap.mmap(descriptor, 0)
            self._arrays = self._layout.arrays_in(self._memory, total + 1)
            for worker in self._workers:
                offer_memory(worker.connection, descriptor)
                worker.memory = self._memory
        self._loose = [[None] * (total + 1) for _ in self._arrays]
        self._firsts = [worker.envs.start for worker in self._workers]
        self._counts = [len(worker.envs) for worker in self._workers]

    def run(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> list[Any]:
        self._hand_out(self._new_ticket(), ids, orders, arguments)
        return self._results_of(ids)

    def step_all(self, orders: Sequence[int], actions: Any) -> Outcomes:
        self._hand_out(self._new_ticket(), range(len(orders)), orders, actions, in_columns=True)
        rewards, terminated, truncated, infos = zip(*self._results_of(self._firsts), strict=True)
        return sum(rewards, ()), sum(terminated, ()), sum(truncated, ()), join_infos(infos, self._counts)

    def start(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> None:
        self._hand_out(EACH_AS_IT_ENDS, ids, orders, arguments)

    def wait(self, count: int, deadline: float) -> None:
        self._has_failed_order = any(isinstance(result, Raised) for result in self.finished.values())
        self._listen(0)
        start, ready = time.monotonic(), len(self.finished)
        while (missing := count - len(self.finished)) > 0 and not self._has_failed_order:
            # Waking for each result takes a core from a worker each time, so sleep through most of them.
            nap = min(0.8 * self._seconds_per_result * (missing - 1), _LONGEST_NAP, deadline - time.monotonic())
            if nap > _SHORTEST_NAP:
                time.sleep(nap)
            if not self._listen(deadline - time.monotonic()) and time.monotonic() >= deadline:
                return
        if len(self.finished) > ready:
            self._seconds_per_result = (time.monotonic() - start) / (len(self.finished) - ready)

    def settle(self) -> list[bool]:
        everyone = range(self._workers[-1].envs.stop)  # a worker answers in order, so this is answered last
        return self.run(everyone, [HAS_ENDED] * len(everyone), [None] * len(everyone))

    def observations(self, rows: Sequence[int]) -> Any:
        return self._layout.load(self._arrays, self._loose, rows)

    def close(self, at_once: bool = False) -> None:
        self._arrays, self._memory = [], None
        if at_once and self._stop.still_active():
            for worker in self._workers:
                worker.process.kill()
        self._stop()

    def _new_ticket(self) -> int:
        self._ticket += 1
        self._results, self._failure = {}, None
        return self._ticket

    def _hand_out(
        self, ticket: int, ids: Sequence[int], orders: Sequence[int], arguments: Any, in_columns: bool = False
    ) -> None:
        """Every request is made before one is sent, so an argument that cannot be pickled starts nothing."""
        requests = []
        for worker in self._workers:
            if worker.is_broken:
                raise worker.death()
            own_ids, own_orders, own_arguments = _part(worker.envs, ids, orders, arguments)
            if own_ids:
                request = pickle.dumps((ticket, own_ids, own_orders, pack(own_arguments, worker.pickler), in_columns))
                requests.append((worker, framed(request)))
        for worker, request in requests:
            self._memory[MORE_TO_SEND] = worker is not requests[-1][0]
            worker.send(request, self._listen)

    def _results_of(self, ids: Sequence[int]) -> list[Any]:
        """A failure is raised as it arrives, however long the other workers take."""
        results = self._results
        while len(results) < len(ids):
            if self._failure:
                raise self._failure.error()
            self._listen(math.inf)
        return [results[index] for index in ids]

    def _listen(self, seconds: float) -> bool:
        """Wait for replies, and file them. Returns whether any came."""
        ready = self._replies.poll(1000 * max(0, min(seconds, _PULSE_SECONDS)))
        for descriptor, _ in ready:
            worker = self._by_descriptor[descriptor]
            if worker.is_broken:
                raise worker.death()
            for reply in worker.receive():
                self._file(worker, *pickle.loads(reply))
        if not ready and seconds > 0:  # a dead worker's own children can hold its connection open
            for worker in self._workers:
                if worker.is_broken or (not worker.process.is_alive() and not worker.has_replied(0)):
                    raise worker.death()
        return bool(ready)

    def _file(self, worker: WorkerProcess, ticket: int, ids: Sequence[int], body: bytes) -> None:
        first = worker.envs.start
        try:
            results, loose = pickle.loads(body)
        except Exception as error:
            results, loose = Failure.of(error, f"the reply of worker {worker.number}"), None
        for column, values in zip(self._loose, loose, strict=True) if loose else ():
            for index, value in zip(ids, values or (), strict=False):
                column[first + index] = value
        has_failed = isinstance(results, Failure)
        if ticket == EACH_AS_IT_ENDS:
            self.finished[first + ids[0]] = Raised(results.error()) if has_failed else results[0]
            self._has_failed_order |= has_failed
        elif ticket == self._ticket and has_failed:
            self._failure = results
        elif ticket == self._ticket:
            for index, result in zip(ids, results, strict=False):  # steps in columns are filed as the first
                self._results[first + index] = result


def _part(envs: range, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> tuple[Any, Any, Any]:
    """The ids, orders and arguments of one worker, with the ids counted from its first env."""
    if isinstance(ids, range):  # all envs
        own = slice(envs.start, envs.stop)
        return list(range(len(envs))), orders[own], arguments[own]
    positions = [position for position, index in enumerate(ids) if index in envs]
    is_array = isinstance(arguments, np.ndarray)
    return (
        [ids[position] - envs.start for position in positions],
        [orders[position] for position in positions],
        arguments.take(positions, 0) if is_array else [arguments[position] for position in positions],
    )


def stop(workers: list[WorkerProcess]) -> None:
    """Hang up, let the workers close their envs, and kill those that are stuck."""
    start = time.monotonic()

    def left(seconds: float) -> float:
        return max(0, start + seconds - time.monotonic())

    try:
        for worker in workers:
            if not (worker.has_built or worker.is_broken or worker.has_replied(left(_STUCK_SECONDS))):
                worker.process.kill()
            worker.connection.close()
        for worker in workers:
            worker.process.join(left(_STUCK_SECONDS))
            if worker.memory is not None and worker.memory[IS_AT_WORK - worker.number]:
                worker.process.kill()
        for worker in workers:
            worker.process.join(left(_CLOSING_SECONDS))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.process.close()
            worker.memory = None
