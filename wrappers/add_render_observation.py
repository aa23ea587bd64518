"""What the env renders, as its observation."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..support.arguments import flag
from ..support.errors import ConfigError, require
from .parts.base import RenderedObservation, WrapperTraits, close_env, rendered


class AddRenderObservation(RenderedObservation):
    """Observes the rendered frame. With `render_only=False` it is `render_key` of a Dict, beside the env's own.

    It resets the env once, to learn the frame's size. Unlike Gymnasium's, it pickles, and a MuJoCo env's frames
    depend on the seed alone.
    """

    traits = WrapperTraits(place=1.2, renders=True)
    _STATE = ()

    def __init__(
        self, env: gymnasium.Env, render_only: bool = True, render_key: str = "pixels", obs_key: str = "state"
    ) -> None:
        super().__init__(env, render_only=render_only, render_key=render_key, obs_key=obs_key)
        self.render_only, self.render_key, self.obs_key = flag("render_only", render_only), render_key, obs_key
        if env.render_mode in (None, "human"):
            raise ConfigError(f'AddRenderObservation needs render_mode="rgb_array", not {env.render_mode!r}')
        _aim_mujoco_camera(env.unwrapped)
        env.reset()
        frame = rendered(env)
        if not isinstance(frame, np.ndarray):
            raise ConfigError(f"AddRenderObservation needs an env that renders arrays, not {type(frame).__name__}")
        own = env.observation_space
        pixels = spaces.Box(0, 255, frame.shape, np.uint8)
        others = dict(own.spaces) if isinstance(own, spaces.Dict) else {obs_key: own}
        if render_key in others and not self.render_only:
            raise ConfigError(f"AddRenderObservation: the observation has {render_key!r}; give another render_key")
        self._is_dict = isinstance(own, spaces.Dict)
        self.observation_space = pixels if self.render_only else spaces.Dict({**others, render_key: pixels})

    def observation(self, observation: Any) -> Any:
        frame = rendered(self.env)
        if self.render_only:
            return frame
        return {**(observation if self._is_dict else {self.obs_key: observation}), self.render_key: frame}

    def close(self) -> None:
        close_env(self.env)


def _aim_mujoco_camera(bare: Any) -> None:
    """Gymnasium aims the free camera at the bodies as they stand in the first frame. Let that be the model's pose."""
    renderer = vars(bare).get("mujoco_renderer")
    if renderer is not None and renderer.viewer is None:
        require("mujoco", "mujoco").mj_kinematics(bare.model, bare.data)
        bare.render()
