"""Actions as a policy learns them best: offsets from the state, and rotations without jumps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from ..support.arguments import one_of, whole_number
from ..support.errors import ConfigError, listed
from ..support.lazy import lazy_property
from .layout import MAX_HORIZON, ActionLayout
from .quantities import Quantities, Rotation, by_column
from .rotations import compose, from_quaternion, inverse, rotate, to_quaternion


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

    def difference(self, dataset: Any) -> str | None:
        """What says that a recording's state has other units, or a hand's rotation in another form.

        That joints merely do not follow their targets says nothing, since those of a poor policy need not.
        """
        action, state_names = dataset.schema.action, dataset.state_names
        if len(action) != len(self.joints):
            return None
        columns = np.arange(len(action)) if self._columns is None else self._columns
        is_held = np.array(action.positions) == columns
        is_lost = self.joints & action.of_kind("target") & ~is_held
        for pose in action.poses:
            own = list(pose.columns)
            if is_lost[own].sum() > 1 and is_held[list(pose.position)].all():
                return f"its state has another form where the rotation {listed(action.names[n] for n in own)} should be"
        is_scaled = is_lost & [each.follower is not None and each.name in state_names for each in action]
        if 2 * is_scaled.sum() > self.joints.sum():
            return f"its state has {listed(compress(action.names, is_scaled))} in other units than its action"
        return None

    def to_dict(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        arguments: dict[str, Any] = {"relative_joints": self.joints.tolist()}
        if self._columns is not None:
            arguments |= {"state_columns": self._columns.tolist(), "state_width": self.state_width}
        return arguments | ({"chunk_length": self.chunk_length} if self.chunk_length > 1 else {})


@dataclass(frozen=True, eq=False)
class Recoding:
    """From a robot's numbers to those that a policy or a tokenizer works on, and back. Arrays are (..., columns).

    Attributes:
        quantities: What the robot's numbers mean. Without them, all are plain and only `offsets` applies.
        centre: Each absolute angle and rotation is written as near to this as it can be, which avoids its jump.
        rotation: "6d" writes each pose's rotation as six numbers, in the place of its own.
        frame: "base" or "tool": the offset of a pose is a true rotation and translation in that frame.
        unwrapped: The length of a chunk, where angles go all the way round and so no centre avoids their jump.
            The last axis but one is then time, and a chunk runs on past the cut.
    """

    offsets: Offsets | None = None
    quantities: Quantities = Quantities(())  # noqa: RUF009 - it is frozen
    centre: Sequence[float] = ()
    rotation: str | None = None
    frame: str | None = None
    unwrapped: int = 0

    @classmethod
    def fit(
        cls,
        quantities: Quantities,
        rows: np.ndarray,
        offsets: Offsets | None = None,
        rotation: str | None = None,
        frame: str | None = None,
        chunk_length: int | None = None,
    ) -> "Recoding":
        """With the centre of a sample of `rows`. `chunk_length` is for callers that always code whole chunks."""
        centre = quantities.centre(rows)
        recoding = cls(offsets, quantities, centre.tolist(), rotation, frame)
        # Rows that lie near the cut cross it when they are moved a little further from the centre.
        further = centre + 1.15 * recoding._branches.difference(rows, centre)
        is_near_cut = np.abs(recoding._branches.nearest(further, centre) - further).max(axis=0) > 1e-6
        if chunk_length and (is_near_cut & ~recoding._is_relative).any():
            return replace(recoding, unwrapped=chunk_length)
        return recoding

    def encode(self, values: np.ndarray, state: Any = None, are_chunks: bool = False) -> np.ndarray:
        """With `are_chunks`, the values have an axis of steps that the state lacks."""
        origin = self._origin(state, are_chunks)
        if self._branches.has_rotations:
            values = self._branches.nearest(values, self._reference(origin))
            if self.unwrapped:
                values = np.where(self._is_relative, values, self._branches.continuous(values))
        if not self._poses:
            return values if origin is None else values - origin
        # With all axes reversed, each column is one array, and a chunk's origin broadcasts along long rows.
        axes = max(values.ndim, 0 if origin is None else origin.ndim)
        robot = np.array(values, ndmin=axes, order="F").T
        start = None if origin is None else np.array(origin, ndmin=axes, order="F").T
        coded = robot[self.sources] if start is None else robot[self.sources] - start[self.sources]
        for pose, rotation_places, position_places in self._poses:
            turned = pose.quaternions(robot[list(pose.columns)].astype(coded.dtype, copy=False))
            if start is not None and self._is_relative[pose.columns[0]]:
                back = inverse(pose.quaternions(start[list(pose.columns)]))
                turned = compose(back, turned) if self.frame == "tool" else compose(turned, back)
                if self.frame == "tool" and pose.position:
                    coded[position_places] = rotate(back, coded[position_places])
            coded[rotation_places] = from_quaternion(turned, self.rotation or pose.form, pose.turn)
        return coded.T

    def decode(self, values: np.ndarray, state: Any = None, are_chunks: bool = False) -> np.ndarray:
        """The robot's numbers, in its own forms and ranges."""
        origin = self._origin(state, are_chunks)
        result = values.take(self._places, axis=-1).astype(float) if self._poses else values
        result = result if origin is None else result + origin
        for pose, rotation_places, position_places in self._poses:
            own, coded = list(pose.columns), by_column(values, result.ndim)
            reference = by_column(self._reference(origin).astype(float), result.ndim)
            turned = to_quaternion(coded[rotation_places].astype(float), self.rotation or pose.form, pose.turn)
            if self._is_relative[own[0]]:
                start, place = pose.quaternions(reference[own]), list(pose.position)
                turned = compose(start, turned) if self.frame == "tool" else compose(turned, start)
                if self.frame == "tool" and place:
                    by_column(result)[place] = reference[place] + rotate(start, coded[position_places])
            by_column(result)[own] = pose.nearest(pose.spelled(turned), reference[own])
        return self.quantities.in_range(result)

    @property
    def chunk_length(self) -> int:
        """Over how many steps from a chunk's start the numbers were fitted."""
        return self.unwrapped or (self.offsets.chunk_length if self.offsets else 1)

    @lazy_property
    def sources(self) -> list[int]:
        """For each recoded column, the robot's column that it stands for. All six of a 6D have its first."""
        widths = np.ones(len(self._is_relative), int)
        for pose in self.quantities.poses if self.rotation else ():
            widths[list(pose.columns)] = 0
            widths[min(pose.columns)] = 6
        return np.arange(len(widths)).repeat(widths).tolist()

    @property
    def is_changed(self) -> np.ndarray:
        """For each recoded column, whether its numbers may differ from the robot's."""
        return (self._is_relative | self.quantities.turning if self.quantities else self._is_relative)[self.sources]

    def names(self, own: Sequence[str]) -> list[str]:
        """The names of the recoded columns, from those of the robot's."""
        names = [own[source] for source in self.sources]
        for pose, places, _ in self._poses if self.rotation else ():
            names[places[0] : places[-1] + 1] = [f"{pose.name}_6d_{number}" for number in range(6)]
        return names

    def rotations_to_dict(self) -> dict[str, Any] | None:
        """All but the offsets, as plain JSON. None where there are no rotations."""
        settings = {name: getattr(self, name) for name in ("centre", "rotation", "frame", "unwrapped")}
        return {**settings, "quantities": self.quantities.to_dict()} if self.quantities else None

    @classmethod
    def from_dict(cls, offsets: Offsets | None, rotations: Mapping[str, Any] | None, width: int) -> "Recoding | None":
        """From offsets and what `rotations_to_dict` gave. None if there is nothing to do."""
        if not rotations:
            return cls(offsets) if offsets else None
        quantities, centre = Quantities.from_dict(rotations["quantities"]), [*map(float, rotations["centre"])]
        if not len(quantities) == len(centre) == width or not np.isfinite(centre).all():
            raise ConfigError(f"rotations must describe each of the {width} joints, and give it a finite centre")
        unwrapped = whole_number("unwrapped", rotations["unwrapped"], 0, MAX_HORIZON)
        return cls(offsets, quantities, centre, *pose_options(rotations["rotation"], rotations["frame"]), unwrapped)

    def _origin(self, state: Any, are_chunks: bool) -> np.ndarray | None:
        if self.offsets is None:
            return None
        origin = self.offsets.origin(state)
        if self._branches.rotations:  # or else an offset's sign would be the chance of the state's
            origin = self._branches.nearest(origin, self._centre) * self._is_relative
        return origin[..., None, :] if are_chunks else origin

    def _reference(self, origin: np.ndarray | None) -> np.ndarray:
        return self._centre if origin is None else np.where(self._is_relative, origin, self._centre)

    @lazy_property
    def _centre(self) -> np.ndarray:
        return np.array(self.centre, np.float32)

    @lazy_property
    def _is_relative(self) -> np.ndarray:
        return self.offsets.joints if self.offsets else np.zeros(len(self.quantities), bool)

    @lazy_property
    def _places(self) -> np.ndarray:
        """The way back from `sources`, for the columns that are not part of a rotation."""
        return np.searchsorted(self.sources, range(len(self._is_relative))).clip(max=len(self.sources) - 1)

    @lazy_property
    def _poses(self) -> list[tuple[Rotation, list[int], list[int]]]:
        """The poses that are coded as true rotations, with the recoded columns of their rotation and position."""
        poses = []
        for pose in self.quantities.poses:
            if self.rotation or (self.frame and self._is_relative[pose.columns[0]]):
                own = self._places[min(pose.columns)] + np.arange(6) if self.rotation else self._places[[*pose.columns]]
                poses.append((pose, own.tolist(), self._places[list(pose.position)].tolist()))
        return poses

    @lazy_property
    def _branches(self) -> Quantities:
        """The other angles and rotations, which only keep to one branch. An angle that counts turns is plain."""
        taken = {column for pose, *_ in self._poses for column in pose.columns}
        columns = [
            replace(column, turn=None) if number in taken or column.low is None else column
            for number, column in enumerate(self.quantities)
        ]
        rotations = [each for each in self.quantities.angle_by_angle.rotations if taken.isdisjoint(each.columns)]
        return Quantities(tuple(columns), tuple(rotations))


def pose_options(rotation: Any, frame: Any) -> tuple[str | None, str | None]:
    """A user's `rotation=` and `frame=`, checked."""
    return (
        None if rotation is None else one_of("rotation", rotation, ["6d"]),
        None if frame is None else one_of("frame", frame, ["base", "tool"]),
    )
