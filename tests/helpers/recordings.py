"""Tiny recordings in every format, written without gymreel's help. Each frame shows its own number."""

import gzip
import json
import struct
import zlib
from pathlib import Path

import av
import cv2
import google_crc32c
import h5py
import numpy as np

SIZE = (32, 48)


def numbers(steps, width=14, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (steps, width)).astype(np.float32)


def numbered_frames(count, first=0, size=SIZE):
    """Frames with their number in eight bits of stripes above, and pure red below. Lossy codecs keep both."""
    frames = np.zeros((count, *size, 3), np.uint8)
    bits = (np.arange(first, first + count)[:, None] >> (np.arange(size[1]) * 8 // size[1])) & 1
    frames[:, : size[0] // 2] = 255 * bits[:, None, :, None]
    frames[:, size[0] // 2 :, :, 0] = 255
    return frames


def number_in(frame):
    height, width = frame.shape[:2]
    stripes = frame[height // 5, (2 * np.arange(8) + 1) * width // 16, 1] > 127
    return int(stripes @ (1 << np.arange(8)))


def is_red(frame):
    red, green, blue = frame[-2, frame.shape[1] // 2]
    return red > 200 and green < 60 and blue < 60


def jpeg(frame, swapped=False):
    """With `swapped`, RGB goes straight into OpenCV's encoder, as the ALOHA recorders do it."""
    return cv2.imencode(".jpg", frame if swapped else frame[..., ::-1])[1].tobytes()


def png(frame):
    return cv2.imencode(".png", frame[..., ::-1])[1].tobytes()


def _prepared(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def write_hdf5(path, arrays, **options):
    with h5py.File(_prepared(path), "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **(options if np.ndim(values) == 4 else {}))
    return Path(path)


def padded_jpegs(frames, swapped=True):
    images = [jpeg(frame, swapped) for frame in frames]
    return np.array([np.frombuffer(image.ljust(max(map(len, images)) + 3, b"\0"), np.uint8) for image in images])


def write_aloha(path, actions, state=None, cameras=None, instruction=None, compress=False, extra=None, **options):
    arrays = {"action": actions, "observations/qpos": actions if state is None else state, **(extra or {})}
    for name, frames in (cameras or {}).items():
        arrays[f"observations/images/{name}"] = padded_jpegs(frames) if compress else frames
    if instruction is not None:
        arrays["instruction"] = instruction
    return write_hdf5(path, arrays, **options)


def write_robotwin(path, joints, frames):
    parts = dict(
        zip(("left_arm", "left_gripper", "right_arm", "right_gripper"), np.split(joints, [6, 7, 13], 1), strict=True)
    )
    arrays = {f"joint_action/{name}": part[:, 0] if "gripper" in name else part for name, part in parts.items()}
    arrays["joint_action/vector"] = joints
    arrays["endpose/left_endpose"] = joints[:, :7]
    arrays["observation/head_camera/rgb"] = np.array([jpeg(frame, swapped=True) for frame in frames])
    arrays["observation/head_camera/intrinsic_cv"] = np.zeros((len(joints), 3, 3))
    return write_hdf5(path, arrays)


def write_carla(path, actions, frames, commands=2):
    targets = np.zeros((len(actions), 28), np.float32)
    targets[:, 0], targets[:, 1], targets[:, 2] = actions[:, 1], actions[:, 0].clip(0), (-actions[:, 0]).clip(0)
    targets[:, 10], targets[:, 24] = np.arange(len(actions)), commands
    return write_hdf5(path, {"targets": targets, "rgb": frames})


def _varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(number, value):
    """One field in protobuf's wire format."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def tensor(value):
    if isinstance(value, bytes):
        return field(1, 7) + field(2, b"") + field(8, value)
    shape = b"".join(field(2, field(1, length)) for length in value.shape)
    return field(1, {"float32": 1, "float64": 2}[value.dtype.name]) + field(2, shape) + field(4, value.tobytes())


def example(features):
    """A tf.train.Example of lists of bytes, and of arrays of floats or whole numbers."""
    entries = b""
    for key, values in features.items():
        if isinstance(values, list):
            feature = field(1, b"".join(field(1, value) for value in values))
        elif values.dtype.kind == "f":
            feature = field(2, field(1, values.astype("<f4").tobytes()))
        else:
            feature = field(3, field(1, b"".join(_varint(int(value)) for value in values.flat)))
        entries += field(1, field(1, key.encode()) + field(2, feature))
    return field(1, entries)


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def write_tfrecord(path, payloads, compression=None):
    lengths = [struct.pack("<Q", len(payload)) for payload in payloads]
    data = b"".join(n + masked_crc(n) + p + masked_crc(p) for n, p in zip(lengths, payloads, strict=True))
    _prepared(path).write_bytes({None: bytes, "gzip": gzip.compress, "zlib": zlib.compress}[compression](data))
    return Path(path)


def agilex_steps(actions, state=None, cameras=None, instruction="fold the towel"):
    state = actions if state is None else state
    for step, action in enumerate(actions):
        tensors = {"action": action, "qpos": state[step], "qvel": -state[step], "base_action": action[:2] * 0}
        tensors |= {name: jpeg(frames[step], swapped=True) + b"\0" * step for name, frames in (cameras or {}).items()}
        features = {key: [tensor(value)] for key, value in tensors.items()}
        yield features | {
            "instruction": [instruction.encode()],
            "terminate_episode": np.array([step == len(actions) - 1]),
        }


def write_agilex(path, actions, state=None, cameras=None, instruction="fold the towel", compression=None):
    steps = agilex_steps(actions, state, cameras, instruction)
    return write_tfrecord(path, [example(step) for step in steps], compression)


def rlds_tensor(dtype, *shape, encoding="none"):
    return {"tensor": {"shape": {"dimensions": [str(n) for n in shape]}, "dtype": dtype, "encoding": encoding}}


def rlds_image(dtype="uint8", shape=(*SIZE, 3)):
    return {"image": {"shape": {"dimensions": [str(n) for n in shape]}, "dtype": dtype}}


def write_rlds(folder, features, splits):
    """`features` is by path below `steps/`, and `splits` maps a name to shards, each a list of episodes' values."""
    root = {"featuresDict": {"features": {}}}
    for path, leaf in features.items():
        *groups, name = path.split("/")
        node = root
        for group in groups:
            node = node["featuresDict"]["features"].setdefault(group, {"featuresDict": {"features": {}}})
        node["featuresDict"]["features"][name] = leaf
    tree = {"featuresDict": {"features": {"steps": {"sequence": {"feature": root, "length": "-1"}}}}}
    _prepared(folder / "features.json").write_text(json.dumps(tree))
    listed = [{"name": name, "shardLengths": [str(len(shard)) for shard in shards]} for name, shards in splits.items()]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "fileFormat": "tfrecord", "splits": listed}))
    for name, shards in splits.items():
        for number, shard in enumerate(shards):
            payloads = [example({f"steps/{key}": values for key, values in episode.items()}) for episode in shard]
            write_tfrecord(folder / f"toy-{name}.tfrecord-{number:05}-of-{len(shards):05}", payloads)
    return folder


RLDS_FEATURES = {
    "action": rlds_tensor("float32", 14),
    "observation/state": rlds_tensor("float32", 14),
    "observation/top": rlds_image(),
    "reward": rlds_tensor("float32"),
    "is_last": rlds_tensor("bool"),
    "is_terminal": rlds_tensor("bool"),
    "language_instruction": {"text": {}},
}


def rlds_episode(actions, state, frames, is_last=True, is_terminal=False):
    at_end = np.arange(len(actions)) == len(actions) - 1
    return {
        "action": actions,
        "observation/state": state,
        "observation/top": [png(frame) for frame in frames],
        "reward": np.arange(len(actions), dtype=np.float32),
        "is_last": at_end & is_last,
        "is_terminal": at_end & is_terminal,
        "language_instruction": [b"fold the towel"] * len(actions),
    }


def write_video(path, frames, fps=30, codec="libx264", gop=12):
    with av.open(str(_prepared(path)), "w") as container:
        stream = container.add_stream(codec, fps)
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt, stream.gop_size = "yuv420p", gop
        if codec == "libx264":
            stream.options = {"sc_threshold": "0", "b_strategy": "0", "bf": "2", "threads": "1"}
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return Path(path)
