"""Which steps are in which batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...support.errors import ConfigError
from .run_order import RunOrder, dealt

_MOST_FRAMES_A_BLOCK = 1 << 16  # enough for a shuffle that cannot be told from a true one
_FILL = 0.85  # of the pool. In the rest, the next block's first frames are decoded in time.


class Block(NamedTuple):
    """Consecutive batches, whose runs are mixed with each other. Batch `n` is the rows `edges[n]:edges[n + 1]`."""

    source: np.ndarray
    episode: np.ndarray
    step: np.ndarray
    edges: np.ndarray

    @property
    def batches(self) -> int:
        return len(self.edges) - 1

    def part(self, start: int, stop: int) -> "Block":
        """Some of its batches."""
        edges = self.edges[start : stop + 1]
        rows = slice(edges[0], edges[-1])
        return Block(self.source[rows], self.episode[rows], self.step[rows], edges - edges[0])


@dataclass(frozen=True)
class Shard:
    """One rank's part of every epoch, in batches. `shares` is how many samples each source gives to an epoch."""

    shares: Sequence[int]
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool

    def __post_init__(self) -> None:
        if not self.batches:
            wanted = f"a batch of {self.batch_size}" if self.drop_last else "a step"
            raise ConfigError(f"{sum(self.shares)} steps are too few to give {self.world_size} ranks {wanted} each")

    @property
    def batches(self) -> int:
        """In an epoch. Every rank has as many."""
        fewest, most = sum(self.shares) // self.world_size, -(-sum(self.shares) // self.world_size)
        return fewest // self.batch_size if self.drop_last else min(-(-most // self.batch_size), fewest)

    def edges(self, start: int, stop: int) -> np.ndarray:
        """The positions in the epoch at which these batches start, and at which the last of them ends."""
        total = self.batches * self.batch_size * self.world_size if self.drop_last else sum(self.shares)
        first, end = (total * rank // self.world_size for rank in (self.rank, self.rank + 1))
        numbers = np.arange(start, stop + 1)
        edges = np.minimum(first + numbers * self.batch_size, end - (self.batches - numbers))  # none may be empty
        return np.where(numbers == self.batches, end, edges)


class Mixing(NamedTuple):
    """The steps in a run, the blocks in a worker's part of an epoch, and the steps whose frames the pool holds."""

    run: int
    blocks: int
    slots: int

    @classmethod
    def within(cls, slots: int, shard: Shard, workers: int, runs: Sequence[int], history: int) -> "Mixing":
        """With the first of `runs` for which a block has a run for each sample of a batch, or else the last."""
        slots = max(min(slots, _MOST_FRAMES_A_BLOCK), shard.batch_size * history + history)
        most_batches = -(-shard.batches // workers)
        for run in runs:
            a_batch = shard.batch_size * (run + history - 1) / run
            room = most_batches if sum(shard.shares) <= slots else max(1, int(_FILL * slots / a_batch))
            blocks = -(-most_batches // room)
            if shard.batches // workers // blocks >= run:
                break
        needed = int(-(-most_batches // blocks) * a_batch / _FILL) + 2 * shard.batch_size * history
        return cls(run, blocks, min(slots, needed))


class Plan:
    """The batches of one of a rank's workers. They depend on these arguments alone. No seed means no shuffle."""

    def __init__(
        self, lengths: Sequence[np.ndarray], shard: Shard, mixing: Mixing, seed: int | None, worker: int, workers: int
    ) -> None:
        self._shard, self._blocks, self._seed = shard, mixing.blocks, seed
        self._orders = [RunOrder(of, mixing.run, None if seed is None else (seed, n)) for n, of in enumerate(lengths)]
        self._first = shard.batches * worker // workers
        self.batches = shard.batches * (worker + 1) // workers - self._first

    def blocks(self, epoch: int, skipped: int = 0) -> Iterator[Block]:
        """An epoch's batches after the first `skipped`."""
        for number in range(self._blocks):
            start, stop = (self.batches * end // self._blocks for end in (number, number + 1))
            if stop > max(start, skipped):
                block = self._block(epoch, self._shard.edges(self._first + start, self._first + stop))
                yield block.part(max(0, skipped - start), block.batches)

    def _block(self, epoch: int, edges: np.ndarray) -> Block:
        shares, pieces = self._shard.shares, []
        starts, stops = dealt(int(edges[0]), shares), dealt(int(edges[-1]), shares)
        for source, order in enumerate(self._orders):
            before = epoch * shares[source]  # a weighted source goes on where the last epoch left it
            drawn = order.draw(before + starts[source], before + stops[source])
            pieces += [(np.full(len(piece.step), source), *piece) for piece in drawn]
        *columns, starts_run = map(np.concatenate, zip(*pieces, strict=True))
        rows: np.ndarray | slice = slice(None)
        if self._seed is not None:
            random = np.random.default_rng([self._seed, epoch, int(edges[0]), 3])
            rows = _spread(starts_run, self._shard.batch_size, random)
        return Block(columns[0][rows], columns[1][rows], columns[2][rows], edges - edges[0])


def _spread(starts_run: np.ndarray, batch_size: int, random: np.random.Generator) -> np.ndarray:
    """A random order in which each run's steps lie evenly apart, so that they seldom meet in a batch."""
    count, firsts = len(starts_run), np.flatnonzero(starts_run)
    if len(firsts) == count:
        return random.permutation(count)
    run = starts_run.cumsum() - 1
    rows = np.argsort(run + random.random(count) / 2, kind="stable")  # shuffled within each run
    freedom = max(0.0, 1 - batch_size / len(firsts))  # with few runs, each must keep its turn in every round
    turn = (1 - freedom) * random.random(len(firsts))[run] + freedom * random.random(count)
    time = (np.arange(count) - firsts[run] + turn) / np.diff(firsts, append=count)[run]
    return rows[np.argsort(time, kind="stable")]
