"""Graying and resizing, also of frames whose pixels are read only when they are needed."""

from dataclasses import dataclass
from typing import Any

import cv2
import gymnasium
import numpy as np

from ..frames.resize import MAX_SIDE
from ..support.arguments import flag, one_of, whole_number
from .parts.frame_wrapper import FrameWrapper, KeyPath, Keys
from .parts.layers import WrapperTraits


@dataclass(frozen=True, eq=False)
class Warp:
    """The two halves of a warp to `shape`. They stand apart so that a deferred frame can do less of each."""

    shape: tuple[int, ...]
    to_gray: bool
    interpolation: int

    def recolour(self, image: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if self.to_gray else image

    def resize(self, image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, self.shape[1::-1], interpolation=self.interpolation).reshape(self.shape)


class DeferredFrame:
    """Stands for an array, in as much as FrameSkip and WarpFrame use one. It is not an ABC, whose check is slow."""

    def copy(self) -> "DeferredFrame":
        """Keep this moment's picture. What is returned stands for its maximum with the picture of a later moment."""
        raise NotImplementedError

    def warped(self, warp: Warp | None) -> np.ndarray:
        """The pixels, warped if there is a warp."""
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.warped(None), dtype)


_INTERPOLATIONS = {"area": cv2.INTER_AREA, "linear": cv2.INTER_LINEAR}


class WarpFrame(FrameWrapper):
    """Grays images and resizes them to (height, width, channels). `keep_channel=False` drops a lone channel's axis."""

    traits = WrapperTraits(place=5.1, needs_images=True)
    _STATE = ()

    def __init__(
        self,
        env: gymnasium.Env,
        width: int = 84,
        height: int = 84,
        grayscale: bool = True,
        keys: Keys = None,
        keep_channel: bool = True,
        interpolation: str = "area",
    ) -> None:
        arguments = {"grayscale": grayscale, "keep_channel": keep_channel, "interpolation": interpolation}
        super().__init__(env, keys, width=width, height=height, **arguments)
        self.width = whole_number("width", width, 1, MAX_SIDE)
        self.height = whole_number("height", height, 1, MAX_SIDE)
        self.grayscale = flag("grayscale", grayscale)
        self.keep_channel = flag("keep_channel", keep_channel)
        self.interpolation = one_of("interpolation", interpolation, _INTERPOLATIONS)
        self._frames.require_uint8()
        self._frames.require_channels_last((1, 3, 4))
        self._warps = {place: self._warp_for(box) for place, box in self._frames.boxes.items()}
        self.observation_space = self._frames.space_after(
            lambda box: gymnasium.spaces.Box(0, 255, self._warp_for(box).shape, np.uint8)
        )

    def _warp_for(self, box: gymnasium.spaces.Box) -> Warp:
        channels_in = box.shape[2] if len(box.shape) == 3 else 1
        channels = 1 if self.grayscale else channels_in
        channel_axis = (channels,) if channels > 1 or self.keep_channel else ()
        return Warp(
            (self.height, self.width, *channel_axis), channels < channels_in, _INTERPOLATIONS[self.interpolation]
        )

    def _convert(self, frame: Any, place: KeyPath) -> np.ndarray:
        warp = self._warps[place]
        if isinstance(frame, DeferredFrame):
            return frame.warped(warp)
        return warp.resize(warp.recolour(frame))
