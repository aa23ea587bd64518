"""The size at which each camera is wanted."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from .framing import Framing
from .resize import Size, as_size

Sizing: TypeAlias = Size | Framing | Mapping[str, Size | Framing | None] | None  # for all cameras, or by camera


def as_framing(size: Any, name: str = "image_size") -> Framing | None:
    """A user's size, checked. A bare (height, width) stretches, and None keeps the recorded size."""
    if isinstance(size, Framing):
        return size
    sides = as_size(name, size)
    return Framing(sides) if sides else None


def framing_of(sizing: Sizing, camera: str) -> Framing | None:
    """One camera's part of `sizing`. A camera that a mapping leaves out keeps its recorded size."""
    return as_framing(sizing.get(camera) if isinstance(sizing, Mapping) else sizing)


def framed_shape(recorded: tuple[int, ...], framing: Framing | None) -> tuple[int, ...]:
    """The shape that a frame of the `recorded` shape is given."""
    return (*framing.size, *recorded[2:]) if framing else recorded
