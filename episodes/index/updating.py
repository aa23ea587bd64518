"""Bringing a store up to date, so that each part is scanned once, and again only when it changes."""

import hashlib
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path

import google_crc32c
import numpy as np

from ...support.lazy import lazy_property
from ...support.terminal import progress
from ..files import content_version, let_clock_tick
from ..formats.reader import Damage, DamageError, Part, Reader
from .scanning import Outcome
from .stores import MemoryStore, ScannedPart
from .workers import scan_parts

IsFatal = Callable[[Part, int], bool]  # whether damage to the episode at this position in a part ends the opening


class Update:
    """The state of some parts' files at one moment, to hold a store against."""

    def __init__(self, reader: Reader, parts: Sequence[Part], is_fatal: IsFatal | None = None) -> None:
        self._reader, self._parts, self._is_fatal = reader, parts, is_fatal
        self._metadata = self._fingerprints_of(reader.metadata_files)
        self._files = {part.name: self._fingerprints_of(part.files) for part in parts}
        basis = digest(self._metadata)
        self._fingerprints = {
            part.name: digest(basis, self._files[part.name], *part.files, "/".join(part.ids), reader.basis(part))
            for part in parts
        }
        self._lock = threading.Lock()

    def version(self, parts: Sequence[Part]) -> str:
        """A text that tells whether these parts' files still have the same content."""
        return digest(_of_content(" ".join([self._metadata, *(self._files[part.name] for part in parts)])))

    def outdated(self, store: MemoryStore) -> list[Part]:
        """The parts to scan, up to the first with fatal damage."""
        outdated = []
        for part in self._parts:
            known = store.parts.get(part.name)
            if not (known and self._is_current(part, known)):
                outdated.append(part)
            elif self._fatal_damage(part, known):
                break
        return outdated

    def raise_fatal_damage(self, store: MemoryStore) -> None:
        """Raise the first. Every part before it has been scanned, since parts are begun in order."""
        for part in self._parts:
            if damage := self._fatal_damage(part, store.parts[part.name]):
                raise DamageError(damage.reason, [damage])

    def apply(self, store: MemoryStore) -> None:
        """Scan what is outdated into a store that is open for writing."""
        if not (outdated := self.outdated(store)):
            return
        let_clock_tick(text for part in outdated for text in self._files[part.name].split())
        bar = iter(progress(outdated, f"Indexing {self._reader.tree.name}", "file"))
        next(bar)

        def keep(part: Part, scan: Iterator[bytes | Outcome]) -> bool:
            self._keep(store, part, scan)
            with self._lock:
                next(bar, None)
            return not self._fatal_damage(part, store.parts[part.name])

        scan_parts(self._reader, outdated, keep)

    def _keep(self, store: MemoryStore, part: Part, scan: Iterator[bytes | Outcome]) -> None:
        chunks = []
        while isinstance(message := next(scan), bytes):
            with self._lock:
                chunks.append((store.add_chunk(message), len(message), google_crc32c.value(message)))
        rows, damage = message.episodes, message.damage
        if self._has_new_content(part):
            reason = f"{self._reader.tree.path(part.name)}: it changed while it was being read"
            rows, damage = np.zeros_like(rows), {n: Damage(name, reason) for n, name in enumerate(part.ids)}
        if len(readable := np.flatnonzero(rows["steps"])):
            places = np.array(chunks)[rows["chunk"][readable]]
            rows["chunk"][readable], rows["chunk_size"][readable], rows["checksum"][readable] = places.T
        scanned = ScannedPart(
            rows.tobytes(),
            self._fingerprints[part.name] if all(each.is_lasting for each in damage.values()) else "",
            message.facts_used,
            self._facts_checksum(message.facts_used),
            message.other_files,
            [(position, each.reason, each.step) for position, each in sorted(damage.items())],
        )
        with self._lock:
            store.add_part(part.name, scanned, message.variants)

    def _has_new_content(self, part: Part) -> bool:
        return _of_content(self._files[part.name]) != _of_content(self._fingerprints_of(part.files))

    def _is_current(self, part: Part, known: ScannedPart) -> bool:
        return (
            known.fingerprint == self._fingerprints[part.name]
            and known.facts_checksum == self._facts_checksum(known.facts_used)
            and all(
                self._reader.tree.storage.fingerprint(path) == version for path, version in known.other_files.items()
            )
        )

    def _fatal_damage(self, part: Part, known: ScannedPart) -> Damage | None:
        for position, reason, step in known.damage:
            if self._is_fatal and self._is_fatal(part, position):
                return Damage(part.ids[position], reason, step)
        return None

    def _facts_checksum(self, count: int) -> int:
        return self._facts_checksums[min(count, len(self._facts_checksums) - 1)] if count else 0

    @lazy_property
    def _facts_checksums(self) -> list[int]:
        """Of the first none, one, two and so on of the reader's shared facts."""
        facts = (f"{fact}\0".encode(errors="replace") for fact in self._reader.shared_facts())
        return list(accumulate(facts, lambda checksum, fact: zlib.crc32(fact, checksum), initial=0))

    def _fingerprints_of(self, files: Sequence[str]) -> str:
        return " ".join([self._reader.tree.fingerprint(name) for name in files])


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def code_digest(reader: Reader) -> str:
    """Of the code that scans come from, so that a new release or an edited reader outdates them."""
    file = vars(sys.modules.get(type(reader).__module__, sys)).get("__file__")
    return digest(_own_code(), zlib.crc32(Path(file).read_bytes()) if file and Path(file).is_file() else 0)


def _of_content(fingerprints: str) -> str:
    return " ".join(map(content_version, fingerprints.split(" ")))


@cache
def _own_code() -> list[int]:
    episodes = Path(__file__).parent.parent
    folders = [episodes / name for name in ("containers", "formats", "schema", "index")] + [episodes.parent / "frames"]
    paths = [episodes / "files.py", *(path for folder in folders for path in sorted(folder.rglob("*.py")))]
    return [zlib.crc32(path.read_bytes()) for path in paths]
