"""Deferred screens give the bytes of plain wrappers stacked by hand."""

import inspect

import gymnasium
import numpy as np
import pytest

import gymreel
from gymreel import wrappers
from gymreel.envs import resolve
from gymreel.envs.atari import quicken_resets
from gymreel.wrappers.parts.ale import Emulator
from helpers.games import assert_same_run

ale_py = pytest.importorskip("ale_py")
pytest.importorskip("numba")


def assert_equals_plain(config, steps, **keywords):
    fast = gymreel.make(config, **keywords)
    assert "DeferScreens" in str(fast)
    *_, (_, plain) = resolve(config, **keywords).stages()
    assert_same_run(fast, plain, steps)


# Between them: lost lives, flicker, scrolling, changing colours, and screens of 210, 214 and 250 rows.
@pytest.mark.parametrize("game", ["Breakout", "MsPacman", "Enduro", "AirRaid", "Carnival"])
def test_dqn_equals_the_stack_by_hand(game):
    env_id = f"ALE/{game}-v5"
    env = gymnasium.make(env_id, frameskip=1, repeat_action_probability=0, max_num_frames_per_episode=1001)
    env = wrappers.FrameSkip(wrappers.NoopReset(env), 4, max_pool=True)
    env = wrappers.EpisodicLife(wrappers.EpisodeStatistics(env))
    env = env if game == "MsPacman" else wrappers.FireReset(env)
    env = wrappers.FrameStack(wrappers.ClipReward(wrappers.WarpFrame(env, keep_channel=False)))
    assert_same_run(gymreel.make("atari_dqn", env_id=env_id, max_episode_frames=1001), env, 350)


@pytest.mark.parametrize("preset", ["dopamine", "100k", "efficientzero", "dreamer", "lightzero"])
def test_every_preset(preset):
    assert_equals_plain(f"atari_{preset}", 200, env_id="ALE/Seaquest-v5", max_episode_frames=602)


@pytest.mark.parametrize(
    "keywords",
    [
        {"WarpFrame": None},
        {"WarpFrame": {"width": 80, "height": 105}},
        {"WarpFrame": {"width": 224, "height": 224, "grayscale": False}},
        {"WarpFrame": {"width": 160, "height": 210}},
        {"WarpFrame": {"width": 7, "height": 5}},
        {"WarpFrame": {"width": 47, "height": 101}, "FrameSkip": {"skip": 3, "max_pool": False}},
        {"WarpFrame": None, "FrameSkip": None, "obs_type": "grayscale"},
    ],
    ids=str,
)
def test_other_sizes_and_stacks(keywords):
    assert_equals_plain("atari_dqn", 60, env_id="ALE/Asterix-v5", **keywords)


class Inverted(gymnasium.ObservationWrapper):
    def observation(self, observation):
        assert type(observation) is np.ndarray
        return 255 - observation


@pytest.mark.parametrize("place", [0, 1, 2, 5, 6])
def test_a_users_wrapper_fits_anywhere(place):
    config = gymreel.load_config("atari_dqn")
    config.wrappers.insert(place, Inverted)
    assert_equals_plain(config, 60, env_id="ALE/Breakout-v5")


def test_a_subclass_of_our_wrappers_sees_arrays():
    class Peeking(wrappers.FrameSkip):
        def step(self, action):
            return self.env.step(action)[0][::-1].copy(), 0.0, False, False, {}

    assert_equals_plain("ALE/Pong-v5", 5, frameskip=1, wrappers=[Peeking, "WarpFrame"])


@pytest.mark.parametrize("keywords", [{"obs_type": "ram"}, {"frameskip": 4}, {"continuous": True}], ids=str)
def test_other_kinds_of_game_are_stepped_plainly(keywords):
    env = gymreel.make("ALE/Pong-v5", **{"frameskip": 1, **keywords}, ClipReward={})
    assert "DeferScreens" not in str(env)


@pytest.mark.parametrize("member", ["_get_info", "_get_obs", "seed_game"])
def test_an_ale_py_without_a_private_member_gets_the_plain_way(member, monkeypatch):
    source = inspect.getsource(ale_py.env).replace(member, "renamed")
    module = {"__name__": "ale_py.env"}
    exec(source, module)
    usual = gymreel.make("atari_dqn")
    monkeypatch.setattr(ale_py.env, "AtariEnv", module["AtariEnv"])
    monkeypatch.setattr(ale_py, "AtariEnv", module["AtariEnv"])
    env = gymreel.make("atari_dqn")
    quicken_resets(env)
    assert "DeferScreens" not in str(env)
    assert_same_run(env, usual, 20)


def test_colour_is_given_where_the_preset_has_the_emulator_gray():
    frame = gymreel.make("atari_dopamine", WarpFrame={"grayscale": False}).reset(seed=0)[0][-1]
    assert frame.shape == (84, 84, 3)
    assert (frame[..., 0] != frame[..., 2]).any()


@pytest.mark.parametrize("preset", ["atari_dqn", "atari_100k", "atari_lightzero"])
@pytest.mark.parametrize("keywords", [{"obs_type": "ram"}, {"continuous": True}], ids=str)
def test_the_advice_for_another_kind_of_game_works(preset, keywords):
    with pytest.raises(gymreel.ConfigError, match=next(iter(keywords))) as caught:
        gymreel.make(preset, **keywords)
    advice = eval(f"dict({str(caught.value).partition('also pass ')[2]})")
    env = gymreel.make(preset, **keywords, **advice)
    env.reset(seed=0)
    assert env.step(env.action_space.sample())[0] in env.observation_space


def test_quick_resets_keep_the_seed_of_a_game_that_draws_its_layout():
    env = gymreel.make("atari_dqn", env_id="ALE/Adventure-v5", env_kwargs={"mode": 2}, NoopReset=None)
    quicken_resets(env)
    assert len({(env.reset(seed=seed), env.unwrapped.ale.getRAM().tobytes())[1] for seed in range(3)}) == 3


def test_ale_py_has_every_private_member_that_we_use():
    game = gymnasium.make("ALE/Pong-v5", frameskip=1).unwrapped
    assert {*Emulator.MEMBERS, "_ezpickle_kwargs"} - set(dir(game)) == set()
    assert Emulator.fits(game)


def test_screens_stay_deferred_through_a_users_wrapper_that_does_not_look():
    class Doubled(gymnasium.RewardWrapper):
        traits = gymreel.WrapperTraits(place=3.5, looks_at_frames=False)

        def reward(self, reward):
            return 2 * reward

    assert "DevelopScreens" not in str(gymreel.make("atari_dqn", wrappers={Doubled: {}}))
    assert_equals_plain("atari_dqn", 30, wrappers={Doubled: {}})


def test_quick_resets_play_the_same_and_leave_the_game_unpatched():
    env, usual = gymreel.make("atari_dqn"), gymreel.make("atari_dqn")
    quicken_resets(env)
    for seed in (1, 2):
        assert_same_run(env, usual, 20, seed=seed)
    assert vars(env.unwrapped).keys() == vars(usual.unwrapped).keys()
