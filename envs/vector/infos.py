"""The envs' info dicts as one dict of arrays."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

_WHOLE = (int, np.integer)
_NUMERIC = (int, float, np.number, np.bool_, np.ndarray)
_LARGEST_EXACT_FLOAT = 2**53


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
