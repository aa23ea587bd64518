"""Continuous actions kept within their bounds."""

from typing import Any

import gymnasium
import numpy as np

from ..support.errors import ConfigError
from .parts.base import Step, Wrapper, WrapperTraits


class ClipAction(Wrapper):
    """Clips each action to the bounds of the action space, as a Gaussian policy needs.

    Unlike Gymnasium's, it pickles, and the space keeps its bounds, which Stable-Baselines3 requires.
    """

    traits = WrapperTraits(place=4.4, looks_at_frames=False)
    _STATE = ()

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, gymnasium.spaces.Box):
            raise ConfigError(f"ClipAction needs a Box of actions, not {env.action_space}: leave ClipAction out")
        self._low, self._high = env.action_space.low, env.action_space.high

    def step(self, action: Any) -> Step:
        return self.env.step(np.minimum(np.maximum(action, self._low), self._high))  # np.clip is slower
