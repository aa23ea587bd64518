"""Lives as episodes."""

from typing import Any

import gymnasium

from ..support.errors import ConfigError
from .parts.base import Info, Reset, Step, Wrapper, WrapperTraits, play_opening


def lost_life(before: int, after: int) -> bool:
    """The last life does not count: some games show no lives for a few frames before they end by themselves."""
    return 0 < after < before


class EpisodicLife(Wrapper):
    """Ends an episode when `info["lives"]` falls.

    A plain `reset()` right after that takes one no-op and goes on with the game. Any other reset starts a new game.
    """

    traits = WrapperTraits(place=4.1, looks_at_frames=False, needs_discrete_actions=True, hides_score=True)
    _STATE = ("_lives", "is_between_lives")

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, gymnasium.spaces.Discrete):
            raise ConfigError(f"EpisodicLife needs Discrete actions, the first a no-op, not {env.action_space}")
        self._noop = int(env.action_space.start)
        self._lives = 0
        self.is_between_lives = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        if self.is_between_lives and seed is None and not options:
            observation, info = play_opening(self.env, (None, {}), [self._noop], options)
        else:
            observation, info = self.env.reset(seed=seed, options=options)
        self._lives = info.get("lives", 0)
        self.is_between_lives = False
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if "lives" not in info:
            raise ConfigError(f'EpisodicLife needs info["lives"], which {self.env.unwrapped} does not give')
        died = bool(lost_life(self._lives, info["lives"]))
        self._lives = info["lives"]
        self.is_between_lives = died and not (terminated or truncated)
        return observation, reward, terminated or died, truncated, info
