"""An episode's joints as a grid of small plots, with a cursor."""

import math

import cv2
import numpy as np

from ..traces import JointTrace
from .drawing import ACTION, CARD, GAP, INK, MUTED, STATE, blank, paste, shortened, write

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
