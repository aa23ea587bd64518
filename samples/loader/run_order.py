"""The order in which one dataset's steps are drawn."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .permutation import Permutation


class Drawn(NamedTuple):
    """Steps in the order drawn, and which of them is the first of a run."""

    episode: np.ndarray
    step: np.ndarray
    starts_run: np.ndarray


def dealt(count: int, sizes: Sequence[int]) -> list[int]:
    """How many of the first `count` items come from each pile, when piles of these sizes are used up evenly."""
    taken, total = [], sum(sizes)
    for size in sizes:
        taken.append(count * size // total if total else 0)
        count, total = count - taken[-1], total - size
    return taken


class RunOrder:
    """Endless passes over all steps, in shuffled runs of consecutive steps. Any stretch of it costs only its length.

    Each episode is cut into whole runs and a shorter rest. Whole runs are all of one length, so that a position tells
    its run without a table. The rests are a second pile. Without a seed, steps come in the dataset's order.
    """

    def __init__(self, lengths: np.ndarray, run: int, seed: Sequence[int] | None) -> None:
        self._run, self._seed = run, seed
        self._whole, self._rests = np.divmod(lengths, run)
        self._first_runs = np.append(0, self._whole.cumsum())
        self._piles = int(self._first_runs[-1]) * run, int(self._rests.sum())
        self._pass = -1

    def draw(self, start: int, stop: int) -> Iterator[Drawn]:
        """The steps at these positions, in a few pieces."""
        size = sum(self._piles)
        for number in range(start // size, -(-stop // size)):
            self._shuffle_for(number)
            first, last = (dealt(min(max(end - number * size, 0), size), self._piles) for end in (start, stop))
            yield self._from_whole_runs(np.arange(first[0], last[0]))
            yield self._from_rests(np.arange(first[1], last[1]))

    def _shuffle_for(self, number: int) -> None:
        if number != self._pass:
            self._pass, self._shuffled_runs, self._with_rest = number, None, np.flatnonzero(self._rests)
            if self._seed is not None:
                self._shuffled_runs = Permutation(int(self._first_runs[-1]), [*self._seed, number, 1])
                np.random.default_rng([*self._seed, number, 2]).shuffle(self._with_rest)
            self._rest_starts = np.append(0, self._rests[self._with_rest].cumsum())

    def _from_whole_runs(self, positions: np.ndarray) -> Drawn:
        runs, offsets = np.divmod(positions, self._run)
        if self._shuffled_runs is not None:
            runs = self._shuffled_runs[runs]
        episode = np.searchsorted(self._first_runs, runs, side="right") - 1
        return _drawn(episode, (runs - self._first_runs[episode]) * self._run, offsets)

    def _from_rests(self, positions: np.ndarray) -> Drawn:
        turn = np.searchsorted(self._rest_starts, positions, side="right") - 1
        episode = self._with_rest[turn]
        return _drawn(episode, self._whole[episode] * self._run, positions - self._rest_starts[turn])


def _drawn(episode: np.ndarray, first_step: np.ndarray, offsets: np.ndarray) -> Drawn:
    starts_run = offsets == 0
    starts_run[:1] = True
    return Drawn(episode, first_step + offsets, starts_run)
