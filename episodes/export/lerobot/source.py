"""A dataset in the terms of a LeRobot set: its features, and each episode's numbers."""

from collections import defaultdict
from itertools import groupby
from typing import Any

import numpy as np

from ....actions.layout import stored_parts
from ....support.errors import DatasetError
from ....support.json_files import plain, read_json
from ...dataset import Dataset
from ...episode import Episode
from ...formats.columns import camera_names, sensor_name
from ...formats.lerobot.extension import Additions, EpisodeNote, Role
from .drafts import EpisodeDraft
from .features import ACTION, DONE, REWARD, TRUNCATED, FeatureList
from .writer import INFO_FILE

_ON_TIME = 0.01  # of a step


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
        self.additions = Additions(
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

    def draft(self, episode: Episode) -> EpisodeDraft:
        """An episode without its frames."""
        steps, absent = len(episode), []
        columns: dict[str, Any] = {ACTION: episode.actions}
        final = episode.sensors_at(steps) if episode.has_final_observation else None
        final_numbers: dict[str, Any] = {}
        for feature in self.additions.features:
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
        return EpisodeDraft([episode.instruction_at(step) for step in range(steps)], note, columns)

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


def still_cameras(dataset: Dataset) -> set[str]:
    """The cameras that a LeRobot source stores as images and not as video."""
    features = _lerobot_info(dataset).get("features", {})
    keys = _keys_by_name(features).items()
    return {name for (role, name), key in keys if role == "camera" and features[key]["dtype"] == "image"}


def _lerobot_info(dataset: Dataset) -> dict[str, Any]:
    is_there = dataset.format == "lerobot" and (dataset.path / INFO_FILE).exists()
    return read_json(dataset.path / INFO_FILE) if is_there else {}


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
