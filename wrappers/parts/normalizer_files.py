"""The running statistics of normalisers, and the files that keep them beside a policy."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from gymnasium.wrappers.utils import RunningMeanStd

from ...support.arguments import as_path, flag
from ...support.errors import ConfigError
from ...support.files import PathLike
from ...support.json_files import FileFormat, loading, read_json, write_json
from .layers import beneath_sb3, layers

FORMAT = FileFormat("gymreel-normalizers", 1, "a file of normalisers' statistics")
NO_STATISTICS = (
    "NormalizeObservation has seen no observation, so the policy would not get the input that it was trained on. "
    'After training, call gymreel.save_normalizers(env, "normalizers.json"). Then pass '
    'normalizers="normalizers.json" with the config, or call gymreel.load_normalizers(env, "normalizers.json")'
)
_ATTRIBUTES = {"observation": "obs_rms", "reward": "return_rms"}  # where the wrappers keep them


class RunningStatistics(RunningMeanStd):
    """Gymnasium's running mean and variance, bit for bit, in a fraction of the time."""

    def update(self, x: Any) -> None:
        count, added = self.count, len(x)
        if x.dtype.char not in "fd":
            super().update(x)
        elif added == 1:
            total, delta = count + 1, x[0] - self.mean
            self.var = (self.var * count + delta * delta * count / total) / total
            self.mean, self.count = self.mean + delta / total, total
        elif added:
            mean = np.add.reduce(x) / added
            centred = x - mean
            self.update_from_moments(mean, np.add.reduce(centred * centred) / added, added)


class _LoadedStatistics(RunningStatistics):
    """Statistics that began as a file's. They remember that start, which the envs of a vector env have in common."""

    def __init__(self, mean: np.ndarray, var: np.ndarray, count: float) -> None:
        self.mean, self.var, self.count = self.start = mean, var, count
        # For a vector env, whose `set_attr` reaches the `update_running_mean` of the outermost normaliser only.
        self.is_frozen = False

    def update(self, x: Any) -> None:
        if not self.is_frozen:
            super().update(x)


def with_quick_statistics(wrapper: Any) -> Any:
    """A newly built wrapper. If it is one of Gymnasium's normalisers, it gets statistics that update quickly."""
    if type(wrapper) is NormalizeObservation:
        wrapper.obs_rms = RunningStatistics(shape=wrapper.obs_rms.mean.shape, dtype=wrapper.obs_rms.mean.dtype)
    elif type(wrapper) is NormalizeReward:
        wrapper.return_rms = RunningStatistics()
    return wrapper


def save_normalizers(env: Any, path: PathLike) -> None:
    """Write the statistics of `env`'s normalisers as JSON. Those of a vector env's envs are pooled."""
    env = beneath_sb3(env)
    found = {kind: each for kind, name in _ATTRIBUTES.items() if (each := _statistics(env, name))}
    if not found:
        raise ConfigError("save_normalizers: the env has no NormalizeObservation and no NormalizeReward")
    entries = {kind: _as_entry(_pooled(each)) for kind, each in found.items()}
    if all(entry["count"] < 1 for entry in entries.values()):
        raise ConfigError("save_normalizers: the normalisers have seen nothing yet; pass the env that was trained on")
    write_json(as_path("path", path), {**FORMAT.header, "env": _env_name(env), **entries})


def load_normalizers(env: Any, path: PathLike, freeze: bool = True) -> None:
    """Give `env`'s normalisers the saved statistics. With `freeze=False` they go on learning, to resume training."""
    env, path, freeze = beneath_sb3(env), as_path("path", path), flag("freeze", freeze)
    with loading(path):
        content = FORMAT.content(read_json(path))
        if content.get("env") and _env_name(env) not in (None, content["env"]):
            raise ConfigError(f"the statistics are of {content['env']}, not of {_env_name(env)}")
        loaded = {}
        for kind, name in _ATTRIBUTES.items():
            if own := _statistics(env, name):
                loaded[name] = _from_entry(content[kind], own[0].mean.shape)
            elif kind == "observation" and kind in content:  # rewards stay raw in evaluation
                raise ConfigError("it has statistics of observations, but the env has no NormalizeObservation")
    for name, statistics in loaded.items():
        if holder := _holder(env, name):
            setattr(holder, name, statistics)
            holder.update_running_mean = not freeze
        else:
            statistics.is_frozen = freeze
            env.unwrapped.set_attr(name, [copy.deepcopy(statistics) for _ in range(env.num_envs)])


def lacks_statistics(env: Any) -> bool:
    """Whether a normaliser of observations in the stack has seen nothing."""
    return any(statistics.count < 1 for statistics in _observation_statistics(env))


def normalizes_observations(env: Any) -> bool:
    return bool(_observation_statistics(env))


def require_statistics(env: Any) -> None:
    if lacks_statistics(env):
        raise ConfigError(NO_STATISTICS)


def _holder(env: Any, name: str) -> Any:
    holders = [layer for layer in layers(env) if isinstance(vars(layer).get(name), RunningMeanStd)]
    if len(holders) > 1:
        raise ConfigError(f"the env has {type(holders[0]).__name__} twice: remove one")
    return holders[0] if holders else None


def _statistics(env: Any, name: str) -> list[RunningMeanStd]:
    """Those of the stack's one normaliser of this kind, or else those inside each of a vector env's envs."""
    if holder := _holder(env, name):
        return [getattr(holder, name)]
    return _inside_each_env(env, name)


def _observation_statistics(env: Any) -> list[RunningMeanStd]:
    """Those of all normalisers of observations, wherever they are."""
    found = [vars(layer).get("obs_rms") for layer in layers(env)] + _inside_each_env(env, "obs_rms")
    return [statistics for statistics in found if isinstance(statistics, RunningMeanStd)]


def _inside_each_env(env: Any, name: str) -> list[Any]:
    if isinstance(env, gymnasium.vector.VectorEnv) and hasattr(env.unwrapped, "get_attr"):  # native ones hold no envs
        envs: Any = env.unwrapped
        return list(envs.get_attr(name)) if all(envs.call("has_wrapper_attr", name)) else []
    return []


def _pooled(each: list[RunningMeanStd]) -> RunningMeanStd:
    """The statistics of all that was seen. A start that several envs were loaded with counts once."""
    if len(each) == 1:
        return each[0]
    pooled = RunningMeanStd(epsilon=0)
    counted = set()
    for statistics in each:
        parts = [(statistics.mean, statistics.var, statistics.count)]
        if isinstance(statistics, _LoadedStatistics):
            mean, variance, count = statistics.start
            if (start := (mean.tobytes(), count)) in counted:
                parts.append((mean, variance, -count))
            counted.add(start)
        for mean, variance, count in parts:
            pooled.update_from_moments(np.asarray(mean, float), np.asarray(variance, float), count)
    dtype = np.asarray(each[0].mean).dtype
    pooled.mean, pooled.var = pooled.mean.astype(dtype), np.maximum(pooled.var, 0).astype(dtype)
    return pooled


def _env_name(env: Any) -> str | None:
    spec = getattr(env.unwrapped, "spec", None)
    return spec.name if isinstance(spec, EnvSpec) else None  # EnvPool's is of another kind


def _as_entry(statistics: RunningMeanStd) -> dict[str, Any]:
    mean, variance = np.asarray(statistics.mean), np.asarray(statistics.var)
    count = float(statistics.count)
    return {"count": count, "dtype": mean.dtype.name, "mean": mean.tolist(), "variance": variance.tolist()}


def _from_entry(entry: dict[str, Any], shape: tuple[int, ...]) -> _LoadedStatistics:
    mean, variance = (np.array(entry[key], entry["dtype"]) for key in ("mean", "variance"))
    count = float(entry["count"])
    if mean.shape != shape or variance.shape != shape:
        raise ConfigError(f"the statistics have shape {mean.shape}, but the env's have {shape}")
    if not (np.isfinite([mean, variance]).all() and (variance >= 0).all() and count > 0):
        raise ConfigError("the statistics must be finite, with a count above 0 and no negative variance")
    return _LoadedStatistics(mean, variance, count)
