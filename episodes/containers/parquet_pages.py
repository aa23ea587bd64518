"""Where the byte strings of a Parquet column lie in the file.

pyarrow yields a row group only whole, which may be thousands of images. With these places, one is read alone.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...support.errors import require

CODECS = {"UNCOMPRESSED": "", "SNAPPY": "snappy", "ZSTD": "zstd", "GZIP": "gzip", "BROTLI": "brotli"}
SNAPPY_BLOCK = 1 << 16  # Snappy compresses this many bytes at a time, so that each such block inflates alone

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3  # kinds of page
_PLAIN = 0  # the encoding in which each value follows its length
_TRUE, _FALSE, _BINARY, _STRUCT = 1, 2, 8, 12  # Thrift's types; the others in a page header are integers


class ValuePlace(NamedTuple):
    """A stretch of the file that inflates alone, and a value within what it inflates to."""

    offset: int
    stored_size: int
    inflated_size: int
    start: int
    size: int


def value_places(stored: bytes, offset: int, codec: str, has_levels: bool) -> Iterator[tuple[bytes, ValuePlace]]:
    """The values of a column chunk that starts at `offset`, as far as they are plainly encoded."""
    position = 0
    while position < len(stored):
        header, start = _thrift_struct(stored, position)
        kind, size, position = header[1], header[2], start + abs(header[3])
        if kind == _DATA_V2 and header[8][4] == _PLAIN and (header[8].get(7, True) or not codec):
            levels = header[8][5] + header[8][6]
            start, size = start + levels, size - levels
        elif kind != _DICTIONARY and (kind != _DATA or header[5][2] != _PLAIN):
            continue
        start = _varint(stored, start)[1] if codec == "snappy" else start
        page = inflated(stored[start:position], size, codec)
        blocks = _snappy_blocks(stored[start:position], page) if codec == "snappy" else None
        for begin, end in _plain_values(page, kind == _DATA and has_levels):
            if not codec:
                place = start + begin, end - begin, end - begin, 0
            elif blocks:
                first, last = begin // SNAPPY_BLOCK, -(-end // SNAPPY_BLOCK)
                length = min(last * SNAPPY_BLOCK, size) - first * SNAPPY_BLOCK
                place = start + blocks[first], blocks[last] - blocks[first], length, begin % SNAPPY_BLOCK
            else:
                place = start, position - start, size, begin
            yield page[begin:end], ValuePlace(offset + place[0], *place[1:], end - begin)


def inflated(stored: bytes, size: int, codec: str) -> bytes:
    """The `size` bytes that a place's stretch holds. One of Snappy's is stored without its size in front."""
    if codec == "snappy":
        digits = [size >> shift & 127 for shift in range(0, max(1, size.bit_length()), 7)]
        stored = bytes([*(digit | 128 for digit in digits[:-1]), digits[-1]]) + stored
    return require("pyarrow", "lerobot").decompress(stored, size, codec, asbytes=True) if codec else stored


def _plain_values(page: bytes, starts_with_levels: bool) -> Iterator[tuple[int, int]]:
    end = 4 + struct.unpack_from("<I", page)[0] if starts_with_levels else 0
    while end + 4 <= len(page):
        begin = end + 4
        end = begin + struct.unpack_from("<I", page, end)[0]
        if begin < end <= len(page):
            yield begin, end


def _snappy_blocks(stored: bytes, page: bytes) -> list[int] | None:
    """Where each block starts, and where the last ends. None if the writer's blocks do not inflate alone."""
    edges, position, produced, end = [0], 0, 0, len(stored)
    while position < end:
        kind, count = stored[position] & 3, stored[position] >> 2
        if kind == 0:  # literal bytes, whose count may follow the tag
            extra = max(0, count - 59)
            count = int.from_bytes(stored[position + 1 : position + 1 + extra], "little") if extra else count
            position += extra + count + 2
        else:  # a copy
            count = count % 8 + 3 if kind == 1 else count
            position += 5 if kind == 3 else kind + 1
        produced += count + 1
        if not produced % SNAPPY_BLOCK or position >= end:
            edges.append(position)
    try:
        for number, start in enumerate(range(0, len(page), SNAPPY_BLOCK)):
            inflated(stored[edges[number] : edges[number + 1]], min(SNAPPY_BLOCK, len(page) - start), "snappy")
    except (OSError, IndexError):
        return None
    return edges


def _thrift_struct(data: bytes, position: int) -> tuple[dict[int, Any], int]:
    """A struct in Thrift's compact form, as its fields by number, and the position after it."""
    fields: dict[int, Any] = {}
    number = 0
    while marker := data[position]:
        number, kind, position = number + (marker >> 4), marker & 15, position + 1
        if kind == _STRUCT:
            fields[number], position = _thrift_struct(data, position)
        elif kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            value, position = _varint(data, position)
            fields[number], position = value >> 1 ^ -(value & 1), position + value * (kind == _BINARY)
    return fields, position + 1


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value, shift, position = value | (data[position] & 127) << shift, shift + 7, position + 1
        if data[position - 1] < 128:
            return value, position
