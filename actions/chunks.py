"""The steps that a chunk of actions covers."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

MAX_HORIZON = 10_000


def chunk_steps(start: ArrayLike, horizon: int, length: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The `horizon` steps from `start` in an episode of `length`, padded with the last, and a mask of the real ones.

    `start` and `length` are numbers or arrays; the results have one more axis.
    """
    steps, last = np.asarray(start)[..., None] + np.arange(horizon), np.asarray(length)[..., None] - 1
    return np.minimum(steps, last), steps <= last


def chunk_extremes(rows: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest values in the chunk at each step of an episode."""
    low, high, covered = rows, rows, 1
    while covered < min(horizon, len(rows)):
        shift = min(covered, horizon - covered)
        later = np.minimum(np.arange(len(rows)) + shift, len(rows) - 1)
        low, high, covered = np.minimum(low, low[later]), np.maximum(high, high[later]), covered + shift
    return low, high


def chunk_space(space: Any, horizon: int | None) -> spaces.Space:
    """The space of `horizon` actions along a new first axis. None adds no axis."""
    if horizon is None:
        return space
    if isinstance(space, spaces.MultiDiscrete):  # Gymnasium would make a Box of it, but tokens are no quantities.
        return spaces.MultiDiscrete(np.stack([space.nvec] * horizon), start=np.stack([space.start] * horizon))
    return batch_space(space, horizon)


def padded_chunk(rows: np.ndarray, start: ArrayLike, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The chunk of an episode's `rows` at `start`, and its mask."""
    steps, mask = chunk_steps(start, horizon, len(rows))
    return rows[steps], mask
