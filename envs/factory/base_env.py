"""Making the env beneath a config's wrappers, from its id."""

import importlib
import importlib.util
import inspect
from collections.abc import Iterable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from ...configs.loader import version_advice
from ...support.errors import ConfigError, require, unknown
from ...wrappers.time_limit import TimeLimit

_ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"
_OF_GYMNASIUM_MAKE = ("max_episode_steps", "disable_env_checker")


def make_base_env(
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
