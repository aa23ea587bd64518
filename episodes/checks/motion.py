"""An episode's joints, as the checks look at them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ...support.errors import listed
from ..dataset import Dataset
from ..episode import Episode

FEWEST_STEPS = 10  # below this, a joint may well rest or two joints agree by chance


@dataclass(frozen=True)
class Column:
    """The action or the state of one episode, as (T, joints)."""

    name: str
    joints: Sequence[str]
    values: np.ndarray

    @cached_property
    def ranges(self) -> np.ndarray:
        return np.ptp(self.values, axis=0)

    @cached_property
    def usual_range(self) -> float:
        """The range of a joint that takes part. One that only jitters is measured by it, or noise would be motion."""
        return float(np.quantile(self.ranges[self.ranges > 0], 0.75, method="lower")) if self.ranges.any() else 1.0

    def named(self, chosen: ArrayLike) -> str:
        """The joints where `chosen` is true, for a message."""
        return listed(self.joints[joint] for joint in np.flatnonzero(chosen).tolist())

    def distance_from_start(self, steps: slice = slice(None)) -> np.ndarray:
        """At each of `steps`, how far the robot is from where it was at the first, as a share of its range."""
        values = self.values[steps]
        return (np.abs(values - values[0]) / np.maximum(self.ranges, self.usual_range)).max(axis=1)


@dataclass(frozen=True)
class Motion:
    id: str
    action: Column
    state: Column | None
    is_continuous: bool  # whether the actions are real numbers

    @classmethod
    def of(cls, dataset: Dataset, episode: Episode) -> "Motion":
        def column(name: str, joints: list[str], values: np.ndarray) -> Column:
            return Column(name, joints, values.reshape(len(episode), -1).astype(float))

        state = episode.observations.get("state")
        is_vector = state is not None and state.ndim <= 2 and state.size > 0
        return cls(
            episode.id,
            column("action", dataset.action_names, episode.actions),
            column("state", dataset.state_names, episode.observations["state"]) if is_vector else None,
            episode.actions.dtype.kind == "f",
        )

    def __len__(self) -> int:
        return len(self.action.values)

    @property
    def columns(self) -> list[Column]:
        return [self.action, self.state] if self.state else [self.action]

    @property
    def paired_state(self) -> Column | None:
        """The state, where each of its joints can be held against one of the action's."""
        is_paired = self.is_continuous and self.state and self.state.values.shape == self.action.values.shape
        return self.state if is_paired else None

    @property
    def pose(self) -> Column:
        """What tells best whether the robot moves."""
        return self.state or self.action


def runs(flags: ArrayLike) -> Iterator[tuple[int, int]]:
    """The first and last position of each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return ((start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True))
