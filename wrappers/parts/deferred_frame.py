"""Frames whose pixels are read only if they are needed."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np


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
