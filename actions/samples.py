"""The actions that a tokenizer is fitted to or audited on, from a dataset or from arrays."""

import math
from collections.abc import Iterator, Mapping
from copy import copy
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.arguments import flag, name_list, whole_number
from ..support.errors import ConfigError, option, unknown
from .evidence import Steps, with_rotations
from .layout import MAX_HORIZON, ActionLayout, chunk_extremes, joint_names, padded_chunk, shapes
from .quantities import Quantities, Quantity, is_gripper_name
from .recoding import Offsets, Recoding


def is_dataset(data: Any) -> bool:
    """`Dataset` lies above this package, so it is known by its layout."""
    return hasattr(type(data), "action_layout")


def recorded_names(dataset: Any) -> list[str] | None:
    """The dataset's joint names, unless they are only numbered for want of any."""
    names = list(dataset.action_names)
    return None if names == dataset.action_layout.labels else names


# Fits look at an even sample of about this many numbers, so that their memory does not grow with the dataset.
_MOST_NUMBERS = 8_000_000
_MOST_RECODED, _RECODED_AT_ONCE = 100_000_000, 1 << 18  # numbers, for the bounds of chunks with rotations

Survey = tuple[np.ndarray, np.ndarray, np.ndarray]


class Samples:
    """Episodes of actions, read only when they are needed.

    `data` is a dataset, an (N, A) array, a (B, T, A) array or list of episodes, a dict of arrays with one row a step,
    or a space, which has bounds and no episodes. `start` is the offset of a chunk's first action from its state.
    """

    def __init__(
        self, data: Any, state: Any = None, space: spaces.Space | None = None, names: Any = None, start: int = 0
    ) -> None:
        self.dataset: Any = data if is_dataset(data) else None
        self._state, self._start = state, start
        self._source: tuple[Samples, ActionLayout, Recoding] | None = None  # see `recoded`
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
            if with_state and self._start and state is not None:
                # Each row is then the start of the chunk of the state beside it. The first chunks begin with padding.
                steps = np.arange(min(self._start, 0), len(flat))
                flat, state = flat.take(steps, 0, mode="clip"), state.take(steps - self._start, 0, mode="clip")
            if len(flat):
                yield flat, state if with_state else None

    def recoded(self, layout: ActionLayout, recoding: Recoding) -> "Samples":
        """The same chunks after a recoding, to fit a tokenizer that comes after it."""
        _, low, high = self.survey(layout, recoding)
        samples = copy(self)
        samples._source = self, layout, recoding
        if len(recoding.sources) == layout.width:
            samples.space = narrowed(self.space, layout.structure(low), layout.structure(high))
        else:
            samples.space = spaces.Box(low.astype(layout.dtype), high.astype(layout.dtype), dtype=layout.dtype.type)
        samples.names = self.names and recoding.names(self.names)
        return samples

    def quantities(self, layout: ActionLayout) -> Quantities:
        """What the actions' columns mean. Those of arrays are taken for targets, with a state of the same columns."""
        if self.dataset is not None:
            recorded = self.dataset.action_layout
            is_same = layout.width == recorded.width and list(shapes(layout.space)) == list(shapes(recorded.space))
            return self.dataset.schema.action if is_same else Quantities.plain(layout.labels)
        names = enumerate(layout.labels)
        named = Quantities(tuple(Quantity(name, "target", is_gripper_name(name), position=n) for n, name in names))
        if not self.lengths or layout.whole.all():
            return named
        stride = 1 + len(self.lengths) // 200
        most = _MOST_NUMBERS // (8 * layout.width * min(200, len(self.lengths)))
        episodes = [actions[: max(2, most)] for actions, _ in islice(self.episodes(layout), 0, None, stride)]
        return with_rotations(named, Steps(episodes))

    def recoding(
        self,
        layout: ActionLayout,
        relative: Any = False,
        horizon: int | None = None,
        are_chunks: bool = False,
        rotation: str | None = None,
        frame: str | None = None,
    ) -> Recoding | None:
        """What these options of a fit stand for. None where the robot's numbers are coded as they are."""
        if self._source:
            return None
        action = self.quantities(layout)
        offsets = self._offsets(layout, action, relative, horizon)
        if rotation or frame:
            _check_poses(action, offsets, layout, frame, are_all_asked=relative is True)
        if not action.has_rotations:
            return Recoding(offsets) if offsets else None
        return Recoding.fit(action, self.survey(layout)[0], offsets, rotation, frame, horizon if are_chunks else None)

    def _offsets(self, layout: ActionLayout, action: Quantities, relative: Any, horizon: int | None) -> Offsets | None:
        """What `relative=` stands for: every target but the grippers, or the joints that it names.

        Constant and whole-numbered joints are left out, so that they stay exact.
        """
        is_list = relative in layout.labels if isinstance(relative, str) else np.iterable(relative)
        if not (chosen := name_list("relative", relative) if is_list else flag("relative", relative)):
            return None
        positions = action.positions
        placed = np.array([column is not None for column in positions])
        asked = _named(layout, chosen) if isinstance(chosen, list) else placed & ~action.grippers
        if not is_list and action.grippers.all():
            raise ConfigError(f"relative=True leaves grippers absolute: name the joints among {layout.named(placed)}")
        if not asked.any() or (asked & ~placed).any():
            lacking = layout.named(~placed & (asked if is_list else ~action.grippers))
            is_followed = np.array([column.kind == "target" and column.follower is not None for column in action])
            if (scaled := is_followed & ~placed & (asked if is_list else ~action.grippers)).any():
                raise ConfigError(
                    f"relative actions need the state in the action's units, but it follows {layout.named(scaled)} on "
                    "another scale: give state_divisors in a robot profile"
                )
            raise ConfigError(
                f"relative actions need actions that are targets for the state, but no state column is the position "
                f"of {lacking}. Actions that are moves or speeds are relative already: leave {option('relative')} out"
            )
        width = layout.width if self.dataset is None else len(self.dataset.state_names)
        varies = layout.low < layout.high
        for rotation in action.rotations:  # a pose is relative as a whole
            varies[list(rotation.position + rotation.columns)] = True
        joints = asked & varies & ~layout.whole
        length = 1 if horizon is None else whole_number("horizon", horizon, 1, MAX_HORIZON)
        return Offsets(layout, joints, [column or 0 for column in positions], width, length)

    def survey(self, layout: ActionLayout, recoding: Recoding | None = None) -> Survey:
        """An even sample of the rows of all chunks, without padding, and the least and greatest of them all."""
        if self._source:
            return self._source[0].survey(*self._source[1:])
        if recoding and recoding.quantities:
            return self._survey_chunk_by_chunk(layout, recoding)
        offsets = recoding and recoding.offsets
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

    def _survey_chunk_by_chunk(self, layout: ActionLayout, recoding: Recoding) -> Survey:
        """Rotations allow no short cut to the bounds. In a very large dataset, not every chunk is looked at."""
        horizon, width = recoding.chunk_length, len(recoding.sources)
        numbers = sum(self.lengths) * horizon * width
        stride, keep = _stride(numbers, _MOST_RECODED), _stride(min(numbers, _MOST_RECODED), _MOST_NUMBERS)
        rows, low, high, seen = [], np.full(width, np.inf), np.full(width, -np.inf), 0
        for chunks, is_real in self._chunks(layout, recoding, horizon, stride, to_the_end=True):
            low, high = np.minimum(low, chunks.min(axis=(0, 1))), np.maximum(high, chunks.max(axis=(0, 1)))
            kept = slice(-seen % keep, None, keep)
            rows.append(chunks[kept][is_real[kept]])
            seen += len(chunks)
        return np.concatenate(rows), low, high

    def percentiles(
        self, layout: ActionLayout, recoding: Recoding | None = None, farthest: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each joint's q01 and q99, moved apart where a value lies over `farthest` half-spans from their middle."""
        rows, low, high = self.survey(layout, recoding)
        q01, q99 = np.quantile(rows, [0.01, 0.99], axis=0).astype(float)
        # A rare class is no outlier.
        q01, q99 = np.where(layout.whole, low, q01), np.where(layout.whole, high, q99)
        middle = (q01 + q99) / 2
        lacking = np.maximum(np.maximum(high - middle, middle - low) / farthest - (q99 - middle), 0)
        return q01 - lacking, q99 + lacking

    def chunks(self, layout: ActionLayout, horizon: int, most: int, recoding: Recoding | None = None) -> np.ndarray:
        """An even sample of chunks, about `most` numbers in all. Only those of a short episode are padded."""
        windows = sum(max(1, length - horizon + 1) for length in self.lengths)
        stride = _stride(windows * horizon * layout.width, most)
        samples, layout, recoding = self._source or (self, layout, recoding)
        return np.concatenate([chunks for chunks, _ in samples._chunks(layout, recoding, horizon, stride, False)])

    def _chunks(
        self, layout: ActionLayout, recoding: Recoding | None, horizon: int, stride: int, to_the_end: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Every `stride`-th chunk, some at a time, with the masks of their steps."""
        seen, at_once = 0, stride * max(1, _RECODED_AT_ONCE // (horizon * layout.width))
        for actions, state in self.episodes(layout, with_state=bool(recoding and recoding.offsets)):
            count = len(actions) if to_the_end else max(1, len(actions) - horizon + 1)
            for first in range(-seen % stride, count, at_once):
                starts = np.arange(first, min(first + at_once, count), stride)
                chunks, is_real = padded_chunk(actions, starts, horizon)
                origins = None if state is None else np.asarray(state)[starts]
                yield recoding.encode(chunks, origins, are_chunks=True) if recoding else chunks, is_real
            seen += count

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


def _check_poses(
    action: Quantities, offsets: Offsets | None, layout: ActionLayout, frame: str | None, are_all_asked: bool
) -> None:
    """Raise unless `rotation=` or `frame=` has poses to work on, none of them relative only in part."""
    if not action.poses:
        raise ConfigError(
            "rotation= and frame= need a pose, whose convention is never guessed from the numbers: "
            "state it under poses: in a robot profile"
        )
    joints = offsets.joints if offsets else np.zeros(layout.width, bool)
    for pose in action.poses if are_all_asked else ():
        own = np.isin(range(layout.width), pose.position + pose.columns)
        if joints[own].any() and not joints[own].all():
            raise ConfigError(
                f"the pose {pose.name} cannot be relative, since no state column is the position of "
                f"{layout.named(own & ~joints)}: the state must hold the pose in the same form and units"
            )
    if frame and not any(joints[list(pose.columns)].all() for pose in action.poses):
        raise ConfigError("frame= is about the offsets of a pose from the state: give relative=True, for target poses")
    for pose in action.poses:
        columns = [*pose.columns, *(pose.position if frame == "tool" else ())]
        if joints[columns].any() and not joints[columns].all():
            absolute = layout.named(np.isin(range(layout.width), columns) & ~joints)
            raise ConfigError(f"the pose {pose.name} must be relative as a whole or not at all, but {absolute} is not")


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
