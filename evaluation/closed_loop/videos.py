"""Videos of chosen episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...frames.resize import Size, resize


@dataclass(frozen=True, eq=False)
class Video:
    """One episode as an MP4 file, with a frame before each of the env's `length` steps and one at the end.

    The policy gave `actions[i]` at frame `action_frames[i]`, which is i unless it gives chunks.
    """

    path: Path
    episode: int
    score: float
    actions: Any = field(repr=False)
    length: int
    size: Size
    action_frames: np.ndarray = field(repr=False)

    def frames(self) -> Iterator[np.ndarray]:
        """The `length + 1` frames, RGB, decoded from the file one at a time."""
        import av

        with av.open(str(self.path)) as container:
            for frame in container.decode(video=0):
                yield frame.to_ndarray(format="rgb24")[: self.size[0], : self.size[1]]  # H.264 pads odd sides


def padded_array(videos: Sequence[Video], size: Size | None, every: int) -> np.ndarray:
    """The videos as uint8 (N, T, C, H, W). A shorter one rests on its last frame."""
    size = size or videos[0].size
    array = np.empty((len(videos), max(video.length for video in videos) // every + 1, 3, *size), np.uint8)
    for clip, video in zip(array, videos, strict=True):
        for position, frame in enumerate(islice(video.frames(), 0, None, every)):
            clip[position] = resize(frame, size).transpose(2, 0, 1)
        last = video.length // every
        clip[last + 1 :] = clip[last]
    return array
