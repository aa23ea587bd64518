"""Where in a stack the screen can stay unread.

    emulator > DeferScreens > NoopReset > FrameSkip > EpisodicLife > WarpFrame > FrameStack
                            |<-- a Screen goes up in place of pixels -->|

Any other wrapper beneath WarpFrame gets DevelopScreens put under it, and so sees ordinary arrays.
"""

import importlib.util
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import gymnasium
import numpy as np

from ... import wrappers
from ...wrappers.parts.base import Info, Reset, Step, Wrapper
from ...wrappers.parts.layers import layers
from ...wrappers.parts.simulator_state import atari_env
from ..layer import Layer

# Each of these passes on the latest observation of the env beneath it, and at most pools it with an earlier one.
_BLIND = (
    "ClipReward",
    "EpisodeStatistics",
    "EpisodicLife",
    "FireReset",
    "FrameSkip",
    "LegalActions",
    "NoopReset",
    "RecordVideo",
    "StickyActions",
    "TimeLimit",
)
# What the fast path uses of ale-py's env, most of it private. A release that lacks any gets the plain wrappers.
_MEMBERS = ("_action_set", "_frameskip", "_get_info", "_get_obs", "_obs_type", "ale", "continuous", "sound_obs")


class DeferScreens(Wrapper):
    """Steps ale-py's emulator directly, and gives a `Screen` where its env would give pixels."""

    _STATE = ("_has_reset",)

    def __init__(self, env: gymnasium.Env) -> None:
        from .screen import Screen  # numba takes half a second to import

        super().__init__(env)
        self._game = atari_env(env)
        self._screen = Screen(self._game)
        self._has_reset = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._has_reset = True
        return self._screen, self.env.reset(seed=seed, options=options)[1]

    def step(self, action: Any) -> Step:
        if not self._has_reset:  # let the env beneath object
            return self._screen, *self.env.step(action)[1:]
        game = self._game
        ale = game.ale
        reward = float(ale.act(game._action_set[action]))
        if not ale.game_over():
            return self._screen, reward, False, False, game._get_info()
        return self._screen, reward, ale.game_over(with_truncation=False), ale.game_truncated(), game._get_info()


class DevelopScreens(Wrapper):
    """Turns each `Screen` into the array that it stands for."""

    _STATE = ()

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        screen, info = self.env.reset(seed=seed, options=options)
        return np.asarray(screen), info

    def step(self, action: Any) -> Step:
        screen, reward, terminated, truncated, info = self.env.step(action)
        return np.asarray(screen), reward, terminated, truncated, info


def with_deferred_screens(env: gymnasium.Env, stack: Sequence[Layer]) -> list[Layer]:
    """`stack`, with screens deferred as far up as no wrapper can tell, if `env` is a plain Atari game."""
    if not stack or not _is_plain_game(env) or importlib.util.find_spec("numba") is None:
        return list(stack)
    blind_wrappers = [getattr(wrappers, name) for name in _BLIND]
    blind = list(takewhile(lambda layer: layer.wrapper in blind_wrappers, stack))
    rest = list(stack[len(blind) :])
    if not rest or rest[0].wrapper is not wrappers.WarpFrame or rest[0].needs_fire:
        rest.insert(0, Layer("DevelopScreens", DevelopScreens, {}))
    return [Layer("DeferScreens", DeferScreens, {}), *blind, *rest]


def _is_plain_game(env: gymnasium.Env) -> bool:
    """Whether `env.step` is one frame of the emulator with a picture, and no more."""
    *around, game = layers(env)
    checks = (gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker)
    return (
        atari_env(env) is not None
        and type(game).__module__ == "ale_py.env"  # a subclass may step another way
        and set(_MEMBERS) <= set(dir(game))
        and all(type(layer) in checks for layer in around)
        and game._frameskip == 1
        and game._obs_type != "ram"
        and not (game.continuous or game.sound_obs)
    )
