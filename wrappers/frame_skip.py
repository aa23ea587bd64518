"""Action repeat."""

from typing import Any

import gymnasium
import numpy as np

from ..support.arguments import whole_number
from ..support.errors import ConfigError
from .base import Step, Wrapper, flag, layers
from .selection import Keys, Place, Selection, is_image


class FrameSkip(Wrapper):
    """Repeats each action `skip` times and sums the rewards.

    `max_pool` gives the brighter of the last two frames at each pixel, for games that draw a sprite on every
    other frame. An episode that ends inside a skip gives its final frame, unpooled.
    """

    def __init__(self, env: gymnasium.Env, skip: int = 4, max_pool: bool = False, keys: Keys = None) -> None:
        super().__init__(env, skip=skip, max_pool=max_pool, keys=keys)
        self.skip = whole_number("skip", skip)
        if self.skip > 1:
            _refuse_skipping(env)
        self._pooled = _images_to_pool(env, keys) if flag("max_pool", max_pool) else None
        self._earlier: dict[Place, Any] = {}

    def step(self, action: Any) -> Step:
        total = 0.0
        for frames_left in range(self.skip - 1, -1, -1):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                return observation, total, terminated, truncated, info
            if frames_left == 1 and self._pooled:
                self._pooled.map(self._keep, observation)
        if self._pooled and self._earlier:
            observation = self._pooled.map(self._pool, observation)
        return observation, total, terminated, truncated, info

    def _keep(self, frame: np.ndarray, place: Place) -> None:
        self._earlier[place] = frame.copy()  # an env may draw each frame in the same array

    def _pool(self, frame: np.ndarray, place: Place) -> np.ndarray:
        earlier = self._earlier.pop(place)
        if hasattr(earlier, "pooled"):  # a deferred Atari screen
            return earlier.pooled(frame)
        return np.maximum(earlier, frame, out=earlier)


def _images_to_pool(env: gymnasium.Env, keys: Keys) -> Selection:
    images = Selection("FrameSkip", env.observation_space, keys)
    for place, box in images.boxes.items():
        if not is_image(box):
            raise images.refusal(place, f"is not an image but {box}: set max_pool=False")
    return images


def _refuse_skipping(env: gymnasium.Env) -> None:
    for layer in layers(env):
        if isinstance(layer, gymnasium.Wrapper):
            names: tuple[str, ...] = (
                "skip",
                "_skip",
                "frame_skip",
            )  # ours, and those of Gymnasium and Stable-Baselines3
            fix = f"remove one of FrameSkip and the inner {type(layer).__name__}"
        else:
            names = ("_frameskip", "frameskip")  # MuJoCo's frame_skip is its physics step, and is no repeat
            fix = "make the env with frameskip=1"
        for name in names:
            if (skip := vars(layer).get(name, 1)) != 1:
                raise ConfigError(f"FrameSkip: the env already skips {skip} frames a step, and skips multiply: {fix}")
