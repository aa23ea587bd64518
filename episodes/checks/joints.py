"""Joints that jump, wait, hold one value, or start where the episode before left them."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...actions.quantities import Quantities
from ...support.errors import listed
from ...support.terminal import figure
from .columns import clock_names
from .findings import Finding, episode_name
from .motion import FEWEST_STEPS, Joints, Motion, Reference

# A jump covers this share of the joint's range, and is so many times larger than the steps around it. It is sudden at
# the larger ratio, and rare if so many times larger than the largest step of other episodes.
_JUMP_SHARE, _JUMP_RATIO, _SUDDEN_RATIO, _RARE_RATIO, _AROUND = 0.25, 4, 10, 2.5, 6
_MOST_LEVELS_OF_A_SWITCH = 5
# Less is enough where the state before it is also the last one of the episode before.
_STALE_SHARE, _STALE_RATIO, _MOST_STALE_STEPS, _SAME_POSE = 0.05, 4, 3, 0.1

_IDLE_SHARE, _IDLE_SECONDS, _IDLE_STEPS = 0.01, 1, 25
_NOISE_BAND = 6  # times the median second difference, which makes ten standard deviations of white noise
_MOST_NOISE, _MOST_NOISE_BESIDE_OTHERS = 0.1, 0.05  # of the joint's own range, and of the other joints'
_TICK = 0.005  # of the other joints' range, at most
_NEARLY_ZERO, _OFTEN = 0.02, 0.05  # of the largest value, and of the steps

_IN_USE, _SELDOM = 0.25, 0.1  # of a joint's usual range, and of the episodes


def jumps(motion: Motion, reference: Reference, explained: Sequence[Finding]) -> Iterator[Finding]:
    """The largest jump of the action, and of the state. The state may leap where an `explained` stretch ends."""
    for joints in motion.columns if len(motion) >= FEWEST_STEPS else ():
        is_jump = _are_jumps(motion, joints, reference)
        for finding in explained if joints is motion.state else ():
            is_jump[finding.last_step : (finding.last_step or 0) + 1] = False
        steps = np.flatnonzero(is_jump.any(axis=1))
        if not len(steps):
            continue
        events = np.split(steps, np.flatnonzero(np.diff(steps) > _AROUND) + 1)  # a jump and its way back are one
        shares = joints.steps * is_jump / reference.scales(joints)
        event = max(events, key=lambda event: shares[event].max())
        size, names = float((joints.steps * is_jump)[event].max()), joints.named(is_jump.any(axis=0))
        others = f", the largest of {len(events)} jumps" if len(events) > 1 else ""
        message = f"the {joints.column} jumps by {figure(size, 3)} in one step{others}: {listed(names)}"
        place, pattern = (int(event[0]) + 1, int(event[-1]) + 1), f"the {joints.column} jumps in one step, by"
        yield Finding("jump", message, motion.id, *place, names, column=joints.column, amount=size, pattern=pattern)


def _are_jumps(motion: Motion, joints: Joints, reference: Reference) -> np.ndarray:
    """Many leaps are natural: a target goes to the next waypoint, a slow sensor catches up, a ball is kicked.

    So a jump needs two of three signs: it is sudden, it is rare in the recording, or it has the shape of a glitch.
    """
    usual, positions = reference.usual[joints.column], reference.schema.action.positions
    is_jump = joints.steps > _JUMP_SHARE * np.maximum(np.maximum(joints.ranges, usual.range), _TICK * usual.floor)
    is_jump &= ~(usual.is_rate | usual.is_gripper | usual.is_class)
    if is_jump.any():
        brisk = np.sort(joints.steps, axis=0)[3 * len(is_jump) // 4]
        is_jump &= joints.steps > _JUMP_RATIO * brisk
    for joint in np.flatnonzero(is_jump.any(axis=0)).tolist():
        values, steps = joints.values[:, joint], np.flatnonzero(is_jump[:, joint])
        sizes = joints.steps[steps, joint]
        # The largest step of a window is the jump itself. The next may be its way back, but no step onward.
        windows = sliding_window_view(np.pad(joints.steps[:, joint], _AROUND), 2 * _AROUND + 1)
        around = np.maximum(np.sort(windows[steps], axis=1)[:, -3], brisk[joint])
        moves = np.pad(np.diff(values), 1)
        around = np.maximum(around, (moves[[steps, steps + 2]] * np.sign(moves[steps + 1])).max(axis=0))
        is_sudden, is_rare = sizes > _SUDDEN_RATIO * around, sizes > _RARE_RATIO * usual.leap[joint]
        is_glitch = np.abs(values.take(steps + 2, mode="clip") - values[steps]) < sizes / 2  # it comes straight back
        if joints is motion.state and joint in positions:  # or it leaves its command
            gaps = np.abs(values - motion.action.values[:, positions.index(joint)])
            is_glitch = gaps[steps + 1] - gaps[steps] > sizes / 2
            is_rare &= is_glitch | bool(usual.leap[joint])
        elif joints is motion.state and not usual.is_unknown[joint]:  # or it is a position that no target sent there
            is_glitch |= is_rare
        is_found = (is_sudden & is_rare) | (is_glitch & (is_sudden | (is_rare & bool(usual.leap[joint]))))
        if usual.is_unknown[joint]:  # it may be a decision or a speed
            is_speed = not usual.leap[joint] and _share_at_zero(joints)[joint] > 0.5
            is_found &= (
                is_rare & (is_glitch | ((joints is motion.state) & (sizes > joints.ranges[joint] / 3))) & (not is_speed)
            )
        # A joint that hardly takes part, or has other units than the rest, needs all three.
        is_found &= (sizes > _JUMP_SHARE * usual.floor) | (is_sudden & is_rare & is_glitch & ~usual.is_unknown[joint])
        is_switch = len(np.unique(values)) <= _MOST_LEVELS_OF_A_SWITCH
        is_jump[steps, joint] = is_found & (sizes > _JUMP_RATIO * around) & (not is_switch)
    return is_jump


def stale_start(motion: Motion, reference: Reference) -> Finding | None:
    """First states that are the last one of the episode before, and are followed by a leap to the true pose."""
    if not motion.state or len(motion) < FEWEST_STEPS:
        return None
    start, scales = motion.state.values[:FEWEST_STEPS], reference.scales(motion.state)
    usual = reference.usual["state"]
    # A hand that was left closed really starts so, and may open in one step.
    moves = motion.state.steps[: FEWEST_STEPS - 1] / scales * ~(usual.is_rate | usual.is_gripper)
    sizes = moves.max(axis=1)
    last = int(sizes[:_MOST_STALE_STEPS].argmax())
    if sizes[last] <= max(_STALE_SHARE, _STALE_RATIO * sizes[last + 1 :].max()):
        return None
    if not (position := reference.position(motion.episode)):
        return None
    before = reference.nearby[position - 1]
    gaps = reference.schema.state.difference(start[: last + 1], before.observations["state"][-1].ravel())
    if not (np.abs(gaps) / scales).max() <= _SAME_POSE * sizes[last]:
        return None
    message = f"the state is still the last one of {episode_name(before.id)}, and then leaps to the true pose"
    names = motion.state.named(moves[last] > sizes[last] / 2)
    pattern = "the first state is the last one of the episode before"
    return Finding("stale_start", message, motion.id, 0, last, names, column="state", pattern=pattern)


def idleness(motion: Motion, reference: Reference, first_step: int) -> Iterator[Finding]:
    """A robot that waits from `first_step` on: no column of the action, the state or another sensor moves."""
    fewest, steps = reference.in_steps(_IDLE_SECONDS, _IDLE_STEPS), len(motion) - first_step
    if steps < FEWEST_STEPS or reference.usual["action"].is_class.all():  # a button that is held may do anything
        return
    start, own_range = motion.action.values[first_step:][:fewest], reference.usual["action"].range
    if (np.abs(start - start[0]) > _most_noise(own_range, motion.action)).any():  # the usual case, at little cost
        return
    wait, is_driven = steps, False
    for joints, own_range, is_rate in _signs_of_motion(motion, reference):
        values = joints.values[first_step:]
        tolerance = np.maximum(_IDLE_SHARE * own_range, _noise(values[:fewest], own_range, joints))
        wait = min(wait, _first_move(values, tolerance))
        is_driven |= bool((np.abs(np.median(values[:fewest], axis=0)) > tolerance)[is_rate].any())
        if wait < min(fewest, steps):
            return
    if wait == steps:
        message = f"the {motion.pose.column} never changes"
        yield Finding(
            "idle_episode", message, motion.id, 0, len(motion) - 1, column=motion.pose.column, pattern=message
        )
    # Any slow motion takes a small share of the episode to get that far.
    elif not is_driven and wait >= 5 * _IDLE_SHARE * steps:
        idle, pattern = first_step + wait, "nothing moves for the first"
        message = f"{pattern} {idle} steps" + (f" ({idle / reference.fps:.1f} s)" if reference.fps else "")
        yield Finding(
            "idle_start", message, motion.id, 0, idle - 1, column="action", amount=idle, unit="steps", pattern=pattern
        )


def _signs_of_motion(motion: Motion, reference: Reference) -> Iterator[tuple[Joints, np.ndarray, np.ndarray]]:
    """Each set of columns, their own ranges, and which of them drive the robot for as long as they are not zero."""
    episode, schema = motion.episode, reference.schema
    usual = reference.usual["action"]
    # With no sensor to show that the robot stands, a steady command of unknown kind may be a speed.
    may_be_rate = ((_share_at_zero(motion.action) >= _OFTEN) | (not episode.observations)) & (motion.action.ranges > 0)
    yield motion.action, usual.range, (usual.is_rate | (usual.is_unknown & may_be_rate)) & ~usual.is_gripper
    if motion.state:
        yield motion.state, reference.usual["state"].range, np.zeros(len(schema.state), bool)
    commands = {name: values for name, values in episode.labels.items() if "action" in name.lower()}
    for name, values in {**episode.observations, **commands}.items():
        if name not in clock_names(episode) and not (name == "state" and motion.state) and values.size:
            joints = Joints.of(name, Quantities(()), values)
            yield joints, joints.ranges, (_share_at_zero(joints) >= _OFTEN) & (name in commands)


def _share_at_zero(joints: Joints) -> np.ndarray:
    sizes = np.abs(joints.values)
    return (sizes <= _NEARLY_ZERO * sizes.max(axis=0)).mean(axis=0)


def _noise(start: np.ndarray, own_range: np.ndarray, joints: Joints) -> np.ndarray:
    """How far each column strays while it rests, by the steps at its `start`."""
    noise = _NOISE_BAND * np.median(np.abs(np.diff(start, 2, axis=0)), axis=0)
    if joints.column == "action":  # a sensor may be all noise, but a command that jitters widely is a command
        noise *= noise <= _most_noise(own_range, joints)
    # An encoder at rest flickers by one tick, and comes straight back.
    ticks = np.where(joints.steps > 0, joints.steps, np.inf).min(axis=0)
    flickers = ((joints.values[2:] == joints.values[:-2]) & (joints.steps[1:] > 0)).any(axis=0)
    return np.maximum(noise, np.where(flickers & (ticks <= _TICK * joints.usual_range), 2.5 * ticks, 0))


def _most_noise(own_range: np.ndarray, action: Joints) -> np.ndarray:
    return np.maximum(_MOST_NOISE * own_range, _MOST_NOISE_BESIDE_OTHERS * action.usual_range)


def _first_move(values: np.ndarray, tolerance: np.ndarray) -> int:
    """The step at which a column sets out to leave its tolerance, or the number of steps if none does."""
    distances = np.abs(values - values[0])
    has_left = distances > tolerance
    onset = len(values)
    for column in np.flatnonzero(has_left.any(axis=0)).tolist():
        before = distances[: has_left[:, column].argmax(), column]
        at_rest = 1.5 * before[: len(before) // 2 + 1].max()
        onset = min(onset, int(np.flatnonzero(before <= at_rest)[-1]) + 1)
    return onset


class ConstantJoints:
    """Joints that hold one value through an episode. Whether that is odd depends on the other episodes.

    Attributes:
        patterns: Those of its findings that the recording as a whole has.
    """

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        followers = ((joint, q.follower) for joint, q in enumerate(reference.schema.action) if q.kind == "target")
        targets = {joint: column for joint, column in followers if column is not None}
        self._partners = {"action": targets, "state": {column: joint for joint, column in targets.items()}}
        self._is_unused = {
            column: (usual.ranges == 0).sum(axis=0) > len(usual.ranges) / 2 for column, usual in reference.usual.items()
        }
        self.patterns = {("constant_joint", _constant(column)) for column in reference.usual}

    def findings(self, motion: Motion) -> Iterator[Finding]:
        if len(motion) < FEWEST_STEPS:
            return
        for joints in motion.columns:
            is_constant, is_unused = joints.ranges == 0, self._is_unused[joints.column]
            finding = partial(Finding, "constant_joint", episode=motion.id, column=joints.column)
            if unused := joints.named(is_constant & is_unused):
                pattern = _constant(joints.column)
                yield finding(f"{pattern}: {listed(unused)}", joints=unused, pattern=pattern)
            odd = [j for j in np.flatnonzero(is_constant & ~is_unused).tolist() if self._should_move(motion, joints, j)]
            if names := tuple(joints.names[joint] for joint in odd):
                message = f"{_constant(joints.column)}, unlike in other episodes: {listed(names)}"
                yield finding(message, joints=names)

    def _should_move(self, motion: Motion, joints: Joints, joint: int) -> bool:
        """Whether its command or its position moved. Without one, whether it moves far in nearly all other episodes."""
        if (partner := self._partners[joints.column].get(joint)) is not None:
            other = motion.pose if joints is motion.action else motion.action
            usual = self._reference.usual[other.column]
            scale = usual.range[partner] if usual.is_gripper[partner] else usual.scales(other)[partner]
            return bool(other.ranges[partner] > _IN_USE * scale)
        ranges = self._reference.usual[joints.column].ranges[:, joint]
        is_rare = np.sum(ranges == 0) <= max(1, _SELDOM * len(ranges))
        return bool(ranges.any() and is_rare and np.quantile(ranges[ranges > 0], 0.25) > _IN_USE * ranges.max())


def _constant(column: str) -> str:
    return f"the {column} is constant"
