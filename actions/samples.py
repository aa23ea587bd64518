"""The actions that a tokenizer is fitted to or audited on, from a dataset or from arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.errors import ConfigError
from .layout import ActionLayout

# Fits look at an even sample of about this many numbers, so that their memory does not grow with the dataset.
_MOST_NUMBERS = 8_000_000


def is_dataset(data: Any) -> bool:
    """Whether this is a `gymreel.Dataset`. That class lies above this package, so it is known by its looks."""
    return hasattr(data, "action_layout")


class Samples:
    """Episodes of actions, read only when they are needed.

    `data` is a dataset, an (N, A) array, a (B, T, A) array or list of episodes, a dict of arrays with one row a step,
    or a space, which has bounds and no episodes.
    """

    def __init__(
        self, data: Any, state: Any = None, space: spaces.Space | None = None, names: Sequence[str] | None = None
    ) -> None:
        self.dataset: Any = data if is_dataset(data) else None
        self._state = state
        self._arrays: list[Any] = []
        if self.dataset is not None:
            if state is not None:
                raise ConfigError("state= goes with an array of actions; a dataset brings its own")
            self.lengths = list(self.dataset.lengths)
            names = recorded_names(self.dataset) if names is None else names
        elif isinstance(data, spaces.Space):
            self.lengths, space = [], data
        else:
            self._arrays = _episodes_of(data, "the actions")
            self.lengths = [_steps_in(episode) for episode in self._arrays]
        if not isinstance(data, spaces.Space) and not sum(self.lengths):
            raise ConfigError("there are no actions in the data")
        self.names = None if names is None else list(names)
        self.space = self._covering_space() if space is None else space

    def episodes(self, layout: ActionLayout, with_state: bool = False) -> Iterator[tuple[np.ndarray, Any]]:
        """Each episode's (T, width) actions, with its states or None."""
        if not self.lengths:
            raise ConfigError("this needs recorded actions, as an array or a dataset; a space has only bounds")
        if self.dataset is not None:
            structure = self.dataset.action_layout.structure
            pairs: Any = ((structure(episode.actions), episode.observations.get("state")) for episode in self.dataset)
        elif with_state and self._state is not None:
            states = _episodes_of(self._state, "state")
            if [len(state) for state in states] != self.lengths:
                raise ConfigError("state must have one row for each action, episode by episode")
            pairs = zip(self._arrays, states, strict=True)
        else:
            pairs = ((actions, None) for actions in self._arrays)
        for actions, state in pairs:
            flat = layout.flatten(actions).reshape(-1, layout.width)
            layout.require_finite(flat)
            if len(flat):
                yield flat, state if with_state else None

    def survey(
        self, layout: ActionLayout, relative: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An even sample of rows, and the exact least and greatest of all. `relative` marks columns less the state."""
        stride, seen, rows = _stride(sum(self.lengths) * layout.width, _MOST_NUMBERS), 0, []
        low, high = np.full(layout.width, np.inf), np.full(layout.width, -np.inf)
        for actions, state in self.episodes(layout, with_state=relative is not None):
            values = actions.astype(layout.dtype, copy=False)
            if relative is not None:
                values = values - offsets(layout, state, relative)
            low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
            rows.append(values[-seen % stride :: stride].copy())
            seen += len(values)
        return np.concatenate(rows), low, high

    def percentiles(self, layout: ActionLayout, farthest: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """Each joint's q01 and q99, moved apart where a value lies over `farthest` half-spans from their middle."""
        rows, low, high = self.survey(layout)
        q01, q99 = np.quantile(rows, [0.01, 0.99], axis=0).astype(float)
        # A rare class is no outlier.
        q01, q99 = np.where(layout.whole, low, q01), np.where(layout.whole, high, q99)
        middle = (q01 + q99) / 2
        lacking = np.maximum(np.maximum(high - middle, middle - low) / farthest - (q99 - middle), 0)
        return q01 - lacking, q99 + lacking

    def chunks(self, layout: ActionLayout, horizon: int, most: int) -> np.ndarray:
        """An even sample of windows, about `most` numbers in all. None crosses an episode's end."""
        windows = sum(max(1, length - horizon + 1) for length in self.lengths)
        stride, seen, chunks = _stride(windows * horizon * layout.width, most), 0, []
        for actions, _ in self.episodes(layout):
            starts = np.arange(max(1, len(actions) - horizon + 1))
            steps = starts[-seen % stride :: stride, None] + np.arange(horizon)
            chunks.append(actions.take(steps, axis=0, mode="clip"))  # A short episode holds its last action.
            seen += len(starts)
        return np.concatenate(chunks)

    def _covering_space(self) -> spaces.Space:
        if self.dataset is not None:
            low, high = map(self.dataset.action_layout.structure, self.dataset.bounds("action"))
            return _narrowed(self.dataset.action_space, low, high)
        unbounded = _unbounded_space(self._arrays[0])
        layout = ActionLayout(unbounded, self.names)
        _, low, high = self.survey(layout)
        return _narrowed(unbounded, layout.structure(low), layout.structure(high))


def recorded_names(dataset: Any) -> list[str] | None:
    """The dataset's joint names, unless they are only numbered for want of any."""
    names = list(dataset.action_names)
    return None if names == dataset.action_layout.labels else names


def offsets(layout: ActionLayout, state: Any, relative: np.ndarray) -> np.ndarray:
    """What a relative tokenizer takes from an action: the state in the `relative` columns, and 0 in the rest."""
    if state is None:
        raise ConfigError("relative tokens need the current state: pass state=, or use a recording that has one")
    values = np.asarray(state, layout.dtype)
    if values.shape[-1:] != (layout.width,):
        raise ConfigError(
            f"relative tokens need a state of the action's {layout.width} joints, not one of shape {values.shape}"
        )
    layout.require_finite(values, "the state")
    return values * relative


def _stride(numbers: int, most: int) -> int:
    return max(1, -(-int(numbers) // most))


def _episodes_of(data: Any, what: str) -> list[Any]:
    if isinstance(data, Mapping):
        return [data]
    if isinstance(data, list | tuple) and data and (isinstance(data[0], Mapping) or np.ndim(data[0]) == 2):
        return [episode for item in data for episode in _episodes_of(item, what)]
    array = np.asarray(data)
    if array.ndim < 2 or array.dtype.kind not in "fiub":
        found = f"shape {array.shape}" if array.dtype.kind in "fiub" else f"{data!r:.80}"
        raise ConfigError(f"{what} must be a dataset from open_dataset or an (N, A) array of numbers, not {found}")
    return [array] if array.ndim == 2 else [episode for item in array for episode in _episodes_of(item, what)]


def _steps_in(episode: Any) -> int:
    if isinstance(episode, Mapping):
        return min(map(_steps_in, episode.values()), default=0)
    return len(episode) if np.ndim(episode) else 0


def _unbounded_space(episode: Any, is_entry: bool = False) -> spaces.Space:
    if isinstance(episode, Mapping):
        return spaces.Dict([(key, _unbounded_space(values, is_entry=True)) for key, values in episode.items()])
    array = np.asarray(episode)
    if is_entry and array.dtype.kind in "iub":
        return spaces.Box(-(2**31), 2**31 - 1, array.shape[1:], np.int64)
    return spaces.Box(-np.inf, np.inf, array.shape[1:], np.float64 if array.dtype == float else np.float32)


def _narrowed(space: Any, low: Any, high: Any) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _narrowed(child, low[key], high[key])) for key, child in space.items()])
    if isinstance(space, spaces.Box):
        return spaces.Box(np.asarray(low, space.dtype), np.asarray(high, space.dtype), dtype=space.dtype.type)  # type: ignore[union-attr]
    return space
