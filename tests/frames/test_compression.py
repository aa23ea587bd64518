import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from gymreel.frames import decode
from gymreel.frames.compression import encode


def ramp(*shape):
    return np.broadcast_to(np.linspace(0, 255, shape[0]).astype(np.uint8), shape[::-1]).T


@given(arrays(np.uint8, array_shapes(min_dims=1, max_dims=4, max_side=9)))
def test_lossless_is_exact_for_any_shape_and_layout(array):
    for frame in (array, array.T):
        restored = decode(encode(frame))
        assert restored.flags.writeable
        np.testing.assert_array_equal(restored, frame, strict=True)


def test_a_large_blank_frame_comes_back():
    assert decode(encode(np.zeros((2160, 3840, 3), np.uint8))).shape == (2160, 3840, 3)


@pytest.mark.parametrize("shape", [(96, 96, 1), (96, 96), (97, 51, 3)])
def test_jpeg_keeps_the_shape_and_is_standard(shape):
    data = encode(ramp(*shape), 95)
    assert decode(data).shape == shape
    assert np.allclose(decode(data), ramp(*shape), atol=3)
    assert np.array_equal(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED), decode(data).squeeze())


def test_stored_lossless_frames_keep_opening():
    stored = b"GRZ1\x02\x02\x00\x00\x00\x03\x00\x00\x00\x60\x00\x01\x02\x03\x04\x05"
    assert decode(stored).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("quality", [None, 95])
def test_cut_off_data_is_refused(quality):
    data = encode(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8), quality)
    for length in range(0, len(data) - 2, 7):
        with pytest.raises(ValueError):
            decode(data[:length])


def test_a_damaged_shape_is_refused():
    with pytest.raises(ValueError, match="damaged"):
        decode(b"GRZ1\x02" + b"\xff" * 8 + b"\x10\x00")


def test_floats_and_arrays_are_refused():
    with pytest.raises(ValueError, match="uint8"):
        encode(np.zeros((4, 4), np.float32))
    with pytest.raises(TypeError, match="bytes"):
        decode(np.zeros((4, 4), np.uint8))
