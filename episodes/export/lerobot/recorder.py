"""Recording envs: their spaces as features, their steps as episodes, and a set that many processes append to."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
from filelock import FileLock
from gymnasium import spaces

from ....actions.layout import ActionLayout, stored_parts
from ....frames.pictures import camera_shape
from ....support.arguments import as_path, flag, name_list
from ....support.errors import ConfigError, listed, require
from ....support.files import PathLike
from ....support.json_files import loading, plain, read_json, write_json
from ....support.spaces import KeyPath, leaves, value_at
from ....support.success import success_in
from ...formats.lerobot.extension import EXTENSION_FILE, EpisodeNote, Extension, Feature, Role
from ..output import Scratch
from .encoding import Encoding, EpisodeBuffer, FrameEncoder, is_photographic
from .features import ACTION, DONE, REWARD, SMALLEST_VIDEO, STATE, TRUNCATED, FeatureList, declared_features
from .writer import INFO_FILE, STATISTICS_FILE, DatasetWriter, new_info

Labels = str | Iterable[str] | Mapping[str, Any]

_POLICY_ACTION, _INTERVENED = "policy_action", "intervened"
_LOCK = ".gymreel.lock"
_OBSERVED = ("sensor", "camera", "text")
_TASK_KEYS = ("instruction", "mission", "task")
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class SpaceLeaf(NamedTuple):
    """An array or a text within a space, and the keys that lead to it."""

    keys: KeyPath
    space: Any

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys))

    @property
    def role(self) -> Role:
        """Small pictures, and those with their channels first, are kept as numbers, and so replay as they were."""
        if not isinstance(self.space, _ARRAYS):
            return "text"
        shape, own = camera_shape(self.space), self.space.shape or ()
        is_camera = shape and shape[:2] == own[:2] and min(shape[:2]) >= SMALLEST_VIDEO
        return "camera" if is_camera else "sensor"

    def pick(self, value: Any) -> Any:
        """This leaf of an observation or action, as a new array or a text."""
        value = value_at(value, self.keys)
        if not isinstance(self.space, _ARRAYS):
            return str(value)
        array, shape = np.array(value, self.space.dtype), self.space.shape or ()
        if array.shape != shape and array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"{self.name or 'a value'} has shape {array.shape}, which is not in {self.space}")
        return array.reshape(shape)


class InfoLabels:
    """The entries of each step's info that are kept. The arguments are those of `RecordEpisodes`."""

    def __init__(self, labels: Labels, executed_action: str | None) -> None:
        if not isinstance(executed_action, str | None):
            raise ConfigError(f"executed_action must be a key of the info, as text, not {executed_action!r}")
        self._executed_action = executed_action
        self._defaults = (
            {name: _label(name, value) for name, value in labels.items()} if isinstance(labels, Mapping) else {}
        )
        self._asked = name_list("labels", list(labels) if isinstance(labels, Mapping) else labels)
        self.names = {*self._asked, *((_POLICY_ACTION, _INTERVENED) if executed_action else ())}

    def read(
        self, info: Mapping[str, Any], given: np.ndarray, flat: Callable[[Any], np.ndarray]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The action that ran in place of the one that was `given`, and those labels that the step has."""
        action, labels = given, dict(self._defaults)
        if self._executed_action:
            action = given if (executed := _entry(info, self._executed_action)) is None else flat(executed)
            labels |= {_POLICY_ACTION: given, _INTERVENED: np.array(not np.array_equal(action, given))}
        found = {name: _entry(info, name) for name in self._asked}
        return action, labels | {name: _label(name, value) for name, value in found.items() if value is not None}

    def examples(self, labels: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A value with each label's shape and type: its default, or else that in a new set's first step."""
        if absent := [name for name in self._asked if name not in labels]:
            raise ConfigError(
                f"labels: the first step's info has no {listed(absent)}. For an entry that only some steps have, give "
                f"the value of the others, as in labels={{{absent[0]!r}: False}}"
            )
        return {**labels, **self._defaults}


class EnvFeatures:
    """An env's spaces as features. Nested names are joined with dots, and a bare observation is `state` or `image`."""

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lossless: bool | None, labels: InfoLabels
    ) -> None:
        self._lossless, self.labels = lossless, labels
        self._acted = {leaf.name: leaf for leaf in _leaves(action_space)}
        for leaf in self._acted.values():
            if leaf.role == "text":
                raise ConfigError(f"actions must be made of arrays and numbers to be recorded, not of {leaf.space}")
        by_name = {name: leaf.space for name, leaf in self._acted.items()}
        rows = {name: np.zeros((1, *space.shape), space.dtype) for name, space in by_name.items()}
        self._action_parts = stored_parts(rows.get("", rows))
        self._action_space = by_name[""] if "" in by_name else spaces.Dict(sorted(by_name.items()))
        self._layout = ActionLayout.recorded(self._action_parts)
        self.observed: dict[str, SpaceLeaf] = {}
        self.task: SpaceLeaf | None = None
        for leaf in _leaves(observation_space):
            if leaf.role == "text" and self.task is None and (leaf.name or "task").lower() in _TASK_KEYS:
                self.task = leaf
            else:
                self.observed[leaf.name or ("image" if leaf.role == "camera" else "state")] = leaf

    def flat_action(self, action: Any) -> np.ndarray:
        by_name = {name: leaf.pick(action) for name, leaf in self._acted.items()}
        return self._layout.flatten(by_name) if self._layout.is_dict else by_name[""]

    def extension(self, first: Mapping[str, Any], labels: Mapping[str, np.ndarray]) -> Extension:
        """That of a new set with these labels. By default its `first` observation tells which cameras become video."""
        features = FeatureList()
        features.add_action(self._action_parts)
        for name, leaf in self.observed.items():
            shape, is_exact = leaf.space.shape or (), bool(self._lossless)
            if self._lossless is None and first and leaf.role == "camera" and shape[2:] == (3,):
                is_exact = not is_photographic(first[name])
            dtype = "string" if leaf.role == "text" else leaf.space.dtype.name
            features.add(leaf.role, name, shape, dtype, lossless=is_exact)
        features.add_state(must_be_clear=False)
        features.add_reward("float64")
        features.add_ends()
        for name, value in labels.items():
            features.add("label", name, value.shape, value.dtype.name)
        return Extension(features.finished(), self._action_parts, self._action_space, is_growing=True)

    def fits(self, extension: Extension) -> bool:
        """Whether these envs can add to a set. Its keys, which an earlier release may have chosen, do not matter."""

        def facts(of: Extension) -> tuple[Any, ...]:
            observed = [feature for feature in of.features if feature.role in _OBSERVED]
            videos = self._lossless is not None and {f.name for f in observed if f.storage == "video"}
            return {(f.name, f.shape, f.dtype) for f in observed}, videos, of.action_parts, of.action_space

        labels = {feature.name for feature in extension.features if feature.role == "label"}
        return labels == self.labels.names and facts(extension) == facts(self.extension({}, {}))


class SharedDataset:
    """A LeRobot v3.0 set that any number of processes add to, under one lock, and that is sound at every moment."""

    def __init__(self, folder: PathLike, env: EnvFeatures, fps: float) -> None:
        require("pyarrow", "lerobot")
        self.folder, self.fps, self._env = as_path("folder", folder).absolute(), fps, env
        self._extension: Extension | None = None  # until the set has its first step
        self._writer: DatasetWriter | None = None  # of the last save, which is valid until someone else saves
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._check_folder()  # before the lock's file is put there
            with self._locked(sweeps=True) as scratch:
                self._tidy(scratch)
        except OSError as error:
            raise ConfigError(f"cannot record to {self.folder}: {error.strerror}") from error

    def features(self, first: Mapping[str, Any], labels: Mapping[str, np.ndarray]) -> tuple[Feature, ...]:
        """The set's features. The `first` observation that any env records settles them, with that step's labels."""
        if self._extension is None:
            with self._locked() as scratch:
                self._check_folder()
                if self._extension is None:
                    extension = self._env.extension(first, self._env.labels.examples(labels))
                    write_json(scratch.stage(self.folder / EXTENSION_FILE), extension.to_dict())
                    scratch.commit()
                    self._extension = extension
        return self._extension.features

    def new_scratch(self) -> Scratch:
        with FileLock(self.folder / _LOCK):  # so that nobody takes it for abandoned before it has its own lock
            return Scratch(self.folder)

    def add(self, buffer: EpisodeBuffer) -> None:
        with self._locked() as scratch:
            writer, self._writer = self._writer, None
            if writer is None or not writer.is_current():
                writer = self._resume(scratch)
            with writer.adding(scratch):
                writer.add(buffer)
            writer.publish(scratch, with_quantiles=False)
            self._writer = writer

    def close(self) -> None:
        """Add the quantiles, which take a pass over all rows, and so are not kept up to date by `add`."""
        with self._locked(sweeps=True) as scratch:
            writer = self._tidy(scratch)
            if writer and writer.episodes and "q01" not in read_json(self.folder / STATISTICS_FILE)[ACTION]:
                writer.publish(scratch, with_quantiles=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_writer": None}

    @contextmanager
    def _locked(self, sweeps: bool = False) -> Iterator[Scratch]:
        with FileLock(self.folder / _LOCK):
            if sweeps:
                Scratch.remove_abandoned(self.folder)
            with Scratch(self.folder, take_lock=False) as scratch:
                yield scratch

    def _tidy(self, scratch: Scratch) -> DatasetWriter | None:
        """Clear up after any recorder that was killed."""
        self._check_folder()
        for draft in (*self.folder.glob("data/*/.*.parquet"), *self.folder.glob("meta/episodes/*/.*.parquet")):
            draft.unlink()  # of release 0.2, which wrote them where lerobot reads them
        return self._resume(scratch) if self._extension else None

    def _resume(self, scratch: Scratch) -> DatasetWriter:
        assert self._extension
        self._check_rate()
        info = new_info("v3.0", self.fps, declared_features(self._extension))
        writer = DatasetWriter.resume(self.folder, self._extension.features, info)
        writer.repair(scratch)
        return writer

    def _check_folder(self) -> None:
        # Seen first: a recorder that begins meanwhile writes its extension before anything else.
        has_content = any(_visible_files(self.folder))
        if (path := self.folder / EXTENSION_FILE).exists():
            with loading(path):
                found = Extension.from_dict(read_json(path))
            if not found.is_growing:
                raise ConfigError(f"{self.folder} holds an exported set, which is never written to; name a new folder")
            if not self._env.fits(found):
                raise ConfigError(
                    f"{self.folder} holds episodes with other spaces, labels or setting of lossless; name a new folder"
                )
            self._check_rate()
            self._extension = found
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
        observation_space: spaces.Space,
        action_space: spaces.Space,
        folder: PathLike,
        task: str,
        fps: float,
        lossless: bool | None,
        keep_unfinished: bool,
        labels: Labels = (),
        executed_action: str | None = None,
    ) -> None:
        if not isinstance(task, str):
            raise ConfigError(f"task must be text, not {task!r}")
        self._keeps_unfinished = flag("keep_unfinished", keep_unfinished)
        self._env = EnvFeatures(
            observation_space,
            action_space,
            None if lossless is None else flag("lossless", lossless),
            InfoLabels(labels, executed_action),
        )
        self._target = SharedDataset(folder, self._env, fps)
        self._recorders = [EpisodeRecorder(self._target, self._env, task) for _ in range(count)]
        self.folder = self._target.folder

    def __getitem__(self, row: int) -> "EpisodeRecorder":
        return self._recorders[row]

    def flat_action(self, action: Any) -> np.ndarray:
        """A copy of an action, to be taken before the env can change it."""
        return self._env.flat_action(action)

    def interrupt(self, row: int) -> None:
        """End an episode that the env has not ended."""
        if self._keeps_unfinished:
            self._recorders[row].save(terminated=False)
        self._recorders[row].drop()

    def close(self) -> None:
        for row in range(len(self._recorders)):
            self.interrupt(row)
        self._target.close()


class EpisodeRecorder:
    """Holds the episode under way. An episode that fails to be written is dropped, and the next starts clean."""

    def __init__(self, target: SharedDataset, env: EnvFeatures, task: str) -> None:
        self.metadata: dict[str, Any] = {}  # the user's
        self._target, self._env, self._task = target, env, task
        self._open = ExitStack()
        self._seen: dict[str, Any] | None = None  # the observation that the next action answers, by name

    def begin(self, observation: Any, info: Mapping[str, Any], seed: int | None) -> None:
        self.drop()
        self.metadata, self._facts = {}, {} if seed is None else {"seed": seed}
        self._tasks: list[str] = []
        self._columns: dict[str, list[Any]] = {ACTION: [], REWARD: []}
        self._seen, self._instruction = self._look(observation), self._instruction_in(observation, info) or ""

    def add(self, action: np.ndarray, observation: Any, reward: SupportsFloat, info: Mapping[str, Any]) -> None:
        """Take one step, unless no episode is under way. `observation` is None where the env gives no final one."""
        if (seen := self._seen) is None:
            return
        try:
            action, labels = self._env.labels.read(info, action, self._env.flat_action)
            if not self._tasks:
                self._start(seen, labels)
            following, reward = {} if observation is None else self._look(observation), np.asarray(reward, float).item()
            if fault := self._fault(action, reward, [following] if self._tasks else [seen, following]):
                self._cut_short(fault)
                return
            for name, add in self._stores.items():
                add(seen[name])
            for feature in self._labels:
                self._columns.setdefault(feature.key, []).append(_as_feature(feature, labels.get(feature.name)))
            self._columns[ACTION].append(action)
            self._columns[REWARD].append(reward)
            self._tasks.append(self._task or self._instruction)
            instruction = self._instruction_in(observation, info)
            self._seen, self._instruction = following, self._instruction if instruction is None else instruction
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
        self._seen = None
        self._open.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return EpisodeRecorder, (self._target, self._env, self._task)  # a copy records from its next reset

    def _look(self, observation: Any) -> dict[str, Any]:
        return {name: leaf.pick(observation) for name, leaf in self._env.observed.items()}

    def _instruction_in(self, observation: Any, info: Mapping[str, Any]) -> str | None:
        instruction = (
            self._env.task.pick(observation) if self._env.task and observation is not None else info.get("instruction")
        )
        return instruction if isinstance(instruction, str) else None

    def _start(self, first: dict[str, Any], labels: dict[str, np.ndarray]) -> None:
        """Give each part of the observation its store: a list, or an encoder for frames."""
        features = self._target.features(first, labels)
        self._labels = [feature for feature in features if feature.role == "label"]
        self._observed = [feature for feature in features if feature.role in _OBSERVED]
        state = [key for feature in features if feature.key == STATE for key in feature.parts or [STATE]]
        self._state = [f.name for f in self._observed if f.key in state and f.storage == "numbers"]
        self._stores: dict[str, Callable[[Any], None]] = {}
        self._encoders: dict[Feature, FrameEncoder] = {}
        for feature in self._observed:
            if feature.storage in ("numbers", "text"):
                self._stores[feature.name] = self._columns.setdefault(feature.key, []).append
                continue
            if not self._encoders:
                scratch = self._open.enter_context(self._target.new_scratch())
            encoder = FrameEncoder(feature, scratch.path, Encoding(self._target.fps))
            self._encoders[feature], self._stores[feature.name] = (
                self._open.enter_context(closing(encoder)),
                encoder.add,
            )

    def _fault(self, action: np.ndarray, reward: float, observations: list[dict[str, Any]]) -> str | None:
        """What would make a step useless for learning. A sensor may well be infinite, or have holes of NaN."""
        if not math.isfinite(reward):
            return f"its reward is {reward}"
        if action.dtype.kind == "f" and not np.isfinite(action).all():
            return "its action is NaN or infinite"
        broken = [name for seen in observations for name in self._state if seen and np.isnan(seen[name]).any()]
        return f"{broken[0]} is NaN" if broken else None

    def _cut_short(self, fault: str) -> None:
        step = len(self._tasks)
        self.save(terminated=False)
        warnings.warn(
            f"{self._target.folder}: an episode is recorded only up to step {step}, where {fault}", stacklevel=4
        )

    def _buffer(self, final: dict[str, Any], terminated: bool) -> EpisodeBuffer:
        texts = {feature.key for feature in self._observed if feature.storage == "text"}
        columns = {key: rows if key in texts else np.array(rows) for key, rows in self._columns.items()}
        is_last = np.arange(len(self._tasks)) == len(self._tasks) - 1
        columns |= {DONE: is_last & terminated, TRUNCATED: is_last & (not terminated)}
        numbers = {f.key: final[f.name].tolist() for f in self._observed if f.storage == "numbers"} if final else None
        buffer = EpisodeBuffer(self._tasks, EpisodeNote(plain(self._facts | self.metadata), final=numbers), columns)
        for feature, encoder in self._encoders.items():
            encoder.finish(buffer, final.get(feature.name))
        return buffer


def _entry(info: Any, name: str) -> Any:
    """An info's entry, or None. Dots lead into nested dicts."""
    if not isinstance(info, Mapping) or name in info:
        return info[name] if isinstance(info, Mapping) else None
    outer, is_nested, inner = name.partition(".")
    return _entry(info.get(outer), inner) if is_nested else None


def _label(name: str, value: Any) -> np.ndarray:
    """Whole numbers become floats, since an env that gives 0 at one step may give 0.5 at the next."""
    array = np.array(value)
    if array.dtype.kind not in "biuf" or not array.size:
        raise ConfigError(f"labels: {name} must be a flag, a number or an array of them, not {value!r:.80}")
    return array.astype(float) if array.dtype.kind in "iu" else array


def _as_feature(feature: Feature, value: np.ndarray | None) -> np.ndarray:
    """A step's label in the set's shape and type. One that is absent is False or NaN."""
    if value is None:
        return np.full(feature.shape, feature.dtype != "bool" and np.nan, feature.dtype)
    if value.size != math.prod(feature.shape) or (feature.dtype == "bool" and (value != value.astype(bool)).any()):
        raise ValueError(
            f"the label {feature.name} is {value!r:.80}, but was {feature.dtype} of shape {feature.shape} before"
        )
    return value.astype(feature.dtype).reshape(feature.shape)


def _leaves(space: spaces.Space) -> Iterator[SpaceLeaf]:
    """Those that hold anything."""
    for keys, leaf in leaves(space):
        if not isinstance(leaf, _ARRAYS | spaces.Text) and leaf.dtype != np.dtype(str):
            raise ConfigError(f"{leaf} cannot be recorded, since its values are not arrays of one shape or text")
        if 0 not in (leaf.shape or ()):
            yield SpaceLeaf(keys, leaf)


def _visible_files(folder: Path) -> Iterator[str]:
    for _, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (name for name in names if not name.startswith("."))
