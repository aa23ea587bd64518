"""Asking a policy for its predictions over recorded episodes."""

from collections import deque
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...support.errors import ConfigError
from ..policies.adapters import Policy, reset_rows
from ..policies.outputs import as_numbers, as_numpy, as_tokens
from ..running.executors import EpisodeRecords
from .batches import View, batches
from .scoring import EpisodeScorer, Scoring

# Rows idle at the end of each round of episodes that a Ray worker takes, so a round is several batches deep.
_EPISODES_PER_ROW = 4


@dataclass(frozen=True)
class Predictions:
    """The open-loop job."""

    policy: Policy
    scoring: Scoring
    view: View
    batch_size: int

    @property
    def capacity(self) -> int:
        return self.batch_size * _EPISODES_PER_ROW

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        positions = list(waiting)
        waiting.clear()
        rows = min(self.batch_size, len(positions))
        scorers: dict[int, EpisodeScorer] = {}
        steps = None
        with closing(batches(self.scoring.dataset, positions, rows, self.view)) as walk:
            for places, batch in walk:
                starts = [place is not None and place.step == 0 for place in places]
                if any(starts):
                    reset_rows(self.policy, np.array(starts))
                predictions = self._checked(as_numpy(self.policy(batch)), rows, steps)
                steps = predictions.shape[1]
                for row, place in enumerate(places):
                    if place is None:
                        continue
                    if place.step == 0:
                        scorers[row] = EpisodeScorer(self.scoring, place.episode, place.position)
                    if record := scorers[row].add(predictions[row]):
                        yield record

    def _checked(self, output: Any, rows: int, steps: int | None) -> np.ndarray:
        """A copy of the output as (rows, steps, width). `steps` is None until the first batch has shown it."""
        tokenizer, horizon = self.scoring.tokenizer, self.scoring.horizon or 1
        if tokenizer is None:
            predictions = self._actions(output, rows)
        elif tokenizer.horizon is not None:
            return as_tokens(output, tokenizer, rows, steps=1)
        else:
            predictions = as_tokens(output, tokenizer, rows, steps)
        if predictions.shape[1] < horizon:
            raise ValueError(f"horizon is {horizon}, but the policy predicts {predictions.shape[1]} steps")
        if steps not in (None, predictions.shape[1]):
            raise ValueError(f"the policy predicted {steps} steps at first, and then {predictions.shape[1]}")
        return predictions

    def _actions(self, output: Any, rows: int) -> np.ndarray:
        dataset = self.scoring.dataset
        width = len(self.scoring.mean_action)
        array = as_numbers(dataset.action_layout.flatten(output) if isinstance(output, dict) else output, rows)
        if array.dtype.kind in "iu" and not dataset.action_layout.whole.any():
            raise ConfigError(
                "the policy returned integers for continuous actions. If they are tokens, give the tokenizer "
                "that it was trained with as tokenizer=; if they are actions, return floats"
            )
        if not ((array.ndim in (2, 3) and array.shape[-1] == width) or (width == 1 and array.ndim < 3)):
            raise ValueError(
                f"the policy returned shape {array.shape}, not ({rows}, {width}) or ({rows}, horizon, {width})"
            )
        return array.reshape(rows, -1, width).copy()
