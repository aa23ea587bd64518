"""The env that an evaluation plays in, from `evaluate`'s arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

from ...envs.factory.build import make
from ...envs.replay import ReplayEnv
from ...samples.coding import ActionCoding, groups_of
from ...samples.decoder import DecodesOutputs, OutputDecoder
from ...support.errors import ConfigError
from ...wrappers import PolicyView
from ...wrappers.parts.layers import layers
from ...wrappers.parts.normalizer_files import require_statistics


@dataclass(frozen=True)
class Stage:
    """All that a process needs to build the env.

    `view` holds `PolicyView`'s arguments, if there is an io. `record` is the folder that gets the episodes.
    """

    build: Callable[[], gymnasium.Env]
    view: Mapping[str, Any] | None
    registered_wrappers: int = 0
    record: Path | None = None

    def bare_env(self) -> gymnasium.Env:
        """The user's env, checked."""
        env = self.build()
        if not isinstance(env, gymnasium.Env):
            raise ConfigError(f"evaluate needs a Gymnasium env, not {env!r}; GymToGymnasium adapts a Gym one")
        require_statistics(env)
        return env

    def viewed(self, env: gymnasium.Env) -> gymnasium.Env:
        """`env` as the policy has it."""
        return env if self.view is None else PolicyView(env, **self.view)


def env_builder(config: Any, overrides: Mapping[str, Any], renders: bool = False) -> Callable[[], gymnasium.Env]:
    if isinstance(overrides.get("env", config), gymnasium.Env | gymnasium.vector.VectorEnv):
        raise ConfigError("evaluate builds its own envs: give it a config, or a function that returns a new env")
    if not callable(config):
        rendering: dict[str, Any] = {"render_mode": "rgb_array"} if renders else {}
        return partial(make, config, **{"mode": "eval", **overrides, **rendering})
    if overrides:
        raise ConfigError(f"unknown arguments {list(overrides)}: a function that builds the env takes no overrides")
    return config


def output_decoder(env: gymnasium.Env) -> OutputDecoder | None:
    """The decoder of an env that takes tokens, or other outputs in the policy's own units."""
    return next((layer.output_decoder for layer in layers(env) if isinstance(layer, DecodesOutputs)), None)


def output_coding(env: gymnasium.Env) -> ActionCoding | None:
    """What the policy's outputs mean in `env`, where its tokens, its io or its recording tell."""
    if decoder := output_decoder(env):
        hides_tokens = decoder.coding.tokenizer and not isinstance(env.action_space, gymnasium.spaces.MultiDiscrete)
        return None if hides_tokens else decoder.coding
    if isinstance(env.unwrapped, ReplayEnv):
        return ActionCoding(env.unwrapped.dataset.action_layout, None, None, groups=groups_of(env.unwrapped.dataset))
    return None
