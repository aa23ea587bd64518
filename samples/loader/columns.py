"""What `batches(columns=)` gives beside a sample: rewards, flags, returns-to-go, labels and episode fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...episodes import Column, Dataset
from ...support.errors import ConfigError, unknown
from ..observations import Source

_OF_REWARDS = ("reward", "return_to_go")
_FLAGS = ("terminated", "truncated", "mask")


def extra_columns(sources: Sequence[Source], names: Sequence[str], gamma: float) -> list["ExtraColumns"]:
    """These columns of each source, in which they must have the same shapes."""
    columns = [ExtraColumns(source, names, gamma) for source in sources]
    for name in names:
        if len({each.example[name].shape for each in columns}) > 1:
            raise ConfigError(f"columns: {name} has different shapes in the datasets of the mixture")
    return columns


class ExtraColumns:
    """These columns of one source. A column with a value at each step covers the same steps as the action chunk."""

    def __init__(self, source: Source, names: Sequence[str], gamma: float) -> None:
        dataset, lengths = source.dataset, source.lengths
        self._source, self._names, self._firsts = source, names, lengths.cumsum() - lengths
        self._labels: dict[str, Column] = {}
        self._fields: dict[str, np.ndarray] = {}  # by episode
        self._rewards: dict[str, np.ndarray] = {}  # by step, episode after episode
        for name in names:
            if name in _OF_REWARDS:
                if dataset.reward_column is None:
                    raise ConfigError(f"columns: {dataset.path} has no rewards, and so no {name}")
                rewards = dataset.reward_column.read()
                values = rewards if name == "reward" else returns_to_go(rewards, lengths, gamma)
                self._rewards[name] = values.astype(np.float32)
            elif name in _FLAGS:
                continue
            elif name in dataset[0].labels:
                self._labels[name] = dataset.label_column(name)
            else:
                self._fields[name] = _field_of(dataset, name)
        self.example = self.at(np.zeros(1, int), np.zeros(1, int))
        self.sample_bytes = sum(values.nbytes for values in self.example.values())

    def at(self, episode: np.ndarray, step: np.ndarray) -> dict[str, np.ndarray]:
        """Where a chunk is padded, rewards and returns are 0, flags are false, and labels repeat as actions do."""
        source = self._source
        steps, mask = source.io.coding.label_steps(step, source.lengths[episode])
        whose = episode if source.io.horizon is None else episode[:, None]
        is_last, terminates = mask & (steps == source.lengths[whose] - 1), source.dataset.terminated[whose]
        found = {"terminated": is_last & terminates, "truncated": is_last & ~terminates, "mask": mask}
        found |= {name: values[episode] for name, values in self._fields.items()}
        found |= {name: column.at(whose, steps) for name, column in self._labels.items()}
        for name, values in self._rewards.items():
            found[name] = np.where(mask, values[self._firsts[whose] + steps], np.float32(0))
        return {name: found[name] for name in self._names}


def returns_to_go(rewards: np.ndarray, lengths: np.ndarray, gamma: float) -> np.ndarray:
    """For each step of episodes that lie end to end, the discounted sum of its reward and its episode's later ones."""
    returns, covered = rewards.astype(float), 1
    steps_left = lengths.cumsum().repeat(lengths) - np.arange(len(rewards))
    while covered < lengths.max():  # each pass doubles the number of rewards in a sum
        returns[:-covered] += gamma**covered * returns[covered:] * (steps_left[:-covered] > covered)
        covered *= 2
    return returns


def _field_of(dataset: Dataset, name: str) -> np.ndarray:
    """Each episode's value of a field of its metadata."""
    found: list[Any] = []
    for episode in dataset:
        if (value := episode.metadata.get(name)) is None:
            choices = [*_OF_REWARDS, *_FLAGS, *episode.labels, *episode.metadata]
            raise ConfigError(f"columns: episode {episode.id} of {dataset.path}: {unknown('column', name, choices)}")
        if found and np.shape(value) != np.shape(found[0]):
            raise ConfigError(f"columns: {name} has another shape in episode {episode.id} of {dataset.path}")
        found.append(value)
    values = np.array(found)
    return values.astype(object) if values.dtype.kind == "U" else values
