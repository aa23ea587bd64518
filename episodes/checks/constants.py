"""Joints that hold one value through an episode. Whether that is odd depends on the other episodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from ...actions.positions import Positions
from ...support.errors import listed
from .findings import Finding, in_episodes
from .motion import FEWEST_STEPS, Motion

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
