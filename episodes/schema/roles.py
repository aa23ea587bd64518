"""The role of each stored column: action, state, sensor, label, camera, large array or text."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ...frames.pictures import picture_shape
from ...support.errors import listed, option, unknown
from ..containers.tracks import Track
from .endings import end_episode
from .scan import Scan, as_text, instruction_names, stored_rate, texts_from_codes

MAX_SENSOR_VALUES = 4096  # per step; a larger column is read only when it is asked for

_ACTION_NAMES = ("action", "actions")
_STATE_NAMES = ("state", "states", "qpos", "proprio")
_OBSERVATION_GROUPS = ("observation", "observations", "obs")
_CAMERA_GROUPS = ("images", "image", "sensor_data", "vision")
_LOOSE_SENSORS = ("qvel", "effort", "agent_pos")
_NEXT = ("next_", "next.")

FrameType = tuple[tuple[int, ...], str]  # the shape and dtype in which a track gives one step


class ColumnKeys(NamedTuple):
    """The columns that are named as the action and the state. Several are joined side by side."""

    action: tuple[str, ...] = ()
    state: tuple[str, ...] = ()


class UnclearColumnsError(ValueError):
    """Sound columns among which the action or the state cannot be told."""


class Stored(NamedTuple):
    """The shape and dtype of one step of a column.

    `kind` is given where the files declare it: an encoded image is a "picture", and a grid of codes is "numbers".
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    kind: Literal["picture", "numbers", ""] = ""


class Roles:
    """Gives each column its role, once, and then makes the scans of episodes that have these columns.

    A reader reads the columns in `numbers` and `texts`, and makes a track for each in `tracks`. Before that, it may
    change `names`, `cameras` and `arrays`.

    Args:
        is_observed: Whether a policy may see a column. Any other is a label.
        action_parts: Where the action is a dict, the key of each of its columns.
        transposes: Whether the container can read pictures whose channels come first.
        joins_tracks: Whether it can end a track with a frame of the column in `following`.
    """

    def __init__(
        self,
        columns: Mapping[str, Stored],
        keys: ColumnKeys,
        is_observed: Callable[[str], bool] | None = None,
        *,
        action_parts: Mapping[str, str] | None = None,
        transposes: bool = False,
        joins_tracks: bool = False,
    ) -> None:
        self.is_observed, self._action_parts = is_observed or is_sensor, action_parts
        keys = keys._replace(action=tuple(action_parts)) if action_parts else keys
        self.action, self.state = choose_columns(columns, keys, self.is_observed)
        self.numbers = list(dict.fromkeys([*self.action, *self.state]))
        others = {name: stored for name, stored in columns.items() if name not in self.numbers}
        self.cameras = self._find_cameras(others, transposes)
        self.arrays: dict[str, FrameType] = {}
        self.texts, self.sensors, self.labels = list[str](), list[str](), list[str]()
        for name, (shape, dtype, kind) in others.items():
            if name in self.cameras:
                continue
            if dtype.kind not in "fiub":
                self.texts.append(name)
            elif not kind and is_large(shape, self.is_observed(name)):
                self.arrays[name] = shape, dtype.name
            else:
                (self.sensors if self.is_observed(name) else self.labels).append(name)
        for name in [name for name in self.cameras if name.startswith(_NEXT)]:  # they would show a policy the future
            self.arrays[name] = self.cameras.pop(name)
        self.following = self._find_following(columns, joins_tracks)
        self.numbers += [*self.sensors, *self.labels]
        self.labels = [name for name in self.labels if name not in self.following.values()]
        self.arrays = {name: frame for name, frame in self.arrays.items() if name not in self.following.values()}
        self.names = self._name_columns()
        self._coded = instruction_names([*self.sensors, *self.labels])

    @property
    def tracks(self) -> dict[str, FrameType]:
        """The columns that are read on demand."""
        return self.cameras | self.arrays

    def scan(
        self,
        episode_id: str,
        values: Mapping[str, np.ndarray],
        tracks: Mapping[str, Track],
        texts: Mapping[str, Sequence[str]] = {},
        fields: Mapping[str, Any] = {},
        *,
        metadata: Mapping[str, Any] = {},
        rewards: np.ndarray | None = None,
        terminated: bool | None = None,
        is_last: np.ndarray | None = None,
    ) -> Scan:
        """The episode with these values, tracks and texts, each by its column's stored name.

        `fields` are the values that are stored once. The keywords are for what a format states outright.
        """
        names, parts = self.names, self._action_parts
        coded = (
            {name: found for name in self._coded if (found := texts_from_codes(values[name]))} if self._coded else {}
        )
        actions = {key: values[name] for name, key in parts.items()} if parts else joined(values, self.action)
        labels = {names[name]: values[name] for name in self.labels if name not in coded}
        observations = self._observations(values, coded)
        scan = Scan(episode_id, actions, observations, labels=labels, rewards=rewards, metadata=dict(metadata))
        if tracks:
            scan.cameras = {names[name]: tracks[name] for name in self.cameras if name in tracks}
            scan.arrays = {names[name]: tracks[name] for name in self.arrays if name in tracks}
        if self.following:
            self._add_following(scan, values)
        if fields:
            scan.add_fields(fields)
            scan.instruction = next(filter(None, (as_text(fields[name]) for name in instruction_names(fields))), "")
            scan.fps = stored_rate(fields)
        end_episode(scan, terminated, is_last)
        if texts or coded:
            scan.add_texts({**texts, **coded})
        return scan

    def _observations(self, values: Mapping[str, np.ndarray], coded: Collection[str] = ()) -> dict[str, np.ndarray]:
        observations = {"state": joined(values, self.state)} if self.state else {}
        for name in self.sensors:
            if name not in coded:
                observations[self.names[name]] = values[name]
        return observations

    def _add_following(self, scan: Scan, values: Mapping[str, np.ndarray]) -> None:
        """End each sensor with the last of its next values. They stay as a label where they differ from the rows."""
        following = {name: values[after] for name, after in self.following.items() if name in values}
        for name, after in self._observations(following).items():
            if (before := scan.observations.get(name)) is None or len(before) != len(after):
                continue
            scan.observations[name] = np.concatenate([before, after[-1:]], dtype=before.dtype, casting="same_kind")
            if not np.array_equal(before[1:], after[:-1]):
                scan.labels[f"next.{name}"] = after
                scan.assumed.append(f"each {name} follows the one before, though the label next.{name} differs")

    def _find_cameras(self, columns: Mapping[str, Stored], transposes: bool) -> dict[str, FrameType]:
        sizes = [shape[:2] for shape in map(frames_shape, columns.values()) if shape and shape[2:] == (3,)]
        cameras = {}
        for name, (shape, dtype, kind) in columns.items():
            if kind == "picture":
                cameras[name] = shape, dtype.name
            elif not kind and len(shape) > 1 and (frame := picture_shape(shape, dtype, sizes)):
                is_gray = dtype == np.uint8 and frame[2] == 1
                is_mask = is_gray and (bool(sizes) or not self.is_observed(name.removeprefix(_NEXT[0])))
                if not is_mask and (transposes or frame == shape or frame[2] == 1):
                    cameras[name] = frame, dtype.name
        return cameras

    def _find_following(self, columns: Mapping[str, Stored], joins_tracks: bool) -> dict[str, str]:
        """For each observed column the one with its next values, if all of them have one."""
        tracks, following = [*self.cameras, *filter(self.is_observed, self.arrays)], {}
        for name in (*self.state, *self.sensors, *tracks):
            after = next((prefix + name for prefix in _NEXT if prefix + name in columns), None)
            if after is None or columns[after].shape != columns[name].shape:
                return {}
            following[name] = after
        return following if joins_tracks or not tracks else {}

    def _name_columns(self) -> dict[str, str]:
        names, taken = {}, {"state"} if self.state else set()
        for column in self.sensors:
            name = sensor_name(column)
            names[column] = f"{name}_" if name in taken else name
            taken.add(name)
        names |= {column: column.replace("/", ".") for column in self.labels}
        names |= all_camera_names({column: dtype for column, (_, dtype) in self.cameras.items()})
        short = {column: sensor_name(column) for column in self.arrays}
        return names | (short if len(set(short.values())) == len(short) else {column: column for column in short})


def choose_columns(
    columns: Mapping[str, Stored], keys: ColumnKeys, is_observed: Callable[[str], bool]
) -> tuple[list[str], list[str]]:
    """The columns of the action, and those of the state."""
    numeric = [name for name, stored in columns.items() if stored.dtype.kind in "fiub" and not frames_shape(stored)]
    action = action_columns(numeric, keys.action)
    if keys.state:
        return action, state_columns(numeric, keys.state)
    observed = list(filter(is_observed, numeric))
    bare = [name for name in observed if name in _OBSERVATION_GROUPS and not is_large(columns[name].shape, True)]
    return action, state_columns(observed, ()) or bare[:1] or [name for name in observed if name == "agent_pos"]


def action_columns(columns: Collection[str], named: Sequence[str]) -> list[str]:
    """The columns that make the action: those that are named, or the one that can only be it."""
    if named:
        return _existing(columns, named, "action_key")
    exact = [name for name in columns if name.lower() in _ACTION_NAMES]
    found = ["action"] if "action" in exact else exact or [name for name in columns if _words(name)[0] in _ACTION_NAMES]
    if len(found) != 1:
        trouble = "several columns could be the action" if found else "no column is called action"
        raise UnclearColumnsError(
            f"{trouble}; name one, or a list to join, with {option('action_key')}. Columns: {listed(found or columns)}"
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


def is_sensor(name: str) -> bool:
    """Whether a column is known to be observed. Any other may give away the answer, and is a label."""
    words = _words(name)
    if "target_eef_pose" in words:  # Isaac Lab Mimic computes it from the step's action, and keeps it under `obs`
        return False
    return words[0] in _OBSERVATION_GROUPS + _STATE_NAMES or name.lower() in _LOOSE_SENSORS


def is_large(shape: tuple[int, ...], is_observed: bool) -> bool:
    """Whether a column is read only when it is asked for, and not kept in the index."""
    return math.prod(shape) > MAX_SENSOR_VALUES or (not is_observed and is_point_cloud(shape))


def is_point_cloud(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[0] >= 256 and 3 <= shape[1] < 16


def sensor_name(name: str) -> str:
    """A column's name without its format's prefix."""
    group = _words(name)[0]
    short = name[len(group) + 1 :] if group in _OBSERVATION_GROUPS else name
    return short.replace("/", ".") or name


def camera_names(columns: Collection[str]) -> dict[str, str]:
    """Each camera's name: its column's without `observation.images.` and the like, while that keeps them apart."""
    short = {}
    for column in columns:
        name = sensor_name(column)
        group, _, rest = name.partition(".")
        name = rest if rest and group.lower() in _CAMERA_GROUPS else name
        short[column] = "image" if name in _OBSERVATION_GROUPS else name.removesuffix(".rgb").removesuffix(".colors")
    return short if len(set(short.values())) == len(short) else {name: name.replace("/", ".") for name in columns}


def all_camera_names(dtypes: Mapping[str, str]) -> dict[str, str]:
    """`camera_names` for columns of these dtypes. A depth camera never changes the name of a colour camera."""
    names = camera_names([column for column, dtype in dtypes.items() if dtype == "uint8"])
    for column, name in camera_names([column for column in dtypes if column not in names]).items():
        names[column] = column.replace("/", ".") if name in names.values() else name
    return names


def joined(values: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """One column as it is, or several side by side."""
    if len(names) == 1:
        return values[names[0]]
    return np.concatenate([values[name].reshape(len(values[name]), -1) for name in names], axis=1)


def joined_names(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """A name for each value of columns with these shapes, side by side."""
    widths = {name: min(math.prod(shape), MAX_SENSOR_VALUES) for name, shape in shapes.items()}
    return [name if width == 1 else f"{name}_{number}" for name, width in widths.items() for number in range(width)]


def frames_shape(stored: Stored) -> tuple[int, ...] | None:
    """The shape of a column's 8-bit pictures, which are never an action or a state; None for any other column."""
    if stored.dtype != np.uint8 or stored.kind == "numbers":
        return None
    return stored.shape if stored.kind else picture_shape(stored.shape, stored.dtype)


def _existing(columns: Collection[str], named: Sequence[str], keyword: str) -> list[str]:
    found = []
    for key in (name.lstrip("/") for name in named):
        matches = [key] if key in columns else [name for name in columns if sensor_name(name) == sensor_name(key)]
        if len(matches) != 1:
            raise UnclearColumnsError(f"{option(keyword).rstrip('=')}: {unknown('column', key, columns)}")
        found += matches
    return found


def _words(name: str) -> list[str]:
    return name.lower().replace("/", ".").split(".")
