"""The files of ROS bags (ROS 1, MCAP and SQLite): their topics, their messages as bytes, and where each one lies.

The records are walked here, because rosbags' readers do not say where a message lies, read every image in full, and
refuse real bags for a wrong index, MD5 sum or profile. rosbags is asked what the messages mean, in `ros_messages.py`.
"""

import bz2
import hashlib
import io
import os
import re
import shutil
import struct
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple

import lz4.frame

from ...support.errors import require
from ...support.files import atomic_path, cache_folder
from ...support.process import ForkSafeLock
from ..files import File, LocalDisk
from . import memory

SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
SKIP, WHOLE = 0, 1 << 62  # how many bytes of a topic's messages are wanted
PLAIN, ROW, _ZSTD, _LZ4, _BZ2 = range(5)  # how a message is stored
_CODECS = {b"": PLAIN, b"none": PLAIN, b"zstd": _ZSTD, b"lz4": _LZ4, b"bz2": _BZ2}
_ROS1_MAGIC, _MCAP_MAGIC, _SQLITE_MAGIC = b"#ROSBAG V2.0\n", b"\x89MCAP0\r\n", b"SQLite format 3\0"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MOST_CHUNK_BYTES = 1 << 30
_TRANSIENT_LOCAL = re.compile(r"durability: *(1|transient_local)\b")
_CUT_OFF = "the bag is cut off or damaged"
_unpacking = ForkSafeLock()

Place = tuple[int, int, int, int, int]  # storage, the offset and size of its compressed chunk, and its own in there
Message = tuple["Topic", int, bytes, Place]  # with the time at which it was received, in nanoseconds
Wanted = Callable[["Topic"], int]


class Topic(NamedTuple):
    name: str
    type: str  # as in ROS 2: `sensor_msgs/msg/Image`
    encoding: str  # "ros1", "cdr", or one that is not read
    definition: str  # empty where the bag carries none
    is_latched: bool


def _topic(name: str, kind: str, encoding: str, definition: str, is_latched: object) -> Topic:
    kind = kind.replace("/", "/msg/") if kind.count("/") == 1 else kind
    return Topic("/" + name.strip("/"), kind, encoding, definition, bool(is_latched))


def read_messages(file: File, wanted: Wanted) -> Iterator[Message]:
    """The wanted start of each message, in the order stored. `wanted` is asked about every topic, also an empty one."""
    file = _unpacked(file.checked())
    [magic] = file.read_ranges([(0, len(_SQLITE_MAGIC))])
    if magic == _SQLITE_MAGIC:
        yield from _sqlite_messages(file, wanted)
    elif magic.startswith((_ROS1_MAGIC, _MCAP_MAGIC)):
        with io.BufferedReader(file.open(), 4096) as stream:  # type: ignore[type-var]
            try:
                yield from (_Ros1 if magic.startswith(_ROS1_MAGIC) else _Mcap)(stream, file.size, wanted).messages()
            except struct.error:
                raise ValueError(_CUT_OFF) from None
    else:
        raise ValueError("this is not a ROS 1 bag of version 2.0, an MCAP file or an SQLite database")


def messages_at(file: File, places: Sequence[Sequence[int]]) -> Iterator[bytes]:
    """The messages at these places of one file."""
    file = _unpacked(file)
    if places[0][0] == ROW:
        with _database(file) as database:
            yield from (_opened(_blob(database, row, WHOLE)) for *_, row, _ in places)
        return
    plain = iter(file.read_ranges([place[3:] for place in places if place[0] == PLAIN]))
    for codec, start, length, offset, size in places:
        if codec == PLAIN:
            yield _opened(next(plain))
        else:
            chunk = memory.chunks.get((file, start), partial(_load_chunk, file, codec, start, length), len)
            yield _opened(chunk[offset : offset + size])


def _load_chunk(file: File, codec: int, start: int, length: int) -> bytes:
    return _inflated(codec, file.read_ranges([(start, length)])[0])


def _zstd() -> Any:
    return require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "ros")


def _inflated(codec: int, packed: bytes, size: int = _MOST_CHUNK_BYTES, checksum: int = 0) -> bytes:
    if codec == _LZ4:  # it allocates all that it may give, so it is asked for a little at a time where no size is known
        inflater, most = lz4.frame.LZ4FrameDecompressor(), min(size, 4 * len(packed))
    else:
        inflater, most = _zstd().ZstdDecompressor() if codec == _ZSTD else bz2.BZ2Decompressor(), size
    content = inflater.decompress(packed, most + 1)
    while not (inflater.eof or inflater.needs_input) and len(content) <= size:
        content += inflater.decompress(b"", len(content) + 1)
    if not inflater.eof or len(content) > size or (checksum and zlib.crc32(content) != checksum):
        raise ValueError(f"a compressed chunk is damaged, or past the limit of {_MOST_CHUNK_BYTES >> 30} GiB")
    return content


def _opened(message: bytes) -> bytes:
    """rosbag2 may compress each message by itself."""
    return _inflated(_ZSTD, message) if message.startswith(_ZSTD_MAGIC) else message


def _unpacked(file: File) -> File:
    """A file that is compressed as a whole cannot be read in parts, so its content is kept in the cache folder."""
    if not file.path.lower().endswith(".zstd"):
        return file
    name = hashlib.sha256(os.fsencode(f"{file.path} {file.fingerprint}")).hexdigest()[:32]
    path = cache_folder() / "gzip" / name  # beside the seek points, and pruned with them

    with _unpacking:
        if not LocalDisk().fingerprint(str(path)):
            with file.open() as packed, atomic_path(path) as draft, draft.open("wb") as copy:
                shutil.copyfileobj(_zstd().ZstdFile(packed), copy)
    return LocalDisk().file(str(path))


class _Chunk(NamedTuple):
    codec: int
    start: int
    length: int
    size: int = 0  # when inflated
    checksum: int = 0


class _ChunkedFile:
    """ROS 1 and MCAP: records in chunks. An uncompressed chunk is read only where it is wanted."""

    def __init__(self, stream: BinaryIO, size: int, wanted: Wanted) -> None:
        self.stream, self.size, self._wanted = stream, size, wanted
        self.channels: dict[int, tuple[Topic, int]] = {}

    def chunks(self) -> Iterator[_Chunk]:
        raise NotImplementedError

    def records(self, stream: BinaryIO, at: int, end: int, chunk: tuple[int, int, int]) -> Iterator[Message]:
        raise NotImplementedError

    def add(self, channel: int, topic: Topic) -> None:
        self.channels[channel] = topic, self._wanted(topic)

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise ValueError(_CUT_OFF)
        self.stream.seek(offset)
        return self.stream.read(size)

    def messages(self) -> Iterator[Message]:
        for codec, start, length, size, checksum in self.chunks():
            if start + length > self.size:
                raise ValueError(_CUT_OFF)
            if codec == PLAIN:
                yield from self.records(self.stream, start, start + length, (PLAIN, 0, 0))
            else:
                content = _inflated(codec, self.read(start, length), min(size, _MOST_CHUNK_BYTES), checksum)
                yield from self.records(io.BytesIO(content), 0, len(content), (codec, start, length))


def _codec(name: bytes) -> int:
    if name not in _CODECS:
        raise ValueError(f"its chunks are compressed with {name[:20].decode(errors='replace')}, which is not read")
    return _CODECS[name]


_number = struct.Struct("<I").unpack_from


class _Ros1(_ChunkedFile):
    """A record is a header of `name=value` fields and its data, each after its length."""

    _MESSAGE, _CHUNK, _CONNECTION = b"\2", b"\5", b"\7"
    _MESSAGE_HEADER_BYTES = 38

    def chunks(self) -> Iterator[_Chunk]:
        header, start, size = self._record(len(_ROS1_MAGIC))
        index = int.from_bytes(header[b"index_pos"], "little")
        if not 0 < index <= self.size:
            raise ValueError("the recording was aborted or cut off: the bag has no index. `rosbag reindex` may mend it")
        if header.get(b"encryptor"):
            raise ValueError("the bag is encrypted")
        yield _Chunk(PLAIN, index, self.size - index)  # the index lists every connection
        [due] = _number(header[b"chunk_count"])
        while start + size < index:
            if due == 0 and not any(self.read(start + size, 4)):  # room for a chunk that was never begun
                return
            header, start, size = self._record(start + size)
            if header[b"op"] == self._CHUNK:
                due -= 1
                yield _Chunk(_codec(header[b"compression"]), start, size, *_number(header[b"size"]))

    def records(self, stream: BinaryIO, at: int, end: int, chunk: tuple[int, int, int]) -> Iterator[Message]:
        read, seek, channels, head_bytes = stream.read, stream.seek, self.channels, self._MESSAGE_HEADER_BYTES + 8
        while at < end:
            seek(at)
            head = read(head_bytes)
            if head[:4] == b"\x26\0\0\0" and b"\4\0\0\0op=\2" in head:  # a message, its three fields in any order
                [channel] = _number(head, head.find(b"\x09\0\0\0conn=") + 9)
                seconds, nanoseconds = struct.unpack_from("<II", head, head.find(b"\x0d\0\0\0time=") + 9)
                [size], start = _number(head, head_bytes - 4), at + head_bytes
            else:
                header, start, size = self._record(at, stream)
                if header[b"op"] != self._MESSAGE:
                    if header[b"op"] == self._CONNECTION and start + size <= end:
                        self._connect(header, _fields(read(size)))
                    at = start + size
                    continue
                [channel], (seconds, nanoseconds) = _number(header[b"conn"]), struct.unpack("<II", header[b"time"])
            if (at := start + size) > end or channel not in channels:
                raise ValueError(_CUT_OFF)
            topic, wanted = channels[channel]
            if wanted:
                yield topic, seconds * 10**9 + nanoseconds, read(min(size, wanted)), (*chunk, start, size)
        if at != end:
            raise ValueError(_CUT_OFF)

    def _record(self, at: int, stream: BinaryIO | None = None) -> tuple[dict[bytes, bytes], int, int]:
        """A record's header, and the offset and size of its data."""
        stream = stream or self.stream
        stream.seek(at)
        [length] = _number(stream.read(4))
        if length > 1 << 20 or b"op" not in (header := _fields(stream.read(length))):
            raise ValueError(_CUT_OFF)
        return header, at + length + 8, _number(stream.read(4))[0]

    def _connect(self, header: dict[bytes, bytes], fields: dict[bytes, bytes]) -> None:
        texts = (header[b"topic"], fields[b"type"], b"ros1", fields.get(b"message_definition", b""))
        name, kind, encoding, definition = (text.decode(errors="replace") for text in texts)
        self.add(_number(header[b"conn"])[0], _topic(name, kind, encoding, definition, fields.get(b"latching") == b"1"))


def _texts(data: bytes, at: int = 0) -> Iterator[bytes]:
    """Byte strings that each follow their length."""
    while at < len(data):
        start = at + 4
        at = start + _number(data, at)[0]
        yield data[start:at]


def _fields(data: bytes) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (text.partition(b"=") for text in _texts(data))}


class _Mcap(_ChunkedFile):
    """A record is an opcode, a length and its content. Messages may also lie outside of chunks."""

    _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 3, 4, 5, 6
    _HEAD = struct.Struct("<BQHIQQ")  # of a message: opcode, length, channel, sequence, receive time, publish time

    def chunks(self) -> Iterator[_Chunk]:
        self._schemas: dict[int, list[str]] = {}
        at, end = len(_MCAP_MAGIC), self.size - len(_MCAP_MAGIC)
        if end < 2 * at or self.read(end, at) != _MCAP_MAGIC:
            raise ValueError("the recording was aborted or cut off: the file has no end. `mcap recover` may mend it")
        while at < end:
            opcode, length = struct.unpack("<BQ", self.read(at, 9))
            if opcode == self._CHUNK:
                size, checksum, letters = struct.unpack("<QII", self.read(at + 25, 16))
                name, packed = struct.unpack(f"<{letters}sQ", self.read(at + 41, letters + 8))
                yield _Chunk(_codec(name), at + 49 + letters, packed, size, checksum)
            elif opcode in (self._SCHEMA, self._CHANNEL, self._MESSAGE):
                yield _Chunk(PLAIN, at, 9 + length)
            at += 9 + length
        if at != end:
            raise ValueError(_CUT_OFF)

    def records(self, stream: BinaryIO, at: int, end: int, chunk: tuple[int, int, int]) -> Iterator[Message]:
        read, seek, channels = stream.read, stream.seek, self.channels
        unpack, head_bytes = self._HEAD.unpack, self._HEAD.size
        while at < end:
            seek(at)
            opcode, length, channel, _, received, _ = unpack(read(head_bytes).ljust(head_bytes))
            start, at = at + head_bytes, at + 9 + length
            if at > end:
                raise ValueError(_CUT_OFF)
            if opcode == self._MESSAGE:
                if channel not in channels or at < start:
                    raise ValueError(_CUT_OFF)
                topic, wanted = channels[channel]
                if wanted:
                    data = read(min(at - start, wanted))
                    if data.startswith(_ZSTD_MAGIC):
                        data = _opened(data + read(at - start - len(data)))[:wanted]
                    yield topic, received, data, (*chunk, start, at - start)
            elif opcode in (self._SCHEMA, self._CHANNEL):
                seek(at - length)
                self._declare(opcode, channel, read(length))

    def _declare(self, opcode: int, number: int, record: bytes) -> None:
        texts = [text.decode(errors="replace") for text in _texts(record, 2 if opcode == self._SCHEMA else 4)]
        if opcode == self._SCHEMA:
            self._schemas[number] = texts
            return
        kind, language, definition, *_ = self._schemas.get(int.from_bytes(record[2:4], "little"), ["", "", ""])
        name, encoding, metadata, *_ = texts
        is_latched = _TRANSIENT_LOCAL.search(metadata) or "latching\x01\x00\x00\x001" in metadata
        # Some converters call ROS 1's bytes CDR, so the definition's language decides.
        self.add(number, _topic(name, kind, "ros1" if language == "ros1msg" else encoding, definition, is_latched))


def _sqlite_messages(file: File, wanted: Wanted) -> Iterator[Message]:
    with _database(file) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if not tables >= {"topics", "messages"}:
            raise ValueError("this database is not a bag: it has no topics and messages")
        query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
        definitions = dict(database.execute(query)) if "message_definitions" in tables else {}
        topics = {}
        for number, name, kind, encoding, *rest in database.execute("SELECT * FROM topics").fetchall():
            topic = _topic(name, kind, encoding, definitions.get(kind, ""), _TRANSIENT_LOCAL.search(str(rest[:1])))
            topics[int(number)] = topic, wanted(topic)
        whole = ",".join(str(number) for number, (_, size) in topics.items() if size == WHOLE)
        some = ",".join(str(number) for number, (_, size) in topics.items() if size)
        query = f"SELECT id, topic_id, timestamp, iif(topic_id IN ({whole}), data, NULL) FROM messages"
        for row, number, received, data in database.execute(f"{query} WHERE +topic_id IN ({some})"):
            topic, size = topics[number]
            if (data := data or _blob(database, row, size)).startswith(_ZSTD_MAGIC):
                data = _opened(data if size == WHOLE else _blob(database, row, WHOLE))[:size]
            yield topic, received, data, (ROW, 0, 0, row, 0)


def _blob(database: Any, row: int, size: int) -> bytes:
    with database.blob_open("main", "messages", "data", row, False) as blob:
        return blob.read(min(size, blob.length()))


_served: dict[str, File] = {}


@contextmanager
def _database(file: File) -> Iterator[Any]:
    """As immutable, so that SQLite takes no lock and leaves no file beside it."""
    apsw, name = require("apsw", "ros"), os.urandom(8).hex()
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    if file.storage.is_local:
        address = f"file:{''.join(f'%{byte:02x}' for byte in os.fsencode(file.path))}?immutable=1"
    else:
        address = f"file:{name}?immutable=1&vfs={_file_system().NAME}"
    _served[name] = file
    try:
        with closing(apsw.Connection(address, flags)) as database:
            yield database
    except apsw.CorruptError:
        raise ValueError(_CUT_OFF) from None
    finally:
        del _served[name]


@cache
def _file_system() -> Any:
    """Lets SQLite read the files in `_served` by ranges."""

    class Ranges:
        def __init__(self, file: File) -> None:
            self._size, self._stream = file.size, file.open()

        def xRead(self, size: int, offset: int) -> bytes:
            self._stream.seek(offset)
            return self._stream.read(size)

        def xFileSize(self) -> int:
            return self._size

        def xClose(self) -> None:
            self._stream.close()

        xFileControl = xSectorSize = xDeviceCharacteristics = staticmethod(lambda *_: False)

    class FileSystem(require("apsw", "ros").VFS):  # type: ignore[misc]
        NAME = f"gymreel-{os.urandom(4).hex()}"

        def xFullPathname(self, name: str) -> str:
            return name

        def xOpen(self, name: Any, flags: list[int]) -> Ranges:
            return Ranges(_served[name.filename()])

    return FileSystem(FileSystem.NAME, "")
