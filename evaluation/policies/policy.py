"""What the evaluators expect of a policy, and policies that take one observation at a time."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ...support.arguments import flag
from ...support.errors import ConfigError

Policy = Callable[..., Any]
"""A function from a batch of observations to a batch of actions. With a parameter `info`, it gets the infos too."""


@runtime_checkable
class Stateful(Protocol):
    """A policy with memory."""

    def reset(self, mask: np.ndarray) -> None:
        """Called before each batch in which the masked rows start an episode."""


@runtime_checkable
class Weighted(Protocol):
    """A policy that can be known by its weights."""

    def state_dict(self) -> Mapping[str, Any]: ...


class Lockstep(ABC):
    """A policy with one memory for the whole batch, so that all rows must start their episodes together."""

    @abstractmethod
    def reset(self, mask: np.ndarray) -> None: ...


class ChunkPolicy(ABC):
    """A policy that predicts chunks of actions, and can also hand them to an env one at a time."""

    @abstractmethod
    def chunks(self) -> Policy:
        """The policy that returns (B, horizon, A)."""

    @abstractmethod
    def steps(self, execute: int | None) -> Policy:
        """The policy that returns (B, A), and predicts again after `execute` steps."""

    def __call__(self, batch: Any) -> Any:
        return self.chunks()(batch)


def entries_of(observation: Any, prefix: str = "") -> dict[str, Any]:
    """Every array or text in `observation`. One that is no dict is named "state"."""
    if not isinstance(observation, Mapping):
        return {prefix.removesuffix(".") or "state": observation}
    return {
        name: value for key, part in observation.items() for name, value in entries_of(part, f"{prefix}{key}.").items()
    }


def is_image(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim >= 3


class PerObservation:
    """What `per_observation` returns. It can be called with a batch, like any policy."""

    def __init__(self, act: Callable[..., Any], stateless: bool = False) -> None:
        if not callable(act):
            raise ConfigError(f"per_observation takes a function of one observation, or a class, not {act!r}")
        self._act = act
        self._builds = isinstance(act, type) or (_accepts(act, 0) and not _accepts(act, 1))
        self.one_episode_at_a_time = not (flag("stateless", stateless) or self._builds)
        self._rows: dict[int, _Row] = {}

    def reset(self, mask: np.ndarray) -> None:
        for index in np.flatnonzero(mask).tolist():
            if not self._row(index).reset() and self._builds and self._rows[index].has_acted:
                del self._rows[index]  # a new instance is as good as a reset

    def asks_for_info(self) -> bool:
        return self._row(0).takes_info

    def ask(self, batch: Any, playing: np.ndarray, infos: Sequence[Mapping[str, Any]] | None = None) -> list[Any]:
        """An output for each row. A row that is not `playing` is not asked, and gets another row's."""
        observations = rows_of(batch)
        outputs = {
            index: self._row(index)(observations[index], infos[index] if infos else {})
            for index in np.flatnonzero(playing).tolist()
        }
        filler = next(iter(outputs.values()))
        return [outputs.get(index, filler) for index in range(len(playing))]

    def __call__(self, batch: Any) -> list[Any]:
        return self.ask(batch, np.ones(len(rows_of(batch)), bool))

    def _row(self, index: int) -> "_Row":
        if index not in self._rows:
            self._rows[index] = _Row(self._act() if self._builds else self._act)
        return self._rows[index]


def per_observation(act: Callable[..., Any], stateless: bool = False) -> PerObservation:
    """A policy from something that acts on one observation. It may keep state from step to step.

    A function or an object follows one episode at a time, and its `reset()` is called before each. A class, or a
    function without arguments, is called for each row, so that episodes run side by side.

    Args:
        stateless: Says that the function remembers nothing, so that it can serve several episodes side by side.
    """
    return PerObservation(act, stateless)


class _Row:
    def __init__(self, act: Callable[..., Any]) -> None:
        self._act = act
        self.takes_info = takes_info(act)
        self.has_acted = False

    def reset(self) -> bool:
        """Whether there was a `reset` to call: the object's own, or that of a method's object."""
        reset = getattr(getattr(self._act, "__self__", self._act), "reset", None)
        if not callable(reset):
            return False
        reset(*([] if _accepts(reset, 0) else [np.ones(1, bool)]))
        return True

    def __call__(self, observation: Any, info: Mapping[str, Any]) -> Any:
        self.has_acted = True
        return self._act(observation, info=info) if self.takes_info else self._act(observation)


def takes_info(function: Callable[..., Any]) -> bool:
    """Whether `function` has a parameter named `info` after the observation."""
    signature = _signature(function)
    return signature is not None and "info" in list(signature.parameters)[1:]


def rows_of(batch: Any) -> list[Any]:
    """Each observation of a batch."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in zip(*map(rows_of, batch.values()), strict=True)]
    if isinstance(batch, tuple) and not isinstance(batch[0], str | bytes):
        return list(zip(*map(rows_of, batch), strict=True))
    return list(batch)


def _accepts(function: Callable[..., Any], count: int) -> bool:
    signature = _signature(function)
    try:
        return signature is None or signature.bind(*[None] * count) is not None
    except TypeError:
        return False


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # compiled functions have none
        return None
