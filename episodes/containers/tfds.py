"""TFDS's `features.json`, and the steps' values in the Examples that it describes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...frames.images import decode_exact, image_size
from ...frames.resize import Size
from ..files import File
from .gzip_streams import inflate, read_ranges
from .tf_example import numbers, unpacked_integers
from .tracks import EncodedTrack, RawTrack, Track

MAX_NESTING = 16
_MAX_VALUE_BYTES = 1 << 24


class Leaf(NamedTuple):
    """One feature of a step. An unknown length is -1 in its shape."""

    kind: str  # "tensor", "image", "text", or what else TFDS calls it
    shape: tuple[int, ...] = ()
    dtype: str = ""
    encoding: str = "none"
    is_sequence: bool = False  # whether it is a list of such features at each step

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("tensor", "image") and self.dtype != "bfloat16"


def step_leaves(features: dict[str, Any]) -> dict[str, Leaf]:
    """The features of a step, by their path below `steps/`."""
    return _leaves(features["featuresDict"]["features"]["steps"]["sequence"]["feature"], ())


def episode_leaves(features: dict[str, Any]) -> dict[str, Leaf]:
    """The features that an episode has once, by their path."""
    others = {name: feature for name, feature in features["featuresDict"]["features"].items() if name != "steps"}
    return _leaves({"featuresDict": {"features": others}}, ())


def episode_value(leaf: Leaf, key: str, features: dict[str, Any]) -> Any:
    """The texts or numbers of a feature that an episode has once; None for one of another kind."""
    is_plain = leaf.kind == "text" or (leaf.kind == "tensor" and leaf.is_numeric and leaf.shape.count(-1) <= 1)
    if key not in features or not is_plain:
        return None
    if leaf.kind == "text":
        texts = list(features[key].bytes_list.value)
        return texts if leaf.shape else b"".join(texts)
    if leaf.encoding == "none":
        return numbers(features[key]).astype(leaf.dtype).reshape(leaf.shape)
    return step_values(leaf, key, features)[0]


def step_values(leaf: Leaf, key: str, features: dict[str, Any]) -> np.ndarray:
    """A numeric feature as (steps, ...). One of unknown shape must have the same shape at every step."""
    shape = leaf.shape
    if f"{key}/shape" in features:
        shape, key = _constant(numbers(features[f"{key}/shape"]).reshape(-1, len(shape)), key), f"{key}/value"
    elif f"{key}/ragged_flat_values" in features:
        lengths = _constant(numbers(features[f"{key}/ragged_row_lengths_0"])[:, None], key)
        shape, key = (*lengths, *shape[1:]), f"{key}/ragged_flat_values"
    feature = features[key]
    if leaf.kind == "image":
        return np.array([decode_exact(image, shape, leaf.dtype) for image in feature.bytes_list.value])
    if leaf.encoding == "none":
        return numbers(feature).astype(leaf.dtype).reshape(-1, *shape)
    buffers = [
        inflate(data, _MAX_VALUE_BYTES) if leaf.encoding == "zlib" else data for data in feature.bytes_list.value
    ]
    rows = np.array([np.frombuffer(buffer, leaf.dtype) for buffer in buffers])
    return rows.reshape(len(rows) if -1 in shape else -1, *shape)


def _leaves(feature: dict[str, Any], path: tuple[str, ...]) -> dict[str, Leaf]:
    if len(path) > MAX_NESTING:
        raise ValueError(f"features are nested more than {MAX_NESTING} deep")
    if "featuresDict" in feature:
        children = sorted(feature["featuresDict"].get("features", {}).items())
        return {key: leaf for name, child in children for key, leaf in _leaves(child, (*path, name)).items()}
    if "sequence" in feature:
        length = int(feature["sequence"].get("length", -1))
        inner = _leaves(feature["sequence"]["feature"], path)
        return {key: leaf._replace(shape=(length, *leaf.shape), is_sequence=True) for key, leaf in inner.items()}
    if "classLabel" in feature:
        return {"/".join(path): Leaf("tensor", (), "int64")}
    kind = next((name for name in ("tensor", "image", "text") if name in feature), "other")
    details = feature.get(kind, {})
    shape = tuple(int(length) for length in details.get("shape", {}).get("dimensions", ()))
    dtype = details.get("dtype", "")
    encoding = details.get("encoding", "none").lower()
    return {"/".join(path): Leaf("text" if dtype == "string" else kind, shape, dtype, encoding)}


def _constant(rows: np.ndarray, key: str) -> tuple[int, ...]:
    if (rows != rows[0]).any():
        raise ValueError(f"{key} changes its shape from step to step")
    return tuple(rows[0].tolist())


class VarintTrack(Track):
    """Whole numbers at (offset, size), packed as protobuf's varints."""

    def fetch(self, places: list, size: Size | None) -> Iterator[np.ndarray]:
        for packed in read_ranges(self.file, places, self.in_compressed_file):
            yield unpacked_integers(packed).astype(self.dtype).reshape(self.shape)


def step_track(file: File, leaf: Leaf, shape: tuple[int, ...], feature: Any, locator: Any) -> Track:
    """A feature's steps as frames of `shape`. Ask in the file's order, as `locator` needs."""
    if leaf.kind == "image" or leaf.encoding != "none":
        places = np.array([locator.place(value) for value in feature.bytes_list.value])
    if leaf.kind == "image":
        size = image_size(feature.bytes_list.value[0])
        track: Track = EncodedTrack.inside(file, (*size, *shape[2:]), places, dtype=leaf.dtype)
    elif leaf.encoding != "none":
        track = RawTrack.inside(file, shape, places, leaf.encoding, dtype=leaf.dtype)
    elif feature.HasField("float_list"):
        track = RawTrack.inside(
            file, shape, _float_places(feature.float_list, math.prod(shape), locator), dtype="float32"
        )
    else:
        places = _varint_places(feature.int64_list, math.prod(shape), locator)
        track = VarintTrack.inside(file, shape, places, dtype=leaf.dtype)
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
