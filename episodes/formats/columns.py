"""Telling the action and the state among a file's columns."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from ...support.errors import listed, unknown

MAX_SENSOR_VALUES = 4096  # a step; above this a column is read only when it is asked for

_ACTION_NAMES = ("action", "actions")
_STATE_NAMES = ("state", "states", "qpos", "proprio")
_OBSERVATION_GROUPS = ("observation", "observations", "obs")
_CAMERA_GROUPS = ("images", "image", "sensor_data", "vision")


class UnclearColumnsError(ValueError):
    """Sound columns among which the action or the state cannot be told."""


def action_columns(columns: Collection[str], named: Sequence[str]) -> list[str]:
    """The columns that make the action: those that the user named, or the one that can only be it."""
    if named:
        return _existing(columns, named, "action_key")
    exact = [name for name in columns if name.lower() in _ACTION_NAMES]
    found = ["action"] if "action" in exact else exact or [name for name in columns if _words(name)[0] in _ACTION_NAMES]
    if len(found) != 1:
        trouble = "several columns could be the action" if found else "no column is called action"
        raise UnclearColumnsError(
            f"{trouble}; name one, or a list to join, with action_key=. Columns: {listed(found or columns)}"
        )
    return found


def state_columns(columns: Collection[str], named: Sequence[str]) -> list[str]:
    """The columns that make the state. Where none stands out there is no state, and all stay sensors."""
    if named:
        return _existing(columns, named, "state_key")
    for usual in _STATE_NAMES:
        if found := [name for name in columns if sensor_name(name).lower() == usual]:
            return [max(found, key=len)]  # `observation.state` before a bare `state`
    parts = [name for name in columns if _words(sensor_name(name))[0] in _STATE_NAMES]
    return parts if len(parts) == 1 else []


def bare_observation(columns: Collection[str]) -> list[str]:
    """The column that is the whole observation, where that is one array."""
    return [name for name in columns if name in _OBSERVATION_GROUPS][:1]


def joined_names(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """A name for each value of columns with these row shapes, side by side."""
    widths = {name: min(math.prod(shape), MAX_SENSOR_VALUES) for name, shape in shapes.items()}
    return [name if width == 1 else f"{name}_{number}" for name, width in widths.items() for number in range(width)]


def is_sensor(name: str) -> bool:
    """Whether a column is known to be observed. Any other may give away the answer, and is a label."""
    return _words(name)[0] in _OBSERVATION_GROUPS + _STATE_NAMES or name.lower() in ("qvel", "effort")


def sensor_name(name: str) -> str:
    """A column's name without its format's prefix."""
    group = _words(name)[0]
    short = name[len(group) + 1 :] if group in _OBSERVATION_GROUPS else name
    return short.replace("/", ".") or name


def camera_names(columns: Collection[str]) -> dict[str, str]:
    """Per image column its camera's name: without `observation.images.` and the like, while that keeps them apart."""
    short = {}
    for column in columns:
        name = sensor_name(column)
        group, _, rest = name.partition(".")
        name = rest if rest and group.lower() in _CAMERA_GROUPS else name
        short[column] = "image" if name in _OBSERVATION_GROUPS else name.removesuffix(".rgb").removesuffix(".colors")
    return short if len(set(short.values())) == len(short) else {name: name.replace("/", ".") for name in columns}


def all_camera_names(dtypes: Mapping[str, str]) -> dict[str, str]:
    """`camera_names` for columns of these dtypes. A depth camera never changes the name of an RGB camera."""
    names = camera_names([column for column, dtype in dtypes.items() if dtype == "uint8"])
    for column, name in camera_names([column for column in dtypes if column not in names]).items():
        names[column] = column.replace("/", ".") if name in names.values() else name
    return names


def joined(values: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """One column as it is, or several side by side."""
    if len(names) == 1:
        return values[names[0]]
    return np.concatenate([values[name].reshape(len(values[name]), -1) for name in names], axis=1)


def sort_columns(
    values: Mapping[str, np.ndarray],
    action: Sequence[str],
    state: Sequence[str],
    is_observed: Callable[[str], bool] = is_sensor,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The sensors, `state` first, and the labels among all columns."""
    sensors = {"state": joined(values, state)} if state else {}
    labels = {}
    for name, column in values.items():
        if name in action or name in state:
            continue
        if is_observed(name):
            sensors[sensor_name(name) if sensor_name(name) not in sensors else f"{sensor_name(name)}_"] = column
        else:
            labels[name.replace("/", ".")] = column
    return sensors, labels


def _existing(columns: Collection[str], named: Sequence[str], option: str) -> list[str]:
    found = []
    for key in (name.lstrip("/") for name in named):
        matches = [key] if key in columns else [name for name in columns if sensor_name(name) == sensor_name(key)]
        if len(matches) != 1:
            raise UnclearColumnsError(f"{option}: {unknown('column', key, columns)}")
        found += matches
    return found


def _words(name: str) -> list[str]:
    return name.lower().replace("/", ".").split(".")
