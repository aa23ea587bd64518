"""An opened recording: its index, read through the robot profile and the user's options."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..actions.layout import ActionLayout
from ..configs.robot import RobotProfile
from ..support.errors import DatasetError, option
from ..support.lazy import lazy_property
from .containers.tracks import Track
from .index.checking import ACTION, CAMERA, LABEL, REWARD, STATE
from .index.index import Index
from .index.packing import PackedEpisode, Variant
from .index.shapes import Schema
from .schema.endings import ENDS_IN_NAN
from .schema.numbers import DatasetSchema, Findings, find_quantities
from .schema.scan import CLOCKS, measured_rate

# The sample that shows what the numbers mean: so many episodes, from fewer files where each file holds many.
_SAMPLED_EPISODES, _FEWEST_SAMPLED, _MOST_SAMPLED_NUMBERS = 200, 8, 4_000_000

# For "swapped" and "mirrored", where the user has said so, the cameras that are.
FrameOptions = Mapping[str, Collection[str]]


class Recording:
    """What the datasets and episodes that come from one opening share."""

    def __init__(self, index: Index, schema: Schema, robot: RobotProfile | None, frame_options: FrameOptions) -> None:
        self.index, self.schema, self.robot = index, schema, robot
        self.layout, self.action_names, self.state_names = schema.layout, schema.action_names, schema.state_names
        self.dtypes = dict(schema.dtypes)
        self.frame_options = frame_options
        self._divisors: dict[str, np.ndarray] = {}
        self._appended: dict[str, int] = {}  # labels, each with its width
        if robot:
            self._adopt(robot)

    def with_robot(self, robot: RobotProfile | None) -> "Recording":
        return Recording(self.index, self.schema, robot, self.frame_options)

    def with_index(self, index: Index) -> "Recording":
        return Recording(index, self.schema, self.robot, self.frame_options)

    @lazy_property
    def rate(self) -> tuple[float | None, str | None]:
        """The steps in a second, and where that comes from."""
        reader = self.index.reader
        rates = {
            "metadata": reader.fps or next(iter(self.schema.rates), None),
            "profile": self.robot.fps if self.robot else None,
        }
        if not any(rates.values()):
            rates = {"timestamps": self._measured_rate(), "format": reader.usual_fps}
        return next(((fps, source) for source, fps in rates.items() if fps), (None, None))

    @lazy_property
    def meaning(self) -> DatasetSchema:
        """What `Dataset.schema` gives."""
        shapes, declared = self.schema, self.index.reader.declared_groups
        actions, states = self._sample()
        action = Findings(self.action_names, actions, shapes.action_groups, declared("action"))
        state = Findings(self.state_names, states, shapes.state_groups, declared("state"))
        stored = {name: None for variant in self.index.variants.values() for name in variant.columns}
        labels = [name for name in stored if name.startswith(LABEL) and name not in self._appended]
        roles = {
            "sensors": list(shapes.sensors),
            "cameras": list(shapes.colour_cameras),
            "depth_cameras": list(shapes.depth_cameras),
            "arrays": list(shapes.arrays),
            "reward": [REWARD] if REWARD in self.dtypes else [],
            "labels": [name.removeprefix(LABEL) for name in labels],
        }
        return DatasetSchema(*find_quantities(action, state, self.layout, self.robot, self.rate[0]), roles, *self.rate)

    def misfits(self, rows: np.ndarray) -> dict[int, str]:
        """Those of these episodes that cannot stand beside the others, by position, each with the reason."""
        keys, found = self.index.rows["variant"][rows], dict[int, str]()
        for key, variant in self.index.variants.items():
            if why := self._misfit(variant):
                found |= {int(n): f"{self.where(rows[n])}: {why}" for n in np.flatnonzero(keys == key)}
        for n in np.flatnonzero(np.isin(keys, self._odd_endings)).tolist():
            found[n] = f"{self.where(rows[n])}: action is NaN at record (step) {self.index.rows['steps'][rows[n]]}"
        return dict(sorted(found.items()))

    def lacking(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """For each camera that some of these episodes have no frames of, their positions."""
        keys, found = self.index.rows["variant"][rows], dict[str, list[int]]()
        for key in np.unique(keys).tolist():
            for camera in self.schema.lacking(self.index.variants[key]):
                found.setdefault(camera, []).append(key)
        return {camera: np.flatnonzero(np.isin(keys, lacking)) for camera, lacking in found.items()}

    def why_absent(self, row: int, camera: str) -> str:
        stated = self.index.episode(row).absent_cameras().get(camera)
        return stated or f"{self.where(row)}: it lacks the camera {camera}"

    def where(self, row: int) -> str:
        return self.index.reader.where(*self.index.locate(row))

    def sources(self, column: str) -> list[str]:
        """The stored columns that make a column."""
        return [column, *self._appended] if column == ACTION else [column]

    def converted(self, column: str, stored: Sequence[np.ndarray]) -> np.ndarray:
        """A column's values from those of its `sources`, with any leading axes."""
        values = stored[0] if len(stored) == 1 else np.concatenate(stored, axis=-1)
        values = values.astype(self.dtypes.get(column, values.dtype), copy=False)
        return values / self._divisors[column] if column in self._divisors else values

    def with_declared(self, kind: str, bounds: np.ndarray) -> np.ndarray:
        """The (2, width) bounds of the "action" or the "state", widened to those that the metadata declares."""
        column, declared = ACTION if kind == "action" else STATE, self.index.reader.declared_bounds(kind)
        if declared is None:
            return bounds
        appended = np.full((2, sum(self._appended.values()) if column == ACTION else 0), np.nan)
        if declared.shape[1] + appended.shape[1] != bounds.shape[1]:
            return bounds
        both = np.concatenate([bounds, self.converted(column, [declared, appended])])
        return np.stack([np.nanmin(both, axis=0), np.nanmax(both, axis=0)])

    def tracks(self, episode: PackedEpisode) -> dict[str, Track]:
        tracks = episode.tracks(self.index.reader.tree.storage, self.index.opened_ns)
        for option_name, cameras in self.frame_options.items():
            for camera in self.schema.cameras:
                if CAMERA + camera in tracks:
                    changed: dict[str, Any] = {option_name: camera in cameras}
                    tracks[CAMERA + camera] = replace(tracks[CAMERA + camera], **changed)
        return tracks

    def _sample(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The actions and the states of episodes from all over the recording, whichever of them were opened."""
        parts = self.index.reader.parts()
        episodes = sum(len(part.ids) for part in parts)
        parts = [parts[n] for n in _spread(len(parts), _SAMPLED_EPISODES * len(parts) // episodes)]
        is_open = {part.name for part in parts} <= {part.name for part in self.index.parts}
        index = self.index if is_open else Index(self.index.reader, parts)
        firsts = dict(zip((part.name for part in index.parts), index.starts.tolist(), strict=False))
        rows = np.concatenate([firsts[part.name] + np.arange(len(part.ids)) for part in parts])
        if not len(rows := self.with_index(index)._usable(rows)):  # as where only a few episodes were downloaded
            index, rows = self.index, self._usable(np.arange(len(self.index.rows)))
        most_steps = _MOST_SAMPLED_NUMBERS // (len(self.action_names) + len(self.state_names))
        rows = rows[_spread(len(rows), min(_SAMPLED_EPISODES, int(most_steps / index.rows["steps"][rows].mean())))]
        actions, states = list[np.ndarray](), list[np.ndarray]()
        for row in rows.tolist():
            episode, steps = index.episode(row), min(int(index.rows["steps"][row]), 2 + 2 * most_steps // len(rows))
            for name, found in ((ACTION, actions), (STATE, states)):
                stored = [episode.column(each, steps) for each in self.sources(name) if name in self.dtypes]
                found.append(self.converted(name, stored).reshape(steps, -1) if stored else np.zeros((steps, 0)))
        return actions, states

    def _measured_rate(self) -> float | None:
        """From the first episodes' clocks. These jitter, so a rate near a whole number is taken for that."""
        rates = []
        for row in np.flatnonzero(self.index.rows["steps"])[:_FEWEST_SAMPLED].tolist():
            episode, steps = self.index.episode(row), int(self.index.rows["steps"][row])
            clocks = [name for name in CLOCKS if LABEL + name in episode.variant.columns]
            rates.append(measured_rate({name: episode.column(LABEL + name, steps) for name in clocks}))
        if not rates or None in rates:
            return None
        rate = float(np.median(np.array(rates)))
        return float(round(rate)) if abs(rate - round(rate)) < 0.01 * rate else round(rate, 1)

    @lazy_property
    def _odd_endings(self) -> list[int]:
        """The variants that end in an action of NaN, where that is not this recording's habit and so is damage."""
        keys = [key for key, variant in self.index.variants.items() if ENDS_IN_NAN in variant.assumed]
        readable = self.index.rows["variant"][self.index.rows["steps"] > 0] if keys else np.zeros(0)
        return [] if 2 * np.isin(readable, keys).sum() > len(readable) else keys

    def _usable(self, rows: np.ndarray) -> np.ndarray:
        rows = rows[self.index.rows["steps"][rows] > 0]
        return np.delete(rows, list(self.misfits(rows)))

    def _misfit(self, variant: Variant) -> str | None:
        for column, width in self._appended.items():
            label = column.removeprefix(LABEL)
            if column not in variant.columns or variant.columns[column][1] != [width]:
                return f"it has no {label} of {width} values for the robot profile to append to the action"
            if column in variant.unfinite_labels:
                return f"its {label}, which the robot profile appends to the action, holds NaN or infinity"
        return self.schema.disagreement(variant)

    def _adopt(self, robot: RobotProfile) -> None:
        joints, appended = robot.joints, [name for names in robot.append_to_action.values() for name in names]
        if (
            self.layout.is_dict
            or self.layout.is_discrete
            or self.layout.width not in (len(joints), len(joints + appended))
        ):
            raise self._unfitting(robot, f"actions of {self.layout.width} values")
        if self.layout.width == len(joints):  # some converters have appended the labels already
            self._appended = {LABEL + label: len(names) for label, names in robot.append_to_action.items()}
        self.action_names = joints + appended
        self._divide(ACTION, self.action_names, robot.action_divisors)
        self.layout = ActionLayout.recorded((("", (len(self.action_names),), self.dtypes[ACTION].name),))
        if self.schema.sensors.get("state") == (len(joints),):
            self.state_names = joints
            self._divide(STATE, joints, robot.state_divisors)
        elif robot.state_divisors:
            raise self._unfitting(robot, f"a state of {len(self.state_names)} values")

    def _divide(self, column: str, names: list[str], divisors: dict[str, float]) -> None:
        if divisors or (column == ACTION and self._appended):
            dtype = self.dtypes[column] = np.result_type(self.dtypes[column], np.float32)
            self._divisors[column] = np.array([divisors.get(name, 1) for name in names], dtype)

    def _unfitting(self, robot: RobotProfile, what: str) -> DatasetError:
        return DatasetError(
            f"{self.index.reader.tree.root}: the robot profile {robot.name} has {len(robot.joints)} joints, "
            f"but the recording has {what}; name another profile, or {option('robot', 'raw')} for the numbers as stored"
        )


def _spread(count: int, most: int) -> list[int]:
    """Evenly spaced positions for a sample."""
    return np.linspace(0, count - 1, min(count, max(_FEWEST_SAMPLED, most))).astype(int).tolist()
