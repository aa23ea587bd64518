"""From what a user passes as `policy` to a policy."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ...support.errors import ConfigError
from .lerobot import LeRobotPolicy
from .openpi import OpenPIPolicy, is_address
from .protocols import Policy, Stateful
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
    """A user's policy argument, checked. An SB3 model, a lerobot policy and a server's address are adapted."""
    if is_address(policy):
        return OpenPIPolicy(policy)
    if isinstance(policy, _SB3Model):
        return SB3Policy(policy)
    if isinstance(policy, _LeRobotModel):
        return LeRobotPolicy(policy)
    if not callable(policy):
        raise ConfigError(f"policy must be a function from a batch of observations to actions, not {policy!r}")
    return policy


def reset_rows(policy: Policy, mask: np.ndarray) -> None:
    """Tell a stateful policy which rows of the next batch start an episode."""
    if isinstance(policy, Stateful):
        policy.reset(mask.copy())
