"""Offline RL sets: D4RL's and d3rlpy 1's flat arrays with flags at the ends, and numbered arrays per episode."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..containers import hdf5
from ..containers.hdf5 import Hdf5Column, hdf5_columns
from ..files import File
from ..schema.endings import DONE, TERMINATED, TRUNCATED
from ..schema.scan import Scan
from ..schema.table import Table
from .hdf5 import ManyEpisodesHdf5
from .reader import MAX_EPISODES

_ALL_ENDS = "episode_terminals"  # d3rlpy 1's flag, set at terminations and at time-outs
_NUMBERS = ("episode_index", "episode_idx", "episode_id")  # an episode ends where these change
_FLAGS = (_ALL_ENDS, *_NUMBERS, *TERMINATED, *TRUNCATED, *DONE)
_ROWS_AT_ONCE = 1 << 16
_MOST_JUMPS = 0.25  # of all rows; with more, the next observations are of another kind and show no ends
_NUMBERED = re.compile(r"(\D+)_(\d+)(_\d+)?")
_LEAST_NUMBERED = 3  # two numbered actions may be those of two arms


class D4rl(ManyEpisodesHdf5):
    name = "d4rl"

    @classmethod
    def recognises(cls, source: File, file: Any) -> bool:
        flags = _flags(source, file)
        if flags.keys() & {_ALL_ENDS, "terminals", "timeouts"} and hdf5.lookup(file, "observations") is not None:
            return True
        return any((ends[:-1] & ~ends[1:]).any() for ends in flags.values())  # else the file is a single episode

    def episode_names(self, name: str, file: Any) -> list[str]:
        return [str(number) for number in range(len(self._bounds(name, file)) - 1)]

    def first_table(self, name: str, file: Any) -> Table:
        return self.table(hdf5_columns(self.tree.file(name), file))

    def scanner(self, name: str, file: Any) -> Callable[[str, str], Scan]:
        table, bounds, fields = self.first_table(name, file), self._bounds(name, file), hdf5.attributes(file)
        for key in [*table.numbers, *table.tracks]:
            if len(table.columns[key]) != bounds[-1]:
                raise ValueError(f"{key} has {len(table.columns[key])} rows, but the flags have {bounds[-1]}")
        marks_all_ends = table.columns.keys() & set(_FLAGS) - set(TERMINATED)

        def scan_rows(episode: str, episode_id: str) -> Scan:
            scan = table.scan_rows(episode_id, range(*bounds[int(episode) : int(episode) + 2]), fields)
            if not marks_all_ends and not scan.has_final_observation:
                scan.assumed.append("no episode timed out, since the file marks only terminations")
            return scan

        return scan_rows

    def _bounds(self, name: str, file: Any) -> list[int]:
        """The first row of each episode, and then the number of rows."""
        if not (flags := _flags(self.tree.file(name), file)):
            raise ValueError(f"it has none of the flags that end an episode ({', '.join(_FLAGS)})")
        if len({len(flag) for flag in flags.values()}) > 1:
            raise ValueError(f"its flags ({', '.join(flags)}) differ in length: the recording was cut off")
        ends = flags[_ALL_ENDS] if _ALL_ENDS in flags else np.logical_or.reduce(list(flags.values()))
        if flags.keys() <= set(TERMINATED):
            ends = ends | _jumps(self.tree.file(name), file, len(ends))
        if ends.sum() > MAX_EPISODES:
            raise ValueError(f"it counts {ends.sum()} episodes; the limit is {MAX_EPISODES}")
        return [0, *(np.flatnonzero(ends[:-1]) + 1).tolist(), len(ends)]


class NumberedArrays(ManyEpisodesHdf5):
    """Arrays such as `actions_3` and `states_3`, whose number is the episode's."""

    name = "numbered_hdf5"

    @classmethod
    def recognises(cls, source: File, file: Any) -> bool:
        episodes = [columns for columns in _numbered(file).values() if "actions" in columns and len(columns) > 1]
        return len(episodes) >= _LEAST_NUMBERED

    def episode_names(self, name: str, file: Any) -> list[str]:
        return sorted(_numbered(file), key=int)

    def first_table(self, name: str, file: Any) -> Table:
        return self._table_of(name, file, next(iter(_numbered(file).values())))

    def scanner(self, name: str, file: Any) -> Callable[[str, str], Scan]:
        episodes, fields = _numbered(file), hdf5.attributes(file)

        def scan_arrays(episode: str, episode_id: str) -> Scan:
            scan = self._table_of(name, file, episodes.get(episode, {})).scan_rows(episode_id, fields=fields)
            scan.terminated = bool(scan.metadata.pop("terminated", scan.terminated))
            return scan

        return scan_arrays

    def _table_of(self, name: str, file: Any, keys: Mapping[str, str]) -> Table:
        source = self.tree.file(name)
        return self.table({column: Hdf5Column(source, hdf5.member(file, key)) for column, key in keys.items()})


class D3rlpy(NumberedArrays):
    """d3rlpy 2 also counts its episodes."""

    name = "d3rlpy"

    @classmethod
    def recognises(cls, source: File, file: Any) -> bool:
        return all(hdf5.lookup(file, name) is not None for name in ("num_episodes", "actions_0"))

    def episode_names(self, name: str, file: Any) -> list[str]:
        if (count := int(hdf5.member(file, "num_episodes")[()])) > MAX_EPISODES:
            raise ValueError(f"it counts {count} episodes; the limit is {MAX_EPISODES}")
        return [str(number) for number in range(count)]


def _numbered(file: Any) -> dict[str, dict[str, str]]:
    """Per episode, the dataset of each column. `observations_3_1` is part 1 of episode 3's observation."""
    episodes: dict[str, dict[str, str]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, file)):
        column, episode, part = match.groups("")
        episodes.setdefault(episode, {})[column + part.replace("_", "/")] = match.string
    return episodes


def _flags(source: File, file: Any) -> dict[str, np.ndarray]:
    found = {name: column for name in _FLAGS if (column := _column(source, file, name)) is not None}
    values = {name: column.read().ravel() for name, column in found.items() if column.shape[1:] in ((), (1,))}
    return {name: np.diff(v, append=v[-1:] + 1) != 0 if name in _NUMBERS else v != 0 for name, v in values.items()}


def _jumps(source: File, file: Any, rows: int) -> np.ndarray:
    """Where the next observation is not the following row's: the time-outs of a file that does not flag them."""
    jumps = np.zeros(rows, bool)
    before, after = _column(source, file, "observations"), _column(source, file, "next_observations")
    if before is None or after is None or not before.shape == after.shape == (rows, *before.shape[1:2]):
        return jumps
    for start in range(0, rows - 1, _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, rows - 1)
        differs = before.read(range(start + 1, stop + 1)) != after.read(range(start, stop))
        jumps[start:stop] = differs.reshape(stop - start, -1).any(axis=1)
    return jumps if jumps.sum() <= _MOST_JUMPS * rows else np.zeros(rows, bool)


def _column(source: File, file: Any, name: str) -> Hdf5Column | None:
    found = hdf5.lookup(file, name)
    return Hdf5Column(source, found) if getattr(found, "shape", None) and found.dtype.kind in "fiub" else None
