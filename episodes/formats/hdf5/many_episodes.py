"""The base of the readers for HDF5 files that each hold many episodes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ....support.errors import DatasetError, listed
from ....support.lazy import lazy_property
from ...containers import hdf5
from ...containers.hdf5 import Hdf5Column
from ..columns import action_columns, bare_observation, is_sensor, state_columns
from ..kinds import is_large
from ..reader import Damage, Part, Scan, attempt
from ..table import Table, numeric_names
from .base import Hdf5Reader, require_data
from .final_rows import TableWithFinalRows

_SIMULATOR_STATES = ("states", "env_states")


class ManyEpisodesHdf5(Hdf5Reader):
    """An episode's id is its name in its file, after the file's name where there are several files."""

    def episode_names(self, name: str, file: Any) -> list[str]:
        """The episodes in an open file, in order."""
        raise NotImplementedError

    def scanner(self, name: str, file: Any) -> Callable[[str, str], Scan]:
        """A function from an episode's name and id to its scan, for an open file."""
        raise NotImplementedError

    def first_table(self, name: str, file: Any) -> Table:
        """The columns of one of an open file's first episodes."""
        raise NotImplementedError

    def stored_splits(self, name: str, file: Any) -> Mapping[str, list[str]]:
        """The names of the episodes in each split of an open file."""
        return {}

    def companions(self, name: str) -> list[str]:
        """Other files, present or not, that a file's scan reads."""
        return []

    def check_layout(self, name: str, file: Any) -> None:
        self.first_table(name, file)

    def parts(self) -> list[Part]:
        return self._listing[0]

    @property
    def subsets(self) -> Mapping[str, list[str]]:  # type: ignore[override]
        return self._listing[1]

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        source = self.tree.file(part.name)
        with hdf5.open_hdf5(source) as file:
            if part.ids == (part.name,):  # listing it failed; this says why
                self.episode_names(part.name, file)
                self.stored_splits(part.name, file)
                raise ValueError("it holds no episodes")
            scan = self.scanner(part.name, file)
            for episode_id in part.ids:
                episode = episode_id.removeprefix(f"{part.name}/")
                yield attempt(episode_id, f"{source}, episode {episode}", scan, episode, episode_id)

    def table(self, columns: Mapping[str, Hdf5Column]) -> Table:
        """Columns sorted. The simulator's state is a label, unless nothing else is observed."""
        require_data(columns)
        numeric = [name for name in numeric_names(columns) if columns[name].row_bytes and len(columns[name])]
        action = action_columns(numeric, self.keys.action)
        if self.keys.state:
            state = state_columns(numeric, self.keys.state)
        elif any(map(_is_observed, columns)):
            small = [name for name in numeric if _is_observed(name) and not is_large(columns[name].shape[1:], True)]
            state = bare_observation(small) or state_columns(small, ())
        else:
            state = [name for name in numeric if name.partition("/")[0] in _SIMULATOR_STATES]
        return TableWithFinalRows(columns, action, state, _is_observed)

    @lazy_property
    def _listing(self) -> tuple[list[Part], dict[str, list[str]]]:
        files = self.tree.with_suffix(*hdf5.SUFFIXES)
        parts, layouts = [], {}
        splits: dict[str, list[str]] = {}
        for name in files:
            prefix, ids = f"{name}/" if len(files) > 1 else "", []
            with suppress(DatasetError), hdf5.open_hdf5(self.tree.file(name)) as file:  # its scan will report damage
                episodes, stored = self.episode_names(name, file), self.stored_splits(name, file)
                ids, present = [prefix + episode for episode in episodes], set(episodes)
                for split, members in stored.items():
                    splits.setdefault(split, []).extend(prefix + episode for episode in members if episode in present)
                if len(files) > 1:
                    layouts[name] = _layout(self.first_table(name, file))
            parts.append(Part(name, ids or (name,), (name, *self.companions(name))))
        if len(set(layouts.values())) > 1:
            raise DatasetError(
                f"{self.tree.root} holds several recordings, whose actions or observations differ; "
                f"open one of them: {listed(layouts)}"
            )
        return parts, {split: ids for split, ids in splits.items() if ids}


def _is_observed(name: str) -> bool:
    return is_sensor(name) and name.partition("/")[0] not in _SIMULATOR_STATES


def _layout(table: Table) -> frozenset[tuple[str, Any]]:
    """What the episodes of one dataset must agree on."""
    numbers = [name for name in table.numbers if name in (*table.action, *table.state) or table.is_observed(name)]
    return frozenset([*((name, table.columns[name].shape[1:]) for name in numbers), *table.cameras.items()])
