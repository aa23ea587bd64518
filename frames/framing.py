"""Fitting an image of any shape into a frame of a given size."""

from dataclasses import dataclass

import numpy as np

from .resize import Size, resize, resize_nearest

RESIZE_MODES = ("stretch", "pad", "crop")


@dataclass(frozen=True)
class Framing:
    """A (height, width), reached by stretching, by black bars as in openpi, or by cutting off the longer side."""

    size: Size
    mode: str = "stretch"

    def scaled_size(self, source: Size) -> Size:
        """The size that an image of `source` is resized to, before it is padded or cropped."""
        if self.mode == "stretch":
            return self.size
        ratios = source[0] / self.size[0], source[1] / self.size[1]
        ratio = max(ratios) if self.mode == "pad" else min(ratios)
        height, width = (max(1, int(side / ratio + 1e-6)) for side in source)
        return height, width

    def centred(self, scaled: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """An image of `scaled_size` in the middle of the frame: in `out`, or itself if it fills the frame."""
        if out is None and scaled.shape[:2] == self.size:
            return scaled
        out = np.empty((*self.size, *scaled.shape[2:]), scaled.dtype) if out is None else out
        if self.mode == "pad":
            out[...] = 0
        inner, outer = (scaled, out) if self.mode == "pad" else (out, scaled)
        top, left = ((large - small) // 2 for large, small in zip(outer.shape[:2], inner.shape[:2], strict=True))
        middle = slice(top, top + inner.shape[0]), slice(left, left + inner.shape[1])
        if self.mode == "pad":
            out[middle] = scaled
        else:
            out[...] = scaled[middle]
        return out

    def fit(self, image: np.ndarray) -> np.ndarray:
        """`image` in the frame. One of the right size is returned itself."""
        scale = resize if image.dtype == np.uint8 else resize_nearest  # depths must not be averaged across an edge
        return self.centred(scale(image, self.scaled_size(image.shape[:2])))
