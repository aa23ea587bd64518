"""Which columns are no positions, so that the checks for positions leave them alone."""

import re
from collections.abc import Sequence

import numpy as np

from ...actions.positions import Positions, correlation
from ..dataset import Dataset
from .motion import FEWEST_STEPS, Motion

GRIPPER = re.compile(r"grip|finger|hand|jaw|thumb", re.IGNORECASE)
RATE = re.compile(
    r"vel(?![a-z])|velocit|speed|accel|effort|torque|force|wrench|gyro|delta|(?<![a-z])(dq|qd|qacc|v[xyz])(?![a-z])",
    re.IGNORECASE,
)
_EPISODES, _STEPS, _MOST_COLUMNS = 16, 1000, 512  # what is looked at
_FOLLOWS, _FOLLOWS_IN_FEW = 0.5, 0.9  # correlations
_OFTEN_ZERO = 0.2


class Roles:
    """What a sample of the episodes tells about the columns.

    Attributes:
        positions: `Dataset.position_columns()`. `loose_positions` also pairs other scales and signs.
        is_rate: For "action" and "state", whether each column is a velocity, a force or a move.
        follows_moves: For an action of moves, each column's correlation with the change of its state column.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.positions: Positions = dataset.position_columns()
        self.loose_positions: Positions = dataset.position_columns(same_units=False)
        self.is_rate = {
            column: np.array([bool(RATE.search(name)) for name in names], bool)
            for column, names in (("action", dataset.action_names), ("state", dataset.state_names))
        }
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
        for number, column in enumerate(joints.column for joints in sample[0].columns):
            episodes = [motion.columns[number].values[:_STEPS] for motion in sample]
            # A commanded velocity rests at exactly zero.
            is_rate = np.median([(values == 0).mean(axis=0) for values in episodes], axis=0) >= _OFTEN_ZERO
            if (state := sample[0].state) and max(len(state.names), len(is_rate)) <= _MOST_COLUMNS:
                is_rate |= _tells_a_change(episodes, [motion.pose.values[:_STEPS] for motion in sample])
            paired = [(joint, at) for joint, at in enumerate(self.positions) if at is not None]
            is_rate[[pair[number] for pair in paired]] = False
            self.is_rate[column] |= is_rate


def _tells_a_change(episodes: Sequence[np.ndarray], states: Sequence[np.ndarray]) -> np.ndarray:
    """Whether each column follows the change of some state column."""
    by_episode = []
    for values, state in zip(episodes, states, strict=True):
        changes = state[2:] - state[:-2]
        by_episode.append(correlation(values[1:-1], changes.clip(*np.quantile(changes, [0.02, 0.98], axis=0))))
    # Joints that swing at one pace follow each other's change by chance, but not in most episodes.
    follows = np.quantile(by_episode, 0.25, axis=0).max(axis=1)
    return follows > (_FOLLOWS if len(episodes) > 4 else _FOLLOWS_IN_FEW)
