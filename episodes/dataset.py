"""A sequence of episodes, and views of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from itertools import chain, compress
from typing import Any, TypeVar, overload

import numpy as np
from easydict import EasyDict
from gymnasium import spaces
from numpy.typing import ArrayLike

from ..actions.layout import ActionLayout, unbounded_box
from ..actions.quantities import Positions
from ..configs.robot import Divisor, load_robot
from ..frames.resize import Size, Sizing, as_size, framed_shape, framing_of
from ..support.arguments import ANY_SIGN, flag, name_list, one_of, positive_number, real_number, whole_number
from ..support.errors import ConfigError, DatasetError, listed, option, unknown
from ..support.files import Location, PathLike
from ..support.lazy import lazy_property
from .episode import Episode
from .formats.reader import Damage, Reader
from .index.checking import ACTION, CAMERA, LABEL, OBSERVATION, REWARD
from .index.shapes import arms_by_name
from .joining import Joined
from .schema.numbers import DatasetSchema
from .selection import as_positions, kept_steps, positions_of
from .statistics import column_bounds, column_statistics
from .store import INSTRUCTION, Column, Description, Scope, Spans
from .transitions import Transitions
from .views import Relabelled, Renamed, Resampled, Shifted, View

Value = TypeVar("Value")
ByEpisode = Mapping[Any, Value | None] | Callable[[Episode], Value | None]


@dataclass(frozen=True, repr=False, eq=False)
class Dataset(Sequence[Episode]):
    """Episodes, as `open_dataset` gives them. It never changes, keeps none of their files open, and pickles."""

    _spans: Spans
    ids: list[str]
    path: Location
    is_whole: bool  # whether no episode or step was left out by choice
    skipped: list[Damage]
    splits: list[str]  # of the whole recording
    split_name: str | None  # the one that is open, or "all"; None where there are none
    _joined_paths: tuple[Location, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Dataset": ...
    def __getitem__(self, index: Any) -> "Episode | Dataset":
        if type(index) is not int:
            if isinstance(index, slice) or np.ndim(index):
                return self.select(index)
            index = whole_number("the position of an episode", index, ANY_SIGN)
        return Episode.at(self._spans, index, self.ids[index])

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, {self.format}, {len(self)} episodes, {self.lengths.sum()} steps)"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Dataset":
        return self  # Gymnasium copies every argument of an env

    def __getstate__(self) -> dict[str, Any]:
        small = {name: vars(self)[name] for name in ("stats", "_bounds") if name in vars(self)}
        return {field.name: getattr(self, field.name) for field in fields(self)} | small

    # What the recording holds

    @property
    def format(self) -> str:
        return self._description.format

    @property
    def paths(self) -> list[Location]:
        """`path`, and after `concat` that of each further recording."""
        return list(dict.fromkeys([self.path, *self._joined_paths]))

    @property
    def readers(self) -> list[Reader]:
        """The reader of each recording that the episodes come from."""
        return self._spans.store.readers

    @property
    def divisors(self) -> list[Divisor]:
        """What profiles have divided the recorded numbers by, also before an export."""
        return self._description.divisors

    @property
    def robot(self) -> str | None:
        """The name of the profile in use."""
        return self._description.robot

    @property
    def fps(self) -> float | None:
        """The stored rate, else the robot's, else that of the timestamps, else the one usual for the format."""
        return self._description.fps

    @property
    def schema(self) -> DatasetSchema:
        """What each column means, and how that is known. The first use reads a sample of the episodes' numbers."""
        return self._spans.store.schema

    @property
    def default_split(self) -> str | None:
        """The split that opens where none is named; None where all episodes do."""
        return self._description.default_split if self._description.default_split in self.splits else None

    @property
    def assumed(self) -> list[str]:
        """What the files cannot tell, and what was taken to be true."""
        return list(self._description.assumed)

    @property
    def notes(self) -> list[str]:
        """What is in the recording and was left out, and what was assumed."""
        return [*self._description.notes, *(f"assumed: {text}" for text in self.assumed)]

    @property
    def action_names(self) -> list[str]:
        return list(self._description.action_names)

    @property
    def state_names(self) -> list[str]:
        return list(self._description.state_names)

    @property
    def action_groups(self) -> dict[str, list[int]]:
        """The action's columns for each group that the recording names, in order, as GR00T's sets do."""
        return deepcopy(self._description.action_groups)

    @property
    def state_groups(self) -> dict[str, list[int]]:
        """The state's columns for each group that the recording names."""
        return deepcopy(self._description.state_groups)

    @property
    def arms(self) -> dict[str, list[int]]:
        """The action's columns for the `left` and the `right` arm; empty where the names do not tell."""
        return arms_by_name(self.action_names)

    def position_columns(self, same_units: bool = True) -> Positions:
        """For each action column, the state column that holds its position, or None.

        `same_units=False` also pairs a joint whose state has another scale, offset or sign than its action.
        """
        if flag("same_units", same_units):
            return self.schema.action.positions
        return tuple(column.follower if column.kind == "target" else None for column in self.schema.action)

    # Cameras and spaces

    @property
    def cameras(self) -> list[str]:
        """The colour cameras, which observations hold by default."""
        return [name for name in self._description.cameras if name not in self._description.depth_cameras]

    @property
    def depth_cameras(self) -> list[str]:
        """Depth and other 16-bit or float cameras. They are decoded only when named in `cameras=`."""
        return list(self._description.depth_cameras)

    @property
    def arrays(self) -> list[str]:
        """Point clouds and other large columns, which `episode.array` reads."""
        return list(self._description.arrays)

    @property
    def unrecorded_cameras(self) -> list[str]:
        """Cameras that the metadata lists, but that have no video folder."""
        return list(self._description.unrecorded_cameras)

    @lazy_property
    def absent_cameras(self) -> dict[str, str]:
        """Cameras that lack their file in some episode, each with the first such file and how to go on."""
        store, rows, reasons = self._spans.store, self._spans.rows, {}
        for name, positions in store.lacking(rows).items():
            reasons[name] = str(store.episode(int(rows[positions[0]])).why_absent(name))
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
        lacking = self._spans.store.lacking(self._spans.rows)
        one_of("camera", camera, [*self._description.cameras, *self.unrecorded_cameras, *lacking])
        return [self.ids[position] for position in lacking.get(camera, ())]

    def choose_cameras(self, cameras: Sequence[str] | None) -> list[str]:
        """The names that a `cameras` argument stands for, all of them readable. None is every colour camera."""
        chosen = self.cameras if cameras is None else name_list("cameras", cameras)
        for name in chosen:
            if name in self.absent_cameras:
                raise DatasetError(self.absent_cameras[name])
            if name not in self._description.cameras:
                raise DatasetError(f"{self.path}: {unknown('camera', name, self._description.cameras)}")
        return list(dict.fromkeys(chosen))

    @property
    def action_layout(self) -> ActionLayout:
        return self._description.layout

    @property
    def declared_action_space(self) -> spaces.Space | None:
        """The action space that the recording stores, if it does and no profile changes the actions."""
        return deepcopy(self._description.declared_space)

    @property
    def action_space(self) -> spaces.Space:
        """The space that the recording declares, else the smallest that holds the actions of all its episodes."""
        if (declared := self.declared_action_space) is not None:
            return declared
        low, high = self.whole.bounds("action")
        if isinstance(self._spans.store, View) and len(self):  # after a trim, resampling sums other moves
            low, high = np.minimum(low, self.bounds("action")[0]), np.maximum(high, self.bounds("action")[1])
        return self.action_layout.space_within(low, high)

    def observation_space(self, cameras: Sequence[str] | None = None, image_size: Sizing = None) -> spaces.Dict:
        """The space of observations with these cameras. Sensors are unbounded, so that recordings share a space."""
        description = self._description
        entries: dict[str, spaces.Space] = {
            name: unbounded_box(shape, description.dtypes[OBSERVATION + name])
            for name, shape in description.sensors.items()
        }
        framing_of(image_size, "")  # a wrong size is refused even without cameras
        for name in self.choose_cameras(cameras):
            shape = framed_shape(description.cameras[name], framing_of(image_size, name))
            entries[name] = unbounded_box(shape, description.dtypes[CAMERA + name])
        return spaces.Dict(entries)

    # The numbers of all episodes, for which none is built

    @property
    def lengths(self) -> np.ndarray:
        return self._spans.lengths

    @property
    def terminated(self) -> np.ndarray:
        """Each episode's `terminated`."""
        return self._spans.terminated

    @property
    def has_final_observation(self) -> np.ndarray:
        """Each episode's `has_final_observation`."""
        return self._spans.has_final_observation

    @property
    def last_rewards(self) -> np.ndarray:
        """The reward of each episode's last step; 0 where none was recorded."""
        known = self._spans.store.last_rewards
        rewards = np.zeros(len(self)) if known is None else known[self._spans.rows]
        unknown_ones = np.flatnonzero(self._spans.are_cut_short | (known is None))
        if len(unknown_ones) and self.reward_column:
            rewards[unknown_ones] = self.reward_column.at(unknown_ones, self.lengths[unknown_ones] - 1)
        return rewards

    @property
    def has_instruction(self) -> bool:
        """Whether any episode has an instruction."""
        return bool(self._spans.store.has_instruction[self._spans.rows].any())

    @lazy_property
    def action_column(self) -> Column:
        return Column(self._spans, ACTION)

    @lazy_property
    def reward_column(self) -> Column | None:
        return Column(self._spans, REWARD) if REWARD in self._description.dtypes else None

    @lazy_property
    def sensor_columns(self) -> Mapping[str, Column]:
        """`state` and the other sensors."""
        return {name: Column(self._spans, OBSERVATION + name) for name in self._description.sensors}

    def label_column(self, name: str) -> Column:
        """One of `episode.labels`, which every episode must have with one shape. It looks at each to see that."""
        shapes = set()
        for episode in self:
            if name not in episode.labels:
                raise DatasetError(f"{episode.path}, episode {episode.id}: {unknown('label', name, episode.labels)}")
            shapes.add(episode.labels[name].shape[1:])
        if len(shapes) > 1:
            raise DatasetError(f"{self.path}: the label {name} has different shapes: {sorted(shapes)}")
        return Column(self._spans, LABEL + name)

    def instructions_at(self, episodes: ArrayLike, steps: ArrayLike) -> list[str]:
        """The instruction in force at each of these steps of the episodes at these positions."""
        return self._instructions.at(episodes, steps).tolist()

    def bounds(self, column: str = "action") -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value of each column of the "action" or the "state". No image is decoded."""
        if one_of("column", column, ("action", "state")) not in self._bounds:
            state = self._description.sensors.get("state")
            if not len(self) or (column == "state" and (state is None or len(state) > 1)):
                raise DatasetError(f"{self.path}: there is no {column} vector in these {len(self)} episodes")
            found = column_bounds((self.action_column if column == "action" else self.sensor_columns["state"]).blocks())
            self._bounds[column] = self._spans.store.with_declared(column, found) if self.is_whole else found
        low, high = self._bounds[column].copy()
        return low, high

    @lazy_property
    def stats(self) -> EasyDict:
        """`mean`, `std`, `min`, `max`, `q01` and `q99` of the `action` and of each sensor. No image is decoded."""
        columns, rows = {"action": self.action_column, **self.sensor_columns}, int(self.lengths.sum())
        return EasyDict({name: column_statistics(column.blocks(), rows) for name, column in columns.items()})

    def transitions(
        self,
        horizon: int | None = None,
        next_observation: bool = True,
        cameras: Sequence[str] | None = None,
        image_size: Size | None = None,
        instruction_in_observation: bool = False,
        seed: int | None = None,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        history: int | list[int] | None = None,
        cache: PathLike | None = None,
    ) -> Transitions:
        """The dataset as a replay buffer, whose frames are decoded when they are drawn.

        Args:
            horizon: Makes the action a chunk of so many steps, with a `mask`.
            next_observation: False keeps every step, and gives an empty dict in that field.
            n_step: The steps that the reward sums, up to the next observation. By default `horizon`, or 1.
            gamma: Discounts that sum, and adds the field `discount`: `gamma ** steps taken`, and 0 after a termination.
            history: Gives each sensor and camera an axis of the last steps, oldest first. A number, or offsets.
            cache: A folder for decoded frames, which `gymreel.batches` and other runs may share.
        """
        return Transitions(
            self,
            horizon=horizon,
            next_observation=next_observation,
            cameras=self.choose_cameras(cameras),
            image_size=as_size("image_size", image_size),
            instruction_in_observation=instruction_in_observation,
            seed=seed,
            n_step=n_step,
            gamma=gamma,
            history=history,
            cache=cache,
        )

    @lazy_property
    def whole(self) -> "Dataset":
        """All readable episodes of the recording, untrimmed, whatever was selected. Every file is scanned for it."""
        return self if self.is_whole else self.surroundings("all")

    def surroundings(self, scope: Scope) -> "Dataset":
        """Untrimmed episodes of the recording, selected or not: "all", a bounded "sample", or those "nearby"."""
        spans, ids = self._spans.store.whole(scope)
        split = "all" if self.splits else None
        return replace(self, _spans=spans, ids=ids, is_whole=scope == "all", skipped=[], split_name=split)

    def select(self, positions: Iterable[int] | Iterable[bool] | slice) -> "Dataset":
        """The episodes at these positions, in this order. A bool for each episode is a mask."""
        chosen = as_positions(positions, len(self))
        return replace(self, ids=[self.ids[n] for n in chosen], _spans=self._spans.take(chosen), is_whole=False)

    def where(self, condition: Callable[[Episode], Any]) -> "Dataset":
        """The episodes for which `condition(episode)` is true, or those that a mask marks."""
        answers = [condition(episode) for episode in self] if callable(condition) else condition
        if not callable(condition) and np.asarray(answers).dtype != bool:
            raise ConfigError(f"where takes a function of an episode, or a bool for each, not {condition!r:.80}")
        return self.select([bool(answer) for answer in answers])

    def without(self, ids: Iterable[int | str]) -> "Dataset":
        """All episodes but those with these ids, or those that a mask marks."""
        dropped = {self.ids[position] for position in positions_of(self.ids, ids, self.path, may_be_empty=True)}
        return self.select([position for position, name in enumerate(self.ids) if name not in dropped])

    def split(self, fraction: float, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """A random `fraction` of the episodes, and the rest. Each gets at least one, and keeps their order."""
        if not 0 < (share := real_number("fraction", fraction)) < 1:
            raise ConfigError(f"fraction must lie between 0 and 1, not {fraction!r}")
        if len(self) < 2:
            raise DatasetError(f"{self.path}: {len(self)} episode cannot be split in two")
        order = np.random.default_rng(None if seed is None else whole_number("seed", seed, 0)).permutation(len(self))
        cut = min(max(round(share * len(self)), 1), len(self) - 1)
        return self.select(np.sort(order[:cut])), self.select(np.sort(order[cut:]))

    def trim(self, steps: Mapping[Any, tuple[int | None, int | None]]) -> "Dataset":
        """A view in which the episodes with these ids keep only the steps (start, stop), taken as in a slice.

        An episode whose end is cut off does not terminate, and has the next observation as its final one.
        """
        if not isinstance(steps, Mapping):
            raise ConfigError(f"trim takes a dict from an episode's id to (start, stop), not {steps!r:.80}")
        starts, stops = self._spans.starts.copy(), self._spans.stops.copy()
        for position, span in self._by_position(steps).items():
            kept = kept_steps(self.ids[position], range(starts[position], stops[position]), span)
            starts[position], stops[position] = kept.start, kept.stop
        return replace(self, _spans=self._spans._replace(starts=starts, stops=stops), is_whole=False)

    def rename(self, names: Mapping[str, str]) -> "Dataset":
        """A view with new names for cameras, sensors, arrays, labels and joints, from `{old: new}`."""
        if not isinstance(names, Mapping) or not all(isinstance(name, str) and name for name in chain(*names.items())):
            raise ConfigError(f"rename takes a dict from old names to new ones, not {names!r:.80}")
        view = Renamed(self._spans, {str(old): str(new) for old, new in names.items()})
        view.check()
        return self._viewed(view) if names else self

    def relabel(
        self, instructions: ByEpisode[str] | str | None = None, *, success: ByEpisode[bool] | bool | None = None
    ) -> "Dataset":
        """A view in which some episodes have another instruction, or another `metadata["success"]`.

        Each is a dict by episode id, a function of the episode, or one value for all. None leaves an episode as it is.
        A new instruction holds for all steps, and has no rewordings.
        """
        changes: dict[int, dict[str, Any]] = {}
        for position, text in self._per_episode(instructions).items():
            if not isinstance(text, str):
                raise ConfigError(f"the instruction of episode {self.ids[position]} must be a text, not {text!r:.80}")
            changes[position] = {INSTRUCTION: str(text)}
        for position, mark in self._per_episode(success).items():
            changes.setdefault(position, {})["success"] = flag(f"success of episode {self.ids[position]}", mark)
        return replace(self, _spans=Relabelled.of(self._spans, changes)) if changes else self

    def resample(self, fps: float) -> "Dataset":
        """A view at a lower rate, in which each step stands for an interval of the recorded ones.

        It has the observation at the start of its interval. By `schema`, its target is the last one in the interval,
        its move is the sum or composition, and its velocity the mean. Rewards are summed, and the ending is kept.
        """
        rate = positive_number("fps", fps)
        return self if rate == self.fps else self._viewed(Resampled(self._spans, rate))

    def shift(self, steps: int) -> "Dataset":
        """A view in which each observation has the action of `steps` steps later, or earlier if that is negative.

        Each episode loses as many steps. Rewards stay with their observations, and the ending is kept.
        """
        offset = whole_number("steps", steps, ANY_SIGN)
        if short := list(compress(self.ids, self.lengths <= abs(offset))):
            raise ConfigError(f"shift({offset}) leaves no step of these episodes, so leave them out: {listed(short)}")
        return self._viewed(Shifted(self._spans, offset)) if offset else self

    def with_robot(self, robot: PathLike) -> "Dataset":
        """The same episodes under another profile, or "raw"."""
        store = self._spans.store.with_robot(load_robot(robot), self._spans.rows)
        return replace(self, _spans=self._spans._replace(store=store))

    def _viewed(self, view: View) -> "Dataset":
        return replace(self, _spans=Spans.entire(view))

    def _per_episode(self, values: Any) -> dict[int, Any]:
        """A `ByEpisode`, or one value for all, as values by position."""
        if values is None:
            return {}
        if isinstance(values, Mapping):
            found = self._by_position(values) if values else {}
        elif callable(values):
            found = dict(enumerate(map(values, self)))
        else:
            found = dict.fromkeys(range(len(self)), values)
        return {position: value for position, value in found.items() if value is not None}

    def _by_position(self, by_id: Mapping[Any, Any]) -> dict[int, Any]:
        """A dict by the user's episode ids as one by position. An episode may have been selected twice."""
        if any(isinstance(key, bool | np.bool_) for key in by_id):
            raise ConfigError(f"the keys must be ids of episodes, not {listed(by_id)}")
        named = positions_of(self.ids, list(by_id), self.path, may_be_empty=True)
        wanted = {self.ids[position]: value for position, value in zip(named, by_id.values(), strict=True)}
        return {position: wanted[name] for position, name in enumerate(self.ids) if name in wanted}

    @property
    def _description(self) -> Description:
        return self._spans.store.description

    @lazy_property
    def _bounds(self) -> dict[str, np.ndarray]:
        return {}

    @lazy_property
    def _instructions(self) -> Column:
        return Column(self._spans, INSTRUCTION)


def concat(datasets: Iterable[Dataset], *, only_shared: bool = False) -> Dataset:
    """Recordings of one robot, in any formats, as one dataset. Nothing is copied.

    Joints are matched by name. Whatever else differs, such as a rate or a camera, is a DatasetError that names it.
    Episodes keep their ids unless two would be the same; then each gets its folder's name first, as in `monday/0`.

    Args:
        only_shared: Leave out the cameras, sensors and rewards that some lack or have in another shape.
    """
    is_list = isinstance(datasets, Iterable) and not isinstance(datasets, Dataset | str | Mapping)
    parts = list(datasets) if is_list else []
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise ConfigError(f"concat takes a list of datasets as open_dataset gives them, not {datasets!r:.80}")
    if len(parts) == 1:
        return parts[0]
    joined = join(parts, _short_names([part.path for part in parts]), flag("only_shared", only_shared))
    if any(part.robot or part.action_groups for part in parts):
        _ = joined.schema  # conventions that are stated and differ are refused now, and not at first use
    return joined


def join(parts: Sequence[Dataset], names: Sequence[str], only_shared: bool, folder: Location | None = None) -> Dataset:
    """`concat` of datasets with these names. Those of one `folder` always have them in their ids."""
    store = Joined([part._spans for part in parts], names, only_shared, has_long_ids=folder is not None)
    store.check_units()
    ids, skipped = [], []
    every = store.ids([[*part.ids, *(damage.id for damage in part.skipped)] for part in parts])
    for part, own in zip(parts, every, strict=True):
        ids += own[: len(part)]
        skipped += [replace(damage, id=name) for damage, name in zip(part.skipped, own[len(part) :], strict=True)]
    splits = list(dict.fromkeys(chain(*(part.splits for part in parts))))
    split = parts[0].split_name if all(part.split_name == parts[0].split_name for part in parts) else "all"
    is_whole, paths = all(part.is_whole for part in parts), tuple(chain(*(part.paths for part in parts)))
    return Dataset(Spans.entire(store), ids, folder or parts[0].path, is_whole, skipped, splits, split, paths)


def _short_names(paths: Sequence[Location]) -> list[str]:
    """The last part of each path, or as many as keep them apart. The same path twice gets numbers."""
    for count in range(1, max(len(path.parts) for path in paths)):
        names = ["/".join(path.parts[1:][-count:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path.name}.{number}" for number, path in enumerate(paths)]
