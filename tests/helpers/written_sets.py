"""Envs to record, and what it means that a written set is the same as its source."""

from copy import deepcopy

import gymnasium
import numpy as np
from gymnasium import spaces

from helpers.recordings import numbered_frames

PICTURE = spaces.Box(0, 255, (48, 64, 3), np.uint8)
JOINTS = spaces.Box(-1, 1, (3,), np.float32)
ROBOT = spaces.Dict(state=JOINTS, top=PICTURE)


class Sampled(gymnasium.Env):
    """Gives random observations, with numbered frames as `top`. Episodes terminate and truncate by turns."""

    metadata = {"render_fps": 20}  # noqa: RUF012

    def __init__(self, observation_space=ROBOT, action_space=JOINTS, length=4, seed=0):
        self.observation_space, self.action_space = deepcopy(observation_space), deepcopy(action_space)
        self.observation_space.seed(seed)
        self.action_space.seed(seed)
        self.length, self.played = length, []  # per episode its observations, and each action, reward and flags
        self._shown = 0

    def reset(self, *, seed=None, options=None):
        self.played.append(([], []))
        return self._observe(), {}

    def step(self, action):
        steps = self.played[-1][1]
        is_over, is_odd = len(steps) + 1 == self.length, len(self.played) % 2 == 1
        outcome = (len(steps) + 0.1, is_over and is_odd, is_over and not is_odd)
        steps.append((deepcopy(action), *outcome))
        return self._observe(), *outcome, {"is_success": is_over and is_odd}

    def _observe(self):
        observation = self.observation_space.sample()
        if isinstance(observation, dict) and "top" in observation:
            observation["top"] = numbered_frames(1, self._shown, observation["top"].shape[:2])[0]
        self._shown += 1
        self.played[-1][0].append(deepcopy(observation))
        return observation


def play(env, episodes):
    for _ in range(episodes):
        env.reset()
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    return env


def assert_same(found, expected, exact):
    """Colour frames are the same within a codec's error, unless `exact`."""
    for name in ("cameras", "depth_cameras", "arrays", "action_names", "state_names", "action_groups"):
        assert getattr(found, name) == getattr(expected, name), name
    assert found.observation_space() == expected.observation_space()
    assert found.action_layout.space == expected.action_layout.space
    for one, other in zip(found, expected, strict=True):
        for name in ("terminated", "has_final_observation", "metadata", "wordings"):
            assert getattr(one, name) == getattr(other, name), name
        assert [one.instruction_at(t) for t in range(len(one))] == [other.instruction_at(t) for t in range(len(other))]
        np.testing.assert_array_equal(one.actions, other.actions, strict=True)
        np.testing.assert_array_equal(one.rewards, other.rewards, strict=True)
        for name in other.labels.keys() - {"task_index", "timestamp"}:
            np.testing.assert_array_equal(one.labels[name], other.labels[name], name)
        steps = range(len(other) + other.has_final_observation)
        np.testing.assert_equal([one.sensors_at(t) for t in steps], [other.sensors_at(t) for t in steps])
        for name in expected.arrays:
            np.testing.assert_array_equal(list(one.array(name)), list(other.array(name)), strict=True)
        for name in (*expected.cameras, *expected.depth_cameras):
            frames, true = (np.array(episode.track(name).read(steps)) for episode in (one, other))
            if exact or name in expected.depth_cameras:
                np.testing.assert_array_equal(frames, true, strict=True)
            else:
                assert np.abs(frames.astype(int) - true).mean(axis=(1, 2, 3)).max() < 6
