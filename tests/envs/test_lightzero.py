import av
import numpy as np
import pytest
from easydict import EasyDict

import gymreel
from gymreel.frames import decode
from gymreel.wrappers.parts.layers import layers

gym = pytest.importorskip("gym")
pytest.importorskip("ale_py")

CONFIG = {
    "env_id": "ALE/Breakout-v5",
    "observation_shape": (4, 64, 64),
    "frame_skip": 4,
    "max_episode_steps": 1.08e5,
    "warp_frame": True,
    "gray_scale": True,
    "scale": True,
    "game_wrapper": True,
    "transform2string": False,
    "render_mode_human": False,
    "save_replay": False,
    "replay_path": None,
    "channel_last": False,
    "collector_env_num": 8,
    "manager": {"shared_memory": False},
}


def wrap(episode_life=True, clip_rewards=True, **changes):
    env = gymreel.wrap_lightzero(EasyDict({**CONFIG, **changes}), episode_life, clip_rewards)
    env.seed(0)
    return env


def names(env):
    """From NoopReset outwards."""
    stack = [type(layer).__name__ for layer in layers(env.unwrapped.env)][::-1]
    return stack[stack.index("NoopReset") :]


def test_the_default_env():
    env = wrap()
    assert isinstance(env, gym.Env)
    observation = env.reset()
    assert (observation.shape, observation.dtype) == ((64, 64, 1), np.float32)
    assert observation in env.observation_space
    assert len(env.step(0)) == 4
    assert env.legal_actions() == [0, 1, 2, 3]
    assert names(env)[3:] == ["EpisodicLife", "TimeLimit", "WarpFrame", "ScaleFrame", "ClipReward", "LegalActions"]


def test_each_key_is_honoured():
    env = wrap(
        False,
        False,
        frame_skip=2,
        max_episode_steps=3,
        warp_frame=False,
        scale=False,
        game_wrapper=False,
        full_action_space=True,
    )
    assert (env.reset().shape, env.action_space.n) == ((210, 160, 3), 18)
    assert names(env) == ["NoopReset", "FrameSkip", "EpisodeStatistics", "TimeLimit", "DevelopScreens"]
    steps = [env.step(0) for _ in range(3)]
    assert [step[2] for step in steps] == [False, False, True]
    assert steps[2][3]["TimeLimit.truncated"] is True
    assert steps[2][3]["episode_frame_number"] - steps[1][3]["episode_frame_number"] == 2


def test_a_jpeg_holds_the_unscaled_frame():
    frame = decode(wrap(transform2string=True).reset())
    assert frame.shape == (64, 64, 1)
    assert np.abs(frame - 255 * wrap().reset()).mean() < 2


@pytest.mark.parametrize("old", [False, True])
def test_both_spellings_with_video(old, tmp_path):
    keys = (
        ("env_name", "obs_shape", "save_video", "save_path")
        if old
        else ("env_id", "observation_shape", "save_replay", "replay_path")
    )
    config = EasyDict(
        zip(keys, ("PongNoFrameskip-v4", [12, 48, 96], True, str(tmp_path)), strict=True), gray_scale=False
    )
    env = gymreel.wrap_lightzero(config, episode_life=False, clip_rewards=False)
    assert env.reset().shape == (48, 96, 3)
    frames = env.step(0)[3]["episode_frame_number"]
    env.close()
    (path,) = tmp_path.iterdir()
    with av.open(str(path)) as video:
        assert sum(1 for _ in video.decode(video=0)) == frames + 1


@pytest.mark.parametrize(
    ("changes", "message"), [({"env_id": None}, "env_id"), ({"observation_shape": (96, 96)}, "observation_shape")]
)
def test_a_bad_config_is_named(changes, message):
    with pytest.raises(gymreel.ConfigError, match=message):
        wrap(**changes)


def test_wrap_deepmind_is_the_dqn_preset_scaled():
    env = gymreel.wrap_deepmind("BreakoutNoFrameskip-v4")
    env.seed(1)
    frames = gymreel.make("atari_dqn", env_id="ALE/Breakout-v5").reset(seed=1)[0]
    np.testing.assert_array_equal(env.reset(), frames / np.float32(255), strict=True)
    assert len(env.step(0)) == 4


def test_wrap_deepmind_options():
    assert gymreel.wrap_deepmind_mr("ALE/MontezumaRevenge-v5", scale=False).reset().shape == (4, 84, 84)
    env = gymreel.wrap_deepmind("ALE/Pong-v5", False, False, frame_stack=0, scale=False, warp_frame=False)
    assert names(env) == ["NoopReset", "FrameSkip", "EpisodeStatistics", "FireReset", "DevelopScreens"]


def test_a_seed_before_every_reset_lets_the_game_go_on():
    env, lives, starts = wrap(), [], []
    assert isinstance(env.env.observation_space, gym.spaces.Box)
    assert env.env.reward_range == (-np.inf, np.inf)
    for _ in range(6):
        env.env.seed(3)
        starts.append(env.reset())
        lives.append(next(step for step in iter(lambda: env.step(1), None) if step[2])[3]["lives"])
    assert lives == [4, 3, 2, 1, 0, 4]
    np.testing.assert_array_equal(starts[0], starts[5])


@pytest.mark.filterwarnings("ignore")
def test_lightzeros_own_env_class_runs_unchanged(monkeypatch):
    module = pytest.importorskip("zoo.atari.envs.atari_lightzero_env")
    monkeypatch.setattr(module, "wrap_lightzero", gymreel.wrap_lightzero)
    config = module.AtariEnvLightZero.default_config()
    config.env_id = "BreakoutNoFrameskip-v4"
    env = module.AtariEnvLightZero(module.AtariEnvLightZero.create_collector_env_cfg(config)[0])
    env.seed(0)
    lives = []
    for _ in range(5):
        assert env.reset()["observation"].shape == (1, 96, 96)
        lives.append(next(step for step in iter(lambda: env.step(1), None) if step.done).info["lives"])
    assert lives == [4, 3, 2, 1, 0]
    env.close()


def test_snapshots_reach_through_to_the_game():
    env = wrap()
    env.reset()
    saved = gymreel.snapshot(env)
    frames = [env.step(1)[0] for _ in range(9)]
    gymreel.restore(env, saved)
    np.testing.assert_array_equal([env.step(1)[0] for _ in range(9)], frames)
