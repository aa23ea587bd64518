"""How well the streams of a recording line up, as the labels of their ages tell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..episode import Episode
from ..schema.streams import AGE, STREAMS, silence_after
from .findings import Finding

_RAGGED_END, _LATE_START = 0.5, 2.0  # seconds by which streams may end, and begin, apart


def stream_findings(episode: Episode) -> Iterator[Finding]:
    """Each silence, and the stream for which the episode's start had to wait."""
    streams = _streams(episode)
    for name, (facts, ages) in streams.items():
        pattern = f"{name} is silent for"
        for first, last in _silences(facts, ages):
            seconds = float(ages[first : last + 1].max())
            message, camera = f"{pattern} {seconds:.3g} s", name if facts["camera"] else None
            about: dict[str, Any] = {"camera": camera, "column": name, "amount": seconds, "unit": "s"}
            yield Finding("silent_stream", message, episode.id, first, last, **about, pattern=pattern)
    # A latched message may be far older than the recording.
    begins = {name: facts["begins"] for name, (facts, _) in streams.items() if not facts["latched"]}
    if not episode.first_step and (lost := -min(begins.values(), default=0)) > _LATE_START:
        name = max(streams, key=lambda name: streams[name][0]["begins"])
        pattern = f"{name} begins so late that the steps leave out the first"
        message = f"{pattern} {lost:.3g} s"
        yield Finding("late_stream", message, episode.id, column=name, amount=lost, unit="s", pattern=pattern)


def stream_timing(episodes: Iterable[Episode]) -> tuple[dict[str, dict[str, Any]], dict[str, float] | None]:
    """Each stream's rate, ages and gaps, and the skew between cameras. A usual value is a median of medians."""
    rows, skews = defaultdict(list), []
    for episode in episodes:
        if not (streams := _streams(episode)):
            break
        for name, (facts, ages) in streams.items():
            gaps = len(_silences(facts, ages))
            rows[name].append((facts["hz"] or 0, np.median(ages), ages.max(), gaps, facts["latched"]))
        if len(cameras := [ages for facts, ages in streams.values() if facts["camera"]]) > 1:
            skew = np.ptp(cameras, axis=0)
            skews.append((float(np.median(skew)), float(skew.max())))
    timing = {}
    for name, found in rows.items():
        hz, usual, most, gaps, latched = np.array(found, float).T
        timing[name] = {
            "hz": float(np.median(hz)) or None,
            "age": float(np.median(usual)),
            "max_age": float(most.max()),
            "gaps": int(gaps.sum()),
            "latched": bool(latched.all()),
        }
    skew = {"usual": float(np.median([s[0] for s in skews])), "max": max(s[1] for s in skews)} if skews else None
    return timing, skew


def _streams(episode: Episode) -> dict[str, tuple[dict[str, Any], np.ndarray]]:
    if not isinstance(stated := episode.metadata.get(STREAMS), dict):
        return {}
    labels = episode.labels
    return {name: (facts, labels[AGE + name].ravel()) for name, facts in stated.items() if AGE + name in labels}


def _silences(facts: dict[str, Any], ages: np.ndarray) -> list[tuple[int, int]]:
    """The first and last step of each stretch in which a message is overdue for long."""
    if facts["latched"]:
        return []
    hz = facts["hz"] or 4.0  # a stream of one message has no rate
    edges = np.flatnonzero(np.diff(ages > 1.5 / hz, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [
        (first, stop - 1)
        for first, stop in edges
        if ages[first:stop].max() > max(silence_after(hz), _RAGGED_END * (stop == len(ages)))
    ]
