"""The scans of a recording's parts, as they were when it was opened.

Each part is scanned once, and again only when its files or the scanning code change.
Whatever is missing or wrong in the cache is scanned again, so the cache may be deleted, or read-only, at any time.
"""

import hashlib
import json
import math
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from ...support.errors import DatasetError
from ...support.files import PathLike
from ...support.lazy import lazy_property
from ...support.terminal import progress
from ..containers.memory import RecentlyUsed
from ..files import File, content_version, let_clock_tick
from ..formats.reader import Damage, DamageError, Part, Reader
from .packing import (
    EPISODE,
    FIRST_COLUMN,
    INSTRUCTIONS,
    Numbers,
    PackedEpisode,
    Variant,
    directory_entries,
    json_at,
    release_pages,
)
from .saved import SavedIndex, write_index
from .scanning import Outcome, scan_parts
from .stores import DiskStore, MemoryStore, ScannedPart, index_folder, mapped, prune_cache

IsFatal = Callable[[Part, int], bool]  # whether damage to the episode at this position in a part ends the opening

_unsaved = RecentlyUsed(lambda: 8)  # the last indexes, where the cache folder cannot be written


class Update:
    """The fingerprints of some parts' files at one moment. It brings a store up to date with them."""

    def __init__(
        self, reader: Reader, parts: Sequence[Part], is_fatal: IsFatal | None = None, executor: str = "local"
    ) -> None:
        self._reader, self._parts, self._is_fatal, self._executor = reader, parts, is_fatal, executor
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
        outdated, file = self.outdated(store), self._reader.tree.saved_index
        if outdated and file and file.storage.fingerprint(file.path):  # a worker's machine may lack it
            saved = SavedIndex(file, self._reader, code_digest(self._reader))
            known = saved.parts
            saved.copy([p for p in outdated if p.name in known and self._is_current(p, known[p.name])], store)
            saved.warn_of(outdated := self.outdated(store))
        if not outdated:
            return
        let_clock_tick(text for part in outdated for text in self._files[part.name].split())
        bar = iter(progress(outdated, f"Indexing {self._reader.tree.name}", "file"))
        next(bar)

        def keep(part: Part, scan: Iterator[bytes | Outcome]) -> bool:
            self._keep(store, part, scan)
            with self._lock:
                next(bar, None)
            return not self._fatal_damage(part, store.parts[part.name])

        scan_parts(self._reader, outdated, keep, self._executor)
        self._forget_removed(store)

    def _forget_removed(self, store: MemoryStore) -> None:
        """Drop the scans of files that are gone. Those that were only not chosen this time stay."""
        unchosen = store.parts.keys() - self._files.keys()
        if gone := {name for name in unchosen if not self._reader.tree.fingerprint(name)}:
            for name in gone - {part.name for part in self._reader.parts()}:  # a part need not be named for a file
                del store.parts[name]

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


def use_saved_index(file: File, readers: Sequence[Reader]) -> None:
    """Have these readers' scans taken from a file. One that is not theirs is refused, even if it is not needed."""
    for reader in readers:
        if reader.parts():
            SavedIndex(file, reader, code_digest(reader))
            reader.tree.saved_index = file


def save_index(path: PathLike, readers: Sequence[Reader]) -> None:
    """Write the scans of all the readers' parts to a file, for `open_dataset(index=)`."""
    write_index(path, ((reader, code_digest(reader), Index(reader, reader.parts()).scans()) for reader in readers))


def _of_content(fingerprints: str) -> str:
    return " ".join(map(content_version, fingerprints.split(" ")))


@cache
def _own_code() -> list[int]:
    episodes = Path(__file__).parent.parent
    folders = [episodes / name for name in ("containers", "formats", "schema", "index")] + [episodes.parent / "frames"]
    paths = [episodes / "files.py", *(path for folder in folders for path in sorted(folder.rglob("*.py")))]
    return [zlib.crc32(path.read_bytes()) for path in paths]


class _Contents(NamedTuple):
    rows: np.ndarray
    file: Path | None
    numbers: Numbers | None  # None after unpickling
    sound_chunks: set[int]


class Index:
    """A table with an `EPISODE` row for each episode of some parts, in order, and the chunks that it points into."""

    def __init__(
        self,
        reader: Reader,
        parts: Sequence[Part],
        is_fatal: IsFatal | None = None,
        earlier: "Index | None" = None,
        executor: str = "local",
    ) -> None:
        """`earlier` is an index of some of these parts, whose files must not have changed since."""
        self.reader, self.parts = reader, parts
        self.starts = np.cumsum([0, *(len(part.ids) for part in parts)])  # each part's first row
        self.opened_ns: int = earlier.opened_ns if earlier else time.time_ns()
        update = Update(reader, parts, is_fatal, executor)
        if earlier:
            earlier._check_unchanged(update)
        self._version = update.version(parts)
        store, self._contents = self._load(update)
        self.rows = self._contents.rows
        keys = np.unique(self.rows["variant"][self.rows["steps"] > 0]).tolist()
        self.variants = {key: Variant(*json.loads(store.variants[key])) for key in keys}
        self.damage = {
            start + position: Damage(part.ids[position], reason, step)
            for part, start in zip(parts, self.starts.tolist(), strict=False)
            for position, reason, step in store.parts[part.name].damage
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_contents": self._contents._replace(numbers=None, sound_chunks=set())}

    def scans(self) -> MemoryStore:
        """The store that holds the scans of its parts."""
        return self._load(Update(self.reader, self.parts))[0]

    def locate(self, row: int) -> tuple[Part, str]:
        """An episode's part, and its id there."""
        number = int(self.starts.searchsorted(row, side="right")) - 1
        return self.parts[number], self.parts[number].ids[row - self.starts[number]]

    def episode(self, row: int) -> PackedEpisode:
        rows, _, numbers, sound_chunks = self._contents
        found = rows[row]
        if numbers is None or found["chunk"] not in sound_chunks:
            numbers, (found,) = self.checked(np.array([row]))
        return PackedEpisode(numbers, found, self.variants[found["variant"]])

    def checked(self, rows: np.ndarray) -> tuple[Numbers, np.ndarray]:
        """The chunks, and these episodes' rows. A chunk's checksum is compared before its first use."""
        contents = self._contents
        if contents.numbers is None and contents.file:
            with suppress(OSError):
                contents = self._contents = contents._replace(numbers=mapped(contents.file))
        for _ in range(3):  # after unpickling, the file that replaced a missing one may be corrupt too
            if contents.numbers is not None and _are_sound(contents, contents.numbers, rows):
                return contents.numbers, contents.rows[rows]
            contents = self._contents = self._restored(corrupt=None if contents.numbers is None else contents.file)
        raise DatasetError(f"{index_folder()}: the index does not read back as it was written")

    def _restored(self, corrupt: Path | None) -> _Contents:
        update = Update(self.reader, self.parts)
        self._check_unchanged(update)
        if corrupt:
            with suppress(OSError):
                corrupt.unlink()
        store, contents = self._load(update, in_memory=bool(corrupt and corrupt.exists()))
        readable = self.rows["steps"] > 0
        if any((contents.rows[name] != self.rows[name])[readable].any() for name in ("steps", "variant")):
            reasons = (reason for part in self.parts for _, reason, _ in store.parts[part.name].damage)
            raise DatasetError(next(reasons, f"{self.reader.tree.root}: changed after the recording was opened"))
        return contents

    def _check_unchanged(self, update: Update) -> None:
        if update.version(self.parts) != self._version:
            raise DatasetError(f"{self.reader.tree.root}: its files changed after it was opened; open it again")

    def _load(self, update: Update, in_memory: bool = False) -> tuple[MemoryStore, _Contents]:
        root, code = self.reader.tree.root, code_digest(self.reader)
        folder = index_folder() / digest(root, self.reader.name, self.reader.keys, self.reader.options)
        if not in_memory and (folder, code) not in _unsaved:
            with suppress(OSError, NotImplementedError):  # the second where the file system has no locks
                return self._load_saved(update, DiskStore(folder, root, code))
        store = _unsaved.get((folder, code), MemoryStore, lambda store: 1)
        with store.writing():
            update.apply(store)
            return store, self._contents_of(update, store)

    def _load_saved(self, update: Update, store: DiskStore) -> tuple[MemoryStore, _Contents]:
        with suppress(OSError):
            os.utime(store.folder)  # marks it as used
        if not update.outdated(store):
            with suppress(FileNotFoundError):  # another process has just rewritten or removed it
                return store, self._contents_of(update, store)
        try:
            with store.writing():
                update.apply(store)
                store.tidy()
                return store, self._contents_of(update, store)
        finally:  # a scan that ends in an error has filled the cache too
            prune_cache(in_use=store.folder)

    def _contents_of(self, update: Update, store: MemoryStore) -> _Contents:
        update.raise_fatal_damage(store)
        numbers, file = store.numbers()
        rows = np.frombuffer(b"".join(store.parts[part.name].episodes for part in self.parts), EPISODE)
        return _Contents(rows, file, numbers, set())


def _are_sound(contents: _Contents, numbers: Numbers, rows: np.ndarray) -> bool:
    firsts = contents.rows[rows[np.unique(contents.rows["chunk"][rows], return_index=True)[1]]]
    touched = 0
    for start, size, checksum in firsts[["chunk", "chunk_size", "checksum"]].tolist():
        if start not in contents.sound_chunks:
            if google_crc32c.value(numbers[start : start + size]) != checksum:
                return False
            contents.sound_chunks.add(start)
            if (touched := touched + size) > 32 << 20:
                release_pages(numbers)
                touched = 0
    return True


class StoredColumn:
    """A column as stored, for the episodes in `rows`, each counted from its step in `starts`."""

    def __init__(self, index: Index, rows: np.ndarray, starts: np.ndarray, name: str) -> None:
        self._numbers, found = index.checked(rows)
        keys, self._variants = np.unique(found["variant"], return_inverse=True)
        columns = [index.variants[key].columns for key in keys.tolist()]
        self._shape = tuple(columns[0][name][1])
        self._dtypes = [np.dtype(each[name][0]) for each in columns]
        self._is_uniform = len(set(self._dtypes)) == 1
        sizes = [math.prod(self._shape) * dtype.itemsize for dtype in self._dtypes]
        positions = np.array([FIRST_COLUMN + list(each).index(name) for each in columns])
        offsets = directory_entries(self._numbers, found, positions[self._variants])
        self._strides = np.where(offsets < 0, 0, np.array(sizes)[self._variants])
        self._firsts = found["chunk"] + np.where(offsets < 0, ~offsets, offsets) + starts * self._strides
        # Each of these has an item at every byte, so that one index gathers rows wherever they lie.
        self._items = [np.ndarray(len(self._numbers) - size + 1, f"V{size}", self._numbers, 0, (1,)) for size in sizes]

    def at(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A new array of these steps' values."""
        addresses = self._firsts[episodes] + self._strides[episodes] * steps
        if self._is_uniform:
            return self._read(0, addresses)
        values = np.empty(addresses.shape + self._shape, np.result_type(*self._dtypes))
        variants = np.broadcast_to(self._variants[episodes], addresses.shape)
        for variant in range(len(self._dtypes)):
            values[variants == variant] = self._read(variant, addresses[variants == variant])
        return values

    def release(self) -> None:
        release_pages(self._numbers)

    def _read(self, variant: int, addresses: np.ndarray) -> np.ndarray:
        if 0 in self._shape:
            return np.empty(addresses.shape + self._shape, self._dtypes[variant])
        items = self._items[variant][addresses.ravel()]
        return items.view(self._dtypes[variant]).reshape(addresses.shape + self._shape)


class StoredInstructions:
    """The instructions of the episodes in `rows`."""

    def __init__(self, index: Index, rows: np.ndarray) -> None:
        numbers, found = index.checked(rows)
        self._addresses = found["chunk"] + directory_entries(numbers, found, INSTRUCTIONS)
        self._texts_at = lru_cache(maxsize=1 << 17)(partial(json_at, numbers))

    def at(self, episodes: np.ndarray, steps: np.ndarray) -> list[str]:
        texts = map(self._texts_at, self._addresses[episodes].tolist())
        return [
            instruction_at(first, later, step) if later else first
            for (first, _, later), step in zip(texts, steps.tolist(), strict=True)
        ]


def instruction_at(first: str, later: list[tuple[int, str]], step: int) -> str:
    """The instruction in force at a step."""
    return next((text for start, text in reversed(later) if start <= step), first)
