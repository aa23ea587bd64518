"""Joints that jump, wait, or start where the episode before left them."""

from collections.abc import Iterator

import numpy as np

from ...support.errors import listed
from ...support.terminal import figure
from .findings import Finding, episode_name
from .motion import FEWEST_STEPS, Joints, Motion
from .roles import Roles, opens_and_closes

# A jump is a step that covers this share of the joint's range, and is so many times larger than the steps around it.
_JUMP_SHARE, _JUMP_RATIO, _AROUND = 0.25, 10, 6
# Less is enough where the state before it is also the last one of the episode before.
_STALE_SHARE, _STALE_RATIO, _MOST_STALE_STEPS, _SAME_POSE = 0.05, 4, 3, 0.1
_IDLE_DISTANCE, _IDLE_SECONDS, _IDLE_STEPS = 0.01, 1, 25


def jumps(motion: Motion, roles: Roles, first_step: int) -> Iterator[Finding]:
    """Jumps after `first_step`."""
    for joints in motion.columns if len(motion) >= FEWEST_STEPS else ():
        sizes = np.abs(np.diff(joints.values, axis=0))
        is_jump = _are_jumps(joints, sizes, roles)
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


def _are_jumps(joints: Joints, sizes: np.ndarray, roles: Roles) -> np.ndarray:
    is_jump = (sizes > _JUMP_SHARE * joints.scales) & ~roles.is_rate[joints.column]
    for joint in np.flatnonzero(is_jump.any(axis=0)).tolist():
        steps = np.flatnonzero(is_jump[:, joint])
        if opens_and_closes(joints, joint, roles.last_of_arms):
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
