"""An episode's joints, one at a time, for plots."""

from typing import NamedTuple

import numpy as np

from ..episodes import Dataset, Episode


class JointTrace(NamedTuple):
    """One plot: a joint's action and its state, where it has them."""

    name: str
    lines: dict[str, np.ndarray]  # the state first, so that the action is drawn over it
    limits: tuple[float, float]  # of the axis
    state_name: str | None


class JointPlots:
    """A recording's plots: the action's joints in order, each with its position, then the rest of the state."""

    def __init__(self, dataset: Dataset) -> None:
        self._action, self._state = dataset.schema.action, dataset.schema.state
        state = dataset[0].observations.get("state")
        self._has_state = state is not None and state.ndim <= 2 and state.size > 0
        self._action_ranges = _ranges(dataset, "action")
        self._state_ranges = _ranges(dataset, "state") if self._has_state else np.zeros(0)
        self._partners = [joint.follower if joint.kind in ("target", None) else None for joint in self._action]

    def of(self, episode: Episode) -> list[JointTrace]:
        action = episode.actions.reshape(len(episode), -1).astype(float)
        state = np.zeros((len(episode), 0))
        if self._has_state:
            state = episode.observations["state"].reshape(len(episode), -1).astype(float)
        traces = []
        for joint, column in enumerate(self._partners):
            lines, span, state_name = {"action": action[:, joint]}, self._action_ranges[joint], None
            if column is not None:
                lines = {"state": state[:, column], **lines}
                span, state_name = max(span, self._state_ranges[column]), self._state[column].name
            traces.append(JointTrace(self._action[joint].name, lines, _limits([*lines.values()], span), state_name))
        for column in range(state.shape[1]):
            if column not in self._partners:
                name, limits = self._state[column].name, _limits([state[:, column]], self._state_ranges[column])
                traces.append(JointTrace(name, {"state": state[:, column]}, limits, name))
        return traces


def _ranges(dataset: Dataset, vector: str) -> np.ndarray:
    return np.ptp(np.array(dataset.bounds(vector), float), axis=0)


def _limits(lines: list[np.ndarray], range_in_recording: float) -> tuple[float, float]:
    """Never narrower than the joint's range in the recording, or the jitter of a joint at rest would fill the plot."""
    low, high = min(line.min() for line in lines), max(line.max() for line in lines)
    middle = (low + high) / 2
    span = max(high - low, range_in_recording) or max(1, abs(middle))
    return float(middle - span / 2), float(middle + span / 2)
