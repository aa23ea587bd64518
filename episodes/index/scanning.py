"""Scanning a recording's parts into chunks, on all cores where the work is long, or on a Ray cluster.

A worker is a new interpreter that imports gymreel and nothing of the user's program. So it needs no `__main__` guard,
inherits no thread or lock, and may be started from a daemon process. What a worker fails at, its parent does.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...support.errors import DatasetError
from ...support.executors import map_on_ray
from ...support.process import usable_cores
from ..files import reading
from ..formats.reader import ALL_FACTS, Damage, Part, Reader, Scan, attempt, damage_from
from .packing import EPISODE, Packer

_CHUNK_BYTES = 1 << 20  # a chunk is checked as a whole before its first use
_DAMAGED = (0,) * len(EPISODE.descr)
_MOST_WORKERS = 32
_REMOTE_THREADS = 24
_PATIENCE_SECONDS = 0.25  # between estimates of the work that is left
_WORTH_SECONDS = 1.5  # less work than this is done before workers have started
_WORKER = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); from {__name__} import serve; serve()"


class Outcome(NamedTuple):
    """What the scan of a part found, apart from the chunks."""

    episodes: np.ndarray  # `EPISODE` rows, whose "chunk" counts the part's chunks
    damage: dict[int, Damage]  # by position in the part
    variants: dict[int, str]
    other_files: dict[str, str]  # where frames lie outside the part's own files, each with its fingerprint
    facts_used: int


def scan_part(reader: Reader, part: Part) -> Iterator[bytes | Outcome]:
    """A part's chunks, and then its outcome. A request that fails is an error, and no damage to remember."""
    with reader.tree.storage.unfailing():
        outcome = yield from _chunks(reader, part)
    yield outcome


def _chunks(reader: Reader, part: Part) -> Generator[bytes, None, Outcome]:
    packer, chunks, facts_used = Packer(), 0, 0
    rows: list[tuple[Any, ...]] = []
    damage, other_files = dict[int, Damage](), dict[str, str]()
    own_files = {reader.tree.path(name) for name in part.files}
    try:
        for scan in _scans(reader, part):
            row = scan if isinstance(scan, Damage) else attempt(scan.id, reader.where(part, scan.id), packer.add, scan)
            if isinstance(row, Damage):
                damage[len(rows)] = row
            rows.append(_DAMAGED if isinstance(row, Damage) else (chunks, 0, 0, *row))
            if isinstance(scan, Scan):
                facts_used = max(facts_used, scan.facts_used)
                tracks = (*scan.cameras.values(), *scan.arrays.values())
                other_files.update((track.path, track.version) for track in tracks if track.path not in own_files)
            if packer.size >= _CHUNK_BYTES:
                yield packer.finish_chunk()
                chunks += 1
    except DatasetError as error:
        failed = range(len(rows), len(part.ids)) or range(len(part.ids))  # trouble after the last casts doubt on all
        damage |= {position: damage_from(part.ids[position], error) for position in failed}
        rows[failed.start :] = [_DAMAGED] * len(failed)
    if packer.size:
        yield packer.finish_chunk()
    return Outcome(np.array(rows, EPISODE), damage, packer.variants, other_files, ALL_FACTS if damage else facts_used)


def _scans(reader: Reader, part: Part) -> Iterator[Scan | Damage]:
    with reading(reader.tree.path(part.name)):
        count = 0
        for count, scan in enumerate(reader.scan(part), 1):  # noqa: B007
            yield scan
        if count != len(part.ids):
            raise ValueError(f"the scan gave {count} episodes, where {len(part.ids)} are listed")


Keep = Callable[[Part, Iterator[bytes | Outcome]], bool]  # takes a part's scan, and says whether to go on


def scan_parts(reader: Reader, parts: Sequence[Part], keep: Keep, executor: str = "local") -> None:
    """Hand each part's scan to `keep`, which several threads may call at once. Parts are begun in order."""
    if executor == "ray":
        _scan_on_ray(reader, parts, keep)
        return
    pool = _WorkerPool(reader, parts, keep)
    try:
        pool.start()
        if reader.tree.storage.is_local:
            pool.work_here(until=pool.has_worker)
        else:
            pool.work_on_threads()
        pool.finish()
    finally:
        pool.close()
    pool.work_here()


def _scan_on_ray(reader: Reader, parts: Sequence[Part], keep: Keep) -> None:
    unfinished, end = set(range(len(parts))), len(parts)
    with closing(map_on_ray(partial(_whole_scan, reader), parts, lambda scan: scan[-1].damage)) as scans:
        for number, scan in scans:
            unfinished.remove(number)
            if not keep(parts[number], iter(scan)):
                end = min(end, number)
            if end < len(parts) and unfinished.isdisjoint(range(end)):  # an earlier part may have damage too
                return


def _whole_scan(reader: Reader, part: Part) -> list[Any]:
    return list(scan_part(reader, part))


class _WorkerPool:
    """The parts that wait, and a thread for each worker that feeds it."""

    def __init__(self, reader: Reader, parts: Sequence[Part], keep: Keep) -> None:
        self.has_worker = threading.Event()
        self._reader, self._keep, self._count = reader, keep, len(parts)
        # A subclass may rely on the state of its process though its base does not, so each class says so for itself.
        self._is_independent = vars(type(reader)).get("scans_in_workers")
        self._waiting, self._returned = deque(parts), list[Part]()
        self._is_over = threading.Event()
        self._threads: list[threading.Thread] = []
        self._workers: list[subprocess.Popen] = []
        self._serving: list[threading.Thread] = []

    def start(self) -> None:
        if self._is_independent and sys.executable and not vars(sys).get("frozen") and usable_cores() > 1:
            for _ in range(min(usable_cores(), self._count - 1, _MOST_WORKERS)):
                self._threads.append(threading.Thread(target=self._run_worker, daemon=True))
                self._threads[-1].start()

    def work_here(self, until: threading.Event | None = None) -> None:
        while not (until and until.is_set()) and (part := self._next()):
            self._hand_over(part, scan_part(self._reader, part))

    def work_on_threads(self) -> None:
        """Scan many remote parts at once, since each spends its time waiting for one request after the other."""
        count = min(self._count, _REMOTE_THREADS) if self._is_independent and not self._reader.has_streams else 1
        with ThreadPoolExecutor(count) as threads:
            try:
                for work in as_completed([threads.submit(self.work_here) for _ in range(count)]):
                    work.result()
            finally:
                self._waiting.clear()

    def finish(self) -> None:
        """Wait for the workers that have started. One that is still starting is not needed."""
        for thread in self._serving:  # the list may grow meanwhile
            thread.join()

    def close(self) -> None:
        self._is_over.set()
        for thread in self._threads:
            while thread.is_alive():
                for worker in self._workers:
                    worker.kill()
                thread.join(0.05)
        self._waiting.extendleft(self._returned)

    def _next(self) -> Part | None:
        with suppress(IndexError):
            return self._waiting.popleft()
        return None

    def _hand_over(self, part: Part, scan: Iterator[bytes | Outcome]) -> None:
        if not self._keep(part, scan):
            self._waiting.clear()

    def _run_worker(self) -> None:
        if not self._is_worth_a_worker():
            return
        part = None
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        # -I, with the parent's path, keeps files in the working folder from standing in for modules.
        with suppress(Exception), subprocess.Popen([sys.executable, "-I", "-c", _WORKER], **pipes) as worker:
            self._workers.append(worker)
            try:
                _send(worker.stdin, sys.path)
                _send(worker.stdin, self._reader)
                pickle.load(worker.stdout)  # type: ignore[arg-type]
                self._serving.append(threading.current_thread())
                self.has_worker.set()
                while part := self._next():
                    _send(worker.stdin, part)
                    self._hand_over(part, _scan_from(worker.stdout))
            finally:
                self._returned += [part] if part else []
                worker.kill()

    def _is_worth_a_worker(self) -> bool:
        start = time.monotonic()
        while not self._is_over.wait(_PATIENCE_SECONDS) and (left := len(self._waiting)):
            if (time.monotonic() - start) * left / max(self._count - left - 1, 0.25) > _WORTH_SECONDS:
                return True
        return False


def serve() -> None:
    """A worker's life: it receives a reader, and then scans the parts that it is sent."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not mix with the answers
    reader = pickle.load(sys.stdin.buffer)
    _send(answers, "ready")
    while True:
        for message in scan_part(reader, pickle.load(sys.stdin.buffer)):
            _send(answers, message)


def _scan_from(pipe: Any) -> Iterator[bytes | Outcome]:
    while isinstance(message := pickle.load(pipe), bytes):
        yield message
    yield message


def _send(pipe: Any, message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
