"""`export_lerobot`: any dataset as a LeRobot set."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ....actions.layout import stored_parts
from ....frames.rates import checked_fps
from ....frames.resize import Size, as_size
from ....frames.video_writer import ENCODERS
from ....support.arguments import flag, one_of, whole_number
from ....support.errors import ConfigError, DatasetError, option, require
from ....support.files import PathLike
from ....support.json_files import plain, write_json
from ....support.process import usable_cores
from ....support.terminal import progress
from ...dataset import Dataset
from ...episode import Episode
from ...formats.lerobot.extension import EXTENSION_FILE, EpisodeNote, Extension, Role
from ...schema.roles import camera_names, sensor_name
from ..output import cameras_to_write, check_new_folder, new_folder
from .encoding import Encoding, EpisodeBuffer, ParallelEncoder, cuts_to_copy
from .features import ACTION, DONE, REWARD, TRUNCATED, FeatureList
from .writer import INFO_FILE, DatasetWriter, EpisodeWriterV2, EpisodeWriterV3

_ON_TIME = 0.01  # of a step


EPISODE_WRITERS: dict[str, type[EpisodeWriterV2 | EpisodeWriterV3]] = {"v3.0": EpisodeWriterV3, "v2.1": EpisodeWriterV2}


def export_lerobot(
    dataset: Dataset,
    folder: PathLike,
    version: str = "v3.0",
    *,
    cameras: Sequence[str] | None = None,
    image_size: Size | None = None,
    fps: float | None = None,
    lossless: bool = False,
    codec: str | None = None,
    crf: int | None = None,
) -> Path:
    """Write `dataset` as a LeRobot set with a row for each step, and return its folder.

    The set appears whole or not at all, and never replaces another. Episodes are numbered from 0, in their order.
    Video is copied without loss where it can be cut at keyframes, and a LeRobot set's still images stay
    exact. Other colour frames are encoded.

    Args:
        version: "v3.0", or "v2.1" for lerobot 0.3 and openpi.
        cameras: By default all, depth cameras too.
        image_size: (height, width) of every camera.
        fps: The rate to declare; by default the dataset's, else 30. No step is added or dropped.
        lossless: Keep every pixel: store frames that cannot be copied as PNG.
        codec: "h264" or "av1". Naming it, or `crf`, encodes all video anew.
        crf: A lower one gives finer and larger video. By default 18 for H.264 and 30 for AV1.
    """
    require("pyarrow", "lerobot")
    episode_writer = EPISODE_WRITERS[one_of("version", version, EPISODE_WRITERS)]
    size, rate = as_size("image_size", image_size), checked_fps(fps, dataset.fps)
    encoder = one_of("codec", "h264" if codec is None else codec, ENCODERS)
    crf = None if crf is None else whole_number("crf", crf, 1, 51 if encoder == "h264" else 63)
    may_copy = codec is None and crf is None
    if flag("lossless", lossless) and not may_copy:
        raise ConfigError(
            f"{option('lossless')} keeps every pixel, so it takes no {option('codec')} or {option('crf')}"
        )
    target = check_new_folder(folder, dataset.path)
    if not len(dataset):
        raise DatasetError(f"{dataset.path}: no episode is chosen, so there is nothing to export")
    shapes = {name: dataset[0].track(name).shape for name in cameras_to_write(dataset, cameras)}
    shapes = {name: (*(size or shape[:2]), *shape[2:]) for name, shape in shapes.items()}
    cuts = {name: cuts_to_copy(dataset, name, shapes[name], episode_writer.shares_files) for name in shapes if may_copy}
    copied = {name: found for name, found in cuts.items() if found}
    exact = set(shapes) - set(copied) if lossless else _still_cameras(dataset) if may_copy else set()
    source = ExportSource(dataset, shapes, exact, rate, bool(fps or dataset.fps))
    encoded = [f for f in source.extension.features if f.storage == "video" and f.name not in copied]
    for feature in encoded:
        if encoder == "av1" and any(side % 2 or side < 64 for side in feature.shape[:2]):
            raise ConfigError(
                f"AV1 needs even sides of at least 64, but {feature.name} is {feature.shape[:2]}; use h264"
            )
    encoding = Encoding(rate, encoder, crf, threads=max(1, usable_cores() // max(1, len(encoded) * len(dataset))))
    with new_folder(target) as draft:
        write_json(draft / EXTENSION_FILE, source.extension.to_dict())
        writer = DatasetWriter(draft, source.extension, rate, episode_writer(draft))
        with (
            writer,
            closing(
                ParallelEncoder(source.extension.features, copied, encoding, draft).episodes(dataset, source.numbers_of)
            ) as episodes,
        ):
            for episode in progress(episodes, "Writing", "episode", len(dataset)):
                writer.add(episode)
        writer.publish(True, source.robot, source.splits())
    return target


class ExportSource:
    """Reads every episode's labels once, since episodes need not agree on those.

    Args:
        cameras: The shape in which to write each.
        exact: The cameras that must not become video.
    """

    def __init__(
        self, dataset: Dataset, cameras: dict[str, tuple[int, ...]], exact: set[str], fps: float, is_fps_known: bool
    ) -> None:
        self._dataset, self._fps = dataset, fps
        info = _lerobot_info(dataset)
        self.robot: str | None = info.get("robot_type") or dataset.robot
        first, labels = dataset[0], self._labels()
        features = FeatureList(_keys_by_name(info.get("features", {})))
        features.add_action(parts := stored_parts(dataset.action_layout.structure(first.actions[:1])))
        for name, values in first.observations.items():
            features.add("sensor", name, values.shape[1:], values.dtype.name)
        features.add_state(must_be_clear=dataset.format != "lerobot")
        for name, shape in cameras.items():
            features.add("camera", name, shape, first.track(name).dtype, lossless=name in exact)
        for name in dataset.arrays:
            features.add("array", name, (row := first.array(name)[0]).shape, row.dtype.name)
        if first.rewards is not None:
            features.add_reward(first.rewards.dtype.name)
        if labels.keys() & {DONE, TRUNCATED} or first.rewards is not None or dataset.terminated.any():
            features.add_ends()
        for name in sorted(labels.keys() - {DONE, TRUNCATED}):
            shape, dtype, has_gaps = labels[name]
            features.add("label", name, shape, dtype, has_gaps=has_gaps)
        assumed = [*dataset.assumed, *([] if is_fps_known else [f"the rate is {fps:g} Hz, since the source has none"])]
        self.extension = Extension(
            features.finished(),
            parts,
            dataset.declared_action_space,
            dataset.action_names,
            dataset.state_names,
            dataset.action_groups,
            dataset.state_groups,
            assumed,
            dataset.default_split,
        )

    def splits(self) -> dict[str, range] | None:
        """The episodes of each split. LeRobot has only ranges, so splits that are mixed cannot be kept."""
        splits, start = {}, 0
        for name, episodes in groupby(episode.split for episode in self._dataset):
            if name is None or name in splits:
                return None
            splits[name] = range(start, start := start + len(list(episodes)))
        return splits

    def numbers_of(self, episode: Episode) -> EpisodeBuffer:
        """An episode without its frames."""
        steps, absent = len(episode), []
        columns: dict[str, Any] = {ACTION: episode.actions}
        final = episode.sensors_at(steps) if episode.has_final_observation else None
        final_numbers: dict[str, Any] = {}
        for feature in self.extension.features:
            if feature.role == "sensor" and feature.storage == "numbers":
                columns[feature.key] = episode.observations[feature.name]
                final_numbers |= {feature.key: final[feature.name].tolist()} if final else {}
            elif feature.role == "reward":
                columns[REWARD] = episode.rewards
            elif feature.role == "end":
                columns[feature.key] = _end_flags(episode, feature.key)
            elif feature.role == "label" and feature.name in episode.labels:
                columns[feature.key] = episode.labels[feature.name]
            elif feature.role == "label":
                filler = np.nan if np.dtype(feature.dtype).kind == "f" else 0
                columns[feature.key] = np.full((steps, *feature.shape), filler, feature.dtype)
                absent.append(feature.key)
        note = EpisodeNote(
            plain(episode.metadata), episode.wordings[1:], absent, None if final is None else final_numbers
        )
        return EpisodeBuffer([episode.instruction_at(step) for step in range(steps)], note, columns)

    def _labels(self) -> dict[str, tuple[tuple[int, ...], str, bool]]:
        """Each label's shape and dtype, and whether it has gaps."""
        shapes: dict[str, tuple[int, ...]] = {}
        dtypes: dict[str, np.dtype] = {}
        whole: dict[str, int] = defaultdict(int)
        keeps_own_clock = False
        for episode in self._dataset:
            for name, values in episode.labels.items():
                if shapes.setdefault(name, values.shape[1:]) != values.shape[1:]:
                    raise DatasetError(
                        f"{episode.path}: the label {name} has shape {values.shape[1:]} in episode {episode.id} and "
                        f"{shapes[name]} before it, but a LeRobot set has one shape for all; export them apart"
                    )
                dtypes[name] = np.promote_types(dtypes.get(name, values.dtype), values.dtype)
                whole[name] += bool(np.isfinite(values).all())
            keeps_own_clock = keeps_own_clock or not self._is_on_time(episode.labels.get("timestamp"))
        # The writer makes these two anew. A clock that tells more than the step's number is kept under another key.
        remade = (
            ["task_index", *([] if keeps_own_clock else ["timestamp"])] if self._dataset.format == "lerobot" else []
        )
        return {
            name: (shape, dtypes[name].name, whole[name] < len(self._dataset))
            for name, shape in shapes.items()
            if name not in remade and all(shape)
        }

    def _is_on_time(self, seconds: np.ndarray | None) -> bool:
        if seconds is None:
            return True
        steps = (seconds.ravel() - seconds.flat[0]) * self._fps
        return bool(np.abs(steps - np.arange(seconds.size)).max() < _ON_TIME)


def _still_cameras(dataset: Dataset) -> set[str]:
    """The cameras that a LeRobot source stores as images and not as video."""
    features = _lerobot_info(dataset).get("features", {})
    keys = _keys_by_name(features).items()
    return {name for (role, name), key in keys if role == "camera" and features[key]["dtype"] == "image"}


def _lerobot_info(dataset: Dataset) -> dict[str, Any]:
    tree = dataset._recording.index.reader.tree
    return tree.file(tree.spelled(INFO_FILE)).read_json() if dataset.format == "lerobot" else {}


def _end_flags(episode: Episode, key: str) -> np.ndarray:
    """`next.done` or `next.truncated`: the episode's own label if it has one, with the last step set as it ended."""
    own = episode.labels.get(key, np.zeros(len(episode)))
    flags = own.reshape(len(episode), -1)[:, 0].astype(bool)
    flags[-1] = (episode.terminated or flags[-1]) if key == DONE else not episode.terminated
    return flags


def _keys_by_name(features: dict[str, Any]) -> dict[tuple[Role, str], str]:
    """A LeRobot source's keys, which policies trained on it expect."""
    pictures = [key for key, feature in features.items() if feature.get("dtype") in ("video", "image")]
    keys: dict[tuple[Role, str], str] = {("camera", name): key for key, name in camera_names(pictures).items()}
    return keys | {("array", sensor_name(key)): key for key in features}
