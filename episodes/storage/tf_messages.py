"""TensorFlow's Example and TensorProto messages, declared to the protobuf library."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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


def _declare(*wanted: str) -> list[Any]:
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
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in wanted]


BytesList, Example, Int64List, Tensor = _declare("BytesList", "Example", "Int64List", "Tensor")
