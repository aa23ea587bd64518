"""Random starts."""

from typing import Any

import gymnasium
import numpy as np

from ..support.arguments import whole_number
from ..support.errors import ConfigError
from .parts.base import Info, Reset, Wrapper, WrapperTraits, play_opening

MAX_NOOPS = 100_000


class NoopReset(Wrapper):
    """Takes from `noop_min` to `noop_max` no-ops after each reset, by the env's seed. `noop_max=0` takes none."""

    traits = WrapperTraits(place=1.4, looks_at_frames=False)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, noop_max: int = 30, noop_action: Any = 0, noop_min: int = 1) -> None:
        super().__init__(env, noop_max=noop_max, noop_action=noop_action, noop_min=noop_min)
        self.noop_max = whole_number("noop_max", noop_max, 0, MAX_NOOPS)
        self.noop_min = min(whole_number("noop_min", noop_min, 0, max(self.noop_max, 1)), self.noop_max)
        space = env.action_space
        self.noop_action = noop_action
        if isinstance(space, gymnasium.spaces.Box):  # one number stands for all joints, and YAML has no arrays
            action = np.asarray(noop_action, space.dtype)
            self.noop_action = action if action.ndim else np.full(space.shape, action)
        if not space.contains(self.noop_action):
            raise ConfigError(f"NoopReset: noop_action {noop_action!r} is not in the action space {space}")

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        start = self.env.reset(seed=seed, options=options)
        count = self.np_random.integers(self.noop_min, self.noop_max + 1)
        return play_opening(self.env, start, [self.noop_action] * count, options)
