"""Rollouts as a LeRobot set."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from ..episodes.export.lerobot.recorder import Labels, Recorders
from ..frames.rates import checked_fps, step_fps
from ..support.arguments import as_path
from ..support.files import PathLike
from .parts.base import Info, Reset, Step, Wrapper
from .parts.layers import WrapperTraits
from .parts.vector_steps import StepReader, row_of, to_numpy


class RecordEpisodes(Wrapper):
    """Saves each episode to a LeRobot v3.0 set, within the step that ends it.

    Any number of envs, processes and later runs may share `folder`. Given a vector env, this makes a
    `RecordVectorEpisodes`.

    Args:
        task: The task in words; by default the env's `instruction`, if it gives one.
        fps: Steps a second; by default the env's `step_fps` or `render_fps`, else 30.
        lossless: True stores colour images as PNG, and False as video. By default only those like a camera's are video.
        keep_unfinished: Whether an episode that a reset or `close` cuts short is saved, as truncated.
        labels: Keys of each step's info to keep as labels. A dict gives the value for steps that lack the key.
        executed_action: The key of the info that holds the action that really ran, such as a person's. It is saved as
            the action, with the labels `policy_action` and `intervened`.
    """

    traits = WrapperTraits(place=3.3, records=True)

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        return RecordVectorEpisodes(env, *arguments, **options) if isinstance(env, VectorEnv) else super().__new__(cls)

    def __init__(
        self,
        env: gymnasium.Env,
        folder: PathLike,
        task: str = "",
        fps: float | None = None,
        *,
        lossless: bool | None = None,
        keep_unfinished: bool = True,
        labels: Labels = (),
        executed_action: str | None = None,
    ) -> None:
        options: dict[str, Any] = {"task": task, "fps": fps, "lossless": lossless, "keep_unfinished": keep_unfinished}
        options |= {"labels": labels, "executed_action": executed_action}
        super().__init__(env, folder=str(as_path("folder", folder)), **options)
        spaces, fps = (env.observation_space, env.action_space), checked_fps(fps, step_fps(env.metadata))
        self._recorders = Recorders(1, *spaces, folder, task, fps, lossless, keep_unfinished, labels, executed_action)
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


class RecordVectorEpisodes(VectorWrapper):
    """`RecordEpisodes` for any Gymnasium vector env, in any autoreset mode. Episodes are numbered as they end."""

    def __init__(
        self,
        env: VectorEnv,
        folder: PathLike,
        task: str = "",
        fps: float | None = None,
        *,
        lossless: bool | None = None,
        keep_unfinished: bool = True,
        labels: Labels = (),
        executed_action: str | None = None,
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        fps = checked_fps(fps, step_fps(env.metadata))
        self._recorders = Recorders(
            env.num_envs, *spaces, folder, task, fps, lossless, keep_unfinished, labels, executed_action
        )
        self.folder = self._recorders.folder
        self._reader = StepReader(env)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = (options or {}).get("reset_mask")
        chosen = range(self.num_envs) if mask is None else np.flatnonzero(to_numpy(mask)).tolist()
        for row in chosen:
            self._recorders.interrupt(row)
        observations, infos = self.env.reset(seed=seed, options=options)
        steps = self._reader.after_reset(observations, infos, mask)
        has_own_seeds = seed is not None and hasattr(self.unwrapped, "get_attr")  # a native one holds no single envs
        for row in chosen:
            own_seed = (seed[row] if np.ndim(seed) else seed + row) if has_own_seeds else None
            self._recorders[row].begin(steps.first_observation(row), steps.first_info(row), own_seed)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        batch, space = to_numpy(actions), self.single_action_space
        taken = [self._recorders.flat_action(row_of(space, batch, row)) for row in range(self.num_envs)]
        outcome = self.env.step(actions)
        steps = self._reader.after_step(*outcome)
        for row, has_ended in enumerate(steps.ended.tolist()):
            recorder = self._recorders[row]
            if steps.stepped[row]:
                recorder.add(taken[row], steps.observation(row), steps.rewards[row], steps.info(row))
            if has_ended:
                recorder.save(bool(steps.terminated[row]))
            if steps.began[row]:
                recorder.begin(steps.first_observation(row), steps.first_info(row), None)
        return outcome

    def get_snapshot(self, env_ids: Sequence[int] | None = None) -> dict[int, bool]:
        """Which envs only reset at their next step. Files are not rewound."""
        return {
            int(row): bool(self._reader.awaits_reset[row])
            for row in (range(self.num_envs) if env_ids is None else env_ids)
        }

    def set_snapshot(self, state: dict[int, bool], env_ids: Sequence[int] | None = None) -> None:
        """End these envs' episodes as a reset would, so that they show no jump. One saved env may go to many."""
        for row, is_resetting in zip(state if env_ids is None else env_ids, cycle(state.values())):
            self._recorders.interrupt(row)
            self._reader.awaits_reset[row] = is_resetting

    def close(self, **options: Any) -> None:
        try:
            self._recorders.close()
        finally:
            self.env.close(**options)
