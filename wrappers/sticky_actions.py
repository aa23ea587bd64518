"""Actions that sometimes stick."""

import copy
import warnings
from typing import Any

import gymnasium
import numpy as np

from ..support.errors import ConfigError
from .parts.base import Info, Reset, Step, Wrapper

_NUMBERS = (int, np.generic)


class StickyActions(Wrapper):
    """Repeats the last action taken, in place of the agent's, with the given probability; never on a first step."""

    def __init__(self, env: gymnasium.Env, repeat_action_probability: float = 0.25) -> None:
        super().__init__(env, repeat_action_probability=repeat_action_probability)
        if (
            not isinstance(repeat_action_probability, int | float | np.floating)
            or not 0 <= repeat_action_probability <= 1
        ):
            raise ConfigError(f"repeat_action_probability must be from 0 to 1, not {repeat_action_probability!r}")
        emulator = getattr(env.unwrapped, "ale", None)
        if hasattr(emulator, "getFloat") and emulator.getFloat("repeat_action_probability"):  # type: ignore[union-attr]
            warnings.warn(
                "the emulator's actions stick already: make it with repeat_action_probability=0", stacklevel=2
            )
        self.repeat_action_probability: float = float(repeat_action_probability)
        self._last_action: Any = None
        self._random: np.random.Generator = self.np_random

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        start = self.env.reset(seed=seed, options=options)
        self._last_action = None
        self._random = self.np_random  # a seed makes a new one, and finding it walks the whole stack
        return start

    def step(self, action: Any) -> Step:
        if self._last_action is None or self._random.random() >= self.repeat_action_probability:
            # An agent may write its next action into the same array.
            self._last_action = action if isinstance(action, _NUMBERS) else copy.deepcopy(action)
        return self.env.step(self._last_action)
