"""Checks of arguments that many callers take."""

from collections.abc import Collection
from numbers import Real
from typing import Any

from .errors import ConfigError, unknown


def whole_number(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """`value` as an int. Whole floats pass, since `1e5` is how people write large counts."""
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()
    if not is_whole or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ConfigError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def share(name: str, value: Any, most: float = 100) -> float:
    """`value` as a float from 0 to `most`."""
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) <= most:
        raise ConfigError(f"{name} must be a number from 0 to {most:g}, not {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. Text is refused, since "false" would count as true."""
    if value not in (True, False):
        raise ConfigError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """`value`, if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(unknown(name, value, choices))
    return value
