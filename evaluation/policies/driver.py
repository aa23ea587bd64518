"""From what a user passes as `policy` to the one way in which both evaluators call it."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ...envs.vector.batching import batch_infos
from ...samples import PolicyIO
from ...support.errors import ConfigError, option
from .lerobot import LeRobotPolicy
from .openpi import OpenPIPolicy, is_address
from .outputs import as_numpy
from .policy import ChunkPolicy, Lockstep, PerObservation, Policy, Stateful, takes_info
from .sb3 import SB3Policy


@runtime_checkable
class _SB3Model(Protocol):
    observation_space: Any

    def predict(self, *arguments: Any) -> Any: ...


@runtime_checkable
class _LeRobotModel(Protocol):
    def select_action(self, batch: Any) -> Any: ...
    def predict_action_chunk(self, batch: Any) -> Any: ...


class LazyPolicy:
    """The policy that `build()` returns, built at first use, once in each process that runs it."""

    def __init__(self, build: Callable[[], Any]) -> None:
        if not callable(build):
            raise ConfigError(f"LazyPolicy takes a function that builds the policy, not {build!r}")
        self.build = build

    @functools.cached_property
    def built(self) -> Policy:
        return as_policy(self.build())

    def reset(self, mask: np.ndarray) -> None:
        reset_rows(self.built, mask)

    def __call__(self, batch: Any) -> Any:
        return self.built(batch)

    def __getstate__(self) -> dict[str, Any]:
        return {"build": self.build}


def as_policy(policy: Any) -> Policy:
    """A user's policy argument, checked. An SB3 model, a lerobot policy or checkpoint, and a server are adapted."""
    if is_address(policy):
        return OpenPIPolicy(policy)
    if isinstance(policy, _SB3Model):
        return SB3Policy(policy)
    if isinstance(policy, _LeRobotModel) or is_folder(policy):
        return LeRobotPolicy(policy)
    if not callable(policy):
        raise ConfigError(
            "policy must be a function from a batch of observations to actions, a server's address or the folder of a "
            f"lerobot checkpoint, not {policy!r}"
        )
    return policy


def is_folder(policy: Any) -> bool:
    return isinstance(policy, str | os.PathLike) and bool(os.fspath(policy)) and Path(policy).expanduser().is_dir()


def reset_rows(policy: Policy, mask: np.ndarray) -> None:
    """Tell a stateful policy which rows of the next batch start an episode."""
    if isinstance(policy, Stateful):
        policy.reset(mask.copy())


@dataclass(frozen=True)
class Seated:
    """`policy`, for playing one episode again in the `row` that it had, of a batch of as many `rows`.

    A network rounds differently in a batch of another size, and a simulator magnifies that.
    """

    policy: Policy
    row: int
    rows: int

    def __call__(self, batch: Any) -> Any:
        return self.policy(batch)


class Driver:
    """Asks a policy for one batch after another. Make it in the process that runs the policy.

    Args:
        io: Normalises what the policy sees and gives, if there is one.
        single_steps: The env takes one action a step, so a `ChunkPolicy` plays `execute` actions of each chunk.
    """

    def __init__(
        self, policy: Policy, io: PolicyIO | None, single_steps: bool = False, execute: int | None = None
    ) -> None:
        self._seat = policy if isinstance(policy, Seated) else None
        policy = policy if self._seat is None else self._seat.policy
        while isinstance(policy, LazyPolicy):
            policy = policy.built
        if execute is not None and not (single_steps and isinstance(policy, ChunkPolicy)):
            raise ConfigError(
                f"{option('execute')} needs {option('io')}, or an OpenPIPolicy in an env that takes single actions"
            )
        if isinstance(policy, LeRobotPolicy) and io is None:
            policy.require_normalization()
        elif isinstance(policy, LeRobotPolicy) and io is not None:
            policy.check_io(io)
        self.wants_task = isinstance(policy, LeRobotPolicy) and not policy.task
        if isinstance(policy, LeRobotPolicy) and io is not None and not single_steps:
            policy = policy.chunks_for(io)
        elif isinstance(policy, ChunkPolicy):
            policy = policy.steps(execute) if single_steps else policy.chunks()
        self._policy = policy
        self.wants_info = policy.asks_for_info() if isinstance(policy, PerObservation) else takes_info(policy)
        self.in_lockstep = isinstance(policy, Lockstep)

    def rows(self, wanted: int) -> int:
        """How many rows the batches may have."""
        return 1 if isinstance(self._policy, PerObservation) and self._policy.one_episode_at_a_time else wanted

    def ask(
        self, batch: Any, starts: np.ndarray, playing: np.ndarray, infos: Sequence[dict[str, Any]] | None = None
    ) -> Any:
        """The policy's output, as arrays. `starts` marks the rows at an episode's first step.

        The output of a row that is not `playing` means nothing.
        """
        if self._seat is None or isinstance(self._policy, PerObservation):
            return self._ask(batch, starts, playing, infos)
        firsts = np.zeros(self._seat.rows, int)
        output = self._ask(take(batch, firsts), starts[firsts], playing[firsts], infos and [infos[0]] * len(firsts))
        return take(output, np.full(len(playing), self._seat.row))

    def _ask(self, batch: Any, starts: np.ndarray, playing: np.ndarray, infos: Sequence[dict[str, Any]] | None) -> Any:
        policy = self._policy
        if np.count_nonzero(starts):
            reset_rows(policy, starts)
        if isinstance(policy, PerObservation):
            return as_numpy(policy.ask(batch, playing, infos))
        return as_numpy(policy(batch, info=batch_infos(infos or ())) if self.wants_info else policy(batch))


def take(batch: Any, rows: np.ndarray) -> Any:
    """The batch that has these `rows` of `batch`."""
    if isinstance(batch, Mapping):
        return {key: take(part, rows) for key, part in batch.items()}
    if isinstance(batch, np.ndarray):
        return batch[rows]
    if isinstance(batch, tuple) and isinstance(batch[0], np.ndarray | Mapping | tuple):
        return tuple(take(part, rows) for part in batch)
    return type(batch)(batch[row] for row in rows)
