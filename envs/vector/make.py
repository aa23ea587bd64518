"""Vector envs from a config or an env function, and how many workers they get.

An env may be a real robot, so none is built or stepped to find out how slow it is. The choice follows from what the
env is made of. An unknown one goes to workers: a slow env gains a factor there, and a quick one loses microseconds.
"""

import io
import multiprocessing
import os
import pickle
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium import Space
from gymnasium.envs import toy_text
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode

from ...support.arguments import flag, one_of, whole_number
from ...support.errors import ConfigError, listed, unknown
from ...support.process import usable_cores
from ...wrappers.parts.copies import set_attributes
from ...wrappers.parts.foreign_state import CLASSIC_CONTROL
from ...wrappers.parts.layers import declared_traits, layers
from ..config import VECTOR_KEYS
from ..factory import make, wrap_ready_made, wrap_vector_env
from ..recipe import layers_of, resolve, settings_for
from ..registration import REPLAY_ENVS
from ..replay import ReplayEnv
from .batching import ARRAY_SPACES
from .group import APPLY, EnvFunction, EnvGroup, ObservationMode
from .pool import WorkerPool
from .vector_env import VectorEnv
from .worker import dumps, has_used_opengl
from .wrapped import WrappedVectorEnv

MAX_ENVS = 65_536
MAX_WORKERS = 1024
_NORMALIZERS = ("VecNormalize", "NormalizeObservation", "NormalizeReward")
_ONE_ENV = "one ready-made env cannot fill a vector env; pass a function that makes a new env"
_AFTER_OPENGL = (
    "this process has used OpenGL, which does not survive a fork, so the envs stay in it. For workers, pass "
    'start_method="spawn", or "fork" if the envs do not render; workers=0 silences this'
)

_SMALL_ENVS = (*CLASSIC_CONTROL, *(kind for kind in vars(toy_text).values() if isinstance(kind, type)))
_MOST_SMALL_ENVS = 32  # more of them outweigh a round trip to the workers


class ConfigEnvs:
    """Makes a new env at each call, in any process. A process opens a recording and fits a tokenizer only once."""

    def __init__(self, config: Any, mode: str) -> None:
        self._config = config
        self._overrides: dict[str, Any] = {"mode": mode}
        recipe = resolve(config, mode)
        self._spec = gymnasium.registry.get(recipe.env_id or "")
        self._wrappers = [layer.wrapper for layer in recipe.layers]

    def is_quicker_here(self, num_envs: int) -> bool:
        """Whether the config alone shows that workers would gain nothing."""
        spec = self._spec
        if spec is None or spec.additional_wrappers:
            return False
        # No other entry point is loaded here, since a simulator's import may start what a fork cannot inherit.
        known = {f"{kind.__module__}:{kind.__name__}": kind for kind in _SMALL_ENVS}
        known |= dict.fromkeys(REPLAY_ENVS.values(), ReplayEnv)
        bare = known.get(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        return _gain_nothing(bare, self._wrappers, num_envs)

    def __call__(self) -> gymnasium.Env:
        spec = self._spec
        if spec is not None and spec.id not in gymnasium.registry:  # a spawned worker lacks what the caller registered
            if isinstance(spec.entry_point, str):
                load_env_creator(spec.entry_point)  # its package may register it
            gymnasium.registry.setdefault(spec.id, spec)
        env = make(self._config, **self._overrides)
        if env.unwrapped.spec.entry_point in REPLAY_ENVS.values():
            self._overrides = self._overrides | _arguments_that_reuse(env.unwrapped)
        return env


def make_vec(
    config: Any,
    num_envs: int | None = None,
    workers: int | None = None,
    autoreset_mode: AutoresetMode | str | None = None,
    start_method: str | None = None,
    pin_cores: bool | None = None,
    **overrides: Any,
) -> VectorEnv | WrappedVectorEnv:
    """Make `num_envs` envs that step as one, under the config's `vector_wrappers` if it has any.

    Args:
        config: Anything that `gymreel.make` takes, a function that returns an env, or a list of such functions.
        num_envs: By default 1, or the length of the list.
        workers: Processes to spread the envs over; 0 keeps them in this one. By default there is one for each
            core, except for envs that are known to be quicker without: classic control, toy text and replay.
        autoreset_mode: When an env that has ended is reset: "NextStep", "SameStep" or "Disabled". By default
            the config's, or else "NextStep".
        start_method: "fork", "spawn" or "forkserver"; by default that of `multiprocessing`.
        pin_cores: Whether each worker keeps to its own cores, on Linux. By default, if there is one for each core.
        overrides: Keywords for `gymreel.make`. Env functions take only Gymnasium's `observation_mode`: "same",
            "different" for observation spaces with other bounds, or the spaces of a batch and of one env.
    """
    if isinstance(config, list | tuple | gymnasium.Env) or callable(config):
        return _unwrapped(config, num_envs, workers, autoreset_mode or "NextStep", start_method, pin_cores, overrides)
    mode = overrides.pop("mode", "train")
    if isinstance(overrides.get("env"), gymnasium.vector.VectorEnv):
        ready = overrides.pop("env")
        if num_envs not in (None, ready.num_envs) or (workers, autoreset_mode, start_method, pin_cores) != (None,) * 4:
            raise ConfigError("a ready-made vector env keeps its own number of envs, workers and autoreset mode")
        return wrap_ready_made(ready, config, mode, overrides)
    if "env" in overrides:
        raise ConfigError(_ONE_ENV)
    if "api" in overrides:
        raise ConfigError("api= is for single envs; a vector env has Gymnasium's interface, or SB3's by to_sb3()")
    settings = settings_for(config, mode, overrides)
    stack = layers_of(settings, "vector_wrappers", mode)
    of_each_env = {key: value for key, value in settings.items() if key not in VECTOR_KEYS}
    normalizers = of_each_env.pop("normalizers", None) if any(x.name in _NORMALIZERS for x in stack) else None
    autoreset_mode = autoreset_mode or settings.get("autoreset_mode") or "NextStep"
    envs = _unwrapped(ConfigEnvs(of_each_env, mode), num_envs, workers, autoreset_mode, start_method, pin_cores, {})
    try:
        return wrap_vector_env(envs, stack, normalizers, mode, is_ours=True) if stack else envs
    except BaseException:
        envs.close()
        raise


def _unwrapped(
    config: Any,
    num_envs: int | None,
    workers: int | None,
    autoreset_mode: AutoresetMode | str,
    start_method: str | None,
    pin_cores: bool | None,
    overrides: dict[str, Any],
) -> VectorEnv:
    observation_mode = overrides.pop("observation_mode", "same")
    if not (isinstance(observation_mode, tuple) and [isinstance(x, Space) for x in observation_mode] == [True, True]):
        one_of("observation_mode", observation_mode, ("same", "different"))
    modes = _autoreset_mode(autoreset_mode), observation_mode
    methods = multiprocessing.get_all_start_methods()
    method = one_of("start_method", start_method or multiprocessing.get_start_method(True) or methods[0], methods)
    pin = None if pin_cores is None else flag("pin_cores", pin_cores)
    functions = _env_functions(config, num_envs, overrides)
    count = len(functions)
    is_automatic = workers is None
    if workers is None:
        workers = 0 if isinstance(config, ConfigEnvs) and config.is_quicker_here(count) else possible_workers(count)
    workers = min(whole_number("workers", workers, 0, MAX_WORKERS), count)
    if workers and method == "fork" and start_method is None and has_used_opengl():
        method = "spawn"
        if is_automatic:  # the script may lack the `__main__` test that spawning needs
            warnings.warn(_AFTER_OPENGL, stacklevel=3)
            workers = 0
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


def _env_functions(config: Any, num_envs: int | None, overrides: dict[str, Any]) -> Sequence[EnvFunction]:
    """A function for each env, from one function or a list of them."""
    if isinstance(config, gymnasium.Env):
        raise ConfigError(_ONE_ENV)
    if overrides:
        raise ConfigError(f"an env function takes no keywords for gymreel.make, but got: {listed(overrides)}")
    is_list = isinstance(config, list | tuple)
    if num_envs is None:
        num_envs = len(config) if is_list else 1
    count = whole_number("num_envs", num_envs, 1, MAX_ENVS)
    if not is_list:
        return [partial(_one_of_many, config, index, count) for index in range(count)]
    if len(config) != count or not all(map(callable, config)):
        raise ConfigError(f"a list must hold one env function for each of the {count} envs, not {config!r}")
    return [partial(_checked, function) for function in config]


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


def possible_workers(num_envs: int) -> int:
    """One for each core or env, or 0 where they cannot run or could not work side by side."""
    workers = min(usable_cores(), num_envs)
    return 0 if workers < 2 or multiprocessing.current_process().daemon or os.name != "posix" else workers


def is_quicker_here(env: gymnasium.Env, num_envs: int) -> bool:
    """Whether so many envs like this one are known to gain nothing from workers."""
    *wrappers, bare = layers(env)
    return _gain_nothing(type(bare), map(type, wrappers), num_envs)


def _gain_nothing(bare: Any, wrappers: Iterable[Any], num_envs: int) -> bool:
    is_small = bare in _SMALL_ENVS and num_envs <= _MOST_SMALL_ENVS
    # A replay env decodes on threads of its own, and its frames are dear to copy.
    is_replay = isinstance(bare, type) and issubclass(bare, ReplayEnv)
    declared = [declared_traits(wrapper) for wrapper in wrappers]
    return (is_small or is_replay) and all(traits and not (traits.records or traits.renders) for traits in declared)


def fetch_if_quicker_here(pool: WorkerPool, num_envs: int) -> Sequence[gymnasium.Env]:
    """The new envs of `pool` if they are of those known kinds, which are plain data and can move; else none."""
    ids, orders = range(num_envs), [APPLY] * num_envs
    if all(pool.run(ids, orders, [partial(is_quicker_here, num_envs=num_envs)] * num_envs)):
        with suppress(Exception):  # a wrapper was given something that cannot move
            return [pickle.loads(env) for env in pool.run(ids, orders, [_pickled] * num_envs)]
    return []


class _EnvPickler(pickle.Pickler):
    """Has attributes set one by one. Once pickle has filled an object's `__dict__`, CartPole steps a sixth slower."""

    def reducer_override(self, value: Any) -> Any:
        is_plain_env = isinstance(value, gymnasium.Env) and not hasattr(type(value), "__setstate__")
        if is_plain_env or type(value) in ARRAY_SPACES:
            return *value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)[:3], None, None, set_attributes
        return NotImplemented


def _pickled(env: gymnasium.Env) -> bytes:
    file = io.BytesIO()
    try:
        _EnvPickler(file, pickle.HIGHEST_PROTOCOL).dump(env)
    except (pickle.PicklingError, AttributeError):  # it holds a lambda
        return dumps(env)
    return file.getvalue()


def _arguments_that_reuse(replay: Any) -> dict[str, Any]:
    from ..replay.env import opening_defaults
    from ..replay.token_env import BimanualReplayEnv

    arguments = opening_defaults() | {"dataset": replay.dataset}
    if isinstance(replay, BimanualReplayEnv):
        arguments |= {"tokenizer": replay.tokenizer, "vocab_size": None}
    return arguments
