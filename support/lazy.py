"""A property that is computed once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy_property(Generic[Value]):
    """`functools.cached_property` as Python 3.12 has it.

    Before that version it holds one lock for all instances while it computes. Threads then wait for each other, and a
    child that is forked meanwhile waits for ever.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
