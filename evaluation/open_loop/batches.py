"""Batches of recorded observations, in which each row follows one episode after another."""

import heapq
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from ...episodes import Dataset, Episode
from ...episodes.windows import history_steps
from ...frames.resize import Sizing, framed_shape, framing_of
from .frame_batches import camera_batches

_NUMBERS_AT_ONCE = 1 << 16  # of the sensors, which are gathered for many batches together


class RowStep(NamedTuple):
    """Where a row is: the episode, its position in the dataset, and the step."""

    episode: Episode
    position: int
    step: int


@dataclass(frozen=True)
class View:
    """What a policy is shown. `history=None` gives no history axis."""

    shapes: Mapping[str, tuple[int, ...]]
    cameras: Sequence[str]
    image_size: Sizing
    history: int | None
    stride: int
    instruction: bool


def observation_shapes(dataset: Dataset, cameras: Sequence[str], size: Sizing) -> dict[str, tuple[int, ...]]:
    """The shapes of `dataset.observation_space`, without the 10 ms that it spends on the bounds of frames."""
    recorded = {camera: dataset[0].track(camera).shape for camera in cameras}
    sensors = {key: space.shape or () for key, space in dataset.observation_space([]).items()}
    return sensors | {camera: framed_shape(shape, framing_of(size, camera)) for camera, shape in recorded.items()}


def walk_rows(
    dataset: Dataset, positions: Sequence[int], rows: int, view: View
) -> Generator[tuple[list[RowStep | None], dict[str, Any]], None, None]:
    """Each row's place and the batch there. A row with no episode left has no place, and keeps its observation.

    Frames are decoded ahead, while the caller works on the batch.
    """
    shares = _shares(dataset, positions, rows)
    turns = zip_longest(*(_places(dataset, share, view.stride) for share in shares))
    sensors = {name: dataset.sensor_columns[name] for name in view.shapes if name not in view.cameras}
    numbers = rows * (view.history or 1) * sum(math.prod(column.shape) for column in sensors.values())
    at_once, latest = max(1, _NUMBERS_AT_ONCE // max(numbers, _NUMBERS_AT_ONCE // 256)), [(0, 0)] * rows
    with closing(camera_batches(dataset, shares, view.cameras, view.image_size, view.history, view.stride)) as frames:
        while block := list(islice(turns, at_once)):
            at = [
                latest := [place[1:] if place else last for place, last in zip(turn, latest, strict=True)]
                for turn in block
            ]
            episodes, steps = np.array(at).transpose(2, 0, 1)
            seen = (
                (episodes, steps) if view.history is None else (episodes[..., None], history_steps(steps, view.history))
            )
            values = {name: column.at(*seen) for name, column in sensors.items()}
            texts = dataset.instructions_at(episodes.ravel(), steps.ravel()) if view.instruction else []
            for number, turn in enumerate(block):
                batch: dict[str, Any] = {name: of_block[number] for name, of_block in values.items()}
                if view.cameras:
                    batch |= next(frames)
                if view.instruction:
                    batch["instruction"] = tuple(texts[number * rows : (number + 1) * rows])
                yield list(turn), batch


def _shares(dataset: Dataset, positions: Sequence[int], rows: int) -> list[list[int]]:
    """Each row's episodes: the next one goes to the row that is free first."""
    lengths = dataset.lengths
    shares: list[list[int]] = [[] for _ in range(rows)]
    free_at = [(0, row) for row in range(rows)]
    for position in positions:
        time, row = free_at[0]
        shares[row].append(position)
        heapq.heapreplace(free_at, (time + lengths[position], row))
    return shares


def _places(dataset: Dataset, positions: Sequence[int], stride: int) -> Iterator[RowStep]:
    for position in positions:
        episode = dataset[position]
        yield from (RowStep(episode, position, step) for step in range(0, len(episode), stride))
