"""Row-wise arithmetic on large arrays, at the speed of the processor's cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...support.cores import usable_cores

BLOCK = 65_536  # Numbers handled at a time.
_BLOCKS_PER_THREAD = 8
_MOST_THREADS = 4  # Beyond this, memory sets the pace.


def fill_in_blocks(
    out: np.ndarray, compute: Callable[[slice, list[np.ndarray]], np.ndarray], constants: Sequence[np.ndarray]
) -> np.ndarray:
    """Set `out[rows] = compute(rows, constants)` for one block of rows after another. A constant is one row."""
    step = max(1, BLOCK // out.shape[1])
    # NumPy is several times faster on arrays of equal shape than when it broadcasts along short rows.
    tiles = [np.tile(constant, (step, 1)) for constant in constants]

    def fill(starts: np.ndarray) -> None:
        for start in starts.tolist():
            rows = slice(start, start + step)
            out[rows] = compute(rows, [tile[: len(out) - start] for tile in tiles])

    starts = np.arange(0, len(out), step)
    threads = min(usable_cores(), _MOST_THREADS, len(starts) // _BLOCKS_PER_THREAD)
    if threads < 2:
        fill(starts)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, np.array_split(starts, threads)))
    return out
