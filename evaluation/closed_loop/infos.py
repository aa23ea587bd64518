"""Reading an env's info."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_SUCCESS_KEYS = ("is_success", "success")


def success_in(info: Mapping[str, Any]) -> bool | None:
    """What the info says of success, or None if it says nothing."""
    for key in _SUCCESS_KEYS:
        if key in info and _is_number(info[key]):
            return bool(info[key])
    return None


def either(earlier: bool | None, later: bool | None) -> bool | None:
    """Whether one of two reports was a success, or None if neither said."""
    return earlier if later is None else bool(earlier) or later


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The single numbers, with nested keys joined by "/"."""
    numbers = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers.update(numbers_in(value, f"{prefix}{key}/"))
        elif _is_number(value):
            numbers[f"{prefix}{key}"] = float(np.asarray(value).item())
    return numbers


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.size == 1
    return isinstance(value, int | float)
