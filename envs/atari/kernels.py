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
    narrowed: np.ndarray,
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
    if len(rows):
        shrink_changed(picture, changed, rows, columns, narrowed, shrunk)
    for y in range(len(changed)):
        changed[y] = 0


@njit(cache=True)
def shrink_changed(
    picture: np.ndarray,
    changed: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    narrowed: np.ndarray,
    shrunk: np.ndarray,
) -> None:
    """Average what changed across into `narrowed`, then down into `shrunk`, in OpenCV's order and precision."""
    channels = picture.shape[2]
    for y in range(len(narrowed)):
        words = changed[y]
        if words:
            for x in range(len(columns)):
                column = columns[x]
                if words & column.words:
                    for channel in range(channels):
                        mean = np.float32(0)
                        for source in range(column.start, column.stop):
                            mean += np.float32(picture[y, source, channel]) * column.weights[source - column.start]
                        narrowed[y, np.uint64(x * channels + channel)] = mean

    line = np.empty(shrunk.shape[1], np.float32)
    for y in range(len(rows)):
        row = rows[y]
        words = 0
        for source in range(row.start, row.stop):
            words |= changed[source]
        if words:
            line[:] = 0
            for source in range(row.start, row.stop):
                weight = row.weights[source - row.start]
                for x in range(len(line)):
                    line[x] += narrowed[source, x] * weight
            for x in range(len(line)):
                shrunk[y, x] = np.int32(np.rint(line[x]))
