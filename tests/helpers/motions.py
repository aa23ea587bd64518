"""Generated robot motion, for tests of action tokens."""

import numpy as np

BINNED = ("uniform", "quantile", "fitted", "rt1", "openvla")
OURS = ("uniform", "quantile", "fitted")


def motion(steps=400, joints=4, seed=0):
    """Smooth float32 actions that dwell near their middle, and states that lag a step behind."""
    rng = np.random.default_rng(seed)
    time = np.arange(steps + 1)[:, None]
    waves = np.sin(time * rng.uniform(0.02, 0.06, joints) + rng.uniform(0, 6, joints)) ** 3
    path = (waves * np.linspace(0.5, 2, joints) + np.linspace(0, 1, joints)).astype(np.float32)
    return path[1:], path[:-1]
