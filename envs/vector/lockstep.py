"""Gymnasium's vector interface: calls that return when every env has answered."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from .dispatcher import Dispatcher
from .group import EnvGroup
from .infos import batch_infos
from .observations import ARRAY_SPACES
from .per_env import Options, Seeds, for_each, masked_ids, reset_keywords, split_actions
from .runner import APPLY, RESET, Outcome, Runner
from .spaces import ObservationMode, batched_observation_space, single_observation_space
from .statistics import leave_room_for_statistics

VectorStep = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]
StepOfEach = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Sequence[dict[str, Any]]]


class LockstepEnv(gymnasium.vector.VectorEnv):
    """The synchronous half of `VectorEnv`."""

    def __init__(
        self, runner: Runner, workers: int, autoreset_mode: AutoresetMode, observation_mode: ObservationMode
    ) -> None:
        traits = runner.traits
        self.num_envs = num_envs = len(traits.observation_spaces)
        self.workers, self.observation_mode = workers, observation_mode
        self._dispatcher = Dispatcher(runner, num_envs, autoreset_mode)
        self.single_observation_space = single_observation_space(traits.observation_spaces, observation_mode)
        self.single_action_space = traits.action_space
        self.action_space = batch_space(traits.action_space, num_envs)
        self.metadata = traits.metadata | {"autoreset_mode": autoreset_mode}
        self.render_mode = traits.render_mode
        self._actions_are_arrays = isinstance(traits.action_space, ARRAY_SPACES)
        if traits.spec:  # as `gymnasium.make_vec` writes it, and can build it again
            keywords = {
                "num_envs": num_envs,
                "vectorization_mode": "async" if workers else "sync",
                "vector_kwargs": {"autoreset_mode": autoreset_mode.value},
            }
            self.spec = replace(traits.spec, kwargs=traits.spec.kwargs | keywords)

    @cached_property
    def observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        """Built on first use: for cameras its bounds take four times the memory of a batch."""
        return batched_observation_space(self._dispatcher.runner.traits.observation_spaces, self.observation_mode)

    @property
    def autoreset_mode(self) -> AutoresetMode:
        return self._dispatcher.mode

    @property
    def envs(self) -> list[gymnasium.Env]:
        """The envs themselves, if there are no workers."""
        if not isinstance(runner := self._dispatcher.runner, EnvGroup):
            raise AttributeError("the envs are in worker processes: reach them with apply(), or give workers=0")
        return runner.envs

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

    def step(self, actions: Any, mask: Any = None) -> VectorStep:
        """Step every env, or those in `mask`. The others keep their observation, with no reward, flag or info."""
        observations, rewards, terminated, truncated, infos = self.step_each(actions, mask)
        return observations, rewards, terminated, truncated, leave_room_for_statistics(batch_infos(infos))

    def reset_each(
        self, seed: Seeds = None, options: Options = None, mask: Any = None
    ) -> tuple[Any, Sequence[dict[str, Any]]]:
        """`reset`, with each env's own info dict."""
        dispatcher = self._dispatcher
        ids, keywords = reset_keywords(seed, options, mask, dispatcher.everyone)
        dispatcher.check_free(ids)
        outcomes = self._spread(ids, dispatcher.play(ids, [RESET] * len(ids), keywords))
        return dispatcher.observations(), tuple(outcome[-1] for outcome in outcomes)

    def step_each(self, actions: Any, mask: Any = None) -> StepOfEach:
        """`step`, with each env's own info dict."""
        dispatcher = self._dispatcher
        ids = masked_ids(mask, dispatcher.everyone)
        actions = split_actions(actions, self.action_space, self._actions_are_arrays, self.num_envs)
        if mask is not None:
            actions = actions.take(ids, 0) if isinstance(actions, np.ndarray) else [actions[index] for index in ids]
        outcomes = self._spread(ids, dispatcher.play(ids, dispatcher.step_orders(ids), actions))
        return as_columns(dispatcher.observations(), outcomes)

    def apply(self, function: Callable[[gymnasium.Env], Any], indices: Iterable[int] | None = None) -> tuple[Any, ...]:
        """The results of `function(env)` for every env, or for those at `indices`, run where the env lives."""
        everyone = self._dispatcher.everyone
        chosen = everyone if indices is None else [everyone[index] for index in indices]
        ids = sorted(set(chosen))
        results = dict(zip(ids, self._dispatcher.run(ids, APPLY, [function] * len(ids)), strict=True))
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
        setters = [methodcaller("set_wrapper_attr", name, value) for value in for_each("values", values, self.num_envs)]
        self._dispatcher.run(self._dispatcher.everyone, APPLY, setters)

    def close_extras(self, terminate: bool = False, **kwargs: Any) -> None:
        """`close(terminate=True)` kills the workers without closing their envs."""
        self._dispatcher.close(at_once=terminate)

    def _spread(self, ids: Sequence[int], outcomes: list[Outcome]) -> list[Outcome]:
        """An outcome for every env: an empty one for those that were left out."""
        if len(ids) == self.num_envs:
            return outcomes
        given = dict(zip(ids, outcomes, strict=True))
        return [given.get(index) or (0.0, False, False, {}) for index in range(self.num_envs)]


def as_columns(observations: Any, outcomes: Sequence[Outcome]) -> StepOfEach:
    rewards, terminated, truncated, infos = zip(*outcomes, strict=True) if outcomes else ((), (), (), ())
    return observations, np.array(rewards), np.array(terminated, bool), np.array(truncated, bool), infos


def call_attribute(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], env: gymnasium.Env) -> Any:
    attribute = env.get_wrapper_attr(name)
    return attribute(*args, **kwargs) if callable(attribute) else attribute
