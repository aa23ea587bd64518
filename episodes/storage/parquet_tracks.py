"""Parquet columns of images or large arrays as tracks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...frames.resize import Size
from .byte_sources import open_bytes
from .files import content_stamp
from .images import image_type
from .memory import RecentlyUsed
from .parquet import as_array, leaves, open_parquet
from .parquet_pages import CODECS, ValuePlace, inflated, value_places
from .tracks import Track

_SMALL_STRETCH = 1 << 18

# What can be read only whole is kept, one for each camera, until its frames have been played.
_pieces: RecentlyUsed[Any] = RecentlyUsed(64 << 20, lambda piece: piece.nbytes, at_least=4)


class PageTrack(Track):
    """Images at `ValuePlace`s. `key` is the codec."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes]:
        with open_bytes(self.path) as read:

            def inflate(place: ValuePlace) -> memoryview:
                return memoryview(inflated(read(place.offset, place.stored_size), place.inflated_size, self.key))

            for place in map(ValuePlace._make, places):
                if place.inflated_size - place.size < _SMALL_STRETCH:
                    stretch = inflate(place)
                else:
                    stretch = _pieces.get((self.path, self.version, *place[:2]), partial(inflate, place))
                yield bytes(stretch[place.start : place.start + place.size])


class RowGroupTrack(Track):
    """Images or arrays at (row group, row in it) of the column `key`."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        for group, row in places:
            value = _pieces.get((self.path, self.version, self.key, group), partial(self._read_group, group))[
                row : row + 1
            ]
            if (array := as_array(value)) is not None:
                yield array.reshape(self.shape).astype(self.dtype)
            elif isinstance(image := _image_of(value[0].as_py()), bytes) and image:
                yield image
            else:
                raise ValueError(f"the column {self.key} holds no image or array of shape {self.shape} there")

    def _read_group(self, group: int) -> Any:
        with open_parquet(self.path) as file:
            table = file.read_row_group(group, [self.key], use_threads=False)
        table.validate(full=True)
        return table[self.key]


class TrackColumn:
    """A column of images or of arrays, from which the track of any rows can be cut."""

    def __init__(self, path: str, name: str, holds_images: bool) -> None:
        self._path, self._name, self._version, self._holds_images = path, name, content_stamp(path), holds_images
        with open_parquet(path) as file:
            sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
            groups = np.arange(len(sizes)).repeat(sizes)
            self._places = np.stack([groups, np.arange(len(groups)) - np.append(0, sizes).cumsum()[groups]], axis=1)
            self._kind: type[Track] = RowGroupTrack
            if not holds_images:
                first = next(file.iter_batches(1, columns=[name], use_threads=False))
                self._first_row = as_array(first.column(name))
            elif located := _located_images(file, path, name):
                self._kind, (self._name, self._places) = PageTrack, located

    def track(self, rows: slice | np.ndarray) -> Track | None:
        """None where the column's values are not arrays of one shape."""
        build = partial(self._kind, self._path, places=self._places[rows], key=self._name, version=self._version)
        if not self._holds_images:
            row = self._first_row
            return None if row is None or not row.size else build(row.shape[1:], dtype=row.dtype.name)
        unmeasured = build((1, 1, 3))
        shape, dtype = image_type(bytes(next(unmeasured.fetch(unmeasured.places[:1].tolist(), None))))
        return build(shape, dtype=dtype)


def _located_images(file: Any, path: str, name: str) -> tuple[str, np.ndarray] | None:
    """The codec and each row's `ValuePlace`; None for an unusual encoding, or a row without an image."""
    leaf, places = leaves(file)[name], []
    chunks = [file.metadata.row_group(number).column(leaf) for number in range(file.num_row_groups)]
    codecs = {CODECS.get(chunk.compression) for chunk in chunks}
    if len(codecs) != 1 or (codec := codecs.pop()) is None:
        return None
    for group, chunk in enumerate(chunks):
        # pyarrow reads first, so that damage is worded by it. Its values say which image each row has.
        batches = file.iter_batches(32, [group], [name], use_threads=False)
        wanted = [hash(_image_of(value)) for batch in batches for value in batch.column(name).to_pylist()]
        offset = chunk.dictionary_page_offset or chunk.data_page_offset
        with open_bytes(path) as read:
            stored = read(offset, chunk.total_compressed_size) if wanted else b""
        has_levels = file.schema.column(leaf).max_definition_level > 0
        found = {hash(image): place for image, place in value_places(stored, offset, codec, has_levels)}
        if not found.keys() >= set(wanted):
            return None
        places += [found[key] for key in wanted]
    return codec, np.array(places, np.int64)


def _image_of(value: Any) -> Any:
    return value["bytes"] if isinstance(value, dict) else value
