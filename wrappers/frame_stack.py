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
    With `channel_axis`, 0 or -1, frames are joined along that axis instead: three of (3, H, W) give (9, H, W).
    An (H, W) frame counts as one channel.
    """

    traits = WrapperTraits(place=7.1)
    _STATE = ("_rings",)

    def __init__(
        self,
        env: gymnasium.Env,
        size: int = 4,
        keys: Keys = None,
        padding: str = "first",
        channel_axis: int | None = None,
    ) -> None:
        super().__init__(env, keys, size=size, padding=padding, channel_axis=channel_axis)
        self.size = whole_number("size", size, 1, MAX_SIZE)
        self.padding = one_of("padding", padding, ("first", "zero"))
        self.channel_axis = None if channel_axis is None else whole_number("channel_axis", channel_axis, -1, 0)
        for place, box in self._frames.boxes.items():
            if self.channel_axis is not None and len(box.shape) == 3 and box.shape[self.channel_axis] > min(box.shape):
                raise self._frames.refusal(
                    place, f"has shape {box.shape}, whose channels are not on axis {channel_axis}"
                )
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
        low, high = (self._joined(np.stack([bound] * self.size)) for bound in (low, high))
        return gymnasium.spaces.Box(low, high, dtype=box.dtype.type)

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
        return self._joined(ring.take(self._orders[oldest], 0))

    def _joined(self, stack: np.ndarray) -> np.ndarray:
        if self.channel_axis is None or stack.ndim == 1:
            return stack
        if stack.ndim == 3:  # gray frames
            return stack if self.channel_axis == 0 else np.stack(list(stack), axis=-1)
        return stack.reshape(-1, *stack.shape[2:]) if self.channel_axis == 0 else np.concatenate(list(stack), axis=-1)
