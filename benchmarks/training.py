"""Shuffled training batches, beside lerobot, its streaming dataset, lerobot on Lance, tf.data and tensorflow_datasets.

Each contender runs in a process of its own. Imports are not timed. Opening and the start of workers are timed only in
a cold epoch, for which gymreel and the streaming dataset begin with empty caches.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from .harness import Comparison, best_of_ten, measure, race, rate, report, samples, sustained_rate

BATCH_SIZE, HORIZON, SIZE, FPS, MEMORY = 64, 16, (224, 224), 30, 1024 << 20
RIVAL_BATCHES = 8  # a rival's speed is the same all through an epoch
RLDS_EPOCHS = 20
SPY_RATE, SPY_SECONDS = 500, 3


def our_loader(folder: str, history: int | None = None, size: Any = SIZE, **options: Any) -> Any:
    import gymreel

    dataset = gymreel.open_dataset(folder)
    for camera in dataset.cameras:
        dataset[0].frames(camera, SIZE)[0]  # finishes the lazy imports
    io = gymreel.fit_io(dataset, image_size=size, history=history, horizon=HORIZON)
    return gymreel.batches(dataset, io, BATCH_SIZE, **options)


def speed_of(batches: Iterable[Any]) -> float:
    return rate(lambda: sum(len(batch.step) for batch in batches))


def ours(folder: str, history: int | None = None, memory_mb: int = 1024, size: Any = SIZE) -> float:
    return speed_of(our_loader(folder, history, size, memory_mb=memory_mb))


def cold_epoch(episodes_of_batches: Iterable[list[int]]) -> tuple[float, float]:
    """Samples a second, and how many different episodes a full batch has."""
    start = time.perf_counter()
    batches = list(episodes_of_batches)
    speed = sum(map(len, batches)) / (time.perf_counter() - start)
    return speed, statistics.mean(len(set(batch)) for batch in batches if len(batch) == BATCH_SIZE)


def ours_cold(folder: str) -> tuple[float, float]:
    """One epoch, from `open_dataset` on."""
    import gymreel

    for module in ("cv2", "pyarrow.parquet", "gymreel.frames.video_reader", "gymreel.samples.loader.loader"):
        import_module(module)

    def epoch() -> Iterable[list[int]]:
        dataset = gymreel.open_dataset(folder)
        io = gymreel.fit_io(dataset, image_size=SIZE, horizon=HORIZON)
        yield from (batch.episode.tolist() for batch in gymreel.batches(dataset, io, BATCH_SIZE))

    return cold_epoch(epoch())


def ours_warm(folder: str, size: Any) -> float:
    """Epochs after the first, in one loop."""
    loader = our_loader(folder, size=size, epochs=None)
    batches, an_epoch = iter(loader), len(our_loader(folder, size=size))
    speed_of(islice(batches, an_epoch))
    return sustained_rate(lambda: sum(len(batch.step) for batch in islice(batches, an_epoch)), 2)


def ours_cached(folder: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        loader = our_loader(folder, cache=cache)
        return sorted(speed_of(loader) for _ in range(4))[2]  # the median of the three later epochs


def ours_on_rlds(folder: str) -> float:
    return speed_of(our_loader(folder, size=None, epochs=RLDS_EPOCHS))


def ours_without_cameras(folder: str) -> float:
    return speed_of(islice(our_loader(folder), 2_000_000 // BATCH_SIZE))


def lerobot(folder: str, history: int | None = None) -> float:
    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from torchvision.transforms import v2

    info = json.loads(Path(folder, "meta/info.json").read_text())
    seen = [name for name in info["features"] if name.startswith("observation.")] if history else []
    offsets = {name: [step / FPS for step in range(1 - (history or 1), 1)] for name in seen}
    offsets["action"] = [step / FPS for step in range(HORIZON)]
    options = {"root": folder, "delta_timestamps": offsets, "image_transforms": v2.Resize(SIZE), "return_uint8": True}
    if info.get("storage_format") == "lance":
        from lerobot_lancedb import LanceDBDataset, lance_mp_context

        dataset, context = LanceDBDataset(**options), lance_mp_context()
    else:
        dataset, context = LeRobotDataset("local/footage", video_backend="torchcodec", **options), None
    order, sampler = torch.randperm(len(dataset)).tolist(), [[0], [1]]
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": context}
    loader = torch.utils.data.DataLoader(dataset, batch_sampler=sampler, **workers)
    list(loader)  # starts the workers
    batches = RIVAL_BATCHES if folder.endswith("av1") else RIVAL_BATCHES // 2
    sampler[:] = [order[start * BATCH_SIZE :][:BATCH_SIZE] for start in range(batches)]
    return rate(lambda: sum(len(batch["action"]) for batch in loader))


def lerobot_streaming(folder: str, workers: int) -> tuple[float, float]:
    """One epoch with its default shuffle, from the opening on."""
    import torch
    from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset
    from torchcodec.decoders import VideoDecoder
    from torchvision.transforms import v2

    VideoDecoder(next(Path(folder).rglob("*.mp4")))  # without FFmpeg's libraries, lerobot would fall back on PyAV
    offsets = {"action": [step / FPS for step in range(HORIZON)]}
    options = {"root": folder, "delta_timestamps": offsets, "image_transforms": v2.Resize(SIZE), "return_uint8": True}

    def epoch() -> Iterable[list[int]]:
        dataset = StreamingLeRobotDataset("local/footage", video_backend="torchcodec", **options)
        loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=workers)
        yield from (batch["episode_index"].tolist() for batch in loader)

    return cold_epoch(epoch())


def tf_data(folder: str, size: Any) -> float:
    """Records are shuffled while they are still encoded, so that the buffer holds as many as it can."""
    import tensorflow as tf

    from .replay import tf_parser

    files = sorted(map(str, Path(folder).iterdir()))
    records = tf.data.TFRecordDataset(files, buffer_size=8 << 20, num_parallel_reads=len(files))
    shuffled = records.shuffle(MEMORY // len(next(records.as_numpy_iterator())))
    steps = shuffled.map(tf_parser(size=size), tf.data.AUTOTUNE, deterministic=False)
    return _tf_speed(steps)


def tfds(folder: str) -> float:
    import tensorflow as tf
    import tensorflow_datasets

    builder = tensorflow_datasets.builder_from_directory(next(Path(folder).glob("*/*/")))
    episodes = builder.as_dataset(split="train", shuffle_files=True).repeat(RLDS_EPOCHS)
    steps = episodes.interleave(lambda episode: episode["steps"], num_parallel_calls=tf.data.AUTOTUNE)
    return _tf_speed(steps.shuffle(250))  # an epoch's steps


def _tf_speed(steps: Any) -> float:
    batches = steps.batch(BATCH_SIZE).prefetch(-1)  # tf.data.AUTOTUNE
    next(batches.as_numpy_iterator())
    return rate(lambda: sum(len(batch["action"]) for batch in batches.as_numpy_iterator()))


def against_streaming(work: str, folder: Path, choices: set[int], rounds: int) -> tuple[Comparison, int]:
    """The race with the number of workers among `choices` that suits the rival best, and that number."""
    calls = [(ours_cold, folder), *((lerobot_streaming, folder, workers) for workers in choices)]
    turns = [[measure(call)[0] for call in calls] for _ in range(rounds)]
    (speed, mixed), *rivals = (statistics.median_low(runs) for runs in zip(*turns, strict=True))
    (theirs, they_mix), workers = max(zip(rivals, choices, strict=True))
    rival = f"lerobot streaming ({they_mix:.0f} episodes in a batch, to our {mixed:.0f})"
    return Comparison(work, rival, speed, theirs, 2, "samples/s"), workers


def against_lerobot() -> list[Comparison]:
    from gymreel.support.process import usable_cores

    from .recordings import lance_av1, lance_h264, lerobot_av1, lerobot_av1_tenfold, lerobot_h264, made

    av1, h264 = made(lerobot_av1), made(lerobot_h264)
    cold, workers = against_streaming("Batches, AV1", av1, {usable_cores(), 4}, 3)  # 4 is its trainer's default
    tenfold, _ = against_streaming("Batches, AV1, ten times the size", made(lerobot_av1_tenfold), {workers}, 1)
    history, few_keyframes, small_pool, tight, tight_history, cached = measure(
        *((ours, *call) for call in [(av1, 2), (h264,), (h264, None, 400), (av1, None, 200), (av1, 2, 200)]),
        (ours_cached, av1),
    )
    rows = [
        cold,
        tenfold,
        Comparison("Batches, AV1, later epochs cached", "lerobot streaming", cached, cold.theirs, 20, "samples/s"),
        Comparison("Batches, AV1, history of 2 in 200 MB", "no history", tight_history, tight, 0.9, "samples/s"),
    ]
    for rival, (short, long) in {
        "lerobot": (av1, h264),
        "lerobot on Lance": (made(lance_av1), made(lance_h264)),
    }.items():
        plain, with_history, on_h264 = measure((lerobot, short), (lerobot, short, 2), (lerobot, long))
        rows += [
            Comparison("Batches, AV1", rival, cold.ours, plain, 2, "samples/s"),
            Comparison("Batches, AV1, history of 2", rival, history, with_history, 3.5, "samples/s"),
            Comparison("Batches, H.264 with few keyframes", rival, few_keyframes, on_h264, 5, "samples/s"),
            Comparison("Batches, that H.264 in 400 MB", rival, small_pool, on_h264, 1, "samples/s"),
            Comparison("Batches, AV1, later epochs cached", rival, cached, plain, 20, "samples/s"),
        ]
    return sorted(rows, key=lambda row: row.work)


def against_tensorflow() -> list[Comparison]:
    from .recordings import jpeg_sets
    from .replay import decoding_alone

    sets = {side: (folder, SIZE if side == 480 else None) for side, folder in jpeg_sets().items()}
    rlds = samples() / "rlds-bridge"
    speeds = race(
        {"first": (ours, sets[480][0]), "rlds": (ours_on_rlds, rlds)},
        {side: (ours_warm, *call) for side, call in sets.items()},
        {("alone", side): (decoding_alone, *call) for side, call in sets.items()},
    )
    theirs = best_of_ten({side: (tf_data, *call) for side, call in sets.items()} | {"rlds": (tfds, rlds)})
    rows = [
        Comparison("Batches, AgileX TFRecords", "tf.data", speeds["first"], theirs[480], 2, "samples/s"),
        Comparison("Batches, RLDS", "tensorflow_datasets", speeds["rlds"], theirs["rlds"], 1, "samples/s"),
    ]
    for side in sets:
        work = f"Batches, later epochs, JPEGs of {side} pixels"
        rows.append(Comparison(work, "decoding alone", speeds[side], speeds["alone", side], 0.9, "samples/s"))
        rows.append(Comparison(work, "tf.data", speeds[side], theirs[side], 1, "samples/s"))
    return rows


def gil_share(folder: str, size: Any, is_cached: bool = False) -> float:
    """The seconds in which py-spy finds the GIL held, over the process's seconds of CPU."""
    with tempfile.TemporaryDirectory() as scratch:
        options = {"size": size, "cache": scratch if is_cached else None}
        if is_cached:
            speed_of(our_loader(folder, **options))
        batches, profile = iter(our_loader(folder, epochs=None, **options)), Path(scratch, "profile")
        next(batches)
        spying = f"record --gil --nonblocking --format raw --rate {SPY_RATE} --pid {os.getpid()} --output"
        command = [Path(sys.executable).with_name("py-spy"), *spying.split(), profile]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy:
            spy.stdout.readline()  # it has begun
            start, end = time.process_time(), time.perf_counter() + SPY_SECONDS
            while time.perf_counter() < end:
                next(batches)
            spy.send_signal(signal.SIGINT)
            seconds = time.process_time() - start
            spy.communicate()
        batches.close()
        return sum(int(line.split()[-1]) for line in profile.read_text().splitlines()) / SPY_RATE / seconds


def gil_shares() -> None:
    from .recordings import agilex, agilex_64, lerobot_av1, made

    cases = {
        "AV1": (made(lerobot_av1), SIZE),
        "JPEG": (made(agilex), SIZE),
        "JPEGs of 64 pixels": (made(agilex_64), None),
        "cached frames": (made(lerobot_av1), SIZE, True),
    }
    for name, share in race({name: (gil_share, *call) for name, call in cases.items()}, rounds=1).items():
        print(f"{name}: the GIL is held for {share:.1%} of the CPU time, which allows {1 / share:.0f} cores")


def peak_mb(folder: str, memory_mb: int) -> float:
    """The most memory that the process holds in 3,000 samples."""
    speed_of(islice(our_loader(folder, memory_mb=memory_mb, epochs=None), 3000 // BATCH_SIZE))
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def scale() -> None:
    from .recordings import agilex, agilex_tenfold, lerobot_av1, lerobot_six_million, made

    [speed] = measure((ours_without_cameras, made(lerobot_six_million)))
    print(f"No cameras, 6 million steps: {speed:,.0f} samples/s (target 500,000)")
    [speed] = measure((ours, samples() / "zarr-pusht", 2, 1024, None))
    print(f"Zarr, 96×96 frames, history of 2: {speed:,.0f} samples/s")
    for write in (agilex, agilex_tenfold, lerobot_av1):
        [peak] = measure((peak_mb, made(write), 400))
        print(f"{write.__name__} with memory_mb=400: at most {peak:.0f} MB (target 700)")


def main() -> None:
    report("training", against_lerobot() + against_tensorflow())
    scale()
    gil_shares()


if __name__ == "__main__":
    main()
