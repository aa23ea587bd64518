"""Checks on whole columns: NaN, clocks, failures, a sensor that gives the action away, and episodes stored twice."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...support.errors import DatasetError, listed
from ...support.success import success_in
from ..dataset import Dataset
from ..episode import Episode
from ..files import reading
from .findings import Finding, episode_name
from .motion import Reference

_CLOCK = re.compile(r"(.*[\W_])?(time_?stamps?|time)([\W_](s|ms|us|ns))?", re.IGNORECASE)
_GAP = 1.9  # in steps
# A clock has drifted once it is off by 1.5 steps; in a short episode, by a twentieth of it, but half a step at least.
_DRIFT, _DRIFT_SHARE, _LEAST_DRIFT = 1.5, 0.05, 0.5
_HARMLESS_DRIFT = 0.02  # of the episode, which is how much faster or slower a policy would move

_EXACT, _INEXACT = 1e-4, 1e-2  # what a fit leaves of a joint's deviation
_MOST_ROWS, _MOST_COLUMNS, _FEWEST_LEVELS = 2000, 256, 10
_MOST_BUTTONS = 32


def not_finite(episode: Episode, reference: Reference) -> Iterator[Finding]:
    """NaN or infinity where opening allows it. A label that is never anything but NaN is only unused."""
    for name, values in {**episode.labels, **episode.observations}.items():
        steps = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1)).tolist()
        if steps and not all(np.isnan(motion.episode.labels.get(name, 0)).all() for motion in reference.sample):
            pattern = f"{name} is NaN or infinite"
            message = f"{pattern} at {len(steps)} of {len(values)} steps"
            yield Finding("not_finite", message, episode.id, steps[0], steps[-1], column=name, pattern=pattern)


def failure(episode: Episode) -> Iterator[Finding]:
    if success_in(episode.metadata) is False:
        message = "success is marked as false"
        yield Finding("failed_episode", message, episode.id, column="success", pattern=message)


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
    drifted = np.flatnonzero(np.abs(drift) * fps > allowed).tolist()
    if drifted and np.abs(drift).max() * fps > _HARMLESS_DRIFT * len(ticks):
        first, worst, rate = drifted[0], int(np.abs(drift).argmax()), float(1 / seconds[is_regular].mean())
        pattern = f"{name} drifts from the rate of {fps:g} Hz: it runs at"
        offsets = " and ".join(f"{drift[step]:+.3g} s at step {step}" for step in dict.fromkeys([first, worst]))
        message = f"{pattern} {rate:.3g} Hz, and is off by {offsets}"
        yield finding(message, step=first, last_step=worst, amount=rate, unit="Hz", pattern=pattern)


def _times(ticks: list[int]) -> str:
    return f", the first of {len(ticks)} times" if len(ticks) > 1 else ""


def leaks(reference: Reference) -> Iterator[Finding]:
    """Sensors from which the action of the same step follows exactly, in a sample of the episodes.

    Grippers are left out, since many robots report their command as their state.
    """
    episodes = [motion.episode for motion in reference.sample]
    steps = [np.arange(1, len(episode))[: _MOST_ROWS // len(episodes)] for episode in episodes]

    def rows(column: Callable[[Episode], np.ndarray], ago: int = 0) -> np.ndarray:
        parts = [column(e).reshape(len(e), -1)[at - ago] for e, at in zip(episodes, steps, strict=True)]
        return _standardized(np.concatenate(parts, dtype=float))

    if sum(map(len, steps)) < _FEWEST_LEVELS:
        return
    action, actions = reference.schema.action, rows(lambda episode: episode.actions)
    is_open = np.array([len(np.unique(values)) >= _FEWEST_LEVELS for values in actions.T]) & ~action.grippers
    names = [name for name, values in episodes[0].observations.items() if 0 < values[0].size <= _MOST_COLUMNS]
    now, before = ({n: rows(lambda e, n=n: e.observations[n], ago) for n in names} for ago in (0, 1))  # type: ignore[misc]

    def follows_from(sensors: Collection[str]) -> np.ndarray:
        # A motion so regular that the step before tells it as well is no sign of a leak.
        left, earlier = (_left_by_fit([table[name] for name in sensors], actions) for table in (now, before))
        return is_open & (left < _EXACT) & (earlier > _INEXACT)

    found: dict[tuple[str, ...], np.ndarray] = {}
    for name in names:
        is_copy = np.abs(actions.T @ now[name]) / len(actions) > 1 - _EXACT**2 / 2
        if name == "state":  # a feedback law is a fair policy, and a target that equals its position is another finding
            for joint, column in enumerate(action.positions):
                is_copy[joint] &= column is None
        found[(name,)] = (is_open & is_copy.any(axis=1)) | (name != "state" and follows_from([name]))
    # A target pose gives a move away only together with the present pose.
    if len(names) > 1 and (rest := follows_from(names) & ~np.any([*found.values()], axis=0)).any():
        needed = list(names)
        for name in names:
            if follows_from([other for other in needed if other != name])[rest].all():
                needed.remove(name)
        found |= {} if needed == ["state"] else {tuple(sorted(needed, key="state".__eq__)): rest}
    for sensors, is_found in found.items():
        if joints := tuple(action.names[joint] for joint in np.flatnonzero(is_found)):
            message = f"the action follows exactly from {' and '.join(sensors)} of the same step: {listed(joints)}"
            yield Finding("action_leak", message, joints=joints, column=sensors[0])


def _standardized(rows: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and deviation 1. One that is constant or not finite is all zeros."""
    rows = np.where((np.abs(rows) < 1e30).all(axis=0) & (rows != rows[0]).any(axis=0), rows, 0)
    return (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), np.finfo(float).tiny)


def _left_by_fit(sensors: Sequence[np.ndarray], actions: np.ndarray) -> np.ndarray:
    """The deviation that the best linear function of the sensors leaves of each joint; 1 if there are too few rows."""
    inputs = np.concatenate([actions[:, :0], *sensors], axis=1)
    inputs = inputs[:, inputs.any(axis=0)]
    if not 0 < inputs.shape[1] <= min(_MOST_COLUMNS, len(actions) / 2):
        return np.ones(actions.shape[1])
    return (actions - inputs @ np.linalg.lstsq(inputs, actions, rcond=1e-6)[0]).std(axis=0)


class _Candidate(NamedTuple):
    position: int  # in the recording
    episode: Episode
    is_selected: bool


def duplicates(dataset: Dataset, reference: Reference, unchecked: Collection[str]) -> Iterator[Finding]:
    """Episodes that equal an earlier one, among those nearby, in everything that they hold.

    Of the `unchecked` cameras, only the first, middle and last frames are compared.
    """
    nearby, selected = reference.nearby, _by_outline(dataset, np.arange(len(dataset)))
    others = {} if dataset.is_whole else _by_outline(nearby, np.flatnonzero(np.isin(nearby.lengths, dataset.lengths)))
    for outline, positions in selected.items():
        if len(positions) == 1 and dataset.is_whole:
            continue
        candidates = [_Candidate(reference.position(dataset[n]), dataset[n], True) for n in positions]
        own = {candidate.position for candidate in candidates}
        candidates += [_Candidate(n, nearby[n], False) for n in set(others.get(outline, ())) - own]
        candidates.sort(key=lambda candidate: candidate.position)
        for alike in _groups(candidates, _numbers_digest):
            for first, *copies in _groups(alike, lambda episode: frames_digest(dataset, episode, unchecked)):
                original = first.episode.id
                for copy in copies:
                    if copy.is_selected and copy.episode.id != original:
                        message = f"it is a copy of {episode_name(original)}"
                        yield Finding("duplicate_episode", message, copy.episode.id, original=original)


def _by_outline(dataset: Dataset, positions: np.ndarray) -> dict[tuple[int, bytes], list[int]]:
    """These episodes by their length and three of their actions, which rules out most pairs at little cost."""
    groups, lengths = defaultdict(list), dataset.lengths[positions]
    if len(positions):
        actions = [dataset.action_column.at(positions, steps) for steps in (0 * lengths, lengths // 2, lengths - 1)]
        for position, length, row in zip(positions.tolist(), lengths.tolist(), np.stack(actions, axis=1), strict=True):
            groups[length, row.tobytes()].append(position)
    return groups


def _groups(candidates: Sequence[_Candidate], digest: Callable[[Episode], bytes | None]) -> list[list[_Candidate]]:
    """The sets of two or more with the same digest. None is like no other."""
    groups = defaultdict(list)
    for candidate in candidates if len(candidates) > 1 else ():
        groups[digest(candidate.episode)].append(candidate)
    return [group for key, group in groups.items() if key is not None and len(group) > 1]


def _numbers_digest(episode: Episode) -> bytes | None:
    """None where two runs may agree by chance, as buttons and constants do. Real numbers that vary never do."""
    inputs = [episode.actions, *episode.observations.values()]
    is_telling = any(values.dtype.kind == "f" and (values != values[0]).any() for values in inputs)
    if not is_telling and len(np.unique(episode.actions)) <= _MOST_BUTTONS:
        return None
    final = episode.sensors_at(len(episode)).values() if episode.has_final_observation else ()
    columns = [*inputs, *final, *episode.labels.values(), *(() if episode.rewards is None else [episode.rewards])]
    instructions = [episode.instruction_at(step) for step in range(len(episode))]
    facts = (episode.terminated, success_in(episode.metadata), episode.wordings, instructions, [*episode.labels])
    return _digest([ascii(facts).encode(), *columns])


def frames_digest(dataset: Dataset, episode: Episode, sampled: Collection[str] = ()) -> bytes | None:
    """Of an episode's images and large arrays as they are stored, or None if one cannot be read."""

    def stored() -> Iterator[bytes | np.ndarray]:
        steps = len(episode) + episode.has_final_observation
        for camera in [*dataset.cameras, *dataset.depth_cameras]:
            try:
                track = episode.track(camera)
            except DatasetError:  # it has no such frames
                continue
            places = track.places[[0, steps // 2, steps - 1] if camera in sampled else slice(steps)]
            with reading(track.path):
                yield from track.fetch(places.tolist(), None)
        for name in dataset.arrays:
            yield from episode.array(name)

    try:
        return _digest(stored())
    except DatasetError:
        return None


def _digest(parts: Iterable[bytes | np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else part)
    return digest.digest()
