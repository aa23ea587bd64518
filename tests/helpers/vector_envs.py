"""Tiny envs for the vector tests."""

import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Observes (step, a random number, the last action) in one buffer that it reuses, as careless envs do."""

    observation_space = spaces.Box(0, np.inf, (3,), np.float64)
    action_space = spaces.Discrete(3)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, length=None, pause=0.0):
        self.fixed_length, self.pause = length, pause
        self.state = np.zeros(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.fixed_length or int(self.np_random.integers(1, 5))
        self.state[:] = 0, self.np_random.random(), 0
        return self.state, {"length": self.length, **(options or {})}

    def step(self, action):
        if self.pause:
            time.sleep(self.pause)
        self.state[:] = self.state[0] + 1, self.np_random.random(), action
        over = bool(self.state[0] == self.length)
        return (
            self.state,
            action + 0.5,
            over and self.length % 2 == 0,
            over and self.length % 2 == 1,
            {"at": self.state[0]},
        )

    def render(self):
        return np.full((4, 4, 3), self.state[0], np.uint8)

    def scaled(self, value, by=1):
        return value * by


class Troubled(Walk):
    """Each action but 0 goes wrong in its own way."""

    FINE, RAISE, EXIT, CRASH, HANG = range(5)
    action_space = spaces.Discrete(5)

    def __init__(self, closed_marker=None):
        super().__init__(length=1000)
        self.closed_marker = closed_marker

    def step(self, action):
        if action == self.RAISE:
            raise ZeroDivisionError("the wheel came off")
        if action == self.EXIT:
            os._exit(7)
        if action == self.CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        if action == self.HANG:
            print("hanging", flush=True)
            time.sleep(600)
        return super().step(action)

    def close(self):
        if self.closed_marker:
            self.closed_marker.touch()


class Scripted(gymnasium.Env):
    """Always gives the observation and info that it was built with, and keeps the last action."""

    def __init__(self, space=None, observation=0, info=None, action_space=None):
        self.observation_space = spaces.Discrete(2) if space is None else space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.observation, self.info = observation, info or {}

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info

    def step(self, action):
        self.action = action
        return self.observation, 0, False, False, self.info


class Robot(Walk):
    """Writes down all that is done to it, in any process."""

    def __init__(self, log):
        super().__init__(length=1000)
        self.log = log
        self.note("built")

    def note(self, event):
        with self.log.open("a") as log:
            log.write(f"{event} ")

    def reset(self, *, seed=None, options=None):
        self.note("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.note(action)
        return super().step(action)

    def share(self, *arguments):
        self.note("shared")

    def close(self):
        self.note("closed")
