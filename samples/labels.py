"""What a policy should have given at each step of a recording."""

import warnings
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..episodes import Dataset, Episode
from ..support.errors import listed
from .coding import ActionCoding

_STEPS_AT_ONCE = 256
_MOST_CLIPPED = 0.05
_SURVEYED_EPISODES, _SURVEYED_STEPS = 16, 128


class Labels(NamedTuple):
    """At some steps: the flat recorded actions or chunks, which rows are no padding, and the state at each step."""

    actions: np.ndarray
    mask: np.ndarray
    state: np.ndarray | None


def labels_at(coding: ActionCoding, episode: Episode, steps: Any) -> Labels:
    """The labels at a step or an array of steps. Past the end the last action is held."""
    rows, mask = coding.label_steps(steps, len(episode))
    state = episode.observations["state"].take(steps, axis=0, mode="clip") if coding.relative else None
    return Labels(episode.actions[rows], mask, state)


def clipped_labels(coding: ActionCoding, labels: Labels) -> np.ndarray:
    """For each recorded step of `labels`, whether the tokens cannot say it."""
    return coding.clipped(labels.actions, labels.state).any(axis=-1) & labels.mask


class Labeller:
    """The labels of a replay env's `info`. Single steps are encoded a block at a time, which is far quicker."""

    def __init__(self, coding: ActionCoding) -> None:
        self.coding = coding
        self._episode: Episode | None = None
        self._steps = range(0)
        self._labels: Labels

    def __reduce__(self) -> tuple[Any, ...]:
        return Labeller, (self.coding,)

    def at(self, episode: Episode, step: int) -> tuple[np.ndarray, Any, np.ndarray, bool]:
        """The recorded action or chunk, its mask, the output that stands for it, and whether that is clipped."""
        if episode is not self._episode or step not in self._steps:
            stop = min(step + _STEPS_AT_ONCE, len(episode) + 1) if self.coding.horizon is None else step + 1
            labels = labels_at(self.coding, episode, np.arange(step, stop))
            self._outputs = self.coding.encode(labels.actions, labels.state)
            self._clipped: Any = clipped_labels(self.coding, labels).reshape(stop - step, -1).any(axis=1).tolist()
            self._labels, self._episode, self._steps = labels, episode, range(step, stop)
        row = step - self._steps.start
        mask = self._labels.mask[row]
        mask = bool(mask) if self.coding.horizon is None else mask.copy()
        return self._labels.actions[row], mask, self._outputs[row].copy(), self._clipped[row]

    def info(self, episode: Episode, step: int) -> dict[str, Any]:
        actions, mask, output, is_clipped = self.at(episode, step)
        info = {"recorded_action": self.coding.layout.structure(actions), "recorded_mask": mask}
        return info | {"recorded_tokens": output, "label_clipped": is_clipped} if self.coding.tokenizer else info


@runtime_checkable
class Replay(Protocol):
    """An env that plays a recording."""

    dataset: Dataset

    def replayed_step(self) -> tuple[Episode, int]:
        """The episode, and the step whose observation was given last."""


def warn_of_clipping(coding: ActionCoding, dataset: Dataset) -> None:
    """Say so if the tokens miss much of a recording. A few steps from all over it are tried."""
    episodes = dataset.select(_spread(len(dataset), _SURVEYED_EPISODES).tolist())
    tried = (labels_at(coding, episode, _spread(len(episode), _SURVEYED_STEPS)) for episode in episodes)
    shares = np.concatenate([coding.clipped(of.actions, of.state)[of.mask] for of in tried]).mean(axis=0)
    if shares.max() > _MOST_CLIPPED:
        names = dataset.action_names if len(shares) == len(dataset.action_names) else range(len(shares))
        joints = listed(
            f"{name} ({part:.0%})" for name, part in zip(names, shares, strict=True) if part > _MOST_CLIPPED
        )
        warnings.warn(
            f"the tokenizer's range misses much of {dataset.path}, so these joints' labels are clipped: {joints}. "
            "It may be for another robot, other units or a shorter horizon",
            stacklevel=4,
        )


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)
