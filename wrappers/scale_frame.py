"""Pixels as floats."""

import gymnasium
import numpy as np

from .parts.frame_wrapper import FrameWrapper, KeyPath, Keys
from .parts.layers import WrapperTraits

_WHITE = np.float32(255)


class ScaleFrame(FrameWrapper):
    """Turns uint8 frames into float32 from 0 to 1."""

    traits = WrapperTraits(place=5.3)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, keys: Keys = None) -> None:
        super().__init__(env, keys)
        self._frames.require_uint8()
        self.observation_space = self._frames.space_after(lambda box: gymnasium.spaces.Box(0, 1, box.shape, np.float32))

    def _convert(self, frame: np.ndarray, place: KeyPath) -> np.ndarray:
        scaled = frame.astype(np.float32)
        scaled /= _WHITE
        return scaled
