"""Which episodes a split, ids, positions or a mask stand for, and which steps a trim keeps."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise, starmap
from operator import le
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ..support.arguments import whole_number
from ..support.errors import ConfigError, DatasetError, listed, unknown
from .files import natural_order
from .formats.reader import Reader

_SPLIT_SPELLINGS = {"seqtrain": "train", "seqval": "val", "valid": "val", "validation": "val"}


class ChosenEpisodes:
    """The episodes that were asked for, known before any is scanned.

    `ids` are as the user sees them, `parts` are those that hold them, and `rows` count through these parts' episodes.
    """

    def __init__(self, reader: Reader, split: str | None, episodes: Iterable[int | str] | None) -> None:
        self._reader, self._root, parts = reader, reader.tree.root, reader.parts()
        self._stored_ids = [name for part in parts for name in part.ids]
        if not self._stored_ids:
            raise DatasetError(f"{self._root}: the recording has no episodes")
        self._stored_splits = [reader.split_of(part, name) for part in parts for name in part.ids]
        everything = self._in_order()
        stored = dict.fromkeys(map(self._stored_splits.__getitem__, everything))
        self.splits = [name for name in dict.fromkeys([*stored, *reader.subsets]) if name]
        if split is None and reader.default_split in stored:
            split = reader.default_split
        if split is None or split == "all":
            chosen, self.split = everything, "all" if len(stored) > 1 or reader.subsets else next(iter(stored))
        else:
            self.split = self._spelled(split)
            chosen = self._in_split(everything, self.split)
        self.ids = [self._stored_ids[number] for number in chosen]
        self.ids_depend_on_split = len(stored) > 1 and len(set(self._stored_ids)) < len(self._stored_ids)
        if self.ids_depend_on_split and len(set(self.ids)) < len(chosen):  # each split counts from 0
            self.ids = [f"{self._stored_splits[number]}/{self._stored_ids[number]}" for number in chosen]
        if episodes is not None:
            positions = positions_of(self.ids, episodes, self._root)
            self.ids, chosen = [self.ids[i] for i in positions], [chosen[i] for i in positions]
        self.is_everything = episodes is None and len(chosen) == len(everything)
        numbers, sizes = np.fromiter(chosen, int), np.array([len(part.ids) for part in parts])
        homes = np.arange(len(parts)).repeat(sizes)[numbers]
        is_needed = np.bincount(homes, minlength=len(parts)) > 0
        self.parts = [part for part, needed in zip(parts, is_needed, strict=True) if needed]
        self.rows = numbers - (sizes * ~is_needed).cumsum()[homes]

    def stored_ids(self) -> list[str]:
        """The ids as the reader has them."""
        in_parts = [name for part in self.parts for name in part.ids]
        return [in_parts[row] for row in self.rows.tolist()]

    def _in_order(self) -> Sequence[int]:
        """Files need not hold their episodes in order, so ids that are numbers are sorted, split by split."""
        numbers = range(len(self._stored_ids))
        if not all(map(str.isdecimal, self._stored_ids)):
            return numbers
        ranks = {
            name: n if self._reader.default_split else 0 for n, name in enumerate(dict.fromkeys(self._stored_splits))
        }

        def keys() -> Iterator[tuple[int, int]]:
            return zip(map(ranks.__getitem__, self._stored_splits), map(int, self._stored_ids), strict=True)

        return numbers if all(starmap(le, pairwise(keys()))) else sorted(numbers, key=list(keys()).__getitem__)

    def _spelled(self, split: str) -> str:
        if not isinstance(split, str):
            raise ConfigError(f"split must be one name, not {split!r}")
        matches = [split] if split in self.splits else [name for name in self.splits if _plain(name) == _plain(split)]
        if not matches:
            raise DatasetError(f"{self._root}: {unknown('split', split, [*self.splits, 'all'])}")
        return matches[0]

    def _in_split(self, numbers: Sequence[int], split: str) -> list[int]:
        members = set(self._reader.subsets.get(split, ()))
        chosen = [n for n in numbers if self._stored_splits[n] == split or self._stored_ids[n] in members]
        if not chosen:
            raise DatasetError(f"{self._root}: the split {split} has no episodes")
        return chosen


def as_positions(positions: Any, count: int, what: str = "episode") -> list[int]:
    """Positions among `count` things, from whole numbers, a slice, or a mask with a bool for each."""
    if isinstance(positions, slice):
        return list(range(count)[positions])
    values = _as_list(positions)
    if values and all(isinstance(value, bool) for value in values):
        if len(values) != count:
            raise ConfigError(f"a mask needs a bool for each of the {count} {what}s, but it has {len(values)}")
        return list(compress(range(count), values))
    if not all(type(value) is int for value in values):
        values = [whole_number(f"the position of each {what}", value, -sys.maxsize) for value in values]
    if values and not -count <= min(values) <= max(values) < count:
        raise IndexError(f"there is no {what} at position {max(values, key=abs)}, of {count}")
    return values


def positions_of(ids: list[str], episodes: Any, path: Path | str, may_be_empty: bool = False) -> list[int]:
    """Where the `episodes` that a user names stand among `ids`.

    Where ids are not numbers, a number is a position. A bool for each episode is a mask.
    """
    values = _as_list(episodes)
    if any(isinstance(value, bool | slice) for value in values):
        found = as_positions(episodes if isinstance(episodes, slice) else values, len(ids))
    else:
        positions, valid = {name: position for position, name in enumerate(ids)}, ""
        if not all(map(str.isdecimal, ids)):
            positions = {str(position): position for position in range(len(ids))} | positions
            valid = f"; or a position from 0 to {len(ids) - 1}"
        names = list(map(as_id, values))
        if absent := [name for name in names if name not in positions]:
            raise DatasetError(f"{path}: there is no episode {absent[0]}. Valid ids: {listed(ids)}{valid}")
        found = [positions[name] for name in names]
    if not found and not may_be_empty:
        raise ConfigError("episodes selects nothing; pass None for all of them")
    return found


def as_id(episode: Any) -> str:
    """An episode's id from a text, a whole number, a relative path, or the episode itself."""
    if isinstance(episode, float) and episode.is_integer():
        return str(int(episode))
    return episode.as_posix() if isinstance(episode, PurePath) else str(getattr(episode, "id", episode))


def kept_steps(episode_id: str, steps: range, span: Any) -> range:
    """The `steps` that a user's (start, stop) keeps."""
    try:
        is_range = isinstance(span, slice | range) and span.step in (None, 1)
        start, stop = (span.start, span.stop) if is_range else span
        kept = steps[slice(*(None if end is None else whole_number("", end, -sys.maxsize) for end in (start, stop)))]
    except (TypeError, ValueError):
        raise ConfigError(
            f"trim: episode {episode_id} needs (start, stop) as whole numbers or None, not {span!r}"
        ) from None
    if not kept:
        raise ConfigError(f"trim: {span!r} leaves none of the {len(steps)} steps of episode {episode_id}")
    return kept


def _as_list(values: Any) -> list[Any]:
    """One value or many, with NumPy's and torch's as Python's. A set is sorted."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    if isinstance(values, set | frozenset):
        values = sorted(values, key=lambda value: natural_order(str(value)))
    return [value.item() if getattr(value, "ndim", None) == 0 else value for value in values]


def _plain(split: str) -> str:
    return _SPLIT_SPELLINGS.get(str(split).lower(), str(split).lower())
