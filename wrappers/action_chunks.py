"""Several actions a step."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from ..actions.chunks import MAX_HORIZON, chunk_space
from ..samples.coding import ActionCoding
from ..samples.decoder import DecodesOutputs
from ..samples.labels import Labeller
from ..support.arguments import whole_number
from .parts.base import Info, Reset, Step, Wrapper, layers
from .parts.coded_actions import play, replay_beneath, require_single_steps


class ActionChunks(Wrapper):
    """Takes `horizon` actions along a new first axis, plays them in turn and sums the rewards.

    A chunk stops where the episode ends. Relative tokens beneath all start from the state at its first step. Over a
    replay env, the labels in `info` become chunks, with `recorded_mask`.
    """

    _STATE = ()

    def __init__(self, env: gymnasium.Env, horizon: int) -> None:
        super().__init__(env, horizon=horizon)
        self.horizon = whole_number("horizon", horizon, most=MAX_HORIZON)
        self.action_space = chunk_space(env.action_space, self.horizon)
        self._shape = self.action_space.shape
        self._replay = replay_beneath(env)
        if self._replay:
            require_single_steps(env, "ActionChunks")
        self._decoder = next((layer.output_decoder for layer in layers(env) if isinstance(layer, DecodesOutputs)), None)
        if self._decoder:
            self._labeller = Labeller(self._decoder.chunked(self.horizon))
        elif self._replay:
            self._labeller = Labeller(ActionCoding(self._replay.dataset.action_layout, self.horizon))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info | self._labeller.info(*self._replay.replayed_step()) if self._replay else info

    def step(self, action: Any) -> Step:
        if type(action) is not np.ndarray or action.shape != self._shape:
            _check_shape(self.action_space, action)
            action = iterate(self.action_space, action) if self._shape is None else np.asarray(action)
        if self._decoder is None or not self._decoder.coding.relative:
            step = play(self.env.step, action)
        else:
            with self._decoder.one_chunk():
                step = play(self.env.step, action)
        return (*step[:4], step[4] | self._labeller.info(*self._replay.replayed_step())) if self._replay else step


def _check_shape(space: spaces.Space, chunk: Any, name: str = "a chunk") -> None:
    """Refuse a wrong chunk before any of it is played."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            if not isinstance(chunk, Mapping) or key not in chunk:
                raise ValueError(f"ActionChunks: {name} must be a dict with the entry {key!r}")
            _check_shape(child, chunk[key], f"the entry {key!r}")
    elif space.shape is not None and np.shape(chunk) != space.shape:
        raise ValueError(f"ActionChunks: {name} must have the shape {space.shape}, not {np.shape(chunk)}")
