"""The result of one episode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ...support.json_files import number


@dataclass(frozen=True)
class EpisodeResult:
    """One whole episode. `info` holds the last step's numbers.

    `success` is that of the last step, and `any_success` whether some step had it. They are None where the env did
    not say, and `any_success` also where a file of gymreel 0.1 does not.
    """

    index: int
    seed: int
    score: float
    length: int
    truncated: bool
    success: bool | None
    failed_steps: int
    info: Mapping[str, float]
    any_success: bool | None = None
    clipped_labels: int = 0

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "EpisodeResult":
        entry = {"any_success": entry["success"] or None, "clipped_labels": 0, **entry}
        known = {part.name: entry[part.name] for part in fields(cls)}
        info = {key: number(value) for key, value in entry["info"].items()}
        return cls(**{**known, "score": number(entry["score"]), "info": info})


def outcomes(episodes: Sequence[EpisodeResult], at_any_step: bool) -> list[bool] | None:
    """Whether each episode succeeded, or None if that is not known. One of which the env said nothing did not."""
    if all(episode.success is None and episode.any_success is None for episode in episodes):
        return None
    if at_any_step and any(episode.any_success is None and episode.success is not None for episode in episodes):
        return None
    return [bool(episode.any_success if at_any_step else episode.success) for episode in episodes]
