"""Batches of recorded observations, in which each row follows one episode after another."""

import heapq
import math
import weakref
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from ..episodes import Dataset, Episode, ObservationStream
from ..frames.resize import Size

_AHEAD_MB = 96


class Place(NamedTuple):
    """Where a row is: the episode, its position in the dataset, and the step."""

    episode: Episode
    position: int
    step: int


@dataclass(frozen=True)
class View:
    """What a policy is shown. `history=None` gives no history axis."""

    cameras: Sequence[str]
    image_size: Size | None
    history: int | None
    stride: int
    instruction: bool

    def unseen(self, step: int) -> range:
        """The steps of the history at `step` that the prediction before it has not read."""
        return range(max(0, step + 1 - min(self.history or 1, self.stride)), step + 1)


def batches(
    dataset: Dataset, positions: Sequence[int], rows: int, view: View
) -> Generator[tuple[list[Place | None], dict[str, Any]], None, None]:
    """Each row's place and the batch there. A row with no episode left has no place, and keeps its observation.

    Frames are decoded ahead, while the caller works on the batch.
    """
    space = dataset.observation_space(view.cameras, view.image_size)
    moment_mb = sum(math.prod(space[camera].shape or ()) for camera in view.cameras) / 2**20
    ahead_mb = max(_AHEAD_MB / rows, 2 * moment_mb * min(view.history or 1, view.stride))  # the next batch at least
    windows: list[deque[dict[str, Any]]] = [deque(maxlen=view.history or 1) for _ in range(rows)]
    instructions = [""] * rows
    spare: dict[str, list[bytearray]] = {camera: [] for camera in view.cameras}
    with ExitStack() as cleanup:
        walks = [
            cleanup.enter_context(closing(_walk(dataset, share, view, ahead_mb, window)))
            for share, window in zip(_shares(dataset, positions, rows), windows, strict=True)
        ]
        while any(places := [next(walk, None) for walk in walks]):
            seen = [observation for window in windows for observation in window]
            batch: dict[str, Any] = {}
            for key in space:
                values = [observation[key] for observation in seen]
                column = _stack_frames(values, spare[key]) if key in spare else np.array(values)
                batch[key] = column if view.history is None else column.reshape(rows, -1, *column.shape[1:])
            if view.instruction:
                for row, place in enumerate(places):
                    if place:
                        instructions[row] = place.episode.instruction_at(place.step)
                batch["instruction"] = tuple(instructions)
            yield places, batch


def _stack_frames(frames: list[np.ndarray], spare: list[bytearray]) -> np.ndarray:
    """The frames as one array, in memory that is used again once the policy has let go of it and of its views.

    The page faults of new memory for each batch cost half as much as decoding.
    """
    memory = spare.pop() if spare else bytearray(len(frames) * frames[0].nbytes)
    stack = np.ndarray((len(frames), *frames[0].shape), np.uint8, memory)
    weakref.finalize(stack, spare.append, memory)
    return np.stack(frames, out=stack)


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


def _walk(
    dataset: Dataset, positions: Sequence[int], view: View, ahead_mb: float, window: deque[dict[str, Any]]
) -> Generator[Place, None, None]:
    """One row's places. At each, `window` holds the history there."""
    episodes, ahead = tee(dataset[position] for position in positions)
    moments = (
        (episode, seen)
        for episode in ahead
        for step in range(0, len(episode), view.stride)
        for seen in view.unseen(step)
    )
    with closing(ObservationStream(moments, view.cameras, view.image_size, ahead_mb)) as stream:
        for position, episode in zip(positions, episodes, strict=True):
            window.extend([next(stream)] * (view.history or 1))
            yield Place(episode, position, 0)
            for step in range(view.stride, len(episode), view.stride):
                for _ in view.unseen(step):
                    window.append(next(stream))
                yield Place(episode, position, step)
