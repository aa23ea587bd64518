"""The two kinds of evaluation, from the command's options."""

import tempfile
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..actions import load_tokenizer
from ..configs.loader import list_presets, read_config
from ..envs import make, resolve
from ..episodes.hub import is_hub_id
from ..evaluation import OpenLoopReport, Result, evaluate, evaluate_open_loop
from ..support.errors import ConfigError, unknown
from . import policies
from .inputs import asked_cameras, env_overrides, opened, position_of, remark_on_absent_cameras
from .options import HTML, check_report_options
from .outputs import check_place, output_file
from .summary import summarize

_VIDEOS = ("worst.mp4", "median.mp4", "best.mp4")


def is_config(target: str) -> bool:
    """Whether `target` names an env. What is on disk comes before a preset of the same name."""
    path = Path(target).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return True
    if target and path.exists():
        return False
    try:
        read_config(target)
    except ConfigError:
        if is_hub_id(target):
            return False
        hint = unknown("preset", target, list_presets())
        raise ConfigError(f"{target}: no such file or folder, and {hint}; or give a YAML file or an env id") from None
    return True


@dataclass(frozen=True)
class Evaluation:
    """The options that both kinds take."""

    target: str
    policy: str
    episodes: list[str] | None
    seed: int
    tokenizer: str | None
    output: str | None
    report: str | None
    resume: str | None
    force: bool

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
        dataset = opened(self.target, {**reading, "episodes": self.episodes})
        output, report = self._outputs(dataset.path)
        played = position_of(dataset, play)
        tokenizer = None if self.tokenizer is None else load_tokenizer(self.tokenizer)
        cameras = asked_cameras(cameras, no_cameras)
        if self.policy in policies.BUILT_IN:
            policy = policies.for_recording(self.policy, dataset, horizon, tokenizer, self.seed)
            history = None
            if cameras is None and dataset.observation_space([]).spaces:
                cameras = []  # it looks at no image
        else:
            policy = policies.load_policy(self.policy)
            if cameras is None and dataset.absent_cameras.keys().isdisjoint(dataset.cameras):
                remark_on_absent_cameras(dataset)
        scores = evaluate_open_loop(
            policy,
            dataset,
            horizon,
            stride,
            history,
            cameras,
            image_size,
            tokenizer,
            batch_size=batch_size,
            traces=[played] if report else [],
            output=self.resume,
            policy_name=self.policy,
        )
        if output:
            scores.save(output)
        if report:
            from .report.recording import write_recording_report

            summary = summarize(dataset)
            write_recording_report(report, dataset, summary, played, quick, scores, tokenizer)
        return scores

    def closed_loop(
        self,
        env_id: str | None,
        settings: tuple[str, ...],
        num_envs: int,
        workers: int | None,
        max_steps: int | None,
        videos: str | None,
    ) -> Result:
        overrides = env_overrides(env_id, settings)
        if self.tokenizer is not None:
            overrides["tokenizer"] = self.tokenizer
        recipe = resolve(self.target, "eval", **overrides)
        is_built_in = self.policy in policies.BUILT_IN
        if is_built_in and recipe.env_id == "gymreel/BimanualReplay-v0":  # it was trained with none, so any will do
            overrides.setdefault("tokenizer", recipe.env_kwargs.get("tokenizer", "uniform"))
        count = self._episode_count()
        with closing(make(self.target, "eval", **overrides)) as env:
            recording = getattr(getattr(env.unwrapped, "dataset", None), "path", None)
            output, report = self._outputs(recording)
            for name in _VIDEOS if videos is not None else ():
                output_file(str(Path(str(videos), name)), (".mp4",), self.force, recording)
            policy = policies.for_env(self.policy, env, self.seed) if is_built_in else policies.load_policy(self.policy)
        why_no_videos = self._why_no_videos(overrides) if report or videos is not None else "none were asked for"
        if videos is not None and why_no_videos:
            raise ConfigError(f"--videos needs an env that renders: {why_no_videos}")
        with tempfile.TemporaryDirectory() as scratch:
            result = evaluate(
                policy,
                self.target,
                count,
                num_envs,
                self.seed,
                workers=workers,
                max_steps=max_steps,
                videos=None if why_no_videos else videos or scratch,
                output=self.resume,
                policy_name=self.policy,
                **overrides,
            )
            if output:
                result.save(output)
            if report:
                from .report.closed_loop import write_closed_loop_report

                write_closed_loop_report(report, self.target, self.policy, result, why_no_videos)
        return result if videos else replace(result, videos={})

    def _outputs(self, recording: Path | None) -> tuple[Path | None, Path | None]:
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
