"""An env's spaces in the terms of a LeRobot set."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ....actions.layout import ActionLayout, stored_parts
from ....support.errors import ConfigError
from ...formats.lerobot.extension import Additions, Feature, Role
from .features import SMALLEST_PICTURE, FeatureList

_TASK_KEYS = ("instruction", "mission", "task")
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class SpaceLeaf(NamedTuple):
    """An array or a text within a space, and the keys that lead to it."""

    keys: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys))

    def pick(self, value: Any) -> Any:
        """This leaf of an observation or action, as a new array or a text."""
        value = reduce(getitem, self.keys, value)
        if not isinstance(self.space, _ARRAYS):
            return str(value)
        array, shape = np.array(value, self.space.dtype), self.space.shape or ()
        if array.shape != shape and array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"{self.name or 'a value'} has shape {array.shape}, which is not in {self.space}")
        return array.reshape(shape)


class EnvFeatures:
    """Nested names are joined with dots. A bare observation is called `state`, or `image`."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, lossless: bool) -> None:
        self._acted = list(_leaves(action_space))
        for leaf in self._acted:
            if not isinstance(leaf.space, _ARRAYS):
                raise ConfigError(f"actions must be made of arrays and numbers to be recorded, not of {leaf.space}")
        by_name = {leaf.name: leaf.space for leaf in self._acted}
        parts = stored_parts(_bare({name: np.zeros((1, *space.shape), space.dtype) for name, space in by_name.items()}))
        self._layout = ActionLayout.recorded(parts)
        features = FeatureList()
        features.add_action(parts)
        self.observed: dict[Feature, SpaceLeaf] = {}
        self.task: SpaceLeaf | None = None
        for leaf in _leaves(observation_space):
            role, dtype = _role(leaf), leaf.space.dtype.name if isinstance(leaf.space, _ARRAYS) else "string"
            if role == "text" and self.task is None and (leaf.name or "task").lower() in _TASK_KEYS:
                self.task = leaf
            else:
                name = leaf.name or ("image" if role == "camera" else "state")
                self.observed[features.add(role, name, leaf.space.shape or (), dtype, lossless=lossless)] = leaf
        features.add_reward("float64")
        features.add_ends()
        declared = by_name[""] if "" in by_name else spaces.Dict(sorted(by_name.items()))
        self.additions = Additions(features.finished(), parts, declared, is_growing=True)

    def flat_action(self, action: Any) -> np.ndarray:
        by_name = {leaf.name: leaf.pick(action) for leaf in self._acted}
        return self._layout.flatten(by_name) if self._layout.is_dict else by_name[""]


def _bare(by_name: dict[str, Any]) -> Any:
    return by_name.get("", by_name)


def _leaves(space: Any, keys: tuple[Any, ...] = ()) -> Iterator[SpaceLeaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(child, (*keys, key))
    elif not isinstance(space, _ARRAYS | spaces.Text) and space.dtype != np.dtype(str):
        raise ConfigError(f"{space} cannot be recorded, since its values are not arrays of one shape or text")
    elif 0 not in (space.shape or ()):
        yield SpaceLeaf(keys, space)


def _role(leaf: SpaceLeaf) -> Role:
    space = leaf.space
    if not isinstance(space, _ARRAYS):
        return "text"
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or (space.high != 255).any():
        return "sensor"
    is_flat = len(space.shape) >= 2 and space.shape[2:] in ((), (1,), (3,))
    return "camera" if is_flat and min(space.shape[:2]) >= SMALLEST_PICTURE else "sensor"
