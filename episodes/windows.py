"""A window of an episode: the history up to a step, the chunk from it, and what becomes of the last step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..actions.layout import chunk_steps as chunk_steps
from ..actions.layout import padded_chunk as padded_chunk
from ..support.arguments import whole_number
from ..support.errors import ConfigError
from .episode import Episode

MAX_HISTORY = 1024  # steps in one observation
_FARTHEST_OFFSET = 10_000

History = int | list[int]  # a number of consecutive steps, or each step's offset from the newest


def as_history(history: Any) -> History | None:
    """A user's `history=`, checked."""
    if history is None:
        return None
    if isinstance(history, str) or not np.iterable(history):
        return whole_number("history", history, 1, MAX_HISTORY)
    offsets = [whole_number("each offset in history", offset, -_FARTHEST_OFFSET, 0) for offset in history]
    if offsets[-1:] != [0] or offsets != sorted(set(offsets)) or len(offsets) > MAX_HISTORY:
        raise ConfigError(
            f"history must list up to {MAX_HISTORY} different offsets, oldest first and ending in 0, such as "
            f"[-10, -5, 0], not {offsets!r:.200}"
        )
    return offsets


def history_offsets(history: History | None) -> Sequence[int]:
    """How far each step of a history lies from the newest, oldest first. No history is the newest step alone."""
    return history if isinstance(history, list) else range(1 - (history or 1), 1)


def history_steps(step: ArrayLike, history: History | None) -> np.ndarray:
    """The steps of the history up to `step`, oldest first, padded with the episode's first. It adds a last axis."""
    return np.maximum(np.asarray(step)[..., None] + np.array(history_offsets(history)), 0)


def last_observed_step(episode: Episode) -> int:
    """The step whose observation follows the last action: the final one if that was recorded, else the last again."""
    return len(episode) - 1 + episode.has_final_observation


def transition_counts(lengths: Any, has_final_observation: Any, terminated: Any, last_rewards: Any) -> Any:
    """How many steps make a transition. A last step without a next observation counts only if it has an outcome."""
    return lengths - np.logical_not(np.logical_or(has_final_observation, terminated) | (last_rewards != 0))


def transition_count(episode: Episode) -> int:
    last_reward = 0 if episode.rewards is None else episode.rewards[-1]
    return int(transition_counts(len(episode), episode.has_final_observation, episode.terminated, last_reward))
