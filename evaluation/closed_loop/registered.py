"""Where, in a stack of wrappers, the env ends as it was registered. That env is the task, and defines the reward."""

from collections.abc import Sequence
from contextlib import closing

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import load_env_creator

from ...envs.atari import DeferScreens
from ...wrappers.parts.layers import layers

# `gymnasium.make` adds these or not, as its caller asks.
_OPTIONAL = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.TimeLimit, wrappers.RenderCollection)


def count_registered_wrappers(env: gymnasium.Env) -> int:
    """How many of `env`'s wrappers come with its id. Only an id that may have some is built, and never stepped."""
    made, own = env.unwrapped.spec, _wrappers(env)
    spec = made and gymnasium.registry.get(made.id)
    if made is None or spec is None or not own or spec.namespace == "gymreel":  # our presets are training stacks
        return 0
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    if creator is type(env.unwrapped) and not spec.additional_wrappers:
        return 0
    with closing(gymnasium.make(spec, **made.kwargs)) as registered:
        kinds = [type(wrapper).__qualname__ for wrapper in _wrappers(registered)]
    return len(kinds) if kinds == [type(wrapper).__qualname__ for wrapper in own[: len(kinds)]] else 0


def task_of(env: gymnasium.Env, registered_wrappers: int) -> gymnasium.Env:
    """The layer of `env` whose rewards count."""
    # DeferScreens steps the emulator itself, so nothing beneath it sees a step.
    deferring = [layer for layer in layers(env) if isinstance(layer, DeferScreens)]
    return _wrappers(env)[registered_wrappers - 1] if registered_wrappers else [*deferring, env.unwrapped][0]


def _wrappers(env: gymnasium.Env) -> Sequence[gymnasium.Env]:
    """From the inside out."""
    return [layer for layer in layers(env)[-2::-1] if not isinstance(layer, _OPTIONAL)]
