"""An episode's joints, one at a time, for plots."""

from typing import NamedTuple

import numpy as np

from ..episodes import Dataset, Episode
from ..episodes.checks.motion import Motion


class JointTrace(NamedTuple):
    name: str
    action: np.ndarray | None
    state: np.ndarray | None
    limits: tuple[float, float]  # of a plot's axis


def joint_traces(dataset: Dataset, episode: Episode) -> list[JointTrace]:
    """The action's joints in order, each with its state where it has one, then the rest of the state."""
    motion = Motion.of(dataset, episode)
    lines: list[dict[str, np.ndarray]] = []
    names, least_spans = [], []
    for column in motion.columns:
        # A resting joint's jitter must not fill its plot. Yet joints may differ in units, so its own range is the cap.
        low, high = dataset.bounds(column.name)
        spans = np.minimum(high.astype(float) - low, column.usual_range / 2)
        partners = _partners(dataset) if column.name == "state" else {}
        for joint, values in enumerate(column.values.T):
            if joint in partners:
                lines[partners[joint]][column.name] = values
            else:
                lines.append({column.name: values})
                names.append(column.joints[joint])
                least_spans.append(spans[joint])
    return [
        JointTrace(name, line.get("action"), line.get("state"), _limits(np.array([*line.values()]), span))
        for name, line, span in zip(names, lines, least_spans, strict=True)
    ]


def _partners(dataset: Dataset) -> dict[int, int]:
    """For joints of the state, the action's joint that is their target: by position if ranges agree, else by name."""
    action, state = (np.array(dataset.bounds(column), float) for column in ("action", "state"))
    if action.shape == state.shape:
        overlap = np.minimum(action[1], state[1]) - np.maximum(action[0], state[0])
        extent = np.maximum(action[1], state[1]) - np.minimum(action[0], state[0])
        if np.mean(overlap >= extent / 2) > 0.5:
            return {joint: joint for joint in range(len(extent))}
    positions = {name: joint for joint, name in enumerate(dataset.action_names)}
    return {joint: positions[name] for joint, name in enumerate(dataset.state_names) if name in positions}


def _limits(values: np.ndarray, least_span: float) -> tuple[float, float]:
    middle, span = (values.max() + values.min()) / 2, max(np.ptp(values), least_span)
    span = span or max(1, abs(middle))
    return float(middle - span / 2), float(middle + span / 2)
