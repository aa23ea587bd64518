"""The rate at which frames are written."""

from fractions import Fraction
from numbers import Real
from typing import Any

from ..support.errors import ConfigError

DEFAULT_FPS = 30


def checked_fps(asked: Any, known: float | None) -> float:
    """The rate that the user asked for, else the source's own, else the default."""
    if asked is not None and (
        isinstance(asked, bool) or not isinstance(asked, Real) or not 0.01 <= float(asked) <= 1000
    ):
        raise ConfigError(f"fps must be from 0.01 to 1000, not {asked!r}")
    return float(asked or known or DEFAULT_FPS)


def frame_rate(fps: float) -> Fraction:
    """A rate as videos store it."""
    return Fraction(fps).limit_denominator(1001)
