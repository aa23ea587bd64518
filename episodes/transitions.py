"""A dataset as a replay buffer for offline learning."""

import multiprocessing
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..actions.layout import ActionLayout
from ..frames.resize import Size
from ..support.arguments import flag, whole_number
from ..support.errors import DatasetError
from ..support.process import torch_worker
from .containers.decoders import shared_decoders
from .decoding.stream import ObservationStream
from .episode import Episode
from .windows import last_observed_step, padded_chunk, transition_counts


class Episodes(Protocol):
    """What is needed here of a `Dataset`."""

    @property
    def lengths(self) -> np.ndarray: ...
    @property
    def has_final_observation(self) -> np.ndarray: ...
    @property
    def terminated(self) -> np.ndarray: ...
    @property
    def last_rewards(self) -> np.ndarray: ...
    def __getitem__(self, index: int) -> Episode: ...


class Transition(NamedTuple):
    """One step. `sample` gives the same fields with a leading batch axis."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    next_observation: dict[str, Any]
    terminated: Any
    truncated: Any


class ChunkTransition(NamedTuple):
    """Up to `horizon` steps as one. `mask` is false where the episode's last action pads the chunk."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    next_observation: dict[str, Any]
    terminated: Any
    truncated: Any
    mask: np.ndarray


class _Span(NamedTuple):
    episode: Episode
    start: int
    stop: int
    is_last: bool

    @property
    def next_step(self) -> int:
        return min(self.stop, last_observed_step(self.episode))


class Transitions(Sequence[Any]):
    """Every step of a dataset by number, read when asked for. It works as a map-style dataset for torch.

    A last step whose next observation was not recorded repeats its own. It is left out only if it is truncated and has
    no reward; the step before it is then truncated.
    With `next_observation=False` every step is kept, and `next_observation` is an empty dict.
    """

    def __init__(
        self,
        episodes: Episodes,
        layout: ActionLayout,
        horizon: int | None,
        next_observation: bool,
        cameras: list[str],
        image_size: Size | None,
        instruction_in_observation: bool,
        seed: int | None,
    ) -> None:
        self._episodes, self._layout = episodes, layout
        counts = episodes.lengths
        if next_observation := flag("next_observation", next_observation):
            counts = transition_counts(
                counts, episodes.has_final_observation, episodes.terminated, episodes.last_rewards
            )
        self._starts = np.append(0, np.cumsum(counts))
        self._horizon = None if horizon is None else whole_number("horizon", horizon, most=100_000)
        self._with_next, self._with_instruction = (
            next_observation,
            flag("instruction_in_observation", instruction_in_observation),
        )
        self._cameras, self._image_size = cameras, image_size
        seed = None if seed is None else whole_number("seed", seed, least=0)
        self._seed, self._owner, self._random = seed, os.getpid(), np.random.default_rng(seed)
        self._decoders = shared_decoders()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return self.__getitems__(chosen) if isinstance(chosen, range) else self.__getitems__([chosen])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """Several transitions, decoded in parallel. torch's DataLoader calls this for a batch."""
        return list(self._read(indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), 16):
            yield from self._read(range(start, min(start + 16, len(self))))

    def sample(self, batch_size: int, seed: int | None = None) -> Any:
        """A batch drawn with replacement, stacked along a first axis. Without `seed`, the buffer's own goes on."""
        if not len(self):
            raise DatasetError("there is no transition to sample: no step has a next observation")
        random = self._own_random() if seed is None else np.random.default_rng(whole_number("seed", seed, least=0))
        batch = self.__getitems__(random.integers(len(self), size=whole_number("batch_size", batch_size)).tolist())
        return type(batch[0])(*(_stack(values) for values in zip(*batch, strict=True)))

    def _own_random(self) -> np.random.Generator:
        """A copy in a worker process must not repeat the draws of its siblings, or of the last epoch's workers."""
        if self._owner != os.getpid() and (self._seed is None or multiprocessing.parent_process()):
            worker = torch_worker()  # its seed differs in each epoch, and follows `torch.manual_seed`
            identity = [worker.seed] if worker else multiprocessing.current_process().name.encode()
            self._random = np.random.default_rng(None if self._seed is None else [self._seed, *identity])
        self._owner = os.getpid()
        return self._random

    def _read(self, indices: Iterable[int]) -> Iterator[Any]:
        spans = self._spans([range(len(self))[index] for index in indices])
        ends = slice(2 if self._with_next else 1)
        moments = ((span.episode, step) for span in spans for step in [span.start, span.next_step][ends])
        with closing(ObservationStream(moments, self._cameras, self._image_size, decoders=self._decoders)) as stream:
            for span in spans:
                observation = self._observe(stream, span.episode, span.start)
                following = self._observe(stream, span.episode, span.next_step) if self._with_next else {}
                yield self._transition(span, observation, following)

    def _spans(self, indices: list[int]) -> list[_Span]:
        positions = [int(end) - 1 for end in np.searchsorted(self._starts, indices, side="right")]
        episodes = {position: self._episodes[position] for position in set(positions)}
        spans = []
        for index, position in zip(indices, positions, strict=True):
            first, end = self._starts[position : position + 2].tolist()
            stop = min(index + (self._horizon or 1), end)
            spans.append(_Span(episodes[position], index - first, stop - first, stop == end))
        return spans

    def _observe(self, stream: ObservationStream, episode: Episode, step: int) -> dict[str, Any]:
        return next(stream) | ({"instruction": episode.instruction_at(step)} if self._with_instruction else {})

    def _transition(self, span: _Span, observation: dict[str, Any], following: dict[str, Any]) -> Any:
        episode, start, stop, is_last = span
        reward = 0.0 if episode.rewards is None else float(episode.rewards[start:stop].sum())
        terminated = episode.terminated and stop == len(episode)
        outcome = reward, following, terminated, is_last and not terminated
        if self._horizon is None:
            return Transition(observation, self._layout.structure(episode.actions[start]), *outcome)
        actions, mask = padded_chunk(episode.actions[:stop], start, self._horizon)
        return ChunkTransition(observation, self._layout.structure(actions), *outcome, mask)


def _stack(values: Sequence[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _stack([value[key] for value in values]) for key in values[0]}
    return list(values) if isinstance(values[0], str) else np.array(values)
