"""Still images to and from bytes."""

import math
import struct

import numpy as np
import simplejpeg

from .resize import MAX_SIDE, Size, resize, shrink, shrink_factor

_JPEG_MAGIC = b"\xff\xd8\xff"
_PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_TIFF_MAGICS = b"II*\0", b"MM\0*"
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_SHORT = 256, 257, 3  # two tags, and the type of a 16-bit value


def is_image(data: bytes) -> bool:
    """Whether `data` starts as a JPEG, PNG or TIFF file does."""
    return data.startswith((_JPEG_MAGIC, _PNG_MAGIC, *_TIFF_MAGICS))


def image_size(data: bytes) -> Size:
    """The size that a JPEG, PNG or TIFF header states."""
    if data.startswith(_JPEG_MAGIC):
        height, width = simplejpeg.decode_jpeg_header(data)[:2]
    elif data.startswith(_PNG_MAGIC) and len(data) >= 24:
        width, height = struct.unpack_from(">II", data, 16)
    elif data.startswith(_TIFF_MAGICS):
        height, width = _tiff_size(data)
    else:
        raise ValueError("not a JPEG, PNG or TIFF image")
    check_size((height, width))
    return height, width


def check_size(size: Size) -> None:
    """Refuse a size that no camera has, before memory is spent on it."""
    if not 0 < min(size) <= max(size) <= MAX_SIDE:
        raise ValueError(f"an image of {size[0]}×{size[1]} pixels is outside the limit of 1 to {MAX_SIDE} a side")


def decode_image(
    data: bytes,
    size: Size | None = None,
    swap_red_blue: bool = False,
    room: np.ndarray | None = None,
    expected: tuple[int, ...] | None = None,
) -> np.ndarray:
    """A JPEG or PNG as RGB. Padding after the image is ignored, and damage is a ValueError.

    A JPEG goes straight into `room`, if that has the result's shape. An image that is not of the `expected` size is
    refused before it is decoded.
    """
    colours = "BGR" if swap_red_blue else "RGB"
    if room is not None and size is None and data.startswith(_JPEG_MAGIC):
        try:  # `room` bounds the size, so the header is read only to say what is wrong
            if simplejpeg.decode_jpeg(data, colours, buffer=room).shape == room.shape:
                return room
        except ValueError:
            pass
    height, width = found = image_size(data)
    if expected not in (None, found):
        raise ValueError(f"its size is {found}, not {expected}")
    if not data.startswith(_JPEG_MAGIC):
        import cv2

        image = _decode_with_opencv(data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        return resize(image if swap_red_blue else cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image), size)
    factor = shrink_factor((height, width), size)
    # The decoder shrinks by `factor` inside the DCT.
    image = simplejpeg.decode_jpeg(data, colours, min_height=-(-height // factor), min_width=-(-width // factor))
    return shrink(image, size, factor, room)


def encode_jpeg(image: np.ndarray, quality: int = 95) -> bytes:
    """An RGB or gray uint8 image as a standard JPEG."""
    image = np.ascontiguousarray(np.atleast_3d(image))
    if image.shape[2] == 1:
        return simplejpeg.encode_jpeg(image, quality, "GRAY", "Gray")
    return simplejpeg.encode_jpeg(image, quality, "RGB", "420")


def decode_channels(data: bytes) -> np.ndarray:
    """An image with the channels and bit depth that it was stored with, such as a depth map, as (H, W, C)."""
    import cv2

    image_size(data)
    image = np.atleast_3d(_decode_with_opencv(data, cv2.IMREAD_UNCHANGED))
    return image[..., [2, 1, 0, 3][: image.shape[2]]] if image.shape[2] > 2 else image


def decode_exact(data: bytes, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """The very numbers in an image: 8 or 16 bits, or float32 with its bytes as RGBA, as TensorFlow Datasets has it."""
    if (found := image_size(data)) != shape[:2]:
        raise ValueError(f"its size is {found}, not {shape[:2]}")
    image = decode_channels(data)
    if dtype == "float32" and image.dtype == np.uint8 and image.shape[2] == 4:
        image = np.ascontiguousarray(image).view("<f4")
    if not np.can_cast(image.dtype, dtype) or image.size != math.prod(shape):
        raise ValueError(f"it holds {image.dtype} of shape {image.shape}, not {dtype} of shape {shape}")
    return np.ascontiguousarray(image, dtype).reshape(shape)


def _tiff_size(data: bytes) -> Size:
    order, sides = "<" if data.startswith(b"II") else ">", {}
    try:
        [table] = struct.unpack_from(f"{order}I", data, 4)
        for number in range(*struct.unpack_from(f"{order}H", data, table)):
            tag, kind, _, value = struct.unpack_from(f"{order}HHI4s", data, table + 2 + 12 * number)
            [sides[tag]] = struct.unpack_from(order + ("H" if kind == _TIFF_SHORT else "I"), value)
        return sides[_TIFF_HEIGHT], sides[_TIFF_WIDTH]
    except (struct.error, KeyError) as error:
        raise ValueError("the image is damaged") from error


def _decode_with_opencv(data: bytes, flags: int) -> np.ndarray:
    import cv2

    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise ValueError("the image is damaged")
    return image
