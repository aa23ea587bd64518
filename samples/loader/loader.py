"""`batches`: shuffled training batches from any recording."""

import hashlib
import math
import sys
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from itertools import count
from numbers import Real
from typing import Any

from ...episodes import Dataset, open_dataset
from ...episodes.decoding.pool import thread_count
from ...support.arguments import flag, whole_number
from ...support.errors import ConfigError
from ...support.files import PathLike
from ...support.json_files import FileFormat, loading
from ..loading import as_any_io
from ..mixture import Mixture, mix
from ..mixture_io import MixtureIO
from ..policy_io import PolicyIO
from .checkpoint import Bookmark, Progress, worker_place
from .disk_cache import reserve
from .prefetch import Supply
from .sampler import Mixing, Plan, Shard
from .source import Batch, sources_of

LOADER_STATE = FileFormat("gymreel.loader", 1, "a loader's state_dict")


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
) -> "Loader":
    """Training batches, decoded ahead on all cores. An epoch has every step once, across all ranks.

    Args:
        data: A dataset, its path, or what `mix` returned.
        io: What `fit_io` returned, or its saved file.
        seed: With the other arguments it fixes the order, which `cache`, `transform` and `threads` do not change.
        epochs: How many one iteration gives. None never ends.
        rank: This process's number among `world_size`. All ranks give the same other arguments.
        memory_mb: For decoded frames and batches. More of it mixes more episodes at a time.
        cache: A folder for decoded frames, which ranks and runs may share.
        transform: Runs on each `Batch` ahead of its use. It returns what to give instead, or changes it in place.
        drop_last: Leave out the steps that do not fill a last batch.
        threads: For decoding; by default all cores. With 0, all work is done in the caller's thread.
    """
    data = data if isinstance(data, Dataset | Mixture) else open_dataset(data)
    sources = sources_of(data, as_any_io(io))
    if isinstance(memory_mb, bool) or not isinstance(memory_mb, Real) or not 0 < memory_mb < math.inf:
        raise ConfigError(f"memory_mb must be a positive number of megabytes, not {memory_mb!r}")
    if transform is not None and not callable(transform):
        raise ConfigError(f"transform must be a function of a batch, not {transform!r:.200}")
    batch_size, world_size = whole_number("batch_size", batch_size), whole_number("world_size", world_size)
    shares = (data if isinstance(data, Mixture) else mix([data])).shares
    rank = whole_number("rank", rank, 0, world_size - 1)
    return Loader(
        Supply(sources, batch_size, memory_mb, transform),
        Shard(shares, batch_size, rank, world_size, flag("drop_last", drop_last)),
        [source.lengths for source in sources],
        whole_number("seed", seed, 0) if flag("shuffle", shuffle) else None,
        None if epochs is None else whole_number("epochs", epochs),
        None if threads is None else whole_number("threads", threads, 0),
        cache,
    )


class Loader:
    """What `batches` returns. Iterating gives `Batch`es, and iterating again gives the next epoch.

    torch's DataLoader takes it as an IterableDataset, with `batch_size=None`.

    Attributes:
        cache_bytes: The disk that a full `cache` of these frames takes.
    """

    def __init__(
        self,
        supply: Supply,
        shard: Shard,
        lengths: list[Any],
        seed: int | None,
        epochs: int | None,
        threads: int | None,
        cache: PathLike | None,
    ) -> None:
        self._supply, self._shard, self._lengths = supply, shard, lengths
        self._seed, self._epochs, self._threads = seed, epochs, threads
        self.cache_bytes = supply.decoded_bytes
        self._cache = (
            None if cache is None or not self.cache_bytes else reserve(cache, self.cache_bytes, not shard.rank)
        )
        self._bookmark = Bookmark()
        self._iterations: list[weakref.ref[Generator]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterations": []}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # DataLoader asks `isinstance(loader, IterableDataset)`, which looks here first. Only then is torch sure to be
        # imported, and gymreel never imports it.
        if dataset_module := sys.modules.get("torch.utils.data.dataset"):
            dataset_module.IterableDataset.register(type(self))
        return type(self)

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
        (worker, workers), start = worker_place(), self._bookmark.start
        if start.batch and start.workers != workers:
            raise ConfigError(f"the state is of a mid-epoch with {start.workers} workers, and there are now {workers}")
        end = None if self._epochs is None else (start.epoch // self._epochs + 1) * self._epochs
        self._bookmark.reached = start
        self._bookmark.move_start(Progress(end or start.epoch + 1), is_iterating=True)
        iteration = self._iterate(start, end, worker, workers)
        self._iterations = [earlier for earlier in self._iterations if earlier()] + [weakref.ref(iteration)]
        return iteration

    def set_epoch(self, epoch: int) -> None:
        """Start the next iteration at the beginning of this epoch. One that was resumed within it keeps its place."""
        if whole_number("epoch", epoch, 0) != self._bookmark.start.epoch:
            self._go_to(Progress(int(epoch)))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch given, as JSON values. It is the same on every rank."""
        progress = self._bookmark.saved()
        return {**LOADER_STATE.header, **progress._asdict(), **self._order(progress)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. The batches before it are not decoded."""
        with loading("the loader's state"):
            fields = LOADER_STATE.content(state)
            progress = Progress(*(whole_number(name, fields[name], 0) for name in Progress._fields))
            for name, ours in self._order(progress).items():
                if fields[name] != ours:
                    raise ConfigError(f"it was saved with another {name}: {fields[name]}, where this loader has {ours}")
        self._go_to(progress)

    def close(self) -> None:
        """End the iterations under way, and give back the memory. Dropping the loader does the same."""
        for iteration in filter(None, (reference() for reference in self._iterations)):
            iteration.close()
        self._supply.close()

    def _go_to(self, progress: Progress) -> None:
        self._bookmark.reached = progress
        self._bookmark.move_start(progress)

    def _mixing(self, workers: int) -> Mixing:
        return self._supply.mixing(self._shard, workers, self._seed is not None)

    def _order(self, progress: Progress) -> dict[str, Any]:
        """What the order depends on. Between epochs, the sizes may change."""
        shard, lengths = self._shard, b"|".join(of.astype("<i8").tobytes() for of in self._lengths)
        order = {
            "seed or shuffle": self._seed,
            "data": hashlib.sha256(lengths).hexdigest()[:16],
            "weights": shard.shares,
        }
        if not progress.batch:
            return order
        sizes = {name: getattr(shard, name) for name in ("batch_size", "world_size", "drop_last")}
        return (
            order | sizes | {"memory_mb or io": "runs of {} in {} blocks".format(*self._mixing(progress.workers or 1))}
        )

    def _iterate(self, start: Progress, end: int | None, worker: int, workers: int) -> Generator[Any, None, None]:
        bookmark, mixing = self._bookmark, self._mixing(workers)
        plan = Plan(self._lengths, self._shard, mixing, self._seed, worker, workers)
        epochs = count(start.epoch) if end is None else range(start.epoch, end)
        blocks = (block for epoch in epochs for block in plan.blocks(epoch, start.batch * (epoch == start.epoch)))
        threads = thread_count(workers) if self._threads is None else self._threads
        if plan.batches:  # there may be more workers than batches
            with closing(self._supply.batches(blocks, mixing, workers, threads, self._cache)) as made:
                for given, batch in enumerate(made, start.batch):
                    passed, number = divmod(given, plan.batches)
                    bookmark.reached = Progress(start.epoch + passed, number + 1, workers)
                    if end is None and not number:
                        bookmark.move_start(Progress(start.epoch + passed + 1), is_iterating=True)
                    yield batch
        self._go_to(Progress(end or start.epoch + 1))
