"""Resizing frames, and fitting them to a size by stretching, padding or cropping."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..support.arguments import whole_number
from ..support.errors import ConfigError

Size = tuple[int, int]

MAX_SIDE = 8192
# Below this side, shrinking in two stages strays more than 38 dB PSNR from one area resize, and saves little.
_LEAST_HALVED_SIDE = 200


def as_size(name: str, value: Any) -> Size | None:
    """A user's (height, width), checked. One number stands for a square."""
    if value is None:
        return None
    is_pair = (isinstance(value, Sequence) and not isinstance(value, str | bytes)) or getattr(value, "ndim", 0) > 0
    sides = list(value) if is_pair else [value, value]
    if len(sides) != 2:
        raise ConfigError(f"{name} must be (height, width), not {value!r}")
    height = whole_number(f"{name}'s height", sides[0], most=MAX_SIDE)
    return height, whole_number(f"{name}'s width", sides[1], most=MAX_SIDE)


def resize(image: np.ndarray, size: Size | None, bilinear: bool = False, out: np.ndarray | None = None) -> np.ndarray:
    """Area-resize an (H, W) or (H, W, C) image. One that needs no resizing is returned itself.

    The result is `out`, if that is contiguous and has the right shape and type.
    """
    if size is None or image.shape[:2] == size:
        return image
    import cv2  # slow to import, and replay at the recorded size never needs it

    method = cv2.INTER_LINEAR if bilinear else cv2.INTER_AREA
    resized = cv2.resize(image, size[::-1], out, 0, 0, method)
    return resized if resized.ndim == image.ndim else resized[..., None]


def resize_nearest(image: np.ndarray, size: Size | None) -> np.ndarray:
    """Take the pixel under each new pixel's centre. An average of two depths would be a surface that is not there."""
    if size is None or image.shape[:2] == size:
        return image
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(image.shape, size, strict=False))
    return image.take(rows, axis=0).take(columns, axis=1)


def shrink_factor(source: Size, size: Size | None) -> int:
    """By which power of two an image may first be shrunk, cheaply, on its way to `size`."""
    if size is None:
        return 1
    most = min(source[0] // max(size[0], _LEAST_HALVED_SIDE), source[1] // max(size[1], _LEAST_HALVED_SIDE))
    return 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1


def shrink(image: np.ndarray, size: Size | None, factor: int, out: np.ndarray | None = None) -> np.ndarray:
    """Finish resizing an image that was already shrunk by `factor`."""
    # For what is left after halving, bilinear is as near to a one-stage area resize as area is, and six times faster.
    little_left = size is not None and factor > 1 and image.shape[0] < 2 * size[0] and image.shape[1] < 2 * size[1]
    return resize(image, size, little_left, out)


RESIZE_MODES = ("stretch", "pad", "crop")


@dataclass(frozen=True)
class Framing:
    """A (height, width), reached by stretching, by black bars as in openpi, or by cutting off the longer side."""

    size: Size
    mode: str = "stretch"

    def scaled_size(self, source: Size) -> Size:
        """The size that an image of `source` is resized to, before it is padded or cropped."""
        if self.mode == "stretch":
            return self.size
        ratios = source[0] / self.size[0], source[1] / self.size[1]
        ratio = max(ratios) if self.mode == "pad" else min(ratios)
        height, width = (max(1, int(side / ratio + 1e-6)) for side in source)
        return height, width

    def centred(self, scaled: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """An image of `scaled_size` in the middle of the frame: in `out`, or itself if it fills the frame."""
        if scaled.shape[:2] == self.size:
            if out is None or out is scaled:
                return scaled
            out[...] = scaled
            return out
        out = np.empty((*self.size, *scaled.shape[2:]), scaled.dtype) if out is None else out
        if self.mode == "pad":
            out[...] = 0
        inner, outer = (scaled, out) if self.mode == "pad" else (out, scaled)
        top, left = ((large - small) // 2 for large, small in zip(outer.shape[:2], inner.shape[:2], strict=True))
        middle = slice(top, top + inner.shape[0]), slice(left, left + inner.shape[1])
        if self.mode == "pad":
            out[middle] = scaled
        else:
            out[...] = scaled[middle]
        return out

    def fit(self, image: np.ndarray) -> np.ndarray:
        """`image` in the frame. One of the right size is returned itself."""
        scale = resize if image.dtype == np.uint8 else resize_nearest  # depths must not be averaged across an edge
        return self.centred(scale(image, self.scaled_size(image.shape[:2])))


Sizing: TypeAlias = Size | Framing | Mapping[str, Size | Framing | None] | None  # for all cameras, or by camera


def as_framing(size: Any, name: str = "image_size") -> Framing | None:
    """A user's size, checked. A bare (height, width) stretches, and None keeps the recorded size."""
    if size is None or isinstance(size, Framing):
        return size
    sides = as_size(name, size)
    return Framing(sides) if sides else None


def framing_of(sizing: Sizing, camera: str) -> Framing | None:
    """One camera's part of `sizing`. A camera that a mapping leaves out keeps its recorded size."""
    return as_framing(sizing.get(camera) if isinstance(sizing, Mapping) else sizing)


def framed_shape(recorded: tuple[int, ...], framing: Framing | None) -> tuple[int, ...]:
    """The shape that a frame of the `recorded` shape is given."""
    return (*framing.size, *recorded[2:]) if framing else recorded
