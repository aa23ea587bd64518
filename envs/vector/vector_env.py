"""The vector env: Gymnasium's interface, asynchronous steps, snapshots, and other libraries' interfaces."""

import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from operator import methodcaller, or_
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError, ResetNeeded
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_differing_spaces, batch_space, iterate

from ...support.arguments import real_number, whole_number
from ...support.errors import ConfigError
from ...wrappers.parts.base import rendered
from ...wrappers.parts.snapshots import SnapshotError
from .batching import ARRAY_SPACES, batch_infos
from .group import (
    APPLY,
    AUTORESET,
    LOAD,
    RESET,
    SAVE,
    STEP,
    STEP_AND_RESET_AT_END,
    EnvGroup,
    ObservationMode,
    Outcome,
    Raised,
    call_attribute,
    env_indices,
    for_each,
    single_observation_space,
)
from .pool import WorkerPool

Seeds = int | Sequence[int | None] | np.ndarray | None
Options = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None


VectorStep = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]
StepOfEach = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Sequence[dict[str, Any]]]


if TYPE_CHECKING:
    from .sb3 import SB3VecEnv
    from .tianshou import TianshouVectorEnv


class VectorEnv(gymnasium.vector.VectorEnv):
    """What `make_vec` returns. Its results are the same for any number of workers, and are never changed later."""

    def __init__(
        self,
        runner: EnvGroup | WorkerPool,
        workers: int,
        autoreset_mode: AutoresetMode,
        observation_mode: ObservationMode,
    ) -> None:
        description = runner.description
        self.num_envs = num_envs = len(description.observation_spaces)
        self.workers, self.observation_mode = workers, observation_mode
        self._dispatcher = Dispatcher(runner, num_envs, autoreset_mode)
        self.single_observation_space = single_observation_space(description.observation_spaces, observation_mode)
        self.single_action_space = description.action_space
        self.action_space = batch_space(description.action_space, num_envs)
        self.metadata = description.metadata | {"autoreset_mode": autoreset_mode}
        self.render_mode = description.render_mode
        self._awaited: str | None = None  # which of Gymnasium's `*_async` calls is under way
        self._actions_are_arrays = isinstance(description.action_space, ARRAY_SPACES)
        if description.spec:  # as `gymnasium.make_vec` writes it, and can build it again
            keywords = {
                "num_envs": num_envs,
                "vectorization_mode": "async" if workers else "sync",
                "vector_kwargs": {"autoreset_mode": autoreset_mode.value},
            }
            self.spec = replace(description.spec, kwargs=description.spec.kwargs | keywords)

    @cached_property
    def observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        """Built on first use: for cameras its bounds take four times the memory of a batch."""
        spaces, mode = self._dispatcher.runner.description.observation_spaces, self.observation_mode
        if not isinstance(mode, str):
            return mode[0]
        return batch_space(spaces[0], len(spaces)) if mode == "same" else batch_differing_spaces(spaces)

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
        if mask is None:
            return self._dispatcher.step_all(
                split_actions(actions, self.action_space, self._actions_are_arrays, self.num_envs)
            )
        observations, rewards, terminated, truncated, infos = self.step_each(actions, mask)
        return observations, rewards, terminated, truncated, batch_infos(infos)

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
        chosen = env_indices("indices", indices, self.num_envs)
        ids = sorted(set(chosen))
        results = dict(zip(ids, self._dispatcher.run(ids, APPLY, [function] * len(ids)), strict=True))
        return tuple(results[index] for index in chosen)

    def render(self, indices: Iterable[int] | None = None) -> tuple[Any, ...]:
        """A frame of every env, or of those at `indices`."""
        return self.apply(rendered, indices)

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

    def send(self, actions: Any, env_ids: Iterable[int] | None = None) -> None:
        """Start a step of every env, or of those in `env_ids`, with one action for each. `recv` gives the results."""
        dispatcher = self._dispatcher
        ids = listed_ids(env_ids, dispatcher.everyone)
        actions = split_actions(actions, self.action_space, self._actions_are_arrays, len(ids))
        dispatcher.start(ids, dispatcher.step_orders(ids), actions)
        if self._awaited == "reset":  # of other envs; from now on `recv` gives both
            self._awaited = None

    def recv(self, count: int | None = None, timeout: float | None = None) -> VectorStep:
        """The steps of the first `count` envs to finish, or of all that were sent; `info["env_id"]` names the rows.

        After `timeout` seconds it returns those that are ready, which may be none.
        """
        dispatcher = self._dispatcher
        dispatcher.check_free(())
        sent = 0 if self._awaited == "call" else len(dispatcher.pending)
        if not sent:
            raise NoAsyncCallError("recv() has nothing to wait for: call send() first", "send")
        count = sent if count is None else whole_number("count", count, 1, self.num_envs)
        if count > sent and timeout is None:
            raise ConfigError(f"recv(count={count}) would wait for ever: only {sent} envs have a step pending")
        self._awaited = None
        ids, outcomes = dispatcher.take(dispatcher.wait(min(count, sent), _checked(timeout)))
        observations, rewards, terminated, truncated, infos = as_columns(dispatcher.runner.observations(ids), outcomes)
        info = batch_infos(infos)
        info["env_id"], info["_env_id"] = np.array(ids, np.int32), np.ones(len(ids), bool)
        return observations, rewards, terminated, truncated, info

    def reset_async(self, seed: Seeds = None, options: Options = None, mask: Any = None) -> None:
        """Start a `reset`. `reset_wait` gives its result, or `recv` as steps with no reward."""
        ids, keywords = reset_keywords(seed, options, mask, self._dispatcher.everyone)
        self._start("reset", ids, RESET, keywords)

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, dict[str, Any]]:
        """As in Gymnasium's `AsyncVectorEnv`. After a `multiprocessing.TimeoutError` you can wait again."""
        outcomes = self._spread(*self._finish("reset", timeout))
        return self._dispatcher.observations(), batch_infos([outcome[-1] for outcome in outcomes])

    def step_async(self, actions: Any) -> None:
        """Start a `step`, whose result `step_wait` gives."""
        self.send(actions)
        self._awaited = "step"

    def step_wait(self, timeout: float | None = None) -> VectorStep:
        """As in Gymnasium's `AsyncVectorEnv`. After a `multiprocessing.TimeoutError` you can wait again."""
        _, outcomes = self._finish("step", timeout)
        observations, rewards, terminated, truncated, infos = as_columns(self._dispatcher.observations(), outcomes)
        return observations, rewards, terminated, truncated, batch_infos(infos)

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """Start a `call`, whose result `call_wait` gives."""
        functions = [partial(call_attribute, name, args, kwargs)] * self.num_envs
        self._start("call", self._dispatcher.everyone, APPLY, functions)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        """As in Gymnasium's `AsyncVectorEnv`. After a `multiprocessing.TimeoutError` you can wait again."""
        return tuple(self._finish("call", timeout)[1])

    def get_snapshot(self, env_ids: Iterable[int] | None = None) -> dict[int, Any]:
        """For `gymreel.snapshot`: the state of each chosen env, and whether it awaits its reset."""
        dispatcher = self._dispatcher
        ids = listed_ids(env_ids, dispatcher.everyone)
        return dict(zip(ids, dispatcher.run(ids, SAVE, [None] * len(ids)), strict=True))

    def set_snapshot(self, state: dict[int, Any], env_ids: Iterable[int] | None = None) -> None:
        """For `gymreel.restore`. The state of a single env may go to many, for a search from one moment."""
        dispatcher = self._dispatcher
        if env_ids is None and max(state, default=0) >= self.num_envs:
            raise SnapshotError("VectorEnv", f"the snapshot holds env {max(state)}, but there are {self.num_envs} envs")
        ids = listed_ids(list(state) if env_ids is None else env_ids, dispatcher.everyone)
        if len(state) not in (1, len(ids)):
            raise SnapshotError("VectorEnv", f"the snapshot holds {len(state)} envs, but env_ids names {len(ids)}")
        saved = list(state.values()) * (len(ids) if len(state) == 1 else 1)
        dispatcher.run(ids, LOAD, saved)
        for index, (*_, has_ended) in zip(ids, saved, strict=True):
            dispatcher.ended[index] = has_ended

    def to_sb3(self) -> "SB3VecEnv":
        """This env as a Stable-Baselines3 `VecEnv`. From then on it resets in the same step, as SB3 expects."""
        from .sb3 import SB3VecEnv

        self._dispatcher.mode = self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
        return SB3VecEnv(self)

    def to_tianshou(self) -> "TianshouVectorEnv":
        """This env as a Tianshou `BaseVectorEnv`. From then on it leaves resets to the collector."""
        from .tianshou import TianshouVectorEnv

        self._dispatcher.mode = self.metadata["autoreset_mode"] = AutoresetMode.DISABLED
        return TianshouVectorEnv(self)

    def close_extras(self, terminate: bool = False, **kwargs: Any) -> None:
        """`close(terminate=True)` kills the workers without closing their envs."""
        self._dispatcher.close(at_once=terminate)
        if self._awaited:
            warnings.warn(f"the vector env was closed before {self._awaited}_wait()", stacklevel=3)

    def __enter__(self) -> "VectorEnv":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"VectorEnv(num_envs={self.num_envs}, workers={self.workers})"

    def _spread(self, ids: Sequence[int], outcomes: list[Outcome]) -> list[Outcome]:
        """An outcome for every env: an empty one for those that were left out."""
        if len(ids) == self.num_envs:
            return outcomes
        given = dict(zip(ids, outcomes, strict=True))
        return [given.get(index) or (0.0, False, False, {}) for index in range(self.num_envs)]

    def _start(self, call: str, ids: Sequence[int], order: int, arguments: Sequence[Any]) -> None:
        self._dispatcher.check_free(ids)
        is_only_call = not self._dispatcher.pending
        self._dispatcher.start(ids, [order] * len(ids), arguments)
        self._awaited = call if is_only_call else None

    def _finish(self, call: str, timeout: float | None) -> tuple[list[int], list[Any]]:
        dispatcher = self._dispatcher
        dispatcher.check_free(())
        if self._awaited != call:
            raise NoAsyncCallError(f"{call}_wait() has nothing to wait for: call {call}_async() first", call)
        count, timeout = len(dispatcher.pending), _checked(timeout)
        try:
            is_done = dispatcher.wait(count, timeout) == count
        except Exception:
            self._awaited = None
            dispatcher.abandon()
            raise
        if not is_done:
            raise multiprocessing.TimeoutError(f"{call}_wait() timed out after {timeout} s")
        self._awaited = None
        return dispatcher.take(count)


class Dispatcher:
    """Gives a runner its orders, at once or ahead of their results, and keeps to the autoreset mode either way."""

    def __init__(self, runner: EnvGroup | WorkerPool, num_envs: int, mode: AutoresetMode) -> None:
        self.runner, self.mode = runner, mode
        self.everyone = range(num_envs)
        self.ended = [False] * num_envs  # and not yet reset
        self.pending: dict[int, int] = {}  # the order of each env that was started, until its result is taken
        self.is_closed = False
        self._was_cut_short = False  # set during each change, so that it stays set after Ctrl-C or an error

    def step_orders(self, ids: Sequence[int]) -> list[int]:
        self.check_free(ids)
        usual = STEP_AND_RESET_AT_END if self.mode is AutoresetMode.SAME_STEP else STEP
        ended = self.ended
        orders = [AUTORESET if ended[index] else usual for index in ids]
        if self.mode is AutoresetMode.DISABLED and AUTORESET in orders:
            raise ResetNeeded(
                f"env {ids[orders.index(AUTORESET)]} has ended and autoreset is disabled: "
                "reset it with reset(mask=...), or leave it out"
            )
        return orders

    def run(self, ids: Sequence[int], order: int, arguments: Sequence[Any]) -> list[Any]:
        """The results of one kind of order."""
        self.check_free(ids)
        return self.runner.run(ids, [order] * len(ids), arguments)

    def play(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> list[Outcome]:
        """The outcomes of steps or resets."""
        self._was_cut_short = True
        outcomes = self.runner.run(ids, orders, arguments)
        self._note_ends(ids, outcomes)
        self._was_cut_short = False
        return outcomes

    def step_all(self, actions: Any) -> VectorStep:
        """A step of every env. It is `play` with less work for each env."""
        orders = self.step_orders(self.everyone)
        self._was_cut_short = True
        rewards, terminated, truncated, infos = self.runner.step_all(orders, actions)
        if self.mode is AutoresetMode.SAME_STEP:
            self.ended = [False] * len(orders)
        else:
            self.ended = list(map(or_, terminated, truncated))
        self._was_cut_short = False
        observations = self.runner.observations(self.everyone)
        return observations, np.array(rewards), np.array(terminated, bool), np.array(truncated, bool), infos

    def start(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> None:
        self._was_cut_short = True
        self.pending.update(zip(ids, orders, strict=True))
        self.runner.start(ids, orders, arguments)
        self._was_cut_short = False

    def wait(self, count: int, timeout: float | None) -> int:
        """How many of `count` results are there in time. An env's error is raised once, and ends its order."""
        self.check_free(())
        self._was_cut_short = True
        self.runner.wait(count, math.inf if timeout is None else time.monotonic() + timeout)
        self._was_cut_short = False
        for index, result in self.runner.finished.items():
            if isinstance(result, Raised):
                del self.runner.finished[index], self.pending[index]
                raise result.error
        return min(count, len(self.runner.finished))

    def take(self, count: int) -> tuple[list[int], list[Any]]:
        """The `count` envs that finished first, by rising index, and their results."""
        self._was_cut_short = True
        ids = sorted(islice(self.runner.finished, count))
        results = [self.runner.finished.pop(index) for index in ids]
        if APPLY not in [self.pending.pop(index) for index in ids]:
            self._note_ends(ids, results)
        self._was_cut_short = False
        return ids, results

    def abandon(self) -> None:
        """Let the pending orders end, and drop their results and errors."""
        while self.pending:
            self.runner.wait(1, math.inf)
            while self.runner.finished:
                del self.pending[self.runner.finished.popitem()[0]]

    def observations(self) -> Any:
        """A new batch of each env's latest observation. That of an env at work may be half written, so it is blank."""
        if not self.pending:
            return self.runner.observations(self.everyone)
        return self.runner.observations([len(self.ended) if row in self.pending else row for row in self.everyone])

    def check_free(self, ids: Sequence[int]) -> None:
        if self.is_closed:
            raise ClosedEnvironmentError("the vector env is closed")
        if self._was_cut_short:
            self._catch_up()
        if self.pending and not self.pending.keys().isdisjoint(ids):
            busy = min(self.pending.keys() & set(ids))
            call = "step" if self.pending[busy] <= AUTORESET else "call" if self.pending[busy] == APPLY else "reset"
            taker = "call_wait()" if call == "call" else f"recv() or {call}_wait()"
            raise AlreadyPendingCallError(f"env {busy} has a {call} pending: first take its result with {taker}", call)

    def close(self, at_once: bool = False) -> None:
        self.is_closed = True
        self.runner.close(at_once)

    def _catch_up(self) -> None:
        """Learn from the envs themselves where they stand. An order whose result was lost is no longer pending."""
        self.ended = self.runner.settle()
        self.pending = {index: order for index, order in self.pending.items() if index in self.runner.finished}
        self._was_cut_short = False

    def _note_ends(self, ids: Sequence[int], outcomes: Sequence[Outcome]) -> None:
        stays_ended = self.mode is not AutoresetMode.SAME_STEP
        for index, (_, terminated, truncated, _) in zip(ids, outcomes, strict=True):
            self.ended[index] = stays_ended and (terminated or truncated)


def as_columns(observations: Any, outcomes: Sequence[Outcome]) -> StepOfEach:
    rewards, terminated, truncated, infos = zip(*outcomes, strict=True) if outcomes else ((), (), (), ())
    return observations, np.array(rewards), np.array(terminated, bool), np.array(truncated, bool), infos


def masked_ids(mask: Any, everyone: range) -> Sequence[int]:
    if mask is None:
        return everyone
    array = np.asarray(mask)
    if array.dtype != bool or array.shape != (len(everyone),):
        kind = ValueError if array.dtype == bool else TypeError
        raise kind(f"a mask must hold one bool for each of the {len(everyone)} envs, not {mask!r}")
    return np.flatnonzero(array).tolist()


def listed_ids(env_ids: Iterable[int] | None, everyone: range) -> Sequence[int]:
    if env_ids is None:
        return everyone
    array = np.atleast_1d(list(env_ids) if isinstance(env_ids, Iterator | Set) else np.asarray(env_ids))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"env_ids must be a list of env indices, not {env_ids!r}")
    ids = array.tolist()
    if ids and (min(ids) < 0 or max(ids) >= len(everyone) or len(set(ids)) < len(ids)):
        raise ValueError(f"env_ids must be different numbers from 0 to {everyone[-1]}, not {ids}")
    return ids


def reset_keywords(
    seed: Seeds, options: Options, mask: Any, everyone: range
) -> tuple[Sequence[int], list[dict[str, Any]]]:
    """The envs to reset, and the keywords for each."""
    if isinstance(options, Mapping) and "reset_mask" in options:
        mask = options["reset_mask"]
        options = {key: value for key, value in options.items() if key != "reset_mask"} or None
        if not masked_ids(mask, everyone):
            raise ValueError("options['reset_mask'] chooses no env")
    given: Any = seed
    if hasattr(given, "tolist"):  # an array or a tensor
        given = given.tolist()
    if not isinstance(given, list | tuple | range | None):
        given = range(_plain(given), _plain(given) + len(everyone))
    seeds = for_each("seed", given, len(everyone))
    each_options = for_each("options", options, len(everyone))
    ids = masked_ids(mask, everyone)
    return ids, [{"seed": _plain(seeds[index]), "options": deepcopy(each_options[index])} for index in ids]


def _plain(seed: Any) -> Any:
    """Gymnasium refuses NumPy's integers as seeds."""
    return None if seed is None else whole_number("seed", seed, 0)


def split_actions(actions: Any, batch_space: Space, are_arrays: bool, count: int) -> Any:
    """An action for each env. They are copies, as a worker's are, so neither side can change the other's."""
    if are_arrays and hasattr(actions, "__array__"):
        actions = np.asarray(actions).copy()
        if not actions.ndim:
            raise TypeError(f"actions must hold one action for each of the {count} envs, not a scalar")
    else:
        actions = list(iterate(batch_space, deepcopy(actions)))
    if len(actions) != count:
        raise ValueError(f"actions must hold one action for each of the {count} envs, not {len(actions)}")
    return actions


def _checked(timeout: float | None) -> float | None:
    return None if timeout in (None, math.inf) else real_number("timeout", timeout, 0)
