"""The last few frames as one observation."""

import gymnasium
import numpy as np

from ..support.arguments import one_of, whole_number
from .base import Info, Reset
from .frame_wrapper import FrameWrapper
from .selection import Keys, Place

MAX_SIZE = 1024


class FrameStack(FrameWrapper):
    """Stacks the last `size` frames on a new leading axis, oldest first.

    A new episode's stack is padded with its first frame, or with zeros if `padding="zero"`.
    """

    def __init__(self, env: gymnasium.Env, size: int = 4, keys: Keys = None, padding: str = "first") -> None:
        super().__init__(env, keys, size=size, padding=padding)
        self.size = whole_number("size", size, 1, MAX_SIZE)
        self.padding = one_of("padding", padding, ("first", "zero"))
        self.observation_space = self._frames.space_after(self._stacked_space)
        self._history: dict[Place, list[np.ndarray]] = {}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._history.clear()
        return super().reset(seed=seed, options=options)

    def _stacked_space(self, box: gymnasium.spaces.Box) -> gymnasium.spaces.Box:
        low, high = box.low, box.high
        if self.padding == "zero":
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        return gymnasium.spaces.Box(np.stack([low] * self.size), np.stack([high] * self.size), dtype=box.dtype.type)

    def _convert(self, frame: np.ndarray, place: Place) -> np.ndarray:
        frame = np.array(frame, self._frames.boxes[place].dtype)  # a copy: an env may draw each frame in one array
        if place not in self._history:
            self._history[place] = [frame if self.padding == "first" else np.zeros_like(frame)] * self.size
        history = self._history[place]
        del history[0]
        history.append(frame)
        return np.array(history)
