"""The open-loop report of a mixture: one report for each of its sources."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...support.errors import ConfigError
from ...support.files import PathLike
from ...support.json_files import FileFormat, plain
from ...support.terminal import table
from ..results import Difference, save
from .report import CAVEAT, OpenLoopReport

MIXTURE_REPORT_FILE = FileFormat("gymreel.open_loop_mixture", 1, "the open-loop report of a mixture")


@dataclass(frozen=True, repr=False)
class MixtureReport:
    """A report for each source, in the mixture's order. Their errors are in different units, so none is pooled.

    `report[n]` is `report.sources[n]`, and `weights` are the mixture's.
    """

    sources: tuple[OpenLoopReport, ...]
    weights: tuple[float, ...]

    def __getitem__(self, source: int) -> OpenLoopReport:
        return self.sources[source]

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def gain(self) -> float:
        """The weighted mean of the sources' gains over their best baselines."""
        return self._weighted([report.gain for report in self.sources])

    @property
    def failure_rate(self) -> float:
        """The mean share of steps whose tokens do not decode, by the same weights."""
        return self._weighted([report.failure_rate for report in self.sources])

    @property
    def token_accuracy(self) -> float | None:
        """The weighted mean of the sources' token accuracies, or None without a tokenizer."""
        shares = [report.token_accuracy for report in self.sources if report.token_accuracy is not None]
        return self._weighted(shares) if shares else None

    def compare(self, other: "MixtureReport") -> list[Difference]:
        """For each source, this MAE minus the other report's."""
        if not isinstance(other, MixtureReport) or len(other) != len(self):
            raise ConfigError(f"a report of {len(self)} sources compares only with another, not with {other!r}")
        return [ours.compare(theirs) for ours, theirs in zip(self.sources, other.sources, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """Everything but the traces, as plain JSON values."""
        sources = [report.to_dict() for report in self.sources]
        return plain({**MIXTURE_REPORT_FILE.header, "gain": self.gain, "weights": self.weights, "sources": sources})

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "MixtureReport":
        return cls(tuple(map(OpenLoopReport.from_dict, document["sources"])), tuple(document["weights"]))

    def save(self, path: PathLike) -> None:
        """Write a .json file that `load_result` opens, or a .csv file with a row per source and episode."""
        rows = [{"source": n, **row} for n, report in enumerate(self.sources) for row in report.episode_rows()]
        save(path, self.to_dict(), rows)

    def __repr__(self) -> str:
        return f"MixtureReport({len(self)} sources, gain={self.gain:.3g})"

    def __str__(self) -> str:
        rows: list[tuple[object, ...]] = [
            ("source", "recording", "MAE", "best baseline", "gain", "failed", "worst joint")
        ]
        for number, report in enumerate(self.sources):
            figures = report.mae, report.best_baseline, f"{report.gain:.1%}", f"{report.failure_rate:.2%}"
            rows.append((number, report.settings["dataset"]["path"], *figures, report.worst_joint or "none"))
        return f"{CAVEAT}\n\n{table(rows, digits=5)}\n\nThe gain, weighted as the mixture is: {self.gain:.1%}."

    def _weighted(self, figures: list[float]) -> float:
        counts = np.array(self.weights) > 0  # a gain may be minus infinity
        return float(np.average(np.array(figures)[counts], weights=np.array(self.weights)[counts]))
