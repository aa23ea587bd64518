"""The report's player: a scene for each finding, worst moment and episode, with its video and its plots."""

import base64
import math
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from ..episodes import Dataset, Episode
from ..episodes.checks import KINDS, CheckResult, Finding
from ..episodes.checks.findings import episode_name
from ..evaluation import Moment, Trace
from ..frames import VideoWriter
from ..support.terminal import figure, progress
from .camera_strip import CameraStrip, playable_cameras, playing_rate
from .suggestions import replay_command
from .traces import JointPlots, JointTrace

MOST_FINDINGS = 40
_FRAMES_OF_A_CLIP, _FRAMES_OF_THE_MAIN_EPISODE = 100, 1200
_MOST_AROUND = 24  # steps before and after an event, where a second has more
_MOST_OTHER_EPISODES = 7


@dataclass(frozen=True)
class Scene:
    """Some `steps` of the episode at `position`. The `event` is what to look at, and its first step is among them."""

    position: int
    steps: range
    title: str = "Whole episode"
    caption: str = ""
    event: range | None = None
    finding: Finding | None = None
    moment: Moment | None = None


class Scenes:
    """Collects scenes. Each `add_` method gives the scene's number, by which the page links to it."""

    def __init__(self, dataset: Dataset) -> None:
        self.all: list[Scene] = []
        self.whole: dict[str, int] = {}  # by episode id
        self._dataset = dataset
        self._positions = {name: position for position, name in enumerate(dataset.ids)}
        self._around = min(_MOST_AROUND, math.ceil(playing_rate(dataset)))

    def add_finding(self, finding: Finding) -> int | None:
        """None for an episode that cannot be read. A finding about the whole recording is shown in one episode."""
        case = finding.cases[0] if finding.cases else finding
        position = 0 if case.episode is None else self._positions.get(case.episode)
        if position is None:
            return None
        event = None if case.step is None else range(case.step, (case.last_step or case.step) + 1)
        return self._add(position, event, title=KINDS[case.kind].title, caption=case.message, finding=case)

    def add_moment(self, moment: Moment) -> int:
        event = range(moment.step, moment.step + max(1, len(moment.chunk)))
        caption = f"{moment.joint} is furthest off"
        if moment.joint_error is not None:
            values = {"recorded": moment.recorded, "predicted": moment.predicted, **moment.baseline_values}
            when = f" at step {moment.step + moment.ahead}, as predicted at step {moment.step}" * bool(moment.ahead)
            caption = f"{moment.joint}{when}: " + ", ".join(f"{name} {figure(value)}" for name, value in values.items())
        position = self._positions[moment.episode]
        return self._add(position, event, moment.ahead, title="Worst moment", caption=caption, moment=moment)

    def add_episodes(self, main: int, others: list[str]) -> None:
        """The episode at `main` in full, and the first few `others` thinned out."""
        rest = (self._positions[name] for name in others if self._positions[name] != main)
        for position in [main, *islice(rest, _MOST_OTHER_EPISODES)]:
            length = len(self._dataset[position])
            stride = math.ceil(length / (_FRAMES_OF_THE_MAIN_EPISODE if position == main else _FRAMES_OF_A_CLIP))
            self.whole[self._dataset.ids[position]] = len(self.all)
            self.all.append(Scene(position, range(0, length, stride)))

    def _add(self, position: int, event: range | None, ahead: int = 0, **about: Any) -> int:
        length = len(self._dataset[position])
        event = event and range(min(event.start, length - 1), min(event.stop, length))  # not the final observation
        start, stop = (event.start - self._around, event.stop + self._around) if event else (0, length)
        start, stop = max(0, start), min(length, stop)
        stride = math.ceil((stop - start) / _FRAMES_OF_A_CLIP)
        start += (event.start + ahead - start) % stride if event else 0
        self.all.append(Scene(position, range(start, stop, stride), event=event, **about))
        return len(self.all) - 1


def shown_findings(checked: CheckResult) -> dict[str, list[Finding]]:
    """By kind, as many findings as there is room to film. The kinds take turns, so that each has some."""
    in_turns = chain.from_iterable(zip_longest(*checked.by_kind().values()))
    shown: dict[str, list[Finding]] = {}
    for finding in islice(filter(None, in_turns), MOST_FINDINGS):
        shown.setdefault(finding.kind, []).append(finding)
    return shown


VIDEO_BYTES = 6 << 20  # with Plotly's 5 MB and the tables, this keeps a page under 20 MB

# Two cameras to a row stay large enough on a phone. At this width the usual ones are halved, which is fast.
_WIDTH, _TALLEST, _IN_A_ROW, _MOST_CAMERAS = 648, 360, 2, 6
_BACKGROUND, _SMALLEST_SCALE = (56, 56, 56), 0.05  # gray, so that a black camera shows


def film(dataset: Dataset, scenes: Sequence[Scene]) -> list[str | None]:
    """Each scene's cameras as an inlined MP4, or None where it has none. What one clip leaves, the later ones share."""
    room, frames_left, scale = VIDEO_BYTES, sum(len(scene.steps) for scene in scenes), 1.0
    videos: list[str | None] = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mp4")
        for scene in progress(scenes, "Filming", "clip"):
            share = room * len(scene.steps) / frames_left
            frames_left -= len(scene.steps)
            episode = dataset.select([scene.position])
            if not (cameras := _cameras(episode, scene)):
                videos.append(None)
                continue
            # A clip may take up to twice its share, since filming it again is slow.
            most = min(2 * share, share + (room - share) / 4)
            while (size := _write(path, episode, cameras, scene.steps, scale)) > most and scale > _SMALLEST_SCALE:
                scale *= 0.85 * math.sqrt(share / size)
            scale = min(1, scale * 1.25) if size < share / 2 else scale
            room = max(1, room - size)
            videos.append(inlined(path))
    return videos


def _cameras(episode: Dataset, scene: Scene) -> list[str]:
    """The camera in question comes first."""
    wanted = scene.finding and scene.finding.camera
    return sorted(playable_cameras(episode), key=lambda name: name != wanted)[:_MOST_CAMERAS]


def _write(path: Path, episode: Dataset, cameras: list[str], steps: range, scale: float) -> int:
    in_a_row = _IN_A_ROW + (len(cameras) > _IN_A_ROW**2)
    strip = CameraStrip(episode, cameras, int(_WIDTH * scale), int(_TALLEST * scale), in_a_row, _BACKGROUND)
    rate = playing_rate(episode) / steps.step
    with VideoWriter(path, rate, crf=28) as video, closing(strip.frames(steps, mark_damage=True)) as frames:
        for frame in frames:
            video.write(frame)
    return path.stat().st_size


def inlined(video: Path) -> str:
    return f"data:video/mp4;base64,{base64.b64encode(video.read_bytes()).decode()}"


_MOST_JOINTS, _MOST_JOINTS_OF_A_CLIP, _POINTS_A_FRAME = 48, 24, 2
_Lines = dict[str, tuple[np.ndarray, np.ndarray]]  # by name, steps and values


def describe_scenes(dataset: Dataset, scenes: Sequence[Scene], traces: Mapping[int, Trace]) -> list[dict[str, Any]]:
    plots = JointPlots(dataset)
    described = []
    for scene, video in zip(scenes, film(dataset, scenes), strict=True):
        episode, steps = dataset[scene.position], scene.steps
        joints = plots.of(episode)
        focus = _focus(scene, joints)
        most = _MOST_JOINTS_OF_A_CLIP if scene.finding or scene.moment else _MOST_JOINTS
        ranking = _ranking(joints, focus, steps)
        shown = sorted(ranking[:most])
        remarks = [f"The video shows one step in {steps.step}."] if steps.step > 1 else []
        remarks += [f"The {most} busiest of {len(joints)} joints are plotted."] if len(joints) > most else []
        described.append(
            {
                "episode": episode.id,
                "title": f"{scene.title} · {episode_name(episode.id)}",
                "caption": scene.caption[:700],
                "first": steps.start,
                "stride": steps.step,
                "frames": len(steps),
                "rate": playing_rate(dataset) / steps.step,
                "event": scene.event and [scene.event[0], scene.event[-1]],
                "step": scene.event.start + (scene.moment.ahead if scene.moment else 0) if scene.event else None,
                "video": video,
                "instructions": _instructions(episode, steps),
                "joints": [_joint(scene, joints[number], number, traces.get(scene.position)) for number in shown],
                "focus": shown.index(ranking[0]),
                "flagged": [place for place, number in enumerate(shown) if number in focus],
                "remarks": " ".join(remarks),
                "command": replay_command(episode.id),
            }
        )
    return described


def _focus(scene: Scene, joints: Sequence[JointTrace]) -> list[int]:
    """The plots of the joints in question."""
    names = [scene.moment.joint] if scene.moment else scene.finding.joints if scene.finding else ()
    of_state = scene.finding is not None and scene.finding.column == "state"
    numbers = {(joint.state_name if of_state else joint.name): n for n, joint in reversed([*enumerate(joints)])}
    return [numbers[name] for name in names if name in numbers]


def _ranking(joints: Sequence[JointTrace], focus: list[int], steps: range) -> list[int]:
    """The first joint in question, then the others by how much they move."""

    def rank(number: int) -> tuple[bool, float]:
        joint = joints[number]
        return [number] != focus[:1], -np.ptp(next(iter(joint.lines.values()))[steps])

    return sorted(range(len(joints)), key=rank)


def _joint(scene: Scene, joint: JointTrace, number: int, trace: Trace | None) -> dict[str, Any]:
    steps = scene.steps
    # Every step where that is cheap, so that a spike between two frames shows.
    stride = 1 if steps.step <= _POINTS_A_FRAME else steps.step
    decimals = max(0, 4 - math.floor(math.log10(np.ptp(joint.limits))))
    lines: dict[str, dict[str, Any]] = {
        name: {"x0": steps.start, "dx": stride, "y": values[steps.start : steps.stop : stride].round(decimals)}
        for name, values in joint.lines.items()
    }
    if "action" in joint.lines:
        is_one_chunk = scene.moment and (trace is None or trace.predicted.shape[1] > 1)
        predicted = _of_moment(scene.moment, joint, number) if scene.moment and is_one_chunk else {}
        predicted = predicted or (_of_trace(trace, number, steps) if trace else {})
        lines |= {name: {"x": x, "y": y.round(decimals)} for name, (x, y) in predicted.items() if len(x)}
    return {"name": joint.name, "lines": lines, "limits": joint.limits}


def _of_moment(moment: Moment, joint: JointTrace, number: int) -> _Lines:
    """The one prediction, and for the joint in question the baselines, which stay the same over a chunk."""
    if not moment.chunk:
        return {}
    steps = moment.step + np.arange(len(moment.chunk))
    values = moment.baseline_values if joint.name == moment.joint else {}
    lines = {name: (steps, np.full(len(steps), value)) for name, value in values.items()}
    return {"policy": (steps, np.array(moment.chunk, float)[:, number]), **lines}


def _of_trace(trace: Trace, joint: int, steps: range) -> _Lines:
    """The policy's line and the baselines'. Chunks are drawn one after another, with breaks between."""
    within = np.flatnonzero((trace.steps >= steps.start) & (trace.steps < steps.stop))

    def thinned(apart: int) -> np.ndarray:
        return within[np.unique((trace.steps[within] - steps.start) // apart, return_index=True)[1]]

    rows, horizon = thinned(steps.step), trace.predicted.shape[1]
    lines = {name: (trace.steps[rows], values[rows, joint]) for name, values in trace.baselines.items()}
    if horizon == 1:
        return {"policy": (trace.steps[rows], trace.predicted[rows, 0, joint]), **lines}
    rows = thinned(horizon * steps.step)
    across = (trace.steps[rows, None] + np.arange(horizon + 1)).ravel()
    chunks = np.pad(trace.predicted[rows, :, joint], ((0, 0), (0, 1)), constant_values=np.nan).ravel()
    return {"policy": (across[across < steps.stop], chunks[across < steps.stop]), **lines}


def _instructions(episode: Episode, steps: range) -> list[tuple[int, str]]:
    """Each instruction, with the step from which it holds."""
    texts = [episode.instruction_at(step) for step in steps]
    return [(steps[n], text[:1000]) for n, text in enumerate(texts) if not n or text != texts[n - 1]]
