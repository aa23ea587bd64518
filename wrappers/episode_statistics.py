"""Each game's score."""

from typing import Any

import gymnasium

from ..support.errors import ConfigError
from .parts.base import Info, Reset, Step, Wrapper
from .parts.layers import WrapperTraits, layers, traits_of


class EpisodeStatistics(Wrapper):
    """Adds `info["episode"] = {"r": score, "l": steps}` to the last step of each whole game."""

    traits = WrapperTraits(place=3.1, looks_at_frames=False, reports_score=True)
    _STATE = ("_score", "_steps")

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        for layer in layers(env):
            if traits_of(layer).hides_score:
                name = type(layer).__name__
                raise ConfigError(f"EpisodeStatistics would miss the game's true score: apply it before {name}")
        self._score, self._steps = 0.0, 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._score, self._steps = 0.0, 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._score += float(reward)
        self._steps += 1
        if terminated or truncated:
            info = self.with_score(info)
        return observation, reward, terminated, truncated, info

    def with_score(self, info: Info) -> Info:
        """`info` with the game so far, for the step that ends it."""
        return {**info, "episode": {"r": self._score, "l": self._steps}}
