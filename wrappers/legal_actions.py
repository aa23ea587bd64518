"""Legal actions, for tree search."""

from typing import Any

import gymnasium
import numpy as np

from ..support.errors import ConfigError
from .parts.base import Info, Reset, Step, Wrapper, WrapperTraits


class LegalActions(Wrapper):
    """Adds `legal_actions()`, `action_mask()` and `info["action_mask"]`.

    Every action is legal, unless the env's own info has an `action_mask`.
    """

    traits = WrapperTraits(place=10.2, looks_at_frames=False, needs_discrete_actions=True)
    _STATE = ("_mask",)

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, gymnasium.spaces.Discrete):
            raise ConfigError(f"LegalActions needs Discrete actions, not {env.action_space}")
        self._first = int(env.action_space.start)
        self._mask = self._all = np.ones(env.action_space.n, np.int8)

    def legal_actions(self) -> list[int]:
        return (np.flatnonzero(self._mask) + self._first).tolist()

    def action_mask(self) -> np.ndarray:
        """1 for each legal action, as `action_space.sample(mask)` takes it."""
        return self._mask.copy()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._with_mask(info)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._with_mask(info)

    def _with_mask(self, info: Info) -> Info:
        self._mask = np.array(info["action_mask"], np.int8) if "action_mask" in info else self._all
        return {**info, "action_mask": self._mask.copy()}
