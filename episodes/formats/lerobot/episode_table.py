"""The list of episodes of v3, kept as columns, since it may have millions of rows."""

import math
import zlib
from array import array
from typing import Any

import numpy as np

from ....support.errors import require
from ...containers import parquet
from ...files import reading
from .listings import Clip, EpisodeList, Listing, cut_off, is_extra, listed_twice
from .metadata import Metadata
from .paths import PathTemplate


class EpisodeTable(EpisodeList):
    """Episodes that share files. Where the table does not name a file, it is the only one of its kind."""

    def __init__(self, meta: Metadata) -> None:
        self._meta = meta
        with reading(meta.tree.path("meta/episodes")):
            if not (tables := list(map(meta.table, meta.episode_tables))):
                raise cut_off(0, meta.total("episodes"))
            self._table = require("pyarrow", "lerobot").concat_tables(tables, promote_options="permissive")
            self._drop_repeats()
            if len(self._table) < meta.total("episodes"):
                raise cut_off(len(self._table), meta.total("episodes"))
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
                    raise listed_twice(self._episodes[row])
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
        if self._has_times(key):
            starts, ends = (self._column(f"videos/{key}/{end}_timestamp", rows) for end in ("from", "to"))
            spans = zip(files, starts.tolist(), np.nan_to_num(ends, nan=math.inf).tolist(), strict=True)
            return [Clip(_unnamed(f"videos/{key}")) if math.isnan(span[1]) else Clip(*span) for span in spans]
        # The episodes of a video then lie end to end.
        lengths, order = np.nan_to_num(self._column("length")).astype(int), np.argsort(codes, kind="stable")
        totals, ends = np.bincount(codes, lengths).astype(int), np.empty_like(lengths)
        ends[order] = lengths[order].cumsum() - (totals.cumsum() - totals)[codes[order]]
        return list(
            map(Clip, files, (ends - lengths)[rows].tolist(), ends[rows].tolist(), totals[codes[rows]].tolist())
        )

    def _column(self, name: str, rows: np.ndarray | None = None) -> Any:
        """As floats, with NaN for what is not stated."""
        column = self._table[name] if name in self._table.column_names and len(self._table) else None
        values = None if column is None else parquet.as_array(column if rows is None else parquet.take(column, rows))
        count = len(self._table if rows is None else rows)
        return np.full(count, np.nan) if values is None else values.reshape(count).astype(float)


def _unnamed(folder: str) -> str:
    return f"{folder}/(a file that meta/episodes does not name)"
