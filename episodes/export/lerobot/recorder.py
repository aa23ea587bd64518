"""Recording envs: their spaces as features, their steps as episodes, and a set that many processes append to."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
from filelock import FileLock
from gymnasium import Space, spaces

from ....actions.layout import ActionLayout, stored_parts
from ....frames.pictures import camera_shape
from ....support.arguments import flag
from ....support.errors import ConfigError, require
from ....support.files import PathLike
from ....support.json_files import loading, plain, read_json, write_json
from ....support.spaces import leaves, value_at
from ....support.success import SUCCESS_KEYS, success_in
from ...formats.lerobot.extension import EXTENSION_FILE, EpisodeNote, Extension, Feature, Role
from .encoding import Encoding, EpisodeBuffer, FrameEncoder
from .features import ACTION, DONE, REWARD, SMALLEST_VIDEO, TRUNCATED, FeatureList
from .writer import INFO_FILE, STATISTICS_FILE, DatasetWriter

_LOCK = ".gymreel.lock"
_OBSERVED = ("sensor", "camera", "text")
_TASK_KEYS = ("instruction", "mission", "task")
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
INFO_KEYS = ("instruction", *SUCCESS_KEYS)  # all that is read of an info


class SpaceLeaf(NamedTuple):
    """An array or a text within a space, and the keys that lead to it."""

    keys: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys))

    def pick(self, value: Any) -> Any:
        """This leaf of an observation or action, as a new array or a text."""
        value = value_at(value, self.keys)
        if not isinstance(self.space, _ARRAYS):
            return str(value)
        array, shape = np.array(value, self.space.dtype), self.space.shape or ()
        if array.shape != shape and array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"{self.name or 'a value'} has shape {array.shape}, which is not in {self.space}")
        return array.reshape(shape)


class EnvFeatures:
    """Nested names are joined with dots. A bare observation is called `state`, or `image`."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, lossless: bool) -> None:
        self._acted = list(_leaves(action_space))
        for leaf in self._acted:
            if not isinstance(leaf.space, _ARRAYS):
                raise ConfigError(f"actions must be made of arrays and numbers to be recorded, not of {leaf.space}")
        by_name = {leaf.name: leaf.space for leaf in self._acted}
        parts = stored_parts(_bare({name: np.zeros((1, *space.shape), space.dtype) for name, space in by_name.items()}))
        self._layout = ActionLayout.recorded(parts)
        features = FeatureList()
        features.add_action(parts)
        self._leaves: dict[str, SpaceLeaf] = {}
        self.task: SpaceLeaf | None = None
        for leaf in _leaves(observation_space):
            role, dtype = _role(leaf.space), leaf.space.dtype.name if isinstance(leaf.space, _ARRAYS) else "string"
            if role == "text" and self.task is None and (leaf.name or "task").lower() in _TASK_KEYS:
                self.task = leaf
            else:
                name = leaf.name or ("image" if role == "camera" else "state")
                features.add(role, name, leaf.space.shape or (), dtype, lossless=lossless)
                self._leaves[name] = leaf
        features.add_state(must_be_clear=False)
        features.add_reward("float64")
        features.add_ends()
        declared = by_name[""] if "" in by_name else spaces.Dict(sorted(by_name.items()))
        self.extension = Extension(features.finished(), parts, declared, is_growing=True)

    def observed(self, extension: Extension) -> dict[Feature, SpaceLeaf]:
        """The part of an observation that each of a set's features holds."""
        return {feature: self._leaves[feature.name] for feature in extension.features if feature.role in _OBSERVED}

    def flat_action(self, action: Any) -> np.ndarray:
        by_name = {leaf.name: leaf.pick(action) for leaf in self._acted}
        return self._layout.flatten(by_name) if self._layout.is_dict else by_name[""]


class SharedDataset:
    """A LeRobot v3.0 set that is sound at every moment. All state is in its folder, and changes under one lock."""

    def __init__(self, folder: PathLike, extension: Extension, fps: float) -> None:
        require("pyarrow", "lerobot")
        self.folder = Path(folder).expanduser().absolute()
        self.fps, self.extension = fps, extension
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._check_folder()  # before the lock's file is put there
            with self._lock():
                self._check_folder()
                if not (self.folder / EXTENSION_FILE).exists():
                    write_json(self.folder / EXTENSION_FILE, extension.to_dict())
        except OSError as error:
            raise ConfigError(f"cannot record to {self.folder}: {error.strerror}") from error

    def add(self, buffer: EpisodeBuffer) -> int:
        """Save an episode, and return its number."""
        with self._lock():
            self._check_rate()
            with DatasetWriter.resume(self.folder, self.extension, self.fps) as writer:
                writer.add(buffer)
            writer.publish(with_quantiles=False)
            return writer.episodes - 1

    def complete_statistics(self) -> None:
        """Add the quantiles, which take a pass over all rows, and so are not kept up to date by `add`."""
        with self._lock():
            if (path := self.folder / STATISTICS_FILE).exists() and "q01" not in read_json(path)["action"]:
                DatasetWriter.resume(self.folder, self.extension, self.fps).publish(with_quantiles=True)

    def _lock(self) -> FileLock:
        return FileLock(self.folder / _LOCK)

    def _check_folder(self) -> None:
        # Seen first: a recorder that begins meanwhile writes its extension before anything else.
        has_content = any(not name.startswith(".") for _, _, names in os.walk(self.folder) for name in names)
        if (path := self.folder / EXTENSION_FILE).exists():
            with loading(path):
                found = Extension.from_dict(read_json(path))
            if not found.is_growing:
                raise ConfigError(f"{self.folder} holds an exported set, which is never written to; name a new folder")
            if _spaces_of(found) != _spaces_of(self.extension):
                raise ConfigError(
                    f"{self.folder} holds episodes with other spaces, or another setting of lossless; name a new folder"
                )
            self.extension = found  # an earlier release may have chosen other keys
            self._check_rate()
        elif has_content:
            raise ConfigError(f"{self.folder} holds other files; record to a new or empty folder")

    def _check_rate(self) -> None:
        if (path := self.folder / INFO_FILE).exists() and abs((fps := read_json(path)["fps"]) / self.fps - 1) > 1e-3:
            raise ConfigError(f"{self.folder} holds episodes at {fps:g} fps, not {self.fps:g}; name a new folder")


class Recorders:
    """A recorder for each of `count` envs. The other arguments are those of `RecordEpisodes`."""

    def __init__(
        self,
        count: int,
        observation_space: Space,
        action_space: Space,
        folder: PathLike,
        task: str,
        fps: float,
        lossless: bool,
        keep_unfinished: bool,
    ) -> None:
        if not isinstance(task, str):
            raise ConfigError(f"task must be text, not {task!r}")
        self._keeps_unfinished = flag("keep_unfinished", keep_unfinished)
        self._features = EnvFeatures(observation_space, action_space, flag("lossless", lossless))
        self._target = SharedDataset(folder, self._features.extension, fps)
        self._recorders = [EpisodeRecorder(self._target, self._features, task) for _ in range(count)]
        self.folder = self._target.folder

    def __getitem__(self, row: int) -> "EpisodeRecorder":
        return self._recorders[row]

    def flat_action(self, action: Any) -> np.ndarray:
        """A copy of an action, to be taken before the env can change it."""
        return self._features.flat_action(action)

    def interrupt(self, row: int) -> None:
        """End an episode that the env has not ended."""
        if self._keeps_unfinished:
            self._recorders[row].save(terminated=False)
        self._recorders[row].drop()

    def close(self) -> None:
        for row in range(len(self._recorders)):
            self.interrupt(row)
        self._target.complete_statistics()


class EpisodeRecorder:
    """Holds the episode under way. An episode that fails to be written is dropped, and the next starts clean."""

    def __init__(self, target: SharedDataset, features: EnvFeatures, task: str) -> None:
        self.metadata: dict[str, Any] = {}  # the user's
        self._target, self._features, self._task = target, features, task
        self._observed = features.observed(target.extension)
        self._encoders: dict[Feature, FrameEncoder] = {}
        self._open = ExitStack()
        self._seen: dict[Feature, Any] | None = None  # the observation that the next action answers

    def begin(self, observation: Any, info: Mapping[str, Any], seed: int | None) -> None:
        self.drop()
        self.metadata, self._facts = {}, {} if seed is None else {"seed": seed}
        self._tasks: list[str] = []
        self._columns: dict[str, list[Any]] = {ACTION: [], REWARD: []}
        self._instruction = ""
        self._see(observation, info)

    def add(self, action: np.ndarray, observation: Any, reward: SupportsFloat, info: Mapping[str, Any]) -> None:
        """Take one step, unless no episode is under way."""
        if (seen := self._seen) is None:
            return
        try:
            for feature, value in seen.items():
                if feature.storage in ("numbers", "text"):
                    self._columns.setdefault(feature.key, []).append(value)
                else:
                    self._encoder(feature).add(value)
            self._columns[ACTION].append(action)
            self._columns[REWARD].append(np.asarray(reward, float).item())
            self._tasks.append(self._task or self._instruction)
            self._see(observation, info)
        except BaseException:
            self.drop()
            raise
        if (success := success_in(info)) is not None:
            self._facts["success"] = success

    def save(self, terminated: bool) -> None:
        """End the episode under way, if it has a step."""
        try:
            if self._seen is not None and self._tasks:
                self._target.add(self._buffer(self._seen, terminated))
        finally:
            self.drop()

    def drop(self) -> None:
        self._seen, self._encoders = None, {}
        self._open.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return EpisodeRecorder, (self._target, self._features, self._task)  # a copy records from its next reset

    def _see(self, observation: Any, info: Mapping[str, Any]) -> None:
        self._seen = {feature: leaf.pick(observation) for feature, leaf in self._observed.items()}
        instruction = self._features.task.pick(observation) if self._features.task else info.get("instruction")
        self._instruction = instruction if isinstance(instruction, str) else self._instruction

    def _encoder(self, feature: Feature) -> FrameEncoder:
        if feature not in self._encoders:
            encoder = FrameEncoder(feature, self._target.folder, Encoding(self._target.fps))
            self._encoders[feature] = self._open.enter_context(closing(encoder))
        return self._encoders[feature]

    def _buffer(self, final: dict[Feature, Any], terminated: bool) -> EpisodeBuffer:
        texts = {feature.key for feature in final if feature.storage == "text"}
        columns = {key: rows if key in texts else np.array(rows) for key, rows in self._columns.items()}
        is_last = np.arange(len(self._tasks)) == len(self._tasks) - 1
        columns |= {DONE: is_last & terminated, TRUNCATED: is_last & (not terminated)}
        numbers = {feature.key: value.tolist() for feature, value in final.items() if feature.storage == "numbers"}
        buffer = EpisodeBuffer(self._tasks, EpisodeNote(plain(self._facts | self.metadata), final=numbers), columns)
        for feature, encoder in self._encoders.items():
            encoder.finish(buffer, final[feature])
        return buffer


def _spaces_of(extension: Extension) -> tuple[Any, ...]:
    """What the envs that record to one folder must share."""
    observed = {(f.name, f.shape, f.dtype, f.storage) for f in extension.features if f.role in _OBSERVED}
    return observed, extension.action_parts, extension.action_space


def _bare(by_name: dict[str, Any]) -> Any:
    return by_name.get("", by_name)


def _leaves(space: spaces.Space) -> Iterator[SpaceLeaf]:
    """Those that hold anything."""
    for keys, leaf in leaves(space):
        if not isinstance(leaf, _ARRAYS | spaces.Text) and leaf.dtype != np.dtype(str):
            raise ConfigError(f"{leaf} cannot be recorded, since its values are not arrays of one shape or text")
        if 0 not in (leaf.shape or ()):
            yield SpaceLeaf(keys, leaf)


def _role(space: spaces.Space) -> Role:
    """Small pictures, and those with their channels first, are kept as numbers, so that they replay as they were."""
    if not isinstance(space, _ARRAYS):
        return "text"
    shape = camera_shape(space)
    return "camera" if shape and shape[:2] == space.shape[:2] and min(shape[:2]) >= SMALLEST_VIDEO else "sensor"
