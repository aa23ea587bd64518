"""Where a loader's next iteration starts, also when torch's workers iterate over copies of it."""

import mmap
import os
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import BufferWrapper
from typing import Any, NamedTuple

import numpy as np

from ...support.errors import ConfigError
from ...support.process import torch_worker

MAX_WORKERS = 256
_BY_OWNER, _WORKER_BUSY, _WORKER_DONE = range(3)


class Progress(NamedTuple):
    """An epoch, and how many of its batches were given by this one of `workers`."""

    epoch: int
    batch: int = 0
    workers: int = 1


def worker_place() -> tuple[int, int]:
    """This process's number among a DataLoader's workers, and how many there are. Any other is the only one."""
    worker = torch_worker()
    return (worker.id, worker.num_workers) if worker else (0, 1)


class Bookmark:
    """A DataLoader drops its workers' copies after each pass, so each worker notes its progress in shared memory.

    Without that, every pass would give the first epoch again.
    """

    def __init__(self) -> None:
        self.reached = Progress(0)  # in this process
        self._hold(_shared_with_forks(), None)

    def __getstate__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:
            return self.reached, self._rows.tobytes(), None
        if isinstance(self._memory, mmap.mmap):
            self._hold(BufferWrapper(self._rows.nbytes), self._rows)  # it keeps a file open, so it is made only now
        return self.reached, self._memory, self._owner

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.reached, memory, owner = state
        if owner is None:
            self._hold(_shared_with_forks(), np.frombuffer(memory, np.int64))
        else:
            self._hold(memory, None)
            self._owner = owner

    @property
    def start(self) -> Progress:
        """Of the next iteration."""
        return Progress(*self._rows[self._own_rows()[0], :3].tolist())

    def move_start(self, progress: Progress, is_iterating: bool = False) -> None:
        status = _BY_OWNER if torch_worker() is None else _WORKER_BUSY if is_iterating else _WORKER_DONE
        rows = self._own_rows()
        self._rows[rows] = *progress, status

    def saved(self) -> Progress:
        """What a checkpoint holds."""
        if torch_worker() is None:
            self._own_rows()
            if (self._rows[:, 3] == _WORKER_BUSY).any():
                raise ConfigError(
                    "a DataLoader's workers are in mid-epoch, and only they know where: use num_workers=0 (frames are "
                    "decoded on all cores all the same), or torchdata's StatefulDataLoader"
                )
            if self._rows[0, 3] == _WORKER_DONE:
                return self.start
        return self.reached

    def _own_rows(self) -> list[int]:
        worker, workers = worker_place()
        if workers > MAX_WORKERS:
            raise ConfigError(f"num_workers is {workers}, past the limit of {MAX_WORKERS}")
        if torch_worker() is None and self._owner != os.getpid():  # any other child process goes its own way
            self._hold(_shared_with_forks(), self._rows)
        return [worker] if worker else [0, *range(workers, MAX_WORKERS)]  # a later pass may have more workers

    def _hold(self, memory: Any, content: np.ndarray | None) -> None:
        self._memory, self._owner = memory, os.getpid()
        buffer = memory.create_memoryview() if isinstance(memory, BufferWrapper) else memory
        self._rows = np.frombuffer(buffer, np.int64).reshape(MAX_WORKERS, 4)  # a Progress and a status
        if content is not None:
            self._rows[:] = content.reshape(self._rows.shape)


def _shared_with_forks() -> mmap.mmap:
    return mmap.mmap(-1, MAX_WORKERS * 4 * 8)
