"""What a sample of episodes shows: wraps, rotations, grippers, and which state column answers an action."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..support.lazy import lazy_property
from .quantities import Quantities, Rotation
from .rotations import DEGREES, QUATERNIONS, RADIANS, degrees_between, is_beyond_lock, nearest_angle, nearest_spelling

_FEWEST_STEPS = 16  # for a correlation or a share of the steps to mean something
_MOST_STEPS, _MOST_COLUMNS = 2000, 512  # that are compared with each other
_ODD_SCALE = 8  # times the median episode's
_ROUNDING = 1e-3  # of a turn
_UNIT_LENGTH = 0.01  # how far a quaternion's squared length may be from 1
# The share of an action's variance that is left once a state column is taken for it.
_PLAIN_MATCH, _LOOSE_MATCH = 0.1, 0.5
# Correlations with a change: beside other columns that agree, alone, and alone in only a few episodes.
_FOLLOWS, _FOLLOWS_ALONE, _FOLLOWS_IN_FEW = 0.5, 0.8, 0.95
_SMOOTH = 0.7  # the spread of a column's changes over its own spread; for noise it is 1.4
_OTHER_UNITS = 20  # times as large or as small; degrees are 57 times as large as radians
_OFF_TARGET, _FAR_FROM_TARGET = 5, 20  # degrees, at half of all steps
_USUAL_FORMS = {3: ("xyz", "XYZ", "ZYX", "zyx", "ZYZ", "rotvec"), 4: ("xyzw", "wxyz"), 6: ("6d", "6d_rows")}


class Steps:
    """Episodes of shape (steps, columns), end to end in `rows`. `starts` are the rows that have a next one."""

    def __init__(self, episodes: Sequence[np.ndarray]) -> None:
        self.rows = np.concatenate(episodes, dtype=np.result_type(episodes[0], np.float32))
        self.rows[~(np.abs(self.rows) < 1e30)] = 0  # such as a lidar's infinity
        ends = np.cumsum([len(episode) for episode in episodes])
        self.episodes, self.starts = np.split(self.rows, ends[:-1]), np.delete(np.arange(len(self.rows)), ends - 1)
        self.low, self.high = self.rows.min(axis=0), self.rows.max(axis=0)

    def pairs(self, columns: int | Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """These columns at each step, and at the next."""
        values = self.rows[:, columns].astype(float)
        return values[self.starts], values[self.starts + 1]

    def jumps(self, columns: Sequence[int], turn: float) -> tuple[np.ndarray, np.ndarray]:
        """The `pairs` that are more than half a turn apart, with the columns first."""
        before, after = self.pairs(columns)
        jumps = np.square(after - before).sum(axis=1) > (turn / 2) ** 2
        return before[jumps].T, after[jumps].T


def with_rotations(quantities: Quantities, steps: Steps) -> Quantities:
    """These plain columns, with the rotations and the angles that wrap which the steps show."""
    free = np.flatnonzero(~quantities.grippers).tolist()
    seen = [Rotation("rotation", run, "quaternion") for run in quaternions(steps, free, lambda run: False)]
    seen += [Rotation("rotation", run, "rotvec", turn=turn) for run, turn in rotation_vectors(steps, free)]
    columns, rotations = list(quantities), []
    for rotation in seen:
        if set(rotation.columns) <= set(free):
            rotations.append(with_range(steps, rotation))
            free = [column for column in free if column not in rotation.columns]
    for column, turn in wrapping_angles(steps, free):
        columns[column] = replace(columns[column], turn=turn, low=start_of_range(steps, column, turn))
    return Quantities(tuple(columns), tuple(rotations))


def wrapping_angles(steps: Steps, columns: Sequence[int]) -> Iterator[tuple[int, float]]:
    """The columns that leave one end of a full turn and come back at the other, each with that turn."""
    for column in columns:
        for turn in (RADIANS, DEGREES):
            span = (steps.high[column] - steps.low[column]) / turn
            if span > 0.85 and start_of_range(steps, column, turn) is not None and _wraps(steps, column, turn, span):
                yield column, turn


def _wraps(steps: Steps, column: int, turn: float, span: float) -> bool:
    before, after = steps.pairs(column)
    sizes = np.abs(after - before) / turn
    if (sizes < 0.4).all():  # It may still lie on one side of the cut in some episodes, and on the other in the rest.
        from_middle = np.abs(steps.rows[:, column] - (steps.high[column] + steps.low[column]) / 2) / turn
        return bool(span > 0.97 and from_middle.min() > 0.25)
    # Across the cut it moves no faster than elsewhere. A gripper or noise also jumps, but not by just a turn.
    is_wrap = 1 - sizes <= np.clip(2 * sizes[sizes < 0.4].max(initial=0), 2 * _ROUNDING, 0.15)
    return bool(3 * is_wrap.sum() >= (sizes >= 0.4).sum())


def start_of_range(steps: Steps, column: int, turn: float) -> float | None:
    """Whether an angle is kept from minus half a turn, or from 0. None if it leaves both ranges."""
    for low in (-turn / 2, 0.0):
        if low - _ROUNDING * turn <= steps.low[column] and steps.high[column] <= low + (1 + _ROUNDING) * turn:
            return low
    return None


def quaternions(
    steps: Steps, columns: Sequence[int], is_named: Callable[[Sequence[int]], bool]
) -> list[tuple[int, ...]]:
    """Runs of four columns of length 1, the likeliest first. They may overlap."""
    found, rows = [], steps.rows[:: 1 + len(steps.rows) // _MOST_STEPS]
    is_small = np.maximum(-steps.low, steps.high) <= 1 + _UNIT_LENGTH
    for run in _runs([column for column in columns if is_small[column]], 4):
        squares = np.square(rows[:, run], dtype=float)
        misfit = np.quantile(np.abs(squares.sum(axis=1) - 1), 0.95)
        if misfit > _UNIT_LENGTH:
            continue
        # Small moves beside a gripper of ±1 have nearly length 1 too, and so have a sine and a cosine beside zeros.
        is_exact = 10 * misfit < np.quantile(squares.sum(axis=1) - squares.max(axis=1), 0.95)
        takes_all_four = (squares.std(axis=0) > 10 * misfit + 1e-7).all()
        flips = (np.multiply(*steps.pairs(run)).sum(axis=1) < -0.9).any()
        if is_named(run) or (is_exact and (takes_all_four or flips)):
            found.append((not is_named(run), round(misfit, 6), run))
    return [run for *_, run in sorted(found)]


def rotation_vectors(steps: Steps, columns: Sequence[int]) -> list[tuple[tuple[int, ...], float]]:
    """Runs of three columns that all change sign at half a turn, the likeliest first, each with its turn."""
    found, spans = [], steps.high - steps.low
    for run in _runs(columns, 3):
        for turn in (RADIANS, DEGREES):
            if not turn / 2 < spans[list(run)].max() <= 2 * turn:
                continue
            if (gap := _gap_if_closer(steps, run, turn, "rotvec", than=None)) is not None:
                found.append((gap, run, turn))
    return [(run, turn) for _, run, turn in sorted(found)]


def _gap_if_closer(
    steps: Steps, columns: Sequence[int], turn: float, form: str | None, than: str | None
) -> float | None:
    """What is left of the jumps in this form, if it closes them and the other does not. None is for plain angles."""
    before, after = steps.jumps(columns, turn)
    if not before.size:
        return None
    ways = (nearest_spelling(after, before, f, turn) if f else nearest_angle(after, before, turn) for f in (form, than))
    own, other = (float(np.linalg.norm(nearest - before, axis=0).mean()) / turn for nearest in ways)
    return own if own < min(0.05, other / 2) else None


def has_another_form(steps: Steps, rotation: Rotation) -> bool:
    """Whether the steps show that a rotation's columns are not written in its form."""
    columns = list(rotation.columns)
    if len(columns) > 3:
        length = np.square(steps.rows[:, columns], dtype=float).sum(axis=1) / (1 if len(columns) == 4 else 2)
        return bool(np.median(np.abs(length - 1)) > 10 * _UNIT_LENGTH)
    around = range(max(0, min(columns) - 1), min(len(steps.low), max(columns) + 2))
    rival = "rotvec" if rotation.is_euler else None
    is_rival = _gap_if_closer(steps, columns, rotation.turn, rival, than=rotation.form) is not None
    return is_rival or bool(quaternions(steps, around, lambda run: False))


def stay_apart(rotation: Rotation, ours: Steps, theirs: Steps, places: Sequence[int]) -> bool:
    """Whether `theirs`, read at these places in the rotation's form, is far from that rotation in `ours`."""
    at = ours.starts[:: 1 + len(ours.starts) // _MOST_STEPS]
    if len(at) < _FEWEST_STEPS:
        return False
    own, following = (rotation.quaternions(ours.rows[rows].T[list(rotation.columns)]) for rows in (at, at + 1))

    def degrees_apart(form: str) -> float:
        other = replace(rotation, form=form).quaternions(theirs.rows[at].T[list(places)])
        return float(np.median(degrees_between(own, other)))

    if (apart := degrees_apart(rotation.form)) <= _OFF_TARGET:
        return False
    # Where a hand points down or hardly turns, the wrong form is not far off, but the right one is much nearer.
    is_far = apart > max(_FAR_FROM_TARGET, 10 * np.median(degrees_between(own, following)))
    return bool(is_far or apart > 3 * min(map(degrees_apart, _USUAL_FORMS[len(places)])))


def is_in_degrees(moves: Steps, move: Rotation, states: Steps, pose: Rotation) -> bool:
    """Whether a move's numbers are nearer to the degrees that the pose turns in a step than to the radians."""
    turned = degrees_between(*(pose.quaternions(rows.T) for rows in states.pairs(pose.columns)))
    sizes = np.linalg.norm(moves.pairs(move.columns)[0], axis=1)
    return bool(sizes.sum() * np.sqrt(DEGREES / RADIANS) > turned.sum() > 0)


def _runs(columns: Sequence[int], length: int) -> list[tuple[int, ...]]:
    runs = (tuple(columns[first : first + length]) for first in range(min(len(columns), _MOST_COLUMNS) - length + 1))
    return [run for run in runs if run[-1] - run[0] == length - 1]


def with_range(steps: Steps, rotation: Rotation) -> Rotation:
    """The rotation, with which of its equal spellings the robot keeps to."""
    values = steps.rows[:, rotation.columns]
    if rotation.form == "rotvec":
        is_short = np.linalg.norm(values, axis=1).max() <= rotation.turn * (0.5 + _ROUNDING)
        return replace(rotation, is_short=bool(is_short))
    if rotation.is_euler:
        return replace(rotation, is_short=not is_beyond_lock(values.T, rotation.form, rotation.turn).any())
    if rotation.form in QUATERNIONS:
        # A robot that keeps a value positive flips the quaternion where that value reaches 0.
        flips = np.multiply(*steps.pairs(rotation.columns)).sum(axis=1) < 0
        kept = np.flatnonzero((values.min(axis=0) >= 0) & (values.max(axis=0) > 0))
        return replace(rotation, positive=int(kept[0]) if flips.any() and len(kept) else None)
    return rotation


def opens_and_closes(steps: Steps, column: int) -> bool:
    """Whether a column rests at the ends of its range in most episodes that move it, as a gripper does."""
    span, at_an_end = steps.high[column] - steps.low[column], []
    if span <= 0.1 * abs(steps.high[column]):
        return False
    are_short = len(steps.rows) < _FEWEST_STEPS * len(steps.episodes)
    for values in (episode[:, column] for episode in ([steps.rows] if are_short else steps.episodes)):
        if len(values) >= _FEWEST_STEPS and np.ptp(values) > span / 4:  # it closes as far as each object lets it
            at_an_end.append(np.mean(np.minimum(values - values.min(), values.max() - values) < 0.1 * np.ptp(values)))
    return bool(at_an_end and np.median(at_an_end) > 0.65)


def velocities(steps: Steps, state: Quantities) -> list[int]:
    """The columns of a state that follow the change of another in most episodes."""
    episodes = [episode[:1000] for episode in steps.episodes if len(episode) >= _FEWEST_STEPS]
    if not episodes or len(state) > _MOST_COLUMNS:
        return []
    by_episode = []
    for episode in episodes[:: 1 + len(episodes) // 17]:
        values = episode.astype(float)
        changes = state.difference(values[2:], values[:-2])
        by_episode.append(correlation(values[1:-1], changes.clip(*np.quantile(changes, [0.02, 0.98], axis=0))))
    follows = np.sort(by_episode, axis=0)[len(by_episode) // 4].max(axis=1)
    return np.flatnonzero((follows > _least_alone(len(by_episode))) & ~state.turning).tolist()


def changes_only(steps: Steps) -> list[int]:
    """The columns that vary, if nearly all of them rest at zero and leave it in bursts, to either side.

    Such a state holds how the robot moves, and not where it is. A position may rest at zero too, but is smooth.
    """
    varying = np.flatnonzero(steps.low < steps.high)
    if len(steps.starts) < _FEWEST_STEPS or not 0 < len(varying) <= _MOST_COLUMNS:
        return []
    at = steps.starts[:: 1 + len(steps.starts) // _MOST_STEPS]
    before, after = (steps.rows[rows][:, varying].astype(float) for rows in (at, at + 1))
    spread = before.std(axis=0)
    is_change = (np.median(np.abs(before), axis=0) < 0.25 * spread) & ((after - before).std(axis=0) > 0.3 * spread)
    is_change &= (before.min(axis=0) < 0) & (before.max(axis=0) > 0)
    is_change &= [len(np.unique(values)) >= _FEWEST_STEPS for values in before.T]  # no encoder that flickers
    return varying.tolist() if is_change.mean() > 0.75 else []


def _least_alone(episodes: int) -> float:
    """Joints that swing at one pace follow each other's change by chance, but not in many episodes."""
    return _FOLLOWS_ALONE if episodes > 4 else _FOLLOWS_IN_FEW


class Pairing:
    """Compares each column of the action with each column of the state. Its tables have a row for each joint."""

    def __init__(self, actions: Steps, states: Steps, action: Quantities, state: Quantities) -> None:
        action, state = action.angle_by_angle, state.angle_by_angle
        self._action, self._state, self._episodes = action, state, len(actions.episodes)
        at = _steps_to_compare(actions, states)
        following = np.minimum(at + 1, len(states.rows) - 1)
        commands, before = actions.rows[at].astype(float), states.rows[at].astype(float)
        commands, before = (q.nearest(rows, q.centre(rows)) for q, rows in ((action, commands), (state, before)))
        changes = state.difference(states.rows[following], before)
        self._spread, self._change = commands.std(axis=0), changes.std(axis=0)
        groups = _groups_of_episodes(actions, at)
        errors = np.median([self._squared_errors(commands[rows], before[rows]) for rows in groups], axis=0)
        self._misfit = errors / (self._spread[:, None] ** 2 + 1e-12)
        self._loose_misfit = 1 - np.median([correlation(commands[rows], before[rows]) ** 2 for rows in groups], axis=0)
        self._with_change = correlation(commands, changes) * (len(at) >= _FEWEST_STEPS)
        tells_the_change = 1 - self._with_change**2 < 0.9 * (1 - correlation(commands, before + changes) ** 2)
        sizes = np.median([np.square(commands[rows]).mean(axis=0) for rows in groups], axis=0)[:, None]
        is_zero_nearer, self._is_near = errors > sizes, errors < 0.01 * sizes
        self._is_move = (np.abs(self._with_change) > _FOLLOWS) & tells_the_change & is_zero_nearer
        # A restless target near zero passes for a move, but its distance from the state tells the change better.
        self._is_move &= 1 - _servo_fit(commands, before, changes) ** 2 >= (1 - self._with_change**2) / 2 - 1e-3
        may_be_target = action.of_kind("target")[:, None] | (action.of_kind(None)[:, None] & ~self._is_move)
        is_stated = action.of_kind("target")[:, None] & (np.array(action.names)[:, None] == np.array(state.names))
        self._is_barred = ~(may_be_target & state.of_kind("position", None) | is_stated)
        self._is_stated = is_stated
        self._is_out_of_scale = _differ_in_scale(self._spread, before.std(axis=0)) & (len(at) >= _FEWEST_STEPS)
        self._is_out_of_scale &= _differ_in_scale(np.abs(commands).mean(axis=0), np.abs(before).mean(axis=0))
        self._is_smooth = action.difference(actions.rows[following], commands).std(axis=0) < _SMOOTH * self._spread
        self._is_state_smooth = (self._change < _SMOOTH * before.std(axis=0)) & (len(at) >= _FEWEST_STEPS)

    def positions(self) -> dict[int, int]:
        """The state column that each joint is a target for, in the same units."""
        return self.in_same_units(self._targets)

    def in_same_units(self, pairs: dict[int, int]) -> dict[int, int]:
        """A joint that is jammed near zero is out of scale too, but alone, and not in proportion to its command."""
        scaled = {joint for joint, column in pairs.items() if self._is_out_of_scale[joint, column]}
        most_misfit = np.where(self._action.grippers, _LOOSE_MATCH, _PLAIN_MATCH)  # a gripper stops at an object
        in_proportion = {joint for joint in scaled if self._loose_misfit[joint, pairs[joint]] < most_misfit[joint]}
        in_other_units = scaled if len(in_proportion) > 1 else in_proportion
        return {joint: column for joint, column in pairs.items() if joint not in in_other_units}

    @lazy_property
    def _targets(self) -> dict[int, int]:
        """By name first, then by how close they stay."""
        misfit, in_place = self._misfit, self._loose_misfit.diagonal() < _PLAIN_MATCH
        if misfit.shape[0] == misfit.shape[1] and in_place.mean() > 0.5:
            # With its sign reversed, a joint may look like its mirror image on the other arm. It keeps its place.
            is_worse = self._loose_misfit >= self._loose_misfit.diagonal()[:, None]
            misfit = np.where(is_worse & in_place[:, None] & ~np.eye(len(misfit), dtype=bool), np.inf, misfit)
        return self._extended(self._paired(misfit))

    def on_other_scales(self) -> dict[int, int]:
        """Further pairs, whose state has another scale, offset or sign.

        In a wide state some column follows an action by chance, so such a pair must lie in line with the others.
        """
        strict, in_same_units = self._targets, self.positions()
        shifts = {0, *(column - joint for joint, column in strict.items())}
        return {joint: column for joint, column in strict.items() if joint not in in_same_units} | {
            joint: column
            for joint, column in self._paired(self._loose_misfit).items()
            if joint not in strict and column not in strict.values() and column - joint in shifts
        }

    def moves(self, joints: Sequence[int], fps: float | None) -> dict[int, tuple[int, str]]:
        """For those of these joints that tell how a state column changes: that column, and "move" or "velocity"."""
        strength = np.where(self._is_move & self._state.of_kind("position", None), np.abs(self._with_change), 0)
        best = {joint: int(strength[joint].argmax()) for joint in joints if strength[joint].any()}
        shifts = [column - joint for joint, column in best.items()]
        seconds, fewest_in_line = {}, 2 if self._episodes > 4 else max(2, len(joints) // 2 + 1)
        for joint, column in best.items():
            if shifts.count(column - joint) >= fewest_in_line or strength[joint, column] > _least_alone(self._episodes):
                seconds[joint] = strength[joint, column] * self._change[column] / self._spread[joint]
        found = {}
        for joint, own in seconds.items():
            # The joints of one arm are of one kind, though some of them lag more than others.
            usual = np.median([other for other in seconds.values() if own / 2 < other < 2 * own])
            is_velocity = fps is not None and fps >= 3 and 0.7 < usual * fps < 1.4
            found[joint] = best[joint], "velocity" if is_velocity else "move"
        return found

    def _namesakes(self) -> dict[int, int]:
        """The state column of each joint's name. Where next to none of them follow, the names are only alike.

        Such are `motor_0`, `motor_1` and so on for a hand's moves and an arm's joints. Noise says nothing, and a joint
        that fails among sound ones keeps its place.
        """
        columns = {name: column for column, name in enumerate(self._state.names)}
        named = {joint: columns[name] for joint, name in enumerate(self._action.names) if name in columns}
        is_padding = np.outer(self._action.grippers, (self._change == 0) & ~self._state.grippers)
        named = {joint: column for joint, column in named.items() if not is_padding[joint, column]}
        follows = ((self._misfit < _LOOSE_MATCH) | (self._loose_misfit < _LOOSE_MATCH) | self._is_near) & ~self._is_move
        can_tell = (self._is_smooth | self._is_move.any(axis=1)) & ~self._action.grippers
        told = [follows[j, k] for j, k in named.items() if can_tell[j] and self._is_state_smooth[k]]
        if len(told) < 3 or sum(told) >= min(2, len(told) / 4):
            return named
        is_close = (self._misfit < _LOOSE_MATCH) | self._is_near
        holds = is_close | self._is_stated | np.outer(self._action.grippers, self._state.grippers)
        return {joint: column for joint, column in named.items() if holds[joint, column]}

    def _paired(self, misfit: np.ndarray) -> dict[int, int]:
        named = self._namesakes()
        found = {joint: column for joint, column in named.items() if not self._is_barred[joint, column]}
        misfit = np.where(self._is_barred, np.inf, misfit)
        misfit[list(named)] = misfit[:, list(named.values())] = np.inf
        matched = _best_pairs(misfit)
        unsettled = np.flatnonzero(self._action.of_kind("target", None)).tolist()
        moving = {joint for joint in unsettled if self._spread[joint]} or set(unsettled)
        in_line = Counter(k - j for j, k in matched.items() if j in moving and self._misfit[j, k] < _PLAIN_MATCH)
        # A lone match, such as a gripper, says little.
        if 2 * len(moving & {*found, *matched}) >= len(moving) or max(in_line.values(), default=0) > 2:
            found |= matched
        in_order = {joint for joint, column in found.items() if joint == column}
        if misfit.shape[0] == misfit.shape[1] and 2 * len(moving & in_order) > len(moving):
            # The rest keep their order too: a gripper that holds an object does not reach its target.
            free = {*range(len(misfit))} - {*found, *found.values()}
            found |= {joint: joint for joint in free if not self._is_barred[joint, joint]}
        return found

    def _extended(self, pairs: dict[int, int]) -> dict[int, int]:
        """With the next joints of a run of pairs that are held almost still, as the angles of a hand often are.

        Such a joint misses its target by more than it moves. It is still near it, or lies between two that are.
        """
        joints, columns = self._is_near.shape
        for joint in range(2, joints):
            if joint in pairs or pairs.get(joint - 2, -2) + 1 != pairs.get(joint - 1):
                continue
            run = [(joint + n, pairs[joint - 1] + 1 + n) for n in range(2)]
            run = [(j, k) for j, k in run if j < joints and k < columns and not self._is_barred[j, k]]
            is_free = bool(run) and run[0][0] == joint and run[0][1] not in pairs.values()
            if is_free and any(self._is_near[j, k] for j, k in run):
                pairs[joint] = run[0][1]
        return pairs

    def _squared_errors(self, actions: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The mean squared error of taking each state column for each joint, the short way round."""
        action_mean, state_mean = actions.mean(axis=0), states.mean(axis=0)
        covariance = (actions - action_mean).T @ (states - state_mean) / len(actions)
        errors = actions.var(axis=0)[:, None] + states.var(axis=0) - 2 * covariance
        errors += (action_mean[:, None] - state_mean) ** 2
        sides = (errors, actions, states, self._action), (errors.T, states, actions, self._state)
        for table, ours, theirs, own in sides:
            for number, column in enumerate(own):
                if column.turn:
                    angles = ours[:, number, None]
                    table[number] = np.square(nearest_angle(theirs, angles, column.turn) - angles).mean(axis=0)
            for rotation in own.rotations:
                values = ours[:, rotation.columns]
                for run in () if rotation.is_euler else _runs(range(theirs.shape[1]), values.shape[1]):
                    apart = np.square(rotation.nearest(values.T, theirs[:, run].T).T - theirs[:, run]).mean(axis=0)
                    if apart.sum() < 0.1 * np.square(values).sum(axis=1).mean():
                        table[rotation.columns, run] = np.minimum(table[rotation.columns, run], apart)
        return errors


def _servo_fit(commands: np.ndarray, states: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The correlation of each state column's change with its distance from each joint's command."""
    commands, states, changes = (values - values.mean(axis=0) for values in (commands, states, changes))
    products = commands.T @ changes - (states * changes).sum(axis=0)
    distances = np.square(commands).sum(axis=0)[:, None] + np.square(states).sum(axis=0) - 2 * commands.T @ states
    return products / (np.sqrt(distances.clip(0) * np.square(changes).sum(axis=0)) + 1e-12)


def _differ_in_scale(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.maximum.outer(left, right) > _OTHER_UNITS * np.minimum.outer(left, right)


def _steps_to_compare(actions: Steps, states: Steps) -> np.ndarray:
    """Evenly spaced rows. One episode in degrees among others in radians would outweigh them all, and is left out."""
    scales = np.array([[np.abs(episode).mean() for episode in steps.episodes] for steps in (actions, states)]).T
    is_usual = (scales <= _ODD_SCALE * np.median(scales, axis=0)).all(axis=1)
    starts = actions.starts[is_usual.repeat([len(episode) for episode in actions.episodes])[actions.starts]]
    starts = starts if len(starts) else np.arange(len(actions.rows))
    return starts[:: 1 + len(starts) // _MOST_STEPS]


def _groups_of_episodes(steps: Steps, at: np.ndarray) -> list[np.ndarray]:
    """Masks of the rows `at` for up to five groups, so that a median leaves out the one with a faulty episode."""
    episodes = np.searchsorted(np.cumsum([len(episode) for episode in steps.episodes]), at, side="right")
    ranks = np.unique(episodes, return_inverse=True)[1]
    count = min(5, ranks.max() + 1, len(at) // (2 * _FEWEST_STEPS))
    return [ranks % count == group for group in range(count)] if count > 2 else [ranks >= 0]


def correlation(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of each column of `left` with each of `right`; 0 where one is constant."""
    left, right = ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12) for values in (left, right))
    return left.T @ right / len(left)


def _best_pairs(misfit: np.ndarray) -> dict[int, int]:
    """Each column at most once: those that plainly stand in the same order, then the closest pairs."""
    plain, pairs = np.argwhere(misfit < _PLAIN_MATCH).tolist(), dict[int, int]()
    shifts = Counter(column - joint for joint, column in plain)
    in_line = [(joint, column) for joint, column in plain if joint == column or shifts[column - joint] > 2]
    in_line.sort(key=lambda pair: (-shifts[pair[1] - pair[0]], pair[0] != pair[1]))
    close = np.argwhere(misfit < _LOOSE_MATCH).tolist()
    for joint, column in in_line + sorted(close, key=lambda pair: misfit[pair[0], pair[1]]):
        if joint not in pairs and column not in pairs.values():
            pairs[joint] = column
    return pairs
