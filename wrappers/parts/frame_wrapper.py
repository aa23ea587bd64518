"""The base of wrappers that convert frames."""

from typing import Any

import gymnasium

from .base import Info, Reset, Step, Wrapper
from .frame_keys import FrameKeys, KeyPath, Keys


class FrameWrapper(Wrapper):
    """Passes each selected frame of every observation through `_convert`."""

    def __init__(self, env: gymnasium.Env, keys: Keys, **arguments: Any) -> None:
        super().__init__(env, keys=keys, **arguments)
        self._frames = FrameKeys(type(self).__name__, env.observation_space, keys)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, info = self.env.reset(seed=seed, options=options)
        return self.observation(observation), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._frames.map(self._convert, observation), reward, terminated, truncated, info

    def observation(self, observation: Any) -> Any:
        """What this wrapper makes of one of the inner env's observations."""
        return self._frames.map(self._convert, observation)

    def _convert(self, frame: Any, place: KeyPath) -> Any:
        raise NotImplementedError
