"""What an executor runs."""

from collections import deque
from collections.abc import Generator
from typing import Any, Protocol

EpisodeRecord = dict[str, Any]
"""What is kept of one episode, in JSON's types. Its "index" says which episode it is."""

EpisodeRecords = Generator[EpisodeRecord, None, None]


class Job(Protocol):
    """All that a process needs in order to play episodes."""

    @property
    def compared(self) -> tuple[str, ...]:
        """The entries of a record that must come out the same when its episode is played again."""

    @property
    def capacity(self) -> int:
        """How many unfinished episodes keep it busy."""

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        """Take episodes from `waiting`, which may grow between records, and yield a record as each ends."""
