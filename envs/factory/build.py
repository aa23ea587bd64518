"""Building an env from a config."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import gymnasium

from ... import wrappers
from ...configs.loader import ConfigSource
from ...support.arguments import one_of
from ...support.errors import ConfigError, unknown
from ...wrappers.parts.base import check_gymnasium_api
from ...wrappers.parts.copies import keep_state_in_copies
from ...wrappers.parts.normalizer_files import NO_STATISTICS, lacks_statistics, load_normalizers
from ..atari import with_deferred_screens
from .recipe import Recipe, resolve
from .wrapper_names import WRAPPER_NAMES

if TYPE_CHECKING:  # it imports gym, which is optional
    from ...wrappers.gymnasium_to_gym import GymnasiumToGym

_ADAPTER_APIS = {"gym": "0.21", "gym-0.26": "0.26"}


@overload
def make(
    config: ConfigSource,
    mode: str = ...,
    *,
    env: gymnasium.Env | None = ...,
    api: Literal["gymnasium"] = ...,
    **overrides: Any,
) -> gymnasium.Env[Any, Any]: ...


@overload
def make(
    config: ConfigSource,
    mode: str = ...,
    *,
    env: gymnasium.Env | None = ...,
    api: Literal["gym", "gym-0.26"],
    **overrides: Any,
) -> "GymnasiumToGym": ...


def make(
    config: ConfigSource,
    mode: str = "train",
    *,
    env: gymnasium.Env | None = None,
    api: str = "gymnasium",
    **overrides: Any,
) -> "gymnasium.Env[Any, Any] | GymnasiumToGym":
    """Build the env that a preset name, YAML path, dict or env id describes.

    A keyword sets a key of the config (`env_id`, `normalizers`), a wrapper's arguments by its name
    (`WarpFrame={"width": 96}`; `FireReset=None` drops it), or else an argument of the env. `mode="eval"` leaves
    out what is for training only. `env` is wrapped in place of a new one. `api="gym"` gives a four-value Gym
    env, and "gym-0.26" a five-value one.
    """
    one_of("api", api, ("gymnasium", *_ADAPTER_APIS))
    recipe = resolve(config, mode, **overrides)
    base = recipe.base_env() if env is None else _adopt(env, recipe, overrides)
    stack = base
    try:
        for layer in with_deferred_screens(base, recipe.layers):
            if layer.applies_to(stack):
                stack = layer.wrap(stack)
        if recipe.normalizers is not None:
            load_normalizers(stack, recipe.normalizers, freeze=mode == "eval")
    except BaseException:
        if env is None:
            base.close()
        raise
    keep_state_in_copies(stack)
    if env is not None:
        _warn_of_other_settings(env, recipe)
    if mode == "eval" and lacks_statistics(stack):
        warnings.warn(NO_STATISTICS, stacklevel=2)
    return stack if api == "gymnasium" else wrappers.GymnasiumToGym(stack, _ADAPTER_APIS[api])


def _adopt(env: gymnasium.Env, recipe: Recipe, overrides: Mapping[str, Any]) -> gymnasium.Env:
    """A ready-made env as the recipe's base."""
    check_gymnasium_api(env, "gymreel.make")
    for key in overrides:
        if key in ("env_id", "env_kwargs") or key in recipe.env_kwargs:
            choices = ("max_episode_frames", *WRAPPER_NAMES)
            raise ConfigError(f"a ready-made env takes no arguments: {unknown('keyword', key, choices)}")
    own_cap = _settings(env).get("max_num_frames_per_episode")
    if recipe.max_episode_frames in (None, own_cap):
        return env
    return wrappers.TimeLimit(env, recipe.max_episode_frames)


def _warn_of_other_settings(env: gymnasium.Env, recipe: Recipe) -> None:
    settings = _settings(env)
    own_cap = settings.get("max_num_frames_per_episode")
    if own_cap and own_cap < (recipe.max_episode_frames or 0):
        warnings.warn(f"max_episode_frames is never reached: the env has an inner limit of {own_cap}", stacklevel=3)
    for key, wanted in recipe.env_kwargs.items():
        if isinstance(wanted, str | int | float) and settings.get(key, wanted) != wanted:
            warnings.warn(
                f"the env was made with {key}={settings[key]!r}, where the config has {wanted!r}", stacklevel=3
            )


def _settings(env: gymnasium.Env) -> dict[str, Any]:
    return env.unwrapped.spec.kwargs if env.unwrapped.spec else {}
