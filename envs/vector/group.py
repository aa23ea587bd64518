"""Envs that one process steps in turn."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium

from ...support.errors import ConfigError
from .observations import ObservationLayout

EnvFunction = Callable[[], gymnasium.Env]
Outcome = tuple[float, bool, bool, dict[str, Any]]

# What a step does with one env. Plain ints, as they are sent to the workers at every step.
STEP, STEP_AND_RESET_AT_END, RESET, LEAVE = range(4)


@dataclass(frozen=True)
class Traits:
    """What a vector env takes over from its envs."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    metadata: dict[str, Any]
    render_mode: str | None

    def check_same_spaces(self, other: Any) -> None:
        for name in ("observation_space", "action_space"):
            if getattr(self, name) != getattr(other, name):
                raise ConfigError(f"the envs differ in {name}: {getattr(self, name)} and {getattr(other, name)}")


class EnvGroup:
    """`reset`, `step` and `apply` take sequences with one item for each env, and return such a list."""

    def __init__(self) -> None:
        self.current: int | None = None  # the env at work, to name in an error
        self._envs: list[gymnasium.Env] = []

    def build(self, functions: Sequence[EnvFunction]) -> None:
        for self.current, function in enumerate(functions):
            env = function()
            if any(env.unwrapped is other.unwrapped for other in self._envs):
                raise ConfigError("the same env was given twice; pass a function that makes a new env at each call")
            self._envs.append(env)
        first = self._envs[0]
        self.traits = Traits(first.observation_space, first.action_space, dict(first.metadata), first.render_mode)
        self.current = None
        for env in self._envs[1:]:
            self.traits.check_same_spaces(env)
        self.layout = ObservationLayout(first.observation_space)
        self.latest = [self.layout.blank()] * len(self._envs)

    def reset(self, arguments: Sequence[dict[str, Any] | None]) -> list[dict[str, Any]]:
        infos: list[dict[str, Any]] = [{} for _ in arguments]
        for self.current, keywords in enumerate(arguments):
            if keywords is not None:
                self.latest[self.current], infos[self.current] = self._envs[self.current].reset(**keywords)
        return infos

    def step(self, orders: Sequence[int], actions: Sequence[Any]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for index, order in enumerate(orders):
            self.current = index
            env = self._envs[index]
            if order == LEAVE:
                outcomes.append((0.0, False, False, {}))
            elif order == RESET:
                self.latest[index], info = env.reset()
                outcomes.append((0.0, False, False, info))
            else:
                observation, reward, terminated, truncated, info = env.step(actions[index])
                if order == STEP_AND_RESET_AT_END and (terminated or truncated):
                    final = deepcopy({"final_obs": observation, "final_info": info})  # the reset may reuse them
                    observation, info = env.reset()
                    info = info | final
                self.latest[index] = observation
                outcomes.append((float(reward), bool(terminated), bool(truncated), info))
        return outcomes

    def apply(self, functions: Sequence[Callable[[gymnasium.Env], Any] | None]) -> list[Any]:
        results = []
        for self.current, function in enumerate(functions):
            results.append(None if function is None else function(self._envs[self.current]))
        return results

    def observations(self) -> Any:
        """A new batch of each env's latest observation."""
        return self.layout.nest(self.layout.columns(self.latest))

    def close(self) -> None:
        """Close every env, even if one of them raises."""
        with ExitStack() as closing:
            while self._envs:
                closing.callback(self._envs.pop().close)
