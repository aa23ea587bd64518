"""What a policy is, and adapters for things that are nearly one."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...support.errors import ConfigError

Policy = Callable[[Any], Any]
"""A function from a batch of observations to a batch of actions. It may have a method `reset(mask)`."""


def per_observation(act: Callable[[Any], Any]) -> Policy:
    """A policy from a stateless function of one observation."""

    @functools.wraps(act, updated=())
    def policy(batch: Any) -> list[Any]:
        return [act(observation) for observation in rows_of(batch)]

    return policy


class SB3Policy:
    """A Stable-Baselines3 model as a policy. A recurrent model's state is kept, row by row."""

    def __init__(self, model: Any, deterministic: bool = True) -> None:
        self.model = model
        self.deterministic = deterministic
        self._state: Any = None
        self._starts: Any = None

    def reset(self, mask: np.ndarray) -> None:
        self._starts = mask
        if mask.all():
            self._state = None  # the next evaluation may have another number of rows

    def __call__(self, batch: Any) -> np.ndarray:
        if isinstance(batch, Mapping):
            batch = {key: batch[key] for key in self.model.observation_space.keys()}  # noqa: SIM118
        actions, self._state = self.model.predict(batch, self._state, self._starts, self.deterministic)
        self._starts = np.zeros(len(actions), bool)
        return actions

    def state_dict(self) -> Mapping[str, Any]:
        return getattr(self.model, "policy", self.model).state_dict()


class LazyPolicy:
    """The policy that `build()` returns, built at first use, once in each process that runs it."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self.build = build

    @functools.cached_property
    def _policy(self) -> Policy:
        return as_policy(self.build())

    def reset(self, mask: np.ndarray) -> None:
        reset_rows(self._policy, mask)

    def __call__(self, batch: Any) -> Any:
        return self._policy(batch)

    def __getstate__(self) -> dict[str, Any]:
        return {"build": self.build}


def as_policy(policy: Any) -> Policy:
    """A user's policy argument, checked. An SB3 model is adapted."""
    if hasattr(policy, "predict") and hasattr(policy, "observation_space"):
        return SB3Policy(policy)
    if not callable(policy):
        raise ConfigError(f"policy must be a function from a batch of observations to actions, not {policy!r}")
    return policy


def reset_rows(policy: Policy, mask: np.ndarray) -> None:
    """Tell a stateful policy which rows of the next batch start an episode."""
    if hasattr(policy, "reset"):
        policy.reset(mask.copy())


def rows_of(batch: Any) -> list[Any]:
    """Each observation of a batch."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in zip(*map(rows_of, batch.values()), strict=True)]
    if isinstance(batch, tuple) and not isinstance(batch[0], str | bytes):
        return list(zip(*map(rows_of, batch), strict=True))
    return list(batch)
