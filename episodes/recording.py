"""An opened recording: its index, read through the robot profile and the user's options."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ..actions.layout import ActionLayout
from ..actions.quantities import Quantities
from ..configs.robot import Divisor, RobotProfile
from ..support.errors import DatasetError, listed, option
from ..support.lazy import lazy_property
from .containers.tracks import Track
from .formats.reader import COLOUR_ORDER, MIRRORING, Part, Reader
from .index.checking import ACTION, CAMERA, LABEL, REWARD, STATE
from .index.index import Index, StoredColumn, StoredInstructions, instruction_at
from .index.packing import INSTRUCTIONS, METADATA, PackedEpisode, Variant
from .index.shapes import CommonShapes
from .schema.endings import ENDS_IN_NAN
from .schema.numbers import DatasetSchema, Findings, are_unlike, find_quantities
from .schema.scan import CLOCKS, measured_rate
from .selection import ChosenEpisodes
from .store import INSTRUCTION, ColumnReader, Description, EpisodeOrigin, EpisodeStore, Scope, Spans

# The sample that shows what the numbers mean: so many episodes, from fewer files where each file holds many.
_SAMPLED_EPISODES, _FEWEST_SAMPLED, _MOST_SAMPLED_NUMBERS = 200, 8, 4_000_000

# For "swapped" and "mirrored", where the user has said so, the cameras that are.
FrameOptions = Mapping[str, Collection[str]]
_SETTLED_BY = {"swapped": COLOUR_ORDER, "mirrored": MIRRORING}


class Recording(EpisodeStore):
    """The store that the datasets and episodes from one opening share."""

    def __init__(
        self, index: Index, shapes: CommonShapes, robot: RobotProfile | None, frame_options: FrameOptions
    ) -> None:
        robot = robot and index.reader.for_chosen_columns(robot, shapes.action_names, shapes.state_names)
        self.index, self.shapes, self.robot = index, shapes, robot
        self.layout, self.action_names, self.state_names = shapes.layout, shapes.action_names, shapes.state_names
        self.dtypes = dict(shapes.dtypes)
        self.frame_options = frame_options
        self.steps, self.terminated = index.rows["steps"], index.rows["terminated"]
        self.has_final_observation = index.rows["has_final_observation"]
        self.has_instruction, self.last_rewards = index.rows["has_instruction"], index.rows["last_reward"]
        self._divisors: dict[str, np.ndarray] = {}
        self._divided = index.reader.exported_divisors()
        self._profile_assumed: list[str] = []
        self._appended: dict[str, int] = {}  # labels, each with its width
        if robot and robot.joints:
            self._adopt(robot)

    def __reduce__(self) -> tuple[Any, ...]:
        known = {name: value for name, value in vars(self).items() if name in ("rate", "schema")}
        return Recording, (self.index, self.shapes, self.robot, self.frame_options), known

    @lazy_property
    def description(self) -> Description:
        reader, shapes = self.index.reader, self.shapes
        stored = dict.fromkeys(name for variant in self.index.variants.values() for name in variant.columns)
        return Description(
            format=reader.name,
            robot=self.robot.name if self.robot else None,
            fps=self.rate[0],
            layout=self.layout,
            action_names=self.action_names,
            state_names=self.state_names,
            action_groups=shapes.action_groups,
            state_groups=shapes.state_groups,
            sensors=shapes.sensors,
            sensor_joints={
                name: joints
                for name, joints in reader.sensor_joints().items()
                if name != "state" and shapes.sensors.get(name) == (len(set(joints)),) == (len(joints),)
            },
            cameras=shapes.cameras,
            depth_cameras=shapes.depth_cameras,
            unrecorded_cameras=[name for name in reader.unrecorded_cameras if name not in shapes.cameras],
            arrays=shapes.arrays,
            labels=[name.removeprefix(LABEL) for name in stored if name.startswith(LABEL)],
            dtypes=self.dtypes,
            declared_space=None if self.robot else reader.action_space,
            default_split=reader.default_split,
            notes=[*reader.notes, *(f"the column {name} is left out" for name in shapes.left_out)],
            assumed=self._assumed(),
            divisors=self._divided,
        )

    @property
    def readers(self) -> list[Reader]:
        return [self.index.reader]

    def episode(self, row: int) -> "_RecordedEpisode":
        return _RecordedEpisode(self, row)

    def column_reader(self, name: str, rows: np.ndarray, starts: np.ndarray) -> ColumnReader:
        return _Instructions(self.index, rows, starts) if name == INSTRUCTION else _Numbers(self, name, rows, starts)

    def whole(self, scope: Scope) -> tuple[Spans, list[str]]:
        index, chosen = self.index, ChosenEpisodes(self.index.reader, "all", None)
        sizes = np.array([len(part.ids) for part in chosen.parts])
        homes = np.arange(len(sizes)).repeat(sizes)[chosen.rows]  # each episode's part
        is_needed = is_wanted = np.ones(len(sizes), bool)
        if scope != "all":
            opened = {part.name for part in index.parts}
            is_sampled = np.isin(range(len(sizes)), _sampled_parts(chosen.parts))
            is_needed = np.array([part.name in opened for part in chosen.parts])
            is_needed[homes[:-1][is_needed[homes[1:]]]] = True
            is_needed |= is_sampled
            is_wanted = is_sampled if scope == "sample" else is_needed
        parts = list(compress(chosen.parts, is_needed))
        whole = self._with_index(index if parts == index.parts else Index(index.reader, parts, earlier=index))
        rows = chosen.rows - (sizes * ~is_needed).cumsum()[homes]
        kept = np.flatnonzero(is_wanted[homes])
        kept = kept[np.isin(rows[kept], whole._usable(rows[kept]))]
        return Spans.entire(whole, rows[kept]), [chosen.ids[position] for position in kept.tolist()]

    def with_robot(self, robot: RobotProfile | None, rows: np.ndarray) -> "Recording":
        recording = Recording(self.index, self.shapes, robot, self.frame_options)
        if reasons := list(recording.misfits(rows).values()):
            raise DatasetError(reasons[0])
        return recording

    @lazy_property
    def rate(self) -> tuple[float | None, str | None]:
        """The steps in a second, and where that comes from."""
        reader = self.index.reader
        rates = {
            "metadata": reader.fps or next(iter(self.shapes.rates), None),
            "profile": self.robot.fps if self.robot else None,
        }
        if not any(rates.values()):
            rates = {"timestamps": self._measured_rate(), "format": reader.usual_fps}
        return next(((fps, source) for source, fps in rates.items() if fps), (None, None))

    @lazy_property
    def schema(self) -> DatasetSchema:
        shapes, reader, robot = self.shapes, self.index.reader, self.robot
        actions, states = self._sample()
        of_action = shapes.action_names, actions, shapes.action_groups, reader.declared_groups("action")
        of_state = shapes.state_names, states, shapes.state_groups, reader.declared_groups("state")

        def find(state_names: list[str], state_robot: RobotProfile | None) -> tuple[Quantities, Quantities]:
            action = Findings(self.action_names, *of_action, reader.exported_quantities("action"), robot)
            state = Findings(state_names, *of_state, reader.exported_quantities("state"), state_robot)
            return find_quantities(action, state, self.layout, self.rate[0])

        action, state = find(self.state_names, robot)
        if robot and not robot.state_joints and are_unlike(action, state, states):
            action, state = find(shapes.state_names, None)  # a state as wide as the action need not be like it
        roles = {
            "sensors": list(shapes.sensors),
            "cameras": list(shapes.colour_cameras),
            "depth_cameras": list(shapes.depth_cameras),
            "arrays": list(shapes.arrays),
            "reward": [REWARD] if REWARD in self.dtypes else [],
            "labels": [name for name in self.description.labels if LABEL + name not in self._appended],
        }
        return DatasetSchema(action, state, roles, *self.rate)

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
        keys, found = self.index.rows["variant"][rows], dict[str, list[int]]()
        for key in np.unique(keys).tolist():
            for camera in self.shapes.lacking(self.index.variants[key]):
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
        column, declared = ACTION if kind == "action" else STATE, self.index.reader.declared_bounds(kind)
        if declared is None:
            return bounds
        appended = np.full((2, sum(self._appended.values()) if column == ACTION else 0), np.nan)
        if declared.shape[1] + appended.shape[1] != bounds.shape[1]:
            return bounds
        both = np.concatenate([bounds, self.converted(column, [declared, appended])])
        return np.stack([np.nanmin(both, axis=0), np.nanmax(both, axis=0)])

    def _with_index(self, index: Index) -> "Recording":
        return Recording(index, self.shapes, self.robot, self.frame_options)

    def _assumed(self) -> list[str]:
        fps, source = self.rate
        why = "as the timestamps show" if source == "timestamps" else "since the files store no rate"
        rate = [f"{fps:g} Hz, {why}"] if fps and source != "metadata" else []
        if len(rates := self.shapes.rates) > 1:
            rate = [f"{fps:g} Hz, the commonest of the {len(rates)} rates that the files store"]
        settled = tuple(_SETTLED_BY[name] for name in self.frame_options)
        assumed = [*rate, *self.index.reader.assumed, *self.shapes.assumed, *self._profile_assumed]
        return [text for text in assumed if not text.startswith(settled)]

    def _sample(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The actions and the states of episodes from all over the recording, whichever of them were opened."""
        parts = self.index.reader.parts()
        parts = [parts[n] for n in _sampled_parts(parts)]
        is_open = {part.name for part in parts} <= {part.name for part in self.index.parts}
        index = self.index if is_open else Index(self.index.reader, parts)
        firsts = dict(zip((part.name for part in index.parts), index.starts.tolist(), strict=False))
        rows = np.concatenate([firsts[part.name] + np.arange(len(part.ids)) for part in parts])
        if not len(rows := self._with_index(index)._usable(rows)):  # as where only a few episodes were downloaded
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
        if not any(LABEL + name in variant.columns for variant in self.index.variants.values() for name in CLOCKS):
            return None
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
        return self.shapes.disagreement(variant)

    def _adopt(self, robot: RobotProfile) -> None:
        joints, appended = robot.joints, [name for names in robot.append_to_action.values() for name in names]
        if (
            self.layout.is_dict
            or self.layout.is_discrete
            or self.layout.width not in (len(joints), len(joints + appended))
        ):
            raise self._unfitting(robot, joints, f"actions of {self.layout.width} values")
        if self.layout.width == len(joints):  # some converters have appended the labels already
            self._appended = {LABEL + label: len(names) for label, names in robot.append_to_action.items()}
        self.action_names = joints + appended
        self._check_order(robot, "joints", self.action_names, self.shapes.action_names)
        self._divide("action", self.action_names, robot.action_divisors)
        self.layout = ActionLayout.recorded((("", (len(self.action_names),), self.dtypes[ACTION].name),))
        in_state = robot.state_joints or joints
        if self.shapes.sensors.get("state") == (len(in_state),):
            self._check_order(robot, "state_joints", robot.state_joints, self.shapes.state_names)
            self.state_names = robot.state_joints or self._in_order_of_state(joints)
            self._divide("state", self.state_names, robot.state_divisors)
        elif robot.state_divisors or robot.state_joints:
            raise self._unfitting(robot, in_state, f"a state of {len(self.state_names)} values")

    def _check_order(self, robot: RobotProfile, key: str, joints: list[str], stored: list[str]) -> None:
        """A profile names the columns in order. Where the files order those names otherwise, either may be wrong."""
        shared = [name for name in stored if name in joints]
        if shared != [name for name in joints if name in stored] and not self.index.reader.guesses_joint_names:
            raise DatasetError(
                f"{self.index.reader.tree.root}: the robot profile {robot.name} lists its {key} in another order than "
                f"the recording, which has {', '.join(stored)}. List them in that order, or correct the stored names"
            )

    def _in_order_of_state(self, joints: list[str]) -> list[str]:
        """The state may hold the action's joints in another order, under their stored names or the profile's."""
        stored, renamed = self.shapes.state_names, dict(zip(self.shapes.action_names, joints, strict=False))
        orders = [renamed.get(name, "") for name in stored], stored
        return next((names for names in orders if sorted(names) == sorted(joints)), joints)

    def _divide(self, vector: str, names: list[str], divisors: dict[str, float]) -> None:
        stored = self.shapes.action_names if vector == "action" else self.shapes.state_names
        renamed = dict(zip(stored, names, strict=False))
        self._divided = [
            each._replace(joint=renamed.get(each.joint, each.joint)) if each.vector == vector else each
            for each in self._divided
        ]
        if done := [name for name, by in divisors.items() if (vector, name, by) in self._divided]:
            self._profile_assumed.append(f"the divisors of the {vector}'s {listed(done)} were applied before export")
        divisors = {name: by for name, by in divisors.items() if name not in done}
        for each in self._divided:
            if each.vector == vector and each.joint in divisors:
                raise DatasetError(
                    f"{self.index.reader.tree.root}: the {vector}'s {each.joint} was divided by {each.by:g} before "
                    f"export, and the robot profile would divide it again, by {divisors[each.joint]:g}. Open it "
                    "without that divisor"
                )
        self._divided += [Divisor(vector, name, by) for name, by in divisors.items()]
        column = ACTION if vector == "action" else STATE
        if divisors or (column == ACTION and self._appended):
            dtype = self.dtypes[column] = np.result_type(self.dtypes[column], np.float32)
            self._divisors[column] = np.array([divisors.get(name, 1) for name in names], dtype)

    def _unfitting(self, robot: RobotProfile, joints: list[str], what: str) -> DatasetError:
        return DatasetError(
            f"{self.index.reader.tree.root}: the robot profile {robot.name} has {len(joints)} joints, "
            f"but the recording has {what}; name another profile, or {option('robot', 'raw')} for the numbers as stored"
        )


class _RecordedEpisode:
    """The `EpisodeData` in one row of the index."""

    is_relabelled = False

    def __init__(self, recording: Recording, row: int) -> None:
        self._recording, self._row = recording, row

    @property
    def origin(self) -> EpisodeOrigin:
        index = self._recording.index
        return EpisodeOrigin(index.reader, *index.locate(self._row), int(self._recording.steps[self._row]))

    @property
    def column_names(self) -> list[str]:
        return list(self._packed.variant.columns)

    @lazy_property
    def tracks(self) -> dict[str, Track]:
        index = self._recording.index
        tracks = self._packed.tracks(index.reader.tree.storage, index.opened_ns)
        for option_name, cameras in self._recording.frame_options.items():
            for name in [name for name in tracks if name.startswith(CAMERA)]:
                changed: dict[str, Any] = {option_name: name.removeprefix(CAMERA) in cameras}
                tracks[name] = replace(tracks[name], **changed)
        return tracks

    @property
    def recorded_tracks(self) -> dict[str, Track]:
        return self.tracks

    @property
    def recorded_steps(self) -> np.ndarray:
        return np.arange(self._recording.steps[self._row] + self._recording.has_final_observation[self._row])

    @property
    def metadata(self) -> dict[str, Any]:
        return self._packed.text(METADATA) or {}

    @property
    def rewordings(self) -> list[list[str]]:
        return self._instructions[1]

    def column(self, name: str, start: int, stop: int) -> np.ndarray:
        stored = [self._packed.column(source, stop)[start:] for source in self._recording.sources(name)]
        return self._recording.converted(name, stored)

    def instruction_at(self, step: int) -> str:
        first, _, later = self._instructions
        return instruction_at(first, later, step) if later else first

    def why_absent(self, camera: str) -> str | None:
        is_absent = camera in self._recording.shapes.lacking(self._packed.variant)
        return self._recording.why_absent(self._row, camera) if is_absent else None

    @lazy_property
    def _packed(self) -> PackedEpisode:
        return self._recording.index.episode(self._row)

    @lazy_property
    def _instructions(self) -> tuple[str, list[list[str]], list[tuple[int, str]]]:
        return self._packed.text(INSTRUCTIONS)


class _Numbers:
    def __init__(self, recording: Recording, name: str, rows: np.ndarray, starts: np.ndarray) -> None:
        self._recording, self._name = recording, name
        self._sources = [StoredColumn(recording.index, rows, starts, source) for source in recording.sources(name)]

    def at(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self._recording.converted(self._name, [source.at(episodes, steps) for source in self._sources])

    def release(self) -> None:
        self._sources[0].release()


class _Instructions:
    def __init__(self, index: Index, rows: np.ndarray, starts: np.ndarray) -> None:
        self._stored, self._starts = StoredInstructions(index, rows), starts

    def at(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        steps = self._starts[episodes] + steps
        episodes = episodes if episodes.shape == steps.shape else np.broadcast_to(episodes, steps.shape)
        return np.array(self._stored.at(episodes.ravel(), steps.ravel()), object).reshape(steps.shape)

    def release(self) -> None:
        pass


def _sampled_parts(parts: Sequence[Part]) -> list[int]:
    episodes = sum(len(part.ids) for part in parts)
    return _spread(len(parts), _SAMPLED_EPISODES * len(parts) // episodes)


def _spread(count: int, most: int) -> list[int]:
    """Evenly spaced positions for a sample."""
    return np.linspace(0, count - 1, min(count, max(_FEWEST_SAMPLED, most))).astype(int).tolist()
