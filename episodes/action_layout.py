"""Recorded actions as one flat row, and back in their own structure."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces


class ActionPart(NamedTuple):
    name: str  # "" where the action is not a dict
    shape: tuple[int, ...]
    dtype: str

    @property
    def width(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ActionLayout:
    """The parts of an action, in the order that they have in a flat row."""

    parts: tuple[ActionPart, ...]

    @classmethod
    def of(cls, actions: np.ndarray | Mapping[str, np.ndarray]) -> "ActionLayout":
        """The layout of an episode's actions."""
        if isinstance(actions, Mapping):
            return cls(tuple(ActionPart(key, part.shape[1:], part.dtype.name) for key, part in sorted(actions.items())))
        is_one_float = actions.ndim == 1 and actions.dtype.kind == "f"
        return cls((ActionPart("", (1,) if is_one_float else actions.shape[1:], actions.dtype.name),))

    @property
    def is_dict(self) -> bool:
        return bool(self.parts[0].name)

    @property
    def is_discrete(self) -> bool:
        """Whether an action is one whole number, so that an episode's actions are (T,)."""
        return not self.is_dict and not self.parts[0].shape

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def slices(self) -> Iterator[tuple[ActionPart, slice]]:
        """Each part with its place in a flat row."""
        start = 0
        for part in self.parts:
            yield part, slice(start, start + part.width)
            start += part.width

    def names(self) -> list[str]:
        """A name for each value of a flat row, for recordings that store none."""
        return [
            f"{part.name or 'action'}_{number}" if part.width > 1 else part.name or "action"
            for part in self.parts
            for number in range(part.width)
        ]

    def structure(self, flat: np.ndarray) -> Any:
        """Flat actions, with any leading axes, as new arrays in the recorded structure."""
        flat = np.asarray(flat)
        if self.is_discrete:
            return flat.astype(np.int64)[()]
        if not self.is_dict:
            return flat.reshape(flat.shape[:-1] + self.parts[0].shape).astype(_space_dtype(self.parts[0]))
        return {
            part.name: flat[..., place].reshape(flat.shape[:-1] + part.shape).astype(_space_dtype(part))[()]
            for part, place in self.slices()
        }

    def flatten(self, action: Any) -> np.ndarray:
        """Structured actions, with any leading axes, as flat rows."""
        if self.is_discrete:
            return np.asarray(action)
        if not self.is_dict:
            return _flat_part(self.parts[0], action)
        if not isinstance(action, Mapping) or set(action) != {part.name for part in self.parts}:
            raise ValueError(f"an action is a dict of {', '.join(part.name for part in self.parts)}, not {action!r}")
        pieces = [_flat_part(part, action[part.name]) for part in self.parts]
        dtype = np.result_type(np.float32, *(piece.dtype for piece in pieces if piece.dtype.kind == "f"))
        return np.concatenate(pieces, axis=-1, dtype=dtype)

    def space(self, low: np.ndarray, high: np.ndarray) -> spaces.Space:
        """The smallest space that holds flat actions between these bounds."""
        by_name = {part.name: _part_space(part, low[place], high[place]) for part, place in self.slices()}
        return spaces.Dict(by_name) if self.is_dict else by_name[""]


def _flat_part(part: ActionPart, values: Any) -> np.ndarray:
    values = np.asarray(values)
    if part.shape == (1,) and values.shape[-1:] != (1,):
        return values[..., None]
    leading = values.ndim - len(part.shape)
    if leading < 0 or values.shape[leading:] != part.shape:
        raise ValueError(f"the action {part.name} has shape {values.shape}, not {part.shape}".replace("  ", " "))
    return values.reshape(*values.shape[:leading], part.width)


def _space_dtype(part: ActionPart) -> np.dtype:
    dtype = np.dtype(part.dtype)
    return np.dtype(np.int64) if dtype.kind == "b" or (dtype.kind != "f" and not part.shape) else dtype


def _part_space(part: ActionPart, low: np.ndarray, high: np.ndarray) -> spaces.Space:
    dtype = _space_dtype(part)
    if dtype.kind != "f" and not part.shape:
        start = min(0, int(low[0]))
        return spaces.Discrete(max(1, int(high[0])) - start + 1, start=start)
    if dtype.kind != "f" and part.name and len(part.shape) == 1 and low.min() >= 0 and high.max() <= 1:
        return spaces.MultiBinary(part.width)
    return spaces.Box(low.reshape(part.shape).astype(dtype), high.reshape(part.shape).astype(dtype), dtype=dtype.type)
