"""The list of episodes: the files that each lies in, and what else is said of it."""

import json
import math
import zlib
from array import array
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from ....support.errors import require
from ...containers import parquet
from ...files import reading
from ..reader import MAX_EPISODES
from .metadata import Metadata, PathTemplate

_KNOWN_FIELDS = ("episode_index", "length", "tasks", "dataset_from_index", "dataset_to_index")


class Clip(NamedTuple):
    """An episode's stretch of one video file."""

    file: str
    start: float = 0.0  # in seconds; NaN where the metadata gives no times
    end: float = math.inf
    next_start: float = math.inf  # of the following episode in the file
    rows_before: int = 0  # of the earlier episodes in the file
    all_rows: int | None = None  # of all episodes in the file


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
                    raise _listed_twice(row["episode_index"])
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
            raise _cut_off(self.present, total)
        if is_listed and self._meta.total("frames") <= sum(row.get("length") or 0 for row in self.rows.values()):
            self.notes = (f"info.json counts {total} episodes, but the set lists and holds {self.present}",)
        elif total > MAX_EPISODES:
            raise _cut_off(self.present, total)
        else:
            unused = (number for number in count() if number not in self.rows)
            self.rows |= {number: {"episode_index": number} for number in islice(unused, total - self.present)}

    def _data_file(self, number: int) -> str:
        return self._meta.data_paths.of_episode(number, number // self._meta.chunk_size)

    def _clips(self, number: int) -> dict[str, Clip]:
        chunk = number // self._meta.chunk_size
        return {key: Clip(self._meta.video_paths.of_episode(number, chunk, key)) for key in self._meta.cameras}


class EpisodeTable(EpisodeList):
    """The list of v3, in which episodes share files. It is kept as columns, since it may have millions of rows.

    Where the table does not name a file, it is the only one of its kind.
    """

    def __init__(self, meta: Metadata) -> None:
        self._meta = meta
        self._known_stretches: dict[str, tuple[np.ndarray, ...]] = {}
        with reading(meta.tree.path("meta/episodes")):
            if not (tables := list(map(meta.table, meta.episode_tables))):
                raise _cut_off(0, meta.total("episodes"))
            self._table = require("pyarrow", "lerobot").concat_tables(tables, promote_options="permissive")
            self._drop_repeats()
            if len(self._table) < meta.total("episodes"):
                raise _cut_off(len(self._table), meta.total("episodes"))
            files, codes = self._files("data", meta.data_paths)
            order = np.argsort(codes, kind="stable")
            groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(order) else []
            self._rows = {files[codes[rows[0]]]: rows for rows in sorted(groups, key=lambda rows: rows[0])}
            self.numbers = {file: array("q", self._episodes[rows].tobytes()) for file, rows in self._rows.items()}
            self._videos = {key: self._files(f"videos/{key}", meta.video_paths, key) for key in meta.cameras}
        parquet.release_memory()

    def listings(self, data_file: str, only: set[int] | None = None) -> list[Listing]:
        rows = self._rows[data_file]
        rows = rows if only is None else rows[np.isin(self._episodes[rows], list(only))]
        names = [
            name for name in self._table.column_names if is_extra(name) or name in ("episode_index", "length", "tasks")
        ]
        clips = {key: self._clips(key, rows) for key in self._videos}
        fields = parquet.take(self._table.select(names), rows).to_pylist()
        return [Listing.of(row, {key: each[n] for key, each in clips.items()}) for n, row in enumerate(fields)]

    def video_files(self, data_file: str) -> list[str]:
        rows = self._rows[data_file]
        return [files[code] for files, codes in self._videos.values() for code in sorted(set(codes[rows].tolist()))]

    def checksum(self, data_file: str) -> int:
        names = [name for name in self._table.column_names if not name.startswith("meta/")]
        rows = self._rows[data_file]
        counted = [self._clips(key, rows[:1]) for key in self._videos if not self._has_times(key)]
        return zlib.crc32(ascii(counted).encode(), parquet.checksum(parquet.take(self._table.select(names), rows)))

    def _drop_repeats(self) -> None:
        """Sort the table by episode, with each once."""
        self._episodes = self._column("episode_index")
        if np.isnan(self._episodes).any():
            raise ValueError("an episode has no episode_index")
        if (np.diff(self._episodes) <= 0).any():
            numbers, firsts, places = np.unique(self._episodes, return_index=True, return_inverse=True)
            for row in np.flatnonzero(firsts[places] != np.arange(len(places))).tolist():
                if self._table.slice(row, 1).to_pylist() != self._table.slice(firsts[places[row]], 1).to_pylist():
                    raise _listed_twice(self._episodes[row])
            self._table, self._episodes = parquet.take(self._table, firsts), numbers
        self._episodes = self._episodes.astype(np.int64)

    def _files(self, prefix: str, paths: PathTemplate, key: str = "") -> tuple[list[str], np.ndarray]:
        """The distinct files of one kind, and which of them each episode lies in."""
        chunks, files = self._column(f"{prefix}/chunk_index"), self._column(f"{prefix}/file_index")
        if np.isnan(files).all():
            return self._unnamed_files(paths, key)
        chunks = np.nan_to_num(chunks)
        episodes = self._episodes * paths.names_episodes
        identities = np.where(
            np.isnan(files), -1, (chunks * (np.nanmax(files) + 1) + files) * (episodes.max() + 1) + episodes
        )
        _, firsts, codes = np.unique(identities, return_index=True, return_inverse=True)
        names = [
            _unnamed(prefix)
            if math.isnan(files[n])
            else paths.fill(int(self._episodes[n]), int(chunks[n]), int(files[n]), key)
            for n in firsts.tolist()
        ]
        if len(names) == 1 and names[0] not in self._meta.tree and len(found := self._of_kind(paths, key)) == 1:
            names = found
        distinct, merged = np.unique(names, return_inverse=True)  # a template may ignore the chunk
        return distinct.tolist(), merged[codes]

    def _unnamed_files(self, paths: PathTemplate, key: str) -> tuple[list[str], np.ndarray]:
        """Rows can be found in any data file, by their episode_index. Frames can be found only in a lone video."""
        found = self._of_kind(paths, key) or [paths.fill(0, 0, 0, key)]
        return [_unnamed(f"videos/{key}") if key and len(found) > 1 else found[0]], np.zeros(len(self._episodes), int)

    def _of_kind(self, paths: PathTemplate, key: str) -> list[str]:
        return paths.all_files(key, is_only_camera=len(self._meta.cameras) == 1)

    def _has_times(self, key: str) -> bool:
        return f"videos/{key}/from_timestamp" in self._table.column_names

    def _clips(self, key: str, rows: np.ndarray) -> list[Clip]:
        names, codes = self._videos[key]
        files = [names[code] for code in codes[rows].tolist()]
        clips = map(Clip, files, *(values[rows].tolist() for values in self._stretches(key)))
        is_timed = self._has_times(key)
        return [Clip(_unnamed(f"videos/{key}")) if is_timed and math.isnan(clip.start) else clip for clip in clips]

    def _stretches(self, key: str) -> tuple[np.ndarray, ...]:
        """For each episode, the fields of its `Clip` that follow the file."""
        if key not in self._known_stretches:
            codes, lengths = self._videos[key][1], np.nan_to_num(self._column("length")).astype(int)
            starts, ends = (self._column(f"videos/{key}/{end}_timestamp") for end in ("from", "to"))
            order, totals = np.lexsort((starts, codes)), np.bincount(codes, lengths).astype(int)
            before, following = np.empty_like(lengths), np.full(len(codes), math.inf)
            before[order] = lengths[order].cumsum() - lengths[order] - (totals.cumsum() - totals)[codes[order]]
            following[order[:-1]] = np.where(np.diff(codes[order]) == 0, starts[order[1:]], math.inf)
            ends, following = (np.nan_to_num(times, nan=math.inf, posinf=math.inf) for times in (ends, following))
            self._known_stretches[key] = starts, ends, following, before, totals[codes]
        return self._known_stretches[key]

    def _column(self, name: str) -> np.ndarray:
        """As floats, with NaN for what is not stated."""
        column = self._table[name] if name in self._table.column_names and len(self._table) else None
        values = None if column is None else parquet.as_array(column)
        return np.full(len(self._table), np.nan) if values is None else values.reshape(len(self._table)).astype(float)


def is_extra(field: str) -> bool:
    return field not in _KNOWN_FIELDS and not field.startswith(("data/", "videos/", "meta/", "stats/"))


def unlisted_files(meta: Metadata, used: Container[str]) -> list[str]:
    """The data files that are not among `used`."""
    return [
        name for name in meta.tree.files if name.startswith("data/") and name.endswith(".parquet") and name not in used
    ]


def _listed_twice(number: int) -> ValueError:
    return ValueError(f"episode {number} is listed twice, in different ways")


def _cut_off(count: int, total: int) -> ValueError:
    return ValueError(f"it lists {count} episodes, but info.json counts {total}: it may be cut off")


def _unnamed(folder: str) -> str:
    return f"{folder}/(a file that meta/episodes does not name)"
