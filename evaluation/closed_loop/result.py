"""The result of a closed-loop evaluation: its episodes, their statistics and videos, and the comparison of two."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...frames.resize import Size, as_size, resize
from ...support.arguments import flag, whole_number
from ...support.errors import ConfigError, listed, option
from ...support.files import PathLike
from ...support.json_files import FileFormat, number, plain
from ...support.terminal import table
from ..results import (
    Difference,
    Interval,
    bootstrap_interval,
    describe_interval,
    interquartile_mean,
    save,
    share_interval,
)
from . import atari_scores

RESULT_FILE = FileFormat("gymreel.closed_loop", 1, "a closed-loop result")

_SUMMARY = (
    *("mean", "std", "min", "max", "iqm", "iqm_interval", "success_rate", "success_interval", "any_success_rate"),
    *("any_success_interval", "truncated", "failure_rate", "clipped_label_rate", "human_normalized", "info"),
    *("seeded", "late_outputs", "held_steps"),
)

# Arguments of an env that change what a policy is shown, and not what it has to do.
_PRESENTATION = {
    *("render_mode", "obs_type", "cameras", "image_size", "resize", "width", "height", "camera_name", "camera_id"),
    *("observation_width", "observation_height", "visualization_width", "visualization_height"),
    *("img_height", "img_width", "stack_num", "grayscale", "gray_scale"),
}
# Wrappers that take several of the env's steps in one, and the argument that says how many.
_REPEATS = {
    "FrameSkip": "skip",
    "MaxAndSkipObservation": "skip",
    "RepeatAction": "num_repeats",
    "ActionChunks": "horizon",
}


@dataclass(frozen=True)
class EpisodeResult:
    """One whole episode. `info` holds the last step's numbers.

    `success` is that of the last step, and `any_success` whether some step had it. They are None where the env did
    not say, and `any_success` also where a file of gymreel 0.1 does not. `seed` is None where the env takes
    none. `score` is minus infinity where the policy gave no valid output, so that the env was never stepped.
    """

    index: int
    seed: int | None
    score: float
    length: int
    truncated: bool
    success: bool | None
    failed_steps: int
    info: Mapping[str, float]
    any_success: bool | None = None
    clipped_labels: int = 0
    late_outputs: int = 0
    held_steps: int = 0

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "EpisodeResult":
        entry = {"any_success": entry["success"] or None, **entry}
        known = {part.name: entry[part.name] for part in fields(cls) if part.default is MISSING or part.name in entry}
        info = {key: number(value) for key, value in entry["info"].items()}
        never_played = entry["score"] is None and entry["failed_steps"] == entry["length"]  # JSON has no infinity
        return cls(**{**known, "score": -math.inf if never_played else number(entry["score"]), "info": info})


@dataclass(frozen=True)
class ResultDifference(Difference):
    """The difference of the returns, and of the success rates where both results have them."""

    success: Difference | None = None
    any_success: Difference | None = None

    def __str__(self) -> str:
        shares = {"success rate": self.success, "success at any step": self.any_success}
        return "\n".join([super().__str__(), *(f"{label}: {part}" for label, part in shares.items() if part)])


@dataclass(frozen=True, eq=False)
class Video:
    """One episode as an MP4 file, with a frame before each of the env's `length` steps and one at the end.

    The policy gave `actions[i]` at frame `action_frames[i]`, which is i unless it gives chunks.
    """

    path: Path
    episode: int
    score: float
    actions: Any = field(repr=False)
    length: int
    size: Size
    action_frames: np.ndarray = field(repr=False)

    def frames(self) -> Iterator[np.ndarray]:
        """The `length + 1` frames, RGB, decoded from the file one at a time."""
        import av

        with av.open(str(self.path)) as container:
            for frame in container.decode(video=0):
                yield frame.to_ndarray(format="rgb24")[: self.size[0], : self.size[1]]  # H.264 pads odd sides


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
    def seeds(self) -> list[int | None]:
        """Each episode's seed, as `env.reset` takes it, or None if it had none."""
        return [episode.seed for episode in self.episodes]

    @property
    def seeded(self) -> bool:
        """Whether each episode started from a seed of its own. If not, another run may play other episodes."""
        return None not in self.seeds

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std()) if math.isfinite(self.mean) else math.nan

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
        return _share(_outcomes(self.episodes, at_any_step=False))

    @property
    def success_interval(self) -> Interval | None:
        """The 95% Wilson interval of `success_rate`."""
        return self._interval(self.success_rate)

    @property
    def any_success_rate(self) -> float | None:
        """The share of all episodes in which some step was a success, inside a chunk too."""
        return _share(_outcomes(self.episodes, at_any_step=True))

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
    def late_outputs(self) -> int:
        """With `overlap`, how many outputs came later than `delay` allows."""
        return sum(episode.late_outputs for episode in self.episodes)

    @property
    def held_steps(self) -> int:
        """How many steps the robot held still, waiting for those outputs."""
        return sum(episode.held_steps for episode in self.episodes)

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
        if not flag("allow_other_task", allow_other_task):
            _check_same_task(self.settings, other.settings, with_limits=bool(self.truncated or other.truncated))
        return _paired_difference(self.episodes, other.episodes, is_replay=bool(self.settings.get("dataset")))

    def video_array(self, size: Any = None, every: int = 1) -> np.ndarray:
        """The worst, median and best episodes as uint8 (N, T, C, H, W), for TensorBoard's `add_video`.

        `size` (height, width) and `every` (keep each nth frame) make long games fit in memory.
        """
        if not self.videos:
            raise ConfigError("this result has no videos; give evaluate a folder as videos=")
        return _padded_array(list(self.videos.values()), as_size("size", size), whole_number("every", every))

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
        if not self.seeded:
            rows.append(("unseeded", "the env takes no seed for each episode, so another run may play other episodes"))
        if never_played := np.count_nonzero(np.isneginf(self.returns)):
            rows.append(("never played", f"{never_played} episodes had no valid output, and score -inf"))
        if self.failure_rate:
            rows.append(("failed steps", f"{self.failure_rate:.2%} (invalid tokens)"))
        if self.settings.get("overlap") or self.late_outputs:
            rows.append(("late outputs", f"{self.late_outputs} of {self.lengths.sum()}; {self.held_steps} steps held"))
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


def _outcomes(episodes: Sequence[EpisodeResult], at_any_step: bool) -> list[bool] | None:
    """Whether each episode succeeded, or None if that is not known. One of which the env said nothing did not."""
    if all(episode.success is None and episode.any_success is None for episode in episodes):
        return None
    if at_any_step and any(episode.any_success is None and episode.success is not None for episode in episodes):
        return None
    return [bool(episode.any_success if at_any_step else episode.success) for episode in episodes]


def _check_same_task(ours: Mapping[str, Any], theirs: Mapping[str, Any], with_limits: bool) -> None:
    """Refuse settings that describe different tasks. Limits on the steps matter only where one was reached."""
    if not (ours.get("env") and theirs.get("env")):
        return
    if any(each.get("io") and "actions_per_step" not in each for each in (ours, theirs)):  # gymreel 0.2 saved none
        ours, theirs = ({**each, "actions_per_step": 1} for each in (ours, theirs))
    one, other = _task(ours, with_limits), _task(theirs, with_limits)
    keys = ["the env"] if one["the env"] != other["the env"] else list({**one, **other})
    changes = [
        f"{key} is {one.get(key)!r:.200} and {other.get(key)!r:.200}" for key in keys if one.get(key) != other.get(key)
    ]
    if changes:
        raise ConfigError(
            f"results of different tasks do not compare: {listed(changes)}. "
            f"Give {option('allow_other_task')} to do it anyway"
        )


def _paired_difference(
    ours: Sequence[EpisodeResult], theirs: Sequence[EpisodeResult], is_replay: bool
) -> ResultDifference:
    positions = _positions(theirs, is_replay)
    pairs = [(mine, positions[key]) for key, mine in _positions(ours, is_replay).items() if key in positions]
    if not pairs:
        raise ConfigError(f"the two results share no episode's seed; evaluate both with the same {option('seed')}")

    def between(first: Sequence[float] | None, second: Sequence[float] | None) -> Difference | None:
        if not (first and second):
            return None
        return Difference.of([0 if first[i] == second[j] else first[i] - second[j] for i, j in pairs])  # -inf too

    return ResultDifference(
        **vars(between([episode.score for episode in ours], [episode.score for episode in theirs])),
        success=between(_outcomes(ours, at_any_step=False), _outcomes(theirs, at_any_step=False)),
        any_success=between(_outcomes(ours, at_any_step=True), _outcomes(theirs, at_any_step=True)),
    )


def _positions(episodes: Sequence[EpisodeResult], is_replay: bool) -> dict[tuple[int | None, int], int]:
    """Where each episode stands, by its seed and which use of that seed it is. In a replay env, its index counts."""
    uses: Counter[int | None] = Counter()
    positions = {}
    for position, episode in enumerate(episodes):
        uses[episode.seed] += 1
        positions[episode.seed, episode.index if is_replay else uses[episode.seed]] = position
    return positions


def _limits(settings: Mapping[str, Any], wrappers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """In steps of the bare env, since the same limit above a longer skip or chunk gives a longer episode."""
    repeat, time_limits = 1, []
    for name, arguments in (entry for wrapper in wrappers for entry in wrapper.items()):
        if name in _REPEATS:
            repeat *= (arguments or {}).get(_REPEATS[name]) or 1
        elif name == "TimeLimit" and (limit := (arguments or {}).get("max_episode_steps")):
            time_limits.append(limit * repeat)
    max_steps = settings.get("max_steps") and settings["max_steps"] * repeat * settings.get("actions_per_step", 1)
    return {"max_steps, in the env's own steps,": max_steps, "TimeLimit": min(time_limits, default=None)}


def _task(settings: Mapping[str, Any], with_limits: bool) -> dict[str, Any]:
    innermost, *wrappers = settings["env"]
    made: Mapping[str, Any] = innermost if isinstance(innermost, Mapping) else {innermost: {}}
    ((name, arguments),) = made.items()
    task = {"the env": name, **{key: value for key, value in arguments.items() if key not in _PRESENTATION}}
    if settings.get("dataset"):  # however it was named, and wherever it lay
        task["dataset"] = settings["dataset"]["digest"]
        task["tokenizer"] = settings.get("tokenizer") if "tokenizer" in task else None
    if with_limits:
        task |= _limits(settings, wrappers)
    return task


def _padded_array(videos: Sequence[Video], size: Size | None, every: int) -> np.ndarray:
    """The videos as uint8 (N, T, C, H, W). A shorter one rests on its last frame."""
    size = size or videos[0].size
    array = np.empty((len(videos), max(video.length for video in videos) // every + 1, 3, *size), np.uint8)
    for clip, video in zip(array, videos, strict=True):
        for position, frame in enumerate(islice(video.frames(), 0, None, every)):
            clip[position] = resize(frame, size).transpose(2, 0, 1)
        last = video.length // every
        clip[last + 1 :] = clip[last]
    return array
