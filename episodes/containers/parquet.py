"""The Parquet container: columns of numbers as arrays, and columns of images or large arrays as tracks."""

import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...frames.resize import Size
from ...support.errors import require
from ..files import File, Ranges, preload, reading
from . import memory
from .parquet_pages import CODECS, ValuePlace, inflated, value_places
from .tracks import Track, chunk_weight, image_type

MAX_GROUP_BYTES = 4 << 30
_ROWS_AT_ONCE = 1 << 14
_SMALL_STRETCH = 1 << 18  # bytes beside an image that are inflated and thrown away, rather than kept


def open_parquet(source: File) -> Any:
    """A ParquetFile, to use in a `with` block."""
    parquet = require("pyarrow.parquet", "lerobot")
    with reading(f"{source.checked()}: cut off, corrupt or not Parquet"):
        preload([source])
        file = parquet.ParquetFile(source.source(), page_checksum_verification=True)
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


class PageTrack(Track):
    """Images at `ValuePlace`s. `key` is the codec."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes]:
        values = list(map(ValuePlace._make, places))
        small = [place[:2] for place in values if place.inflated_size - place.size < _SMALL_STRETCH]
        fetched = iter(self.file.read_ranges(small))
        for place in values:
            if place.inflated_size - place.size < _SMALL_STRETCH:
                stretch = memoryview(inflated(next(fetched), place.inflated_size, self.key))
            else:
                stretch = memory.chunks.get((self.file, *place[:2]), partial(self._read_stretch, place), chunk_weight)
            yield bytes(stretch[place.start : place.start + place.size])

    def byte_ranges(self, places: list) -> Iterable[tuple[File, Ranges]]:
        return [(self.file, [place[:2] for place in places if (self.file, *place[:2]) not in memory.chunks])]

    def _read_stretch(self, place: ValuePlace) -> memoryview:
        [stored] = self.file.read_ranges([place[:2]])
        return memoryview(inflated(stored, place.inflated_size, self.key))


class RowGroupTrack(Track):
    """Images or arrays at (row group, row in it) of the column `key`."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        for group, row in places:
            column = memory.chunks.get((self.file, self.key, group), partial(self._read_group, group), chunk_weight)
            value = column[row : row + 1]
            if (array := as_array(value)) is not None:
                yield array.reshape(self.shape).astype(self.dtype)
            elif isinstance(image := _image_of(value[0].as_py()), bytes) and image:
                yield image
            else:
                raise ValueError(f"the column {self.key} holds no image or array of shape {self.shape} there")

    def _read_group(self, group: int) -> Any:
        with open_parquet(self.file) as file:
            table = file.read_row_group(group, [self.key], use_threads=False)
        table.validate(full=True)
        return table[self.key]


class TrackColumn:
    """A column of images or of arrays, from which the track of any rows can be cut."""

    def __init__(self, source: File, name: str, holds_images: bool) -> None:
        self._source, self._name, self._holds_images = source, name, holds_images
        with open_parquet(source) as file:
            sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
            groups = np.arange(len(sizes)).repeat(sizes)
            self._places = np.stack([groups, np.arange(len(groups)) - np.append(0, sizes).cumsum()[groups]], axis=1)
            self._kind: type[Track] = RowGroupTrack
            if not holds_images:
                first = next(file.iter_batches(1, columns=[name], use_threads=False))
                self._first_row = as_array(first.column(name))
            elif located := _located_images(file, source, name):
                self._kind, (self._name, self._places) = PageTrack, located

    def track(self, rows: slice | np.ndarray) -> Track | None:
        """None where the column's values are not arrays of one shape."""
        build = partial(self._kind.inside, self._source, places=self._places[rows], key=self._name)
        if not self._holds_images:
            row = self._first_row
            return None if row is None or not row.size else build(row.shape[1:], dtype=row.dtype.name)
        unmeasured = build((1, 1, 3))
        shape, dtype = image_type(bytes(next(unmeasured.fetch(unmeasured.places[:1].tolist(), None))))
        return build(shape, dtype=dtype)


def _located_images(file: Any, source: File, name: str) -> tuple[str, np.ndarray] | None:
    """The codec and each row's `ValuePlace`; None for an unusual encoding, or a row without an image."""
    leaf, places = leaves(file)[name], []
    chunks = [file.metadata.row_group(number).column(leaf) for number in range(file.num_row_groups)]
    codecs = {CODECS.get(chunk.compression) for chunk in chunks}
    if len(codecs) != 1 or (codec := codecs.pop()) is None:
        return None
    for group, chunk in enumerate(chunks):
        offset = chunk.dictionary_page_offset or chunk.data_page_offset
        _held = source.storage.expect(source, [(offset, chunk.total_compressed_size)], is_urgent=True)  # read twice
        # pyarrow reads first, so that damage is worded by it. Its values say which image each row has.
        batches = file.iter_batches(32, [group], [name], use_threads=False)
        wanted = [hash(_image_of(value)) for batch in batches for value in batch.column(name).to_pylist()]
        stored = source.read_ranges([(offset, chunk.total_compressed_size)])[0] if wanted else b""
        has_levels = file.schema.column(leaf).max_definition_level > 0
        found = {hash(image): place for image, place in value_places(stored, offset, codec, has_levels)}
        if not found.keys() >= set(wanted):
            return None
        places += [found[key] for key in wanted]
    return codec, np.array(places, np.int64)


def _image_of(value: Any) -> Any:
    return value["bytes"] if isinstance(value, dict) else value
