"""An action space seen as a row of numbers: one column a joint."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..support.errors import ConfigError, listed


class Entry(NamedTuple):
    """A leaf of the action space, with its keys from the root."""

    path: tuple[str, ...]
    space: Any
    columns: slice
    one_hot: bool

    @property
    def name(self) -> str:
        return "/".join(self.path) or "action"


class Layout:
    """Turns actions into columns and back. With `one_hot`, a vector of flags is one column that holds its class."""

    def __init__(self, space: spaces.Space, names: Sequence[str] | None = None, one_hot: bool = False) -> None:
        self.space = space
        self.entries: list[Entry] = []
        columns: list[tuple[str, float, float, bool]] = []
        for path, leaf in leaves(space):
            low, high = _bounds(leaf)
            whole = leaf.dtype.kind != "f"
            is_one_hot = one_hot and whole and _is_flags(leaf)
            if is_one_hot:
                low, high = np.zeros(1), np.array([low.size - 1])
            entry = Entry(path, leaf, slice(len(columns), len(columns) + low.size), is_one_hot)
            self.entries.append(entry)
            for index in range(low.size):
                label = entry.name if low.size == 1 else f"{entry.name}_{index}"
                columns.append((label, low[index], high[index], whole))
        if not columns:
            raise ConfigError(f"the action space {space} is empty")
        labels, lows, highs, wholes = zip(*columns, strict=True)
        self.width = len(columns)
        if names is not None and (isinstance(names, str) or len(names) != self.width):
            raise ConfigError(f"names must list the action's {self.width} joints, not {names!r}")
        self.labels = list(labels if names is None else map(str, names))
        self.low, self.high, self.whole = np.array(lows, float), np.array(highs, float), np.array(wholes)
        self.dtype = np.dtype(float if any(entry.space.dtype == float for entry in self.entries) else np.float32)
        self.is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype == self.dtype

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's least and greatest value, which must be finite."""
        unbounded = ~(np.isfinite(self.low) & np.isfinite(self.high))
        if unbounded.any():
            raise ConfigError(
                f"the action space does not bound {self.named(unbounded)}; "
                "give a space with finite bounds, or fit the tokenizer to recorded actions"
            )
        return self.low, self.high

    def classes(self, vocab_size: int) -> np.ndarray:
        """For each column, how many whole values it takes if each can have its own token, else 0."""
        counts = np.where(self.whole, self.high - self.low + 1, 0)
        for entry in self.entries:
            most = counts[entry.columns].max(initial=0)
            if most > vocab_size and (entry.one_hot or not isinstance(entry.space, spaces.Box)):
                raise ConfigError(f"{entry.name} has {most:.0f} classes, more than vocab_size={vocab_size}")
        return np.where(counts <= vocab_size, counts, 0).astype(int)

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
        return self.join(self.split(action))

    def split(self, action: Any) -> list[np.ndarray]:
        """Each entry's numbers along a last axis. This checks shapes only, and copies nothing."""
        is_plain = self.is_vector and type(action) is np.ndarray and action.dtype == self.dtype
        if is_plain and action.shape[-1:] == (self.width,):
            return [action]
        parts = [_numbers(entry, action) for entry in self.entries]
        if len({part.shape[:-1] for part in parts}) > 1:
            shapes = (f"{entry.name} {part.shape[:-1]}" for entry, part in zip(self.entries, parts, strict=True))
            raise ValueError(f"the action's entries differ in their leading axes: {listed(shapes)}")
        return parts

    def join(self, parts: list[np.ndarray]) -> np.ndarray:
        """The columns of what `split` gave, or of some of its rows."""
        if self.is_vector:
            return parts[0]
        parts = [_columns(entry, part) for entry, part in zip(self.entries, parts, strict=True)]
        if parts[0].size < 1000:
            return np.concatenate(parts, axis=-1, dtype=self.dtype)
        # Long columns are copied faster than many short rows.
        columns = [part[..., index] for part in parts for index in range(part.shape[-1])]
        return np.stack(columns, axis=-1, dtype=self.dtype)

    def structure(self, flat: np.ndarray) -> Any:
        """The action that `flat` stands for, in the shapes and dtypes of the space."""
        if self.is_vector:
            return flat.astype(self.dtype, copy=False)
        root: dict[str, Any] = {}
        for entry in self.entries:
            values = flat[..., entry.columns]
            if entry.space.dtype.kind != "f":
                values = np.rint(values).clip(self.low[entry.columns], self.high[entry.columns])
            if entry.one_hot:
                values = values == np.arange(entry.space.shape[0])
            *parents, key = ("action", *entry.path)
            branch = root
            for parent in parents:
                branch = branch.setdefault(parent, {})
            values = values.astype(entry.space.dtype).reshape(flat.shape[:-1] + entry.space.shape)
            branch[key] = values[()] if isinstance(entry.space, spaces.Discrete) else values
        return root["action"]


def leaves(space: spaces.Space, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The arrays of a space, each with its keys."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from leaves(child, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise ConfigError(
            f"tokenizers need a Gymnasium Box, Discrete, MultiDiscrete, MultiBinary or Dict of these, not {space!r}"
        )


def shapes(space: spaces.Space) -> dict[str, tuple[int, ...]]:
    """The shape of each array of a space. Spaces that agree in this take the same actions, bounds apart."""
    return {"/".join(path) or "action": leaf.shape for path, leaf in leaves(space)}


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


def _numbers(entry: Entry, action: Any) -> np.ndarray:
    for key in entry.path:
        if not isinstance(action, Mapping) or key not in action:
            found = f"has {listed(action)}" if isinstance(action, Mapping) else f"is of type {type(action).__name__}"
            raise ValueError(f"the action must be a dict with the entry {entry.name!r}, but {found}")
        action = action[key]
    values, shape = np.asarray(action), entry.space.shape
    if values.dtype.kind not in "fiub":
        raise ValueError(f"{entry.name} must be an array of numbers, not {action!r:.80}")
    if shape == (1,) and values.ndim == 0:
        values = values[None]
    leading = values.shape[: values.ndim - len(shape)]
    if leading + shape != values.shape:
        raise ValueError(f"{entry.name} must have the shape {shape} after any leading axes, not {values.shape}")
    return values.reshape(*leading, math.prod(shape))


def _columns(entry: Entry, values: np.ndarray) -> np.ndarray:
    if entry.one_hot:
        return _class_of(entry, values)
    if not isinstance(entry.space, spaces.Box):
        low, high = _bounds(entry.space)
        wrong = values != np.rint(values).clip(low, high)
        if wrong.any():
            raise ValueError(f"{entry.name} holds {values[wrong][0]}, which is not in {entry.space}")
    return values


def _class_of(entry: Entry, flags: np.ndarray) -> np.ndarray:
    # Products with vectors are much faster than sums or argmax along a short axis.
    numbers, count = flags.astype(np.float32), flags.shape[-1]
    not_flag, not_one = (numbers != 0) & (numbers != 1), numbers @ np.ones(count, np.float32) != 1
    if not_flag.any() or not_one.any():
        raise ValueError(f"{entry.name} must be one-hot, not {flags[not_flag.any(axis=-1) | not_one][0].tolist()}")
    return (numbers @ np.arange(count, dtype=np.float32))[..., None]
