"""Batches of observations, for any nesting of spaces, and of infos, in Gymnasium's layout."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ...support.spaces import leaves

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_MISFITS = (ValueError, TypeError, LookupError)

Column = np.ndarray | tuple[Any, ...]

_WHOLE = (int, np.integer)
_NUMERIC = (int, float, np.number, np.bool_, np.ndarray)
_LARGEST_EXACT_FLOAT = 2**53


class ObservationLayout:
    """Takes observations apart into one column for each leaf of their space, and nests the columns again.

    The column of a numeric leaf is an array. Any other (text, bytes, graphs) is a tuple, as in Gymnasium.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._leaves = [(path, leaf if isinstance(leaf, ARRAY_SPACES) else None) for path, leaf in leaves(space)]
        self._nest = _nester(space)

    def blank(self) -> Any:
        """What stands for the observation of an env that has none to show."""
        return self.nest([None if leaf is None else np.zeros(leaf.shape, leaf.dtype) for _, leaf in self._leaves])

    def batch(self, observations: Sequence[Any]) -> Any:
        """The observations as one, in new arrays."""
        columns: list[Column] = []
        for path, leaf in self._leaves:
            values = observations
            try:
                for key in path:
                    values = [value[key] for value in values]
                columns.append(tuple(values) if leaf is None else _new_column(values, leaf))
            except _MISFITS as error:
                raise self._misfit(path, error) from error
        return self.nest(columns)

    def array_bytes(self, rows: int) -> int:
        """The size of the memory that `arrays_in` needs."""
        return sum(_aligned_bytes(leaf, rows) for _, leaf in self._leaves)

    def arrays_in(self, memory: Any, rows: int) -> list[np.ndarray | None]:
        """An array for each numeric leaf, and None for each other leaf."""
        offsets = accumulate((_aligned_bytes(leaf, rows) for _, leaf in self._leaves), initial=0)
        return [
            None if leaf is None else np.ndarray((rows, *leaf.shape), leaf.dtype, memory, offset)
            for (_, leaf), offset in zip(self._leaves, offsets, strict=False)
        ]

    def store(self, observation: Any, arrays: Sequence[np.ndarray | None], row: int) -> list[Any]:
        """Write the numeric leaves to a row of `arrays`. Returns the other leaves, and None for each one written."""
        loose = []
        for (path, _), array in zip(self._leaves, arrays, strict=True):
            value = observation
            try:
                for key in path:
                    value = value[key]
                if array is not None:
                    value, target = np.asarray(value), array[row, ...]
                    if value.shape != target.shape:
                        raise ValueError(f"its shape is {value.shape}")
                    np.copyto(target, value)
                    value = None
            except _MISFITS as error:
                raise self._misfit(path, error) from error
            loose.append(value)
        return loose

    def load(self, arrays: Sequence[np.ndarray | None], loose: Sequence[list[Any]], rows: Sequence[int]) -> Any:
        """A new batch of some rows, from what `store` wrote and returned."""
        picked = slice(rows.start, rows.stop) if isinstance(rows, range) else None
        return self.nest(
            [
                tuple(loose[row][leaf] for row in rows)
                if array is None
                else (array[picked].copy() if picked else array.take(rows, 0))
                for leaf, array in enumerate(arrays)
            ]
        )

    def nest(self, columns: Sequence[Any]) -> Any:
        """The columns in the shape of the space."""
        return self._nest(iter(columns))

    def _misfit(self, path: tuple[Any, ...], error: Exception) -> ValueError:
        name = "observation" + "".join(f"[{key!r}]" for key in path)
        return ValueError(f"{name} does not fit the env's space {self._space}: {error!r}")


def _new_column(values: Sequence[Any], leaf: Any) -> np.ndarray:
    """As strict as `np.stack` with `out`, and much faster for small arrays."""
    if not values:
        return np.empty((0, *leaf.shape), leaf.dtype)
    column = np.array(values).astype(leaf.dtype, casting="same_kind", copy=False)
    if column.shape[1:] != leaf.shape:
        raise ValueError(f"its shape is {column.shape[1:]}")
    return column


def _nester(space: Space) -> Callable[[Iterator[Any]], Any]:
    """A function that nests columns as `space` nests its leaves. Asking a space its kind at each step is slow."""
    if isinstance(space, spaces.Dict):
        by_key = [(key, _nester(part)) for key, part in space.items()]
        return lambda columns: {key: nest(columns) for key, nest in by_key}
    if isinstance(space, spaces.Tuple):
        parts = [_nester(part) for part in space]
        return lambda columns: tuple(nest(columns) for nest in parts)
    return next


def _aligned_bytes(leaf: Any, rows: int) -> int:
    size = 0 if leaf is None else rows * math.prod(leaf.shape) * leaf.dtype.itemsize
    return size + -size % 64


def batch_infos(infos: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    """Gymnasium's layout: an array for each key, and a mask under `_key` of the envs that gave it.

    Every env has a say in an array's type, so no value is rounded or cut to fit the first.
    """
    batch: dict[Any, Any] = {}
    if not any(infos):
        return batch
    for key in dict.fromkeys(chain.from_iterable(infos)):
        values = [info[key] for info in infos if key in info]
        mask = all_true(len(infos)) if len(values) == len(infos) else np.array([key in info for info in infos])
        column = _objects if key == "final_obs" else _column_for(frozenset(map(type, values)))
        batch[key], batch[f"_{key}"] = column(values, mask), mask
    return batch


def all_true(count: int) -> np.ndarray:
    """Quicker than `np.ones`, above all on a core that has just run an env."""
    return np.ndarray(count, bool, bytearray(b"\1" * count))


@lru_cache
def _column_for(kinds: frozenset[type]) -> Callable[[list[Any], np.ndarray], Any]:
    if all(issubclass(kind, dict) for kind in kinds):
        return _dicts
    if not all(issubclass(kind, _NUMERIC) for kind in kinds):
        return _objects
    return _exact_numbers if any(issubclass(kind, _WHOLE) for kind in kinds) else _numbers


def _dicts(values: list[Any], mask: np.ndarray) -> dict[Any, Any]:
    given = iter(values)
    return batch_infos([next(given) if has_value else {} for has_value in mask])


def _numbers(values: list[Any], mask: np.ndarray) -> np.ndarray:
    try:
        given = np.array(values)
    except ValueError:  # arrays of different shapes
        return _objects(values, mask)
    if len(given) == len(mask):
        return given
    column = np.zeros((len(mask), *given.shape[1:]), given.dtype)
    column[mask] = given
    return column


def _exact_numbers(values: list[Any], mask: np.ndarray) -> np.ndarray:
    """For whole numbers, which NumPy makes floats of where it has no common integer type."""
    column = _numbers(values, mask)
    rounds = column.dtype.kind == "f" and any(
        abs(int(value)) > _LARGEST_EXACT_FLOAT for value in values if isinstance(value, _WHOLE)
    )
    return _objects(values, mask) if rounds else column


def _objects(values: list[Any], mask: np.ndarray) -> np.ndarray:
    column = np.empty(len(mask), object)
    column[mask] = np.fromiter(values, object, len(values))
    return column
