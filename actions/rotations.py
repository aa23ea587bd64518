"""The maths of one angle or one rotation, along the last axis of arrays."""

import numpy as np


def nearest_angle(angles: np.ndarray, reference: np.ndarray, turn: np.ndarray | float) -> np.ndarray:
    """The same angles, each within half a turn of the reference. Those that are there already stay exact."""
    return angles - turn * np.rint((angles - reference) / turn)


def nearest_quaternion(quaternions: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Each quaternion or its negative, whichever is nearer to the reference."""
    return np.where(_dot(quaternions, reference) < 0, -quaternions, quaternions)


def nearest_rotvec(vectors: np.ndarray, reference: np.ndarray, turn: float) -> np.ndarray:
    """The same rotation vectors, made longer or shorter by whole turns to be nearest to the reference."""
    length = np.sqrt(_dot(vectors, vectors))
    axis = vectors / np.where(length > 0, length, 1)
    return vectors - axis * (turn * np.rint((length - _dot(axis, reference)) / turn))


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", left, right)[..., None]
