"""What an episode has in common with most others: the names, shapes and types of its columns."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...actions.layout import StoredPart, stored_parts
from ..formats.reader import Scan
from ..storage.tracks import Track
from .checking import LABEL, is_finite

ColumnType = tuple[str, list[int]]  # the dtype, and the shape of one step


class Variant(NamedTuple):
    """One form that a recording's episodes take. Most recordings have only one."""

    columns: dict[str, ColumnType]  # in the order in which they are stored
    tracks: dict[str, ColumnType]
    action_parts: list[StoredPart]
    unfinite_labels: list[str]
    action_names: list[str] | None
    state_names: list[str] | None
    action_groups: dict[str, list[int]]
    state_groups: dict[str, list[int]]
    absent_cameras: list[str]
    depth_cameras: list[str]
    left_out: list[str]
    assumed: list[str]
    fps: float | None


def variant_fields(scan: Scan, columns: dict[str, np.ndarray], tracks: dict[str, Track]) -> tuple[Any, ...]:
    """A scan's variant, in a form that is quick to build and to compare."""
    actions = scan.actions
    return (
        {name: (values.dtype, values.shape[1:]) for name, values in columns.items()},
        {name: (track.dtype, track.shape) for name, track in tracks.items()},
        stored_parts(actions) if isinstance(actions, dict) else _plain_parts(actions.shape[1:], actions.dtype),
        [name for name, values in columns.items() if name.startswith(LABEL) and not is_finite(values)],
        scan.action_names,
        scan.state_names,
        scan.action_groups,
        scan.state_groups,
        list(scan.absent_cameras),
        [*scan.depth_cameras, *(name for name, track in scan.cameras.items() if track.dtype != "uint8")],
        scan.left_out,
        scan.assumed,
        scan.fps,
    )


def as_json(value: Any) -> str:
    """JSON text. NumPy's values count as the Python values that they stand for."""
    return _encoder.encode(value)


def parse_variant(text: str) -> Variant:
    return Variant(*json.loads(text))


@lru_cache(maxsize=16)
def _plain_parts(shape: tuple[int, ...], dtype: np.dtype) -> tuple[StoredPart, ...]:
    return stored_parts(np.empty((0, *shape), dtype))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


_encoder = json.JSONEncoder(default=_plain, separators=(",", ":"))
