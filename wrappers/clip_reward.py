"""Rewards as their sign."""

from typing import Any

import gymnasium

from .parts.base import Step, Wrapper


class ClipReward(Wrapper):
    """Gives −1, 0 or 1 by the reward's sign. NaN stays NaN."""

    _STATE = ()

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward)
        return observation, 1.0 if reward > 0 else -1.0 if reward < 0 else reward, terminated, truncated, info
