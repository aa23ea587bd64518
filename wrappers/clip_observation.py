"""Normalised observations kept within a bound."""

import gymnasium
import numpy as np

from ..support.errors import ConfigError
from .parts.base import Wrapper, WrapperTraits, checked_bound


class ClipObservation(Wrapper, gymnasium.ObservationWrapper):
    """Clips each number of an observation of floats to the range from −`bound` to `bound`."""

    traits = WrapperTraits(place=6.2)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, bound: float = 10.0) -> None:
        super().__init__(env, bound=bound)
        self.bound = checked_bound(bound)
        space = env.observation_space
        if not isinstance(space, gymnasium.spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise ConfigError(f"ClipObservation: the observation must be a Box of floats, not {space}")
        self.observation_space = gymnasium.spaces.Box(
            self.observation(space.low), self.observation(space.high), dtype=space.dtype.type
        )

    def observation(self, observation: np.ndarray) -> np.ndarray:
        """What this wrapper makes of one of the inner env's observations."""
        return np.minimum(np.maximum(observation, -self.bound), self.bound)
