"""Edits that copy nothing. Each is a store that reads from the spans of other stores, so they stack in any order.

`View` does all the reading, for single episodes and for whole columns. An edit only says what differs: which step and
which name of the source stand behind its own, and how values are made from those that are read.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ..configs.robot import RobotProfile
from ..support.errors import ConfigError, listed, option, unknown
from ..support.lazy import lazy_property
from .containers.tracks import Track
from .formats.reader import Reader
from .index.checking import ACTION, CAMERA, LABEL, OBSERVATION, REWARD
from .schema.endings import OUTCOME_FLAGS
from .schema.numbers import DatasetSchema
from .store import INSTRUCTION, ColumnReader, Description, EpisodeOrigin, EpisodeStore, Scope, Spans

_MEMO_BYTES = 128 << 20

Read = Callable[[np.ndarray, np.ndarray], np.ndarray]  # a column of the source, at some of the view's rows and steps


class View(EpisodeStore):
    """The episodes of `sources`, one after the other. By itself it changes nothing."""

    names: Mapping[str, str] = {}  # the new name of all that is renamed

    def __init__(self, *sources: Spans) -> None:
        self.sources = sources
        self.firsts = np.cumsum([0, *(len(source.rows) for source in sources)])  # each source's first row
        self.steps = self.source_steps = np.concatenate([source.lengths for source in sources])
        self.terminated = np.concatenate([source.terminated for source in sources])
        self.has_final_observation = np.concatenate([source.has_final_observation for source in sources])
        self.has_instruction = np.concatenate([source.store.has_instruction[source.rows] for source in sources])

    # What an edit may change

    def over(self, *sources: Spans) -> "View":
        """The same edit of other spans."""
        raise NotImplementedError

    def source_step(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The source's step whose observation each of these steps has."""
        return steps

    def shown_name(self, name: str) -> str | None:
        """What a column or track of the source is called here; None where it is left out."""
        return name

    def source_name(self, name: str) -> str:
        return name

    def values(self, name: str, source: int, read: Read, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A column's values at these rows, which all lie in the source with the number `source`."""
        return read(rows, self.source_step(rows, steps))

    def changes(self, row: int) -> Mapping[str, Any]:
        """An episode's own "instruction", and any other keys as entries of its metadata."""
        return {}

    @property
    def description(self) -> Description:
        return self.sources[0].store.description

    @property
    def schema(self) -> DatasetSchema:
        return self.sources[0].store.schema

    # Reading

    @property
    def readers(self) -> list[Reader]:
        return list(dict.fromkeys(reader for source in self.sources for reader in source.store.readers))

    def episode(self, row: int) -> "_ViewedEpisode":
        return _ViewedEpisode(self, row)

    def column_reader(self, name: str, rows: np.ndarray, starts: np.ndarray) -> ColumnReader:
        return _ViewedColumn(self, name, rows, starts)

    def lacking(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        found: dict[str, list[np.ndarray]] = {}
        for _, positions, spans in self.by_source(rows):
            for camera, lacking in spans.store.lacking(spans.rows).items():
                if name := self.shown_name(CAMERA + camera):
                    found.setdefault(name.removeprefix(CAMERA), []).append(positions[lacking])
        return {camera: np.sort(np.concatenate(each)) for camera, each in found.items()}

    def whole(self, scope: Scope) -> tuple[Spans, list[str]]:
        spans, ids = self.sources[0].store.whole(scope)
        view = self.over(spans)
        kept = np.flatnonzero(view.steps > 0)
        return Spans.entire(view, kept), [ids[row] for row in kept.tolist()]

    def with_robot(self, robot: RobotProfile | None, rows: np.ndarray) -> "View":
        sources = list(self.sources)
        for number, source in enumerate(sources):
            own = rows[(self.firsts[number] <= rows) & (rows < self.firsts[number + 1])] - self.firsts[number]
            sources[number] = source._replace(store=source.store.with_robot(robot, source.rows[own]))
        view = self.over(*sources)
        if not np.array_equal(view.steps, self.steps):
            raise ConfigError("this profile changes the rate; apply it before resample")
        return view

    def by_source(self, rows: np.ndarray) -> list[tuple[int, np.ndarray, Spans]]:
        """For each source that holds some of these rows: its number, their positions among `rows`, and their spans."""
        numbers = self.firsts.searchsorted(rows, side="right") - 1
        found = [(number, np.flatnonzero(numbers == number)) for number in np.unique(numbers).tolist()]
        return [(n, positions, self.sources[n].take(rows[positions] - self.firsts[n])) for n, positions in found]


class _ViewedColumn:
    def __init__(self, view: View, name: str, rows: np.ndarray, starts: np.ndarray) -> None:
        self._view, self._name, self._rows, self._starts = view, name, rows, starts
        self._numbers = np.empty(len(rows), int)  # of each episode's source
        self._places = np.empty(len(view.steps), int)  # of each row in its source's reader
        self._readers = {}
        for number, positions, spans in view.by_source(rows):
            self._readers[number] = spans.column_reader(view.source_name(name))
            self._numbers[positions], self._places[rows[positions]] = number, np.arange(len(positions))

    def at(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        rows, steps = self._rows[episodes], self._starts[episodes] + steps
        if len(self._readers) == 1:
            return self._of_source(next(iter(self._readers)), rows, steps)
        rows, numbers, steps = np.broadcast_arrays(rows, self._numbers[episodes], steps)
        values = None
        for number in np.unique(numbers).tolist() or list(self._readers)[:1]:
            is_own = numbers == number
            found = self._of_source(number, rows[is_own], steps[is_own])
            values = np.empty(steps.shape + found.shape[1:], found.dtype) if values is None else values
            values[is_own] = found
        return np.asarray(values)

    def release(self) -> None:
        for reader in self._readers.values():
            reader.release()

    def _of_source(self, number: int, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        def read(rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
            return self._readers[number].at(self._places[rows], steps)

        return self._view.values(self._name, number, read, rows, steps)


class _ViewedEpisode:
    """The `EpisodeData` in one row of a view."""

    def __init__(self, view: View, row: int) -> None:
        self._view, self._rows, self._changes = view, np.array(row), view.changes(row)
        self._number = int(view.firsts.searchsorted(row, side="right")) - 1
        source, position = view.sources[self._number], row - view.firsts[self._number]
        self._source, self._start = source.store.episode(source.rows.item(position)), source.starts.item(position)

    @property
    def origin(self) -> EpisodeOrigin:
        origin, renamed = self._source.origin, self._view.names
        names = {name: recorded for name, recorded in origin.names.items() if name not in renamed}
        return origin._replace(names=names | {new: origin.names.get(old, old) for old, new in renamed.items()})

    @property
    def column_names(self) -> list[str]:
        return list(filter(None, map(self._view.shown_name, self._source.column_names)))

    @lazy_property
    def tracks(self) -> dict[str, Track]:
        tracks, steps = self._shown(self._source.tracks), self._source_steps
        # A large array need not have a row for the final observation.
        return {name: replace(t, places=t.places[steps[steps < len(t.places)]]) for name, t in tracks.items()}

    @property
    def recorded_tracks(self) -> dict[str, Track]:
        return self._shown(self._source.recorded_tracks)

    @property
    def recorded_steps(self) -> np.ndarray:
        return self._source.recorded_steps[self._source_steps]

    @property
    def metadata(self) -> dict[str, Any]:
        return self._source.metadata | {key: value for key, value in self._changes.items() if key != INSTRUCTION}

    @property
    def rewordings(self) -> list[list[str]]:
        return self._source.rewordings if self.instruction_at(0) == self._source.instruction_at(0) else []

    @property
    def is_relabelled(self) -> bool:
        return INSTRUCTION in self._changes or self._source.is_relabelled

    def column(self, name: str, start: int, stop: int) -> np.ndarray:
        def read(rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
            first, last = int(steps.min()), int(steps.max())
            values = self._source.column(self._view.source_name(name), self._start + first, self._start + last + 1)
            return values[steps - first]

        return self._view.values(name, self._number, read, self._rows, np.arange(start, stop))

    def instruction_at(self, step: int) -> str:
        if INSTRUCTION in self._changes:
            return self._changes[INSTRUCTION]
        return self._source.instruction_at(self._source_steps.item(min(step, len(self._source_steps) - 1)))

    def why_absent(self, camera: str) -> str | None:
        return self._source.why_absent(self._view.source_name(CAMERA + camera).removeprefix(CAMERA))

    @lazy_property
    def _source_steps(self) -> np.ndarray:
        view, row = self._view, self._rows
        return self._start + view.source_step(row, np.arange(view.steps[row] + view.has_final_observation[row]))

    def _shown(self, tracks: dict[str, Track]) -> dict[str, Track]:
        return {shown: track for name, track in tracks.items() if (shown := self._view.shown_name(name))}


class _Retimed(View):
    """Each step stands for an interval of the source's steps, from its observation up to the next step's.

    The last interval reaches to the episode's end, so no reward is lost and the ending is kept.
    """

    def values(self, name: str, source: int, read: Read, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if name == REWARD:
            return self._combined(read, rows, steps, lambda rewards: rewards.sum(axis=-1))
        if name.startswith(LABEL) and name.removeprefix(LABEL) in OUTCOME_FLAGS:
            return read(rows, self._interval_end(rows, steps) - 1)
        return super().values(name, source, read, rows, steps)

    def _interval_end(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.where(steps + 1 == self.steps[rows], self.source_steps[rows], self.source_step(rows, steps + 1))

    def _combined(self, read: Read, rows: np.ndarray, steps: np.ndarray, combine: Callable[..., Any]) -> np.ndarray:
        """`combine` of each interval's values, which it gets along the axis that follows those of `steps`."""
        rows, steps = np.broadcast_arrays(rows, steps)
        firsts = self.source_step(rows, steps)
        counts, values = self._interval_end(rows, steps) - firsts, None
        for count in np.flatnonzero(np.bincount(counts.ravel())).tolist() or [1]:
            chosen = counts == count
            found = combine(read(rows[chosen][:, None], firsts[chosen][:, None] + np.arange(count)))
            values = np.empty(steps.shape + found.shape[1:], found.dtype) if values is None else values
            values[chosen] = found
        return np.asarray(values)


class Resampled(_Retimed):
    """At a lower rate. A step has the newest observation that is not later than its time."""

    def __init__(self, source: Spans, fps: float) -> None:
        super().__init__(source)
        known = source.store.description.fps
        if known is None:
            raise ConfigError(
                f"resample needs the recording's rate; give it as fps in a profile, with {option('robot')}"
            )
        if fps > known:
            raise ConfigError(f"resample goes only to a lower rate, and {fps:g} Hz is above the recording's {known:g}")
        self._fps, self._ratio = fps, Fraction(known / fps).limit_denominator(10_000)
        self.steps = -(-self.source_steps * self._ratio.denominator // self._ratio.numerator)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_memo"}

    def over(self, *sources: Spans) -> View:
        return Resampled(sources[0], self._fps)

    def source_step(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.minimum(steps * self._ratio.numerator // self._ratio.denominator, self.source_steps[rows])

    def values(self, name: str, source: int, read: Read, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if name != ACTION:
            return super().values(name, source, read, rows, steps)
        if self._takes_last_action:
            return read(rows, self.source_step(rows, steps + 1) - 1)
        if self._memo is None:
            return self._combined(read, rows, steps, self.schema.action.combined)
        actions, firsts, is_known = self._memo
        for row in np.unique(rows[~is_known[rows]]).tolist():
            own = self._combined(read, np.array(row), np.arange(self.steps[row]), self.schema.action.combined)
            actions[firsts[row] : firsts[row + 1]], is_known[row] = own, True
        return actions.take(firsts[rows] + steps, axis=0)

    @lazy_property
    def description(self) -> Description:
        source, action = self.sources[0].store.description, self.schema.action
        untold = [column.name for column in action if column.kind is None and not column.gripper]
        assumed = f"resampling takes {listed(untold)} for targets; a profile can name moves and velocities"
        return replace(
            source,
            fps=self._fps,
            declared_space=None if action.of_kind("move").any() else source.declared_space,
            notes=[*source.notes, f"resampled from {source.fps:g} to {self._fps:g} Hz"],
            assumed=[*source.assumed, assumed] if untold else source.assumed,
        )

    @lazy_property
    def schema(self) -> DatasetSchema:
        return replace(self.sources[0].store.schema, fps=self._fps)

    @lazy_property
    def _memo(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Room for the combined actions, each episode's first row there, and whether it is filled in.

        Overlapping chunks ask for each action many times, and combining costs five times as much as reading.
        """
        firsts, source = np.append(0, self.steps.cumsum()), self.sources[0].store.description
        if firsts[-1] * source.layout.width * source.dtypes[ACTION].itemsize > _MEMO_BYTES:
            return None
        return (
            np.empty((firsts[-1], source.layout.width), source.dtypes[ACTION]),
            firsts,
            np.zeros(len(self.steps), bool),
        )

    @lazy_property
    def _takes_last_action(self) -> bool:
        return not self.schema.action.of_kind("move", "velocity", "force").any()


class Shifted(_Retimed):
    """Each observation has the action of `offset` steps later. Steps without such an action are dropped."""

    def __init__(self, source: Spans, offset: int) -> None:
        super().__init__(source)
        self._offset, self.steps = offset, self.source_steps - abs(offset)
        self.has_final_observation = self.has_final_observation | (offset > 0)

    def over(self, *sources: Spans) -> View:
        return Shifted(sources[0], self._offset)

    def source_step(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return steps + max(-self._offset, 0)

    def values(self, name: str, source: int, read: Read, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if name == ACTION:
            return read(rows, steps + max(self._offset, 0))
        return super().values(name, source, read, rows, steps)


class Relabelled(View):
    """With the `changes` of some episodes, by row."""

    def __init__(self, source: Spans, changes: Mapping[int, Mapping[str, Any]]) -> None:
        super().__init__(source)
        self._changes, self._instructions = changes, np.full(len(self.steps), None, object)
        for row, changed in changes.items():
            if INSTRUCTION in changed:
                self._instructions[row], self.has_instruction[row] = changed[INSTRUCTION], bool(changed[INSTRUCTION])

    @classmethod
    def of(cls, spans: Spans, changes: Mapping[int, Mapping[str, Any]]) -> Spans:
        """Spans with changes by position. Changes to changes are merged, so a loop of them builds no tower of views."""
        if not isinstance(earlier := spans.store, Relabelled) or len(np.unique(spans.rows)) < len(spans.rows):
            return Spans.entire(cls(spans, changes))
        merged = {int(spans.rows[n]): {**earlier.changes(int(spans.rows[n])), **each} for n, each in changes.items()}
        return spans._replace(store=cls(earlier.sources[0], {**earlier._changes, **merged}))

    def over(self, *sources: Spans) -> View:
        return Relabelled(sources[0], self._changes)

    def whole(self, scope: Scope) -> tuple[Spans, list[str]]:
        return self.sources[0].store.whole(scope)

    def changes(self, row: int) -> Mapping[str, Any]:
        return self._changes.get(row, {})

    def values(self, name: str, source: int, read: Read, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        values = read(rows, steps)
        if name != INSTRUCTION:
            return values
        own = self._instructions[rows, None][..., 0]  # an array, also for one row
        return np.where(own == np.array(None), values, own)


class Renamed(View):
    """With new `names` for cameras, sensors, arrays, labels and joints. A name changes wherever it occurs."""

    def __init__(self, source: Spans, names: Mapping[str, str]) -> None:
        super().__init__(source)
        self.names = names

    def check(self) -> None:
        """Refuse names that are not there, and those that would no longer be told apart."""
        source, lacking = self.sources[0].store.description, self.sources[0].store.lacking(self.sources[0].rows)
        observed = [*{*source.cameras, *source.unrecorded_cameras, *lacking}, *source.sensors, *source.arrays]
        kinds = observed, source.labels, source.action_names, source.state_names
        for old, new in self.names.items():
            if "state" in (old, new):
                raise ConfigError(f"rename cannot change which sensor is the state; {option('state_key')} does")
            if not any(old in names for names in kinds):
                raise ConfigError(f"rename: {unknown('name', old, [name for names in kinds for name in names])}")
            if any(old in names and len({*self._new(names)}) < len({*names}) for names in kinds):
                raise ConfigError(f"rename: {new!r} would be the name of {old!r} and of another")

    def over(self, *sources: Spans) -> View:
        return Renamed(sources[0], self.names)

    def shown_name(self, name: str) -> str:
        kind, slash, own = name.partition("/")
        return kind + slash + self.names.get(own, own)

    def source_name(self, name: str) -> str:
        return self._source_names.get(name, name)

    @lazy_property
    def description(self) -> Description:
        source = self.sources[0].store.description
        lists = ("action_names", "state_names", "depth_cameras", "unrecorded_cameras", "arrays", "labels")
        changed: dict[str, Any] = {field: self._new(getattr(source, field)) for field in lists}
        for field, shapes in (("sensors", source.sensors), ("cameras", source.cameras)):
            changed[field] = dict(zip(self._new(shapes), shapes.values(), strict=True))
        changed["divisors"] = [each._replace(joint=self.names.get(each.joint, each.joint)) for each in source.divisors]
        changed["sensor_joints"] = {self.names.get(name, name): own for name, own in source.sensor_joints.items()}
        return replace(
            source, dtypes={self.shown_name(name): dtype for name, dtype in source.dtypes.items()}, **changed
        )

    @lazy_property
    def schema(self) -> DatasetSchema:
        source = self.sources[0].store.schema
        roles = {role: own if role == "reward" else self._new(own) for role, own in source.roles.items()}
        action, state = (each.named(self._new(each.names)) for each in (source.action, source.state))
        return replace(source, action=action, state=state, roles=roles)

    @lazy_property
    def _source_names(self) -> dict[str, str]:
        """Only of what is there, since a joint's new name may be a camera's old one."""
        source, spans = self.sources[0].store.description, self.sources[0]
        cameras = [*source.cameras, *source.unrecorded_cameras, *spans.store.lacking(spans.rows)]
        kinds = {CAMERA: cameras, OBSERVATION: source.sensors, LABEL: source.labels}
        return {self.shown_name(kind + name): kind + name for kind, names in kinds.items() for name in names}

    def _new(self, names: Iterable[str]) -> list[str]:
        return [self.names.get(name, name) for name in names]
