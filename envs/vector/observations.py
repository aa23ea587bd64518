"""Batches of observations, for any nesting of spaces."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

Column = np.ndarray | tuple[Any, ...]


class ObservationLayout:
    """Takes observations apart into one column for each leaf of their space, and nests the columns again.

    The column of a numeric leaf is an array. Any other (text, bytes, graphs) is a tuple, as in Gymnasium.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._leaves = list(_leaves(space, ()))

    def blank(self) -> Any:
        """What stands for the observation of an env that has not been reset yet."""
        return self.nest([None if column is None else np.zeros_like(column[0]) for column in self.empty(1)])

    def array_bytes(self, rows: int) -> int:
        """The size of the memory that `empty` needs."""
        return sum(_aligned(column.nbytes) for column in self.empty(rows) if column is not None)

    def empty(self, rows: int, memory: Any = None) -> list[np.ndarray | None]:
        """An array for each numeric leaf, in `memory` if it is given, and None for each other leaf."""
        columns: list[np.ndarray | None] = []
        offset = 0
        for _, leaf in self._leaves:
            column = None if leaf is None else np.ndarray((rows, *leaf.shape), leaf.dtype, memory, offset)
            if column is not None and memory is not None:
                offset += _aligned(column.nbytes)
            columns.append(column)
        return columns

    def columns(self, observations: Sequence[Any], out: list[np.ndarray | None]) -> list[Column]:
        """The columns of `observations`, with the numeric ones written into `out`."""
        columns: list[Column] = []
        for (path, _), array in zip(self._leaves, out, strict=True):
            values = observations
            try:
                for key in path:
                    values = [value[key] for value in values]
                columns.append(tuple(values) if array is None else np.stack(values, out=array))
            except (ValueError, TypeError, LookupError) as error:
                name = "observation" + "".join(f"[{key!r}]" for key in path)
                raise ValueError(f"{name} does not fit the env's space {self._space}: {error!r}") from error
        return columns

    def nest(self, columns: Sequence[Any]) -> Any:
        """The columns in the shape of the space."""
        return _nest(self._space, iter(columns))


def _leaves(space: Space, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The keys that lead to each leaf, and the leaf if it is numeric."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space if isinstance(space, ARRAY_SPACES) else None


def _nest(space: Space, columns: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, columns) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, columns) for part in space)
    return next(columns)


def _aligned(size: int) -> int:
    return size + -size % 64
