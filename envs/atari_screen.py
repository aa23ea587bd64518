"""The Atari screen, read as palette indices, and pooled and shrunk again only where it changed.

The loops over pixels are compiled. They compare frames a word of eight pixels at a time.
"""

from typing import Any

import numpy as np
from numba import njit

from ..wrappers.parts.ale import Emulator
from ..wrappers.warp_frame import DeferredFrame, Warp

WORD = 8
ROW_WORDS = 160 // WORD  # every game's screen is as wide


_MOST_COVERED = 8
# The source pixels that one shrunk row or column covers: their range, their words as bits, and each one's share.
_COVER = np.dtype([("start", "u8"), ("stop", "u8"), ("words", "i8"), ("weights", "f4", _MOST_COVERED)], align=True)


class Screen(DeferredFrame):
    """Stands for a game's frame.

    It is live, like an array that the emulator keeps drawing in. It reads palette indices, 20 times faster than
    RGB; ale-py does not give out its palette, so each colour is learnt from the first frame that shows it.
    """

    def __init__(self, emulator: Emulator) -> None:
        self._emulator, self._game = emulator, emulator.game
        self._indices = self._game.ale.getScreen()
        self._frames = np.stack([self._indices] * 2)  # the two frames to pool
        self._earlier, self._latest = self._frames
        self._changed = np.zeros(len(self._indices), np.int64)
        self._known = np.zeros(256, np.bool_)
        self._palette = np.zeros((256, 3 if len(self._game.observation_space.shape) == 3 else 1), np.uint8)
        self._canvas: Canvas | None = None
        self._pooled = PooledScreen(self)
        for frame in self._frames:
            np.invert(frame, out=frame)  # unlike the screen everywhere, so that each of its colours is learnt
            self._read_into(frame)

    def copy(self) -> "PooledScreen":
        """Keep this moment's picture, to pool with a later one. Only the last one kept is there."""
        self._read_into(self._earlier)
        return self._pooled

    def warped(self, warp: Warp | None, is_pooled: bool = False) -> np.ndarray:
        if not is_pooled:
            self._read_into(self._earlier)
        self._read_into(self._latest)
        if self._canvas is None or self._canvas.warp is not warp:
            self._canvas = Canvas(self._game.observation_space.shape, self._palette, warp)
            self._changed[:] = -1
        return self._canvas.paint(self._frames, self._changed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Screen, (self._emulator,)  # all else is a cache of what the emulator shows

    def _read_into(self, frame: np.ndarray) -> None:
        self._game.ale.getScreen(self._indices)
        while (position := absorb(self._indices, frame, self._changed, self._known)) >= 0:
            index = self._indices.flat[position]
            self._palette[index] = self._emulator.picture().reshape(self._indices.size, -1)[position]
            self._known[index] = True
            if self._canvas is not None:
                self._canvas.add_colour(index, self._palette)


class PooledScreen(DeferredFrame):
    """The brighter, at each pixel, of the picture that a Screen kept and its live one."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def warped(self, warp: Warp | None) -> np.ndarray:
        return self._screen.warped(warp, is_pooled=True)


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
