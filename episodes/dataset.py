"""A sequence of episodes, and views of it."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from easydict import EasyDict
from gymnasium import spaces
from numpy.typing import ArrayLike

from ..actions.layout import ActionLayout, unbounded_box
from ..actions.quantities import Positions
from ..configs.robot import load_robot
from ..frames.resize import Size, Sizing, as_size, framed_shape, framing_of
from ..support.arguments import one_of
from ..support.errors import ConfigError, DatasetError, listed, option, unknown
from ..support.files import PathLike
from ..support.lazy import lazy_property
from .column import Column, Spans
from .episode import Episode
from .formats.reader import COLOUR_ORDER, MIRRORING, Damage
from .index.checking import ACTION, CAMERA, OBSERVATION, REWARD
from .index.index import Index, StoredInstructions
from .index.shapes import arms_by_name
from .recording import Recording
from .schema.numbers import DatasetSchema
from .selection import ChosenEpisodes, kept_steps, positions_of
from .statistics import column_bounds, column_statistics
from .transitions import Transitions


@dataclass(frozen=True, repr=False, eq=False)
class Dataset(Sequence[Episode]):
    """Episodes of one recording, as `open_dataset` gives them. It keeps none of their files open, and pickles."""

    _recording: Recording
    path: Path
    is_whole: bool  # whether no episode or step was left out by choice
    _spans: Spans
    ids: list[str]
    skipped: list[Damage]
    splits: list[str]  # of the whole recording
    split_name: str | None  # the one that is open, or "all"; None where there are none

    @property
    def format(self) -> str:
        return self._recording.index.reader.name

    @property
    def robot(self) -> str | None:
        """The name of the profile in use."""
        return self._recording.robot.name if self._recording.robot else None

    @property
    def fps(self) -> float | None:
        """The stored rate, else the robot's, else that of the timestamps, else the one usual for the format."""
        return self._recording.rate[0]

    @property
    def cameras(self) -> list[str]:
        """The colour cameras, which observations hold by default."""
        return list(self._recording.schema.colour_cameras)

    @property
    def depth_cameras(self) -> list[str]:
        """Depth and other 16-bit or float cameras. They are decoded only when named in `cameras=`."""
        return list(self._recording.schema.depth_cameras)

    @property
    def unrecorded_cameras(self) -> list[str]:
        """Cameras that the metadata lists, but that have no video folder."""
        return [
            name
            for name in self._recording.index.reader.unrecorded_cameras
            if name not in self._recording.schema.cameras
        ]

    @property
    def arrays(self) -> list[str]:
        """Point clouds and other large columns, which `episode.array` reads."""
        return list(self._recording.schema.arrays)

    @property
    def assumed(self) -> list[str]:
        """What the files cannot tell, and what was taken to be true."""
        fps, source = self._recording.rate
        why = "as the timestamps show" if source == "timestamps" else "since the files store no rate"
        rate = [f"{fps:g} Hz, {why}"] if fps and source != "metadata" else []
        if len(rates := self._recording.schema.rates) > 1:
            rate = [f"{self.fps:g} Hz, the commonest of the {len(rates)} rates that the files store"]
        assumed = [*rate, *self._recording.index.reader.assumed, *self._recording.schema.assumed]
        settled = tuple(
            {"swapped": COLOUR_ORDER, "mirrored": MIRRORING}[name] for name in self._recording.frame_options
        )
        return [text for text in assumed if not text.startswith(settled)]

    @property
    def notes(self) -> list[str]:
        """What is in the recording and was left out, and what was assumed."""
        left_out = [f"the column {name} is left out" for name in self._recording.schema.left_out]
        return [*self._recording.index.reader.notes, *left_out, *(f"assumed: {text}" for text in self.assumed)]

    @property
    def action_names(self) -> list[str]:
        return list(self._recording.action_names)

    @property
    def state_names(self) -> list[str]:
        return list(self._recording.state_names)

    @property
    def action_groups(self) -> dict[str, list[int]]:
        """The action's columns for each group that the recording names, in order, as GR00T's sets do."""
        return deepcopy(self._recording.schema.action_groups)

    @property
    def state_groups(self) -> dict[str, list[int]]:
        """The state's columns for each group that the recording names."""
        return deepcopy(self._recording.schema.state_groups)

    @property
    def arms(self) -> dict[str, list[int]]:
        """The action's columns for the `left` and the `right` arm; empty where the names do not tell."""
        return arms_by_name(self.action_names)

    @property
    def action_layout(self) -> ActionLayout:
        return self._recording.layout

    @property
    def schema(self) -> DatasetSchema:
        """What each column means, and how that is known. The first use reads a sample of the episodes' numbers."""
        return self._recording.meaning

    @property
    def declared_action_space(self) -> spaces.Space | None:
        """The action space that the recording stores, if it does and no profile changes the actions."""
        return None if self._recording.robot else deepcopy(self._recording.index.reader.action_space)

    def __len__(self) -> int:
        return len(self._spans.rows)

    @property
    def lengths(self) -> np.ndarray:
        return self._spans.stops - self._spans.starts

    @property
    def terminated(self) -> np.ndarray:
        """Each episode's `terminated`."""
        return self._recording.index.rows["terminated"][self._spans.rows] & ~self._spans.are_cut_short(self._recording)

    @property
    def has_final_observation(self) -> np.ndarray:
        """Each episode's `has_final_observation`."""
        return self._spans.have_final_observation(self._recording)

    @property
    def last_rewards(self) -> np.ndarray:
        """The reward of each episode's last step; 0 where none was recorded."""
        rewards = self._recording.index.rows["last_reward"][self._spans.rows]
        if len(cut := np.flatnonzero(self._spans.are_cut_short(self._recording))) and self.reward_column:
            rewards[cut] = self.reward_column.at(cut, self.lengths[cut] - 1)
        return rewards

    @property
    def has_instruction(self) -> bool:
        """Whether any episode has an instruction."""
        return bool(self._recording.index.rows["has_instruction"][self._spans.rows].any())

    @lazy_property
    def action_column(self) -> Column:
        return Column(self._recording, self._spans, ACTION)

    @lazy_property
    def reward_column(self) -> Column | None:
        return Column(self._recording, self._spans, REWARD) if REWARD in self._recording.dtypes else None

    @lazy_property
    def sensor_columns(self) -> Mapping[str, Column]:
        """`state` and the other sensors."""
        return {
            name: Column(self._recording, self._spans, OBSERVATION + name) for name in self._recording.schema.sensors
        }

    def instructions_at(self, episodes: ArrayLike, steps: ArrayLike) -> list[str]:
        """The instruction in force at each of these steps of the episodes at these positions."""
        episodes = np.asarray(episodes, int)
        return self._instructions.at(episodes, self._spans.starts[episodes] + steps)

    def bounds(self, column: str = "action") -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value of each column of the "action" or the "state". No image is decoded."""
        if one_of("column", column, ("action", "state")) not in self._bounds:
            state = self._recording.schema.sensors.get("state")
            if not len(self) or (column == "state" and (state is None or len(state) > 1)):
                raise DatasetError(f"{self.path}: there is no {column} vector in these {len(self)} episodes")
            values = self.action_column if column == "action" else self.sensor_columns["state"]
            found = column_bounds(values.blocks())
            self._bounds[column] = self._recording.with_declared(column, found) if self.is_whole else found
        low, high = self._bounds[column].copy()
        return low, high

    @lazy_property
    def stats(self) -> EasyDict:
        """`mean`, `std`, `min`, `max`, `q01` and `q99` of the `action` and of each sensor. No image is decoded."""
        columns, rows = {"action": self.action_column, **self.sensor_columns}, int(self.lengths.sum())
        return EasyDict({name: column_statistics(column.blocks(), rows) for name, column in columns.items()})

    @lazy_property
    def _bounds(self) -> dict[str, np.ndarray]:
        return {}

    @lazy_property
    def _instructions(self) -> StoredInstructions:
        return StoredInstructions(self._recording.index, self._spans.rows)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Episode | Dataset":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        name, (row, start, stop) = self.ids[index], (values.item(index) for values in self._spans)
        path = self._recording.index.reader.tree.path(self._recording.index.locate(row)[0].name)
        return Episode(name, path, start, stop - start, self._recording, row)

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, {self.format}, {len(self)} episodes, {self.lengths.sum()} steps)"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Dataset":
        return self  # it never changes, and Gymnasium copies every argument of an env

    def __getstate__(self) -> dict[str, Any]:
        small = {name: vars(self)[name] for name in ("stats", "_bounds") if name in vars(self)}
        return {field.name: getattr(self, field.name) for field in fields(self)} | small

    @property
    def default_split(self) -> str | None:
        """The split that opens where none is named; None where all episodes do."""
        default = self._recording.index.reader.default_split
        return default if default in self.splits else None

    @lazy_property
    def absent_cameras(self) -> dict[str, str]:
        """Cameras that lack their file in some episode, each with the first such file and how to go on."""
        reasons = {}
        for name, positions in self._recording.lacking(self._spans.rows).items():
            reasons[name] = self._recording.why_absent(int(self._spans.rows[positions[0]]), name)
            if len(positions) < len(self):
                way = f"ds.without(ds.episodes_without({name!r}))"
                way = option("on_error", "skip") if name in self.cameras else way
                reasons[name] += (
                    f". {len(positions)} of {len(self)} episodes lack it ({listed(self.episodes_without(name))}); "
                    f"go on without them by {way}, or leave the camera out of {option('cameras')}"
                )
        return reasons

    def episodes_without(self, camera: str) -> list[str]:
        """The ids of the episodes that have no frames of this camera."""
        return [self.ids[position] for position in self._recording.lacking(self._spans.rows).get(camera, ())]

    def choose_cameras(self, cameras: Sequence[str] | None) -> list[str]:
        """The names that a `cameras` argument stands for, all of them readable. None is every colour camera."""
        chosen = self.cameras if cameras is None else [cameras] if isinstance(cameras, str) else list(cameras)
        for name in chosen:
            if name in self.absent_cameras:
                raise DatasetError(self.absent_cameras[name])
            if name not in self._recording.schema.cameras:
                raise DatasetError(f"{self.path}: {unknown('camera', name, self._recording.schema.cameras)}")
        return list(dict.fromkeys(chosen))

    @property
    def action_space(self) -> spaces.Space:
        """The space that the recording declares, else the smallest that holds the actions of all its episodes."""
        declared = self.declared_action_space
        return self.action_layout.space_within(*self.whole.bounds("action")) if declared is None else declared

    def observation_space(self, cameras: Sequence[str] | None = None, image_size: Sizing = None) -> spaces.Dict:
        """The space of observations with these cameras. Sensors are unbounded, so that recordings share a space."""
        schema, dtypes = self._recording.schema, self._recording.dtypes
        entries: dict[str, spaces.Space] = {
            name: unbounded_box(shape, dtypes[OBSERVATION + name]) for name, shape in schema.sensors.items()
        }
        framing_of(image_size, "")  # a wrong size is refused even without cameras
        for name in self.choose_cameras(cameras):
            shape = framed_shape(schema.cameras[name], framing_of(image_size, name))
            entries[name] = unbounded_box(shape, dtypes[CAMERA + name])
        return spaces.Dict(entries)

    def position_columns(self, same_units: bool = True) -> Positions:
        """For each action column, the state column that holds its position, or None.

        `same_units=False` also pairs a joint whose state has another scale, offset or sign than its action.
        """
        action = self.schema.action
        return action.positions if same_units else tuple(c.follower if c.kind == "target" else None for c in action)

    @lazy_property
    def whole(self) -> "Dataset":
        """All readable episodes of the recording, untrimmed, whatever was selected. Every file is scanned for it."""
        if self.is_whole:
            return self
        index = self._recording.index
        chosen = ChosenEpisodes(index.reader, "all", None)
        recording = self._recording.with_index(
            index if chosen.parts == index.parts else Index(index.reader, chosen.parts, earlier=index)
        )
        kept = recording.index.rows["steps"][chosen.rows] > 0
        kept[list(recording.misfits(chosen.rows))] = False
        ids, spans = [chosen.ids[n] for n in np.flatnonzero(kept).tolist()], Spans.entire(recording, chosen.rows[kept])
        return Dataset(recording, self.path, True, spans, ids, [], self.splits, "all" if self.splits else None)

    def select(self, positions: Iterable[int]) -> "Dataset":
        """The episodes at these positions, in this order."""
        positions = list(positions)
        ids, spans = [self.ids[i] for i in positions], Spans(*(values[positions] for values in self._spans))
        return replace(self, ids=ids, _spans=spans, is_whole=False)

    def without(self, ids: Iterable[int | str]) -> "Dataset":
        """A view of all episodes but those with these ids."""
        dropped = {self.ids[position] for position in positions_of(self.ids, ids, self.path, may_be_empty=True)}
        return self.select(position for position, name in enumerate(self.ids) if name not in dropped)

    def trim(self, steps: Mapping[Any, tuple[int | None, int | None]]) -> "Dataset":
        """A view in which the episodes with these ids keep only the steps (start, stop), taken as in a slice.

        An episode whose end is cut off does not terminate, and has the next observation as its final one.
        """
        if not isinstance(steps, Mapping):
            raise ConfigError(f"trim takes a dict from an episode's id to (start, stop), not {steps!r:.80}")
        named = positions_of(self.ids, steps, self.path, may_be_empty=True)
        wanted = {self.ids[position]: span for position, span in zip(named, steps.values(), strict=True)}
        starts, stops = self._spans.starts.copy(), self._spans.stops.copy()
        for position, name in enumerate(self.ids):
            if name in wanted:
                kept = kept_steps(name, range(starts[position], stops[position]), wanted[name])
                starts[position], stops[position] = kept.start, kept.stop
        return replace(self, _spans=Spans(self._spans.rows, starts, stops), is_whole=False)

    def with_robot(self, robot: PathLike) -> "Dataset":
        """The same episodes under another profile, or "raw"."""
        recording = self._recording.with_robot(load_robot(robot))
        for reason in recording.misfits(self._spans.rows).values():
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
