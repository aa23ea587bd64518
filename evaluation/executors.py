"""Running an evaluation's episodes, here or on a Ray cluster, after those that a journal already holds."""

import math
import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from ..support.arguments import one_of, whole_number
from ..support.errors import ConfigError, require
from ..support.process import limit_cores
from ..support.terminal import progress
from .journal import EpisodeRecord, EpisodeRecords, Journal, is_close, logger

_MOST_DEATHS_PER_WORKER = 3
_TASKS_ALWAYS_CHECKED = 8  # of more tasks than this, at most a tenth of the finished episodes are played again


class Job(Protocol):
    """All that a process needs in order to play episodes, and to check those of a journal."""

    @property
    def capacity(self) -> int:
        """How many unfinished episodes keep it busy."""

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        """Take episodes from `waiting`, which may grow between records, and yield a record as each ends."""

    def first_steps(self) -> "Job":
        """The job whose records hold only "index" and "first", the checksum of an episode's first output."""

    def repeating(self, record: EpisodeRecord) -> "Job":
        """The job that plays this record's episode again, in a batch like the one that it had."""

    def outcome(self, record: EpisodeRecord) -> dict[str, Any]:
        """What must come out the same when the episode is played again."""

    def task_of(self, record: EpisodeRecord) -> str:
        """The episode's instruction, if it has one."""

    def can_use(self, record: EpisodeRecord) -> bool:
        """False for a record of an earlier release that scored this episode by other rules."""


@dataclass(frozen=True)
class Executor:
    """Where episodes are played. `workers` and `ray_options` describe Ray's workers."""

    name: str
    workers: int | None
    ray_options: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        if one_of("executor", self.name, ("local", "ray")) == "local" and self.ray_options is not None:
            raise ConfigError('ray_options needs executor="ray"')
        if not isinstance(self.ray_options or {}, Mapping):
            raise ConfigError(f'ray_options must be a dict such as {{"num_gpus": 1}}, not {self.ray_options!r}')

    def records(self, job: Job, count: int, journal: Journal | None) -> EpisodeRecords:
        """A record for each of `count` episodes, in any order: the journal's, then the rest as they end."""
        missing = dict.fromkeys(range(count))
        if journal:
            self._check(job, journal, count)
            for record in _usable(job, journal, count):
                del missing[record["index"]]
                yield record
            if len(missing) < count:
                logger.warning("%s already holds %d of the %d episodes", journal.path, count - len(missing), count)
        if not missing:
            return
        with closing(self._run(job, deque(missing))) as records:
            for record in progress(records, "Evaluating", "episode", len(missing)):
                if journal:
                    journal.add(record)
                yield record

    def _check(self, job: Job, journal: Journal, count: int) -> None:
        """Refuse a journal of another policy.

        Whole episodes are played again: one of each task, and the one whose first output has changed the most.
        """
        tasks: dict[str, int] = {}
        firsts: dict[int, list[float]] = {}
        finished = 0
        for record in _usable(job, journal, count):
            finished += 1
            tasks.setdefault(job.task_of(record), record["index"])
            if "first" in record:
                firsts[record["index"]] = record["first"]
        most = max(_TASKS_ALWAYS_CHECKED, finished // 10)
        chosen = list(tasks.values())[:: math.ceil(len(tasks) / most) or 1]
        if not self._repeats(job, journal, count, chosen):
            return
        waiting = deque(index for index in firsts if index not in chosen)
        changes = {
            record["index"]: math.dist(firsts[record["index"]], record["first"])
            for record in (self._run(job.first_steps(), waiting) if waiting else ())
            if not is_close(firsts[record["index"]], record["first"])
        }
        if changes:  # which may be no more than rounding, in another batch
            self._repeats(job, journal, count, [max(changes, key=changes.__getitem__)])

    def _repeats(self, job: Job, journal: Journal, count: int, indices: list[int]) -> bool:
        def play_again(record: EpisodeRecord) -> dict[str, Any]:
            (again,) = self._run(job.repeating(record), deque([record["index"]]))
            return job.outcome(again)

        records = (record for record in _usable(job, journal, count) if record["index"] in indices)
        return all(journal.confirm(each["index"], job.outcome(each), partial(play_again, each)) for each in records)

    def _run(self, job: Job, waiting: deque[int]) -> EpisodeRecords:
        if self.name == "local":
            return job.run(waiting)
        return run_on_ray(job, waiting, self.workers, self.ray_options or {})


def _usable(job: Job, journal: Journal, count: int) -> Iterator[EpisodeRecord]:
    """The journal's records that count, each episode once."""
    wanted = set(range(count))
    for record in journal:
        if record["index"] in wanted and job.can_use(record):
            wanted.remove(record["index"])
            yield record


class EvaluationWorker:
    """The actor: it keeps one job, and so one policy, for as long as it lives."""

    def __init__(self, pickled_job: bytes, cores: int) -> None:
        limit_cores(cores)
        self._pickled_job = pickled_job
        self._job: Job | None = None
        self._waiting: deque[int] = deque()
        self._records: Iterator[EpisodeRecord] = iter(())

    def advance(self, episodes: list[int]) -> EpisodeRecord | None:
        """Take on `episodes`, and play until one episode ends. With nothing to play, return None."""
        self._waiting.extend(episodes)
        record = next(self._records, None)
        if record is None and self._waiting:
            # Loaded here, since an error in __init__ would look like the worker's death.
            self._job = self._job or pickle.loads(self._pickled_job)
            self._records = self._job.run(self._waiting)
            record = next(self._records)
        return record


def run_on_ray(job: Job, waiting: deque[int], workers: int | None, options: Mapping[str, Any]) -> EpisodeRecords:
    """Yield each episode's record. A worker that dies is replaced, and its unfinished episodes start again."""
    import cloudpickle

    ray = require("ray", "ray")
    if not ray.is_initialized():
        raise ConfigError('executor="ray" uses the cluster that you connect to: call ray.init(...) first')
    options = {"num_cpus": 1, **options}
    if workers is None:
        workers = _room_for_workers(ray.cluster_resources(), options)
    count = min(whole_number("workers", workers), len(waiting))
    capacity = min(job.capacity, math.ceil(len(waiting) / count))
    # As bytes, because Ray would hand over the policy's own arrays read-only.
    pickled_job = ray.put(cloudpickle.dumps(job))
    actor_class = ray.remote(EvaluationWorker).options(**options)
    playing: dict[Any, list[int]] = {}
    calls: dict[Any, Any] = {}

    def start_worker() -> None:
        actor = actor_class.remote(pickled_job, int(options["num_cpus"]))
        playing[actor] = []
        calls[actor.advance.remote([])] = actor  # one that never finds room on the cluster is given no episodes

    deaths = 0
    try:
        for _ in range(count):
            start_worker()
        while waiting or any(playing.values()):
            (call,), _ = ray.wait(list(calls))
            actor = calls.pop(call)
            try:
                record = ray.get(call)
            except ray.exceptions.RayActorError as error:
                deaths += 1
                if deaths > _MOST_DEATHS_PER_WORKER * count:
                    raise RuntimeError(f"{deaths} Ray workers died in a row without finishing an episode") from error
                logger.warning("a Ray worker died; its episodes %s start again", playing[actor])
                waiting.extend(playing.pop(actor))
                ray.kill(actor)
                start_worker()
                continue
            if record is not None:
                deaths = 0
                playing[actor].remove(record["index"])
            more = [waiting.popleft() for _ in range(min(len(waiting), capacity - len(playing[actor])))]
            playing[actor] += more
            if playing[actor]:
                calls[actor.advance.remote(more)] = actor
            else:
                ray.kill(actor)  # frees its place for the replacement of one that dies later
            if record is not None:
                yield record
    finally:
        for actor in playing:
            ray.kill(actor)


def _room_for_workers(cluster: Mapping[str, float], options: Mapping[str, Any]) -> int:
    needs = {"CPU": options["num_cpus"], "GPU": options.get("num_gpus"), **options.get("resources", {})}
    return max(1, min((int(cluster.get(name, 0) / need) for name, need in needs.items() if need), default=1))
