"""Joints that jump, wait, hold one value, or start where the episode before left them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from ...actions.quantities import Positions
from ...support.errors import listed
from ...support.terminal import figure
from ..schema.numbers import DatasetSchema
from .findings import Finding, episode_name, in_episodes
from .motion import FEWEST_STEPS, Joints, Motion

# A jump is a step that covers this share of the joint's range, and is so many times larger than the steps around it.
_JUMP_SHARE, _JUMP_RATIO, _AROUND = 0.25, 10, 6
_MOST_LEVELS_OF_A_SWITCH = 5
# Less is enough where the state before it is also the last one of the episode before.
_STALE_SHARE, _STALE_RATIO, _MOST_STALE_STEPS, _SAME_POSE = 0.05, 4, 3, 0.1
_IDLE_DISTANCE, _IDLE_SECONDS, _IDLE_STEPS = 0.01, 1, 25


def jumps(motion: Motion, schema: DatasetSchema, first_step: int) -> Iterator[Finding]:
    """Jumps after `first_step`."""
    for joints in motion.columns if len(motion) >= FEWEST_STEPS else ():
        sizes = np.abs(np.diff(joints.values, axis=0))
        is_jump = _are_jumps(joints, sizes, schema)
        is_jump[:first_step] = False
        steps = np.flatnonzero(is_jump.any(axis=1))
        # A jump and its way back are one event.
        for event in np.split(steps, np.flatnonzero(np.diff(steps) > _AROUND) + 1) if len(steps) else ():
            first, last = int(event[0]), int(event[-1])
            found = is_jump[first : last + 1]
            size, names = float(sizes[first : last + 1][found].max()), joints.named(found.any(axis=0))
            place, pattern = (motion.id, first + 1, last + 1), f"the {joints.column} jumps in one step, by"
            wraps = ", as an angle that wraps around" * any(abs(size / turn - 1) < 0.02 for turn in (2 * np.pi, 360))
            message = f"the {joints.column} jumps by {figure(size, 3)} in one step{wraps}: {listed(names)}"
            yield Finding("jump", message, *place, names, column=joints.column, amount=size, pattern=pattern)


def _are_jumps(joints: Joints, sizes: np.ndarray, schema: DatasetSchema) -> np.ndarray:
    columns = getattr(schema, joints.column)
    may_jump = columns.of_kind("move", "velocity", "force", "class") | columns.grippers
    # A column of unknown kind may be a speed or a decision: it must leap far, and not rest at zero.
    may_jump |= columns.of_kind(None) & (np.median(np.abs(joints.values), axis=0) < 1e-3 * joints.ranges)
    shares = np.where(columns.of_kind(None), 3 * _JUMP_SHARE, _JUMP_SHARE)
    is_jump = (sizes > shares * joints.scales) & ~may_jump
    for joint in np.flatnonzero(is_jump.any(axis=0)).tolist():
        steps = np.flatnonzero(is_jump[:, joint])
        if len(np.unique(joints.values[:, joint])) <= _MOST_LEVELS_OF_A_SWITCH:
            is_jump[:, joint] = False
            continue
        # The largest of a window is the jump itself, and the next may be its way back.
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(sizes[:, joint], _AROUND), 2 * _AROUND + 1)
        usual = np.maximum(np.sort(windows[steps], axis=1)[:, -3], np.quantile(sizes[:, joint], 0.75))
        is_jump[steps, joint] = sizes[steps, joint] > _JUMP_RATIO * usual
    return is_jump


def stale_start(motion: Motion, before: Motion | None) -> Finding | None:
    """First states that are the last one of `before`, and are followed by a leap to the true pose."""
    if not (motion.state and before and before.state) or len(motion) < FEWEST_STEPS:
        return None
    start, scales = motion.state.values[:FEWEST_STEPS], motion.state.scales
    moves = np.abs(np.diff(start, axis=0)) / scales
    sizes = moves.max(axis=1)
    last = int(sizes[:_MOST_STALE_STEPS].argmax())
    is_leap = sizes[last] > max(_STALE_SHARE, _STALE_RATIO * sizes[last + 1 :].max())
    if not is_leap or (np.abs(start[: last + 1] - before.state.values[-1]) / scales).max() > _SAME_POSE * sizes[last]:
        return None
    message = f"the state is still the last one of {episode_name(before.id)}, and then leaps to the true pose"
    names = motion.state.named(moves[last] > sizes[last] / 2)
    pattern = "the first state is the last one of the episode before"
    return Finding("stale_start", message, motion.id, 0, last, names, column="state", pattern=pattern)


def idle_start(motion: Motion, fps: float | None, first_step: int) -> Iterator[Finding]:
    """A robot that waits at `first_step`."""
    if len(motion) < FEWEST_STEPS or not (motion.state or motion.is_continuous):
        return
    has_moved = motion.pose.distance_from_start(slice(first_step, None)) > _IDLE_DISTANCE
    idle = first_step + int(has_moved.argmax())
    if not has_moved.any():
        message = f"the {motion.pose.column} never changes"
        yield Finding("idle_episode", message, motion.id, 0, len(motion) - 1, pattern=message)
    # Any slow motion takes a small share of the episode to get that far.
    elif idle >= max(_IDLE_SECONDS * fps if fps else _IDLE_STEPS, FEWEST_STEPS, 5 * _IDLE_DISTANCE * len(motion)):
        pattern, seconds = "nothing moves for the first", f" ({idle / fps:.1f} s)" if fps else ""
        message = f"{pattern} {idle} steps{seconds}"
        yield Finding("idle_start", message, motion.id, 0, idle - 1, amount=idle, unit="steps", pattern=pattern)


_RESTING = 0.25  # of a joint's widest motion in any episode
_RARE = 0.1  # of the episodes


class ConstantJoints:
    """Collects how far each joint moves in each episode."""

    def __init__(self, positions: Positions) -> None:
        targets = {joint: column for joint, column in enumerate(positions) if column is not None}
        self._partners = {"action": targets, "state": {column: joint for joint, column in targets.items()}}
        self._ids: list[str] = []
        self._names: dict[str, Sequence[str]] = {}
        self._ranges: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, motion: Motion) -> None:
        if len(motion) >= FEWEST_STEPS and motion.pose.ranges.any():
            self._ids.append(motion.id)
            for joints in motion.columns:
                self._names[joints.column] = joints.names
                self._ranges[joints.column].append(joints.ranges)

    def findings(self) -> Iterator[Finding]:
        ranges = {column: np.array(rows) for column, rows in self._ranges.items()}
        for column, names in self._names.items():
            is_constant = ranges[column] == 0
            counts = is_constant.sum(axis=0)
            is_usual = counts > len(self._ids) / 2
            if is_usual.any():
                joints = tuple(compress(names, is_usual))
                fewest = int(counts[is_usual].min())
                where = in_episodes(fewest, len(self._ids)) if fewest == counts.max() else "in most episodes"
                cases = tuple(self._cases(column, is_constant & is_usual, ""))
                message = f"the {column} is constant {where}: {listed(joints)}"
                yield Finding("constant_joint", message, joints=joints, column=column, cases=cases)
            is_odd = is_constant & ~is_usual
            for joint in np.flatnonzero(is_odd.any(axis=0)).tolist():
                is_odd[:, joint] &= self._should_move(ranges, column, joint)
            yield from self._cases(column, is_odd, ", unlike in other episodes")

    def _should_move(self, ranges: dict[str, np.ndarray], column: str, joint: int) -> np.ndarray:
        """By episode: its command or its position moved. Without one, it moves far in nearly all other episodes."""
        if joint in self._partners[column]:
            partner = ranges["state" if column == "action" else "action"][:, self._partners[column][joint]]
            return partner > _RESTING * partner.max()
        own = ranges[column][:, joint]
        is_rare = np.sum(own == 0) <= max(1, _RARE * len(own))
        return np.full(len(own), is_rare and np.quantile(own[own > 0], 0.25) > _RESTING * own.max())

    def _cases(self, column: str, is_found: np.ndarray, remark: str) -> Iterator[Finding]:
        for episode in np.flatnonzero(is_found.any(axis=1)).tolist():
            joints = tuple(compress(self._names[column], is_found[episode].tolist()))
            message = f"the {column} is constant{remark}: {listed(joints)}"
            yield Finding("constant_joint", message, self._ids[episode], joints=joints, column=column)
