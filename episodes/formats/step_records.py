"""A TFRecord file with an Example a step, gathered into columns."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ...frames.images import is_image
from ..containers.tfrecord import Record, read_records
from ..containers.tracks import EncodedTrack, RawTrack, Track, image_type
from ..files import File, reading
from .columns import is_sensor
from .kinds import frame_shape, is_large

_Type = tuple[tuple[int, ...], np.dtype] | None  # a value's shape and dtype; None for bytes


class StepRecords:
    """The columns of a file's first `most` records. Of an image or a large tensor it keeps only the place."""

    def __init__(self, file: File, most: int | None = None) -> None:
        from ..containers import tf_example  # imports protobuf, which other formats never need

        self.file, self.count = file, 0
        self.numbers: dict[str, list[np.ndarray]] = defaultdict(list)
        self.texts: dict[str, list[str]] = defaultdict(list)
        self.cameras: dict[str, Track] = {}
        self.arrays: dict[str, Track] = {}
        self._parsing = tf_example
        self._types: dict[str, _Type] = {}  # of the first record
        self._places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for record in islice(read_records(file), most):
            with reading(record.where):
                self._add(record)
        if not self.count:
            raise ValueError("the file holds no records")
        self.cameras, self.arrays = (
            {key: replace(track, places=np.array(self._places[key])) for key, track in sorted(tracks.items())}
            for tracks in (self.cameras, self.arrays)
        )

    @property
    def has_raw_frames(self) -> bool:
        return any(isinstance(track, RawTrack) and track.dtype == "uint8" for track in self.cameras.values())

    def _add(self, record: Record) -> None:
        features, locator = self._parsing.features(record), self._parsing.Locator(record)
        if self.count and features.keys() != self._types.keys():
            odd = ", ".join(sorted(features.keys() ^ self._types.keys()))
            raise ValueError(f"it differs from the first record in having or lacking {odd}")
        for key, feature in features.items():
            value = self._value(feature)
            found = (value.shape, value.dtype) if isinstance(value, np.ndarray) else None
            if not self.count:
                self._start(key, value, record.compressed, is_tensor=bool(feature.bytes_list.value))
            if (first := self._types.setdefault(key, found)) != found:
                raise ValueError(f"{key} has {_described(found)}, but {_described(first)} in the first record")
            if key in self.cameras or key in self.arrays:
                if isinstance(value, bytes) and not is_image(value):
                    raise ValueError(f"{key} is not a JPEG or PNG image, nor numbers")
                self._places[key].append(locator.place(value if isinstance(value, bytes) else value.tobytes()))
            elif isinstance(value, np.ndarray):
                self.numbers[key].append(value)
            else:
                self.texts[key].append(value.decode(errors="replace"))
        self.count += 1

    def _start(self, key: str, value: np.ndarray | bytes, is_compressed: bool, is_tensor: bool) -> None:
        """Begin a track for a column of pictures or of large tensors. Later frames are measured when decoded."""
        where: dict[str, Any] = {"file": self.file, "places": np.zeros(0), "in_compressed_file": is_compressed}
        if isinstance(value, bytes):
            if is_image(value):  # RDT's converter hands RGB to OpenCV's encoder, which expects BGR
                shape, dtype = image_type(value)
                self.cameras[key] = EncodedTrack.inside(shape=shape, dtype=dtype, swapped=dtype == "uint8", **where)
        elif is_tensor and frame_shape(value.shape, value.dtype) in (value.shape, (*value.shape, 1)):
            self.cameras[key] = RawTrack.inside(shape=(*value.shape, 1)[:3], dtype=value.dtype.name, **where)
        elif is_tensor and is_large(value.shape, is_sensor(key)):
            self.arrays[key] = RawTrack.inside(shape=value.shape, dtype=value.dtype.name, **where)

    def _value(self, feature: Any) -> np.ndarray | bytes:
        if not feature.HasField("bytes_list"):
            return self._parsing.numbers(feature)
        data = next(iter(feature.bytes_list.value), b"")
        return self._parsing.tensor_values(data) if data.startswith(b"\x08") else data  # a TensorProto's first tag


def _described(found: _Type) -> str:
    return f"shape {found[0]} of {found[1]}" if found else "bytes"
