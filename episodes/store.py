"""What a dataset reads from: a store of episodes, and the spans of them that it consists of.

A store is a `Recording`, or a `View` of the spans of other stores. Choosing and trimming episodes only changes spans.
Columns and tracks go by the names that the index gives them, such as `observation/state`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from ..actions.layout import ActionLayout
from ..configs.robot import Divisor, RobotProfile
from ..support.arguments import whole_number
from ..support.errors import ConfigError, DatasetError
from .containers.tracks import Track
from .formats.reader import Part, Reader
from .index.checking import OBSERVATION
from .schema.numbers import DatasetSchema

INSTRUCTION = "instruction"  # as a column of Python's strings
_BLOCK_BYTES = 16 << 20


@dataclass(frozen=True)
class Description:
    """What holds for all episodes of a store. `Dataset` explains the names."""

    format: str
    robot: str | None
    fps: float | None
    layout: ActionLayout
    action_names: list[str]
    state_names: list[str]
    action_groups: dict[str, list[int]]
    state_groups: dict[str, list[int]]
    sensors: dict[str, tuple[int, ...]]  # each with its shape
    sensor_joints: dict[str, list[str]]  # the names of their values, for sensors beside the state that have them
    cameras: dict[str, tuple[int, ...]]  # depth cameras too
    depth_cameras: list[str]
    unrecorded_cameras: list[str]
    arrays: list[str]
    labels: list[str]  # of any episode
    dtypes: dict[str, np.dtype]  # of the action, the reward, the sensors and the cameras
    declared_space: Space | None
    default_split: str | None
    notes: list[str]
    assumed: list[str]
    divisors: list[Divisor]


# Episodes of a recording, whichever were selected: all; a bounded sample from all over it; or that sample with the
# files that were opened and the episode before each of theirs.
Scope = Literal["all", "sample", "nearby"]


class EpisodeOrigin(NamedTuple):
    """Where an episode was recorded. `names` has the recorded name of all that a view has renamed."""

    reader: Reader
    part: Part
    id: str
    steps: int  # that it has there
    names: Mapping[str, str] = {}


class EpisodeData(Protocol):
    """One whole episode of a store. Sensors and cameras include any final observation."""

    @property
    def origin(self) -> EpisodeOrigin: ...
    @property
    def column_names(self) -> list[str]: ...
    @property
    def tracks(self) -> dict[str, Track]: ...
    @property
    def recorded_tracks(self) -> dict[str, Track]: ...
    @property
    def recorded_steps(self) -> np.ndarray: ...
    @property
    def metadata(self) -> dict[str, Any]: ...
    @property
    def rewordings(self) -> list[list[str]]: ...
    @property
    def is_relabelled(self) -> bool: ...
    def column(self, name: str, start: int, stop: int) -> np.ndarray: ...
    def instruction_at(self, step: int) -> str: ...
    def why_absent(self, camera: str) -> str | None: ...


class ColumnReader(Protocol):
    """One column of some episodes, without any check of what is asked for."""

    def at(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray: ...
    def release(self) -> None: ...


class EpisodeStore(ABC):
    """Episodes by row. The arrays have a value for each, and an episode that cannot be read has no steps."""

    steps: np.ndarray
    terminated: np.ndarray
    has_final_observation: np.ndarray
    has_instruction: np.ndarray
    last_rewards: np.ndarray | None = None  # where they are known without reading the rewards

    @property
    @abstractmethod
    def description(self) -> Description: ...

    @property
    @abstractmethod
    def schema(self) -> DatasetSchema: ...

    @property
    @abstractmethod
    def readers(self) -> list[Reader]:
        """Those of the recordings behind it."""

    @abstractmethod
    def episode(self, row: int) -> EpisodeData: ...

    @abstractmethod
    def column_reader(self, name: str, rows: np.ndarray, starts: np.ndarray) -> ColumnReader:
        """A column of the episodes in `rows`, each counted from its step in `starts`."""

    @abstractmethod
    def lacking(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """For each camera that some of these episodes have no frames of, their positions among `rows`."""

    @abstractmethod
    def whole(self, scope: Scope) -> tuple["Spans", list[str]]:
        """The readable episodes of the recordings behind it that lie in the scope, and their ids."""

    @abstractmethod
    def with_robot(self, robot: RobotProfile | None, rows: np.ndarray) -> "EpisodeStore":
        """The same rows under another profile, which must fit the episodes in `rows`."""

    def with_declared(self, kind: str, bounds: np.ndarray) -> np.ndarray:
        """The (2, width) bounds of the "action" or the "state", widened to any that the metadata declares."""
        return bounds


class Spans(NamedTuple):
    """Stretches of a store's episodes. One whose end is cut off does not terminate, and has a final observation."""

    store: EpisodeStore
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def entire(cls, store: EpisodeStore, rows: np.ndarray | None = None) -> "Spans":
        """All steps of the episodes in `rows`, or of all episodes."""
        rows = np.arange(len(store.steps)) if rows is None else rows
        return cls(store, rows, np.zeros_like(rows), store.steps[rows])

    @property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    @property
    def are_cut_short(self) -> np.ndarray:
        return self.stops < self.store.steps[self.rows]

    @property
    def terminated(self) -> np.ndarray:
        return self.store.terminated[self.rows] & ~self.are_cut_short

    @property
    def has_final_observation(self) -> np.ndarray:
        return self.store.has_final_observation[self.rows] | self.are_cut_short

    def take(self, positions: Any) -> "Spans":
        return Spans(self.store, self.rows[positions], self.starts[positions], self.stops[positions])

    def column_reader(self, name: str) -> ColumnReader:
        return self.store.column_reader(name, self.rows, self.starts)


class Column:
    """The action, the reward or a sensor of a whole dataset, read from the index without building episodes.

    `shape` and `dtype` are those of one step's value. A column may be shared by threads, and it pickles.
    """

    def __init__(self, spans: Spans, name: str) -> None:
        if not len(spans.rows):
            raise DatasetError(f"{spans.store.readers[0].tree.root}: this selection has no episodes")
        self._spans, self._name, self._reader, self._lengths = spans, name, spans.column_reader(name), spans.lengths
        is_observed = name.startswith(OBSERVATION) or name == INSTRUCTION
        self._counts = (self._lengths + (is_observed & spans.has_final_observation)).astype(np.uint64)
        nothing = self._reader.at(np.zeros(0, int), np.zeros(0, int))
        self.shape: tuple[int, ...] = nothing.shape[1:]
        self.dtype: np.dtype = nothing.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self._spans, self._name)

    def at(self, episodes: ArrayLike, steps: ArrayLike) -> np.ndarray:
        """The values at these positions in the dataset and these steps, which broadcast against each other.

        A sensor also has step T, where the episode has a final observation.
        """
        episodes, steps = _whole_numbers("episodes", episodes), _whole_numbers("steps", steps)
        if np.count_nonzero(steps.view(np.uint64) >= self._counts[episodes]):  # as unsigned, a negative step is large
            raise IndexError("a step lies outside its episode")
        return self._reader.at(episodes, steps)

    def blocks(self, rows: int = 65536) -> Iterator[np.ndarray]:
        """The values of all steps in order, at most `rows` at a time, in memory that does not grow with the dataset."""
        step_bytes = max(1, math.prod(self.shape) * self.dtype.itemsize)
        rows = max(1, min(whole_number("rows", rows), _BLOCK_BYTES // step_bytes))
        edges = np.append(0, self._lengths.cumsum())
        for start in range(0, edges[-1], rows):
            stop = min(start + rows, edges[-1])
            first, end = edges.searchsorted(start, side="right") - 1, edges.searchsorted(stop)
            episodes = np.arange(first, end).repeat(np.diff(edges[first : end + 1].clip(start, stop)))
            block = self._reader.at(episodes, np.arange(start, stop) - edges[episodes])
            self._reader.release()
            yield block

    def read(self) -> np.ndarray:
        """The values of all steps as one new array, episode after episode."""
        values, filled = np.empty((self._lengths.sum(), *self.shape), self.dtype), 0
        for block in self.blocks():
            values[filled : filled + len(block)] = block
            filled += len(block)
        return values


def _whole_numbers(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "iu" and (array.dtype.kind != "f" or (array != np.rint(array)).any()):
        raise ConfigError(f"{name} must be whole numbers, not {values!r:.80}")
    return array.astype(np.int64, copy=False)
