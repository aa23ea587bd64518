"""One recorded episode."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from ..frames.resize import Size, as_size
from ..support.errors import DatasetError, unknown
from .index.cache import Entry
from .index.packing import ACTION, ARRAY, CAMERA, LABEL, OBSERVATION, REWARD, Content
from .recording import Recording
from .storage.files import stamp
from .storage.tracks import Track

_FRAMES_AT_ONCE = 8


@dataclass(frozen=True, repr=False)
class Episode:
    """T actions and the T observations that they answer. Arrays are read-only, and read on first use."""

    id: str
    path: str  # the file that holds its numbers
    _recording: Recording = field(compare=False)
    _entry: Entry = field(compare=False)
    first_step: int
    _stop: int

    def __len__(self) -> int:
        return self._stop - self.first_step

    def __repr__(self) -> str:
        return f"Episode({self.id!r}, {len(self)} steps, {self.instruction!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self.id, self.path, self._recording, self._entry, self.first_step, self._stop)

    @property
    def instruction(self) -> str:
        """The task in words, or "" where the recording has none."""
        return self.instruction_at(0)

    @property
    def terminated(self) -> bool:
        """Whether the recording marks the end as a termination. That says nothing of success."""
        return self._entry.summary.terminated and self._stop == self._entry.summary.steps

    @property
    def has_final_observation(self) -> bool:
        """Whether the observation after the last action was recorded. It is then step T."""
        return self._entry.summary.has_final_observation or self._stop < self._entry.summary.steps

    @property
    def cameras(self) -> list[str]:
        return self._recording.schema.cameras_of(colour=True)

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(self._content.metadata)

    def array(self, name: str) -> "Frames":
        return Frames(self._content.tracks[ARRAY + name], range(len(self)), None)

    @property
    def actions(self) -> np.ndarray:
        """(T, A), or (T,) where the action is one whole number."""
        return self._content.columns[ACTION]

    @property
    def rewards(self) -> np.ndarray | None:
        return self._content.columns.get(REWARD)

    @cached_property
    def observations(self) -> Mapping[str, np.ndarray]:
        """`state` and the other sensors, each with T rows."""
        return MappingProxyType({name: values[: len(self)] for name, values in self._sensors.items()})

    @cached_property
    def labels(self) -> Mapping[str, np.ndarray]:
        """Whatever else was recorded at each step, which a policy must not see."""
        return MappingProxyType(self._columns(LABEL))

    @property
    def wordings(self) -> list[list[str]]:
        """The instruction, then each kind of rewording of it (simplified, expanded), as groups."""
        return [[self.instruction], *map(list, self._content.rewordings)]

    def instruction_at(self, step: int) -> str:
        """The instruction in force at a step, for recordings in which it changes."""
        later = [text for start, text in self._content.later_instructions if start <= step + self.first_step]
        return later[-1] if later else self._entry.summary.instruction

    def language_embedding(self, wording: int = 0) -> str | None:
        """The path of RDT's `lang_embed_N.pt` for the N-th of all `wordings`, if there is such a file."""
        path = f"{self.path.rpartition('/')[0]}/lang_embed_{wording}.pt"
        return path if stamp(path) else None

    def sensors_at(self, step: int) -> dict[str, np.ndarray]:
        """A new observation without the cameras."""
        return {name: values[step, ...].copy() for name, values in self._sensors.items()}

    def frames(self, camera: str, size: Size | None = None) -> "Frames":
        """A camera's T frames as RGB uint8, decoded on access. `size` is (height, width)."""
        return Frames(self.track(camera), range(len(self)), as_size("size", size))

    def track(self, camera: str) -> Track:
        """Where a camera's frames lie."""
        if CAMERA + camera not in self._content.tracks:
            absent = self._entry.summary.absent_cameras
            raise DatasetError(
                absent.get(camera) or f"{self.path}: {unknown('camera', camera, self._recording.schema.cameras)}"
            )
        return self._content.tracks[CAMERA + camera]

    @cached_property
    def _content(self) -> Content:
        content, start, stop = self._recording.content(self._entry), self.first_step, self._stop
        if len(self) == self._entry.summary.steps:
            return content
        columns = {k: v[start : stop + k.startswith(OBSERVATION)] for k, v in content.columns.items()}
        tracks = {k: replace(v, places=v.places[start : stop + 1]) for k, v in content.tracks.items()}
        return content._replace(columns=columns, tracks=tracks)

    @cached_property
    def _sensors(self) -> dict[str, np.ndarray]:
        return self._columns(OBSERVATION)

    def _columns(self, prefix: str) -> dict[str, np.ndarray]:
        columns = self._content.columns
        return {name.removeprefix(prefix): values for name, values in columns.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Frames(Sequence[np.ndarray]):
    """A lazy sequence of frames. Each access decodes a new array."""

    _track: Track
    _steps: Sequence[int]
    _size: Size | None

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> "Frames": ...
    def __getitem__(self, index: int | slice) -> "np.ndarray | Frames":
        if isinstance(index, slice):
            return Frames(self._track, self._steps[index], self._size)
        return self._track.read([self._steps[index]], self._size)[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self), _FRAMES_AT_ONCE):
            yield from self._track.read(self._steps[start : start + _FRAMES_AT_ONCE], self._size)
