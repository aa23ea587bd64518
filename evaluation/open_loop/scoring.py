"""Scoring one episode's predictions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...episodes import Dataset, Episode
from ...episodes.windows import chunk_steps
from ...samples.coding import ActionCoding
from ...samples.labels import labels_at
from ..policies.outputs import as_numpy
from ..running.journal import EpisodeRecord
from .baselines import Baselines, flat_actions
from .metrics import Metric, name_of
from .moments import WorstEvents
from .tokens import COUNTS, count_tokens, decode_predictions

# Predictions are scored in blocks that begin at fixed steps, so that every sum is the same for any batch size.
_BLOCK = 256
_USUAL_FPS = 20


@dataclass(frozen=True)
class Scoring:
    """What all episodes are scored by. `traces` are the positions whose predictions are kept."""

    dataset: Dataset
    horizon: int | None
    stride: int
    coding: ActionCoding
    metrics: Sequence[Metric]
    baselines: Baselines
    traces: Collection[int]


class EpisodeScorer:
    """Takes an episode's predictions in order, and sums the errors of the policy and of each baseline."""

    def __init__(self, scoring: Scoring, episode: Episode, position: int, events: WorstEvents) -> None:
        self._scoring, self._episode, self._position = scoring, episode, position
        self._actions = flat_actions(episode)
        self._baselines = scoring.baselines.actions(episode)
        self._steps = np.arange(0, len(episode), scoring.stride)
        self._pending: list[np.ndarray] = []
        self._scored = 0
        self._sums: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(int))
        self._scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._tokens = np.zeros(len(COUNTS), int)
        self._labelled = 0
        self._events, self._gap = events, 1
        self._maes: list[np.ndarray] = []
        self._moments: dict[int, dict[str, Any]] = {}  # each block's own worst, by their number in the episode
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
        predicted = self._decoded(outputs, steps)[:, : self._scoring.horizon]
        ahead, mask = chunk_steps(steps, predicted.shape[1], len(self._actions))
        recorded = self._actions[ahead]
        self._labelled += int(mask.sum())
        self._note_worst(self._add_errors("policy", predicted, recorded, mask), predicted, mask, steps)
        for name, actions in self._baselines.items():
            self._add_errors(name, np.broadcast_to(actions[steps, None], recorded.shape), recorded, mask)
        if self._position in self._scoring.traces:
            self._trace += predicted.tolist()

    def _decoded(self, outputs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        coding = self._scoring.coding
        if coding.tokenizer is None:
            real = chunk_steps(steps, outputs.shape[1], len(self._actions))[1]
            if (broken := np.any(real & ~np.isfinite(outputs).all(axis=2), axis=1)).any():
                raise ValueError(
                    f"the policy returned NaN or infinity in {self._episode.id}, at step {steps[broken][0]}"
                )
            if not (coding.offsets or coding.normalizer):
                return outputs.astype(float)
        outputs = outputs[:, : self._scoring.horizon]
        coding = replace(coding, horizon=(coding.tokenizer and coding.tokenizer.horizon) or outputs.shape[1])
        labels = labels_at(coding, self._episode, steps)
        if coding.tokenizer:
            self._tokens += count_tokens(coding, outputs, labels)
        return decode_predictions(coding, outputs, labels)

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

    def _note_worst(self, errors: np.ndarray, predicted: np.ndarray, mask: np.ndarray, steps: np.ndarray) -> None:
        by_joint = errors.sum(axis=1) / mask.sum(axis=1, keepdims=True)
        self._maes.append(by_joint.mean(axis=1))
        second = self._scoring.dataset.fps or _USUAL_FPS
        self._gap = int(max(second / 2, mask.shape[1]) // self._scoring.stride)
        for row in self._events.peaks(self._maes[-1], self._gap):
            step, joint = int(steps[row]), int(by_joint[row].argmax())
            ahead, recorded = int(errors[row, :, joint].argmax()), self._actions[step : step + mask.shape[1], joint]
            values = {name: float(actions[step, joint]) for name, actions in self._baselines.items()}
            self._moments[self._scored + row] = {
                "step": step,
                "mae": float(self._maes[-1][row]),
                "joint": self._scoring.dataset.action_names[joint],
                "joint_error": float(by_joint[row, joint]),
                "recorded": float(recorded[ahead]),
                "predicted": float(predicted[row, ahead, joint]),
                "baselines": {name: float(np.abs(recorded - value).mean()) for name, value in values.items()},
                "baseline_values": values,
                "ahead": ahead,
                "chunk": predicted[row, : len(recorded)].tolist(),
            }

    def _record(self) -> EpisodeRecord:
        return {
            "index": self._position,
            "id": self._episode.id,
            "samples": len(self._steps),
            "labelled_steps": self._labelled,
            "sums": {name: {key: total.tolist() for key, total in sums.items()} for name, sums in self._sums.items()},
            "scores": {name: dict(scores) for name, scores in self._scores.items()},
            "tokens": dict(zip(COUNTS, self._tokens.tolist(), strict=True)),
            "moments": self._events.pick(np.concatenate(self._maes), self._gap, self._moments.get),
            "trace": self._trace,
        }
