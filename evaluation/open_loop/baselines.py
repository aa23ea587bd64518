"""What one could predict without learning anything."""

import numpy as np

from ...actions.positions import Positions
from ...episodes import Dataset, Episode
from ...support.errors import listed

BASELINES = ("hold", "previous", "mean")


def flat_actions(episode: Episode) -> np.ndarray:
    """The episode's actions as float64 (T, A), discrete ones too."""
    return np.asarray(episode.actions, float).reshape(len(episode), -1)


class Baselines:
    """Predictions for a dataset's episodes. `hold` is left out where `why_no_hold` is set."""

    def __init__(self, dataset: Dataset) -> None:
        positions = dataset.position_columns()
        self._positions, self.why_no_hold = np.array(positions), why_no_hold(dataset, positions)
        sums = [block.reshape(len(block), -1).sum(axis=0, dtype=float) for block in dataset.action_column.blocks()]
        self._mean = np.sum(sums, axis=0) / dataset.lengths.sum()

    def actions(self, episode: Episode) -> dict[str, np.ndarray]:
        """Each available baseline's prediction at each step, as (T, A)."""
        actions, found = flat_actions(episode), {}
        if self.why_no_hold is None:
            found["hold"] = episode.observations["state"].reshape(len(episode), -1)[:, self._positions].astype(float)
        # The first step has no action before it, and its own action is the label.
        previous = np.vstack([found["hold"][0] if found else self._mean, actions[:-1]])
        return {**found, "previous": previous, "mean": np.broadcast_to(self._mean, actions.shape)}


def why_no_hold(dataset: Dataset, positions: Positions | None = None) -> str | None:
    """Why the state cannot stand for an action, if it cannot."""
    if not dataset.state_names:
        return "the recording has no state"
    positions = dataset.position_columns() if positions is None else positions
    lacking = [name for name, column in zip(dataset.action_names, positions, strict=True) if column is None]
    if not lacking:
        return None
    states, actions = len(dataset.state_names), len(positions)
    widths = f"the state has {states} values and the action {actions}, and " * (states != actions)
    return f"{widths}no state column is the position of {'any action' if len(lacking) == actions else listed(lacking)}"
