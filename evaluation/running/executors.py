"""Running an evaluation's episodes, here or on Ray, and resuming."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ...support.arguments import one_of
from ...support.errors import ConfigError
from ...support.terminal import progress
from .jobs import EpisodeRecord, EpisodeRecords, Job
from .journal import Journal, logger
from .ray_cluster import run_on_ray


@dataclass(frozen=True)
class Executor:
    """Where episodes are played. `workers` and `ray_options` describe Ray's workers."""

    name: str
    workers: int | None
    ray_options: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        if one_of("executor", self.name, ("local", "ray")) == "local" and self.ray_options is not None:
            raise ConfigError('ray_options needs executor="ray"')

    def records(
        self, job: Job, count: int, journal: Journal | None, repeating: Callable[[EpisodeRecord], Job]
    ) -> EpisodeRecords:
        """A record for each of `count` episodes, in any order: the journal's, then the rest as they end.

        The journal is trusted only once an episode of it has been played again, by the job that `repeating` gives.
        """
        missing = dict.fromkeys(range(count))
        first = next((record for record in journal or () if record["index"] in missing), None)
        if journal and first:
            check = repeating(first)
            journal.confirm(first, lambda: self._play_one(check, first["index"]), job.compared)
        for record in journal or ():
            if record["index"] in missing:
                del missing[record["index"]]
                yield record
        if journal and first:
            logger.warning("%s already holds %d of the %d episodes", journal.path, count - len(missing), count)
        if not missing:
            return
        with closing(self._run(job, deque(missing))) as records:
            for record in progress(records, "Evaluating", "episode", len(missing)):
                if journal:
                    journal.add(record)
                yield record

    def _play_one(self, job: Job, index: int) -> EpisodeRecord:
        (record,) = self._run(job, deque([index]))
        return record

    def _run(self, job: Job, waiting: deque[int]) -> EpisodeRecords:
        if self.name == "local":
            return job.run(waiting)
        return run_on_ray(job, waiting, self.workers, self.ray_options or {})
