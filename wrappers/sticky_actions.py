"""Actions that sometimes stick."""

import copy
import warnings
from typing import Any

import gymnasium
import numpy as np

from ..support.arguments import share
from .parts.ale import atari_env
from .parts.base import Info, Reset, Step, Wrapper, WrapperTraits

_NUMBERS = (int, np.generic)


class StickyActions(Wrapper):
    """Repeats the last action taken, in place of the agent's, with the given probability; never on a first step."""

    traits = WrapperTraits(place=1.3, looks_at_frames=False)
    _STATE = ("_last_action",)

    def __init__(self, env: gymnasium.Env, repeat_action_probability: float = 0.25) -> None:
        super().__init__(env, repeat_action_probability=repeat_action_probability)
        self.repeat_action_probability = share("repeat_action_probability", repeat_action_probability, 1)
        game = atari_env(env)
        if game is not None and game.ale.getFloat("repeat_action_probability"):
            warnings.warn(
                "the emulator's actions stick already: make it with repeat_action_probability=0", stacklevel=2
            )
        self._last_action: Any = None
        self._random: Any = None  # the env's generator, kept since finding it walks the whole stack

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        start = self.env.reset(seed=seed, options=options)
        self._last_action = self._random = None
        return start

    def step(self, action: Any) -> Step:
        if self._random is None:
            self._random = self.np_random
        if self._last_action is None or self._random.random() >= self.repeat_action_probability:
            # An agent may write its next action into the same array.
            self._last_action = action if isinstance(action, _NUMBERS) else copy.deepcopy(action)
        return self.env.step(self._last_action)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_random": None}  # a copied simulator makes its generator anew
