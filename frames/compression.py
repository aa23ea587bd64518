"""Frames as bytes for replay memory, and back to the same shape."""

import math
import struct

import lz4.block
import numpy as np
import simplejpeg

from .images import encode_jpeg, image_size

# Lossless data: this tag, the number of axes (1 byte), each side (4 bytes, little-endian), then one LZ4 block.
_LOSSLESS_TAG = b"GRZ1"
_LZ4_MAX_RATIO = 255
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
# A JPEG comment that tells (H, W) from (H, W, 1).
_END_WITHOUT_CHANNEL = b"\xff\xfe\x00\x04HW" + _JPEG_END


def encode(frame: np.ndarray, quality: int | None = None) -> bytes:
    """A uint8 image as a standard JPEG of `quality`; without one, any uint8 array losslessly."""
    if frame.dtype != np.uint8:
        raise ValueError(f"only uint8 frames can be compressed, not {frame.dtype}")
    if quality is None:
        header = _LOSSLESS_TAG + struct.pack(f"<B{frame.ndim}I", frame.ndim, *frame.shape)
        return header + lz4.block.compress(np.ascontiguousarray(frame), store_size=False)
    data = encode_jpeg(frame, quality)
    return data if frame.ndim == 3 else data.removesuffix(_JPEG_END) + _END_WITHOUT_CHANNEL


def decode(data: bytes) -> np.ndarray:
    """The frame that JpegCompression or LosslessCompression was given, in its shape. Damage is a ValueError."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"decode takes one frame's bytes, not {type(data).__name__}")
    data = bytes(data)
    if data.startswith(_LOSSLESS_TAG):
        return _decode_lossless(data)
    if data.startswith(_JPEG_START):
        return _decode_jpeg(data)
    raise ValueError(f"not a compressed frame: the data starts with {data[:4]!r}")


def _decode_jpeg(data: bytes) -> np.ndarray:
    image_size(data)  # refuses a size that would exhaust memory
    is_gray = simplejpeg.decode_jpeg_header(data)[2] == "Gray"
    image = simplejpeg.decode_jpeg(data, "GRAY" if is_gray else "RGB")
    return image[..., 0] if is_gray and data.endswith(_END_WITHOUT_CHANNEL) else image


def _decode_lossless(data: bytes) -> np.ndarray:
    start = len(_LOSSLESS_TAG) + 1
    try:
        shape = struct.unpack_from(f"<{data[start - 1]}I", data, start)
        size = min(math.prod(shape), _LZ4_MAX_RATIO * len(data))  # a damaged shape must not claim all memory
        block = memoryview(data)[start + 4 * len(shape) :]
        return np.frombuffer(lz4.block.decompress(block, size, return_bytearray=True), np.uint8).reshape(shape)
    except (IndexError, ValueError, OverflowError, struct.error, lz4.block.LZ4BlockError) as error:
        raise ValueError(f"the compressed frame is damaged: {error}") from error
