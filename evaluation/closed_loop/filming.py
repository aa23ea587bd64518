"""Filming the worst, median and best episodes, by playing their actions again."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ...frames import VideoWriter
from ..policies.outputs import stacked
from ..running.jobs import EpisodeRecord
from ..running.journal import Journal, logger
from .episode_result import EpisodeResult
from .player import Player
from .rules import Rules
from .stage import Stage
from .videos import Video

_DEFAULT_FPS = 30


class _NotRepeatable(Exception):
    pass


def film(
    stage: Stage, rules: Rules, episodes: Sequence[EpisodeResult], journal: Journal, folder: Path
) -> dict[str, Video]:
    """Write worst.mp4, median.mp4 and best.mp4. An episode that does not repeat gets no video."""
    ranked = sorted(episodes, key=lambda episode: episode.score)
    chosen = {"worst": ranked[0].index, "median": ranked[(len(ranked) - 1) // 2].index, "best": ranked[-1].index}
    records = {record["index"]: record for record in journal if record["index"] in chosen.values()}
    videos = {}
    with closing(Player(stage, rules)) as player:
        for label, index in chosen.items():
            try:
                videos[label] = _film_episode(player, records[index], folder / f"{label}.mp4")
            except _NotRepeatable:
                logger.warning(
                    "no %s video: episode %d ended differently when its seed and actions were played again. "
                    "The env must draw all its randomness from the seed that reset gets",
                    *(label, index),
                )
    return videos


def _film_episode(player: Player, record: EpisodeRecord, path: Path) -> Video:
    space = player.action_space
    actions = [space.from_jsonable(action)[0] for action in record["actions"]]
    player.reset(options={"index": record["index"]})
    with VideoWriter(path, player.metadata.get("render_fps") or _DEFAULT_FPS) as writer:
        first: Any = player.render()
        writer.write(first)
        for action in actions:
            again = player.step(action)[-1].get("record")
            writer.write(np.asarray(player.render()))
            if again:
                break
        if not again or again["length"] != record["length"] or not np.isclose(again["score"], record["score"]):
            raise _NotRepeatable
    return Video(path, record["index"], record["score"], stacked(space, actions), len(actions), first.shape[:2])
