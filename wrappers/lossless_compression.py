"""Frames as LZ4."""

import gymnasium
import numpy as np

from ..frames.compression import encode
from .parts.frame_wrapper import FrameWrapper, ImageBytes, KeyPath, Keys
from .parts.layers import WrapperTraits


class LosslessCompression(FrameWrapper):
    """Turns uint8 frames of any shape, stacks too, into `bytes` that `gymreel.frames.decode` restores exactly."""

    traits = WrapperTraits(place=9.2)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, keys: Keys = None) -> None:
        super().__init__(env, keys)
        self._frames.require_uint8()
        self.observation_space = self._frames.space_after(lambda box: ImageBytes(box.shape))

    def _convert(self, frame: np.ndarray, place: KeyPath) -> bytes:
        return encode(frame)
