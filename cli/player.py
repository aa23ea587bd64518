"""What the player shows: a scene, which is some steps of an episode with their plots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..episodes import Dataset, Episode
from ..episodes.checks import KINDS, Finding
from ..episodes.checks.findings import episode_name
from ..evaluation import Moment, Trace
from ..support.terminal import figure
from .camera_strip import playable_cameras, playing_rate
from .suggestions import replay_command
from .traces import JointPlots, JointTrace, column_trace

FRAMES_OF_A_CLIP = 100
_MOST_AROUND = 24  # steps before and after an event, where a second has more
_MOST_JOINTS, _MOST_JOINTS_OF_A_CLIP, _POINTS_A_FRAME = 48, 24, 2
_MOST_POINTS = 5000
_Lines = dict[str, tuple[np.ndarray, np.ndarray]]  # by name, steps and values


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
    """Makes the scenes of a dataset, and describes them for the player's script. `traces` are a policy's."""

    def __init__(self, dataset: Dataset, traces: Mapping[int, Trace] | None = None) -> None:
        self.dataset = dataset
        self.positions = {name: position for position, name in enumerate(dataset.ids)}
        self._traces = traces or {}
        self._plots = JointPlots(dataset)

    def of_episode(self, position: int, most_frames: int | None = None) -> Scene:
        length = len(self.dataset[position])
        return Scene(position, range(0, length, math.ceil(length / (most_frames or length))))

    def of_finding(self, finding: Finding) -> Scene | None:
        """None where there is nothing to see. A finding about the whole recording is shown in one episode."""
        case = finding.cases[0] if finding.cases else finding
        if case.episode is None:
            position = 0 if case.joints or case.column else None
        else:
            position = self.positions.get(case.episode)
        if position is None or (case.camera and case.camera not in playable_cameras(self.dataset.select([position]))):
            return None
        event = None if case.step is None else range(case.step, (case.last_step or case.step) + 1)
        return replace(self._around(position, event), title=KINDS[case.kind].title, caption=case.message, finding=case)

    def of_moment(self, moment: Moment) -> Scene:
        event = range(moment.step, moment.step + max(1, len(moment.chunk)))
        caption = "The policy's tokens do not decode." if moment.failed else f"{moment.joint} is furthest off"
        if moment.joint_error is not None and not moment.failed:
            values = {"recorded": moment.recorded, "predicted": moment.predicted, **moment.baseline_values}
            when = f" at step {moment.step + moment.ahead}, as predicted at step {moment.step}" if moment.ahead else ""
            shown = ", ".join(f"{name} {figure(value)}" for name, value in values.items())
            caption = f"{moment.joint} is off by {figure(moment.joint_error)}{when}: {shown}"
        scene = self._around(self.positions[moment.episode], event, moment.ahead)
        return replace(scene, title="Worst moment", caption=caption, moment=moment)

    def describe(self, scene: Scene) -> dict[str, Any]:
        """All that the script needs, but for the cameras."""
        episode, steps, trace = self.dataset[scene.position], scene.steps, self._traces.get(scene.position)
        step = scene.event.start + (scene.moment.ahead if scene.moment else 0) if scene.event else None
        joints = self._plots.of(episode, step or 0)
        if self.dataset.schema.action.has_rotations:
            scene, trace = self._beside(self._plots.actions(episode, step or 0), scene, trace)
        focus = _focus(scene, joints)
        if scene.finding and (evidence := column_trace(episode, scene.finding)):
            focus = [len(joints), *focus]
            joints.append(evidence)
        most = _MOST_JOINTS_OF_A_CLIP if scene.finding or scene.moment else _MOST_JOINTS
        ranking = _ranking(joints, focus, steps)
        shown = sorted(ranking[:most])
        remarks = [f"One step in {steps.step} is shown."] if steps.step > 1 else []
        if len(steps) > _MOST_POINTS:
            remarks.append(f"The plots show one step in {math.ceil(len(steps) / _MOST_POINTS)}.")
        remarks += [f"The {most} busiest of {len(joints)} joints are plotted."] if len(joints) > most else []
        return {
            "episode": episode.id,
            "title": f"{scene.title} · {episode_name(episode.id)}",
            "caption": scene.caption[:700],
            "first": steps.start,
            "stride": steps.step,
            "frames": len(steps),
            "rate": playing_rate(self.dataset) / steps.step,
            "event": scene.event and [scene.event[0], scene.event[-1]],
            "step": step,
            "video": None,
            "instructions": _instructions(episode, steps),
            "joints": [_joint(scene, joints[number], number, trace) for number in shown],
            "focus": shown.index(ranking[0]),
            "flagged": [place for place, number in enumerate(shown) if number in focus],
            "remarks": " ".join(remarks),
            "command": replay_command(episode.id),
        }

    def _beside(self, actions: np.ndarray, scene: Scene, trace: Trace | None) -> tuple[Scene, Trace | None]:
        """With each predicted angle and rotation written as near to the plotted `actions` as it can be."""
        nearest = self.dataset.schema.action.nearest
        if (moment := scene.moment) and moment.chunk:
            chunk = nearest(np.array(moment.chunk, float), actions[moment.step + moment.ahead])
            scene = replace(scene, moment=replace(moment, chunk=chunk.tolist()))
        if trace:
            recorded = actions[trace.steps]
            baselines = {name: nearest(values, recorded) for name, values in trace.baselines.items()}
            trace = replace(trace, predicted=nearest(trace.predicted, recorded[:, None]), baselines=baselines)
        return scene, trace

    def _around(self, position: int, event: range | None, ahead: int = 0) -> Scene:
        """A clip of the event, which has a frame at `ahead` steps after its start."""
        if event is None:
            return self.of_episode(position, FRAMES_OF_A_CLIP)
        length = len(self.dataset[position])
        event = range(min(event.start, length - 1), min(event.stop, length))  # not the final observation
        around = min(_MOST_AROUND, math.ceil(playing_rate(self.dataset)))
        start, stop = max(0, event.start - around), min(length, event.stop + around)
        stride = math.ceil((stop - start) / FRAMES_OF_A_CLIP)
        start += (event.start + ahead - start) % stride
        return Scene(position, range(start, stop, stride), event=event)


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
    stride = max(1 if steps.step <= _POINTS_A_FRAME else steps.step, math.ceil(len(steps) / _MOST_POINTS))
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
