"""Fetching the bytes of remote frames before their turn to be decoded."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain

from ...support.errors import DatasetError
from ...support.process import ForkSafeLock
from ..containers.tracks import Track
from ..files import File
from ..remote import downloads  # noqa: F401 (its pools must be older than the planner, which hands work to them)
from .pool import Pool

TrackSteps = tuple[Track, Sequence[int]]

_MOST_JOBS_MERGED = 64
_MOST_STEPS_AHEAD = 128

_planner = Pool(1)


def byte_ranges(reads: Iterable[TrackSteps]) -> dict[File, list[Sequence[int]]]:
    """By remote file, what these reads will fetch. Any error is left for the read itself to raise."""
    wanted = defaultdict[File, list[Sequence[int]]](list)
    with suppress(DatasetError, ValueError):
        for track, steps in reads:
            if len(steps) and not track.storage.is_local:
                for file, ranges in track.byte_ranges(track.places[list(steps)].tolist()):
                    wanted[file] += ranges
    return wanted


def expect(wanted: dict[File, list[Sequence[int]]]) -> object:
    """Start to fetch these ranges. They stay in memory while the result is held."""
    return [file.storage.expect(file, ranges) for file, ranges in wanted.items()]


def _size(wanted: dict[File, list[Sequence[int]]]) -> int:
    return sum(size for _, size in set(map(tuple, chain(*wanted.values()))))


class ReadAhead:
    """Fetches for a queue of jobs, in their order, and holds about `most_bytes` for those that are not done."""

    def __init__(self, most_bytes: float) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._waiting: deque[Callable[[], Iterable[TrackSteps]]] = deque()
        self._held: dict[object, tuple[object, int]] = {}  # for each job that is not done
        self._lock, self._is_planning, self._planned = ForkSafeLock(), False, 0

    def add(self, jobs: Iterable[Callable[[], Iterable[TrackSteps]]]) -> None:
        """Each job is a function that tells what it will read."""
        with self._lock:
            for job in jobs:
                self._waiting.append(job)
                self._held[job] = None, 0
        self._go_on()

    def finish(self, job: object) -> None:
        with self._lock:
            self._bytes -= self._held.pop(job, (None, 0))[1]
        self._go_on()

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
            self._held.clear()

    def _go_on(self) -> None:
        with self._lock:
            # It waits for room for several jobs, so that their ranges can be merged.
            if self._is_planning or not self._waiting or self._bytes > 0.75 * self._most_bytes:
                return
            self._is_planning = True
        _planner.submit(self._plan)

    def _plan(self) -> None:
        while group := self._next_group():
            merged = defaultdict[File, list[Sequence[int]]](list)
            for file, ranges in chain(*(wanted.items() for wanted in group.values())):
                merged[file] += ranges
            together = expect(merged)
            for job, wanted in group.items():
                held, size = expect(wanted), _size(wanted)
                with self._lock:
                    if job in self._held:
                        self._held[job], self._bytes = (held, size), self._bytes + size
            del together

    def _next_group(self) -> dict[object, dict[File, list[Sequence[int]]]]:
        group: dict[object, dict[File, list[Sequence[int]]]] = {}
        size = 0
        while len(group) <= min(self._planned, _MOST_JOBS_MERGED):  # few at first, so that decoding starts soon
            with self._lock:
                if not self._waiting or self._bytes + size >= self._most_bytes:
                    self._is_planning = bool(group)
                    break
                if (job := self._waiting.popleft()) not in self._held:
                    continue
            group[job] = byte_ranges(job())
            size += _size(group[job])
        self._planned += len(group)
        return group


class StepsAhead:
    """For a reader that goes through episodes step by step: fetches the steps after those that it is at."""

    def __init__(self, most_bytes: float) -> None:
        self._most_bytes = most_bytes
        self._episode: object = None
        self._steps = range(0)
        self._held: deque[object] = deque(maxlen=3)

    def reach(self, episode: object, tracks: list[Track], steps: list[int]) -> None:
        """Tell it which steps of these remote tracks are being read."""
        is_straight_on = episode is self._episode and self._steps.start <= steps[0] <= self._steps.stop
        start = max(self._steps.stop, steps[-1] + 1) if is_straight_on else steps[-1] + 1
        count = min(2 * len(self._steps), _MOST_STEPS_AHEAD) if is_straight_on else 8
        if is_straight_on and start - steps[-1] > len(self._steps) // 2:
            return
        while True:
            coming = range(start, min(start + count, *(len(track.places) for track in tracks)))
            wanted = byte_ranges((track, coming) for track in tracks)
            if count == 1 or _size(wanted) <= self._most_bytes / 3:
                break
            count //= 2
        self._episode, self._steps = episode, range(steps[0], coming.stop)
        self._held.append(expect(wanted))
