"""An episode in Minari's Arrow or Parquet storage, as columns with the names that its HDF5 storage gives them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...frames.images import is_image
from ...support.errors import require
from ..files import File
from . import parquet
from .arrays import ArrayColumn
from .tracks import ChunkedTrack, EncodedRows, Track, chunk_places

_PADDED = ("actions", "rewards", "terminations", "truncations")  # by a row, beside the final observation


class ArrowColumn(ArrayColumn):
    """A leaf of the table in `files`, which lie in `folder`. `stored` is its name there. An episode is read whole."""

    def __init__(self, folder: File, files: Sequence[str], stored: str, values: np.ndarray) -> None:
        super().__init__(stored, values.shape, values.dtype)
        self._folder, self._files, self._values = folder, files, values

    @property
    def chunk_rows(self) -> int:
        return max(len(self), 1)

    def load(self, rows: range) -> np.ndarray:
        return self._values[rows.start : rows.stop]

    def track(self, rows: range, shape: tuple[int, ...], dtype: str) -> Track:
        key = json.dumps([self._files, self.name, self.shape[1:]])
        return ArrowTrack.inside(self._folder, shape, chunk_places(0, rows, self.chunk_rows), key, dtype=dtype)

    @property
    def first_image(self) -> bytes | None:
        first = next(iter(self._values), None)
        return first if isinstance(first, bytes) and is_image(first) else None


class ArrowTrack(ChunkedTrack):
    """Rows of a column of the episode whose folder is `path`. `key` is [files, column, the shape of a row]."""

    def load_chunk(self, column: int, number: int, /) -> np.ndarray | EncodedRows:
        files, name, shape = json.loads(self.key)
        values = arrow_columns(self.file, files, {name: shape})[name].read()
        for file in files:
            self.check_member_unchanged(file)
        return EncodedRows(values) if values.dtype.hasobject else values

    def fingerprint(self) -> str:
        return " ".join(self.file.child(name).fingerprint for name in json.loads(self.key)[0])


def arrow_columns(folder: File, files: Sequence[str], shapes: Mapping[str, Any]) -> dict[str, ArrowColumn]:
    """Minari stores arrays flat. `shapes` has those of its spaces, by their names in the HDF5 storage."""
    tables = [_read_table(folder.child(name)) for name in files]
    if not tables:
        raise ValueError("it is counted but has no file: the recording was cut off")
    table = require("pyarrow", "lerobot").concat_tables(tables)
    names, columns = {name.replace("/_index_", "/"): name for name in shapes}, {}
    for field, column in zip(table.schema, table.columns, strict=True):
        for stored, values in _arrays(field.name, field, column.combine_chunks()):
            name = names.get(stored, stored)
            if shapes.get(name) is not None and not values.dtype.hasobject:
                values = values.reshape(len(values), *shapes[name])
            columns[name] = ArrowColumn(folder, files, stored, values[:-1] if field.name in _PADDED else values)
    return columns


def _read_table(file: File) -> Any:
    if file.path.endswith(".parquet"):
        with parquet.open_parquet(file) as opened:
            return parquet.read_columns(opened, opened.schema_arrow.names)
    table = require("pyarrow.ipc", "lerobot").open_file(file.checked().read()).read_all()
    table.validate(full=True)  # Arrow trusts the offsets in a file, and a damaged one would end the process
    return table


def _arrays(name: str, field: Any, column: Any) -> Iterator[tuple[str, np.ndarray]]:
    types = require("pyarrow", "lerobot").types
    if types.is_struct(field.type):
        for number, child in enumerate(field.type):
            yield from _arrays(f"{name}/{child.name}", child, column.field(number))
        return
    if name.partition("/")[0] in _PADDED and column.null_count == 1:  # a space that Minari pads with null
        column = require("pyarrow", "lerobot").concat_arrays([column[:-1], column[:1]])
    values = parquet.as_array(column)
    if values is None:
        values = np.fromiter(column.to_pylist(), object, len(column))
    elif (shape := (field.metadata or {}).get(b"shape")) is not None:
        values = values.reshape(len(values), *(int(length) for length in shape.split(b",") if length))
    yield name, values
