"""Episodes packed into chunks of bytes, and read from them in place.

A chunk holds arrays and JSON texts, each stored once however many of its episodes have it. Every episode also has a
directory there, which gives the offsets of its texts, then of its columns, then of each track's places and origin.
"""

import hashlib
import json
import mmap
import struct
import sys
from dataclasses import fields
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...actions.layout import StoredPart, stored_parts
from ..containers.tracks import Track
from ..files import Storage
from ..formats.reader import Scan
from .checking import ACTION, ARRAY, CAMERA, LABEL, REWARD, checked_columns, is_finite

ColumnType = tuple[str, list[int]]  # the dtype, and the shape of one step


class Variant(NamedTuple):
    """One form that a recording's episodes take. Most recordings have only one."""

    columns: dict[str, ColumnType]  # in the order in which they are stored
    tracks: dict[str, ColumnType]
    action_parts: list[StoredPart]
    unfinite_labels: list[str]
    action_names: list[str] | None
    state_names: list[str] | None
    action_groups: dict[str, list[int]]
    state_groups: dict[str, list[int]]
    absent_cameras: list[str]
    depth_cameras: list[str]
    left_out: list[str]
    assumed: list[str]
    fps: float | None


def variant_fields(scan: Scan, columns: dict[str, np.ndarray], tracks: dict[str, Track]) -> tuple[Any, ...]:
    """A scan's variant, in a form that is quick to build and to compare."""
    actions = scan.actions
    return (
        {name: (values.dtype, values.shape[1:]) for name, values in columns.items()},
        {name: (track.dtype, track.shape) for name, track in tracks.items()},
        stored_parts(actions) if isinstance(actions, dict) else _plain_parts(actions.shape[1:], actions.dtype),
        [name for name, values in columns.items() if name.startswith(LABEL) and not is_finite(values)],
        scan.action_names,
        scan.state_names,
        scan.action_groups,
        scan.state_groups,
        list(scan.absent_cameras),
        [*scan.depth_cameras, *(name for name, track in scan.cameras.items() if track.dtype != "uint8")],
        scan.left_out,
        scan.assumed,
        scan.fps,
    )


@lru_cache(maxsize=16)
def _plain_parts(shape: tuple[int, ...], dtype: np.dtype) -> tuple[StoredPart, ...]:
    return stored_parts(np.empty((0, *shape), dtype))


def _plain(value: Any) -> Any:
    """NumPy's values count as the Python values that they stand for."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


_encoder = json.JSONEncoder(default=_plain, separators=(",", ":"))


Numbers = bytes | mmap.mmap  # chunks end to end

EPISODE = np.dtype(
    [
        ("chunk", "i8"),  # where its chunk starts
        ("chunk_size", "i8"),
        ("checksum", "u4"),  # of the chunk
        ("directory", "i8"),  # within the chunk
        ("variant", "i8"),
        ("steps", "i8"),  # 0 for a damaged episode
        ("last_reward", "f8"),
        ("terminated", "?"),
        ("has_final_observation", "?"),
        ("has_instruction", "?"),
    ]
)
INSTRUCTIONS, METADATA, SOURCES, FIRST_COLUMN = range(4)  # positions in a directory

_LARGEST_SHARED = 1 << 16  # bytes; larger arrays are rarely equal, and costly to compare
_LONGEST_SHIFTED = 4096  # frames; a longer track's places are stored as they are, so that reading copies nothing
_ENTRIES_AT_ONCE = 4096
_TRACK_FIELDS = [field.name for field in fields(Track) if field.name not in ("places", "opened_ns", "storage")]


class Packer:
    """Fills one chunk after another with the episodes of a part."""

    def __init__(self) -> None:
        self.variants: dict[int, str] = {}
        self.size = 0
        self._pieces: list[bytes] = []
        self._offsets: dict[bytes, int] = {}
        self._last_variant: tuple[Any, int] = (None, 0)

    def add(self, scan: Scan) -> tuple[Any, ...]:
        """Check and pack a scan. The result is its `EPISODE` row from "directory" on."""
        columns = checked_columns(scan)
        tracks = {CAMERA + name: track for name, track in scan.cameras.items()}
        tracks |= {ARRAY + name: track for name, track in scan.arrays.items()}
        sources = [
            (track.kind, track.places.shape, [getattr(track, name) for name in _TRACK_FIELDS])
            for track in tracks.values()
        ]
        directory = [
            self._put_json([scan.instruction, scan.rewordings, scan.later_instructions]),
            self._put_json(scan.metadata),
            self._put_json([sources, scan.absent_cameras] if sources or scan.absent_cameras else None),
        ]
        directory += [self._put_column(name, values) for name, values in columns.items()]
        for track in tracks.values():
            directory += self._put_places(np.asarray(track.places, np.int64))
        return (
            self._put(struct.pack(f"{len(directory)}q", *directory)),
            self._variant_of(variant_fields(scan, columns, tracks)),
            len(columns[ACTION]),
            float(columns[REWARD][-1]) if REWARD in columns else 0.0,
            bool(scan.terminated),
            bool(scan.has_final_observation),
            bool(scan.instruction or scan.later_instructions),
        )

    def finish_chunk(self) -> bytes:
        chunk = b"".join(self._pieces)
        self.size, self._pieces, self._offsets = 0, [], {}
        return chunk

    def _variant_of(self, described: tuple[Any, ...]) -> int:
        if described != self._last_variant[0]:
            text = _encoder.encode(described)
            key = int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "big")
            self.variants[key], self._last_variant = text, (described, key)
        return self._last_variant[1]

    def _put_column(self, name: str, values: np.ndarray) -> int:
        """A label that never changes is stored as one row, which a negative offset marks."""
        data = values.tobytes()
        if name.startswith(LABEL) and (row := data[: len(data) // len(values)]) * len(values) == data:
            return ~self._put(row)
        return self._put(data)

    def _put_places(self, places: np.ndarray) -> list[int]:
        """Counted from their first, the places of most episodes are equal, and so are stored once."""
        origin = places[:1] * (len(places) <= _LONGEST_SHIFTED)
        return [self._put((places - origin).tobytes()), self._put(origin.tobytes())]

    def _put_json(self, value: Any) -> int:
        return self._put(_encoder.encode(value).encode() + b"\n" if value else b"null\n")

    def _put(self, data: bytes) -> int:
        offset = self._offsets.get(data) if len(data) <= _LARGEST_SHARED else None
        if offset is None:
            offset, padding = self.size, -len(data) % 8
            self._pieces += [data, bytes(padding)]
            self.size += len(data) + padding
            if len(data) <= _LARGEST_SHARED:
                self._offsets[data] = offset
        return offset


class PackedEpisode:
    """An episode in its chunk. Arrays are read-only views, which cost the same at any length."""

    def __init__(self, numbers: Numbers, row: np.void, variant: Variant) -> None:
        self.variant = variant
        self._numbers = numbers
        self._chunk, directory = int(row["chunk"]), int(row["directory"])
        count = FIRST_COLUMN + len(variant.columns) + 2 * len(variant.tracks)
        self._directory = struct.unpack_from(f"{count}q", numbers, self._chunk + directory)

    def text(self, position: int) -> Any:
        """The JSON value at `INSTRUCTIONS`, `METADATA` or `SOURCES`; None where it is empty."""
        return json_at(self._numbers, self._chunk + self._directory[position])

    def column(self, name: str, rows: int) -> np.ndarray:
        dtype, shape = self.variant.columns[name]
        offset = self._directory[FIRST_COLUMN + list(self.variant.columns).index(name)]
        if offset < 0:
            return self._array(~offset, (1, *shape), dtype).repeat(rows, axis=0)
        return self._array(offset, (rows, *shape), dtype)

    def tracks(self, storage: Storage, opened_ns: int) -> dict[str, Track]:
        offsets, tracks = iter(self._directory[FIRST_COLUMN + len(self.variant.columns) :]), {}
        for name, (kind, shape, values) in zip(self.variant.tracks, (self.text(SOURCES) or [[]])[0], strict=True):
            places, origin = self._array(next(offsets), shape), self._array(next(offsets), (1, *shape[1:]))
            stored = dict(zip(_TRACK_FIELDS, values, strict=True))
            stored |= {"shape": tuple(stored["shape"]), "places": places + origin if any(origin.flat) else places}
            tracks[name] = Track.kinds[kind](**stored, opened_ns=opened_ns, storage=storage)
        return tracks

    def absent_cameras(self) -> dict[str, str]:
        return self.text(SOURCES)[1] if self.variant.absent_cameras else {}

    def _array(self, offset: int, shape: Any, dtype: str = "int64") -> np.ndarray:
        return np.ndarray(shape, dtype, self._numbers, self._chunk + offset)


def json_at(numbers: Numbers, start: int) -> Any:
    return json.loads(numbers[start : numbers.find(b"\n", start)])


def directory_entries(numbers: Numbers, rows: np.ndarray, position: int | np.ndarray) -> np.ndarray:
    """One entry of each of these episodes' directories."""
    words, places = (
        np.frombuffer(numbers, np.int64, len(numbers) // 8),
        (rows["chunk"] + rows["directory"]) // 8 + position,
    )
    for start in range(0, len(places), _ENTRIES_AT_ONCE):
        places[start : start + _ENTRIES_AT_ONCE] = words[places[start : start + _ENTRIES_AT_ONCE]]
        release_pages(numbers)
    return places


def release_pages(numbers: Numbers) -> None:
    """Stop counting the mapped pages as this process's memory. They stay in the system's file cache."""
    if isinstance(numbers, mmap.mmap) and sys.platform != "win32":
        numbers.madvise(mmap.MADV_DONTNEED)
