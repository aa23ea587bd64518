"""What the evaluators expect of a policy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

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
