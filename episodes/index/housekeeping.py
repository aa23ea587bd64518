"""Listing the indexes in the cache folder, and keeping its size bounded."""

import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...support.errors import ConfigError
from ...support.files import cache_folder
from ..storage.seek_points import seek_points_folder
from .catalogue import CATALOGUE, read_frames
from .stores import folder_lock

_LIMIT_VARIABLE, _USUAL_LIMIT_GB = "GYMREEL_CACHE_GB", 20


class CachedIndex(NamedTuple):
    """One recording's index in the cache folder."""

    folder: Path
    recording: Path | None  # None where the index is broken, or from another release
    size: int  # in bytes
    last_used: float  # as from `time.time`
    is_orphan: bool  # whether nothing can use it again


def index_folder() -> Path:
    return cache_folder() / "index"


def cache_limit() -> int:
    """The bytes that all indexes and seek points together may take."""
    text = os.environ.get(_LIMIT_VARIABLE) or _USUAL_LIMIT_GB
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise ConfigError(f"{_LIMIT_VARIABLE} must be a number of gigabytes, not {text!r}")


def cached_indexes() -> list[CachedIndex]:
    """The indexes in the cache folder, the one used last first."""
    found = []
    for folder in index_folder().glob("*"):
        with suppress(OSError):  # another process has just removed it
            found.append(_described(folder))
    return sorted(found, key=lambda index: -index.last_used)


def cached_seek_points() -> dict[Path, int]:
    """The files that let gzip streams be read at random, with their sizes, the newest first."""
    found = []
    for path in seek_points_folder().glob("*"):
        with suppress(OSError):
            found.append((path.stat(), path))
    return {path: status.st_size for status, path in sorted(found, key=lambda pair: -pair[0].st_mtime)}


def remove_seek_points(beyond: int = 0) -> None:
    """Remove all but the newest, which may take `beyond` bytes."""
    for path, size in cached_seek_points().items():
        if (beyond := beyond - size) < 0:
            with suppress(OSError):
                path.unlink()


def remove_index(index: CachedIndex) -> bool:
    """Remove an index unless it is being written. Datasets that are open go on working."""
    with suppress(OSError), folder_lock(index.folder, timeout=0):
        shutil.rmtree(index.folder, ignore_errors=True)
        return not (index.folder / CATALOGUE).exists()
    return False


def prune_cache(in_use: Path) -> None:
    """Remove the indexes of recordings that are gone, then the least recently used ones past the limit."""
    indexes = cached_indexes()
    room = cache_limit() - sum(index.size for index in indexes if index.folder == in_use)
    for index in indexes:
        if index.folder != in_use and (index.is_orphan or index.size > room):
            remove_index(index)
        elif index.folder != in_use:
            room -= index.size
    remove_seek_points(beyond=room)


def _described(folder: Path) -> CachedIndex:
    size, used = sum(path.stat().st_size for path in folder.iterdir()), folder.stat().st_mtime
    try:
        with (folder / CATALOGUE).open("rb") as file:
            header = next(read_frames(file))[0]
    except (FileNotFoundError, ValueError, StopIteration):
        return CachedIndex(folder, None, size, used, is_orphan=size > 0)  # an empty one is about to be written
    # Machines that share a home folder may each have recordings on a disk of their own.
    is_gone = header["host"] == socket.gethostname() and not os.path.exists(header["recording"])  # noqa: PTH110
    return CachedIndex(folder, Path(header["recording"]), size, used, is_gone)
