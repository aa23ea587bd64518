"""Where one joint's levels go, given a sample of its values.

Both placements keep a level at each end of the range and bound the gap between neighbours, so that a value which the
sample lacks still finds a level near it.
"""

import heapq

import numpy as np

# The widest gap between levels, in steps of an even grid. Up to 2, no error is greater than RT-1's greatest.
_WIDEST_FOR_LEAST_ERROR = 1.8
_WIDEST_FOR_EQUAL_SHARES = 4
_CELLS_PER_STEP = 16
_ROUNDS = 12


def least_error(values: np.ndarray, low: float, high: float, count: int) -> np.ndarray:
    """Levels as dense as the cube root of the data's density, which is best for squared error, then fine-tuned."""
    cells = np.linspace(low, high, count * _CELLS_PER_STEP + 1)
    histogram = np.diff(np.searchsorted(values, [*cells[:-1], np.inf]))
    bell = np.exp(-0.5 * np.linspace(-4, 4, 8 * _CELLS_PER_STEP + 1) ** 2)
    smooth = np.convolve(histogram, bell)[len(bell) // 2 : -(len(bell) // 2)]
    mass = np.cumsum(np.r_[0, _floored(np.cbrt(smooth), 1 / _WIDEST_FOR_LEAST_ERROR)])
    levels = np.interp(np.linspace(0, mass[-1], count), mass, cells)
    movable = np.arange(1, count - 1)
    if low < 0 < high and count > 2:
        # Zero is a level. The lighter side of it gets the odd step, as the other hardly notices the loss.
        below = np.interp(0, cells, mass)
        ideal = below / mass[-1] * (count - 1)
        zero = int(np.clip(np.ceil(ideal) if 2 * below < mass[-1] else np.floor(ideal), 1, count - 2))
        levels = np.interp(np.interp(np.arange(count), [0, zero, count - 1], [0, below, mass[-1]]), mass, cells)
        levels[zero], movable = 0, movable[movable != zero]
    widest = max(_WIDEST_FOR_LEAST_ERROR * (high - low) / (count - 1), np.diff(levels).max())
    sums = np.cumsum(np.r_[0, values - low])
    for turn in range(_ROUNDS):
        # Lloyd's step: move to the mean of the values served. Neighbours take turns, so that each can mind its gaps.
        moved = movable[movable % 2 == turn % 2]
        starts = np.searchsorted(values, (levels[moved - 1] + levels[moved]) / 2)
        stops = np.searchsorted(values, (levels[moved] + levels[moved + 1]) / 2)
        means = low + (sums[stops] - sums[starts]) / np.maximum(stops - starts, 1)
        wanted = np.where(stops > starts, means, levels[moved])
        levels[moved] = wanted.clip(levels[moved + 1] - widest, levels[moved - 1] + widest)
    return levels


def equal_shares(values: np.ndarray, low: float, high: float, count: int) -> np.ndarray:
    """As many quantiles as leave enough levels to bridge the gaps between them."""
    fixed = [low, high, 0] if low < 0 < high and count > 2 else [low, high]
    widest = _WIDEST_FOR_EQUAL_SHARES * (high - low) / (count - 1)

    def with_quantiles(number: int) -> np.ndarray:
        return np.union1d(fixed, values[((np.arange(number) + 0.5) / max(number, 1) * len(values)).astype(int)])

    # Repeated values make quantiles coincide, so more than `count` of them may fit.
    fits, too_many = 0, len(values) + 1
    while too_many - fits > 1:
        number = min((fits + too_many) // 2, 2 * fits + count)
        needed = 1 + np.ceil(np.diff(with_quantiles(number)) / widest).sum()
        fits, too_many = (number, too_many) if needed <= count else (fits, number)
    return _bridged(with_quantiles(fits), count)


def extended(levels: np.ndarray, count: int, reach: float) -> np.ndarray:
    """`count` more levels beyond each end, ever farther apart, up to half of `reach` away.

    These are for differences from the state: a new episode often holds a move larger than any before it.
    """
    span = levels[-1] - levels[0]
    beyond = np.geomspace(2 * span / len(levels), max(span, reach if np.isfinite(reach) else 0) / 2, count)
    return np.r_[levels[0] - beyond[::-1], levels, levels[-1] + beyond]


def _floored(density: np.ndarray, floor: float) -> np.ndarray:
    """The density scaled and raised to `floor` where it is below, so that its mean is 1."""
    descending = np.sort(density)[::-1]
    above = np.arange(1, len(density) + 1)
    scales = (len(density) - floor * (len(density) - above)) / np.cumsum(descending)
    return np.maximum(density * scales.min(), floor)


def _bridged(levels: np.ndarray, count: int) -> np.ndarray:
    """Add levels up to `count`, each where the gap is widest."""
    gaps, parts = np.diff(levels), np.ones(len(levels) - 1, int)
    queue = sorted((-gap, index) for index, gap in enumerate(gaps))
    for _ in range(count - len(levels)):
        index = queue[0][1]
        parts[index] += 1
        heapq.heapreplace(queue, (-gaps[index] / parts[index], index))
    return np.interp(np.arange(count), np.cumsum(np.r_[0, parts]), levels)
