"""A Gym env for code written against Gymnasium."""

import inspect
from typing import Any

import gymnasium

from ..support.errors import ConfigError
from .parts.base import Info, Reset, Step
from .parts.layers import layers
from .parts.snapshots import Snapshot, capture, put_back
from .parts.space_conversion import gym, to_gymnasium


class GymToGymnasium(gymnasium.Env):
    """A `gymnasium.Env` over a Gym env of the four-value or the five-value API. Its public attributes show through.

    `render_mode` is for envs of the older API, which are told the mode at each call.
    """

    def __init__(self, env: Any, render_mode: str | None = None) -> None:
        if isinstance(env, gymnasium.Env) and _reset_takes("seed", env):
            raise TypeError(f"GymToGymnasium takes a Gym env, but {env} is a Gymnasium env already")
        self.env = env
        self.observation_space = to_gymnasium(env.observation_space)
        self.action_space = to_gymnasium(env.action_space)
        self._own_mode = getattr(env, "render_mode", None)
        self.render_mode = self._own_mode.removeprefix("single_") if self._own_mode else render_mode
        metadata = getattr(env, "metadata", None) or {}
        self.metadata = {
            **metadata,
            "render_modes": metadata.get("render_modes") or metadata.get("render.modes", []),
            "render_fps": metadata.get("render_fps") or metadata.get("video.frames_per_second", 30),
        }
        self._reset_takes = {name for name in ("seed", "return_info") if _reset_takes(name, env)}
        self.can_be_seeded = "seed" in self._reset_takes or any(map(_has_own_seed, layers(env, gym.Wrapper)))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        arguments: dict[str, Any] = {"return_info": True} if "return_info" in self._reset_takes else {}
        if seed is not None and "seed" in self._reset_takes:
            arguments["seed"] = seed
        elif seed is not None:
            self._seed(seed)
        if options:
            arguments["options"] = options
        start = self.env.reset(**arguments)
        is_pair = isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)
        if is_pair and not (
            isinstance(self.observation_space, gymnasium.spaces.Tuple) and start in self.observation_space
        ):
            return start
        return start, {}

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        if len(result) == 5:
            return result
        observation, reward, done, info = result
        if "TimeLimit.truncated" not in info:
            return observation, reward, bool(done), False, info.copy()
        info = dict(info)
        cut_short = bool(info.pop("TimeLimit.truncated"))
        return observation, reward, bool(done) and not cut_short, bool(done) and cut_short, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        frame = self.env.render(mode=self.render_mode) if self._render_takes_mode() else self.env.render()
        # Gym 0.25's "rgb_array" gives all frames since the last call.
        return frame[-1] if self.render_mode == "rgb_array" and isinstance(frame, list) else frame

    def get_snapshot(self) -> Snapshot:
        return capture(layers(self.env, gym.Wrapper))

    def set_snapshot(self, state: Snapshot) -> None:
        put_back(layers(self.env, gym.Wrapper), state)

    def close(self) -> None:
        self.env.close()

    def _seed(self, seed: int) -> None:
        if not self.can_be_seeded:
            bare = layers(self.env, gym.Wrapper)[-1]
            raise ConfigError(
                f"{type(bare).__name__} cannot be seeded: its reset takes no seed, and it has no seed method. "
                "Call reset() without one, and give the seed where you make the env, if it takes one there"
            )
        self.env.seed(seed)

    def _render_takes_mode(self) -> bool:
        parameters = inspect.signature(layers(self.env, gym.Wrapper)[-1].render).parameters.values()
        return not self._own_mode and any(p.name == "mode" or p.kind is p.VAR_KEYWORD for p in parameters)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("env", "seed"):
            raise AttributeError(name)
        return getattr(self.env, name)


def _has_own_seed(layer: Any) -> bool:
    """The `seed` that older Gyms give every env says nothing of whether the env uses it."""
    owner = next((kind for kind in type(layer).__mro__ if callable(vars(kind).get("seed"))), None)
    return owner not in (None, gym.Env, gym.Wrapper)


def _reset_takes(name: str, env: Any) -> bool:
    """Whether `reset` takes this keyword, following `**kwargs` down through wrappers."""
    parameters = inspect.signature(env.reset).parameters
    if name in parameters:
        return True
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return False
    if isinstance(env, gym.Wrapper):
        return _reset_takes(name, env.env)
    # A bare `reset(**kwargs)` may ignore a seed, so a `seed` method of the env's own is the safer way.
    return name == "seed" and not _has_own_seed(env)
