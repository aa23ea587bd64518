"""Evaluating a suite of Atari games over several training runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...support.arguments import as_path, name_list, one_of, whole_number
from ...support.errors import ConfigError, listed
from ...support.files import PathLike
from ...support.json_files import FileFormat, number, plain
from ...support.terminal import counted, table
from ..results import Interval, describe_interval, interquartile_mean, save, stratified_interval
from .atari_scores import ATARI_57, ATARI_100K, SOURCE, game_name, human_normalized
from .evaluate import evaluate
from .result import Result

SUITE_FILE = FileFormat("gymreel.suite", 1, "a suite's result")

_FOLDERS = ("output", "videos", "record")
_SUITES = {"atari_57": ATARI_57, "atari_100k": ATARI_100K}

# Each takes scores of shape (..., runs, games).
_AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "median": lambda scores: np.median(scores.mean(axis=-2), axis=-1),
    "iqm": lambda scores: interquartile_mean(scores.reshape(*scores.shape[:-2], -1)),
    "mean": lambda scores: scores.mean(axis=(-2, -1)),
}


@dataclass(frozen=True, repr=False)
class SuiteResult:
    """Each game's raw score in each run, and their human-normalised aggregates as rliable defines them.

    `SuiteResult({"pong": [20.1, 18.3], ...})` aggregates scores from elsewhere. `results` has each game's `Result`
    for each run. The aggregates are None if a game was cut off, and their intervals are NaN for a single run.
    """

    scores: Mapping[str, Sequence[float]]
    results: Mapping[str, Sequence[Result]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.scores, Mapping):
            raise ConfigError(f'scores must map each game to its runs, as {{"pong": [20.1]}}, not {self.scores!r:.100}')
        scores = [np.array(runs, float, ndmin=1).tolist() for runs in self.scores.values()]
        games = _checked_games(self.scores)
        if len({len(runs) for runs in scores}) > 1 or np.ndim(scores) != 2 or not np.size(scores):
            raise ConfigError("every game needs one score for each run, and all the same number of runs")
        object.__setattr__(self, "scores", dict(zip(games, scores, strict=True)))

    @property
    def cut_games(self) -> list[str]:
        """The games that were cut off sooner than the human's were, and so have no human-normalised score."""
        return [game for game, runs in self.results.items() if any(run.human_normalized is None for run in runs)]

    @cached_property
    def normalized(self) -> np.ndarray | None:
        """The human-normalised scores as (runs, games), which is what rliable takes."""
        if self.cut_games:
            return None
        return np.array([[human_normalized(game, score) for score in runs] for game, runs in self.scores.items()]).T

    @property
    def median(self) -> float | None:
        """The median over the games of each game's mean over the runs."""
        return self._aggregate("median")

    @property
    def iqm(self) -> float | None:
        """The mean of the middle half of all runs of all games."""
        return self._aggregate("iqm")

    @property
    def mean(self) -> float | None:
        return self._aggregate("mean")

    @cached_property
    def median_interval(self) -> Interval | None:
        """The 95% stratified bootstrap interval of `median`."""
        return self._interval("median")

    @cached_property
    def iqm_interval(self) -> Interval | None:
        return self._interval("iqm")

    @cached_property
    def mean_interval(self) -> Interval | None:
        return self._interval("mean")

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain JSON values."""
        summary = {key: getattr(self, key) for name in _AGGREGATES for key in (name, f"{name}_interval")}
        results = {game: [run.to_dict() for run in runs] for game, runs in self.results.items()}
        return plain({**SUITE_FILE.header, "summary": summary, "scores": self.scores, "results": results})

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "SuiteResult":
        scores = {game: list(map(number, runs)) for game, runs in document["scores"].items()}
        return cls(scores, {game: list(map(Result.from_dict, runs)) for game, runs in document["results"].items()})

    def save(self, path: PathLike) -> None:
        """Write a .json file that `load_result` opens, or a .csv file with a row per game and run."""
        rows = [
            {"game": game, "run": run, "score": score}
            for game, runs in self.scores.items()
            for run, score in enumerate(runs)
        ]
        save(path, self.to_dict(), rows)

    def __repr__(self) -> str:
        return f"SuiteResult({counted(len(self.scores), 'game')}, median={self.median}, iqm={self.iqm})"

    def __str__(self) -> str:
        means, cut = {game: float(np.mean(runs)) for game, runs in self.scores.items()}, self.cut_games
        rows = [(game, mean, None if game in cut else human_normalized(game, mean)) for game, mean in means.items()]
        games = table([("game", "score", "human-normalised"), *rows], numbers=(1, 2))
        if cut:
            return f"{games}\n\nNo aggregates, since these games were cut off: {listed(cut)}"
        aggregates = [
            (label, getattr(self, name), describe_interval(getattr(self, f"{name}_interval"), ".4g"))
            for label, name in (("median", "median"), ("IQM", "iqm"), ("mean", "mean"))
        ]
        runs = counted(len(next(iter(self.scores.values()))), "run")
        return f"{games}\n\nOver {runs} of each game, by {SOURCE}:\n{table(aggregates)}"

    def _aggregate(self, name: str) -> float | None:
        return None if self.normalized is None else float(_AGGREGATES[name](self.normalized))

    def _interval(self, name: str) -> Interval | None:
        return None if self.normalized is None else stratified_interval(self.normalized, _AGGREGATES[name])


def evaluate_suite(
    policy_for: Callable[[str, int], Any],
    config: Any = "atari_100k",
    games: str | Iterable[str] = "atari_100k",
    runs: int = 1,
    seed: int = 0,
    **options: Any,
) -> SuiteResult:
    """Evaluate each of `runs` training runs on each game.

    Args:
        policy_for: Gives the policy of a game and a run, as in `policy_for("ms_pacman", 0)`.
        config: The protocol: a preset, YAML path or dict, whose `env_id` is set to each game.
        games: "atari_100k", "atari_57", or names or env ids of Atari-57 games.
        seed: Run r is evaluated with the seed `seed + r`.
        options: For `evaluate`. `output`, `videos` and `record` name folders, with an entry for each game and run.
    """
    is_suite = isinstance(games, str) and games.lower().startswith("atari")
    names = _checked_games(_SUITES[one_of("games", games, _SUITES)] if is_suite else name_list("games", games))
    runs, seed = whole_number("runs", runs), whole_number("seed", seed, least=0)
    if not callable(policy_for) or "env_id" in options:
        raise ConfigError("evaluate_suite takes a function of (game, run) that gives the policy, and games=")

    folders = {key: as_path(key, options[key]) for key in _FOLDERS if options.get(key) is not None}

    def one(game: str, run: int) -> Result:
        entries = {"output": f"{game}-{run}.jsonl", "videos": f"{game}-{run}", "record": f"{game}-{run}"}
        places = {key: folder / entries[key] for key, folder in folders.items()}
        env_id = f"ALE/{game.title().replace('_', '')}-v5"
        return evaluate(policy_for(game, run), config, seed=seed + run, env_id=env_id, **{**options, **places})

    results = {game: [one(game, run) for run in range(runs)] for game in names}
    return SuiteResult({game: [result.mean for result in played] for game, played in results.items()}, results)


def _checked_games(games: Iterable[str]) -> list[str]:
    names = [game_name(game) for game in games]
    if not names or len(set(names)) < len(names):
        raise ConfigError(f"a suite needs at least one game, and each only once, not: {listed(names)}")
    return names
