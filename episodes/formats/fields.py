"""What is stored once an episode or once a file: attributes, single values and constants."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .reader import Scan

MAX_FIELD_VALUES = 128
MAX_FIELD_CHARACTERS = 16_000
_RATE_NAMES = ("fps", "frame_rate", "control_freq", "frequency")


def add_fields(scan: Scan, fields: Mapping[str, Any]) -> None:
    """Put fields in a scan's metadata, with JSON texts parsed. What is too large or not plain data is left out."""
    for name, value in fields.items():
        plain = json_value(value) if _is_small(value) else None
        if plain is None:
            scan.left_out.append(name)
        else:
            scan.metadata[name.replace("/", ".")] = plain


def json_value(value: Any) -> Any:
    """A stored value in JSON's types, or None if it has no such form."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes | str):
        text = as_text(value)
        with suppress(ValueError, RecursionError):
            return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
        return text
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    return value if isinstance(value, int | float | dict) else None


def as_text(value: Any) -> str:
    """A string, or the first in an array of them; numbers give none."""
    first = value if isinstance(value, bytes | str) else next(iter(np.ravel(value)), "")
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first) if isinstance(first, str) else ""


def nested(value: Any, *path: str) -> Any:
    """What a field holds under these keys, through JSON texts too; None where it has no such entry."""
    for key in path:
        value = value if isinstance(value, Mapping) else json_value(value)
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def stored_rate(fields: Any) -> float | None:
    """The steps a second that one of these fields states."""
    for name, value in fields.items() if isinstance(fields, Mapping) else ():
        if name.rpartition("/")[2].lower() in _RATE_NAMES:
            with suppress(TypeError, ValueError):
                if 0 < (rate := float(np.asarray(value).item())) < math.inf:
                    return rate
    return None


def _is_small(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return value.size <= MAX_FIELD_VALUES
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return len(value if isinstance(value, bytes | str) else str(value)) <= MAX_FIELD_CHARACTERS
