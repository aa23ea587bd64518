"""Where a camera's frames lie, and the one way in which they become pixels."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import ClassVar

import numpy as np

from ...frames.images import check_size, decode_image, image_size
from ...frames.resize import Size, resize
from ...support.errors import DatasetError
from .byte_sources import inflate, open_bytes
from .files import checked, content_stamp, reading


@dataclass(frozen=True, eq=False)
class Track:
    """One camera in one episode. A subclass says how to `fetch` from its container, and adds no field."""

    kinds: ClassVar[dict[str, type["Track"]]] = {}

    path: str
    shape: tuple[int, ...]  # of a frame as recorded
    places: np.ndarray = field(repr=False)  # one row a frame, in the subclass's terms
    key: str = ""  # what else the subclass needs, such as a column's name
    swapped: bool = False  # whether red and blue are stored in each other's place
    in_compressed_file: bool = False  # offsets then count in the inflated stream
    version: str = ""  # the file's stamp when the places were found
    dtype: str = "uint8"  # any other makes a depth camera or an array, which comes back as stored

    def __init_subclass__(cls) -> None:
        Track.kinds[cls.__name__] = cls

    def __post_init__(self) -> None:
        check_size((self.shape[0], self.shape[1]))
        object.__setattr__(self, "version", self.version or content_stamp(self.path))

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        """Per place a JPEG, a PNG, or a new array, which may have `size` already."""
        raise NotImplementedError

    def builds_on(self, step: int, other: "Track", other_step: int) -> bool:
        """Whether a frame is much cheaper to read once that other frame has been read."""
        return False

    def read(
        self, steps: Sequence[int], size: Size | None, into: Sequence[np.ndarray] | None = None
    ) -> list[np.ndarray]:
        """The frames of these steps, as new arrays or in the contiguous arrays `into`."""
        if content_stamp(self.path) != self.version:
            raise DatasetError(f"{self.path}: the file was changed or removed after the recording was opened")
        stored, frames = self.fetch(self.places[list(steps)].tolist(), size), []
        for step, target in zip_longest(steps, into or ()):
            try:
                frame = self._pixels(next(stored), size, target)
            except Exception:
                with reading(f"{self.path}, frame {step}"):  # entered only now, as it would slow tiny frames down
                    raise
            if target is not None and not np.may_share_memory(frame, target):
                target[...] = frame
            frames.append(frame if target is None else target)
        next(stored, None)  # lets `fetch` put away what it opened
        return frames

    def _pixels(self, stored: bytes | np.ndarray, size: Size | None, room: np.ndarray | None) -> np.ndarray:
        recorded, is_colour = (self.shape[0], self.shape[1]), self.shape[2:] == (3,)
        if isinstance(stored, bytes):
            image = decode_image(stored, size, self.swapped, room if is_colour and size is None else None, recorded)
            return image if is_colour else image[..., 0].reshape(image.shape[:2] + self.shape[2:]).copy()
        if stored.shape[:2] not in (recorded, size):
            raise ValueError(f"its size is {stored.shape[:2]}, not {recorded}")
        image = resize(stored, size)
        return image[..., ::-1].copy() if self.swapped and is_colour else image


class EncodedTrack(Track):
    """JPEGs or PNGs at (offset, size)."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes]:
        with open_bytes(self.path, self.in_compressed_file) as read:
            yield from [read(*place) for place in places]


class RawTrack(Track):
    """Pixels at (offset, size). `key` is "zlib" where each frame is deflated."""

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        with open_bytes(self.path, self.in_compressed_file) as read:
            for place in places:
                data = inflate(read(*place), math.prod(self.shape)) if self.key == "zlib" else read(*place)
                yield np.frombuffer(data, np.uint8).reshape(self.shape).copy()


class ImageFiles(Track):
    """A JPEG or PNG file a frame. `path` is their folder, `key` their name with a `%d`, and the places are numbers."""

    @classmethod
    def numbered(cls, pattern: str, numbers: Iterable[int]) -> "ImageFiles":
        """The files such as `frames/%04d.jpg`."""
        (folder, name), places = os.path.split(pattern), np.fromiter(numbers, np.int64)
        first, *_ = (checked(f"{folder}/{name % number}") for number in places)
        return cls(folder, colour_shape(Path(first).read_bytes()), places, name)

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes]:
        return (Path(self.path, self.key % number).read_bytes() for number in places)


def colour_shape(image: bytes) -> tuple[int, int, int]:
    """The shape that an encoded image has as RGB."""
    return (*image_size(image), 3)
