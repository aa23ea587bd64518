"""A config resolved for one mode: which env to make, and which wrappers to put around it or around a batch of them."""

import importlib
import importlib.util
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorWrapper

from .. import wrappers
from ..support.arguments import flag, one_of, whole_number
from ..support.errors import ConfigError, listed, require, unknown
from ..wrappers.episode_statistics import VectorEpisodeStatistics
from ..wrappers.fire_reset import has_fire
from ..wrappers.parts.layers import WrapperTraits, traits_of
from ..wrappers.parts.normalizer_files import with_quick_statistics
from ..wrappers.time_limit import TimeLimit
from .config import (
    KEYS,
    WRAPPER_NAMES,
    ConfigSource,
    entry_name,
    find_vector_wrapper,
    find_wrapper,
    is_built_in,
    is_only_for_vectors,
    layered,
    read_config,
    split_entry,
    version_advice,
)
from .registration import ATARI_PRESETS

MODES = ("train", "eval")
_ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"
# Gymnasium has these for one env and for many, under one name and with the same arguments.
_SAME_FOR_ONE_AND_MANY = (
    *("ClipAction", "RescaleAction", "ClipReward", "NormalizeReward", "RecordEpisodeStatistics"),
    *("DtypeObservation", "FilterObservation", "FlattenObservation", "GrayscaleObservation"),
    *("NormalizeObservation", "RescaleObservation", "ReshapeObservation", "ResizeObservation"),
)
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
        return with_quick_statistics(self.wrapper(env, **self.arguments))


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


def resolve(config: ConfigSource, mode: str = "train", **overrides: Any) -> Recipe:
    """The recipe that `make` follows for these arguments. Nothing is built."""
    settings = settings_for(config, mode, overrides)
    stack = (*layers_of(settings, "wrappers", mode), *_for_one_env(layers_of(settings, "vector_wrappers", mode)))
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


def settings_for(config: ConfigSource, mode: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The complete config, with the keywords of `make` applied."""
    if not isinstance(mode, str):
        raise ConfigError(f"mode is 'train' or 'eval'; for the env's own mode, write env_kwargs={{'mode': {mode!r}}}")
    one_of("mode", mode, MODES)
    if isinstance(config, str) and config.startswith("gymreel/"):  # or the preset behind the id would miss `mode`
        config = ATARI_PRESETS.get(config.removeprefix("gymreel/"), config)
    settings = layered(read_config(config), {key: overrides[key] for key in overrides if key in KEYS})
    wrapper_names = {*WRAPPER_NAMES, *map(entry_name, settings["wrappers"])}
    in_vector_list = {*map(entry_name, settings.get("vector_wrappers", []))} - {*map(entry_name, settings["wrappers"])}
    edits = {key: value for key, value in overrides.items() if key in wrapper_names or key in in_vector_list}
    env_kwargs = {key: value for key, value in overrides.items() if key not in KEYS and key not in edits}
    if vector_edits := {
        key: edits.pop(key) for key in list(edits) if key in in_vector_list or is_only_for_vectors(key)
    }:
        settings = layered(settings, {"vector_wrappers": vector_edits})
    return layered(settings, {"wrappers": edits, "env_kwargs": env_kwargs})


def layers_of(settings: Mapping[str, Any], key: str, mode: str) -> list[Layer]:
    """The layers that `mode` keeps of "wrappers" or "vector_wrappers"."""
    return [layer for entry in settings.get(key, []) if (layer := _layer(entry, mode, key == "vector_wrappers"))]


def _frame_cap(cap: Any, mode: str) -> int | None:
    if isinstance(cap, Mapping):
        if set(cap) != set(MODES):
            raise ConfigError(f"max_episode_frames must be one number, or one each for train and eval, not {cap!r}")
        cap = cap[mode]
    return None if cap is None else whole_number("max_episode_frames", cap, most=2**31 - 1)


def _layer(entry: Any, mode: str, is_for_vectors: bool) -> Layer | None:
    """The entry's layer, or None where `mode` leaves it out. It is checked in either case."""
    name = entry_name(entry)
    wrapper, arguments = split_entry(entry)
    only = arguments.pop("only", None)
    if only is not None:
        one_of(f"condition for {name}", only, MODES if is_for_vectors else (*MODES, "has_fire"))
    if isinstance(wrapper, str):
        wrapper = find_vector_wrapper(wrapper) if is_for_vectors else find_wrapper(wrapper)
    if not is_for_vectors and isinstance(wrapper, type) and issubclass(wrapper, VectorWrapper):
        raise ConfigError(f"{name} wraps a vector env, so it belongs under `vector_wrappers`")
    _check_arguments(name, wrapper, arguments)
    return None if only in MODES and only != mode else Layer(name, wrapper, arguments, only == "has_fire")


def _for_one_env(vector_layers: Iterable[Layer]) -> Iterator[Layer]:
    """Wrappers that do for a single env what these do for a batch, so that `make` and `evaluate` take any config."""
    for layer in vector_layers:
        if layer.wrapper is wrappers.VecNormalize:
            bound = inspect.signature(layer.wrapper).bind(None, **layer.arguments)
            bound.apply_defaults()
            given = bound.arguments
            entries = []
            if flag("norm_obs", given["norm_obs"]):
                entries += [{"NormalizeObservation": {"epsilon": given["epsilon"]}}]
                entries += [{"ClipObservation": {"bound": given["clip_obs"]}}]
            if flag("norm_reward", given["norm_reward"]):
                entries += [{"NormalizeReward": {"gamma": given["gamma"], "epsilon": given["epsilon"]}}]
                entries += [{"ClipReward": {"bound": given["clip_reward"]}}]
            yield from layers_of({"wrappers": entries}, "wrappers", "train")
        elif layer.name in _SAME_FOR_ONE_AND_MANY and layer.wrapper is find_vector_wrapper(layer.name):
            yield replace(layer, wrapper=getattr(gymnasium.wrappers, layer.name))
        else:
            raise ConfigError(f"{layer.name} needs a vector env: use gymreel.make_vec, or pass {layer.name}=None")


def for_a_batch(stack: Sequence[Layer]) -> Iterator[Layer]:
    """Vector wrappers that do what these do for each env, for a vector env whose envs are out of reach."""
    clips = {"NormalizeObservation": wrappers.ClipObservation, "NormalizeReward": wrappers.ClipReward}
    waiting, unfit = list(stack), []
    while waiting:
        layer = waiting.pop(0)
        if layer.wrapper in (gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward):
            is_reward = layer.name == "NormalizeReward"
            bound = math.inf
            if waiting and waiting[0].wrapper is clips[layer.name]:
                own = waiting[0].arguments.get("bound", None if is_reward else 10.0)
                if own is not None:  # else it is the reward's sign
                    bound, waiting = own, waiting[1:]
            arguments = {"norm_obs": not is_reward, "norm_reward": is_reward, "clip_obs": bound, "clip_reward": bound}
            yield Layer("VecNormalize", wrappers.VecNormalize, arguments | layer.arguments)
        elif layer.wrapper is wrappers.EpisodeStatistics:
            yield replace(layer, wrapper=VectorEpisodeStatistics)
        elif layer.wrapper is wrappers.ClipAction or (
            layer.name in _SAME_FOR_ONE_AND_MANY and layer.wrapper is getattr(gymnasium.wrappers, layer.name)
        ):
            yield replace(layer, wrapper=find_vector_wrapper(layer.name))
        elif layer.wrapper is wrappers.RecordEpisodes:
            yield layer
        else:
            unfit.append(layer.name)
    if unfit:
        raise ConfigError(
            f"the envs of a ready-made vector env cannot be wrapped one by one, and {listed(unfit)} cannot wrap the "
            f"batch: pass {', '.join(f'{name}=None' for name in unfit)}, or let make_vec build the envs"
        )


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
    if spec.namespace == "dm_control":  # Shimmy gives the milliseconds of a step as its rate
        rate = round(1 / env.get_wrapper_attr("dt"), 6)
        env.unwrapped.metadata = env.unwrapped.metadata | {"render_fps": rate, "step_fps": rate}
    return env if is_atari or max_frames is None else TimeLimit(env, max_frames)


def _find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if name not in gymnasium.registry and name.startswith("dm_control/"):
        require("dm_control", "dm-control")
        require("shimmy", "dm-control")  # registers its tasks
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
