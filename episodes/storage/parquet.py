"""The Parquet container, and its columns as arrays."""

import zlib
from typing import Any

import numpy as np

from ...support.extras import require
from .files import checked, reading

MAX_GROUP_BYTES = 4 << 30
_ROWS_AT_ONCE = 1 << 14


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
    if file.metadata.num_rows <= _ROWS_AT_ONCE:
        table = file.read(names, use_threads=False)
    else:  # read whole, a column of lists takes several times its size
        arrow = require("pyarrow", "lerobot")
        batches = (
            [b.column(name) for b in file.iter_batches(_ROWS_AT_ONCE, columns=[name], use_threads=False)]
            for name in names
        )
        table = arrow.table(list(map(arrow.concat_arrays, batches)), names)
    table.validate(full=True)
    if table.num_rows != file.metadata.num_rows:
        raise ValueError(f"the file is corrupt: it holds {table.num_rows} of {file.metadata.num_rows} rows")
    return table


def release_memory() -> None:
    """Have Arrow hand back what it keeps of freed tables, which after a large file is hundreds of megabytes."""
    require("pyarrow", "lerobot").default_memory_pool().release_unused()


def as_array(column: Any) -> np.ndarray | None:
    """A column of numbers, or of nested lists of them, as (rows, ...). Null is NaN. Any other column gives None."""
    arrow = require("pyarrow", "lerobot")
    types, values, shape = arrow.types, column, [len(column)]
    if isinstance(column, arrow.ChunkedArray):
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    values = getattr(values, "storage", values)  # an extension type, as `datasets` has for matrices
    while types.is_list(values.type) or types.is_large_list(values.type) or types.is_fixed_size_list(values.type):
        if values.null_count:
            return None
        if types.is_fixed_size_list(values.type):
            start, width = values.offset * values.type.list_size, values.type.list_size
        elif len(lengths := np.diff(_plain(values.offsets))) and lengths.min() == lengths.max():
            start, width = values.offsets[0].as_py(), int(lengths[0])
        else:
            return None
        shape.append(width)
        values = values.values.slice(start, len(values) * width)  # `flatten` would import pyarrow.compute
    if not (types.is_integer(values.type) or types.is_floating(values.type) or types.is_boolean(values.type)):
        return None
    return _plain(values).reshape(shape)


def _plain(values: Any) -> np.ndarray:
    # `to_numpy` would import pandas wherever that is installed, which takes longer than opening a recording.
    if values.null_count:
        return np.array([np.nan if value is None else value for value in values.to_pylist()])
    if values.type.bit_width == 1:
        return np.from_dlpack(values.cast("uint8")).view(bool)
    return np.from_dlpack(values)


def take(table: Any, rows: np.ndarray) -> Any:
    """These rows of a table or a column. The indices are given as Arrow's own, again to keep pandas out."""
    arrow, indices = require("pyarrow", "lerobot"), np.ascontiguousarray(rows, np.int64)
    if len(rows) and (np.diff(rows) == 1).all():  # without pyarrow.compute, which is slow to import
        return table.slice(int(rows[0]), len(rows))
    return table.take(arrow.Array.from_buffers(arrow.int64(), len(rows), [None, arrow.py_buffer(indices)]))


def checksum(table: Any) -> int:
    """Of a table's names and values. A slice is copied first, so that the rows beside it do not count."""
    arrow = require("pyarrow", "lerobot")
    batch = arrow.record_batch([arrow.concat_arrays(column.chunks) for column in table.columns], table.column_names)
    return zlib.crc32(batch.serialize(), zlib.crc32(ascii(table.column_names).encode()))


def holds_numbers(field: Any) -> bool:
    """Whether a column holds numbers, or nested lists of them."""
    types, kind = require("pyarrow", "lerobot").types, getattr(field.type, "storage_type", field.type)
    while types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        kind = kind.value_type
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)


def holds_images(field: Any) -> bool:
    """Whether a column is a struct of `bytes` and `path`, or bare bytes."""
    return "binary" in str(field.type).partition("<")[0] or "bytes" in _children(field.type)


def leaves(file: Any) -> dict[str, int]:
    """For each column, the number in the file's footer of the leaf with its values, or with its images' bytes."""
    found, count = {}, 0
    for field in file.schema_arrow:
        children = _children(field.type)
        found[field.name] = count + (list(children).index("bytes") if "bytes" in children else 0)
        count += _leaf_count(field.type)
    return found


def _children(kind: Any) -> dict[str, Any]:
    kind = getattr(kind, "storage_type", kind)
    return {kind.field(number).name: kind.field(number).type for number in range(kind.num_fields)}


def _leaf_count(kind: Any) -> int:
    return sum(map(_leaf_count, _children(kind).values())) or 1
