"""What this package needs of a `gymreel.Dataset`, which lies above it."""

from collections.abc import Iterator
from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np
from gymnasium import spaces

from .layout import ActionLayout
from .positions import Positions


@runtime_checkable
class _HasLayout(Protocol):  # apart from the rest, since checking a property runs it
    @property
    def action_layout(self) -> ActionLayout: ...


class RecordedActions(_HasLayout, Protocol):
    @property
    def action_space(self) -> spaces.Space: ...
    @property
    def action_names(self) -> list[str]: ...
    @property
    def state_names(self) -> list[str]: ...
    @property
    def lengths(self) -> np.ndarray: ...
    @property
    def fps(self) -> float | None: ...
    def bounds(self, column: str) -> tuple[np.ndarray, np.ndarray]: ...
    def position_columns(self) -> Positions: ...
    def __iter__(self) -> Iterator[Any]: ...


def is_dataset(data: Any) -> TypeGuard[RecordedActions]:
    return isinstance(data, _HasLayout)


def recorded_names(dataset: RecordedActions) -> list[str] | None:
    """The dataset's joint names, unless they are only numbered for want of any."""
    names = list(dataset.action_names)
    return None if names == dataset.action_layout.labels else names
