"""What one could predict without learning anything."""

import numpy as np

from ...episodes import Dataset, Episode

BASELINES = ("hold", "previous", "mean")


def flat_actions(episode: Episode) -> np.ndarray:
    """The episode's actions as float64 (T, A), discrete ones too."""
    return np.asarray(episode.actions, float).reshape(len(episode), -1)


def why_no_hold(dataset: Dataset) -> str | None:
    """Why the state cannot stand for an action, if it cannot."""
    states, actions = len(dataset.state_names), len(dataset.action_names)
    if states == actions:
        return None
    return f"the state has {states} values and the action {actions}" if states else "the recording has no state"


def baseline_actions(dataset: Dataset, episode: Episode, mean: np.ndarray) -> dict[str, np.ndarray]:
    """Each available baseline's prediction at each step, as (T, A)."""
    actions = flat_actions(episode)
    found = {}
    if why_no_hold(dataset) is None:
        found["hold"] = np.asarray(episode.observations["state"][: len(episode)], float).reshape(actions.shape)
    # The first step has no action before it, and its own action is the label.
    first = found["hold"][0] if found else mean
    return {**found, "previous": np.vstack([first, actions[:-1]]), "mean": np.broadcast_to(mean, actions.shape)}


def mean_action(dataset: Dataset) -> np.ndarray:
    """The mean of all the dataset's actions."""
    return np.sum([flat_actions(episode).sum(axis=0) for episode in dataset], axis=0) / dataset.lengths.sum()
