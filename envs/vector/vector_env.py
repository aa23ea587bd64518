"""The vector env: to the synchronous calls it adds asynchronous ones, snapshots and other libraries' interfaces."""

import multiprocessing
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.error import NoAsyncCallError
from gymnasium.vector import AutoresetMode

from ...support.arguments import whole_number
from ...support.errors import ConfigError
from ...wrappers.parts.snapshots import SnapshotError
from .infos import all_true, batch_infos
from .lockstep import LockstepEnv, VectorStep, as_columns, call_attribute
from .per_env import Options, Seeds, listed_ids, reset_keywords, split_actions
from .runner import APPLY, LOAD, RESET, SAVE

if TYPE_CHECKING:
    from .sb3 import SB3VecEnv
    from .tianshou import TianshouVectorEnv


class VectorEnv(LockstepEnv):
    """What `make_vec` returns. Its results are the same for any number of workers, and are never changed later."""

    _awaited: str | None = None  # which of Gymnasium's `*_async` calls is under way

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
        info["env_id"], info["_env_id"] = np.array(ids, np.int32), all_true(len(ids))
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
        states = dispatcher.run(ids, SAVE, [None] * len(ids))
        return {index: (state, dispatcher.ended[index]) for index, state in zip(ids, states, strict=True)}

    def set_snapshot(self, state: dict[int, Any], env_ids: Iterable[int] | None = None) -> None:
        """For `gymreel.restore`. The state of a single env may go to many, for a search from one moment."""
        dispatcher = self._dispatcher
        if env_ids is None and max(state, default=0) >= self.num_envs:
            raise SnapshotError("VectorEnv", f"the snapshot holds env {max(state)}, but there are {self.num_envs} envs")
        ids = listed_ids(list(state) if env_ids is None else env_ids, dispatcher.everyone)
        if len(state) not in (1, len(ids)):
            raise SnapshotError("VectorEnv", f"the snapshot holds {len(state)} envs, but env_ids names {len(ids)}")
        saved = list(state.values()) * (len(ids) if len(state) == 1 else 1)
        dispatcher.run(ids, LOAD, [env_state for env_state, _ in saved])
        for index, (_, has_ended) in zip(ids, saved, strict=True):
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
        super().close_extras(terminate)
        if self._awaited:
            warnings.warn(f"the vector env was closed before {self._awaited}_wait()", stacklevel=3)

    def __enter__(self) -> "VectorEnv":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"VectorEnv(num_envs={self.num_envs}, workers={self.workers})"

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


def _checked(timeout: float | None) -> float | None:
    if timeout is not None and not timeout >= 0:
        raise ConfigError(f"timeout must be a number of seconds from 0, or None, not {timeout!r}")
    return timeout
