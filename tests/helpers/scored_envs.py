"""Tiny envs whose scores are known beforehand, and policies for them."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Countdown(gymnasium.Env):
    """Lasts `length_of(seed)` steps, each worth 1 plus the action. It shows [step, length], and renders its length."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = spaces.Box(0, 1e6, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, length_of=lambda seed: 20 if seed % 2 else 2, final_info=lambda length: {}, render_mode=None):
        self.length_of, self.final_info, self.render_mode = length_of, final_info, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length = 0, self.length_of(seed or 0)
        return self._observation(), {}

    def step(self, action):
        assert self.steps < self.length, "stepped after the end"
        self.steps += 1
        over = self.steps == self.length
        return self._observation(), 1.0 + action, over, False, self.final_info(self.length) if over else {}

    def render(self):
        return np.full((17, 24, 3), (5 * self.length, 5 * self.steps, 0), np.uint8)

    def _observation(self):
        return np.array([self.steps, self.length], np.float32)


class ThreeLives(gymnasium.Env):
    """Loses a life every 6 steps, with a reward of 10, 20 and then 50. It has the parts of ALE that wrappers use."""

    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = spaces.Discrete(4)

    @property
    def ale(self):
        return self

    def lives(self):
        return 3 - self.steps // 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros((8, 8, 3), np.uint8), {"lives": 3}

    def step(self, action):
        self.steps += 1
        reward = {6: 10.0, 12: 20.0, 18: 50.0}.get(self.steps, 0.0)
        return np.full((8, 8, 3), self.steps, np.uint8), reward, self.lives() == 0, False, {"lives": self.lives()}


def noop(batch):
    return np.zeros(len(batch), int)


def balance(batch):
    """A fair CartPole policy: push towards where the pole leans."""
    return (batch[:, 2] > 0).astype(int)


class Interrupted:
    """`policy`, until Ctrl-C is pressed after `calls` calls."""

    def __init__(self, policy, calls):
        self.policy, self.calls = policy, calls

    def __call__(self, batch):
        self.calls -= 1
        if self.calls < 0:
            raise KeyboardInterrupt
        return self.policy(batch)
