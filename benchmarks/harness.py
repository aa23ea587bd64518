"""What all benchmarks share: taking turns, targets, and the table of results."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"

Call = tuple[Any, ...]  # a function of a benchmark, and its arguments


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


def sustained_rate(work: Callable[[], int], seconds: float = 0.7) -> float:
    """`rate`, with the work repeated until it has taken long enough to be timed well."""
    start, done = time.perf_counter(), 0
    while (taken := time.perf_counter() - start) < seconds:
        done += work()
    return done / taken


def in_new_process(code: str, **variables: str) -> str:
    """What a piece of Python prints."""
    command, environment = [sys.executable, "-c", code], os.environ | variables
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=environment).stdout.strip()


def measure(*calls: Call) -> list[Any]:
    """What each call returns, all in one new process that has no index of gymreel's or lerobot's yet."""
    lines = ["import json; results = []"]
    for function, *arguments in calls:
        plain = tuple(str(value) if isinstance(value, Path) else value for value in arguments)
        module = Path(function.__code__.co_filename).stem  # its __module__ may be __main__
        lines.append(f"from benchmarks.{module} import {function.__name__} as f; results.append(f(*{plain!r}))")
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME", "HF_LEROBOT_HOME"), folder)
        printed = in_new_process("\n".join([*lines, "print(json.dumps(results))"]), HF_HUB_OFFLINE="1", **caches)
    return json.loads(printed.splitlines()[-1])


def race(*processes: Mapping[Any, Call], rounds: int = 3, pick: Callable = statistics.median) -> dict[Any, float]:
    """Each named call's figure. The calls of one mapping share a process, and the processes take turns."""
    turns = [[figure for calls in processes for figure in measure(*calls.values())] for _ in range(rounds)]
    names = [name for calls in processes for name in calls]
    return dict(zip(names, map(pick, zip(*turns, strict=True)), strict=True))


def take_turns(contenders: Mapping[str, Callable[[], float]], rounds: int = 5) -> dict[str, float]:
    """The median of each contender's measurements. They alternate, so that a busy moment falls on all alike."""
    measured = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in measured) for name in contenders}


def best_of_ten(calls: Mapping[Any, Call]) -> dict[Any, float]:
    """For tf.data, which leaves a core idle in some runs, however many threads it is given."""
    return race(calls, rounds=10, pick=max)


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
