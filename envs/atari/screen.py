"""The emulator's screen, read only when it is needed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .canvas import Canvas
from .kernels import has_new_colour

if TYPE_CHECKING:
    from ...wrappers.warp_frame import Warp


class Display:
    """Reads a game's screen as palette indices, 20 times faster than as RGB, and paints pairs of them.

    ale-py does not give out its palette, so each colour is learnt from the first frame that shows it.
    """

    def __init__(self, game: Any) -> None:
        self._game = game
        self._known = np.zeros(256, np.bool_)
        self._palette = np.zeros((256, 1 if game._obs_type == "grayscale" else 3), np.uint8)
        self._canvases: dict[Warp | None, Canvas] = {}
        self._last_read = game.ale.getScreen()
        self._learn(self._last_read)

    def read(self) -> np.ndarray:
        indices = self._game.ale.getScreen()
        if has_new_colour(indices, self._last_read, self._known):
            self._learn(indices)
        self._last_read = indices
        return indices

    def paint(self, first: np.ndarray, second: np.ndarray, warp: "Warp | None") -> np.ndarray:
        """The brighter of two frames at each pixel, warped."""
        canvas = self._canvases.get(warp)
        if canvas is None:
            canvas = self._canvases[warp] = Canvas(self._game.observation_space.shape, self._palette, first, warp)
        return canvas.paint(first, second)

    def _learn(self, indices: np.ndarray) -> None:
        colours, places = np.unique(indices, return_index=True)
        self._palette[colours] = self._game._get_obs().reshape(indices.size, -1)[places]
        self._known[colours] = True
        for canvas in self._canvases.values():
            canvas.use_palette(self._palette)


class Screen:
    """Stands for a frame, in as much as FrameSkip and WarpFrame use one.

    A new Screen is live, like an array that the emulator keeps drawing in; `copy` holds the picture of the moment.
    """

    __slots__ = ("_display", "_indices", "_pooled_with")

    def __init__(
        self, display: Display, indices: np.ndarray | None = None, pooled_with: np.ndarray | None = None
    ) -> None:
        self._display, self._indices, self._pooled_with = display, indices, pooled_with

    def copy(self) -> "Screen":
        return Screen(self._display, self._read(), self._pooled_with)

    def pooled(self, later: "Screen") -> "Screen":
        return Screen(self._display, self._read(), later._read())

    def warped(self, warp: "Warp | None") -> np.ndarray:
        indices = self._read()
        return self._display.paint(indices, indices if self._pooled_with is None else self._pooled_with, warp)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.warped(None), dtype)

    def _read(self) -> np.ndarray:
        return self._display.read() if self._indices is None else self._indices
