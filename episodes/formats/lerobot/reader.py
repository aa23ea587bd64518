"""A LeRobot set's episodes, from its metadata, data files and videos."""

import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ....actions.quantities import Quantities
from ....configs.robot import Divisor
from ....support.errors import DatasetError, listed
from ....support.lazy import lazy_property
from ...containers.parquet import open_parquet, release_memory
from ...containers.video import index_remote_videos
from ...files import FileTree
from ...schema.roles import ColumnKeys, UnclearColumnsError, joined, sensor_name
from ...schema.scan import Scan
from ..reader import ALL_FACTS, Damage, Part, Reader, attempt, damage_from
from .cameras import Cameras
from .extension import EXTENSION_FILE, read_extension
from .listings import EpisodeLines, EpisodeTable, Listing, unlisted_files
from .metadata import Metadata
from .rows import DataFile, Rows, count_of
from .scans import FileColumns, Scanner, chosen_columns, listed_names, vector_of


class LeRobot(Reader):
    name = "lerobot"
    scans_in_workers = True
    default_split: str | None = None  # its splits are only ranges in the metadata, and often wrong

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self.meta = meta = Metadata(tree)
        self._episodes = EpisodeTable(meta) if meta.shares_files else EpisodeLines(meta)
        self.extension = read_extension(tree, meta.features)
        self.fps, self.notes = meta.fps, list(self._episodes.notes)
        self.unrecorded_cameras = Cameras(meta).unrecorded()
        if not meta.shares_files and (unlisted := unlisted_files(meta, self._episodes.numbers)):
            self.notes.append(f"data files that the metadata does not list are ignored: {listed(sorted(unlisted))}")
        if self.extension:
            self.assumed, self.default_split = self.extension.assumed, self.extension.default_split
            self.action_space = None if any(keys) else self.extension.action_space
        self._common_basis = zlib.crc32(ascii([meta.features, meta.modality, meta.optional(EXTENSION_FILE)]).encode())
        self._check_columns()

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        return tree.folders_holding("meta/info.json")

    def parts(self) -> list[Part]:
        return [
            Part(file, list(map(str, numbers)), [file, *self._episodes.video_files(file)])
            for file, numbers in self._episodes.numbers.items()
        ]

    def split_of(self, part: Part, episode_id: str) -> str | None:
        for name, numbers in self.meta.splits.items():
            if int(episode_id) in numbers:
                return name
        return None

    def declared_groups(self, column: str) -> dict[str, dict[str, Any]]:
        return self.meta.modality.get(column, {})

    def sensor_joints(self) -> dict[str, list[str]]:
        features = self.meta.features
        return {key.removeprefix("observation."): listed_names(features[key].get("names")) for key in features}

    def exported_quantities(self, column: str) -> Quantities | None:
        return self.extension.quantities.get(column) if self.extension and not self.keys._asdict()[column] else None

    def exported_divisors(self) -> list[Divisor]:
        divisors = self.extension.divisors if self.extension else []
        return [
            divisor._replace(vector=vector)  # a column that was divided stays so in any role
            for vector, keys in self.keys._asdict().items()
            for divisor in divisors
            if divisor.vector in map(sensor_name, keys or [vector])
        ]

    def basis(self, part: Part) -> str:
        return f"{self._common_basis} {self._episodes.checksum(part.name)}"

    def shared_facts(self) -> list[str]:
        """The tasks, their end, and what a scan follows from if it had to look beyond its own files."""
        others = [self.tree.fingerprint(name) for name in self._data_files] if self.meta.shares_files else []
        beyond = ascii([len(self.tree.files), self.meta.total("episodes"), others])
        return [*(f"{index} {task}" for index, task in self.meta.tasks.items()), "", beyond]

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        open_file = lru_cache(maxsize=2)(self._open)
        open_file(part.name)
        if not self.tree.storage.is_local:
            index_remote_videos(map(self.tree.confined, part.files[1:]))
        scanner, listings = Scanner(self.meta, self.keys, self.extension), self._episodes.listings(part.name)
        path = self.tree.path(part.name)

        def scan_episode(listing: Listing) -> Scan:
            file, rows = self._rows_of(listing, listings, own := open_file(part.name), open_file)
            if listing.length is not None and count_of(rows) != listing.length:
                raise ValueError(f"it has {count_of(rows)} rows, but the metadata counts {listing.length}")
            if not count_of(rows):
                raise ValueError("the episode has no steps")
            scan = scanner.scan(listing, file, rows)
            scan.facts_used = scan.facts_used if file is own else ALL_FACTS
            return scan

        for listing in listings:
            yield attempt(str(listing.number), f"{path}, episode {listing.number}", scan_episode, listing)
        open_file.cache_clear()
        if len(listings) > 1:
            release_memory()

    def rows_in(self, data_file: str) -> Callable[[str], tuple[Listing, DataFile, Rows]]:
        """A function that gives the stored rows of each episode of a part, by its id."""
        open_file, listings = lru_cache(maxsize=2)(self._open), self._episodes.listings(data_file)
        by_id = {str(listing.number): listing for listing in listings}
        return lambda name: (by_id[name], *self._rows_of(by_id[name], listings, open_file(data_file), open_file))

    def columns_of(self, listing: Listing, file: DataFile, rows: Rows) -> FileColumns:
        return Scanner(self.meta, self.keys, self.extension).read(listing, file, rows)[0]

    def _check_columns(self) -> None:
        """Sound files in which the action or the state cannot be told are refused, and not taken for damaged."""

        def choose_among(columns: Collection[str]) -> None:
            for kind, named in self.keys._asdict().items():
                chosen_columns(self.meta, kind, named, columns)

        try:
            choose_among(self.meta.features)
        except UnclearColumnsError:  # the declared features may be wrong, so the first file decides
            with (
                suppress(DatasetError, StopIteration),
                open_parquet(self.tree.confined(next(iter(self._episodes.numbers)))) as file,
            ):
                choose_among(file.schema_arrow.names)

    def _open(self, name: str) -> DataFile:
        file, total = self.tree.confined(name), self.meta.total("episodes")
        if isinstance(self._episodes, EpisodeLines) and self._episodes.present < total and not file.exists:
            raise DatasetError(
                f"{file}: the file is missing; info.json counts {total} episodes, and {self._episodes.present} are here"
            )
        return DataFile(file)

    def _rows_of(
        self, listing: Listing, neighbours: list[Listing], file: DataFile, open_file: Callable[[str], DataFile]
    ) -> tuple[DataFile, Rows]:
        """An episode's rows in the file that is listed for it, or else where they were misplaced."""
        if (rows := file.rows_of(listing, neighbours)) is not None:
            return file, rows
        numbers = file.episode_numbers
        if isinstance(self._episodes, EpisodeLines):
            # Merged sets rename files and keep the old number inside. The length must rule out that old episode.
            if len(numbers) == 1 and listing.length not in (
                None,
                self._episodes.rows.get(numbers[0], {}).get("length"),
            ):
                return file, file.all_rows
        elif listing.number in self._true_files:
            other = open_file(self._true_files[listing.number])
            if (rows := other.rows_of(listing, [listing])) is not None:
                return other, rows
        raise ValueError(f"the file has no rows of this episode; its episode_index values are {listed(numbers)}")

    @lazy_property
    def _data_files(self) -> list[str]:
        return self.meta.data_paths.all_files("", is_only_camera=False)

    @lazy_property
    def _true_files(self) -> dict[int, str]:
        """The data file that really holds each episode."""
        homes: dict[int, str] = {}
        for name in self._data_files:
            try:
                homes |= dict.fromkeys(DataFile(self.tree.confined(name)).episode_numbers, name)
            except DatasetError as error:
                if not damage_from(name, error).is_lasting:  # lasting damage is reported with its own episodes
                    raise
        return homes


class HubLeRobot(LeRobot):
    """A set of which only some episodes were downloaded."""

    scans_in_workers = True

    def files_of(self, ids: list[str]) -> list[str]:
        wanted, files = set(map(int, ids)), []
        for file, numbers in self._episodes.numbers.items():
            if chosen := wanted.intersection(numbers):
                clips = [clip for listing in self._episodes.listings(file, chosen) for clip in listing.clips.items()]
                files += [file, *(clip.file for key, clip in clips if self._may_be_video(key))]
        return list(dict.fromkeys(files))

    def declared_bounds(self, column: str) -> np.ndarray | None:
        names = chosen_columns(self.meta, column, self.keys._asdict()[column], self.meta.features)
        known = {name: pair for name in names if (pair := self.meta.declared_bounds(name)) is not None}
        if not known or len(known) < len(names):
            return None
        vector = vector_of(self.meta, column, {name: pair.shape[1] for name, pair in known.items()})
        return vector.ordered(joined(known, names))

    def _may_be_video(self, key: str) -> bool:
        return self.meta.features[key]["dtype"] == "video"
