"""A sequence of episodes, and views of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, overload

import numpy as np
from gymnasium import spaces

from ..actions.layout import unbounded_box
from ..actions.positions import Positions, position_columns
from ..configs.robot import load_robot
from ..frames.resize import Size, as_size
from ..frames.sizing import Sizing, framed_shape, framing_of
from ..support.errors import ConfigError, DatasetError, listed, unknown
from ..support.files import PathLike
from ..support.lazy import lazy_property
from .bulk import BulkReading
from .column import Spans
from .episode import Episode
from .formats.reader import Damage
from .index.checking import CAMERA, OBSERVATION
from .index.index import Index
from .selection import ChosenEpisodes, kept_steps, positions_of
from .transitions import Transitions

_EPISODES_TO_PAIR = 16


@dataclass(frozen=True, repr=False, eq=False)
class Dataset(BulkReading, Sequence[Episode]):
    """Episodes of one recording, as `open_dataset` gives them. It keeps none of their files open, and pickles."""

    ids: list[str]
    skipped: list[Damage]
    splits: list[str]  # of the whole recording
    split_name: str | None  # the one that is open, or "all"; None where there are none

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
                way = 'on_error="skip"' if name in self.cameras else f"ds.without(ds.episodes_without({name!r}))"
                reasons[name] += (
                    f". {len(positions)} of {len(self)} episodes lack it ({listed(self.episodes_without(name))}); "
                    f"go on without them by {way}, or leave the camera out of cameras="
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
        """For each action column, the state column that holds its position, or None. A few episodes are read.

        `same_units=False` also pairs a joint whose state has another scale, offset or sign than its action.
        """
        if not self.state_names or not len(self) or self.action_layout.whole.all():
            return (None,) * self.action_layout.width
        sample = self.select(np.linspace(0, len(self) - 1, min(len(self), _EPISODES_TO_PAIR)).astype(int).tolist())
        pairs = [(e.actions, e.observations["state"].reshape(len(e), -1)) for e in sample]
        return position_columns(pairs, self.action_names, self.state_names, same_units)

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
