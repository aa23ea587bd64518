"""One episode's rows as a scan."""

from typing import NamedTuple

import numpy as np

from ..columns import sort_columns
from ..instructions import add_step_instructions
from ..reader import ALL_FACTS, ColumnKeys, Scan
from .cameras import Cameras
from .extension import NOTE_COLUMN, Additions
from .listings import Listing
from .metadata import Metadata
from .restoring import restore_features, restore_note
from .rows import DataFile, Rows
from .vectors import Vector, chosen_columns, group_columns, vector_of

_BOOKKEEPING = ("index", "episode_index", "frame_index")
_TASK_TEXTS = ("task", "language_instruction")
_DONE, _TRUNCATED = ("next.done", "done"), ("next.truncated", "truncated")


class _Roles(NamedTuple):
    """What each column is. It is worked out once for all episodes whose columns have the same shapes."""

    action: Vector
    state: Vector
    sensors: dict[str, str]  # columns by their new names
    labels: dict[str, str]
    reward: str | None
    large: list[str]
    left_out: list[str]


class Scanner:
    """Makes the scans of one episode after another."""

    def __init__(self, meta: Metadata, keys: ColumnKeys, additions: Additions | None) -> None:
        self._meta, self._keys, self._additions, self._cameras = meta, keys, additions, Cameras(meta)
        self._roles: dict[object, _Roles] = {}
        annotations = meta.modality.get("annotation", {})
        described = [annotations[key].get("original_key", f"annotation.{key}") for key in annotations if "task" in key]
        self._task_columns = (*described, "task_index")

    def scan(self, listing: Listing, file: DataFile, rows: Rows) -> Scan:
        found = ((name, file.numbers(name, rows)) for name in file.small if name not in _BOOKKEEPING)
        values = {name: array for name, array in found if array is not None}
        shapes = file.source, *[(name, array.shape[1:]) for name, array in values.items()]
        if shapes not in self._roles:
            self._roles[shapes] = self._assign_roles(file, rows, values)
        action, state, sensors, labels, reward, large, left_out = self._roles[shapes]
        values |= {name: _numbers(file, name, rows) for name in (*action.columns, *state.columns) if name not in values}

        scan = Scan(str(listing.number), action.of(values), {"state": state.of(values)} if state.columns else {})
        scan.observations |= {name: values[column] for name, column in sensors.items()}
        scan.labels = {name: values[column] for name, column in labels.items()}
        scan.rewards = values[reward] if reward else None
        scan.action_names, scan.action_groups = action.names, action.groups
        scan.state_names, scan.state_groups = state.names, state.groups
        scan.left_out, scan.metadata = list(left_out), dict(listing.extras)
        scan.terminated = _ends(values, _DONE) and not _ends(values, _TRUNCATED)
        if scan.terminated and values.keys().isdisjoint(_TRUNCATED) and not self._additions:
            scan.assumed.append("an episode that ends with `done` terminated; the files cannot tell it from a time-out")
        add_step_instructions(scan, self._tasks(scan, listing, file, rows, values))
        self._cameras.add_to(scan, listing, file, rows, large)
        if NOTE_COLUMN in scan.metadata or self._additions:
            self._restore(scan, listing, file, rows)
        return scan

    def _assign_roles(self, file: DataFile, rows: Rows, values: dict[str, np.ndarray]) -> _Roles:
        vectors = []
        for kind, named in self._keys._asdict().items():
            columns = chosen_columns(self._meta, kind, named, file.columns)
            vectors.append(vector_of(self._meta, kind, {name: _numbers(file, name, rows)[0].size for name in columns}))
        action, state = vectors
        # Sorting stand-ins that hold their column's number tells where each column goes.
        stand_ins = {name: np.array([n]) for n, name in enumerate(file.columns) if name in (*values, *state.columns)}
        both = sort_columns(stand_ins, action.columns, state.columns)
        sensors, labels = ({name: file.columns[number.flat[0]] for name, number in found.items()} for found in both)
        sensors = {name: column for name, column in sensors.items() if column not in state.columns}
        reward = labels.pop("next.reward", None) or labels.pop("reward", None)
        used = {*values, *action.columns, *state.columns, *self._meta.cameras, *_BOOKKEEPING}
        large = [name for name in file.large if name not in used]
        grouped = [column for kind in ("action", "state") for column in group_columns(self._meta, kind).values()]
        lost = [name for name in dict.fromkeys(grouped) if name in self._meta.features and name not in file.columns]
        left_out = [name for name in (*file.columns, *file.images, *lost) if name not in used and name not in large]
        return _Roles(action, state, sensors, labels, reward, large, left_out)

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
        for name in _TASK_TEXTS:
            if name in scan.left_out:
                own = [str(text or "") for text in file.values(name, rows)]
                if not any(texts) or set(own) <= {*texts, ""}:
                    scan.left_out.remove(name)
                    texts = texts if any(texts) else own
        return texts if any(texts) else [str(task) for task in listing.tasks[:1]]

    def _restore(self, scan: Scan, listing: Listing, file: DataFile, rows: Rows) -> None:
        """Read an episode that gymreel wrote back as it was."""
        note = restore_note(scan, scan.metadata.pop(NOTE_COLUMN, None))
        if self._additions and not any(self._keys):
            restore_features(
                scan,
                self._additions,
                note,
                self._meta.tree,
                lambda key: _numbers(file, key, rows),
                lambda key: self._cameras.track(key, listing, file, rows),
            )
            if note.final_file and not scan.has_final_observation:  # that file may yet arrive
                scan.facts_used = ALL_FACTS


def _numbers(file: DataFile, name: str, rows: Rows) -> np.ndarray:
    if (values := file.numbers(name, rows)) is None:
        raise ValueError(f"the column {name} does not hold the same count of numbers in every row")
    return values


def _ends(values: dict[str, np.ndarray], names: tuple[str, ...]) -> bool:
    return any(values[name][-1].any() for name in names if name in values)
