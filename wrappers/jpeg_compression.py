"""Frames as JPEG."""

import gymnasium
import numpy as np

from ..frames.compression import encode
from ..support.arguments import whole_number
from .parts.frame_wrapper import FrameWrapper, ImageBytes, KeyPath, Keys
from .parts.layers import WrapperTraits


class JpegCompression(FrameWrapper):
    """Turns gray or RGB images into JPEG `bytes`, which `gymreel.frames.decode` or any viewer opens."""

    traits = WrapperTraits(place=9.1, needs_images=True)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, quality: int = 95, keys: Keys = None) -> None:
        super().__init__(env, keys, quality=quality)
        self.quality = whole_number("quality", quality, 1, 100)
        self._frames.require_uint8()
        self._frames.require_channels_last((1, 3))
        self.observation_space = self._frames.space_after(lambda box: ImageBytes(box.shape, self.quality))

    def _convert(self, frame: np.ndarray, place: KeyPath) -> bytes:
        return encode(frame, self.quality)
