"""Writing any dataset as a Minari dataset."""

import inspect
import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ...frames.resize import Size, as_size
from ...support.arguments import as_path, flag
from ...support.errors import ConfigError, DatasetError, require
from ...support.files import PathLike
from ...support.json_files import plain
from ...support.terminal import progress
from ..containers.tracks import Track
from ..dataset import Dataset
from ..episode import Episode, Frames
from ..windows import last_observed_step, transition_count
from .output import cameras_to_write, check_new_folder, new_folder

_BYTES_AT_ONCE = 32 << 20


def export_minari(
    dataset: Dataset,
    dataset_id: str,
    root: PathLike | None = None,
    cameras: Sequence[str] | None = None,
    image_size: Size | None = None,
    jpeg: bool = False,
) -> Path:
    """Write `dataset` where `minari.load_dataset(dataset_id)` finds it, and return its folder.

    It appears whole or not at all, and never replaces another. It has the steps of `dataset.transitions()`.

    Args:
        dataset_id: Such as "kitchen/pour-v0".
        root: The folder of Minari datasets; by default Minari's own.
        cameras: By default all, depth cameras too.
        jpeg: Store colour images as Minari's JPEG, which is smaller and lossy.
    """
    minari = require("minari", "minari")
    cameras, image_size, jpeg = (
        cameras_to_write(dataset, cameras),
        as_size("image_size", image_size),
        flag("jpeg", jpeg),
    )
    target = _target(minari, dataset, dataset_id, root)
    usable = [position for position, episode in enumerate(dataset) if transition_count(episode)]
    if not usable:
        raise DatasetError(f"{dataset.path}: no step has a next observation, so there is nothing to export")
    with new_folder(target) as scratch:
        storage = _new_storage(minari, scratch.draft / "data", dataset, cameras, image_size, jpeg)
        # Minari 0.5.3 makes JPEGs of any list or array of images, and of nothing else. Later ones take a lazy sequence.
        gather: Any = deque if not jpeg else (lambda frames: frames) if hasattr(storage, "jpeg_encoding") else list
        extras = {"fps": dataset.fps, "action_names": dataset.action_names, "state_names": dataset.schema.state.names}
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__, "gymreel": extras})
        for number, position in enumerate(progress(usable, "Converting", "episode")):
            episode = dataset[position]
            pieces = _pieces(dataset, episode, cameras, image_size, jpeg, gather)
            storage.update_episodes(minari.data_collector.EpisodeBuffer(number, **piece) for piece in pieces)
            storage.update_episode_metadata([_details(episode)], [number])
    return target


def _details(episode: Episode) -> dict[str, Any]:
    """Minari keeps these as HDF5 attributes, which hold only plain values, so the metadata is JSON text."""
    metadata = plain(episode.metadata)
    flags = {name: value for name, value in metadata.items() if isinstance(value, bool) and name != "id"}
    own = {"total_steps": transition_count(episode), "instruction": episode.instruction, "source": episode.id}
    return flags | own | {"gymreel_metadata": json.dumps(metadata)}


def _target(minari: Any, dataset: Dataset, dataset_id: str, root: PathLike | None) -> Path:
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise ConfigError(f"a Minari id looks like name-v0 or group/name-v0, not {dataset_id!r}") from None
    home = minari.storage.get_dataset_path() if root is None else as_path("root", root)
    return check_new_folder(Path(home, dataset_id), *dataset.paths)


def _new_storage(
    minari: Any, folder: Path, dataset: Dataset, cameras: list[str], image_size: Size | None, jpeg: bool
) -> Any:
    new = minari.dataset.minari_storage.MinariStorage.new
    observed = dataset.observation_space(cameras, image_size)
    if "jpeg_encoding" in inspect.signature(new).parameters:
        return new(folder, observed, dataset.action_space, jpeg_encoding=jpeg)
    # Minari 0.5.3, the last for Python 3.10, reads every image that is declared as uint8 as a JPEG.
    for camera in () if jpeg else set(cameras) - set(dataset.depth_cameras):
        observed[camera] = spaces.Box(0, 255, observed[camera].shape, np.uint16)
    return new(folder, observed, dataset.action_space)


def _pieces(
    dataset: Dataset,
    episode: Episode,
    cameras: list[str],
    size: Size | None,
    jpeg: bool,
    gather: Callable[[Frames], Any],
) -> Iterator[dict[str, Any]]:
    """An episode as the fields of buffers that Minari joins, so that its images are never all in memory."""
    steps, tracks = transition_count(episode), {camera: episode.track(camera) for camera in cameras}
    step_bytes = sum(_frame_bytes(track, size) for track in tracks.values())
    at_once = steps if jpeg else max(1, _BYTES_AT_ONCE // max(1, step_bytes))  # Minari cannot append to JPEGs
    terminated = episode.terminated and steps == len(episode)
    rewards = np.zeros(steps) if episode.rewards is None else episode.rewards
    for start in range(0, steps, at_once):
        taken = np.arange(start, min(start + at_once, steps))
        observed = np.arange(start + bool(start), taken[-1] + 2).clip(max=last_observed_step(episode)).tolist()
        sensors = [episode.sensors_at(step) for step in observed]
        observations = {name: deque(row[name] for row in sensors) for name in episode.observations}
        for camera, track in tracks.items():
            observations[camera] = (gather if track.dtype == "uint8" else deque)(Frames(track, observed, size))
        yield {
            "observations": observations,
            "actions": dataset.action_layout.structure(episode.actions[taken]),
            "rewards": rewards[taken],
            "terminations": (taken == steps - 1) & terminated,
            "truncations": (taken == steps - 1) & (not terminated),
            "infos": {name: values.take(observed, axis=0, mode="clip") for name, values in episode.labels.items()},
        }


def _frame_bytes(track: Track, size: Size | None) -> int:
    return track.frame_bytes * math.prod(size or track.shape[:2]) // math.prod(track.shape[:2])
