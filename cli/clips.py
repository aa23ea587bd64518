"""Which scenes a report has room for, and their videos."""

import base64
import json
import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..episodes import Dataset
from ..frames import VideoWriter
from ..support.json_files import plain
from ..support.terminal import progress
from .camera_strip import CameraStrip, playable_cameras, playing_rate
from .player import FRAMES_OF_A_CLIP, Scene, Scenes

# With Plotly's 5 MB and the tables, these keep a page under 20 MB. Plots get what the videos leave.
VIDEO_BYTES, _PLOT_BYTES = 6 << 20, 3 << 20
_FRAMES_OF_AN_EPISODE = 1200
_FRAMES_OF_ALL_EPISODES = 3000  # bounds the time that filming takes
_BYTES_OF_A_VALUE = 8

# Two cameras to a row stay large enough on a phone. At this width the usual ones are halved, which is fast.
_WIDTH, _TALLEST, _MOST_CAMERAS = 648, 360, 6
_SMALLEST_SCALE = 0.05


def described_scenes(scenes: Scenes, events: Sequence[Scene], episodes: Sequence[int]) -> list[dict[str, Any]]:
    """The `events`, then as many of the `episodes` as there is room for: first with video, and then as plots alone."""
    dataset = scenes.dataset
    has_cameras = any(len(dataset.episodes_without(name)) < len(dataset) for name in dataset.cameras)
    room = _PLOT_BYTES + VIDEO_BYTES * 4 // 3
    values = len(dataset.action_names) + len(dataset.state_names)
    frames = _FRAMES_OF_ALL_EPISODES if has_cameras else room // (values * _BYTES_OF_A_VALUE)
    each = min(max(frames // len(episodes), FRAMES_OF_A_CLIP), _FRAMES_OF_AN_EPISODE)

    filmed = [*events, scenes.of_episode(episodes[0], _FRAMES_OF_AN_EPISODE)]
    frames -= len(filmed[-1].steps)
    others = (scenes.of_episode(position, each) for position in episodes[1:])
    while has_cameras and frames > 0 and (scene := next(others, None)):
        filmed.append(scene)
        frames -= len(scene.steps)
    videos = _film(dataset, filmed)
    described = [{**scenes.describe(scene), "video": video} for scene, video in zip(filmed, videos, strict=True)]

    room -= _size(described)
    for scene in others:
        plotted = scenes.describe(scene)
        if has_cameras:
            plotted["remarks"] = f"The page has no room for this episode's video. {plotted['remarks']}".strip()
        room -= _size(plotted)
        if room < 0:
            break
        described.append(plotted)
    return described


def inlined(video: Path) -> str:
    return f"data:video/mp4;base64,{base64.b64encode(video.read_bytes()).decode()}"


def _size(document: Any) -> int:
    return len(json.dumps(plain(document), separators=(",", ":")))


def _film(dataset: Dataset, scenes: Sequence[Scene]) -> list[str | None]:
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
    strip = CameraStrip.for_player(episode, cameras, int(_WIDTH * scale), int(_TALLEST * scale))
    rate = playing_rate(episode) / steps.step
    with VideoWriter(path, rate, crf=28) as video, closing(strip.frames(steps, mark_damage=True)) as frames:
        for frame in frames:
            video.write(frame)
    return path.stat().st_size
