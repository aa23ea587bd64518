"""Shuffled training batches, beside lerobot, lerobot on Lance, tf.data and tensorflow_datasets.

Each contender runs in a process of its own. Imports are not timed. Opening and the start of workers are timed only in
the rows of a cold epoch, for which both sides begin with empty caches.
"""

import json
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from .harness import Comparison, best_of_five, in_new_process, rate, report, samples, take_turns

BATCH_SIZE, HORIZON, SIZE, FPS, MEMORY = 64, 16, (224, 224), 30, 1024 << 20
RIVAL_BATCHES = 8  # a rival's speed is the same all through an epoch
RLDS_EPOCHS = 10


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


def ours_cold(path: str, **opening: Any) -> float:
    """One epoch, from `open_dataset` on."""
    import gymreel

    for module in ("cv2", "pyarrow.parquet", "gymreel.frames.video_reader", "gymreel.samples.loader.loader"):
        import_module(module)

    def epoch() -> int:
        dataset = gymreel.open_dataset(path, **opening)
        io = gymreel.fit_io(dataset, image_size=SIZE, horizon=HORIZON)
        return sum(len(batch.step) for batch in gymreel.batches(dataset, io, BATCH_SIZE))

    return rate(epoch)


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


def lerobot_streaming(folder: str, workers: int = 2, **opening: Any) -> float:
    """One epoch with its default shuffle, from the opening on. `data_root` among `opening` names a remote copy."""
    import torch
    from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset
    from torchcodec.decoders import VideoDecoder
    from torchvision.transforms import v2

    VideoDecoder(next(Path(folder).rglob("*.mp4")))  # without FFmpeg's libraries, lerobot would fall back on PyAV
    offsets = {"action": [step / FPS for step in range(HORIZON)]}
    options = {"root": folder, "delta_timestamps": offsets, "image_transforms": v2.Resize(SIZE), "return_uint8": True}

    def epoch() -> int:
        dataset = StreamingLeRobotDataset("local/footage", video_backend="torchcodec", **options, **opening)
        loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=workers)
        return sum(len(batch["action"]) for batch in loader)

    return rate(epoch)


def tf_data(folder: str) -> float:
    """Records are shuffled while they are still encoded, so that the buffer holds as many as it can."""
    import tensorflow as tf

    from .replay import tf_parser

    files = sorted(map(str, Path(folder).iterdir()))
    records = tf.data.TFRecordDataset(files, buffer_size=8 << 20, num_parallel_reads=len(files))
    shuffled = records.shuffle(MEMORY // len(next(records.as_numpy_iterator())))
    steps = shuffled.map(tf_parser(size=SIZE), tf.data.AUTOTUNE, deterministic=False)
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


def measure(function: Callable[..., float], *calls: tuple[Any, ...]) -> list[float]:
    """The speed for each tuple of arguments, all in one new process."""
    calls = tuple((str(folder), *rest) for folder, *rest in calls)
    code = f"from benchmarks.training import {function.__name__} as f; print([f(*call) for call in {calls!r}])"
    return json.loads(in_new_process(code).splitlines()[-1])


def cold(function: Callable[..., float], *call: Any) -> float:
    """The speed in a new process, with no index of gymreel's or lerobot's."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME", "HF_LEROBOT_HOME"), folder)
        with patch.dict(os.environ, caches, HF_HUB_OFFLINE="1"):
            return measure(function, call)[0]


def against_streaming(write: Callable[[Path], None], work: str, rounds: int = 3) -> Comparison:
    """The rival has as many workers as there are cores, or its trainer's default of 4, whichever is faster."""
    from gymreel.support.process import usable_cores

    from .recordings import made

    rivals = {str(count): partial(cold, lerobot_streaming, made(write), count) for count in {usable_cores(), 4}}
    speeds = take_turns({"ours": partial(cold, ours_cold, made(write)), **rivals}, rounds)
    return Comparison(work, "lerobot streaming", speeds.pop("ours"), max(speeds.values()), 2, "samples/s")


def against_lerobot() -> list[Comparison]:
    from .recordings import lance_av1, lance_h264, lerobot_av1, lerobot_h264, made

    av1, h264 = made(lerobot_av1), made(lerobot_h264)
    first, history, few_keyframes, small_pool = measure(ours, (av1,), (av1, 2), (h264,), (h264, None, 400))
    [cached] = measure(ours_cached, (av1,))
    rows = []
    for rival, (short, long) in {
        "lerobot": (av1, h264),
        "lerobot on Lance": (made(lance_av1), made(lance_h264)),
    }.items():
        plain, with_history, on_h264 = measure(lerobot, (short,), (short, 2), (long,))
        rows += [
            Comparison("Batches, AV1", rival, first, plain, 2, "samples/s"),
            Comparison("Batches, AV1, history of 2", rival, history, with_history, 3.5, "samples/s"),
            Comparison("Batches, H.264 with few keyframes", rival, few_keyframes, on_h264, 5, "samples/s"),
            Comparison("Batches, that H.264 in 400 MB", rival, small_pool, on_h264, 1, "samples/s"),
            Comparison("Batches, AV1, later epochs cached", rival, cached, plain, 20, "samples/s"),
        ]
    return sorted(rows, key=lambda row: row.work)


def against_tensorflow() -> list[Comparison]:
    from .recordings import agilex, made

    races = [
        ("Batches, AgileX TFRecords", "tf.data", ours, tf_data, made(agilex)),
        ("Batches, RLDS", "tensorflow_datasets", ours_on_rlds, tfds, samples() / "rlds-bridge"),
    ]
    rows = []
    for work, rival, us, them, folder in races:
        ours_once, theirs_once = (partial(_speed, function, folder) for function in (us, them))
        speed = statistics.median(ours_once() for _ in range(3))
        rows.append(Comparison(work, rival, speed, best_of_five(theirs_once), 2, "samples/s"))
    return rows


def _speed(function: Callable[..., float], folder: Path) -> float:
    return measure(function, (folder,))[0]


def peak_mb(folder: str, memory_mb: int) -> float:
    """The most memory that the process holds in 3,000 samples."""
    speed_of(islice(our_loader(folder, memory_mb=memory_mb, epochs=None), 3000 // BATCH_SIZE))
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def scale() -> None:
    from .recordings import agilex, agilex_tenfold, lerobot_av1, lerobot_six_million, made

    [speed] = measure(ours_without_cameras, (made(lerobot_six_million),))
    print(f"No cameras, 6 million steps: {speed:,.0f} samples/s (target 500,000)")
    [speed] = measure(ours, (samples() / "zarr-pusht", 2, 1024, None))
    print(f"Zarr, 96×96 frames, history of 2: {speed:,.0f} samples/s")
    for write in (agilex, agilex_tenfold, lerobot_av1):
        [peak] = measure(peak_mb, (made(write), 400))
        print(f"{write.__name__} with memory_mb=400: at most {peak:.0f} MB (target 700)")


def main() -> None:
    from .recordings import lerobot_av1

    streaming = [against_streaming(lerobot_av1, "Batches, AV1, one cold epoch")]
    report("training", streaming + against_lerobot() + against_tensorflow())
    scale()


if __name__ == "__main__":
    main()
