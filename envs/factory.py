"""Building an env from a config: the recipe for a mode, the env beneath its wrappers, and the stack."""

import importlib
import importlib.util
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, overload

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from .. import wrappers
from ..support.arguments import one_of, whole_number
from ..support.errors import ConfigError, require, unknown
from ..wrappers.fire_reset import has_fire
from ..wrappers.parts.base import KeepStateInCopies, check_gymnasium_api
from ..wrappers.parts.copies import CopiesWholeStack, needs_help_to_copy
from ..wrappers.parts.layers import WrapperTraits, layers, traits_of
from ..wrappers.parts.normalizer_files import NO_STATISTICS, lacks_statistics, load_normalizers
from ..wrappers.time_limit import TimeLimit
from .atari import DeferScreens, DevelopScreens, can_defer_screens
from .config import (
    KEYS,
    WRAPPER_NAMES,
    ConfigSource,
    entry_name,
    find_wrapper,
    is_built_in,
    layered,
    read_config,
    split_entry,
    version_advice,
)
from .registration import ATARI_PRESETS

if TYPE_CHECKING:  # it imports gym, which is optional
    from ..wrappers.gymnasium_to_gym import GymnasiumToGym

_ADAPTER_APIS = {"gym": "0.21", "gym-0.26": "0.26"}
MODES = ("train", "eval")
_ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"
_OF_GYMNASIUM_MAKE = ("max_episode_steps", "disable_env_checker")


@dataclass(frozen=True)
class Layer:
    """One wrapper of a stack, not yet built."""

    name: str
    wrapper: Callable[..., Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    needs_fire: bool = False

    @property
    def traits(self) -> WrapperTraits:
        return traits_of(self.wrapper)

    def applies_to(self, env: gymnasium.Env) -> bool:
        return not self.needs_fire or has_fire(env)

    def wrap(self, env: gymnasium.Env) -> Any:
        if self.traits.needs_array and isinstance(env.observation_space, spaces.Dict | spaces.Tuple):
            env = gymnasium.wrappers.FlattenObservation(env)
        return self.wrapper(env, **self.arguments)


@dataclass(frozen=True)
class Recipe:
    """All that is needed to build an env. `layers` run from the innermost outwards."""

    env_id: str | None
    env_kwargs: dict[str, Any]
    max_episode_frames: int | None
    replaces_limit: bool
    layers: tuple[Layer, ...]
    normalizers: str | None = None

    def base_env(self) -> gymnasium.Env:
        """The env beneath all layers, with the cap on its frames."""
        if self.env_id is None:
            raise ConfigError("the config names no env: give env_id=, or a ready-made env=")
        hints = (*KEYS, *WRAPPER_NAMES)
        return _make_base_env(self.env_id, self.env_kwargs, self.max_episode_frames, self.replaces_limit, hints)

    def stages(self) -> Iterator[tuple[str, gymnasium.Env]]:
        """The env's id and the bare env, then each wrapper's name and the stack up to it. Any of them can be run."""
        env = self.base_env()
        yield str(self.env_id), env
        for layer in self.layers:
            if layer.applies_to(env):
                env = layer.wrap(env)
                yield layer.name, env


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
        for layer in _with_state_in_copies(base, _with_deferred_screens(base, recipe.layers)):
            if layer.applies_to(stack):
                stack = layer.wrap(stack)
        if recipe.normalizers is not None:
            load_normalizers(stack, recipe.normalizers, freeze=mode == "eval")
    except BaseException:
        if env is None:
            base.close()
        raise
    if env is not None:
        _warn_of_other_settings(env, recipe)
    if mode == "eval" and lacks_statistics(stack):
        warnings.warn(NO_STATISTICS, stacklevel=2)
    return stack if api == "gymnasium" else wrappers.GymnasiumToGym(stack, _ADAPTER_APIS[api])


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


def resolve(config: ConfigSource, mode: str = "train", **overrides: Any) -> Recipe:
    """The recipe that `make` follows for these arguments. Nothing is built."""
    if not isinstance(mode, str):
        raise ConfigError(f"mode is 'train' or 'eval'; for the env's own mode, write env_kwargs={{'mode': {mode!r}}}")
    one_of("mode", mode, MODES)
    if isinstance(config, str) and config.startswith("gymreel/"):  # or the preset behind the id would miss `mode`
        config = ATARI_PRESETS.get(config.removeprefix("gymreel/"), config)
    settings = layered(read_config(config), {key: overrides[key] for key in overrides if key in KEYS})
    wrapper_names = {*WRAPPER_NAMES, *map(entry_name, settings["wrappers"])}
    edits = {key: value for key, value in overrides.items() if key in wrapper_names}
    env_kwargs = {key: value for key, value in overrides.items() if key not in KEYS and key not in edits}
    settings = layered(settings, {"wrappers": edits, "env_kwargs": env_kwargs})

    stack = tuple(layer for entry in settings["wrappers"] if (layer := _layer(entry, mode)))
    _refuse_conflicts(settings["env_kwargs"], stack)
    defaults = {"render_mode": "rgb_array"} if any(layer.traits.renders for layer in stack) else {}
    has_limit = any(is_built_in(layer.wrapper, "TimeLimit") for layer in stack)
    return Recipe(
        env_id=settings["env_id"],
        env_kwargs={**defaults, **settings["env_kwargs"]},
        max_episode_frames=_frame_cap(settings.get("max_episode_frames"), mode),
        replaces_limit="max_episode_frames" in settings or has_limit,
        layers=stack,
        normalizers=settings.get("normalizers"),
    )


def _frame_cap(cap: Any, mode: str) -> int | None:
    if isinstance(cap, Mapping):
        if set(cap) != set(MODES):
            raise ConfigError(f"max_episode_frames must be one number, or one each for train and eval, not {cap!r}")
        cap = cap[mode]
    return None if cap is None else whole_number("max_episode_frames", cap, most=2**31 - 1)


def _layer(entry: Any, mode: str) -> Layer | None:
    """The entry's layer, or None where `mode` leaves it out. It is checked in either case."""
    name = entry_name(entry)
    wrapper, arguments = split_entry(entry)
    only = arguments.pop("only", None)
    if only is not None:
        one_of(f"condition for {name}", only, (*MODES, "has_fire"))
    wrapper = find_wrapper(wrapper) if isinstance(wrapper, str) else wrapper
    if isinstance(wrapper, type) and issubclass(wrapper, gymnasium.vector.VectorWrapper):
        raise ConfigError(f"{name} wraps a vector env, and `wrappers` is for each single env")
    _check_arguments(name, wrapper, arguments)
    return None if only in MODES and only != mode else Layer(name, wrapper, arguments, only == "has_fire")


def _check_arguments(name: str, wrapper: Callable[..., Any], arguments: dict[str, Any]) -> None:
    signature = inspect.signature(wrapper)
    try:
        signature.bind(None, **arguments)
    except TypeError as error:
        known = [*list(signature.parameters)[1:], "only"]
        wrong = [key for key in arguments if key not in known]
        raise ConfigError(unknown(f"argument of {name}", wrong[0], known) if wrong else f"{name}: {error}") from None


def _refuse_conflicts(env_kwargs: Mapping[str, Any], stack: Sequence[Layer]) -> None:
    """One message names every wrapper in the way. Each wrapper would name only itself, and not the env's argument."""
    skips = [layer for layer in stack if layer.name == "FrameSkip" and is_built_in(layer.wrapper, layer.name)]
    if skips and "max_episode_steps" in env_kwargs:
        raise ConfigError(
            "max_episode_steps would count frames beneath FrameSkip: give max_episode_frames=, "
            "or TimeLimit={'max_episode_steps': ...} to count the agent's steps"
        )
    causes, fixes = [], []
    renders_observations = any(layer.traits.renders and layer.traits.looks_at_frames for layer in stack)
    if env_kwargs.get("obs_type") == "ram" and not renders_observations:
        fixes += ["FrameSkip={'max_pool': False}" for layer in skips if layer.arguments.get("max_pool")]
        fixes += [f"{layer.name}=None" for layer in stack if layer.traits.needs_images]
        if fixes:
            causes.append("obs_type='ram' gives no image")
    if env_kwargs.get("continuous") and (in_the_way := [x.name for x in stack if x.traits.needs_discrete_actions]):
        causes.append("continuous=True gives no discrete actions")
        fixes += [f"{name}=None" for name in in_the_way]
    if causes:
        raise ConfigError(f"{' and '.join(causes)}, which some wrappers need: also pass {', '.join(fixes)}")


def _make_base_env(
    env_id: str, env_kwargs: dict[str, Any], max_frames: int | None, replace_limit: bool, hints: Iterable[str]
) -> gymnasium.Env:
    """The env, cut off after `max_frames`. An unknown argument is matched against its own names and `hints`."""
    spec = _find_spec(env_id)
    is_atari = spec.entry_point == _ATARI_ENTRY_POINT
    limit: dict[str, Any] = {}
    if replace_limit:
        limit = {"max_num_frames_per_episode": max_frames} if is_atari else {"max_episode_steps": -1}
    try:
        env = gymnasium.make(spec, **{**limit, **env_kwargs})
    except TypeError as error:
        known = _parameters(spec)
        strangers = [key for key in env_kwargs if key not in (*(known or ()), *_OF_GYMNASIUM_MAKE)]
        if known is None or not strangers:
            raise
        raise ConfigError(unknown(f"argument for {env_id}", strangers[0], [*known, *hints])) from error
    return env if is_atari or max_frames is None else TimeLimit(env, max_frames)


def _find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if name not in gymnasium.registry and (
        name.startswith("ALE/") or "NoFrameskip" in name or importlib.util.find_spec("ale_py")
    ):
        require("ale_py", "atari")  # registers its games
    try:
        if module:
            importlib.import_module(module)
        return gymnasium.spec(name)
    except (ImportError, gymnasium.error.Error) as error:
        raise ConfigError(version_advice(name) or f"env_id {env_id!r}: {error}") from None


def _parameters(spec: EnvSpec) -> list[str] | None:
    """The names of the env's arguments, with those that it hands on to its base classes. None if it takes any."""
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    functions = [vars(base).get("__init__") for base in creator.__mro__] if isinstance(creator, type) else [creator]
    names: list[str] = []
    for function in filter(inspect.isfunction, functions):
        signature = inspect.getfullargspec(function)
        names += [name for name in (*signature.args, *signature.kwonlyargs) if name != "self"]
        if signature.varkw is None:
            return names
    return None
