"""The steps that a chunk of actions covers."""

import numpy as np
from numpy.typing import ArrayLike

MAX_HORIZON = 10_000


def chunk_steps(start: ArrayLike, horizon: int, length: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The `horizon` steps from `start` in an episode of `length`, padded with the last, and a mask of the real ones.

    `start` and `length` are numbers or arrays; the results have one more axis.
    """
    steps, last = np.asarray(start)[..., None] + np.arange(horizon), np.asarray(length)[..., None] - 1
    return np.minimum(steps, last), steps <= last


def padded_chunk(rows: np.ndarray, start: ArrayLike, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The chunk of an episode's `rows` at `start`, and its mask."""
    steps, mask = chunk_steps(start, horizon, len(rows))
    return rows[steps], mask
