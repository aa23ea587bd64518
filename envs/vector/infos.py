"""The envs' info dicts as one dict of arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_WHOLE = (int, np.integer)
_NUMERIC = (int, float, np.number, np.bool_, np.ndarray)


def batch_infos(infos: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    """Gymnasium's layout: an array for each key, and a mask under `_key` of the envs that gave it.

    Every env has a say in an array's type, so no value is rounded or cut to fit the first.
    """
    batch: dict[Any, Any] = {}
    for key in {key: None for info in infos for key in info}:
        values = [info[key] for info in infos if key in info]
        mask = np.array([key in info for info in infos])
        kinds = set(map(type, values))
        if key == "final_obs":
            batch[key] = _objects(values, mask)
        elif all(issubclass(kind, dict) for kind in kinds):
            batch[key] = batch_infos([info.get(key, {}) for info in infos])
        elif all(issubclass(kind, _NUMERIC) for kind in kinds):
            batch[key] = _numbers(values, mask)
        else:
            batch[key] = _objects(values, mask)
        batch[f"_{key}"] = mask
    return batch


def _numbers(values: list[Any], mask: np.ndarray) -> np.ndarray:
    try:
        given = np.array(values)
    except ValueError:  # arrays of different shapes
        return _objects(values, mask)
    if given.dtype.kind == "f" and any(abs(int(value)) > 2**53 for value in values if isinstance(value, _WHOLE)):
        return _objects(values, mask)  # as floats they would be rounded
    if len(given) == len(mask):
        return given
    column = np.zeros((len(mask), *given.shape[1:]), given.dtype)
    column[mask] = given
    return column


def _objects(values: list[Any], mask: np.ndarray) -> np.ndarray:
    column = np.empty(len(mask), object)
    column[mask] = np.fromiter(values, object, len(values))
    return column
