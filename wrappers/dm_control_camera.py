"""The DeepMind Control Suite, seen through a camera."""

from typing import Any

import gymnasium
import numpy as np

from ..frames.resize import MAX_SIDE
from ..support.arguments import whole_number
from ..support.errors import ConfigError, unknown
from .parts.base import RenderedObservation, WrapperTraits

_USUAL_CAMERAS = {"quadruped": 2}  # by model. Its camera 0 is too far away to show the legs.


class DmControlCamera(RenderedObservation):
    """Observes what a camera of a dm_control env from Shimmy shows, as (height, width, 3).

    `camera` is a number or a name; by default 0, and 2 for the quadruped, as in DrQ-v2 and DreamerV3. The scene is
    drawn at this size, not resized, and `render()` keeps its own size for videos.
    """

    traits = WrapperTraits(place=2.2)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, width: int = 84, height: int = 84, camera: int | str | None = None) -> None:
        super().__init__(env, width=width, height=height, camera=camera)
        if not hasattr(env.unwrapped, "physics"):
            raise ConfigError(f"DmControlCamera needs an env such as dm_control/cheetah-run-v0, not {env.unwrapped}")
        self.width = whole_number("width", width, 1, MAX_SIDE)
        self.height = whole_number("height", height, 1, MAX_SIDE)
        model = self._physics.model
        names = [model.id2name(number, "camera") for number in range(model.ncam)]
        if isinstance(camera, str) and camera not in names:
            raise ConfigError(f"DmControlCamera: {unknown('camera', camera, names)}")
        camera = _USUAL_CAMERAS.get(model.name, 0) if camera is None else camera
        self.camera = (
            names.index(camera) if isinstance(camera, str) else whole_number("camera", camera, -1, model.ncam - 1)
        )
        self.observation_space = gymnasium.spaces.Box(0, 255, (self.height, self.width, 3), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        # OpenGL's rows run upwards, so dm_control gives a flipped view, which torch refuses.
        return np.ascontiguousarray(self._physics.render(self.height, self.width, self.camera))

    @property
    def _physics(self) -> Any:
        return self.unwrapped.physics  # type: ignore[attr-defined]
