"""Running an evaluation's episodes, here or on Ray, and resuming."""

from collections import deque
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

from ...support.arguments import one_of
from ...support.errors import ConfigError
from ...support.progress import progress
from .journal import EpisodeRecord, Journal, logger

EpisodeRecords = Generator[EpisodeRecord, None, None]


class Job(Protocol):
    """All that a process needs in order to play episodes."""

    @property
    def capacity(self) -> int:
        """How many unfinished episodes keep it busy."""

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        """Take episodes from `waiting`, which may grow between records, and yield a record as each ends."""


@dataclass(frozen=True)
class Executor:
    """Where episodes are played. `workers` and `ray_options` describe Ray's workers."""

    name: str
    workers: int | None
    ray_options: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        if one_of("executor", self.name, ("local", "ray")) == "local" and self.ray_options is not None:
            raise ConfigError('ray_options needs executor="ray"')

    def records(self, job: Job, count: int, journal: Journal | None) -> EpisodeRecords:
        """A record for each of `count` episodes, in any order: the journal's, then the rest as they end."""
        missing = dict.fromkeys(range(count))
        for record in journal or ():
            if record["index"] in missing:
                del missing[record["index"]]
                yield record
        if journal and len(missing) < count:
            logger.warning("%s already holds %d of the %d episodes", journal.path, count - len(missing), count)
        if not missing:
            return
        with closing(self._run(job, deque(missing))) as records:
            for record in progress(records, "Evaluating", "episode", len(missing)):
                if journal:
                    journal.add(record)
                yield record

    def _run(self, job: Job, waiting: deque[int]) -> EpisodeRecords:
        if self.name == "local":
            return job.run(waiting)
        from .ray_cluster import run_on_ray

        return run_on_ray(job, waiting, self.workers, self.ray_options or {})
