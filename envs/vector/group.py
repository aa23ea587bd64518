"""The orders that a vector env gives its envs, and the group of envs that one process steps in turn."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces.utils import is_space_dtype_shape_equiv

from ...support.errors import ConfigError
from ...wrappers.parts.base import close_env
from ...wrappers.parts.snapshots import restore, snapshot
from .batching import ObservationLayout, batch_infos

ObservationMode = str | tuple[Space, Space]  # "same", "different", or the spaces of a batch and of one env

EnvFunction = Callable[[], gymnasium.Env]
Outcome = tuple[float, bool, bool, dict[str, Any]]
Outcomes = tuple[Sequence[float], Sequence[bool], Sequence[bool], dict[str, Any]]
_IMMUTABLE = (int, float, str, np.number, np.bool_)

# The orders that an env takes, with one argument each. Plain ints, as they are sent to the workers at every step.
STEP = 0  # an action; gives an Outcome, as the next three do
STEP_AND_RESET_AT_END = 1
AUTORESET = 2  # an action, which is ignored
RESET = 3  # keywords
APPLY = 4  # a function of the env; gives its result
SAVE = 5  # nothing; gives the env's snapshot, its latest observation, and whether it awaits its reset
LOAD = 6  # what SAVE gave
HAS_ENDED = 7  # nothing; gives whether it awaits its reset


@dataclass(frozen=True)
class EnvDescription:
    """What a vector env takes over from its envs: each one's observation space, and the rest from the first."""

    observation_spaces: list[gymnasium.Space]
    action_space: gymnasium.Space
    metadata: dict[str, Any]
    render_mode: str | None
    spec: EnvSpec | None

    @classmethod
    def of(cls, env: gymnasium.Env) -> "EnvDescription":
        return cls([env.observation_space], env.action_space, dict(env.metadata), env.render_mode, env.spec)

    @classmethod
    def joined(cls, parts: Sequence["EnvDescription"]) -> "EnvDescription":
        """Equal observation spaces become one object, since the bounds of cameras are large to keep and to send."""
        spaces = list(parts[0].observation_spaces)
        for part in parts[1:]:
            own = part.observation_spaces
            shared = spaces[0] if own[0] == spaces[0] else own[0]
            spaces += [shared if space is own[0] else space for space in own]
        single_observation_space(spaces, "different")  # in any mode, one layout must hold them all
        for part in parts[1:]:
            if part.action_space != parts[0].action_space:
                raise SpaceMismatchError(
                    f"the envs differ in action_space: {parts[0].action_space} and {part.action_space}"
                )
        return replace(parts[0], observation_spaces=spaces)


@dataclass(frozen=True)
class Raised:
    """Stands for the result of an order that failed."""

    error: Exception


class EnvGroup:
    """Carries out orders, in the caller's process or in a worker. A `WorkerPool` has the same methods.

    `ids`, `orders` and `arguments` have one item for each env concerned.
    """

    def __init__(self) -> None:
        self.envs: list[gymnasium.Env] = []
        self.current: int | None = None  # the env at work, to name in an error
        self.finished: dict[int, Any] = {}  # the results of started orders, oldest first, until they are taken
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
        self.description = EnvDescription.joined([EnvDescription.of(env) for env in self.envs])
        self.layout = ObservationLayout(self.description.observation_spaces[0])
        self.latest = [self.layout.blank()] * (len(self.envs) + 1)
        self.ended = [False] * len(self.envs)

    def run(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> list[Any]:
        results: list[Any] = []
        for index, order, argument in zip(ids, orders, arguments, strict=True):
            self.current = index
            env = self.envs[index]
            if order <= STEP_AND_RESET_AT_END:
                observation, reward, terminated, truncated, info = env.step(argument)
                if terminated or truncated:
                    self.ended[index] = True
                    if order == STEP_AND_RESET_AT_END:
                        final = {"final_obs": deepcopy(observation), "final_info": copied_info(info)}  # before a reset
                        observation, info = env.reset()
                        info, self.ended[index] = info | final, False
                self.latest[index] = observation
                results.append((float(reward), bool(terminated), bool(truncated), info))
            elif order <= RESET:
                self.latest[index], info = env.reset(**argument) if order == RESET else env.reset()
                self.ended[index] = False
                results.append((0.0, False, False, info))
            elif order == APPLY:
                results.append(argument(env))
            elif order == SAVE:
                results.append((snapshot(env), self.latest[index], self.ended[index]))
            elif order == HAS_ENDED:
                results.append(self.ended[index])
            else:
                saved, self.latest[index], self.ended[index] = argument
                restore(env, saved)
                results.append(None)
        self.current = None
        return results

    def step_all(self, orders: Sequence[int], actions: Any) -> Outcomes:
        rewards, terminated, truncated, infos = zip(*self.run(range(len(orders)), orders, actions), strict=True)
        return rewards, terminated, truncated, batch_infos(infos)

    def start(self, ids: Sequence[int], orders: Sequence[int], arguments: Any) -> None:
        self._waiting.extend(zip(ids, orders, arguments, strict=True))

    def wait(self, count: int, deadline: float) -> None:
        """Work until `finished` has `count` results or an error, or `deadline` passes; but do at least one order."""
        while len(self.finished) < count and self._waiting:
            index, order, argument = self._waiting.popleft()
            try:
                (self.finished[index],) = self.run([index], [order], [argument])
            except Exception as error:
                self.finished[index] = Raised(error)
                return
            if time.monotonic() > deadline:
                return

    def settle(self) -> list[bool]:
        """Let all orders end that were given, and tell which envs then await their reset."""
        while self._waiting:
            self.wait(len(self.finished) + 1, math.inf)
        return list(self.ended)

    def observations(self, rows: Sequence[int]) -> Any:
        """A new batch of these envs' latest observations. The row after the last env's is blank."""
        return self.layout.batch([self.latest[row] for row in rows])

    def close(self, at_once: bool = False) -> None:
        """Close every env, even if one of them raises."""
        with ExitStack() as closing:
            while self.envs:
                closing.callback(close_env, self.envs.pop())


def call_attribute(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], env: gymnasium.Env) -> Any:
    attribute = env.get_wrapper_attr(name)
    return attribute(*args, **kwargs) if callable(attribute) else attribute


def for_each(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple | range):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} must hold one item for each of the {count} envs, not {len(value)}")
    return value


class SpaceMismatchError(ConfigError, RuntimeError):
    """The envs of a vector env differ in a space. It is a RuntimeError too, as in Gymnasium."""


def single_observation_space(spaces: Sequence[Space], mode: ObservationMode) -> Space:
    """The space that stands for each env's. Unless the mode is "same", theirs may have other bounds."""
    single = spaces[0] if isinstance(mode, str) else mode[1]
    for space in spaces:
        if space is single or space == single:
            continue
        fits = False
        with suppress(NotImplementedError):  # a user's own kind of space
            fits = is_space_dtype_shape_equiv(space, single)
        if not fits or mode == "same":
            advice = '; if they are meant to, give observation_mode="different"' if fits else ""
            raise SpaceMismatchError(f"the envs differ in observation_space: {single} and {space}{advice}")
    return single


def env_indices(name: str, indices: Any, count: int) -> list[int]:
    """One index or several as a list; None is all. Negative ones count from the end."""
    if indices is None:
        return list(range(count))
    array = np.atleast_1d(list(indices) if isinstance(indices, Iterator | Set) else np.asarray(indices))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a list of env indices, not {indices!r}; np.flatnonzero gives those of a mask")
    return [range(count)[index] for index in array.tolist()]


def copied_info(info: dict[str, Any]) -> dict[str, Any]:
    """A deep copy, since an env may reuse its dict and arrays. `deepcopy` itself is slow on NumPy's scalars."""
    return {key: value if isinstance(value, _IMMUTABLE) else deepcopy(value) for key, value in info.items()}
