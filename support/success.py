"""How an env's info reports success."""

from collections.abc import Mapping
from typing import Any

import numpy as np

SUCCESS_KEYS = ("is_success", "success")


def success_in(info: Mapping[str, Any]) -> bool | None:
    """What the info says of success, or None if it says nothing."""
    for key in SUCCESS_KEYS:
        if key in info and is_number(info[key]):
            return bool(info[key])
    return None


def is_number(value: Any) -> bool:
    """Whether an info's value is a single number or flag."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.size == 1
    return isinstance(value, int | float)
