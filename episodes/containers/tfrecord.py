"""The TFRecord container: records end to end, each with two checksums."""

import struct
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import google_crc32c

from ..files import File, reading
from .gzip_streams import open_bytes

MAX_RECORD_BYTES = 1 << 30
_HEADER = struct.Struct("<QI")


class Record(NamedTuple):
    where: str  # file and record number, for messages
    payload: bytes
    checksum: bytes
    offset: int  # of the payload, in the inflated stream if the file is compressed
    compressed: bool

    def verified(self) -> bytes:
        """The payload, checked. It is checked apart from the length, since the records after it may be sound."""
        if self.checksum != _checksum(self.payload):
            raise ValueError("its checksum is wrong: the file is corrupt")
        return self.payload


def read_records(file: File) -> Iterator[Record]:
    """A file's records, in order."""
    [start] = file.checked().read_ranges([(0, _HEADER.size)])
    # A plain file's first length can look like gzip's magic number, so its checksum has the first word.
    compressed, offset = not _is_header(start) and start.startswith((b"\x1f\x8b", b"\x78")), 0
    with open_bytes(file, compressed) as read:
        for number in count():
            where = f"{file}, record {number}"
            with reading(where):
                if not (header := read(offset, _HEADER.size)):
                    return
                length, offset = _checked_length(header), offset + _HEADER.size
                # No memory is spent on a payload that is not all there.
                if len(read(offset + length, 4)) < 4 if compressed else offset + length + 4 > file.size:
                    raise ValueError("the file is cut off")
                payload, checksum = read(offset, length), read(offset + length, 4)  # in order, to be fetched ahead
            yield Record(where, payload, checksum, offset, compressed)
            offset += length + 4


def frame_record(payload: bytes) -> bytes:
    """A payload as it stands in a file."""
    length = struct.pack("<Q", len(payload))
    return b"".join([length, _checksum(length), payload, _checksum(payload)])


def _checked_length(header: bytes) -> int:
    if len(header) < _HEADER.size:
        raise ValueError("the file is cut off")
    if not _is_header(header):
        raise ValueError("the checksum of its length is wrong: the file is corrupt, or no TFRecord")
    if (length := _HEADER.unpack(header)[0]) > MAX_RECORD_BYTES:
        raise ValueError(f"its {length} bytes are past the limit of {MAX_RECORD_BYTES >> 30} GiB a record")
    return length


def _is_header(header: bytes) -> bool:
    return header[8:] == _checksum(header[:8])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
