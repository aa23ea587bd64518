"""Recordings for the benchmarks, made once from the sample footage."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import av
import cv2
import gymnasium
import numpy as np

from gymreel.envs.replay.demo import agilex_example
from gymreel.episodes.containers.tfrecord import frame_record
from gymreel.frames.resize import resize

from .harness import RESULTS, samples

CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
EPISODES, STEPS = 5, 255


def made(write: Callable[[Path], None]) -> Path:
    """The folder that `write` fills, kept for later runs."""
    folder = RESULTS / "data" / write.__name__
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        draft.rename(folder)
    return folder


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, XDG_CACHE_HOME=folder):
        yield


def play(env: gymnasium.Env) -> int:
    """Step through every episode once with the recorded tokens, and count the steps."""
    steps = 0
    for _ in env.unwrapped.dataset.ids:
        _, info = env.reset()
        is_over = False
        while not is_over:
            _, _, terminated, truncated, info = env.step(info["recorded_tokens"])
            steps, is_over = steps + 1, terminated or truncated
    return steps


def footage(camera: str) -> Iterator[np.ndarray]:
    with av.open(str(samples() / f"footage/episode_001/{camera}.mp4")) as video:
        yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))


def agilex(folder: Path, side: int | None = None) -> None:
    """Three cameras at JPEG quality 95, of 480×640 pixels or squares of this side."""
    joints, frames = np.load(samples() / "teleop/insertion.npz"), zip(*map(footage, CAMERAS), strict=True)
    actions, states = joints["action"], joints["state"]
    for number in range(EPISODES):
        with (folder / f"episode_{number}.tfrecord").open("wb") as file:
            for step, images in enumerate(islice(frames, STEPS)):
                sized = (resize(image, (side, side) if side else None) for image in images)
                jpegs = [cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes() for image in sized]
                row = number * 50 + step
                numbers = {"action": actions[row], "qpos": states[row], "qvel": states[row], "base_action": np.zeros(2)}
                example = agilex_example(numbers, dict(zip(CAMERAS, jpegs, strict=True)), "tidy up", step == STEPS - 1)
                file.write(frame_record(example))


def agilex_64(folder: Path) -> None:
    agilex(folder, 64)


def agilex_256(folder: Path) -> None:
    agilex(folder, 256)


def jpeg_sets() -> dict[int, Path]:
    """By the height of their frames."""
    return {64: made(agilex_64), 256: made(agilex_256), 480: made(agilex)}


def agilex_tenfold(folder: Path) -> None:
    for number in range(10 * EPISODES):
        (folder / f"episode_{number}.tfrecord").symlink_to(made(agilex) / f"episode_{number % EPISODES}.tfrecord")


def agilex_10000(folder: Path) -> None:
    """Many episodes of two steps, in a hundred task folders."""
    numbers = dict.fromkeys(("action", "qpos", "qvel"), np.arange(14.0)) | {"base_action": np.zeros(2)}
    jpegs = dict.fromkeys(CAMERAS, cv2.imencode(".jpg", np.zeros((16, 16, 3), np.uint8))[1].tobytes())
    content = b"".join(frame_record(agilex_example(numbers, jpegs, "tidy up", is_last)) for is_last in (False, True))
    for number in range(10_000):
        (folder / f"task_{number % 100}").mkdir(exist_ok=True)
        (folder / f"task_{number % 100}/episode_{number}.tfrecord").write_bytes(content)


def lerobot_long_gop(folder: Path) -> None:
    """The v3.0 sample, with the footage in H.264 and a keyframe every 250 frames."""
    shutil.copytree(samples() / "lerobot-v30", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    info = json.loads((folder / "meta/info.json").read_text())
    for camera in CAMERAS:
        info["features"][f"observation.images.{camera}"]["info"] |= {"video.codec": "h264", "video.g": 250}
        with av.open(str(next(folder.glob(f"videos/*.{camera}/*/*.mp4"))), "w") as video:
            stream = video.add_stream("libx264", info["fps"], options={"g": "250", "sc_threshold": "0"})
            stream.codec_context.height, stream.codec_context.width = 480, 640
            for image in islice(footage(camera), 300, 300 + info["total_frames"]):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            video.mux(stream.encode())
    (folder / "meta/info.json").write_text(json.dumps(info))


def _write_with_lerobot(folder: Path, **encoding: object) -> None:
    """1,215 steps of the footage in 15 episodes, through lerobot's own writer."""
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    joints, frames = np.load(samples() / "teleop/insertion.npz"), zip(*map(footage, CAMERAS), strict=True)
    numbers = {"action": joints["action"], "observation.state": joints["state"]}
    keys = [f"observation.images.{camera}" for camera in CAMERAS]
    features = {
        key: {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]} for key in keys
    }
    features |= {key: {"dtype": "float32", "shape": (14,), "names": None} for key in numbers}
    folder.rmdir()
    options = {"rgb_encoder": RGBEncoderConfig(**encoding), "streaming_encoding": True, "encoder_drop_on_full": False}
    dataset = LeRobotDataset.create("local/footage", 30, features, folder, **options)
    for number in range(15):
        for row, images in enumerate(islice(frames, 81), 20 * number):
            step = {key: values[row].astype(np.float32) for key, values in numbers.items()}
            dataset.add_frame({**step, **dict(zip(keys, images, strict=True)), "task": "tidy up"})
        dataset.save_episode()
    dataset.finalize()


def lerobot_av1(folder: Path) -> None:
    """lerobot's defaults: AV1 with a keyframe every 2 frames."""
    _write_with_lerobot(folder)


def lerobot_av1_tenfold(folder: Path) -> None:
    """Ten copies of those episodes, whose frames fit in no pool."""
    from gymreel import open_dataset
    from gymreel.episodes import export_lerobot

    dataset = open_dataset(made(lerobot_av1))
    export_lerobot(dataset.select(list(range(len(dataset))) * 10), folder)


def lerobot_av1_1000(folder: Path) -> None:
    """1,000 of those episodes."""
    from gymreel import open_dataset
    from gymreel.episodes import export_lerobot

    dataset = open_dataset(made(lerobot_av1))
    export_lerobot(dataset.select([number % len(dataset) for number in range(1000)]), folder)


def lerobot_h264(folder: Path) -> None:
    """H.264 with a keyframe only where an episode starts."""
    _write_with_lerobot(folder, vcodec="h264", g=250, crf=23)


def lance_av1(folder: Path) -> None:
    _convert_to_lance(made(lerobot_av1), folder)


def lance_h264(folder: Path) -> None:
    _convert_to_lance(made(lerobot_h264), folder)


def _convert_to_lance(source: Path, folder: Path) -> None:
    from lerobot_lancedb.convert import convert

    folder.rmdir()
    convert(folder, root=source)


def lerobot_six_million(folder: Path) -> None:
    """20,000 episodes of 300 steps, with 14 joints and no camera."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    files, episodes, steps, random = 20, 1000, 300, np.random.default_rng(0)
    for name in ("data/chunk-000", "meta/episodes/chunk-000"):
        (folder / name).mkdir(parents=True)
    for file in range(files):
        joints = random.standard_normal((2, episodes * steps * 14), np.float32)
        action, state = (pa.FixedSizeListArray.from_arrays(values, 14) for values in joints)
        numbers = np.arange(file * episodes, (file + 1) * episodes).repeat(steps)
        table = pa.table({"action": action, "observation.state": state, "episode_index": numbers})
        pq.write_table(
            table, folder / f"data/chunk-000/file-{file:03}.parquet", compression="none", use_dictionary=False
        )
    listed = [
        {
            "episode_index": n,
            "tasks": ["tidy up"],
            "length": steps,
            "data/chunk_index": 0,
            "data/file_index": n // episodes,
        }
        for n in range(files * episodes)
    ]
    pq.write_table(pa.Table.from_pylist(listed), folder / "meta/episodes/chunk-000/file-000.parquet")
    features = {name: {"dtype": "float32", "shape": [14]} for name in ("action", "observation.state")}
    path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    info = {"codebase_version": "v3.0", "fps": 30, "features": features, "data_path": path}
    (folder / "meta/info.json").write_text(json.dumps(info))
