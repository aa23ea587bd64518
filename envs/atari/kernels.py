"""The loops over a screen's pixels, compiled. Frames are compared a word of eight pixels at a time."""

import numpy as np
from numba import njit

WORD = 8
ROW_WORDS = 160 // WORD  # every game's screen is as wide


@njit(cache=True)
def absorb(screen: np.ndarray, frame: np.ndarray, changed: np.ndarray, known: np.ndarray) -> int:
    """Copy `screen` into `frame`, setting a bit in `changed` for each word that differed in each row.

    Stops at a pixel whose colour is not `known` and returns its flat position; else −1.
    """
    new, old = screen.view(np.uint64), frame.view(np.uint64)
    for y in range(len(new)):
        difference = np.uint64(0)
        for word in range(ROW_WORDS):  # no early exit, so that it compiles to vector instructions
            difference |= new[y, word] ^ old[y, word]
        if not difference:
            continue
        for word in range(ROW_WORDS):
            if new[y, word] != old[y, word]:
                for x in range(WORD * word, WORD * (word + 1)):
                    if not known[screen[y, x]]:
                        return y * WORD * ROW_WORDS + x
                old[y, word] = new[y, word]
                changed[y] |= 1 << word
    return -1


@njit(cache=True)
def repaint(
    frames: np.ndarray,
    changed: np.ndarray,
    colours: np.ndarray,
    picture: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    shrunk: np.ndarray,
) -> None:
    """Bring `picture` up to `colours[frames[0], frames[1]]` and `shrunk` up to it, then clear `changed`."""
    for y in range(len(picture)):
        if changed[y]:
            for word in range(ROW_WORDS):
                if changed[y] >> word & 1:
                    for channel in range(picture.shape[2]):
                        for x in range(np.uint64(WORD * word), np.uint64(WORD * (word + 1))):
                            picture[y, x, channel] = colours[frames[0, y, x], frames[1, y, x], channel]
    shrink_changed(picture, changed, rows, columns, shrunk)
    for y in range(len(changed)):
        changed[y] = 0


@njit(cache=True)
def shrink_changed(
    picture: np.ndarray, changed: np.ndarray, rows: np.ndarray, columns: np.ndarray, shrunk: np.ndarray
) -> None:
    """Average again each pixel of `shrunk` that covers a changed word, adding in OpenCV's order and precision."""
    for y in range(len(rows)):
        row = rows[y]
        words = 0
        for source_y in range(row.start, row.stop):
            words |= changed[source_y]
        if not words:
            continue
        for x in range(len(columns)):
            column = columns[x]
            if not words & column.words:
                continue
            for channel in range(picture.shape[2]):
                total = np.float32(0)
                for source_y in range(row.start, row.stop):
                    line = np.float32(0)
                    for source_x in range(column.start, column.stop):
                        line += (
                            np.float32(picture[source_y, source_x, channel]) * column.weights[source_x - column.start]
                        )
                    total += line * row.weights[source_y - row.start]
                shrunk[y, x, channel] = np.rint(total)
