"""Where the pictures and large tensors of a TFDS Example lie."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...frames.images import image_size
from ...frames.resize import Size
from .byte_sources import open_bytes
from .tfds_features import Leaf
from .tracks import EncodedTrack, RawTrack, Track


class VarintTrack(Track):
    """Whole numbers at (offset, size), packed as protobuf's varints."""

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        from .tf_example import unpacked_integers  # imports protobuf, which other tracks never need

        with open_bytes(self.path, self.in_compressed_file) as read:
            for place in places:
                yield unpacked_integers(read(*place)).astype(self.dtype).reshape(self.shape)


def step_track(path: str, leaf: Leaf, shape: tuple[int, ...], feature: Any, locator: Any) -> Track:
    """A feature's steps as frames of `shape`. Ask in the file's order, as `locator` needs."""
    if leaf.kind == "image" or leaf.encoding != "none":
        places = np.array([locator.place(value) for value in feature.bytes_list.value])
    if leaf.kind == "image":
        size = image_size(feature.bytes_list.value[0])
        track: Track = EncodedTrack(path, (*size, *shape[2:]), places, dtype=leaf.dtype)
    elif leaf.encoding != "none":
        track = RawTrack(path, shape, places, leaf.encoding, dtype=leaf.dtype)
    elif feature.HasField("float_list"):
        track = RawTrack(path, shape, _float_places(feature.float_list, math.prod(shape), locator), dtype="float32")
    else:
        places = _varint_places(feature.int64_list, math.prod(shape), locator)
        track = VarintTrack(path, shape, places, dtype=leaf.dtype)
    return replace(track, in_compressed_file=locator.is_compressed)


def _float_places(floats: Any, per_step: int, locator: Any) -> np.ndarray:
    end, size = sum(locator.place(floats.SerializeToString())), 4 * per_step
    starts = np.arange(end - 4 * len(floats.value), end, size)
    return np.stack([starts, np.full(len(starts), size)], axis=1)


def _varint_places(integers: Any, per_step: int, locator: Any) -> np.ndarray:
    packed = integers.SerializeToString()
    last_bytes = np.flatnonzero(np.frombuffer(packed, np.uint8) < 0x80)  # the first two end the tag and the length
    starts = locator.place(packed)[0] + 1 + last_bytes[1::per_step]
    return np.stack([starts[:-1], np.diff(starts)], axis=1)
