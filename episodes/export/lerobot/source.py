"""A LeRobot set as the source of an export, which keeps its keys, its declarations and what gymreel does not read."""

import math
import re
from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ....support.errors import DatasetError, require
from ....support.lazy import lazy_property
from ...containers import parquet
from ...episode import Episode
from ...files import File, reading
from ...formats.lerobot.extension import Feature, Role
from ...formats.lerobot.reader import LeRobot
from ...formats.lerobot.rows import count_of
from ...formats.reader import Part, Reader
from ...schema.endings import REWARD_NAMES
from .features import ACTION, INDEX_FEATURES, STATE
from .statistics import NAMES, Statistics

# The files in meta/ that the writer makes anew, and other programs' statistics, which an edit would make untrue.
_REMADE = re.compile(
    r"(info|modality|gymreel)\.json|tasks\.\w+|episodes(/.*|(_stats)?\.jsonl)|stats\.json", re.IGNORECASE
)
_FRAME_NUMBER = re.compile(r"((start|end)_)?frame_(index|idx)|(start|end)_frame")


class Origin(NamedTuple):
    """Where an episode of any view is stored, and the recorded step that each of its steps shows."""

    reader: Reader
    part: Part
    id: str
    steps: np.ndarray
    is_whole: bool
    names: Mapping[str, str]  # the recorded name of all that a view has renamed

    @classmethod
    def of(cls, episode: Episode) -> "Origin":
        reader, part, stored_id, length, names = episode.origin
        return cls(reader, part, stored_id, episode.recorded_steps[: len(episode)], len(episode) == length, names)

    def renumbered(self, value: Any, name: str = "") -> Any:
        """An annotation of the recorded episode, with the frame numbers in it counted in the steps that are kept."""
        if self.is_whole:
            return value
        if isinstance(value, dict):
            return {key: self.renumbered(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.renumbered(item, name) for item in value]
        return int(self.steps.searchsorted(value)) if type(value) is int and _FRAME_NUMBER.fullmatch(name) else value


class LeRobotSource:
    """What a LeRobot set stores, as the first of its exported episodes, `origins`, shows it.

    `stored_keys` has the key of each thing that gymreel reads, by its role and its name in the dataset. `keys` has
    those of the new set, which differ after a rename, and `declared` has the set's features under these.
    """

    def __init__(self, reader: LeRobot, origins: list[Origin]) -> None:
        first, self._files = origins[0], dict.fromkeys(origin.part.name for origin in origins)
        self._verbatim: set[str] = set()
        self.meta, self._chosen, self._first = reader.meta, reader.keys._asdict(), first
        self._rows_in = lru_cache(maxsize=2)(reader.rows_in)
        listing, file, rows = self._rows_in(first.part.name)(first.id)
        self._columns = reader.columns_of(listing, file, rows)
        roles, extension = self._columns.roles, None if any(reader.keys) else reader.extension
        # A set that gymreel made of another format is described by its extension, and is written in that way again.
        self.keeps_columns = extension is None or extension.keeps_columns
        groups = {"sensor": roles.sensors, "label": roles.labels, "camera": roles.cameras, "array": roles.arrays}
        found: dict[tuple[Any, str], str] = {
            (role, roles.names[key]): key for role, keys in groups.items() for key in keys
        }
        if reward := next((key for key in REWARD_NAMES if key in roles.labels), None):
            found["reward", "reward"] = reward
        found |= {(feature.role, feature.name): feature.key for feature in (extension.features if extension else ())}
        new_names = {recorded: name for name, recorded in first.names.items()}
        self.stored_keys: dict[tuple[Any, str], str] = {}
        self.keys: dict[tuple[Any, str], str] = {}
        self.new_keys: dict[str, str] = {}  # by stored key
        for (role, old), key in found.items():
            name = new_names.get(old, old) if role in groups else old
            self.stored_keys[role, name] = key
            if old in key or name == old:  # GR00T's name for a camera need not be in its key
                self.keys[role, name] = self.new_keys[key] = key if name == old else name.join(key.rsplit(old, 1))
        self.declared = {self.new_keys.get(key, key): entry for key, entry in self.meta.features.items()}
        self._statistics: dict[str, dict[str, Statistics]] = {}

    def parts(self, kind: str) -> list[Feature]:
        """The columns of the "action" or the "state". None where the user chose others than the set's own."""
        keys, usual = getattr(self._columns.roles, kind), ACTION if kind == "action" else STATE
        if self._chosen[kind] and keys != [usual]:
            return []
        return [self._feature(key, "part", kind) for key in keys]

    def joints(self, kind: str) -> list[str]:
        """The names that the set gives the values of the "action" or the "state", if any."""
        return list(getattr(self._columns, kind).names or ())

    def split(self, parts: list[Feature], vector: np.ndarray) -> dict[str, np.ndarray]:
        """The rows of the action or the state as its columns."""
        order, vector = getattr(self._columns, parts[0].name).order, vector.reshape(len(vector), -1)
        vector = vector if order is None else vector[:, np.argsort(order)]
        pieces = np.split(vector, np.cumsum([math.prod(part.shape) for part in parts[:-1]], dtype=int), axis=1)
        return {part.key: piece for part, piece in zip(parts, pieces, strict=True)}

    def other_columns(self, names: Container[tuple[Role, str]]) -> Iterator[Feature]:
        """Those that hold none of the things with these roles and names, and nothing that a view may have left out."""
        _, file, _ = self._rows_in(self._first.part.name)(self._first.id)
        read = {
            key
            for (role, name), key in self.stored_keys.items()
            if (role, name) in names or (role in ("camera", "sensor", "array") and name != "state")
        }
        for key in (*file.columns, *file.images):
            if key not in read and all(key != feature.key for feature in INDEX_FEATURES):
                yield self._feature(key, "extra", key)

    def column(self, feature: Feature, origin: Origin, slowdown: float) -> Any:
        """An episode's rows of one of the `other_columns`, or None if its file lacks that.

        Args:
            slowdown: How many seconds of the new set one second of the dataset takes.
        """
        _, file, rows = self._rows_in(origin.part.name)(origin.id)
        if feature.key not in (*file.columns, *file.images):
            return None
        rows = (np.arange(count_of(rows)) + rows.start if isinstance(rows, slice) else rows)[origin.steps]
        with reading(file.source):
            if feature.storage == "verbatim":
                return self._on_new_clock(
                    feature.key, file.cut(feature.key, rows).cast(self.types[feature.key]), origin, slowdown
                )
            if (values := file.numbers(feature.key, rows)) is None or values[0].size != math.prod(feature.shape):
                raise DatasetError(f"{file.source}: the column {feature.key} has another shape than in other episodes")
        return values

    @lazy_property
    def types(self) -> dict[str, Any]:
        """An Arrow type for each column that is kept verbatim. In one file, a column may be only nulls."""
        schemas = []
        for source in map(self.meta.tree.confined, self._files):
            with parquet.open_parquet(source) as file:
                schemas += [[field] for field in file.schema_arrow if field.name in self._verbatim]
        with reading(self.meta.tree.root):
            arrow = require("pyarrow", "lerobot")
            unified = arrow.unify_schemas(list(map(arrow.schema, schemas)), promote_options="permissive")
        return dict(zip(unified.names, unified.types, strict=True))

    @lazy_property
    def task_columns(self) -> set[str]:
        """The keys of the columns whose whole numbers are rows of the list of tasks, as GR00T's annotations are."""
        annotations = self.meta.modality.get("annotation") or {}
        keys = {entry.get("original_key") or f"annotation.{name}" for name, entry in annotations.items()}
        keys |= {key for key in self.meta.features if key.startswith("annotation.") or key.endswith("task_index")}
        tables = {
            name.lower().removeprefix("meta/").rpartition(".")[0] for name in self.meta.tree.files if "meta/" in name
        }
        return {key for key in keys if f"{key.removesuffix('_index')}s" not in tables}  # `subtask_index` has its own

    def other_files(self, is_edited: bool) -> dict[str, File]:
        """The files in meta/ that the writer knows nothing of. After an edit, only those that it cannot outdate."""
        tree = self.meta.tree
        files = {
            name: tree.file(name) for name in tree.files if name.startswith("meta/") and not _REMADE.fullmatch(name[5:])
        }
        if not is_edited:
            return files
        dated = re.compile(rb"episode|stat(s|istics)|steps", re.IGNORECASE)
        return {
            name: file
            for name, file in files.items()
            if not dated.search(name.encode()) and b"episode" not in file.read()
        }

    def statistics(self, key: str, origin: Origin) -> Statistics | None:
        """Those that the set lists for a camera in an episode, if they are complete and the episode is not cut.

        A depth video's are in millimetres, as its frames are.
        """
        if key not in self._statistics:
            scale = 1000 if self.is_in_metres(key) else 1
            self._statistics[key] = {name: values * scale for name, values in self._listed_statistics(key)}
        return self._statistics[key].get(origin.id) if origin.is_whole else None

    def is_in_metres(self, key: str) -> bool:
        """Whether a camera is a depth video whose statistics lerobot takes to be in metres."""
        details = self.meta.details(key)
        return "depth_min" in details and details.get("depth_unit") == "m"

    def _listed_statistics(self, key: str) -> Iterator[tuple[str, Statistics]]:
        names = [f"stats/{key}/{name}" for name in NAMES]
        for source in map(self.meta.tree.confined, self.meta.episode_tables):
            with reading(source), parquet.open_parquet(source) as file:
                if not set(names) <= set(file.schema_arrow.names):
                    continue
                table = parquet.read_columns(file, ["episode_index", *names])
            arrays: list[Any] = list(map(parquet.as_array, table.columns))
            numbers, *columns = arrays
            if all(column is not None and column.shape[1:] in ((3, 1, 1), (1, 1, 1)) for column in columns):
                for number, values in zip(np.ravel(numbers).tolist(), np.stack(columns, axis=1), strict=True):
                    yield from [(str(int(number)), values.astype(float))] if np.isfinite(values).all() else ()

    def _feature(self, key: str, role: Role, name: str) -> Feature:
        _, file, rows = self._rows_in(self._first.part.name)(self._first.id)
        values = file.numbers(key, rows) if key in (*file.small, *file.large) else None
        if values is None or not values.size:
            self._verbatim.add(key)
            return Feature(key, role, name, (), str(file.cut(key, rows).type), "verbatim")
        return Feature(key, role, name, values.shape[1:], values.dtype.name)

    def _on_new_clock(self, key: str, column: Any, origin: Origin, slowdown: float) -> Any:
        """lerobot's subtasks and plans say from which second of their episode on they hold."""
        if key != "language_persistent" or (origin.steps[0], slowdown) == (0, 1) or not self.meta.fps:
            return column
        arrow, lists = require("pyarrow", "lerobot"), column.combine_chunks()
        entries = lists.flatten()
        children = dict(zip((field.name for field in entries.type), entries.flatten(), strict=True))
        if "timestamp" in children:
            seconds = children["timestamp"].to_numpy(zero_copy_only=False)
            # Through whole steps, so that a second that was a row's timestamp is exactly its new one.
            steps = seconds.astype(float) * self.meta.fps - origin.steps[0]
            steps = np.where(np.abs(steps - steps.round()) < 0.01, steps.round(), steps)
            children["timestamp"] = arrow.array((steps * slowdown / self.meta.fps).astype(seconds.dtype))
        entries = arrow.StructArray.from_arrays(list(children.values()), fields=list(entries.type))
        offsets = np.append(0, lists.value_lengths().fill_null(0).to_numpy().cumsum())
        return arrow.chunked_array([type(lists).from_arrays(offsets, entries, lists.type, mask=lists.is_null())])


def with_episodes_renumbered(entries: Mapping[str, Any], origins: list[Origin]) -> dict[str, Any]:
    """Entries of a source's info.json. One that has a value for each episode number gets the new numbers."""

    def renumbered(value: Any) -> Any:
        if not (isinstance(value, dict) and value and all(map(str.isdecimal, value))):
            return value
        own = [(number, origin) for number, origin in enumerate(origins) if origin.reader is origins[0].reader]
        return {str(number): origin.renumbered(value[origin.id]) for number, origin in own if origin.id in value}

    return {name: renumbered(value) for name, value in entries.items()}
