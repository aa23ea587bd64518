"""The rate at which frames are written."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from ..support.arguments import real_number

DEFAULT_FPS = 30


def checked_fps(asked: Any, known: float | None) -> float:
    """The rate that the user asked for, else the source's own, else the default."""
    return float(known or DEFAULT_FPS) if asked is None else real_number("fps", asked, 0.01, 1000)


def frame_rate(fps: float) -> Fraction:
    """A rate as videos store it."""
    return Fraction(fps).limit_denominator(1001)


def step_fps(metadata: Mapping[str, Any]) -> float | None:
    """An env's steps a second. Those that repeat actions may have fewer of them than frames."""
    return metadata.get("step_fps") or metadata.get("render_fps")
