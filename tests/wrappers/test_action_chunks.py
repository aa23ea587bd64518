import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from gymreel import ConfigError
from gymreel.wrappers import ActionChunks
from helpers.joint_envs import Arm

MIXED = spaces.Dict(move=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(3, start=1))


@pytest.mark.parametrize("truncates", [False, True])
def test_plays_in_order_and_stops_where_the_episode_ends(truncates):
    env = ActionChunks(Arm(truncates=truncates), 4)
    env.reset(seed=0)
    actions = np.linspace(-1, 1, 24, dtype=np.float32).reshape(8, 3)
    assert env.step(actions[:4])[1:] == (1 + 2 + 3 + 4, False, False, {"steps": 4})
    observation, *rest = env.step(actions[4:])
    assert rest == [5 + 6 + 7, not truncates, truncates, {"steps": 7}]
    np.testing.assert_array_equal(env.unwrapped.received, actions[:7])
    np.testing.assert_array_equal(observation["joints"], env.unwrapped.joints)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(4), spaces.MultiDiscrete([2, 3], start=[10, 20]), spaces.MultiBinary(3), MIXED]
)
def test_any_action_space(space):
    env = ActionChunks(Arm(space), 5)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    assert [action in space for action in env.unwrapped.received] == [True] * 5


@pytest.mark.parametrize(
    ("space", "chunk"),
    [
        (None, np.zeros(3)),
        (None, np.zeros((2, 3))),
        (None, np.zeros((4, 3))),
        (MIXED, {"move": np.zeros((3, 2))}),
        (MIXED, {"move": np.zeros((3, 2)), "mode": [1, 1]}),
    ],
)
def test_a_wrong_chunk_is_refused_before_any_of_it_is_played(space, chunk):
    env = ActionChunks(Arm(space), 3)
    env.reset()
    with pytest.raises(ValueError, match="ActionChunks"):
        env.step(chunk)
    assert env.unwrapped.received == []


@pytest.mark.parametrize("horizon", [0, 2.5, None, 10**9])
def test_the_horizon_is_checked(horizon):
    with pytest.raises(ConfigError, match="horizon"):
        ActionChunks(Arm(), horizon)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_passes_the_checker_pickles_and_is_rebuilt_from_its_spec():
    env = ActionChunks(gymnasium.make("Pendulum-v1"), 3)
    check_env(env, skip_render_check=True)
    rewards = set()
    for copy in (env, pickle.loads(pickle.dumps(env)), gymnasium.make(env.spec)):
        copy.reset(seed=1)
        rewards.add(copy.step([[0.5], [1], [-2]])[1])
    assert len(rewards) == 1
