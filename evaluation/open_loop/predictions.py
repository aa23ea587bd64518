"""Asking a policy for its predictions over recorded episodes."""

from collections import deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...samples import PolicyIO
from ..policies.driver import Driver
from ..policies.outputs import as_numbers, as_tokens, refuse_integers, wrong_output
from ..policies.protocols import Policy
from ..running.executors import EpisodeRecords
from .batches import View, walk_rows
from .moments import WorstEvents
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
    io: PolicyIO | None

    compared: ClassVar = ("sums", "scores")

    @property
    def capacity(self) -> int:
        return self.batch_size * _EPISODES_PER_ROW

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        positions = list(waiting)
        waiting.clear()
        driver, events = Driver(self.policy, has_io=self.io is not None), WorstEvents()
        rows = driver.rows(min(self.batch_size, len(positions)))
        scorers: dict[int, EpisodeScorer] = {}
        steps = (self.io.horizon or 1) if self.io else None
        with closing(walk_rows(self.scoring.dataset, positions, rows, self.view)) as walk:
            for places, batch in walk:
                starts = np.array([place is not None and place.step == 0 for place in places])
                playing = np.array([place is not None for place in places])
                seen = self.io.widened(batch | self.io.normalized(batch), (rows,)) if self.io else batch
                output = driver.ask(seen, starts, playing)
                predictions = self._checked(self.io.narrowed_output(output) if self.io else output, rows, steps)
                steps = predictions.shape[1]
                for row, place in enumerate(places):
                    if place is None:
                        continue
                    if place.step == 0:
                        scorers[row] = EpisodeScorer(self.scoring, place.episode, place.position, events)
                    if record := scorers[row].add(predictions[row]):
                        yield record

    def _checked(self, output: Any, rows: int, steps: int | None) -> np.ndarray:
        """A copy of the output as (rows, steps, width). `steps` is None until the first batch has shown it."""
        tokenizer, horizon = self.scoring.coding.tokenizer, self.scoring.horizon or 1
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
        coding = self.scoring.coding
        array, width = (
            as_numbers(coding.joined(output) if isinstance(output, Mapping) else output, rows),
            coding.layout.width,
        )
        if not coding.layout.whole.any():
            refuse_integers(array)
        if self.io and array.shape[1:] != coding.shape and array.shape[1:] != (1, *coding.shape):
            raise wrong_output(array, f"shape {(rows, *coding.shape)}, as the io has it")
        if not ((array.ndim in (2, 3) and array.shape[-1] == width) or (width == 1 and array.ndim < 3)):
            raise wrong_output(array, f"shape ({rows}, {width}) or ({rows}, horizon, {width})")
        return array.reshape(rows, -1, width).copy()
