"""The only code that opens a recording: it lists files, fingerprints them, and reads byte ranges.

A `FileTree` is a listing, a `File` is a handle on one version of a file, and a `Storage` is where both lie. Callers
must not assume that a request is cheap, so they ask for several ranges at once where they can.

A fingerprint is a text that changes whenever its file does, and is empty for a missing file. It gives the one rule for
every cache, in memory or on disk: an entry is valid while the fingerprints of the files that it came from are the same.
"""

import io
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from ..support.errors import ConfigError, DatasetError
from ..support.files import LFS_ADVICE, LFS_POINTER, PathLike
from ..support.json_files import parse_json
from ..support.lazy import lazy_property

MAX_FOLDER_DEPTH = 32
MAX_METADATA_BYTES = 256 << 20
CHANGED = "the file was changed or removed after the recording was opened"
_MAX_LFS_POINTER_BYTES = 1024
_SMALL_FILE_BYTES = 256 << 10
_CLOCK_TICK_NS = 16_000_000  # of file times, at its coarsest on Linux and Windows
_HIDDEN = (".", "__MACOSX", "lost+found")
_DIGITS = re.compile(r"(\d+)")

Ranges = Sequence[Sequence[int]]  # (offset, size) pairs


def make_fingerprint(size: int, version: object, touched_ns: int = 0) -> str:
    """`version`, a modification time or an ETag, changes with each write. `touched_ns` also moves with a new owner."""
    return f"{size}:{version}:{touched_ns}"


def content_version(fingerprint: str) -> str:
    """The part of a fingerprint that only a write changes. An open dataset goes on while this stays the same."""
    return fingerprint.rpartition(":")[0]


def let_clock_tick(fingerprints: Iterable[str]) -> None:
    """Wait until these files' last change is a clock tick old, so that a further change gives a new fingerprint."""
    newest = max((int(text.rpartition(":")[2]) for text in fingerprints if text), default=0)
    time.sleep(min(max(0, newest + _CLOCK_TICK_NS - time.time_ns()), _CLOCK_TICK_NS) / 1e9)


class File(NamedTuple):
    """A file or folder as it was when the handle was made. Nothing is held open, and a handle can key a cache."""

    storage: "Storage"
    path: str
    fingerprint: str

    def __str__(self) -> str:
        return self.path

    @property
    def exists(self) -> bool:
        return bool(self.fingerprint)

    @property
    def size(self) -> int:
        return int(self.fingerprint.partition(":")[0] or 0)

    def child(self, name: str) -> "File":
        """A file in this folder."""
        return self.storage.file(f"{self.path}/{name}")

    def read(self) -> bytes:
        """All of the file."""
        return self.storage.fetch(self, [(0, self.size)])[0]

    def read_ranges(self, ranges: Ranges) -> list[bytes]:
        """The bytes of each range; fewer only at the end of the file. Ranges that lie close are read as one."""
        spans: list[list[int]] = []
        homes, end = [0] * len(ranges), 0
        for number in sorted(range(len(ranges)), key=lambda number: ranges[number][0]):
            offset, size = ranges[number]
            if not spans or offset + size - end > self.storage.cheap_bytes:
                spans.append([offset, size])
            end = max(end, offset + size)
            spans[-1][1], homes[number] = end - spans[-1][0], len(spans) - 1
        fetched = self.storage.fetch(self, spans)
        return [
            fetched[home][offset - spans[home][0] : offset - spans[home][0] + size]
            for home, (offset, size) in zip(homes, ranges, strict=True)
        ]

    def open(self, expected: Ranges = ()) -> BinaryIO:
        """A seekable file object, to close after use. Where requests are slow, `expected` is fetched at once."""
        return self.storage.open(self, expected)

    def source(self) -> str | BinaryIO:
        """What to give FFmpeg or Arrow: the path of a local file, which they read without the GIL, or a file object."""
        return self.path if self.storage.is_local else self.open()

    def read_json(self, lines: bool = False) -> Any:
        """A JSON file's content, or with `lines` the list of a JSON Lines file's values."""
        with reading(self.checked().path):
            if self.size > MAX_METADATA_BYTES:
                raise ValueError(f"larger than the {MAX_METADATA_BYTES >> 20} MiB that metadata may have")
            return parse_json(self.read(), lines)

    def checked(self) -> "File":
        """This file, unless it is missing, empty, unreadable, or a stand-in for the real one."""
        if not self.size:
            raise DatasetError(f"{self.path}: the file is {'empty' if self.exists else 'missing'}")
        if (is_small := self.size <= _MAX_LFS_POINTER_BYTES) or self.storage.is_local:
            with reading(self.path):
                if self.storage.fetch(self, [(0, self.size if is_small else len(LFS_POINTER))])[0].startswith(
                    LFS_POINTER
                ):
                    raise ValueError(f"this is {LFS_ADVICE}")
        return self

    def check_unchanged(self) -> None:
        """Refuse a file that was written to since the handle was made."""
        if content_version(self.storage.fingerprint(self.path)) != content_version(self.fingerprint):
            raise DatasetError(f"{self.path}: {CHANGED}")


class Storage(ABC):
    """Where recordings lie. Paths have forward slashes."""

    is_local = False
    cheap_bytes = 1 << 20  # reading this many bytes more costs less than another request

    @abstractmethod
    def names(self, folder: str, hidden: bool = False) -> list[str]:
        """The files below a folder, relative to it, and the empty folders, which end in a slash."""

    @abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def fingerprint(self, path: str) -> str: ...

    @abstractmethod
    def fetch(self, file: File, ranges: Ranges) -> list[bytes]:
        """The bytes of each range, as one request each. A missing file is a FileNotFoundError."""

    def file(self, path: str) -> File:
        return File(self, path, self.fingerprint(path))

    def open(self, file: File, expected: Ranges) -> BinaryIO:
        return cast(BinaryIO, RangeReader(file, expected))

    def open_for_h5py(self, file: File) -> BinaryIO:
        """A file object whose reads wait for no other thread.

        h5py reads under its one lock, and any thread stops at that lock when it happens to collect an h5py object.
        """
        return self.open(file, ())

    def expect(self, file: File, ranges: Ranges, is_urgent: bool = False) -> object:
        """Where requests are slow, start to fetch these ranges. They stay in memory while the result is held."""
        return None

    def unfailing(self) -> AbstractContextManager[None]:
        """A block that ends in the error of any request that fails meanwhile, even one that is caught inside it.

        It keeps trouble with the network from passing for damage, or for a file of another format.
        """
        return nullcontext()

    def was_written_since(self, file: File, time_ns: int) -> bool:
        """For a file whose earlier fingerprint nobody kept."""
        return False


class LocalDisk(Storage):
    """Fingerprints are taken when asked for, since a folder may hold millions of files that nobody asks about."""

    is_local = True
    cheap_bytes = 32 << 10

    def __reduce__(self) -> str:
        return "LOCAL"

    def names(self, folder: str, hidden: bool = False) -> list[str]:
        return list(self._walk(folder, "", () if hidden else _HIDDEN, (os.path.realpath(folder),)))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)  # noqa: PTH112 (making a Path costs more than the call)

    def fingerprint(self, path: str) -> str:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return ""
        return make_fingerprint(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def fetch(self, file: File, ranges: Ranges) -> list[bytes]:
        found = []
        with io.FileIO(file.path) as stream:
            for offset, size in ranges:
                stream.seek(offset)
                found.append(stream.read(size))
        return found

    def open(self, file: File, expected: Ranges) -> BinaryIO:
        return io.FileIO(file.path)

    def was_written_since(self, file: File, time_ns: int) -> bool:
        return time_ns < int(file.fingerprint.split(":")[1]) <= time.time_ns()

    def _walk(self, folder: str, prefix: str, ignored: tuple[str, ...], entered: tuple[str, ...]) -> Iterator[str]:
        if prefix.count("/") > MAX_FOLDER_DEPTH:
            raise DatasetError(f"{folder}: folders are nested more than {MAX_FOLDER_DEPTH} deep")
        with reading(folder):
            entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(ignored)]
        if prefix and not entries:
            yield prefix
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif (real := os.path.realpath(entry.path)) not in entered:  # a link may lead back up
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", ignored, (*entered, real))


LOCAL = LocalDisk()


def local_file(path: PathLike) -> File:
    return LOCAL.file(os.fspath(path))


class ObjectStorage(Storage):
    """Storage whose requests are slow. One listing of a folder answers every later question about what is in it.

    A subclass writes `list_objects` and `fetch`, and its `fetch` refuses any other version than the handle's.
    """

    def __init__(self) -> None:
        self._listed: set[str] = set()
        self._fingerprints: dict[str, str] = {}
        self._folders: set[str] = set()

    @abstractmethod
    def list_objects(self, path: str) -> dict[str, str]:
        """The fingerprint of the object at `path`, or of each below it, by its whole path."""

    def names(self, folder: str, hidden: bool = False) -> list[str]:
        self._list(folder)
        names = [path[len(folder) + 1 :] for path in list(self._fingerprints) if path.startswith(f"{folder}/")]
        return [name for name in names if hidden or not any(part.startswith(_HIDDEN) for part in name.split("/"))]

    def is_folder(self, path: str) -> bool:
        self._list(path)
        return path in self._folders

    def fingerprint(self, path: str) -> str:
        if path not in self._fingerprints:
            self._list(path)
        return self._fingerprints.get(path, "")

    def _list(self, path: str) -> None:
        if self._listed.isdisjoint([path, *_parents(path)]):
            found = self.list_objects(path)
            self._fingerprints.update(found)
            self._folders.update(parent for each in found for parent in _parents(each))
            self._listed.add(path)


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


class RangeReader(io.RawIOBase):
    """A file object that holds no descriptor, so it can be cached, and shares no position with a forked process."""

    def __init__(self, file: File, expected: Ranges = ()) -> None:
        self._file, self._position = file, 0
        self._expected = dict(zip((offset for offset, _ in expected), file.read_ranges(expected), strict=True))
        self._read_ahead = 0 if file.storage.is_local else file.storage.cheap_bytes
        self._start, self._block = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self._file.size
        if offset < 0:
            raise OSError("a position before the start of the file")
        self._position = offset
        return offset

    def read(self, size: int | None = -1) -> bytes:
        start, left = self._position, self._file.size - self._position
        size = left if size is None or size < 0 else min(size, left)
        if size <= 0:
            return b""
        if start in self._expected:
            self._start, self._block = start, self._expected[start]
        if not self._start <= start <= self._start + len(self._block) - size:
            [self._block] = self._file.storage.fetch(self._file, [(start, min(max(size, self._read_ahead), left))])
            self._start = start
        data = self._block[start - self._start : start - self._start + size]
        self._block = b"" if len(data) == len(self._block) else self._block
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)


class FileTree:
    """The files at or below a path, named relative to `root` with forward slashes. Hidden ones are left out."""

    saved_index: File | None = None  # scans of these files that were made elsewhere

    def __init__(self, storage: Storage, root: str, names: list[str]) -> None:
        self.storage, self.root = storage, root
        self.files = [name for name in names if not name.endswith("/")]
        self.empty_folders = [name for name in names if name.endswith("/")]

    @classmethod
    def walk(cls, path: str | Path, storage: Storage | None = None) -> "FileTree":
        """List a folder, or take one file for all that its folder holds."""
        storage, path = storage or LOCAL, path if isinstance(path, str) else path.as_posix()
        if storage.is_folder(path):
            return cls(storage, path, storage.names(path))
        folder, _, name = path.rpartition("/")
        return cls(storage, folder, [name])

    @property
    def name(self) -> str:
        """Of the root folder."""
        return self.root.rpartition("/")[2]

    def with_suffix(self, *suffixes: str) -> list[str]:
        """The files with one of these endings in any letter case, in natural order."""
        return sorted((name for name in self.files if name.lower().endswith(suffixes)), key=natural_order)

    def folders_holding(self, marker: str) -> list[str]:
        """The folders, each "" or ending in a slash, that hold the relative path `marker`."""
        found = [name[: -len(marker)] for name in self.files if name.lower().endswith(marker)]
        return sorted(folder for folder in found if not folder or folder.endswith("/"))

    def below(self, folder: str) -> "FileTree":
        """The tree of a folder, which is "" or ends in a slash."""
        names = [name[len(folder) :] for name in self.files + self.empty_folders if name.startswith(folder)]
        return FileTree(self.storage, self.path(folder).removesuffix("/"), list(filter(None, names)))

    def spelled(self, name: str) -> str:
        """`name` in the letter case that it is stored with."""
        return name if name in self else self._by_lower_case.get(name.lower(), name)

    def path(self, name: str) -> str:
        """A file's whole path. A name that starts with `../` lies beside the root."""
        root = self.root
        while name.startswith("../"):
            root, name = root.rpartition("/")[0], name[3:]
        return f"{root}/{name}"

    def file(self, name: str) -> File:
        """A handle on a file, which need not exist."""
        return self.storage.file(self.path(name))

    def confined(self, name: str) -> File:
        """A file that metadata names. Links on disk are followed, but the name may not lead outside."""
        if ".." in name.replace("\\", "/").split("/") or name.startswith(("/", "\\")) or os.path.splitdrive(name)[0]:
            raise DatasetError(f"{self.root}: its metadata names {name!r}, which leads outside the recording")
        return self.file(name)

    def fingerprint(self, name: str) -> str:
        return self.storage.fingerprint(self.path(name))

    def __contains__(self, name: str) -> bool:
        return name in self._names

    @lazy_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.files)

    @lazy_property
    def _by_lower_case(self) -> dict[str, str]:
        return {name.lower(): name for name in self.files}


def preload(files: Iterable[File]) -> None:
    """Fetch those of these files that are small and remote, all at once, for reads that follow soon."""
    small = [file for file in files if not file.storage.is_local and 0 < file.size <= _SMALL_FILE_BYTES]
    _held = [file.storage.expect(file, [(0, file.size)], is_urgent=True) for file in small[1:]]
    for file in small:
        file.read()


def natural_order(name: str) -> list[Any]:
    """A sort key that puts 2 before 10."""
    pieces: list[Any] = _DIGITS.split(name.lower())
    pieces[1::2] = map(int, pieces[1::2])
    return [pieces, name]


@contextmanager
def reading(where: str | File) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a DatasetError that starts with `where`."""
    try:
        yield
    except Exception as error:
        raise worded(where, error)  # noqa: B904 (its cause is set)


def worded(where: str | File, error: Exception) -> DatasetError:
    """An error as one about a file. A wrong argument or a missing package is not the file's fault, and is raised."""
    if isinstance(error, ConfigError | ImportError):
        raise error
    if isinstance(error, DatasetError):
        return error
    cause = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "strerror", None) or str(error)
    about_file = DatasetError(f"{where}: {cause or type(error).__name__}")
    about_file.__cause__ = error
    return about_file
