"""Rewards as their sign, or within a bound."""

from typing import Any

import gymnasium

from .parts.base import Step, Wrapper, WrapperTraits, checked_bound


class ClipReward(Wrapper):
    """Gives −1, 0 or 1 by the reward's sign, or with a `bound`, clips it to that size. NaN stays NaN."""

    traits = WrapperTraits(place=6.4, looks_at_frames=False, hides_score=True)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, bound: float | None = None) -> None:
        super().__init__(env, bound=bound)
        self.bound = None if bound is None else checked_bound(bound)
        # A reward further from 0 than the first becomes the second.
        self._beyond, self._size = (0.0, 1.0) if self.bound is None else (self.bound, self.bound)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward)
        if reward > self._beyond:
            reward = self._size
        elif reward < -self._beyond:
            reward = -self._size
        return observation, reward, terminated, truncated, info
