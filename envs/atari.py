"""Atari at the emulator's speed: the screen stays unread until a wrapper needs its pixels.

    emulator > DeferScreens > NoopReset > FrameSkip > EpisodicLife > WarpFrame > FrameStack
                            |<-- a Screen goes up in place of pixels -->|

Any other wrapper that looks at frames gets DevelopScreens put under it, and so sees ordinary arrays.
"""

import importlib.util
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from ..wrappers.parts.ale import Emulator, atari_arguments, atari_env, uses_generator
from ..wrappers.parts.base import Info, KeepStateInCopies, Reset, Step, Wrapper
from ..wrappers.parts.layers import WrapperTraits, layers


class DeferScreens(Wrapper):
    """Steps ale-py's emulator directly, and gives a `Screen` where its env would give pixels."""

    traits = WrapperTraits(is_transparent=True)
    _STATE = ("_has_reset",)

    def __init__(self, env: gymnasium.Env) -> None:
        from .atari_screen import Screen  # numba takes half a second to import

        super().__init__(env)
        self._emulator = Emulator(env.unwrapped)
        self._screen = Screen(self._emulator)
        self._has_reset = False
        self.just_loaded: Any = None  # the console's state that stands in for loading the ROM: see `quicken_resets`

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._has_reset = True
        if seed is None or self.just_loaded is None:
            return self._screen, self.env.reset(seed=seed, options=options)[1]
        game = self._emulator.game
        gymnasium.Env.reset(game, seed=seed)
        seeds = game.seed_game(seed)
        game.ale.restoreState(self.just_loaded)
        return self._screen, {**self.env.reset(options=options)[1], "seeds": seeds}

    def step(self, action: Any) -> Step:
        if not self._has_reset:  # let the env beneath object
            return self._screen, *self.env.step(action)[1:]
        return self._emulator.step(self._screen, action)


class DevelopScreens(Wrapper, gymnasium.ObservationWrapper):
    """Turns each `Screen` into the array that it stands for."""

    traits = WrapperTraits(is_transparent=True)
    _STATE = ()

    def observation(self, screen: Any) -> np.ndarray:
        return np.asarray(screen)


def can_defer_screens(env: gymnasium.Env) -> bool:
    """Whether `env` is a plain Atari game, with no wrapper that would miss the steps that go past it."""
    *wrappers, game = layers(env)
    return (
        atari_env(env) is not None
        and Emulator.fits(game)
        and all(type(layer) in (OrderEnforcing, PassiveEnvChecker, KeepStateInCopies) for layer in wrappers)
        and importlib.util.find_spec("numba") is not None
    )


def atari_game(env: gymnasium.Env) -> str | None:
    """The name of the ALE game beneath `env`, if there is one."""
    game = atari_env(env)
    return None if game is None else atari_arguments(game)["game"]


def quicken_resets(env: gymnasium.Env) -> None:
    """Let the seeded resets of a new Atari stack skip loading the ROM, which takes as long as 250 steps.

    Only loading seeds the emulator, so a game that draws no random number plays the very same. Other games, and
    stacks without `DeferScreens`, are left alone.
    """
    stack = layers(env)
    game = stack[-1]
    is_new = any(isinstance(layer, OrderEnforcing) and not layer.has_reset for layer in stack)
    for layer in stack:
        if is_new and isinstance(layer, DeferScreens) and not uses_generator(game):
            layer.just_loaded = game.ale.cloneState(include_rng=True)
