"""An opened recording: its index, read through the robot profile and the user's options."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..actions.layout import ActionLayout
from ..configs.robot import RobotProfile
from ..support.errors import DatasetError, option
from .containers.tracks import Track
from .index.checking import ACTION, CAMERA, LABEL, STATE
from .index.index import Index
from .index.packing import PackedEpisode, Variant
from .index.shapes import Schema


class Recording:
    """What the datasets and episodes that come from one opening share."""

    def __init__(
        self, index: Index, schema: Schema, robot: RobotProfile | None, swapped_cameras: Collection[str] | None
    ) -> None:
        """`swapped_cameras` are those with red and blue swapped; None leaves that to the format."""
        self.index, self.schema, self.robot = index, schema, robot
        self.layout, self.action_names, self.state_names = schema.layout, schema.action_names, schema.state_names
        self.dtypes = dict(schema.dtypes)
        self.swapped_cameras = swapped_cameras
        self._divisors: dict[str, np.ndarray] = {}
        self._appended: dict[str, int] = {}  # labels, each with its width
        if robot:
            self._adopt(robot)

    def with_robot(self, robot: RobotProfile | None) -> "Recording":
        return Recording(self.index, self.schema, robot, self.swapped_cameras)

    def with_index(self, index: Index) -> "Recording":
        return Recording(index, self.schema, self.robot, self.swapped_cameras)

    def misfits(self, rows: np.ndarray) -> dict[int, str]:
        """Those of these episodes that cannot stand beside the others, by position, each with the reason."""
        keys, found = self.index.rows["variant"][rows], dict[int, str]()
        for key, variant in self.index.variants.items():
            if why := self._misfit(variant):
                found |= {int(n): f"{self.where(rows[n])}: {why}" for n in np.flatnonzero(keys == key)}
        return dict(sorted(found.items()))

    def lacking(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """For each camera that some of these episodes have no frames of, their positions."""
        keys, found = self.index.rows["variant"][rows], dict[str, list[int]]()
        for key in np.unique(keys).tolist():
            for camera in self.schema.lacking(self.index.variants[key]):
                found.setdefault(camera, []).append(key)
        return {camera: np.flatnonzero(np.isin(keys, lacking)) for camera, lacking in found.items()}

    def why_absent(self, row: int, camera: str) -> str:
        stated = self.index.episode(row).absent_cameras().get(camera)
        return stated or f"{self.where(row)}: it lacks the camera {camera}"

    def where(self, row: int) -> str:
        return self.index.reader.where(*self.index.locate(row))

    def sources(self, column: str) -> list[str]:
        """The stored columns that make a column."""
        return [column, *self._appended] if column == ACTION else [column]

    def converted(self, column: str, stored: Sequence[np.ndarray]) -> np.ndarray:
        """A column's values from those of its `sources`, with any leading axes."""
        values = stored[0] if len(stored) == 1 else np.concatenate(stored, axis=-1)
        values = values.astype(self.dtypes.get(column, values.dtype), copy=False)
        return values / self._divisors[column] if column in self._divisors else values

    def with_declared(self, kind: str, bounds: np.ndarray) -> np.ndarray:
        """The (2, width) bounds of the "action" or the "state", widened to those that the metadata declares."""
        column, declared = ACTION if kind == "action" else STATE, self.index.reader.declared_bounds(kind)
        if declared is None:
            return bounds
        appended = np.full((2, sum(self._appended.values()) if column == ACTION else 0), np.nan)
        if declared.shape[1] + appended.shape[1] != bounds.shape[1]:
            return bounds
        both = np.concatenate([bounds, self.converted(column, [declared, appended])])
        return np.stack([np.nanmin(both, axis=0), np.nanmax(both, axis=0)])

    def tracks(self, episode: PackedEpisode) -> dict[str, Track]:
        tracks = episode.tracks(self.index.reader.tree.storage, self.index.opened_ns)
        if self.swapped_cameras is not None:
            for camera in self.schema.colour_cameras:
                if CAMERA + camera in tracks:
                    tracks[CAMERA + camera] = replace(tracks[CAMERA + camera], swapped=camera in self.swapped_cameras)
        return tracks

    def _misfit(self, variant: Variant) -> str | None:
        for column, width in self._appended.items():
            label = column.removeprefix(LABEL)
            if column not in variant.columns or variant.columns[column][1] != [width]:
                return f"it has no {label} of {width} values for the robot profile to append to the action"
            if column in variant.unfinite_labels:
                return f"its {label}, which the robot profile appends to the action, holds NaN or infinity"
        return self.schema.disagreement(variant)

    def _adopt(self, robot: RobotProfile) -> None:
        joints, appended = robot.joints, [name for names in robot.append_to_action.values() for name in names]
        if (
            self.layout.is_dict
            or self.layout.is_discrete
            or self.layout.width not in (len(joints), len(joints + appended))
        ):
            raise self._unfitting(robot, f"actions of {self.layout.width} values")
        if self.layout.width == len(joints):  # some converters have appended the labels already
            self._appended = {LABEL + label: len(names) for label, names in robot.append_to_action.items()}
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
            f"but the recording has {what}; name another profile, or {option('robot', 'raw')} for the numbers as stored"
        )
