import numpy as np
import pytest
from gymnasium import spaces

from gymreel.frames.pictures import camera_shape, picture_shape


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((7, 7, 3), "uint8", (7, 7, 3)),
        ((3, 48, 64), "uint8", (48, 64, 3)),
        ((1, 84, 84), "uint8", (84, 84, 1)),
        ((84, 84), "uint8", (84, 84, 1)),
        ((19, 19), "uint8", None),
        ((4, 84, 84), "uint8", None),
        ((8, 9), "uint16", (8, 9, 1)),
        ((8, 9, 1), "float32", (8, 9, 1)),
        ((6, 7), "float32", None),
        ((1024, 16), "float32", None),
        ((64, 64), "int32", None),
        ((128,), "uint8", None),
    ],
)
def test_shape_and_type_tell_a_picture(shape, dtype, expected):
    assert picture_shape(shape, dtype) == expected


def test_a_small_array_of_a_cameras_size_is_a_picture():
    assert picture_shape((6, 7), "float32", [(6, 7)]) == (6, 7, 1)


def test_a_space_of_codes_is_no_camera():
    assert [camera_shape(spaces.Box(0, high, (40, 40, 3), np.uint8)) for high in (10, 255)] == [None, (40, 40, 3)]
