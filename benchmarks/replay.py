"""Replaying AgileX TFRecords, beside tf.data.

Each measurement runs in a process of its own, with an empty cache. Set-up is timed; imports are not.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import gymnasium
import numpy as np

import gymreel
import gymreel.envs.replay.token_env
from gymreel.frames.images import decode_image
from gymreel.support.process import usable_cores

from .harness import Comparison, best_of_five, in_new_process, rate, report, take_turns
from .recordings import CAMERAS, agilex, agilex_10000, agilex_tenfold, empty_cache, made, play

ENV, SMALL = "gymreel/BimanualReplay-v0", (224, 224)
Size = tuple[int, int] | None


def tf_parser(cameras: tuple[str, ...] = CAMERAS, size: Size = None) -> Callable[[Any], Any]:
    """From a record to a step, shrinking inside the DCT."""
    import tensorflow as tf

    spec = {key: tf.io.FixedLenFeature([], tf.string) for key in ("action", "qpos", "qvel", *cameras)}

    def parse(record: tf.Tensor) -> dict[str, tf.Tensor]:
        fields = tf.io.parse_single_example(record, spec)
        step = {key: tf.io.parse_tensor(fields[key], tf.float32) for key in ("action", "qpos", "qvel")}
        for camera in cameras:
            jpeg = tf.io.parse_tensor(fields[camera], tf.string)
            image = tf.io.decode_jpeg(jpeg, 3, ratio=2 if size else 1, dct_method="INTEGER_ACCURATE")
            if size:
                image = tf.cast(tf.image.resize(image, size) + 0.5, tf.uint8)
            step[camera] = tf.reverse(image, [2])
        return step

    return parse


def tf_data(folder: Path, cameras: tuple[str, ...] = CAMERAS, size: Size = None) -> Any:
    """The same steps from tf.data, with a parallel map and prefetch."""
    import tensorflow as tf

    records = tf.data.TFRecordDataset(sorted(map(str, folder.iterdir())), buffer_size=8 << 20)
    return records.map(tf_parser(cameras, size), num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def drain(steps: Any) -> int:
    return sum(1 for _ in steps.as_numpy_iterator())


def tf_first_pass(size: Size) -> float:
    drain(tf_data(made(agilex), ()).take(1))  # finishes TensorFlow's lazy imports
    return rate(lambda: drain(tf_data(made(agilex), size=size)))


def tf_without_cameras() -> float:
    drain(steps := tf_data(made(agilex), ()))
    return rate(lambda: drain(steps))


def first_pass(size: Size) -> float:
    return rate(lambda: play(gymnasium.make(ENV, dataset=made(agilex), image_size=size)))


def second_pass(options: dict[str, Any]) -> float:
    play(env := gymnasium.make(ENV, dataset=made(agilex), **options))
    return rate(lambda: play(env))


def decoding_alone(size: Size) -> float:
    """The ceiling: nothing but decoding, on every core, of JPEGs that are in memory already."""
    tracks = [episode.track(camera) for episode in gymreel.open_dataset(made(agilex)) for camera in CAMERAS]
    jpegs, cores = [jpeg for track in tracks for jpeg in track.fetch(track.places.tolist(), None)], usable_cores()

    def decode(share: int) -> int:
        return sum(decode_image(jpeg, size) is not None for jpeg in jpegs[share::cores])

    with ThreadPoolExecutor(cores) as pool:
        return rate(lambda: sum(pool.map(decode, range(cores))) // len(CAMERAS))


def measure(function: Callable[..., float], *arguments: Any) -> float:
    with empty_cache():
        return float(
            in_new_process(f"from benchmarks.replay import {function.__name__} as f; print(f(*{arguments!r}))")
        )


def check_pictures(folder: Path) -> None:
    """Both sides must give the same full frames, and ours must shrink them well."""
    episode, lowest = gymreel.open_dataset(folder)[0], np.inf
    for step, theirs in enumerate(tf_data(folder).take(len(episode)).as_numpy_iterator()):
        for camera in CAMERAS if step % 10 == 0 else ():
            np.testing.assert_array_equal(episode.frames(camera)[step], theirs[camera])
            exact = cv2.resize(theirs[camera], SMALL, interpolation=cv2.INTER_AREA)
            lowest = min(lowest, cv2.PSNR(episode.frames(camera, SMALL)[step], exact))
    print(f"Full frames equal TensorFlow's. Lowest PSNR at 224×224: {lowest:.1f} dB (target 38)")


def compare() -> list[Comparison]:
    contenders = {
        "full": (first_pass, None),
        "alone full": (decoding_alone, None),
        "small": (first_pass, SMALL),
        "alone small": (decoding_alone, SMALL),
        "numbers": (second_pass, {"cameras": []}),
        "tf numbers": (tf_without_cameras,),
        "cached": (second_pass, {"image_size": SMALL, "cache_mb": 600}),
    }
    speeds = take_turns({name: partial(measure, *call) for name, call in contenders.items()}, rounds=3)
    for name, size in {"tf full": None, "tf small": SMALL}.items():
        speeds[name] = best_of_five(partial(measure, tf_first_pass, size))
    return [
        Comparison("TFRecord replay, full frames", "tf.data", speeds["full"], speeds["tf full"], 2.2),
        Comparison("TFRecord replay, 224×224", "tf.data", speeds["small"], speeds["tf small"], 2.2),
        Comparison("TFRecord replay, first pass", "decoding alone", speeds["full"], speeds["alone full"], 0.9),
        Comparison(
            "TFRecord replay, first pass, 224×224", "decoding alone", speeds["small"], speeds["alone small"], 0.9
        ),
        Comparison("TFRecord replay, no cameras", "tf.data", speeds["numbers"], speeds["tf numbers"], 3),
        Comparison("TFRecord replay, 224×224, cached", "tf.data", speeds["cached"], speeds["tf small"], 10),
    ]


def scale() -> None:
    """Start-up, memory, and many episodes, each in a process of its own."""
    timed = "import time; {}; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
    seconds = sorted(float(in_new_process(timed.format("pass", "import gymreel"))) for _ in range(5))[2]
    print(f"import gymreel: {seconds:.2f} s (target 0.3)")
    with empty_cache():
        opening = timed.format("import gymreel", f"gymreel.open_dataset({str(made(agilex_10000))!r})")
        first, second = (float(in_new_process(opening)) for _ in range(2))
        print(f"Opening 10,000 episodes: {first:.1f} s, and {second:.2f} s the second time (target 1)")
        for write in (agilex, agilex_tenfold, agilex_10000):
            start = time.perf_counter()
            steps, peak = in_new_process(
                "import gymnasium; from benchmarks.recordings import play\n"
                f"steps = play(gymnasium.make({ENV!r}, dataset={str(made(write))!r}))\n"
                "print(steps, open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
            ).split()
            seconds = time.perf_counter() - start
            print(f"{write.__name__}: {steps} steps in {seconds:.1f} s, at most {int(peak) / 1024:.0f} MB (target 300)")


def main() -> None:
    check_pictures(made(agilex))
    report("replay", compare())
    scale()


if __name__ == "__main__":
    main()
