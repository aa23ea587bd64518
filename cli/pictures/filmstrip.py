"""A few moments of an episode in one picture: a row a camera, a column a moment."""

from collections.abc import Mapping

import numpy as np

from .drawing import GAP, MARGIN, MUTED, blank, paste, write

_HEADER = 96


def filmstrip(title: str, subtitle: str, moments: Mapping[int, Mapping[str, np.ndarray]]) -> np.ndarray:
    """`moments` holds, by step, each camera's frame. All frames have one size."""
    first = next(iter(moments.values()))
    height, width = next(iter(first.values())).shape[:2]
    canvas = blank(_HEADER + len(first) * (height + GAP) + GAP, 2 * MARGIN + len(moments) * (width + GAP) - GAP)
    write(canvas, title, MARGIN, 34, 0.8)
    write(canvas, subtitle, MARGIN, 58, 0.5, MUTED)
    for column, (step, frames) in enumerate(moments.items()):
        left = MARGIN + column * (width + GAP)
        write(canvas, f"step {step}", left, _HEADER - 8, 0.5)
        for row, (camera, frame) in enumerate(frames.items()):
            top = _HEADER + row * (height + GAP)
            paste(canvas, frame, left, top)
            if not column:
                write(canvas, camera, left + 8, top + 18, 0.45, MUTED)
    return canvas
