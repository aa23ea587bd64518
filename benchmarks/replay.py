"""Replaying AgileX TFRecords, beside tf.data.

A first pass runs in a process of its own, with an empty cache. Its set-up is timed; imports are not.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import gymnasium
import numpy as np

import gymreel
import gymreel.envs.replay.token_env
from gymreel.frames.images import decode_image
from gymreel.support.process import usable_cores

from .harness import Comparison, best_of_ten, in_new_process, race, rate, report, sustained_rate
from .recordings import CAMERAS, agilex, agilex_10000, agilex_tenfold, empty_cache, jpeg_sets, made, play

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


def tf_data(folder: Path | str, cameras: tuple[str, ...] = CAMERAS, size: Size = None) -> Any:
    """The same steps from tf.data, with a parallel map and prefetch."""
    import tensorflow as tf

    records = tf.data.TFRecordDataset(sorted(map(str, Path(folder).iterdir())), buffer_size=8 << 20)
    return records.map(tf_parser(cameras, size), num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def drain(steps: Any) -> int:
    return sum(1 for _ in steps.as_numpy_iterator())


def tf_pass(folder: str, size: Size = None) -> float:
    drain(tf_data(folder, ()).take(1))  # finishes TensorFlow's lazy imports
    return rate(lambda: drain(tf_data(folder, size=size)))


def tf_without_cameras() -> float:
    drain(steps := tf_data(made(agilex), ()))
    return rate(lambda: drain(steps))


def first_pass(size: Size) -> float:
    return rate(lambda: play(gymnasium.make(ENV, dataset=made(agilex), image_size=size)))


def later_passes(folder: str, options: dict[str, Any]) -> float:
    """Without the scan, which only a recording's first opening needs."""
    env = gymnasium.make(ENV, dataset=folder, **options)
    if options.get("cache_mb"):
        play(env)
    return sustained_rate(lambda: play(env))


def decoding_alone(folder: str, size: Size = None) -> float:
    """The ceiling: nothing but decoding, on every core, of JPEGs that are in memory already."""
    tracks = [episode.track(camera) for episode in gymreel.open_dataset(folder) for camera in CAMERAS]
    jpegs, cores = [jpeg for track in tracks for jpeg in track.fetch(track.places.tolist(), None)], usable_cores()

    def decode(share: int) -> int:
        return sum(decode_image(jpeg, size) is not None for jpeg in jpegs[share::cores])

    with ThreadPoolExecutor(cores) as pool:
        return sustained_rate(lambda: sum(pool.map(decode, range(cores))) // len(CAMERAS))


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
    sets = jpeg_sets()
    large = sets[480]
    speeds = race(
        {"full": (first_pass, None)},
        {"small": (first_pass, SMALL)},
        {side: (later_passes, folder, {}) for side, folder in sets.items()}
        | {"numbers": (later_passes, large, {"cameras": []})}
        | {"cached": (later_passes, large, {"image_size": SMALL, "cache_mb": 600})},
        {("alone", side): (decoding_alone, folder) for side, folder in sets.items()}
        | {"alone small": (decoding_alone, large, SMALL)},
    )
    theirs = best_of_ten(
        {side: (tf_pass, folder) for side, folder in sets.items()}
        | {"small": (tf_pass, large, SMALL), "numbers": (tf_without_cameras,)}
    )
    rows = [
        Comparison("TFRecord replay, full frames", "tf.data", speeds["full"], theirs[480], 2.2),
        Comparison("TFRecord replay, 224×224", "tf.data", speeds["small"], theirs["small"], 2.2),
        Comparison("TFRecord replay, first pass", "decoding alone", speeds["full"], speeds["alone", 480], 0.9),
        Comparison(
            "TFRecord replay, first pass, 224×224", "decoding alone", speeds["small"], speeds["alone small"], 0.9
        ),
        Comparison("TFRecord replay, no cameras", "tf.data", speeds["numbers"], theirs["numbers"], 3),
        Comparison("TFRecord replay, 224×224, cached", "tf.data", speeds["cached"], theirs["small"], 10),
    ]
    for side in sets:
        work = f"TFRecord replay, indexed, JPEGs of {side} pixels"
        rows.append(Comparison(work, "decoding alone", speeds[side], speeds["alone", side], 0.9))
        rows.append(Comparison(work, "tf.data", speeds[side], theirs[side]))
    return rows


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
