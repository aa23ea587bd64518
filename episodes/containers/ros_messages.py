"""What ROS messages hold: the numbers of many messages at once, and the frames of cameras."""

import json
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from ...frames.images import decode_channels, is_image
from ...frames.resize import Size
from ...support.errors import require
from ..files import File
from .bags import PLAIN, ROW, Topic, messages_at
from .tracks import Track, image_type

CAMERA_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
STAMP_BYTES = 12  # a message that starts with a header has its stamp within these
COUNT = "#"  # ends the name under which `decode` gives the length of a list

_DTYPES = {"bool": "u1", "byte": "u1", "octet": "u1", "char": "u1"}
_ROS1_DTYPES = _DTYPES | {"byte": "i1"}
_PLACEHOLDER = "structure_needs_at_least_one_member"  # takes a byte in ROS 2, and none in ROS 1
_TIME = [("sec", (1, ("int32", 0))), ("nanosec", (1, ("uint32", 0)))]
_BASE, _NAME, _ARRAY, _SEQUENCE = 1, 2, 3, 4  # rosbags' kinds of field


@cache
def _standard_types(encoding: str) -> Any:
    typesys = require("rosbags.typesys", "ros")
    return typesys.get_typestore(typesys.Stores.ROS1_NOETIC if encoding == "ros1" else typesys.Stores.LATEST)


@lru_cache(maxsize=256)
def _definitions(kind: str, encoding: str, text: str) -> dict[str, Any]:
    """The fields of a type and of those in it: as the bag defines them, or else as ROS does."""
    typesys = require("rosbags.typesys", "ros")
    if encoding not in ("ros1", "cdr"):
        raise ValueError(f"its messages are encoded as {encoding}, and only ROS 1's and ROS 2's encodings are read")
    if not text.strip():
        types = _standard_types(encoding).fielddefs
    elif len(parts := re.split(r"={80}\nIDL: .*\n", text)) > 1:
        types = {name: found for part in parts[1:] for name, found in typesys.get_types_from_idl(part).items()}
    else:
        types = typesys.get_types_from_msg(text, kind)
    if kind not in types:
        raise ValueError(f"the bag does not carry the definition of {kind}")
    times = {f"builtin_interfaces/msg/{name}": _TIME for name in ("Time", "Duration")}
    return times | {name: fields for name, (_, fields) in types.items()}


def decode(topic: Topic, messages: Sequence[bytes]) -> dict[str, np.ndarray]:
    """Each field of these messages by its path, such as `pose.position.x`, with a row for each message.

    Numbers are floats and texts are bytes. A list has a second axis, and is padded with NaN or empty texts.
    """
    decoder = _Decoder(topic, messages)
    decoder.field("", (_NAME, topic.type), np.ones(len(messages), np.int64))
    # Fast DDS reserves padding even for empty lists, and what it does not use stays at the end.
    empty_lists = sum(counts == 0 for path, counts in decoder.fields.items() if path.endswith(COUNT))
    if (decoder.ends - decoder.at > (7 + 8 * empty_lists if topic.encoding == "cdr" else 0)).any():
        raise ValueError(f"a message is longer than the definition of {topic.type} allows")
    return decoder.fields


class _Decoder:
    """Goes through a definition once for all messages, with a position in each. A loop over them takes far longer."""

    def __init__(self, topic: Topic, messages: Sequence[bytes]) -> None:
        self._types, self._type = _definitions(topic.type, topic.encoding, topic.definition), topic.type
        self._is_cdr = topic.encoding == "cdr"
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        self._data = b"".join([*messages, bytes(sizes.max() + 8)])
        self.ends = sizes.cumsum()
        self._origins = self.ends - sizes + 4 * self._is_cdr
        self.at = self._origins.copy()
        self._order = ">" if self._is_cdr and messages[0][:2] == b"\0\0" else "<"
        self.fields: dict[str, np.ndarray] = {}

    def field(self, path: str, description: Any, present: np.ndarray) -> None:
        """Read a field from the messages in which `present` is 1."""
        kind, detail = description
        if kind == _NAME:
            for name, inner in self._types[detail]:
                if name != _PLACEHOLDER:
                    self.field(f"{path}.{name}" if path else name, inner, present)
                elif self._is_cdr:
                    self._take("u1", present)
        elif kind == _BASE:
            self.fields[path] = (
                self._texts(present) if detail[0] == "string" else self._numbers(detail[0], present)[:, 0]
            )
        else:
            item, length = detail
            counts = self.fields[path + COUNT] = present * length if kind == _ARRAY else self._lengths(present)
            if item[0] == _NAME:
                for number in range(counts.max()):
                    self.field(f"{path}.{number}", item, (counts > number).astype(np.int64))
            elif item[1][0] == "string":
                texts = [self._texts((counts > number).astype(np.int64)) for number in range(counts.max())]
                self.fields[path] = np.stack(texts, axis=1) if texts else np.zeros((len(counts), 0), "S1")
            else:
                self.fields[path] = self._numbers(item[1][0], counts)[:, : counts.max()]

    def _take(self, dtype: str, counts: np.ndarray) -> np.ndarray:
        """So many values from each message, in rows of one width that end in whatever follows."""
        stored = np.dtype(self._order + np.dtype(dtype).str[1:])
        if self._is_cdr and stored.itemsize > 1:
            self.at += ((self._origins - self.at) & (stored.itemsize - 1)) * (counts > 0)
        starts, self.at = self.at, self.at + counts * stored.itemsize
        if (self.at > self.ends).any():
            raise ValueError(f"a message is shorter than the definition of {self._type} needs")
        width = max(int(counts.max()), 1) * stored.itemsize
        at_every_byte = np.ndarray(len(self._data) - width + 1, f"V{width}", self._data, 0, (1,))
        return at_every_byte[starts].view(stored).reshape(len(starts), -1)

    def _lengths(self, present: np.ndarray) -> np.ndarray:
        lengths = self._take("u4", present)[:, 0] * present
        if (lengths > self.ends - self.at).any():
            raise ValueError(f"a message is shorter than the definition of {self._type} needs")
        return lengths

    def _numbers(self, name: str, counts: np.ndarray) -> np.ndarray:
        dtype = (_DTYPES if self._is_cdr else _ROS1_DTYPES).get(name, name)
        with np.errstate(invalid="ignore"):  # what follows a short list may look like a signalling NaN
            values = self._take(dtype, counts).astype("f4" if name == "float32" else "f8", copy=False)
        if counts.min() < values.shape[1]:
            values[np.arange(values.shape[1]) >= counts[:, None]] = np.nan
        return values

    def _texts(self, present: np.ndarray) -> np.ndarray:
        letters = self._take("u1", lengths := self._lengths(present))
        if lengths.min() < letters.shape[1]:
            letters *= np.arange(letters.shape[1]) < lengths[:, None]
        return letters.view(f"S{letters.shape[1]}")[:, 0]


def leading_stamps(topic: Topic, messages: Sequence[bytes]) -> np.ndarray:
    """The stamps, in nanoseconds, of messages of which only the first `STAMP_BYTES` are given."""
    order = ">" if topic.encoding == "cdr" and messages[0][:2] == b"\0\0" else "<"
    words = np.frombuffer(b"".join(messages), f"{order}u4").reshape(len(messages), 3).astype(np.int64)
    return words[:, 1] * 10**9 + words[:, 2]


# For each encoding of an Image: the type of a value, the values in a pixel, and OpenCV's conversion to RGB.
_ENCODINGS = {
    "rgb8": ("u1", 3, None),
    "rgba8": ("u1", 4, "RGBA2RGB"),
    "bgra8": ("u1", 4, "BGRA2RGB"),
    "8uc4": ("u1", 4, "BGRA2RGB"),
    **dict.fromkeys(("bgr8", "8uc3"), ("u1", 3, "BGR2RGB")),
    **dict.fromkeys(("mono8", "8uc1"), ("u1", 1, None)),
    **dict.fromkeys(("mono16", "16uc1"), ("u2", 1, None)),
    "16sc1": ("i2", 1, None),
    "32fc1": ("f4", 1, None),
    "64fc1": ("f8", 1, None),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, "YUV2RGB_UYVY")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, "YUV2RGB_YUY2")),
    **{f"bayer_{order}8": ("u1", 1, f"Bayer{order.upper()}2RGB") for order in ("rggb", "bggr", "gbrg", "grbg")},
}
_DEPTH_HEADER = struct.Struct("<iff")  # before the PNG of compressedDepth: a format, and how floats were quantised


class UnknownEncodingError(ValueError):
    """Sound images in an encoding that is not read."""


class BagTrack(Track):
    """A camera's messages, each at the number of its file and its place there. `key` lists the topic and the files."""

    @classmethod
    def of(cls, topic: Topic, files: Sequence[File], places: np.ndarray) -> "BagTrack":
        """The first message gives the shape of all."""
        number, *place = places[0].tolist()
        [data] = messages_at(files[number], [place])
        message = _image_message(topic.type, topic.encoding, data)
        frame = _frame(message)
        shape, dtype = image_type(frame) if isinstance(frame, bytes) else (frame.shape, frame.dtype.name)
        key = json.dumps([topic.type, topic.encoding, [(file.path, file.fingerprint) for file in files]])
        swapped = "compressed rgb8" in getattr(message, "format", "")  # RGB went into an encoder that expects BGR
        return cls.inside(files[0], shape, places, key, dtype=dtype, swapped=swapped)

    @property
    def _files(self) -> list[File]:
        return [File(self.storage, *each) for each in json.loads(self.key)[2]]

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        (kind, encoding, _), files = json.loads(self.key), self._files
        for number, run in groupby(places, lambda place: place[0]):
            for data in messages_at(files[number], [place[1:] for place in run]):
                frame = _frame(_image_message(kind, encoding, data))
                if not isinstance(frame, bytes) and (frame.shape, frame.dtype) != (self.shape, self.dtype):
                    raise ValueError(f"it holds {frame.dtype} of shape {frame.shape}, unlike the camera's first frame")
                yield frame

    def fingerprint(self) -> str:
        return " ".join(self.storage.fingerprint(file.path) for file in self._files)

    def check_unchanged(self) -> None:
        for file in self._files:
            file.check_unchanged()

    def builds_on(self, step: int, other: Track, other_step: int) -> bool:
        chunk = self.places[step, :3].tolist()
        is_compressed = chunk[1] not in (PLAIN, ROW)
        return is_compressed and other.path == self.path and chunk == other.places[other_step, :3].tolist()


def _image_message(kind: str, encoding: str, data: bytes) -> Any:
    types = _standard_types(encoding)
    return (types.deserialize_ros1 if encoding == "ros1" else types.deserialize_cdr)(memoryview(data), kind)


def _frame(message: Any) -> bytes | np.ndarray:
    """A JPEG or PNG, or new pixels."""
    if not hasattr(message, "format"):
        return _pixels(message)
    if is_image(image := message.data.tobytes()):
        encoding, _, stored = message.format.lower().partition(";")
        is_mosaic = encoding.startswith("bayer") and encoding in _ENCODINGS and not re.search("bgr|rgb", stored)
        return _to_rgb(decode_channels(image)[..., :1], _ENCODINGS[encoding][2]) if is_mosaic else image
    if "compressedDepth" not in message.format or not is_image(png := image[_DEPTH_HEADER.size :]):
        is_damaged = re.search("jpe?g|png", message.format.lower())
        raise (ValueError if is_damaged else UnknownEncodingError)(f"its {message.format!r} is not a JPEG or PNG image")
    if not message.format.upper().startswith("32F"):
        return png
    (_, scale, offset), inverse = _DEPTH_HEADER.unpack_from(image), decode_channels(png).astype(np.float32)
    return np.float32(scale) / np.where(inverse > 0, inverse - np.float32(offset), np.float32("nan"))


def _pixels(message: Any) -> np.ndarray:
    if message.encoding.lower() not in _ENCODINGS:
        raise UnknownEncodingError(f"its encoding {message.encoding!r} is not read")
    dtype, channels, conversion = _ENCODINGS[message.encoding.lower()]
    stored = np.dtype((">" if message.is_bigendian else "<") + dtype)
    rows = message.data.reshape(message.height, -1)[:, : message.width * channels * stored.itemsize]  # without padding
    pixels = rows.view(stored).reshape(message.height, message.width, channels)
    return _to_rgb(pixels, conversion) if conversion else pixels.astype(dtype)


def _to_rgb(pixels: np.ndarray, conversion: str | None) -> np.ndarray:
    import cv2

    return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))
