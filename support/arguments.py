"""Checks of arguments that many callers take. Each gives the plain Python value, or a ConfigError.

NumPy's scalars, and arrays or tensors without axes, count as the numbers that they hold. A bool is never a number.
"""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from .errors import ConfigError, unknown
from .files import local_path

ANY_SIGN = -(2**62)  # as the least of a whole number


def whole_number(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """`value` as an int. Whole floats pass, since `1e5` is how people write large counts."""
    plain = _scalar(value)
    is_whole = _is_number(plain) and abs(plain) < math.inf and plain == int(plain)
    if not is_whole or plain < least or (most is not None and plain > most):
        span = f" of at least {least}" if most is None else f" from {least} to {most}"
        raise ConfigError(f"{name} must be a whole number{'' if least == ANY_SIGN else span}, not {value!r}")
    return int(plain)


def real_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a finite float from `least` to `most`."""
    plain = _scalar(value)
    if not (_is_number(plain) and least <= plain <= most and abs(plain) < math.inf):
        lower = f" of at least {least:g}" if least > -math.inf else ""
        span = f" from {least:g} to {most:g}" if most < math.inf else lower
        raise ConfigError(f"{name} must be a number{span}, not {value!r}")
    return float(plain)


def positive_number(name: str, value: Any) -> float:
    """`value` as a finite float above 0."""
    plain = _scalar(value)
    if not (_is_number(plain) and 0 < plain < math.inf):
        raise ConfigError(f"{name} must be a number above 0, not {value!r}")
    return float(plain)


def share(name: str, value: Any, most: float = 100) -> float:
    """`value` as a float from 0 to `most`."""
    return real_number(name, value, 0, most)


def flag(name: str, value: Any) -> bool:
    """`value` as a bool; 0 and 1 pass. Text is refused, since "false" would count as true."""
    plain = _scalar(value)
    if not isinstance(plain, Real) or plain not in (0, 1):
        raise ConfigError(f"{name} must be true or false, not {value!r}")
    return bool(plain)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """`value`, if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(unknown(name, value, choices))
    return str.__str__(value)


def name_list(name: str, value: Any) -> list[str]:
    """One name, or any collection of them, as a list. A set is sorted, since its order differs from run to run."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    names = list(value) if is_collection and getattr(value, "ndim", None) != 0 else [_scalar(value)]
    if not all(isinstance(each, str) for each in names):
        raise ConfigError(f"{name} must be a name or a list of names, not {value!r}")
    names = list(map(str.__str__, names))
    return sorted(names) if isinstance(value, set | frozenset) else names


def as_path(name: str, value: Any) -> Path:
    """Text or a path object as a Path, with `~` expanded. Empty text is refused, as it would mean this folder."""
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ConfigError(f"{name} must be a path, as text or a Path, not {value!r}")
    return local_path(value, name)


def _scalar(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
