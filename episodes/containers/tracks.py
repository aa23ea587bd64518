"""Where a camera's frames lie, and the one way in which they become pixels."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any, ClassVar, TypeVar

import numpy as np

from ...frames.images import check_size, decode_channels, decode_exact, decode_image, image_size
from ...frames.resize import Framing, Size, as_framing, resize, resize_nearest
from ...support.errors import DatasetError
from ...support.files import PathLike
from ..files import CHANGED, LOCAL, File, Ranges, Storage, local_file, reading
from . import memory
from .decoders import Decoders
from .gzip_streams import inflate, read_ranges, stored_ranges

MAX_FRAME_BYTES = 1 << 30
_LEAST_CHUNK_WEIGHT = 512 << 10

AnyTrack = TypeVar("AnyTrack", bound="Track")


@dataclass(frozen=True, eq=False)
class Track:
    """One camera in one episode. A subclass says how to `fetch` from its container, and adds no field."""

    kinds: ClassVar[dict[str, type["Track"]]] = {}  # every subclass by its `kind`
    kind: ClassVar[str]  # the name under which an index stores the class

    path: str
    shape: tuple[int, ...]  # of a frame as recorded
    places: np.ndarray = field(repr=False)  # one row a frame, in the subclass's terms
    key: str = ""  # what else the subclass needs, such as a column's name
    swapped: bool = False  # whether red and blue are stored in each other's place
    in_compressed_file: bool = False  # offsets then count in the inflated stream
    version: str = ""  # the file's fingerprint when the places were found
    dtype: str = "uint8"  # any other makes a depth camera or an array, which comes back as stored
    upside_down: bool = False  # whether the bottom row is stored first
    mirrored: bool = False  # whether left and right are to be exchanged
    opened_ns: int = 0  # when the recording was opened, for files that `version` does not cover
    storage: Storage = field(default=LOCAL, repr=False)  # where `path` lies

    def __init_subclass__(cls) -> None:
        cls.kind = f"{cls.__module__}.{cls.__qualname__}"
        Track.kinds[cls.kind] = cls

    def __post_init__(self) -> None:
        vars(self).update(  # a user's reader may give a Path, lists, or NumPy's type
            path=os.fspath(self.path),
            shape=tuple(map(int, self.shape)),
            places=np.asarray(self.places, np.int64),
            dtype=self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name,
            version=self.version or self.storage.fingerprint(os.fspath(self.path)),
        )
        if len(self.shape) == 3 and self.shape[2] in (1, 3):
            check_size((self.shape[0], self.shape[1]))
        if not 0 < self.frame_bytes <= MAX_FRAME_BYTES:
            raise ValueError(f"an array of shape {self.shape} is outside the limit of {MAX_FRAME_BYTES >> 30} GiB")

    @classmethod
    def inside(cls: type[AnyTrack], file: File, *fields: Any, **named: Any) -> AnyTrack:
        """A track in a file of any storage. The other arguments are the fields after `path`."""
        named |= {"version": file.fingerprint, "storage": file.storage}
        return cls(file.path, *fields, **named)

    @property
    def file(self) -> File:
        """The file or folder, as it was when the places were found."""
        return File(self.storage, self.path, self.version)

    @property
    def frame_bytes(self) -> int:
        """The size of a decoded frame as recorded."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        """Per place a JPEG, a PNG, or a new array, which may have `size` already."""
        raise NotImplementedError

    def fetch_with(self, decoders: Decoders, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        """`fetch`, for a reader that keeps video decoders open from one read to the next."""
        return self.fetch(places, size)

    def byte_ranges(self, places: list) -> Iterable[tuple[File, Ranges]]:
        """What `fetch` will read, as far as that is known, so that remote bytes can be requested ahead."""
        return ()

    def fingerprint(self) -> str:
        """A text that changes whenever a file with these frames does."""
        return self.storage.fingerprint(self.path)

    def check_unchanged(self) -> None:
        """Refuse to pair the frames of a changed file with the numbers that were read before."""
        self.file.check_unchanged()

    def check_member_unchanged(self, name: str) -> None:
        """The same for a file below the folder `path`, whose changes the folder's fingerprint does not show."""
        while not (file := self.file.child(name)).exists and "/" in name:  # its removal changed the folder above it
            name = name.rpartition("/")[0]
        if self.opened_ns and file.exists and self.storage.was_written_since(file, self.opened_ns):
            raise DatasetError(f"{file}: {CHANGED}")

    def builds_on(self, step: int, other: "Track", other_step: int) -> bool:
        """Whether a frame is much cheaper to read once that other frame has been read."""
        return False

    def read(
        self,
        steps: Sequence[int],
        size: Size | Framing | None = None,
        into: Sequence[np.ndarray] | None = None,
        decoders: Decoders | None = None,
    ) -> list[np.ndarray]:
        """The frames of these steps, as new arrays or in the contiguous arrays `into`.

        Without `decoders`, a video is opened for this read alone.
        """
        self.check_unchanged()
        framing = as_framing(size, "size")
        if framing and framing.size == self.shape[:2]:
            framing = None
        scaled = framing.scaled_size((self.shape[0], self.shape[1])) if framing else None
        wanted, frames = (self.places[list(steps)].tolist(), scaled if self.dtype == "uint8" else None), []
        # All at once, where the container would ask for one range after the other.
        _held = self.storage.is_local or self._expect(wanted[0])
        stored = self.fetch_with(decoders, *wanted) if decoders else self.fetch(*wanted)
        recorded, is_rgb = self.shape[:2], self.dtype == "uint8" and self.shape[2:] == (3,)
        for step, target in zip_longest(steps, into or ()):
            try:
                frame = next(stored)
                if is_rgb and isinstance(frame, bytes):
                    frame = decode_image(frame, scaled, self.swapped, target, recorded)
                else:
                    frame = self._pixels(frame, scaled)
            except Exception:
                with reading(f"{self.path}, frame {step}"):  # entered only now, as it would slow tiny frames down
                    raise
            if self.upside_down or self.mirrored:
                frame = frame[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1].copy()
            if framing:
                frame = framing.centred(frame, target)
            elif target is not None and frame is not target:
                target[...] = frame
            frames.append(frame if target is None else target)
            del frame  # with two alive at once, malloc would fetch each one's memory from the system
        next(stored, None)  # lets `fetch` put away what it opened
        return frames

    def _expect(self, places: list) -> object:
        with reading(self.path):
            return [self.storage.expect(file, ranges, is_urgent=True) for file, ranges in self.byte_ranges(places)]

    def _pixels(self, stored: bytes | np.ndarray, size: Size | None) -> np.ndarray:
        """Any frame but an encoded colour image."""
        if self.dtype != "uint8":
            exact = decode_exact(stored, self.shape, self.dtype) if isinstance(stored, bytes) else stored
            return resize_nearest(exact.astype(self.dtype, copy=False).reshape(self.shape), size)
        recorded, is_colour = self.shape[:2], self.shape[2:] == (3,)
        if isinstance(stored, bytes):
            if self.shape[2:] == (4,):
                return resize(decode_exact(stored, self.shape, self.dtype), size)
            image = decode_image(stored, size, self.swapped, None, recorded)
            return image[..., 0].reshape(image.shape[:2] + self.shape[2:]).copy()
        if stored.shape[:2] not in (recorded, size):
            raise ValueError(f"its size is {stored.shape[:2]}, not {recorded}")
        image = resize(stored, size)
        return image[..., ::-1].copy() if self.swapped and is_colour else image


class EncodedTrack(Track):
    """JPEGs or PNGs at (offset, size)."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes]:
        return read_ranges(self.file, places, self.in_compressed_file)

    def byte_ranges(self, places: list) -> Iterable[tuple[File, Ranges]]:
        return [(self.file, stored_ranges(self.file, places, self.in_compressed_file))]


class RawTrack(Track):
    """Numbers of `dtype` at (offset, size). `key` is "zlib" where each frame is deflated."""

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        if not self.key and not self.in_compressed_file:
            with self.file.open(places) as file:
                for offset, stored_bytes in places:
                    frame = np.empty(self.shape, self.dtype)
                    file.seek(offset)
                    if not stored_bytes == file.readinto(frame.data) == frame.nbytes:  # type: ignore[attr-defined]
                        raise ValueError(f"it is cut off, or not of shape {self.shape}")
                    yield frame
            return
        for stored in read_ranges(self.file, places, self.in_compressed_file):
            data = inflate(stored, self.frame_bytes) if self.key == "zlib" else stored
            yield np.frombuffer(data, self.dtype).reshape(self.shape).copy()

    def byte_ranges(self, places: list) -> Iterable[tuple[File, Ranges]]:
        return [(self.file, stored_ranges(self.file, places, self.in_compressed_file))]


class ImageFiles(Track):
    """A JPEG or PNG file a frame. `path` is their folder, `key` their name with a `%d`, and the places are numbers."""

    @classmethod
    def numbered(cls, pattern: PathLike, numbers: Iterable[int]) -> "ImageFiles":
        """The files such as `frames/%04d.jpg`."""
        (folder, name), places = os.path.split(pattern), np.fromiter(numbers, np.int64)
        if "%" not in name or not len(places):
            raise ValueError(f"{pattern}: a pattern such as frames/%04d.jpg and at least one number are needed")
        folder = folder or "."
        first, *_ = (local_file(f"{folder}/{name % number}").checked() for number in places)
        return cls(folder, colour_shape(first.read()), places, name)

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes]:
        for number in places:
            image = self.file.child(self.key % number).read()
            self.check_member_unchanged(self.key % number)
            yield image

    def byte_ranges(self, places: list) -> Iterable[tuple[File, Ranges]]:
        return [(file, [(0, file.size)]) for file in (self.file.child(self.key % number) for number in places)]

    def fingerprint(self) -> str:
        return " ".join(self.file.child(self.key % number).fingerprint for number in self.places.tolist())


def colour_shape(image: bytes) -> tuple[int, int, int]:
    """The shape that an encoded image has as RGB."""
    return (*image_size(image), 3)


class EncodedRows(list):
    """A chunk of JPEGs or PNGs."""

    @property
    def nbytes(self) -> int:
        return sum(map(len, self))


def chunk_weight(chunk: Any) -> int:
    """What a chunk counts for in the budget. A small one counts for more, since it is quick to decode again."""
    return max(chunk.nbytes, _LEAST_CHUNK_WEIGHT)


class ChunkedTrack(Track):
    """Frames at (two numbers that address a chunk, row in that chunk). The chunks used last stay decoded."""

    def load_chunk(self, first: int, second: int, /) -> Any:
        """Decode the chunk at this address. It has `nbytes`, and its rows are arrays or encoded images."""
        raise NotImplementedError

    def chunk_ranges(self, first: int, second: int, /) -> Iterable[tuple[File, Ranges]]:
        """What `load_chunk` will read, as far as that is known."""
        return ()

    def byte_ranges(self, places: list) -> Iterable[tuple[File, Ranges]]:
        for address in dict.fromkeys((first, second) for first, second, _ in places):
            if (self.file, self.key, self.dtype, *address) not in memory.chunks:
                yield from self.chunk_ranges(*address)

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        held = None
        for *address, row in places:
            if address != held:
                key = (self.file, self.key, self.dtype, *address)
                held, chunk = address, memory.chunks.get(key, partial(self.load_chunk, *address), chunk_weight)
            yield self._as_frame(chunk[row])

    def builds_on(self, step: int, other: Track, other_step: int) -> bool:
        is_same_column = (other.path, other.key) == (self.path, self.key)
        return is_same_column and self.places[step, :2].tolist() == other.places[other_step, :2].tolist()

    def _as_frame(self, row: Any) -> bytes | np.ndarray:
        if isinstance(row, bytes):
            return row
        if row.ndim == 3 and row.shape != self.shape:  # channels first
            row = row.transpose(1, 2, 0)
        return np.array(row, self.dtype, order="C").reshape(self.shape)


def chunk_places(column: int, rows: range, chunk_rows: int) -> np.ndarray:
    """The places of rows as (column, number of the chunk, row in that chunk)."""
    numbers, offsets = np.divmod(np.arange(rows.start, rows.stop), chunk_rows)
    return np.stack([np.full(len(rows), column), numbers, offsets], axis=1)


_PNG_16_BIT = b"\x10"  # at byte 24; the colour type follows
_PNG_CHANNELS = {0: 1, 2: 3, 6: 4}
_TIFF_MAGIC = (b"II*\0", b"MM\0*")
_RGB_COMMENT = b"\xff\xfe\x00\x0aXPL-RGB1"


def image_type(image: bytes) -> tuple[tuple[int, ...], str]:
    """The shape and dtype of an image's frame: as stored where it has more than 8 bits, else RGB."""
    if image.startswith(b"\x89PNG") and image[24:25] == _PNG_16_BIT:
        return (*image_size(image), _PNG_CHANNELS.get(image[25], 4)), "uint16"
    if image.startswith(_TIFF_MAGIC) and (values := decode_channels(image)).dtype != "uint8":
        return values.shape, values.dtype.name
    return (*image_size(image), 3), "uint8"


def is_marked_rgb(image: bytes) -> bool:
    """Whether a JPEG has the comment with which RoboTwin marks red and blue as being in their true places."""
    return _RGB_COMMENT in image[: image.find(b"\xff\xda")]  # comments precede the start of the scan
