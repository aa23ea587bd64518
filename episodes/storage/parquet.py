"""The Parquet container: columns as arrays, and image columns as tracks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...frames.resize import Size
from ...support.extras import require
from .files import checked, reading
from .memory import RecentlyUsed
from .tracks import Track, colour_shape

MAX_GROUP_BYTES = 4 << 30

# Parquet yields a column's row group only whole, so one is kept per camera until its frames have been played.
_image_groups: RecentlyUsed[Any] = RecentlyUsed(64 << 20, lambda column: column.nbytes, at_least=4)


def open_parquet(path: str) -> Any:
    """A ParquetFile, to use in a `with` block."""
    parquet = require("pyarrow.parquet", "lerobot")
    with reading(f"{checked(path)}: cut off, corrupt or not Parquet"):
        file = parquet.ParquetFile(path, page_checksum_verification=True)
        if any(file.metadata.row_group(n).total_byte_size > MAX_GROUP_BYTES for n in range(file.num_row_groups)):
            raise ValueError(f"a row group is past the limit of {MAX_GROUP_BYTES >> 30} GiB")
    return file


def read_columns(file: Any, names: list[str]) -> Any:
    """These columns as a table."""
    table = file.read(names, use_threads=False)
    table.validate(full=True)
    if table.num_rows != file.metadata.num_rows:
        raise ValueError(f"the file is corrupt: it holds {table.num_rows} of {file.metadata.num_rows} rows")
    return table


def as_array(column: Any) -> np.ndarray | None:
    """A column of numbers, or of nested lists of them, as (rows, ...). Null is NaN. Any other column gives None."""
    types = require("pyarrow", "lerobot").types
    values, shape = column.combine_chunks(), [len(column)]
    values = getattr(values, "storage", values)  # an extension type, as `datasets` has for matrices
    while types.is_list(values.type) or types.is_large_list(values.type) or types.is_fixed_size_list(values.type):
        if values.null_count:
            return None
        if types.is_fixed_size_list(values.type):
            shape.append(values.type.list_size)
        elif len(lengths := np.unique(np.diff(_plain(values.offsets)))) == 1:
            shape.append(int(lengths[0]))
        else:
            return None
        values = values.flatten()
    if not (types.is_integer(values.type) or types.is_floating(values.type) or types.is_boolean(values.type)):
        return None
    return _plain(values).reshape(shape)


def _plain(values: Any) -> np.ndarray:
    # `to_numpy` would import pandas wherever that is installed, which takes longer than opening a recording.
    if values.null_count or values.type.bit_width == 1:
        return np.array([np.nan if value is None else value for value in values.to_pylist()])
    return np.from_dlpack(values)


def holds_images(field: Any) -> bool:
    """Whether a column is a struct of `bytes` and `path`, or bare bytes."""
    return "binary" in str(field.type).partition("<")[0] or any(
        field.type.field(number).name == "bytes" for number in range(field.type.num_fields)
    )


def image_track(path: str, group_sizes: list[int], column: str, rows: np.ndarray) -> Track:
    """Some rows of an image column."""
    ends = np.cumsum(group_sizes)
    groups = np.searchsorted(ends, rows, side="right")
    places = np.stack([groups, rows - np.append(0, ends)[groups]], axis=1)
    unmeasured = ParquetTrack(path, (1, 1, 3), places, column)
    return ParquetTrack(path, colour_shape(next(unmeasured.fetch(places[:1].tolist(), None))), places, column)


class ParquetTrack(Track):
    """Images at (row group, row in it) of the column `key`."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes]:
        for group, row in places:
            images = _image_groups.get((self.path, self.version, self.key, group), partial(self._read_group, group))
            value = images[row].as_py()
            if not (image := value["bytes"] if isinstance(value, dict) else value):
                raise ValueError(f"the column {self.key} holds no image there")
            yield image

    def _read_group(self, group: int) -> Any:
        with open_parquet(self.path) as file:
            table = file.read_row_group(group, [self.key], use_threads=False)
        table.validate(full=True)
        return table[self.key]
