"""Encoding a dataset's frames on all cores, a few episodes ahead of the writer."""

import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....frames.video_copy import VideoCut
from ....support.process import usable_cores
from ...containers.decoders import Decoders
from ...dataset import Dataset
from ...episode import Episode
from ...formats.lerobot.extension import Feature
from .copying import steps_to_sample
from .drafts import Encoding, EpisodeDraft, FrameSink
from .source import ExportSource
from .statistics import FrameMoments

_FRAMES_AT_ONCE = 8


class _Started(NamedTuple):
    draft: EpisodeDraft
    jobs: list[Future]
    sinks: ExitStack


class Drafting:
    """A job is one camera of one episode. `copied` has the cuts of the cameras that need no encoding."""

    def __init__(
        self, source: ExportSource, copied: dict[str, list[VideoCut]], encoding: Encoding, folder: Path
    ) -> None:
        self._source, self._copied, self._encoding, self._folder = source, copied, encoding, folder
        self._features = [feature for feature in source.additions.features if feature.storage != "numbers"]
        self._decoders = Decoders(usable_cores() + len(self._features))
        self._pool = ThreadPoolExecutor(usable_cores(), "gymreel-encode")
        self._is_stopped = threading.Event()

    def drafts(self, dataset: Dataset) -> Generator[EpisodeDraft, None, None]:
        """Each is valid until the next is asked for."""
        ahead = -(-2 * usable_cores() // len(self._features)) if self._features else 0
        waiting: deque[_Started] = deque()
        try:
            for position in range(len(dataset) + ahead):
                if position < len(dataset):
                    waiting.append(self._start(position, dataset[position]))
                if position >= ahead:
                    for job in waiting[0].jobs:
                        job.result()
                    yield waiting[0].draft
                    waiting.popleft().sinks.close()
        finally:
            self._is_stopped.set()
            self._pool.shutdown(cancel_futures=True)
            self._decoders.close()
            for started in waiting:
                started.sinks.close()

    def _start(self, position: int, episode: Episode) -> _Started:
        draft, jobs, sinks = started = _Started(self._source.draft(episode), [], ExitStack())
        for feature in self._features:
            if feature.role == "camera" and feature.name in self._copied:
                draft.videos[feature.key] = self._copied[feature.name][position]
                jobs.append(self._pool.submit(self._sample, draft, episode, feature))
            else:
                sink = sinks.enter_context(closing(FrameSink(feature, self._folder, self._encoding)))
                jobs.append(self._pool.submit(self._encode, draft, episode, feature, sink))
        return started

    def _sample(self, draft: EpisodeDraft, episode: Episode, feature: Feature) -> None:
        moments = FrameMoments(feature)
        for frame in self._frames(episode, feature, steps_to_sample(episode.track(feature.name), len(episode))):
            moments.add(frame)
        draft.moments[feature.key] = moments.result(len(episode))

    def _encode(self, draft: EpisodeDraft, episode: Episode, feature: Feature, sink: FrameSink) -> None:
        frames = self._frames(episode, feature, range(len(episode) + episode.has_final_observation))
        for frame in islice(frames, len(episode)):
            if self._is_stopped.is_set():
                return
            sink.add(frame)
        sink.finish(draft, next(frames, None))

    def _frames(self, episode: Episode, feature: Feature, steps: Sequence[int]) -> Iterator[np.ndarray]:
        if feature.role == "sensor":
            yield from (episode.sensors_at(step)[feature.name] for step in steps)
        elif feature.role == "array":
            yield from episode.array(feature.name)  # it has no final observation
        else:
            track, size = episode.track(feature.name), (feature.shape[0], feature.shape[1])
            for start in range(0, len(steps), _FRAMES_AT_ONCE):
                yield from track.read(steps[start : start + _FRAMES_AT_ONCE], size, decoders=self._decoders)
