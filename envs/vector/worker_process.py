"""One worker process, as the caller sees it."""

import os
import select
import signal
import socket
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cloudpickle

from .remote_errors import WorkerError
from .runner import EnvFunction
from .transport import Inbox, dumps
from .worker import WorkerSlot, work

_STUCK_SECONDS = 2  # at closing, for an order that is still under way
_CLOSING_SECONDS = 30  # for the envs' own close, which may finish a video

# A worker ends when its connection closes, so no fork may keep a copy of the caller's end.
_callers_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _hang_up_in_fork() -> None:
    for connection in _callers_ends:
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hang_up_in_fork)


class WorkerProcess:
    """One process, and the connection to it."""

    def __init__(self, context: Any, slot: WorkerSlot, functions: Sequence[EnvFunction]) -> None:
        self.number, self.envs = slot.number, slot.envs
        self.owed_replies = 1
        self.is_broken = False
        self.connection, theirs = socket.socketpair()
        self.connection.setblocking(True)  # whatever default timeout the program has set
        _callers_ends.add(self.connection)
        self._inbox = Inbox(self.connection)
        forks = context.get_start_method() == "fork"
        self.pickler = dumps if forks else cloudpickle.dumps  # a fresh process lacks what a notebook has defined
        with theirs:
            self.process = context.Process(
                target=work,
                args=(theirs, slot, functions if forks else self.pickler(functions)),
                name=f"gymreel-worker-{slot.number}",
            )
            self.process.start()

    def receive(self) -> list[bytearray]:
        try:
            replies = self._inbox.read()
            self.owed_replies -= len(replies)
        except BaseException as error:
            raise self.broken_by(error) from None
        return replies

    def broken_by(self, error: BaseException) -> BaseException:
        """The error to raise for one that cut a message short. The connection is of no use after it."""
        self.is_broken = True
        self.connection.close()
        return self.death() if isinstance(error, EOFError | ConnectionError) else error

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
        replies = select.poll()
        replies.register(self.connection, select.POLLIN)
        return bool(replies.poll(1000 * seconds))


def stop(workers: list[WorkerProcess]) -> None:
    """Hang up, let the workers close their envs, and kill those that are stuck."""
    start = time.monotonic()

    def left(seconds: float) -> float:
        return max(0, start + seconds - time.monotonic())

    try:
        for worker in workers:
            with suppress(WorkerError):
                while not worker.is_broken and worker.owed_replies and worker.has_replied(0):
                    worker.receive()
                if not worker.is_broken and worker.owed_replies and not worker.has_replied(left(_STUCK_SECONDS)):
                    worker.process.kill()
            worker.connection.close()
        for worker in workers:
            worker.process.join(left(_CLOSING_SECONDS))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.process.close()
