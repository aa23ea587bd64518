"""What a vector env asks of the place where its envs live: this process, or workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import gymnasium
from gymnasium.envs.registration import EnvSpec

from .spaces import SpaceMismatchError, single_observation_space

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


@dataclass(frozen=True)
class Traits:
    """What a vector env takes over from its envs: each one's observation space, and the rest from the first."""

    observation_spaces: list[gymnasium.Space]
    action_space: gymnasium.Space
    metadata: dict[str, Any]
    render_mode: str | None
    spec: EnvSpec | None

    @classmethod
    def of(cls, env: gymnasium.Env) -> "Traits":
        return cls([env.observation_space], env.action_space, dict(env.metadata), env.render_mode, env.spec)

    @classmethod
    def joined(cls, parts: Sequence["Traits"]) -> "Traits":
        """Equal observation spaces become one object, since the bounds of cameras are large to keep and to send."""
        spaces = list(parts[0].observation_spaces)
        for part in parts[1:]:
            own = part.observation_spaces
            shared = spaces[0] if own[0] == spaces[0] else own[0]
            spaces += [shared if space is own[0] else space for space in own]
        single_observation_space(spaces, "different")  # in any mode, one layout must hold them all
        for part in parts[1:]:
            if part.action_space != parts[0].action_space:
                raise SpaceMismatchError.of("action_space", parts[0].action_space, part.action_space)
        return replace(parts[0], observation_spaces=spaces)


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
