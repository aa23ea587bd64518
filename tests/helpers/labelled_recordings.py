"""A recording whose state tells its episode and step, so that a test's policy can look the labels up."""

import numpy as np

from gymreel import open_dataset

from .recordings import write_aloha


def write_labelled(folder, lengths):
    rng = np.random.default_rng(0)
    for number, length in enumerate(lengths):
        state = rng.uniform(-1, 1, (length, 14))
        state[:, 0], state[:, 1] = number / 10, np.arange(length) / 100
        actions = np.sin(np.arange(length)[:, None] / 20 + rng.uniform(0, 6, 14))
        write_aloha(folder / f"episode_{number}.hdf5", actions, state)
    return open_dataset(folder)


def oracle(ds, batch, horizon=1, padding=None):
    """The recorded actions, as (B, horizon, A). Past an episode's end: `padding`, or else its last action."""
    chunks = []
    for number, step in np.rint(batch["state"][:, :2] * (10, 100)).astype(int):
        chunk = ds[int(number)].actions[step : step + horizon]
        fill = {"mode": "edge"} if padding is None else {"constant_values": padding}
        chunks.append(np.pad(chunk, ((0, horizon - len(chunk)), (0, 0)), **fill))
    return np.array(chunks)
