"""ROS bags: the first opening beside a plain rosbags loop, batches beside the same JPEGs in TFRecords, and memory.

The bags have three 480×640 cameras at 30 Hz, a leader at 50 Hz and a follower at 200 Hz, with jitter, dropped and late
messages, and joints in changing order. Imports are not timed.
"""

import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

import gymreel

from .harness import Comparison, in_new_process, rate, report, samples, take_turns
from .recordings import CAMERAS, EPISODES, STEPS, agilex, empty_cache, footage, made

KEYS: dict[str, Any] = {"action_key": "/leader/joint_states", "state_key": "/follower/joint_states"}
JOINTS = [f"{side}_{joint}" for side in ("left", "right") for joint in (*(f"joint_{n}" for n in range(6)), "gripper")]


def jpegs() -> Iterator[list[np.ndarray]]:
    """Those that the TFRecords hold."""
    for images in zip(*map(footage, CAMERAS), strict=True):
        yield [cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1] for image in images]


def write_bag(path: Path, storage: str, frames: list[list[np.ndarray]], seed: int = 0) -> None:
    chance, teleop, is_ros1 = (
        np.random.default_rng(seed),
        np.load(samples() / "teleop/insertion.npz"),
        storage == "ros1",
    )
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    columns = {KEYS["action_key"]: teleop["action"], KEYS["state_key"]: teleop["state"]}
    rates = dict(zip(columns, (50, 200), strict=True)) | {f"/{camera}/image_raw/compressed": 30 for camera in CAMERAS}
    events = []
    for topic, hz in rates.items():
        for number in np.flatnonzero(chance.random(len(frames) * hz // 30) > 0.01).tolist():
            stamp = 1_700_000_000 * 10**9 + number * 10**9 // hz + int(chance.normal(0, 500_000))
            events.append((stamp + int(chance.choice([2e6, 6e7], p=[0.98, 0.02])), stamp, topic, number))
    if is_ros1:
        writer: Any = rosbag1.Writer(path.with_suffix(".bag"))
    else:
        plugin = rosbag2.StoragePlugin.SQLITE3 if storage == "sqlite" else rosbag2.StoragePlugin.MCAP
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if storage == "mcap_zstd":
            writer.set_compression(rosbag2.CompressionMode.STORAGE, rosbag2.CompressionFormat.ZSTD)
    with writer:
        kinds = {topic: f"sensor_msgs/msg/{'JointState' if topic in columns else 'CompressedImage'}" for topic in rates}
        connections = {topic: writer.add_connection(topic, kind, typestore=store) for topic, kind in kinds.items()}
        for received, stamp, topic, number in sorted(events):
            at = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
            header = store.types["std_msgs/msg/Header"](*[number] * is_ros1, at, "base")
            if topic in columns:
                order = chance.permutation(len(JOINTS))
                row = columns[topic][number * 50 // rates[topic] % len(columns[topic]), order].astype(float)
                fields: list[Any] = [[JOINTS[joint] for joint in order], row, 0 * row, 0 * row]
            else:
                fields = ["rgb8; jpeg compressed bgr8", frames[number][CAMERAS.index(topic.split("/")[1])]]
            serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
            writer.write(
                connections[topic], received, serialize(store.types[kinds[topic]](header, *fields), kinds[topic])
            )


def bags(storage: str, episodes: int = EPISODES, steps: int = STEPS) -> Path:
    def write(folder: Path) -> None:
        frames = cycle(jpegs())
        for number in range(episodes):
            write_bag(folder / f"episode_{number}", storage, list(islice(frames, steps)), number)

    write.__name__ = f"bags_{storage}_{episodes}_of_{steps}"
    return made(write)


def first_opening(folder: Path) -> float:
    """Seconds of recording a second."""
    with empty_cache():
        start = time.perf_counter()
        gymreel.open_dataset(folder, **KEYS)
        return EPISODES * STEPS / 30 / (time.perf_counter() - start)


def plain_loop(folder: Path) -> float:
    start = time.perf_counter()
    for path in sorted(folder.iterdir()):
        with AnyReader([path]) as reader:
            for connection, _, data in reader.messages():
                reader.deserialize(data, connection.msgtype)
    return EPISODES * STEPS / 30 / (time.perf_counter() - start)


def batches(folder: Path, **keys: Any) -> float:
    dataset = gymreel.open_dataset(folder, **keys)
    loader = gymreel.batches(dataset, gymreel.fit_io(dataset, image_size=(224, 224), horizon=16), 64)
    return rate(lambda: sum(len(batch.step) for batch in loader))


def peak_mb(folder: Path) -> float:
    """Of a process that opens a bag for the first time, and reads every tenth frame of a camera."""
    code = f"""
import re, gymreel
for frame in gymreel.open_dataset({str(folder)!r}, **{KEYS})[0].frames({CAMERAS[0]!r})[::10]: pass
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    with empty_cache():
        return int(in_new_process(code)) / 1024


def main() -> None:
    storages = {"ROS 1": "ros1", "MCAP": "mcap", "MCAP with Zstandard": "mcap_zstd", "SQLite": "sqlite"}
    folders, rows = {name: bags(storage) for name, storage in storages.items()}, []
    for name, folder in folders.items():
        speeds = take_turns({"ours": partial(first_opening, folder), "theirs": partial(plain_loop, folder)})
        rows.append(Comparison(f"first opening, {name}", "a rosbags loop", *speeds.values(), 2, "s/s"))
    contenders = {name: partial(batches, folder, **KEYS) for name, folder in folders.items()}
    speeds = take_turns(contenders | {"TFRecords": partial(batches, made(agilex))}, rounds=3)
    for name in folders:
        ours, theirs = speeds[name], speeds["TFRecords"]
        rows.append(Comparison(f"batches, {name}", "gymreel on TFRecords", ours, theirs, 0.8, "samples/s"))
    short, long = (peak_mb(bags("mcap", 1, steps)) for steps in (500, 5000))
    report("bags", rows)
    print(f"\nPeak memory: {short:.0f} MB for a bag of 500 steps, and {long:.0f} MB for one of 5,000.")


if __name__ == "__main__":
    main()
