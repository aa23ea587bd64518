"""Rewards and the flags that end an episode, under the names that writers give them."""

from collections.abc import Mapping, Sequence

import numpy as np

from .reader import Scan

TERMINATED = ("terminals", "terminal", "terminated", "terminations", "is_terminal")
TRUNCATED = ("timeouts", "timeout", "truncated", "truncations")
DONE = ("dones", "done")  # either of the two
_REWARD = ("rewards", "reward")
_SUCCESS = ("success", "is_success")


def add_reward_and_end(scan: Scan) -> None:
    """Take a scan's rewards, its ending and its success from its labels. The flags stay labels as well."""
    if reward := _first_scalar(scan.labels, _REWARD):
        scan.rewards = scan.labels.pop(reward)
    terminated, truncated, done = (_first_scalar(scan.labels, names) for names in (TERMINATED, TRUNCATED, DONE))
    if terminated:
        scan.terminated = _ends_set(scan, terminated)
    elif done:
        scan.terminated = _ends_set(scan, done) and not (truncated and _ends_set(scan, truncated))
        scan.assumed += [] if truncated else [f"{done} marks a termination, not a time-out"]
    add_success(scan)


def add_success(scan: Scan) -> None:
    """Where success is recorded at each step, the episode's is that of its last step."""
    if success := _first_scalar(scan.labels, _SUCCESS):
        scan.metadata.setdefault("success", _ends_set(scan, success))


def _first_scalar(labels: Mapping[str, np.ndarray], names: Sequence[str]) -> str | None:
    return next((name for name in names if name in labels and labels[name].size == len(labels[name])), None)


def _ends_set(scan: Scan, flag: str) -> bool:
    return bool(scan.labels[flag][-1:].any())
