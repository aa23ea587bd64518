"""The values in a tf.train.Example, and where in the file they lie."""

import math
from functools import cache
from typing import Any

import numpy as np

from .tfrecord import Record

# Per message, its fields as (number, name, type). A type in a list is repeated.
_MESSAGES: dict[str, list[tuple[int, str, Any]]] = {
    "BytesList": [(1, "value", ["bytes"])],
    "FloatList": [(1, "value", ["float"])],
    "Int64List": [(1, "value", ["int64"])],
    "Feature": [(1, "bytes_list", "BytesList"), (2, "float_list", "FloatList"), (3, "int64_list", "Int64List")],
    # TensorFlow declares a map. A list has the same bytes, and keeps the entries in the file's order.
    "Entry": [(1, "key", "string"), (2, "feature", "Feature")],
    "Features": [(1, "entries", ["Entry"])],
    "Example": [(1, "features", "Features")],
    "Dimension": [(1, "size", "int64")],
    "Shape": [(2, "dimensions", ["Dimension"])],
    "Tensor": [
        (1, "dtype", "int32"),
        (2, "shape", "Shape"),
        (4, "content", "bytes"),
        (5, "floats", ["float"]),
        (6, "doubles", ["double"]),
        (7, "ints", ["int32"]),
        (8, "strings", ["bytes"]),
        (10, "longs", ["int64"]),
        (11, "bools", ["bool"]),
        (13, "halves", ["int32"]),
    ],
}


@cache
def message_class(wanted: str) -> Any:
    """One of `_MESSAGES`. protobuf is imported only now, since an indexed recording seldom needs it."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="tf.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in fields:
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if isinstance(kind, list) else field.LABEL_OPTIONAL
            kind = kind[0] if isinstance(kind, list) else kind
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # our own, so that an imported TensorFlow cannot clash with it
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(wanted))


FLOAT32, STRING = 1, 7
MAX_TENSOR_VALUES = 1 << 20
# TensorFlow's code for a dtype: NumPy's name for it, and the field that holds values one by one.
_DTYPES = {
    FLOAT32: ("<f4", "floats"),
    2: ("<f8", "doubles"),
    3: ("<i4", "ints"),
    4: ("u1", "ints"),
    5: ("<i2", "ints"),
    6: ("i1", "ints"),
    9: ("<i8", "longs"),
    10: ("?", "bools"),
    17: ("<u2", "ints"),
    19: ("<f2", "halves"),
}


def features(record: Record) -> dict[str, Any]:
    """An Example's features by key, in the order that they have in the file."""
    example = message_class("Example").FromString(record.verified())
    return {entry.key: entry.feature for entry in example.features.entries}


def numbers(feature: Any) -> np.ndarray:
    """A feature's float32 or int64 values."""
    if feature.HasField("float_list"):
        return np.array(feature.float_list.value[:], np.float32)
    return np.array(feature.int64_list.value[:], np.int64)


def unpacked_integers(varints: bytes) -> np.ndarray:
    """A run of packed int64 values, which with a tag and a length before it is a list of them."""
    listed = message_class("BytesList")(value=[varints]).SerializeToString()
    return np.array(message_class("Int64List").FromString(listed).value[:], np.int64)


def tensor_values(data: bytes) -> np.ndarray | bytes:
    """What `tf.io.serialize_tensor` was given: an array of numbers, or one string."""
    tensor = message_class("Tensor").FromString(data)
    if tensor.dtype == STRING:
        return tensor.strings[0]
    if tensor.dtype not in _DTYPES:
        raise ValueError(f"a tensor has the unsupported dtype {tensor.dtype}")
    dtype, field = _DTYPES[tensor.dtype]
    shape = [dimension.size for dimension in tensor.shape.dimensions]
    if content := tensor.content:
        return np.frombuffer(content, dtype).reshape(shape)
    if math.prod(shape) > MAX_TENSOR_VALUES:
        raise ValueError(f"a tensor of shape {shape} is past the limit of {MAX_TENSOR_VALUES} values")
    listed = getattr(tensor, field)
    values = np.array(listed, np.uint16).view(dtype) if field == "halves" else np.array(listed, dtype)
    return np.full(shape, values[0]) if len(values) == 1 else values.reshape(shape)


class Locator:
    """Finds where a record's strings lie in its file. Ask in the file's order, and it skims the record once."""

    def __init__(self, record: Record) -> None:
        self._record, self.is_compressed = record, record.compressed
        self._cursor = 0

    def place(self, value: bytes) -> tuple[int, int]:
        """The (offset, size) of `value`."""
        payload, head = self._record.payload, value[:16]
        start = payload.index(head, self._cursor)
        while not payload.startswith(value, start):
            start = payload.index(head, start + 1)
        self._cursor = start + len(value)
        return self._record.offset + start, len(value)
