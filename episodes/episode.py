"""One recorded episode."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from ..frames.resize import Framing, Size, as_framing
from ..support.arguments import whole_number
from ..support.errors import DatasetError, unknown
from ..support.lazy import lazy_property
from .containers.decoders import Decoders, shared_decoders
from .containers.tracks import Track
from .index.checking import ACTION, ARRAY, CAMERA, LABEL, OBSERVATION, REWARD
from .selection import as_positions
from .store import EpisodeData, EpisodeOrigin, EpisodeStore, Spans

_FRAMES_AT_ONCE = 8


@dataclass(frozen=True, repr=False, eq=False)
class Episode:
    """T actions and the T observations that they answer. Arrays are read-only, and read on first use."""

    id: str
    _store: EpisodeStore
    _row: int
    _start: int
    _stop: int

    @classmethod
    def at(cls, spans: Spans, position: int, episode_id: str = "") -> "Episode":
        """One of a dataset's spans."""
        return cls(episode_id, spans.store, *(values.item(position) for values in spans[1:]))

    def __len__(self) -> int:
        return self._stop - self._start

    def __repr__(self) -> str:
        return f"Episode({self.id!r}, {len(self)} steps, {self.instruction!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episode) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self.id, self._store, self._row, self._start, self._stop)

    @property
    def origin(self) -> EpisodeOrigin:
        """The recording that it comes from, and its id there."""
        return self._data.origin

    @lazy_property
    def path(self) -> str:
        """The file that holds its numbers."""
        reader, part, *_ = self.origin
        return reader.tree.path(part.name)

    @property
    def split(self) -> str | None:
        """The split that it is stored under, if any."""
        reader, part, stored_id, *_ = self.origin
        return reader.split_of(part, stored_id)

    @property
    def first_step(self) -> int:
        """Where its step 0 lies in the episode as it was recorded."""
        return int(self.recorded_steps[0])

    @lazy_property
    def recorded_steps(self) -> np.ndarray:
        """For each step, and for any final observation, its number in the episode as it was recorded."""
        return self._data.recorded_steps[self._start : self._stop + 1]

    @lazy_property
    def terminated(self) -> bool:
        """Whether the recording marks the end as a termination. That says nothing of success."""
        return bool(self._store.terminated[self._row]) and not self._is_cut_short

    @lazy_property
    def has_final_observation(self) -> bool:
        """Whether the observation after the last action was recorded. It is then step T."""
        return bool(self._store.has_final_observation[self._row]) or self._is_cut_short

    @property
    def metadata(self) -> dict[str, Any]:
        """What is stored once per episode, such as its success, as a new dict."""
        return self._data.metadata

    @property
    def cameras(self) -> list[str]:
        description = self._store.description
        return [name for name in description.cameras if name not in description.depth_cameras]

    @lazy_property
    def actions(self) -> np.ndarray:
        """(T, A), or (T,) where the action is one whole number."""
        return self._column(ACTION)

    @lazy_property
    def rewards(self) -> np.ndarray | None:
        return self._column(REWARD) if REWARD in self._data.column_names else None

    @lazy_property
    def observations(self) -> Mapping[str, np.ndarray]:
        """`state` and the other sensors, each with T rows."""
        return MappingProxyType({name: values[: len(self)] for name, values in self._sensors.items()})

    @lazy_property
    def labels(self) -> Mapping[str, np.ndarray]:
        """Whatever else was recorded at each step, which a policy must not see."""
        return MappingProxyType(self._columns(LABEL))

    @property
    def instruction(self) -> str:
        """The task in words, or "" where the recording has none."""
        return self._data.instruction_at(self._start)

    @property
    def wordings(self) -> list[list[str]]:
        """The instruction, then each kind of rewording of it (simplified, expanded), as groups."""
        is_first = self.instruction == self._data.instruction_at(0)
        return [[self.instruction], *map(list, self._data.rewordings if is_first else ())]

    @property
    def is_relabelled(self) -> bool:
        """Whether a view has replaced its instruction."""
        return self._data.is_relabelled

    def instruction_at(self, step: int) -> str:
        """The instruction in force at a step, for recordings in which it changes. A negative step counts back."""
        if type(step) is not int or step < 0:
            step = whole_number("step", step, -len(self))
        return self._data.instruction_at(self._start + (step + len(self) if step < 0 else step))

    def language_embedding(self, wording: int = 0) -> str | None:
        """The path of RDT's `lang_embed_N.pt` for the N-th of all `wordings`, if there is such a file."""
        path = f"{self.path.rpartition('/')[0]}/lang_embed_{whole_number('wording', wording, 0)}.pt"
        return path if self.origin.reader.tree.storage.fingerprint(path) and not self.is_relabelled else None

    def sensors_at(self, step: int) -> dict[str, np.ndarray]:
        """A new observation without the cameras."""
        step = step if type(step) is int else whole_number("step", step, -len(self) - 1)
        return {name: values[step, ...].copy() for name, values in self._sensors.items()}

    def frames(self, camera: str, size: Size | Framing | None = None) -> "Frames":
        """A camera's T frames, decoded on access: RGB uint8, or depth as stored. `size` is (height, width)."""
        return Frames(self.track(camera), range(len(self)), as_framing(size, "size"))

    def array(self, name: str) -> "Frames":
        """The T values of a large column, such as a point cloud, read on access."""
        if f"{ARRAY}{name}" not in self._tracks:
            names = [key.removeprefix(ARRAY) for key in self._tracks if key.startswith(ARRAY)]
            raise DatasetError(f"{self.path}: {unknown('array', name, names)}")
        return Frames(self._tracks[ARRAY + name], range(len(self)), None)

    def track(self, camera: str) -> Track:
        """Where a camera's frames lie."""
        if track := self._tracks.get(f"{CAMERA}{camera}"):
            return track
        reason = self._data.why_absent(camera) if isinstance(camera, str) else None
        raise DatasetError(reason or f"{self.path}: {unknown('camera', camera, self._store.description.cameras)}")

    def recorded_track(self, camera: str) -> Track:
        """`track` for the whole episode as it was recorded, which all views of it share."""
        return self._data.recorded_tracks.get(CAMERA + camera) or self.track(camera)

    @property
    def _is_cut_short(self) -> bool:
        return bool(self._stop < self._store.steps[self._row])

    @lazy_property
    def _data(self) -> EpisodeData:
        return self._store.episode(self._row)

    @lazy_property
    def _tracks(self) -> dict[str, Track]:
        if not self._start and not self._is_cut_short:
            return self._data.tracks
        kept = slice(self._start, self._stop + 1)
        return {name: replace(track, places=track.places[kept]) for name, track in self._data.tracks.items()}

    @lazy_property
    def _sensors(self) -> dict[str, np.ndarray]:
        return self._columns(OBSERVATION, self.has_final_observation)

    def _columns(self, prefix: str, with_final: bool = False) -> dict[str, np.ndarray]:
        names = [name for name in self._data.column_names if name.startswith(prefix)]
        return {name.removeprefix(prefix): self._column(name, with_final) for name in names}

    def _column(self, name: str, with_final: bool = False) -> np.ndarray:
        values = self._data.column(name, self._start, self._stop + with_final)
        values.flags.writeable = False
        return values

    @lazy_property
    def _identity(self) -> tuple[Any, ...]:
        return self.id, self.path, len(self), self.first_step, self._store.description.fps


@dataclass(frozen=True)
class Frames(Sequence[np.ndarray]):
    """A lazy sequence of frames or large arrays. Each access decodes a new array."""

    _track: Track
    _steps: Sequence[int]
    _size: Size | Framing | None
    _decoders: Decoders = field(default_factory=shared_decoders, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int]) -> "Frames": ...
    def __getitem__(self, index: int | slice | Sequence[int]) -> "np.ndarray | Frames":
        if isinstance(index, slice):
            return replace(self, _steps=self._steps[index])
        if type(index) is not int and np.ndim(index):
            return replace(self, _steps=[self._steps[step] for step in as_positions(index, len(self), "frame")])
        [step] = [index] if type(index) is int else as_positions(index, len(self), "frame")
        return self._track.read([self._steps[step]], self._size, decoders=self._decoders)[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self), _FRAMES_AT_ONCE):
            steps = self._steps[start : start + _FRAMES_AT_ONCE]
            yield from self._track.read(steps, self._size, decoders=self._decoders)
