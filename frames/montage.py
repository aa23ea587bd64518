"""Pictures put together for people to look at."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..support.arguments import whole_number
from ..support.errors import ConfigError
from .resize import MAX_SIDE, resize


def as_rgb(image: np.ndarray) -> np.ndarray:
    """A gray, RGB or RGBA image as (H, W, 3)."""
    image = np.atleast_3d(image)
    return image[..., :3] if image.shape[2] >= 3 else np.repeat(image[..., :1], 3, axis=2)


def side_by_side(images: Iterable[np.ndarray] | Mapping[str, np.ndarray], height: int | None = None) -> np.ndarray:
    """Images from left to right at one height, by default the tallest's. The result is a new RGB array."""
    tiles = list(images.values() if isinstance(images, Mapping) else images)
    is_one_image = getattr(images, "ndim", 0) == 3 and np.shape(tiles)[-1] <= 4
    if is_one_image or not tiles or any(np.ndim(tile) not in (2, 3) for tile in tiles):
        raise ConfigError("images must be a list of one or more images, each (H, W) or (H, W, C)")
    tiles = list(map(as_rgb, tiles))
    height = max(map(len, tiles)) if height is None else whole_number("height", height, most=MAX_SIDE)
    return np.hstack([resize(tile, (height, max(1, round(tile.shape[1] * height / len(tile))))) for tile in tiles])


def bars(shares: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 as a small RGB bar chart."""
    heights = np.repeat(np.asarray(shares) * 120 + 4, 16) * (np.arange(16 * len(shares)) % 16 < 14)
    is_bar = np.arange(128, 0, -1)[:, None] <= heights
    return np.where(is_bar[..., None], np.array([50, 110, 220], np.uint8), np.uint8(240))
