"""An env that costs next to nothing, so that a benchmark times only what is wrapped round it."""

from itertools import islice

import av
import gymnasium
import numpy as np
from gymnasium import spaces

import gymreel

from .harness import samples

EPISODE_STEPS = 200
LIFE_STEPS = 50
JOINTS = spaces.Box(-1, 1, (14,), np.float32)


class Film(gymnasium.Env):
    """Shows ready-made frames in a loop. It has lives and a FIRE action, as the Atari wrappers expect."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, frames, action_space=None):
        self.frames = frames
        self.observation_space = spaces.Box(0, 255, frames[0].shape, np.uint8)
        self.action_space = spaces.Discrete(4) if action_space is None else action_space
        self.ale = self  # Stable-Baselines3 asks `ale.lives()`
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.frames[0], {"lives": self.lives()}

    def step(self, action):
        self.steps += 1
        return self.render(), 2.0, self.steps >= EPISODE_STEPS, False, {"lives": self.lives()}

    def render(self):
        return self.frames[self.steps % len(self.frames)]

    def lives(self):
        return (EPISODE_STEPS - self.steps - 1) // LIFE_STEPS + 1

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "RIGHT", "LEFT"]


def atari_frames(count=32):
    """Screens of Ms. Pac-Man under random play."""
    env = gymreel.make("ALE/MsPacman-v5")
    env.reset(seed=0)
    env.action_space.seed(0)
    return [env.step(env.action_space.sample())[0] for _ in range(100 + count)][100:]


def camera_frames(count=32):
    """480x640 frames of a real robot at work."""
    with av.open(samples() / "footage" / "episode_001" / "cam_high.mp4") as video:
        return [frame.to_ndarray(format="rgb24").copy() for frame in islice(video.decode(video=0), 200, 200 + count)]
