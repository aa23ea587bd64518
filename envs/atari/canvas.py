"""A picture that is repainted, and shrunk again, only where it changed."""

import numpy as np

from ...wrappers.parts.deferred_frame import Warp
from .kernels import WORD, repaint, shrink_changed

_MOST_COVERED = 8
# The source pixels that one shrunk row or column covers: their range, their words as bits, and each one's share.
_COVER = np.dtype([("start", "u8"), ("stop", "u8"), ("words", "i8"), ("weights", "f4", _MOST_COVERED)], align=True)


class Canvas:
    """Paints pairs of index frames, pooled and warped, with the very bytes that the plain wrappers give.

    Shrinking in part is used only if it equals the warp's own resize on a picture of noise. It does not for
    other interpolations, for enlarging, or where OpenCV rounds another way; then the warp resizes each picture.
    """

    def __init__(self, shape: tuple[int, ...], palette: np.ndarray, warp: Warp | None) -> None:
        self.warp = warp
        self._colours = self._pooled(palette[:, None], palette[None, :])
        self._picture = np.zeros((*shape[:2], self._colours.shape[2]), np.uint8)
        self._shape = warp.shape if warp else shape
        self._shrunk = np.zeros((self._shape[0], self._shape[1] * self._colours.shape[2]), np.uint8)
        self._narrowed = np.zeros((shape[0], self._shrunk.shape[1]), np.float32)
        self._rows, self._columns = _covers(shape[0], self._shape[0]), _covers(shape[1], self._shape[1])
        if warp is None or not self._equals_resize(warp):
            self._rows = self._rows[:0]  # no row is shrunk in part

    def add_colour(self, index: int, palette: np.ndarray) -> None:
        """Work out how a newly learnt colour looks when pooled with each other one."""
        self._colours[index] = self._colours[:, index] = self._pooled(palette[index], palette[None, :])[0]

    def paint(self, frames: np.ndarray, changed: np.ndarray) -> np.ndarray:
        repaint(frames, changed, self._colours, self._picture, self._rows, self._columns, self._narrowed, self._shrunk)
        if len(self._rows):
            return self._shrunk.reshape(self._shape).copy()
        return self.warp.resize(self._picture) if self.warp else self._picture.reshape(self._shape).copy()

    def _pooled(self, colours: np.ndarray, others: np.ndarray) -> np.ndarray:
        pooled = np.maximum(colours, others)
        return np.atleast_3d(self.warp.recolour(pooled)) if self.warp else pooled

    def _equals_resize(self, warp: Warp) -> bool:
        noise = np.random.default_rng(0).integers(0, 256, self._picture.shape, np.uint8)
        shrink_changed(
            noise, np.full(len(noise), -1, np.int64), self._rows, self._columns, self._narrowed, self._shrunk
        )
        return self._shrunk.tobytes() == warp.resize(noise).tobytes()


def _covers(length: int, shrunk: int) -> np.ndarray:
    covers = np.zeros(shrunk, _COVER)
    for index, cover in enumerate(covers):
        # In units that make both kinds of pixel whole: a source pixel is `shrunk` long, a shrunk one `length`.
        low, high = index * length, (index + 1) * length
        pixels = range(low // shrunk, -(-high // shrunk))[:_MOST_COVERED]
        cover["start"], cover["stop"] = pixels.start, pixels.stop
        cover["words"] = sum({1 << pixel // WORD for pixel in pixels})
        shares = [(min(high, (pixel + 1) * shrunk) - max(low, pixel * shrunk)) / length for pixel in pixels]
        cover["weights"][: len(pixels)] = shares
    return covers
