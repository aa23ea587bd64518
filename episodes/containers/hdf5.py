"""The HDF5 container: its groups and attributes, and its datasets as columns and as tracks.

Left to choose, h5py cuts a camera into tiles of several frames, a few pixels and one channel. The HDF5 library puts
those together under a lock, and takes 2 to 10 times as long as NumPy (h5py 3.16), so `Tiling` reads them by offset.
"""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...frames.images import is_image
from ...support.errors import require
from ...support.lazy import lazy_property
from ..files import File, Ranges, reading
from . import memory
from .arrays import MAX_ARRAY_BYTES, ArrayColumn
from .gzip_streams import inflate
from .tracks import ChunkedTrack, EncodedRows, EncodedTrack, RawTrack, Track, chunk_places

SUFFIXES = (".hdf5", ".h5", ".hdf")
MAX_GROUP_DEPTH = 16
MAX_FRAMES = 10_000_000
_PLUGIN_FILTERS = range(32001, 32033)  # Blosc, LZ4, Zstandard and the like
_GZIP_FILTER = 1
_MOST_CHANNELS = 4
_MOST_BYTES_AT_ONCE = 256 << 20
_UNCHUNKED_ROWS = 4  # read together, since opening the file costs more than a small row does
_HEAP = struct.Struct("<8sQ")  # signature and version; size
_OBJECT = struct.Struct("<H6xQ")  # number, 0 for the free space; size
_MAX_HEAP_BYTES = 1 << 30


class HeapCheckingFile:
    """A file for h5py that checks each global heap, where strings and ragged rows lie, as the library reads it."""

    def __init__(self, stream: Any) -> None:
        self.seek, self.tell, self.read, self._readinto = stream.seek, stream.tell, stream.read, stream.readinto

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), self._readinto(buffer) or 0
        head = bytes(memoryview(buffer)[: min(count, _HEAP.size)])
        if head.startswith(b"GCOL\x01") and len(head) == _HEAP.size:
            self._check_heap(start, _HEAP.unpack(head)[1])
            self.seek(start + count)
        return count

    def _check_heap(self, start: int, size: int) -> None:
        place = _HEAP.size
        while place + _OBJECT.size <= size:
            self.seek(start + place)
            number, length = _OBJECT.unpack(self.read(_OBJECT.size).ljust(_OBJECT.size, b"\0"))
            step = _OBJECT.size + -(-length // 8) * 8 if number else length
            place += step
            if not step or place > size or size > _MAX_HEAP_BYTES:
                raise ValueError("the file is corrupt: a heap of strings is damaged")


@contextmanager
def open_hdf5(file: File) -> Iterator[Any]:
    """An HDF5 file to read. Whatever goes wrong inside the block names the file."""
    import h5py

    # Through a Python file the library also takes no lock, so it cannot clash with the user's own h5py.
    with reading(file.checked()), file.storage.open_for_h5py(file) as stream:
        with reading(f"{file}: cut off, corrupt or not HDF5"):
            root = h5py.File(HeapCheckingFile(stream), "r")
        with root:
            yield root


def is_group(place: Any) -> bool:
    return isinstance(place, Mapping)


def member(group: Any, name: str) -> Any:
    """A group's member, which must lie in the same file."""
    import h5py

    # The low-level calls take a third of the time, which counts in a file of thousands of episodes.
    if group.id.links.get_info(encoded := name.encode()).type != h5py.h5l.TYPE_EXTERNAL:
        found = h5py.h5o.open(group.id, encoded)
        if not isinstance(found, h5py.h5d.DatasetID):
            return h5py.Group(found) if isinstance(found, h5py.h5g.GroupID) else None
        settings = found.get_create_plist()
        if not settings.get_external_count() and settings.get_layout() != h5py.h5d.VIRTUAL:
            for number in range(settings.get_nfilters()):
                if (codec := settings.get_filter(number)[0]) in _PLUGIN_FILTERS and not h5py.h5z.filter_avail(codec):
                    require("hdf5plugin", "hdf5")
            return h5py.Dataset(found, readonly=True)
    raise ValueError(f"{name} refers to another file, which may lie outside the recording")


def arrays(group: Any, above: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Every dataset below `group` by its relative name, still unread."""
    if len(above) > MAX_GROUP_DEPTH or group in above:
        raise ValueError(f"groups are nested more than {MAX_GROUP_DEPTH} deep")
    found: dict[str, Any] = {}
    for name in group:
        if is_group(inside := member(group, name)):
            found |= {f"{name}/{inner}": array for inner, array in arrays(inside, (*above, group)).items()}
        elif getattr(inside, "shape", None) is not None:
            found[name] = inside
    return found


def lookup(group: Any, path: str) -> Any:
    """What lies at a path below a group; None if nothing does."""
    for name in path.split("/"):
        if not is_group(group) or not group.id.links.exists(name.encode()):
            return None
        group = member(group, name)
    return group


def attributes(place: Any) -> dict[str, Any]:
    """The attributes of a file, a group or a dataset. One of a type that NumPy lacks is None."""
    found = dict.fromkeys(place.attrs)
    for name in found:
        with suppress(TypeError):
            found[name] = place.attrs[name]
    return found


@dataclass(frozen=True, eq=False)
class Tiling:
    """Where the chunks of a dataset lie."""

    row_shape: tuple[int, ...]
    dtype: np.dtype
    chunk: tuple[int, ...]
    places: np.ndarray  # the grid of chunks, then (offset, size)
    is_deflated: bool

    def read(self, file: File, number: int) -> "Tiles":
        """The chunks that hold the `number`-th run of rows."""
        places, size = self.places[number], math.prod(self.chunk) * self.dtype.itemsize
        stored = file.read_ranges(places.reshape(-1, 2).tolist())
        data = b"".join([inflate(piece, size) for piece in stored] if self.is_deflated else stored)
        return Tiles(np.frombuffer(data, self.dtype).reshape(*places.shape[:-1], *self.chunk), self.row_shape)


@dataclass(frozen=True, eq=False)
class Tiles:
    """Decoded chunks, as (the grid's axes, row, a tile's axes)."""

    values: np.ndarray
    row_shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def __getitem__(self, row: int) -> np.ndarray:
        axes = len(self.row_shape)
        tiles = self.values.transpose(axes, *(axis + side for axis in range(axes) for side in (0, axes + 1)))[row, ...]
        frame = np.empty(tiles.shape, tiles.dtype)
        if axes and tiles.shape[-1] == 1 and tiles.shape[-2] <= _MOST_CHANNELS:
            for channel in range(tiles.shape[-2]):  # copied at once, the innermost loop would be over the channels
                frame[..., channel, 0] = tiles[..., channel, 0]
        else:
            frame[...] = tiles
        padded = [count * length for count, length in zip(tiles.shape[::2], tiles.shape[1::2], strict=True)]
        return frame.reshape(padded)[tuple(map(slice, self.row_shape))]


def tiling_of(array: Any) -> Tiling | None:
    """The tiling of a chunked dataset; None unless each chunk is there, and all are plain or all deflated."""
    settings = array.id.get_create_plist()
    filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
    if filters not in ([], [_GZIP_FILTER]) or array.file.userblock_size:
        return None
    chunks: list[Any] = []
    array.id.chunk_iter(chunks.append)
    grid = [-(-length // chunk) for length, chunk in zip(array.shape, array.chunks, strict=True)]
    if not chunks or len(chunks) != math.prod(grid) or any(chunk.filter_mask for chunk in chunks):
        return None
    most = 2 * math.prod(array.chunks) * array.dtype.itemsize + 64  # a damaged size must not exhaust memory
    places = np.zeros((*grid, 2), np.int64)
    positions = np.array([chunk.chunk_offset for chunk in chunks]) // array.chunks
    places[tuple(positions.T)] = [(chunk.byte_offset, min(chunk.size, most)) for chunk in chunks]
    return Tiling(array.shape[1:], array.dtype, array.chunks, places, bool(filters))


def hdf5_columns(file: File, group: Any) -> dict[str, "Hdf5Column"]:
    """Every dataset below a group of `file`, which is open, by its relative name."""
    return {name: Hdf5Column(file, array) for name, array in arrays(group).items()}


class Hdf5Column(ArrayColumn):
    """A dataset of `file`, which is open."""

    def __init__(self, file: File, array: Any) -> None:
        super().__init__(array.name, array.shape, array.dtype)
        self._file, self._array = file, array

    @lazy_property
    def chunk_rows(self) -> int:
        rows = self._array.chunks[0] if self._array.chunks and self.dtype.kind != "O" else _UNCHUNKED_ROWS
        return max(1, min(rows, _MOST_BYTES_AT_ONCE // max(self.row_bytes, 1)))

    @property
    def holds_bytes(self) -> bool:
        """Whether each row is a string of bytes, as an encoded image is."""
        return (len(self.shape) == 2 and self.dtype == np.uint8) or (len(self.shape) == 1 and self.dtype.kind in "SOV")

    @lazy_property
    def first_image(self) -> bytes | None:
        if not self.holds_bytes or not len(self) or self.row_bytes > MAX_ARRAY_BYTES:
            return None
        rows = (_as_bytes(self._array[row]) for row in (0, len(self) - 1))  # one damaged frame hides no camera
        return next(filter(is_image, rows), None)

    def read(self, rows: range | None = None) -> np.ndarray:
        self.check_size(len(self if rows is None else rows))
        self._check_written()
        return super().read(rows)

    def load(self, rows: range) -> np.ndarray:
        if len(rows) == len(self) and self.dtype.kind in "fiub" and 0 not in self.shape:
            import h5py

            values = np.empty(self.shape, self.dtype)
            self._array.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values)  # without the selection that indexing would build
            return values
        return np.asarray(self._array[()] if len(rows) == len(self) else self._array[rows.start : rows.stop])

    def track(self, rows: range, shape: tuple[int, ...], dtype: str) -> Track:
        if len(self) > MAX_FRAMES:
            raise ValueError(f"{self.name} has {len(self)} rows, past the limit of {MAX_FRAMES}")
        self._check_written()
        if self._row_places is not None:
            places, is_deflated = self._row_places[rows.start : rows.stop], bool(self._array.compression)
            if self.first_image and not is_deflated:
                return EncodedTrack.inside(self._file, shape, places, dtype=dtype)
            if not self.first_image and self.dtype.isnative and shape in (self.shape[1:], (*self.shape[1:], 1)):
                return RawTrack.inside(self._file, shape, places, "zlib" if is_deflated else "", dtype=dtype)
        return Hdf5Track.inside(self._file, shape, chunk_places(0, rows, self.chunk_rows), self.name, dtype=dtype)

    def followed_by(self, track: Track, rows: range, following: "Hdf5Column") -> Track:
        """The track of these rows, with the last of them in `following` as one frame more."""
        final = following.track(rows[-1:], track.shape, track.dtype)
        if (type(final), final.key) == (type(track), track.key):
            return replace(track, places=np.concatenate([track.places, final.places]))
        places = [chunk_places(0, rows, self.chunk_rows), chunk_places(1, rows[-1:], following.chunk_rows)]
        key = f"{self.name}\0{following.name}"
        return Hdf5Track.inside(self._file, track.shape, np.concatenate(places), key, track.swapped, dtype=track.dtype)

    def _check_written(self) -> None:
        if not self._is_written:
            raise ValueError(f"{self.name} was not written to its end: the recording was cut off")

    @lazy_property
    def _is_written(self) -> bool:
        """Recorders make their datasets first and fill them later, and HDF5 reads what is not filled as zeros."""
        if not (chunks := self._array.chunks):
            return self._array.id.get_storage_size() >= math.prod(self.shape)
        needed = math.prod(-(-length // chunk) for length, chunk in zip(self.shape, chunks, strict=True))
        return self._array.id.get_num_chunks() >= needed

    @lazy_property
    def _row_places(self) -> np.ndarray | None:
        """Each row's (offset, size) in the file, where a row lies in one piece, plain or deflated."""
        if self.dtype.kind == "O" or self._array.file.userblock_size:
            return None
        if (start := self._array.id.get_offset()) is not None:
            return np.stack([start + self.row_bytes * np.arange(len(self)), np.full(len(self), self.row_bytes)], axis=1)
        tiling = tiling_of(self._array) if self._array.chunks == (1, *self.shape[1:]) else None
        return None if tiling is None else tiling.places.reshape(-1, 2)


class Hdf5Track(ChunkedTrack):
    """Rows of the datasets whose names `key` joins with zero bytes."""

    def load_chunk(self, column: int, number: int, /) -> np.ndarray | EncodedRows | Tiles:
        name = self.key.split("\0")[column]
        if tiling := memory.tables.get((self.file, name), partial(self._tiling, name), _tiling_weight):
            return tiling.read(self.file, number)
        with open_hdf5(self.file) as root:
            stored = Hdf5Column(self.file, root[name])
            rows = stored.load(range(len(stored))[number * stored.chunk_rows :][: stored.chunk_rows])
            return EncodedRows([_as_bytes(row) for row in rows]) if stored.first_image else rows

    def chunk_ranges(self, column: int, number: int, /) -> Iterable[tuple[File, Ranges]]:
        name = self.key.split("\0")[column]
        tiling = memory.tables.get((self.file, name), partial(self._tiling, name), _tiling_weight)
        return [(self.file, tiling.places[number].reshape(-1, 2).tolist())] if tiling else []

    def _tiling(self, name: str) -> Tiling | None:
        with open_hdf5(self.file) as root:
            stored = Hdf5Column(self.file, array := root[name])
            is_read_by_chunk = array.chunks and array.chunks[0] == stored.chunk_rows and not stored.holds_bytes
            return tiling_of(array) if is_read_by_chunk and stored.dtype.kind in "fiub" else None


def _tiling_weight(tiling: Tiling | None) -> int:
    return 2000 + (tiling.places.nbytes if tiling else 0)  # with its key and Python's objects


def _as_bytes(row: Any) -> bytes:
    return row.tobytes() if isinstance(row, np.ndarray | np.void) else bytes(row) if isinstance(row, bytes) else b""
