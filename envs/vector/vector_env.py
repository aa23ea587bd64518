"""Gymnasium's vector interface, over envs in this process or in workers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from numbers import Integral
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from .group import LEAVE, RESET, STEP, STEP_AND_RESET_AT_END, EnvFunction, EnvGroup
from .infos import batch_infos
from .observations import ARRAY_SPACES
from .pool import WorkerPool

if TYPE_CHECKING:
    from .sb3 import SB3VecEnv

Seeds = int | Sequence[int | None] | np.ndarray | None
Options = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None


class VectorEnv(gymnasium.vector.VectorEnv):
    """What `make_vec` returns. Its results are the same for any number of workers, and are never changed later."""

    def __init__(
        self, functions: Sequence[EnvFunction], workers: int, autoreset_mode: AutoresetMode, start_method: str
    ) -> None:
        self.num_envs = len(functions)
        self.workers = workers
        self._envs = WorkerPool(workers, start_method) if workers else EnvGroup()
        try:
            self._envs.build(functions)
        except BaseException:
            self.close()
            raise
        traits = self._envs.traits
        self.single_observation_space = traits.observation_space
        self.single_action_space = traits.action_space
        self.action_space = batch_space(traits.action_space, self.num_envs)
        self.metadata = traits.metadata | {"autoreset_mode": autoreset_mode}
        self.render_mode = traits.render_mode
        self._actions_are_arrays = isinstance(traits.action_space, ARRAY_SPACES)
        self._ended = [False] * self.num_envs

    @cached_property
    def observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        """Built on first use: for cameras its bounds take four times the memory of a batch."""
        return batch_space(self.single_observation_space, self.num_envs)

    @property
    def autoreset_mode(self) -> AutoresetMode:
        return self.metadata["autoreset_mode"]

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    def reset(self, *, seed: Seeds = None, options: Options = None, mask: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset every env, or those in `mask` (also given as `options["reset_mask"]`).

        A seed `s` gives env `i` the seed `s + i`. `seed` and `options` may also be lists, with an item for each env.
        """
        observations, infos = self.reset_each(seed, options, mask)
        return observations, batch_infos(infos)

    def step(self, actions: Any, mask: Any = None) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Step every env, or those in `mask`. The others keep their observation, with no reward, flag or info."""
        observations, rewards, terminated, truncated, infos = self.step_each(actions, mask)
        return observations, rewards, terminated, truncated, batch_infos(infos)

    def reset_each(
        self, seed: Seeds = None, options: Options = None, mask: Any = None
    ) -> tuple[Any, Sequence[dict[str, Any]]]:
        """`reset`, with each env's own info dict."""
        if isinstance(options, Mapping) and "reset_mask" in options:
            mask = options["reset_mask"]
            options = {key: value for key, value in options.items() if key != "reset_mask"} or None
        chosen = self._chosen(mask)
        seeds = range(int(seed), int(seed) + self.num_envs) if isinstance(seed, Integral) else seed
        seeds = seeds.tolist() if isinstance(seeds, np.ndarray) else seeds
        arguments = [
            {"seed": int(seed) if isinstance(seed, Integral) else seed, "options": deepcopy(options)} if reset else None
            for reset, seed, options in zip(
                chosen, self._for_each("seed", seeds), self._for_each("options", options), strict=True
            )
        ]
        envs = self._open_envs()
        infos = envs.reset(arguments)
        self._ended = [ended and not reset for ended, reset in zip(self._ended, chosen, strict=True)]
        return envs.observations(), infos

    def step_each(
        self, actions: Any, mask: Any = None
    ) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Sequence[dict[str, Any]]]:
        """`step`, with each env's own info dict."""
        envs = self._open_envs()
        orders = self._orders(mask)
        rewards, terminated, truncated, infos = zip(*envs.step(orders, self._split(actions)), strict=True)
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            self._ended = [
                self._ended[index] if order == LEAVE else terminated[index] or truncated[index]
                for index, order in enumerate(orders)
            ]
        return envs.observations(), np.array(rewards), np.array(terminated), np.array(truncated), infos

    def apply(self, function: Callable[[gymnasium.Env], Any], indices: Iterable[int] | None = None) -> tuple[Any, ...]:
        """The results of `function(env)` for every env, or for those at `indices`, run where the env lives."""
        everyone = range(self.num_envs)
        chosen = everyone if indices is None else [everyone[index] for index in indices]
        results = self._open_envs().apply([function if index in chosen else None for index in everyone])
        return tuple(results[index] for index in chosen)

    def render(self, indices: Iterable[int] | None = None) -> tuple[Any, ...]:
        """A frame of every env, or of those at `indices`."""
        return self.apply(methodcaller("render"), indices)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The results of each env's method `name`, or the values of `name` if it is no method."""
        return self.apply(partial(call_attribute, name, args, kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each env's attribute `name`. As in Gymnasium, a method is called."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each env: to its own item of a list or tuple, or else all to the one value."""
        setters = [methodcaller("set_wrapper_attr", name, value) for value in self._for_each("values", values)]
        self._open_envs().apply(setters)

    def to_sb3(self) -> "SB3VecEnv":
        """This env as a Stable-Baselines3 `VecEnv`. From then on it resets in the same step, as SB3 expects."""
        from .sb3 import SB3VecEnv

        self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
        return SB3VecEnv(self)

    def close_extras(self, **kwargs: Any) -> None:
        self._envs.close()

    def __enter__(self) -> "VectorEnv":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"VectorEnv(num_envs={self.num_envs}, workers={self.workers})"

    def _open_envs(self) -> EnvGroup | WorkerPool:
        if self.closed:
            raise gymnasium.error.ClosedEnvironmentError("the vector env is closed")
        return self._envs

    def _orders(self, mask: Any) -> list[int]:
        mode = self.autoreset_mode
        usual = STEP_AND_RESET_AT_END if mode is AutoresetMode.SAME_STEP else STEP
        orders = [RESET if ended else usual for ended in self._ended]
        if mask is not None:
            orders = [order if chosen else LEAVE for order, chosen in zip(orders, self._chosen(mask), strict=True)]
        if mode is AutoresetMode.DISABLED and RESET in orders:
            raise gymnasium.error.ResetNeeded(
                f"env {orders.index(RESET)} has ended and autoreset is disabled: "
                "reset it with reset(mask=...), or leave it out with step(actions, mask=...)"
            )
        return orders

    def _split(self, actions: Any) -> Any:
        """An action for each env. They are copies, as a worker's are, so neither side can change the other's."""
        if self._actions_are_arrays and hasattr(actions, "__array__"):
            actions = np.asarray(actions).copy()
            count = len(actions) if actions.ndim else "a scalar"
        else:
            actions = list(iterate(self.action_space, deepcopy(actions)))
            count = len(actions)
        if count != self.num_envs:
            raise ValueError(f"actions must hold one action for each of the {self.num_envs} envs, not {count}")
        return actions

    def _chosen(self, mask: Any) -> list[bool]:
        if mask is None:
            return [True] * self.num_envs
        array = np.asarray(mask)
        if array.dtype != bool or array.shape != (self.num_envs,):
            raise ValueError(f"a mask must hold one bool for each of the {self.num_envs} envs, not {mask!r}")
        return array.tolist()

    def _for_each(self, name: str, value: Any) -> Sequence[Any]:
        if not isinstance(value, list | tuple | range):
            return [value] * self.num_envs
        if len(value) != self.num_envs:
            raise ValueError(f"{name} must hold one item for each of the {self.num_envs} envs, not {len(value)}")
        return value


def call_attribute(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], env: gymnasium.Env) -> Any:
    attribute = env.get_wrapper_attr(name)
    return attribute(*args, **kwargs) if callable(attribute) else attribute
