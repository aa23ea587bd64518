"""`batches`: shuffled training batches from any recording, and the checkpoint from which they resume."""

import hashlib
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import count
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import BufferWrapper
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...episodes import Dataset, open_dataset
from ...episodes.decoding.disk_cache import CachedCamera, cache_bytes, reserve
from ...episodes.decoding.pool import thread_count
from ...support.arguments import as_path, flag, name_list, positive_number, share, whole_number
from ...support.errors import ConfigError
from ...support.files import PathLike
from ...support.json_files import FileFormat, loading
from ...support.lazy import lazy_property
from ...support.process import torch_worker
from ..fitting import as_any_io
from ..mixture import Mixture, MixtureIO, mix
from ..observations import Source, episodes_digest
from ..policy_io import PolicyIO
from .columns import extra_columns
from .prefetch import Batch, Prefetcher
from .sampler import Sampler, Shard, ShuffleBuffer

MAX_WORKERS = 256
_BY_OWNER, _WORKER_BUSY, _WORKER_DONE = range(3)
LOADER_STATE = FileFormat("gymreel.loader", 1, "a loader's state_dict")


class Progress(NamedTuple):
    """An epoch, how many of its batches this one of `workers` gave, and the epoch at which that iteration began."""

    epoch: int
    batch: int = 0
    workers: int = 1
    first_epoch: int = 0


_ROW = len(Progress._fields) + 1  # what each worker shares: its Progress and a status


def batches(
    data: Dataset | Mixture | PathLike,
    io: PolicyIO | MixtureIO | PathLike,
    batch_size: int = 64,
    seed: int = 0,
    shuffle: bool = True,
    epochs: int | None = 1,
    rank: int = 0,
    world_size: int = 1,
    memory_mb: float = 1024,
    cache: PathLike | None = None,
    transform: Callable[[Batch], Any] | None = None,
    *,
    drop_last: bool = False,
    threads: int | None = None,
    columns: str | Sequence[str] | None = None,
    gamma: float = 1.0,
) -> "Loader":
    """Training batches, decoded ahead on all cores. An epoch has every step once, across all ranks.

    Args:
        data: A dataset, its path, or what `mix` returned.
        io: What `fit_io` returned, or its saved file.
        seed: With the other arguments it fixes the order, which `cache`, `transform` and `threads` do not change.
        epochs: How many one iteration gives. None never ends.
        rank: This process's number among `world_size`. All ranks give the same other arguments.
        memory_mb: For batches and decoded frames. More of it mixes more episodes at a time.
        cache: A folder for decoded frames, which ranks and runs may share.
        transform: Runs on each `Batch` ahead of its use. It returns what to give instead, or changes it in place.
        drop_last: Leave out the steps that do not fill a last batch.
        threads: For decoding; by default all cores. With 0, all work is done in the caller's thread.
        columns: What to give in `batch.columns` over the steps of the action chunk: "reward", "return_to_go",
            "terminated", "truncated", "mask", or any label. A field of `episode.metadata` has one value a sample.
        gamma: The discount of "return_to_go".
    """
    data = data if isinstance(data, Dataset | Mixture) else open_dataset(data)
    sources = _sources(data, as_any_io(io))
    if transform is not None and not callable(transform):
        raise ConfigError(f"transform must be a function of a batch, not {transform!r:.200}")
    batch_size, world_size = whole_number("batch_size", batch_size), whole_number("world_size", world_size)
    shares = (data if isinstance(data, Mixture) else mix([data])).shares
    rank = whole_number("rank", rank, 0, world_size - 1)
    gamma = share("gamma", gamma, 1)
    extras = [] if columns is None else extra_columns(sources, name_list("columns", columns), gamma)
    return _loader_class()(
        Prefetcher(sources, batch_size, positive_number("memory_mb", memory_mb), transform, extras),
        Shard(shares, batch_size, rank, world_size, flag("drop_last", drop_last)),
        sources,
        whole_number("seed", seed, 0) if flag("shuffle", shuffle) else None,
        None if epochs is None else whole_number("epochs", epochs),
        None if threads is None else whole_number("threads", threads, 0),
        None if cache is None else as_path("cache", cache),
    )


def _sources(data: Dataset | Mixture, io: PolicyIO | MixtureIO) -> list[Source]:
    """Each dataset with its own io."""
    if isinstance(data, Dataset):
        if isinstance(io, MixtureIO):
            raise ConfigError("the io is a mixture's: give the mixture, or `io.source(n)` with its n-th dataset")
        return [Source(data, io)]
    if not isinstance(io, MixtureIO):  # recordings of one robot, under one set of statistics
        return [Source(dataset, io, keys) for dataset, keys in zip(data.datasets, data.keys, strict=True)]
    if len(data.datasets) != len(io.sources):
        raise ConfigError(f"the io was fitted to {len(io.sources)} datasets, and the mixture has {len(data.datasets)}")
    return [Source(dataset, io.source(number)) for number, dataset in enumerate(data.datasets)]


class Loader:
    """What `batches` returns. Iterating gives `Batch`es, and iterating again gives the next epoch.

    In a program that has imported torch it is an IterableDataset, which DataLoader takes with `batch_size=None`.

    Attributes:
        cache_bytes: The disk that a full `cache` of these frames takes.
    """

    def __init__(
        self,
        prefetcher: Prefetcher,
        shard: Shard,
        sources: list[Source],
        seed: int | None,
        epochs: int | None,
        threads: int | None,
        cache: Path | None,
    ) -> None:
        self._prefetcher, self._shard, self._sources = prefetcher, shard, sources
        self._seed, self._epochs, self._threads = seed, epochs, threads
        cameras = [
            CachedCamera(of.dataset, int(of.lengths.sum()), own, of.framings[name], prefetcher.frame_bytes[name])
            for of in sources
            for name, own in of.cameras.items()
        ]
        self.cache_bytes = cache_bytes(cameras)
        self._cache = reserve(cache, cameras, announce=not shard.rank) if cache and self.cache_bytes else None
        self._checkpoint = _Checkpoint()
        self._iterations: list[weakref.ref[Generator]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_loader, (), vars(self) | {"_iterations": []}

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError("a loader is iterated, not indexed. For a DataLoader, import torch before calling batches")

    def __len__(self) -> int:
        """The batches of a whole iteration."""
        if self._epochs is None:
            raise TypeError("a loader with epochs=None has no length")
        return self._shard.batches * self._epochs

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Loader: {self._shard.batches} batches of {self._shard.batch_size} an epoch>"

    def __iter__(self) -> Iterator[Any]:
        (worker, workers), start = _worker_place(), self._checkpoint.start
        if start.batch and start.workers != workers:
            raise ConfigError(f"the state is of a mid-epoch with {start.workers} workers, and there are now {workers}")
        start, end = start if start.batch else start._replace(first_epoch=start.epoch), None
        if self._epochs is not None:
            end = start.epoch + self._epochs - (start.epoch - start.first_epoch) % self._epochs
        self._checkpoint.reached = start
        self._checkpoint.move_start(Progress(end or start.epoch + 1), is_iterating=True)
        iteration = self._iterate(start, end, worker, workers)
        self._iterations = [earlier for earlier in self._iterations if earlier()] + [weakref.ref(iteration)]
        return iteration

    def set_epoch(self, epoch: int) -> None:
        """Start the next iteration at the beginning of this epoch. One that was resumed within it keeps its place."""
        if whole_number("epoch", epoch, 0) != self._checkpoint.start.epoch:
            self._go_to(Progress(int(epoch)))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch given, as JSON values. It is the same on every rank."""
        progress = self._checkpoint.saved()
        return {**LOADER_STATE.header, **progress._asdict(), **self._order(progress)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. The batches before it are not decoded."""
        with loading("the loader's state"):
            # The first release saved neither of these. Its iterations began at multiples of `epochs`.
            fields = {"first_epoch": 0, "set of episodes": self._digest} | LOADER_STATE.content(state)
            progress = Progress(*(whole_number(name, fields[name], 0) for name in Progress._fields))
            for name, ours in self._order(progress).items():
                if fields[name] != ours:
                    raise ConfigError(f"it was saved with another {name}: {fields[name]}, where this loader has {ours}")
        self._go_to(progress)

    def close(self) -> None:
        """End the iterations under way, and give back the memory. Dropping the loader does the same."""
        for iteration in filter(None, (reference() for reference in self._iterations)):
            iteration.close()
        self._prefetcher.close()

    def _go_to(self, progress: Progress) -> None:
        self._checkpoint.reached = progress
        self._checkpoint.move_start(progress)

    def _shuffle_buffer(self, workers: int) -> ShuffleBuffer:
        return self._prefetcher.shuffle_buffer(self._shard, workers, self._seed is not None)

    @lazy_property
    def _digest(self) -> str:
        return " ".join(episodes_digest(source.dataset) for source in self._sources)

    def _order(self, progress: Progress) -> dict[str, Any]:
        """What the order depends on. Between epochs, the sizes may change."""
        shard, lengths = self._shard, b"|".join(of.lengths.astype("<i8").tobytes() for of in self._sources)
        order = {
            "seed or shuffle": self._seed,
            "data": hashlib.sha256(lengths).hexdigest()[:16],
            "set of episodes": self._digest,
            "weights": shard.shares,
        }
        if not progress.batch:
            return order
        sizes = {name: getattr(shard, name) for name in ("batch_size", "world_size", "drop_last")}
        run, blocks, _ = self._shuffle_buffer(progress.workers or 1)
        return order | sizes | {"memory_mb or io": f"runs of {run} in {blocks} blocks"}

    def _iterate(self, start: Progress, end: int | None, worker: int, workers: int) -> Generator[Any, None, None]:
        checkpoint, buffer = self._checkpoint, self._shuffle_buffer(workers)
        sampler = Sampler([of.lengths for of in self._sources], self._shard, buffer, self._seed, worker, workers)
        epochs = count(start.epoch) if end is None else range(start.epoch, end)
        blocks = (block for epoch in epochs for block in sampler.blocks(epoch, start.batch * (epoch == start.epoch)))
        threads = thread_count(workers) if self._threads is None else self._threads
        if sampler.batches:  # there may be more workers than batches
            with closing(self._prefetcher.batches(blocks, buffer, workers, threads, self._cache)) as made:
                for given, batch in enumerate(made, start.batch):
                    passed, number = divmod(given, sampler.batches)
                    checkpoint.reached = Progress(start.epoch + passed, number + 1, workers, start.first_epoch)
                    if end is None and not number:
                        checkpoint.move_start(Progress(start.epoch + passed + 1), is_iterating=True)
                    yield batch
        self._go_to(Progress(end or start.epoch + 1))


def _loader_class() -> type[Loader]:
    """DataLoader iterates only over subclasses of torch's IterableDataset, and gymreel never imports torch."""
    torch_data = sys.modules.get("torch.utils.data")
    return _loader_with_base(torch_data.IterableDataset) if torch_data else Loader


@cache
def _loader_with_base(base: type) -> type[Loader]:
    return type("Loader", (Loader, base), {"__module__": __name__, "__doc__": Loader.__doc__})


def _blank_loader() -> Loader:
    return object.__new__(_loader_class())


def _worker_place() -> tuple[int, int]:
    """This process's number among a DataLoader's workers, and how many there are. Any other is the only one."""
    worker = torch_worker()
    return (worker.id, worker.num_workers) if worker else (0, 1)


class _Checkpoint:
    """Where a loader's next iteration starts, also when torch's workers iterate over copies of it.

    A DataLoader drops its workers' copies after each pass, so each worker notes its progress in shared memory. Without
    that, every pass would give the first epoch again.
    """

    def __init__(self) -> None:
        self.reached = Progress(0)  # in this process
        self._hold(None, None)

    def __getstate__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:
            return self.reached, self._rows.tobytes(), None
        if isinstance(self._memory, mmap.mmap):
            self._hold(BufferWrapper(self._rows.nbytes), self._rows)  # it keeps a file open, so it is made only now
        return self.reached, self._memory, self._owner

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.reached, memory, owner = state
        if owner is None:
            self._hold(None, np.frombuffer(memory, np.int64))
        else:
            self._hold(memory, None)
            self._owner = owner

    @property
    def start(self) -> Progress:
        """Of the next iteration."""
        return Progress(*self._rows[self._own_rows()[0], :-1].tolist())

    def move_start(self, progress: Progress, is_iterating: bool = False) -> None:
        status = _BY_OWNER if torch_worker() is None else _WORKER_BUSY if is_iterating else _WORKER_DONE
        rows = self._own_rows()
        self._rows[rows] = *progress, status

    def saved(self) -> Progress:
        """What a checkpoint holds."""
        if torch_worker() is None:
            self._own_rows()
            if (self._rows[:, -1] == _WORKER_BUSY).any():
                raise ConfigError(
                    "a DataLoader's workers are in mid-epoch, and only they know where: use num_workers=0 (frames are "
                    "decoded on all cores all the same), or torchdata's StatefulDataLoader"
                )
            if self._rows[0, -1] == _WORKER_DONE:
                return self.start
        return self.reached

    def _own_rows(self) -> list[int]:
        worker, workers = _worker_place()
        if workers > MAX_WORKERS:
            raise ConfigError(f"num_workers is {workers}, past the limit of {MAX_WORKERS}")
        if torch_worker() is None and self._owner != os.getpid():  # any other child process goes its own way
            self._hold(None, self._rows)
        return [worker] if worker else [0, *range(workers, MAX_WORKERS)]  # a later pass may have more workers

    def _hold(self, memory: Any, content: np.ndarray | None) -> None:
        """Keep the rows in `memory`, or else in new memory that forks share."""
        memory = mmap.mmap(-1, MAX_WORKERS * _ROW * 8) if memory is None else memory
        self._memory, self._owner = memory, os.getpid()
        buffer = memory.create_memoryview() if isinstance(memory, BufferWrapper) else memory
        self._rows = np.frombuffer(buffer, np.int64).reshape(MAX_WORKERS, _ROW)
        if content is not None:
            self._rows[:] = content.reshape(self._rows.shape)
