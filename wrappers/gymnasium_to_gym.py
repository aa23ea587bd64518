"""A Gymnasium env for code written against Gym."""

from typing import Any

import gymnasium

from ..support.arguments import one_of
from .parts.base import Info, check_gymnasium_api
from .parts.copies import CopiesWholeStack
from .parts.snapshots import Snapshot, restore, snapshot
from .parts.space_conversion import gym, to_gym


class GymnasiumToGym(CopiesWholeStack, gym.Env):  # type: ignore[name-defined]
    """A real `gym.Env` with Gym's spaces. Public attributes of the Gymnasium stack, which is `env`, show through.

    With `api="0.21"` (up to Gym 0.25) `reset` gives the bare observation and `step` four values; with "0.26"
    they give two and five.
    """

    def __init__(self, env: gymnasium.Env, api: str = "0.21") -> None:
        check_gymnasium_api(env, "GymnasiumToGym")
        self.env = env
        self.api = one_of("api", str(api), ("0.21", "0.26"))
        self.observation_space = to_gym(env.observation_space)
        self.action_space = to_gym(env.action_space)
        self.render_mode = env.render_mode
        self.spec = _gym_spec(env)
        self.metadata = {
            **env.metadata,
            "render.modes": env.metadata.get("render_modes", []),
            "video.frames_per_second": env.metadata.get("render_fps", 30),
        }
        self._next_seed: int | None = None

    @property
    def np_random(self) -> Any:
        return self.env.np_random

    @np_random.setter
    def np_random(self, generator: Any) -> None:
        self.env.np_random = generator

    @property
    def _np_random(self) -> Any:  # Gym's checker reads it
        return self.env.unwrapped._np_random

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next reset. Later ones go on from there, so that episodes differ and a run repeats."""
        self._next_seed = seed
        return [seed]

    def reset(self, *, seed: int | None = None, options: Info | None = None, return_info: bool = False) -> Any:
        if seed is not None:
            self._next_seed = None
        else:
            seed = self._take_seed(options)
        # Gym's users often pass a NumPy integer, which Gymnasium refuses.
        observation, info = self.env.reset(seed=None if seed is None else int(seed), options=options)
        return (observation, info) if return_info or self.api == "0.26" else observation

    def step(self, action: Any) -> tuple[Any, ...]:
        if self.api == "0.26":
            return self.env.step(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            return observation, reward, True, {**info, "TimeLimit.truncated": not terminated}
        return observation, reward, False, info

    def render(self, mode: str | None = None) -> Any:
        """Render in the mode that the env was made with, or, as Gym once did, in `mode`."""
        if mode is None or mode == self.env.render_mode:
            return self.env.render()
        one_of("render mode", mode, self.metadata["render.modes"])
        bare = self.env.unwrapped
        made_with, bare.render_mode = bare.render_mode, mode
        try:
            return bare.render()
        finally:
            bare.render_mode = made_with

    def get_snapshot(self) -> tuple[int | None, Snapshot]:
        return self._next_seed, snapshot(self.env)

    def set_snapshot(self, state: tuple[int | None, Snapshot]) -> None:
        restore(self.env, state[1])
        self._next_seed = state[0]

    def close(self) -> None:
        self.env.close()

    def _take_seed(self, options: Info | None) -> int | None:
        """The seed that `seed()` left for a reset with these options. It serves once."""
        seed, self._next_seed = self._next_seed, None
        return seed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)


def _gym_spec(env: gymnasium.Env) -> Any:
    """Gym code reads `env.spec.id` and `env.spec.max_episode_steps`."""
    spec = env.spec
    if spec is None:
        return None
    return gym.envs.registration.EnvSpec(
        spec.id, entry_point=None, reward_threshold=spec.reward_threshold, max_episode_steps=spec.max_episode_steps
    )
