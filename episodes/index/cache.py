"""The cache of scans, so that a file is scanned once and again only when it changes.

A recording has a folder in the user's cache: a catalogue of all summaries, and per part a file of packed episodes.
Whatever is missing or wrong there is scanned again, so the cache may be deleted, or read-only, at any time.
"""

import hashlib
import json
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c

from ...support.errors import DatasetError
from ...support.files import atomic_path, cache_folder, write_text
from ...support.progress import progress
from ..formats.reader import Damage, Part, Reader, attempt
from ..storage.byte_sources import open_bytes
from ..storage.files import let_clock_tick, reading, stamp
from .packing import Summary, pack

_VERSION = 2  # raise it when scans or their packing change outside a reader's own file


class Entry(NamedTuple):
    """An episode that was scanned, and where in its part's cache file the rest of it lies."""

    part: Part
    summary: Summary
    offset: int
    size: int
    checksum: int


class Index:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._folder = cache_folder() / "index" / _digest(str(reader.tree.root), reader.name, reader.keys)
        self._basis = _digest(_VERSION, _source_of(reader), self._stamp(reader.metadata_files))

    def scan(self, parts: Sequence[Part]) -> Generator[tuple[Part, list[Entry | Damage]], None, None]:
        """Each part with its episodes. What was scanned is kept even if the caller stops early."""
        catalogue = self._read_catalogue()
        stamps = {part.name: self._stamp(part.files) for part in parts}
        outdated = [part for part in parts if catalogue.get(part.name, [None])[0] != stamps[part.name]]
        let_clock_tick(text for part in outdated for text in stamps[part.name].split())
        bar = iter(progress(outdated, f"Indexing {self.reader.tree.root.name}", "file") if outdated else ())
        try:
            for part in parts:
                known = catalogue.get(part.name, [None])
                if known[0] == stamps[part.name]:
                    yield part, [_from_json(part, episode) for episode in known[1]]
                    continue
                next(bar)
                episodes, is_complete = self._scan_into_cache(part)
                if is_complete:  # a file that failed as a whole may have done so for a passing reason
                    catalogue[part.name] = [stamps[part.name], [_to_json(episode) for episode in episodes]]
                yield part, episodes
        finally:
            del bar
            if any(part.name in catalogue for part in outdated):
                with suppress(OSError):
                    write_text(self._folder / "catalogue.json", json.dumps([self._basis, catalogue]))

    def packed(self, entry: Entry) -> bytes:
        """An episode's packed content."""
        with suppress(OSError), open_bytes(str(self._file_of(entry.part))) as read:
            packed = read(entry.offset, entry.size)
            if google_crc32c.value(packed) == entry.checksum:
                return packed
        kept: dict[str, bytes] = {entry.summary.id: b""}
        self._scan_into_cache(entry.part, kept)
        if google_crc32c.value(kept[entry.summary.id]) != entry.checksum:
            raise DatasetError(f"{self.where(entry.part, entry.summary.id)}: changed after the recording was opened")
        return kept[entry.summary.id]

    def where(self, part: Part, episode_id: str) -> str:
        """An episode's file and id, for a message."""
        path = self.reader.tree.path(part.name)
        return path if episode_id == part.name else f"{path}, episode {episode_id}"

    def _scan_into_cache(self, part: Part, kept: dict[str, bytes] | None = None) -> tuple[list[Entry | Damage], bool]:
        episodes: list[Entry | Damage] = []
        failures: list[Damage] = []

        def contents() -> Iterator[bytes]:
            offset = 0
            try:
                for result in self._checked_scans(part):
                    if isinstance(result, Damage):
                        episodes.append(result)
                        continue
                    summary, packed = result
                    episodes.append(Entry(part, summary, offset, len(packed), google_crc32c.value(packed)))
                    if kept and summary.id in kept:
                        kept[summary.id] = packed
                    offset += len(packed)
                    yield packed
            except DatasetError as error:
                failed = part.ids[len(episodes) :] or part.ids  # trouble after the last episode casts doubt on all
                del episodes[len(part.ids) - len(failed) :]
                failures.extend(Damage(episode_id, str(error)) for episode_id in failed)

        remaining = contents()
        with suppress(OSError), atomic_path(self._file_of(part)) as draft, draft.open("wb") as file:
            file.writelines(remaining)
        for _ in remaining:  # the cache could not be written
            pass
        return episodes + failures, not failures

    def _checked_scans(self, part: Part) -> Iterator[tuple[Summary, bytes] | Damage]:
        with reading(self.reader.tree.path(part.name)):
            for scan in self.reader.scan(part):
                yield scan if isinstance(scan, Damage) else attempt(scan.id, self.where(part, scan.id), pack, scan)

    def _read_catalogue(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            basis, catalogue = json.loads((self._folder / "catalogue.json").read_bytes())
            if basis == self._basis:
                return catalogue
        return {}

    def _stamp(self, files: Sequence[str]) -> str:
        return " ".join([stamp(self.reader.tree.path(name)) for name in files])

    def _file_of(self, part: Part) -> Path:
        return self._folder / f"{_digest(part.name)}.bin"


def _to_json(episode: Entry | Damage) -> Sequence[Any]:
    return episode if isinstance(episode, Damage) else episode[1:]


def _from_json(part: Part, episode: list[Any]) -> Entry | Damage:
    return Damage(*episode) if len(episode) == 2 else Entry(part, Summary(*episode[0]), *episode[1:])


def _source_of(reader: Reader) -> bytes:
    """The reader's code, so that editing it outdates its scans."""
    file = getattr(sys.modules[type(reader).__module__], "__file__", None)
    return Path(file).read_bytes() if file and Path(file).is_file() else b""


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
