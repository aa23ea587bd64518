"""Open-loop evaluation: the policy's predictions against a recording."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from ...actions import Tokenizer, load_tokenizer
from ...actions.loading import is_kind
from ...episodes import Dataset, open_dataset
from ...samples import PolicyIO, as_io
from ...samples.coding import ActionCoding, groups_of
from ...samples.fitting import as_any_io, plain_io
from ...samples.mixture import Mixture, MixtureIO
from ...support.arguments import as_path, whole_number
from ...support.errors import ConfigError, listed, option
from ...support.executors import Executor
from ...support.files import PathLike
from ..executors import EpisodeRecords, episode_records
from ..journal import EpisodeRecord, Journal, checked_name, checksum, describe, describe_weights
from ..policies.driver import Driver, Seated, as_policy
from ..policies.lerobot import LeRobotPolicy
from ..policies.outputs import as_numbers, as_tokens, refuse_integers, wrong_output
from ..policies.policy import Policy
from .batches import walk_rows
from .mixture import MixtureReport
from .report import Metric, OpenLoopReport, name_of
from .scoring import Baselines, EpisodeScorer, Scoring, WorstEvents
from .totals import summarize

# Rows idle at the end of each round of episodes that a Ray worker takes, so a round is several batches deep.
_EPISODES_PER_ROW = 4


@overload
def evaluate_open_loop(policy: Any, ds: Mixture, *arguments: Any, **options: Any) -> MixtureReport: ...


@overload
def evaluate_open_loop(
    policy: Any,
    ds: Dataset | PathLike,
    horizon: int | None = ...,
    stride: int = ...,
    history: int | None = ...,
    cameras: Sequence[str] | None = ...,
    image_size: Any = ...,
    tokenizer: Tokenizer | PathLike | None = ...,
    *,
    io: PolicyIO | PathLike | None = ...,
    batch_size: int = ...,
    metrics: Iterable[Metric] = ...,
    traces: Iterable[int] = ...,
    output: PathLike | None = ...,
    policy_name: str | None = ...,
    executor: str = ...,
    workers: int | None = ...,
    ray_options: Mapping[str, Any] | None = ...,
) -> OpenLoopReport: ...


def evaluate_open_loop(  # type: ignore[misc]
    policy: Any,
    ds: Dataset | Mixture | PathLike,
    horizon: int | None = None,
    stride: int = 1,
    history: int | None = None,
    cameras: Sequence[str] | None = None,
    image_size: Any = None,
    tokenizer: Tokenizer | PathLike | None = None,
    *,
    io: PolicyIO | MixtureIO | PathLike | None = None,
    batch_size: int = 8,
    metrics: Iterable[Metric] = (),
    traces: Iterable[int] = (),
    output: PathLike | None = None,
    policy_name: str | None = None,
    executor: str = "local",
    workers: int | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> OpenLoopReport | MixtureReport:
    """Score a policy's predictions against recorded actions, beside baselines that have learned nothing.

    Args:
        policy: A function from a batch of observations to (B, A) or (B, horizon, A) actions or their tokens, with
            an optional `reset(mask)`.
        ds: A dataset, or the path of one. A mixture is scored by source, and gives a `MixtureReport`.
        horizon: How many steps of each prediction are scored; by default all.
        stride: The policy is asked at every `stride`th step.
        history: Gives observations a second axis with this many consecutive steps, oldest first. A lerobot policy
            gets as many as it looks at.
        cameras: The cameras that the policy sees; by default all.
        image_size: Their (height, width); by default as recorded.
        tokenizer: For a token policy, the tokenizer that it was trained with, or its file.
        io: What the policy was trained with, or its file. It stands for the four arguments above, and errors are
            still in the robot's units.
        batch_size: Rows in the policy's batch, each following one episode. It changes no result.
        metrics: Further measures, for the policy and the baselines alike.
        traces: Positions of the episodes whose predictions are kept, in `report.traces`.
        output: The journal: a file that gets each finished episode, so that the same call resumes.
        policy_name: Saved with the report. `output` is refused under another name.
        executor: "local", or "ray" for the cluster that `ray.init` connected to.
        workers: How many Ray workers; by default as many as the cluster has room for.
        ray_options: Ray's options for each worker, such as {"num_gpus": 1}.
    """
    policy = as_policy(policy)
    if isinstance(ds, Mixture):
        return _by_source(**locals())
    runner = Executor(executor, workers, ray_options)
    if workers and executor == "local":
        raise ConfigError('workers needs executor="ray"; frames are decoded on every core without it')
    dataset = ds if isinstance(ds, Dataset) else open_dataset(ds)
    if not len(dataset):
        raise ConfigError(f"no episode of {dataset.path} is selected")
    horizon = None if horizon is None else whole_number("horizon", horizon)
    stride, batch_size = whole_number("stride", stride), whole_number("batch_size", batch_size)
    traces = traces if isinstance(traces, Iterable) and not isinstance(traces, str) else [traces]
    kept = sorted({whole_number("each of traces", position, 0, len(dataset) - 1) for position in traces})
    if io is None:
        tokenizer = None if tokenizer is None else _checked_tokenizer(tokenizer, dataset)
        steps = tokenizer.horizon if tokenizer else None
        coding = ActionCoding(dataset.action_layout, steps, tokenizer, groups=groups_of(dataset))
        history = policy.history if history is None and isinstance(policy, LeRobotPolicy) else history
        view = plain_io(dataset, cameras, image_size, history)
    else:
        settled = {"history": history, "cameras": cameras, "image_size": image_size, "tokenizer": tokenizer}
        if given := [option(name) for name, value in settled.items() if value is not None]:
            raise ConfigError(f"{option('io')} already says what the policy sees and gives: leave out {listed(given)}")
        io = as_io(io)
        io.check_fits(dataset)
        coding, view = io.coding, io
    if horizon and (io or coding.horizon) and horizon > coding.start + (coding.horizon or 1):
        whose = "io" if io else "tokenizer"
        reach = coding.start + (coding.horizon or 1)
        raise ConfigError(f"horizon is {horizon}, but the {whose}'s chunks have {reach} steps from the observation on")
    scoring = Scoring(dataset, horizon, stride, coding, checked_metrics(metrics), Baselines(dataset), kept)
    settings = describe(
        {
            "dataset": dataset,
            "observations": {name: of.shape for name, of in {**view.sensor_signals, **view.frame_signals}.items()},
            "horizon": horizon,
            "stride": stride,
            "history": view.history,
            "tokenizer": None if io else coding.tokenizer,
            "io": io,
            "metrics": [name_of(metric) for metric in scoring.metrics],
            "policy_name": checked_name(policy_name),
        }
    )
    journal = None
    if output is not None:
        journal = Journal(output, dict(settings, policy_weights=describe_weights(policy), traces=kept), dataset)
    job = Predictions(policy, scoring, view, batch_size, io)
    with closing(episode_records(runner, job, len(dataset), journal)) as records:
        return summarize(records, scoring, settings)


def _by_source(policy: Policy, ds: Mixture, io: Any, output: PathLike | None, **options: Any) -> MixtureReport:
    """Each source under its own io, and with a journal of its own."""
    io = None if io is None else as_any_io(io)
    if isinstance(io, MixtureIO) and len(io.sources) != len(ds.datasets):
        raise ConfigError(f"the io was fitted to {len(io.sources)} datasets, and the mixture has {len(ds.datasets)}")
    options = {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
    journal = None if output is None else as_path("output", output)
    reports = []
    for number, (dataset, keys) in enumerate(zip(ds.datasets, ds.keys, strict=True)):
        if isinstance(io, MixtureIO):
            options["io"] = io.source(number)
        else:
            dataset = dataset.rename({own: name for name, own in keys.items()}) if keys else dataset
            options["io"] = io
        own_journal = journal and journal.with_stem(f"{journal.stem}-{number}")
        reports.append(evaluate_open_loop(policy, dataset, output=own_journal, **options))
    return MixtureReport(tuple(reports), ds.weights)


@dataclass(frozen=True)
class Predictions:
    """The open-loop job."""

    policy: Policy
    scoring: Scoring
    view: PolicyIO  # `io`, or without one the recording as it is
    batch_size: int
    io: PolicyIO | None
    only_first_steps: bool = False

    @property
    def capacity(self) -> int:
        return self.batch_size * _EPISODES_PER_ROW

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        positions = list(waiting)
        waiting.clear()
        driver, events = Driver(self.policy, self.io), WorstEvents()
        rows = driver.rows(min(self.batch_size, len(positions)))
        scorers: dict[int, EpisodeScorer] = {}
        steps = (self.io.horizon or 1) if self.io else None
        dataset = self.scoring.dataset
        stride = int(dataset.lengths.max()) if self.only_first_steps else self.scoring.stride
        with closing(walk_rows(dataset, self.view, positions, rows, stride)) as walk:
            for places, batch in walk:
                starts = np.array([place is not None and place.step == 0 for place in places])
                playing = np.array([place is not None for place in places])
                output = driver.ask(batch, starts, playing)
                predictions = self._checked(self.io.narrowed_output(output) if self.io else output, rows, steps)
                steps = predictions.shape[1]
                for row, place in enumerate(places):
                    if place is None:
                        continue
                    if self.only_first_steps:
                        yield {"index": place.position, "first": checksum(predictions[row]).tolist()}
                        continue
                    if place.step == 0:
                        scorers[row] = EpisodeScorer(self.scoring, place.episode, place.position, events)
                    if record := scorers[row].add(predictions[row]):
                        yield record

    def first_steps(self) -> "Predictions":
        return replace(self, only_first_steps=True)

    def repeating(self, record: EpisodeRecord) -> "Predictions":
        return replace(self, policy=Seated(self.policy, 0, min(self.batch_size, len(self.scoring.dataset))))

    def outcome(self, record: EpisodeRecord) -> dict[str, Any]:
        return {"sums": record["sums"]["policy"], "scores": record["scores"].get("policy", {})}

    def task_of(self, record: EpisodeRecord) -> str:
        return self.scoring.dataset[record["index"]].instruction

    def can_use(self, record: EpisodeRecord) -> bool:
        has_failures = sum(record["sums"]["policy"]["steps"]) < record["labelled_steps"]
        return "first" in record or not (
            (has_failures and self.scoring.metrics) or self.scoring.quantities.has_rotations
        )

    def _checked(self, output: Any, rows: int, steps: int | None) -> np.ndarray:
        """A copy of the output as (rows, steps, width). `steps` is None until the first batch has shown it."""
        tokenizer, horizon = self.scoring.coding.tokenizer, self.scoring.horizon or 1
        if tokenizer is None:
            predictions = self._actions(output, rows)
        elif tokenizer.horizon is not None:
            return as_tokens(output, tokenizer, rows, steps=1)
        else:
            predictions = as_tokens(output, tokenizer, rows, steps)
        if self.scoring.coding.start + predictions.shape[1] < horizon:
            raise ValueError(f"horizon is {horizon}, but the policy predicts {predictions.shape[1]} steps")
        if steps not in (None, predictions.shape[1]):
            raise ValueError(f"the policy predicted {steps} steps at first, and then {predictions.shape[1]}")
        return predictions

    def _actions(self, output: Any, rows: int) -> np.ndarray:
        coding = self.scoring.coding
        array, width = (
            as_numbers(coding.joined(output) if isinstance(output, Mapping) else output, rows),
            coding.coded_layout.width,
        )
        if not coding.layout.whole.any():
            refuse_integers(array)
        if self.io and array.shape[1:] != coding.shape and array.shape[1:] != (1, *coding.shape):
            raise wrong_output(array, f"shape {(rows, *coding.shape)}, as the io has it")
        if not ((array.ndim in (2, 3) and array.shape[-1] == width) or (width == 1 and array.ndim < 3)):
            raise wrong_output(array, f"shape ({rows}, {width}) or ({rows}, horizon, {width})")
        return array.reshape(rows, -1, width).copy()


def _checked_tokenizer(given: Any, dataset: Dataset) -> Tokenizer:
    if not isinstance(given, Tokenizer | str | os.PathLike) or is_kind(given):
        raise ConfigError(
            f"tokenizer must be the one that the policy was trained with, or its saved file, not {given!r}: "
            "one fitted to this data would give the tokens another meaning"
        )
    tokenizer = given if isinstance(given, Tokenizer) else load_tokenizer(given)
    tokenizer.check_fits(dataset)
    return tokenizer


def checked_metrics(given: Iterable[Metric]) -> list[Metric]:
    metrics = list(given) if isinstance(given, Iterable) else [given]
    for metric in metrics:
        if not isinstance(metric, Metric) or isinstance(metric, type):
            raise ConfigError(f"a metric is an object with score, reduce and better, not {metric!r}")
    names = [name_of(metric) for metric in metrics]
    if len(set(names)) < len(names):
        raise ConfigError(f"metrics must have different names, not {listed(names)}")
    return metrics
