"""The one way in which both evaluators call a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...envs.vector.infos import batch_infos
from ...support.errors import ConfigError
from .adapters import LazyPolicy, reset_rows
from .lerobot import LeRobotPolicy
from .outputs import as_numpy
from .per_observation import PerObservation, takes_info
from .protocols import ChunkPolicy, Lockstep, Policy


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
        has_io: An io normalises what the policy sees and gives.
        single_steps: The env takes one action a step, so a `ChunkPolicy` plays `execute` actions of each chunk.
    """

    def __init__(self, policy: Policy, has_io: bool, single_steps: bool = False, execute: int | None = None) -> None:
        self._seat = policy if isinstance(policy, Seated) else None
        policy = policy if self._seat is None else self._seat.policy
        while isinstance(policy, LazyPolicy):
            policy = policy.built
        if execute is not None and not (single_steps and isinstance(policy, ChunkPolicy)):
            raise ConfigError("execute= needs io=, or an OpenPIPolicy in an env that takes one action a step")
        if isinstance(policy, LeRobotPolicy) and not has_io:
            policy.require_normalization()
        if isinstance(policy, ChunkPolicy):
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
