"""The HDF5 container: its groups and its arrays by name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ...support.extras import require
from .files import checked, reading
from .hdf5_heap import HeapCheckingFile

SUFFIXES = (".hdf5", ".h5", ".hdf")
MAX_GROUP_DEPTH = 16
_PLUGIN_FILTERS = range(32001, 32033)  # Blosc, LZ4, Zstandard and the like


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
                _load_plugin(settings.get_filter(number)[0])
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


def read_numbers(array: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """All of a numeric dataset, without the selection that indexing would build."""
    import h5py

    values = np.empty(shape, dtype)
    array.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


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


def _load_plugin(compression: int) -> None:
    import h5py

    if compression in _PLUGIN_FILTERS and not h5py.h5z.filter_avail(compression):
        require("hdf5plugin", "hdf5")
