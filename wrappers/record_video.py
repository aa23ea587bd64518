"""Episodes as MP4 files."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from .. import frames
from ..frames.rates import checked_fps
from ..support.arguments import as_path
from ..support.errors import ConfigError
from ..support.files import PathLike
from .parts.base import Info, Reset, Step, Wrapper, WrapperTraits, close_env, rendered


class RecordVideo(Wrapper):
    """Streams what the env renders into one file an episode, or for those whose number `episode_trigger` accepts.

    A file is named `{name_prefix}-{run}-{episode}.mp4`. `run` is a time and a random tag, so that a later run, or
    another env of a vector env, never overwrites it. `paths` lists this wrapper's finished files.
    """

    traits = WrapperTraits(place=1.1, looks_at_frames=False, renders=True, records=True)

    def __init__(
        self,
        env: gymnasium.Env,
        video_folder: PathLike,
        episode_trigger: Callable[[int], bool] | None = None,
        name_prefix: str = "episode",
        fps: float | None = None,
    ) -> None:
        folder = str(as_path("video_folder", video_folder))
        super().__init__(env, video_folder=folder, episode_trigger=episode_trigger, name_prefix=name_prefix, fps=fps)
        if env.render_mode != "rgb_array":
            raise ConfigError(f'RecordVideo needs an env made with render_mode="rgb_array", not {env.render_mode!r}')
        if episode_trigger is not None and not callable(episode_trigger):
            raise ConfigError(f"episode_trigger must be a function of the episode's number, not {episode_trigger!r}")
        self.video_folder = Path(folder).absolute()
        try:
            self.video_folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"video_folder {folder}: {error.strerror}") from error
        self.fps = checked_fps(fps, env.metadata.get("render_fps"))
        self.paths: list[Path] = []
        self._trigger = episode_trigger
        self._prefix = str(name_prefix).replace("/", "-").replace("\\", "-")
        self._run = _new_run()
        self._episode = 0
        self._first_frame: np.ndarray | None = None
        self._writer: frames.VideoWriter | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._finish()
        start = self.env.reset(seed=seed, options=options)
        if self._trigger is None or self._trigger(self._episode):
            self._first_frame = np.array(rendered(self.env))  # held back: a reset that no step follows makes no file
        self._episode += 1
        return start

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._first_frame is not None:
            name = f"{self._prefix}-{self._run}-{self._episode - 1:05d}.mp4"
            self._writer = frames.VideoWriter(self.video_folder / name, self.fps)
            first, self._first_frame = self._first_frame, None
            self._write(first)
        if self._writer is not None:
            self._write(np.asarray(rendered(self.env)))
            if terminated or truncated:
                self._finish()
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            self._finish()
        finally:
            close_env(self.env)

    def get_snapshot(self) -> None:
        """Files are not rewound."""

    def set_snapshot(self, state: None) -> None:
        """End the video, so that it shows no jump. The next begins at a reset."""
        self._finish()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_run": _new_run()})

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "paths": [], "_writer": None, "_first_frame": None}

    def _write(self, frame: np.ndarray) -> None:
        writer, self._writer = self._writer, None  # a video that fails is over, and the env plays on without it
        if writer is not None:
            writer.write(frame)
            self._writer = writer

    def _finish(self) -> None:
        writer, self._writer, self._first_frame = self._writer, None, None
        if writer is not None:
            writer.close()
            self.paths.append(Path(writer.path))


def _new_run() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
