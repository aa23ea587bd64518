"""Tiny games with known frames, rewards and lives."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence


class Game(gymnasium.Env):
    """Every pixel shows the frame's number. A life lasts `life_frames`, and the game ends with its last life.

    `end_at` ends it on that frame in any case. `actions` holds what was played since the last reset.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(
        self,
        lives=3,
        life_frames=None,
        end_at=None,
        truncates=False,
        rewards=None,
        shape=(12, 16, 3),
        meanings=("NOOP", "FIRE", "RIGHT", "LEFT"),
        render_mode=None,
    ):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.action_space = spaces.Discrete(len(meanings))
        self.render_mode = render_mode
        self.start_lives, self.life_frames, self.end_at, self.truncates = lives, life_frames, end_at, truncates
        self.rewards, self.shape, self.meanings = rewards, shape, meanings
        self.games = self.closes = 0

    def get_action_meanings(self):
        return list(self.meanings)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.games += 1
        self.frame, self.lives, self.actions = (options or {}).get("frame", 0), self.start_lives, []
        self.over = False
        return self.observe(), {"lives": self.lives}

    def step(self, action):
        assert not self.over, "stepped after the end"
        self.actions.append(action)
        self.frame += 1
        if self.life_frames and self.frame % self.life_frames == 0:
            self.lives -= 1
        self.over = self.lives == 0 or self.frame == self.end_at
        reward = 1.0 if self.rewards is None else self.rewards.get(self.frame, 0.0)
        ending = (False, self.over) if self.truncates else (self.over, False)
        return self.observe(), reward, *ending, {"lives": self.lives}

    def observe(self):
        return np.full(self.shape, self.frame % 256, np.uint8)

    def render(self):
        return np.full((64, 64, 3), 10 * self.frame % 256, np.uint8)

    def get_snapshot(self):
        return {name: value for name, value in vars(self).items() if name in ("frame", "lives", "actions", "over")}

    def set_snapshot(self, state):
        vars(self).update(state)

    def close(self):
        self.closes += 1


class NoisyGame(Game):
    """Random frames and rewards that depend on the seed and the actions; with `cameras`, in a Dict beside a state."""

    def __init__(self, cameras=False, render_mode=None):
        super().__init__(life_frames=37, render_mode=render_mode)
        self.cameras = cameras
        if cameras:
            wrist = spaces.Dict({"left": spaces.Box(0, 255, (10, 8), np.uint8)})
            self.observation_space = spaces.Dict(
                [("top", self.observation_space), ("state", spaces.Box(-1, 1, (3,))), ("wrists", wrist)]
            )

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.np_random.integers(-3, 4) + action), *rest

    def observe(self):
        top = self.np_random.integers(0, 256, self.shape, np.uint8)
        if not self.cameras:
            return top
        state = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return {"top": top, "state": state, "wrists": {"left": top[:10, :8, 0].copy()}}


class Still(gymnasium.Env):
    """Shows one observation for ever."""

    def __init__(self, observation, space=None):
        self.observation = observation
        self.observation_space = space or spaces.Box(0, 255, observation.shape, np.uint8)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation, {}

    def step(self, action):
        return self.observation, 0.0, False, False, {}


class OneBuffer(Game):
    """Draws every frame in the same array, and gets darker as it goes."""

    def observe(self):
        buffer = vars(self).setdefault("buffer", np.zeros(self.shape, np.uint8))
        buffer[:] = 200 - self.frame
        return buffer


def play(env, steps, seed=0):
    """Yield all that `env` returns for seeded random actions, with a reset after each end."""
    env.action_space.seed(seed)
    yield env.reset(seed=seed)
    for _ in range(steps):
        step = env.step(env.action_space.sample())
        yield step
        if step[2] or step[3]:
            yield env.reset()


def assert_same_run(env, other, steps, seed=0):
    for index, (one, two) in enumerate(zip(play(env, steps, seed), play(other, steps, seed), strict=True)):
        assert data_equivalence(one, two, exact=True), f"call {index} differs"


gymnasium.register("Game-v0", Game)
gymnasium.register("NoisyGame-v0", NoisyGame)
