"""The shape of actions: as one flat row and back in their own structure, in chunks, and their spaces as JSON."""

import math
from collections.abc import Iterator, KeysView, Mapping, Sequence, Set
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from ..support.errors import ConfigError, listed
from ..support.spaces import leaves

MAX_HORIZON = 10_000

StoredPart = tuple[str, tuple[int, ...], str]
"""A recorded action's entry: its name ("" where the action is no dict), the shape of a step, and its dtype."""


class ActionPart(NamedTuple):
    """A leaf of the action space, with its keys from the root."""

    path: tuple[str, ...]
    space: Any
    columns: slice
    one_hot: bool

    @property
    def name(self) -> str:
        return "/".join(self.path) or "action"


class ActionLayout:
    """Turns actions into columns and back. With `one_hot`, a vector of flags is one column that holds its class."""

    is_discrete = False  # A recorded action that is one whole number. Its flat form has no axis of columns.

    def __init__(self, space: spaces.Space, names: Sequence[str] | None = None, one_hot: bool = False) -> None:
        self.space = space
        self.parts: list[ActionPart] = []
        columns: list[tuple[str, float, float, bool]] = []
        for path, leaf in _arrays(space):
            low, high = _bounds(leaf)
            whole = leaf.dtype.kind != "f"
            is_one_hot = one_hot and whole and _is_flags(leaf)
            if is_one_hot:
                low, high = np.zeros(1), np.array([low.size - 1])
            part = ActionPart(path, leaf, slice(len(columns), len(columns) + low.size), is_one_hot)
            self.parts.append(part)
            for index in range(low.size):
                label = part.name if low.size == 1 else f"{part.name}_{index}"
                columns.append((label, low[index], high[index], whole))
        if not columns:
            raise ConfigError(f"the action space {space} is empty")
        labels, lows, highs, wholes = zip(*columns, strict=True)
        self.width = len(columns)
        self.labels = list(labels) if names is None else joint_names(names)
        if len(self.labels) != self.width:
            raise ConfigError(f"names must list the action's {self.width} joints, not {names!r}")
        self.low, self.high, self.whole = np.array(lows, float), np.array(highs, float), np.array(wholes)
        self.dtype = np.dtype(float if any(part.space.dtype == float for part in self.parts) else np.float32)
        self.is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype == self.dtype

    @staticmethod
    @cache
    def recorded(parts: tuple[StoredPart, ...]) -> "ActionLayout":
        """The layout of a recording's actions. It knows no bounds; `space_within` adds them."""
        by_name = [(name, unbounded_box(shape, _action_dtype(shape, np.dtype(dtype)))) for name, shape, dtype in parts]
        layout = ActionLayout(spaces.Dict(by_name) if parts[0][0] else by_name[0][1])
        layout.is_discrete = layout.space.shape == ()
        return layout

    @property
    def is_dict(self) -> bool:
        return bool(self.parts[0].path)

    def space_within(self, low: np.ndarray, high: np.ndarray) -> spaces.Space:
        """The smallest space that holds a recording's flat actions between these bounds."""
        narrowed = {part.name: _within(part, low[part.columns], high[part.columns]) for part in self.parts}
        return spaces.Dict(narrowed) if self.is_dict else narrowed["action"]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's least and greatest value, which must be finite."""
        unbounded = ~(np.isfinite(self.low) & np.isfinite(self.high))
        if unbounded.any():
            raise ConfigError(
                f"the action space does not bound {self.named(unbounded)}; "
                "give a space with finite bounds, or fit the tokenizer to recorded actions"
            )
        return self.low, self.high

    def widened(self, low: np.ndarray, high: np.ndarray, room: float) -> tuple[np.ndarray, np.ndarray]:
        """Ranges with `room`, a share of their width, added at each end. Whole-numbered joints get none."""
        margin = np.where(self.whole, 0, room * (high - low))
        return low - margin, high + margin

    def classes(self, vocab_size: int) -> np.ndarray:
        """For each column, how many whole values it takes if each can have its own token, else 0."""
        counts = np.where(self.whole, self.high - self.low + 1, 0)
        for part in self.parts:
            most = counts[part.columns].max(initial=0)
            if most > vocab_size and (part.one_hot or not isinstance(part.space, spaces.Box)):
                raise ConfigError(f"{part.name} has {most:.0f} classes, more than vocab_size={vocab_size}")
        return np.where(counts <= vocab_size, counts, 0).astype(int)

    def per_joint(self, name: str, values: Any, dtype: Any = float) -> np.ndarray:
        """An argument that holds one finite number, or one flag, for each joint."""
        array = np.asarray(values)
        is_numbers = array.shape == (self.width,) and array.dtype.kind in "fiub" and np.isfinite(array).all()
        if not is_numbers or (dtype is bool and not np.isin(array, (0, 1)).all()):
            wanted = "true or false" if dtype is bool else "a finite number"
            raise ConfigError(f"{name} must hold {wanted} for each of the {self.width} joints, not {values!r:.200}")
        return array.astype(dtype)

    def named(self, mask: np.ndarray) -> str:
        """The joints where `mask`, of shape (..., width), is ever true."""
        return listed(self.labels[column] for column in np.flatnonzero(mask.reshape(-1, self.width).any(axis=0)))

    def require_finite(self, values: np.ndarray, what: str = "the action") -> None:
        # A sum is finite only if all its terms are, and Python adds a few numbers sooner than NumPy starts up.
        if values.ndim == 1 and math.isfinite(sum(values.tolist())):
            return
        if not np.isfinite(values).all():
            raise ValueError(f"{what} is NaN or infinite at {self.named(~np.isfinite(values))}")

    def flatten(self, action: Any) -> np.ndarray:
        """An array of shape (..., width). It may be the caller's own, so it is not to be written to."""
        return np.asarray(action) if self.is_discrete else self.join(self.split(action))

    def split(self, action: Any) -> list[np.ndarray]:
        """Each part's numbers along a last axis. This checks shapes only, and copies nothing."""
        is_plain = self.is_vector and type(action) is np.ndarray and action.dtype == self.dtype
        if is_plain and action.shape[-1:] == (self.width,):
            return [action]
        pieces = [_numbers(part, action) for part in self.parts]
        if len({piece.shape[:-1] for piece in pieces}) > 1:
            shapes = (f"{part.name} {piece.shape[:-1]}" for part, piece in zip(self.parts, pieces, strict=True))
            raise ValueError(f"the action's entries differ in their leading axes: {listed(shapes)}")
        return pieces

    def join(self, pieces: list[np.ndarray]) -> np.ndarray:
        """The columns of what `split` gave, or of some of its rows."""
        if self.is_vector:
            return pieces[0]
        pieces = [_columns(part, piece) for part, piece in zip(self.parts, pieces, strict=True)]
        if pieces[0].size < 1000:
            return np.concatenate(pieces, axis=-1, dtype=self.dtype)
        # Long columns are copied faster than many short rows.
        columns = [piece[..., index] for piece in pieces for index in range(piece.shape[-1])]
        return np.stack(columns, axis=-1, dtype=self.dtype)

    def structure(self, flat: np.ndarray, copy: bool = True) -> Any:
        """The action that `flat` stands for, in the shapes and dtypes of the space."""
        flat = np.asarray(flat)
        if self.is_vector:
            return flat.astype(self.dtype, copy=copy)
        if self.is_discrete:
            return flat.astype(np.int64)[()]
        root: dict[str, Any] = {}
        for part in self.parts:
            values = flat[..., part.columns]
            is_whole = part.space.dtype.kind != "f"
            if is_whole and values.dtype.kind == "f":
                values = np.rint(values).clip(self.low[part.columns], self.high[part.columns])
            if part.one_hot:
                values = values == np.arange(part.space.shape[0])
            *parents, key = ("action", *part.path)
            branch = root
            for parent in parents:
                branch = branch.setdefault(parent, {})
            values = values.astype(part.space.dtype).reshape(flat.shape[:-1] + part.space.shape)
            branch[key] = values[()] if is_whole else values
        return root["action"]


def joint_names(names: Any) -> list[str]:
    """A `names` argument as a list. A set has no order, and text is one name."""
    if (isinstance(names, Set) and not isinstance(names, KeysView)) or not np.iterable(names):
        raise ConfigError(f"names must list the action's joints in their order, not {names!r}")
    return [names] if isinstance(names, str) else [str(name) for name in names]


def stored_parts(actions: np.ndarray | Mapping[str, np.ndarray]) -> tuple[StoredPart, ...]:
    """What `ActionLayout.recorded` needs to know of an episode's actions. A dict's keys are sorted."""
    if isinstance(actions, Mapping):
        return tuple((key, values.shape[1:], values.dtype.name) for key, values in sorted(actions.items()))
    is_one_float = actions.ndim == 1 and actions.dtype.kind == "f"
    return (("", (1,) if is_one_float else actions.shape[1:], actions.dtype.name),)


def unbounded_box(shape: tuple[int, ...], dtype: np.dtype) -> spaces.Box:
    """The Box of all arrays of this shape and dtype."""
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if dtype.itemsize == 8:  # Box.sample goes through float64, and overflows at the very ends
        low, high = low // 2, high // 2
    return spaces.Box(low, high, shape, dtype.type)


def _arrays(space: spaces.Space) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The arrays of a space, each with its keys."""
    for path, leaf in leaves(space, tuples=False):
        if not isinstance(leaf, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ConfigError(
                f"tokenizers need a Gymnasium Box, Discrete, MultiDiscrete, MultiBinary or Dict of these, not {leaf!r}"
            )
        yield path, leaf


def shapes(space: spaces.Space) -> dict[str, tuple[int, ...]]:
    """The shape of each array of a space. Spaces that agree in this take the same actions, bounds apart."""
    return {"/".join(path) or "action": leaf.shape for path, leaf in _arrays(space)}


def described(arrays: Mapping[str, tuple[int, ...]]) -> str:
    """What `shapes` gave, for a message."""
    return listed(f"{name} of shape {shape}" for name, shape in arrays.items())


def _action_dtype(shape: tuple[int, ...], stored: np.dtype) -> np.dtype:
    return np.dtype(np.int64) if stored.kind == "b" or (stored.kind != "f" and not shape) else stored


def _within(part: ActionPart, low: np.ndarray, high: np.ndarray) -> spaces.Space:
    shape, dtype = part.space.shape, part.space.dtype
    if dtype.kind != "f" and not shape:
        start = min(0, int(low[0]))
        return spaces.Discrete(max(1, int(high[0])) - start + 1, start=start)
    if dtype.kind != "f" and part.path and len(shape) == 1 and low.min() >= 0 and high.max() <= 1:
        return spaces.MultiBinary(shape[0])
    return spaces.Box(low.reshape(shape).astype(dtype), high.reshape(shape).astype(dtype), dtype=dtype.type)


def _bounds(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(leaf, spaces.Box):
        return leaf.low.ravel(), leaf.high.ravel()
    if isinstance(leaf, spaces.MultiBinary):
        return np.zeros(math.prod(leaf.shape)), np.ones(math.prod(leaf.shape))
    counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return np.ravel(leaf.start), np.ravel(leaf.start + counts - 1)


def _is_flags(leaf: Any) -> bool:
    low, high = _bounds(leaf)
    is_vector = len(leaf.shape) == 1 and low.size > 1 and not isinstance(leaf, spaces.MultiDiscrete)
    return bool(is_vector and low.min() >= 0 and high.max() <= 1)


def _numbers(part: ActionPart, action: Any) -> np.ndarray:
    for key in part.path:
        if not isinstance(action, Mapping) or key not in action:
            found = f"has {listed(action)}" if isinstance(action, Mapping) else f"is of type {type(action).__name__}"
            raise ValueError(f"the action must be a dict with the entry {part.name!r}, but {found}")
        action = action[key]
    values, shape = np.asarray(action), part.space.shape
    if values.dtype.kind not in "fiub":
        raise ValueError(f"{part.name} must be an array of numbers, not {action!r:.80}")
    if shape == (1,) and values.ndim == 0:
        values = values[None]
    leading = values.shape[: values.ndim - len(shape)]
    if leading + shape != values.shape:
        raise ValueError(f"{part.name} must have the shape {shape} after any leading axes, not {values.shape}")
    return values.reshape(*leading, math.prod(shape))


def _columns(part: ActionPart, values: np.ndarray) -> np.ndarray:
    if part.one_hot:
        return _class_of(part, values)
    if not isinstance(part.space, spaces.Box):
        low, high = _bounds(part.space)
        wrong = values != np.rint(values).clip(low, high)
        if wrong.any():
            raise ValueError(f"{part.name} holds {values[wrong][0]}, which is not in {part.space}")
    return values


def _class_of(part: ActionPart, flags: np.ndarray) -> np.ndarray:
    # Products with vectors are much faster than sums or argmax along a short axis.
    numbers, count = flags.astype(np.float32), flags.shape[-1]
    not_flag, not_one = (numbers != 0) & (numbers != 1), numbers @ np.ones(count, np.float32) != 1
    if not_flag.any() or not_one.any():
        raise ValueError(f"{part.name} must be one-hot, not {flags[not_flag.any(axis=-1) | not_one][0].tolist()}")
    return (numbers @ np.arange(count, dtype=np.float32))[..., None]


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        # A list, because the order of entries is the order of tokens and JSON tools may sort an object's keys.
        return {"type": "Dict", "entries": [{"key": key, **space_to_json(child)} for key, child in space.items()]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    return {"type": "Box", "dtype": space.dtype.name, "low": _to_json(space.low), "high": _to_json(space.high)}


def space_from_json(fields: dict[str, Any]) -> spaces.Space:
    match fields["type"]:
        case "Dict":
            return spaces.Dict([(entry["key"], space_from_json(entry)) for entry in fields["entries"]])
        case "Discrete":
            return spaces.Discrete(fields["n"], start=fields["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(fields["nvec"], start=fields["start"])
        case "MultiBinary":
            return spaces.MultiBinary(fields["n"])
        case "Box":
            dtype = fields["dtype"]
            return spaces.Box(np.array(fields["low"], dtype), np.array(fields["high"], dtype), dtype=dtype)
    raise ValueError(f"unknown type of space {fields['type']!r}")


def _to_json(bounds: np.ndarray) -> Any:
    """JSON has no infinity, so it is spelled as text, which NumPy reads back."""
    return np.where(np.isinf(bounds), bounds.astype(str).astype(object), bounds.astype(object)).tolist()


def chunk_steps(start: ArrayLike, horizon: int, length: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The `horizon` steps from `start` in an episode of `length`, padded with the last, and a mask of the real ones.

    `start` and `length` are numbers or arrays; the results have one more axis.
    """
    steps, last = np.asarray(start)[..., None] + np.arange(horizon), np.asarray(length)[..., None] - 1
    return np.minimum(steps, last), steps <= last


def chunk_extremes(rows: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest values in the chunk at each step of an episode."""
    low, high, covered = rows, rows, 1
    while covered < min(horizon, len(rows)):
        shift = min(covered, horizon - covered)
        later = np.minimum(np.arange(len(rows)) + shift, len(rows) - 1)
        low, high, covered = np.minimum(low, low[later]), np.maximum(high, high[later]), covered + shift
    return low, high


def chunk_space(space: Any, horizon: int | None) -> spaces.Space:
    """The space of `horizon` actions along a new first axis. None adds no axis."""
    if horizon is None:
        return space
    if isinstance(space, spaces.MultiDiscrete):  # Gymnasium would make a Box of it, but tokens are no quantities.
        return spaces.MultiDiscrete(np.stack([space.nvec] * horizon), start=np.stack([space.start] * horizon))
    return batch_space(space, horizon)


def padded_chunk(rows: np.ndarray, start: ArrayLike, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The chunk of an episode's `rows` at `start`, and its mask."""
    steps, mask = chunk_steps(start, horizon, len(rows))
    return rows[steps], mask
