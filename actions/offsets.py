"""Actions as offsets from the state."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..support.arguments import whole_number
from ..support.errors import ConfigError
from .layout import MAX_HORIZON, ActionLayout


class Offsets:
    """Which joints are given less their position, and where in the state that is.

    Args:
        relative_joints: A flag for each joint.
        state_columns, state_width: Each joint's column in the state, where the state is not laid out as the action.
        chunk_length: How many steps from one state the offsets were fitted to.
    """

    def __init__(
        self,
        layout: ActionLayout,
        relative_joints: Any,
        state_columns: Sequence[int] | None = None,
        state_width: int | None = None,
        chunk_length: int = 1,
    ) -> None:
        self._layout = layout
        self.joints = layout.per_joint("relative_joints", relative_joints, bool)
        self.state_width = layout.width if state_width is None else whole_number("state_width", state_width)
        self.chunk_length = whole_number("chunk_length", chunk_length, 1, MAX_HORIZON)
        own = np.arange(layout.width)
        columns = own if state_columns is None else layout.per_joint("state_columns", state_columns, int)
        if not ((columns >= 0) & (columns < self.state_width)).all():
            raise ConfigError(f"state_columns must lie within the state's {self.state_width} values")
        self._columns = None if self.state_width == layout.width and (columns == own)[self.joints].all() else columns

    def origin(self, state: Any) -> np.ndarray:
        """What is taken from an action: its position in the relative joints, and 0 in the rest."""
        if state is None:
            raise ConfigError("relative actions need the current state: pass state=, or use a recording that has one")
        values = np.asarray(state, self._layout.dtype)
        if values.shape[-1:] != (self.state_width,):
            raise ConfigError(
                f"relative actions need a state of {self.state_width} joints, not one of shape {values.shape}"
            )
        values = values if self._columns is None else values[..., self._columns]
        self._layout.require_finite(values, "the state")
        return values * self.joints

    def to_dict(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        arguments: dict[str, Any] = {"relative_joints": self.joints.tolist()}
        if self._columns is not None:
            arguments |= {"state_columns": self._columns.tolist(), "state_width": self.state_width}
        return arguments | ({"chunk_length": self.chunk_length} if self.chunk_length > 1 else {})
