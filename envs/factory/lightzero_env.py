"""The env that LightZero's `AtariEnvLightZero` expects of `wrap_lightzero`."""

from typing import Any

import gymnasium

from ...wrappers.episodic_life import EpisodicLife
from ...wrappers.gymnasium_to_gym import GymnasiumToGym
from ...wrappers.parts.base import Info
from ...wrappers.parts.layers import layers
from ...wrappers.parts.snapshots import Snapshot, restore, snapshot
from ...wrappers.parts.space_conversion import gym


class LightZeroEnv(gym.Wrapper):  # type: ignore[name-defined]
    """A four-value Gym env over another, since LightZero reads spaces from its `env` and seeds that.

    LightZero seeds before every reset, also after a lost life. So here a seed waits for the next new game.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(_SeedsWholeGames(env))

    # Gym's own methods assume the API of the installed release.
    def reset(self, **arguments: Any) -> Any:
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, ...]:
        return self.env.step(action)

    def render(self, mode: str | None = None) -> Any:
        return self.env.render(mode)

    def get_snapshot(self) -> Snapshot:
        return snapshot(self.env)

    def set_snapshot(self, state: Snapshot) -> None:
        restore(self.env, state)


class _SeedsWholeGames(GymnasiumToGym):
    def _take_seed(self, options: Info | None) -> int | None:
        goes_on = any(isinstance(layer, EpisodicLife) and layer.is_between_lives for layer in layers(self.env))
        return None if goes_on and not options else super()._take_seed(options)
