"""Frames from all over a dataset at once, as a replay buffer needs them."""

import math
from collections.abc import Iterator
from concurrent.futures import wait
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...frames.buffers import Buffers
from ...frames.resize import Framing, Size, framed_shape
from ..containers.decoders import shared_decoders
from .disk_cache import CachedCamera, DiskCache, reserve
from .pool import TINY_FRAME_BYTES, run_here, shared_pool
from .read_ahead import TrackSteps, byte_ranges, expect

_EPISODES_KEPT = 1024  # since finding an episode's tracks costs more than reading a small frame
_JOBS_A_THREAD = 2
_SPARE_MB = 256
_STEPS_A_MISS = 32  # decoded into the cache together, so that it fills about as fast as a video plays


class FrameSampler:
    """Reads the frames at any steps of `episodes`, each once, on all cores, and through the frame cache in `cache`."""

    def __init__(self, episodes: Any, cameras: list[str], size: Size | None, cache: Path | None) -> None:
        self._episodes, self._framings, cached = episodes, dict[str, Framing](), []
        for camera in cameras:
            track = episodes[0].track(camera)
            framing = self._framings[camera] = Framing(size or track.shape[:2])
            frame_bytes = math.prod(framed_shape(track.shape, framing)) * np.dtype(track.dtype).itemsize
            cached.append(CachedCamera(episodes, int(episodes.lengths.sum()), camera, framing, frame_bytes))
        self._folder = None if cache is None else reserve(cache, cached, announce=True)
        self._open()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_episodes", "_framings", "_folder")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def read(self, episodes: np.ndarray, steps: np.ndarray) -> dict[str, np.ndarray]:
        """By camera, a new array of the frames at these positions and steps, which broadcast against each other."""
        wanted = (episodes << 32) + steps
        distinct, firsts, sources = np.unique(wanted.ravel(), return_index=True, return_inverse=True)
        found, jobs = {}, []
        _held = self._is_remote and not self._cache and expect(byte_ranges(self._reads(distinct)))
        for camera, framing in self._framings.items():
            tracks = [self._episode(position).track(camera) for position in np.unique(episodes).tolist()]
            shape, dtype = framed_shape(tracks[0].shape, framing), np.result_type(*{t.dtype for t in tracks})
            frames = found[camera] = self._buffers.empty((wanted.size, *shape), dtype)
            is_tiny = tracks[0].frame_bytes <= TINY_FRAME_BYTES
            start, count = (run_here, 1) if is_tiny else (self._pool.submit, _JOBS_A_THREAD * self._pool.threads)
            for part in np.array_split(np.arange(len(distinct)), max(1, min(count, len(distinct) // 2))):
                jobs.append(start(self._decode, camera, distinct[part], frames, firsts[part]))
        wait(jobs)
        for job in jobs:
            job.result()
        repeats = [(row, source) for row, source in enumerate(firsts[sources].tolist()) if row != source]
        for frames in found.values():
            for row, source in repeats:
                frames[row] = frames[source]
        return {camera: frames.reshape(wanted.shape + frames.shape[1:]) for camera, frames in found.items()}

    def _open(self) -> None:
        self._episode = lru_cache(_EPISODES_KEPT)(self._episodes.__getitem__)
        self._is_remote = any(not reader.tree.storage.is_local for reader in self._episodes.readers)
        self._cache = None if self._folder is None else DiskCache(self._folder, _STEPS_A_MISS)
        self._pool, self._decoders, self._buffers = shared_pool(), shared_decoders(), Buffers(_SPARE_MB)

    def _reads(self, wanted: np.ndarray) -> Iterator[TrackSteps]:
        for position, run in _runs(wanted >> 32):
            for camera in self._framings:
                yield self._episode(position).track(camera), (wanted[run] & 0xFFFFFFFF).tolist()

    def _decode(self, camera: str, wanted: np.ndarray, frames: np.ndarray, rows: np.ndarray) -> None:
        """Put these frames, which are in rising order, into these rows."""
        framing = self._framings[camera]
        for position, run in _runs(wanted >> 32):
            episode, steps = self._episode(position), (wanted[run] & 0xFFFFFFFF).tolist()
            into = [frames[row] for row in rows[run].tolist()]
            if self._cache:
                self._cache.read((position, camera), episode, camera, steps, framing, into, self._decoders)
            else:
                episode.track(camera).read(steps, framing, into, self._decoders)


def _runs(values: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each run of equal values."""
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return ((values.item(start), slice(start, stop)) for start, stop in pairwise(edges))
