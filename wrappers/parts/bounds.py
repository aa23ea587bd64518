"""The argument of the wrappers that clip."""

from numbers import Real
from typing import Any

from ...support.errors import ConfigError


def checked_bound(bound: Any) -> float:
    if isinstance(bound, bool) or not isinstance(bound, Real) or not float(bound) > 0:
        raise ConfigError(f"bound must be a number above 0, not {bound!r}")
    return float(bound)
