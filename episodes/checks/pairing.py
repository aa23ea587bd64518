"""How the action relates to the state, where both have as many joints."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ...support.errors import listed
from .findings import Finding
from .motion import FEWEST_STEPS, Motion

_MOST_JOINTS = 0.75  # not all, since a robot profile may scale the grippers apart

# A joint that follows its command, but moves so many times more or less, is in other units. Within one episode,
# friction or a grasped object can explain much more than over a whole recording.
_FOLLOWS, _IN_A_RECORDING, _IN_AN_EPISODE = 0.6, 1.8, 8
_SAME_REACH = 1.25  # a gripper that closes on an object moves less than it is told to, but opens as far
_UNRELATED = 20  # an action this much wider than the state is out of scale whether it follows or not


def action_equals_state(motion: Motion) -> Iterator[Finding]:
    if state := motion.paired_state:
        moves = motion.action.ranges > 0
        is_equal = np.abs(motion.action.values - state.values).max(axis=0) <= 1e-5 * motion.action.ranges
        if moves.any() and is_equal[moves].mean() >= _MOST_JOINTS:
            message = "the action equals the state of the same step, so a policy that stands still scores perfectly"
            yield Finding("action_equals_state", message, motion.id)


class Scales:
    """Joints whose action and state are in different units, throughout or in a few episodes."""

    def __init__(self, joints: Sequence[str]) -> None:
        self._joints = joints
        self._episodes = 0
        self._steps = 0
        self._origin: np.ndarray | None = None  # sums about a point near the data lose no precision
        self._sums = np.zeros((5, len(joints)))
        self._reach = np.zeros((2, len(joints)))
        self._odd: dict[int, dict[str, float]] = defaultdict(dict)  # ratios by joint and episode

    def add(self, motion: Motion) -> None:
        if not (state := motion.paired_state) or len(motion) < FEWEST_STEPS:
            return
        pair = np.stack([motion.action.values, state.values])
        self._origin = pair[:, :1] if self._origin is None else self._origin
        self._episodes, self._steps = self._episodes + 1, self._steps + len(motion)
        self._sums += _sums(*(pair - self._origin))
        reach = np.abs(pair).max(axis=1)
        self._reach = np.maximum(self._reach, reach)
        takes_part = np.any([column.ranges > column.usual_range / 4 for column in motion.columns], axis=0)
        for joint, ratio in _out_of_scale(_sums(*(pair - pair[:, :1])) / len(motion), reach, _IN_AN_EPISODE).items():
            if takes_part[joint]:
                self._odd[joint][motion.id] = ratio

    def findings(self) -> Iterator[Finding]:
        ratios: dict[str | None, dict[int, float]] = defaultdict(dict)
        ratios[None] = _out_of_scale(self._sums / max(1, self._steps), self._reach, _IN_A_RECORDING)
        for joint, by_episode in sorted(self._odd.items()):
            if len(by_episode) <= self._episodes / 2:
                ratios[None].pop(joint, None)
                for episode, ratio in by_episode.items():
                    ratios[episode][joint] = ratio
        for place, by_joint in ratios.items():
            if by_joint:
                joints = listed(f"{self._joints[joint]} ({ratio:.3g}x)" for joint, ratio in by_joint.items())
                yield Finding("scale_mismatch", f"the action's scale is not the state's: {joints}", place)


def _sums(action: np.ndarray, state: np.ndarray) -> np.ndarray:
    return np.array([values.sum(axis=0) for values in (action, state, action**2, state**2, action * state)])


def _out_of_scale(means: np.ndarray, reach: np.ndarray, factor: float) -> dict[int, float]:
    """By joint, the ratio of the action's deviation to the state's, where it is beyond `factor` either way."""
    action, state, action_squared, state_squared, product = means
    spreads = np.sqrt(np.maximum([action_squared - action**2, state_squared - state**2], 0))
    moving = np.flatnonzero((spreads > 1e-3 * spreads.max(axis=1, keepdims=True)).all(axis=0))
    if not moving.size:
        return {}
    ratios = spreads[0, moving] / spreads[1, moving]
    follows = (product - action * state)[moving] > _FOLLOWS * spreads[:, moving].prod(axis=0)
    is_out = (follows | (np.median(ratios) > _UNRELATED)) & (np.maximum(ratios, 1 / ratios) > factor)
    is_out &= (reach.max(axis=0) > _SAME_REACH * reach.min(axis=0))[moving]
    return dict(zip(moving[is_out].tolist(), ratios[is_out].tolist(), strict=True))
