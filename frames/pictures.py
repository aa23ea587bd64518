"""Whether an array is a picture. Its shape and type decide, and never its name."""

from collections.abc import Collection

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

_MOST_ELONGATED = 4  # longer arrays are lists of points or of embeddings


def picture_shape(
    shape: tuple[int, ...], dtype: DTypeLike, camera_sizes: Collection[tuple[int, ...]] = ()
) -> tuple[int, ...] | None:
    """The (H, W, C) of an array that is a colour, gray or depth picture; None for any other. Channels may come first.

    An array of one of `camera_sizes`, the sizes of the colour cameras beside it, is a picture however small.
    """
    dtype, has_channels = np.dtype(dtype), len(shape) == 3
    if len(shape) == 2:
        shape = (*shape, 1)
    elif has_channels and shape[2] not in (1, 3):
        shape = (*shape[1:], shape[0])
    if len(shape) != 3 or shape[2] not in (1, 3) or min(shape) < 1:
        return None
    if dtype == np.uint8:
        if shape[2] == 3:
            return shape
        least_side = 32  # smaller ones are boards and grids of codes
    elif dtype.kind == "f":
        least_side = 4 if has_channels and shape[2] == 1 else 16  # smaller ones are poses and Jacobians
    elif dtype.kind in "iu" and dtype.itemsize == 2:
        least_side = 4
    else:
        return None
    short, long = sorted(shape[:2])
    return shape if (short >= least_side and long <= _MOST_ELONGATED * short) or shape[:2] in camera_sizes else None


def holds_pixels(space: spaces.Space) -> bool:
    """Whether a space holds pixel values in any layout, stacks of frames too: uint8, or floats from 0 to 1."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return False
    return space.dtype == np.uint8 or (space.dtype.kind == "f" and _spans(space, 0, 1))


def camera_shape(space: spaces.Space) -> tuple[int, ...] | None:
    """The (H, W, C) of a space of single colour or gray frames. One that stops short of 255 holds codes."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and _spans(space, 0, 255):
        return picture_shape(space.shape, np.uint8)
    return None


def _spans(box: spaces.Box, low: int, high: int) -> bool:
    return bool((box.low == low).all() and (box.high == high).all())
