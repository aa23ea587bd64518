"""A LeRobot set's episodes, from its metadata, data files and videos."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ....support.errors import DatasetError, listed
from ...storage import parquet
from ...storage.files import FileTree, reading
from ...storage.tracks import Track
from ...storage.video import VideoTrack, indexed_video
from ..columns import MAX_SENSOR_VALUES, action_columns, camera_names, joined, sort_columns, state_columns
from ..instructions import add_step_instructions
from ..reader import ColumnKeys, Damage, Part, Reader, Scan, attempt
from .metadata import Clip, Listing, Metadata
from .pairing import frames_for_rows
from .rows import DataFile

_BOOKKEEPING = ("index", "episode_index", "frame_index")
_TASK_TEXTS = ("task", "language_instruction")


class LeRobot(Reader):
    name = "lerobot"
    default_split = None  # its splits are only ranges in the metadata, and often wrong

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self._meta = Metadata(tree)
        self._by_file: dict[str, list[Listing]] = defaultdict(list)
        for listing in self._meta.listings.values():
            self._by_file[listing.data].append(listing)
        self.fps = self._meta.fps
        self.metadata_files = sorted(name for name in tree.files if name.lower().startswith("meta/"))
        unlisted = self._meta.unlisted(self._meta.listings)
        if self._meta.shares_files:  # an episode's rows may be found in any of them
            self.metadata_files += sorted([*self._by_file, *unlisted])
        elif unlisted:
            self.notes = [f"data files that the metadata does not list are passed over: {listed(sorted(unlisted))}"]

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        return tree.folders_holding("meta/info.json")

    def parts(self) -> list[Part]:
        return [
            Part(file, [str(listing.number) for listing in listings], _files_of(listings))
            for file, listings in self._by_file.items()
        ]

    def split_of(self, part: Part, episode_id: str) -> str | None:
        return next((name for name, numbers in self._meta.splits.items() if int(episode_id) in numbers), None)

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        open_file = lru_cache(maxsize=2)(lambda name: DataFile(self.tree.confined(name)))
        open_file(part.name)
        for listing in self._by_file[part.name]:
            where = f"{self.tree.path(part.name)}, episode {listing.number}"
            yield attempt(str(listing.number), where, self._scan_episode, listing, open_file)

    def _scan_episode(self, listing: Listing, open_file: Callable[[str], DataFile]) -> Scan:
        file, rows = self._find_rows(listing, open_file)
        if listing.length is not None and len(rows) != listing.length:
            raise ValueError(f"it has {len(rows)} rows, but the metadata counts {listing.length}")
        columns = file.columns(rows)
        arrays = {name: parquet.as_array(column) for name, column in columns.items()}
        action, state = self._choose("action", action_columns, arrays), self._choose("state", state_columns, arrays)
        for name in (*action, *state):
            if arrays[name] is None:
                raise ValueError(f"the column {name} does not hold the same count of numbers in every row")
        values = {
            name: array
            for name, array in arrays.items()
            if array is not None and (array[0].size <= MAX_SENSOR_VALUES or name in (*action, *state))
        }
        sensors, labels = sort_columns({k: v for k, v in values.items() if k not in _BOOKKEEPING}, action, state)
        scan = Scan(str(listing.number), joined(values, action), sensors, labels=labels)
        scan.rewards = labels.pop("next.reward", labels.pop("reward", None))
        scan.terminated = _ends(labels, "next.done", "done") and not _ends(labels, "next.truncated", "truncated")
        scan.action_names, scan.state_names = self._names(values, action, "action"), self._names(values, state, "state")
        scan.left_out = [name for name in columns if name not in (*values, *_TASK_TEXTS, *self._meta.cameras)]
        scan.left_out += [name for name in self._meta.depth_maps if name not in scan.left_out]
        self._add_cameras(scan, listing, file, rows, values.get("timestamp"))
        return add_step_instructions(scan, self._tasks(listing, columns, values))

    def _find_rows(self, listing: Listing, open_file: Callable[[str], DataFile]) -> tuple[DataFile, np.ndarray]:
        file = open_file(listing.data)
        if len(rows := file.rows_of(listing, self._by_file[listing.data])):
            return file, rows
        numbers = file.episode_numbers
        if self._meta.shares_files:
            if listing.number in self._true_files:
                other = open_file(self._true_files[listing.number])
                return other, other.rows_of(listing, [listing])
        elif len(numbers) == 1:
            # Merged sets rename files and keep the old number inside. The length must rule out that old episode.
            namesake = self._meta.listings.get(numbers[0])
            if listing.length and (namesake is None or namesake.length != listing.length):
                return file, file.in_order(file.all_rows)
        raise ValueError(f"the file has no rows of this episode; its episode_index values are {listed(numbers)}")

    @cached_property
    def _true_files(self) -> dict[int, str]:
        """The data file that really holds each episode."""
        homes: dict[int, str] = {}
        for name in self.tree.below("data/").with_suffix(".parquet"):
            with suppress(DatasetError):  # it is reported with its own episodes
                homes |= dict.fromkeys(DataFile(self.tree.confined(f"data/{name}")).episode_numbers, f"data/{name}")
        return homes

    def _choose(self, kind: str, choose: Callable[..., list[str]], columns: dict[str, Any]) -> list[str]:
        """The action's or the state's columns: the user's, else GR00T's, else those with the usual names."""
        declared = dict.fromkeys(group.get("original_key") for group in self._meta.modality.get(kind, {}).values())
        usable = all(name in columns for name in declared)
        return choose(columns, getattr(self.keys, kind) or (list(declared) if usable else ()))

    def _names(self, values: dict[str, np.ndarray], columns: list[str], kind: str) -> list[str] | None:
        per_column = {name: self._meta.names(name, kind, values[name][0].size) for name in columns}
        if len(columns) <= 1:
            return next(iter(per_column.values()), None)
        return [
            f"{column.partition(f'{kind}.')[2] or column}.{name}"
            for column, names in per_column.items()
            for name in names or range(values[column][0].size)
        ]

    def _tasks(self, listing: Listing, columns: dict[str, Any], values: dict[str, np.ndarray]) -> list[str]:
        """Each step's task, from the first source that knows one."""
        annotations = self._meta.modality.get("annotation", {})
        described = [annotations[key].get("original_key", f"annotation.{key}") for key in annotations if "task" in key]
        for name in (*described, "task_index"):
            if name in values and any(texts := [self._meta.tasks.get(n, "") for n in values[name].ravel().tolist()]):
                return texts
        for name in _TASK_TEXTS:
            if name in columns and name not in values:
                return [str(text or "") for text in columns[name].to_pylist()]
        return [str(task) for task in listing.tasks[:1]]

    def _add_cameras(
        self, scan: Scan, listing: Listing, file: DataFile, rows: np.ndarray, timestamps: np.ndarray | None
    ) -> None:
        names = camera_names(self._meta.cameras)
        aliases = {entry.get("original_key"): name for name, entry in self._meta.modality.get("video", {}).items()}
        for key, clip in listing.clips.items():
            name = aliases.get(key, names[key])
            if key in file.image_columns:  # whatever dtype is declared
                scan.cameras[name] = parquet.image_track(file.path, file.group_sizes, key, rows)
            elif Path(path := self.tree.confined(clip.file)).exists():
                with reading(f"{path}, episode {listing.number}"):
                    scan.cameras[name] = _video_track(path, clip, len(rows), timestamps)
            else:
                scan.absent_cameras[name] = f"{path}: the video of the camera {name} is missing"


class HubLeRobot(LeRobot):
    """A set of which only some episodes were downloaded."""

    def files_of(self, ids: list[str]) -> list[str]:
        return _files_of([self._meta.listings[int(episode_id)] for episode_id in ids])

    def declared_bounds(self, column: str) -> np.ndarray | None:
        choose = action_columns if column == "action" else state_columns
        bounds = [self._meta.declared_bounds(name) for name in self._choose(column, choose, self._meta.features)]
        known = [pair for pair in bounds if pair is not None]
        return np.concatenate(known, axis=1) if known and len(known) == len(bounds) else None


def _files_of(listings: list[Listing]) -> list[str]:
    videos = [clip.file for listing in listings for clip in listing.clips.values()]
    return list(dict.fromkeys([*(listing.data for listing in listings), *videos]))


def _ends(labels: dict[str, np.ndarray], *names: str) -> bool:
    return any(labels[name][-1].any() for name in names if name in labels)


def _video_track(path: str, clip: Clip, rows: int, timestamps: np.ndarray | None) -> Track:
    video = indexed_video(path)
    return VideoTrack(path, (*video.size, 3), video.places[frames_for_rows(video.seconds, clip, rows, timestamps)])
