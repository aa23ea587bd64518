"""Seeded Atari resets without loading the ROM again, which takes as long as 250 steps."""

from functools import partial
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing

from ...wrappers.parts.base import layers


def atari_game(env: gymnasium.Env) -> str | None:
    """The name of the ALE game beneath `env`, if there is one."""
    inner = env.unwrapped
    return inner.spec.kwargs.get("game") if inner.spec and hasattr(inner, "ale") else None


def quicken_resets(env: gymnasium.Env) -> None:
    """Make a new Atari env go back to its state of now, where it would load the ROM. Other envs are left alone.

    Only loading seeds the emulator, but the seed serves nothing but sticky actions. So a game without them plays
    the very same.
    """
    inner: Any = env.unwrapped
    is_new = any(isinstance(layer, OrderEnforcing) and not layer.has_reset for layer in layers(env))
    if is_new and atari_game(env):
        stickiness = inner.spec.kwargs.get("repeat_action_probability"), inner.ale.getFloat("repeat_action_probability")
        if stickiness == (0, 0):
            inner.load_game = partial(inner.ale.restoreState, inner.ale.cloneState(include_rng=True))
