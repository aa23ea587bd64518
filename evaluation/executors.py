"""Running an evaluation's episodes, after those that a journal already holds."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any, Protocol

from ..support.executors import Executor, Job
from ..support.terminal import progress
from .journal import EpisodeRecord, EpisodeRecords, Journal, is_close, logger

_TASKS_ALWAYS_CHECKED = 8  # of more tasks than this, at most a tenth of the finished episodes are played again


class EpisodeJob(Job, Protocol):
    """All that a process needs in order to play episodes, and to check those of a journal."""

    def first_steps(self) -> "EpisodeJob":
        """The job whose records hold only "index" and "first", the checksum of an episode's first output."""

    def repeating(self, record: EpisodeRecord) -> "EpisodeJob":
        """The job that plays this record's episode again, in a batch like the one that it had."""

    def outcome(self, record: EpisodeRecord) -> dict[str, Any]:
        """What must come out the same when the episode is played again."""

    def task_of(self, record: EpisodeRecord) -> str:
        """The episode's instruction, if it has one."""

    def can_use(self, record: EpisodeRecord) -> bool:
        """False for a record of an earlier release that scored this episode by other rules."""


def episode_records(executor: Executor, job: EpisodeJob, count: int, journal: Journal | None) -> EpisodeRecords:
    """A record for each of `count` episodes, in any order: the journal's, then the rest as they end."""
    missing = dict.fromkeys(range(count))
    if journal:
        _check(executor, job, journal, count)
        for record in _usable(job, journal, count):
            del missing[record["index"]]
            yield record
        if len(missing) < count:
            logger.warning("%s already holds %d of the %d episodes", journal.path, count - len(missing), count)
    if not missing:
        return
    with closing(executor.run(job, deque(missing))) as records:
        for record in progress(records, "Evaluating", "episode", len(missing)):
            if journal:
                journal.add(record)
            yield record


def _check(executor: Executor, job: EpisodeJob, journal: Journal, count: int) -> None:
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
    if not _repeats(executor, job, journal, count, chosen):
        return
    waiting = deque(index for index in firsts if index not in chosen)
    changes = {
        record["index"]: math.dist(firsts[record["index"]], record["first"])
        for record in (executor.run(job.first_steps(), waiting) if waiting else ())
        if not is_close(firsts[record["index"]], record["first"])
    }
    if changes:  # which may be no more than rounding, in another batch
        _repeats(executor, job, journal, count, [max(changes, key=changes.__getitem__)])


def _repeats(executor: Executor, job: EpisodeJob, journal: Journal, count: int, indices: list[int]) -> bool:
    def play_again(record: EpisodeRecord) -> dict[str, Any]:
        (again,) = executor.run(job.repeating(record), deque([record["index"]]))
        return job.outcome(again)

    records = (record for record in _usable(job, journal, count) if record["index"] in indices)
    return all(journal.confirm(each["index"], job.outcome(each), partial(play_again, each)) for each in records)


def _usable(job: EpisodeJob, journal: Journal, count: int) -> Iterator[EpisodeRecord]:
    """The journal's records that count, each episode once."""
    wanted = set(range(count))
    for record in journal:
        if record["index"] in wanted and job.can_use(record):
            wanted.remove(record["index"])
            yield record
