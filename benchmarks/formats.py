"""LeRobot and RLDS, beside lerobot's own reader and tensorflow_datasets.

Each measurement runs in a process of its own, since torch and TensorFlow do not share one well.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from .harness import Comparison, in_new_process, rate, report, samples, take_turns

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


def measure(function: Callable[[str], float], folder: Path) -> float:
    from .recordings import empty_cache

    code = f"from benchmarks.formats import {function.__name__} as f; print(f({str(folder)!r}))"
    with empty_cache():
        start = time.time()
        output = in_new_process(code)
    result = float(output.split()[-1])
    return 1 / (result - start) if function.__name__.endswith("_start") else result


def main() -> None:
    from .recordings import lerobot_long_gop, made

    av1, h264, rlds = samples() / "lerobot-v30", made(lerobot_long_gop), samples() / "rlds-bridge"
    races = [
        ("LeRobot replay, AV1", av1, gymreel_in_order, {"lerobot": lerobot_in_order}, 2.2),
        ("LeRobot replay, long-GOP H.264", h264, gymreel_in_order, {"lerobot": lerobot_in_order}, 2.2),
        ("RLDS replay", rlds, gymreel_in_order, {"tensorflow_datasets": tfds_in_order}, 2),
        ("LeRobot, process start to first frame", av1, gymreel_start, {"lerobot": lerobot_start}, 10),
        ("RLDS, process start to first frame", rlds, gymreel_start, {"tensorflow_datasets": tfds_start}, 10),
    ]
    rows = []
    for work, folder, ours, rivals, target in races:
        contenders = {
            name: partial(measure, function, folder) for name, function in {"gymreel": ours, **rivals}.items()
        }
        speeds = take_turns(contenders, rounds=1 if ours is gymreel_start else 3)
        unit = "starts/s" if ours is gymreel_start else "steps/s"
        rows += [Comparison(work, name, speeds["gymreel"], speeds[name], target, unit) for name in rivals]
    report("formats", rows)
    print(f"Zarr replay, 96×96 frames: {measure(gymreel_in_order, samples() / 'zarr-pusht'):,.0f} steps/s")


if __name__ == "__main__":
    main()
