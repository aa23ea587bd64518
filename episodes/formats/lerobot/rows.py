"""Which rows of a data file belong to which episode."""

from typing import Any

import numpy as np

from ...storage import parquet
from ...storage.files import reading
from .metadata import Listing


class DataFile:
    """A parquet file, with every column but the images in memory."""

    def __init__(self, path: str) -> None:
        self.path = path
        with reading(path), parquet.open_parquet(path) as file:
            self.image_columns = [field.name for field in file.schema_arrow if parquet.holds_images(field)]
            self._table = parquet.read_columns(
                file, [n for n in file.schema_arrow.names if n not in self.image_columns]
            )
            self.group_sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
            self.column_names: list[str] = self._table.column_names
            self._episodes, self._frames = map(self._whole_numbers, ("episode_index", "frame_index"))

    def rows_of(self, listing: Listing, neighbours: list[Listing]) -> np.ndarray:
        """An episode's row numbers, in the order of its steps. `neighbours` are all episodes listed for this file."""
        if self._episodes is not None:
            rows = np.flatnonzero(self._episodes == listing.number)
        else:
            lengths = [other.length or self._table.num_rows for other in neighbours]
            if len(neighbours) > 1 and sum(lengths) != self._table.num_rows:
                raise ValueError(
                    "there is no episode_index column, and the episodes' lengths do not add up to the file's"
                )
            start = sum(lengths[: neighbours.index(listing)])
            rows = np.arange(start, start + listing.length) if len(neighbours) > 1 and listing.length else self.all_rows
        return self.in_order(rows)

    @property
    def all_rows(self) -> np.ndarray:
        return np.arange(self._table.num_rows)

    @property
    def episode_numbers(self) -> list[int]:
        return [] if self._episodes is None else np.unique(self._episodes).tolist()

    def in_order(self, rows: np.ndarray) -> np.ndarray:
        if self._frames is None or len(np.unique(self._frames[rows])) < len(rows):
            return rows
        return rows[np.argsort(self._frames[rows])]

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        """These rows of each column, still as Arrow has them."""
        is_run = (np.diff(rows) == 1).all()
        table = self._table.slice(rows[0], len(rows)) if is_run else self._table.take(rows)
        return dict(zip(self.column_names, table.columns, strict=True))

    def _whole_numbers(self, name: str) -> np.ndarray | None:
        values = parquet.as_array(self._table[name]) if name in self.column_names else None
        return None if values is None else values.reshape(self._table.num_rows)
