"""Filming the worst, median and best episodes, by playing their actions again."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ...frames import VideoWriter
from ...frames.resize import Size
from ..journal import EpisodeRecord, Journal, logger
from ..policies.outputs import stacked
from .env import Player, Rules, Stage
from .result import EpisodeResult, Video

_DEFAULT_FPS = 30


class _NotRepeatable(Exception):
    pass


class _Camera:
    """Films every single step, also inside a chunk."""

    def watch(self, env: gymnasium.Env) -> gymnasium.Env:
        self._env = env
        return _AfterEachStep(env, self._shoot)

    def start(self, writer: VideoWriter) -> Size:
        self._writer, self.steps = writer, -1
        return self._shoot()

    def _shoot(self) -> Size:
        frame = np.asarray(self._env.render())
        self._writer.write(frame)
        self.steps += 1
        return frame.shape[0], frame.shape[1]


class _AfterEachStep(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, call: Callable[[], object]) -> None:
        super().__init__(env)
        self._call = call

    def step(self, action: Any) -> Any:
        step = self.env.step(action)
        self._call()
        return step


def film(
    stage: Stage, rules: Rules, episodes: Sequence[EpisodeResult], journal: Journal, folder: Path
) -> dict[str, Video]:
    """Write worst.mp4, median.mp4 and best.mp4. An episode that does not repeat gets no video."""
    ranked = sorted(episodes, key=lambda episode: episode.score)
    chosen = {"worst": ranked[0].index, "median": ranked[(len(ranked) - 1) // 2].index, "best": ranked[-1].index}
    records = {record["index"]: record for record in journal if record["index"] in chosen.values()}
    videos, camera = {}, _Camera()
    with closing(Player(stage, rules, camera.watch)) as player:
        for label, index in chosen.items():
            try:
                videos[label] = _film_episode(player, camera, records[index], folder / f"{label}.mp4")
            except _NotRepeatable:
                logger.warning(
                    "no %s video: episode %d ended differently when its seed and actions were played again. "
                    "The env must draw all its randomness from the seed that reset gets",
                    *(label, index),
                )
    return videos


def _film_episode(player: Player, camera: _Camera, record: EpisodeRecord, path: Path) -> Video:
    space = player.action_space
    actions = [space.from_jsonable(action)[0] for action in record["actions"]]
    player.reset(options={"index": record["index"]})
    with VideoWriter(path, player.metadata.get("render_fps") or _DEFAULT_FPS) as writer:
        size = camera.start(writer)
        action_frames = []
        for action in actions:
            action_frames.append(camera.steps)
            if again := player.step(action)[-1].get("record"):
                break
        if not again or again["length"] != record["length"] or not np.isclose(again["score"], record["score"]):
            raise _NotRepeatable
    return Video(
        path, record["index"], record["score"], stacked(space, actions), camera.steps, size, np.array(action_frames)
    )
