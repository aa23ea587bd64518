"""Which steps are in which batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...support.errors import ConfigError

_ROUNDS = 4
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)  # multipliers that spread bits well
_MOST_STORED = 1 << 14


class Permutation:
    """A permutation of `range(size)`. A large one is a Feistel cipher, applied again until it lands within range."""

    def __init__(self, size: int, seed: Sequence[int]) -> None:
        random, self._size = np.random.default_rng(seed), size
        self._stored = random.permutation(size) if size <= _MOST_STORED else None  # a cipher of few bits is lopsided
        self._keys = random.integers(2**63, size=_ROUNDS, dtype=np.uint64)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        if self._stored is not None:
            return self._stored[positions]
        values = self._enciphered(positions.astype(np.uint64))
        outside = np.flatnonzero(values >= self._size)
        while len(outside):
            values[outside] = self._enciphered(values[outside])
            outside = outside[values[outside] >= self._size]
        return values.astype(np.int64)

    def _enciphered(self, values: np.ndarray) -> np.ndarray:
        bits = (self._size - 1).bit_length()
        high_bits, low_bits = bits // 2, bits - bits // 2
        high, low = values >> np.uint64(low_bits), values & np.uint64((1 << low_bits) - 1)
        for key in self._keys:
            noise = (low ^ key) * _ODD[0]
            noise = ((noise ^ (noise >> np.uint64(32))) * _ODD[1]) >> np.uint64(64 - high_bits)
            high, low, high_bits, low_bits = low, high ^ noise, low_bits, high_bits
        return (high << np.uint64(low_bits)) | low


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


class ShuffleBuffer(NamedTuple):
    """The steps in a run, the blocks in a worker's part of an epoch, and the steps whose frames the pool holds."""

    run: int
    blocks: int
    slots: int

    @classmethod
    def within(
        cls, slots: int, shard: Shard, workers: int, runs: Sequence[int], offsets: Sequence[int]
    ) -> "ShuffleBuffer":
        """With the first of `runs` for which a block has a run for each sample of a batch, or else the last.

        `offsets` are those of the history.
        """
        history, gaps = len(offsets), np.diff(offsets)
        slots = max(min(slots, _MOST_FRAMES_A_BLOCK), shard.batch_size * history + history)
        most_batches = -(-shard.batches // workers)
        for run in runs:
            a_batch = (
                shard.batch_size * (run + int(np.minimum(gaps, run).sum())) / run
            )  # the frames that its samples need
            room = most_batches if sum(shard.shares) <= slots else max(1, int(_FILL * slots / a_batch))
            blocks = -(-most_batches // room)
            if shard.batches // workers // blocks >= run:
                break
        needed = int(-(-most_batches // blocks) * a_batch / _FILL) + 2 * shard.batch_size * history
        return cls(run, blocks, min(slots, needed))


class Sampler:
    """The batches of one of a rank's workers. They depend on these arguments alone. No seed means no shuffle."""

    def __init__(
        self,
        lengths: Sequence[np.ndarray],
        shard: Shard,
        buffer: ShuffleBuffer,
        seed: int | None,
        worker: int,
        workers: int,
    ) -> None:
        self._shard, self._blocks, self._seed = shard, buffer.blocks, seed
        self._orders = [RunOrder(of, buffer.run, None if seed is None else (seed, n)) for n, of in enumerate(lengths)]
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
