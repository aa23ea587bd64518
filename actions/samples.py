"""The actions that a tokenizer is fitted to or audited on, from a dataset or from arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.arguments import flag, name_list, whole_number
from ..support.errors import ConfigError, option, unknown
from .layout import MAX_HORIZON, ActionLayout, chunk_extremes, joint_names, padded_chunk
from .offsets import Offsets
from .quantities import Quantities, Quantity, is_gripper_name


def is_dataset(data: Any) -> bool:
    """`Dataset` lies above this package, so it is known by its layout."""
    return hasattr(type(data), "action_layout")


def recorded_names(dataset: Any) -> list[str] | None:
    """The dataset's joint names, unless they are only numbered for want of any."""
    names = list(dataset.action_names)
    return None if names == dataset.action_layout.labels else names


# Fits look at an even sample of about this many numbers, so that their memory does not grow with the dataset.
_MOST_NUMBERS = 8_000_000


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
        self.names = None if names is None else joint_names(names)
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

    def quantities(self, layout: ActionLayout) -> Quantities:
        """What the actions' columns mean. Those of arrays are taken for targets, with a state of the same columns."""
        if self.dataset is not None:
            return self.dataset.schema.action
        names = enumerate(layout.labels)
        return Quantities(tuple(Quantity(name, "target", is_gripper_name(name), position=n) for n, name in names))

    def offsets(self, layout: ActionLayout, relative: Any, horizon: int | None = None) -> Offsets | None:
        """What `relative=` stands for: every target but the grippers, or the joints that it names.

        Constant and whole-numbered joints are left out, so that they stay exact.
        """
        is_list = relative in layout.labels if isinstance(relative, str) else np.iterable(relative)
        if not (chosen := name_list("relative", relative) if is_list else flag("relative", relative)):
            return None
        action = self.quantities(layout)
        positions = action.positions
        placed = np.array([column is not None for column in positions])
        asked = _named(layout, chosen) if isinstance(chosen, list) else placed & ~action.grippers
        if not is_list and action.grippers.all():
            raise ConfigError(f"relative=True leaves grippers absolute: name the joints among {layout.named(placed)}")
        if not asked.any() or (asked & ~placed).any():
            lacking = layout.named(~placed & (asked if is_list else ~action.grippers))
            raise ConfigError(
                f"relative actions need actions that are targets for the state, but no state column is the position "
                f"of {lacking}. Actions that are moves or speeds are relative already: leave {option('relative')} out"
            )
        width = layout.width if self.dataset is None else len(self.dataset.state_names)
        joints = asked & (layout.low < layout.high) & ~layout.whole
        length = 1 if horizon is None else whole_number("horizon", horizon, 1, MAX_HORIZON)
        return Offsets(layout, joints, [column or 0 for column in positions], width, length)

    def survey(self, layout: ActionLayout, offsets: Offsets | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An even sample of the rows of all chunks, without padding, and the exact least and greatest of them all."""
        horizon, seen, rows = offsets.chunk_length if offsets else 1, 0, []
        stride = _stride(sum(self.lengths) * horizon * layout.width, _MOST_NUMBERS)
        while math.gcd(stride, horizon) > 1:  # or it would miss some steps ahead altogether
            stride += 1
        low, high = np.full(layout.width, np.inf), np.full(layout.width, -np.inf)
        for actions, state in self.episodes(layout, with_state=offsets is not None):
            values = actions.astype(layout.dtype, copy=False)
            origins = offsets.origin(state) if offsets else np.broadcast_to(np.float32(0), values.shape)
            least, most = chunk_extremes(values, horizon)
            low, high = np.minimum(low, (least - origins).min(axis=0)), np.maximum(high, (most - origins).max(axis=0))
            starts, ahead = np.divmod(np.arange(-seen % stride, len(values) * horizon, stride), horizon)
            is_real = starts + ahead < len(values)
            rows.append(values[(starts + ahead)[is_real]] - origins[starts[is_real]])
            seen += len(values) * horizon
        return np.concatenate(rows), low, high

    def percentiles(
        self, layout: ActionLayout, offsets: Offsets | None = None, farthest: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each joint's q01 and q99, moved apart where a value lies over `farthest` half-spans from their middle."""
        rows, low, high = self.survey(layout, offsets)
        q01, q99 = np.quantile(rows, [0.01, 0.99], axis=0).astype(float)
        # A rare class is no outlier.
        q01, q99 = np.where(layout.whole, low, q01), np.where(layout.whole, high, q99)
        middle = (q01 + q99) / 2
        lacking = np.maximum(np.maximum(high - middle, middle - low) / farthest - (q99 - middle), 0)
        return q01 - lacking, q99 + lacking

    def chunks(self, layout: ActionLayout, horizon: int, most: int, offsets: Offsets | None = None) -> np.ndarray:
        """An even sample of chunks, about `most` numbers in all. Only those of a short episode are padded."""
        windows = sum(max(1, length - horizon + 1) for length in self.lengths)
        stride, seen, chunks = _stride(windows * horizon * layout.width, most), 0, []
        for actions, state in self.episodes(layout, with_state=offsets is not None):
            count = max(1, len(actions) - horizon + 1)
            starts = np.arange(-seen % stride, count, stride)
            origins = offsets.origin(state)[starts, None] if offsets else 0
            chunks.append(padded_chunk(actions, starts, horizon)[0] - origins)
            seen += count
        return np.concatenate(chunks)

    def _covering_space(self) -> spaces.Space:
        if self.dataset is not None:
            recorded = self.dataset.action_layout
            # Only the whole recording tells how many classes a discrete entry has.
            space = self.dataset.action_space if recorded.whole.any() else recorded.space
            return narrowed(space, *map(recorded.structure, self.dataset.bounds("action")))
        unbounded = _unbounded_space(self._arrays[0])
        layout = ActionLayout(unbounded, self.names)
        _, low, high = self.survey(layout)
        return narrowed(unbounded, layout.structure(low), layout.structure(high))


def _named(layout: ActionLayout, names: list[str]) -> np.ndarray:
    if missing := [name for name in names if name not in layout.labels]:
        raise ConfigError(f"relative: {unknown('joint', missing[0], layout.labels)}")
    return np.isin(layout.labels, names)


def _stride(numbers: int, most: int) -> int:
    return max(1, -(-int(numbers) // most))


def _episodes_of(data: Any, what: str) -> list[Any]:
    if isinstance(data, Mapping):
        return [data]
    if isinstance(data, list | tuple) and data and (isinstance(data[0], Mapping) or np.ndim(data[0]) == 2):
        return [episode for item in data for episode in _episodes_of(item, what)]
    try:
        array = np.asarray(data)
    except ValueError:  # rows of several lengths
        array = np.array(None)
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


def narrowed(space: Any, low: Any, high: Any) -> spaces.Space:
    """`space` with each Box bounded by the actions `low` and `high`."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, narrowed(child, low[key], high[key])) for key, child in space.items()])
    if isinstance(space, spaces.Box):
        return spaces.Box(np.asarray(low, space.dtype), np.asarray(high, space.dtype), dtype=space.dtype.type)  # type: ignore[union-attr]
    return space
