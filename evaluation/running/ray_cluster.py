"""Sharing episodes out over a Ray cluster."""

import math
import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle

from ...support.arguments import whole_number
from ...support.errors import ConfigError, require
from ...support.process import limit_cores
from .jobs import EpisodeRecord, EpisodeRecords, Job
from .journal import logger

_MOST_DEATHS_PER_WORKER = 3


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
