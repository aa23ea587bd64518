"""Reading a remote MP4 by its table of packets, so that only the bytes of the wanted frames are fetched.

FFmpeg lists a video's packets by reading them all, and reads the first few again whenever it opens one. So it is shown
the file once, with zeros in place of the frames. After that, packets go from their byte ranges straight to a decoder.
The tables are kept in the cache folder, beside the seek points of gzip files.
"""

import io
import json
import re
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import av
import numpy as np

from ...frames.video_reader import VideoIndex, VideoReader, index_packets, open_video, set_up_decoder
from ...support.files import atomic_path
from ..files import File, RangeReader
from . import memory
from .gzip_streams import seek_points_file

_VERSION = 2
_PACKET = np.dtype(
    [("pts", "<i8"), ("offset", "<i8"), ("size", "<i4"), ("duration", "<i4"), ("is_key", "?"), ("is_hidden", "?")]
)
_CODECS = ("av1", "h264", "hevc", "vp9", "mpeg4")
_SETTINGS = ("width", "height", "colorspace", "color_range", "color_primaries", "color_trc", "reorder_depth")
_BOX = struct.Struct(">I4sQ")  # size, kind, and the size again where it needs 64 bits
_MOST_BOXES, _MOST_HEADER_BYTES = 16, 256 << 20
_FIRST_READ, _READ_AFTER_FRAMES = 4096, 1 << 20
_BARE_AV1_HEADER_BYTES = 4
_PLACEMENT_BYTES = 44  # the end of a track's header: its matrix, width and height
_BIT_RATE = re.compile(rb"\0\0\0\x14btrt.{12}", re.DOTALL)
_PACKETS_TO_ORDER = 8  # FFmpeg decodes so many to learn how B-frames are ordered


class Mp4Table(NamedTuple):
    """A video's packets in the order stored, their time stamps in the order shown, and what a decoder must be told."""

    packets: np.ndarray
    shown: np.ndarray
    keyframes: dict[int, int]  # the number of each one's packet, by its time stamp
    facts: dict[str, Any]

    @classmethod
    def of(cls, packets: np.ndarray, facts: dict[str, Any]) -> "Mp4Table":
        numbers = np.flatnonzero(packets["is_key"])
        keyframes = dict(zip(packets["pts"][numbers].tolist(), numbers.tolist(), strict=True))
        return cls(packets, np.sort(packets["pts"]), keyframes, facts)

    def byte_ranges(self, places: list) -> list[list[int]]:
        """Of the packets that the frames at these places need."""
        last = dict(place[::-1] for place in sorted(places))  # the last frame after each keyframe
        ends = self.shown.searchsorted(list(last.values())) + self.facts["delay"] + 1
        numbers = {n for key, end in zip(last, ends.tolist(), strict=True) for n in range(self.keyframes[key], end)}
        ranges: list[list[int]] = []
        for _, offset, size, *_ in self.packets[sorted(n for n in numbers if n < len(self.packets))].tolist():
            if ranges and sum(ranges[-1]) == offset:
                ranges[-1][1] += size
            else:
                ranges.append([offset, size])
        return ranges

    def video_index(self) -> VideoIndex:
        """As `index_video` gives it."""
        packets = self.packets[["pts", "is_key", "is_hidden"]].tolist()
        facts = self.facts
        return index_packets(packets, facts["tick"], tuple(facts["size"]), facts["bits"], facts["is_gray"])


class PacketReader(VideoReader):
    """A `VideoReader` that finds its packets by their table."""

    def __init__(self, file: File, table: Mp4Table) -> None:
        self._file, self._table = file, table
        codec: Any = av.CodecContext.create(table.facts["decoder"], "r")
        codec.extradata = bytes.fromhex(table.facts["extradata"]) or None
        for name, value in table.facts["settings"].items():
            setattr(codec, name, value)
        set_up_decoder(codec)
        self._begin(codec)

    def close(self) -> None:
        self._packets, self._decoded, self._frame, self._codec = iter(()), [], None, None

    def turns(self) -> int:
        return self._table.facts["turns"]

    def _keyframe_before(self, keyframe: int) -> int | None:
        return max((other for other in self._table.keyframes if other < keyframe), default=None)

    def _packets_from(self, keyframe: int) -> Iterator[av.Packet]:
        if self._codec.is_open:
            self._codec.flush_buffers()
        return _packets(self._file, self._table.packets[self._table.keyframes[keyframe] :])


def _packets(file: File, rows: np.ndarray) -> Iterator[av.Packet]:
    for row in rows:
        pts, offset, size, duration, is_key, _ = row.item()
        packet = av.Packet(size)  # FFmpeg's own memory, which has the padding that decoders read into
        packet.update(file.storage.fetch(file, [(offset, size)])[0])
        packet.pts, packet.duration, packet.is_keyframe = pts, duration, is_key
        yield packet
    yield av.Packet()  # has the decoder give the frames that it holds back


def mp4_table(file: File) -> Mp4Table | None:
    """None for a local file, and for any but a plain and sound MP4: those are read through FFmpeg's demuxer."""
    if file.storage.is_local:
        return None
    return memory.tables.get((file, "packets"), partial(_cached_table, file), _weight)


def _weight(table: Mp4Table | None) -> int:
    return 2000 + (table.packets.nbytes + table.shown.nbytes + 100 * len(table.keyframes) if table else 0)


def _cached_table(file: File) -> Mp4Table | None:
    cached = seek_points_file(file)
    with suppress(OSError, ValueError, KeyError), cached.open("rb") as stored:
        facts, packets = json.loads(stored.readline()), np.frombuffer(stored.read(), _PACKET)
        if (facts["version"], facts["av"], facts["count"]) == (_VERSION, av.__version__, len(packets)):
            return Mp4Table.of(packets, facts)
    table = None
    with file.storage.unfailing(), suppress(av.FFmpegError, ValueError, KeyError):
        table = _read_table(file)
    if table:
        with suppress(OSError), atomic_path(cached) as draft:
            draft.write_bytes(json.dumps(table.facts).encode() + b"\n" + table.packets.tobytes())
    return table


def _read_table(file: File) -> Mp4Table | None:
    if not (header := _header(file)):
        return None
    with open_video(_Hollow(file, header), fflags="+noparse+nofillin", probesize="32") as container:  # type: ignore[arg-type]
        stream = container.streams.video[0]
        rows = [
            (packet.pts, packet.pos, packet.size, packet.duration or 0, packet.is_keyframe, packet.is_discard)
            for packet in container.demux(stream)
            if packet.size and packet.pts is not None and not packet.is_corrupt
        ]
        if not rows or len(rows) < stream.frames or stream.codec_context.codec.canonical_name not in _CODECS:
            return None
        own = {"version": _VERSION, "av": av.__version__, "count": len(rows), "tick": float(stream.time_base)}
        # Without a header for the decoder, only the frames tell how they are coded.
        coding = _coding(header) if len(stream.codec_context.extradata or b"") > _BARE_AV1_HEADER_BYTES else file
    packets = np.array(rows, _PACKET)
    delay = int((np.arange(len(rows)) - packets["pts"].argsort().argsort()).max())
    facts = memory.tables.get((coding, delay), partial(_tried_facts, file, header, packets, delay), lambda _: 2000)
    return Mp4Table.of(packets, facts | own) if facts else None


def _tried_facts(file: File, header: dict[int, bytes], packets: np.ndarray, delay: int) -> dict[str, Any] | None:
    """The first frames tell the bit depth and the rotation, and show that both ways give the same pixels."""
    first = packets[: 1 + _PACKETS_TO_ORDER * (delay > 0)]
    known = dict(zip(first["offset"].tolist(), file.read_ranges(first[["offset", "size"]].tolist()), strict=True))
    with closing(VideoReader(_Hollow(file, header | known, is_lazy=True))) as usual:  # type: ignore[arg-type]
        codec = usual.stream.codec_context
        parts = codec.format.components if codec.format else ()
        if codec.has_b_frames and not delay:  # its time stamps may be made up
            return None
        settings = {name: int(getattr(codec, name)) for name in _SETTINGS if hasattr(codec, name)}  # as PyAV has them
        facts = {
            "settings": settings,
            "delay": max(delay, settings.get("reorder_depth", 2 * delay)),
            "decoder": codec.name,
            "extradata": (codec.extradata or b"").hex(),
            "bits": parts[0].bits if parts else 8,
            "is_gray": len(parts) == 1,
        }
        places = index_packets(packets[["pts", "is_key", "is_hidden"]].tolist(), 1, (0, 0), 8, False).places.tolist()
        usual.go_to(*places[0])
        facts |= {"turns": usual.turns(), "size": (expected := usual.rgb()).shape[:2]}
    with closing(PacketReader(file, Mp4Table.of(packets, facts))) as direct:
        direct.go_to(*places[0])
        is_same = np.array_equal(direct.rgb(), expected)
        for place in places[1 : len(first) // 2]:  # none may be lost in the reordering
            direct.go_to(*place)
    return facts if is_same else None


def _coding(header: dict[int, bytes]) -> tuple[bytes, ...]:
    """Each track's sample description, size and rotation. Videos that agree in these are decoded alike."""
    movie = next(box for box in header.values() if box[4:8] == b"moov")
    found = []
    for kind in re.finditer(b"stsd|tkhd", movie):
        box = movie[kind.start() - 4 :][: int.from_bytes(movie[kind.start() - 4 : kind.start()], "big")]
        # The bit rate differs from file to file.
        found.append(box[-_PLACEMENT_BYTES:] if kind[0] == b"tkhd" else _BIT_RATE.sub(b"", box))
    return tuple(found)


def _header(file: File) -> dict[int, bytes] | None:
    """All of an MP4 but its frames, by offset. None for other files, and for one in fragments or of several codings."""
    pieces, offset, movie, ahead = dict[int, bytes](), 0, b"", _FIRST_READ
    while offset < file.size:
        [start] = file.read_ranges([(offset, ahead)])
        size, kind, long_size = _BOX.unpack(start[: _BOX.size].ljust(_BOX.size, b"\0"))
        size = long_size if size == 1 else size or file.size - offset
        is_odd = size < 8 or offset + size > file.size or (kind != b"mdat" and size > _MOST_HEADER_BYTES)
        if is_odd or len(pieces) > _MOST_BOXES or kind == b"moof" or (not offset and kind != b"ftyp"):
            return None
        # Each request also brings the start of the next box. After the frames there is as a rule only the table.
        pieces[offset] = (
            start[: _BOX.size] if kind == b"mdat" else file.read_ranges([(offset, size + _BOX.size)])[0][:size]
        )
        ahead = _READ_AFTER_FRAMES if kind == b"mdat" else _BOX.size
        movie = pieces[offset] if kind == b"moov" else movie
        offset += size
    has_one_coding = movie.count(b"stsd") == movie.count(b"stsd\0\0\0\0\0\0\0\1") > 0
    return pieces if has_one_coding else None


class _Hollow(RangeReader):
    """A file of which some pieces are known. The rest reads as zeros, or if it `is_lazy`, is fetched in small parts."""

    def __init__(self, file: File, pieces: dict[int, bytes], is_lazy: bool = False) -> None:
        super().__init__(file)
        self._pieces, self._is_lazy = sorted(pieces.items(), reverse=True), is_lazy

    def read(self, size: int | None = io.DEFAULT_BUFFER_SIZE) -> bytes:
        """It stops at the end of a piece, as FFmpeg allows."""
        start, stop = self._position, min(self._position + (size or 0), self._file.size)
        for offset, piece in self._pieces:
            if offset <= start < offset + len(piece):
                data = piece[start - offset : stop - offset]
                break
            stop = min(stop, offset) if offset > start else stop
        else:
            count = max(0, stop - start)
            data = self._file.read_ranges([(start, count)])[0] if self._is_lazy else bytes(count)
        self._position += len(data)
        return data
