"""A data file: which of its rows belong to which episode, and what they hold."""

from typing import Any, TypeAlias

import numpy as np

from ....support.lazy import lazy_property
from ...containers import parquet
from ...containers.parquet import TrackColumn
from ...containers.tracks import Track
from ...files import File, reading
from ...schema.roles import MAX_SENSOR_VALUES
from .listings import Listing

Rows: TypeAlias = slice | np.ndarray  # a slice where they lie in one run, as they nearly always do


class DataFile:
    """A parquet file. Its small columns are in memory; images and large columns are read when asked for."""

    def __init__(self, source: File) -> None:
        self.source = source
        self._tracks: dict[str, TrackColumn] = {}
        self._arrays: dict[str, np.ndarray | None] = {}
        with reading(source), parquet.open_parquet(source) as file:
            self.row_count: int = file.metadata.num_rows
            self.images = [field.name for field in file.schema_arrow if parquet.holds_images(field)]
            self.columns = [name for name in file.schema_arrow.names if name not in self.images]
            numeric = [field.name for field in file.schema_arrow if parquet.holds_numbers(field)]
            groups, leaves = list(map(file.metadata.row_group, range(file.num_row_groups))), parquet.leaves(file)
            counts = {name: sum(group.column(leaves[name]).num_values for group in groups) for name in numeric}
            self.large = [name for name in numeric if counts[name] > MAX_SENSOR_VALUES * self.row_count]
            self.small = [name for name in numeric if name not in self.large]
            table = parquet.read_columns(file, [name for name in self.columns if name not in (*self.large, "index")])
            self._columns = dict(zip(table.column_names, table.columns, strict=True))
            self._episodes, self._frames = map(self._whole_numbers, ("episode_index", "frame_index"))

    def rows_of(self, listing: Listing, neighbours: list[Listing]) -> Rows | None:
        """An episode's rows, in the order of its steps. `neighbours` are all episodes listed for this file."""
        if self._episodes is not None:
            return self._by_episode.get(listing.number)
        if len(neighbours) == 1:
            return self.all_rows
        if not self._by_episode:
            lengths = [other.length or 0 for other in neighbours]
            if not all(lengths) or sum(lengths) != self.row_count:
                raise ValueError(
                    "there is no episode_index column, and the episodes' lengths do not add up to the file's"
                )
            runs = np.split(np.arange(self.row_count), np.cumsum(lengths)[:-1])
            self._by_episode.update((o.number, self._in_order(run)) for o, run in zip(neighbours, runs, strict=True))
        return self._by_episode[listing.number]

    @property
    def all_rows(self) -> Rows:
        return self._in_order(np.arange(self.row_count))

    @property
    def episode_numbers(self) -> list[int]:
        return sorted(self._by_episode)

    def numbers(self, name: str, rows: Rows) -> np.ndarray | None:
        """These rows of a column; None unless each holds the same count of numbers."""
        if name not in self._arrays:
            column = self._column(name)
            self._arrays[name] = None if column.null_count else parquet.as_array(column)
        whole = self._arrays[name]
        return parquet.as_array(self.cut(name, rows)) if whole is None else whole[rows]

    def values(self, name: str, rows: Rows) -> list[Any]:
        """These rows of any column, as Python's values."""
        return self.cut(name, rows).to_pylist()

    def track(self, name: str, rows: Rows) -> Track | None:
        """These rows of a column of images or arrays."""
        if name not in self._tracks:
            self._tracks[name] = TrackColumn(self.source, name, name in self.images)
        return self._tracks[name].track(rows)

    def _column(self, name: str) -> Any:
        if name not in self._columns:
            with parquet.open_parquet(self.source) as file:
                self._columns[name] = parquet.read_columns(file, [name])[name]
        return self._columns[name]

    def cut(self, name: str, rows: Rows) -> Any:
        """These rows of any column, as Arrow has them."""
        return self._column(name)[rows] if isinstance(rows, slice) else parquet.take(self._column(name), rows)

    @lazy_property
    def _by_episode(self) -> dict[int, Rows]:
        if self._episodes is None or not self.row_count:
            return {}
        is_same = self._episodes[1:] == self._episodes[:-1]
        edges = [0, *(np.flatnonzero(~is_same) + 1).tolist(), self.row_count]
        runs: dict[int, Rows] = dict(
            zip(self._episodes[edges[:-1]].tolist(), map(slice, edges, edges[1:]), strict=True)
        )
        goes_back = self._frames is not None and (is_same & (self._frames[1:] < self._frames[:-1])).any()
        if len(runs) == len(edges) - 1 and not goes_back:
            return runs
        order = np.argsort(self._episodes, kind="stable")
        numbers, firsts = np.unique(self._episodes[order], return_index=True)
        return dict(zip(numbers.tolist(), map(self._in_order, np.split(order, firsts[1:])), strict=True))

    def _in_order(self, rows: np.ndarray) -> np.ndarray:
        if self._frames is None or len(np.unique(self._frames[rows])) < len(rows):
            return rows
        return rows[np.argsort(self._frames[rows])]

    def _whole_numbers(self, name: str) -> np.ndarray | None:
        values = parquet.as_array(self._columns[name]) if name in self._columns else None
        return None if values is None else values.reshape(self.row_count)


def count_of(rows: Rows) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)
