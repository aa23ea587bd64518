"""The other columns: NaN in any of them, and clocks that go wrong."""

import re
from collections.abc import Iterator

import numpy as np

from ..episode import Episode
from .findings import Finding

_CLOCK = re.compile(r"(.*[\W_])?(time_?stamps?|time)([\W_](s|ms|us|ns))?", re.IGNORECASE)
_GAP, _DRIFT = 1.9, 1.5  # in steps


def not_finite(episode: Episode) -> Iterator[Finding]:
    """Opening has refused NaN in actions, observations and rewards already."""
    for name, values in episode.labels.items():
        steps = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1)).tolist()
        if steps:
            message = f"{name} is NaN or infinite at {len(steps)} of {len(values)} steps"
            yield Finding("not_finite", message, episode.id, steps[0], steps[-1])


def clocks(episode: Episode, fps: float | None) -> Iterator[Finding]:
    for name, values in {**episode.labels, **episode.observations}.items():
        if _CLOCK.fullmatch(name) and values.size == len(values) > 2 and np.isfinite(values).all():
            for step, trouble in _troubles(np.diff(values.ravel().astype(float)), fps):
                yield Finding("clock", f"{name} {trouble}", episode.id, step + 1)


def _troubles(ticks: np.ndarray, fps: float | None) -> Iterator[tuple[int, str]]:
    """The first tick of each kind of trouble."""
    if (stalled := np.flatnonzero(ticks <= 0)).size:
        yield int(stalled[0]), f"{'runs backwards' if ticks[stalled[0]] < 0 else 'stands still'}{_times(stalled)}"
    usual = np.median(ticks)
    if usual <= 0:
        return
    if (gaps := np.flatnonzero(ticks > _GAP * usual)).size:
        yield int(gaps[0]), f"has a gap of {ticks[gaps[0]] / usual:.3g} steps{_times(gaps)}"
    if fps:
        unit = 1000.0 ** round(np.log10(usual * fps) / 3)  # seconds, or milli-, micro- or nanoseconds
        # A gap is reported already, and is no drift.
        drift = np.where((ticks > 0) & (ticks <= _GAP * usual), ticks / unit - 1 / fps, 0).cumsum()
        if (drifted := np.flatnonzero(np.abs(drift) * fps > _DRIFT)).size:
            yield int(drifted[0]), f"drifts from the rate of {fps:g} Hz, by {drift[np.abs(drift).argmax()]:+.3g} s"


def _times(ticks: np.ndarray) -> str:
    return f", the first of {len(ticks)} times" if len(ticks) > 1 else ""
