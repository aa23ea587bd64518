"""What the checks still use in place of the schema."""

import re

import numpy as np

from .quantities import Positions as Positions

GRIPPER = re.compile(r"grip|finger|thumb|jaw|claw|hand(?![a-z])", re.IGNORECASE)


def correlation(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of each column of `left` with each of `right`; 0 where one is constant."""
    left, right = ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12) for values in (left, right))
    return left.T @ right / len(left)
