"""The presets on real games, against the wrappers that they stand in for."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import gymreel
from gymreel.wrappers import FireReset
from helpers.games import assert_same_run, play

pytest.importorskip("ale_py")

SHAPES = {
    "atari_dqn": (4, 84, 84),
    "atari_dopamine": (4, 84, 84),
    "atari_100k": (4, 84, 84),
    "atari_efficientzero": (4, 96, 96, 3),
    "atari_dreamer": (64, 64, 3),
    "atari_lightzero": (96, 96, 1),
}


@pytest.mark.parametrize("preset", SHAPES)
def test_both_kinds_of_id_give_the_protocols_skip_and_stickiness(preset):
    env, legacy = (gymreel.make(preset, env_id=env_id) for env_id in ("ALE/Pong-v5", "PongNoFrameskip-v4"))
    assert env.observation_space.shape == SHAPES[preset]
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == (0.25 if preset == "atari_dopamine" else 0)
    assert env.unwrapped.ale.getInt("max_num_frames_per_episode") == (12_000 if "efficientzero" in preset else 108_000)
    assert_same_run(env, legacy, 30)
    assert np.diff([env.step(0)[4]["episode_frame_number"] for _ in range(3)]).tolist() == [4, 4]


@pytest.mark.parametrize("game", ["Breakout", "MsPacman", "Qbert"])
def test_dqn_equals_stable_baselines3(game):
    sb3 = pytest.importorskip("stable_baselines3.common.atari_wrappers")
    theirs = sb3.AtariWrapper(gymnasium.make(f"{game}NoFrameskip-v4"))
    games = 0
    for ours, other in zip(
        play(gymreel.make("atari_dqn", env_id=f"ALE/{game}-v5"), 700), play(theirs, 700), strict=True
    ):
        assert ours[1:-1] == other[1:-1]
        if "episode" in ours[-1]:  # their last frame is stale
            games += 1
        else:
            assert np.array_equal(ours[0][-1], other[0][..., 0])
    assert games


@pytest.mark.parametrize("game", ["Breakout", "SpaceInvaders"])
def test_dopamine_equals_gymnasium(game):
    theirs = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"ALE/{game}-v5", frameskip=1), noop_max=0)
    theirs = gymnasium.wrappers.FrameStackObservation(theirs, 4, padding_type="zero")
    for ours, other in zip(
        play(gymreel.make("atari_dopamine", env_id=f"ALE/{game}-v5"), 600), play(theirs, 600), strict=True
    ):
        assert ours[1:-1] == other[1:-1]
        assert "episode" in ours[-1] or np.array_equal(ours[0], other[0])


def test_ppo_trains_on_the_env():
    sb3 = pytest.importorskip("stable_baselines3")
    env = gymreel.make("atari_dqn", env_id="ALE/Breakout-v5")
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(env)
    model = sb3.PPO("CnnPolicy", env, n_steps=32, batch_size=32, n_epochs=1, seed=0)
    before = model.policy.parameters_to_vector()
    model.learn(32)
    assert not np.array_equal(model.policy.parameters_to_vector(), before)


def test_a_ready_made_env_that_skips_is_refused_and_one_that_sticks_is_pointed_out():
    with pytest.raises(gymreel.ConfigError, match="frameskip=1"):
        gymreel.make("atari_dqn", env=gymnasium.make("ALE/Breakout-v5"))
    with pytest.warns(UserWarning, match="repeat_action_probability=0.25"):
        gymreel.make("atari_dqn", env=gymnasium.make("ALE/Breakout-v5", frameskip=1))


def test_a_ready_made_envs_own_cap_is_pointed_out():
    with pytest.warns(UserWarning, match="inner limit of 108000"):
        gymreel.make("atari_dqn", env=gymnasium.make("BreakoutNoFrameskip-v4"), max_episode_frames=200_000)


def test_a_game_without_fire():
    env = gymreel.make("atari_dqn", env_id="ALE/Freeway-v5")
    assert "FireReset" not in str(env)
    with pytest.raises(gymreel.ConfigError, match="NOOP, UP, DOWN"):
        FireReset(env)


@pytest.mark.parametrize(("cap", "flags"), [(400, (False, True)), (200_000, (True, False))])
def test_a_policy_that_never_fires_does_not_stall(cap, flags):
    env = gymreel.make("atari_dqn", "eval", env_id="ALE/Breakout-v5", max_episode_frames=cap)
    env.reset(seed=0)
    for _ in range(1000):
        *_, terminated, truncated, info = env.step(0)
        if terminated or truncated:
            break
    assert (terminated, truncated) == flags
    assert info["lives"] == 0 if terminated else (info["episode_frame_number"] == 400 and info["lives"] < 4)


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_a_preset_is_checked_pickled_and_rebuilt_from_its_spec():
    env = gymreel.make("atari_dqn", env_id="ALE/Breakout-v5")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    check_env(env, skip_render_check=True, skip_close_check=True)
    spec = gymnasium.envs.registration.EnvSpec.from_json(env.spec.to_json())
    for twin in (pickle.loads(pickle.dumps(env)), gymnasium.make(spec)):
        assert_same_run(env, twin, 60)
