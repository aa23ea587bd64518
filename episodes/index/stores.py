"""Where the scans of one recording are kept: in the cache folder, or in memory if that cannot be written.

On disk there are two files that only grow. The numbers file holds chunks. The catalogue holds a checksummed entry for
each part, written after its chunks, so a scan that is killed loses only the parts that were under way.
"""

import mmap
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...support.files import atomic_path
from ...support.locks import ForkSafeLock
from .catalogue import CATALOGUE, ScannedPart, entry_frame, frame, read_frames
from .packing import EPISODE, Numbers

_LOCK = "lock"
_SMALLEST_MAPPED = 8 << 20  # a smaller file is read instead, since a mapping holds a file descriptor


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

    def __init__(self, folder: Path, root: Path, code: str) -> None:
        super().__init__()
        self.folder = folder
        self._header = {"recording": str(root), "host": socket.gethostname(), "code": code, "numbers": ""}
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
