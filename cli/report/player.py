"""What the player's script needs for each scene: its video, and the joints' lines."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...episodes import Dataset, Episode
from ...episodes.checks.findings import episode_name
from ...evaluation import Moment, Trace
from ..pictures.camera_strip import playing_rate
from ..suggestions import replay_command
from ..traces import JointPlots, JointTrace
from .clips import film
from .scenes import Scene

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
    if joint.action is not None:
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
