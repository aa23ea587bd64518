"""Our ids under both `make`s, with whichever gym is installed."""

import subprocess
import sys

import gymnasium
import pytest

import gymreel
from gymreel.envs.registration import ATARI_PRESETS
from helpers.games import assert_same_run

REPLAY_UNDER_GYM = """
env = gym.make("gymreel/BimanualReplay-v0", dataset=sys.argv[1], image_size=(8, 8), instruction_in_observation=True)
assert isinstance(env, gym.Env) and isinstance(env.observation_space, gym.spaces.Dict)
is_new = gym.__version__ >= "0.26"
observation, info = env.reset(seed=0) if is_new else env.reset(seed=0, return_info=True)
assert observation in env.observation_space
step = env.step(info["recorded_tokens"])
assert len(step) == (5 if is_new else 4) and step[1] == 1
assert isinstance(env.reset(), tuple if is_new else dict) and len(env.unwrapped.dataset) == 1
env.close()
"""


def run(script, *arguments, folder=None):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_every_atari_preset_has_an_id():
    assert set(ATARI_PRESETS.values()) == {name for name in gymreel.configs.list_presets() if name.startswith("atari")}


def test_a_preset_under_gymnasium_make():
    pytest.importorskip("ale_py")
    env = gymnasium.make("gymreel/AtariDQN-v0", env_id="ALE/Breakout-v5", mode="eval")
    assert_same_run(env, gymreel.make("atari_dqn", "eval", env_id="ALE/Breakout-v5"), 40)
    assert_same_run(env, gymnasium.make(env.spec), 40)
    assert_same_run(env, gymreel.make("gymreel/AtariDQN-v0", "eval", env_id="ALE/Breakout-v5"), 40)


@pytest.mark.parametrize("imports", ["gym", "gymreel, gym", "gym, gymreel"])
def test_replay_under_gym_make(imports, tmp_path):
    pytest.importorskip("gym")
    from gymreel.envs.replay.demo import write_demo

    messages = run(f"import sys, {imports}{REPLAY_UNDER_GYM}", write_demo(tmp_path / "demo", episodes=1, steps=3))
    assert "namespace" not in messages
    assert "Overriding" not in messages


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_a_preset_under_gym_make():
    gym = pytest.importorskip("gym")
    pytest.importorskip("ale_py")
    env = gym.make("gymreel/AtariDQN-v0", env_id="ALE/Breakout-v5", render_mode="rgb_array")
    env.reset()
    step = env.step(0)
    assert (step[0].shape, len(step)) == ((4, 84, 84), 5 if gym.__version__ >= "0.26" else 4)
    assert env.render(mode="rgb_array").shape == (210, 160, 3)


def test_the_factory_adapts_to_either_gym_api():
    pytest.importorskip("gym")
    for api, values in (("gym", 4), ("gym-0.26", 5)):
        env = gymreel.make("CartPole-v1", api=api)
        env.reset()
        assert len(env.step(0)) == values


def test_gym_imports_even_where_gymnasium_is_broken(tmp_path):
    pytest.importorskip("gym")
    (tmp_path / "gymnasium.py").write_text("raise RuntimeError('broken')")
    assert "gymnasium fails to import" in run("import gym; gym.spec('CartPole-v1')", folder=tmp_path)
