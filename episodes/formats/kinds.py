"""What a column holds, told from its stored shape and type and never from its name."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import DTypeLike

from .columns import MAX_SENSOR_VALUES

_LEAST_SIDE = 4
_LEAST_FLOAT_SIDE = 16  # smaller blocks of floats are poses, Jacobians and the like
_MOST_ELONGATED = 4  # longer ones are lists of points or of embeddings
_LEAST_POINTS = 256


def frame_shape(
    row_shape: tuple[int, ...], dtype: DTypeLike, camera_sizes: Collection[tuple[int, ...]] = ()
) -> tuple[int, ...] | None:
    """The (H, W, C) of a camera whose rows are RGB, or 16-bit or float pictures; None for any other column.

    Rows that have one of `camera_sizes`, the sizes of the RGB cameras beside them, are pictures however small.
    """
    stored, shape = np.dtype(dtype), (*row_shape, 1) if len(row_shape) == 2 else row_shape
    channels = (3,) if stored == np.uint8 else (1, 3)
    if len(shape) == 3 and shape[2] not in channels:
        shape = (*shape[1:], shape[0])
    if len(shape) != 3 or shape[2] not in channels or min(shape) < 1:
        return None
    if stored == np.uint8:
        return shape if len(row_shape) == 3 else None
    if stored.kind != "f" and not (stored.kind in "iu" and stored.itemsize == 2):
        return None
    is_plainly_a_picture = stored.kind != "f" or (len(row_shape) == 3 and shape[2] == 1)
    short, long = sorted(shape[:2])
    fits = short >= (_LEAST_SIDE if is_plainly_a_picture else _LEAST_FLOAT_SIDE) and long <= _MOST_ELONGATED * short
    return shape if fits or shape[:2] in camera_sizes else None


def is_point_cloud(row_shape: tuple[int, ...]) -> bool:
    return len(row_shape) == 2 and row_shape[0] >= _LEAST_POINTS and 3 <= row_shape[1] < _LEAST_FLOAT_SIDE


def is_large(row_shape: tuple[int, ...], is_observed: bool) -> bool:
    """Whether a column is read only when asked for, and not kept in the index."""
    return math.prod(row_shape) > MAX_SENSOR_VALUES or (not is_observed and is_point_cloud(row_shape))
