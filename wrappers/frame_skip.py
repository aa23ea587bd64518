"""Action repeat."""

from numbers import Integral
from typing import Any

import gymnasium
import numpy as np

from ..support.arguments import flag, whole_number
from ..support.errors import ConfigError
from ..support.spaces import value_at
from .parts.base import RenderedObservation, Step, Wrapper, WrapperTraits, layers
from .parts.frame_wrapper import FrameKeys, KeyPath, Keys, is_image
from .warp_frame import DeferredFrame

MAX_SKIP = 100_000
# Where our wrapper, Gymnasium's and Stable-Baselines3's keep their count, and where ale-py's env does.
_SKIPS_OF_WRAPPERS = ("skip", "_skip", "frame_skip", "num_repeats")
_SKIPS_OF_ENVS = ("_frameskip", "frameskip")  # not MuJoCo's frame_skip, which is part of its physics


class FrameSkip(Wrapper):
    """Repeats each action `skip` times and sums the rewards.

    `max_pool` gives the brighter of the last two frames at each pixel, for games that draw a sprite on every
    other frame. An episode that ends inside a skip gives its final frame, unpooled.

    Directly above an AddRenderObservation, it has only the frames rendered that it keeps.
    """

    traits = WrapperTraits(place=2.1)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, skip: int = 4, max_pool: bool = False, keys: Keys = None) -> None:
        super().__init__(env, skip=skip, max_pool=max_pool, keys=keys)
        self.skip = whole_number("skip", skip, 1, MAX_SKIP)
        if self.skip > 1:
            _refuse_skipping(env)
        self._pooled: Any = _images_to_pool(env, keys) if flag("max_pool", max_pool) else None
        self._is_kept = [bool(max_pool) and frame == self.skip - 2 for frame in range(self.skip)]
        self._renders_late = _only_renders(env)
        if "step_fps" in env.metadata:
            self.metadata = env.metadata | {"step_fps": env.metadata["step_fps"] / self.skip}

    def step(self, action: Any) -> Step:
        renderer: Any = self.env if self._renders_late else None
        step, total, earlier = (renderer.env if renderer else self.env).step, 0.0, None
        for is_kept in self._is_kept:
            observation, reward, terminated, truncated, info = step(action)
            total += float(reward)
            if terminated or truncated:
                earlier = None
                break
            if is_kept:  # a copy, since an env may draw each frame in the same array
                kept = renderer.observation(observation) if renderer else observation
                earlier = self._pooled.map(lambda frame, place: frame.copy(), kept)
        if renderer:
            observation = renderer.observation(observation)
        if earlier is not None:
            observation = earlier if isinstance(earlier, DeferredFrame) else self._pool(earlier, observation)
        return observation, total, terminated, truncated, info

    def _pool(self, earlier: Any, latest: Any) -> Any:
        def pooled(frame: np.ndarray, place: KeyPath) -> np.ndarray:
            kept = value_at(earlier, place)
            return np.maximum(kept, frame, out=kept)

        return self._pooled.map(pooled, latest)


def _only_renders(env: gymnasium.Env) -> bool:
    """Whether a layer's step is that of the env beneath, and then a drawing."""
    renders = isinstance(env, RenderedObservation | gymnasium.wrappers.AddRenderObservation)
    return renders and type(env).step is gymnasium.ObservationWrapper.step


def _images_to_pool(env: gymnasium.Env, keys: Keys) -> FrameKeys:
    images = FrameKeys("FrameSkip", env.observation_space, keys)
    for place, box in images.boxes.items():
        if not is_image(box):
            raise images.refusal(place, f"is not an image but {box}: set max_pool=False")
    return images


def _refuse_skipping(env: gymnasium.Env) -> None:
    for layer in layers(env):
        is_wrapper = isinstance(layer, gymnasium.Wrapper)
        for name in _SKIPS_OF_WRAPPERS if is_wrapper else _SKIPS_OF_ENVS:
            skip = getattr(layer, name, 1)
            if isinstance(skip, Integral | tuple) and skip != 1:
                fix = f"remove one of FrameSkip and the inner {type(layer).__name__}"
                raise ConfigError(
                    f"FrameSkip: the env already skips {skip} frames a step, and skips multiply: "
                    f"{fix if is_wrapper else 'make the env with frameskip=1'}"
                )
