"""The loops over a screen's pixels, compiled. Frames are compared a word of eight pixels at a time."""

import numpy as np
from numba import njit

WORD = 8


@njit(cache=True)
def has_new_colour(indices: np.ndarray, checked: np.ndarray, known: np.ndarray) -> bool:
    """Whether `indices` shows a colour that is not `known`, given that `checked` shows none."""
    words, checked_words = indices.view(np.uint64), checked.view(np.uint64)
    for y in range(words.shape[0]):
        if _row_differs(words, checked_words, y):
            for word in range(words.shape[1]):
                if words[y, word] != checked_words[y, word]:
                    for x in range(WORD * word, WORD * (word + 1)):
                        if not known[indices[y, x]]:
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
) -> None:
    """Make `picture` equal `colours[first, second]`. `changed` gets a bit for each repainted word of each row."""
    first_words, second_words = first.view(np.uint64), second.view(np.uint64)
    old_first, old_second = painted_from[0], painted_from[1]
    for y in range(len(picture)):
        changed[y] = 0
        if not (_row_differs(first_words, old_first, y) or _row_differs(second_words, old_second, y)):
            continue
        for word in range(first_words.shape[1]):
            if first_words[y, word] != old_first[y, word] or second_words[y, word] != old_second[y, word]:
                old_first[y, word], old_second[y, word] = first_words[y, word], second_words[y, word]
                changed[y] |= 1 << word
                for channel in range(picture.shape[2]):
                    for x in range(np.uint64(WORD * word), np.uint64(WORD * (word + 1))):
                        picture[y, x, channel] = colours[first[y, x], second[y, x], channel]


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


@njit(inline="always")
def _row_differs(words: np.ndarray, others: np.ndarray, y: int) -> bool:
    difference = np.uint64(0)
    for word in range(words.shape[1]):  # no early exit, so that it compiles to vector instructions
        difference |= words[y, word] ^ others[y, word]
    return bool(difference)
