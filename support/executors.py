"""Running numbered pieces of work, here or on a Ray cluster."""

import logging
import math
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from .arguments import one_of, whole_number
from .errors import ConfigError, DatasetError, require
from .process import limit_cores

EXECUTORS = ("local", "ray")
_MOST_DEATHS_PER_WORKER = 3

logger = logging.getLogger("gymreel")

Record = dict[str, Any]  # what one piece of work gave, with the piece's number as "index"
Records = Generator[Record, None, None]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Job(Protocol):
    """All that a process needs in order to do any of the pieces."""

    @property
    def capacity(self) -> int:
        """How many unfinished pieces keep it busy."""

    def run(self, waiting: deque[Any]) -> Records:
        """Take pieces from `waiting`, which may grow between records, and yield a record as each ends."""


@dataclass(frozen=True)
class Executor:
    """Where work is done. `workers` and `ray_options` describe Ray's workers."""

    name: str = "local"
    workers: int | None = None
    ray_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if one_of("executor", self.name, EXECUTORS) == "local" and self.ray_options is not None:
            raise ConfigError('ray_options needs executor="ray"')
        if not isinstance(self.ray_options or {}, Mapping):
            raise ConfigError(f'ray_options must be a dict such as {{"num_gpus": 1}}, not {self.ray_options!r}')
        if self.name == "ray" and not require("ray", "ray").is_initialized():
            raise ConfigError('executor="ray" uses the cluster that you connect to: call ray.init(...) first')

    def run(self, job: Job, waiting: deque[int], piece: Callable[[int], Any] | None = None) -> Records:
        """A record for each number in `waiting`, in any order. On Ray, `piece` says what to send for a number."""
        if self.name == "local":
            return job.run(waiting)
        return _run_on_ray(job, waiting, self.workers, self.ray_options or {}, piece or int)


def map_on_ray(
    function: Callable[[Item], Result], items: Sequence[Item], found_damage: Callable[[Result], Any] | None = None
) -> Generator[tuple[int, Result], None, None]:
    """Each item's position and result, in any order, from a `function` that reads a recording.

    Damage that a worker raises or finds counts only if this process finds it too: the worker's machine may simply lack
    the files.
    """
    is_reported = False
    with closing(Executor("ray").run(_Calls(function), deque(range(len(items))), lambda n: (n, items[n]))) as records:
        for record in records:
            if "error" in record or (found_damage and found_damage(record["result"])):
                record["result"] = function(items[record["index"]])
                if not (is_reported or (found_damage and found_damage(record["result"]))):
                    logger.warning("a Ray worker cannot read files that this process can, so they are read here")
                    is_reported = True
            yield record["index"], record["result"]


@dataclass(frozen=True)
class _Calls:
    """The job whose pieces are a number and an argument of `function`."""

    function: Callable[[Any], Any]
    capacity: int = 1

    def run(self, waiting: deque[Any]) -> Records:
        while waiting:
            index, item = waiting.popleft()
            try:
                record = {"index": index, "result": self.function(item)}
            except DatasetError as error:
                record = {"index": index, "error": str(error)}
            yield record


class Worker:
    """The actor: it keeps one job, and so any policy in it, for as long as it lives."""

    def __init__(self, pickled_job: bytes, cores: int) -> None:
        limit_cores(cores)
        self._pickled_job = pickled_job
        self._job: Job | None = None
        self._waiting: deque[Any] = deque()
        self._records: Iterator[Record] = iter(())

    def advance(self, pieces: list[Any]) -> bytes:
        """Take on `pieces`, and work until one ends. Give its pickled record, or None with nothing to do."""
        import cloudpickle

        self._waiting.extend(pieces)
        record = next(self._records, None)
        if record is None and self._waiting:
            # Loaded here, since an error in __init__ would look like the worker's death.
            self._job = self._job or pickle.loads(self._pickled_job)
            self._records = self._job.run(self._waiting)
            record = next(self._records)
        return cloudpickle.dumps(record)


def _run_on_ray(
    job: Job, waiting: deque[int], workers: int | None, options: Mapping[str, Any], piece: Callable[[int], Any]
) -> Records:
    """Yield each piece's record. A worker that dies is replaced, and its unfinished pieces start again."""
    import cloudpickle

    ray = require("ray", "ray")
    if not waiting:
        return
    options = {"num_cpus": 1, **options}
    if workers is None:
        workers = _room_for_workers(ray.cluster_resources(), options)
    count = min(whole_number("workers", workers), len(waiting))
    capacity = min(job.capacity, math.ceil(len(waiting) / count))
    # The job and its records travel as bytes, because Ray would hand over their arrays read-only.
    pickled_job = ray.put(cloudpickle.dumps(job))
    actor_class = ray.remote(Worker).options(**options)
    working: dict[Any, list[int]] = {}
    calls: dict[Any, Any] = {}

    def start_worker() -> None:
        actor = actor_class.remote(pickled_job, int(options["num_cpus"]))
        working[actor] = []
        calls[actor.advance.remote([])] = actor  # one that never finds room on the cluster is given no work

    deaths = 0
    try:
        for _ in range(count):
            start_worker()
        while waiting or any(working.values()):
            (call,), _ = ray.wait(list(calls))
            actor = calls.pop(call)
            try:
                record = pickle.loads(ray.get(call))
            except ray.exceptions.RayActorError as error:
                deaths += 1
                if deaths > _MOST_DEATHS_PER_WORKER * count:
                    raise RuntimeError(f"{deaths} Ray workers died in a row without finishing anything") from error
                logger.warning("a Ray worker died; its share, %s, starts again", working[actor])
                waiting.extendleft(reversed(working.pop(actor)))
                ray.kill(actor)
                start_worker()
                continue
            if record is not None:
                deaths = 0
                working[actor].remove(record["index"])
            more = [waiting.popleft() for _ in range(min(len(waiting), capacity - len(working[actor])))]
            working[actor] += more
            if working[actor]:
                calls[actor.advance.remote(list(map(piece, more)))] = actor
            else:
                ray.kill(actor)  # frees its place for the replacement of one that dies later
            if record is not None:
                yield record
    finally:
        for actor in working:
            ray.kill(actor)


def _room_for_workers(cluster: Mapping[str, float], options: Mapping[str, Any]) -> int:
    needs = {"CPU": options["num_cpus"], "GPU": options.get("num_gpus"), **options.get("resources", {})}
    return max(1, min((int(cluster.get(name, 0) / need) for name, need in needs.items() if need), default=1))
