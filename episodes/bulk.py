"""The numbers of all of a dataset's episodes at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from easydict import EasyDict
from numpy.typing import ArrayLike

from ..support.arguments import one_of
from ..support.errors import DatasetError
from ..support.lazy import lazy_property
from .column import Column, Spans
from .description import Description
from .index.checking import ACTION, OBSERVATION, REWARD
from .index.gathering import StoredInstructions
from .statistics import column_bounds, column_statistics


@dataclass(frozen=True, repr=False, eq=False)
class BulkReading(Description):
    """Arrays, columns and statistics over many episodes, for which none is built. Every `Dataset` has these."""

    path: Path
    is_whole: bool  # whether no episode or step was left out by choice
    _spans: Spans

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
