"""Exact statistics of a column that need not fit in memory."""

from collections.abc import Iterable, Iterator

import numpy as np

_QUANTILE = 0.01
_ROWS_AT_ONCE = 20_000


def column_statistics(episodes: Iterable[np.ndarray], rows: int) -> dict[str, np.ndarray]:
    """Statistics over the first axis of arrays that have `rows` rows in all."""
    position = _QUANTILE * (rows - 1)
    kept = int(position) + 2  # the two quantiles need only this many of the smallest and of the largest
    seen, mean, squares = 0, np.zeros(()), np.zeros(())
    smallest: list[np.ndarray] = []
    largest: list[np.ndarray] = []  # negated
    for batch in _batches(episodes, max(kept, _ROWS_AT_ONCE)):
        shift, total = batch.mean(axis=0) - mean, seen + len(batch)
        squares = squares + batch.var(axis=0) * len(batch) + shift**2 * seen * len(batch) / total
        seen, mean = total, mean + shift * len(batch) / total
        smallest = [np.sort(np.concatenate([*smallest, batch]), axis=0)[:kept]]
        largest = [np.sort(np.concatenate([*largest, -batch]), axis=0)[:kept]]
    return {
        "mean": mean,
        "std": np.sqrt(squares / seen),
        "min": smallest[0][0].copy(),
        "max": -largest[0][0],
        "q01": _between(smallest[0], position),
        "q99": -_between(largest[0], position),
    }


def _batches(episodes: Iterable[np.ndarray], least: int) -> Iterator[np.ndarray]:
    waiting, rows = [], 0
    for values in episodes:
        waiting.append(values)
        rows += len(values)
        if rows >= least:
            yield np.concatenate(waiting, dtype=np.float64)
            waiting, rows = [], 0
    if waiting:
        yield np.concatenate(waiting, dtype=np.float64)


def _between(ordered: np.ndarray, position: float) -> np.ndarray:
    below, above = ordered[int(position)], ordered[min(int(position) + 1, len(ordered) - 1)]
    return below + (above - below) * (position % 1)
