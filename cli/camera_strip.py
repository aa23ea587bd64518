"""An episode's cameras side by side, in rows of a given width."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np

from ..episodes import Dataset, ObservationStream
from ..episodes.remote.storage import StorageError
from ..frames.montage import as_rgb
from ..support.errors import DatasetError
from .drawing import CARD, GAP, INK, PAGE, Colour, blank, paste, scaled, shortened, text_width, write

_UNKNOWN_RATE = 10
_DAMAGE, _GRAY = (150, 24, 24), (56, 56, 56)


def playable_cameras(dataset: Dataset) -> list[str]:
    return [name for name in dataset.cameras if name not in dataset.absent_cameras]


def playing_rate(dataset: Dataset) -> float:
    return dataset.fps or _UNKNOWN_RATE


class CameraStrip:
    """The layout of `cameras` within `width`, each row at most `tallest`. It plays the dataset's first episode."""

    def __init__(
        self,
        dataset: Dataset,
        cameras: Sequence[str],
        width: int,
        tallest: int,
        most_in_a_row: int = 4,
        background: Colour = PAGE,
    ) -> None:
        self._background = background
        self._episode = dataset[0]
        space = dataset.observation_space(cameras)
        recorded = {name: (space[name].shape or ())[:2] for name in cameras}
        aspects = {name: wide / high for name, (high, wide) in recorded.items()}
        in_a_row = math.ceil(len(cameras) / math.ceil(len(cameras) / most_in_a_row))
        rows = [cameras[start : start + in_a_row] for start in range(0, len(cameras), in_a_row)]
        fitting = ((width - GAP * (len(row) - 1)) / sum(aspects[name] for name in row) for row in rows)
        height = max(1, int(min(tallest, *fitting)))
        self._places: dict[str, tuple[int, int, int, int]] = {}  # left, top, height, width
        widths = {name: max(1, int(height * aspect)) for name, aspect in aspects.items()}
        row_widths = [sum(widths[name] + GAP for name in row) - GAP for row in rows]
        self.width = max(row_widths)
        for number, row in enumerate(rows):
            left = (self.width - row_widths[number]) // 2
            for name in row:
                self._places[name] = left, number * (height + GAP), height, widths[name]
                left += widths[name] + GAP
        self.height = len(rows) * (height + GAP) - GAP
        sizes = {place[2:] for place in self._places.values()}
        only_shrinks = len(sizes) == 1 and all(high >= height for high, _ in recorded.values())
        self._decoded_size = sizes.pop() if only_shrinks else None  # shrinking while decoding is cheaper
        self._labels = {name: _label(name, place[3]) for name, place in self._places.items() if min(place[2:]) > 60}

    @classmethod
    def for_player(cls, dataset: Dataset, cameras: Sequence[str], width: int, tallest: int) -> "CameraStrip":
        """Few cameras to a row, so that they stay large on a phone, and on gray, so that a black one shows."""
        return cls(dataset, cameras, width, tallest, most_in_a_row=2 if len(cameras) <= 4 else 3, background=_GRAY)

    def frames(self, steps: Sequence[int], mark_damage: bool = False) -> Generator[np.ndarray, None, None]:
        """The strip at each step. It is one array every time. A frame that does not decode raises, or is marked."""
        canvas = blank(self.height, self.width, self._background)
        moments = ((self._episode, step) for step in steps)
        with closing(ObservationStream(moments, list(self._places), self._decoded_size)) as stream:
            for step in steps:
                try:
                    observation = next(stream)
                except DatasetError:
                    if not mark_damage:
                        raise
                    observation = {name: self._frame_or_mark(name, step) for name in self._places}
                for name, (left, top, height, width) in self._places.items():
                    paste(canvas, scaled(as_rgb(observation[name]), (height, width)), left, top)
                    if name in self._labels:
                        paste(canvas, self._labels[name], left + 6, top + 6)
                yield canvas

    def _frame_or_mark(self, camera: str, step: int) -> np.ndarray:
        try:
            return self._episode.frames(camera)[step]
        except StorageError:
            raise
        except DatasetError:
            mark = blank(*self._places[camera][2:], _DAMAGE)
            write(mark, "does not decode", 12, len(mark) // 2, 0.6, CARD)
            return mark


def _label(name: str, room: int) -> np.ndarray:
    text = shortened(name, room - 24, 0.45)
    label = blank(20, text_width(text, 0.45) + 12, INK)
    write(label, text, 6, 14, 0.45, CARD)
    return label
