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
from gymreel.episodes.storage.tfrecord import frame_record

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


def agilex(folder: Path) -> None:
    """Three 480×640 cameras at JPEG quality 95."""
    joints, frames = np.load(samples() / "teleop/insertion.npz"), zip(*map(footage, CAMERAS), strict=True)
    actions, states = joints["action"], joints["state"]
    for number in range(EPISODES):
        with (folder / f"episode_{number}.tfrecord").open("wb") as file:
            for step, images in enumerate(islice(frames, STEPS)):
                jpegs = [cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes() for image in images]
                row = number * 50 + step
                numbers = {"action": actions[row], "qpos": states[row], "qvel": states[row], "base_action": np.zeros(2)}
                example = agilex_example(numbers, dict(zip(CAMERAS, jpegs, strict=True)), "tidy up", step == STEPS - 1)
                file.write(frame_record(example))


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
