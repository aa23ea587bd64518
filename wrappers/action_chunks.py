"""Several actions a step."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from ..support.arguments import whole_number
from ..support.errors import ConfigError
from .parts.base import Info, Reset, Step, Wrapper, layers

_MOST_STEPS = 10_000


class ActionChunks(Wrapper):
    """Takes `horizon` actions along a new first axis, plays them in turn and sums the rewards.

    A chunk stops where the episode ends. Over a replay env, the labels in `info` become chunks, with `recorded_mask`.
    """

    def __init__(self, env: gymnasium.Env, horizon: int) -> None:
        super().__init__(env, horizon=horizon)
        self.horizon = whole_number("horizon", horizon, most=_MOST_STEPS)
        self.action_space = chunk_space(env.action_space, self.horizon)
        self._shape = self.action_space.shape
        self._is_replay = is_replay(env)
        if self._is_replay:
            require_single_steps(env, "ActionChunks")

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._labelled(info) if self._is_replay else info

    def step(self, action: Any) -> Step:
        if type(action) is not np.ndarray or action.shape != self._shape:
            _check_shape(self.action_space, action)
            action = iterate(self.action_space, action) if self._shape is None else np.asarray(action)
        step = play(self.env, action)
        return (*step[:4], self._labelled(step[4])) if self._is_replay else step

    def _labelled(self, info: Info) -> Info:
        return {**info, **self.env.get_wrapper_attr("recorded_chunk")(self.horizon)}


def play(env: gymnasium.Env, actions: Iterable[Any]) -> Step:
    """Step until the actions or the episode end, and sum the rewards."""
    total = 0.0
    for action in actions:
        observation, reward, terminated, truncated, info = env.step(action)
        total += float(reward)
        if terminated or truncated:
            break
    return observation, total, terminated, truncated, info


def chunk_space(space: Any, horizon: int) -> spaces.Space:
    if isinstance(space, spaces.MultiDiscrete):  # Gymnasium would make a Box of it, but tokens are no quantities.
        return spaces.MultiDiscrete(np.stack([space.nvec] * horizon), start=np.stack([space.start] * horizon))
    return batch_space(space, horizon)


def is_replay(env: gymnasium.Env) -> bool:
    return hasattr(env.unwrapped, "recorded_chunk")


def require_single_steps(env: gymnasium.Env, user: str) -> None:
    """A chunk of labels holds consecutive recorded steps, so it is wrong for an env that takes several at a time."""
    for layer in layers(env):
        steps = getattr(layer, "skip", None) or getattr(getattr(layer, "tokenizer", layer), "horizon", None)
        if steps and steps > 1:
            raise ConfigError(
                f"{user}: {type(layer).__name__} already plays {steps} recorded steps at a time; use one or the other"
            )


def _check_shape(space: spaces.Space, chunk: Any, name: str = "a chunk") -> None:
    """Refuse a wrong chunk before any of it is played."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            if not isinstance(chunk, Mapping) or key not in chunk:
                raise ValueError(f"ActionChunks: {name} must be a dict with the entry {key!r}")
            _check_shape(child, chunk[key], f"the entry {key!r}")
    elif space.shape is not None and np.shape(chunk) != space.shape:
        raise ValueError(f"ActionChunks: {name} must have the shape {space.shape}, not {np.shape(chunk)}")
