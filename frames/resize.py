"""Resizing."""

from typing import Any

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
    sides = [value] * 2 if np.ndim(value) == 0 else list(value)
    if len(sides) != 2:
        raise ConfigError(f"{name} must be (height, width), not {value!r}")
    return whole_number(f"{name}'s height", sides[0], 1, MAX_SIDE), whole_number(
        f"{name}'s width", sides[1], 1, MAX_SIDE
    )


def resize(image: np.ndarray, size: Size | None, bilinear: bool = False) -> np.ndarray:
    """Area-resize an (H, W) or (H, W, C) image. One that needs no resizing is returned itself."""
    if size is None or image.shape[:2] == size:
        return image
    import cv2  # slow to import, and replay at the recorded size never needs it

    method = cv2.INTER_LINEAR if bilinear else cv2.INTER_AREA
    return cv2.resize(image, size[::-1], interpolation=method).reshape(*size, *image.shape[2:])


def resize_nearest(image: np.ndarray, size: Size | None) -> np.ndarray:
    """Take the pixel under each new pixel's centre. An average of two depths would be a surface that is not there."""
    if size is None or image.shape[:2] == size:
        return image
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(image.shape, size, strict=False))
    return image.take(rows, axis=0).take(columns, axis=1)


def shrink_factor(source: Size, size: Size | None) -> int:
    """By which power of two an image may first be shrunk, cheaply, on its way to `size`."""
    if size is not None:
        for factor in (8, 4, 2):
            if all(side // factor >= max(goal, _LEAST_HALVED_SIDE) for side, goal in zip(source, size, strict=True)):
                return factor
    return 1


def shrink(image: np.ndarray, size: Size | None, factor: int) -> np.ndarray:
    """Finish resizing an image that was already shrunk by `factor`."""
    # For what is left after halving, bilinear is as near to a one-stage area resize as area is, and six times faster.
    little_left = size is not None and factor > 1 and image.shape[0] < 2 * size[0] and image.shape[1] < 2 * size[1]
    return resize(image, size, bilinear=little_left)
