"""Small frames from Zarr and HDF5 against plain loops, and indexing files of many episodes at two sizes."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

import gymreel

from .harness import Comparison, in_new_process, rate, report, samples, take_turns

EPISODES, STEPS = 40, 150  # 166 MB of frames, more than gymreel keeps decoded
RANDOM_FRAMES = 300
ROUNDS = 3

OPEN = """
import gymreel, h5py, json, re, time, zarr
from gymreel import open_dataset
start = time.perf_counter()
episodes = len(open_dataset({path!r}))
seconds, peak = time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())
print(json.dumps([episodes, seconds, int(peak[1]) >> 10]))
"""


def write_demos(path: Path, episodes: int, frames: np.ndarray | None = None, **options: Any) -> Path:
    """A robomimic file, with the columns of its low-dimensional sets."""
    rows = np.random.default_rng(0).random((STEPS + 1, 10))
    with h5py.File(path, "w") as file:
        for number in range(episodes):
            demo = file.create_group(f"data/demo_{number}")
            demo.update(actions=rows[:-1, :7], states=rows[:-1], rewards=rows[:-1, 0], dones=np.zeros(STEPS, int))
            for name in ("object", "robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"):
                demo[f"obs/{name}"], demo[f"next_obs/{name}"] = rows[:-1], rows[1:]
            if frames is not None:
                demo.create_dataset("obs/img", data=frames[number * STEPS :][:STEPS], **options)
    return path


def write_flat(path: Path, episodes: int) -> Path:
    """A D4RL file."""
    rows = np.random.default_rng(0).random((episodes * STEPS + 1, 11), np.float32)
    ends = np.arange(episodes * STEPS) % STEPS == STEPS - 1
    columns = {"observations": rows[:-1], "next_observations": rows[1:], "actions": rows[:-1, :3]}
    with h5py.File(path, "w") as file:
        for name, values in (columns | {"rewards": rows[:-1, 0], "terminals": ends, "timeouts": ends & False}).items():
            file.create_dataset(name, data=values, compression="gzip", compression_opts=1)
    return path


def write_buffer(path: Path, episodes: int, frames: np.ndarray | None = None) -> Path:
    """A Diffusion Policy buffer, with each frame in a chunk of its own."""
    rows, root = np.random.default_rng(0).random((episodes * STEPS, 5)), zarr.open_group(path, mode="w", zarr_format=2)
    root.create_array("meta/episode_ends", data=STEPS * np.arange(1, episodes + 1))
    for name in ("action", "state"):
        root.create_array(f"data/{name}", data=rows, chunks=(STEPS, 5))
    if frames is not None:
        root.create_array("data/img", data=frames[: len(rows)], chunks=(1, *frames.shape[1:]))
    return path


def compare_frames(work: str, rival: str, path: Path, theirs: Callable[[int], tuple[Any, int]]) -> list[Comparison]:
    """`theirs` gives an episode's open array, and the row at which the episode starts."""
    ds, chance = gymreel.open_dataset(path), np.random.default_rng(0)
    ours, arrays = [episode.frames("img") for episode in ds], [theirs(number) for number in range(len(ds))]
    for number in (0, len(ds) - 1):
        np.testing.assert_array_equal(ours[number][7], arrays[number][0][arrays[number][1] + 7])

    def ours_in_order() -> int:
        return sum(1 for frames in ours for _ in frames)

    def theirs_in_order() -> int:
        return sum(
            array[start + step] is not None
            for (array, start), frames in zip(arrays[:3], ours, strict=False)
            for step in range(len(frames))
        )

    def at_random(read: Callable[[int, int], Any]) -> int:
        episodes = chance.integers(len(ds), size=RANDOM_FRAMES)
        return len(list(map(read, episodes.tolist(), chance.integers(ds.lengths[episodes]).tolist())))

    contenders = {
        "in order": (ours_in_order, theirs_in_order),
        "at random": (
            partial(at_random, lambda number, step: ours[number][step]),
            partial(at_random, lambda number, step: arrays[number][0][arrays[number][1] + step]),
        ),
    }
    comparisons = []
    for order, pair in contenders.items():
        speeds = take_turns({"ours": partial(rate, pair[0]), "theirs": partial(rate, pair[1])}, ROUNDS)
        comparisons.append(Comparison(f"{work}, {order}", rival, speeds["ours"], speeds["theirs"], unit="frames/s"))
    return comparisons


def compare_zarr(work: str, path: Path) -> list[Comparison]:
    root = zarr.open_group(path, mode="r")
    images, starts = root["data/img"], [0, *root["meta/episode_ends"][:].tolist()]
    return compare_frames(work, "zarr", path, lambda number: (images, starts[number]))


def compare_hdf5(work: str, path: Path) -> list[Comparison]:
    with h5py.File(path) as file:
        return compare_frames(work, "h5py", path, lambda number: (file[f"data/demo_{number}/obs/img"], 0))


def compare_sizes(work: str, paths: Sequence[Path]) -> Comparison:
    """The first opening of a file, and of one ten times as large."""
    speeds = []
    for path in paths:
        episodes, seconds, megabytes = json.loads(in_new_process(OPEN.format(path=str(path))))
        print(f"{work}: {episodes:,} episodes in {seconds:.2f} s, with at most {megabytes} MB")
        speeds.append(episodes / seconds)
    return Comparison(f"indexing {work}, ten times the size", "the usual size", speeds[1], speeds[0], 0.8, "episodes/s")


def main() -> None:
    pusht = next(samples().glob("zarr-pusht/*.zarr"))
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["XDG_CACHE_HOME"] = Path(scratch), f"{scratch}/cache"
        writers = {"robomimic": (write_demos, 200), "D4RL": (write_flat, 700), "Zarr": (write_buffer, 150)}
        rows = []
        for work, (write, usual) in writers.items():
            suffix = "zarr" if work == "Zarr" else "hdf5"
            rows.append(compare_sizes(work, [write(folder / f"{n}.{suffix}", n) for n in (usual, 10 * usual)]))
        frames = zarr.open_array(pusht / "data/img", mode="r")[: EPISODES * STEPS]
        rows += compare_zarr("Zarr, 73 frames a chunk", pusht)
        rows += compare_zarr("Zarr, one frame a chunk", write_buffer(folder / "frames.zarr", EPISODES // 4, frames))
        rows += compare_hdf5("HDF5, plain", write_demos(folder / "plain.hdf5", EPISODES, frames))
        rows += compare_hdf5("HDF5, gzip", write_demos(folder / "gzip.hdf5", EPISODES, frames, compression="gzip"))
    report("containers", rows)


if __name__ == "__main__":
    main()
