"""The emulator's screen, read only when it is needed."""

from typing import Any

import numpy as np

from ...wrappers.parts.deferred_frame import DeferredFrame, Warp
from .canvas import Canvas
from .kernels import absorb


class Screen(DeferredFrame):
    """Stands for a game's frame.

    It is live, like an array that the emulator keeps drawing in. It reads palette indices, 20 times faster than
    RGB; ale-py does not give out its palette, so each colour is learnt from the first frame that shows it.
    """

    def __init__(self, game: Any) -> None:
        self._game = game
        self._indices = game.ale.getScreen()
        self._frames = np.stack([self._indices] * 2)  # the two frames to pool
        self._earlier, self._latest = self._frames
        self._changed = np.zeros(len(self._indices), np.int64)
        self._known = np.zeros(256, np.bool_)
        self._palette = np.zeros((256, 1 if game._obs_type == "grayscale" else 3), np.uint8)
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
        return Screen, (self._game,)  # all else is a cache of what the emulator shows

    def _read_into(self, frame: np.ndarray) -> None:
        self._game.ale.getScreen(self._indices)
        while (position := absorb(self._indices, frame, self._changed, self._known)) >= 0:
            index = self._indices.flat[position]
            self._palette[index] = self._game._get_obs().reshape(self._indices.size, -1)[position]
            self._known[index] = True
            if self._canvas is not None:
                self._canvas.add_colour(index, self._palette)


class PooledScreen(DeferredFrame):
    """The brighter, at each pixel, of the picture that a Screen kept and its live one."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def warped(self, warp: Warp | None) -> np.ndarray:
        return self._screen.warped(warp, is_pooled=True)
