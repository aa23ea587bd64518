"""Which episodes `split=` and `episodes=` stand for."""

from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

from ..support.errors import ConfigError, DatasetError, listed, unknown
from .formats.reader import Part, Reader

_SPLIT_SPELLINGS = {"seqtrain": "train", "seqval": "val", "validation": "val"}


class Choice(NamedTuple):
    id: str  # as the user sees it
    part: Part
    stored_id: str
    split: str | None


class Selection:
    """The chosen episodes of a recording, known before any is scanned."""

    def __init__(self, reader: Reader, split: str | None, episodes: Iterable[int | str] | None) -> None:
        self._root = reader.tree.root
        everything = [Choice(i, part, i, reader.split_of(part, i)) for part in reader.parts() for i in part.ids]
        if all(choice.id.isdigit() for choice in everything):  # files need not hold their episodes in order
            splits = list(dict.fromkeys(choice.split for choice in everything)) if reader.default_split else []
            everything.sort(key=lambda choice: (splits.index(choice.split) if splits else 0, int(choice.id)))
        self.splits = [name for name in dict.fromkeys(choice.split for choice in everything) if name]
        if split is None and reader.default_split in self.splits:
            split = reader.default_split
        self.chosen = self._in_split(everything, split)
        if not self.chosen:
            raise DatasetError(f"{self._root}: the recording has no episodes")
        open_splits = {choice.split for choice in self.chosen}
        self.split = open_splits.pop() if len(open_splits) == 1 else "all"
        if episodes is not None:
            self.chosen = [self.chosen[i] for i in positions_of([c.id for c in self.chosen], episodes, self._root)]
        self.is_everything = episodes is None and len(self.chosen) == len(everything)

    def _in_split(self, choices: list[Choice], split: str | None) -> list[Choice]:
        if split is None or split == "all":
            if len({choice.id for choice in choices}) < len(choices):  # each split counts from 0
                return [choice._replace(id=f"{choice.split}/{choice.id}") for choice in choices]
            return choices
        matches = [split] if split in self.splits else [name for name in self.splits if _plain(name) == _plain(split)]
        if not matches:
            raise DatasetError(f"{self._root}: {unknown('split', split, [*self.splits, 'all'])}")
        return [choice for choice in choices if choice.split == matches[0]]


def positions_of(ids: list[str], episodes: Iterable[int | str], path: Path) -> list[int]:
    """Where the `episodes` that a user names stand among `ids`. Where ids are not numbers, a number is a position."""
    names = [str(name) for name in ([episodes] if isinstance(episodes, str | Integral) else episodes)]
    if not names:
        raise ConfigError("episodes selects nothing; pass None for all of them")
    positions, valid = {name: position for position, name in enumerate(ids)}, listed(ids)
    if not all(name.isdigit() for name in ids):
        positions = {str(position): position for position in range(len(ids))} | positions
        valid += f"; or a position from 0 to {len(ids) - 1}"
    for name in names:
        if name not in positions:
            raise DatasetError(f"{path}: there is no episode {name}. Valid ids: {valid}")
    return [positions[name] for name in names]


def _plain(split: str) -> str:
    return _SPLIT_SPELLINGS.get(str(split).lower(), str(split).lower())
