"""Where a camera's frames lie, and the one way in which they become pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ...frames.images import check_size, decode_image, image_size
from ...frames.resize import Size, resize
from ...support.errors import DatasetError
from .byte_sources import inflate, open_bytes
from .files import content_stamp, reading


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

    def __init_subclass__(cls) -> None:
        Track.kinds[cls.__name__] = cls

    def __post_init__(self) -> None:
        check_size((self.shape[0], self.shape[1]))
        object.__setattr__(self, "version", self.version or content_stamp(self.path))

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        """Per place a JPEG, a PNG, or a new array, which may have `size` already."""
        raise NotImplementedError

    def needs_previous(self, step: int) -> bool:
        """Whether a frame is much cheaper to read after the one before it."""
        return False

    def read(self, steps: Sequence[int], size: Size | None) -> list[np.ndarray]:
        """The frames of these steps, as new arrays."""
        if content_stamp(self.path) != self.version:
            raise DatasetError(f"{self.path}: the file was changed or removed after the recording was opened")
        stored, frames = self.fetch(self.places[list(steps)].tolist(), size), []
        for step in steps:
            with reading(f"{self.path}, frame {step}"):
                frames.append(self._pixels(next(stored), size))
        next(stored, None)  # lets `fetch` put away what it opened
        return frames

    def _pixels(self, stored: bytes | np.ndarray, size: Size | None) -> np.ndarray:
        found = image_size(stored) if isinstance(stored, bytes) else stored.shape[:2]
        if found != self.shape[:2] and (found != size or isinstance(stored, bytes)):
            raise ValueError(f"its size is {found}, but the camera's first frame has {self.shape[:2]}")
        is_colour = self.shape[2:] == (3,)
        if isinstance(stored, bytes):
            image = decode_image(stored, size, self.swapped)
            return image if is_colour else image[..., 0].reshape(image.shape[:2] + self.shape[2:]).copy()
        image = resize(stored, size)
        return image[..., ::-1].copy() if self.swapped and is_colour else image


class EncodedTrack(Track):
    """JPEGs or PNGs at (offset, size)."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes]:
        source = open_bytes(self.path, self.in_compressed_file)
        return (source.read(offset, length) for offset, length in places)


class RawTrack(Track):
    """Pixels at (offset, size). `key` is "zlib" where each frame is deflated."""

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        source = open_bytes(self.path, self.in_compressed_file)
        for offset, length in places:
            data = source.read(offset, length)
            data = inflate(data, math.prod(self.shape)) if self.key == "zlib" else data
            yield np.frombuffer(data, np.uint8).reshape(self.shape).copy()


def colour_shape(image: bytes) -> tuple[int, int, int]:
    """The shape that an encoded image has as RGB."""
    return (*image_size(image), 3)
