"""Scoring one episode's predictions: their errors beside the baselines', their tokens, and the worst moments."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...actions import FASTTokenizer
from ...actions.quantities import Positions, Quantities
from ...episodes import Dataset, Episode
from ...episodes.windows import chunk_steps
from ...samples.coding import ActionCoding
from ...samples.labels import Labels, clipped_labels, labels_at
from ...support.errors import listed
from ..journal import EpisodeRecord, checksum
from ..policies.outputs import as_numpy, failed_step_errors
from .report import Metric, name_of

BASELINES = ("hold", "previous", "mean")
WORST_MOMENTS = 10

_TOKEN_COUNTS = ("right", "labels", "invalid", "given", "clipped", "coded_steps")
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
    baselines: "Baselines"
    traces: Collection[int]

    @cached_property
    def quantities(self) -> Quantities:
        return self.dataset.schema.action

    @cached_property
    def failed_errors(self) -> np.ndarray:
        """Each joint's error in a step whose tokens do not decode."""
        if self.coding.tokenizer is None:
            return np.zeros(self.coding.layout.width)
        return failed_step_errors(self.coding, self.dataset)

    @cached_property
    def failed_hand_errors(self) -> np.ndarray:
        """Each hand's distance and degrees in such a step, as (hands, 2)."""
        errors = [(np.linalg.norm(self.failed_errors[list(pose.position)]), 180) for pose in self.quantities.poses]
        return np.array(errors, float).reshape(-1, 2)


class EpisodeScorer:
    """Takes an episode's predictions in order, and sums the errors of the policy and of each baseline.

    The policy's sums leave out its failed steps, whose errors are the same in every episode and are added later.
    """

    def __init__(self, scoring: Scoring, episode: Episode, position: int, events: "WorstEvents") -> None:
        self._scoring, self._episode, self._position = scoring, episode, position
        self._actions = flat_actions(episode)
        self._baselines = scoring.baselines.actions(episode)
        self._steps = np.arange(0, len(episode), scoring.stride)
        self._pending: list[np.ndarray] = []
        self._scored = 0
        self._sums: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(int))
        self._scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._tokens = np.zeros(len(_TOKEN_COUNTS), int)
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
            if not self._scored:
                self._first = checksum(self._pending[0]).tolist()
            self._score_block(np.array(self._pending), self._steps[self._scored :][:_BLOCK])
            self._scored += len(self._pending)
            self._pending.clear()
        return self._record() if is_last else None

    def baselines_alone(self, horizon: int) -> EpisodeRecord:
        """The baselines' part of the record, which needs no policy."""
        for start in range(0, len(self._steps), _BLOCK):
            self._score_baselines(self._steps[start:][:_BLOCK], horizon)
        return self._sums_and_scores()

    def _score_block(self, outputs: np.ndarray, steps: np.ndarray) -> None:
        predicted, start = self._decoded(outputs, steps), self._scoring.coding.start
        if start:  # row i is then for i steps ahead. Rows for the past go, and those that the chunk skips are NaN
            skipped = ((0, 0), (max(start, 0), 0), (0, 0))
            predicted = np.pad(predicted[:, max(-start, 0) :], skipped, constant_values=np.nan)
        predicted = predicted[:, : self._scoring.horizon]
        recorded, mask = self._score_baselines(steps, predicted.shape[1])
        self._labelled += int(mask.sum())
        nearest = self._scoring.quantities.nearest(predicted, recorded)
        self._note_worst(self._add_errors("policy", nearest, recorded, mask), nearest, mask, steps)
        if self._position in self._scoring.traces:
            self._trace += predicted.tolist()

    def _score_baselines(self, steps: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the recorded chunks at `steps`, and their mask."""
        ahead, mask = chunk_steps(steps, horizon, len(self._actions))
        recorded, mask = self._actions[ahead], mask & (np.arange(horizon) >= self._scoring.coding.start)
        for name, actions in self._baselines.items():
            held = np.broadcast_to(actions[steps, None], recorded.shape)
            self._add_errors(name, self._scoring.quantities.nearest(held, recorded), recorded, mask)
        return recorded, mask

    def _decoded(self, outputs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        coding = self._scoring.coding
        if coding.tokenizer is None:
            real = replace(coding, horizon=outputs.shape[1]).label_steps(steps, len(self._actions))[1]
            if (broken := np.any(real & ~np.isfinite(outputs).all(axis=2), axis=1)).any():
                raise ValueError(
                    f"the policy returned NaN or infinity in {self._episode.id}, at step {steps[broken][0]}"
                )
            if not (coding.recoding or coding.normalizer):
                return outputs.astype(float)
        outputs = outputs[:, : self._scoring.horizon and self._scoring.horizon - coding.start]
        coding = replace(coding, horizon=(coding.tokenizer and coding.tokenizer.horizon) or outputs.shape[1])
        labels = labels_at(coding, self._episode, steps)
        if coding.tokenizer:
            self._tokens += _count_tokens(coding, outputs, labels)
        return _decode_predictions(coding, outputs, labels)

    def _add_errors(self, name: str, predicted: np.ndarray, recorded: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Returns the absolute errors, which are 0 on padding. `predicted` has its rotations nearest to `recorded`."""
        errors = np.abs(predicted - recorded)
        counted = mask & np.isfinite(errors.sum(axis=2))
        errors[~counted] = 0
        sums = self._sums[name]
        sums["steps"] += counted.sum(axis=0)
        for kind, total in (("absolute", errors.sum(axis=0)), ("squared", np.square(errors).sum(axis=0))):
            sums[f"{kind}_by_joint"] += total.sum(axis=0)
            sums[f"{kind}_by_step"] += total.sum(axis=1)
        if self._scoring.quantities.poses:
            hands = self._scoring.quantities.pose_errors(predicted[counted], recorded[counted])
            distances, degrees = np.array(list(hands.values())).transpose(1, 0, 2)
            # What spells no rotation, as a quaternion of zeros, is as wrong as can be.
            sums["hands"] += np.stack([distances.sum(axis=1), np.nan_to_num(degrees, nan=180).sum(axis=1)], axis=1)
        if name == "policy" and self._scoring.coding.tokenizer:
            errors[mask & ~counted] = self._scoring.failed_errors
        labelled = mask.any(axis=1)
        for metric in self._scoring.metrics if labelled.any() else ():
            # Padding matches the label, so that a metric that ignores the mask sees no error there.
            shown = np.where(counted[..., None], predicted, recorded + errors)
            scores = np.asarray(as_numpy(metric.score(shown[labelled], recorded[labelled], mask[labelled])), float)
            if scores.shape != (labelled.sum(),):
                raise ValueError(
                    f"the metric {name_of(metric)} must score each sample: it gave {scores.shape} for {labelled.sum()}"
                )
            self._scores[name][name_of(metric)] += scores.tolist()
        return errors

    def _note_worst(self, errors: np.ndarray, predicted: np.ndarray, mask: np.ndarray, steps: np.ndarray) -> None:
        by_joint = errors.sum(axis=1) / mask.sum(axis=1, keepdims=True).clip(min=1)
        self._maes.append(by_joint.mean(axis=1))
        second = self._scoring.dataset.fps or _USUAL_FPS
        self._gap = int(max(second / 2, mask.shape[1]) // self._scoring.stride)
        for row in self._events.peaks(self._maes[-1], self._gap):
            step, joint = int(steps[row]), int(by_joint[row].argmax())
            ahead, chunk = int(errors[row, :, joint].argmax()), predicted[row, : len(self._actions) - step]
            recorded, nearest = self._actions[step + ahead], self._scoring.quantities.nearest
            moment = self._moments[self._scored + row] = {
                "step": step,
                "mae": float(self._maes[-1][row]),
                "joint": self._scoring.dataset.action_names[joint],
                "recorded": float(recorded[joint]),
                "baseline_values": {
                    name: float(nearest(actions[step], recorded)[joint]) for name, actions in self._baselines.items()
                },
                "ahead": ahead,
            }
            if np.isfinite(predicted[row, mask[row]]).all():
                moment.update(predicted=float(chunk[ahead, joint]), chunk=chunk.tolist())
            else:
                moment.update(failed=True)

    def _sums_and_scores(self) -> EpisodeRecord:
        return {
            "sums": {name: {key: total.tolist() for key, total in sums.items()} for name, sums in self._sums.items()},
            "scores": {name: dict(scores) for name, scores in self._scores.items()},
        }

    def _record(self) -> EpisodeRecord:
        return {
            "index": self._position,
            "id": self._episode.id,
            "first": self._first,
            "samples": len(self._steps),
            "labelled_steps": self._labelled,
            **self._sums_and_scores(),
            "tokens": dict(zip(_TOKEN_COUNTS, self._tokens.tolist(), strict=True)),
            "moments": self._events.pick(np.concatenate(self._maes), self._gap, self._moments.get),
            "trace": self._trace,
        }


class WorstEvents:
    """Picks the events of one episode after another, leaving out those that ten earlier ones are worse than."""

    def __init__(self) -> None:
        self._worst = [0.0] * WORST_MOMENTS  # a heap

    def could_count(self, errors: np.ndarray) -> bool:
        return bool(errors.max() >= self._worst[0] and errors.max() > 0)

    def pick(self, errors: np.ndarray, gap: int, details: Callable[[int], Any]) -> list[Any]:
        """The `details` of an episode's events. Where that gives None, the event is left out."""
        picked = []
        for peak in self.peaks(errors, gap):
            if (found := details(peak)) is not None:
                heapq.heappushpop(self._worst, float(errors[peak]))
                picked.append(found)
        return picked

    def peaks(self, errors: np.ndarray, gap: int) -> list[int]:
        """The worst prediction of each event, worst first.

        An event lasts while the error stays above half of its peak, and for `gap` predictions on each side.
        """
        if not self.could_count(errors):
            return []
        neighbours = np.concatenate([[0], errors, [0]])
        is_peak = (errors >= neighbours[:-2]) & (errors >= neighbours[2:])  # the slope of an event is no other event
        remaining, peaks = np.where(is_peak, errors, 0), list[int]()
        while len(peaks) < WORST_MOMENTS and self.could_count(remaining):
            peak = int(remaining.argmax())
            calm = np.flatnonzero(errors <= errors[peak] / 2)
            after = int(np.searchsorted(calm, peak))
            start, stop = calm[after - 1] + 1 if after else 0, calm[after] if after < len(calm) else len(errors)
            peaks.append(peak)
            remaining[max(0, min(start, peak - gap)) : max(stop, peak + gap + 1)] = 0
        return peaks


def flat_actions(episode: Episode) -> np.ndarray:
    """The episode's actions as float64 (T, A), discrete ones too."""
    return np.asarray(episode.actions, float).reshape(len(episode), -1)


class Baselines:
    """Predictions for a dataset's episodes. `hold` is left out where `why_no_hold` is set."""

    def __init__(self, dataset: Dataset) -> None:
        positions = dataset.position_columns()
        self._positions, self.why_no_hold = np.array(positions), why_no_hold(dataset, positions)
        quantities = dataset.schema.action
        blocks = (block.reshape(len(block), -1).astype(float) for block in dataset.action_column.blocks())
        if quantities.has_rotations:
            self._mean = quantities.mean(*zip(*((quantities.mean(block), len(block)) for block in blocks), strict=True))
        else:
            self._mean = np.sum([block.sum(axis=0) for block in blocks], axis=0) / dataset.lengths.sum()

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


def _decode_predictions(coding: ActionCoding, outputs: np.ndarray, labels: Labels) -> np.ndarray:
    """Actions (N, horizon, A) from outputs (N, steps, K), with NaN where they do not decode.

    Offsets start from the state that the policy saw: later states would give the labels away.
    """
    recorded = labels.actions[:, None] if _is_one_row(coding) else labels.actions
    each_row = coding if _is_one_row(coding) else replace(coding, horizon=None)
    valid = each_row.valid(outputs)
    actions = np.full(recorded.shape, np.nan)
    if valid.any():
        state = None if labels.state is None else labels.state[np.nonzero(valid)[0]]
        actions[valid] = each_row.decode(outputs[valid], state, recorded[valid])
    return actions.reshape(labels.actions.shape)


def _count_tokens(coding: ActionCoding, tokens: np.ndarray, labels: Labels) -> np.ndarray:
    """The `_TOKEN_COUNTS` of tokens (N, steps, K)."""
    tokenizer: Any = coding.tokenizer
    right = coding.encode(labels.actions, labels.state)
    if isinstance(tokenizer, FASTTokenizer):
        tokens, counted = tokens[:, 0], right != tokenizer.pad_token
    else:
        tokens, right = tokens[labels.mask], right[labels.mask]
        counted = np.ones(right.shape, bool)
    space = tokenizer.token_space
    invalid = (tokens < space.start) | (tokens >= space.start + space.nvec)
    steps = clipped_labels(coding, labels).sum(), labels.mask.sum()
    return np.array([np.sum(counted & (tokens == right)), counted.sum(), invalid.sum(), invalid.size, *steps])


def _is_one_row(coding: ActionCoding) -> bool:
    """Whether one row of tokens stands for a whole chunk."""
    return bool(coding.tokenizer and coding.tokenizer.horizon)
