"""The scenes' videos, within one budget for the page."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ...episodes import Dataset
from ...frames import VideoWriter
from ...support.terminal import progress
from ..pictures.camera_strip import CameraStrip, playable_cameras, playing_rate
from .page import VIDEO_BYTES, inlined
from .scenes import Scene

# Two cameras to a row stay large enough on a phone. At this width the usual ones are halved, which is fast.
_WIDTH, _TALLEST, _IN_A_ROW, _MOST_CAMERAS = 648, 360, 2, 6
_BACKGROUND, _SMALLEST_SCALE = (56, 56, 56), 0.05  # gray, so that a black camera shows


def film(dataset: Dataset, scenes: Sequence[Scene]) -> list[str | None]:
    """Each scene's cameras as an inlined MP4, or None where it has none. What one clip leaves, the later ones share."""
    room, frames_left, scale = VIDEO_BYTES, sum(len(scene.steps) for scene in scenes), 1.0
    videos: list[str | None] = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mp4")
        for scene in progress(scenes, "Filming", "clip"):
            share = room * len(scene.steps) / frames_left
            frames_left -= len(scene.steps)
            episode = dataset.select([scene.position])
            if not (cameras := _cameras(episode, scene)):
                videos.append(None)
                continue
            # A clip may take up to twice its share, since filming it again is slow.
            most = min(2 * share, share + (room - share) / 4)
            while (size := _write(path, episode, cameras, scene.steps, scale)) > most and scale > _SMALLEST_SCALE:
                scale *= 0.85 * math.sqrt(share / size)
            scale = min(1, scale * 1.25) if size < share / 2 else scale
            room = max(1, room - size)
            videos.append(inlined(path))
    return videos


def _cameras(episode: Dataset, scene: Scene) -> list[str]:
    """The camera in question comes first."""
    wanted = scene.finding and scene.finding.camera
    return sorted(playable_cameras(episode), key=lambda name: name != wanted)[:_MOST_CAMERAS]


def _write(path: Path, episode: Dataset, cameras: list[str], steps: range, scale: float) -> int:
    in_a_row = _IN_A_ROW + (len(cameras) > _IN_A_ROW**2)
    strip = CameraStrip(episode, cameras, int(_WIDTH * scale), int(_TALLEST * scale), in_a_row, _BACKGROUND)
    rate = playing_rate(episode) / steps.step
    with VideoWriter(path, rate, crf=28) as video, closing(strip.frames(steps, mark_damage=True)) as frames:
        for frame in frames:
            video.write(frame)
    return path.stat().st_size
