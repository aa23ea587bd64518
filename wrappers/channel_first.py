"""Images in the layout of convolution layers."""

import cv2
import gymnasium
import numpy as np

from .parts.frame_wrapper import FrameWrapper, KeyPath, Keys
from .parts.layers import WrapperTraits

MAX_CHANNELS = 4


class ChannelFirst(FrameWrapper):
    """Turns (H, W, C) into contiguous (C, H, W), (H, W) into (1, H, W), and a stack (N, H, W, C) into (N, C, H, W)."""

    traits = WrapperTraits(place=5.2, needs_images=True)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, keys: Keys = None) -> None:
        super().__init__(env, keys)
        for place, box in self._frames.boxes.items():
            if len(box.shape) < 2 or (len(box.shape) > 2 and box.shape[-1] > MAX_CHANNELS):
                raise self._frames.refusal(
                    place, f"has shape {box.shape}, which does not end in an image's channels: leave ChannelFirst out"
                )
        self.observation_space = self._frames.space_after(
            lambda box: gymnasium.spaces.Box(self._convert(box.low), self._convert(box.high), dtype=box.dtype.type)
        )

    def _convert(self, frame: np.ndarray, place: KeyPath = ()) -> np.ndarray:
        if frame.ndim == 3 and frame.dtype == np.uint8:  # OpenCV is four times faster at the usual case
            planes = np.empty((frame.shape[2], *frame.shape[:2]), np.uint8)
            cv2.split(frame, list(planes))
            return planes
        return (frame[None] if frame.ndim == 2 else np.moveaxis(frame, -1, -3)).copy()
