"""An index as a file that other machines use, so that a large remote recording is scanned only once.

It is a zip of JSON and plain arrays. Each scan in it is used only while its files' fingerprints are the same.
"""

import json
import logging
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ...support.errors import ConfigError, option
from ...support.files import PathLike, atomic_path
from ...support.json_files import FileFormat, loading
from ..containers.gzip_streams import seek_points_file
from ..files import File
from ..formats.reader import Part, Reader
from .packing import EPISODE
from .stores import MemoryStore, ScannedPart

INDEX_FILE = FileFormat("gymreel.index", 1, "an index from 'gymreel index'")
_CONTENTS = "index.json"

logger = logging.getLogger(__name__)


def write_index(path: PathLike, recordings: Iterable[tuple[Reader, str, MemoryStore]]) -> None:
    """Save each reader's scans, which the code of that digest made."""
    described: list[dict[str, Any]] = []
    with atomic_path(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for reader, code, store in recordings:
            numbers, entries = store.numbers()[0], {}
            for position, part in enumerate(reader.parts()):
                scanned, folder = store.parts[part.name], f"{len(described)}/{position}"
                entries[part.name] = [folder, *scanned[1:]]
                archive.writestr(f"{folder}/episodes", scanned.episodes)
                for start, size in _chunks(np.frombuffer(scanned.episodes, EPISODE)):
                    archive.writestr(f"{folder}/chunks/{start}", numbers[start : start + size])
                for name in part.files:
                    with suppress(FileNotFoundError):
                        archive.write(seek_points_file(reader.tree.file(name)), f"{folder}/seek/{name}")
            variants = list(store.variants.items())
            described.append({**_identity(reader), "code": code, "variants": variants, "parts": entries})
        archive.writestr(_CONTENTS, json.dumps({**INDEX_FILE.header, "recordings": described}))


class SavedIndex:
    """A saved index's scans of one recording."""

    def __init__(self, file: File, reader: Reader, code: str) -> None:
        self._file, self._reader = file, reader
        with self._opened() as archive:
            recordings = INDEX_FILE.content(json.loads(archive.read(_CONTENTS)))["recordings"]
            identity = _identity(reader)
            found = next((each for each in recordings if each["recording"] == identity["recording"]), None)
            if found is None:
                raise ConfigError(f"it is the index of {recordings[0]['recording']}, and not of {reader.tree.root}")
            for name in ("format", "action_key", "state_key"):
                if found[name] != identity[name]:
                    raise ConfigError(f"it was made with another {option(name)}: {found[name] or 'none'}")
            if found["streams"] != identity["streams"]:
                raise ConfigError(f"it was made with another {option('fps')} or {option('robot')}")
            self._is_of_this_code = found["code"] == code
            self._variants = dict(found["variants"])
            self._folders = {name: folder for name, (folder, *_) in found["parts"].items()}
            self.parts = {name: ScannedPart(b"", *fields) for name, (_, *fields) in found["parts"].items()}
        if not self._is_of_this_code:
            self.parts = {}

    def warn_of(self, stale: list[Part]) -> None:
        """Say that these parts, which it lacks or holds an old scan of, are scanned again."""
        if stale:
            others = f"and {len(stale) - 1} more are new or have" if stale[1:] else "is new or has"
            cause = f"{self._reader.tree.path(stale[0].name)} {others} changed"
            cause = cause if self._is_of_this_code else "another version of gymreel made it"
            logger.warning("The index %s is stale: %s. Scanning again; 'gymreel index' renews it.", self._file, cause)

    def copy(self, parts: list[Part], store: MemoryStore) -> None:
        """Add these parts' scans to a store that is open for writing."""
        for part, rows, chunks, seek_points in self._read(parts):
            starts = rows["chunk"].copy()
            for start, chunk in chunks:
                rows["chunk"][starts == start] = store.add_chunk(chunk)
            store.add_part(part.name, self.parts[part.name]._replace(episodes=rows.tobytes()), self._variants)
            for name, content in seek_points:
                with suppress(OSError), atomic_path(seek_points_file(self._reader.tree.file(name))) as draft:
                    draft.write_bytes(content)

    def _read(self, parts: list[Part]) -> Iterator[tuple[Part, np.ndarray, Any, Any]]:
        with self._opened() as archive:
            members = set(archive.namelist())

            def read(name: str) -> bytes:
                with self._naming():
                    return archive.read(name)

            for part in parts:
                folder = self._folders[part.name]
                rows = np.frombuffer(read(f"{folder}/episodes"), EPISODE).copy()
                chunks = ((start, read(f"{folder}/chunks/{start}")) for start, _ in _chunks(rows))
                with_points = [name for name in part.files if f"{folder}/seek/{name}" in members]
                yield part, rows, chunks, ((name, read(f"{folder}/seek/{name}")) for name in with_points)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        with self._naming(), self._file.open() as stream, zipfile.ZipFile(stream) as archive:
            yield archive

    @contextmanager
    def _naming(self) -> Iterator[None]:
        with self._file.storage.unfailing(), loading(self._file.path):
            try:
                yield
            except (zipfile.BadZipFile, zipfile.zlib.error, EOFError):  # type: ignore[attr-defined]
                raise ConfigError("it is cut off, corrupt, or not an index from 'gymreel index'") from None


def _identity(reader: Reader) -> dict[str, Any]:
    action, state = map(list, reader.keys)
    identity = {"recording": reader.tree.root, "format": reader.name, "action_key": action, "state_key": state}
    return identity | {"streams": json.loads(json.dumps(reader.options))}


def _chunks(rows: np.ndarray) -> list[tuple[int, int]]:
    """The start and size of each chunk that these episodes lie in."""
    return list(dict.fromkeys(rows[rows["steps"] > 0][["chunk", "chunk_size"]].tolist()))
