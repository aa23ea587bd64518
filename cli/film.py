"""An episode as a video: the instruction above, the cameras, and the joints below."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache
from itertools import repeat
from pathlib import Path

import cv2
import numpy as np

from ..episodes import Dataset
from ..episodes.checks.findings import episode_name
from ..frames import VideoWriter
from ..support.terminal import progress
from .camera_strip import CameraStrip
from .drawing import ACTION, CARD, GAP, INK, MARGIN, MUTED, STATE, blank, paste, shortened, text_width, wrapped, write
from .traces import JointPlots, JointTrace

_MOST_COLUMNS, _MOST_PANELS = 8, 48
_NAME, _PADDING, _FINE = 22, 6, 4  # room for a name and around a plot; the bits of a pixel that drawing keeps


class JointPanels:
    def __init__(self, traces: list[JointTrace], width: int) -> None:
        traces = traces[:_MOST_PANELS]
        rows = math.ceil(len(traces) / _MOST_COLUMNS)
        columns = math.ceil(len(traces) / rows)
        self._size = (110 if rows <= 2 else 64), (width + GAP) // columns - GAP
        self.height = rows * (self._size[0] + GAP) - GAP
        self._picture = blank(self.height, width)
        self._curves: list[list[tuple[np.ndarray, tuple[int, int, int]]]] = []
        self._corners = [
            (number % columns * (self._size[1] + GAP), number // columns * (self._size[0] + GAP))
            for number in range(len(traces))
        ]
        for trace, corner in zip(traces, self._corners, strict=True):
            self._draw(trace, corner)

    def at(self, step: int) -> np.ndarray:
        picture = self._picture.copy()
        for curves, (_, top) in zip(self._curves, self._corners, strict=True):
            across = int(curves[0][0][step, 0]) >> _FINE
            picture[top + _NAME : top + self._size[0], across] = MUTED
            for points, colour in curves:
                cv2.circle(picture, points[step].tolist(), 3 << _FINE, colour, -1, cv2.LINE_AA, _FINE)
        return picture

    def _draw(self, trace: JointTrace, corner: tuple[int, int]) -> None:
        (height, width), (left, top) = self._size, corner
        paste(self._picture, blank(height, width, CARD), left, top)
        write(self._picture, shortened(trace.name, width - 2 * _PADDING, 0.4), left + _PADDING, top + 15, 0.4, INK)
        low, high = trace.limits
        curves = []
        for name, values in trace.lines.items():
            colour = ACTION if name == "action" else STATE
            shares = (values - low) / (high - low)
            across = np.linspace(left + _PADDING, left + width - _PADDING, len(values))
            down = top + height - _PADDING - shares * (height - _NAME - 2 * _PADDING)
            points = (np.stack([across, down], axis=1) * 2**_FINE).astype(np.int32)
            cv2.polylines(self._picture, [points], False, colour, 1, cv2.LINE_AA, _FINE)
            curves.append((points, colour))
        self._curves.append(curves)


_WIDTH, _TALLEST_CAMERA = 1280, 420
_INNER = _WIDTH - 2 * MARGIN
_TITLE, _TITLE_LINE, _SMALL = 0.7, 28, 0.48


def write_film(path: Path, dataset: Dataset, cameras: Sequence[str], fps: float) -> None:
    """Film the dataset's first episode, one frame a step."""
    episode = dataset[0]
    steps = range(len(episode))
    traces = JointPlots(dataset).of(episode)
    panels = JointPanels(traces, _INNER)
    strip = CameraStrip(dataset, cameras, _INNER, _TALLEST_CAMERA) if cameras else None
    instructions = [episode.instruction_at(step) or "No instruction" for step in steps]
    header = _TITLE_LINE * max(len(_title(text)) for text in set(instructions)) + 42
    below_cameras = header + (strip.height + GAP if strip else 0)
    canvas = blank(below_cameras + panels.height + MARGIN, _WIDTH)
    name = shortened(episode_name(episode.id), _INNER // 2, _SMALL)
    with VideoWriter(path, fps) as video, ExitStack() as cleanup:
        views: Iterator[np.ndarray | None] = (
            cleanup.enter_context(closing(strip.frames(steps))) if strip else repeat(None)
        )
        for step, view in zip(progress(steps, "Filming", "step"), views, strict=False):
            paste(canvas, blank(header, _WIDTH), 0, 0)
            for number, line in enumerate(_title(instructions[step]), start=1):
                write(canvas, line, MARGIN, 4 + number * _TITLE_LINE, _TITLE)
            time = f"    {step / dataset.fps:.2f} s" if dataset.fps else ""
            write(canvas, f"{name}    step {step} of {len(episode)}{time}", MARGIN, header - 14, _SMALL, MUTED)
            _legend(canvas, header - 14, has_state=any("state" in trace.lines for trace in traces))
            if view is not None:
                paste(canvas, view, (_WIDTH - view.shape[1]) // 2, header)
            paste(canvas, panels.at(step), MARGIN, below_cameras)
            video.write(canvas)


@lru_cache(maxsize=8)
def _title(instruction: str) -> list[str]:
    return wrapped(instruction, _INNER, _TITLE, most_lines=2)


def _legend(canvas: np.ndarray, baseline: int, has_state: bool) -> None:
    right = _WIDTH - MARGIN
    for name, colour in (("state", STATE), ("action", ACTION))[not has_state :]:
        right -= text_width(name, _SMALL)
        write(canvas, name, right, baseline, _SMALL, MUTED)
        paste(canvas, blank(3, 16, colour), right - 22, baseline - 6)
        right -= 40
