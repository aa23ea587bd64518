"""A dataset as a replay buffer for offline learning."""

import math
import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..actions.layout import ActionLayout
from ..frames.resize import Size
from ..support.arguments import as_path, flag, share, whole_number
from ..support.errors import ConfigError, DatasetError
from ..support.files import PathLike
from ..support.lazy import lazy_property
from ..support.process import torch_worker
from .decoding.random_access import FrameSampler
from .episode import Episode
from .store import Column
from .windows import History, as_history, chunk_steps, history_steps, transition_counts

MAX_STEPS_AHEAD = 100_000
_MOST_LOADED_BYTES = 64 << 20  # a larger column stays in the index, where a read costs a few microseconds more
_ROWS_AT_ONCE = 16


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
    @property
    def action_layout(self) -> ActionLayout: ...
    @property
    def action_column(self) -> Column: ...
    @property
    def reward_column(self) -> Column | None: ...
    @property
    def sensor_columns(self) -> Mapping[str, Column]: ...
    def instructions_at(self, episodes: Any, steps: Any, /) -> list[str]: ...
    def __getitem__(self, index: int, /) -> Episode: ...


def _undiscounted(transition: Any) -> Any:
    """1, and 0 after a termination."""
    return 1.0 - 1.0 * transition.terminated


class Transition(NamedTuple):
    """One step. `sample` gives the same fields with a leading batch axis."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    next_observation: dict[str, Any]
    terminated: Any
    truncated: Any

    discount = property(_undiscounted)  # type: ignore[misc]


class ChunkTransition(NamedTuple):
    """Up to `horizon` steps as one. `mask` is false where the episode's last action pads the chunk."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    next_observation: dict[str, Any]
    terminated: Any
    truncated: Any
    mask: np.ndarray

    discount = property(_undiscounted)  # type: ignore[misc]


class DiscountedTransition(NamedTuple):
    """A `Transition` under a `gamma`. The target of a value is `reward + discount * value(next_observation)`."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    next_observation: dict[str, Any]
    terminated: Any
    truncated: Any
    discount: Any


class DiscountedChunkTransition(NamedTuple):
    """A `ChunkTransition` under a `gamma`."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    next_observation: dict[str, Any]
    terminated: Any
    truncated: Any
    mask: np.ndarray
    discount: Any


class Transitions(Sequence[Any]):
    """Every step of a dataset by number, read when asked for. It works as a map-style dataset for torch.

    `Dataset.transitions` makes one, and explains the arguments. A last step whose next observation was not recorded
    repeats its own. It is left out only if it is truncated and has no reward; the step before it is then truncated.
    """

    def __init__(
        self,
        episodes: Episodes,
        *,
        horizon: int | None,
        next_observation: bool,
        cameras: list[str],
        image_size: Size | None,
        instruction_in_observation: bool,
        seed: int | None,
        n_step: int | None,
        gamma: float | None,
        history: History | None,
        cache: PathLike | None,
    ) -> None:
        self._episodes, self._layout = episodes, episodes.action_layout
        self._horizon = None if horizon is None else whole_number("horizon", horizon, most=MAX_STEPS_AHEAD)
        self._n_step = whole_number("n_step", (self._horizon or 1) if n_step is None else n_step, most=MAX_STEPS_AHEAD)
        self._history = as_history(history)
        self._with_next = flag("next_observation", next_observation)
        self._with_instruction = flag("instruction_in_observation", instruction_in_observation)
        self._gamma_powers = (1.0 if gamma is None else share("gamma", gamma, 1)) ** np.arange(self._n_step + 1)
        kinds = (Transition, ChunkTransition) if gamma is None else (DiscountedTransition, DiscountedChunkTransition)
        self._kind: Any = kinds[horizon is not None]

        lengths, has_final, self._terminated = episodes.lengths, episodes.has_final_observation, episodes.terminated
        self._counts, self._last_observed = lengths, lengths - 1 + has_final
        if self._with_next:
            self._counts = transition_counts(lengths, has_final, self._terminated, episodes.last_rewards)
        self._starts = np.append(0, np.cumsum(self._counts))
        folder = None if cache is None else as_path("cache", cache)
        self._frames = FrameSampler(episodes, cameras, image_size, folder) if cameras and len(self) else None
        self._seed = None if seed is None else whole_number("seed", seed, least=0)
        self._owner, self._random = os.getpid(), np.random.default_rng(self._seed)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_numbers"}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return self.__getitems__(chosen) if isinstance(chosen, range) else self.__getitems__([chosen])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """Several transitions, decoded in parallel. torch's DataLoader calls this for a batch."""
        indices = list(indices)
        if any(isinstance(index, bool | np.bool_) for index in indices):
            raise ConfigError("transitions are chosen by number, not by a mask: pass np.flatnonzero(mask)")
        if not indices:
            return []
        batch = self._batch(np.array([range(len(self))[index] for index in indices]))
        return [_row_of(batch, row) for row in range(len(indices))]

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[start : start + _ROWS_AT_ONCE]

    def sample(self, batch_size: int, seed: int | None = None) -> Any:
        """A batch drawn with replacement, stacked along a first axis. Without `seed`, the buffer's own goes on."""
        if not len(self):
            raise DatasetError("there is no transition to sample: no step has a next observation")
        random = self._own_random() if seed is None else np.random.default_rng(whole_number("seed", seed, least=0))
        return self._batch(random.integers(len(self), size=whole_number("batch_size", batch_size)))

    def _own_random(self) -> np.random.Generator:
        """A copy in a worker process must not repeat the draws of its siblings, or of the last epoch's workers."""
        if self._owner != os.getpid() and (self._seed is None or multiprocessing.parent_process()):
            worker = torch_worker()  # its seed differs in each epoch, and follows `torch.manual_seed`
            identity = [worker.seed] if worker else multiprocessing.current_process().name.encode()
            self._random = np.random.default_rng(None if self._seed is None else [self._seed, *identity])
        self._owner = os.getpid()
        return self._random

    @lazy_property
    def _numbers(self) -> "_Numbers":
        return _Numbers(self._episodes, self._starts)

    def _batch(self, indices: np.ndarray) -> Any:
        numbers = self._numbers
        episode = numbers.episode_of(indices)
        step, end = indices - self._starts[episode], self._counts[episode]
        stop = np.minimum(step + self._n_step, end)
        is_last = stop == end
        terminated = is_last & self._terminated[episode]
        fields = {"terminated": terminated, "truncated": is_last ^ terminated}

        fields["reward"] = self._rewards(episode, step, end)
        if "discount" in self._kind._fields:
            fields["discount"] = self._gamma_powers[stop - step] * ~terminated
        if self._horizon is None:
            actions = numbers.action(episode, step)
        else:
            steps, fields["mask"] = chunk_steps(step, self._horizon, end)
            actions = numbers.action(episode[:, None], steps)
        moments = [step, np.minimum(stop, self._last_observed[episode])] if self._with_next else [step]
        observation, *following = self._observations(episode, moments)
        return self._kind(
            observation=observation,
            action=self._layout.structure(actions, copy=False),
            next_observation=following[0] if following else {},
            **fields,
        )

    def _rewards(self, episode: np.ndarray, step: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The discounted sum over `n_step` steps, or up to the episode's end."""
        if self._numbers.reward is None:
            return np.zeros(len(step))
        if self._n_step == 1:
            return self._numbers.reward(episode, step).astype(float)
        steps, mask = chunk_steps(step, self._n_step, end)
        return (self._numbers.reward(episode[:, None], steps) * mask) @ self._gamma_powers[:-1]

    def _observations(self, episode: np.ndarray, moments: list[np.ndarray]) -> list[dict[str, Any]]:
        """For each of `moments`, the observations at those steps. Frames that they share are decoded once."""
        seen, whose = moments, episode
        if self._history is not None:
            seen, whose = [history_steps(steps, self._history) for steps in moments], episode[:, None]
        found: list[dict[str, Any]] = [
            {name: read(whose, steps) for name, read in self._numbers.sensors.items()} for steps in seen
        ]
        if self._frames:
            for camera, frames in self._frames.read(whose, np.array(seen)).items():
                for observation, own in zip(found, frames, strict=True):
                    observation[camera] = own
        if self._with_instruction:
            for observation, steps in zip(found, moments, strict=True):
                observation["instruction"] = self._episodes.instructions_at(episode, steps)
        return found


_Read = Callable[[np.ndarray, np.ndarray], np.ndarray]  # as `Column.at`


class _Numbers:
    """The columns of a dataset. Small ones are copied into plain arrays, from which a batch is one `take`."""

    def __init__(self, episodes: Episodes, starts: np.ndarray) -> None:
        lengths, observed = episodes.lengths, episodes.lengths + episodes.has_final_observation
        self.action = _reader(episodes.action_column, lengths)
        self.reward = None if episodes.reward_column is None else _reader(episodes.reward_column, lengths)
        self.sensors = {name: _reader(column, observed) for name, column in episodes.sensor_columns.items()}
        self.episode_of: Callable[..., Any] = partial(starts[1:].searchsorted, side="right")
        if 8 * starts[-1] <= _MOST_LOADED_BYTES:
            self.episode_of = np.arange(len(lengths)).repeat(np.diff(starts)).take


def _reader(column: Column, counts: np.ndarray) -> _Read:
    """`column.at`, or its like in memory. `counts` is how many rows each episode has."""
    if counts.sum() * max(8, math.prod(column.shape) * column.dtype.itemsize) > _MOST_LOADED_BYTES:
        return column.at
    firsts, episodes = counts.cumsum() - counts, np.arange(len(counts)).repeat(counts)
    values = column.at(episodes, np.arange(len(episodes)) - firsts[episodes])
    return lambda episode, step: values.take(firsts[episode] + step, axis=0)


def _row_of(batch: Any, row: int) -> Any:
    """One transition, with arrays of its own, and Python's numbers for the reward and the flags."""
    fields = {}
    for name, values in batch._asdict().items():
        if name.endswith("observation"):
            fields[name] = {
                key: each[row] if key == "instruction" else each[row, ...].copy() for key, each in values.items()
            }
        else:
            fields[name] = _entry(values, row) if name in ("action", "mask") else values.item(row)
    return type(batch)(**fields)


def _entry(values: Any, row: int) -> Any:
    if isinstance(values, dict):
        return {key: _entry(part, row) for key, part in values.items()}
    return values[row, ...].copy() if values.dtype.kind == "f" else values[row].copy()
