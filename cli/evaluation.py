"""The two kinds of evaluation, from the command's options."""

import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..actions import load_tokenizer
from ..envs import make
from ..episodes import Dataset
from ..evaluation import OpenLoopReport, Result, evaluate, evaluate_open_loop
from ..evaluation.closed_loop.evaluate import DEFAULTS
from ..evaluation.journal import SourceName
from ..evaluation.policies.openpi import is_address
from ..samples import PolicyIO, as_io
from ..support.errors import ConfigError
from ..support.files import Location
from ..wrappers.coded_actions import playback_of
from . import policies
from .arguments import (
    asked_cameras,
    check_place,
    env_overrides,
    for_cameras,
    opened,
    output_file,
    position_of,
    remark_on_absent_cameras,
)
from .options import HTML, check_report_options
from .summary import summarize

_VIDEOS = ("worst.mp4", "median.mp4", "best.mp4")
_MOST_TRACED_STEPS = 10_000


def closed_loop_options(names: Iterable[str]) -> list[str]:
    """Those of the command's options that are for an env."""
    return [name for name in names if name in ("env_id", "settings", *DEFAULTS)]


def _traced(dataset: Dataset, played: int | None, is_journalled: bool) -> Iterable[int]:
    """Whose predictions the report gets: all of a small dataset's, since any may hold the worst moment."""
    return [played or 0] if is_journalled or dataset.lengths.sum() > _MOST_TRACED_STEPS else range(len(dataset))


@dataclass(frozen=True)
class EvaluateCommand:
    """The options that both kinds take."""

    target: str
    policy: str
    policy_name: str | None
    server: tuple[str, ...]
    io: str | None
    episodes: list[str] | None
    seed: int
    tokenizer: str | None
    output: str | None
    report: str | None
    resume: str | None
    force: bool

    def __post_init__(self) -> None:
        if self.server and not is_address(self.policy):
            raise ConfigError("--server needs a policy server, as in --policy ws://localhost:8000")

    def open_loop(
        self,
        horizon: int | None,
        stride: int,
        history: int | None,
        batch_size: int,
        cameras: list[str] | None,
        no_cameras: bool,
        image_size: tuple[int, int] | None,
        play: str | None,
        quick: bool,
        **reading: Any,
    ) -> OpenLoopReport:
        check_report_options(self.report, play, quick)
        cameras = asked_cameras(cameras, no_cameras)
        dataset = opened(self.target, for_cameras(reading | {"episodes": self.episodes}, cameras))
        output, report = self._outputs(dataset.path)
        played = None if play is None else position_of(dataset, play)
        tokenizer = None if self.tokenizer is None else load_tokenizer(self.tokenizer)
        io = self._io()
        if self.policy in policies.BUILT_IN:
            policy = policies.for_recording(self.policy, dataset, horizon, tokenizer, io, self.seed)
            history = None
            if io is None and cameras is None and dataset.observation_space([]).spaces:
                cameras = []  # it looks at no image
        else:
            policy = self._own_policy()
            if io is None and cameras is None and dataset.absent_cameras.keys().isdisjoint(dataset.cameras):
                remark_on_absent_cameras(dataset)
        is_random = self.policy == "random"  # its seed is no option of the evaluation, so a journal knows it by name
        scores = evaluate_open_loop(
            policy,
            dataset,
            horizon,
            stride,
            history,
            cameras,
            image_size,
            tokenizer,
            io=io,
            batch_size=batch_size,
            traces=_traced(dataset, played, is_journalled=self.resume is not None) if report else [],
            output=self.resume,
            policy_name=self._name() + f", seed {self.seed}" if is_random and self.seed else self._name(),
        )
        if output:
            scores.save(output)
        if report:
            from .report import write_recording_report

            summary = summarize(dataset)
            write_recording_report(report, dataset, summary, played, quick, scores, tokenizer)
        return scores

    def closed_loop(self, env_id: str | None, settings: tuple[str, ...], videos: str | None, **playing: Any) -> Result:
        """`playing` holds the options that go to `evaluate` as they are."""
        overrides = env_overrides(env_id, settings)
        if self.tokenizer is not None:
            overrides["tokenizer"] = self.tokenizer
        count, io = self._episode_count(), self._io()
        with closing(make(self.target, "eval", **overrides)) as env:
            recording = getattr(getattr(env.unwrapped, "dataset", None), "path", None)
            output, report = self._outputs(recording)
            for name in _VIDEOS if videos is not None else ():
                output_file(str(Path(str(videos), name)), (".mp4",), self.force, recording)
            if playing["record"] is not None:
                check_place(Path(playing["record"]).expanduser(), recording)
            is_built_in, playback = self.policy in policies.BUILT_IN, playback_of(env)
            policy = policies.for_env(self.policy, env, io, self.seed) if is_built_in else self._own_policy()
            if is_built_in and playback and playback.is_fitted:  # it was trained with none, so any will do
                fitted = {"tokenizer": playback.coding.tokenizer}
                overrides |= fitted if playback is playback_of(env.unwrapped) else {"TokenizedActions": fitted}
        why_no_videos = self._why_no_videos(overrides) if report or videos is not None else "none were asked for"
        if videos is not None and why_no_videos:
            raise ConfigError(f"--videos needs an env that renders: {why_no_videos}")
        with tempfile.TemporaryDirectory() as scratch:
            result = evaluate(
                policy,
                self.target,
                count,
                seed=self.seed,
                io=io,
                videos=None if why_no_videos else videos or scratch,
                output=self.resume,
                policy_name=self._name(),
                **playing,
                **overrides,
            )
            if output:
                result.save(output)
            if report:
                from .report import write_closed_loop_report

                write_closed_loop_report(report, self.target, self.policy, result, why_no_videos)
        return result if videos else replace(result, videos={})

    def _io(self) -> PolicyIO | None:
        return None if self.io is None else as_io(self.io)

    def _own_policy(self) -> Any:
        return policies.load_policy(self.policy, env_overrides(None, self.server))

    def _name(self) -> str:
        """A built-in policy is known by its name. The user's may load any checkpoint."""
        return self.policy_name or (self.policy if self.policy in policies.BUILT_IN else SourceName(self.policy))

    def _outputs(self, recording: Location | None) -> tuple[Path | None, Path | None]:
        if self.resume is not None:
            check_place(Path(self.resume).expanduser(), recording)
            if self.output is not None and Path(self.resume).resolve() == Path(self.output).resolve():
                raise ConfigError("--output and --resume must name different files")
        return (
            None if self.output is None else output_file(self.output, (".json", ".csv"), self.force, recording),
            None if self.report is None else output_file(self.report, HTML, self.force, recording),
        )

    def _episode_count(self) -> int | None:
        if self.episodes is None:
            return None
        if len(self.episodes) != 1 or not self.episodes[0].isdecimal():
            raise ConfigError(f"{self.target} is an env, so --episodes is how many to play: one whole number")
        return int(self.episodes[0])

    def _why_no_videos(self, overrides: dict[str, Any]) -> str | None:
        """Found out before playing, since filming comes last."""
        try:
            with closing(make(self.target, "eval", **{**overrides, "render_mode": "rgb_array"})) as env:
                env.reset(seed=self.seed)
                return "the env draws no picture" if env.render() is None else None
        except Exception as error:  # envs refuse to render in many ways
            return str(error) or type(error).__name__
