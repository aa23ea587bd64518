"""How the state follows the action: as a copy, not at all, in other units, or with the other sign."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from ...actions.quantities import Positions, Quantities
from ...support.errors import listed
from ...support.terminal import figure
from ..schema.evidence import correlation
from .findings import Finding
from .motion import FEWEST_STEPS, Joints, Motion, runs

_MOST_JOINTS = 0.75  # not all, since a robot profile may scale the grippers apart
_COPIES = {
    "action_equals_state": (0, "the action equals the state of the same step"),
    "action_is_next_state": (1, "the action equals the state of the next step"),
}
# Shares of a joint's range: how far a stalled joint is from its command all along and at its worst, and how little it
# moves. Ordinary contact pushes a joint aside by less.
_FAR, _FURTHEST, _STILL = 0.2, 0.3, 0.03
_STALL_SECONDS = 0.3


def copied_state(motion: Motion, columns: Quantities) -> Iterator[Finding]:
    if not (pair := motion.paired(columns.positions)):
        return
    action, state = pair
    moves = action.ranges > 0
    for kind, (ahead, message) in _COPIES.items():
        if moves.any() and (not ahead or len(motion) >= FEWEST_STEPS):
            gaps = np.abs(action.values[: len(motion) - ahead] - state.values[ahead:]).max(axis=0)
            if (gaps <= 1e-5 * action.ranges)[moves].mean() >= _MOST_JOINTS:
                yield Finding(kind, message, motion.id, pattern=message)
                return


def stalls(motion: Motion, columns: Quantities, fps: float | None) -> Iterator[Finding]:
    """For each joint, the longest stretch in which it stands still far from its command."""
    fewest = max(FEWEST_STEPS, round(_STALL_SECONDS * (fps or 0)))
    if len(motion) < fewest or not (pair := motion.paired(columns.positions)):
        return
    action, state = pair
    gaps = np.abs(action.values - state.values)
    gaps /= np.maximum(action.ranges, action.usual_range / 2)
    is_far = gaps > _FAR
    for joint in np.flatnonzero((is_far.sum(axis=0) >= fewest) & (state.ranges > 0) & (action.ranges > 0)).tolist():
        is_gripper = columns[action.names[joint]].gripper
        windows = np.lib.stride_tricks.sliding_window_view(np.c_[state.values[:, joint], is_far[:, joint]], fewest, 0)
        is_stalled = (np.ptp(windows[:, 0], axis=1) < _STILL * state.scales[joint]) & windows[:, 1].all(axis=1)
        spans = [slice(first, last + fewest) for first, last in runs(is_stalled)]
        spans = [span for span in spans if gaps[span, joint].max() > _FURTHEST]
        if spans := [span for span in spans if _is_stall(action, state, joint, span, is_gripper)]:
            span = max(spans, key=lambda span: span.stop - span.start)
            worst, name = span.start + int(gaps[span, joint].argmax()), action.names[joint]
            at, asked = (figure(float(joints.values[worst, joint]), 3) for joints in (state, action))
            message = f"{name} stays at {at} while its command is {asked}"
            pattern = "a joint stands still far from its command"
            yield Finding("stalled_joint", message, motion.id, span.start, span.stop - 1, (name,), pattern=pattern)


def _is_stall(action: Joints, state: Joints, joint: int, span: slice, is_gripper: bool) -> bool:
    """A gap that lasts is not enough: other units leave one too, and so does an object in a gripper."""
    asked, reached = action.values[:, [joint]], state.values[:, [joint]]
    if is_gripper:
        is_between = asked.min() < reached.mean() < asked.max()
        never_arrives = is_between and np.abs(asked - reached).min() > _FAR * action.ranges[joint]
        return bool(never_arrives and abs(correlation(asked, reached)) < FOLLOWS_CLOSELY)
    follows = abs(correlation(asked[span], reached[span])) > FOLLOWS_CLOSELY
    ignores_command = np.ptp(asked[span]) > _FAR / 2 * action.ranges[joint] and not follows
    is_commanded = action.ranges[joint] > _FAR * action.usual_range / 2  # or else it was only pushed aside
    return bool(is_commanded and (ignores_command or keeps_pace(action, state)[joint]))


# A joint that follows its command, but moves so many times more or less, is in other units. Within one episode,
# friction or a grasped object can explain much more than over a whole recording.
_FOLLOWS, FOLLOWS_CLOSELY = 0.6, 0.8  # correlations
_IN_A_RECORDING, _IN_AN_EPISODE = 1.8, 8
_SAME_REACH = 1.25  # a gripper that closes on an object moves less than it is told to, but opens as far
_UNRELATED = 20  # an action this much wider than the state is out of scale whether it follows or not
_CLEAR, _STEPS_FOR_A_SIGN = 0.02, 25  # a joint that only sags or settles may do so in any direction
_SAME_PACE = 0.3
_OPPOSED = "the state moves against the action: "


class Scales:
    """Finds such joints throughout the recording, or in a few episodes. A negative ratio is an opposite sign."""

    def __init__(self, positions: Positions) -> None:
        self._positions = positions
        self._names: Sequence[str] = ()
        self._ids: list[str] = []
        self._steps = 0
        self._origin: np.ndarray | None = None  # sums about a point near the data lose no precision
        self._sums, self._reach = np.zeros(()), np.zeros(())
        self._explained: Counter[str] = Counter()
        self._odd: dict[int, dict[str, float]] = defaultdict(dict)  # ratios by joint and episode

    def add(self, motion: Motion, stalled: Collection[str]) -> None:
        """`stalled` names the joints that move too little for another reason."""
        if len(motion) < FEWEST_STEPS or not (columns := motion.paired(self._positions)):
            return
        pair = np.stack([joints.values for joints in columns])
        self._origin = pair[:, :1] if self._origin is None else self._origin
        self._names = columns[0].names
        self._ids.append(motion.id)
        explained = {*stalled, *columns[0].named(keeps_pace(*columns))}
        self._explained.update(explained)
        reach = np.abs(pair).max(axis=1)
        takes_part = np.array([joints.ranges > joints.usual_range / 4 for joints in columns])
        sums = _sums(*(pair - pair[:, :1]))
        odd = _odd_ratios(sums, len(motion), reach, FOLLOWS_CLOSELY, _IN_AN_EPISODE)
        if len(odd) <= len(self._names) / 2:  # an episode in other units would outweigh all the rest
            self._steps, self._sums = self._steps + len(motion), self._sums + _sums(*(pair - self._origin))
            self._reach = np.maximum(self._reach, reach)
        for joint, ratio in odd.items():
            if takes_part[:, joint].sum() > (ratio < 0) and self._names[joint] not in explained:
                self._odd[joint][motion.id] = ratio

    def findings(self) -> Iterator[Finding]:
        half = len(self._ids) / 2
        throughout = _odd_ratios(self._sums, self._steps, self._reach, _FOLLOWS, _IN_A_RECORDING) if self._steps else {}
        by_episode: dict[str, dict[int, float]] = defaultdict(dict)
        for joint, ratios in sorted(self._odd.items()):
            if len(ratios) > half:
                throughout.setdefault(joint, float(np.median([*ratios.values()])))
            elif np.sign(throughout.get(joint, 0)) >= 0:
                throughout.pop(joint, None)
                for episode, ratio in ratios.items():
                    by_episode[episode][joint] = ratio
        throughout = {
            joint: ratio for joint, ratio in throughout.items() if self._explained[self._names[joint]] <= half
        }
        yield from (_throughout(*described, self._ids) for described in self._described(throughout))
        for episode, odd in by_episode.items():
            yield from (Finding(kind, text, episode, joints=joints) for kind, text, joints in self._described(odd))

    def _described(self, ratios: Mapping[int, float]) -> Iterator[tuple[str, str, tuple[str, ...]]]:
        if opposed := tuple(self._names[joint] for joint, ratio in ratios.items() if ratio < 0):
            yield "reversed_joint", _OPPOSED + listed(opposed), opposed
        if scaled := {self._names[joint]: ratio for joint, ratio in ratios.items() if ratio > 0}:
            joints = listed(f"{name} ({figure(ratio, 3)}x)" for name, ratio in scaled.items())
            yield "scale_mismatch", f"the action's scale is not the state's: {joints}", tuple(scaled)


def keeps_pace(action: Joints, state: Joints) -> np.ndarray:
    """Whether each joint, while it moves, goes as far as its command. One that is only held back at times does."""
    moves = np.abs(np.diff(state.values, axis=0))
    weights = np.minimum(moves[:-1], moves[1:])
    weights /= np.maximum(weights.sum(axis=0), np.finfo(float).tiny)
    asked, reached = (joints.values[1:-1] - (weights * joints.values[1:-1]).sum(axis=0) for joints in (action, state))
    covariance, variance = ((weights * reached * values).sum(axis=0) for values in (asked, reached))
    return np.abs(covariance - variance) < _SAME_PACE * variance


def reversed_moves(columns: Quantities, sample: Sequence[Motion], episodes: Sequence[str]) -> Iterator[Finding]:
    """The same for an action that says how far to move."""
    moves = {joint: q.follower for joint, q in enumerate(columns) if q.kind != "target" and q.follower == joint}
    if not moves or not sample:
        return
    actions = np.concatenate([motion.action.values[:-1, [*moves]] for motion in sample])
    changes = np.concatenate([np.diff(motion.pose.values[:, [*moves.values()]], axis=0) for motion in sample])
    opposed = compress(moves, correlation(actions, changes).diagonal() < -FOLLOWS_CLOSELY)
    if joints := tuple(columns[joint].name for joint in opposed):
        yield _throughout("reversed_joint", _OPPOSED + listed(joints), joints, episodes)


def _throughout(kind: str, message: str, joints: tuple[str, ...], episodes: Sequence[str]) -> Finding:
    cases = tuple(Finding(kind, message, episode, joints=joints) for episode in episodes)
    return Finding(kind, message, joints=joints, cases=cases)


def _sums(action: np.ndarray, state: np.ndarray) -> np.ndarray:
    return np.array([values.sum(axis=0) for values in (action, state, action**2, state**2, action * state)])


def _odd_ratios(sums: np.ndarray, steps: int, reach: np.ndarray, follows: float, factor: float) -> dict[int, float]:
    """By joint, the ratio of the action's deviation to the state's, where it is negative or beyond `factor`."""
    action, state, action_squared, state_squared, product = sums / steps
    spreads = np.sqrt(np.maximum([action_squared - action**2, state_squared - state**2], 0))
    moving = np.flatnonzero((spreads > 1e-3 * spreads.max(axis=1, keepdims=True)).all(axis=0))
    if not moving.size:
        return {}
    ratios = spreads[0, moving] / spreads[1, moving]
    correlations = (product - action * state)[moving] / spreads[:, moving].prod(axis=0)
    is_out = ((correlations > follows) | (np.median(ratios) > _UNRELATED)) & (np.maximum(ratios, 1 / ratios) > factor)
    is_out &= (reach.max(axis=0) > _SAME_REACH * reach.min(axis=0))[moving]
    is_clear = (spreads[:, moving] > _CLEAR * spreads.max(axis=1, keepdims=True)).all(axis=0) & (
        steps >= _STEPS_FOR_A_SIGN
    )
    is_opposed = is_clear & (correlations < -follows)
    chosen = is_out | is_opposed
    return dict(zip(moving[chosen].tolist(), np.where(is_opposed, -ratios, ratios)[chosen].tolist(), strict=True))
