"""Observations and rewards normalised over all envs of a vector env."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from ..support.arguments import flag, positive_number, share
from ..support.errors import ConfigError
from .parts.base import Info, checked_bound
from .parts.normalizer_files import RunningStatistics
from .parts.vector_steps import FINAL_OBSERVATION_KEYS, StepReader, device_of, on_device, to_numpy


class VecNormalize(VectorWrapper, RecordConstructorArgs):
    """Stable-Baselines3's `VecNormalize` for any Gymnasium vector env, in any autoreset mode.

    Observations are normalised by their running mean and variance, and rewards are divided by the running deviation
    of the discounted return. Both are then clipped. A final observation in the info is normalised too, and is not
    counted. Set `update_running_mean = False` to freeze the statistics. `raw_observations` and `raw_rewards` are
    the latest ones as the env gave them.
    """

    def __init__(
        self,
        env: VectorEnv,
        norm_obs: bool = True,
        norm_reward: bool = True,
        clip_obs: float = 10.0,
        clip_reward: float = 10.0,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
    ) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"VecNormalize takes a Gymnasium vector env, not {env!r}")
        self.norm_obs, self.norm_reward = flag("norm_obs", norm_obs), flag("norm_reward", norm_reward)
        self.clip_obs, self.clip_reward = checked_bound(clip_obs, "clip_obs"), checked_bound(clip_reward, "clip_reward")
        self.gamma, self.epsilon = share("gamma", gamma, 1), positive_number("epsilon", epsilon)
        settings = dict(vars(self))
        RecordConstructorArgs.__init__(self, **settings)
        self._snapshot_label = f"VecNormalize({', '.join(f'{name}={value}' for name, value in settings.items())})"
        VectorWrapper.__init__(self, env)
        self.update_running_mean = True
        self.raw_observations: Any = None
        self.raw_rewards: Any = None
        self._reader = StepReader(env)
        self._returns = np.zeros(self.num_envs)
        self.return_rms: Any = RunningStatistics() if self.norm_reward else None
        self.obs_rms: Any = None
        if self.norm_obs:
            space = env.single_observation_space
            if not isinstance(space, gymnasium.spaces.Box):
                raise ConfigError(f"VecNormalize needs a Box of observations, not {space}: add FlattenObservation")
            self.obs_rms = RunningStatistics(shape=space.shape)
            self.single_observation_space = gymnasium.spaces.Box(-self.clip_obs, self.clip_obs, space.shape, np.float32)
            self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        mask = options.get("reset_mask") if isinstance(options, dict) else None
        observations, infos = self.env.reset(seed=seed, options=options)
        steps = self._reader.after_reset(observations, infos, mask)
        self._returns[steps.began] = 0
        self.raw_observations = steps.observations
        if not self.norm_obs:
            return observations, infos
        if self.update_running_mean:
            self.obs_rms.update(np.array([steps.first_observation(env) for env in np.flatnonzero(steps.began)]))
        return self._reader.like_env(self._normalized(steps.observations)), infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        observations, rewards, terminated, truncated, infos = result = self.env.step(actions)
        steps = self._reader.after_step(*result)
        self.raw_observations = steps.observations
        self.raw_rewards = raw = steps.rewards.astype(np.float32)  # as Stable-Baselines3's envs give them
        if self.norm_obs:
            if self.update_running_mean:
                self.obs_rms.update(steps.observations)
            observations = self._reader.like_env(self._normalized(steps.observations))
            for key in FINAL_OBSERVATION_KEYS:
                if key in infos:
                    infos = {**infos, key: self._normalized_finals(infos[key])}
        if self.norm_reward:
            if self.update_running_mean:
                self._returns = self._returns * self.gamma + raw
                self.return_rms.update(self._returns[steps.stepped])
            self._returns[steps.ended] = 0
            scaled = raw / np.float64(math.sqrt(self.return_rms.var + self.epsilon))
            rewards = self._reader.like_env(_clipped(scaled, self.clip_reward))
        return observations, rewards, terminated, truncated, infos

    def get_snapshot(self) -> tuple[Any, ...]:
        return self.obs_rms, self.return_rms, self._returns, self.update_running_mean, self._reader.awaits_reset

    def set_snapshot(self, state: tuple[Any, ...]) -> None:
        self.obs_rms, self.return_rms, self._returns, self.update_running_mean, self._reader.awaits_reset = state

    def _normalized(self, observations: np.ndarray) -> np.ndarray:
        return _clipped((observations - self.obs_rms.mean) / np.sqrt(self.obs_rms.var + self.epsilon), self.clip_obs)

    def _normalized_finals(self, finals: Any) -> Any:
        """Gymnasium gives an object for each env, which is None for most. ALE and ManiSkill give a whole batch."""
        if finals.dtype != np.dtype(object):
            return on_device(self._normalized(to_numpy(finals)), device_of(finals))
        each = (None if final is None else self._normalized(final) for final in finals)
        return np.fromiter(each, object, len(finals))


def _clipped(values: np.ndarray, bound: float) -> np.ndarray:
    return np.minimum(np.maximum(values, -bound), bound).astype(np.float32)  # np.clip is slower
