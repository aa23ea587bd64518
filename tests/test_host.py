"""Using gymreel changes nothing in the process that uses it."""

import os
import platform
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import psutil
import pytest

import gymreel
from helpers.recordings import numbered_frames, numbers, write_agilex
from helpers.training_sets import hdf5_set, video_set

# A new process, since the allocator's thresholds only ever rise. It prints what is different after the work.
SCRIPT = """
import logging, os, random, signal, sys, threading, warnings
import av, cv2, gymnasium, h5py, numpy as np, psutil, pyarrow.parquet, threadpoolctl

def kept_mb():
    rss, large, small = lambda: psutil.Process().memory_info().rss >> 20, [], []
    before = rss()
    for _ in range(10):
        large.append(np.ones(10 << 20, np.uint8))
        small.append(np.ones(300_000, np.uint8))
    del large
    return rss() - before

def settings():
    return {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "OpenCV": (cv2.getNumThreads(), cv2.useOptimized()),
        "BLAS": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "cores": psutil.Process().cpu_affinity(),
        "seeds": (random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]),
        "NumPy errors": np.geterr(),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": (logging.root.level, list(logging.root.handlers), av.logging.get_level()),
        "switch interval": sys.getswitchinterval(),
        "threads": threading.active_count(),
    }

before = settings()
import gymreel
for path in sys.argv[2:]:
    dataset = gymreel.open_dataset(path)
    io = gymreel.fit_io(dataset, image_size=(300, 400), horizon=2)
    for cache in (None, sys.argv[1]):
        sum(1 for _ in gymreel.batches(dataset, io, 32, cache=cache))
    gymreel.evaluate_open_loop(lambda seen: np.zeros((len(seen["state"]), 2, 14)), dataset, io=io, batch_size=4)
    env = gymnasium.make("gymreel/Replay-v0", dataset=dataset)
    env.step(env.reset(seed=0)[1]["recorded_action"])
    env.close()
    dataset.transitions().sample(4, seed=0)
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join(5)
after = settings()
print([name for name in before if before[name] != after[name]] + ["allocator"] * (kept_mb() > 50))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it watches glibc's allocator")
def test_settings_threads_and_the_allocator_stay_as_they_were(tmp_path):
    video_set(tmp_path / "video")
    frames = numbered_frames(40, size=(240, 320))
    write_agilex(tmp_path / "jpeg/a.tfrecord", numbers(40), cameras={"cam_high": frames})
    arguments = [tmp_path / name for name in ("cache", "video", "jpeg")]
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, *arguments], text=True) == "[]\n"


def open_below(folder):
    return [file.path for file in psutil.Process().open_files() if file.path.startswith(str(folder))]


def test_videos_close_with_whoever_reads_them(tmp_path):
    dataset = video_set(tmp_path)
    io, env = gymreel.fit_io(dataset), gymnasium.make("gymreel/Replay-v0", dataset=dataset)
    env.reset()
    assert open_below(tmp_path)
    env.close()
    assert not open_below(tmp_path)

    next(iteration := iter(loader := gymreel.batches(dataset, io, 4)))
    assert open_below(tmp_path)
    loader.close()
    assert not open_below(tmp_path) and next(iteration, None) is None

    next(iter(loader))
    gymreel.evaluate_open_loop(lambda seen: seen["state"], dataset, batch_size=4)
    dataset.transitions().sample(4)
    dataset[0].frames("top")[3]
    assert not open_below(tmp_path)


@pytest.mark.parametrize("threads", [0, 1, 5])
def test_the_number_of_decode_threads_is_the_users_to_set(tmp_path, monkeypatch, threads):
    monkeypatch.setenv("GYMREEL_DECODE_THREADS", str(threads))
    dataset, read, used = hdf5_set(tmp_path, [40], cameras={"top": (96, 96)}), gymreel.episodes.Track.read, set()
    monkeypatch.setattr(gymreel.episodes.Track, "read", lambda *a: used.add(threading.current_thread()) or read(*a))
    list(gymreel.episodes.ObservationStream((dataset[0], step) for step in range(40)))
    assert used == {threading.current_thread()} if not threads else threading.current_thread() not in used
    assert len(used) <= max(threads, 1)
    monkeypatch.setenv("GYMREEL_DECODE_THREADS", "all")
    with pytest.raises(gymreel.ConfigError, match="GYMREEL_DECODE_THREADS"):
        list(gymreel.batches(dataset, gymreel.fit_io(dataset)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_child_that_is_forked_while_another_thread_reads_does_not_hang(tmp_path):
    dataset, stop = video_set(tmp_path), threading.Event()
    io = gymreel.fit_io(dataset)
    [expected] = gymreel.batches(dataset, io, 200)

    def read():
        for _ in gymreel.batches(dataset, io, 4, epochs=None):
            dataset[2].frames("top")[17]
            if stop.is_set():
                return

    (reader := threading.Thread(target=read)).start()
    try:
        for _ in range(8):
            if (child := os.fork()) == 0:
                try:
                    dataset[2].frames("top")[17]
                    [batch] = gymreel.batches(dataset, io, 200)
                    os._exit(int(not np.array_equal(batch.observation["top"], expected.observation["top"])))
                finally:
                    os._exit(2)
            try:
                assert psutil.Process(child).wait(60) == 0
            except psutil.TimeoutExpired:
                os.kill(child, 9)
                raise
    finally:
        stop.set()
        reader.join()
