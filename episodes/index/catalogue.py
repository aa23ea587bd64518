"""The file that lists an index's scanned parts: a header, then entries, each in a frame with a checksum."""

import json
import os
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import google_crc32c

CATALOGUE = "catalogue"
_FRAME = struct.Struct("<IQQ")  # checksum, size of the JSON, size of the bytes after it


class ScannedPart(NamedTuple):
    """A part's entry in the catalogue."""

    episodes: bytes  # `EPISODE` rows
    stamp: str  # of all that the scan followed from; empty if a passing error may have spoiled it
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
