"""Frames as LZ4."""

import gymnasium
import numpy as np

from ..frames.compression import encode
from .parts.frame_wrapper import FrameWrapper, KeyPath, Keys
from .parts.image_bytes import ImageBytes


class LosslessCompression(FrameWrapper):
    """Turns uint8 frames of any shape, stacks too, into `bytes` that `gymreel.frames.decode` restores exactly."""

    _STATE = ()

    def __init__(self, env: gymnasium.Env, keys: Keys = None) -> None:
        super().__init__(env, keys)
        self._frames.require_uint8()
        self.observation_space = self._frames.space_after(lambda box: ImageBytes(box.shape))

    def _convert(self, frame: np.ndarray, place: KeyPath) -> bytes:
        return encode(frame)
