"""What the numbers of an action or a state mean, and arithmetic that follows that meaning."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..support.errors import unknown
from ..support.json_files import plain
from ..support.lazy import lazy_property
from . import rotations as maths
from .rotations import QUATERNIONS, RADIANS, nearest_angle

Positions = tuple[int | None, ...]
"""For each column of an action, a column of the state or None."""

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

    Its methods take arrays whose first axis is its columns.

    Attributes:
        form: SciPy's Euler letters, "xyzw", "wxyz", "rotvec", "6d" (a matrix's first two columns), "6d_rows", or
            "quaternion" where the order is not known.
        position: The three columns of the same hand's position, if it has them.
        known: Where the form comes from: "profile", "metadata", "names" or "data".
        turn: A full turn, for Euler angles and rotation vectors.
        positive: For a quaternion, the one of its four values that the robot keeps positive, if it does.
        is_short: Whether the robot keeps a rotation vector within half a turn, or Euler angles short of their lock.
    """

    name: str
    columns: tuple[int, ...]
    form: str
    position: tuple[int, ...] = ()
    known: str = "data"
    turn: float = RADIANS
    positive: int | None = None
    is_short: bool = False

    @property
    def is_pose(self) -> bool:
        return self.known != "data" and self.form != "quaternion"

    @property
    def is_euler(self) -> bool:
        return len(self.form) == 3

    @property
    def convention(self) -> str:
        return f"{self.form} in {_unit(self.turn)}" if self.is_euler or self.form == "rotvec" else self.form

    def quaternions(self, values: np.ndarray) -> np.ndarray:
        return maths.to_quaternion(values, self.form, self.turn)

    def differs_from(self, other: "Rotation") -> bool:
        """Whether the two read one vector differently. `xyz`, and `ZYX` of the reversed columns, do not."""
        if "quaternion" in (self.form, other.form):  # of an unknown order
            return set(self.columns) != set(other.columns)
        ours, theirs = (each.quaternions(np.sin(np.add(each.columns, 1))[:, None]) for each in (self, other))
        return maths.degrees_between(ours, theirs).item() > 1e-3

    def spelled(self, quaternions: np.ndarray) -> np.ndarray:
        return maths.from_quaternion(quaternions, self.form, self.turn)

    def nearest(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """The same rotations, as the numbers that are nearest to `reference`."""
        return maths.nearest_spelling(values, reference, self.form, self.turn)

    def in_range(self, values: np.ndarray) -> np.ndarray:
        """The nearest true rotations, as the robot writes them. Euler angles are not yet wrapped."""
        if self.is_euler:
            is_beyond = self.is_short & maths.is_beyond_lock(values, self.form, self.turn)
            return np.where(is_beyond, maths.euler_twin(values, self.form, self.turn), values)
        if self.form == "rotvec":
            return self.nearest(values, 0 * values) if self.is_short else values
        exact = self.nearest(self.spelled(self.quaternions(values)), values)
        return exact if self.positive is None else exact * np.copysign(1, exact[self.positive])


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

    @property
    def angle_by_angle(self) -> "Quantities":
        """The same, but each Euler angle wraps by itself, and three are never swapped for their twin."""
        return replace(self, rotations=tuple(rotation for rotation in self.rotations if not rotation.is_euler))

    def of_kind(self, *kinds: str | None) -> np.ndarray:
        """Whether each column is of one of these kinds."""
        return np.array([column.kind in kinds for column in self.columns], bool)

    def named(self, names: Iterable[str]) -> "Quantities":
        """The same quantities under these names."""
        return replace(self, columns=tuple(replace(each, name=name) for each, name in zip(self, names, strict=True)))

    def reordered(self, order: Sequence[int]) -> "Quantities":
        """What `values[..., order]` mean."""
        rotations = []
        for each in self.rotations:
            columns, position = (tuple(map(order.index, numbers)) for numbers in (each.columns, each.position))
            rotations.append(replace(each, columns=columns, position=position))
        return Quantities(tuple(self.columns[number] for number in order), tuple(rotations))

    def disagreements(self, other: "Quantities", trusts_data: bool = True) -> Iterator[tuple[str, str, str]]:
        """Where the same numbers mean something else in `other`: the columns' names, and what each takes them for.

        Without `trusts_data`, kinds that were only seen in the data do not count against each other.
        """
        poses = set[int]()
        for ours, theirs in product(self.rotations, other.rotations):
            if (ours.is_pose or theirs.is_pose) and set(ours.columns) & set(theirs.columns):
                poses.update(ours.columns)
                if ours.differs_from(theirs):
                    order = " in another order" * (ours.convention == theirs.convention)
                    yield ", ".join(self.names[n] for n in ours.columns), ours.convention, theirs.convention + order
        for number, (own, their) in enumerate(zip(self, other, strict=True)):
            if own.turn and their.turn and own.turn != their.turn and number not in poses:
                yield own.name, _unit(own.turn), _unit(their.turn)
        unlike = [pair for pair in zip(self, other, strict=True) if _are_of_two_kinds(*pair)]
        # One or two joints of an arm may look like the other kind by chance.
        is_shown = trusts_data and len(unlike) >= min(3, (~self.grippers).sum())
        for own, their in unlike:
            if is_shown or _is_kind_stated(own) or _is_kind_stated(their):
                yield own.name, f"a {own.kind}", f"a {their.kind}"

    def with_rotations_of(self, other: "Quantities") -> "Quantities":
        """With the angles and rotations that only `other` knows of. A pose overrules what was only seen in data."""
        columns, rotations = list(self.columns), list(self.rotations)
        taken = {number for number, column in enumerate(other) if column.turn and not self.turning[number]}
        for rotation in other.rotations:
            rivals = [own for own in rotations if set(own.columns) & set(rotation.columns)]
            if not rivals or (rotation.is_pose and not any(own.is_pose for own in rivals)):
                rotations = [*(own for own in rotations if own not in rivals), rotation]
                taken.update(rotation.columns)
        for number in taken:
            theirs, known = other[number], dict(columns[number].known)
            known |= {"turn": theirs.known["turn"]} if theirs.turn else {}
            columns[number] = replace(columns[number], turn=theirs.turn, low=theirs.low, known=known)
        return Quantities(tuple(columns), tuple(sorted(rotations, key=lambda rotation: rotation.columns)))

    def nearest(self, values: ArrayLike, reference: ArrayLike) -> np.ndarray:
        """The same actions, with each angle and rotation written as near to `reference` as it can be."""
        if not self.has_rotations:
            return np.asarray(values)
        result, reference = _new_floats(values, reference), np.asarray(reference)
        ours, theirs = by_column(result), by_column(reference, result.ndim)
        for number, turn in self._angles:
            ours[number] = nearest_angle(ours[number], theirs[number], turn)
        for rotation, own in self._rotations:
            ours[own] = rotation.nearest(ours[own], theirs[own])
        return result

    def difference(self, values: ArrayLike, reference: ArrayLike) -> np.ndarray:
        """`values - reference` the short way round: +3.13 less -3.13 is -0.02, and q less -q is 0."""
        return self.nearest(values, reference) - reference

    def continuous(self, values: ArrayLike) -> np.ndarray:
        """The same steps without the jumps that wrapping makes. Time is the last axis but one."""
        if not self.has_rotations:
            return np.asarray(values)
        result = _new_floats(values)
        columns = by_column(result)
        for number, turn in self._angles:
            columns[number, ..., 1:] -= turn * np.nan_to_num(np.rint(np.diff(columns[number]) / turn)).cumsum(axis=-1)
        for rotation, own in self._rotations:
            columns[own] = _continuous(rotation, columns[own])
        return result

    def in_range(self, values: ArrayLike) -> np.ndarray:
        """The same actions as the robot writes them: angles in its range, and true rotations on its branch."""
        if not self.has_rotations:
            return np.asarray(values)
        result = _new_floats(values)
        columns = by_column(result)
        for rotation, own in self._rotations:
            columns[own] = rotation.in_range(columns[own])
        for number, turn in self._angles:
            if (low := self.columns[number].low) is not None:
                columns[number] = nearest_angle(columns[number], low + turn / 2, turn)
        return result

    def mean(self, values: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
        """The mean along the first axis, with a weight for each entry of it. That of +3.13 and -3.13 is π."""
        values = np.asarray(values)
        weights = np.ones(len(values)) if weights is None else np.asarray(weights, float)
        weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
        weights = weights / weights.sum(axis=0)
        if not self.has_rotations:
            return (values * weights).sum(axis=0)
        middle = (values * weights).sum(axis=0)
        for number, turn in self._angles:
            direction = (np.exp(values[..., number] * (1j * RADIANS / turn)) * weights[..., 0]).sum(axis=0)
            middle[..., number] = nearest_angle(np.angle(direction) * (turn / RADIANS), values[0, ..., number], turn)
        result = (self.nearest(values, middle) * weights).sum(axis=0)
        for rotation, own in self._rotations:
            each = by_column(values)[own].astype(float)
            mean = maths.mean_quaternion(rotation.quaternions(each), weights[..., 0])
            by_column(result)[own] = rotation.nearest(rotation.spelled(mean), each[:, 0])
        return self.in_range(result)

    def interpolate(self, start: ArrayLike, end: ArrayLike, share: ArrayLike) -> np.ndarray:
        """That share of the short way from `start` to `end`. `share` is a number, or has a last axis of length 1."""
        result = np.asarray(start + self.difference(end, start) * share)
        for rotation, own in self._rotations:
            first, last = (by_column(np.asarray(each, float), result.ndim)[own] for each in (start, end))
            origin = rotation.quaternions(first)
            whole_way = maths.compose(rotation.quaternions(last), maths.inverse(origin))
            between = maths.compose(maths.scaled(whole_way, by_column(np.atleast_1d(share), result.ndim)), origin)
            by_column(result)[own] = rotation.nearest(rotation.spelled(between), first)
        return self.in_range(result)

    def combined(self, steps: ArrayLike) -> np.ndarray:
        """One action in place of those along the last axis but one: the last target, all moves, the mean velocity."""
        steps = np.asarray(steps)
        result = steps[..., -1, :].copy()
        moves, rates = self.of_kind("move"), self.of_kind("velocity", "force")
        result[..., moves], result[..., rates] = steps[..., moves].sum(axis=-2), steps[..., rates].mean(axis=-2)
        for rotation, own in self._rotations:
            if moves[own].all():
                each = np.moveaxis(rotation.quaternions(by_column(steps)[own]), -1, 0)
                by_column(result)[own] = rotation.spelled(reduce(lambda done, then: maths.compose(then, done), each))
        return result

    def divided(self, action: ArrayLike, parts: float) -> np.ndarray:
        """The action that does the same when it is given `parts` times. Only moves change."""
        action, moves = _new_floats(action), self.of_kind("move")
        result = np.where(moves, action / parts, action)
        for rotation, own in self._rotations:
            if moves[own].all():
                whole = rotation.quaternions(by_column(action)[own])
                by_column(result)[own] = rotation.spelled(maths.scaled(whole, 1 / parts))
        return result

    def pose_errors(self, values: ArrayLike, reference: ArrayLike) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each pose by name, the distance between the two and their angle in degrees. No position gives NaN."""
        if not self.poses:
            return {}
        ours, theirs = map(by_column, np.broadcast_arrays(np.asarray(values, float), np.asarray(reference, float)))
        errors = {}
        for pose in self.poses:
            own, place = list(pose.columns), list(pose.position)
            degrees = maths.degrees_between(pose.quaternions(ours[own]), pose.quaternions(theirs[own]))
            distance = np.linalg.norm(ours[place] - theirs[place], axis=0) if place else np.nan * degrees
            errors[pose.name] = distance, degrees
        return errors

    def centre(self, rows: np.ndarray) -> np.ndarray:
        """A reference for `nearest` that puts the jump of each angle and rotation where these rows do not go."""
        centre = rows.mean(axis=0, dtype=float)
        for number, turn in self._angles:
            centre[number] = _middle_of_arc(rows[:, number].astype(float), turn, self.columns[number].low)
        for rotation, own in self._rotations:
            if not rotation.is_euler:
                values = rows.T[own].astype(float)
                mean = maths.mean_quaternion(rotation.quaternions(values), np.ones(1))
                middle = rotation.nearest(rotation.spelled(mean), centre[own])
                centre[own] = rotation.nearest(values, middle[:, None]).mean(axis=1)
        return centre

    @lazy_property
    def _angles(self) -> list[tuple[int, float]]:
        return [(number, column.turn) for number, column in enumerate(self.columns) if column.turn]

    @lazy_property
    def _rotations(self) -> list[tuple[Rotation, list[int]]]:
        return [(rotation, list(rotation.columns)) for rotation in self.rotations]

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


def by_column(values: np.ndarray, axes: int = 0) -> np.ndarray:
    """A view with the last axis first. It broadcasts with that of an array with so many `axes`."""
    values = values[(None,) * (axes - values.ndim)]
    return values.transpose(-1, *range(values.ndim - 1))


def _is_kind_stated(column: Quantity) -> bool:
    return column.known.get("kind") in ("profile", "metadata")


def _are_of_two_kinds(*columns: Quantity) -> bool:
    """Whether that is certain. The state's answer tells a target from a move, but hardly a move from a velocity."""
    kinds = {column.kind for column in columns}
    stated = [_is_kind_stated(column) for column in columns]
    shown = [column.follower is not None and not column.gripper for column in columns]
    return len(kinds) > 1 and (all(stated) or ("target" in kinds and all(np.logical_or(stated, shown))))


def _unit(turn: float) -> str:
    return "radians" if turn == RADIANS else "degrees"


def _new_floats(values: ArrayLike, beside: ArrayLike = 0) -> np.ndarray:
    """A copy that can be written to, in the shape that it has beside another array."""
    array = np.asarray(values)
    result = np.empty(np.broadcast(array, beside).shape, array.dtype if array.dtype.kind == "f" else float)
    result[...] = array
    return result


def _continuous(rotation: Rotation, steps: np.ndarray) -> np.ndarray:
    """`steps` has the rotation's columns first and time last, and is changed."""
    before, after = steps[..., :-1], steps[..., 1:]
    jumps = (np.abs(rotation.nearest(after, before) - after) > 0).any(axis=0)
    if rotation.form in QUATERNIONS:
        after[:, jumps.cumsum(axis=-1) % 2 == 1] *= -1
    elif jumps.any():
        for step in range(np.nonzero(jumps)[-1].min(), after.shape[-1]):
            after[..., step] = rotation.nearest(after[..., step], np.nan_to_num(before[..., step]))
    return steps


def _middle_of_arc(angles: np.ndarray, turn: float, low: float | None) -> float:
    """The middle of the shortest arc that holds all these angles, or of the robot's range if they go all round."""
    ordered = np.sort(angles % turn)
    gaps = np.diff(ordered, append=ordered[0] + turn)
    if low is not None and gaps.max() < turn / 50:
        return low + turn / 2
    middle = ordered[gaps.argmax()] + (gaps.max() + turn) / 2
    return float(nearest_angle(middle, np.median(angles), turn))
