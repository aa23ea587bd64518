"""The one alignment: streams of time-stamped messages become the steps of an episode.

Steps are evenly spaced, from when every stream has begun to the last message of any. A step takes each stream's newest
message that is not later than the step, and the label `age.NAME` says how old that message is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...support.arguments import positive_number
from ...support.errors import option
from ..containers.tracks import Track
from .roles import joined_names
from .scan import Scan

AGE = "age."  # starts the label of a stream's ages, in seconds
STREAMS = "streams"  # in an episode's metadata, the facts of each stream
RATE_OF = "steps have the rate of "  # starts the note on where the rate comes from
MAX_STEPS = 10_000_000
_SECOND = 10**9
_FLOAT_SLACK = 1000  # nanoseconds; seconds since 1970 are no more exact as floats
_USUAL_DELAY, _MOST_DELAY = 0.1, 0.5  # seconds by which one stream takes longer than another to reach the recorder
_MOST_JUMP = 3.0  # seconds by which a stream's stamps may leap against the recorder's clock
_FEWEST_PERIODIC, _SLOWEST_PERIODIC = 10, 2.0  # messages, and Hz
_FEWEST_KEY_RESTS = 5


@dataclass(frozen=True, eq=False)
class Stream:
    """One source's messages, in any order. Times are seconds as floats, or nanoseconds as integers.

    Attributes:
        values: A row of numbers for each message, or a camera's `Track` with a frame for each.
        stamps: When each message was made, by its sender's clock.
        received: When each reached the recorder. One of the two times is enough.
        columns: A name for each number in a row.
        is_latched: Whether a message holds until the next, however long, so that silence is no gap.
    """

    name: str
    values: np.ndarray | Track
    stamps: ArrayLike | None = None
    received: ArrayLike | None = None
    columns: Sequence[str] | None = None
    is_latched: bool = False


def align_streams(
    episode_id: str,
    action: Stream | Sequence[Stream],
    state: Stream | Sequence[Stream] = (),
    sensors: Stream | Sequence[Stream] = (),
    labels: Stream | Sequence[Stream] = (),
    fps: float | None = None,
) -> Scan:
    """The episode that these streams make. Several of the action or the state are joined; cameras are `sensors`.

    `fps` is by default the rate of the slowest camera, or else of the action.
    """
    roles = [[each] if isinstance(each, Stream) else list(each) for each in (action, state, sensors, labels)]
    action, state, sensors, labels = roles
    streams = {stream.name: stream for role in roles for stream in role}
    if not action or len(streams) < len({id(stream) for role in roles for stream in role}):
        raise ValueError("an episode needs a stream for its action, and each stream a name of its own")
    times, clock, why = _on_one_clock(list(streams.values()))
    orders = {name: np.argsort(each, kind="stable") for name, each in times.items()}
    times = {name: each[orders[name]] for name, each in times.items()}
    rates = {name: message_rate(each) for name, each in times.items()}
    start, end = max(int(each[0]) for each in times.values()), max(int(each[-1]) for each in times.values())
    cameras = [stream.name for stream in sensors if isinstance(stream.values, Track)]
    assumed = [f"streams are aligned by {clock}{why}"]
    if fps is None:
        timed = {"the slowest camera": [s for s in sensors if s.name in cameras and not s.is_latched]}
        for source, candidates in (timed | {"the action": action, "the state": state}).items():
            if known := [hz for stream in candidates if (hz := rates[stream.name])]:
                fps = min(known) if source in timed else max(known)
                assumed.append(RATE_OF + source)
                break
    has_floats = any(np.asarray(t).dtype.kind == "f" for s in streams.values() for t in (s.stamps, s.received))
    slack = _FLOAT_SLACK * has_floats
    if fps is None and end > start:
        raise ValueError(f"no camera, action or state has two messages, so give the rate with {option('fps')}")
    steps = start + _offsets(end + slack - start, 1 if fps is None else positive_number("fps", fps))
    newest = {name: each.searchsorted(steps + slack, side="right") - 1 for name, each in times.items()}

    def taken(stream: Stream) -> Any:
        rows, values = orders[stream.name][newest[stream.name]], stream.values
        return replace(values, places=values.places[rows]) if isinstance(values, Track) else np.asarray(values)[rows]

    def side_by_side(parts: Sequence[Stream]) -> tuple[np.ndarray, list[str]]:
        names = [
            name for part in parts for name in part.columns or joined_names({part.name: np.shape(part.values)[1:]})
        ]  # type: ignore[arg-type]
        return np.concatenate([taken(part).reshape(len(steps), -1) for part in parts], axis=1), names

    actions, names = side_by_side(action)
    scan = Scan(episode_id, actions, action_names=names, fps=fps, assumed=assumed)
    if state:
        scan.observations["state"], scan.state_names = side_by_side(state)
    scan.observations |= {stream.name: taken(stream) for stream in sensors if stream.name not in cameras}
    scan.cameras = {name: taken(streams[name]) for name in cameras}
    scan.labels = {stream.name: taken(stream) for stream in labels} | {"timestamp": np.arange(len(steps)) / (fps or 1)}
    facts = {}
    for name, stream in streams.items():
        scan.labels[AGE + name] = (np.maximum(steps - times[name][newest[name]], 0) / _SECOND).astype(np.float32)
        is_latched = stream.is_latched or (
            stream in action and _is_sent_on_change(stream, times[name], rates[name], end)
        )
        facts[name] = {"hz": rates[name], "latched": is_latched, "camera": name in cameras}
        facts[name]["begins"] = round((int(times[name][0]) - start) / _SECOND, 3)
    scan.metadata = {"clock": clock, "start_ns": start, STREAMS: facts}
    return scan


def message_rate(times: np.ndarray) -> float | None:
    """Messages a second at these sorted nanoseconds, not counting pauses. Near a whole number, it is taken for that."""
    intervals = np.diff(times)
    if not intervals.any():
        return None
    usual = intervals[intervals <= 1.5 * np.median(intervals)]
    if len(usual) < 0.6 * len(intervals) or 4 * usual.mean() < np.quantile(intervals, 0.9):  # they come in bursts
        usual = intervals[intervals <= 3 * np.quantile(intervals, 0.9)]
    period = float(usual.mean() or intervals.mean())
    # Over eight messages, jitter counts for less. The spans with a dropped message are a whole period longer.
    spans = times[8:] - times[:-8]
    for _ in range(2):  # the second round no longer leans towards the first estimate
        if len(steady := spans[np.abs(spans - 8 * period) < period / 2]) > len(intervals) / 4:
            period = float(np.median(steady)) / 8
    rate = _SECOND / period
    return float(round(rate) if abs(rate - round(rate)) < 0.02 * rate else f"{rate:.3g}")


def silence_after(hz: float) -> float:
    """The age, in seconds, past which a stream of this rate has fallen silent. A few dropped messages are not that."""
    return max(4 / hz, 0.15)


def _is_sent_on_change(command: Stream, times: np.ndarray, hz: float | None, end: int) -> bool:
    """Whether a command comes seldom, or in bursts between which it mostly rests, or as keys are pressed."""
    if not hz or hz < _SLOWEST_PERIODIC or len(times) < _FEWEST_PERIODIC:
        return True
    intervals = np.diff(times, append=end) / _SECOND
    rests = intervals[intervals > silence_after(hz)]
    is_by_keys = len(rests) >= _FEWEST_KEY_RESTS and not np.any(command.stamps)  # a driver would stamp what it measures
    return is_by_keys or (len(rests) > 1 and bool(rests.sum() > intervals.sum() / 2))


def _offsets(duration: int, fps: float) -> np.ndarray:
    """Each step's nanoseconds from the first. They are rounded up, or a message that is on time could miss its step."""
    count = math.floor((duration + 1) * Fraction(fps) / _SECOND) + 1
    if count > MAX_STEPS:
        raise ValueError(f"its {duration / _SECOND:,.0f} s at {fps:g} Hz are past the limit of {MAX_STEPS:,} steps")
    return np.ceil(np.arange(count) * float(_SECOND) / fps).astype(np.int64)


def _on_one_clock(streams: Sequence[Stream]) -> tuple[dict[str, np.ndarray], str, str]:
    """Each stream's times in nanoseconds, the name of their clock, and why it is that one."""
    stamps = {s.name: _nanoseconds(s, s.stamps) for s in streams if s.stamps is not None}
    received = {s.name: _nanoseconds(s, s.received) for s in streams if s.received is not None}
    if len(received) < len(streams):
        if len(stamps) < len(streams):
            raise ValueError("either every stream needs stamps, or every stream the times at which it was received")
        return stamps, "header stamps", ""
    is_shared, why = _share_a_clock(stamps, received)
    return (stamps, "header stamps", f", {why}") if is_shared else (received, "receive time", f", since {why}")


def _share_a_clock(stamps: dict[str, np.ndarray], received: dict[str, np.ndarray]) -> tuple[bool, str]:
    delays = {}
    for name, arrivals in received.items():
        if name not in stamps or not stamps[name][1:].all() or (len(arrivals) == 1 and not stamps[name][0]):
            return False, f"{name} has no stamps"
        if len(arrivals) > max(2, 4 * int(np.count_nonzero(np.diff(stamps[name])))):
            return False, f"the stamps of {name} stand still"
        order = np.argsort(arrivals, kind="stable")
        delays[name] = arrivals[order], (arrivals - stamps[name])[order] / _SECOND
        if (np.abs(np.diff(delays[name][1])) > _MOST_JUMP).any() or _is_set_back(stamps[name][order], delays[name][1]):
            return False, f"the stamps of {name} jump"
    # Simulated time drifts from the recorder's, so delays are compared at the same moments.
    busiest = delays[max(delays, key=lambda name: len(received[name]))]
    excess = {name: float(np.median(delay - np.interp(at, *busiest))) for name, (at, delay) in delays.items()}
    early, late = min(excess, key=excess.__getitem__), max(excess, key=excess.__getitem__)
    least, most = (float(np.median(delays[name][1])) for name in (early, late))
    is_before_sending = least < -0.05 < most  # which no delay explains
    if excess[late] - excess[early] > (_USUAL_DELAY if is_before_sending else _MOST_DELAY):
        return False, f"the stamps of {early} and {late} are on different clocks"
    if excess[late] - excess[early] > _USUAL_DELAY:
        return (
            True,
            f"though {late} arrives over {_USUAL_DELAY} s later than others: it is slow, or its clock is behind",
        )
    return True, "which share a clock"


def _is_set_back(stamps: np.ndarray, delays: np.ndarray) -> bool:
    """Whether the sender's clock steps back. After a message that is merely late, the delay is as small as before."""
    least_to_come = np.minimum.accumulate(delays[::-1])[::-1]
    steps_back = (np.diff(stamps) < 0) & (least_to_come[1:] - delays[:-1] > _USUAL_DELAY)
    return bool(steps_back[: stamps.argmax()].any())


def _nanoseconds(stream: Stream, given: Any) -> np.ndarray:
    times, values = np.asarray(given), stream.values
    count = len(values.places if isinstance(values, Track) else values)
    if not count or times.shape != (count,) or times.dtype.kind not in "fiu" or not np.isfinite(times).all():
        raise ValueError(f"{stream.name} needs at least one message, and a finite time for each of its {count}")
    if times.dtype.kind != "f":
        return times.astype(np.int64)
    if np.abs(times).max() > 9e9:
        raise ValueError(f"the times of {stream.name} are too large for seconds; nanoseconds must be integers")
    return np.round(times.astype(float) * _SECOND).astype(np.int64)
