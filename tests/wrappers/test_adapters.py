"""Both adapters, against whichever gym is installed."""

import pickle
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import gymreel
from gymreel import wrappers
from helpers.games import Game, NoisyGame, Still, assert_same_run

gym = pytest.importorskip("gym")
GymnasiumToGym, GymToGymnasium = wrappers.GymnasiumToGym, wrappers.GymToGymnasium

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


class OldEnv(gym.Env):
    """The API of gym 0.21."""

    metadata = {"render.modes": ["rgb_array"], "video.frames_per_second": 50}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, 1, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)
    random, closed = np.random.default_rng(), False

    def seed(self, seed=None):
        self.random = np.random.default_rng(seed)

    def reset(self):
        return self.random.random(2)

    def step(self, action):
        return self.random.random(2), 1.0, True, {"TimeLimit.truncated": True} if action else {}

    def render(self, mode="human"):
        return mode

    def close(self):
        self.closed = True


class OldEnvWithKeywords(OldEnv):
    def reset(self, **kwargs):
        return super().reset()


def test_an_old_style_loop():
    env = GymnasiumToGym(Game(end_at=2))
    assert isinstance(env, gym.Env)
    assert env.reset().shape == (12, 16, 3)
    assert env.step(0)[1:] == (1.0, False, {"lives": 3})
    assert env.step(0)[2] is True
    assert env.reset(return_info=True)[1] == {"lives": 3}
    assert env.unwrapped.get_action_meanings()[1] == "FIRE"
    env.close()
    assert env.env.closes == 1


def test_five_values():
    env = GymnasiumToGym(Game(end_at=1, truncates=True), api="0.26")
    assert env.reset(seed=0)[1] == {"lives": 3}
    assert env.step(0)[1:] == (1.0, False, True, {"lives": 3})


@pytest.mark.parametrize(("end_at", "cut_short"), [(5, False), (6, True)])
def test_an_end_at_the_limit_is_no_truncation(end_at, cut_short):
    env = GymnasiumToGym(wrappers.TimeLimit(Game(end_at=end_at), 5))
    env.reset()
    *_, done, info = [env.step(0) for _ in range(5)][-1]
    assert done is True
    assert info["TimeLimit.truncated"] is cut_short


def test_seed_holds_for_the_next_reset():
    env = GymnasiumToGym(NoisyGame())
    assert env.seed(np.int64(3)) == [3]
    assert np.array_equal(env.reset(), NoisyGame().reset(seed=3)[0])


def test_one_seed_gives_varied_starts_that_repeat():
    def starts():
        env = GymnasiumToGym(wrappers.NoopReset(Game(), 30))
        env.seed(7)
        return [env.reset().max() for _ in range(10)]

    assert starts() == starts()
    assert len(set(starts())) > 3


def test_render_takes_the_old_mode_argument():
    env = GymnasiumToGym(gymnasium.make("CartPole-v1"))
    env.reset()
    assert env.render(mode="rgb_array").shape == (400, 600, 3)
    assert (env.spec.id, env.spec.max_episode_steps) == ("CartPole-v1", 500)


def test_nested_spaces_convert_both_ways():
    box = spaces.Box(np.float32([-1, 0]), np.float32([2, np.inf]))
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 5]), spaces.MultiBinary([2, 2])])
    space = spaces.Dict(OrderedDict(z=box, a=inner))
    env = GymnasiumToGym(Still(None, space))
    converted = env.observation_space
    assert type(converted) is gym.spaces.Dict
    assert list(converted.spaces) == ["z", "a"]
    assert converted["z"] == gym.spaces.Box(box.low, box.high, dtype=np.float32)
    assert converted["z"].dtype == np.float32
    assert [type(part) for part in converted["a"]] == [
        gym.spaces.Discrete,
        gym.spaces.MultiDiscrete,
        gym.spaces.MultiBinary,
    ]
    assert converted.sample() in space
    assert GymToGymnasium(env).observation_space == space


@pytest.mark.parametrize(
    "space",
    [
        spaces.Text(5, charset="abc"),
        spaces.Sequence(spaces.Discrete(2)),
        spaces.MultiDiscrete([2, 2], start=[5, 7]),
        wrappers.JpegCompression(Game()).observation_space,
    ],
    ids=str,
)
def test_spaces_that_gym_may_lack(space):
    env = GymnasiumToGym(Still(None, spaces.Dict({"entry": space})))
    assert isinstance(env.observation_space["entry"], gym.Space)
    assert env.observation_space.contains({"entry": space.sample()})
    assert env.observation_space.sample()["entry"] in space
    assert GymToGymnasium(env).observation_space["entry"] == space


@pytest.mark.parametrize("api", ["0.21", "0.26"])
def test_there_and_back_is_the_same_env(api):
    def make():
        return wrappers.TimeLimit(NoisyGame(cameras=True, render_mode="rgb_array"), 20)

    env = GymToGymnasium(pickle.loads(pickle.dumps(GymnasiumToGym(make(), api))))
    assert_same_run(env, make(), 50)
    assert env.render().shape == (64, 64, 3)
    check_env(env)


@pytest.mark.parametrize("make", [OldEnv, OldEnvWithKeywords, lambda: gym.Wrapper(OldEnv())])
def test_an_old_env_is_seeded_stepped_rendered_and_closed(make):
    env = GymToGymnasium(make(), render_mode="rgb_array")
    observation, info = env.reset(seed=4)
    assert (observation.tolist(), info) == (np.random.default_rng(4).random(2).tolist(), {})
    assert env.step(0)[2:4] == (True, False)
    assert env.step(1)[2:] == (False, True, {})
    assert (env.render(), env.metadata["render_fps"]) == ("rgb_array", 50)
    env.close()
    assert env.closed


def test_gyms_own_env_plays_as_gymnasiums():
    without_checker = {} if gym.__version__ < "0.24" else {"disable_env_checker": True}
    env = GymToGymnasium(gym.make("MountainCar-v0", **without_checker))
    twin = gymnasium.make("MountainCar-v0")
    assert np.allclose(env.reset(seed=1)[0], twin.reset(seed=1)[0])
    for _ in range(200):
        step, expected = env.step(2), twin.step(2)
        assert np.allclose(step[0], expected[0], atol=1e-5)
        assert step[1:4] == expected[1:4]
    assert step[3]


@pytest.mark.parametrize("wrap", [wrappers.FrameSkip, wrappers.WarpFrame, lambda env: gymreel.make("pixels", env=env)])
def test_an_old_env_gets_an_error_that_names_the_api(wrap):
    class RenamedOnly(Game):
        def reset(self):
            return self.observe()

    for env in (OldEnv(), RenamedOnly()):
        with pytest.raises(TypeError, match=r"old Gym API.*GymToGymnasium"):
            wrap(env)


def test_a_gymnasium_env_needs_no_adapter():
    with pytest.raises(TypeError, match="already"):
        GymToGymnasium(Game())


def test_crafter_adapts_and_a_seed_that_it_would_ignore_is_refused():
    crafter = pytest.importorskip("crafter")
    env = GymToGymnasium(crafter.Env(area=(16, 16)), render_mode="rgb_array")
    assert env.reset()[0] in env.observation_space
    assert len(env.step(0)) == 5
    assert env.render().shape == (64, 64, 3)
    with pytest.raises(ValueError, match="cannot be seeded"):
        env.reset(seed=1)
