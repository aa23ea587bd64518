"""The vector env under other libraries' loops, which must see whole games and unclipped scores."""

import csv
import multiprocessing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation

import gymreel
from gymreel import make_vec
from helpers.vector_envs import Scripted, Walk

GAME = {"env_id": "ALE/SpaceInvaders-v5"}  # three lives, and rewards from 5 up
SHOOT = 1


def first_game(seed):
    """The score when the agent only shoots, summed from the unclipped rewards."""
    pytest.importorskip("ale_py")
    env = gymreel.make("atari_dqn", ClipReward=None, EpisodeStatistics=None, **GAME)
    env.reset(seed=seed)
    score = 0
    while not env.unwrapped.ale.game_over():
        _, reward, terminated, *_ = env.step(SHOOT)
        score += reward
        if terminated and not env.unwrapped.ale.game_over():
            env.reset()
    return score


@pytest.fixture(scope="module")
def scores():
    return [first_game(seed) for seed in (0, 1)]


class Shooter:
    def predict(self, observations, **_):
        return np.full(len(observations), SHOOT), None


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_cleanrl_loop_logs_true_returns(scores, mode):
    logged = {}
    with make_vec("atari_dqn", 2, autoreset_mode=mode, **GAME) as envs:
        envs.reset(seed=0)
        while len(logged) < 2:
            info = envs.step([SHOOT] * 2)[4]
            info = info.get("final_info", info)
            if "episode" in info:
                logged = {index: info["episode"]["r"][index] for index in np.flatnonzero(info["_episode"])} | logged
    assert [logged[0], logged[1]] == scores


def test_gymnasiums_statistics_wrapper_counts_lives_under_a_key_of_its_own(scores):
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(make_vec("atari_dqn", 1, **GAME), stats_key="life")
    envs.reset(seed=0)
    info, clipped = {}, 0
    while "episode" not in info:
        _, rewards, _, _, info = envs.step(np.array([SHOOT]))
        clipped += rewards[0]
    assert info["episode"]["r"].tolist() == scores[:1]
    assert (envs.episode_count, sum(envs.return_queue)) == (3, clipped)
    assert info["life"]["r"][0] == envs.return_queue[-1]
    envs.close()


def test_gymnasiums_statistics_wrapper_never_replaces_the_true_score():
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(make_vec(partial(Walk, 1), 1))
    scored = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        make_vec(lambda: gymreel.wrappers.EpisodeStatistics(Walk(1)), 1)
    )
    envs.reset(), scored.reset()
    assert "episode" in envs.step(np.array([2]))[4]
    with pytest.raises(ValueError, match="already exist"):
        scored.step(np.array([2]))


def test_sb3_evaluates_whole_games(scores):
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecMonitor

    envs = make_vec("atari_dqn", 2, **GAME).to_sb3()
    envs.seed(0)
    assert sorted(evaluate_policy(Shooter(), envs, 2, return_episode_rewards=True)[0]) == sorted(scores)
    with pytest.warns(UserWarning, match="already wrapped"):
        VecMonitor(envs)
    envs.close()


def test_sb3s_vec_monitor_still_counts_for_an_env_without_statistics(tmp_path):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    envs = vec_env.VecMonitor(make_vec(partial(Walk, 1), 1).to_sb3(), str(tmp_path))
    envs.reset()
    assert envs.step(np.array([2]))[3][0]["episode"]["r"] == 2.5
    envs.close()
    assert next(csv.DictReader((tmp_path / "monitor.csv").read_text().splitlines()[1:]))["r"] == "2.5"


@pytest.mark.filterwarnings("error")
def test_sb3s_eval_callback_reports_the_games_score(scores, monkeypatch):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.callbacks import EvalCallback

    train, test = (make_vec("atari_dqn", 1, **GAME).to_sb3() for _ in range(2))
    model = sb3.PPO("CnnPolicy", train, n_steps=8, batch_size=8, n_epochs=1)
    monkeypatch.setattr(model, "predict", Shooter().predict)
    callback = EvalCallback(test, n_eval_episodes=1, eval_freq=8, verbose=0)
    test.seed(0)
    model.learn(8, callback)
    assert callback.last_mean_reward == scores[0]


@pytest.fixture
def torchrl_envs():
    """Importing TorchRL makes "spawn" the default start method."""
    method = multiprocessing.get_start_method(allow_none=True)
    module = pytest.importorskip("torchrl.envs")
    multiprocessing.set_start_method(method, force=True)
    return module


@pytest.mark.parametrize("mode", ["Disabled", "SameStep"])
def test_torchrl_rolls_out_what_it_does_from_gymnasiums_sync_env(torchrl_envs, mode):
    import torch

    def push_right(tensordict):
        return tensordict.set("action", torch.ones(3).long())

    def rollout(envs):
        env = torchrl_envs.GymWrapper(envs, categorical_action_encoding=True)
        env.set_seed(0)
        steps = env.rollout(30, push_right, break_when_any_done=False)
        env.close()
        return steps

    ours = rollout(make_vec("CartPole-v1", 3, 2, mode))
    poles = [partial(gymnasium.make, "CartPole-v1")] * 3
    assert (ours == rollout(gymnasium.vector.SyncVectorEnv(poles, autoreset_mode=mode))).all()
    assert ours["next", "done"].sum() > 6


@pytest.mark.parametrize("workers", [0, 2])
def test_tianshou_collects_what_it_does_from_its_own_vector_env(workers):
    pytest.importorskip("tianshou")
    from tianshou.algorithm.algorithm_base import Policy
    from tianshou.data import Batch, Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv

    class Counting(Policy):
        def forward(self, batch, state=None, **_):
            return Batch(act=(batch.obs[:, 1] * 3).astype(int))

    def collect(envs):
        buffer = VectorReplayBuffer(300, 3)
        collector = Collector(Counting(action_space=Walk.action_space), envs, buffer)
        envs.seed(5)
        collector.reset()
        returns = collector.collect(n_episode=11).returns
        collector.collect(n_step=30)
        collector.close()
        data = buffer.sample(0)[0]
        return [returns, data.obs, data.act, data.rew, data.terminated, data.truncated, data.obs_next, data.info.env_id]

    expected = collect(DummyVectorEnv([lambda: TransformObservation(Walk(), np.copy, None)] * 3))
    np.testing.assert_equal(collect(make_vec(Walk, 3, workers).to_tianshou()), expected)


def test_tianshou_gets_a_dict_for_each_env():
    pytest.importorskip("tianshou")
    space = gymnasium.spaces.Dict(count=gymnasium.spaces.Discrete(3))
    envs = make_vec([partial(Scripted, space, {"count": count}) for count in range(3)], workers=0).to_tianshou()
    assert envs.reset([2, 1])[0].tolist() == [{"count": 2}, {"count": 1}]
    envs.step(np.array([1, 0]), [2, 1])
    assert envs.get_env_attr("action", [1, 2]) == [0, 1]
