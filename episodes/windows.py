"""A window of an episode: the history up to a step, the chunk from it, and what becomes of the last step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..actions.layout import chunk_steps as chunk_steps
from ..actions.layout import padded_chunk as padded_chunk
from .episode import Episode

MAX_HISTORY = 1024


def history_offsets(history: int) -> Sequence[int]:
    """How far each step of a history lies from the newest, oldest first."""
    return range(1 - history, 1)


def history_steps(step: ArrayLike, history: int) -> np.ndarray:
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
