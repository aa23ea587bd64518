"""The worst predictions, one for each separate event."""

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

WORST_MOMENTS = 10


class WorstEvents:
    """Picks the events of one episode after another, leaving out those that ten earlier ones are worse than."""

    def __init__(self) -> None:
        self._worst = [0.0] * WORST_MOMENTS  # a heap

    def could_count(self, errors: np.ndarray) -> bool:
        return bool(errors.max() >= self._worst[0] and errors.max() > 0)

    def pick(self, errors: np.ndarray, gap: int, details: Callable[[int], Any]) -> list[Any]:
        """The `details` of an episode's events. Where that gives None, the event is left out."""
        picked = []
        for peak in self.peaks(errors, gap):
            if (found := details(peak)) is not None:
                heapq.heappushpop(self._worst, float(errors[peak]))
                picked.append(found)
        return picked

    def peaks(self, errors: np.ndarray, gap: int) -> list[int]:
        """The worst prediction of each event, worst first.

        An event lasts while the error stays above half of its peak, and for `gap` predictions on each side.
        """
        remaining, peaks = errors.copy(), list[int]()
        while len(peaks) < WORST_MOMENTS and self.could_count(remaining):
            peak = int(remaining.argmax())
            calm = np.flatnonzero(errors <= errors[peak] / 2)
            after = int(np.searchsorted(calm, peak))
            start, stop = calm[after - 1] + 1 if after else 0, calm[after] if after < len(calm) else len(errors)
            peaks.append(peak)
            remaining[max(0, min(start, peak - gap)) : max(stop, peak + gap + 1)] = 0
        return peaks
