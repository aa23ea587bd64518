"""A live env for tests of the action wrappers."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Arm(gymnasium.Env):
    """Keeps every action. Three joints go halfway to an action that is an array; step n pays n."""

    def __init__(self, action_space=None, length=7, truncates=False):
        self.action_space = spaces.Box(-2, 2, (3,)) if action_space is None else action_space
        self.observation_space = spaces.Dict(joints=spaces.Box(-np.inf, np.inf, (3,)))
        self.length, self.truncates = length, truncates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.joints, self.received = self.np_random.uniform(-1, 1, 3).astype(np.float32), []
        return {"joints": self.joints.copy()}, {}

    def step(self, action):
        self.received.append(action)
        if isinstance(self.action_space, spaces.Box):
            self.joints = (self.joints + action) / 2
        steps = len(self.received)
        is_over = steps == self.length
        flags = is_over and not self.truncates, is_over and self.truncates
        return {"joints": self.joints.copy()}, float(steps), *flags, {"steps": steps}
