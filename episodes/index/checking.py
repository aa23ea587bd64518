"""Checking a scan in the same way for every format, and giving its columns their names in the index."""

import numpy as np

from ...actions.layout import ActionLayout, stored_parts
from ..formats.reader import Scan, StepError

ACTION, REWARD = "action", "reward"
OBSERVATION, LABEL, CAMERA, ARRAY = "observation/", "label/", "camera/", "array/"
STATE = f"{OBSERVATION}state"


def checked_columns(scan: Scan) -> dict[str, np.ndarray]:
    """A scan's columns of numbers, in this machine's byte order. What is wrong with it is a ValueError."""
    steps = _checked_length(scan)
    columns = {ACTION: _flat_actions(scan.actions, steps)}
    columns |= {OBSERVATION + name: values for name, values in scan.observations.items()}
    if scan.rewards is not None:
        columns[REWARD] = scan.rewards.reshape(steps)
    if STATE in columns and columns[STATE].ndim == 1 and columns[STATE].dtype.kind == "f":
        columns[STATE] = columns[STATE][:, None]
    for name, values in columns.items():
        is_other_sensor = name.startswith(OBSERVATION) and name != STATE  # such as a lidar, whose rays may hit nothing
        if not (is_other_sensor and scan.is_lenient):
            _check_finite(name, values, may_be_infinite=is_other_sensor or (name == STATE and scan.is_lenient))
    columns |= {LABEL + name: values for name, values in scan.labels.items()}
    for name, values in columns.items():
        if values.dtype.hasobject:
            raise ValueError(f"{name.removeprefix(LABEL)} holds Python objects, not numbers")
        if not values.dtype.isnative:
            columns[name] = values.astype(values.dtype.newbyteorder())
    return columns


def is_finite(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or np.count_nonzero(np.isfinite(values)) == values.size


def _checked_length(scan: Scan) -> int:
    actions = scan.actions if isinstance(scan.actions, dict) else {"": scan.actions}
    steps = min(map(len, actions.values()), default=0)
    if not steps or not any(values.size for values in actions.values()):
        raise ValueError("the episode has no steps")
    observed = steps + scan.has_final_observation
    groups = [("the action ", actions, steps), ("", scan.observations, observed), ("", scan.labels, steps)]
    if scan.cameras:
        groups.append(("the camera ", {name: track.places for name, track in scan.cameras.items()}, observed))
    if scan.arrays:  # they may also have a row for the final observation
        groups.append(("", {name: track.places[:steps] for name, track in scan.arrays.items()}, steps))
    if scan.rewards is not None:
        groups.append(("the ", {"reward": scan.rewards}, steps))
    for kind, columns, needed in groups:
        for name, values in columns.items():
            if len(values) != needed:
                raise ValueError(f"{kind}{name} has {len(values)} rows, but {steps} actions need {needed}")
    return steps


def _flat_actions(actions: np.ndarray | dict[str, np.ndarray], steps: int) -> np.ndarray:
    if isinstance(actions, dict):
        return ActionLayout.recorded(stored_parts(actions)).flatten(actions).reshape(steps, -1)
    is_discrete = actions.ndim == 1 and actions.dtype.kind != "f"
    return actions if is_discrete else actions.reshape(steps, -1)


def _check_finite(column: str, values: np.ndarray, may_be_infinite: bool) -> None:
    name = column.removeprefix(OBSERVATION)
    if values.dtype.kind not in "fiub":
        raise ValueError(f"{name} holds {values.dtype}, not numbers")
    if not is_finite(values) and (is_bad := np.isnan(values) if may_be_infinite else ~np.isfinite(values)).any():
        step, position = np.argwhere(is_bad.reshape(len(values), -1))[0].tolist()
        found = "NaN" if np.isnan(values[step].flat[position]) else "infinite"
        raise StepError(f"{name} is {found} at record (step) {step}, column {position}", step)
