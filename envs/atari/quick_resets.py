"""Seeded Atari resets without loading the ROM again, which takes as long as 250 steps."""

from functools import partial

import gymnasium
from gymnasium.wrappers import OrderEnforcing

from ...wrappers.parts.layers import layers
from ...wrappers.parts.simulator_state import atari_arguments, atari_env, uses_generator


def atari_game(env: gymnasium.Env) -> str | None:
    """The name of the ALE game beneath `env`, if there is one."""
    game = atari_env(env)
    return None if game is None else atari_arguments(game)["game"]


def quicken_resets(env: gymnasium.Env) -> None:
    """Make a new Atari env go back to its state of now, where it would load the ROM. Other envs are left alone.

    Only loading seeds the emulator, so a game that draws no random number plays the very same.
    """
    game = atari_env(env)
    is_new = any(isinstance(layer, OrderEnforcing) and not layer.has_reset for layer in layers(env))
    if is_new and game is not None and "load_game" in dir(game) and not uses_generator(game):
        game.load_game = partial(game.ale.restoreState, game.ale.cloneState(include_rng=True))
