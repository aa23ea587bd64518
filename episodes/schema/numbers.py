"""Finding what each number of the action and the state means.

A fact comes from the robot profile, else from the format's metadata, else from the names, else from a sample of the
episodes. What none of them tells stays unknown.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from ...actions import evidence
from ...actions.evidence import Steps
from ...actions.layout import ActionLayout
from ...actions.quantities import (
    SPATIAL_WORDS,
    Quantities,
    Quantity,
    Rotation,
    is_gripper_name,
    words_of,
)
from ...actions.rotations import DEGREES, QUATERNIONS, RADIANS
from ...configs.robot import RobotProfile


def _any_word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b({pattern})\b")


_KIND_WORDS = {
    "velocity": _any_word(r"(q|lin|ang)?vels?|velocit\w+|speeds?|gyro\w*|twist|dq|qd|v[xyz]"),
    "force": _any_word(r"efforts?|torques?|forces?|wrench|accel\w*|qacc"),
    "move": _any_word(r"deltas?|displacement|d([xyz]|r[xyz]|roll|pitch|yaw)"),
}
_PLACE_WORDS = _any_word(r"q?pos|positions?|targets?|goal")
_QUATERNION_WORDS = _any_word(r"quat\w*|orientation|ori|rot\w*|[qr][xyzw]")
_ROTVEC_WORDS = _any_word(r"rotvec|rot vec|rotation vector|axis ?angle")
# GR00T's `rotation_type`. Its other Euler orders do not say whether the axes are fixed, so they are only angles.
_GROOT_FORMS = {
    ("axis_angle", 3): "rotvec",
    ("quaternion", 4): "wxyz",
    ("rotation_6d", 6): "6d_rows",
    ("euler_angles_rpy", 3): "xyz",
    ("euler_angles_ypr", 3): "ZYX",
}
_NARROWEST_TWO_ARMS = 12  # in a narrower action, the last column but one is rather a wrist


@dataclass(frozen=True)
class DatasetSchema:
    """What a recording's columns mean. It is the same for every selection and split.

    Attributes:
        action, state: What each of their numbers is. A recording without a state has no columns there.
        roles: The names of the columns in each role: "sensors", "cameras", "labels" and so on.
        fps: The rate, if it is known.
        fps_known: Where the rate comes from: "metadata", "profile" or "format".
    """

    action: Quantities
    state: Quantities
    roles: Mapping[str, list[str]]
    fps: float | None
    fps_known: str | None

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON."""
        return {**vars(self), "action": self.action.to_dict(), "state": self.state.to_dict()}


class Findings:
    """The facts about one vector so far. The first source to state a fact settles it.

    Args:
        stored_names: The names in the files, which a profile's `joints` may have replaced.
        episodes: A sample, each of shape (steps, columns).
        groups: Named sets of columns.
        declared: For each group, its entry in GR00T's modality.json.
        exported: The schema of the dataset that this one was exported from, if the export kept it.
        robot: The profile, if it is about this vector.
    """

    def __init__(
        self,
        names: Sequence[str],
        stored_names: Sequence[str],
        episodes: Sequence[np.ndarray],
        groups: Mapping[str, list[int]],
        declared: Mapping[str, Mapping[str, Any]],
        exported: Quantities | None,
        robot: RobotProfile | None,
    ) -> None:
        self.names, self.steps, self.groups = list(names), Steps(episodes), groups
        self.exported, self.robot = exported, robot
        self.declared = {name: entry for name, entry in declared.items() if name in groups}
        self.words = [words_of(name) for name in names]
        self.stored_names = [*stored_names, *names[len(stored_names) :]]
        self.facts: list[dict[str, Any]] = [{} for _ in names]
        self.known: list[dict[str, str]] = [{} for _ in names]
        self.rotations: list[Rotation] = []

    def settle(self, columns: Iterable[int], fact: str, value: Any, source: str) -> None:
        for column in columns:
            if fact not in self.facts[column]:
                self.facts[column][fact] = value
                self.known[column] |= {} if value is None or value is False else {fact: source}

    def add(self, rotation: Rotation) -> None:
        """Take a rotation, unless an earlier source has said something else of its columns."""
        taken = {column for other in self.rotations for column in other.columns + other.position}
        taken |= set() if rotation.is_euler else {n for n, facts in enumerate(self.facts) if facts.get("turn")}
        if taken.isdisjoint(rotation.columns):
            position = rotation.position if taken.isdisjoint(rotation.position) else ()
            name = rotation.name or _common_name([self.names[column] for column in position + rotation.columns])
            name = name or ("hand" if position else "rotation")
            if any(other.name == name for other in self.rotations):
                name = f"{name}_{len(self.rotations) + 1}"
            self.rotations.append(replace(rotation, name=name, position=position))
            self.settle(rotation.columns, "turn", rotation.turn if rotation.is_euler else None, rotation.known)
            self.settle(position, "turn", None, rotation.known)
            self.settle(position + rotation.columns, "gripper", False, rotation.known)

    def where(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(self.names.index(name) for name in names if name in self.names)

    def lacking(self, fact: str) -> list[int]:
        return [column for column, facts in enumerate(self.facts) if fact not in facts]

    def quantities(self) -> Quantities:
        rows = zip(self.names, self.facts, self.known, strict=True)
        columns = [Quantity(name, **facts, known=dict(known)) for name, facts, known in rows]
        for number, column in enumerate(columns):
            if column.turn:
                columns[number] = replace(column, low=evidence.start_of_range(self.steps, number, column.turn))
        rotations = sorted(self.rotations, key=lambda rotation: rotation.columns)
        return Quantities(tuple(columns), tuple(evidence.with_range(self.steps, each) for each in rotations))


def find_quantities(
    action: Findings, state: Findings, layout: ActionLayout, fps: float | None
) -> tuple[Quantities, Quantities]:
    """What the numbers of the action, and those of the state, mean."""
    if layout.is_dict or layout.is_discrete:
        action.settle(np.flatnonzero(layout.whole).tolist(), "kind", "class", "data")
    if robot := action.robot:
        for kind, names in (("target", robot.targets), ("move", robot.moves), ("velocity", robot.velocities)):
            action.settle(action.where(names), "kind", kind, "profile")
    for vector in (action, state):
        if vector.robot:
            _from_profile(vector, vector.robot)
        if vector.exported and len(vector.exported) <= len(vector.names):
            _from_export(vector, vector.exported)
        _from_metadata(vector, is_action=vector is action)
        _from_names(vector, is_action=vector is action)
        _rotations_from_data(vector)
    if action.exported and len(action.exported) <= len(action.names):  # a few or slow episodes may no longer show them
        for joint in np.flatnonzero(action.exported.of_kind("move", "velocity")).tolist():
            action.settle([joint], "kind", action.exported[joint].kind, action.exported[joint].known["kind"])
    if not any(facts.get("gripper") for facts in action.facts):  # or else the names seem to tell
        _grippers_from_data(action)
    if state.names:
        state.settle(evidence.changes_only(state.steps), "kind", "velocity", "data")
        _pair(action, state, fps)
        _share_between_pairs(action, state)
        state.settle(evidence.velocities(state.steps, state.quantities()), "kind", "velocity", "data")
    _turns_beside_moves(action)
    for vector, kind in ((action, "target"), (state, "position")):
        _remaining_kinds(vector, kind)
    _rotations_by_kind(action)
    _moves_in_degrees(action, state)
    return action.quantities(), state.quantities()


def are_unlike(action: Quantities, state: Quantities, states: Sequence[np.ndarray]) -> bool:
    """Whether the data shows that the state's columns are not what the action's of the same names are."""
    places = {n: state.names.index(q.name) for n, q in enumerate(action) if q.name in state.names and not q.gripper}
    is_target = action.of_kind("target", None)  # a move need not show in the state
    astray = {n for n in places if action[n].follower not in ([places[n]] if is_target[n] else [places[n], None])}
    parts = [{*places}, *({*pose.position} for pose in action.poses)]
    parts += [{*pose.columns} for pose in action.poses if is_target[pose.columns[0]]]
    if any(2 * len(astray & part) > len(part) for part in parts):
        return True
    return any(evidence.has_another_form(Steps(states), pose) for pose in state.poses if pose.known == "profile")


def _from_profile(vector: Findings, robot: RobotProfile) -> None:
    for pose in robot.poses:
        if len(columns := vector.where(pose.rotation)) == len(pose.rotation):
            position = vector.where(pose.position)
            position = position if len(position) == 3 else ()
            vector.add(Rotation(pose.name, columns, pose.form, position, "profile", _unit(vector, columns)))
    if angles := vector.where(robot.angles):
        vector.settle(angles, "turn", _unit(vector, angles), "profile")
    if robot.grippers is not None:
        vector.settle(vector.where(robot.grippers), "gripper", True, "profile")
        vector.settle(vector.where(robot.joints + robot.state_joints), "gripper", False, "profile")


def _from_export(vector: Findings, exported: Quantities) -> None:
    """What a profile stated then, but for a unit that today's profile states or divides."""
    robot = vector.robot
    divided = set(vector.where([*robot.action_divisors, *robot.state_divisors] if robot else []))

    def turn(columns: Sequence[int], then: float) -> float:
        return _unit(vector, columns) if (robot and robot.degrees is not None) or divided & {*columns} else then

    for pose in exported.poses:
        if pose.known == "profile":
            vector.add(replace(pose, turn=turn(pose.columns, pose.turn)))
    for number, column in enumerate(exported):
        if column.turn and column.known.get("turn") == "profile":
            vector.settle([number], "turn", turn([number], column.turn), "profile")
        for fact, source in column.known.items():
            if source == "profile":
                vector.settle([number], fact, getattr(column, fact), source)
        if column.name == vector.names[number]:
            vector.settle([number], "gripper", column.gripper, column.known.get("gripper", "profile"))


def _from_metadata(vector: Findings, is_action: bool) -> None:
    for name, entry in vector.declared.items():
        for column in vector.groups[name] if is_action and isinstance(entry.get("absolute"), bool) else ():
            named = _named_kind(vector.words[column])  # "not absolute" may be a move or a velocity
            if not entry["absolute"] or not named:
                vector.settle([column], "kind", "target" if entry["absolute"] else named or "move", "metadata")
        stated, columns = str(entry.get("rotation_type")), tuple(vector.groups[name])
        if form := _GROOT_FORMS.get((stated, len(columns))):
            form = _spelled_order(vector, columns) or form
            vector.add(Rotation("", columns, form, _position_beside(vector, name), "metadata", _unit(vector, columns)))
        elif stated.startswith("euler_angles"):
            vector.settle(columns, "turn", _unit(vector, columns), "metadata")


def _unit(vector: Findings, columns: Sequence[int]) -> float:
    """As the profile states. Else radians, unless the angles go far beyond what radians do."""
    if vector.robot and vector.robot.degrees is not None:
        return DEGREES if vector.robot.degrees else RADIANS
    largest = np.abs(vector.steps.rows[:, list(columns)]).max(axis=1)
    return DEGREES if np.quantile(largest, 0.9) > 3 * RADIANS else RADIANS


def _position_beside(vector: Findings, rotation: str) -> tuple[int, ...]:
    """The group whose name differs from the rotation's only in a word such as `position`."""
    owner = SPATIAL_WORDS.sub("", _ROTVEC_WORDS.sub("", words_of(rotation))).replace("6 d", "").split()
    for name, columns in vector.groups.items():
        rest, found = re.subn(r"\b(pos|position|translation|xyz)\b", "", words_of(name))
        if found and len(columns) == 3 and rest.split() == owner:
            return tuple(columns)
    return _xyz_before(vector, vector.groups[rotation][0])


def _from_names(vector: Findings, is_action: bool) -> None:
    for column, words in enumerate(vector.words):
        kind = _named_kind(words) or _named_kind(words_of(vector.stored_names[column]))
        if kind and (is_action or kind != "move"):
            vector.settle([column], "kind", kind, "names")
    for first in range(len(vector.names) - 2):
        triple = tuple(range(first, first + 3))
        if all(_ROTVEC_WORDS.search(vector.words[column]) for column in triple):
            vector.add(Rotation("", triple, "rotvec", _xyz_before(vector, first), "names", _unit(vector, triple)))
    vector.settle(vector.where(filter(is_gripper_name, vector.names)), "gripper", True, "names")


def _named_kind(words: str) -> str | None:
    return next((kind for kind, pattern in _KIND_WORDS.items() if pattern.search(words)), None)


def _spelled_order(vector: Findings, columns: Sequence[int]) -> str | None:
    """A quaternion's order, where names such as qx, qy, qz, qw give it."""
    order = "".join(vector.words[column][-1:] for column in columns)
    return order if order in QUATERNIONS else None


def _xyz_before(vector: Findings, column: int) -> tuple[int, ...]:
    before = tuple(range(max(0, column - 3), column))
    return before if "".join(vector.words[each][-1:] for each in before) == "xyz" else ()


def _rotations_from_data(vector: Findings) -> None:
    def is_named(columns: Sequence[int]) -> bool:
        return all(_QUATERNION_WORDS.search(vector.words[column]) for column in columns)

    free = [
        column
        for column in vector.lacking("turn")
        if vector.facts[column].get("kind") in (None, "target", "move") and not vector.facts[column].get("gripper")
    ]
    for columns in evidence.quaternions(vector.steps, free, is_named):
        if order := _spelled_order(vector, columns):
            vector.add(Rotation("", columns, order, _xyz_before(vector, columns[0]), "names"))
        else:
            vector.add(Rotation("", columns, "quaternion", known="names" if is_named(columns) else "data"))
    for columns, turn in evidence.rotation_vectors(vector.steps, free):
        vector.add(Rotation("", columns, "rotvec", turn=turn))
    for column, turn in evidence.wrapping_angles(vector.steps, free):
        vector.settle([column], "turn", turn, "data")


def _pair(action: Findings, state: Findings, fps: float | None) -> None:
    """Which state column answers each action column, and so whether the action is a target, a move or a velocity."""
    # A profile that renames only the action's joints must not part them from the state's columns of the same name.
    in_state = dict(zip(state.stored_names, state.names, strict=True))
    names = [
        own if own in state.names else in_state.get(stored, own)
        for own, stored in zip(action.names, action.stored_names, strict=True)
    ]
    pairing = evidence.Pairing(action.steps, state.steps, action.quantities().named(names), state.quantities())
    pairs = _with_whole_rotations(pairing.positions(), action, state)
    for joint, column in _without_other_forms(pairing.in_same_units(pairs), action, state).items():
        source = "names" if names[joint] == state.names[column] else "data"
        for fact, value in (("position", column), ("follower", column), ("kind", "target")):
            action.settle([joint], fact, value, source)
    for joint, column in pairing.on_other_scales().items():
        action.settle([joint], "follower", column, "data")
        action.settle([joint], "kind", "target", "data")
    for joint, (column, kind) in pairing.moves(action.lacking("follower"), fps).items():
        if action.facts[joint].get("kind") != "target" and not action.facts[joint].get("gripper"):
            action.settle([joint], "follower", column, "data")
            action.settle([joint], "kind", kind, "data")
    for facts, sources in zip(action.facts, action.known, strict=True):
        if "follower" in facts:
            state.settle([facts["follower"]], "kind", "position", sources["follower"])


def _with_whole_rotations(pairs: dict[int, int], action: Findings, state: Findings) -> dict[int, int]:
    """A column of a pose that hardly moves matches nothing by itself, but lies beside the others in the state too."""
    for rotation in action.rotations:
        joints = rotation.position + rotation.columns
        shifts = {pairs[joint] - joint for joint in joints if joint in pairs}
        if len(shifts) == 1 and pairs.keys() & set(rotation.columns):
            (shift,), free = shifts, set(range(len(state.names))) - set(pairs.values())
            pairs |= {joint: joint + shift for joint in joints if joint + shift in free}
    return pairs


def _without_other_forms(pairs: dict[int, int], action: Findings, state: Findings) -> dict[int, int]:
    """A rotation that the other vector writes otherwise has no pairs, though one of its numbers may be alike there."""
    backward, joints = {column: joint for joint, column in pairs.items()}, set[int]()
    for ours, theirs, places in ((action, state, pairs), (state, action, backward)):
        for rotation in ours.rotations:
            own = [column for column in rotation.columns if column in places]
            others = [places[column] for column in own]
            stated = [r for r in theirs.rotations if rotation.is_pose and r.is_pose and {*r.columns} & {*others}]
            if len(own) < len(rotation.columns):
                is_other = not rotation.is_euler or any(pose.form != rotation.form for pose in stated)
            else:
                is_other = any(map(replace(rotation, columns=tuple(others)).differs_from, stated))
                is_other = is_other or evidence.stay_apart(rotation, ours.steps, theirs.steps, others)
            if is_other:
                joints.update(own if ours is action else others)
    return {joint: column for joint, column in pairs.items() if joint not in joints}


def _share_between_pairs(action: Findings, state: Findings) -> None:
    """A target and its position are one quantity, so what is known of either holds for both."""
    forward = {joint: facts["position"] for joint, facts in enumerate(action.facts) if "position" in facts}
    backward = {column: joint for joint, column in forward.items()}
    for ours, theirs, places in ((action, state, forward), (state, action, backward)):
        for rotation in ours.rotations:
            if places.keys() >= set(rotation.columns):
                columns = tuple(places[column] for column in rotation.columns)
                position = tuple(places[c] for c in rotation.position) if places.keys() >= {*rotation.position} else ()
                if rotation.is_pose:  # it overrules what was only seen in the data
                    theirs.rotations = [r for r in theirs.rotations if r.is_pose or not {*r.columns} & {*columns}]
                theirs.add(replace(rotation, columns=columns, position=position))
        for own, other in places.items():
            for fact in {"turn", "gripper"} & ours.known[own].keys():
                theirs.settle([other], fact, ours.facts[own][fact], ours.known[own][fact])


def _grippers_from_data(action: Findings) -> None:
    """The action may hold one arm, or two of the same width. A gripper follows its arm, or both follow both arms."""
    width, steps = len(action.names), action.steps

    def take(joint: int) -> bool:
        is_free = not action.facts[joint].get("turn") and action.facts[joint].get("kind") in (None, "target")
        if is_gripper := is_free and evidence.opens_and_closes(steps, joint):
            action.settle([joint], "gripper", True, "data")
        return is_gripper

    may_have_gripper = take(width - 1) or not (steps.low < steps.high)[width // 2 :].any()  # an unused arm shows none
    if may_have_gripper and width % 2 == 0 and not take(width // 2 - 1) and width >= _NARROWEST_TWO_ARMS:
        take(width - 2)


def _turns_beside_moves(action: Findings) -> None:
    """`roll, pitch, yaw` around zero, after moves in `x, y, z`. Turns seldom show in the state axis by axis."""
    for first in range(3, len(action.names) - 2):
        kinds = {action.facts[column].get("kind") for column in _xyz_before(action, first)}
        triple = list(range(first, first + 3))
        if kinds in ({"move"}, {"velocity"}) and all(SPATIAL_WORDS.search(action.words[column]) for column in triple):
            values = action.steps.rows[:, triple]
            is_around_zero = (np.abs(np.median(values, axis=0)) <= values.std(axis=0) / 2).all()
            if is_around_zero and not any(action.facts[column].get("turn") for column in triple):
                action.settle(triple, "kind", kinds.pop(), "names")


def _remaining_kinds(vector: Findings, kind: str) -> None:
    """The weakest signs, which the data may overrule: many columns called `position` hold moves."""
    for rotation in vector.rotations:
        columns = rotation.position + rotation.columns
        is_placed = any(_PLACE_WORDS.search(vector.words[column]) for column in rotation.position)
        if told := [column for column in columns if "kind" in vector.facts[column]]:
            vector.settle(columns, "kind", vector.facts[told[-1]]["kind"], vector.known[told[-1]]["kind"])
        elif rotation.known == "profile" or is_placed:
            vector.settle(columns, "kind", kind, "profile" if rotation.known == "profile" else "names")
    for column in vector.lacking("kind"):
        if vector.known[column].get("turn") == "data":
            vector.settle([column], "kind", kind, "data")
        elif _PLACE_WORDS.search(vector.words[column]):
            vector.settle([column], "kind", kind, "names")


def _rotations_by_kind(action: Findings) -> None:
    """A speed of turning is no rotation. A quaternion that is a move shows its order, since its w is near ±1."""
    rates = {column for column, facts in enumerate(action.facts) if facts.get("kind") in ("velocity", "force")}
    for column in rates:
        action.facts[column].pop("turn", None)
        action.known[column].pop("turn", None)
    action.rotations = [rotation for rotation in action.rotations if rates.isdisjoint(rotation.columns)]
    for number, rotation in enumerate(action.rotations):
        if rotation.form == "quaternion" and action.facts[rotation.columns[0]].get("kind") == "move":
            first, *_, last = np.abs(action.steps.rows[:, rotation.columns]).mean(axis=0)
            action.rotations[number] = replace(rotation, form="wxyz" if first > last else "xyzw", known="data")


def _moves_in_degrees(action: Findings, state: Findings) -> None:
    """A step's turn is too small to show its unit by itself, but shows it beside a state in degrees."""
    if action.robot and action.robot.degrees is not None:
        return
    in_degrees = [pose for pose in state.rotations if pose.is_pose and pose.turn == DEGREES]
    moves = [
        (number, rotation)
        for number, rotation in enumerate(action.rotations)
        if len(rotation.columns) == 3 and action.facts[rotation.columns[0]].get("kind") == "move"
    ]
    for (number, move), pose in zip(moves, in_degrees, strict=False):  # hand by hand
        if evidence.is_in_degrees(action.steps, move, state.steps, pose):
            action.rotations[number] = replace(move, turn=DEGREES)
            for column in move.columns if move.is_euler else ():
                action.facts[column]["turn"] = DEGREES


def _common_name(names: Sequence[str]) -> str:
    """What names start with, up to their last shared separator: `left` of `left_x` and `left_roll`."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    start = re.sub(r"[\W_]*[a-zA-Z\d]*$", "", "".join(letters[0] for letters in shared))
    return "" if start in ("action", "state") else start
