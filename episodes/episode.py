"""One recorded episode."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from ..frames.resize import Framing, Size, as_framing
from ..support.errors import DatasetError, unknown
from ..support.lazy import lazy_property
from .containers.decoders import Decoders, shared_decoders
from .containers.tracks import Track
from .index.checking import ACTION, ARRAY, CAMERA, LABEL, OBSERVATION, REWARD
from .index.index import instruction_at
from .index.packing import INSTRUCTIONS, METADATA, PackedEpisode
from .recording import Recording

_FRAMES_AT_ONCE = 8


@dataclass(frozen=True, repr=False)
class Episode:
    """T actions and the T observations that they answer. Arrays are read-only, and read on first use."""

    id: str
    path: str  # the file that holds its numbers
    first_step: int  # of the recorded episode; 0 unless its start was trimmed
    _steps: int
    _recording: Recording = field(compare=False)
    _row: int = field(compare=False)

    def __len__(self) -> int:
        return self._steps

    def __repr__(self) -> str:
        return f"Episode({self.id!r}, {len(self)} steps, {self.instruction!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self.id, self.path, self.first_step, self._steps, self._recording, self._row)

    @property
    def instruction(self) -> str:
        """The task in words, or "" where the recording has none."""
        return self.instruction_at(0)

    @lazy_property
    def terminated(self) -> bool:
        """Whether the recording marks the end as a termination. That says nothing of success."""
        return bool(self._recording.index.rows["terminated"][self._row]) and not self._is_cut_short

    @lazy_property
    def has_final_observation(self) -> bool:
        """Whether the observation after the last action was recorded. It is then step T."""
        return bool(self._recording.index.rows["has_final_observation"][self._row]) or self._is_cut_short

    @property
    def split(self) -> str | None:
        """The split that it is stored under, if any."""
        return self._recording.index.reader.split_of(*self._recording.index.locate(self._row))

    @property
    def metadata(self) -> dict[str, Any]:
        """What is stored once an episode, such as its success, as a new dict."""
        return self._packed.text(METADATA) or {}

    @property
    def cameras(self) -> list[str]:
        return list(self._recording.schema.colour_cameras)

    @lazy_property
    def actions(self) -> np.ndarray:
        """(T, A), or (T,) where the action is one whole number."""
        return self._column(ACTION, len(self))

    @lazy_property
    def rewards(self) -> np.ndarray | None:
        return self._column(REWARD, len(self)) if REWARD in self._packed.variant.columns else None

    @lazy_property
    def observations(self) -> Mapping[str, np.ndarray]:
        """`state` and the other sensors, each with T rows."""
        return MappingProxyType({name: values[: len(self)] for name, values in self._sensors.items()})

    @lazy_property
    def labels(self) -> Mapping[str, np.ndarray]:
        """Whatever else was recorded at each step, which a policy must not see."""
        return MappingProxyType(self._columns(LABEL, len(self)))

    @property
    def wordings(self) -> list[list[str]]:
        """The instruction, then each kind of rewording of it (simplified, expanded), as groups."""
        first, rewordings, _ = self._instructions
        return [[self.instruction], *map(list, rewordings if self.instruction == first else ())]

    def instruction_at(self, step: int) -> str:
        """The instruction in force at a step, for recordings in which it changes."""
        first, _, later = self._instructions
        return instruction_at(first, later, self.first_step + step) if later else first

    def language_embedding(self, wording: int = 0) -> str | None:
        """The path of RDT's `lang_embed_N.pt` for the N-th of all `wordings`, if there is such a file."""
        path = f"{self.path.rpartition('/')[0]}/lang_embed_{wording}.pt"
        return path if self._recording.index.reader.tree.storage.fingerprint(path) else None

    def sensors_at(self, step: int) -> dict[str, np.ndarray]:
        """A new observation without the cameras."""
        return {name: values[step, ...].copy() for name, values in self._sensors.items()}

    def frames(self, camera: str, size: Size | Framing | None = None) -> "Frames":
        """A camera's T frames, decoded on access: RGB uint8, or depth as stored. `size` is (height, width)."""
        return Frames(self.track(camera), range(len(self)), as_framing(size, "size"))

    def array(self, name: str) -> "Frames":
        """The T values of a large column, such as a point cloud, read on access."""
        if ARRAY + name not in self._tracks:
            names = [key.removeprefix(ARRAY) for key in self._tracks if key.startswith(ARRAY)]
            raise DatasetError(f"{self.path}: {unknown('array', name, names)}")
        return Frames(self._tracks[ARRAY + name], range(len(self)), None)

    def track(self, camera: str) -> Track:
        """Where a camera's frames lie."""
        if track := self._tracks.get(CAMERA + camera):
            return track
        if camera in self._recording.schema.lacking(self._packed.variant):
            raise DatasetError(self._recording.why_absent(self._row, camera))
        raise DatasetError(f"{self.path}: {unknown('camera', camera, self._recording.schema.cameras)}")

    def recorded_track(self, camera: str) -> Track:
        """`track` for the whole episode as it was recorded, which all views of it share."""
        return self._recorded_tracks.get(CAMERA + camera) or self.track(camera)

    @lazy_property
    def recorded_steps(self) -> np.ndarray:
        """For each step, and for any final observation, its number in the episode as it was recorded."""
        return self.first_step + np.arange(len(self) + self.has_final_observation)

    @property
    def _is_cut_short(self) -> bool:
        return bool(self.first_step + len(self) < self._recording.index.rows["steps"][self._row])

    @lazy_property
    def _packed(self) -> PackedEpisode:
        return self._recording.index.episode(self._row)

    @lazy_property
    def _instructions(self) -> tuple[str, list[list[str]], list[tuple[int, str]]]:
        return self._packed.text(INSTRUCTIONS)

    @lazy_property
    def _recorded_tracks(self) -> dict[str, Track]:
        return self._recording.tracks(self._packed)

    @lazy_property
    def _tracks(self) -> dict[str, Track]:
        tracks, kept = self._recorded_tracks, slice(self.first_step, self.first_step + len(self) + 1)
        if self.first_step or self._is_cut_short:
            return {name: replace(track, places=track.places[kept]) for name, track in tracks.items()}
        return tracks

    @lazy_property
    def _sensors(self) -> dict[str, np.ndarray]:
        return self._columns(OBSERVATION, len(self) + self.has_final_observation)

    def _columns(self, prefix: str, rows: int) -> dict[str, np.ndarray]:
        names = [name for name in self._packed.variant.columns if name.startswith(prefix)]
        return {name.removeprefix(prefix): self._column(name, rows) for name in names}

    def _column(self, name: str, rows: int) -> np.ndarray:
        start, sources = self.first_step, self._recording.sources(name)
        values = self._recording.converted(name, [self._packed.column(each, start + rows)[start:] for each in sources])
        values.flags.writeable = False
        return values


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
    def __getitem__(self, index: slice) -> "Frames": ...
    def __getitem__(self, index: int | slice) -> "np.ndarray | Frames":
        if isinstance(index, slice):
            return replace(self, _steps=self._steps[index])
        return self._track.read([self._steps[index]], self._size, decoders=self._decoders)[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self), _FRAMES_AT_ONCE):
            steps = self._steps[start : start + _FRAMES_AT_ONCE]
            yield from self._track.read(steps, self._size, decoders=self._decoders)
