"""HDF5 recordings: the reader of any file that is one episode, and the base of those for files of many."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ...support.errors import DatasetError, listed
from ...support.lazy import lazy_property
from ..containers import hdf5
from ..containers.hdf5 import Hdf5Column, hdf5_columns
from ..files import File, FileTree
from ..schema.roles import ColumnKeys, UnclearColumnsError, is_sensor
from ..schema.scan import Scan
from ..schema.table import Table
from .agilex import add_rdt_instructions, rdt_instruction_file
from .reader import Damage, FilePerEpisode, Part, Reader, attempt

_FILES_SAMPLED = 20
_SOUND_FILES_ASKED = 4
_SIMULATOR_STATES = ("states", "env_states")
_NO_DATA = "it holds no data: the recording was cut off"


class Hdf5Reader(Reader):
    """A format of HDF5 files. Files in which the action cannot be told are refused, and not taken for damaged."""

    marks: tuple[str, ...] = ()  # paths, any of which shows that a file is of this format

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        unclear = []
        for name in _sampled(tree):
            with suppress(DatasetError), hdf5.open_hdf5(tree.file(name)) as file:  # its scan will report damage
                try:
                    self.first_table(name, file)
                    return
                except UnclearColumnsError as error:
                    unclear.append(f"{tree.path(name)}: {error}")
        if unclear:
            raise DatasetError(unclear[0])

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        answers = []
        for source in map(tree.file, _sampled(tree)):
            with suppress(DatasetError), hdf5.open_hdf5(source) as file:
                answers += [cls.recognises(source, file)] if len(file) else []
            if any(answers) or len(answers) == _SOUND_FILES_ASKED:
                break
        return [""] if any(answers) else []

    @classmethod
    def claims(cls, folder: str, file: str) -> bool:
        return file.lower().endswith(hdf5.SUFFIXES)

    @classmethod
    def recognises(cls, source: File, file: Any) -> bool:
        """Whether `file`, the opened `source`, has this format's layout."""
        return any(hdf5.lookup(file, mark) is not None for mark in cls.marks)

    def first_table(self, name: str, file: Any) -> Table:
        """The columns of an open file's episode, or of one of its first."""
        raise NotImplementedError


class OneEpisodeHdf5(Hdf5Reader, FilePerEpisode):
    """Any file with one row per step in each dataset, and the base of the readers for known writers of such files."""

    name = "hdf5"
    suffixes = hdf5.SUFFIXES

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        if cls is not OneEpisodeHdf5:
            return super().find(tree)
        return [""] if _sampled(tree) else []  # damaged ones too, to say so

    def companions(self, name: str) -> list[str]:
        return [self.tree.spelled(rdt_instruction_file(name))]

    def first_table(self, name: str, file: Any) -> Table:
        if not (columns := hdf5_columns(self.tree.file(name), file)):
            raise ValueError(_NO_DATA)
        for key, column in columns.items():
            if "/images/" in key and column.holds_bytes and not column.first_image:
                raise ValueError(f"{key} holds neither RGB frames nor JPEG or PNG images (its shape is {column.shape})")
        columns.pop("compress_len", None)  # the JPEGs' lengths, as cameras × steps; the images hold them too
        return self.table(columns)

    def scan_file(self, name: str, path: str) -> Scan:
        with hdf5.open_hdf5(self.tree.file(name)) as file:
            table = self.first_table(name, file)
            scan = table.scan_rows(name, fields=hdf5.attributes(file))
            self.finish(scan, table)
        return scan

    def table(self, columns: dict[str, Hdf5Column]) -> Table:
        """A file's columns, with their roles by this writer's conventions."""
        return Table(columns, self.keys)

    def finish(self, scan: Scan, table: Table) -> None:
        """Add what the writer's conventions say, and the files beside the episode's."""
        add_rdt_instructions(scan, self.tree.file(self.companions(scan.id)[0]))


class ManyEpisodesHdf5(Hdf5Reader):
    """An episode's id is its name in its file, after the file's name where there are several files."""

    def episode_names(self, name: str, file: Any) -> list[str]:
        """The episodes in an open file, in order."""
        raise NotImplementedError

    def scanner(self, name: str, file: Any) -> Callable[[str, str], Scan]:
        """A function from an episode's name and id to its scan, for an open file."""
        raise NotImplementedError

    def stored_splits(self, name: str, file: Any) -> Mapping[str, list[str]]:
        """The names of the episodes in each split of an open file."""
        return {}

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
        """Columns with their roles. The simulator's state is a label, unless nothing else is observed."""
        if not columns:
            raise ValueError(_NO_DATA)
        keys = self.keys
        if not keys.state and not any(map(_is_observed, columns)):
            states = {name: column for name, column in columns.items() if name.partition("/")[0] in _SIMULATOR_STATES}
            keys = keys._replace(state=tuple(name for name, column in states.items() if _has_numbers(column)))
        return Table(columns, keys, _is_observed, is_per_step=_is_observed)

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


def _sampled(tree: FileTree) -> list[str]:
    """Files from all over a recording, since any one of them may be damaged."""
    files = sorted(name for name in tree.files if Hdf5Reader.claims("", name))
    return files[:: 1 + len(files) // _FILES_SAMPLED]


def _is_observed(name: str) -> bool:
    return is_sensor(name) and name.partition("/")[0] not in _SIMULATOR_STATES


def _has_numbers(column: Hdf5Column) -> bool:
    return column.dtype.kind in "fiub" and bool(column.shape) and 0 not in column.shape


def _layout(table: Table) -> frozenset[tuple[str, Any]]:
    """What the episodes of one dataset must agree on."""
    numbers = (*table.action, *table.state, *table.sensors)
    return frozenset([*((name, table.columns[name].shape[1:]) for name in numbers), *table.cameras.items()])
