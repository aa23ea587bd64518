"""One episode's rows as a scan, with the names and groups that the metadata gives the action and the state."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...containers.tracks import Track
from ...schema.endings import is_terminated
from ...schema.roles import ColumnKeys, Roles, Stored, action_columns, is_large, state_columns
from ...schema.scan import Scan
from ..reader import ALL_FACTS
from .cameras import Cameras
from .extension import NOTE_COLUMN, Extension, restore_features, restore_note
from .listings import Listing
from .metadata import Metadata
from .rows import DataFile, Rows

_BOOKKEEPING = ("index", "episode_index", "frame_index")
_OWN_FLAGS = ("next.done", "next.truncated")
TASK_TEXTS = ("task", "language_instruction")
_DEFAULT_COLUMNS = {"action": "action", "state": "observation.state"}  # of a group without an `original_key`


class Vector(NamedTuple):
    """The action or the state: the names and groups of its values, and their `order` if it is not the columns'."""

    names: list[str] | None
    groups: dict[str, list[int]]
    order: list[int] | None

    def ordered(self, values: Any) -> Any:
        return values if self.order is None else values[:, self.order]


class FileColumns(NamedTuple):
    """What each column of a data file is. It holds for all episodes whose columns have the same shapes."""

    roles: Roles
    action: Vector
    state: Vector
    left_out: list[str]


class Scanner:
    """Makes the scans of one episode after another."""

    def __init__(self, meta: Metadata, keys: ColumnKeys, extension: Extension | None) -> None:
        self._meta, self._keys, self._extension, self._cameras = meta, keys, extension, Cameras(meta)
        self._columns: dict[object, FileColumns] = {}
        self._task_columns = instruction_columns(meta)

    def scan(self, listing: Listing, file: DataFile, rows: Rows) -> Scan:
        (roles, action, state, left_out), values, tracks = self.read(listing, file, rows)
        values |= {name: _numbers(file, name, rows) for name in roles.numbers if name not in values}
        for key, (shape, _) in roles.tracks.items():
            if key not in self._cameras.names and (track := file.track(key, rows)):
                tracks[key] = replace(track, shape=shape)

        scan = roles.scan(str(listing.number), values, tracks, metadata=listing.extras)
        scan.actions, scan.action_names, scan.action_groups = action.ordered(scan.actions), action.names, action.groups
        if roles.state:
            scan.observations["state"] = state.ordered(scan.observations["state"])
            scan.state_names, scan.state_groups = state.names, state.groups
        scan.left_out += left_out
        if any(texts := self._tasks(scan, listing, file, rows, values)):
            scan.set_instructions(texts)
        self._cameras.describe(scan, listing)
        if NOTE_COLUMN in scan.metadata or self._extension:
            self._restore(scan, listing, file, rows)
        return scan

    def read(
        self, listing: Listing, file: DataFile, rows: Rows
    ) -> tuple[FileColumns, dict[str, np.ndarray], dict[str, Track]]:
        """What an episode's columns are, with its small numbers and its declared cameras."""
        found = ((name, file.numbers(name, rows)) for name in file.small if name not in _BOOKKEEPING)
        values = {name: array for name, array in found if array is not None}
        tracks = {key: track for key in self._cameras.names if (track := self._cameras.track(key, listing, file, rows))}
        shapes = file.source, *[(name, array.shape[1:]) for name, array in values.items()]
        if shapes not in self._columns:
            self._columns[shapes] = self._describe_columns(file, rows, values, tracks)
        return self._columns[shapes], values, tracks

    def _describe_columns(
        self, file: DataFile, rows: Rows, values: dict[str, np.ndarray], tracks: dict[str, Track]
    ) -> FileColumns:
        meta, named = self._meta, self._keys._asdict()
        keys = ColumnKeys(*(tuple(chosen_columns(meta, kind, named[kind], file.columns)) for kind in named))
        stored = {}
        for key in self._cameras.names:  # one without its video is taken for a colour camera
            shape, dtype = (tracks[key].shape, tracks[key].dtype) if key in tracks else ((1, 1, 3), "uint8")
            stored[key] = Stored(shape, np.dtype(dtype), "picture")
        for name in file.columns:
            if name in keys.action or name in keys.state:
                chosen = _numbers(file, name, rows)
                stored[name] = Stored(chosen.shape[1:], chosen.dtype, "numbers")
            elif name in values and name not in stored:
                stored[name] = Stored(values[name].shape[1:], values[name].dtype)
            elif name in file.large and name not in stored and (track := file.track(name, rows)):
                if name in self._cameras.marked_as_depth and track.shape[2:] in ((), (1,)) and len(track.shape) > 1:
                    stored[name] = Stored((*track.shape[:2], 1), np.dtype(track.dtype), "picture")
                elif is_large(track.shape, is_observed=True):
                    stored[name] = Stored(track.shape, np.dtype(track.dtype))
        roles = Roles(stored, keys)
        declared = self._cameras.names
        roles.names |= {key: key for key in roles.cameras if roles.names[key] in declared.values()} | declared
        action, state = (
            vector_of(meta, kind, {name: int(np.prod(stored[name].shape)) for name in columns})
            for kind, columns in (("action", roles.action), ("state", roles.state))
        )
        grouped = [column for kind in named for column in _group_columns(meta, kind).values()]
        lost = [name for name in dict.fromkeys(grouped) if name in meta.features and name not in file.columns]
        left_out = [name for name in (*file.columns, *file.images, *lost) if name not in (*stored, *_BOOKKEEPING)]
        return FileColumns(roles, action, state, left_out)

    def _tasks(
        self, scan: Scan, listing: Listing, file: DataFile, rows: Rows, values: dict[str, np.ndarray]
    ) -> list[str]:
        """Each step's task, or the one task of all steps, from the first source that knows one."""
        texts: list[str] = []
        for name in self._task_columns:
            if name in values and not any(texts):
                indices = values[name].ravel().tolist()
                distinct = set(indices)
                texts = [self._meta.tasks.get(index, "") for index in (indices if len(distinct) > 1 else distinct)]
                scan.facts_used = max(scan.facts_used, *map(self._meta.tasks_up_to, distinct))
        for name in TASK_TEXTS:
            if name in scan.left_out:
                own = [str(text or "") for text in file.values(name, rows)]
                if not any(texts) or set(own) <= {*texts, ""}:
                    scan.left_out.remove(name)
                    texts = texts if any(texts) else own
        return texts if any(texts) else [str(task) for task in listing.tasks[:1]]

    def _restore(self, scan: Scan, listing: Listing, file: DataFile, rows: Rows) -> None:
        """Read an episode that gymreel wrote back as it was."""
        note = restore_note(scan, scan.metadata.pop(NOTE_COLUMN, None))
        if self._extension and not self._extension.keeps_columns:  # its source's own flags are only labels
            scan.terminated = is_terminated({key: scan.labels[key] for key in _OWN_FLAGS if key in scan.labels})
        if self._extension and not any(self._keys):
            restore_features(
                scan,
                self._extension,
                note,
                self._meta.tree,
                lambda key: _numbers(file, key, rows),
                lambda key: self._cameras.track(key, listing, file, rows),
            )
            if note.final_file and not scan.has_final_observation:  # that file may yet arrive
                scan.facts_used = ALL_FACTS


def instruction_columns(meta: Metadata) -> list[str]:
    """The columns whose numbers may give a step's task, best first."""
    annotations = meta.modality.get("annotation", {})
    described = [annotations[key].get("original_key", f"annotation.{key}") for key in annotations if "task" in key]
    return [*described, "task_index"]


def _group_columns(meta: Metadata, kind: str) -> dict[str, str]:
    """The column of each of GR00T's groups of the "action" or the "state"."""
    return {
        name: group.get("original_key") or _DEFAULT_COLUMNS[kind] for name, group in meta.modality.get(kind, {}).items()
    }


def chosen_columns(meta: Metadata, kind: str, named: tuple[str, ...], stored: Collection[str]) -> list[str]:
    """The user's columns, else those of GR00T's groups, else the ones with the usual names."""
    grouped = [column for column in dict.fromkeys(_group_columns(meta, kind).values()) if column in stored]
    return (action_columns if kind == "action" else state_columns)(stored, named or grouped)


def vector_of(meta: Metadata, kind: str, widths: dict[str, int]) -> Vector:
    """The vector of these columns, each with its count of values."""
    firsts = dict(zip(widths, np.cumsum([0, *widths.values()]).tolist(), strict=False))
    homes = _group_columns(meta, kind)
    if len(widths) == 1 and not meta.features.keys() & set(homes.values()):  # the default column has another name
        homes = {
            name: next(iter(widths))
            for name, group in meta.modality.get(kind, {}).items()
            if not group.get("original_key")
        }
    local = {
        name: range(widths[column])[meta.modality[kind][name].get("start") : meta.modality[kind][name].get("end")]
        for name, column in homes.items()
        if column in widths
    }
    groups = {name: [firsts[homes[name]] + place for place in places] for name, places in local.items() if places}
    per_column = {
        column: _names(
            meta.features.get(column, {}), kind, width, {n: p for n, p in local.items() if homes[n] == column}
        )
        for column, width in widths.items()
    }
    if len(widths) <= 1:
        return Vector(next(iter(per_column.values()), None), groups, None)
    plain = [name for names in per_column.values() for name in names or ()]
    names = [
        f"{column.partition(f'{kind}.')[2] or column}.{name}"
        for column, own in per_column.items()
        for name in own or range(widths[column])
    ]
    if set(widths) <= set(homes.values()) and len(set(plain)) == len(names):
        names = plain
    order = [place for places in groups.values() for place in places]
    if sorted(order) != list(range(len(names))) or list(widths) != list(dict.fromkeys(homes.values())):
        return Vector(names, groups, None)
    # The groups take up the columns exactly, so the vector follows the groups, as GR00T's own does.
    new_place = {place: position for position, place in enumerate(order)}
    groups = {name: [new_place[place] for place in places] for name, places in groups.items()}
    return Vector([names[place] for place in order], groups, order)


def _names(feature: dict[str, Any], kind: str, width: int, groups: dict[str, range]) -> list[str] | None:
    declared = listed_names(feature.get("names"))
    declared = declared if len(set(declared)) == len(declared) == width else []
    if declared and not all(re.fullmatch(r"[a-z]*_?\d+", name) for name in declared):
        return declared
    names = list(declared) or [f"{kind}_{number}" for number in range(width)]
    for name, places in groups.items():  # better than `motor_0`, `motor_1` and so on
        for number, place in enumerate(places):
            names[place] = f"{name}_{number}" if len(places) > 1 else name
    return names if declared or groups else None


def listed_names(names: Any) -> list[str]:
    """Names from a list, a nested list, `{"motors": [...]}` or `{name: index}`."""
    if isinstance(names, dict):
        is_indexed = all(isinstance(index, int) for index in names.values())
        return sorted(names, key=names.__getitem__) if is_indexed else listed_names(list(names.values()))
    if isinstance(names, list):
        return [name for item in names for name in listed_names(item)]
    return [] if names is None else [str(names)]


def _numbers(file: DataFile, name: str, rows: Rows) -> np.ndarray:
    if (values := file.numbers(name, rows)) is None:
        raise ValueError(f"the column {name} does not hold the same count of numbers in every row")
    return values
