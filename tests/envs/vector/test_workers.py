import ctypes.util
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import cv2
import gymnasium
import numpy as np
import psutil
import pytest

import gymreel
from gymreel import ConfigError
from gymreel.envs.vector import WorkerError, make_vec
from gymreel.support.process import usable_cores
from helpers.vector_envs import Troubled, Walk

FINE, RAISE, EXIT, CRASH, HANG = range(5)


def pids(envs):
    return set(envs.apply(lambda env: os.getpid()))


def running(pids, patience=0):
    """Those of `pids` that are still running after `patience` seconds."""

    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + patience
    while (left := list(filter(runs, pids))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left


def test_an_error_keeps_its_type_and_names_env_worker_and_line():
    with make_vec(Troubled, 4, workers=2) as envs:
        envs.reset()
        with pytest.raises(ZeroDivisionError, match=r"env 3 in worker 1: the wheel came off(?s:.*)vector_envs.py"):
            envs.step([FINE, FINE, FINE, RAISE])
        assert envs.reset(options={"fresh": 1})[1]["fresh"].tolist() == [1] * 4  # no stale reply is taken for this one


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def test_errors_and_results_that_are_hard_to_carry_still_give_a_message():
    def fail(env):
        raise Picky("this", "that")

    with make_vec(Walk, 2, workers=2) as envs:
        with pytest.raises(WorkerError, match="Picky: this and that"):
            envs.apply(fail)
        with pytest.raises(KeyError, match="worker 1: 'door'\n"):
            envs.apply(lambda env: {}["door"], [1])
        with pytest.raises(TypeError, match="cannot pickle"):
            envs.apply(lambda env: threading.Lock())
        assert envs.call("scaled", 2) == (2, 2)


@pytest.mark.parametrize(("action", "code"), [(EXIT, "7"), (CRASH, r"-9 \(Killed")])
def test_a_death_is_reported_while_another_worker_hangs(action, code):
    with make_vec(Troubled, 4, workers=2) as envs:
        workers = pids(envs)
        envs.reset()
        for _ in range(2):
            with pytest.raises(WorkerError, match=rf"worker 1 \(envs 2 to 3\) ended with exit code {code}"):
                envs.step([HANG, FINE, action, FINE])
    assert not running(workers)


def test_a_death_between_steps_is_reported():
    with make_vec(Walk, 2, workers=1) as envs:
        (worker,) = pids(envs)
        os.kill(worker, signal.SIGTERM)
        assert not running([worker], patience=10)
        with pytest.raises(WorkerError, match="exit code -15"):
            envs.reset()


def test_a_death_is_seen_though_the_workers_own_child_lives_on():
    def leave_a_child(env):
        if (child := os.fork()) == 0:
            time.sleep(60)
            os._exit(0)
        return child

    with make_vec(Troubled, 1, workers=1) as envs:
        (child,) = envs.apply(leave_a_child)
        with pytest.raises(WorkerError, match="exit code 7"):
            envs.step([EXIT])
        assert running([child])
        os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failed_start_closes_the_envs_that_were_built(workers, tmp_path):
    def broken():
        raise ConfigError("no such game")

    before = multiprocessing.active_children()
    with pytest.raises(ConfigError, match=r"no such game$"):
        make_vec([Troubled, partial(Troubled, tmp_path / "closed"), broken], workers=workers)
    assert (tmp_path / "closed").exists()
    assert set(multiprocessing.active_children()) <= set(before)


def test_a_dropped_env_closes_its_workers_while_a_later_one_lives(tmp_path):
    envs = make_vec(partial(Troubled, tmp_path / "closed"), 2, workers=2)
    workers = pids(envs)
    with make_vec(Walk, 2, workers=2):
        del envs
        assert not running(workers)
    assert (tmp_path / "closed").exists()


def test_no_file_stays_open():
    gc.collect()
    before = psutil.Process().num_fds()
    closed = [make_vec(Walk, 2, workers=2) for _ in range(3)]
    for envs in closed:
        envs.reset()
        envs.close()
    assert psutil.Process().num_fds() <= before


SCRIPT = """
import os, sys
from gymreel.envs.vector import make_vec
from helpers.vector_envs import Troubled

envs = make_vec(Troubled, 3, workers=3, start_method=sys.argv[1])
envs.reset()
print(*envs.apply(lambda env: os.getpid()), flush=True)
envs.step([0, int(sys.argv[2]), 0])
raise RuntimeError("never closed")
"""


@pytest.mark.parametrize(
    ("start_method", "ending"),
    [("fork", "raise"), ("spawn", "raise"), ("fork", "ctrl-c"), ("spawn", "ctrl-c"), ("fork", "kill")],
)
def test_a_script_that_never_closes_leaves_nothing_behind(start_method, ending):
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, start_method, str(FINE if ending == "raise" else HANG)],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    ) as script:
        workers = [int(pid) for pid in script.stdout.readline().split()]
        assert len(workers) == 3
        if ending != "raise":
            assert script.stdout.readline() == "hanging\n"
            assert not [area.path for area in psutil.Process(workers[0]).memory_maps() if "/dev/shm" in area.path]
            os.killpg(script.pid, signal.SIGINT) if ending == "ctrl-c" else script.kill()
        errors = script.communicate(timeout=20)[1]
    assert not running(workers, patience=10)
    assert errors.count("Traceback") == (ending != "kill")
    assert "leaked" not in errors


def test_it_works_on_after_an_interrupt():
    def interrupt(*_):
        raise KeyboardInterrupt

    with make_vec(partial(Walk, 9, pause=0.5), 2, workers=2) as envs:
        envs.reset()
        previous = signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            envs.step([0, 0])
        signal.signal(signal.SIGALRM, previous)
        assert envs.reset()[0][:, 0].tolist() == [0, 0]


def test_workers_share_the_cores_and_opencv_survives_the_fork():
    image = np.random.default_rng(0).integers(0, 256, (1500, 1500, 3), np.uint8)

    def blurred(env=None):
        return int(cv2.GaussianBlur(image, (9, 9), 2).sum())

    threads = cv2.getNumThreads()
    expected = blurred()
    for workers in (1, 2):
        with make_vec(Walk, 2, workers, start_method="fork") as envs:
            assert envs.apply(blurred) == (expected, expected)
            share = max(1, usable_cores() // workers)
            assert set(envs.apply(lambda env: (usable_cores(), cv2.getNumThreads()))) == {(share, share)}
    assert cv2.getNumThreads() == threads


def test_forks_do_not_draw_the_same_global_random_numbers():
    with make_vec(Walk, 3, workers=3, start_method="fork") as envs:
        assert len(set(envs.apply(lambda env: np.random.random()))) == 3


class Counted(gymnasium.Env):
    """Ends at its third step, and refuses a fourth. Its requests and replies are too large for one write."""

    observation_space = gymnasium.spaces.Discrete(4)

    def __init__(self, size):
        self.action_space = gymnasium.spaces.Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        assert self.steps < 3
        self.steps += 1
        return self.steps, 0.0, self.steps == 3, False, {"echo": action}

    def get_snapshot(self):
        return self.steps

    def set_snapshot(self, state):
        self.steps = state


@pytest.mark.parametrize(("size", "is_async"), [(1, False), (1, True), (100_000, False)])
def test_a_checkpoint_is_right_after_an_interrupt_at_any_moment(size, is_async):
    def interrupt(*_):
        raise KeyboardInterrupt

    actions = np.zeros((4, size), np.float32)
    previous = signal.signal(signal.SIGALRM, interrupt)
    with make_vec(partial(Counted, size), 4, workers=2, pin_cores=False) as envs:
        other = make_vec(partial(Counted, size), 4, workers=0)
        envs.reset()
        for delay in np.random.default_rng(0).uniform(1e-5, 2e-3, 60):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    (envs.send(actions), envs.recv()) if is_async else envs.step(actions)
            with suppress(gymnasium.error.NoAsyncCallError):
                envs.recv()
            gymreel.restore(other, gymreel.snapshot(envs))
            expected = (np.array(envs.get_attr("steps")) + 1) % 4
            assert envs.step(actions)[0].tolist() == other.step(actions)[0].tolist() == expected.tolist()
    signal.signal(signal.SIGALRM, previous)


AFTER_RENDERING = """
import gc, gymreel
keywords = dict(env_id="InvertedPendulum-v5", width=32, height=32)
first = gymreel.make("pixels", **keywords).reset(seed=0)[0]
for workers in (None, 2):
    with gymreel.make_vec("pixels", 2, workers, **keywords) as envs:
        gymreel.make("pixels", **keywords)
        gc.collect()  # frees that env's OpenGL context, which was the current one
        assert first.any() and (envs.reset(seed=0)[0][0] == first).all()
"""


def test_envs_render_after_this_process_has_rendered():
    pytest.importorskip("mujoco")
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    environment = os.environ | {"MUJOCO_GL": "osmesa"}
    subprocess.run([sys.executable, "-c", AFTER_RENDERING], env=environment, check=True, timeout=120)
