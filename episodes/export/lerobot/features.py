"""Which LeRobot feature holds what, and how `meta/info.json` declares it."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ....actions.layout import ActionLayout, StoredPart
from ....support.errors import ConfigError, listed, option
from ...formats.lerobot.extension import Extension, Feature, Role, Storage
from ...schema.roles import MAX_SENSOR_VALUES, is_sensor

ACTION, STATE = "action", "observation.state"
REWARD, DONE, TRUNCATED = "next.reward", "next.done", "next.truncated"
INDEX_COLUMNS = {"timestamp": "float32"} | dict.fromkeys(
    ("frame_index", "episode_index", "index", "task_index"), "int64"
)
SMALLEST_VIDEO = 32  # a side; video codecs ruin smaller pictures

_MOST_AXES = 5
# Names to which lerobot gives a meaning of its own.
_RESERVED = {*INDEX_COLUMNS, ACTION, REWARD, DONE, TRUNCATED, "task", "language_persistent", "language_events"}
# Words in the names of sensors that measure the robot itself, and of those that measure what is around it.
_OF_THE_ROBOT = re.compile(r"agent|robot|proprio|state|joint|qpos|qvel|gripper|eef|tcp|(^|[._])ee([._]|$)|effector")
_OF_THE_SCENE = re.compile(r"object|obj[._]|env|goal|target|(^|[._])to[._]")


class FeatureList:
    """Gives each thing that is added a key of its own. `known_keys` has those of a LeRobot source, by role and name."""

    def __init__(self, known_keys: Mapping[tuple[Role, str], str] | None = None) -> None:
        self._known_keys = known_keys or {}
        self._features: dict[str, Feature] = {}

    def add_action(self, parts: tuple[StoredPart, ...]) -> None:
        layout = ActionLayout.recorded(parts)
        dtype = layout.dtype if layout.is_dict else layout.parts[0].space.dtype
        self._features[ACTION] = Feature(ACTION, "action", ACTION, (layout.width,), dtype.name)

    def add_reward(self, dtype: str) -> None:
        self._features[REWARD] = Feature(REWARD, "reward", "reward", (), dtype)

    def add_ends(self) -> None:
        self._features |= {key: Feature(key, "end", key, (), "bool") for key in (DONE, TRUNCATED)}

    def add(
        self,
        role: Role,
        name: str,
        shape: tuple[int, ...],
        dtype: str,
        *,
        lossless: bool = False,
        has_gaps: bool = False,
    ) -> None:
        storage = _storage(role, shape, dtype, lossless)
        key = self._known_keys.get((role, name)) or _usual_key(role, name, storage)
        key = re.sub(r"[^\w.-]", "_", key.replace("/", "."))  # a camera's key is a folder's name
        if storage not in ("video", "image"):
            key = key.replace("image", "img")  # lerobot takes any key with that word for a camera's
        while key in _RESERVED or key.lower() in map(str.lower, self._features):
            key += "_"
        self._features[key] = Feature(key, role, name, tuple(map(int, shape)), dtype, storage, has_gaps)

    def add_state(self, must_be_clear: bool) -> None:
        """Give the set the `observation.state` that lerobot's policies need, once all sensors have been added.

        A lone vector takes that key. Of several, those that measure the robot are joined. Where the names do not
        tell which these are, all measurements are joined, unless the state `must_be_clear`.
        """
        vectors = [
            feature
            for feature in self._features.values()
            if (feature.role, feature.storage) == ("sensor", "numbers") and len(feature.shape) <= 1
            if feature.name != "environment_state"  # lerobot gives it to policies as it is
        ]
        if STATE in self._features or not vectors:
            return
        own = [f for f in vectors if _OF_THE_ROBOT.search(f.name.lower()) and not _OF_THE_SCENE.search(f.name.lower())]
        own = [f for f in own if f.name == "agent_pos"] or own  # which lerobot's evaluation gives as the state
        measured = [f for f in vectors if np.dtype(f.dtype).kind == "f"]  # whole numbers are commands and codes
        if must_be_clear and len(measured) > 1 and not own:
            raise ConfigError(
                f"lerobot's policies need a state, and the recording has none. Name one of its sensors, or several "
                f"to join, with {option('state_key')} when you open it: {listed(f.name for f in vectors)}"
            )
        chosen = own or measured or vectors
        if len(chosen) == 1:
            self._features[STATE] = replace(self._features.pop(chosen[0].key), key=STATE)
        else:
            width, parts = sum(math.prod(f.shape) for f in chosen), tuple(f.key for f in chosen)
            dtype = np.result_type(np.float32, *(f.dtype for f in chosen)).name
            self._features[STATE] = Feature(STATE, "joined", "state", (width,), dtype, parts=parts)

    def finished(self) -> tuple[Feature, ...]:
        return tuple(self._features.values())


def stored_shape(feature: Feature) -> tuple[int, ...]:
    """The shape of a step in the files. Gray pictures are stored as RGB, which is all that lerobot's policies take."""
    if feature.is_picture:
        return (*feature.shape[:2], 3 if feature.dtype == "uint8" else 1)
    return feature.shape if 0 < len(feature.shape) <= _MOST_AXES else (math.prod(feature.shape),)


def declared_features(extension: Extension, video_info: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """The `features` of `meta/info.json`."""
    names = {("action", ACTION): extension.action_names, ("sensor", "state"): extension.state_names}
    declared: dict[str, Any] = {}
    for feature in extension.features:
        shape = list(stored_shape(feature))
        entry: dict[str, Any]
        if feature.is_picture:
            info = video_info.get(feature.key, {}) | {"is_depth_map": feature.dtype != "uint8"}
            entry = {"dtype": feature.storage, "shape": shape, "names": ["height", "width", "channels"], "info": info}
        else:
            joints = names.get((feature.role, feature.name)) if len(shape) == 1 else None
            entry = {"dtype": feature.dtype, "shape": shape, "names": joints or None}
        declared[feature.key] = entry
    return declared | {key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in INDEX_COLUMNS.items()}


def _storage(role: Role, shape: tuple[int, ...], dtype: str, lossless: bool) -> Storage:
    if role == "text":
        return "text"
    if role == "camera" and dtype == "uint8" and shape[2:] == (3,):
        return "image" if lossless or min(shape[:2]) < SMALLEST_VIDEO else "video"
    if role == "camera" and dtype in ("uint8", "uint16", "float32") and shape[2:] in ((), (1,)):
        return "image"
    is_large = role in ("camera", "array") or (role == "sensor" and math.prod(shape) > MAX_SENSOR_VALUES)
    return "large numbers" if is_large else "numbers"


def _usual_key(role: Role, name: str, storage: Storage) -> str:
    if storage in ("video", "image"):
        return f"observation.images.{name}"
    if role != "label":
        return f"{'text' if role == 'text' else 'observation'}.{name}"
    # lerobot gives a policy every feature that starts with `observation`, and asks it for each `action`.
    is_misleading = name in _RESERVED or is_sensor(name) or name.lower().startswith(("observation", "action"))
    return f"label.{name}" if is_misleading else name
