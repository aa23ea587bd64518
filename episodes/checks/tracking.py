"""How the state follows the action: late, not at all, as a copy, in other units, or with the other sign."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...support.errors import listed
from ...support.terminal import figure
from .findings import Finding, lag_in_words
from .motion import FEWEST_STEPS, Motion, Reference, runs

_FOLLOWS, _FOLLOWS_CLOSELY = 0.6, 0.8  # correlations
_TAKES_PART = 0.25  # of the joint's scale

_LONGEST_LAG_SECONDS, _LONGEST_LAG_STEPS, _LAG_EPISODES, _LAG_STEPS = 1.5, 30, 16, 600
# Any servo takes a few steps. A lag is worth a finding if it is longer, and if so many times as many steps show it.
_NOTABLE_SECONDS, _NOTABLE_STEPS, _NOTABLE_WITHOUT_RATE, _LAG_EVIDENCE = 0.25, 5, 9, 30

_MOST_JOINTS = 0.75  # not all, since a robot profile may scale the grippers apart
_COPIES = {
    "action_equals_state": (0, "the action equals the state of the same step"),
    "action_is_next_state": (1, "the action equals the state of the next step"),
}

# Shares of a joint's range: how far a stalled joint is from its command all along and at its worst, and how little it
# moves. Ordinary contact pushes a joint aside by less.
_FAR, _FURTHEST, _STILL = 0.2, 0.3, 0.03
_STALL_SECONDS, _TURNING_SCALE = 0.3, 0.5

# A joint that follows its command, but moves so many times more or less, is in other units. Within one episode,
# friction or a grasped object can explain much more than over a whole recording.
_IN_A_RECORDING, _IN_AN_EPISODE = 1.8, 8
_SAME_REACH = 1.25  # a gripper that closes on an object moves less than it is told to, but opens as far
_UNRELATED = 20  # an action this much wider than the state is out of scale whether it follows or not
_STEPS_FOR_A_SIGN = 25
_SAME_PACE, _MIRRORED = 0.3, 0.1


class Pairs(NamedTuple):
    """The action's joints that a state column follows, and those columns. Each array ends in (joints,)."""

    asked: np.ndarray
    reached: np.ndarray  # for a move or a velocity, the change of the state in that step
    takes_part: np.ndarray  # (2, joints): whether the action, and the state, move more than a little
    scales: np.ndarray  # of the action


class Tracking:
    """Compares each joint's action with the state column that follows it.

    Attributes:
        lags: By joint, how many steps its state trails its action, where the recording shows that.
        patterns: Those of its findings that the recording as a whole has.
    """

    def __init__(self, reference: Reference) -> None:
        self._reference, action = reference, reference.schema.action
        followers = {joint: q.follower for joint, q in enumerate(action) if q.follower is not None}
        self._joints, self._columns, followed = (
            [*followers],
            [*followers.values()],
            [action[joint] for joint in followers],
        )
        self._names = [q.name for q in followed]
        self._is_target = np.array([q.kind == "target" for q in followed], bool)
        self._is_position = np.array([q.position is not None for q in followed], bool)
        # A move and a state column elsewhere may be in different frames, where opposite signs are right.
        self._has_sign = self._is_target | np.equal(self._joints, self._columns)
        self._is_gripper = action.grippers[self._joints]
        # However little a hand turns, it has not stalled for being a few degrees off.
        self._least_scales = np.maximum(reference.usual["action"].floor, action.turning[self._joints] * _TURNING_SCALE)
        sample = [self._pairs(motion) for motion in reference.moving] if followed else []
        self._lags = _measure_lags(sample, reference.in_steps(_LONGEST_LAG_SECONDS, _LONGEST_LAG_STEPS))
        self.lags = {self._names[joint]: lag for joint, lag in self._lags.items()}
        self._ratios = self._ratios_throughout(sample) if sample else {}
        self.patterns = {(finding.kind, finding.pattern) for finding in self._mismatches(self._ratios, "", True)}

    def of_recording(self) -> Iterator[Finding]:
        """One finding for the joints whose lag is worth knowing."""
        fps, steps = self._reference.fps, sum(map(len, self._reference.moving))
        least = max(_NOTABLE_STEPS, _NOTABLE_SECONDS * fps) if fps else _NOTABLE_WITHOUT_RATE
        lags = {name: lag for name, lag in self.lags.items() if _LAG_EVIDENCE * abs(lag) <= steps}
        if notable := {name: lag for name, lag in lags.items() if lag >= least or lag < -1}:
            message = f"{lag_in_words(notable.values(), fps)}: {listed(notable)}"
            amount = float(np.median([*notable.values()]))
            yield Finding("lag", message, joints=tuple(notable), column="action", amount=amount, unit="steps")

    def of_episode(self, motion: Motion) -> list[Finding]:
        if not self._joints:
            return []
        pairs = self._pairs(motion)
        found = [*self._copied_state(motion, pairs), *self._mismatches(self._ratios, motion.id, True)]
        if len(motion) < FEWEST_STEPS:
            return found
        stalls = {joint: span for joint, span in self._stalls(pairs).items() if joint not in self._ratios}
        odd = {joint: ratio for joint, ratio in self._odd_ratios(pairs).items() if joint not in self._ratios}
        # A joint in other units, or with the other sign, is far from its command for that reason.
        if odd := {joint: ratio for joint, ratio in odd.items() if ratio < 0 or joint not in stalls or len(odd) > 1}:
            return [*found, *self._mismatches(odd, motion.id, False)]
        return [*found, self._stall(motion, pairs, stalls)] if stalls else found

    def _pairs(self, motion: Motion) -> Pairs:
        action, state = motion.action, motion.pose
        reached = action.values.copy()
        reached[:, self._joints] = state.values[:, self._columns]
        # The two may lie a whole turn apart, or be q and -q.
        nearest = self._reference.schema.action.nearest(reached, action.values)[:, self._joints]
        reached = np.where(self._is_position, nearest, reached[:, self._joints])
        changes = np.diff(reached, axis=0, prepend=reached[:1])
        takes_part = []
        for joints, chosen in ((action, self._joints), (state, self._columns)):
            usual = self._reference.usual[joints.column]
            own = np.where(usual.is_gripper | usual.is_rate, usual.range, usual.scales(joints))
            takes_part.append((joints.ranges > _TAKES_PART * own)[chosen])
        scales = np.maximum(action.ranges[self._joints], self._least_scales)
        reached = np.where(self._is_target, reached, changes)
        return Pairs(action.values[:, self._joints], reached, np.array(takes_part), scales)

    def _copied_state(self, motion: Motion, pairs: Pairs) -> Iterator[Finding]:
        ranges = np.ptp(pairs.asked, axis=0)
        moves = (ranges > 0) & self._is_position
        for kind, (ahead, message) in _COPIES.items():
            if moves.any() and (not ahead or len(motion) >= FEWEST_STEPS):
                gaps = np.abs(pairs.asked[: len(motion) - ahead] - pairs.reached[ahead:]).max(axis=0)
                is_copy = (gaps <= 1e-5 * ranges) & moves
                if is_copy.sum() >= _MOST_JOINTS * moves.sum():
                    names = tuple(self._names[joint] for joint in np.flatnonzero(is_copy))
                    yield Finding(kind, message, motion.id, joints=names, column="action", pattern=message)
                    return

    def _stalls(self, pairs: Pairs) -> dict[int, slice]:
        """By joint, the longest stretch in which it stands still, far from all that it was lately told."""
        fewest, found = self._reference.in_steps(_STALL_SECONDS), {}
        gaps_now, ranges = np.abs(pairs.asked - pairs.reached), np.ptp(pairs.asked, axis=0)
        is_far = gaps_now > _FAR * pairs.scales
        moves = (ranges > 0) & (np.ptp(pairs.reached, axis=0) > 0)
        # A gripper that ever reaches its command only holds something in between.
        is_suspect = (is_far.sum(axis=0) >= fewest) & ~(self._is_gripper & (gaps_now.min(axis=0) <= _FAR * ranges))
        for joint in np.flatnonzero(is_suspect & moves & self._is_position).tolist():
            asked, reached, scale = pairs.asked[:, joint], pairs.reached[:, joint], pairs.scales[joint]
            gaps = _gaps(asked, reached, self._lags.get(joint, 0)) / scale
            if not self._is_gripper[joint]:
                gaps -= gaps.min()  # a joint may always sag under its load
            is_still = np.ptp(sliding_window_view(reached, fewest), axis=1) < _STILL * scale
            is_stalled = is_still & sliding_window_view(gaps > _FAR, fewest).all(axis=1)
            spans = [slice(first, last + fewest) for first, last in runs(is_stalled)]
            if not self._is_gripper[joint]:
                spans = _beyond_usual_error(
                    [s for s in spans if _is_left_behind(asked, reached, gaps, s)], gaps, fewest
                )
            spans = [span for span in spans if gaps[span].max() > _FURTHEST]
            if spans := [span for span in spans if _is_stall(asked, reached, span, self._is_gripper[joint])]:
                found[joint] = max(spans, key=lambda span: span.stop - span.start)
        return found

    def _stall(self, motion: Motion, pairs: Pairs, stalls: Mapping[int, slice]) -> Finding:
        joints = sorted(stalls, key=lambda joint: stalls[joint].start - stalls[joint].stop)  # the longest first
        span, names = stalls[joints[0]], tuple(self._names[joint] for joint in joints)
        asked, reached = pairs.asked[span, joints[0]], pairs.reached[span, joints[0]]
        worst = np.abs(asked - reached).argmax()
        message = f"{names[0]} stays at {figure(reached[worst], 3)} while its command is {figure(asked[worst], 3)}"
        message += f"; also {listed(names[1:])}" if names[1:] else ""
        pattern = "a joint stands still far from its command"
        return Finding("stalled_joint", message, motion.id, span.start, span.stop - 1, names, pattern=pattern)

    def _aligned(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Each state beside the action that it answers."""
        lags = np.array([self._lags.get(joint, 0) for joint in range(len(self._joints))])
        steps = (np.arange(len(pairs.asked))[:, None] - lags).clip(0, len(pairs.asked) - 1)
        return np.take_along_axis(pairs.asked, steps, axis=0), pairs.reached

    def _odd_ratios(self, pairs: Pairs) -> dict[int, float]:
        """The joints that are out of scale in one episode, each with its ratio. A negative one is an opposite sign."""
        return self._compared(*self._aligned(pairs), pairs.takes_part, _FOLLOWS_CLOSELY, _IN_AN_EPISODE)

    def _ratios_throughout(self, sample: Sequence[Pairs]) -> dict[int, float]:
        """The same for the recording, where a smaller ratio counts."""
        by_episode = [self._odd_ratios(pairs) for pairs in sample]
        odd = {joint: [each[joint] for each in by_episode if joint in each] for joint in set().union(*by_episode)}
        found = {joint: float(np.median(ratios)) for joint, ratios in odd.items() if len(ratios) > len(sample) / 2}
        # An episode in other units would outweigh all the rest.
        usual = [pairs for pairs, ratios in zip(sample, by_episode, strict=True) if ratios.keys() <= found.keys()]
        if usual:
            asked, reached = (np.concatenate(each) for each in zip(*map(self._aligned, usual), strict=True))
            takes_part = np.mean([pairs.takes_part for pairs in usual], axis=0) > 1 / 3
            is_held_back = np.mean([self._is_held_back(pairs) for pairs in usual], axis=0) > 0.5
            pooled = self._compared(asked, reached, takes_part, _FOLLOWS, _IN_A_RECORDING)
            found = {joint: ratio for joint, ratio in (found | pooled).items() if ratio < 0 or not is_held_back[joint]}
        return dict(sorted(found.items()))

    def _is_held_back(self, pairs: Pairs) -> np.ndarray:
        """Whether each joint has another reason than its units to move less than its command."""
        return _keeps_pace(*self._aligned(pairs)) | np.isin(range(len(self._joints)), list(self._stalls(pairs)))

    def _compared(
        self, asked: np.ndarray, reached: np.ndarray, takes_part: np.ndarray, follows: float, factor: float
    ) -> dict[int, float]:
        spreads = np.array([asked.std(axis=0), reached.std(axis=0)])
        moves = (spreads > 1e-9 * np.abs([asked[0], reached[0]])).all(axis=0)
        if not moves.any():
            return {}
        ratios, together = np.where(moves, spreads[0], 1) / np.where(moves, spreads[1], 1), _correlation(asked, reached)
        if (together[moves] > 0).all() and (np.maximum(ratios, 1 / ratios) <= factor).all():  # the usual case
            return {}
        reach = np.array([np.abs(asked).max(axis=0), np.abs(reached).max(axis=0)])
        is_out = (np.maximum(ratios, 1 / ratios) > factor) & (reach.max(axis=0) > _SAME_REACH * reach.min(axis=0))
        is_out &= (together > follows) | (np.median(ratios[moves]) > _UNRELATED)
        is_out &= self._is_target & takes_part.any(axis=0)
        if is_out.any():
            is_out &= ~_keeps_pace(asked, reached)
        # A joint that only sags or settles may do so in any direction, so it counts only if most joints are reversed,
        # or if it stays the mirror image of its command.
        is_clear = moves & self._has_sign & takes_part.all(axis=0) & (len(asked) >= _STEPS_FOR_A_SIGN)
        is_opposed = is_clear & (together < -follows)
        apart, mirrored = (np.abs(asked + sign * reached).mean(axis=0) for sign in (-1, 1))
        if is_opposed.sum() > max(1, is_clear.sum() / 2):
            is_opposed |= ((mirrored < apart) & self._is_target) | (self._has_sign & (together < -follows))
        is_opposed |= moves & self._is_target & (together < -follows) & (mirrored < _MIRRORED * apart)
        chosen = np.flatnonzero(is_out | is_opposed)
        return dict(zip(chosen.tolist(), np.where(is_opposed, -ratios, ratios)[chosen].tolist(), strict=True))

    def _mismatches(self, ratios: Mapping[int, float], episode: str, is_throughout: bool) -> Iterator[Finding]:
        opposed = {self._names[joint]: self._names[joint] for joint, ratio in ratios.items() if ratio < 0}
        scaled = {self._names[j]: f"{self._names[j]} ({figure(ratio, 3)}x)" for j, ratio in ratios.items() if ratio > 0}
        for kind, text, joints in (
            ("reversed_joint", "the state moves against the action", opposed),
            ("scale_mismatch", "the action's scale is not the state's", scaled),
        ):
            if joints:
                message = f"{text}: {listed(joints.values())}"
                yield Finding(kind, message, episode, joints=tuple(joints), pattern=message if is_throughout else None)


def _measure_lags(sample: Sequence[Pairs], longest: int) -> dict[int, int]:
    """For each joint that follows its command closely, the delay at which it does so best."""
    if not sample:
        return {}
    longest = min(longest, int(np.median([len(pairs.asked) for pairs in sample])) // 5)
    sample = [pairs for pairs in sample if len(pairs.asked) > 4 * longest]
    lags = np.arange(-longest, longest + 1)
    curves = defaultdict(list)  # by joint, its correlation at each lag in each episode that moves it
    for pairs in sample[:: 1 + (len(sample) - 1) // _LAG_EPISODES]:
        reached = pairs.reached[: _LAG_STEPS + 4 * longest]
        asked = pairs.asked[longest : len(reached) - longest]
        together = np.array([_correlation(asked, reached[n : n + len(asked)]) for n in range(len(lags))])
        is_used = pairs.takes_part.all(axis=0) & (np.ptp(asked, axis=0) > _TAKES_PART * np.ptp(pairs.asked, axis=0))
        for joint in np.flatnonzero(is_used).tolist():
            curves[joint].append(together[:, joint])
    found = {}
    for joint, each in sorted(curves.items()):
        misfits = 1 - np.abs(np.median(each, axis=0))
        # Where several delays fit alike, as on a ramp, the shortest is taken.
        best = int(min(lags[misfits <= 1.01 * misfits.min() + 1e-9], key=abs))
        if misfits.min() < 1 - _FOLLOWS_CLOSELY and abs(best) < longest:
            found[joint] = best
    return found


def _gaps(asked: np.ndarray, reached: np.ndarray, lag: int) -> np.ndarray:
    """At each step, how far a joint is from the commands that it may be answering: those of one and a half lags."""
    earliest, latest = max(0, lag + (lag + 1) // 2), max(0, -2 * lag)
    recent = sliding_window_view(np.pad(asked, (earliest, latest), mode="edge"), earliest + latest + 1)
    return np.abs(reached - reached.clip(recent.min(axis=1), recent.max(axis=1)))


def _is_left_behind(asked: np.ndarray, reached: np.ndarray, gaps: np.ndarray, span: slice) -> bool:
    """Whether a gap opened because the command went on, and not because the joint was pushed aside."""
    worst, together = span.start + gaps[span].argmax(), np.flatnonzero(gaps[: span.start] < _FAR / 4)
    then = reached[together[-1] if len(together) else 0]
    return bool(abs(then - asked[worst]) > 0.75 * abs(reached[worst] - asked[worst]))


def _beyond_usual_error(spans: list[slice], gaps: np.ndarray, margin: int) -> list[slice]:
    """The stretches whose gap is twice what a loose joint has at its worst elsewhere."""
    if not spans:
        return []
    is_elsewhere = np.ones(len(gaps), bool)
    for span in spans:
        is_elsewhere[max(0, span.start - margin) : span.stop + margin] = False
    usual = np.quantile(gaps[is_elsewhere], 0.95) if is_elsewhere.sum() > margin else 0
    return [span for span in spans if gaps[span].max() > 2 * usual]


def _is_stall(asked: np.ndarray, reached: np.ndarray, span: slice, is_gripper: bool) -> bool:
    """A gap that lasts is not enough: other units leave one too, and so does an object in a gripper."""
    if is_gripper:
        is_between = asked.min() < reached.mean() < asked.max()
        return bool(is_between and abs(_correlation(asked, reached)) < _FOLLOWS_CLOSELY)
    follows = abs(_correlation(asked[span], reached[span])) > _FOLLOWS_CLOSELY
    ignores_command = np.ptp(asked[span]) > _FAR / 2 * np.ptp(asked) and not follows
    # At the same command, a joint in other units would stand in the same place.
    is_alike = np.abs(asked - asked[span.stop - 1]) < _FAR / 4 * np.ptp(asked)
    gets_there_at_times = (np.abs(asked - reached)[is_alike] < _FAR / 4 * np.ptp(asked)).any()
    return bool(ignores_command or gets_there_at_times or _keeps_pace(asked, reached))


def _keeps_pace(asked: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """Whether each joint, while it moves, goes as far as its command. One that is only held back at times does."""
    moves = np.abs(np.diff(reached, axis=0))
    weights = np.minimum(moves[:-1], moves[1:])
    weights /= np.maximum(weights.sum(axis=0), np.finfo(float).tiny)
    asked, reached = (values[1:-1] - (weights * values[1:-1]).sum(axis=0) for values in (asked, reached))
    covariance, variance = ((weights * reached * values).sum(axis=0) for values in (asked, reached))
    return np.abs(covariance - variance) < _SAME_PACE * variance


def _correlation(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of each column of `left` with the same column of `right`; 0 where one is constant."""
    left, right = left - left.mean(axis=0), right - right.mean(axis=0)
    sizes = np.sqrt(np.square(left).sum(axis=0) * np.square(right).sum(axis=0))
    return (left * right).sum(axis=0) / np.maximum(sizes, 1e-20)
