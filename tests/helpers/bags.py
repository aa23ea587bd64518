"""Bags, written with rosbags' own writers and serialisers."""

from functools import cache

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from helpers.recordings import jpeg

EPOCH = 1_700_000_000 * 10**9
STORAGES = ["ros1", "ros1-lz4", "ros1-bz2", "mcap", "mcap-zstd", "mcap-file", "mcap-message"]
STORAGES += ["sqlite", "sqlite-file", "sqlite-message"]
_CUSTOM = {
    "lab/msg/Finger": "string label\nuint8 mode\nfloat64 angle",
    "lab/msg/Hand": "std_msgs/Header header\nbool closed\nint16[3] counts\nlab/Finger[] fingers\nfloat32[] extra",
    "lab/msg/Command": "int32 mode\nfloat64[] command\nstring[] names\nfloat64 gripper",
    "lab/msg/Arms": "sensor_msgs/JointState left\nsensor_msgs/JointState right",
    "lab/msg/Motor": "string name\nfloat64 angle",
    "lab/msg/Motors": "lab/Motor[] motors",
    "lab/msg/Interfaces": "string[] joint_names\nstd_msgs/Float64[] values",
}


@cache
def types_of(is_ros1):
    types = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for name, text in _CUSTOM.items():
        types.register(get_types_from_msg(text, name))
    return types


def _built(types, description, value):
    """A message from dicts and lists, with zeros for what they leave out. A stamp is given in nanoseconds."""
    kind, detail = description
    if kind == 1:
        return value if value is not None else "" if detail[0] == "string" else 0
    if kind == 2:
        if isinstance(value, int):
            value = {"sec": value // 10**9, "nanosec": value % 10**9}
        fields = {name: _built(types, inner, (value or {}).get(name)) for name, inner in types.fielddefs[detail][1]}
        return types.types[detail](**fields)
    item, length = detail
    value = [0] * length * (kind == 3) if value is None else value
    if item[0] == 2 or item[1][0] == "string":
        return [_built(types, item, each) for each in value]
    return np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.array(value, item[1][0])


def write_bag(path, storage, messages, latched=(), tail=b""):
    """`messages` are (topic, type, receive time, fields), and `tail` ends each. The result is the path of the bag."""
    container, _, compression = storage.partition("-")
    types = types_of(is_ros1 := container == "ros1")
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_ros1:
        writer = rosbag1.Writer(path := path.with_name(f"{path.name}.bag"))
        if compression:
            writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
    else:
        plugin = rosbag2.StoragePlugin["MCAP" if container == "mcap" else "SQLITE3"]
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        mode = {"": "NONE", "zstd": "STORAGE"}.get(compression, compression.upper())
        writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, kind, received, fields in sorted(messages, key=lambda message: message[2]):
            kind = kind.replace("/", "/msg/")
            if topic not in connections:
                options = {"latching": 1} if topic in latched else {}
                connections[topic] = writer.add_connection(topic, kind, typestore=types, **options)
            serialize = types.serialize_ros1 if is_ros1 else types.serialize_cdr
            writer.write(connections[topic], received, bytes(serialize(_built(types, (2, kind), fields), kind)) + tail)
    return path


def stamped(topic, kind, stamp, delay=0, **fields):
    return topic, kind, EPOCH + stamp + delay, {"header": {"stamp": EPOCH + stamp, "frame_id": "base"}, **fields}


def joints(topic, stamp, names, positions, delay=0):
    return stamped(topic, "sensor_msgs/JointState", stamp, delay, name=names, position=positions)


def picture(topic, stamp, data, delay=0, format="rgb8; jpeg compressed bgr8"):
    return stamped(topic, "sensor_msgs/CompressedImage", stamp, delay, format=format, data=data)


def write_episode(path, storage, actions, frames):
    names, messages = [f"joint_{number}" for number in range(actions.shape[1])], []
    for step, (row, frame) in enumerate(zip(actions, frames, strict=True)):
        stamp = step * 10**9 // 30
        messages += [joints(topic, stamp, names, row) for topic in ("/action", "/state")]
        messages.append(picture("/top/image_raw/compressed", stamp, jpeg(frame)))
    return write_bag(path, storage, messages)
