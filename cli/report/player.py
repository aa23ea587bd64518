"""The playable episode: a small video, and the joints' values at its frames."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ...episodes import Dataset
from ...evaluation import Trace
from ...frames import VideoWriter
from ...support.errors import DatasetError
from ...support.progress import progress
from ..pictures.camera_strip import CameraStrip, playable_cameras, playing_rate
from ..traces import JointPlots
from .page import VIDEO_BYTES, inlined

_MOST_FRAMES, _MOST_JOINTS = 1200, 48
_WIDTH, _TALLEST = 1200, 300


def player(dataset: Dataset, trace: Trace | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """For the dataset's first episode, what the template needs and what the script needs."""
    episode = dataset[0]
    stride = math.ceil(len(episode) / _MOST_FRAMES)
    steps = range(0, len(episode), stride)
    rate = playing_rate(dataset) / stride
    traces = JointPlots(dataset).of(episode)
    joints = []
    for number, joint in enumerate(traces[:_MOST_JOINTS]):
        recorded = {"state": joint.state, "action": joint.action}
        lines = {name: {"y": _short(values[steps])} for name, values in recorded.items() if values is not None}
        if trace and joint.action is not None:
            lines |= _predictions(trace, number)
        joints.append({"name": joint.name, "lines": lines, "limits": joint.limits})

    remarks = [f"It is long, so one step in {stride} is shown."] if stride > 1 else []
    remarks += [f"The first {_MOST_JOINTS} of {len(traces)} joints are shown."] if len(traces) > _MOST_JOINTS else []
    try:
        video = _video(dataset, steps, rate)
    except DatasetError as error:
        video = None
        remarks.append(f"Its cameras cannot be played: {error}")
    texts = [episode.instruction_at(step) for step in steps]
    changes = [(frame, text[:1000]) for frame, text in enumerate(texts) if not frame or text != texts[frame - 1]]
    shown = {"id": episode.id, "video": video, "remarks": remarks, "joints": joints, "frames": len(steps)}
    return shown, {"joints": joints, "frames": len(steps), "stride": stride, "rate": rate, "instructions": changes}


def _predictions(trace: Trace, joint: int) -> dict[str, dict[str, list]]:
    """The baselines' lines and the policy's. Chunks are drawn one after another, with breaks between."""
    thinned = slice(None, None, math.ceil(len(trace.steps) / _MOST_FRAMES))
    steps = trace.steps[thinned].tolist()
    lines = {name: {"x": steps, "y": _short(values[thinned, joint])} for name, values in trace.baselines.items()}
    horizon = trace.predicted.shape[1]
    if horizon == 1:
        return lines | {"policy": {"x": steps, "y": _short(trace.predicted[thinned, 0, joint])}}
    apart = max(horizon, horizon * len(trace.recorded) // _MOST_FRAMES)
    chosen = np.unique(trace.steps // apart, return_index=True)[1]
    across = (trace.steps[chosen, None] + np.arange(horizon + 1)).ravel()
    chunks = np.pad(trace.predicted[chosen, :, joint], ((0, 0), (0, 1)), constant_values=np.nan).ravel()
    is_recorded = across < len(trace.recorded)
    return lines | {"policy": {"x": across[is_recorded].tolist(), "y": _short(chunks[is_recorded])}}


def _short(values: np.ndarray) -> list[float]:
    return [float(f"{value:.5g}") for value in values.tolist()]


def _video(dataset: Dataset, steps: Sequence[int], rate: float) -> str | None:
    """The cameras as an inlined MP4, made smaller until it fits the page."""
    if not (cameras := playable_cameras(dataset)):
        return None
    with tempfile.TemporaryDirectory() as folder:
        path, scale = Path(folder, "episode.mp4"), 1.0
        while True:
            strip = CameraStrip(dataset, cameras, int(_WIDTH * scale), int(_TALLEST * scale))
            with VideoWriter(path, rate, crf=25) as video, closing(strip.frames(steps)) as frames:
                for frame in progress(frames, "Filming", "step", len(steps)):
                    video.write(frame)
            if path.stat().st_size <= VIDEO_BYTES:
                return inlined(path)
            scale *= 0.85 * math.sqrt(VIDEO_BYTES / path.stat().st_size)
