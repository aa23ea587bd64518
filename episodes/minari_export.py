"""Writing any dataset as a Minari dataset."""

import inspect
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..frames.resize import Size
from ..support.errors import ConfigError, DatasetError
from ..support.extras import require
from ..support.files import PathLike
from ..support.progress import progress
from .dataset import Dataset
from .episode import Episode
from .stream import ObservationStream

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

    It appears whole or not at all, and never replaces another. A last step without a next observation is left out.

    Args:
        dataset_id: Such as "kitchen/pour-v0".
        root: The folder of Minari datasets; by default Minari's own.
        jpeg: Store images as Minari's JPEG, which is smaller and lossy.
    """
    minari = require("minari", "minari")
    target = _target(minari, dataset, dataset_id, root)
    cameras = dataset.choose_cameras(cameras)
    usable = [position for position, episode in enumerate(dataset) if _transition_count(episode)]
    if not usable:
        raise DatasetError(f"{dataset.path}: no step has a next observation, so there is nothing to export")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        storage = _new_storage(minari, draft / "data", dataset, cameras, image_size, jpeg)
        extras = {"fps": dataset.fps, "action_names": dataset.action_names, "state_names": dataset.state_names}
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__, "gymreel": extras})
        for number, position in enumerate(progress(usable, "Converting", "episode")):
            episode = dataset[position]
            moments = ((episode, step) for step in range(_transition_count(episode) + 1))
            with closing(ObservationStream(moments, cameras, image_size)) as stream:
                pieces = _pieces(dataset, episode, stream, storage.observation_space, is_appendable=not jpeg)
                storage.update_episodes(minari.data_collector.EpisodeBuffer(number, **piece) for piece in pieces)
            details = {
                "total_steps": _transition_count(episode),
                "instruction": episode.instruction,
                "source": episode.id,
            }
            storage.update_episode_metadata([details], [number])
        draft.rename(target)
    return target


def _target(minari: Any, dataset: Dataset, dataset_id: str, root: PathLike | None) -> Path:
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise ConfigError(f"a Minari id looks like name-v0 or group/name-v0, not {dataset_id!r}") from None
    target = Path(minari.storage.get_dataset_path() if root is None else root).expanduser().resolve() / dataset_id
    if target.exists():
        raise FileExistsError(f"{target} exists already; choose another id or version, or remove it")
    if target.is_relative_to(dataset.path):
        raise ConfigError(f"{target} lies inside the recording, which is never written to")
    return target


def _new_storage(
    minari: Any, folder: Path, dataset: Dataset, cameras: list[str], image_size: Size | None, jpeg: bool
) -> Any:
    new = minari.dataset.minari_storage.MinariStorage.new
    options = {"jpeg_encoding": jpeg} if "jpeg_encoding" in inspect.signature(new).parameters else {}
    if cameras and not jpeg and not options:
        raise ConfigError("lossless images need Minari 0.5.4, and so Python 3.11; or ask for JPEG, or for no cameras")
    return new(folder, dataset.observation_space(cameras, image_size), dataset.action_space, **options)


def _transition_count(episode: Episode) -> int:
    return len(episode) - 1 + episode.has_final_observation


def _pieces(
    dataset: Dataset, episode: Episode, stream: ObservationStream, space: Any, is_appendable: bool
) -> Iterator[dict[str, Any]]:
    """An episode as the fields of buffers that Minari joins, so that its images are never all in memory."""
    steps = _transition_count(episode)
    step_bytes = sum(entry.low.nbytes for entry in space.values())
    at_once = max(1, _BYTES_AT_ONCE // max(1, step_bytes)) if is_appendable else steps
    terminated = episode.terminated and steps == len(episode)
    rewards = np.zeros(steps) if episode.rewards is None else episode.rewards
    for start in range(0, steps, at_once):
        taken = np.arange(start, min(start + at_once, steps))
        observed = np.append(taken, taken[-1] + 1)[bool(start) :]
        observations = list(islice(stream, len(observed)))
        yield {
            "observations": {key: [observation[key] for observation in observations] for key in space},
            "actions": dataset.action_layout.structure(episode.actions[taken]),
            "rewards": rewards[taken],
            "terminations": (taken == steps - 1) & terminated,
            "truncations": (taken == steps - 1) & (not terminated),
            "infos": {name: values.take(observed, axis=0, mode="clip") for name, values in episode.labels.items()},
        }
