"""Fetched bytes on disk, in one file that never grows past its bound."""

import hashlib
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import google_crc32c

from ...support.files import cache_folder
from ..files import File

BLOCK_BYTES = 64 << 10
_WAYS = 16  # the places in which a block may lie
_NAME_BYTES, _LABEL_BYTES = 16, 20  # a label is a block's name and its checksum
_HEADER_BYTES = 4096
_GROUP_BYTES = _HEADER_BYTES + _WAYS * BLOCK_BYTES

_random = random.Random()


def byte_cache_file(folder: Path | None = None) -> Path:
    return (folder or cache_folder()) / "fetched-bytes"


class ByteCache:
    """Blocks of objects. A block's name, which covers its object's version, tells the group of places that it lies in.

    A block counts as there only if it matches its checksum. So any process may write at any time, or be killed while it
    does, with no lock. In a full group a new block replaces a random one, which suits shuffled epochs.
    """

    def __init__(self, folder: Path | None, most_bytes: float) -> None:
        self._folder, self._groups = folder, int(most_bytes // _GROUP_BYTES)

    def read(self, file: File, start: int, stop: int, download: Callable[[int, int], bytes]) -> bytes:
        """These bytes of a file. What is missing is downloaded in whole blocks, by one request."""
        if not self._groups:
            return download(start, stop)
        blocks = dict.fromkeys(range(start - start % BLOCK_BYTES, stop, BLOCK_BYTES), b"")
        with suppress(OSError), byte_cache_file(self._folder).open("rb", buffering=0) as stored:
            blocks = {offset: self._load(stored, file, offset) for offset in blocks}
        if missing := [offset for offset, block in blocks.items() if not block]:
            data = download(missing[0], min(missing[-1] + BLOCK_BYTES, file.size))
            blocks |= {offset: data[offset - missing[0] : offset - missing[0] + BLOCK_BYTES] for offset in missing}
            with suppress(OSError), self._open_to_write() as stored:  # a full disk only makes it slower
                for offset in missing:
                    self._store(stored, file, offset, blocks[offset])
        return b"".join(blocks.values())[start % BLOCK_BYTES :][: stop - start]

    def _open_to_write(self) -> IO[bytes]:
        (path := byte_cache_file(self._folder)).parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        stored = path.open("r+b", buffering=0)
        if path.stat().st_size > self._groups * _GROUP_BYTES:  # the bound was lowered
            stored.truncate(self._groups * _GROUP_BYTES)
        return stored

    def _group(self, stored: IO[bytes], file: File, offset: int) -> tuple[bytes, int, list[bytes]]:
        """A block's name, where its group starts, and the labels there."""
        name = hashlib.blake2b(ascii((file.path, file.fingerprint, offset)).encode(), digest_size=_NAME_BYTES).digest()
        stored.seek(start := int.from_bytes(name, "little") % self._groups * _GROUP_BYTES)
        header = stored.read(_WAYS * _LABEL_BYTES)
        return name, start, [header[way * _LABEL_BYTES :][:_LABEL_BYTES] for way in range(_WAYS)]

    def _load(self, stored: IO[bytes], file: File, offset: int) -> bytes:
        name, start, labels = self._group(stored, file, offset)
        for way, label in enumerate(labels):
            if label.startswith(name):
                stored.seek(start + _HEADER_BYTES + way * BLOCK_BYTES)
                if label == _label(name, block := stored.read(min(BLOCK_BYTES, file.size - offset))):
                    return block
        return b""

    def _store(self, stored: IO[bytes], file: File, offset: int, block: bytes) -> None:
        name, start, labels = self._group(stored, file, offset)
        own = [way for way, label in enumerate(labels) if label.startswith(name)]
        way = _random.choice(own or [way for way, label in enumerate(labels) if not any(label)] or range(_WAYS))
        stored.seek(start + way * _LABEL_BYTES)
        stored.write(_label(name, block))
        stored.seek(start + _HEADER_BYTES + way * BLOCK_BYTES)
        stored.write(block)


def _label(name: bytes, block: bytes) -> bytes:
    return name + google_crc32c.value(block).to_bytes(_LABEL_BYTES - _NAME_BYTES, "little")
