"""A cap on an episode's length."""

import warnings
from typing import Any

import gymnasium

from ..support.arguments import whole_number
from .episode_statistics import EpisodeStatistics
from .episodic_life import EpisodicLife
from .frame_skip import FrameSkip
from .parts.base import Info, Reset, Step, Wrapper, WrapperTraits, layers


class TimeLimit(Wrapper):
    """Truncates after `max_episode_steps` steps of the env that it wraps; None is no limit.

    Unlike Gymnasium's, it keeps its place in a stack that is rebuilt from a spec.
    """

    traits = WrapperTraits(place=10.1, looks_at_frames=False)
    _STATE = ("_steps",)

    def __init__(self, env: gymnasium.Env, max_episode_steps: int | None) -> None:
        super().__init__(env, max_episode_steps=max_episode_steps)
        self.max_episode_steps = None
        if max_episode_steps is not None:
            self.max_episode_steps = whole_number("max_episode_steps", max_episode_steps)
            _warn_of_shorter_limit(env, self.max_episode_steps)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if self.max_episode_steps is not None and self._steps >= self.max_episode_steps:
            return observation, reward, terminated, True, info if terminated or truncated else self._cut_off(info)
        return observation, reward, terminated, truncated, info

    def _cut_off(self, info: Info) -> Info:
        """An EpisodeStatistics beneath cannot see that the game ends here."""
        statistics = next((layer for layer in layers(self.env) if isinstance(layer, EpisodeStatistics)), None)
        return info if statistics is None else statistics.with_score(info)


def _warn_of_shorter_limit(env: gymnasium.Env, limit: int) -> None:
    frames_per_step = 1
    for layer in layers(env):
        if isinstance(layer, EpisodicLife):  # a limit beneath it is on the game, and ours on a life
            return
        if isinstance(layer, FrameSkip):
            frames_per_step *= layer.skip
        inner = None
        if isinstance(layer, TimeLimit):
            inner = layer.max_episode_steps
        elif isinstance(layer, gymnasium.wrappers.TimeLimit):
            inner = layer._max_episode_steps
        if inner is not None and inner <= (limit - 1) * frames_per_step:
            warnings.warn(
                f"TimeLimit of {limit} is never reached, since the env has an inner limit of {inner} steps; "
                "gymnasium.make(..., max_episode_steps=-1) makes an env without one",
                stacklevel=3,
            )
            return
