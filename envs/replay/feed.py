"""A replay env's observations, decoded ahead along the episodes that it is expected to play."""

from collections.abc import Iterator
from typing import Any

from ...episodes.containers.decoders import MOST_DECODERS, Decoders
from ...episodes.dataset import Dataset
from ...episodes.decoding.pool import thread_count
from ...episodes.decoding.stream import EpisodeStep, FrameCache, ObservationStream
from ...episodes.episode import Episode
from ...episodes.windows import last_observed_step
from ...frames.resize import Sizing

_AHEAD_MB, _LEAST_AHEAD_MB = 48, 12


class Feed:
    """Gives any observation that is asked for, and the expected ones at once."""

    def __init__(self, dataset: Dataset, cameras: list[str], size: Sizing, stride: int, cache_mb: float) -> None:
        self._dataset, self._cameras, self._size, self._stride = dataset, cameras, size, stride
        self._cache_mb = cache_mb
        self._stream: ObservationStream | None = None
        self.share(1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None}

    def share(self, count: int) -> None:
        """Take only this env's part of the memory, among `count` envs."""
        self._ahead_mb = max(_AHEAD_MB / count, _LEAST_AHEAD_MB)
        wanted = max(2 * len(self._cameras), thread_count() // count)  # an episode's videos, and the next one's
        self._decoder_room = min(wanted, MOST_DECODERS // count)
        self._decoders = Decoders(self._decoder_room)
        self._cache = FrameCache(self._cache_mb / count) if self._cache_mb else None

    def observe(self, episode: Episode, step: int, coming: Iterator[int]) -> dict[str, Any]:
        """A new observation. `coming` is a guess at the positions of the episodes that follow."""
        if not self._cameras:
            return episode.sensors_at(step)
        if self._stream is None or self._stream.upcoming != (episode, step):
            moments = _moments(self._dataset, episode, step, coming, self._stride)
            planned = moments, self._cameras, self._size, self._ahead_mb, self._cache
            stale, self._stream = self._stream, ObservationStream(*planned, decoders=self._decoders)
            if stale:
                stale.close()  # only now, so that the threads stay
        return next(self._stream)

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._decoders.close()
        self._stream, self._decoders = None, Decoders(self._decoder_room)


def _moments(
    dataset: Dataset, episode: Episode, start: int, coming: Iterator[int], stride: int
) -> Iterator[EpisodeStep]:
    while True:
        last = last_observed_step(episode)
        yield from ((episode, step) for step in range(start, last, stride))
        yield episode, last
        episode, start = dataset[next(coming)], 0
