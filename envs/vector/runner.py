"""What a vector env asks of the place where its envs live: this process, or workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ...support.errors import ConfigError

EnvFunction = Callable[[], gymnasium.Env]
Outcome = tuple[float, bool, bool, dict[str, Any]]

# The orders that an env takes, with one argument each. Plain ints, as they are sent to the workers at every step.
STEP = 0  # an action; gives an Outcome, as the next three do
STEP_AND_RESET_AT_END = 1
AUTORESET = 2  # an action, which is ignored
RESET = 3  # keywords
APPLY = 4  # a function of the env; gives its result
SAVE = 5  # nothing; gives the env's snapshot and its latest observation
LOAD = 6  # what SAVE gave


class SpaceMismatchError(ConfigError, RuntimeError):
    """The envs of a vector env differ in a space. It is a RuntimeError too, as in Gymnasium."""


@dataclass(frozen=True)
class Traits:
    """What a vector env takes over from its first env."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    metadata: dict[str, Any]
    render_mode: str | None
    spec: EnvSpec | None

    def check_same_spaces(self, other: "Traits | gymnasium.Env") -> None:
        for name in ("observation_space", "action_space"):
            ours, theirs = getattr(self, name), getattr(other, name)
            if ours != theirs:
                raise SpaceMismatchError(f"the envs differ in {name}: {ours} and {theirs}")


@dataclass(frozen=True)
class Raised:
    """Stands for the result of an order that failed."""

    error: BaseException


class Runner(Protocol):
    """Carries out orders. `ids`, `orders` and `arguments` have one item for each env concerned."""

    traits: Traits
    finished: dict[int, Any]  # the results of started orders by env, oldest first, until the caller removes them

    def run(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> list[Any]:
        """The orders' results."""

    def start(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> None:
        """Hand over orders without waiting for them."""

    def wait(self, count: int, deadline: float) -> None:
        """Return when `finished` has `count` results or an error, or when `time.monotonic()` passes `deadline`."""

    def observations(self, rows: Sequence[int]) -> Any:
        """A new batch of these envs' latest observations. The row after the last env's is blank."""

    def close(self, at_once: bool = False) -> None:
        """Close the envs. `at_once` kills workers instead."""
