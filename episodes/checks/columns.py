"""Checks on whole columns: NaN, clocks that go wrong, and episodes that are stored twice."""

import hashlib
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..episode import Episode
from .findings import Finding, episode_name
from .motion import Motion

_CLOCK = re.compile(r"(.*[\W_])?(time_?stamps?|time)([\W_](s|ms|us|ns))?", re.IGNORECASE)
_GAP = 1.9  # in steps
# A clock has drifted once it is off by 1.5 steps; in a short episode, by a twentieth of it, but half a step at least.
_DRIFT, _DRIFT_SHARE, _LEAST_DRIFT = 1.5, 0.05, 0.5


def not_finite(episode: Episode) -> Iterator[Finding]:
    """Opening has refused NaN in actions, observations and rewards already."""
    for name, values in episode.labels.items():
        steps = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1)).tolist()
        if steps:
            message = f"{name} is NaN or infinite at {len(steps)} of {len(values)} steps"
            yield Finding("not_finite", message, episode.id, steps[0], steps[-1], column=name)


def clock_names(episode: Episode) -> list[str]:
    """The columns that hold a time."""
    columns = {**episode.labels, **episode.observations}
    return [name for name, values in columns.items() if _CLOCK.fullmatch(name) and values.size == len(values)]


def clocks(episode: Episode, fps: float | None) -> Iterator[Finding]:
    for name in clock_names(episode):
        times = {**episode.labels, **episode.observations}[name]
        if len(times) > 2 and np.isfinite(times).all():
            yield from _troubles(episode.id, name, np.diff(times.ravel().astype(float)), fps)


def _troubles(episode: str, name: str, ticks: np.ndarray, fps: float | None) -> Iterator[Finding]:
    """The first tick of each kind of trouble."""
    finding = partial(Finding, "clock", episode=episode, column=name)
    if stalled := np.flatnonzero(ticks <= 0).tolist():
        pattern = f"{name} {'runs backwards' if ticks[stalled[0]] < 0 else 'stands still'}"
        yield finding(pattern + _times(stalled), step=stalled[0] + 1, pattern=pattern)
    usual = np.median(ticks)
    if usual <= 0:
        return
    if gaps := np.flatnonzero(ticks > _GAP * usual).tolist():
        pattern, size = f"{name} has a gap of", float(ticks[gaps[0]] / usual)
        message = f"{pattern} {size:.3g} steps{_times(gaps)}"
        yield finding(message, step=gaps[0] + 1, amount=size, unit="steps", pattern=pattern)
    if not fps:
        return
    seconds = ticks / 1000.0 ** round(np.log10(usual * fps) / 3)  # it may count milli-, micro- or nanoseconds
    is_regular = (ticks > 0) & (ticks <= _GAP * usual)  # a gap is reported already, and is no drift
    drift = np.r_[0, np.where(is_regular, seconds - 1 / fps, 0).cumsum()]
    allowed = np.clip(_DRIFT_SHARE * len(ticks), _LEAST_DRIFT, _DRIFT)
    if drifted := np.flatnonzero(np.abs(drift) * fps > allowed).tolist():
        first, worst, rate = drifted[0], int(np.abs(drift).argmax()), float(1 / seconds[is_regular].mean())
        pattern = f"{name} drifts from the rate of {fps:g} Hz: it runs at"
        offsets = " and ".join(f"{drift[step]:+.3g} s at step {step}" for step in dict.fromkeys([first, worst]))
        message = f"{pattern} {rate:.3g} Hz, and is off by {offsets}"
        yield finding(message, step=first, last_step=worst, amount=rate, unit="Hz", pattern=pattern)


def _times(ticks: list[int]) -> str:
    return f", the first of {len(ticks)} times" if len(ticks) > 1 else ""


class Duplicates:
    """Remembers a digest of each episode."""

    def __init__(self) -> None:
        self._first: dict[bytes, str] = {}

    def findings(self, motion: Motion) -> Iterator[Finding]:
        # Real numbers that vary never agree by chance. Buttons and constants do, unless the state agrees too.
        is_telling = motion.is_continuous and bool(motion.action.ranges.any())
        if is_telling or (motion.state and motion.state.ranges.any()):
            columns = [motion.action] if is_telling else motion.columns
            digest = hashlib.sha256(b"".join(column.values.tobytes() for column in columns)).digest()
            if (first := self._first.setdefault(digest, motion.id)) != motion.id:
                message = f"it has the same actions as {episode_name(first)}"
                yield Finding("duplicate_episode", message, motion.id, original=first)
