"""LeRobot and RLDS, beside lerobot's own reader and tensorflow_datasets.

Each contender runs in a process of its own, since torch and TensorFlow do not share one well.
"""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .harness import Comparison, measure, race, rate, report, samples

PASSES = 4


def gymreel_env(folder: str) -> Any:
    import gymnasium

    return gymnasium.make("gymreel:gymreel/BimanualReplay-v0", dataset=folder, shuffle=False)


def gymreel_in_order(folder: str) -> float:
    from .recordings import play

    env = gymreel_env(folder)
    play(env)
    return rate(lambda: sum(play(env) for _ in range(PASSES)))


def lerobot_dataset(folder: str) -> Any:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset("local/sample", root=folder, video_backend="torchcodec", return_uint8=True)


def lerobot_in_order(folder: str) -> float:
    dataset = lerobot_dataset(folder)
    return _after_a_pass(lambda: (dataset[step] for step in range(len(dataset))))


def tfds_steps(folder: str) -> Any:
    import tensorflow as tf
    import tensorflow_datasets as tfds

    episodes = tfds.builder_from_directory(next(Path(folder).glob("*/*/"))).as_dataset(split="train")
    steps = episodes.interleave(lambda episode: episode["steps"], num_parallel_calls=tf.data.AUTOTUNE)
    return steps.prefetch(tf.data.AUTOTUNE)


def tfds_in_order(folder: str) -> float:
    return _after_a_pass(tfds_steps(folder).as_numpy_iterator)


def _after_a_pass(steps: Callable[[], Iterable[Any]]) -> float:
    sum(1 for _ in steps())
    return rate(lambda: sum(1 for _ in range(PASSES) for _ in steps()))


# Each gives the time at which it had its first frames.
def gymreel_start(folder: str) -> float:
    gymreel_env(folder).reset()
    return time.time()


def lerobot_start(folder: str) -> float:
    lerobot_dataset(folder)[0]
    return time.time()


def tfds_start(folder: str) -> float:
    next(tfds_steps(folder).as_numpy_iterator())
    return time.time()


def starts_a_second(start: Callable[[str], float], folder: Path) -> float:
    before = time.time()
    return 1 / (measure((start, folder))[0] - before)


def main() -> None:
    from .recordings import lerobot_long_gop, made

    av1, rlds = samples() / "lerobot-v30", samples() / "rlds-bridge"
    videos = {"LeRobot replay, AV1": av1, "LeRobot replay, long-GOP H.264": made(lerobot_long_gop)}
    ours = videos | {"RLDS replay": rlds, "Zarr": samples() / "zarr-pusht"}
    rivals = dict.fromkeys(videos, ("lerobot", 2.2)) | {"RLDS replay": ("tensorflow_datasets", 2)}
    speeds = race(
        {work: (gymreel_in_order, folder) for work, folder in ours.items()},
        {(work, "lerobot"): (lerobot_in_order, folder) for work, folder in videos.items()},
        {("RLDS replay", "tensorflow_datasets"): (tfds_in_order, rlds)},
    )
    rows = [Comparison(work, rival, speeds[work], speeds[work, rival], goal) for work, (rival, goal) in rivals.items()]
    starts = [("LeRobot", av1, "lerobot", lerobot_start), ("RLDS", rlds, "tensorflow_datasets", tfds_start)]
    for name, folder, rival, start in starts:
        both = starts_a_second(gymreel_start, folder), starts_a_second(start, folder)
        rows.append(Comparison(f"{name}, process start to first frame", rival, *both, 10, "starts/s"))
    report("formats", rows)
    print(f"Zarr replay, 96×96 frames: {speeds['Zarr']:,.0f} steps/s")


if __name__ == "__main__":
    main()
