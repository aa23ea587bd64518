"""An episode's joints, one at a time, for plots."""

from typing import NamedTuple

import numpy as np

from ..actions.quantities import Quantities
from ..episodes import Dataset, Episode
from ..episodes.checks import Finding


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

    def actions(self, episode: Episode, anchor: int = 0) -> np.ndarray:
        """The actions as they are plotted: as recorded at step `anchor`, and from there on without wrapping."""
        return _unwrapped(self._action, episode.actions, anchor)

    def of(self, episode: Episode, anchor: int = 0) -> list[JointTrace]:
        action, state = self.actions(episode, anchor), np.zeros((len(episode), 0))
        if self._has_state:
            state = _unwrapped(self._state, episode.observations["state"], anchor)
            pairs = {joint: column for joint, column in enumerate(self._action.positions) if column is not None}
            paired, columns, positions = list(pairs), list(pairs.values()), action.copy()
            positions[:, paired] = state[:, columns]
            state[:, columns] = self._action.nearest(positions, action)[:, paired]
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


def column_trace(episode: Episode, finding: Finding) -> JointTrace | None:
    """The column that a finding is about, if that is neither the action nor the state."""
    name = finding.column
    columns = {"reward": episode.rewards, **episode.labels, **episode.observations}
    if name is None or name == "state" or (stored := columns.get(name)) is None or stored.dtype.kind not in "biuf":
        return None
    values = stored.reshape(len(episode), -1).astype(float)
    is_broken = ~np.isfinite(values)
    shown = int(is_broken.any(axis=0).argmax() if is_broken.any() else np.ptp(values, axis=0).argmax())
    line = np.where(is_broken[:, shown], np.nan, values[:, shown])
    name = name if values.shape[1] == 1 else f"{name}[{shown}]"
    if finding.kind == "clock" and len(line) > 1:  # a gap or a drift is too small to see in the time itself
        name, line = f"{name} since the step before", np.diff(line, prepend=2 * line[0] - line[1])
    known = line[np.isfinite(line)]
    return JointTrace(name, {"value": line}, _limits([known if len(known) else np.zeros(1)], 0), None)


def _ranges(dataset: Dataset, vector: str) -> np.ndarray:
    """Zero for an angle that wraps, whose bounds say nothing of how far it moves."""
    return np.where(getattr(dataset.schema, vector).turning, 0, np.ptp(np.array(dataset.bounds(vector), float), axis=0))


def _unwrapped(quantities: Quantities, stored: np.ndarray, anchor: int) -> np.ndarray:
    values = stored.reshape(len(stored), -1).astype(float)
    return np.concatenate([quantities.continuous(values[anchor::-1])[:0:-1], quantities.continuous(values[anchor:])])


def _limits(lines: list[np.ndarray], range_in_recording: float) -> tuple[float, float]:
    """Never narrower than the joint's range in the recording, or the jitter of a joint at rest would fill the plot."""
    low, high = min(line.min() for line in lines), max(line.max() for line in lines)
    middle = (low + high) / 2
    span = max(high - low, range_in_recording) or max(1, abs(middle))
    return float(middle - span / 2), float(middle + span / 2)
