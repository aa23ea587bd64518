"""Batches of observations, for any nesting of spaces, and of infos, in Gymnasium's layout."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, compress, repeat
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ...support.spaces import KeyPath, leaves

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_MISFITS = (ValueError, TypeError, LookupError)

Column = np.ndarray | tuple[Any, ...]
Form = tuple[str, tuple[int, ...], bool]  # of an info's value: dtype, shape, and whether it is Python's own number
PackedInfos = dict[Any, tuple[bytes, Form | None, Any]]  # by key: who gave it, the form, and the bytes or the values
_DICTS: Form = ("dict", (), False)  # they are packed in turn
_FORMS: dict[type, Form] = {
    dict: _DICTS,
    **{np.dtype(code).type: (code, (), False) for code in "?bBhHiIlLefd"},
    **{kind: (np.dtype(kind).char, (), True) for kind in (bool, int, float)},
}

_WHOLE = (int, np.integer)
_NUMERIC = (int, float, np.number, np.bool_, np.ndarray)
_LARGEST_EXACT_FLOAT = 2**53


class ObservationLayout:
    """Takes observations apart into one column for each leaf of their space, and nests the columns again.

    The column of a numeric leaf is an array. Any other (text, bytes, graphs) is a tuple, as in Gymnasium.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._leaves: list[tuple[KeyPath, Any]] = [
            (path, leaf if isinstance(leaf, ARRAY_SPACES) else None) for path, leaf in leaves(space)
        ]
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

    def store(self, observations: Sequence[Any], arrays: Sequence[np.ndarray | None], rows: Sequence[int]) -> list[Any]:
        """Write the numeric leaves to `rows` of `arrays`. Returns a column for each other leaf, and else None."""
        loose = []
        for (path, leaf), array in zip(self._leaves, arrays, strict=True):
            values = observations
            try:
                for key in path:
                    values = [value[key] for value in values]
                if array is not None:
                    for row, value in zip(rows, map(np.asarray, values), strict=True):
                        if value.dtype != array.dtype or value.shape != leaf.shape:
                            value = _new_column([value], leaf)[0]
                        array[row] = value
            except _MISFITS as error:
                raise self._misfit(path, error) from error
            loose.append(values if array is None else None)
        return loose

    def load(self, arrays: Sequence[np.ndarray | None], loose: Sequence[list[Any]], rows: Sequence[int]) -> Any:
        """A new batch of some rows, from what `store` wrote and returned."""
        picked = slice(rows.start, rows.stop) if isinstance(rows, range) else None
        return self.nest(
            [
                tuple(loose[leaf][row] for row in rows)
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
    for key, values, given in _by_key(infos):
        mask = np.frombuffer(bytearray(given), bool)
        batch[key], batch[f"_{key}"] = _column(key, values, mask), mask
    return batch


def pack_infos(infos: Sequence[dict[Any, Any]]) -> PackedInfos:
    """A worker's infos by key, with numbers of one type as their bytes: pickling a NumPy scalar takes microseconds."""
    packed: PackedInfos = {}
    for key, values, given in _by_key(infos):
        form = None if key == "final_obs" else _common_form(values)
        if form is _DICTS:
            packed[key] = given, form, (pack_infos(values), len(values))
        else:
            packed[key] = given, form, np.array(values).tobytes() if form else values
    return packed


def join_infos(parts: Sequence[PackedInfos], counts: Sequence[int], within: np.ndarray | None = None) -> dict[Any, Any]:
    """What `batch_infos` gives, from the packed infos of workers that have `counts` envs.

    For the dicts under a key, `within` is the mask of the envs that gave one.
    """
    batch: dict[Any, Any] = {}
    for key in dict.fromkeys(chain.from_iterable(parts)):
        given = [part[key][0] if key in part else bytes(count) for part, count in zip(parts, counts, strict=True)]
        mask = np.frombuffer(bytearray().join(given), bool)
        if within is not None:
            mask = _spread(mask, within)
        _, forms, contents = zip(*[part[key] for part in parts if key in part], strict=True)
        column: Any
        if forms[0] is None or forms.count(forms[0]) < len(forms):
            column = _column(key, list(chain.from_iterable(map(_values, forms, contents))), mask)
        elif forms[0] == _DICTS:
            dicts, sizes = zip(*contents, strict=True)
            column = join_infos(dicts, sizes, mask)
        else:
            column = _spread(_unpacked(forms[0], bytearray().join(contents)), mask)
        batch[key], batch[f"_{key}"] = column, mask
    return batch


def _by_key(infos: Sequence[dict[Any, Any]]) -> Iterable[tuple[Any, Sequence[Any], bytes]]:
    """Each key, its values, and a byte for each env that tells whether it gave one."""
    if not any(infos):
        return ()
    orders = list(map(tuple, infos))
    if orders.count(orders[0]) == len(orders):
        return zip(orders[0], zip(*[info.values() for info in infos], strict=True), repeat(b"\1" * len(infos)))
    return [
        (key, [info[key] for info in infos if key in info], bytes([key in info for info in infos]))
        for key in dict.fromkeys(chain.from_iterable(orders))
    ]


def _common_form(values: Sequence[Any]) -> Form | None:
    kind, *others = set(map(type, values))
    if others or (kind is int and not -(2**63) <= min(values) <= max(values) < 2**63):
        return None
    if kind is not np.ndarray:
        return _FORMS.get(kind)
    (dtype, shape), *other_forms = {(value.dtype, value.shape) for value in values}
    is_plain = dtype.kind in "biuf" and dtype.isnative and shape and all(shape)
    return (dtype.char, shape, False) if is_plain and not other_forms else None


def _unpacked(form: Form, data: bytearray) -> np.ndarray:
    array = np.frombuffer(data, form[0])
    return array.reshape(-1, *form[1]) if form[1] else array


def _values(form: Form | None, content: Any) -> Iterable[Any]:
    if form is None:
        return content
    if form == _DICTS:
        packed, count = content
        dicts: list[dict[Any, Any]] = [{} for _ in range(count)]
        for key, (given, *entry) in packed.items():
            for info, value in zip(compress(dicts, given), _values(*entry), strict=True):
                info[key] = value
        return dicts
    array = _unpacked(form, bytearray(content))
    return array.tolist() if form[2] else array


def _column(key: Any, values: Any, mask: np.ndarray) -> Any:
    return (_objects if key == "final_obs" else _column_for(frozenset(map(type, values))))(values, mask)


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
    return _spread(given, mask)


def _spread(given: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`given` at the rows of `mask`, and zeros at the others."""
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
