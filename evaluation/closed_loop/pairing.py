"""Comparing two closed-loop results, episode by episode."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...support.errors import ConfigError, listed
from ..statistics import Difference
from .episode_result import EpisodeResult, outcomes

# Arguments of an env that change what a policy is shown, and not what it has to do.
_PRESENTATION = {
    *("render_mode", "obs_type", "cameras", "image_size", "resize", "width", "height", "camera_name", "camera_id"),
    *("observation_width", "observation_height", "visualization_width", "visualization_height"),
}


@dataclass(frozen=True)
class ResultDifference(Difference):
    """The difference of the returns, and of the success rates where both results have them."""

    success: Difference | None = None
    any_success: Difference | None = None

    def __str__(self) -> str:
        shares = {"success rate": self.success, "success at any step": self.any_success}
        return "\n".join([super().__str__(), *(f"{label}: {part}" for label, part in shares.items() if part)])


def check_same_task(ours: Mapping[str, Any], theirs: Mapping[str, Any], with_limits: bool) -> None:
    """Refuse settings that describe different tasks. Limits on the steps matter only where one was reached."""
    if not (ours.get("env") and theirs.get("env")):
        return
    one, other = _task(ours, with_limits), _task(theirs, with_limits)
    keys = ["the env"] if one["the env"] != other["the env"] else list({**one, **other})
    changes = [
        f"{key} is {one.get(key)!r:.200} and {other.get(key)!r:.200}" for key in keys if one.get(key) != other.get(key)
    ]
    if changes:
        raise ConfigError(
            f"results of different tasks do not compare: {listed(changes)}. Give allow_other_task= to do it anyway"
        )


def paired_difference(
    ours: Sequence[EpisodeResult], theirs: Sequence[EpisodeResult], is_replay: bool
) -> ResultDifference:
    positions = _positions(theirs, is_replay)
    pairs = [(mine, positions[key]) for key, mine in _positions(ours, is_replay).items() if key in positions]
    if not pairs:
        raise ConfigError("the two results share no episode's seed; evaluate both with the same seed=")

    def between(first: Sequence[float] | None, second: Sequence[float] | None) -> Difference | None:
        return Difference.of([first[i] - second[j] for i, j in pairs]) if first and second else None

    return ResultDifference(
        **vars(between([episode.score for episode in ours], [episode.score for episode in theirs])),
        success=between(outcomes(ours, at_any_step=False), outcomes(theirs, at_any_step=False)),
        any_success=between(outcomes(ours, at_any_step=True), outcomes(theirs, at_any_step=True)),
    )


def _positions(episodes: Sequence[EpisodeResult], is_replay: bool) -> dict[tuple[int, int], int]:
    """Where each episode stands, by its seed and which use of that seed it is. In a replay env, its index counts."""
    uses: Counter[int] = Counter()
    positions = {}
    for position, episode in enumerate(episodes):
        uses[episode.seed] += 1
        positions[episode.seed, episode.index if is_replay else uses[episode.seed]] = position
    return positions


def _task(settings: Mapping[str, Any], with_limits: bool) -> dict[str, Any]:
    innermost, *wrappers = settings["env"]
    made: Mapping[str, Any] = innermost if isinstance(innermost, Mapping) else {innermost: {}}
    ((name, arguments),) = made.items()
    task = {"the env": name, **{key: value for key, value in arguments.items() if key not in _PRESENTATION}}
    if settings.get("dataset"):  # however it was named, and wherever it lay
        task["dataset"] = settings["dataset"]["digest"]
        task["tokenizer"] = settings.get("tokenizer") if "tokenizer" in task else None
    if with_limits:
        task["max_steps"] = settings.get("max_steps")
        task["TimeLimit"] = [wrapper["TimeLimit"] for wrapper in wrappers if "TimeLimit" in wrapper]
    return task
