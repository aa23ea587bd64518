"""The vector env under Stable-Baselines3's interface."""

from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from ...wrappers.parts.layers import layers, traits_of
from ...wrappers.parts.normalizer_files import RunningStatistics, normalizes_observations
from .group import call_attribute, copied_info


class SB3VecEnv(VecEnv):
    """What `VectorEnv.to_sb3` returns. It gives the same results as SB3's `DummyVecEnv`."""

    adapts_vector_env = True

    def __init__(self, envs: Any) -> None:
        self.vector_env = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata: dict[str, Any] = envs.metadata | self.metadata
        self.spec = envs.spec
        self.normalizes_observations = normalizes_observations(envs)  # for `evaluate`, also after `close`
        self._reports_games = envs.apply(_reports_games)

    def reset(self) -> Any:
        observations, infos = self.vector_env.reset_each(self._seeds, [options or None for options in self._options])
        self.reset_infos = list(infos)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, own_infos = self.vector_env.step_each(self._actions)
        dones = terminated | truncated
        infos = []
        for index, info in enumerate(own_infos):
            if dones[index]:
                self.reset_infos[index] = first = dict(info)
                info = first.pop("final_info") | {"terminal_observation": first.pop("final_obs")}
                if "episode" in first:  # the game ended during the reset after a lost life
                    info.setdefault("episode", first["episode"])
            elif not self.vector_env.workers:
                info = copied_info(info)
            infos.append(info | {"TimeLimit.truncated": bool(truncated[index] and not terminated[index])})
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return list(self.vector_env.render()) if self.render_mode == "rgb_array" else [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        return all(self._apply(methodcaller("has_wrapper_attr", attr_name), None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._apply(methodcaller("get_wrapper_attr", attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._apply(methodcaller("set_wrapper_attr", attr_name, value), indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._apply(partial(call_attribute, method_name, args, kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """An env that reports its games counts as monitored, so that SB3 takes its scores from `info["episode"]`."""
        wrapped = self._apply(partial(is_wrapped, wrapper_class=wrapper_class), indices)
        if wrapper_class is not Monitor:
            return wrapped
        return [
            has or self._reports_games[index] for has, index in zip(wrapped, self._get_indices(indices), strict=True)
        ]

    def _apply(self, function: Any, indices: VecEnvIndices) -> list[Any]:
        return list(self.vector_env.apply(function, self._get_indices(indices)))


def _shared(name: str) -> Any:
    return property(
        lambda self: getattr(self._normalizer, name), lambda self, value: setattr(self._normalizer, name, value)
    )


def _shared_statistics(name: str) -> Any:
    """SB3 accepts only its own class of statistics, which has the attributes of Gymnasium's."""

    def get(self: Any) -> RunningMeanStd:
        view = RunningMeanStd()
        if own := getattr(self._normalizer, name):
            view.__dict__ = vars(own)
        return view

    def put(self: Any, given: RunningMeanStd) -> None:
        if getattr(self._normalizer, name):
            own = RunningStatistics()
            own.__dict__ = vars(given)
            setattr(self._normalizer, name, own)

    return property(get, put)


class SB3VecNormalize(VecNormalize):
    """Shows gymreel's `VecNormalize`, which does the work, to SB3 as its own.

    So replay buffers keep raw steps, `EvalCallback` copies the statistics, and checkpoints save them.
    """

    obs_rms, ret_rms = _shared_statistics("obs_rms"), _shared_statistics("return_rms")
    training = _shared("update_running_mean")
    norm_obs, clip_obs, epsilon = _shared("norm_obs"), _shared("clip_obs"), _shared("epsilon")
    norm_reward, clip_reward, gamma = _shared("norm_reward"), _shared("clip_reward"), _shared("gamma")
    old_obs, old_reward = _shared("raw_observations"), _shared("raw_rewards")
    norm_obs_keys = None
    adapts_vector_env = True

    def __init__(self, venv: SB3VecEnv, normalizer: Any) -> None:
        self._normalizer = normalizer
        VecEnvWrapper.__init__(self, venv)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        return self.venv.step_wait()

    def __reduce__(self) -> Any:
        """It is saved as SB3's own class, which `VecNormalize.load` puts around envs that give raw steps."""
        shared = [name for name, value in vars(SB3VecNormalize).items() if isinstance(value, property)]
        names = (*shared, "norm_obs_keys", "observation_space", "action_space", "metadata")
        return object.__new__, (VecNormalize,), {name: getattr(self, name) for name in names}


def _reports_games(env: gymnasium.Env) -> bool:
    return any(traits_of(layer).reports_score for layer in layers(env))
