"""Zarr arrays, decoded a chunk at a time."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...support.errors import DatasetError, require
from ...support.files import LFS_ADVICE, LFS_POINTER
from ...support.lazy import lazy_property
from ...support.process import ForkSafeLock
from ..files import File, FileTree, RangeReader, Ranges, natural_order, reading
from .arrays import MAX_ARRAY_BYTES, ArrayColumn
from .tracks import ChunkedTrack, Track, chunk_places

_ZIP_HEADER_BYTES = 96  # before a member, apart from its name: 30, and room for the usual extra fields


def _zipped_names(file: File) -> list[str]:
    return [name for name in _archive(file).namelist() if not name.endswith("/")]


def _read_member(home: File, name: str, is_zip: bool) -> bytes | None:
    """A file in a folder or a zip; None if it is not there."""
    if not is_zip:
        file = home.child(name)
        return file.read() if file.exists else None
    with suppress(KeyError):
        if _archive(home).getinfo(name).file_size > MAX_ARRAY_BYTES:
            raise ValueError(f"{name} is past the limit of {MAX_ARRAY_BYTES >> 30} GiB")
        return _archive(home).read(name)
    return None


def _member_ranges(home: File, names: Iterable[str], is_zip: bool) -> Iterator[tuple[File, Ranges]]:
    """What `_read_member` will read of these."""
    for name in names:
        if not is_zip:
            yield (file := home.child(name)), [(0, file.size)]
        elif member := _archive(home).NameToInfo.get(name):
            yield home, [(member.header_offset, _ZIP_HEADER_BYTES + len(name) + member.compress_size)]


def _expect_members(home: File, names: Iterable[str], is_zip: bool) -> object:
    """Start to fetch remote members all at once. They stay in memory while the result is held."""
    return home.storage.is_local or [home.storage.expect(*each, True) for each in _member_ranges(home, names, is_zip)]


@lru_cache(maxsize=8)
def _archive(file: File) -> zipfile.ZipFile:
    """A zip with its table of contents, which takes seconds to read where each frame is a member."""
    with reading(f"{file.checked()}: cut off, corrupt or not a zip file"):
        return zipfile.ZipFile(RangeReader(file) if file.storage.is_local else file.open())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_archive.cache_clear)  # another thread may have held a zip's lock


METADATA_FILES = (".zarray", "zarr.json")  # of Zarr's formats 2 and 3

_lending = ForkSafeLock()


class ZarrArray(ArrayColumn):
    """The array in the folder `home`, or under `prefix` in the zip `home`. `version` changes when its files do."""

    def __init__(self, home: File, prefix: str, version: Callable[[], str]) -> None:
        self._home, self._prefix, self._version = home, prefix, version
        self.is_zipped = bool(prefix)
        self.name = "/".join(f"{home}/{prefix}".rstrip("/").split("/")[-2:])
        self._metadata = {file: text for file in METADATA_FILES if (text := self._read(file))}
        if not self._metadata:
            raise ValueError(f"{self.name}/.zarray is missing or empty; a copy may have left hidden files behind")
        self._settings = json.loads(next(iter(self._metadata.values())))
        if "pickle" in json.dumps(self._settings | {"attributes": None}):
            raise ValueError(f"{self.name} holds pickles, which are never loaded since they can run code")
        self._compressor = self._settings.get("compressor") or {"id": ""}
        array = self._open({})
        super().__init__(self.name, tuple(array.shape), np.dtype(array.dtype))
        self._chunks = tuple(getattr(array, "shards", None) or array.chunks)
        if min(self._chunks, default=1) < 1 or self.chunk_rows * self.row_bytes > MAX_ARRAY_BYTES:
            raise ValueError(f"a chunk of {self.name} is outside the limit of {MAX_ARRAY_BYTES >> 30} GiB")
        self.chunks_hold_whole_rows = self._chunks[1:] == self.shape[1:]

    @property
    def chunk_rows(self) -> int:
        return self._chunks[0] if self._chunks else 1

    @property
    def may_omit_chunks(self) -> bool:
        """Whether its writer leaves out chunks of zeros. zarr 3 does, and unlike zarr 2 it always names a separator."""
        return "dimension_separator" in self._settings or "chunk_key_encoding" in self._settings

    def chunk_names(self, rows: range) -> list[str]:
        """The files, relative to the array, that hold these rows."""
        across = [-(-length // chunk) for length, chunk in zip(self.shape[1:], self._chunks[1:], strict=True)]
        numbers = range(rows.start // self.chunk_rows, -(-rows.stop // self.chunk_rows))
        tiles = list(np.ndindex(*across))
        return [self._chunk_name((number, *tile)) for number in numbers for tile in tiles]

    def byte_ranges(self, rows: range) -> Iterable[tuple[File, Ranges]]:
        """What `load` will read."""
        return _member_ranges(self._home, (self._prefix + name for name in self.chunk_names(rows)), self.is_zipped)

    def load(self, rows: range) -> np.ndarray:
        names = self.chunk_names(rows) if self.shape else [self._chunk_name(())]
        _held = _expect_members(self._home, (self._prefix + name for name in names), self.is_zipped)
        stored = {name: data for name in names if (data := self._read_chunk(name)) is not None}
        try:
            if self._codec and len(stored) == len(names) > 0:
                pieces = map(self._codec, stored.values())
                chunks = [np.frombuffer(piece, self.dtype).reshape(self._chunks) for piece in pieces]
                return (chunks[0] if len(chunks) == 1 else np.concatenate(chunks))[: len(rows)]
            return np.asarray(self._open(stored)[slice(rows.start, rows.stop) if self.shape else ...])
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # each codec has errors of its own
            raise ValueError(f"{self.name}: rows {rows.start} to {rows.stop} are corrupt ({error})") from error

    def track(self, rows: range, shape: tuple[int, ...], dtype: str) -> Track:
        return ZarrTrack.inside(self._home, shape, chunk_places(0, rows, self.chunk_rows), self._track_key, dtype=dtype)

    @lazy_property
    def _track_key(self) -> str:
        return f"{self._version()} {self._prefix}"

    @lazy_property
    def _codec(self) -> Callable[[bytes], Any] | None:
        """All that decodes a chunk, where one codec does. A call into zarr costs more than a small frame's decoding."""
        is_plain = self._settings.get("order") == "C" and not self._settings.get("filters")
        if not (is_plain and self.shape and self.chunks_hold_whole_rows and self.dtype.kind in "fiub"):
            return None
        with _knowing(self._compressor["id"]):
            return require("numcodecs", "zarr").get_codec(self._compressor).decode if self._compressor["id"] else bytes

    def _chunk_name(self, index: tuple[int, ...]) -> str:
        encoding = self._settings.get("chunk_key_encoding", {})
        start, usual = (["c"], "/") if encoding.get("name") == "default" else ([], ".")
        separator = encoding.get("configuration", {}).get("separator") or self._settings.get("dimension_separator")
        return (separator or usual).join([*start, *map(str, index)]) or "0"

    def _read(self, name: str) -> bytes | None:
        data = _read_member(self._home, self._prefix + name, self.is_zipped)
        if data and data.startswith(LFS_POINTER):
            raise ValueError(f"{self.name}/{name} is {LFS_ADVICE}")
        return data

    def _read_chunk(self, name: str) -> bytes | None:
        if (data := self._read(name)) is None and not self.may_omit_chunks:
            raise ValueError(f"the chunk {self.name}/{name} is missing")
        # Blosc trusts the size in its header, and would read past the end of a chunk that is cut off.
        is_blosc = self._compressor["id"] == "blosc" or self._settings.get("codecs", [{}])[-1].get("name") == "blosc"
        if data is not None and is_blosc and int.from_bytes(data[12:16], "little") != max(len(data), 16):
            raise ValueError(f"the chunk {self.name}/{name} is cut off or corrupt")
        return data

    def _open(self, chunks: dict[str, bytes]) -> Any:
        """The library's array over these chunks, in memory: its own stores would read a zip's index every time."""
        zarr = require("zarr", "zarr")
        wrap = bytes if zarr.__version__.startswith("2.") else require("zarr.core.buffer.cpu", "zarr").Buffer.from_bytes
        if ".zarray" not in self._metadata and wrap is bytes:
            raise ImportError(f"{self._home} is in Zarr's format 3, which needs zarr 3 and so Python 3.11 or later")
        store = {name: wrap(data) for name, data in (self._metadata | chunks).items()}
        with _knowing(self._compressor["id"]):
            return zarr.open_array(store=store, mode="r")


class ZarrTrack(ChunkedTrack):
    """Rows of a Zarr array. `key` is the array's version, a space, and its prefix."""

    def load_chunk(self, column: int, number: int, /) -> np.ndarray:
        array = _array(self.file, self.key)
        chunk = array.load(rows := range(len(array))[number * array.chunk_rows :][: array.chunk_rows])
        if not array.is_zipped:
            for name in array.chunk_names(rows):
                self.check_member_unchanged(name)
        if chunk.dtype.name != self.dtype and not holds_pixels(chunk):
            raise ValueError(f"{array.name} starts with whole numbers from 0 to 255, but later holds others")
        return chunk.astype(self.dtype, copy=False)

    def chunk_ranges(self, column: int, number: int, /) -> Iterable[tuple[File, Ranges]]:
        array = _array(self.file, self.key)
        return array.byte_ranges(range(len(array))[number * array.chunk_rows :][: array.chunk_rows])

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {self.key}"


def holds_pixels(values: np.ndarray) -> bool:
    """Whether all values are whole numbers from 0 to 255."""
    return bool(values.min() >= 0 and values.max() <= 255 and (values.astype(np.uint8) == values).all())


@lru_cache(maxsize=64)
def _array(home: File, key: str) -> ZarrArray:
    version, _, prefix = key.partition(" ")
    return ZarrArray(home, prefix, lambda: version)


@contextmanager
def _knowing(codec_id: str) -> Iterator[None]:
    """Let numcodecs know one of imagecodecs' codecs, such as UMI's JPEG XL, and leave its registry as it was."""
    known, is_image_codec = require("numcodecs.registry", "zarr").codec_registry, codec_id.startswith("imagecodecs_")
    with _lending if is_image_codec else nullcontext():
        if is_lent := is_image_codec and codec_id not in known:
            classes = vars(require("imagecodecs.numcodecs", "zarr")).values()
            known[codec_id] = {getattr(found, "codec_id", None): found for found in classes}[codec_id]
        try:
            yield
        finally:
            if is_lent:
                del known[codec_id]


def find_stores(tree: FileTree, marker: str) -> list[str]:
    """The folders and zips in `tree` that hold the array `marker`. The tree's own root is ""."""
    found = _prefixes(tree.files, marker)
    for name in tree.with_suffix(".zip"):
        is_store = name.lower().endswith(".zarr.zip") or len(tree.files) == 1  # by name, if it does not open
        with suppress(DatasetError):
            is_store = bool(_prefixes(_zipped_names(tree.file(name)), marker))
        found += [name] if is_store else []
    if not found and tree.root.endswith(".zarr") and tree.storage.is_folder(tree.path(marker)):
        return [""]
    return [name.rstrip("/") for name in found]


class ZarrStore:
    """The store `name` in `tree`. In a zip it may lie in a folder, which the array `marker` shows."""

    def __init__(self, tree: FileTree, name: str, marker: str) -> None:
        self.path = tree.path(name).rstrip("/")
        self._home, self._is_zip = tree.storage.file(self.path), not tree.storage.is_folder(self.path)
        members = _zipped_names(self._home) if self._is_zip else tree.storage.names(self.path, hidden=True)
        members = [member for member in members if not member.endswith("/")]
        self._prefix, *others = _prefixes(members, marker) if self._is_zip else [""]
        if others:
            raise DatasetError(f"{self.path} holds several recordings; unpack it, and open one of them")
        self._members = {member[len(self._prefix) :] for member in members if member.startswith(self._prefix)}
        self._members -= {member for member in self._members if "/._" in f"/{member}" or member.endswith(".DS_Store")}
        self.files = [name] if self._is_zip else sorted(f"{name}/{member}".lstrip("/") for member in self._members)
        self._keys: dict[ArrayColumn, str] = {}

    def array(self, key: str) -> ZarrArray:
        place = (self._home, f"{self._prefix}{key}/") if self._is_zip else (self._home.child(key), "")
        array = ZarrArray(*place, partial(self._version, key))
        self._keys[array] = key
        return array

    def arrays(self, group: str) -> dict[str, ZarrArray]:
        """Every array below a group, by its relative name."""
        paths = [member.rpartition("/") for member in self._members if member.startswith(f"{group}/")]
        described = (f"{self._prefix}{folder}/{file}" for folder, _, file in paths if file in METADATA_FILES)
        _held = _expect_members(self._home, described, self._is_zip)
        keys = {folder for folder, _, file in paths if file == ".zarray"}
        nodes = {folder for folder, _, file in paths if file == "zarr.json"}
        keys |= {folder for folder in nodes if self._json(f"{folder}/zarr.json")["node_type"] == "array"}
        for folder in {folder for folder, _, file in paths if file.replace(".", "").isdigit()} - keys:
            if not any(folder.startswith(f"{key}/") for key in keys):
                raise ValueError(f"{folder}/.zarray is missing; a copy may have left hidden files behind")
        return {key[len(group) + 1 :]: self.array(key) for key in sorted(keys, key=natural_order)}

    def attributes(self) -> dict[str, Any]:
        """Those of the root, and of the groups `meta` and `data`."""
        found: dict[str, Any] = {}
        for group in ("", "meta/", "data/"):
            found |= self._json(f"{group}.zattrs") | self._json(f"{group}zarr.json").get("attributes", {})
        return found

    def check_chunks(self, array: Any, rows: range, is_vital: bool) -> bool:
        """Whether all chunks of these rows are stored. One that must have been lost is a ValueError.

        Newer writers omit chunks of zeros, which an array that `is_vital` does not have among other chunks.
        """
        key = self._keys[array]
        missing = [name for name in array.chunk_names(rows) if f"{key}/{name}" not in self._members]
        if missing and (not array.may_omit_chunks or (is_vital and self._has_gaps(array))):
            raise ValueError(f"the chunk {key}/{missing[0]} is missing")
        return not missing

    def _has_gaps(self, array: ZarrArray) -> bool:
        if array.chunk_rows == 1 or not array.chunks_hold_whole_rows:  # a single frame, or a corner, may well be black
            return False
        return any(f"{self._keys[array]}/{name}" in self._members for name in array.chunk_names(range(len(array))))

    def _version(self, key: str) -> str:
        """A text that changes whenever one of an array's files does. A zip's own fingerprint does that already."""
        files = [] if self._is_zip else sorted(member for member in self._members if member.startswith(f"{key}/"))
        return hashlib.sha256(" ".join(self._home.child(file).fingerprint for file in files).encode()).hexdigest()[:16]

    def _json(self, name: str) -> dict[str, Any]:
        if name not in self._members:
            return {}
        return json.loads(_read_member(self._home, self._prefix + name, self._is_zip) or b"")


def _prefixes(names: list[str], marker: str) -> list[str]:
    """The folders, each "" or ending in a slash, in which these files make an array `marker`."""
    holding = (f"/{name}".partition(f"/{marker}/") for name in names if marker in name)
    return sorted({f"{above}/"[1:] for above, found, _ in holding if found and "__MACOSX" not in above})
