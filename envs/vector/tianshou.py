"""The vector env under Tianshou's interface."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from operator import methodcaller
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import iterate
from tianshou.data import Batch
from tianshou.env import BaseVectorEnv

from .group import env_indices, for_each

EnvIds = int | Sequence[int] | np.ndarray | None


class TianshouVectorEnv(BaseVectorEnv):
    """What `VectorEnv.to_tianshou` returns. A collector gets the same data as from Tianshou's `DummyVectorEnv`."""

    def __init__(self, envs: Any) -> None:  # not the base's, which starts a worker for each env
        self.vector_env = envs
        self.env_num = self.wait_num = envs.num_envs
        self.is_async = self.is_closed = False
        self.timeout = None
        self.waiting_id: list[int] = []
        self.ready_id = list(range(envs.num_envs))

    def seed(self, seed: int | list[int] | None = None) -> list[Any]:
        """As in Tianshou, this seeds the action spaces and resets the envs."""
        seeds = for_each(
            "seed", range(seed, seed + self.env_num) if isinstance(seed, int | np.integer) else seed, self.env_num
        )
        for index, own_seed in enumerate(seeds):
            self.vector_env.apply(partial(_seed_actions, own_seed), [index])
        self.vector_env.reset(seed=seeds)
        return [[own_seed] for own_seed in seeds]

    def reset(self, env_id: EnvIds = None, seed: int | None = None, options: Any = None) -> tuple[Any, np.ndarray]:
        ids, mask = self._chosen(env_id)
        observations, infos = self.vector_env.reset_each([seed] * self.env_num, options, mask)
        return self._rows(observations, ids), np.array([deepcopy(infos[index]) for index in ids])

    def step(self, action: Any, id: EnvIds = None) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        ids, mask = self._chosen(id)
        if len(action) != len(ids):
            raise ValueError(f"action must hold one action for each of the {len(ids)} envs, not {len(action)}")
        positions = np.zeros(self.env_num, int)  # an env that is left out gets some action, and ignores it
        positions[ids] = range(len(ids))
        actions = action[positions] if isinstance(action, Batch) else np.asarray(action)[positions]
        observations, rewards, terminated, truncated, infos = self.vector_env.step_each(actions, mask)
        own_infos = np.array([deepcopy(infos[index]) | {"env_id": index} for index in ids])
        return self._rows(observations, ids), rewards[ids], terminated[ids], truncated[ids], own_infos

    def get_env_attr(self, key: str, id: EnvIds = None) -> list[Any]:
        return list(self.vector_env.apply(methodcaller("get_wrapper_attr", key), self._chosen(id)[0]))

    def set_env_attr(self, key: str, value: Any, id: EnvIds = None) -> None:
        self.vector_env.apply(methodcaller("set_wrapper_attr", key, value), self._chosen(id)[0])

    def render(self, **kwargs: Any) -> list[Any]:
        return list(self.vector_env.render())

    def close(self) -> None:
        self.vector_env.close()
        self.is_closed = True

    def _chosen(self, env_ids: EnvIds) -> tuple[list[int], np.ndarray]:
        ids = env_indices("id", env_ids, self.env_num)
        mask = np.zeros(self.env_num, bool)
        mask[ids] = True
        return ids, mask

    def _rows(self, observations: Any, ids: list[int]) -> np.ndarray:
        """Tianshou takes observations that are not arrays as an array of objects."""
        if isinstance(observations, np.ndarray):
            return observations[ids]
        each = list(iterate(self.vector_env.observation_space, observations))
        return np.fromiter((each[index] for index in ids), object, len(ids))


def _seed_actions(seed: int | None, env: gymnasium.Env) -> None:
    env.action_space.seed(seed)
