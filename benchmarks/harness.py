"""What all benchmarks share: taking turns, targets, and the table of results."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Comparison:
    """Our speed and a rival's at the same work, from the same run. Higher is better."""

    work: str
    rival: str
    ours: float
    theirs: float
    target: float = 1.0
    unit: str = "steps/s"

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def samples() -> Path:
    """The folder of sample recordings."""
    return Path(os.environ.get("GYMREEL_SAMPLES") or sys.exit("Set GYMREEL_SAMPLES to the folder of sample recordings"))


def rate(work: Callable[[], int]) -> float:
    """Items a second, for a function that returns how many it did."""
    start = time.perf_counter()
    return work() / (time.perf_counter() - start)


def in_new_process(code: str) -> str:
    """What a piece of Python prints."""
    return subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def take_turns(contenders: Mapping[str, Callable[[], float]], rounds: int = 5) -> dict[str, float]:
    """The median of each contender's measurements. They alternate, so that a busy moment falls on all alike."""
    measured = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in measured) for name in contenders}


def best_of_five(measure: Callable[[], float]) -> float:
    """For tf.data, which leaves a core idle in some runs, however many threads it is given."""
    return max(measure() for _ in range(5))


def report(name: str, comparisons: list[Comparison]) -> None:
    """Print a Markdown table, and save it for the chart."""
    print("| work | gymreel | rival | theirs | ratio | target |\n|---|---|---|---|---|---|")
    for row in comparisons:
        verdict = "" if row.ratio >= row.target else " (missed)"
        print(
            f"| {row.work} | {_figure(row.ours)} {row.unit} | {row.rival} | {_figure(row.theirs)} "
            f"| {row.ratio:.2f}× | {row.target:g}×{verdict} |"
        )
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps([asdict(row) for row in comparisons], indent=1))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
