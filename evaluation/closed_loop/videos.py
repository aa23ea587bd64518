"""Filming the worst, median and best episodes, by playing their actions again."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ...frames import VideoWriter
from ...frames.resize import Size
from ...wrappers.parts.base import Info, Step, rendered
from ..journal import EpisodeRecord, Journal, logger
from ..policies.outputs import stacked
from .env import EvaluationEnv
from .result import EpisodeResult, Video

_DEFAULT_FPS = 30


class _NotRepeatable(Exception):
    pass


class _Camera:
    """Films every single step, also inside a chunk."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env = env
        self.writer: VideoWriter | None = None

    def start(self, writer: VideoWriter) -> Size:
        """Film the first frame, and return its size."""
        self.writer, self.steps = writer, 0
        writer.write(frame := np.asarray(rendered(self._env)))
        return frame.shape[0], frame.shape[1]

    def on_reset(self, observation: Any, info: Info) -> None:
        pass

    def on_step(self, action: Any, step: Step) -> None:
        if self.writer is not None:
            self.writer.write(np.asarray(rendered(self._env)))
            self.steps += 1


def film(env: EvaluationEnv, episodes: Sequence[EpisodeResult], journal: Journal, folder: Path) -> dict[str, Video]:
    """Write worst.mp4, median.mp4 and best.mp4, and close `env`. An episode that does not repeat gets no video."""
    ranked = sorted(episodes, key=lambda episode: episode.score)
    chosen = {"worst": ranked[0].index, "median": ranked[(len(ranked) - 1) // 2].index, "best": ranked[-1].index}
    records = {record["index"]: record for record in journal if record["index"] in chosen.values()}
    videos, camera = {}, _Camera(env.beneath_chunks)
    with closing(env):
        env.listen(camera)
        for label, index in chosen.items():
            try:
                videos[label] = _film_episode(env, camera, records[index], folder / f"{label}.mp4")
            except _NotRepeatable:
                logger.warning(
                    "no %s video: episode %d ended differently when its seed and actions were played again. "
                    "The env must draw all its randomness from the seed that reset gets",
                    *(label, index),
                )
    return videos


def _film_episode(env: EvaluationEnv, camera: _Camera, record: EpisodeRecord, path: Path) -> Video:
    space = env.action_space
    actions = [space.from_jsonable(action)[0] for action in record["actions"]]
    camera.writer = None
    env.reset(options={"index": record["index"]})
    with VideoWriter(path, env.metadata.get("render_fps") or _DEFAULT_FPS) as writer:
        size = camera.start(writer)
        action_frames = []
        for action in actions:
            action_frames.append(camera.steps)
            if again := env.step(action)[-1].get("record"):
                break
        if not again or again["length"] != record["length"] or not np.isclose(again["score"], record["score"]):
            raise _NotRepeatable
    return Video(
        path, record["index"], record["score"], stacked(space, actions), camera.steps, size, np.array(action_frames)
    )
