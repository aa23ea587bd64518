"""How an episode ends: its final observation, its rewards, whether it terminated, and its success."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .scan import Scan

TERMINATED = (
    *("next.terminated", "terminals", "terminal", "terminated", "terminations"),
    *("is_terminal", "terminate_episode"),
)
TRUNCATED = ("next.truncated", "timeouts", "timeout", "truncated", "truncations")
DONE = ("next.done", "dones", "done")  # either of the two
REWARD_NAMES = ("next.reward", "rewards", "reward")
_SUCCESS = ("next.success", "success", "is_success", "next.is_success")
OUTCOME_FLAGS = (*TERMINATED, *TRUNCATED, *DONE, *_SUCCESS)  # labels that tell what came of a step
_OUTCOMES = frozenset((*OUTCOME_FLAGS, *REWARD_NAMES))

# No flag confirms this, so it is believed only where most episodes of a recording end so.
ENDS_IN_NAN = "a last row whose action is NaN holds the final observation"


def end_episode(scan: Scan, terminated: bool | None = None, is_last: np.ndarray | None = None) -> None:
    """Take a scan's ending from its rows and labels. The reward leaves the labels, and the flags stay.

    Args:
        terminated: Where the format says so, and no flag is to be asked.
        is_last: The rows that the format marks as past the last action. Many writers put a real action there.
    """
    actions = list(scan.actions.values()) if isinstance(scan.actions, dict) else [scan.actions]
    rows = steps = len(actions[0])
    has_outcome = not _OUTCOMES.isdisjoint(scan.labels)  # many sets have none, and may have millions of episodes
    if has_outcome and scan.rewards is None and (name := _first_scalar(scan.labels, REWARD_NAMES)):
        scan.rewards = scan.labels.pop(name)
    observed = set(map(len, scan.observations.values()))
    for track in scan.cameras.values():
        observed.add(len(track.places))
    if observed == {rows + 1}:
        scan.has_final_observation = True
    elif is_last is not None and is_last.any():
        steps = _drop_filler(scan, actions, is_last)
    elif rows > 1 and _ends_in_nan(actions):
        scan.assumed.append(ENDS_IN_NAN)
        steps = _drop_filler(scan, actions, np.arange(rows) == rows - 1)

    end = slice(max(steps - 1, 0) if steps < rows else -1, None)  # a flag may stand on the filler after the last step
    if terminated is None and has_outcome:
        terminated = is_terminated(scan.labels, end)
        if terminated and not _first_scalar(scan.labels, TERMINATED + TRUNCATED):
            scan.assumed.append(f"{_first_scalar(scan.labels, DONE)} marks a termination, not a time-out")
    scan.terminated = bool(terminated)
    if "success" not in scan.metadata and (has_outcome or "is_success" in scan.metadata):
        success = scan.metadata.get("is_success", _is_set(scan.labels, _SUCCESS, end))
        scan.metadata |= {} if success is None else {"success": success}
    if isinstance(stated := scan.metadata.get("success"), list) and len(stated) == 1:  # [False] would count as true
        scan.metadata["success"] = stated[0]
    for name, values in scan.labels.items():
        if len(values) == rows + 1:
            scan.add_fields({f"final.{name}": values[-1]})
        if steps < len(values) <= rows + 1:
            scan.labels[name] = values[:steps]


def is_terminated(labels: Mapping[str, np.ndarray], end: slice = slice(-1, None)) -> bool:
    """Whether the flags in the rows `end` mark a termination, and not a time-out."""
    terminated = _is_set(labels, TERMINATED, end)
    if terminated is None:
        return bool(_is_set(labels, DONE, end) and not _is_set(labels, TRUNCATED, end))
    return terminated


def _ends_in_nan(actions: Sequence[np.ndarray]) -> bool:
    might = actions[0].size > 0 and math.isnan(actions[0].item(-1))  # one number settles nearly every episode
    return might and all(np.isnan(part[-1]).all() for part in actions)


def _drop_filler(scan: Scan, actions: Sequence[np.ndarray], is_last: np.ndarray) -> int:
    """Cut off the marked last rows whose action is NaN, or zero without a reward. The result is the steps left."""
    rows = steps = len(is_last)
    stored = np.zeros(rows) if scan.rewards is None else scan.rewards.reshape(rows)
    rewards = np.where(is_last & np.isnan(stored), 0, stored).astype(stored.dtype)
    while steps and is_last[steps - 1]:
        action = np.concatenate([part[steps - 1].ravel() for part in actions])
        if not np.isnan(action).all() and (np.nan_to_num(action).any() or rewards[steps - 1]):
            break
        steps -= 1
    if steps and rewards[steps:].any():
        rewards[steps - 1] += rewards[steps:].sum()
        scan.assumed.append("a reward beside a last action of NaN belongs to the step before")
    scan.rewards = None if scan.rewards is None else rewards[:steps]
    scan.has_final_observation = steps < rows
    if isinstance(scan.actions, dict):
        scan.actions = {name: part[:steps] for name, part in scan.actions.items()}
    else:
        scan.actions = scan.actions[:steps]
    if steps + 1 < rows:
        scan.assumed.append("where several last steps are filler, the first of them is the final observation")
        scan.observations = {name: values[: steps + 1] for name, values in scan.observations.items()}
        for tracks in (scan.cameras, scan.arrays):
            tracks |= {name: replace(track, places=track.places[: steps + 1]) for name, track in tracks.items()}
    return steps


def _is_set(labels: Mapping[str, np.ndarray], names: Sequence[str], end: slice) -> bool | None:
    name = _first_scalar(labels, names)
    return bool(labels[name][end].any()) if name else None


def _first_scalar(labels: Mapping[str, np.ndarray], names: Sequence[str]) -> str | None:
    for name in names:
        if name in labels and labels[name].size == len(labels[name]):
            return name
    return None
