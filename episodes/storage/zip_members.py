"""The files in a zip or in a folder, read in the same way."""

import io
import os
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from .array_columns import MAX_ARRAY_BYTES
from .files import checked, reading, stamp


def member_names(path: str) -> list[str]:
    """Every file in a folder or a zip, the hidden ones too."""
    if not Path(path).is_dir():
        return [name for name in _archive(path, stamp(path)).namelist() if not name.endswith("/")]
    walk = os.walk(path, followlinks=True)
    return [f"{folder}/{name}"[len(path) + 1 :].replace(os.sep, "/") for folder, _, names in walk for name in names]


def read_member(path: str, name: str) -> bytes | None:
    """A file in a folder or a zip; None if it is not there."""
    with suppress(FileNotFoundError, KeyError):
        if Path(path).is_dir():
            return Path(path, name).read_bytes()
        archive = _archive(path, stamp(path))
        if archive.getinfo(name).file_size > MAX_ARRAY_BYTES:
            raise ValueError(f"{name} is past the limit of {MAX_ARRAY_BYTES >> 30} GiB")
        return archive.read(name)
    return None


@lru_cache(maxsize=8)
def _archive(path: str, version: str) -> zipfile.ZipFile:
    """A zip with its table of contents, which takes seconds to read where each frame is a member."""
    with reading(f"{checked(path)}: cut off, corrupt or not a zip file"):
        return zipfile.ZipFile(_FileOpenedPerRead(path))


class _FileOpenedPerRead(io.RawIOBase):
    """Holds no descriptor, so that a cached zip keeps no file open and shares no position with a forked process."""

    def __init__(self, path: str) -> None:
        self._path, self._position = path, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else Path(self._path).stat().st_size
        if offset < 0:
            raise OSError("a position before the start of the file")
        self._position = offset
        return offset

    def read(self, size: int = -1) -> Any:
        with io.FileIO(self._path) as file:
            file.seek(self._position)
            data = file.read(size)
        self._position += len(data)
        return data


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_archive.cache_clear)  # another thread may have held a zip's lock
