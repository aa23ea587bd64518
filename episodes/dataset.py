"""A sequence of episodes, and what holds for all of them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
from easydict import EasyDict
from gymnasium import spaces

from ..actions.layout import ActionLayout, unbounded_box
from ..actions.positions import Positions, position_columns
from ..configs.robot import load_robot
from ..frames.resize import Size, as_size
from ..support.arguments import one_of
from ..support.errors import ConfigError, DatasetError, unknown
from ..support.files import PathLike
from .column import Column
from .episode import Episode
from .formats.reader import Damage
from .index.cache import Entry
from .index.packing import ACTION, CAMERA, OBSERVATION, STATE
from .index.schema import arms_by_name
from .recording import Recording
from .selection import positions_of
from .statistics import column_statistics
from .transitions import Transitions

_EPISODES_TO_PAIR = 16


@dataclass(frozen=True, repr=False, eq=False)
class Dataset(Sequence[Episode]):
    """Episodes of one recording, as `open_dataset` gives them. It keeps no file open, and pickles."""

    path: Path
    ids: list[str]
    skipped: list[Damage]
    splits: list[str]  # of the whole recording
    split_name: str | None  # the one that is open, or "all"; None where there are none
    _recording: Recording
    _entries: list[Entry]
    _is_whole: bool
    _kept: Mapping[str, range] | None = None

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Episode | Dataset":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        entry = self._entries[index]
        kept = (self._kept or {}).get(self.ids[index], range(entry.summary.steps))
        path = self._recording.index.reader.tree.path(entry.part.name)
        return Episode(self.ids[index], path, self._recording, entry, kept.start, kept.stop)

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, {self.format}, {len(self)} episodes, {self.lengths.sum()} steps)"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Dataset":
        return self  # it never changes, and Gymnasium copies every argument of an env

    @property
    def format(self) -> str:
        return self._recording.index.reader.name

    @property
    def robot(self) -> str | None:
        """The name of the profile in use."""
        return self._recording.robot.name if self._recording.robot else None

    @property
    def fps(self) -> float | None:
        """The stored rate, else the robot's, else the one usual for the format."""
        reader, robot = self._recording.index.reader, self._recording.robot
        return reader.fps or (robot.fps if robot else None) or reader.usual_fps

    @property
    def cameras(self) -> list[str]:
        return self._recording.schema.cameras_of(colour=True)

    @property
    def depth_cameras(self) -> list[str]:
        return self._recording.schema.cameras_of(colour=False)

    @property
    def arrays(self) -> list[str]:
        return list(self._recording.schema.arrays)

    @property
    def assumed(self) -> list[str]:
        return [*self._recording.index.reader.assumed, *self._recording.schema.assumed]

    @property
    def action_groups(self) -> dict[str, list[int]]:
        return self._recording.schema.action_groups

    @property
    def state_groups(self) -> dict[str, list[int]]:
        return self._recording.schema.state_groups

    @cached_property
    def action_column(self) -> Column:
        return Column([e.actions for e in self], self.lengths)

    @cached_property
    def reward_column(self) -> Column | None:
        rewards = [e.rewards for e in self if e.rewards is not None]
        return Column(rewards, self.lengths) if rewards else None

    @cached_property
    def sensor_columns(self) -> dict[str, Column]:
        return {name: Column([e._sensors[name] for e in self], self.lengths) for name in self._recording.schema.sensors}

    @cached_property
    def terminated(self) -> np.ndarray:
        return np.array([e.terminated for e in self], bool)

    @cached_property
    def has_final_observation(self) -> np.ndarray:
        return np.array([e.has_final_observation for e in self], bool)

    @cached_property
    def last_rewards(self) -> np.ndarray:
        return np.array([0 if e.rewards is None else e.rewards[-1] for e in self], float)

    @cached_property
    def has_instruction(self) -> bool:
        return any(entry.summary.instruction for entry in self._entries)

    def instructions_at(self, episodes: Iterable[int], steps: Iterable[int]) -> list[str]:
        return [self[e].instruction_at(t) for e, t in zip(episodes, steps, strict=True)]

    def without(self, ids: Iterable[int | str]) -> "Dataset":
        ids = [ids] if isinstance(ids, str | int) else list(ids)
        dropped = set(positions_of(self.ids, ids, self.path) if ids else ())
        return self.select(i for i in range(len(self)) if i not in dropped)

    def trim(self, spans: Mapping[Any, tuple[int | None, int | None]]) -> "Dataset":
        kept = dict(self._kept or {})
        for position, span in zip(
            positions_of(self.ids, spans, self.path) if spans else (), spans.values(), strict=True
        ):
            episode = self[position]
            kept[episode.id] = range(episode.first_step, episode.first_step + len(episode))[slice(*span)]
            if not kept[episode.id]:
                raise ConfigError(f"trim: {span} leaves no step of episode {episode.id}")
        return replace(self, _kept=kept, _is_whole=False)

    @cached_property
    def absent_cameras(self) -> dict[str, str]:
        """Cameras that are declared, but lack their file in some episode, each with the first such file."""
        return {name: why for entry in reversed(self._entries) for name, why in entry.summary.absent_cameras.items()}

    @property
    def notes(self) -> list[str]:
        """What is in the recording and was passed over."""
        left_out = [f"the column {name} is left out" for name in self._recording.schema.left_out]
        return [*self._recording.index.reader.notes, *left_out, *(f"assumed: {text}" for text in self.assumed)]

    @property
    def action_names(self) -> list[str]:
        return list(self._recording.action_names)

    @property
    def state_names(self) -> list[str]:
        return list(self._recording.state_names)

    @property
    def arms(self) -> dict[str, list[int]]:
        """The action's columns for the `left` and the `right` arm; empty where the names do not tell."""
        return arms_by_name(self.action_names)

    @property
    def action_layout(self) -> ActionLayout:
        return self._recording.layout

    def position_columns(self, same_units: bool = True) -> Positions:
        """For each action column, the state column that holds its position, or None. A few episodes are read.

        `same_units=False` also pairs a joint whose state has another scale, offset or sign than its action.
        """
        if not self.state_names or not len(self) or self.action_layout.whole.all():
            return (None,) * self.action_layout.width
        sample = self.select(np.linspace(0, len(self) - 1, min(len(self), _EPISODES_TO_PAIR)).astype(int).tolist())
        pairs = [(e.actions, e.observations["state"].reshape(len(e), -1)) for e in sample]
        return position_columns(pairs, self.action_names, self.state_names, same_units)

    @property
    def lengths(self) -> np.ndarray:
        return np.array(
            [len(e) for e in self] if self._kept else [entry.summary.steps for entry in self._entries], np.int64
        )

    @property
    def action_space(self) -> spaces.Space:
        """The space that the recording declares, else the smallest that holds all of its actions."""
        declared = None if self._recording.robot else self._recording.index.reader.action_space
        return self.action_layout.space_within(*self.whole.bounds("action")) if declared is None else deepcopy(declared)

    def observation_space(self, cameras: Sequence[str] | None = None, image_size: Size | None = None) -> spaces.Dict:
        """The space of observations with these cameras. Sensors are unbounded, so that recordings share a space."""
        schema, size = self._recording.schema, as_size("image_size", image_size)
        entries: dict[str, spaces.Space] = {
            name: unbounded_box(shape, self._recording.dtypes[OBSERVATION + name])
            for name, shape in schema.sensors.items()
        }
        for name in self.choose_cameras(cameras):
            shape = schema.cameras[name]
            entries[name] = unbounded_box((*(size or shape[:2]), *shape[2:]), schema.dtypes[CAMERA + name])
        return spaces.Dict(entries)

    def choose_cameras(self, cameras: Sequence[str] | None) -> list[str]:
        """The names that a `cameras` argument stands for, all of them readable. None is every camera."""
        chosen = self.cameras if cameras is None else [cameras] if isinstance(cameras, str) else list(cameras)
        for name in chosen:
            if name in self.absent_cameras:
                raise DatasetError(self.absent_cameras[name])
            if name not in self._recording.schema.cameras:
                raise DatasetError(f"{self.path}: {unknown('camera', name, self.cameras)}")
        return list(dict.fromkeys(chosen))

    @cached_property
    def whole(self) -> "Dataset":
        """All readable episodes of the recording, whatever `episodes` and `split` selected."""
        if self._is_whole:
            return self
        recording = self._recording
        with closing(recording.index.scan(recording.index.reader.parts())) as scans:
            found = [entry for _, episodes in scans for entry in episodes if isinstance(entry, Entry)]
        entries = [entry for entry in found if not recording.misfit(entry)]
        ids, split_name = [entry.summary.id for entry in entries], "all" if self.splits else None
        return replace(self, ids=ids, skipped=[], split_name=split_name, _entries=entries, _is_whole=True, _kept=None)

    def bounds(self, column: str = "action") -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value of each column of the "action" or the "state". No episode is read."""
        name = {"action": ACTION, "state": STATE}[one_of("column", column, ("action", "state"))]
        if not self._entries or name not in self._entries[0].summary.bounds:
            raise DatasetError(f"{self.path}: there is no {column} vector in these {len(self)} episodes")
        if self._kept:
            values = (self.action_column if column == "action" else self.sensor_columns["state"]).read()
            return np.atleast_1d(values.min(axis=0)), np.atleast_1d(values.max(axis=0))
        low, high = self._recording.bounds(self._entries, name, with_declared=self._is_whole)
        return low, high

    @cached_property
    def stats(self) -> EasyDict:
        """`mean`, `std`, `min`, `max`, `q01` and `q99` of the `action` and of each sensor. No image is decoded."""
        rows = int(self.lengths.sum())
        stats = {"action": column_statistics((episode.actions for episode in self), rows)}
        for name in self._recording.schema.sensors:
            stats[name] = column_statistics((episode.observations[name] for episode in self), rows)
        return EasyDict(stats)

    def select(self, positions: Iterable[int]) -> "Dataset":
        """The episodes at these positions, in this order."""
        positions = list(positions)
        ids, entries = [self.ids[i] for i in positions], [self._entries[i] for i in positions]
        return replace(self, ids=ids, _entries=entries, _is_whole=False)

    def with_robot(self, robot: PathLike) -> "Dataset":
        """The same episodes under another profile, or "raw"."""
        recording = self._recording.with_robot(load_robot(robot))
        for reason in filter(None, map(recording.misfit, self._entries)):
            raise DatasetError(reason)
        return replace(self, _recording=recording)

    def split(self, fraction: float, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """A random `fraction` of the episodes, and the rest. Each gets at least one, and keeps their order."""
        if not 0 < fraction < 1:
            raise ConfigError(f"fraction must lie between 0 and 1, not {fraction!r}")
        if len(self) < 2:
            raise DatasetError(f"{self.path}: {len(self)} episode cannot be split in two")
        order = np.random.default_rng(seed).permutation(len(self))
        cut = min(max(round(fraction * len(self)), 1), len(self) - 1)
        return self.select(sorted(order[:cut])), self.select(sorted(order[cut:]))

    def transitions(
        self,
        horizon: int | None = None,
        next_observation: bool = True,
        cameras: Sequence[str] | None = None,
        image_size: Size | None = None,
        instruction_in_observation: bool = False,
        seed: int | None = None,
    ) -> Transitions:
        """The dataset as a lazy replay buffer; see `Transitions`."""
        view = self.choose_cameras(cameras), as_size("image_size", image_size), instruction_in_observation
        return Transitions(self, self.action_layout, horizon, next_observation, *view, seed)
