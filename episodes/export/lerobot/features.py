"""Which LeRobot feature holds what, and how `meta/info.json` declares it."""

import math
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from ....actions.layout import ActionLayout, StoredPart
from ....support.errors import ConfigError, listed, option
from ...formats.lerobot.extension import Extension, Feature, Role, Storage
from ...schema.roles import MAX_SENSOR_VALUES, is_sensor

ACTION, STATE = "action", "observation.state"
REWARD, DONE, TRUNCATED = "next.reward", "next.done", "next.truncated"
INDEX_FEATURES = (
    Feature("timestamp", "label", "timestamp", (), "float32"),
    *(Feature(key, "label", key, (), "int64") for key in ("frame_index", "episode_index", "index", "task_index")),
)
SMALLEST_VIDEO = 32  # a side; video codecs ruin smaller pictures

_MOST_AXES = 5
# Names to which lerobot gives a meaning of its own.
_INDEX_KEYS = [feature.key for feature in INDEX_FEATURES]
_RESERVED = {*_INDEX_KEYS, ACTION, REWARD, DONE, TRUNCATED, "task", "language_persistent", "language_events"}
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
        key = self._known_keys.get(("reward", "reward"), REWARD)
        self._features[key] = Feature(key, "reward", "reward", (), dtype)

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
        storage: Storage | None = None,
    ) -> None:
        storage = storage or _storage(role, shape, dtype, lossless)
        key = self._known_keys.get((role, name), ACTION)
        if key in _INDEX_KEYS or key == ACTION or key in self._features:
            key = _usual_key(role, name, storage)
            key = key if storage in ("video", "image") else key.replace("image", "img")  # lerobot would see a camera
            key = _as_folder_name(key)
            while key in _RESERVED or key.lower() in map(str.lower, self._features):
                key += "_"
        elif storage == "video":
            key = _as_folder_name(key)
        self._features[key] = Feature(key, role, name, tuple(map(int, shape)), dtype, storage)

    def add_as_it_is(self, feature: Feature) -> None:
        """Add a column of a LeRobot source, unless something else has its key."""
        self._features.setdefault(feature.key, feature)

    def add_state(self, must_be_clear: bool, may_rename: bool = True) -> None:
        """Give the set the `observation.state` that lerobot's policies need, once all sensors have been added.

        A lone vector takes that key if it `may_rename`. Of several, those that measure the robot are joined. Where the
        names do not tell which these are, all measurements are joined, unless the state `must_be_clear`.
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
        if len(chosen) == 1 and may_rename:
            self._features[STATE] = replace(self._features.pop(chosen[0].key), key=STATE)
        else:
            width, parts = sum(math.prod(f.shape) for f in chosen), tuple(f.key for f in chosen)
            dtype = np.result_type(np.float32, *(f.dtype for f in chosen)).name
            self._features[STATE] = Feature(STATE, "extra", "state", (width,), dtype, parts=parts)

    def finished(self) -> tuple[Feature, ...]:
        return tuple(self._features.values())


def stored_shape(feature: Feature) -> tuple[int, ...]:
    """The shape of a step in the files. Gray pictures are stored as RGB, which is all that lerobot's policies take."""
    if feature.is_picture:
        return (*feature.shape[:2], 3 if feature.dtype == "uint8" else 1)
    return feature.shape if 0 < len(feature.shape) <= _MOST_AXES else (math.prod(feature.shape),)


def declared_features(extension: Extension, kept: Mapping[str, Any] = {}, fps: float | None = None) -> dict[str, Any]:
    """The `features` of `meta/info.json`. What a source declares, `kept`, stays in its order wherever it is true."""
    declared = {}
    for feature in (*extension.features, *INDEX_FEATURES):
        shape, old = list(stored_shape(feature)), deepcopy(kept.get(feature.key, {}))
        entry: dict[str, Any]
        if feature.is_picture:
            info = (old.get("info") or {}) | {"is_depth_map": feature.dtype != "uint8"}
            entry = {"dtype": feature.storage, "shape": shape, "names": ["height", "width", "channels"], "info": info}
            entry = old | {"dtype": feature.storage} if "shape" in old else entry
            entry.setdefault("names", ["height", "width", "channels"])
        else:
            is_vector = len(shape) == 1 and feature.key in (ACTION, STATE) and not feature.parts
            names = (extension.action_names if feature.key == ACTION else extension.state_names) if is_vector else None
            entry = {"dtype": feature.dtype, "shape": shape, "names": names or None}
            if names and not extension.keeps_columns:  # gymreel declared them, and they may have been renamed since
                old["names"] = names
            entry = old | {name: value for name, value in entry.items() if not _is_true(old, name, feature)}
        for holder in (entry, entry.get("info") or {}, entry.get("video_info") or {}):
            holder |= {name: fps for name in ("fps", "video.fps") if fps and name in holder}
        declared[feature.key] = entry
    return {key: declared[key] for key in (*kept, *declared) if key in declared}


def _is_true(declared: Mapping[str, Any], name: str, feature: Feature) -> bool:
    """Whether what a source declares under this name holds for a feature that is no picture."""
    if name not in declared or feature.storage == "verbatim":
        return name in declared
    shape, size = declared.get("shape"), math.prod(feature.shape)
    has_size = isinstance(shape, list) and 0 < len(shape) <= _MOST_AXES and all(type(n) is int for n in shape)
    if name != "dtype":
        return has_size and math.prod(shape) == size  # type: ignore[arg-type]
    floats = () if feature in INDEX_FEATURES else ("float32", "float64")  # many sets declare one and store the other
    return declared[name] == feature.dtype or (declared[name] in floats and feature.dtype in floats)


def _as_folder_name(key: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", key.replace("/", "."))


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
