"""Which order each env gets next, and which envs are still at work."""

import math
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode

from .runner import APPLY, AUTORESET, STEP, STEP_AND_RESET_AT_END, Outcome, Raised, Runner


class Dispatcher:
    """Gives a runner its orders, at once or ahead of their results, and keeps to the autoreset mode either way."""

    def __init__(self, runner: Runner, num_envs: int, mode: AutoresetMode) -> None:
        self.runner, self.mode = runner, mode
        self.everyone = range(num_envs)
        self.ended = [False] * num_envs  # and not yet reset
        self.pending: dict[int, int] = {}  # the order of each env that was started, until its result is taken
        self.is_closed = False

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
        outcomes = self.runner.run(ids, orders, arguments)
        self._note_ends(ids, outcomes)
        return outcomes

    def start(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> None:
        self.runner.start(ids, orders, arguments)
        self.pending.update(zip(ids, orders, strict=True))

    def wait(self, count: int, timeout: float | None) -> int:
        """How many of `count` results are there in time. An env's error is raised once, and ends its order."""
        self.check_free(())
        self.runner.wait(count, math.inf if timeout is None else time.monotonic() + timeout)
        for index, result in self.runner.finished.items():
            if isinstance(result, Raised):
                del self.runner.finished[index], self.pending[index]
                raise result.error
        return min(count, len(self.runner.finished))

    def take(self, count: int) -> tuple[list[int], list[Any]]:
        """The `count` envs that finished first, by rising index, and their results."""
        ids = sorted(islice(self.runner.finished, count))
        results = [self.runner.finished.pop(index) for index in ids]
        if APPLY not in [self.pending.pop(index) for index in ids]:
            self._note_ends(ids, results)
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
        if self.pending and not self.pending.keys().isdisjoint(ids):
            busy = min(self.pending.keys() & set(ids))
            call = "step" if self.pending[busy] <= AUTORESET else "call" if self.pending[busy] == APPLY else "reset"
            taker = "call_wait()" if call == "call" else f"recv() or {call}_wait()"
            raise AlreadyPendingCallError(f"env {busy} has a {call} pending: first take its result with {taker}", call)

    def close(self, at_once: bool = False) -> None:
        self.is_closed = True
        self.runner.close(at_once)

    def _note_ends(self, ids: Sequence[int], outcomes: Sequence[Outcome]) -> None:
        stays_ended = self.mode is not AutoresetMode.SAME_STEP
        for index, (_, terminated, truncated, _) in zip(ids, outcomes, strict=True):
            self.ended[index] = stays_ended and (terminated or truncated)
