"""Continuous actions on one scale."""

from typing import Any

import gymnasium
import numpy as np

from ..support.errors import ConfigError
from .parts.base import Step, Wrapper, WrapperTraits


class NormalizeAction(Wrapper):
    """Takes float32 actions from -1 to 1, and maps them onto the env's bounds. An unbounded entry stays as it is.

    Unlike Gymnasium's RescaleAction, it pickles, and takes float32 whatever the env's own type is.
    """

    traits = WrapperTraits(place=4.3, looks_at_frames=False)
    _STATE = ()

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        space = env.action_space
        if not isinstance(space, gymnasium.spaces.Box) or space.dtype.kind != "f":
            raise ConfigError(f"NormalizeAction needs a Box of floats, not {space}: leave NormalizeAction out")
        is_bounded = space.bounded_below & space.bounded_above
        low, high = np.where(is_bounded, space.low, -1.0), np.where(is_bounded, space.high, 1.0)
        self._centre, self._radius, self._dtype = (high + low) / 2, (high - low) / 2, space.dtype
        bounds = np.where(is_bounded, -1, space.low), np.where(is_bounded, 1, space.high)
        self.action_space = gymnasium.spaces.Box(bounds[0].astype(np.float32), bounds[1].astype(np.float32))

    def step(self, action: Any) -> Step:
        return self.env.step(np.asarray(self._centre + self._radius * np.asarray(action), self._dtype))
