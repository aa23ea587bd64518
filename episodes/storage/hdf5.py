"""The HDF5 container: its arrays by name, and its cameras as tracks."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...frames.images import is_image
from ...frames.resize import Size
from .files import checked, reading
from .hdf5_heap import HeapCheckingFile
from .tracks import EncodedTrack, RawTrack, Track, colour_shape

SUFFIXES = (".hdf5", ".h5", ".hdf")
MAX_GROUP_DEPTH = 16
MAX_ARRAY_BYTES = 1 << 30
MAX_ROWS = 10_000_000
_GZIP_FILTER = 1


@contextmanager
def open_hdf5(path: str) -> Iterator[Any]:
    """An HDF5 file to read. Whatever goes wrong inside the block names the file."""
    import h5py

    # Through a Python file the library also takes no lock, so it cannot clash with the user's own h5py.
    with reading(checked(path)), HeapCheckingFile(path) as raw:
        with reading(f"{path}: cut off, corrupt or not HDF5"):
            file = h5py.File(raw, "r")
        with file:
            yield file


def member(group: Any, name: str) -> Any:
    """A group's member, which must lie in the same file."""
    import h5py

    found = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group[name]
    if found is None or (isinstance(found, h5py.Dataset) and (found.external or found.is_virtual)):
        raise ValueError(f"{name} refers to another file, which may lie outside the recording")
    return found


def arrays(group: Any, above: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Every dataset below `group` by its relative name, still unread."""
    if len(above) > MAX_GROUP_DEPTH or group in above:
        raise ValueError(f"groups are nested more than {MAX_GROUP_DEPTH} deep")
    found: dict[str, Any] = {}
    for name in group:
        if isinstance(inside := member(group, name), Mapping):
            found |= {f"{name}/{inner}": array for inner, array in arrays(inside, (*above, group)).items()}
        elif getattr(inside, "shape", None) is not None:
            found[name] = inside
    return found


def outline(file: Any) -> frozenset[str]:
    """The names in a file's top two levels."""
    groups = [name for name in file if isinstance(member(file, name), Mapping)]
    return frozenset([*file, *(f"{group}/{name}" for group in groups for name in file[group])])


def read_array(array: Any) -> np.ndarray:
    """A dataset's values."""
    if array.size * array.dtype.itemsize > MAX_ARRAY_BYTES:
        raise ValueError(f"{array.name} of shape {array.shape} is past the limit of {MAX_ARRAY_BYTES >> 30} GiB")
    _check_written(array)
    return array[()]


def read_text(value: Any) -> str:
    """The first string of a dataset or of an attribute's value; numbers give none."""
    first = next(iter(np.ravel(read_array(value) if hasattr(value, "id") else value)), "")
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first) if isinstance(first, str) else ""


def holds_encoded_images(array: Any) -> bool:
    """Whether a dataset's rows are JPEGs or PNGs. Writers' attributes cannot be trusted to say so."""
    rows_are_bytes = (array.ndim == 2 and array.dtype == np.uint8) or (array.ndim == 1 and array.dtype.kind in "SOV")
    return rows_are_bytes and len(array) > 0 and is_image(_row_bytes(array, 0))


def holds_raw_images(array: Any) -> bool:
    return array.ndim == 4 and array.dtype == np.uint8 and 3 in (array.shape[1], array.shape[3])


def camera_track(path: str, array: Any, swap_encoded: bool = False, shape: tuple[int, ...] | None = None) -> Track:
    """A dataset of images as a track. Where rows lie whole in the file, replay reads them without HDF5 and its lock."""
    if len(array) > MAX_ROWS:
        raise ValueError(f"{array.name} has {len(array)} rows, past the limit of {MAX_ROWS}")
    _check_written(array)
    places, rows = _row_places(array), np.arange(len(array))
    if array.ndim <= 2:
        shape = shape or colour_shape(_row_bytes(array, 0))
        if places is None or array.compression:
            return Hdf5Track(path, shape, rows, array.name, swap_encoded)
        return EncodedTrack(path, shape, places, swapped=swap_encoded)
    if shape is None and array.shape[3] != 3:
        return Hdf5Track(path, (*array.shape[2:], 3), rows, array.name)
    if places is None:
        return Hdf5Track(path, array.shape[1:], rows, array.name)
    return RawTrack(path, array.shape[1:], places, "zlib" if array.compression else "")


class Hdf5Track(Track):
    """Rows of the dataset `key`."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        with open_hdf5(self.path) as file:
            array = file[self.key]
            if array.ndim <= 2:
                stored = [_row_bytes(array, row) for row in places]
            elif places == list(range(places[0], places[-1] + 1)):
                stored = list(array[places[0] : places[-1] + 1])  # a chunk may hold several, and is inflated once
            else:
                stored = [array[row] for row in places]
        for frame in stored:
            if isinstance(frame, np.ndarray):
                frame = (frame if frame.shape == self.shape else frame.transpose(1, 2, 0)).copy()
            yield frame


def _row_bytes(array: Any, row: int) -> bytes:
    if math.prod(array.shape[1:]) * array.dtype.itemsize > MAX_ARRAY_BYTES:
        raise ValueError(f"a row of {array.name} is past the limit of {MAX_ARRAY_BYTES >> 30} GiB")
    return bytes(array[row])


def _check_written(array: Any) -> None:
    """Recorders make their datasets first and fill them later, and HDF5 reads what is not filled as zeros."""
    if array.chunks:
        chunks = math.prod(-(-length // chunk) for length, chunk in zip(array.shape, array.chunks, strict=True))
        is_written = array.id.get_num_chunks() >= chunks
    else:
        is_written = array.id.get_storage_size() >= array.size
    if not is_written:
        raise ValueError(f"{array.name} was not written to its end: the recording was cut off")


def _row_places(array: Any) -> np.ndarray | None:
    """Each row's (offset, size) in the file, where a row lies in one piece, plain or deflated."""
    if array.dtype.kind == "O" or array.file.userblock_size:
        return None
    row_size = math.prod(array.shape[1:]) * array.dtype.itemsize
    if (start := array.id.get_offset()) is not None:
        return np.stack([start + row_size * np.arange(len(array)), np.full(len(array), row_size)], axis=1)
    settings = array.id.get_create_plist()
    filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
    if array.chunks != (1, *array.shape[1:]) or filters not in ([], [_GZIP_FILTER]):
        return None
    chunks: list[Any] = []
    array.id.chunk_iter(chunks.append)
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    if [(chunk.chunk_offset[0], chunk.filter_mask) for chunk in chunks] != [(row, 0) for row in range(len(array))]:
        return None
    return np.array([(chunk.byte_offset, min(chunk.size, 2 * row_size + 64)) for chunk in chunks])
