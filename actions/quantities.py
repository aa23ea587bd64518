"""What the numbers of an action or a state mean, and arithmetic that follows that meaning."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..support.errors import unknown
from ..support.json_files import plain
from ..support.lazy import lazy_property
from .rotations import nearest_angle, nearest_quaternion, nearest_rotvec

Positions = tuple[int | None, ...]
"""For each column of an action, a column of the state or None."""

RADIANS, DEGREES = 2 * math.pi, 360.0  # a full turn
QUATERNIONS = ("xyzw", "wxyz", "quaternion")  # the last is one whose order is not known

SPATIAL_WORDS = re.compile(r"\b([qr]?[xyzw]|xyz|pose|quat\w*|rot\w*|orient\w*|euler|rpy|roll|pitch|yaw|translation)\b")
_FINGER_WORDS = re.compile(r"finger|thumb|pinky|jaw|claw")
_HAND_WORDS = re.compile(r"grip|hand\b|(?<!end )effector")


def words_of(name: str) -> str:
    """`kLeftHand_2` as "k left hand 2"."""
    return " ".join(re.findall(r"[a-z]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))


def is_gripper_name(name: str) -> bool:
    """Whether a column is called like a gripper or a finger. `hand_x` is where the hand is."""
    words = words_of(name)
    return bool(_FINGER_WORDS.search(words) or (_HAND_WORDS.search(words) and not SPATIAL_WORDS.search(words)))


@dataclass(frozen=True)
class Quantity:
    """One column of an action or a state.

    Attributes:
        kind: In an action, "target", "move", "velocity", "force" or "class". In a state, "position", "velocity" or
            "force". None where nothing tells.
        turn: For an angle that wraps, a full turn: 2π or 360.
        low: Where the robot's range of that angle starts, such as -π. None if it counts whole turns.
        position: For a target, the state column that holds the same quantity in the same units.
        follower: The state column that answers the action: its position on any scale, or what a move changes.
        known: For each of these facts, where it comes from: "profile", "metadata", "names" or "data".
    """

    name: str
    kind: str | None = None
    gripper: bool = False
    turn: float | None = None
    low: float | None = None
    position: int | None = None
    follower: int | None = None
    known: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Rotation:
    """Columns that make one rotation. It is a pose if its convention is stated, and not only seen in the data.

    Attributes:
        form: SciPy's Euler letters, "xyzw", "wxyz", "rotvec", "6d" (a matrix's first two columns), "6d_rows", or
            "quaternion" where the order is not known.
        position: The three columns of the same hand's position, if it has them.
        known: Where the form comes from: "profile", "metadata", "names" or "data".
        turn: A full turn, for Euler angles and rotation vectors.
        positive: For a quaternion, the one of its four values that the robot keeps positive, if it does.
        longest: For a rotation vector, half a turn if the robot's are never longer.
    """

    name: str
    columns: tuple[int, ...]
    form: str
    position: tuple[int, ...] = ()
    known: str = "data"
    turn: float = RADIANS
    positive: int | None = None
    longest: float | None = None

    @property
    def is_pose(self) -> bool:
        return self.known != "data" and self.form != "quaternion"

    @property
    def is_euler(self) -> bool:
        return len(self.form) == 3

    def nearest(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """The same rotations, as the numbers that are nearest to `reference`. Both hold only this one's columns."""
        if self.form in QUATERNIONS:
            return nearest_quaternion(values, reference)
        if self.form == "rotvec":
            return nearest_rotvec(values, reference, self.turn)
        return values


@dataclass(frozen=True)
class Quantities(Sequence[Quantity]):
    """The columns of an action or a state. Its arithmetic takes arrays of shape (..., columns)."""

    columns: tuple[Quantity, ...]
    rotations: tuple[Rotation, ...] = ()

    @classmethod
    def plain(cls, names: Iterable[str]) -> "Quantities":
        """Columns of which nothing is known."""
        return cls(tuple(map(Quantity, names)))

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, column: Any) -> Quantity:  # type: ignore[override]
        """A column by its number or its name."""
        if isinstance(column, str) and column not in self.names:
            raise KeyError(unknown("column", column, self.names))
        return self.columns[self.names.index(column) if isinstance(column, str) else column]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def positions(self) -> Positions:
        return tuple(column.position for column in self.columns)

    @property
    def grippers(self) -> np.ndarray:
        return np.array([column.gripper for column in self.columns], bool)

    @property
    def poses(self) -> list[Rotation]:
        return [rotation for rotation in self.rotations if rotation.is_pose]

    @property
    def turning(self) -> np.ndarray:
        """Whether each column is an angle that wraps, or part of a rotation."""
        in_rotations = {column for rotation in self.rotations for column in rotation.columns}
        return np.array([bool(column.turn) or n in in_rotations for n, column in enumerate(self.columns)], bool)

    @lazy_property
    def has_rotations(self) -> bool:
        """Whether any column is `turning`. If none is, all arithmetic is plain."""
        return bool(self.turning.any())

    def of_kind(self, *kinds: str | None) -> np.ndarray:
        """Whether each column is of one of these kinds."""
        return np.array([column.kind in kinds for column in self.columns], bool)

    def nearest(self, values: ArrayLike, reference: ArrayLike) -> np.ndarray:
        """The same actions, with each angle and rotation written as near to `reference` as it can be."""
        if not self.has_rotations:
            return np.asarray(values)
        values, reference = np.broadcast_arrays(_floats(values), reference)
        result = values.copy()
        for number, column in enumerate(self.columns):
            if column.turn:
                result[..., number] = nearest_angle(values[..., number], reference[..., number], column.turn)
        for rotation in self.rotations:
            own = list(rotation.columns)
            result[..., own] = rotation.nearest(result[..., own], reference[..., own])
        return result

    def difference(self, values: ArrayLike, reference: ArrayLike) -> np.ndarray:
        """`values - reference` the short way round: +3.13 less -3.13 is -0.02, and q less -q is 0."""
        return self.nearest(values, reference) - reference

    def continuous(self, values: ArrayLike) -> np.ndarray:
        """The same steps without the jumps that wrapping makes. Time is the last axis but one."""
        if not self.has_rotations:
            return np.asarray(values)
        result = _floats(values).copy()
        for number, column in enumerate(self.columns):
            if column.turn:
                turns = np.nan_to_num(np.rint(np.diff(result[..., number]) / column.turn)).cumsum(axis=-1)
                result[..., 1:, number] -= column.turn * turns
        for rotation in self.rotations:
            result[..., list(rotation.columns)] = _continuous(rotation, result[..., list(rotation.columns)])
        return result

    def centre(self, rows: np.ndarray) -> np.ndarray:
        """A reference for `nearest` that puts the jump of each angle and rotation where these rows do not go."""
        centre = rows.mean(axis=0, dtype=float)
        for number, column in enumerate(self.columns):
            if column.turn:
                centre[number] = _middle_of_arc(rows[:, number].astype(float), column.turn)
        for rotation in self.rotations:
            if not rotation.is_euler:
                own = rows[:, list(rotation.columns)].astype(float)
                middle = own[len(own) // 2]
                for _ in range(3):
                    middle = rotation.nearest(own, middle).mean(axis=0)
                centre[list(rotation.columns)] = middle
        return centre

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON."""
        return {**plain(self), "poses": [pose.name for pose in self.poses]}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Quantities":
        """The quantities whose `to_dict` gave `fields`."""
        rotations = (
            Rotation(**entry | {key: tuple(entry[key]) for key in ("columns", "position")})
            for entry in fields["rotations"]
        )
        return cls(tuple(Quantity(**entry) for entry in fields["columns"]), tuple(rotations))


def _floats(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    return array if array.dtype.kind == "f" else array.astype(float)


def _continuous(rotation: Rotation, steps: np.ndarray) -> np.ndarray:
    before, after = steps[..., :-1, :], steps[..., 1:, :]
    jumps = (np.abs(rotation.nearest(after, before) - after) > 0).any(axis=-1)
    if rotation.form in QUATERNIONS:
        after[jumps.cumsum(axis=-1) % 2 == 1] *= -1
    elif jumps.any():
        for step in range(np.nonzero(jumps)[-1].min(), after.shape[-2]):
            after[..., step, :] = rotation.nearest(after[..., step, :], before[..., step, :])
    return steps


def _middle_of_arc(angles: np.ndarray, turn: float) -> float:
    """The middle of the shortest arc that holds all these angles."""
    ordered = np.sort(angles % turn)
    gaps = np.diff(ordered, append=ordered[0] + turn)
    middle = ordered[gaps.argmax()] + (gaps.max() + turn) / 2
    return float(nearest_angle(middle, np.median(angles), turn))
