"""Envs that one process steps in turn."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import gymnasium

from ...support.errors import ConfigError
from ...wrappers.parts.snapshots import restore, snapshot
from .observations import ObservationLayout
from .runner import APPLY, RESET, SAVE, STEP_AND_RESET_AT_END, EnvFunction, Raised, Traits


class EnvGroup:
    """The `Runner` of this process, and of each worker."""

    def __init__(self) -> None:
        self.envs: list[gymnasium.Env] = []
        self.current: int | None = None  # the env at work, to name in an error
        self.finished: dict[int, Any] = {}
        self._waiting: deque[tuple[int, int, Any]] = deque()

    def build(self, functions: Sequence[EnvFunction]) -> None:
        bare_envs = set()
        for self.current, function in enumerate(functions):
            env = function()
            if id(env.unwrapped) in bare_envs:
                raise ConfigError("the same env was given twice; pass a function that makes a new env at each call")
            bare_envs.add(id(env.unwrapped))
            self.envs.append(env)
        self.current = None
        self.traits = Traits.joined([Traits.of(env) for env in self.envs])
        self.layout = ObservationLayout(self.traits.observation_spaces[0])
        self.latest = [self.layout.blank()] * (len(self.envs) + 1)

    def run(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> list[Any]:
        results: list[Any] = []
        for position, index in enumerate(ids):
            self.current = index
            env, order = self.envs[index], orders[position]
            if order <= STEP_AND_RESET_AT_END:
                observation, reward, terminated, truncated, info = env.step(arguments[position])
                if order == STEP_AND_RESET_AT_END and (terminated or truncated):
                    final = deepcopy({"final_obs": observation, "final_info": info})  # the reset may reuse them
                    observation, info = env.reset()
                    info = info | final
                self.latest[index] = observation
                results.append((float(reward), bool(terminated), bool(truncated), info))
            elif order <= RESET:
                self.latest[index], info = env.reset(**arguments[position]) if order == RESET else env.reset()
                results.append((0.0, False, False, info))
            elif order == APPLY:
                results.append(arguments[position](env))
            elif order == SAVE:
                results.append((snapshot(env), self.latest[index]))
            else:
                saved, self.latest[index] = arguments[position]
                restore(env, saved)
                results.append(None)
        self.current = None
        return results

    def start(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> None:
        self._waiting.extend(zip(ids, orders, arguments, strict=True))

    def wait(self, count: int, deadline: float) -> None:
        """There is no other process, so the work is done here: at least one order, even past the deadline."""
        while len(self.finished) < count:
            index, order, argument = self._waiting.popleft()
            try:
                (self.finished[index],) = self.run([index], [order], [argument])
            except BaseException as error:
                self.finished[index] = Raised(error)
                return
            if time.monotonic() > deadline:
                return

    def observations(self, rows: Sequence[int]) -> Any:
        return self.layout.batch([self.latest[row] for row in rows])

    def close(self, at_once: bool = False) -> None:
        """Close every env, even if one of them raises."""
        with ExitStack() as closing:
            while self.envs:
                closing.callback(self.envs.pop().close)
