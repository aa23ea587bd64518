"""The entries of a nested observation, by dotted names such as "pixels.top"."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def entries_of(observation: Any, prefix: str = "") -> dict[str, Any]:
    """Every array or text in `observation`. One that is no dict is named "state"."""
    if not isinstance(observation, Mapping):
        return {prefix.removesuffix(".") or "state": observation}
    return {
        name: value for key, part in observation.items() for name, value in entries_of(part, f"{prefix}{key}.").items()
    }


def is_image(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim >= 3
