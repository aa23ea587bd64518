"""Resizing."""

from typing import Any

import numpy as np

from ..support.arguments import whole_number
from ..support.errors import ConfigError

Size = tuple[int, int]

MAX_SIDE = 8192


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


def resize(image: np.ndarray, size: Size | None) -> np.ndarray:
    """Area-resize an (H, W) or (H, W, C) image. One that needs no resizing is returned itself."""
    if size is None or image.shape[:2] == size:
        return image
    import cv2  # 70 ms that replay at the recorded size never needs

    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA).reshape(*size, *image.shape[2:])
