"""The last few frames as one observation."""

import gymnasium
import numpy as np

from ..support.arguments import one_of, whole_number
from .parts.base import Info, Reset, WrapperTraits
from .parts.frame_wrapper import FrameWrapper, KeyPath, Keys

MAX_SIZE = 1024


class FrameStack(FrameWrapper):
    """Stacks the last `size` frames on a new leading axis, oldest first.

    A new episode's stack is padded with its first frame, or with zeros if `padding="zero"`.
    """

    traits = WrapperTraits(place=7.1)
    _STATE = ("_rings",)

    def __init__(self, env: gymnasium.Env, size: int = 4, keys: Keys = None, padding: str = "first") -> None:
        super().__init__(env, keys, size=size, padding=padding)
        self.size = whole_number("size", size, 1, MAX_SIZE)
        self.padding = one_of("padding", padding, ("first", "zero"))
        self.observation_space = self._frames.space_after(self._stacked_space)
        self._rings: dict[KeyPath, tuple[np.ndarray, int]] = {}  # the frames, and which of them is the oldest
        self._orders = [np.roll(np.arange(self.size), -oldest) for oldest in range(self.size)]

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._rings.clear()
        return super().reset(seed=seed, options=options)

    def _stacked_space(self, box: gymnasium.spaces.Box) -> gymnasium.spaces.Box:
        low, high = box.low, box.high
        if self.padding == "zero":
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        return gymnasium.spaces.Box(np.stack([low] * self.size), np.stack([high] * self.size), dtype=box.dtype.type)

    def _convert(self, frame: np.ndarray, place: KeyPath) -> np.ndarray:
        if place not in self._rings:
            box = self._frames.boxes[place]
            ring = np.zeros((self.size, *box.shape), box.dtype)
            if self.padding == "first":
                ring[:] = frame
            self._rings[place] = ring, 0
        ring, oldest = self._rings[place]
        ring[oldest] = frame
        oldest = (oldest + 1) % self.size
        self._rings[place] = ring, oldest
        return ring.take(self._orders[oldest], 0)
