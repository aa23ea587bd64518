"""A vector env under a config's `vector_wrappers`."""

import copy
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from ...support.errors import ConfigError
from ...wrappers.parts.vector_steps import StepReader, autoreset_mode, device_of, on_device, to_numpy
from ...wrappers.vec_normalize import VecNormalize

if TYPE_CHECKING:
    from .sb3 import SB3VecEnv, SB3VecNormalize

# What reaches the envs without going past the wrappers' `step`.
_SHOWN_THROUGH = ("apply", "autoreset_mode", "call", "envs", "get_attr", "set_attr", "workers")


class _KeepsNoState(VectorWrapper):
    def get_snapshot(self, env_ids: Any = None) -> None:
        pass

    def set_snapshot(self, state: None, env_ids: Any = None) -> None:
        pass


class InNumpy(_KeepsNoState):
    """Another library's vector env as Gymnasium's wrappers expect it: with arrays, batched spaces and its true mode."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.metadata = {**env.metadata, "autoreset_mode": autoreset_mode(env)}
        self.observation_space = batch_space(env.single_observation_space, env.num_envs)
        self.action_space = batch_space(env.single_action_space, env.num_envs)
        self.device: Any = None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # A copy, since Gymnasium's envs take the mask out of the options, and its wrappers look for it afterwards.
        observations, infos = self.env.reset(seed=seed, options=copy.copy(options))
        self.device = device_of(observations)
        return to_numpy(observations), infos

    def step(self, actions: Any) -> Any:
        *arrays, infos = self.env.step(on_device(actions, self.device))
        return *to_numpy(tuple(arrays)), infos


class WrappedVectorEnv(_KeepsNoState):
    """The outermost layer over vector wrappers. It keeps what they would hide of a `gymreel.envs.VectorEnv`.

    Over an env that gives torch tensors, it gives them too.
    """

    def __init__(self, envs: VectorEnv, wraps: Iterable[Callable[[Any], Any]], is_ours: bool) -> None:
        self._adapter = None if is_ours else InNumpy(envs)
        stack = self._adapter or envs
        for wrap in wraps:
            stack = wrap(stack)
        super().__init__(stack)

    def reset(self, *, seed: Any = None, options: Any = None, mask: Any = None) -> tuple[Any, dict[str, Any]]:
        if mask is not None:
            options = {**(options or {}), "reset_mask": np.asarray(to_numpy(mask))}
        observations, infos = self.env.reset(seed=seed, options=options)
        return on_device(observations, self._adapter and self._adapter.device), infos

    def step(self, actions: Any) -> Any:
        if self._adapter is None:
            return self.env.step(actions)
        *arrays, infos = self.env.step(to_numpy(actions))
        return *on_device(tuple(arrays), self._adapter.device), infos

    def reset_each(self, seed: Any = None, options: Any = None) -> tuple[Any, list[dict[str, Any]]]:
        """`reset`, with each env's own info dict."""
        options = options if options and any(options) else None  # SB3's list of None, which most wrappers refuse
        observations, infos = self.reset(seed=seed, options=options)
        steps = StepReader(self).after_reset(observations, infos)
        return observations, [steps.first_info(env) for env in range(self.num_envs)]

    def step_each(self, actions: Any) -> tuple[Any, Any, Any, Any, list[dict[str, Any]]]:
        """`step`, with each env's own info dict."""
        observations, rewards, terminated, truncated, _ = result = self.step(actions)
        steps = StepReader(self).after_step(*result)
        infos = [steps.first_info(env) for env in range(self.num_envs)]
        for env in np.flatnonzero(steps.began).tolist():
            infos[env] |= {"final_obs": steps.observation(env), "final_info": steps.info(env)}
        return observations, rewards, terminated, truncated, infos

    def to_sb3(self) -> "SB3VecEnv | SB3VecNormalize":
        """This env as a Stable-Baselines3 `VecEnv`. If its outermost wrapper is `VecNormalize`, SB3 sees its own."""
        if self._adapter or autoreset_mode(self) is not AutoresetMode.SAME_STEP:
            raise ConfigError(
                'to_sb3() over vector wrappers needs envs that make_vec built with autoreset_mode="SameStep"'
            )
        from .sb3 import SB3VecEnv, SB3VecNormalize

        return SB3VecNormalize(SB3VecEnv(self), self.env) if isinstance(self.env, VecNormalize) else SB3VecEnv(self)

    def __enter__(self) -> "WrappedVectorEnv":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name in _SHOWN_THROUGH:
            return getattr(self.unwrapped, name)
        raise AttributeError(f"a vector env under vector wrappers has no {name!r}; it steps all its envs together")
