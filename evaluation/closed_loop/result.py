"""The result of a closed-loop evaluation."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...frames.resize import as_size
from ...support.arguments import whole_number
from ...support.errors import ConfigError
from ...support.files import PathLike
from ...support.json_files import FileFormat, plain
from ...support.terminal import table
from ..saving import save
from ..statistics import Interval, bootstrap_interval, describe_interval, interquartile_mean, share_interval
from . import atari_scores
from .episode_result import EpisodeResult, outcomes
from .pairing import ResultDifference, check_same_task, paired_difference
from .videos import Video, padded_array

RESULT_FILE = FileFormat("gymreel.closed_loop", 1, "a closed-loop result")

_SUMMARY = (
    *("mean", "std", "min", "max", "iqm", "iqm_interval", "success_rate", "success_interval", "any_success_rate"),
    *("any_success_interval", "truncated", "failure_rate", "clipped_label_rate", "human_normalized", "info"),
)


@dataclass(frozen=True, repr=False)
class Result:
    """The episodes of an evaluation, in order, and their statistics. `game` is set for Atari."""

    episodes: tuple[EpisodeResult, ...]
    game: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)
    videos: Mapping[str, Video] = field(default_factory=dict, compare=False)

    @property
    def returns(self) -> np.ndarray:
        return np.array([episode.score for episode in self.episodes], float)

    @property
    def lengths(self) -> np.ndarray:
        return np.array([episode.length for episode in self.episodes])

    @property
    def seeds(self) -> list[int]:
        """Each episode's seed, as `env.reset` takes it."""
        return [episode.seed for episode in self.episodes]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    @property
    def min(self) -> float:
        return float(self.returns.min())

    @property
    def max(self) -> float:
        return float(self.returns.max())

    @property
    def iqm(self) -> float:
        """The mean of the middle half of the returns."""
        return float(interquartile_mean(self.returns))

    @cached_property
    def iqm_interval(self) -> Interval:
        """The IQM's 95% bootstrap interval."""
        return bootstrap_interval(self.returns, interquartile_mean)

    @property
    def success_rate(self) -> float | None:
        """The share of all episodes that ended in success, or None where the env never said."""
        return _share(outcomes(self.episodes, at_any_step=False))

    @property
    def success_interval(self) -> Interval | None:
        """The 95% Wilson interval of `success_rate`."""
        return self._interval(self.success_rate)

    @property
    def any_success_rate(self) -> float | None:
        """The share of all episodes in which some step was a success, inside a chunk too."""
        return _share(outcomes(self.episodes, at_any_step=True))

    @property
    def any_success_interval(self) -> Interval | None:
        """The 95% Wilson interval of `any_success_rate`."""
        return self._interval(self.any_success_rate)

    @property
    def truncated(self) -> int:
        """How many episodes were cut off."""
        return sum(episode.truncated for episode in self.episodes)

    @property
    def failure_rate(self) -> float:
        """The share of steps at which the policy's tokens could not be decoded."""
        return sum(episode.failed_steps for episode in self.episodes) / int(self.lengths.sum())

    @property
    def clipped_label_rate(self) -> float:
        """In a replay env, the share of steps whose recorded action lies outside the tokenizer's range."""
        return sum(episode.clipped_labels for episode in self.episodes) / int(self.lengths.sum())

    @property
    def info(self) -> dict[str, float]:
        """The mean of each number in the last step's info, over the episodes that have it."""
        values = defaultdict(list)
        for episode in self.episodes:
            for key, value in episode.info.items():
                values[key].append(value)
        return {key: float(np.mean(numbers)) for key, numbers in values.items()}

    @property
    def human_normalized(self) -> float | None:
        """The mean return where random play is 0 and a human is 1.

        It is None outside Atari-57, and where a game was cut off sooner than the human's were.
        """
        if self.game is None or self.game not in atari_scores.RANDOM_AND_HUMAN:
            return None
        cut_at = (episode.info.get("episode_frame_number", 0) for episode in self.episodes if episode.truncated)
        if any(frames < atari_scores.FRAME_CAP for frames in cut_at):
            return None
        return atari_scores.human_normalized(self.game, self.mean)

    def compare(self, other: "Result", allow_other_task: bool = False) -> ResultDifference:
        """These returns and successes minus `other`'s, over the episodes that both played from the same seed.

        Results of another env, or of one with other arguments or limits, need `allow_other_task`.
        """
        if not isinstance(other, Result):
            raise ConfigError(f"a closed-loop result compares only with another, not with {other!r}")
        if self.game != other.game:
            raise ConfigError(f"results of different games do not compare: {self.game} and {other.game}")
        if not allow_other_task:
            check_same_task(self.settings, other.settings, with_limits=bool(self.truncated or other.truncated))
        return paired_difference(self.episodes, other.episodes, is_replay=bool(self.settings.get("dataset")))

    def video_array(self, size: Any = None, every: int = 1) -> np.ndarray:
        """The worst, median and best episodes as uint8 (N, T, C, H, W), for TensorBoard's `add_video`.

        `size` (height, width) and `every` (keep each nth frame) make long games fit in memory.
        """
        if not self.videos:
            raise ConfigError("this result has no videos; give evaluate a folder as videos=")
        return padded_array(list(self.videos.values()), as_size("size", size), whole_number("every", every))

    def to_dict(self) -> dict[str, Any]:
        """Everything but the videos, as plain JSON values."""
        summary = {name: getattr(self, name) for name in _SUMMARY}
        summary["human_normalized_source"] = None if self.human_normalized is None else atari_scores.SOURCE
        header = {**RESULT_FILE.header, "game": self.game, "settings": self.settings}
        return plain({**header, "summary": summary, "episodes": self.episodes})

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Result":
        return cls(tuple(map(EpisodeResult.from_dict, document["episodes"])), document["game"], document["settings"])

    def save(self, path: PathLike) -> None:
        """Write a .json file that `load_result` opens, or a .csv file with a row per episode."""
        rows = plain(self.episodes)
        for row in rows:
            row.update({f"info/{key}": value for key, value in row.pop("info").items()})
        save(path, self.to_dict(), rows)

    def __repr__(self) -> str:
        return f"Result({len(self.episodes)} episodes, mean={self.mean:.5g}, iqm={self.iqm:.5g})"

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [
            ("episodes", f"{len(self.episodes)} ({self.truncated} truncated)"),
            ("return", f"mean {self.mean:.6g}, std {self.std:.6g}, min {self.min:.6g}, max {self.max:.6g}"),
            ("IQM", f"{self.iqm:.6g} ({describe_interval(self.iqm_interval)})"),
            ("length", f"mean {self.lengths.mean():.6g}"),
        ]
        for label, rate in {"success rate": self.success_rate, "success at any step": self.any_success_rate}.items():
            if rate is not None:
                rows.append(
                    (label, f"{rate:.1%} ({describe_interval(share_interval(rate, len(self.episodes)), '.1%')})")
                )
        if self.failure_rate:
            rows.append(("failed steps", f"{self.failure_rate:.2%} (invalid tokens)"))
        if self.clipped_label_rate:
            rows.append(("clipped labels", f"{self.clipped_label_rate:.2%} (outside the tokenizer's range)"))
        if self.human_normalized is not None:
            rows.append(("human-normalised", f"{self.human_normalized:.3f}, by {atari_scores.SOURCE}"))
        rows += [(f"final {key}", f"mean {value:.6g}") for key, value in self.info.items()]
        rows += [(f"{label} video", video.path) for label, video in self.videos.items()]
        return table(rows)

    def _interval(self, share: float | None) -> Interval | None:
        return None if share is None else share_interval(share, len(self.episodes))


def _share(flags: list[bool] | None) -> float | None:
    return None if flags is None else sum(flags) / len(flags)
