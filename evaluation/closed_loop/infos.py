"""Reading an env's info."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...support.success import is_number


def either(earlier: bool | None, later: bool | None) -> bool | None:
    """Whether one of two reports was a success, or None if neither said."""
    return earlier if later is None else bool(earlier) or later


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The single numbers, with nested keys joined by "/"."""
    numbers = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers.update(numbers_in(value, f"{prefix}{key}/"))
        elif is_number(value):
            numbers[f"{prefix}{key}"] = float(np.asarray(value).item())
    return numbers
