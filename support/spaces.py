"""Walking the leaves of a nested Gymnasium space."""

from collections.abc import Iterator
from typing import Any

from gymnasium import spaces

KeyPath = tuple[Any, ...]  # the keys of Dicts, and the positions in Tuples, that lead to a leaf


def leaves(space: spaces.Space, path: KeyPath = (), tuples: bool = True) -> Iterator[tuple[KeyPath, Any]]:
    """Each leaf with its path, in the space's own order. Without `tuples`, a Tuple counts as a leaf."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from leaves(child, (*path, key), tuples)
    elif tuples and isinstance(space, spaces.Tuple):
        for position, child in enumerate(space):
            yield from leaves(child, (*path, position), tuples)
    else:
        yield path, space


def value_at(value: Any, path: KeyPath) -> Any:
    """The part of an observation or an action that belongs to the leaf at `path`."""
    for key in path:
        value = value[key]
    return value
