"""An action that is a copy of the state, and a state that does not reach its action."""

from collections.abc import Iterator

import numpy as np

from ...actions.positions import correlation
from ...support.terminal import figure
from .findings import Finding
from .motion import FEWEST_STEPS, Joints, Motion, runs
from .roles import RATE, Roles, opens_and_closes
from .scales import FOLLOWS_CLOSELY, keeps_pace

_MOST_JOINTS = 0.75  # not all, since a robot profile may scale the grippers apart
_COPIES = {
    "action_equals_state": (0, "the action equals the state of the same step"),
    "action_is_next_state": (1, "the action equals the state of the next step"),
}
# Shares of a joint's range: how far a stalled joint is from its command all along and at its worst, and how little it
# moves. Ordinary contact pushes a joint aside by less.
_FAR, _FURTHEST, _STILL = 0.2, 0.3, 0.03
_STALL_SECONDS = 0.3


def copied_state(motion: Motion, roles: Roles) -> Iterator[Finding]:
    if not (pair := motion.paired(roles.positions)):
        return
    action, state = pair
    moves = action.ranges > 0
    for kind, (ahead, message) in _COPIES.items():
        if moves.any() and (not ahead or len(motion) >= FEWEST_STEPS):
            gaps = np.abs(action.values[: len(motion) - ahead] - state.values[ahead:]).max(axis=0)
            if (gaps <= 1e-5 * action.ranges)[moves].mean() >= _MOST_JOINTS:
                yield Finding(kind, message, motion.id, pattern=message)
                return


def stalls(motion: Motion, roles: Roles, fps: float | None) -> Iterator[Finding]:
    """For each joint, the longest stretch in which it stands still far from its command."""
    fewest = max(FEWEST_STEPS, round(_STALL_SECONDS * (fps or 0)))
    if len(motion) < fewest or not (pair := motion.paired(roles.positions)):
        return
    action, state = pair
    gaps = np.abs(action.values - state.values)
    gaps /= np.maximum(action.ranges, action.usual_range / 2)
    is_far = gaps > _FAR
    for joint in np.flatnonzero((is_far.sum(axis=0) >= fewest) & (state.ranges > 0) & (action.ranges > 0)).tolist():
        if RATE.search(action.names[joint]):
            continue
        windows = np.lib.stride_tricks.sliding_window_view(np.c_[state.values[:, joint], is_far[:, joint]], fewest, 0)
        is_stalled = (np.ptp(windows[:, 0], axis=1) < _STILL * state.scales[joint]) & windows[:, 1].all(axis=1)
        spans = [slice(first, last + fewest) for first, last in runs(is_stalled)]
        spans = [span for span in spans if gaps[span, joint].max() > _FURTHEST]
        if spans := [span for span in spans if _is_stall(action, state, joint, span, roles)]:
            span = max(spans, key=lambda span: span.stop - span.start)
            worst, name = span.start + int(gaps[span, joint].argmax()), action.names[joint]
            at, asked = (figure(float(joints.values[worst, joint]), 3) for joints in (state, action))
            message = f"{name} stays at {at} while its command is {asked}"
            pattern = "a joint stands still far from its command"
            yield Finding("stalled_joint", message, motion.id, span.start, span.stop - 1, (name,), pattern=pattern)


def _is_stall(action: Joints, state: Joints, joint: int, span: slice, roles: Roles) -> bool:
    """A gap that lasts is not enough: other units leave one too, and so does an object in a gripper."""
    asked, reached = action.values[:, [joint]], state.values[:, [joint]]
    if opens_and_closes(action, joint, roles.last_of_arms):
        is_between = asked.min() < reached.mean() < asked.max()
        never_arrives = is_between and np.abs(asked - reached).min() > _FAR * action.ranges[joint]
        return bool(never_arrives and abs(correlation(asked, reached)) < FOLLOWS_CLOSELY)
    follows = abs(correlation(asked[span], reached[span])) > FOLLOWS_CLOSELY
    ignores_command = np.ptp(asked[span]) > _FAR / 2 * action.ranges[joint] and not follows
    return bool(ignores_command or keeps_pace(action, state)[joint])
