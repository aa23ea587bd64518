"""Tiny recordings to train on, and comparisons of batches."""

import numpy as np

from gymreel import open_dataset

from .lerobot_sets import episodes_of, write_v3
from .recordings import numbered_frames, numbers, write_aloha


def video_set(folder, lengths=(30, 1, 47, 22, 9), gop=4):
    """One H.264 camera, whose frames are numbered on from one episode to the next."""
    return open_dataset(write_v3(folder, episodes_of(lengths), gop=gop))


def hdf5_set(folder, lengths, width=14, cameras=None, scale=1, instruction=None):
    """Raw cameras, given by name and size, whose frames are numbered in the same way."""
    for number, (length, first) in enumerate(zip(lengths, np.cumsum([0, *lengths]), strict=False)):
        frames = {name: numbered_frames(length, first, size) for name, size in (cameras or {}).items()}
        actions, states = (scale * numbers(length, width, seed) for seed in (number, 1000 + number))
        write_aloha(folder / f"episode_{number}.hdf5", actions, states, frames, instruction)
    return open_dataset(folder)


def drawn(batches):
    """The (episode, step) of each sample."""
    return [pair for batch in batches for pair in zip(batch.episode.tolist(), batch.step.tolist(), strict=True)]


def every_step(dataset):
    return [(episode, step) for episode, length in enumerate(dataset.lengths) for step in range(length)]


def assert_same(batches, others):
    for batch, other in zip(batches, others, strict=True):
        np.testing.assert_equal(batch._asdict(), other._asdict())
