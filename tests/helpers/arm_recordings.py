"""A small two-armed recording with cameras of two shapes, for tests of what a policy sees and gives."""

import numpy as np

from gymreel import open_dataset

from .motions import motion
from .recordings import numbered_frames, write_aloha

LENGTHS = (11, 1, 17)
CONSTANT = 3  # this joint never moves


def write_arms(folder, lengths=LENGTHS, size=(32, 48)):
    for number, length in enumerate(lengths):
        actions, states = (values.copy() for values in motion(length, 14, number))
        actions[:, CONSTANT] = states[:, CONSTANT] = 0.3
        cameras = {
            "top": numbered_frames(length, 50 * number, size),
            "wrist": numbered_frames(length, number, (40, 24)),
        }
        extra = {"observations/qvel": actions - states}
        path = folder / f"episode_{number}.hdf5"
        write_aloha(path, actions, states, cameras, f"task {number}", compress=True, extra=extra)
    return open_dataset(folder, robot="aloha")


def chunk_at(values, step, horizon):
    """Independently of gymreel: the rows from `step`, padded with the first and the last."""
    return np.array([values[np.clip(step + ahead, 0, len(values) - 1)] for ahead in range(horizon)])
