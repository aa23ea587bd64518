"""The longest gap between two commands to a 50 Hz mock robot, whose policy thinks for 100 ms."""

import time
from functools import partial

import gymnasium
import numpy as np

import gymreel
from gymreel.wrappers import PolicyView

from .harness import Comparison, report, samples, take_turns

FPS, THINKING, DELAY, EXECUTE, OUTPUTS = 50, 0.1, 6, 10, 15


class MockRobot(gymnasium.Env):
    """Notes when each command comes, and answers one period later."""

    action_space = observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (14,))

    def reset(self, *, seed=None, options=None):
        self.times = []
        return np.zeros(14, np.float32), {}

    def step(self, action):
        self.times.append(time.perf_counter())
        time.sleep(1 / FPS)
        return action, 0.0, False, False, {}


def slowest_rate(io, **options):
    """One over the longest gap."""
    with PolicyView(MockRobot(), io, EXECUTE, **options) as env:
        env.reset()
        for _ in range(OUTPUTS):
            time.sleep(THINKING)
            env.step(np.zeros(io.action_space.shape))
    return 1 / np.diff(env.unwrapped.times).max()


def main():
    io = gymreel.fit_io(samples() / "aloha-hdf5", cameras=[], sensors=["state"], horizon=20, relative=True)
    assert io.fps == FPS
    contenders = {"overlap": partial(slowest_rate, io, delay=DELAY, overlap=True), "plain": partial(slowest_rate, io)}
    rates = take_turns(contenders, rounds=3)
    work, ours = "the longest gap between commands, with overlap", rates["overlap"]
    rows = [
        Comparison(work, "the robot's own period", ours, FPS, round(1 / 1.2, 3), "Hz"),
        Comparison(work, "without overlap", ours, rates["plain"], 4, "Hz"),
    ]
    report("latency", rows)


if __name__ == "__main__":
    main()
