"""One dataset of a loader, and the numbers of its samples."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...episodes import Dataset
from ...episodes.windows import chunk_steps, history_steps
from ...support.errors import ConfigError
from ..mixture import Mixture
from ..mixture_io import MixtureIO, SourceIO
from ..policy_io import PolicyIO
from .sampler import Block

_STEPS_TO_SURVEY = 1000


class Batch(NamedTuple):
    """Training samples in the io's spaces, as NumPy arrays with a leading batch axis. They are the caller's to change.

    Attributes:
        observation: The io's sensors and cameras by name, and any `instruction` as a tuple of texts.
        action: What the policy should give.
        mask: False where the action is padding: (B, horizon), or (B,) without one. In a mixture, as `action`.
        episode: The episode's position in its dataset.
        step: The step in that episode.
        source: The dataset's position in a mixture, or 0.
    """

    observation: dict[str, Any]
    action: np.ndarray
    mask: np.ndarray
    episode: np.ndarray
    step: np.ndarray
    source: np.ndarray


@dataclass(frozen=True)
class Source:
    """A dataset under its io. `cameras` has the dataset's name for each of the policy's cameras that it has."""

    dataset: Dataset
    io: PolicyIO
    cameras: dict[str, str]
    lengths: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, io: PolicyIO) -> "Source":
        if not len(dataset):
            raise ConfigError(f"no episode of {dataset.path} is selected")
        io.check_fits(dataset)
        names = io.policy_names if isinstance(io, SourceIO) else {}
        return cls(dataset, io, {names.get(own, own): own for own in io.cameras}, dataset.lengths)

    def keyframe_interval(self) -> int:
        """The most frames in a row that are cheaper to read together, as the longest episode shows it."""
        episode = self.dataset[int(self.lengths.argmax())]
        count, intervals = min(len(episode), _STEPS_TO_SURVEY), [1]
        for track in map(episode.track, self.cameras.values()):
            keyframes = [step for step in range(1, count) if not track.builds_on(step, track, step - 1)]
            intervals.append(int(np.diff([0, *keyframes, count]).max()))
        return max(intervals)

    def numbers(self, episode: np.ndarray, step: np.ndarray) -> list[Any]:
        """The observation without its cameras, the action and the mask."""
        dataset, io = self.dataset, self.io
        seen = (episode, step) if io.history is None else (episode[:, None], history_steps(step, io.history))
        observation: dict = io.normalized({name: dataset.sensor_columns[name].at(*seen) for name in io.sensors})
        if io.has_instruction:
            observation["instruction"] = dataset.instructions_at(episode, step)
        steps, mask = chunk_steps(step, io.horizon or 1, self.lengths[episode])
        actions = dataset.action_column.at(episode[:, None], steps)
        if io.horizon is None:
            actions, mask = actions[:, 0], mask[:, 0]
        action = io.encode(actions, dataset.sensor_columns["state"].at(episode, step) if io.coding.relative else None)
        if isinstance(io, SourceIO):
            return [io.widened_numbers(observation, step.shape), action, io.output_mask(mask)]
        return [observation, action, mask]


def sources_of(data: Dataset | Mixture, io: PolicyIO | MixtureIO) -> list[Source]:
    """Each dataset with its own io, which must fit it."""
    if isinstance(data, Dataset):
        if isinstance(io, MixtureIO):
            raise ConfigError("the io is a mixture's: give the mixture, or `io.source(n)` with its n-th dataset")
        return [Source.of(data, io)]
    if not isinstance(io, MixtureIO):  # recordings of one robot, under one set of statistics
        if any(data.keys):
            raise ConfigError("a mixture with keys= needs the io that fit_io gives for that mixture")
        return [Source.of(dataset, io) for dataset in data.datasets]
    if len(data.datasets) != len(io.sources):
        raise ConfigError(f"the io was fitted to {len(io.sources)} datasets, and the mixture has {len(data.datasets)}")
    return [Source.of(dataset, io.source(number)) for number, dataset in enumerate(data.datasets)]


def batches_of_numbers(sources: list[Source], block: Block) -> list[Batch]:
    """A block's batches without their cameras. They are worked out together, which is far quicker than one by one."""
    if len(sources) == 1:
        observation, action, mask = sources[0].numbers(block.episode, block.step)
    else:
        rows = {number: np.flatnonzero(block.source == number) for number in np.unique(block.source).tolist()}
        parts = [sources[number].numbers(block.episode[at], block.step[at]) for number, at in rows.items()]
        back = np.argsort(np.concatenate(list(rows.values())))
        observation = {name: _joined([part[0][name] for part in parts])[back] for name in parts[0][0]}
        action, mask = (_joined([part[field] for part in parts])[back] for field in (1, 2))
    if "instruction" in observation:
        observation["instruction"] = tuple(observation["instruction"])
    edges, (episode, step, source) = block.edges.tolist(), np.array([block.episode, block.step, block.source])
    return [
        Batch(
            {name: values[at] for name, values in observation.items()},
            action[at],
            mask[at],
            episode[at],
            step[at],
            source[at],
        )
        for at in map(slice, edges, edges[1:])
    ]


def _joined(parts: list[Any]) -> np.ndarray:
    return np.concatenate([part if isinstance(part, np.ndarray) else np.array(part, object) for part in parts])
