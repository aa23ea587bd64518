"""Zarr arrays, decoded a chunk at a time."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from ...support.extras import require
from ...support.files import LFS_ADVICE, LFS_POINTER
from ...support.lazy import lazy_property
from ...support.locks import ForkSafeLock
from .array_columns import MAX_ARRAY_BYTES, ArrayColumn
from .chunks import ChunkedTrack, chunk_places
from .tracks import Track
from .zip_members import read_member

METADATA_FILES = (".zarray", "zarr.json")  # of Zarr's formats 2 and 3

_lending = ForkSafeLock()


class ZarrArray(ArrayColumn):
    """The array in the folder `path`, or under `prefix` in the zip `path`. `version` changes when its files do."""

    def __init__(self, path: str, prefix: str, version: Callable[[], str]) -> None:
        self._path, self._prefix, self._version = path, prefix, version
        self.name = "/".join(f"{path}/{prefix}".rstrip("/").split("/")[-2:])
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

    def load(self, rows: range) -> np.ndarray:
        names = self.chunk_names(rows) if self.shape else [self._chunk_name(())]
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
        return ZarrTrack(self._path, shape, chunk_places(0, rows, self.chunk_rows), self._track_key, dtype=dtype)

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
        data = read_member(self._path, self._prefix + name)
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
            raise ImportError(f"{self._path} is in Zarr's format 3, which needs zarr 3 and so Python 3.11 or later")
        store = {name: wrap(data) for name, data in (self._metadata | chunks).items()}
        with _knowing(self._compressor["id"]):
            return zarr.open_array(store=store, mode="r")


class ZarrTrack(ChunkedTrack):
    """Rows of a Zarr array. `key` is the array's version, a space, and its prefix."""

    def load_chunk(self, column: int, number: int, /) -> np.ndarray:
        array = _array(self.path, self.key, self.version)
        chunk = array.load(range(len(array))[number * array.chunk_rows :][: array.chunk_rows])
        if chunk.dtype.name != self.dtype and not holds_pixels(chunk):
            raise ValueError(f"{array.name} starts with whole numbers from 0 to 255, but later holds others")
        return chunk.astype(self.dtype, copy=False)

    def files_stamp(self) -> str:
        return f"{super().files_stamp()} {self.key}"


def holds_pixels(values: np.ndarray) -> bool:
    """Whether all values are whole numbers from 0 to 255."""
    return bool(values.min() >= 0 and values.max() <= 255 and (values.astype(np.uint8) == values).all())


@lru_cache(maxsize=64)
def _array(path: str, key: str, file_version: str) -> ZarrArray:
    version, _, prefix = key.partition(" ")
    return ZarrArray(path, prefix, lambda: version)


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
