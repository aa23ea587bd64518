"""Joints that jump, wait or never move."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import compress

import numpy as np

from ...support.errors import listed
from ..dataset import Dataset
from .findings import Finding
from .motion import FEWEST_STEPS, Column, Motion, runs

# A jump is a step that covers this share of the joint's range, and is so many times larger than the steps around it.
_JUMP_SHARE, _JUMP_RATIO, _AROUND = 0.25, 10, 6
_MAY_JUMP = re.compile(r"grip|finger|hand|jaw|thumb|vel\b|velocity|speed", re.IGNORECASE)
_MOST_LEVELS_OF_A_SWITCH = 5

_IDLE_DISTANCE, _IDLE_SECONDS, _IDLE_STEPS = 0.01, 1, 25
_RESTING = 0.25  # of a joint's range


def jumps(motion: Motion) -> Iterator[Finding]:
    for column in motion.columns if len(motion) >= FEWEST_STEPS else ():
        sizes = np.abs(np.diff(column.values, axis=0))
        is_jump = _are_jumps(column, sizes)
        for first, last in runs(is_jump.any(axis=1)):
            found = is_jump[first : last + 1]
            size = sizes[first : last + 1][found].max()
            message = f"the {column.name} jumps by {size:.3g} in one step: {column.named(found.any(axis=0))}"
            yield Finding("jump", message, motion.id, first + 1, last + 1)


def _are_jumps(column: Column, sizes: np.ndarray) -> np.ndarray:
    is_jump = sizes > _JUMP_SHARE * np.maximum(column.ranges, column.usual_range)
    for joint in np.flatnonzero(is_jump.any(axis=0)).tolist():
        steps = np.flatnonzero(is_jump[:, joint])
        if _MAY_JUMP.search(column.joints[joint]) or _is_switch(column.values[:, joint]):
            is_jump[:, joint] = False
            continue
        # The largest of a window is the jump itself, and the next may be its way back.
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(sizes[:, joint], _AROUND), 2 * _AROUND + 1)
        usual = np.maximum(np.sort(windows[steps], axis=1)[:, -3], np.quantile(sizes[:, joint], 0.75))
        is_jump[steps, joint] = sizes[steps, joint] > _JUMP_RATIO * usual
    return is_jump


def _is_switch(values: np.ndarray) -> bool:
    return len(np.unique(values)) <= _MOST_LEVELS_OF_A_SWITCH


def idle_start(motion: Motion, fps: float | None) -> Iterator[Finding]:
    if len(motion) < FEWEST_STEPS or not (motion.state or motion.is_continuous):
        return
    has_moved = motion.pose.distance_from_start() > _IDLE_DISTANCE
    idle = int(has_moved.argmax())
    if not has_moved.any():
        yield Finding("idle_episode", f"the {motion.pose.name} never changes", motion.id, 0, len(motion) - 1)
    # Any slow motion takes a small share of the episode to get that far.
    elif idle >= max(_IDLE_SECONDS * fps if fps else _IDLE_STEPS, FEWEST_STEPS, 5 * _IDLE_DISTANCE * len(motion)):
        seconds = f" ({idle / fps:.1f} s)" if fps else ""
        yield Finding("idle_start", f"nothing moves for the first {idle} steps{seconds}", motion.id, 0, idle - 1)


class ConstantJoints:
    """Joints that hold one value through an episode. Whether that is odd depends on the other episodes."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._episodes = 0
        self._still_in: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._resting: set[tuple[str, str]] = set()  # by episode, joints that were told to stay, and did

    @cached_property
    def _state_ranges(self) -> np.ndarray:
        return np.ptp(self._dataset.bounds("state"), axis=0)

    def add(self, motion: Motion) -> None:
        if len(motion) >= FEWEST_STEPS:
            self._episodes += 1
            for column in motion.columns:
                for joint in np.flatnonzero(column.ranges == 0).tolist():
                    self._still_in[column.name, column.joints[joint]].append(motion.id)
            if state := motion.paired_state:
                rests = (motion.action.ranges == 0) & (state.ranges <= _RESTING * self._state_ranges)
                self._resting.update((motion.id, joint) for joint in compress(motion.action.joints, rests))

    def findings(self) -> Iterator[Finding]:
        usually: dict[tuple[str, int], list[str]] = defaultdict(list)
        rarely: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (column, joint), episodes in self._still_in.items():
            if len(episodes) > self._episodes / 2:
                usually[column, len(episodes)].append(joint)
            else:
                for episode in episodes:
                    if column == "state" or (episode, joint) not in self._resting:
                        rarely[column, episode].append(joint)
        for (column, count), joints in usually.items():
            where = "every episode" if count == self._episodes else f"{count} of {self._episodes} episodes"
            yield Finding("constant_joint", f"the {column} is constant in {where}: {listed(joints)}")
        for (column, episode), joints in rarely.items():
            message = f"the {column} is constant, unlike in other episodes: {listed(joints)}"
            yield Finding("constant_joint", message, episode)
