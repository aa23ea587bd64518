"""Vector envs from a config or an env function."""

import multiprocessing
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode

from ...support.arguments import flag, one_of, whole_number
from ...support.errors import ConfigError, listed, unknown
from ..replay import ReplayEnv
from .config_envs import ConfigEnvs
from .group import EnvGroup
from .placement import fetch_if_quicker_here, possible_workers
from .pool import WorkerPool
from .runner import EnvFunction
from .spaces import ObservationMode, as_observation_mode
from .vector_env import VectorEnv

MAX_ENVS = 65_536
MAX_WORKERS = 1024


def make_vec(
    config: Any,
    num_envs: int | None = None,
    workers: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    start_method: str | None = None,
    pin_cores: bool | None = None,
    **overrides: Any,
) -> VectorEnv:
    """Make `num_envs` envs that step as one.

    Args:
        config: Anything that `gymreel.make` takes, a function that returns an env, or a list of such functions.
        num_envs: By default 1, or the length of the list.
        workers: Processes to spread the envs over; 0 keeps them in this one. By default there is one for each
            core, except for envs that are known to be quicker without: classic control, toy text and replay.
        autoreset_mode: When an env that has ended is reset: "NextStep", "SameStep" or "Disabled".
        start_method: "fork", "spawn" or "forkserver"; by default that of `multiprocessing`.
        pin_cores: Whether each worker keeps to its own cores, on Linux. By default, if there is one for each core.
        overrides: Keywords for `gymreel.make`. Env functions take only Gymnasium's `observation_mode`: "same",
            "different" for observation spaces with other bounds, or the spaces of a batch and of one env.
    """
    has_functions = isinstance(config, list | tuple) or callable(config)
    observation_mode = as_observation_mode(overrides.pop("observation_mode", "same") if has_functions else "same")
    modes = _autoreset_mode(autoreset_mode), observation_mode
    methods = multiprocessing.get_all_start_methods()
    method = one_of("start_method", start_method or multiprocessing.get_start_method(True) or methods[0], methods)
    pin = None if pin_cores is None else flag("pin_cores", pin_cores)
    functions, of_config = _env_functions(config, num_envs, overrides)
    count = len(functions)
    is_automatic = workers is None
    if workers is None:
        workers = 0 if of_config and of_config.is_quicker_here(count) else possible_workers(count)
    workers = min(whole_number("workers", workers, 0, MAX_WORKERS), count)
    if not workers:
        return _built(EnvGroup(), functions, 0, modes)

    pool = WorkerPool(workers, method, pin)
    try:
        envs = _built(pool, functions, workers, modes)
    except Exception:
        if not (is_automatic and method == "fork" and pool.built_no_env):
            raise
    else:
        if not (is_automatic and (fetched := fetch_if_quicker_here(pool, count))):
            return envs
        envs.close()
        functions = [partial(fetched.__getitem__, index) for index in range(count)]
    # Also for an env that cannot live in a fork, such as one that uses CUDA. A real fault shows again here.
    return _built(EnvGroup(), functions, 0, modes)


def _built(
    runner: EnvGroup | WorkerPool,
    functions: Sequence[EnvFunction],
    workers: int,
    modes: tuple[AutoresetMode, ObservationMode],
) -> VectorEnv:
    try:
        runner.build(functions)
        return VectorEnv(runner, workers, *modes)
    except BaseException:
        runner.close()
        raise


def _autoreset_mode(value: AutoresetMode | str) -> AutoresetMode:
    for mode in AutoresetMode:
        if value is mode or str(value).replace("_", "").replace("-", "").lower() == mode.value.lower():
            return mode
    raise ConfigError(unknown("autoreset_mode", value, [mode.value for mode in AutoresetMode]))


def _env_functions(
    config: Any, num_envs: int | None, overrides: dict[str, Any]
) -> tuple[Sequence[EnvFunction], ConfigEnvs | None]:
    """A function for each env, and the one that they all call if `config` is no function."""
    is_list = isinstance(config, list | tuple)
    if (is_list or callable(config)) and overrides:
        raise ConfigError(f"an env function takes no keywords for gymreel.make, but got: {listed(overrides)}")
    if num_envs is None:
        num_envs = len(config) if is_list else 1
    count = whole_number("num_envs", num_envs, 1, MAX_ENVS)
    if is_list:
        if len(config) != count or not all(map(callable, config)):
            raise ConfigError(f"a list must hold one env function for each of the {count} envs, not {config!r}")
        return [partial(_checked, function) for function in config], None
    if isinstance(config, gymnasium.Env) or "env" in overrides:
        raise ConfigError("one ready-made env cannot fill a vector env; pass a function that makes a new env")
    if "api" in overrides:
        raise ConfigError("api= is for single envs; a vector env has Gymnasium's interface, or SB3's by to_sb3()")
    of_config = None if callable(config) else ConfigEnvs(config, overrides)
    return [partial(_one_of_many, of_config or config, index, count) for index in range(count)], of_config


def _checked(function: EnvFunction) -> gymnasium.Env:
    env = function()
    if not isinstance(env, gymnasium.Env):
        raise ConfigError(
            f"a vector env needs Gymnasium envs, not {env!r}; gymreel.wrappers.GymToGymnasium adapts a Gym env"
        )
    return env


def _one_of_many(function: EnvFunction, index: int, count: int) -> gymnasium.Env:
    env = _checked(function)
    if isinstance(env.unwrapped, ReplayEnv):
        env.unwrapped.share(index, count)
    return env
