"""One RLDS episode: its features sorted by what they hold, and the meaning of its last steps."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..containers.tfds import Leaf, episode_value, step_track, step_values
from ..containers.tfrecord import Record
from ..files import File
from .columns import action_columns, all_camera_names, is_sensor, joined, sensor_name, sort_columns, state_columns
from .ends import add_success
from .fields import add_fields
from .instructions import (
    add_instruction_columns,
    field_instruction,
    pop_coded_instructions,
)
from .kinds import frame_shape, is_large
from .reader import ColumnKeys, Scan

_FLAGS = ("is_first", "is_last", "is_terminal")


class RldsEpisodes:
    """Scans the records of a set with these features. `swapped` names the cameras that are stored as BGR."""

    def __init__(self, steps: dict[str, Leaf], fields: dict[str, Leaf], keys: ColumnKeys, swapped: list[str]) -> None:
        self._steps, self._fields, self._swapped = steps, fields, swapped
        sizes = [leaf.shape[:2] for leaf in steps.values() if _is_rgb(leaf)]
        numeric = [key for key, leaf in steps.items() if leaf.is_numeric and not _is_rgb(leaf)]
        self._action_group = _action_group(numeric, keys.action)
        self._action = list(self._action_group) or action_columns(numeric, keys.action)
        self._state = state_columns(numeric, keys.state)
        others = {key: leaf for key, leaf in steps.items() if leaf.is_numeric and key not in self._action + self._state}
        self._shapes = {key: shape for key, leaf in others.items() if (shape := _camera_shape(leaf, sizes))}
        self._cameras = all_camera_names({key: steps[key].dtype for key in self._shapes})
        fixed = {key: leaf for key, leaf in others.items() if key not in self._cameras and -1 not in leaf.shape}
        small = [key for key, leaf in fixed.items() if not is_large(leaf.shape, is_sensor(key))]
        self._shapes |= {key: leaf.shape for key, leaf in fixed.items() if key not in small and not leaf.is_sequence}
        self._numbers = list(dict.fromkeys([*self._action, *self._state, *small]))
        self._texts = [key for key, leaf in steps.items() if leaf.kind == "text" and not leaf.shape]
        self._left_out = [key for key in steps if key not in (*self._numbers, *self._shapes, *self._texts)]

    def scan(self, file: File, episode_id: str, record: Record) -> Scan:
        from ..containers import tf_example  # imports protobuf, which an indexed recording never needs

        stored, locator = tf_example.features(record), tf_example.Locator(record)
        features = {key.removeprefix("steps/"): feature for key, feature in stored.items() if key.startswith("steps/")}
        values = {key: step_values(self._steps[key], key, features) for key in self._numbers}
        texts = {key: [text.decode(errors="replace") for text in features[key].bytes_list.value] for key in self._texts}
        texts |= pop_coded_instructions(values, self._action + self._state)
        sensors, labels = sort_columns(values, self._action, self._state)
        parts = {name: values[key] for key, name in self._action_group.items()}
        scan = Scan(episode_id, parts or joined(values, self._action), sensors, labels=labels)
        tracks = {
            key: step_track(file, self._steps[key], self._shapes[key], feature, locator)
            for key, feature in features.items()
            if key in self._shapes
        }
        for key, name in self._cameras.items():
            scan.cameras[name] = replace(tracks[key], swapped=name in self._swapped)
        scan.arrays = {sensor_name(key): tracks[key] for key in self._shapes if key not in self._cameras}
        scan.left_out = list(self._left_out)
        _end_episode(scan, [values[key] for key in self._action])
        fields = {key: episode_value(leaf, key, stored) for key, leaf in self._fields.items()}
        _add_episode_fields(scan, fields)
        return add_instruction_columns(scan, texts)


def _end_episode(scan: Scan, action: list[np.ndarray]) -> None:
    """Cut off the steps that hold only the final observation: those marked `is_last`, with filler for the rest."""
    rows = steps = len(action[0])
    _, is_last, is_terminal = (scan.labels.pop(flag, np.zeros(rows)).reshape(rows) != 0 for flag in _FLAGS)
    rewards = scan.labels.pop("reward") if np.size(scan.labels.get("reward", ())) == rows else None
    earned = np.zeros(rows) if rewards is None else np.where(is_last & np.isnan(rewards.flat), 0, rewards.flat)
    while steps and is_last[steps - 1]:
        values = np.concatenate([part[steps - 1].ravel() for part in action])
        if not np.isnan(values).all() and (np.nan_to_num(values).any() or earned[steps - 1]):
            break
        steps -= 1
    if steps and earned[steps:].any():
        earned[steps - 1] += earned[steps:].sum()
        scan.assumed.append("a reward beside a last action of NaN belongs to the step before")
    if steps + 1 < rows:
        scan.assumed.append("where several last steps are filler, the first of them is the final observation")
    last = max(steps - 1, 0)  # the step that ends the episode; its flag may stand on the row after it
    scan.terminated, scan.has_final_observation = bool(is_terminal[last:].any()), steps < rows
    scan.rewards = None if rewards is None else earned[:steps].astype(rewards.dtype)
    scan.labels |= {"is_terminal": is_terminal} if is_terminal[:last].any() else {}
    add_success(scan)
    scan.labels = {name: column[:steps] for name, column in scan.labels.items()}
    if isinstance(scan.actions, dict):
        scan.actions = {name: part[:steps] for name, part in scan.actions.items()}
    else:
        scan.actions = scan.actions[:steps]
    if steps + 1 < rows:
        scan.observations = {name: column[: steps + 1] for name, column in scan.observations.items()}
        for tracks in (scan.cameras, scan.arrays):
            tracks |= {name: replace(track, places=track.places[: steps + 1]) for name, track in tracks.items()}


def _add_episode_fields(scan: Scan, fields: dict[str, Any]) -> None:
    short = {key: key.removeprefix("episode_metadata/") for key in fields}
    add_fields(scan, {key if name != key and name in fields else name: fields[key] for key, name in short.items()})
    scan.instruction = field_instruction(fields)
    if scan.metadata.get("invalid") is True:
        scan.assumed.append("episodes whose metadata says invalid are wanted; ds.without drops them")


def _is_rgb(leaf: Leaf) -> bool:
    if leaf.dtype != "uint8" or leaf.shape[2:] != (3,) or leaf.is_sequence:
        return False
    is_tensor_of_numbers = leaf.kind == "tensor" and leaf.encoding == "none" and not is_large(leaf.shape, True)
    return leaf.kind == "image" or (-1 not in leaf.shape and not is_tensor_of_numbers)


def _camera_shape(leaf: Leaf, camera_sizes: list[tuple[int, ...]]) -> tuple[int, ...] | None:
    if leaf.dtype == "uint8" or leaf.is_sequence:
        return leaf.shape if _is_rgb(leaf) else None
    shape = (*leaf.shape, 1)[:3]
    is_picture = leaf.kind == "image" or frame_shape(leaf.shape, leaf.dtype, camera_sizes) == shape
    return shape if is_picture else None


def _action_group(columns: list[str], named: tuple[str, ...]) -> dict[str, str]:
    """Where the action is a dict of columns, each column's key in that dict."""
    group = f"{named[0].strip('/') if named else 'action'}/"
    members = [key for key in columns if key.startswith(group)] if len(named) <= 1 else []
    return {key: key.removeprefix(group).replace("/", ".") for key in members}
