"""Each game's score."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from ..support.errors import ConfigError
from .parts.base import Info, Reset, Step, Wrapper
from .parts.layers import WrapperTraits, layers, traits_of
from .parts.vector_steps import StepReader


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


class VectorEpisodeStatistics(VectorWrapper):
    """`EpisodeStatistics` for any Gymnasium vector env. `info["_episode"]` marks the envs whose episode has ended.

    Gymnasium's own miscounts after a reset of some envs, and its older releases also in SameStep mode.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._reader = StepReader(env)
        self._scores, self._steps = np.zeros(self.num_envs), np.zeros(self.num_envs, int)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        mask = options.get("reset_mask") if isinstance(options, dict) else None
        observations, infos = self.env.reset(seed=seed, options=options)
        began = self._reader.after_reset(observations, infos, mask).began
        self._scores[began] = self._steps[began] = 0
        return observations, infos

    def step(self, actions: Any) -> Any:
        *arrays, infos = result = self.env.step(actions)
        steps = self._reader.after_step(*result)
        self._scores += steps.rewards
        self._steps += steps.stepped
        if (ended := steps.ended).any():
            if "episode" in infos:
                raise ConfigError('this vector env has an info["episode"] of its own: pass EpisodeStatistics=None')
            episode = {"r": np.where(ended, self._scores, 0), "l": np.where(ended, self._steps, 0)}
            infos = {**infos, "episode": episode, "_episode": ended}
            self._scores[ended] = self._steps[ended] = 0
        return *arrays, infos

    def get_snapshot(self) -> tuple[Any, ...]:
        return self._scores, self._steps, self._reader.awaits_reset

    def set_snapshot(self, state: tuple[Any, ...]) -> None:
        self._scores, self._steps, self._reader.awaits_reset = state
