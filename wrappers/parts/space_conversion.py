"""Spaces from Gymnasium's classes to Gym's, and back."""

import copy
from collections import OrderedDict
from typing import Any

import gymnasium
import numpy as np

from ...support.errors import require

gym = require("gym", "gym")


class _Borrowed:
    """Stands for a space that the other library has no class for."""

    def __init__(self, original: Any) -> None:
        super().__init__(original.shape, original.dtype)  # type: ignore[call-arg]
        self.original = original

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.sample(*args, **kwargs)

    def seed(self, seed: int | None = None) -> Any:
        self.original.seed(seed)
        return [seed]

    def contains(self, x: Any) -> bool:
        return self.original.contains(x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Borrowed) and self.original == other.original

    def __repr__(self) -> str:
        return repr(self.original)


class BorrowedByGym(_Borrowed, gym.Space):  # type: ignore[name-defined]
    """A Gymnasium space as a `gym.Space`."""


class BorrowedByGymnasium(_Borrowed, gymnasium.Space):
    """A Gym space as a `gymnasium.Space`."""


def to_gym(space: gymnasium.Space) -> Any:
    return _convert(space, gymnasium.spaces, gym.spaces, BorrowedByGym)


def to_gymnasium(space: Any) -> gymnasium.Space:
    return _convert(space, gym.spaces, gymnasium.spaces, BorrowedByGymnasium)


def _convert(space: Any, source: Any, target: Any, borrowed: type) -> Any:
    def convert(part: Any) -> Any:
        return _convert(part, source, target, borrowed)

    def is_plain(name: str) -> bool:  # older Gyms lack some classes, and a subclass may hold other values
        return type(space) is getattr(source, name, None) and hasattr(target, name)

    if isinstance(space, target.Space):
        return space
    if isinstance(space, _Borrowed):
        return space.original
    if isinstance(space, source.Box):
        return target.Box(space.low, space.high, space.shape, space.dtype)
    if isinstance(space, source.Discrete):
        return target.Discrete(int(space.n), start=int(space.start))
    if isinstance(space, source.MultiDiscrete) and not np.any(getattr(space, "start", 0)):
        return target.MultiDiscrete(space.nvec, space.dtype)
    if isinstance(space, source.MultiBinary):
        return target.MultiBinary(space.n)
    if isinstance(space, source.Tuple):
        return target.Tuple([convert(part) for part in space.spaces])
    if isinstance(space, source.Dict):
        return target.Dict(OrderedDict((key, convert(part)) for key, part in space.spaces.items()))
    if is_plain("Text"):
        characters = space.characters if hasattr(space, "characters") else space.charset  # gym 0.25's name
        return target.Text(space.max_length, min_length=space.min_length, charset="".join(sorted(characters)))
    if is_plain("Sequence") and not getattr(space, "stack", False):
        return target.Sequence(convert(space.feature_space))
    return borrowed(copy.deepcopy(space))
