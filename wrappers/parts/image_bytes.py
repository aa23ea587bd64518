"""The space of compressed images, and its place in the shared memory of Gymnasium's AsyncVectorEnv."""

import math
import multiprocessing
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from ...frames.compression import decode, encode
from ...support.byte_slots import ByteSlots


class ImageBytes(Space[bytes]):
    """`bytes` that `gymreel.frames.decode` turns into a uint8 array of `image_shape`.

    They are JPEG at `quality`, or lossless where that is None.
    """

    def __init__(self, image_shape: tuple[int, ...], quality: int | None = None) -> None:
        super().__init__()
        self.image_shape = tuple(image_shape)
        self.quality = quality

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: None = None, probability: None = None) -> bytes:  # type: ignore[override]
        return encode(self.np_random.integers(0, 256, self.image_shape, np.uint8), self.quality)

    def contains(self, x: Any) -> bool:
        try:
            return isinstance(x, bytes) and decode(x).shape == self.image_shape
        except ValueError:
            return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImageBytes) and (self.image_shape, self.quality) == (other.image_shape, other.quality)

    def __repr__(self) -> str:
        return f"ImageBytes({self.image_shape}, {'lossless' if self.quality is None else f'JPEG {self.quality}'})"


@create_shared_memory.register
def _create(space: ImageBytes, n: int = 1, ctx: Any = multiprocessing) -> Any:
    # Noise at quality 100 grows to under twice its size, and JPEG pads each side to 16 pixels.
    padded = math.prod(side + 16 for side in space.image_shape[:2]) * math.prod(space.image_shape[2:])
    return ByteSlots(2 * (padded if space.quality else math.prod(space.image_shape)) + 4096, n, ctx)


@read_from_shared_memory.register
def _read(space: ImageBytes, shared_memory: ByteSlots, n: int = 1) -> Any:
    return shared_memory


@write_to_shared_memory.register
def _write(space: ImageBytes, index: int, value: bytes, shared_memory: ByteSlots) -> None:
    shared_memory[index] = value
