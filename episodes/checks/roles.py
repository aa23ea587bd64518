"""Which columns are no positions, so that the checks for positions leave them alone."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from ...actions.positions import GRIPPER, Positions, correlation
from ..dataset import Dataset
from .motion import FEWEST_STEPS, Joints, Motion

RATE = re.compile(
    r"vel(?![a-z])|velocit|speed|accel|effort|torque|force|wrench|gyro|delta|(?<![a-z])(dq|qd|qacc|v[xyz])(?![a-z])",
    re.IGNORECASE,
)
_EPISODES, _STEPS, _MOST_COLUMNS = 16, 1000, 512  # what is looked at
_FOLLOWS, _FOLLOWS_IN_FEW = 0.5, 0.9  # correlations
_OFTEN_ZERO = 0.2  # of the steps
_NEARLY_ZERO, _LEAP = 0.01, 0.05  # of the range
_LEAP_RATIO, _FEWEST_LEAPING = 10, 5
_MOST_LEVELS_OF_A_SWITCH, _AT_AN_END, _MOSTLY = 5, 0.25, 0.75


def opens_and_closes(joints: Joints, joint: int, last_of_arms: Collection[str]) -> bool:
    """Whether a joint is a gripper or a switch: by its name, its few values, or its place and where it rests."""
    name, values = joints.names[joint], joints.values[:, joint]
    if GRIPPER.search(name) or len(np.unique(values)) <= _MOST_LEVELS_OF_A_SWITCH:
        return True
    from_an_end = np.minimum(values - values.min(), values.max() - values)
    return name in last_of_arms and bool(np.mean(from_an_end < _AT_AN_END * joints.ranges[joint]) > _MOSTLY)


def loose_positions(dataset: Dataset) -> Positions:
    """Each action column's position, also on another scale or with the other sign.

    In a wide state some column follows an action by chance, so such a pair must also have its name or its place.
    """
    strict, loose = dataset.position_columns(), dataset.position_columns(same_units=False)
    offsets = {0, *(column - joint for joint, column in enumerate(strict) if column is not None)}
    actions, states = dataset.action_names, dataset.state_names

    def is_plausible(joint: int, column: int | None) -> bool:
        if column is None or column in strict:
            return False
        return column - joint in offsets or actions[joint] == states[column]

    pairs = enumerate(zip(strict, loose, strict=True))
    return tuple(column if sure is None and is_plausible(joint, column) else sure for joint, (sure, column) in pairs)


class Roles:
    """What a sample of the episodes tells about the columns.

    Attributes:
        positions: `Dataset.position_columns()`. `loose_positions` also pairs other scales and signs.
        is_rate: For "action" and "state", whether each column is a velocity, a force, a move or the like.
        last_of_arms: Where joints have no names, those in the usual place of a gripper.
        follows_moves: For an action of moves, each column's correlation with the change of its state column.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.positions, self.loose_positions = dataset.position_columns(), loose_positions(dataset)
        self.is_rate = {
            column: np.array([bool(RATE.search(name)) for name in names], bool)
            for column, names in (("action", dataset.action_names), ("state", dataset.state_names))
        }
        width = len(self.positions)
        lasts = [width - 1] if width % 2 else [width - 1, width // 2 - 1]
        self.last_of_arms = {f"action_{joint}" for joint in lasts} | {f"state_{self.positions[j]}" for j in lasts}
        long_enough = np.flatnonzero(dataset.lengths >= FEWEST_STEPS)
        chosen = long_enough[:: max(1, len(long_enough) // _EPISODES)][:_EPISODES].tolist()
        self.follows_moves = np.zeros(len(dataset.action_names))
        if sample := [Motion.of(dataset, dataset[position]) for position in chosen]:
            self._find_rates(sample)
            self._follow_moves(sample)

    def _follow_moves(self, sample: Sequence[Motion]) -> None:
        width = min(len(sample[0].action.names), len(sample[0].pose.names), _MOST_COLUMNS)
        actions = np.concatenate([motion.action.values[:-1, :width] for motion in sample])
        changes = np.concatenate([np.diff(motion.pose.values[:, :width], axis=0) for motion in sample])
        follows = correlation(actions, changes).diagonal()
        if sample[0].state and (follows > _FOLLOWS).mean() >= 0.5 and self.is_rate["action"][:width].mean() >= 0.5:
            self.follows_moves[:width] = follows

    def _find_rates(self, sample: Sequence[Motion]) -> None:
        states = [motion.pose.values[:_STEPS] for motion in sample]
        pairs = [(joint, column) for joint, column in enumerate(self.positions) if column is not None]
        for number, column in enumerate(joints.column for joints in sample[0].columns):
            episodes = [motion.columns[number] for motion in sample]
            values = [joints.values[:_STEPS] for joints in episodes]
            is_rate = np.zeros_like(self.is_rate[column])
            if sample[0].state and max(states[0].shape[1], len(is_rate)) <= _MOST_COLUMNS:
                is_rate = _tells_a_change(values, states)
            is_rate |= _rests_at_zero(values, is_among_rates=bool(is_rate.any())) | _often_leaps(episodes)
            is_rate[[pair[number] for pair in pairs]] = False
            self.is_rate[column] |= is_rate


def _rests_at_zero(episodes: Sequence[np.ndarray], is_among_rates: bool) -> np.ndarray:
    """A commanded velocity is often exactly zero. Beside other velocities, nearly zero is enough."""
    tolerance = _NEARLY_ZERO if is_among_rates else 0
    shares = [(np.abs(values) <= tolerance * np.ptp(values, axis=0)).mean(axis=0) for values in episodes]
    return np.median(shares, axis=0) >= _OFTEN_ZERO


def _often_leaps(episodes: Sequence[Joints]) -> np.ndarray:
    """A column that leaps in most episodes does so by its nature, as an agent's decision or a kicked ball does."""
    leaps = 0
    for joints in episodes:
        sizes = np.abs(np.diff(joints.values, axis=0))
        leaps += sizes.max(axis=0) > np.maximum(_LEAP * joints.scales, _LEAP_RATIO * np.median(sizes, axis=0))
    return np.asarray(leaps) >= max(_FEWEST_LEAPING, len(episodes) / 2)


def _tells_a_change(episodes: Sequence[np.ndarray], states: Sequence[np.ndarray]) -> np.ndarray:
    """Whether each column follows the change of some state column."""
    by_episode = []
    for values, state in zip(episodes, states, strict=True):
        changes = state[2:] - state[:-2]
        by_episode.append(correlation(values[1:-1], changes.clip(*np.quantile(changes, [0.02, 0.98], axis=0))))
    # Joints that swing at one pace follow each other's change by chance, but not in most episodes.
    follows = np.quantile(by_episode, 0.25, axis=0).max(axis=1)
    return follows > (_FOLLOWS if len(episodes) > 4 else _FOLLOWS_IN_FEW)
