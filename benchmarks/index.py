"""Opening a large LeRobot set, and reading its numbers at random, at one size and at ten times that.

`python -m benchmarks.index 100000` takes 100,000 and a million episodes instead, which needs 8 GB of disk.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .harness import in_new_process

STEPS, JOINTS, EPISODES_A_FILE = 60, 7, 25_000
RANKS = 8

# The most that each may be for 100,000 episodes.
TARGETS = {"first opening": 10, "reopening": 0.5, "memory after reopening": 150, "stats": 3, "index / recording": 1}
MOST_GROWTH = 2  # of a random read's cost, at ten times the size


def write_file(root, number, episodes, steps=STEPS, images=None):
    """One more data file of a v3 set, with its rows of the episode table."""
    random, rows = np.random.default_rng(number), len(episodes) * steps
    frames = np.tile(np.arange(steps), len(episodes))
    columns = {
        name: pa.FixedSizeListArray.from_arrays(random.standard_normal(rows * JOINTS, np.float32), JOINTS)
        for name in ("action", "observation.state")
    }
    columns |= {"timestamp": (frames / 30).astype(np.float32), "frame_index": frames}
    columns |= {"episode_index": episodes.repeat(steps), "task_index": episodes.repeat(steps) % 100}
    columns |= {"index": episodes[0] * steps + np.arange(rows)}
    features = {name: {"dtype": "float32"} for name in ("action", "observation.state")}
    if images:
        columns["observation.image"] = [{"bytes": image, "path": None} for image in images]
        features["observation.image"] = {"dtype": "image"}
    table = {"episode_index": episodes, "length": np.full(len(episodes), steps)}
    table |= {"tasks": [[f"task {episode % 100}"] for episode in episodes.tolist()]}
    table |= {"data/chunk_index": episodes * 0, "data/file_index": episodes * 0 + number}
    for folder, content in (("data", columns), ("meta/episodes", table)):
        (root / folder / "chunk-000").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(content), root / folder / f"chunk-000/file-{number:03}.parquet")
    pq.write_table(
        pa.table({"task_index": range(100), "task": [f"task {n}" for n in range(100)]}), root / "meta/tasks.parquet"
    )
    info = {"codebase_version": "v3.0", "fps": 30, "total_episodes": int(episodes[-1]) + 1, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))


def timed(root, work="pass", setup="pass"):
    """In a new process: the seconds to open and then for `work`, and the peak MB before `work`."""
    code = f"""
import time, numpy as np, gymreel, pyarrow.parquet
open_dataset, start = gymreel.open_dataset, time.perf_counter()
ds = open_dataset({str(root)!r})
opening, peak = time.perf_counter() - start, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3
{setup}
start = time.perf_counter()
{work}
print(opening, time.perf_counter() - start, peak)
"""
    return [float(word) for word in in_new_process(code).split()]


def together(root):
    """The seconds until several processes have all opened a set that none has seen."""
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    command, start = [sys.executable, "-c", f"import gymreel; gymreel.open_dataset({str(root)!r})"], time.perf_counter()
    processes = [subprocess.Popen(command) for _ in range(RANKS)]
    if any(process.wait() for process in processes):
        sys.exit("an opening failed")
    return time.perf_counter() - start


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def many_episodes(folder, count):
    root = folder / "set"
    files = np.array_split(np.arange(count), -(-count // EPISODES_A_FILE))
    for number, episodes in enumerate(files):
        write_file(root, number, episodes)
    first = timed(root)[0]
    again, stats, memory = timed(root, "ds.stats")
    draws = "e, t = np.random.randint(len(ds), size=(2000, 256)), np.random.randint(60, size=(2000, 256))"
    columns = "columns = ds.action_column, ds.sensor_columns['state']"
    gather = timed(root, "[[c.at(*batch) for c in columns] for batch in zip(e, t)]", f"{draws}; {columns}")[1]
    found = {
        "first opening": (first, "s"),
        "reopening": (again, "s"),
        "memory after reopening": (memory, "MB"),
        "stats": (stats, "s"),
        "recording": (size_of(root) / 1e6, "MB"),
        "index / recording": (size_of(os.environ["XDG_CACHE_HOME"]) / size_of(root), ""),
        "a random step's action and state, in batches of 256": (gather / 512_000 * 1e6, "µs"),
    }
    write_file(root, len(files), np.array([count]))
    found["opening after one more episode"] = timed(root)[0], "s"
    return found | {f"{RANKS} processes at once, from their start": (together(root), "s")}


def long_episodes(folder, scale):
    write_file(folder / "long", 0, np.arange(24), steps=5000 * scale)
    random = np.random.default_rng(0)
    images = [
        cv2.imencode(".png", random.integers(0, 255, (64, 64, 3), np.uint8))[1].tobytes() for _ in range(720 * scale)
    ]
    write_file(folder / "images", 0, np.arange(24), steps=30 * scale, images=images)
    setup, work = "buffer = ds.transitions(seed=0); buffer.sample(2000)", "[buffer.sample(16) for _ in range(100)]"
    return {
        f"a random transition, {what}": (timed(folder / name, work, setup)[1] / 1600 * 1e6, "µs")
        for name, what in (("long", "5,000 or 50,000 steps an episode"), ("images", "720 or 7,200 images in parquet"))
    }


def main():
    count, results = int(sys.argv[1]) if sys.argv[1:] else 10_000, []
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            os.environ["XDG_CACHE_HOME"] = f"{name}/cache"
            results.append(many_episodes(Path(name), count * scale) | long_episodes(Path(name), scale))
    print(f"| | {count:,} episodes | {count * 10:,} episodes | target |\n|---|---|---|---|")
    for what, (small, unit) in results[0].items():
        large = results[1][what][0]
        limit = MOST_GROWTH * small if "random" in what else TARGETS.get(what) if count == 10_000 else None
        target = "" if limit is None else f"{limit:.3g} {unit}{' (missed)' * (large > limit)}"
        print(f"| {what} | {small:.3g} {unit} | {large:,.{0 if large >= 100 else 2}f} {unit} | {target} |")


if __name__ == "__main__":
    main()
