"""From the episodes' records to a report."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..journal import EpisodeRecord, digest
from .report import Errors, Labelled, Moment, OpenLoopReport, Trace, name_of
from .scoring import BASELINES, WORST_MOMENTS, EpisodeScorer, Scoring, WorstEvents, flat_actions


def summarize(records: Iterable[EpisodeRecord], scoring: Scoring, settings: Mapping[str, Any]) -> OpenLoopReport:
    """The report. Records may come in any order: they are summed in the dataset's, so every digit repeats."""
    totals: dict[str, _Totals] = defaultdict(lambda: _Totals(scoring))
    counts: Counter[str] = Counter()
    moments: list[Moment] = []
    traces, scored_steps = {}, {}
    joints = scoring.dataset.action_names
    for record in _in_order(records):
        episode = scoring.dataset[record["index"]]
        if "first" not in record:
            record = _with_todays_baselines(record, scoring)
        steps = np.arange(0, len(episode), scoring.stride)
        scored_steps[episode.id] = digest(steps, max(scoring.coding.start, 0), episode.actions.astype("f4"))
        for name, sums in record["sums"].items():
            failed = np.subtract(record["sums"]["mean"]["steps"], sums["steps"])
            totals[name].add(episode.id, sums, failed, record["scores"].get(name, {}))
            counts["failed"] += int(failed.sum())
        counts.update(record["tokens"], samples=record["samples"], labelled=record["labelled_steps"])
        moments += [_moment(episode.id, moment) for moment in record.get("moments", ())]
        # Records in a journal of the first release have only these three fields.
        moments += [Moment(episode.id, step, mae, joints[joint]) for mae, step, joint in record.get("worst", ())]
        moments = heapq.nlargest(WORST_MOMENTS, moments, key=lambda moment: moment.mae)
        if record["trace"]:
            traces[record["index"]] = _trace(record, scoring)
    no_hold = scoring.baselines.why_no_hold
    errors = {name: {**total.fields(), "scored_steps": scored_steps} for name, total in totals.items()}
    average = errors["policy"]["mae"] * (1 - 1e-9)  # an error that is the same everywhere may differ by rounding
    return OpenLoopReport(
        **errors["policy"],
        baselines={name: Errors(**errors[name]) if name in errors else None for name in BASELINES},
        unavailable={"hold": no_hold} if no_hold else {},
        samples=counts["samples"],
        token_accuracy=counts["right"] / counts["labels"] if counts["labels"] else None,
        invalid_token_rate=counts["invalid"] / counts["given"] if counts["given"] else None,
        failure_rate=counts["failed"] / counts["labelled"],
        worst_moments=[moment for moment in moments if moment.mae >= average],
        settings=settings,
        traces=traces,
        clipped_label_rate=counts["clipped"] / counts["coded_steps"] if counts["coded_steps"] else None,
    )


class _Totals:
    """One predictor's sums over the episodes so far."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring
        self._width = scoring.coding.layout.width
        self.sums: dict[str, np.ndarray] = {}
        self._per_episode = {"absolute": Labelled(), "squared": Labelled()}
        self._scores: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, episode: str, sums: Mapping[str, Any], failed: np.ndarray, scores: Mapping[str, Any]) -> None:
        """`failed` counts, for each step ahead, the predictions that `sums` leave out since they did not decode."""
        if failed.any():
            sums = self._with_failures(sums, failed)
        if self.sums and len(sums["steps"]) != len(self.sums["steps"]):
            raise ValueError(
                f"the policy predicted {len(self.sums['steps'])} steps at first, and {len(sums['steps'])} in {episode}"
            )
        for key, values in sums.items():
            self.sums[key] = self.sums.get(key, 0) + np.array(values)
        for kind, per_episode in self._per_episode.items():
            per_episode[episode] = _mean(sum(sums[f"{kind}_by_joint"]), sum(sums["steps"]) * self._width)
        for name, values in scores.items():
            self._scores[name].append(np.array(values))

    def _with_failures(self, sums: Mapping[str, Any], failed: np.ndarray) -> dict[str, Any]:
        errors, whole = self._scoring.failed_errors, {**sums, "steps": sums["steps"] + failed}
        for kind, each in (("absolute", errors), ("squared", errors**2)):
            whole[f"{kind}_by_joint"] = sums[f"{kind}_by_joint"] + each * failed.sum()
            whole[f"{kind}_by_step"] = sums[f"{kind}_by_step"] + each.sum() * failed
        if "hands" in sums:
            whole["hands"] = sums["hands"] + self._scoring.failed_hand_errors * failed.sum()
        return whole

    def fields(self) -> dict[str, Any]:
        """The arguments of `Errors`."""
        dataset, steps = self._scoring.dataset, self.sums["steps"]
        fields: dict[str, Any] = {"metrics": {}}
        for kind, overall, prefix in (("absolute", "mae", ""), ("squared", "mse", "mse_")):
            by_joint = np.array([_mean(total, steps.sum()) for total in self.sums[f"{kind}_by_joint"]])
            arms = {arm: float(by_joint[joints].mean()) for arm, joints in dataset.arms.items()}
            fields[overall] = float(by_joint.mean())
            fields[f"{prefix}per_joint"] = Labelled(zip(dataset.action_names, by_joint.tolist(), strict=True))
            fields[f"{prefix}per_arm"] = Labelled(arms)
            fields[f"{prefix}per_episode"] = self._per_episode[kind]
            fields[f"{prefix}per_horizon"] = list(map(_mean, self.sums[f"{kind}_by_step"], steps * self._width))
        hands = list(zip(self._scoring.quantities.poses, self.sums.get("hands", ()), strict=True))
        fields["distance_per_hand"] = Labelled(
            {of.name: _mean(sums[0], steps.sum()) for of, sums in hands if of.position}
        )
        fields["degrees_per_hand"] = Labelled({of.name: _mean(sums[1], steps.sum()) for of, sums in hands})
        for metric in self._scoring.metrics:
            fields["metrics"][name_of(metric)] = float(metric.reduce(np.concatenate(self._scores[name_of(metric)])))
        return fields


def _with_todays_baselines(record: EpisodeRecord, scoring: Scoring) -> EpisodeRecord:
    """Earlier releases paired some actions with other state columns, so only the policy's part of a record is kept."""
    scorer = EpisodeScorer(scoring, scoring.dataset[record["index"]], record["index"], WorstEvents())
    upgraded = record | scorer.baselines_alone(len(record["sums"]["policy"]["steps"]))
    for part in ("sums", "scores"):
        upgraded[part]["policy"] = record[part].get("policy", {})
    return upgraded


def _moment(episode: str, entry: Mapping[str, Any]) -> Moment:
    """Its errors are those of the values that it shows."""
    recorded, predicted = entry["recorded"], entry.get("predicted")
    errors = {
        "joint_error": None if predicted is None else abs(predicted - recorded),
        "baselines": {name: abs(value - recorded) for name, value in entry["baseline_values"].items()},
    }
    return Moment(episode, **{**entry, **errors})


def _in_order(records: Iterable[EpisodeRecord]) -> Iterator[EpisodeRecord]:
    early: dict[int, EpisodeRecord] = {}
    due = 0
    for record in records:
        early[record["index"]] = record
        while due in early:
            yield early.pop(due)
            due += 1


def _mean(total: float, count: float) -> float:
    return float(total / count) if count else np.nan


def _trace(record: EpisodeRecord, scoring: Scoring) -> Trace:
    episode = scoring.dataset[record["index"]]
    steps = np.arange(0, len(episode), scoring.stride)
    baselines = scoring.baselines.actions(episode)
    at_steps = {name: actions[steps] for name, actions in baselines.items()}
    return Trace(episode.id, steps, flat_actions(episode), np.array(record["trace"]), at_steps)
