"""`export_lerobot`: any dataset as a LeRobot set."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ....actions.layout import stored_parts
from ....actions.quantities import is_gripper_name
from ....frames.rates import checked_fps
from ....frames.resize import Size, as_size
from ....frames.video_writer import ENCODERS, VideoCut
from ....support.arguments import flag, one_of, whole_number
from ....support.errors import ConfigError, DatasetError, option, require
from ....support.executors import Executor
from ....support.files import PathLike, write_text
from ....support.json_files import plain, write_json
from ....support.process import usable_cores
from ....support.terminal import progress
from ...containers.tracks import Track
from ...containers.video import VideoTrack
from ...dataset import Dataset
from ...episode import Episode
from ...files import File
from ...formats.lerobot.extension import EXTENSION_FILE, NOTE_COLUMN, EpisodeNote, Extension, Feature, Storage
from ...formats.lerobot.listings import is_extra
from ...formats.lerobot.reader import LeRobot
from ...formats.lerobot.scans import TASK_TEXTS, instruction_columns
from ...formats.reader import Reader
from ..output import cameras_to_write, check_new_folder, new_folder
from .companions import CARD_FILE, MODALITY_FILE, OPENPI_FILE, dataset_card, modality, openpi_statistics
from .encoding import CopyRules, Encoding, EpisodeBuffer, ParallelEncoder, cuts_to_copy, holds_photographs, is_as_stored
from .features import ACTION, DONE, STATE, TRUNCATED, FeatureList, declared_features
from .source import LeRobotSource, Origin, with_episodes_renumbered
from .writer import VERSIONS, DatasetWriter, new_info, shares_videos

_ON_TIME = 0.01  # of a step


def export_lerobot(
    dataset: Dataset,
    folder: PathLike,
    version: str = "v3.0",
    *,
    cameras: Sequence[str] | None = None,
    image_size: Size | None = None,
    fps: float | None = None,
    lossless: bool | None = None,
    codec: str | None = None,
    crf: int | None = None,
    openpi_stats: str | None = None,
    openpi_horizon: int = 50,
    executor: str = "local",
) -> Path:
    """Write `dataset` as a LeRobot set with a row for each step, and return its folder.

    The set appears whole or not at all, and never replaces another. Episodes are numbered from 0, in their order.
    A LeRobot source keeps every column that was not edited. Video is copied without loss where it can be cut at
    keyframes. Other frames become video if they are like a camera's, and are otherwise kept exactly.
    An export that was interrupted goes on with the frames that it had encoded.

    Args:
        version: "v3.0", or "v2.1" for lerobot 0.3, openpi and GR00T.
        cameras: By default all, depth cameras too.
        image_size: (height, width) of every camera.
        fps: The rate to declare; by default the dataset's, else 30. No step is added or dropped.
        lossless: True stores all colour frames that cannot be copied as PNG, and False as video.
        codec: "h264" or "av1". Naming it, or `crf`, encodes all colour frames anew as video.
        crf: A lower one gives finer and larger video. By default 18 for H.264 and 30 for AV1.
        openpi_stats: Also write openpi's `norm_stats.json`, for "absolute" actions or for "delta" ones.
        openpi_horizon: The `action_horizon` of the openpi model, over whose chunks those statistics are taken.
        executor: "local", or "ray" to encode on the cluster that `ray.init` connected to. The set is the same.
    """
    require("pyarrow", "lerobot")
    executor = Executor(executor).name
    names, version = cameras_to_write(dataset, cameras), one_of("version", version, VERSIONS)
    size, rate = as_size("image_size", image_size), checked_fps(fps, dataset.fps)
    encoder = one_of("codec", "h264" if codec is None else codec, ENCODERS)
    crf = None if crf is None else whole_number("crf", crf, 1, 51 if encoder == "h264" else 63)
    lossless, encodes_all = None if lossless is None else flag("lossless", lossless), (codec, crf) != (None, None)
    if lossless and encodes_all:
        raise ConfigError(f"{option('lossless')} encodes no video, and takes no {option('codec')} or {option('crf')}")
    target = check_new_folder(folder, *dataset.paths)
    if not len(dataset):
        raise DatasetError(f"{dataset.path}: no episode is chosen, so there is nothing to export")
    export = Export(dataset, names, version, rate, is_rate_known=bool(fps or dataset.fps))
    for name in names:
        export.add_camera(name, size, lossless, encodes_all)
    extension = export.extension()
    encoded = [f for f in extension.features if f.storage == "video" and f.name not in export.copied]
    for feature in encoded if encoder == "av1" else ():
        if any(side % 2 or side < 64 for side in feature.shape[:2]):
            size = feature.shape[0], feature.shape[1]
            raise ConfigError(f"AV1 needs even sides of at least 64, but {feature.name} is {size}; use h264")
    threads = max(1, usable_cores() // max(1, len(encoded) * len(dataset)))
    documents = {}
    if openpi_stats is not None:
        is_delta = one_of("openpi_stats", openpi_stats, ("absolute", "delta")) == "delta"
        horizon = whole_number("openpi_horizon", openpi_horizon, 1, 10_000)
        documents[OPENPI_FILE] = openpi_statistics(dataset, extension.features, horizon, is_delta)
    export.write(target, extension, Encoding(rate, encoder, crf, threads), documents, executor)
    return target


class Export:
    """A dataset in the terms of a LeRobot set. It reads every episode once first, since episodes need not agree."""

    def __init__(self, dataset: Dataset, cameras: list[str], version: str, fps: float, is_rate_known: bool) -> None:
        self.copied: dict[str, list[VideoCut] | None] = {}  # as `ParallelEncoder` takes them
        self._dataset, self._version, self._fps, self._is_rate_known = dataset, version, fps, is_rate_known
        self._origins: list[Origin] = []
        self._tracks: dict[str, list[Track]] = {name: [] for name in cameras}
        for episode in dataset:
            self._origins.append(Origin.of(episode))
            for name, tracks in self._tracks.items():
                tracks.append(episode.track(name))
        self._sources: dict[Reader, LeRobotSource] = {
            reader: LeRobotSource(reader, [origin for origin in self._origins if origin.reader is reader])
            for reader in dict.fromkeys(origin.reader for origin in self._origins)
            if isinstance(reader, LeRobot)
        }
        self._source = self._sources.get(self._origins[0].reader)  # whose keys and declarations are kept
        self._keeps_columns = bool(self._source and self._source.keeps_columns)
        self._declared = dict(self._source.declared) if self._source else {}
        self._features = FeatureList(self._source.keys if self._source else {})
        self._parts: dict[str, list[Feature]] = {}  # of the action and the state, where they keep the source's columns
        self._rechosen: set[str] = set()  # those of the two that do not
        self._types: dict[str, Any] = {}  # of the columns that are kept verbatim
        self._in_metres: list[str] = []  # the keys of depth videos, which gymreel gives in millimetres
        self._survey()
        self._add_numbers()

    def add_camera(self, name: str, size: Size | None, lossless: bool | None, encodes_all: bool) -> None:
        """Choose how a camera is stored: as it is wherever that can be done, and else exactly or as video."""
        tracks, source = self._tracks.pop(name), self._source
        track, is_colour = tracks[0], name not in self._dataset.depth_cameras
        shape = (*(size or track.shape[:2]), *track.shape[2:])
        key = source.keys.get(("camera", name), "") if source else ""
        declared = self._declared.get(key, {}).get("dtype")
        is_from_lerobot = all(origin.reader in self._sources for origin in self._origins)
        rules = CopyRules(self._fps, self._version != "v2.1", shares_videos(self._version, self._fps), is_from_lerobot)
        may_copy = not (encodes_all and is_colour)
        storage: Storage | None = None  # where the camera is stored as in the source
        # Only the source's declaration says what the codes of a depth video mean.
        if may_copy and (track.dtype == "uint8" or declared) and (cuts := cuts_to_copy(tracks, shape, rules)):
            self.copied[name], storage = cuts, "video"
        elif may_copy and declared and not isinstance(track, VideoTrack):
            is_picture, lossless = declared in ("image", "video"), lossless is not False
            are_images = all(is_as_stored(each, shape) and not isinstance(each, VideoTrack) for each in tracks)
            if is_picture and lossless and are_images and is_from_lerobot and self._keeps_columns:
                self.copied[name], storage = None, "image"
            elif not is_picture and shape == track.shape:
                storage = "large numbers"
        if lossless is None:
            lossless = may_copy and not holds_photographs(tracks)
        self._features.add("camera", name, shape, track.dtype, lossless=lossless or not is_colour, storage=storage)
        if source and key:
            stored_key = source.stored_keys["camera", name]
            if storage == "video" and source.is_in_metres(stored_key):
                self._in_metres.append(key)
            if storage is None:  # of the old declaration, only the unit still holds
                details = source.meta.details(stored_key)
                unit = "mm" if "depth_min" in details else details.get("depth_unit")
                self._declared[key] = {"info": {"depth_unit": unit} if unit else {}}

    def extension(self) -> Extension:
        """That of the new set, once its cameras have been added."""
        dataset = self._dataset
        names = {(feature.role, feature.name) for feature in self._features.finished()}
        for source in self._sources.values():
            for feature in list(source.other_columns(names)):
                self._features.add_as_it_is(feature)
                self._types.setdefault(
                    feature.key, source.types[feature.key] if feature.storage == "verbatim" else None
                )
        assumed = [] if self._is_rate_known else [f"the rate is {self._fps:g} Hz, since the source has none"]
        quantities = {"action": dataset.schema.action, "state": dataset.schema.state}
        sources = {source for vector in quantities.values() for column in vector for source in column.known.values()}
        has_changes = dataset.schema.action.of_kind("move", "velocity").any()
        hides_gripper = any(
            each.known.get("gripper") == "names" and not is_gripper_name(each.name) for each in dataset.schema.action
        )
        return Extension(
            self._features.finished(),
            () if self._keeps_columns else stored_parts(dataset.action_layout.structure(dataset[0].actions[:1])),
            dataset.declared_action_space,
            dataset.action_names,
            dataset.schema.state.names,
            dataset.action_groups,
            dataset.state_groups,
            [*dataset.assumed, *assumed],
            dataset.default_split,
            quantities=quantities if dataset.robot or "profile" in sources or has_changes or hides_gripper else {},
            divisors=dataset.divisors,
        )

    def write(
        self, target: Path, extension: Extension, encoding: Encoding, documents: dict[str, Any], executor: str
    ) -> None:
        """Write the set, with these further JSON `documents` by their names."""
        features, info = extension.features, self._info(extension)
        self._tasks = {task: number for number, task in enumerate(self._list_of_tasks())}
        self._field_types = self._types_of_fields()
        with new_folder(target) as scratch:
            folder = scratch.draft
            own = {
                EXTENSION_FILE: extension.to_dict(),
                MODALITY_FILE: modality(self._dataset, features, self._kept_modality()),
            }
            for name, document in (own | documents).items():
                write_json(folder / name, document)
            write_text(
                folder / CARD_FILE, dataset_card(self._dataset, target.name, info, features, list(self._used_tasks))
            )
            for name, file in self._other_files().items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(file.read())
            writer = DatasetWriter(folder, features, info, list(self._tasks), self._field_types)
            encoder = ParallelEncoder(self._dataset, features, self.copied, encoding, scratch)
            if executor == "ray":
                encoder.encode_on_ray()
            buffers = encoder.episodes(lambda position: self._buffer(features, position))
            with writer.adding(scratch), closing(buffers):
                for buffer in progress(buffers, "Writing", "episode", len(self._dataset)):
                    buffer.statistics |= {key: buffer.statistics[key] / 1000 for key in self._in_metres}
                    writer.add(buffer)
            writer.publish(scratch, with_quantiles=True)

    def _survey(self) -> None:
        """Find each label's shape and type, the tasks that are used, and the episodes' metadata."""
        self._labels: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        self._used_tasks: dict[str, None] = {}
        self._metadata: list[dict[str, Any]] = []
        keeps_own_clock = self._has_annotations = self._is_relabelled = False
        for position, (episode, origin) in enumerate(zip(self._dataset, self._origins, strict=True)):
            for name, values in episode.labels.items():
                shape, dtype = self._labels.get(name, (values.shape[1:], values.dtype))
                if shape != values.shape[1:]:
                    raise DatasetError(
                        f"{episode.path}: the label {name} has shape {values.shape[1:]} in episode {episode.id} and "
                        f"{shape} before it, but a LeRobot set has one shape for all; export them apart"
                    )
                self._labels[name] = shape, np.promote_types(dtype, values.dtype)
            keeps_own_clock = keeps_own_clock or not self._is_on_time(episode.labels.get("timestamp"), origin)
            referred = [task for tasks in self._referred_tasks(episode, origin).values() for task in tasks.values()]
            self._used_tasks |= dict.fromkeys([*self._instructions(position), *referred])
            self._is_relabelled |= episode.is_relabelled
            self._has_annotations |= bool(referred)
            self._metadata.append(origin.renumbered(plain(episode.metadata)))
        # The writer makes these two anew. A clock that tells more than the step's number is kept under another key.
        remade = ["task_index", *([] if keeps_own_clock else ["timestamp"])] if self._sources else []
        self._labels = {name: found for name, found in self._labels.items() if name not in remade and all(found[0])}

    def _add_numbers(self) -> None:
        dataset, first, features = self._dataset, self._dataset[0], self._features
        sensors = dict(first.observations)
        if self._keeps_columns:
            self._add_parts("action", first.actions)
            if "state" in sensors:
                self._add_parts("state", sensors.pop("state"))
        else:
            features.add_action(stored_parts(dataset.action_layout.structure(first.actions[:1])))
        for name, values in sensors.items():
            features.add("sensor", name, values.shape[1:], values.dtype.name)
        if "state" not in self._parts:
            features.add_state(must_be_clear=not self._source, may_rename=not self._keeps_columns)
        for name in dataset.arrays:
            features.add("array", name, (row := first.array(name)[0]).shape, row.dtype.name)
        if first.rewards is not None:
            features.add_reward(first.rewards.dtype.name)
        has_flags = bool(self._labels.keys() & {DONE, TRUNCATED})
        if not self._keeps_columns and (has_flags or first.rewards is not None or dataset.terminated.any()):
            features.add_ends()
            self._labels = {name: found for name, found in self._labels.items() if name not in (DONE, TRUNCATED)}
        for name, (shape, dtype) in sorted(self._labels.items()):
            features.add("label", name, shape, dtype.name)

    def _add_parts(self, kind: str, values: np.ndarray) -> None:
        """The source's own columns take the action or the state, unless the user or a profile has chosen otherwise."""
        assert self._source
        parts, names = self._source.parts(kind), getattr(self._dataset.schema, kind).names
        stored = self._source.joints(kind) or [f"{kind}_{number}" for number in range(len(names))]
        renamed = {recorded: name for name, recorded in self._origins[0].names.items()}
        shown = [renamed.get(name, name) for name in stored]
        is_reordered = shown != names and sorted(shown) == sorted(names)  # as after a join with another set
        may_split = not (self._dataset.robot or is_reordered)
        if sum(math.prod(part.shape) for part in parts) != values[0].size or (len(parts) > 1 and not may_split):
            parts = [Feature(ACTION if kind == "action" else STATE, "part", kind, values.shape[1:], values.dtype.name)]
            self._declared[parts[0].key] = {}
            self._rechosen.add(kind)
        elif len(parts) == 1:
            parts = [replace(parts[0], dtype=values.dtype.name)]
        self._parts[kind] = parts
        if is_reordered:  # what the source declares by position no longer holds
            self._declared[parts[0].key] = {"names": names}
            self._rechosen.add(kind)
        elif kind not in self._rechosen and names != stored:
            for key, own in self._source.split(parts, np.array([names])).items():
                self._declared[key] = self._declared.get(key, {}) | {"names": own[0].tolist()}
        for part in parts:
            self._features.add_as_it_is(part)

    def _buffer(self, features: Sequence[Feature], position: int) -> EpisodeBuffer:
        """An episode without its frames."""
        episode, origin, metadata = self._dataset[position], self._origins[position], self._metadata[position]
        source, steps = self._sources.get(origin.reader), len(episode)
        final = episode.sensors_at(steps) if episode.has_final_observation else {}
        final_numbers = {STATE: final["state"].tolist()} if final and "state" in self._parts else {}
        note = EpisodeNote(
            metadata,
            rewordings := episode.wordings[1:],
            final=final_numbers if episode.has_final_observation else None,
            reworded=episode.instruction if rewordings else None,
            terminated=episode.terminated if self._keeps_columns else None,
        )
        buffer = EpisodeBuffer(self._instructions(position), note, columns := self._vectors(episode))
        referred = self._referred_tasks(episode, origin)
        for feature in features:
            key, name, role = feature.key, feature.name, feature.role
            if role == "sensor" and feature.storage == "numbers":
                columns[key] = episode.observations[name]
                final_numbers |= {key: final[name].tolist()} if final else {}
            elif role == "reward":
                columns[key] = episode.rewards
            elif role == "end":
                columns[key] = _end_flags(episode, key)
            elif role == "label" and name in referred:
                numbers = {old: self._tasks[task] for old, task in referred[name].items()}
                columns[key] = np.array(
                    [numbers.get(old, old) for old in episode.labels[name].ravel().tolist()], feature.dtype
                )
            elif role == "label" and name in episode.labels:
                columns[key] = episode.labels[name]
            elif role == "label":
                columns[key] = _filler(feature, steps)
                note.absent.append(key)
            elif role == "extra" and not feature.parts:
                found = source.column(feature, origin, (self._dataset.fps or self._fps) / self._fps) if source else None
                if episode.is_relabelled and key in TASK_TEXTS and found is not None:
                    found = require("pyarrow", "lerobot").chunked_array([buffer.tasks], found.type)
                columns[key] = _filler(feature, steps, self._types[key]) if found is None else found
            elif role == "camera" and name in self.copied and source:
                listed = source.statistics(source.stored_keys.get((role, name), ""), origin)
                buffer.statistics |= {} if listed is None else {key: listed}
        tasks = [*buffer.tasks, *(task for tasks in referred.values() for task in tasks.values())]
        buffer.fields = {"tasks": list(dict.fromkeys(tasks))}
        buffer.fields |= {name: metadata[name] for name in self._field_types if name in metadata}
        return buffer

    def _instructions(self, position: int) -> list[str]:
        steps = len(self._origins[position].steps)
        return self._dataset.instructions_at(np.full(steps, position), np.arange(steps))

    def _vectors(self, episode: Episode) -> dict[str, Any]:
        """The columns of the action, and of a state that keeps its source's."""
        if not (self._source and self._parts):
            return {ACTION: episode.actions}
        columns: dict[str, Any] = {}
        for kind, parts in self._parts.items():
            values = episode.actions if kind == "action" else episode.observations["state"]
            pieces = self._source.split(parts, values) if len(parts) > 1 else {parts[0].key: values}
            columns |= {part.key: pieces[part.key].astype(part.dtype, copy=False) for part in parts}
        return columns

    def _referred_tasks(self, episode: Episode, origin: Origin) -> dict[str, dict[int, str]]:
        """For each label that holds numbers of the source's tasks, the task that each number stands for."""
        if not (source := self._sources.get(origin.reader)):
            return {}
        referred = {}
        for name, values in episode.labels.items():
            key, tasks = source.stored_keys.get(("label", name)), source.meta.tasks
            if name != "task_index" and key in source.task_columns and values.dtype.kind in "iu":
                numbers = dict.fromkeys(values.ravel().tolist())
                if episode.is_relabelled and key == instruction_columns(source.meta)[0]:
                    referred[name] = dict.fromkeys(numbers, episode.instruction)
                else:
                    referred[name] = {number: tasks[number] for number in numbers if number in tasks}
        return referred

    @property
    def _is_unedited(self) -> bool:
        """Whether the set has all of its source's episodes and steps, under their old numbers."""
        is_in_order = all(origin.id == str(number) for number, origin in enumerate(self._origins))
        return self._dataset.is_whole and is_in_order and all(origin.is_whole for origin in self._origins)

    def _list_of_tasks(self) -> list[str]:
        """In the sources' order. After an edit, unused ones go, unless that would change the numbers in annotations."""
        listed = [task for source in self._sources.values() for task in source.meta.tasks.values()]
        keeps_all = self._has_annotations or (self._is_unedited and not self._is_relabelled)
        kept = [task for task in listed if keeps_all or task in self._used_tasks]
        return list(dict.fromkeys([*kept, *self._used_tasks]))

    def _types_of_fields(self) -> dict[str, Any]:
        """The metadata that lerobot gets in its list of episodes: success, and all that a LeRobot source has."""
        arrow = require("pyarrow", "lerobot")
        types: dict[str, Any] = {}
        for name in dict.fromkeys(name for metadata in self._metadata for name in metadata):
            if name == "success" or (self._keeps_columns and is_extra(name) and name != NOTE_COLUMN):
                values = [metadata.get(name) for metadata in self._metadata]
                with suppress(arrow.ArrowException, OverflowError):  # no one type holds them all; the note has them
                    kind = None if self._version == "v2.1" else arrow.array(values).type
                    types |= {} if "struct<>" in str(kind) else {name: kind}
        return types

    def _info(self, extension: Extension) -> dict[str, Any]:
        stored = self._source.meta.info if self._source else {}
        features = declared_features(extension, self._declared, None if self._fps == stored.get("fps") else self._fps)
        info = new_info(self._version, self._fps, features, stored.get("robot_type") or self._dataset.robot)
        remade = {key for version in VERSIONS for key in new_info(version, 1, {})}
        kept = {key: value for key, value in stored.items() if key not in remade}
        return info | {"splits": self._splits()} | with_episodes_renumbered(kept, self._origins)

    def _other_files(self) -> dict[str, File]:
        """Those in the sources' meta/ folders. Sources must agree on a table whose rows a column refers to."""
        files: dict[str, File] = {}
        for source in self._sources.values():
            for name, file in source.other_files(not self._is_unedited).items():
                column = f"{Path(name).stem.removesuffix('s')}_index"
                if (
                    files.setdefault(name, file) != file
                    and column in self._labels
                    and files[name].read() != file.read()
                ):
                    raise DatasetError(
                        f"{file} differs from {files[name]}, so {column} would mean two things; export them apart"
                    )
        return files

    def _kept_modality(self) -> dict[str, Any]:
        """The source's groups, where their columns hold what they did."""
        if not (self._source and self._keeps_columns):
            return {}
        kept = {name: section for name, section in self._source.meta.modality.items() if name not in self._rechosen}
        for name, entry in (kept.get("annotation") or {}).items():
            key = entry.get("original_key") or f"annotation.{name}"
            if (new := self._source.new_keys.get(key, key)) != key:
                kept["annotation"] = kept["annotation"] | {name: entry | {"original_key": new}}
        return kept

    def _splits(self) -> dict[str, str] | None:
        """The episodes of each split. LeRobot has only ranges, so splits that are mixed cannot be kept."""
        splits, start = {}, 0
        for name, episodes in groupby(episode.split for episode in self._dataset):
            if name is None or name in splits:
                return None
            splits[name] = f"{start}:{(start := start + len(list(episodes)))}"
        return splits

    def _is_on_time(self, seconds: np.ndarray | None, origin: Origin) -> bool:
        if seconds is None or seconds.size != len(origin.steps):
            return seconds is None
        return bool(np.abs(seconds.ravel() * (origin.reader.fps or self._fps) - origin.steps).max() < _ON_TIME)


def _end_flags(episode: Episode, key: str) -> np.ndarray:
    """`next.done` or `next.truncated`: the episode's own label if it has one, with the last step set as it ended."""
    own = episode.labels.get(key, np.zeros(len(episode)))
    flags = own.reshape(len(episode), -1)[:, 0].astype(bool)
    flags[-1] = (episode.terminated or flags[-1]) if key == DONE else not episode.terminated
    return flags


def _filler(feature: Feature, steps: int, arrow_type: Any = None) -> Any:
    """The rows of a column that an episode lacks."""
    if feature.storage == "verbatim":
        arrow = require("pyarrow", "lerobot")
        return arrow.chunked_array([arrow.nulls(steps, arrow_type)])
    return np.full((steps, *feature.shape), np.nan if np.dtype(feature.dtype).kind == "f" else 0, feature.dtype)
