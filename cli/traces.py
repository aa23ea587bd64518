"""An episode's joints, one at a time, for plots."""

from typing import NamedTuple

import numpy as np

from ..episodes import Dataset, Episode
from ..episodes.checks.motion import Motion
from ..episodes.checks.roles import loose_positions


class JointTrace(NamedTuple):
    """One plot: a joint's action and its state, where it has them."""

    name: str
    action: np.ndarray | None
    state: np.ndarray | None
    limits: tuple[float, float]  # of the axis
    state_name: str | None

    @property
    def lines(self) -> dict[str, np.ndarray]:
        """The state first, so that the action is drawn over it."""
        return {name: line for name, line in (("state", self.state), ("action", self.action)) if line is not None}


class JointPlots:
    """A recording's plots: the action's joints in order, each with its position, then the rest of the state."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._positions = loose_positions(dataset)
        columns = ["action", "state"] if Motion.of(dataset, dataset[0]).state else ["action"]
        self._spans = {column: np.ptp(np.array(dataset.bounds(column), float), axis=0) for column in columns}

    def of(self, episode: Episode) -> list[JointTrace]:
        motion = Motion.of(self._dataset, episode)
        unpaired = [c for c in range(len(motion.state.names)) if c not in self._positions] if motion.state else []
        traces = []
        for joint, column in [*enumerate(self._positions), *((None, column) for column in unpaired)]:
            parts = {"action": joint, "state": column}
            shown = {
                joints.column: (joints, at) for joints in motion.columns if (at := parts[joints.column]) is not None
            }
            lines = {name: joints.values[:, at] for name, (joints, at) in shown.items()}
            names = {name: joints.names[at] for name, (joints, at) in shown.items()}
            limits = _limits(np.array([*lines.values()]), max(self._spans[name][at] for name, (_, at) in shown.items()))
            name = names.get("action") or names["state"]
            traces.append(JointTrace(name, lines.get("action"), lines.get("state"), limits, names.get("state")))
        return traces


def _limits(values: np.ndarray, range_in_recording: float) -> tuple[float, float]:
    """Never narrower than the joint's range in the recording, or the jitter of a joint at rest would fill the plot."""
    middle = (values.max() + values.min()) / 2
    span = max(np.ptp(values), range_in_recording) or max(1, abs(middle))
    return float(middle - span / 2), float(middle + span / 2)
