"""Where the scans of one recording are kept: in the cache folder, or in memory if that cannot be written.

On disk there are two files that only grow. The numbers file holds chunks. The catalogue holds a checksummed entry for
each part, written after its chunks, so a scan that is killed loses only the parts that were under way.
The cache folder as a whole is kept below a limit.
"""

import json
import mmap
import os
import shutil
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import google_crc32c
import numpy as np

from ...support.errors import ConfigError
from ...support.files import atomic_path, cache_folder
from ...support.process import ForkSafeLock
from ..containers.gzip_streams import seek_points_folder
from .packing import EPISODE, Numbers

CATALOGUE, _LOCK = "catalogue", "lock"
_LIMIT_VARIABLE, _USUAL_LIMIT_GB = "GYMREEL_CACHE_GB", 20
_SMALLEST_MAPPED = 8 << 20  # a smaller file is read instead, since a mapping holds a file descriptor
_FRAME = struct.Struct("<IQQ")  # checksum, size of the JSON, size of the bytes after it


class ScannedPart(NamedTuple):
    """A part's entry in the catalogue."""

    episodes: bytes  # `EPISODE` rows
    fingerprint: str  # of all that the scan followed from; empty if a passing error may have spoiled it
    facts_used: int
    facts_checksum: int
    other_files: dict[str, str]
    damage: list[tuple[int, str, int | None]]  # position in the part, reason, step


def read_frames(file: IO[bytes]) -> Iterator[tuple[Any, bytes]]:
    """A catalogue's header and entries, each as a JSON value and bytes. A flaw is a ValueError."""
    end = os.fstat(file.fileno()).st_size
    while start := file.read(_FRAME.size):
        checksum, text_size, data_size = _FRAME.unpack(start.ljust(_FRAME.size, b"\xff"))
        body = file.read(min(text_size + data_size, end))
        if not body or google_crc32c.value(body) != checksum:
            raise ValueError("the catalogue is cut off or corrupt")
        yield json.loads(body[:text_size]), body[text_size:]


def entry_frame(name: str, part: ScannedPart, variants: list[tuple[int, str]]) -> bytes:
    return frame([name, variants, *part[1:]], part.episodes)


def frame(value: Any, data: bytes) -> bytes:
    text = json.dumps(value, separators=(",", ":")).encode()
    return _FRAME.pack(google_crc32c.value(text + data), len(text), len(data)) + text + data


class MemoryStore:
    """Scanned parts that last as long as this process."""

    def __init__(self) -> None:
        self.parts: dict[str, ScannedPart] = {}
        self.variants: dict[int, str] = {}
        self._chunks: list[bytes] = []
        self._size = 0
        self._lock = ForkSafeLock()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only one who adds to the store, and see what others have added."""
        with self._lock:
            yield

    def add_chunk(self, chunk: bytes) -> int:
        """Append a chunk, and say where it starts."""
        self._chunks.append(chunk)
        self._size += len(chunk)
        return self._size - len(chunk)

    def add_part(self, name: str, part: ScannedPart, variants: dict[int, str]) -> None:
        self.parts[name] = part
        self.variants |= variants

    def numbers(self) -> tuple[Numbers, Path | None]:
        """All chunks, and their file."""
        self._chunks = [b"".join(self._chunks)]
        return self._chunks[0], None


class DiskStore(MemoryStore):
    """Scanned parts in a folder that processes share. Reading takes no lock."""

    _catalogue: IO[bytes]
    _appended: IO[bytes]

    def __init__(self, folder: Path, root: str, code: str) -> None:
        super().__init__()
        self.folder = folder
        self._header = {"recording": root, "host": socket.gethostname(), "code": code, "numbers": ""}
        self._load()

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with folder_lock(self.folder):
            if not self._load():
                self._rewrite()
            with (self.folder / CATALOGUE).open("ab") as self._catalogue, self._file.open("ab") as self._appended:
                yield

    def add_chunk(self, chunk: bytes) -> int:
        self._appended.write(bytes(-self._appended.tell() % 8))  # after a write that was cut short
        self._appended.write(chunk)
        return self._appended.tell() - len(chunk)

    def add_part(self, name: str, part: ScannedPart, variants: dict[int, str]) -> None:
        self._appended.flush()
        self._catalogue.write(
            entry_frame(name, part, [pair for pair in variants.items() if pair[0] not in self.variants])
        )
        self._catalogue.flush()
        self._entries += 1
        super().add_part(name, part, variants)

    def numbers(self) -> tuple[Numbers, Path | None]:
        return mapped(self._file), self._file

    def tidy(self) -> None:
        """End the writing by rewriting both files, if outdated scans take up more than half of them."""
        rows = np.frombuffer(b"".join(part.episodes for part in self.parts.values()), EPISODE)
        rows = rows[rows["steps"] > 0]
        used = rows["chunk_size"][np.unique(rows["chunk"], return_index=True)[1]].sum()
        if self._file.stat().st_size > 2 * used or self._entries > 2 * len(self.parts):
            self._rewrite()

    @property
    def _file(self) -> Path:
        return self.folder / self._header["numbers"]

    def _load(self) -> bool:
        """Read the catalogue up to its first flaw, and say whether it has none."""
        self.parts, self.variants, self._entries = {}, {}, 0
        with suppress(OSError, ValueError, StopIteration), (self.folder / CATALOGUE).open("rb") as file:
            frames = read_frames(file)
            header = next(frames)[0]
            if header["code"] == self._header["code"] and (self.folder / header["numbers"]).is_file():
                self._header["numbers"] = header["numbers"]
                for (name, variants, *fields), episodes in frames:
                    self.parts[name] = ScannedPart(episodes, *fields)
                    self.variants.update(variants)
                    self._entries += 1
                return True
        return False

    def _rewrite(self) -> None:
        """Move the known parts to new files. Open datasets keep their mapping of the old one."""
        old = mapped(self._file) if self.parts else b""
        self._header["numbers"] = f"{os.urandom(8).hex()}.bin"
        with self._file.open("wb") as numbers, atomic_path(self.folder / CATALOGUE) as draft, draft.open("wb") as file:
            file.write(frame(self._header, b""))
            for position, (name, part) in enumerate(self.parts.items()):
                rows = np.frombuffer(part.episodes, EPISODE).copy()
                starts = rows["chunk"].copy()
                for start, size in dict.fromkeys(zip(starts.tolist(), rows["chunk_size"].tolist(), strict=True)):
                    rows["chunk"][(starts == start) & (rows["chunk_size"] == size)] = numbers.tell()
                    numbers.write(old[start : start + size].ljust(size))
                self.parts[name] = part._replace(episodes=rows.tobytes())
                file.write(entry_frame(name, self.parts[name], [] if position else list(self.variants.items())))
        self.variants, self._entries = self.variants if self.parts else {}, len(self.parts)
        for path in self.folder.iterdir():
            if path.name not in (CATALOGUE, _LOCK, self._file.name):
                with suppress(OSError):  # Windows keeps a mapped file
                    path.unlink()


def folder_lock(folder: Path, timeout: float = -1) -> Any:
    """The lock that whoever changes an index holds. It ends with its process."""
    from filelock import FileLock

    return FileLock(folder / _LOCK, timeout=timeout)


def mapped(path: Path) -> Numbers:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < _SMALLEST_MAPPED:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class CachedIndex(NamedTuple):
    """One recording's index in the cache folder."""

    folder: Path
    recording: str | None  # None where the index is broken, or from another release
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
    """The files that let gzip streams and remote videos be read at random, with their sizes, the newest first."""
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
    others = [index for index in indexes if index.folder != in_use]
    for index in others:
        if index.is_orphan:
            remove_index(index)
    kept = [index for index in others if not index.is_orphan]
    room -= sum(index.size for index in kept)
    for index in reversed(kept):
        if room < 0 and remove_index(index):
            room += index.size
    remove_seek_points(beyond=room)


def _described(folder: Path) -> CachedIndex:
    size, used = sum(path.stat().st_size for path in folder.iterdir()), folder.stat().st_mtime
    try:
        with (folder / CATALOGUE).open("rb") as file:
            header = next(read_frames(file))[0]
    except (FileNotFoundError, ValueError, StopIteration):
        return CachedIndex(folder, None, size, used, is_orphan=size > 0)  # an empty one is about to be written
    # Machines that share a home folder may each have recordings on a disk of their own.
    is_here = header["host"] == socket.gethostname() and "://" not in header["recording"]
    return CachedIndex(folder, header["recording"], size, used, is_here and not Path(header["recording"]).exists())
