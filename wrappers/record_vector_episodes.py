"""A vector env's rollouts as a LeRobot set."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from ..episodes.export.lerobot.recorder import INFO_KEYS, Recorders
from ..frames.rates import checked_fps
from ..support.files import PathLike
from .parts.base import Info


class RecordVectorEpisodes(VectorWrapper):
    """`RecordEpisodes` for a vector env, in any autoreset mode. Episodes are numbered as they end."""

    def __init__(
        self,
        env: VectorEnv,
        folder: PathLike,
        task: str = "",
        fps: float | None = None,
        *,
        lossless: bool = False,
        keep_unfinished: bool = True,
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        fps = checked_fps(fps, env.metadata.get("render_fps"))
        self._recorders = Recorders(env.num_envs, *spaces, folder, task, fps, lossless, keep_unfinished)
        self.folder = self._recorders.folder
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._is_resetting = np.zeros(env.num_envs, bool)  # at the next step

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        chosen = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        for row in np.flatnonzero(chosen).tolist():
            self._recorders.interrupt(row)
        observations, infos = self.env.reset(seed=seed, options=options)
        for row, observation in enumerate(iterate(self.observation_space, observations)):
            if chosen[row]:
                own_seed = None if seed is None else seed[row] if np.ndim(seed) else seed + row
                self._recorders[row].begin(observation, _info_of(row, infos), own_seed)
        self._is_resetting &= ~chosen
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        taken = [self._recorders.flat_action(action) for action in iterate(self.action_space, actions)]
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        for row, observation in enumerate(iterate(self.observation_space, observations)):
            recorder, info = self._recorders[row], _info_of(row, infos)
            has_ended = bool(terminated[row] or truncated[row])
            if self._is_resetting[row]:
                recorder.begin(observation, info, None)
            elif has_ended and self._mode is AutoresetMode.SAME_STEP:
                recorder.add(taken[row], infos["final_obs"][row], rewards[row], _info_of(row, infos["final_info"]))
                recorder.save(bool(terminated[row]))
                recorder.begin(observation, info, None)
            else:
                recorder.add(taken[row], observation, rewards[row], info)
                if has_ended:
                    recorder.save(bool(terminated[row]))
            self._is_resetting[row] = has_ended and self._mode is AutoresetMode.NEXT_STEP
        return observations, rewards, terminated, truncated, infos

    def close(self, **options: Any) -> None:
        try:
            self._recorders.close()
        finally:
            self.env.close(**options)


def _info_of(row: int, infos: Mapping[str, Any]) -> Info:
    """What the recorder reads of one env's info."""
    return {key: infos[key][row] for key in INFO_KEYS if key in infos and infos.get(f"_{key}", {row: True})[row]}
