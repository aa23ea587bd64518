"""Batches of recorded observations, in which each row follows one episode after another."""

import heapq
import math
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import count, tee
from typing import Any, NamedTuple

import numpy as np

from ...episodes import Dataset, Episode, ObservationStream
from ...episodes.storage.decoders import Decoders
from ...episodes.storage.video import VideoTrack
from ...episodes.windows import history_steps
from ...frames.buffers import Buffers
from ...frames.sizing import Sizing, framed_shape, framing_of
from .frame_batches import FrameBatches

# Decoded ahead for each row. Video is cheaper in longer runs of frames; for stills more memory only costs time.
_AHEAD_MB, _AHEAD_MB_OF_VIDEO = 12, 32
_MOST_DECODERS = 256

Window = deque[dict[str, Any]]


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

    def unseen(self, step: int) -> list[int]:
        """The steps of the history at `step` that the prediction before it has not read."""
        return sorted(set(history_steps(step, min(self.history or 1, self.stride)).tolist()))


def observation_shapes(dataset: Dataset, cameras: Sequence[str], size: Sizing) -> dict[str, tuple[int, ...]]:
    """The shapes of `dataset.observation_space`, without the 10 ms that it spends on the bounds of frames."""
    recorded = {camera: dataset[0].track(camera).shape for camera in cameras}
    sensors = {key: space.shape or () for key, space in dataset.observation_space([]).items()}
    return sensors | {camera: framed_shape(shape, framing_of(size, camera)) for camera, shape in recorded.items()}


def batches(
    dataset: Dataset, positions: Sequence[int], rows: int, view: View
) -> Generator[tuple[list[RowStep | None], dict[str, Any]], None, None]:
    """Each row's place and the batch there. A row with no episode left has no place, and keeps its observation.

    Frames are decoded ahead, while the caller works on the batch.
    """
    decoders = Decoders(min(2 * rows * len(view.cameras), _MOST_DECODERS))  # each row's videos, and its next episode's
    buffers = Buffers()
    depth = view.history or 1
    new_mb = min(depth, view.stride) * sum(math.prod(view.shapes[camera]) for camera in view.cameras) / 2**20
    is_video = any(isinstance(dataset[0].track(camera), VideoTrack) for camera in view.cameras)
    ahead_mb = max(_AHEAD_MB_OF_VIDEO if is_video else _AHEAD_MB, 2 * new_mb)  # the next batch at least
    frames = {
        key: FrameBatches(buffers, (rows, depth, *view.shapes[key]), dataset[0].track(key).dtype)
        for key in view.cameras
    }
    windows: list[Window] = [deque(maxlen=depth) for _ in range(rows)]
    instructions = [""] * rows
    with ExitStack() as cleanup:
        cleanup.callback(buffers.close)
        cleanup.callback(decoders.close)
        walks = []
        for row, share in enumerate(_shares(dataset, positions, rows)):
            # A frame of a history is in several batches, so it cannot live in one of them.
            slots = {camera: frames[camera].slots(row) for camera in frames if depth == 1}
            walk = _walk(dataset, share, view, ahead_mb, windows[row], slots, decoders)
            walks.append(cleanup.enter_context(closing(walk)))
        for number in count():
            places = [next(walk, None) for walk in walks]
            if not any(places):
                return
            batch: dict[str, Any] = {}
            for key in view.shapes:
                values = [[seen[key] for seen in window] for window in windows]
                column = frames[key].finish(number, values) if key in frames else np.array(values)
                batch[key] = column[:, 0] if view.history is None else column
            if view.instruction:
                for row, place in enumerate(places):
                    if place:
                        instructions[row] = place.episode.instruction_at(place.step)
                batch["instruction"] = tuple(instructions)
            yield places, batch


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
    dataset: Dataset,
    positions: Sequence[int],
    view: View,
    ahead_mb: float,
    window: Window,
    slots: Mapping[str, Iterator[np.ndarray]],
    decoders: Decoders,
) -> Generator[RowStep, None, None]:
    """One row's places. At each, `window` holds the history there."""
    episodes, ahead = tee(dataset[position] for position in positions)
    moments = (
        (episode, seen)
        for episode in ahead
        for step in range(0, len(episode), view.stride)
        for seen in view.unseen(step)
    )
    with closing(ObservationStream(moments, view.cameras, view.image_size, ahead_mb, None, slots, decoders)) as stream:
        for position, episode in zip(positions, episodes, strict=True):
            window.extend([next(stream)] * (view.history or 1))
            yield RowStep(episode, position, 0)
            for step in range(view.stride, len(episode), view.stride):
                for _ in view.unseen(step):
                    window.append(next(stream))
                yield RowStep(episode, position, step)
