"""Deciding whether a camera's video can be copied, and its statistics without decoding it all."""

import math
from collections import defaultdict

import numpy as np

from ....frames.video_copy import PacketTable, VideoCut
from ...containers.tracks import Track
from ...containers.video import VideoTrack
from ...dataset import Dataset
from ...files import reading
from .features import SMALLEST_PICTURE

_MOST_GROWTH = 2  # from the frames that are copied only because others are decoded from them
_STEPS_A_SAMPLE, _PIXELS_AN_EPISODE = 32, 150_000


def cuts_to_copy(dataset: Dataset, camera: str, shape: tuple[int, ...], may_lead: bool) -> list[VideoCut] | None:
    """A cut for each episode, or None if any must be encoded: a camera has one codec throughout.

    Args:
        may_lead: Whether frames may come before an episode's first, so that it need not start on a keyframe.
    """
    if min(shape[:2]) < SMALLEST_PICTURE:
        return None
    positions_by_file = defaultdict(list)
    for position, episode in enumerate(dataset):
        track = episode.track(camera)
        if not isinstance(track, VideoTrack) or track.swapped or track.shape != shape:
            return None
        positions_by_file[track.path].append(position)
    cuts: dict[int, VideoCut] = {}
    for path, positions in positions_by_file.items():
        with reading(path):
            table = PacketTable(path)
            for position in positions:
                cut = table.cut(dataset[position].track(camera).places[:, 0])
                if cut is None or (cut.lead and not may_lead):
                    return None
                cuts[position] = cut
            if table.is_rotated():
                return None
    is_uniform = len({(cut.format.codec, cut.format.pixels) for cut in cuts.values()}) == 1
    is_lean = sum(cut.packets for cut in cuts.values()) <= _MOST_GROWTH * (dataset.lengths + 1).sum()
    return [cuts[position] for position in range(len(dataset))] if is_uniform and is_lean else None


def steps_to_sample(track: Track, steps: int) -> list[int]:
    """A few, spread evenly over an episode, whose frames stand for all in the statistics."""
    count = min(steps, max(-(-steps // _STEPS_A_SAMPLE), _PIXELS_AN_EPISODE // math.prod(track.shape[:2])))
    chosen = ((np.arange(count) + 0.5) * steps / count).astype(int)
    # A keyframe decodes alone. It stands in for a frame if that shifts the sample by less than its spacing.
    keyframes = np.searchsorted(track.places[:, 0], track.places[chosen, 1])
    return np.where(chosen - keyframes < steps / count, keyframes, chosen).tolist()
