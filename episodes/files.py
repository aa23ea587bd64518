"""Finding a recording's files, and wording what is wrong with one."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..support.errors import ConfigError, DatasetError
from ..support.files import LFS_ADVICE, LFS_POINTER
from ..support.lazy import lazy_property

MAX_FOLDER_DEPTH = 32
MAX_METADATA_BYTES = 256 << 20
_CLOCK_TICK_NS = 16_000_000  # of file times, at its coarsest on Linux and Windows
_DIGITS = re.compile(r"(\d+)")


class FileTree:
    """The files at or below a path, named relative to `root` with forward slashes. Hidden ones are left out."""

    def __init__(self, root: Path, files: list[str]) -> None:
        self.root = root
        self.files = files

    @classmethod
    def walk(cls, path: Path) -> "FileTree":
        if not path.is_dir():
            return cls(path.parent, [path.name])
        return cls(path, list(_walk(str(path), "", (os.path.realpath(path),))))

    def with_suffix(self, *suffixes: str) -> list[str]:
        """The files with one of these endings in any letter case, in natural order."""
        return sorted((name for name in self.files if name.lower().endswith(suffixes)), key=natural_order)

    def folders_holding(self, marker: str) -> list[str]:
        """The folders, each "" or ending in a slash, that hold the relative path `marker`."""
        found = [name[: -len(marker)] for name in self.files if name.lower().endswith(marker)]
        return sorted(folder for folder in found if not folder or folder.endswith("/"))

    def below(self, folder: str) -> "FileTree":
        return FileTree(self.root / folder, [name[len(folder) :] for name in self.files if name.startswith(folder)])

    def spelled(self, name: str) -> str:
        """`name` in the letter case that it has on disk."""
        return name if name in self else self._by_lower_case.get(name.lower(), name)

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def confined(self, name: str) -> str:
        """The path of a file that metadata names. Links on disk are followed, but the name may not lead outside."""
        if ".." in name.replace("\\", "/").split("/") or name.startswith(("/", "\\")) or os.path.splitdrive(name)[0]:
            raise DatasetError(f"{self.root}: its metadata names {name!r}, which leads outside the recording")
        return self.path(name)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    @lazy_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.files)

    @lazy_property
    def _by_lower_case(self) -> dict[str, str]:
        return {name.lower(): name for name in self.files}


def natural_order(name: str) -> list[Any]:
    """A sort key that puts 2 before 10."""
    pieces: list[Any] = _DIGITS.split(name.lower())
    pieces[1::2] = map(int, pieces[1::2])
    return [pieces, name]


def stamp(path: str) -> str:
    """A text that changes whenever the file does; empty for a missing file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def let_clock_tick(stamps: Iterable[str]) -> None:
    """Wait until these files' last change is a clock tick old, so that a further change must show in their stamps."""
    newest = max((int(text.rpartition(":")[2]) for text in stamps if text), default=0)
    time.sleep(min(max(0, newest + _CLOCK_TICK_NS - time.time_ns()), _CLOCK_TICK_NS) / 1e9)


def content_stamp(path: str) -> str:
    """A text that changes whenever the file is written to."""
    return without_status(stamp(path))


def without_status(text: str) -> str:
    """A stamp, but for the part that a new link or a change of owner also moves."""
    return text.rpartition(":")[0]


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a DatasetError that starts with `where`."""
    try:
        yield
    except Exception as error:
        raise worded(where, error)  # noqa: B904 (its cause is set)


def worded(where: str, error: Exception) -> DatasetError:
    """An error as one about a file. A wrong argument or a missing package is not the file's fault, and is raised."""
    if isinstance(error, ConfigError | ImportError):
        raise error
    if isinstance(error, DatasetError):
        return error
    about_file = DatasetError(f"{where}: {cause(error)}")
    about_file.__cause__ = error
    return about_file


def cause(error: Exception) -> str:
    """An exception's message, as the end of a sentence about a file."""
    if isinstance(error, KeyError):
        return f"{error} is missing"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def checked(path: str) -> str:
    """`path`, unless the file is missing, empty, or a stand-in for the real one."""
    if not Path(path).is_file():
        raise DatasetError(f"{path}: the file is missing")
    with reading(path), Path(path).open("rb") as file:
        start = file.read(64)
    if not start:
        raise DatasetError(f"{path}: the file is empty")
    if start.startswith(LFS_POINTER):
        raise DatasetError(f"{path}: this is {LFS_ADVICE}")
    return path


def read_json(path: str, lines: bool = False) -> Any:
    """A JSON file's content, or with `lines` the list of a JSON Lines file's values."""
    with reading(checked(path)):
        if Path(path).stat().st_size > MAX_METADATA_BYTES:
            raise ValueError(f"larger than the {MAX_METADATA_BYTES >> 20} MiB that metadata may have")
        content = Path(path).read_bytes()
    with reading(f"{path}: not valid JSON"):
        return _json_lines(content.decode("utf-8-sig")) if lines else json.loads(content)


def _json_lines(text: str) -> list[Any]:
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}: line {number} column {error.colno}") from error
    return values


def _walk(folder: str, prefix: str, entered: tuple[str, ...]) -> Iterator[str]:
    if prefix.count("/") > MAX_FOLDER_DEPTH:
        raise DatasetError(f"{folder}: folders are nested more than {MAX_FOLDER_DEPTH} deep")
    with reading(folder):
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith((".", "__MACOSX", "lost+found"))]
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name
        elif (real := os.path.realpath(entry.path)) not in entered:  # a link may lead back up
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*entered, real))
