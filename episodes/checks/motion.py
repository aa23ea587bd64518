"""An episode's joints, as the checks look at them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from ...actions.quantities import Positions
from ..dataset import Dataset
from ..episode import Episode

FEWEST_STEPS = 10  # below this, a joint may well rest or two joints agree by chance


@dataclass(frozen=True)
class Joints:
    """The action or the state of one episode, as (T, joints). `column` says which."""

    column: str
    names: Sequence[str]
    values: np.ndarray

    @cached_property
    def ranges(self) -> np.ndarray:
        return np.ptp(self.values, axis=0)

    @cached_property
    def usual_range(self) -> float:
        """The range of a joint that takes part in the motion."""
        moving = np.sort(self.ranges[self.ranges > 0])
        return float(moving[3 * (len(moving) - 1) // 4]) if len(moving) else 1.0

    @cached_property
    def scales(self) -> np.ndarray:
        """What each joint's motion is measured by. For one that only jitters it is not its own range."""
        return np.maximum(self.ranges, self.usual_range)

    def named(self, chosen: ArrayLike) -> tuple[str, ...]:
        """The joints where `chosen` is true."""
        return tuple(compress(self.names, np.asarray(chosen).tolist()))

    def only(self, joints: Sequence[int]) -> "Joints":
        return Joints(self.column, [self.names[joint] for joint in joints], self.values[:, list(joints)])

    def distance_from_start(self, steps: slice = slice(None)) -> np.ndarray:
        """At each of `steps`, how far the robot is from where it was at the first, as a share of its range."""
        values = self.values[steps]
        return (np.abs(values - values[0]) / self.scales).max(axis=1)


@dataclass(frozen=True)
class Motion:
    """One episode's action, and its state where that is a vector."""

    id: str
    action: Joints
    state: Joints | None
    is_continuous: bool  # whether the actions are real numbers

    @classmethod
    def of(cls, dataset: Dataset, episode: Episode) -> "Motion":
        def joints(column: str, names: list[str], values: np.ndarray) -> Joints:
            return Joints(column, names, values.reshape(len(episode), -1).astype(float))

        state = episode.observations.get("state")
        is_vector = state is not None and state.ndim <= 2 and state.size > 0
        return cls(
            episode.id,
            joints("action", dataset.action_names, episode.actions),
            joints("state", dataset.state_names, episode.observations["state"]) if is_vector else None,
            episode.actions.dtype.kind == "f",
        )

    def __len__(self) -> int:
        return len(self.action.values)

    @property
    def columns(self) -> list[Joints]:
        return [self.action, self.state] if self.state else [self.action]

    @property
    def pose(self) -> Joints:
        """What tells best whether the robot moves."""
        return self.state or self.action

    def paired(self, positions: Positions) -> tuple[Joints, Joints] | None:
        """The action's joints that have a position, and those positions in the same order."""
        pairs = {joint: column for joint, column in enumerate(positions) if column is not None}
        return (self.action.only([*pairs]), self.state.only([*pairs.values()])) if pairs and self.state else None


def runs(flags: ArrayLike) -> Iterator[tuple[int, int]]:
    """The first and last position of each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return ((start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True))
