"""The list of episodes: the files that each lies in, and what else is said of it."""

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

from ...files import reading
from ..reader import MAX_EPISODES
from .metadata import Metadata

_KNOWN_FIELDS = ("episode_index", "length", "tasks", "dataset_from_index", "dataset_to_index")


class Clip(NamedTuple):
    """An episode's stretch of one video file, in seconds; or in frames, of a video that has `total` of them."""

    file: str
    start: float = 0.0
    end: float = math.inf
    total: int | None = None


class Listing(NamedTuple):
    """An episode as the metadata has it."""

    number: int
    length: int | None
    tasks: list[str]
    clips: dict[str, Clip]
    extras: dict[str, Any]  # its other fields

    @classmethod
    def of(cls, row: dict[str, Any], clips: dict[str, Clip]) -> "Listing":
        tasks = row.get("tasks") or []
        extras = {name: value for name, value in row.items() if is_extra(name) and value is not None}
        return cls(
            int(row["episode_index"]), row.get("length"), [tasks] if isinstance(tasks, str) else tasks, clips, extras
        )


class EpisodeList:
    """Episodes by the data file that is said to hold them. Only a scan asks for `listings`."""

    numbers: Mapping[str, Sequence[int]]
    notes: tuple[str, ...] = ()

    def listings(self, data_file: str, only: set[int] | None = None) -> list[Listing]:
        raise NotImplementedError

    def video_files(self, data_file: str) -> list[str]:
        raise NotImplementedError

    def checksum(self, data_file: str) -> int:
        """Of all that is said of a file's episodes."""
        raise NotImplementedError


class EpisodeLines(EpisodeList):
    """The list of v2, in which each episode has files of its own."""

    def __init__(self, meta: Metadata) -> None:
        self._meta, lines = meta, meta.optional("meta/episodes.jsonl", lines=True)
        self.rows: dict[int, dict[str, Any]] = {}
        with reading(meta.tree.path("meta/episodes.jsonl")):
            for row in lines or [{"episode_index": number} for number in meta.data_paths.by_episode]:
                if self.rows.setdefault(int(row["episode_index"]), row) != row:
                    raise listed_twice(row["episode_index"])
            self.present, total = len(self.rows), meta.total("episodes")
            if self.present < total:
                self._account_for(total, is_listed=bool(lines))
            by_file = defaultdict(list)
            for number in sorted(self.rows):
                by_file[self._data_file(number)].append(number)
            self.numbers = dict(by_file)

    def listings(self, data_file: str, only: set[int] | None = None) -> list[Listing]:
        numbers = [number for number in self.numbers[data_file] if only is None or number in only]
        return [Listing.of(self.rows[number], self._clips(number)) for number in numbers]

    def video_files(self, data_file: str) -> list[str]:
        return [clip.file for number in self.numbers[data_file] for clip in self._clips(number).values()]

    def checksum(self, data_file: str) -> int:
        return zlib.crc32(json.dumps([self.rows[number] for number in self.numbers[data_file]]).encode())

    def _account_for(self, total: int, is_listed: bool) -> None:
        """Episodes that info.json counts and the list lacks are missing, unless only that count is wrong."""
        if is_listed and unlisted_files(self._meta, set(map(self._data_file, self.rows))):
            raise cut_off(self.present, total)
        if is_listed and self._meta.total("frames") <= sum(row.get("length") or 0 for row in self.rows.values()):
            self.notes = (f"info.json counts {total} episodes, but the set lists and holds {self.present}",)
        elif total > MAX_EPISODES:
            raise cut_off(self.present, total)
        else:
            unused = (number for number in count() if number not in self.rows)
            self.rows |= {number: {"episode_index": number} for number in islice(unused, total - self.present)}

    def _data_file(self, number: int) -> str:
        return self._meta.data_paths.of_episode(number, number // self._meta.chunk_size)

    def _clips(self, number: int) -> dict[str, Clip]:
        chunk = number // self._meta.chunk_size
        return {key: Clip(self._meta.video_paths.of_episode(number, chunk, key)) for key in self._meta.cameras}


def is_extra(field: str) -> bool:
    return field not in _KNOWN_FIELDS and not field.startswith(("data/", "videos/", "meta/", "stats/"))


def unlisted_files(meta: Metadata, used: Container[str]) -> list[str]:
    """The data files that are not among `used`."""
    return [
        name for name in meta.tree.files if name.startswith("data/") and name.endswith(".parquet") and name not in used
    ]


def listed_twice(number: int) -> ValueError:
    return ValueError(f"episode {number} is listed twice, in different ways")


def cut_off(count: int, total: int) -> ValueError:
    return ValueError(f"it lists {count} episodes, but info.json counts {total}: it may be cut off")
