"""Scoring one episode's predictions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...actions import Tokenizer
from ...episodes import Dataset, Episode
from ..policies.outputs import as_numpy
from ..running.journal import EpisodeRecord
from .baselines import baseline_actions, flat_actions
from .metrics import Metric, name_of
from .tokens import COUNTS, count_tokens, decode_predictions

WORST_MOMENTS = 10

# Predictions are scored in blocks that begin at fixed steps, so that every sum is the same for any batch size.
_BLOCK = 256


@dataclass(frozen=True)
class Scoring:
    """What all episodes are scored by. `traces` are the positions whose predictions are kept."""

    dataset: Dataset
    horizon: int | None
    stride: int
    tokenizer: Tokenizer | None
    metrics: Sequence[Metric]
    mean_action: np.ndarray
    traces: Collection[int]


class EpisodeScorer:
    """Takes an episode's predictions in order, and sums the errors of the policy and of each baseline."""

    def __init__(self, scoring: Scoring, episode: Episode, position: int) -> None:
        self._scoring, self._episode, self._position = scoring, episode, position
        self._actions = flat_actions(episode)
        self._baselines = baseline_actions(scoring.dataset, episode, scoring.mean_action)
        self._steps = np.arange(0, len(episode), scoring.stride)
        self._pending: list[np.ndarray] = []
        self._scored = 0
        self._sums: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(int))
        self._scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._tokens = np.zeros(len(COUNTS), int)
        self._labelled = 0
        self._worst: list[tuple[float, int, int]] = []
        self._trace: list[Any] = []

    def add(self, prediction: np.ndarray) -> EpisodeRecord | None:
        """Take the next prediction, of actions or of tokens. After the last, return the episode's record."""
        self._pending.append(prediction)
        is_last = self._scored + len(self._pending) == len(self._steps)
        if is_last or len(self._pending) == _BLOCK:
            self._score_block(np.array(self._pending), self._steps[self._scored :][:_BLOCK])
            self._scored += len(self._pending)
            self._pending.clear()
        return self._record() if is_last else None

    def _score_block(self, outputs: np.ndarray, steps: np.ndarray) -> None:
        tokenizer = self._scoring.tokenizer
        if tokenizer is None:
            self._require_finite(outputs, steps)
        predicted = outputs.astype(float) if tokenizer is None else self._decode(tokenizer, outputs, steps)
        predicted = predicted[:, : self._scoring.horizon]
        ahead, mask = self._chunks(steps, predicted.shape[1])
        recorded = self._actions[ahead]
        self._labelled += int(mask.sum())
        self._note_worst(self._add_errors("policy", predicted, recorded, mask), mask, steps)
        for name, actions in self._baselines.items():
            self._add_errors(name, np.broadcast_to(actions[steps, None], recorded.shape), recorded, mask)
        if self._position in self._scoring.traces:
            self._trace += predicted.tolist()

    def _chunks(self, steps: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """The steps that each prediction covers, padded with the last, and which of them are real."""
        ahead = steps[:, None] + np.arange(horizon)
        return np.minimum(ahead, len(self._actions) - 1), ahead < len(self._actions)

    def _require_finite(self, predicted: np.ndarray, steps: np.ndarray) -> None:
        real = self._chunks(steps, predicted.shape[1])[1]
        broken = np.any(real & ~np.isfinite(predicted).all(axis=2), axis=1)
        if broken.any():
            raise ValueError(f"the policy returned NaN or infinity in {self._episode.id}, at step {steps[broken][0]}")

    def _decode(self, tokenizer: Tokenizer, tokens: np.ndarray, steps: np.ndarray) -> np.ndarray:
        dataset = self._scoring.dataset
        state = self._episode.observations["state"][steps] if tokenizer.relative else None
        tokens = tokens[:, : self._scoring.horizon]
        ahead, mask = self._chunks(steps, tokenizer.horizon or tokens.shape[1])
        self._tokens += count_tokens(tokenizer, dataset, tokens, self._episode.actions[ahead], mask, state)
        return decode_predictions(tokenizer, dataset, tokens, state)

    def _add_errors(self, name: str, predicted: np.ndarray, recorded: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Returns the absolute errors, which are 0 on padding and on failed steps."""
        errors = np.abs(predicted - recorded)
        counted = mask & np.isfinite(errors.sum(axis=2))
        errors[~counted] = 0
        sums = self._sums[name]
        sums["steps"] += counted.sum(axis=0)
        for kind, total in (("absolute", errors.sum(axis=0)), ("squared", np.square(errors).sum(axis=0))):
            sums[f"{kind}_by_joint"] += total.sum(axis=0)
            sums[f"{kind}_by_step"] += total.sum(axis=1)
        whole = (counted == mask).all(axis=1)
        for metric in self._scoring.metrics if whole.any() else ():
            # Padding matches the label, so that a metric that ignores the mask sees no error there.
            padded = np.where(mask[..., None], predicted, recorded)
            scores = np.asarray(as_numpy(metric.score(padded[whole], recorded[whole], mask[whole])), float)
            if scores.shape != (whole.sum(),):
                raise ValueError(
                    f"the metric {name_of(metric)} must score each sample: it gave {scores.shape} for {whole.sum()}"
                )
            self._scores[name][name_of(metric)] += scores.tolist()
        return errors

    def _note_worst(self, errors: np.ndarray, mask: np.ndarray, steps: np.ndarray) -> None:
        by_joint = errors.sum(axis=1) / mask.sum(axis=1, keepdims=True)
        maes = by_joint.mean(axis=1)
        worst = np.argsort(-maes, kind="stable")[:WORST_MOMENTS]
        self._worst += [(float(maes[i]), int(steps[i]), int(by_joint[i].argmax())) for i in worst if maes[i] > 0]

    def _record(self) -> EpisodeRecord:
        return {
            "index": self._position,
            "id": self._episode.id,
            "samples": len(self._steps),
            "labelled_steps": self._labelled,
            "sums": {name: {key: total.tolist() for key, total in sums.items()} for name, sums in self._sums.items()},
            "scores": {name: dict(scores) for name, scores in self._scores.items()},
            "tokens": dict(zip(COUNTS, self._tokens.tolist(), strict=True)),
            "worst": sorted(self._worst, key=lambda moment: -moment[0])[:WORST_MOMENTS],
            "trace": self._trace,
        }
