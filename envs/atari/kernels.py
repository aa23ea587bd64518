"""The loops over a screen's pixels, compiled. Frames are compared eight pixels, one word, at a time."""

import numpy as np
from numba import njit


@njit(cache=True)
def has_new_colour(indices: np.ndarray, checked: np.ndarray, known: np.ndarray) -> bool:
    """Whether `indices` shows a colour that is not `known`, given that `checked` shows none."""
    pixels = indices.reshape(-1)
    words, checked_words = pixels.view(np.uint64), checked.reshape(-1).view(np.uint64)
    for word in range(words.size):
        if words[word] != checked_words[word]:
            for pixel in range(8 * word, 8 * word + 8):
                if not known[pixels[pixel]]:
                    return True
    return False


@njit(cache=True)
def repaint(
    picture: np.ndarray,
    changed: np.ndarray,
    painted_from: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    colours: np.ndarray,
) -> bool:
    """Make `picture` equal `colours[first, second]`, mark the tiles that `changed`, and say whether any did."""
    height, width, channels = picture.shape
    tile_height, tile_width = height // changed.shape[0], width // changed.shape[1]
    old, new_first, new_second = painted_from.view(np.uint64), first.view(np.uint64), second.view(np.uint64)
    changed[:] = False
    for y in range(height):
        for word in range(width // 8):
            if new_first[y, word] == old[0, y, word] and new_second[y, word] == old[1, y, word]:
                continue
            old[0, y, word], old[1, y, word] = new_first[y, word], new_second[y, word]
            for x in range(8 * word, 8 * word + 8):
                for channel in range(channels):
                    value = colours[first[y, x], second[y, x], channel]
                    if picture[y, x, channel] != value:
                        picture[y, x, channel] = value
                        changed[y // tile_height, x // tile_width] = True
    return changed.any()  # type: ignore[return-value]


@njit(cache=True)
def gather_tiles(picture: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The changed tiles in a strip, joined at their longer sides, where OpenCV is quickest."""
    height, width = picture.shape[0] // changed.shape[0], picture.shape[1] // changed.shape[1]
    count = changed.sum()
    rows, columns = (count, 1) if width >= height else (1, count)
    strip = np.empty((rows * height, columns * width, picture.shape[2]), np.uint8)
    _move_tiles(picture, changed, strip, True)
    return strip


@njit(cache=True)
def scatter_tiles(strip: np.ndarray, changed: np.ndarray, picture: np.ndarray) -> None:
    """Put a strip's tiles back in their places."""
    _move_tiles(picture, changed, strip, False)


@njit(cache=True)
def _move_tiles(picture: np.ndarray, changed: np.ndarray, strip: np.ndarray, to_strip: bool) -> None:
    grid, line = picture.reshape(picture.shape[0], -1), strip.reshape(strip.shape[0], -1)
    height, width = grid.shape[0] // changed.shape[0], grid.shape[1] // changed.shape[1]
    top = left = 0
    for row in range(changed.shape[0]):
        for column in range(changed.shape[1]):
            if not changed[row, column]:
                continue
            for y in range(height):
                in_grid, in_line = grid[row * height + y, column * width :], line[top + y, left:]
                source, target = (in_grid, in_line) if to_strip else (in_line, in_grid)
                for x in range(width):
                    target[x] = source[x]
            left += width
            if left == line.shape[1]:
                top, left = top + height, 0
