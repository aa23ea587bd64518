"""An episode's numbers as the checks look at them, and what is usual in its recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from ...actions.quantities import Quantities
from ..dataset import Dataset
from ..episode import Episode

FEWEST_STEPS = 10  # below this, a joint may well rest or two joints agree by chance
RATES = ("move", "velocity", "force")  # the kinds of number that say nothing of where a joint is

_FEWEST_EPISODES, _MOST_EPISODES, _MOST_VALUES = 3, 64, 10_000_000  # in a reference
_LARGEST = 1e30  # squares of it stay finite


@dataclass(frozen=True)
class Joints:
    """Columns of one episode, as (T, joints). `column` says whose: "action", "state" or a sensor's name."""

    column: str
    names: Sequence[str]
    values: np.ndarray

    @classmethod
    def of(cls, column: str, quantities: Quantities, values: np.ndarray) -> "Joints":
        """As finite floats, in which no angle wraps and no quaternion changes its sign."""
        values = values.reshape(len(values), -1).astype(float)
        if not (is_finite := np.abs(values) <= _LARGEST).all():
            values = np.where(is_finite, values, np.where(is_finite, values, 0).max(axis=0))
        return cls(column, quantities.names, quantities.continuous(values))

    @cached_property
    def ranges(self) -> np.ndarray:
        return np.ptp(self.values, axis=0)

    @cached_property
    def steps(self) -> np.ndarray:
        """(T - 1, joints): how far each joint goes in each step."""
        return np.abs(np.diff(self.values, axis=0))

    @cached_property
    def usual_range(self) -> float:
        """The range of a joint that takes part in the motion."""
        moving = np.sort(self.ranges[self.ranges > 0])
        return float(moving[3 * (len(moving) - 1) // 4]) if len(moving) else 1.0

    def named(self, chosen: ArrayLike) -> tuple[str, ...]:
        """The joints where `chosen` is true."""
        return tuple(compress(self.names, np.asarray(chosen).tolist()))


@dataclass(frozen=True)
class Motion:
    """One episode's action, and its state where that is a vector."""

    episode: Episode
    action: Joints
    state: Joints | None

    @classmethod
    def of(cls, dataset: Dataset, episode: Episode) -> "Motion":
        schema = dataset.schema
        state = Joints.of("state", schema.state, episode.observations["state"]) if len(schema.state) else None
        return cls(episode, Joints.of("action", schema.action, episode.actions), state)

    def __len__(self) -> int:
        return len(self.action.values)

    @property
    def id(self) -> str:
        return self.episode.id

    @property
    def columns(self) -> list[Joints]:
        return [self.action, self.state] if self.state else [self.action]

    @property
    def pose(self) -> Joints:
        """What tells best where the robot is."""
        return self.state or self.action


class Usual:
    """How the joints of the action, or of the state, move in a recording.

    Attributes:
        ranges: (episodes, joints): how far each joint moves in each episode of the reference.
        range: How far it moves in an episode that uses it.
        leap: Its largest step in such an episode; 0 where there are too few to tell.
        floor: Half the range of a joint that takes part in the motion.
    """

    def __init__(self, quantities: Quantities, episodes: Sequence[Joints]) -> None:
        self.is_gripper, self.is_rate = quantities.grippers, quantities.of_kind(*RATES)
        self.is_unknown, self.is_class = quantities.of_kind(None), quantities.of_kind("class")
        self.ranges = np.array([joints.ranges for joints in episodes]).reshape(len(episodes), len(quantities))
        self.range, self.leap = np.zeros((2, len(quantities)))
        if episodes:
            self.range = np.quantile(self.ranges, 0.75, axis=0, method="lower")
        if len(episodes) >= _FEWEST_EPISODES:
            self.leap = np.quantile([joints.steps.max(axis=0) for joints in episodes], 0.75, axis=0, method="lower")
        is_joint = (self.range > 0) & ~self.is_rate & ~self.is_gripper
        is_known = is_joint & ~self.is_unknown  # the others may be in any unit, such as a motor's current
        moving = self.range[is_known if is_known.any() else is_joint]
        self.floor = np.quantile(moving, 0.75) / 2 if len(moving) else np.finfo(float).tiny

    def scales(self, joints: Joints) -> np.ndarray:
        """What a fault of each joint is measured by. For one that only jitters, it is the floor."""
        return np.maximum(np.maximum(joints.ranges, self.range), self.floor)


class Reference:
    """Evenly spaced episodes of the whole recording. Each episode is judged beside these, whatever was selected.

    Attributes:
        sample: Those episodes. `moving` are the ones that are long enough for the checks on motion, and move.
        usual: For "action" and "state", how they move there.
        nearby: In recorded order, the selected episodes, the one before each, and any others of the files read.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.schema, self.fps = dataset.schema, dataset.fps
        self.nearby = dataset if dataset.is_whole else dataset.surroundings("nearby")
        self._positions = {name: position for position, name in enumerate(self.nearby.ids)}
        sample = dataset.surroundings("sample") or self.nearby  # as where only a few episodes were downloaded
        values = sample.lengths.mean() * (len(self.schema.action) + len(self.schema.state))
        count = min(len(sample), int(np.clip(_MOST_VALUES / values, _FEWEST_EPISODES, _MOST_EPISODES)))
        chosen = np.linspace(0, len(sample) - 1, count).round().astype(int).tolist()
        self.sample = [Motion.of(dataset, sample[position]) for position in chosen]
        self.moving = [m for m in self.sample if len(m) >= FEWEST_STEPS and any(j.ranges.any() for j in m.columns)]
        self.usual = {
            "action": Usual(self.schema.action, [motion.action for motion in self.moving]),
            "state": Usual(self.schema.state, [motion.state for motion in self.moving if motion.state]),
        }

    def position(self, episode: Episode) -> int:
        """Where an episode stands among those `nearby`, whose ids may also name a split or a source."""
        position = self._positions.get(episode.id)
        if position is not None and _origin(self.nearby[position]) == _origin(episode):
            return position
        return self._positions_by_origin.get(_origin(episode), 0)

    @cached_property
    def _positions_by_origin(self) -> dict[tuple[str, str], int]:
        return {_origin(episode): position for position, episode in enumerate(self.nearby)}

    def scales(self, joints: Joints) -> np.ndarray:
        return self.usual[joints.column].scales(joints)

    def in_steps(self, seconds: float, without_rate: int = FEWEST_STEPS) -> int:
        """So many seconds as steps, but never too few to judge by."""
        return max(FEWEST_STEPS, round(seconds * self.fps) if self.fps else without_rate)


def _origin(episode: Episode) -> tuple[str, str]:
    return episode.path, episode.origin.id


def runs(flags: ArrayLike) -> Iterator[tuple[int, int]]:
    """The first and last position of each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return ((start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True))
