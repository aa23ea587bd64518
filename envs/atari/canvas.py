"""A picture that is repainted, and resized again, only where it changed."""

import math
from typing import TYPE_CHECKING

import numpy as np

from .kernels import gather_tiles, repaint, scatter_tiles

if TYPE_CHECKING:
    from ...wrappers.warp_frame import Warp


class Canvas:
    """Paints pairs of index frames, pooled and warped, with the very bytes that the plain wrappers give.

    A resize repeats itself: from 210×160 to 84×84, each tile of 5×40 pixels makes its own 2×21. So the tiles that
    changed are laid in a strip, resized by the warp's own call of OpenCV, and put back.
    """

    def __init__(self, shape: tuple[int, ...], palette: np.ndarray, first: np.ndarray, warp: "Warp | None") -> None:
        self._warp = warp
        self._shape = warp.shape if warp else shape
        self.use_palette(palette)
        channels = self._colours.shape[2]
        self._painted_from = np.stack([~first, ~first])  # unlike the first frame everywhere
        self._picture = np.zeros((*shape[:2], channels), np.uint8)
        self._resized = np.zeros((*self._shape[:2], channels), np.uint8)
        self._changed = np.zeros(self._finest_grid(), np.bool_)

    def use_palette(self, palette: np.ndarray) -> None:
        """Work out the colour of each pair of indices."""
        pooled = np.maximum(palette[:, None], palette[None, :])
        self._colours = (self._warp.recolour(pooled) if self._warp else pooled).reshape(256, 256, -1)

    def paint(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        changed = repaint(self._picture, self._changed, self._painted_from, first, second, self._colours)
        if self._warp is None:
            return self._picture.reshape(self._shape).copy()
        if changed:
            self._resize_tiles(self._warp, self._picture, self._changed, self._resized)
        return self._resized.reshape(self._shape).copy()

    @staticmethod
    def _resize_tiles(warp: "Warp", picture: np.ndarray, changed: np.ndarray, resized: np.ndarray) -> None:
        strip = gather_tiles(picture, changed)
        height = strip.shape[0] * resized.shape[0] // picture.shape[0]
        width = strip.shape[1] * resized.shape[1] // picture.shape[1]
        scatter_tiles(warp.resize(strip, height, width).reshape(height, width, -1), changed, resized)

    def _finest_grid(self) -> tuple[int, int]:
        """Rows and columns of tiles; one tile where they would show, as when enlarging blends neighbours."""
        if self._warp is None:
            return 1, 1
        height, width = self._shape[:2]
        grid = math.gcd(self._picture.shape[0], height), math.gcd(self._picture.shape[1], width)
        noise = np.random.default_rng(0).integers(0, 256, self._picture.shape, np.uint8)
        by_tiles = np.empty_like(self._resized)
        self._resize_tiles(self._warp, noise, np.ones(grid, np.bool_), by_tiles)
        return grid if by_tiles.tobytes() == self._warp.resize(noise, height, width).tobytes() else (1, 1)
