"""Rollouts as a LeRobot set."""

import os
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from ..episodes.export.lerobot.recorder import Recorders
from ..frames.rates import checked_fps
from ..support.files import PathLike
from .parts.base import Info, Reset, Step, Wrapper
from .record_vector_episodes import RecordVectorEpisodes


class RecordEpisodes(Wrapper):
    """Saves each episode to a LeRobot v3.0 set, within the step that ends it.

    Any number of envs, processes and later runs may share `folder`. Given a vector env, this makes a
    `RecordVectorEpisodes`.

    Args:
        task: The task in words; by default the env's `instruction`, if it gives one.
        fps: Steps a second; by default the env's `render_fps`, else 30.
        lossless: Store colour images as PNG, not as video.
        keep_unfinished: Whether an episode that a reset or `close` cuts short is saved, as truncated.
    """

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        return RecordVectorEpisodes(env, *arguments, **options) if isinstance(env, VectorEnv) else super().__new__(cls)

    def __init__(
        self,
        env: gymnasium.Env,
        folder: PathLike,
        task: str = "",
        fps: float | None = None,
        *,
        lossless: bool = False,
        keep_unfinished: bool = True,
    ) -> None:
        options = {"task": task, "fps": fps, "lossless": lossless, "keep_unfinished": keep_unfinished}
        super().__init__(env, folder=os.fspath(folder), **options)
        spaces, fps = (env.observation_space, env.action_space), checked_fps(fps, env.metadata.get("render_fps"))
        self._recorders = Recorders(1, *spaces, folder, task, fps, lossless, keep_unfinished)
        self.folder = self._recorders.folder

    @property
    def episode_metadata(self) -> dict[str, Any]:
        """JSON values to save with the episode under way, beside its `seed` and `success`. A reset empties it."""
        return self._recorders[0].metadata

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._recorders.interrupt(0)
        observation, info = self.env.reset(seed=seed, options=options)
        self._recorders[0].begin(observation, info, seed)
        return observation, info

    def step(self, action: Any) -> Step:
        recorder, taken = self._recorders[0], self._recorders.flat_action(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        recorder.add(taken, observation, reward, info)
        if terminated or truncated:
            recorder.save(bool(terminated))
        return observation, reward, terminated, truncated, info

    def end_episode(self) -> None:
        """Save the episode under way as truncated. The next begins at a reset."""
        self._recorders[0].save(terminated=False)

    def get_snapshot(self) -> None:
        """Files are not rewound."""

    def set_snapshot(self, state: None) -> None:
        """End the episode as a reset would, so that it shows no jump."""
        self._recorders.interrupt(0)

    def close(self) -> None:
        try:
            self._recorders.close()
        finally:
            self.env.close()
