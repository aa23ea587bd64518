"""An opened recording: its index, read through the robot profile and the user's options."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from ..actions.layout import ActionLayout
from ..configs.robot import RobotProfile
from ..support.errors import DatasetError
from .index.cache import Entry, Index
from .index.packing import ACTION, CAMERA, LABEL, STATE, Content, joint_bounds, unpack
from .index.schema import Schema
from .storage.memory import RecentlyUsed

_contents: RecentlyUsed[Content] = RecentlyUsed(32 << 20, lambda content: content.nbytes)
_serial_numbers = count()


class Recording:
    """What the datasets and episodes that come from one opening share."""

    def __init__(self, index: Index, schema: Schema, robot: RobotProfile | None, swap_red_blue: bool | None) -> None:
        self.index, self.schema, self.robot = index, schema, robot
        self.layout, self.action_names, self.state_names = schema.layout, schema.action_names, schema.state_names
        self.dtypes = dict(schema.dtypes)
        self._swap_red_blue = swap_red_blue
        self._divisors: dict[str, np.ndarray] = {}
        self._appended: list[str] = []
        self._serial_number = next(_serial_numbers)
        if robot:
            self._adopt(robot)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _serial_number=next(_serial_numbers))  # another process numbers its own

    def with_robot(self, robot: RobotProfile | None) -> "Recording":
        return Recording(self.index, self.schema, robot, self._swap_red_blue)

    def misfit(self, entry: Entry) -> str | None:
        """Why an episode cannot stand beside the others, if it cannot."""
        why = self.schema.disagreement(entry.summary.schema)
        for label, names in self.robot.append_to_action.items() if self.robot and self._appended else ():
            bounds = joint_bounds([entry.summary], LABEL + label) if LABEL + label in entry.summary.bounds else None
            if bounds is None or bounds.shape[1] != len(names):
                why = f"it has no {label} of {len(names)} values for the robot profile to append to the action"
            elif not np.isfinite(bounds).all():
                why = f"its {label}, which the robot profile appends to the action, holds NaN or infinity"
        return why and f"{self.index.where(entry.part, entry.summary.id)}: {why}"

    def content(self, entry: Entry) -> Content:
        key = (self._serial_number, entry.part.name, entry.offset)
        return _contents.get(key, lambda: self._converted(unpack(self.index.packed(entry))))

    def bounds(self, entries: list[Entry], column: str, with_declared: bool) -> np.ndarray:
        """The (2, width) bounds of the action or the state. Rounding treats them as it does the values."""
        summaries = [entry.summary for entry in entries]
        stored = {name: joint_bounds(summaries, name) for name in (column, *self._appended)}
        kind = "action" if column == ACTION else "state"
        declared = self.index.reader.declared_bounds(kind) if with_declared else None
        if declared is not None and declared.shape == stored[column].shape:
            stored[column] = np.stack(
                [np.fmin(stored[column][0], declared[0]), np.fmax(stored[column][1], declared[1])]
            )
        converted = self._convert_column(column, stored)
        return np.stack([converted.min(axis=0), converted.max(axis=0)])

    def _adopt(self, robot: RobotProfile) -> None:
        joints, appended = robot.joints, [name for names in robot.append_to_action.values() for name in names]
        if (
            self.layout.is_dict
            or self.layout.is_discrete
            or self.layout.width not in (len(joints), len(joints + appended))
        ):
            raise self._unfitting(robot, f"actions of {self.layout.width} values")
        if self.layout.width == len(joints):  # some converters have appended the labels already
            self._appended = [LABEL + label for label in robot.append_to_action]
        self.action_names = joints + appended
        self._divide(ACTION, self.action_names, robot.action_divisors)
        self.layout = ActionLayout.recorded((("", (len(self.action_names),), self.dtypes[ACTION].name),))
        if self.schema.sensors.get("state") == (len(joints),):
            self.state_names = joints
            self._divide(STATE, joints, robot.state_divisors)
        elif robot.state_divisors:
            raise self._unfitting(robot, f"a state of {len(self.state_names)} values")

    def _divide(self, column: str, names: list[str], divisors: dict[str, float]) -> None:
        if divisors or (column == ACTION and self._appended):
            dtype = self.dtypes[column] = np.result_type(self.dtypes[column], np.float32)
            self._divisors[column] = np.array([divisors.get(name, 1) for name in names], dtype)

    def _unfitting(self, robot: RobotProfile, what: str) -> DatasetError:
        return DatasetError(
            f"{self.index.reader.tree.root}: the robot profile {robot.name} has {len(robot.joints)} joints, "
            f'but the recording has {what}; name another profile, or robot="raw" for the numbers as stored'
        )

    def _converted(self, content: Content) -> Content:
        columns = {name: self._convert_column(name, content.columns) for name in content.columns}
        tracks = content.tracks
        if self._swap_red_blue is not None:
            tracks = {
                name: replace(track, swapped=self._swap_red_blue) if name.startswith(CAMERA) else track
                for name, track in tracks.items()
            }
        return content._replace(columns=columns, tracks=tracks)

    def _convert_column(self, name: str, stored: dict[str, np.ndarray]) -> np.ndarray:
        values = stored[name]
        if name == ACTION and self._appended:
            values = np.concatenate([values, *(stored[label] for label in self._appended)], axis=1)
        values = values.astype(self.dtypes.get(name, values.dtype), copy=False)
        if name in self._divisors:
            values = values / self._divisors[name]
        values.flags.writeable = False
        return values
