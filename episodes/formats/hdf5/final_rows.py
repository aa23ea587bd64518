"""The observation after the last action: one row more, or the last row of a `next_` column."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...containers.hdf5 import Hdf5Column
from ...containers.tracks import Track
from ..columns import bare_observation, sort_columns
from ..fields import add_fields
from ..reader import Scan
from ..table import FrameType, Table

_NEXT = "next_"


class TableWithFinalRows(Table):
    """A table whose episodes have a final observation, if one is stored for everything that is observed."""

    columns: Mapping[str, Hdf5Column]

    def __init__(
        self,
        columns: Mapping[str, Hdf5Column],
        action: Sequence[str],
        state: Sequence[str],
        is_observed: Callable[[str], bool],
    ) -> None:
        rows = len(columns[action[0]])
        super().__init__(
            columns, action, state, is_observed, lambda name: is_observed(name) or len(columns[name]) == rows + 1
        )
        self._show_bare_gray_picture()
        for name in [name for name in self.cameras if name.startswith(_NEXT)]:
            self.arrays[name] = self.cameras.pop(name)
        sensors = [name for name in self.numbers if name in state or (is_observed(name) and name not in action)]
        observed = [*sensors, *self.cameras, *filter(is_observed, self.arrays)]
        self._has_extra_row = bool(observed) and all(len(columns[name]) == rows + 1 for name in observed)
        following = {name: columns[_NEXT + name] for name in observed if _NEXT + name in columns}
        is_complete = len(following) == len(observed) and all(len(column) == rows for column in following.values())
        self._following = following if is_complete and not self._has_extra_row else {}
        for name in (_NEXT + name for name in self._following):
            self.arrays.pop(name, None)
            self.numbers = [kept for kept in self.numbers if kept != name or kept in (*action, *state)]

    def scan(self, episode_id: str, rows: range | None = None, fields: Mapping[str, Any] = {}) -> Scan:
        scan = super().scan(episode_id, rows, fields)
        scan.has_final_observation = self._has_extra_row or bool(self._following)
        values = {name: column.read(rows) for name, column in self._following.items() if name in self.numbers}
        for name, after in sort_columns(values, (), self.state if values else (), self.is_observed)[0].items():
            before = scan.observations[name]
            scan.observations[name] = np.concatenate([before, after[-1:]], dtype=before.dtype, casting="same_kind")
            if not np.array_equal(before[1:], after[:-1]):
                scan.labels[f"next.{name}"] = after
                scan.assumed.append(f"each {name} follows the one before, though the label next.{name} differs")
        if rows is None:
            longer = {name: values for name, values in scan.labels.items() if len(values) == self.steps + 1}
            scan.labels |= {name: values[:-1] for name, values in longer.items()}
            add_fields(scan, {f"final.{name}": values[-1] for name, values in longer.items()})
        return scan

    def track(self, name: str, rows: range | None, frame: FrameType) -> Track:
        track = super().track(name, rows, frame)
        if name not in self._following:
            return track
        return self.columns[name].followed_by(track, range(self.steps) if rows is None else rows, self._following[name])

    def _show_bare_gray_picture(self) -> None:
        """A gray picture that is the whole observation, as in Atari sets, is a camera."""
        for name in bare_observation(self.arrays):
            shape, dtype = self.arrays[name]
            sides = [side for side in shape if side != 1]
            if dtype == "uint8" and len(sides) == 2 and len(shape) <= 3:
                self.cameras[name] = (*sides, 1), self.arrays.pop(name)[1]
