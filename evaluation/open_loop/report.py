"""The report of an open-loop evaluation, and the measures that users can add to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ...support.arguments import real_number
from ...support.errors import ConfigError, listed
from ...support.files import PathLike
from ...support.json_files import FileFormat, number, plain
from ...support.terminal import table
from ..results import Difference, save


@runtime_checkable
class Metric(Protocol):
    """A measure of predicted against recorded actions. A subclass needs only `score`."""

    def score(self, predicted: np.ndarray, recorded: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """One number per sample, for actions of shape (N, horizon, A). `mask` (N, horizon) is false on padding.

        Predicted angles and rotations are written as near to the recorded ones as they can be.
        """

    def reduce(self, scores: np.ndarray) -> float:
        """One figure from the scores of all samples, which come in order of episode and step."""
        return float(scores.mean())

    def better(self, new: float, old: float) -> bool:
        """Whether `new` is strictly better than `old`."""
        return new < old


def name_of(metric: Metric) -> str:
    """A metric's key in `report.metrics`: its `name` if it has one, else that of its class."""
    return getattr(metric, "name", type(metric).__name__)


@dataclass(frozen=True)
class WithinTolerance(Metric):
    """The share of predictions in which every joint is within `tolerance` over the whole horizon.

    With discrete actions and a tolerance of 0 this is the accuracy.
    """

    tolerance: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", real_number("tolerance", self.tolerance, least=0))

    @property
    def name(self) -> str:
        return f"within {self.tolerance:g}"

    def score(self, predicted: np.ndarray, recorded: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.all(np.abs(predicted - recorded).max(axis=2) <= self.tolerance, axis=1, where=mask)

    def better(self, new: float, old: float) -> bool:
        return new > old


REPORT_FILE = FileFormat("gymreel.open_loop", 1, "an open-loop report")

CAVEAT = "Open loop: agreement with a recording. It does not measure task success."

_DERIVED = ("horizon", "best_baseline", "gain", "verdict", "worst_joint", "worst_episodes")
_MOST_SHOWN = 3
_OMITTED = "this report of an earlier release leaves them out of its errors"


class Labelled(dict[str, float]):
    """A dict of numbers by name, which `np.asarray` and positions also work on.

    The manual promises all three, and no plain type gives them.
    """

    def __missing__(self, key: Any) -> float:
        if isinstance(key, str):
            raise KeyError(key)
        return list(self.values())[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self.values()), dtype)


@dataclass(frozen=True, repr=False)
class Errors:
    """One predictor's errors, in the recording's units. The `per_` entries are MAE.

    Angles and rotations are compared the short way round. Each of the schema's poses also has the mean distance
    between its predicted and recorded position, and the mean angle between its two rotations.

    `scored_steps` has a digest of each episode's scored steps and their labels. A file of gymreel 0.2 has none.
    """

    mae: float
    per_joint: Labelled
    per_arm: Labelled
    per_episode: Labelled
    per_horizon: list[float]
    mse: float
    mse_per_joint: Labelled
    mse_per_arm: Labelled
    mse_per_episode: Labelled
    mse_per_horizon: list[float]
    metrics: dict[str, float]
    distance_per_hand: Labelled = field(default_factory=Labelled, kw_only=True)
    degrees_per_hand: Labelled = field(default_factory=Labelled, kw_only=True)
    scored_steps: Mapping[str, str] = field(default_factory=dict, compare=False, kw_only=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mae={self.mae:.5g}, mse={self.mse:.5g})"


@dataclass(frozen=True)
class Moment:
    """One bad prediction: its episode's id, its step, its MAE over all joints, and the joint that was furthest off.

    The other fields are empty in a file from a release that did not store them. A prediction that `failed` to decode
    has no values of its own.

    Attributes:
        joint_error: How far `predicted` is from `recorded`.
        recorded: That joint's recorded action, `ahead` steps after `step`.
        predicted: The policy's value for it.
        baselines: How far each baseline is from `recorded`.
        baseline_values: Each baseline's value for it.
        ahead: The step of the chunk at which the joint was furthest off.
        chunk: The whole prediction, as (horizon, A).
    """

    episode: str
    step: int
    mae: float
    joint: str
    joint_error: float | None = field(default=None, compare=False)
    recorded: float | None = field(default=None, compare=False)
    predicted: float | None = field(default=None, compare=False)
    baselines: Mapping[str, float] = field(default_factory=dict, compare=False)
    baseline_values: Mapping[str, float] = field(default_factory=dict, compare=False)
    ahead: int = field(default=0, compare=False)
    chunk: Sequence[Sequence[float]] = field(default=(), compare=False, repr=False)
    failed: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        place = f"{self.episode}, step {self.step}"
        if self.failed:
            return f"{place}: the tokens do not decode"
        if self.joint_error is None:
            return f"{place}: MAE {self.mae:.5g} over all joints, most in {self.joint}"
        rivals = ", ".join(f"{name} {error:.5g}" for name, error in self.baselines.items())
        return f"{place}: {self.joint} is off by {self.joint_error:.5g}" + (f" ({rivals})" if rivals else "")


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One episode's predictions, for plots.

    `recorded` is (T, A). `predicted[i]`, of shape (horizon, A), was made at `steps[i]`, and is NaN where it failed.
    Each baseline is (len(steps), A), and stays the same over the horizon.
    """

    episode: str
    steps: np.ndarray
    recorded: np.ndarray
    predicted: np.ndarray
    baselines: Mapping[str, np.ndarray]


@dataclass(frozen=True, repr=False)
class OpenLoopReport(Errors):
    """A policy's errors beside the baselines'. A baseline is None where `unavailable` says why.

    The token figures are None without a tokenizer. `clipped_label_rate` is the share of labels outside its range.
    `traces` are keyed by position in the dataset, and are not saved.
    """

    baselines: Mapping[str, Errors | None]
    unavailable: Mapping[str, str]
    samples: int
    token_accuracy: float | None
    invalid_token_rate: float | None
    failure_rate: float
    worst_moments: list[Moment]
    settings: Mapping[str, Any] = field(compare=False)
    traces: Mapping[int, Trace] = field(default_factory=dict, compare=False)
    clipped_label_rate: float | None = None

    @property
    def horizon(self) -> int:
        return len(self.per_horizon)

    @property
    def worst_episodes(self) -> list[str]:
        """Every episode's id, highest MAE first."""
        return sorted(self.per_episode, key=lambda name: -np.nan_to_num(self.per_episode[name], nan=np.inf))

    @property
    def worst_joint(self) -> str | None:
        """The joint with the highest MAE, or None if no joint has an error."""
        wrong = [name for name, mae in self.per_joint.items() if mae > 0]
        return max(wrong, key=self.per_joint.__getitem__, default=None)

    @property
    def best_baseline(self) -> str:
        """The name of the baseline with the lowest MAE."""
        return min(self._available, key=lambda name: self._available[name].mae)

    @property
    def gain(self) -> float:
        """The share of the best baseline's MAE that the policy removes: 1 is perfect, and 0 or less is no gain."""
        rival = self._available[self.best_baseline].mae
        if rival == 0:
            return 0.0 if self.mae == 0 else -math.inf
        return 1 - self.mae / rival

    @property
    def verdict(self) -> str:
        """How the policy stands against the best baseline, as a sentence."""
        rival = f"the best baseline, {self.best_baseline}"
        if math.isnan(self.mae):
            return "No prediction of the policy could be scored."
        if self._omits_failures:
            return f"{self.failure_rate:.2%} of the policy's predictions were not scored; evaluate it again."
        if self.gain == -math.inf:
            return f"The policy is worse than {rival}, which has no error."
        if self.gain <= -0.1:
            return f"The policy has {1 - self.gain:,.1f} times the error of {rival}."
        if abs(self.gain) < 0.0005:
            return f"The policy shows no gain over {rival}."
        return f"The policy's MAE is {abs(self.gain):.1%} {'below' if self.gain > 0 else 'above'} that of {rival}."

    @property
    def remarks(self) -> list[str]:
        """What else one must know to read the errors, as sentences."""
        remarks = [f"The baseline {name} is unavailable: {reason}." for name, reason in self.unavailable.items()]
        if self.token_accuracy is not None:
            remarks.append(f"Token accuracy {self.token_accuracy:.2%}, invalid tokens {self.invalid_token_rate:.2%}.")
        if self.clipped_label_rate:
            remarks.append(f"{self.clipped_label_rate:.2%} of the labels lie outside the tokenizer's range.")
        if self.failure_rate:
            counted = _OMITTED if self._omits_failures else "each joint counts as off by its whole range there"
            remarks.append(f"{self.failure_rate:.2%} of predictions failed to decode; {counted}.")
        return remarks

    @property
    def _omits_failures(self) -> bool:
        return bool(self.failure_rate) and not self.scored_steps

    @property
    def _available(self) -> dict[str, Errors]:
        return {name: errors for name, errors in self.baselines.items() if errors is not None}

    def compare(self, other: Errors) -> Difference:
        """This MAE minus that of another report or of a baseline, over the episodes that both have.

        Both must have scored the same steps of those episodes, with the same joints and horizon.
        """
        if not isinstance(other, Errors):
            raise ConfigError(f"an open-loop report compares only with another or with a baseline, not with {other!r}")
        if len(other.per_horizon) != self.horizon:
            raise ConfigError(f"horizons of {self.horizon} and {len(other.per_horizon)} do not compare")
        if list(other.per_joint) != list(self.per_joint):
            joints = f"{listed(self.per_joint)} against {listed(other.per_joint)}"
            raise ConfigError(f"the two reports are of different joints: {joints}")
        shared = [name for name in self.per_episode if name in other.per_episode]
        if not shared:
            raise ConfigError("the two reports share no scored episode")
        if self._omits_failures or (isinstance(other, OpenLoopReport) and other._omits_failures):
            raise ConfigError("a report of an earlier release leaves out its failed steps; evaluate that policy again")
        if not self._scored_the_same_steps(other, shared):
            reports = [report.settings for report in (self, other) if isinstance(report, OpenLoopReport)]
            paths = listed(dict.fromkeys(settings["dataset"]["path"] for settings in reports))
            strides = listed(dict.fromkeys(settings["stride"] for settings in reports))
            raise ConfigError(
                "the two reports scored other steps: they are of different recordings, splits, trims, robot profiles "
                f"or strides ({paths}; stride {strides})"
            )
        return Difference.of([self.per_episode[name] - other.per_episode[name] for name in shared])

    def _scored_the_same_steps(self, other: Errors, shared: Sequence[str]) -> bool:
        if self.scored_steps and other.scored_steps:
            return all(self.scored_steps[name] == other.scored_steps[name] for name in shared)
        if not isinstance(other, OpenLoopReport):
            return any(other is errors for errors in self.baselines.values())
        # A file of an earlier release. A baseline's errors depend on the data alone, so they can stand in.
        if self.settings["stride"] != other.settings["stride"]:
            return False
        witness = "mean" if self.per_episode.keys() == other.per_episode.keys() else "hold"
        ours, theirs = self.baselines.get(witness), other.baselines.get(witness)
        if ours and theirs:
            return all(math.isclose(ours.per_episode[i], theirs.per_episode[i], rel_tol=1e-6) for i in shared)
        here, there = self.settings["dataset"], other.settings["dataset"]
        return all(here.get(key) == there.get(key) for key in ("path", "split", "robot"))

    def to_dict(self) -> dict[str, Any]:
        """Everything but the traces, as plain JSON values."""
        derived = {name: getattr(self, name) for name in _DERIVED}
        stored = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "traces"}
        stored["baselines"] = {
            name: errors and replace(errors, scored_steps={})  # they are the policy's
            for name, errors in self.baselines.items()
        }
        return plain({**REPORT_FILE.header, "note": CAVEAT, **derived, **stored})

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "OpenLoopReport":
        as_stored = ("unavailable", "samples", "token_accuracy", "invalid_token_rate", "failure_rate", "settings")
        steps = document.get("scored_steps", {})
        return cls(
            **_error_fields(document, steps),
            **{name: document[name] for name in as_stored},
            clipped_label_rate=document.get("clipped_label_rate"),
            baselines={
                name: entry and Errors(**_error_fields(entry, steps)) for name, entry in document["baselines"].items()
            },
            worst_moments=[Moment(**entry) for entry in document["worst_moments"]],
        )

    def save(self, path: PathLike) -> None:
        """Write a .json file that `load_result` opens, or a .csv file with a row per episode."""
        save(path, self.to_dict(), self.episode_rows())

    def episode_rows(self) -> list[dict[str, Any]]:
        """Each episode's MAE and MSE, and the baselines'."""
        rows: list[dict[str, Any]] = [{"episode": name} for name in self.per_episode]
        for prefix, errors in {"": self, **{f"{name}_": errors for name, errors in self._available.items()}}.items():
            for row in rows:
                row[f"{prefix}mae"] = errors.per_episode[row["episode"]]
                row[f"{prefix}mse"] = errors.mse_per_episode[row["episode"]]
        return rows

    def __str__(self) -> str:
        heading = f"Episodes: {len(self.per_episode):,}. Predictions: {self.samples:,}. Horizon: {self.horizon}."
        remarks = "\n".join([self.verdict, *self.remarks])
        return "\n\n".join([f"{heading}\n{CAVEAT}", self._table(), remarks, self._worst()]).strip()

    def _table(self) -> str:
        columns = {"policy": self, **self._available}

        def lines(errors: Errors) -> list[tuple[str, float]]:
            scored = np.flatnonzero(np.isfinite(self.per_horizon)).tolist()
            ends = dict.fromkeys([*scored[:1], self.horizon - 1] if self.horizon > 1 else [])
            return [
                *{"MAE": errors.mae, "MSE": errors.mse}.items(),
                *errors.metrics.items(),
                *((f"MAE, {step} steps ahead", errors.per_horizon[step]) for step in ends),
                *((f"distance, {hand}", distance) for hand, distance in errors.distance_per_hand.items()),
                *((f"degrees, {hand}", degrees) for hand, degrees in errors.degrees_per_hand.items()),
                *((f"MAE, {arm} arm", mae) for arm, mae in errors.per_arm.items()),
                *((f"  {joint}", mae) for joint, mae in errors.per_joint.items()),
            ]

        rows = zip(*map(lines, columns.values()), strict=True)
        return table([["", *columns], *([row[0][0], *(value for _, value in row)] for row in rows)], digits=5)

    def _worst(self) -> str:
        episodes = self.worst_episodes[:_MOST_SHOWN]
        rows = [("worst episode", f"{name}: MAE {self.per_episode[name]:.5g}") for name in episodes]
        if joint := self.worst_joint:
            rows.insert(0, ("worst joint", f"{joint}: MAE {self.per_joint[joint]:.5g}"))
        return table([*rows, *(("worst moment", moment) for moment in self.worst_moments[:_MOST_SHOWN])])


def _error_fields(entry: Mapping[str, Any], scored_steps: Mapping[str, str]) -> dict[str, Any]:
    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return Labelled({name: number(item) for name, item in value.items()})
        return [number(item) for item in value] if isinstance(value, list) else number(value)

    entry = {"distance_per_hand": {}, "degrees_per_hand": {}, **entry}  # gymreel 0.2 did not have them
    restored = {part.name: restore(entry[part.name]) for part in fields(Errors) if part.name != "scored_steps"}
    return {**restored, "metrics": dict(restored["metrics"]), "scored_steps": scored_steps}
