"""Building an env from a config, and putting a config's wrappers around a vector env."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, overload

import gymnasium
from gymnasium.vector import VectorEnv

from .. import wrappers
from ..support.arguments import one_of
from ..support.errors import ConfigError, unknown
from ..wrappers.parts.base import KeepStateInCopies, check_gymnasium_api
from ..wrappers.parts.copies import CopiesWholeStack, needs_help_to_copy
from ..wrappers.parts.layers import layers
from ..wrappers.parts.normalizer_files import NO_STATISTICS, lacks_statistics, load_normalizers
from .atari import DeferScreens, DevelopScreens, can_defer_screens
from .config import WRAPPER_NAMES, ConfigSource, is_built_in
from .recipe import Layer, Recipe, for_a_batch, layers_of, resolve, settings_for

if TYPE_CHECKING:  # it imports gym, which is optional
    from ..wrappers.gymnasium_to_gym import GymnasiumToGym
    from .vector.wrapped import WrappedVectorEnv

_ADAPTER_APIS = {"gym": "0.21", "gym-0.26": "0.26"}


@overload
def make(config: ConfigSource, mode: str = ..., *, env: VectorEnv, **overrides: Any) -> "WrappedVectorEnv": ...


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
    env: gymnasium.Env | VectorEnv | None = None,
    api: str = "gymnasium",
    **overrides: Any,
) -> "gymnasium.Env[Any, Any] | GymnasiumToGym | WrappedVectorEnv":
    """Build the env that a preset name, YAML path, dict or env id describes.

    A keyword sets a key of the config (`env_id`, `normalizers`), a wrapper's arguments by its name
    (`WarpFrame={"width": 96}`; `FireReset=None` drops it), or else an argument of the env. `mode="eval"` leaves
    out what is for training only. `env`, also a vector env, is wrapped in place of a new one.
    `api="gym"` gives a four-value Gym
    env, and "gym-0.26" a five-value one.
    """
    one_of("api", api, ("gymnasium", *_ADAPTER_APIS))
    if isinstance(env, VectorEnv):
        return wrap_ready_made(env, config, mode, overrides | ({} if api == "gymnasium" else {"api": api}))
    recipe = resolve(config, mode, **overrides)
    base = recipe.base_env() if env is None else _adopt(env, recipe, overrides)
    stack = base
    try:
        for layer in _with_state_in_copies(base, _with_deferred_screens(base, _with_late_rendering(recipe.layers))):
            if layer.applies_to(stack):
                stack = layer.wrap(stack)
        _start_normalizers(stack, recipe.normalizers, mode, stacklevel=3)
    except BaseException:
        if env is None:
            base.close()
        raise
    if env is not None:
        _warn_of_other_settings(env, recipe)
    return stack if api == "gymnasium" else wrappers.GymnasiumToGym(stack, _ADAPTER_APIS[api])


def wrap_ready_made(envs: VectorEnv, config: ConfigSource, mode: str, overrides: dict[str, Any]) -> "WrappedVectorEnv":
    """Any library's vector env under a config's wrappers."""
    settings = settings_for(config, mode, overrides)
    for key in overrides:
        if key in ("env_id", "env_kwargs", "autoreset_mode") or key in settings["env_kwargs"]:
            raise ConfigError(f"a ready-made vector env takes no arguments, but got {key}=")
    stack = [*for_a_batch(layers_of(settings, "wrappers", mode)), *layers_of(settings, "vector_wrappers", mode)]
    if settings.get("max_episode_frames") is not None:
        raise ConfigError("a ready-made vector env keeps its own limit: pass max_episode_frames=None")
    return wrap_vector_env(envs, stack, settings.get("normalizers"), mode, is_ours=False)


def wrap_vector_env(
    envs: VectorEnv, stack: Sequence[Layer], normalizers: str | None, mode: str, is_ours: bool
) -> "WrappedVectorEnv":
    from .vector.wrapped import WrappedVectorEnv  # its package imports this module

    wrapped = WrappedVectorEnv(envs, [layer.wrap for layer in stack], is_ours)
    for layer in layers(wrapped.env)[: len(stack)]:
        if isinstance(layer, wrappers.VecNormalize):  # also without a file: SB3's EvalCallback brings statistics
            layer.update_running_mean = mode != "eval"
    _start_normalizers(wrapped, normalizers, mode, stacklevel=5)
    return wrapped


def _start_normalizers(env: Any, path: str | None, mode: str, stacklevel: int) -> None:
    if path is not None:
        load_normalizers(env, path, freeze=mode == "eval")
    if mode == "eval" and lacks_statistics(env):
        warnings.warn(NO_STATISTICS, stacklevel=stacklevel)


def _with_late_rendering(stack: Sequence[Layer]) -> list[Layer]:
    """`stack`, with AddRenderObservation directly beneath FrameSkip if no wrapper between them can tell."""
    for index, layer in enumerate(stack):
        if is_built_in(layer.wrapper, "AddRenderObservation"):
            blind = list(takewhile(lambda above: not above.traits.looks_at_frames, stack[index + 1 :]))
            rest = stack[index + 1 + len(blind) :]
            if rest and rest[0].wrapper is wrappers.FrameSkip:
                return [*stack[:index], *blind, layer, *rest]
    return list(stack)


def _with_deferred_screens(env: gymnasium.Env, stack: Sequence[Layer]) -> list[Layer]:
    """`stack`, with screens deferred as far up as no wrapper can tell, if `env` is a plain Atari game."""
    if not stack or not can_defer_screens(env):
        return list(stack)
    # FrameSkip pools deferred screens without reading them, and WarpFrame reads them itself.
    blind = list(takewhile(lambda x: not x.traits.looks_at_frames or x.wrapper is wrappers.FrameSkip, stack))
    rest = list(stack[len(blind) :])
    if not rest or rest[0].wrapper is not wrappers.WarpFrame or rest[0].needs_fire:
        rest.insert(0, Layer("DevelopScreens", DevelopScreens))
    return [Layer("DeferScreens", DeferScreens), *blind, *rest]


def _with_state_in_copies(env: gymnasium.Env, stack: list[Layer]) -> list[Layer]:
    """`stack`, with one of our wrappers in it if the env would not copy rightly by itself."""
    kinds = [*map(type, layers(env)), *(layer.wrapper for layer in stack if not layer.needs_fire)]
    has_ours = any(isinstance(kind, type) and issubclass(kind, CopiesWholeStack) for kind in kinds)
    if has_ours or not needs_help_to_copy(env.unwrapped):
        return stack
    return [Layer("KeepStateInCopies", KeepStateInCopies), *stack]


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
