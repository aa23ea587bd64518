import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import TransformObservation

import gymreel
from gymreel.envs.vector import make_vec
from helpers.vector_envs import Walk

sb3 = pytest.importorskip("stable_baselines3")


def play(envs):
    envs.seed(5)
    envs.set_options([{"level": 1}, {}, {"level": 3}])
    results = [envs.reset(), tuple(envs.reset_infos)]
    for actions in np.random.default_rng(0).integers(0, 3, (20, 3)):
        observations, rewards, dones, infos = envs.step(actions)
        results += [observations, rewards, dones, tuple(infos), tuple(envs.reset_infos), envs.render()]
    results.append(envs.reset())
    envs.close()
    return tuple(results)


@pytest.mark.parametrize("workers", [0, 2])
def test_results_are_those_of_the_dummy_vec_env(workers):
    expected = play(sb3.common.vec_env.DummyVecEnv([lambda: TransformObservation(Walk(), np.copy, None)] * 3))
    assert data_equivalence(play(make_vec(Walk, 3, workers).to_sb3()), expected, exact=True)


def test_attributes_of_chosen_envs():
    envs = make_vec(lambda: sb3.common.monitor.Monitor(Walk()), 3, workers=2).to_sb3()
    envs.set_attr("fixed_length", 6, indices=[2])
    assert envs.get_attr("fixed_length") == [None, None, 6]
    assert envs.env_method("scaled", 2, by=3, indices=1) == [6]
    assert envs.env_is_wrapped(sb3.common.monitor.Monitor) == [True] * 3
    assert envs.env_is_wrapped(TransformObservation, [0]) == [False]
    assert envs.has_attr("scaled")
    assert not envs.has_attr("missing")
    envs.close()


def test_ppo_trains_on_it_and_sees_whole_episodes():
    envs = make_vec(lambda: gymnasium.wrappers.RecordEpisodeStatistics(Walk(4)), 2, workers=2).to_sb3()
    model = sb3.PPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1, seed=0).learn(32)
    assert [episode["l"] for episode in model.ep_info_buffer] == [4] * 8
    envs.close()


def test_a_model_is_evaluated_on_observations_that_are_normalised_once(tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    with gymreel.make_vec("mujoco_sb3", 2, env_id="Pendulum-v1") as envs:
        ours = PPO("MlpPolicy", envs.to_sb3())
        envs.reset(seed=0)
        gymreel.save_normalizers(envs, tmp_path / "statistics.json")
    theirs = PPO("MlpPolicy", VecNormalize(gymreel.make_vec("Pendulum-v1", 2).to_sb3()))
    raw = {"config": "Pendulum-v1"}
    normalized = {"config": "mujoco_sb3", "env_id": "Pendulum-v1", "normalizers": tmp_path / "statistics.json"}
    for model, right, wrong in ((ours, normalized, raw), (theirs, raw, normalized)):
        assert gymreel.evaluate(model, **right, episodes=1, max_steps=2).lengths == [2]
        with pytest.raises(gymreel.ConfigError, match="normalise"):
            gymreel.evaluate(model, **wrong, episodes=1)


def normalized_pendulums(mode="train"):
    """The preset, and what it stands for."""
    task = {"env_id": "Pendulum-v1", "max_episode_frames": 5}
    raw = sb3.common.env_util.make_vec_env("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 5})
    theirs = sb3.common.vec_env.VecNormalize(raw, training=mode == "train", norm_reward=mode == "train")
    return gymreel.make_vec("mujoco_sb3", 2, mode=mode, **task).to_sb3(), theirs


@pytest.mark.filterwarnings("ignore:NormalizeObservation has seen no")
def test_replay_buffers_and_eval_callbacks_get_what_vec_normalize_gives():
    found = []
    for train, test in zip(normalized_pendulums(), normalized_pendulums("eval"), strict=True):
        test.seed(1)
        callback = sb3.common.callbacks.EvalCallback(test, n_eval_episodes=2, eval_freq=12, verbose=0)
        model = sb3.SAC("MlpPolicy", train, buffer_size=24, seed=0).learn(24, callback)
        buffer = model.replay_buffer
        assert np.array_equal(test.obs_rms.mean, train.obs_rms.mean)
        found.append((buffer.observations, buffer.next_observations, buffer.rewards, callback.last_mean_reward))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_a_saved_model_and_its_statistics_score_alike_in_both_forms(tmp_path):
    envs, raw = normalized_pendulums()
    model = sb3.PPO("MlpPolicy", envs, n_steps=4, batch_size=8, n_epochs=1, seed=0).learn(8)
    model.save(tmp_path / "model.zip")
    model.get_vec_normalize_env().save(tmp_path / "theirs.pkl")
    gymreel.save_normalizers(envs, tmp_path / "ours.json")
    loaded, short = sb3.PPO.load(tmp_path / "model.zip"), {"episodes": 1, "max_steps": 20}
    theirs = sb3.common.vec_env.VecNormalize.load(tmp_path / "theirs.pkl", raw.venv)
    assert np.array_equal(theirs.normalize_obs(np.ones(3)), envs.normalize_obs(np.ones(3)))
    expected = gymreel.evaluate(gymreel.evaluation.SB3Policy(loaded, normalizer=theirs), "Pendulum-v1", **short).mean
    for policy in (model, loaded):
        result = gymreel.evaluate(
            policy, "mujoco_sb3", env_id="Pendulum-v1", normalizers=tmp_path / "ours.json", **short
        )
        assert result.mean == pytest.approx(expected, rel=1e-6)
        with pytest.raises(gymreel.ConfigError, match="save_normalizers"):
            gymreel.evaluate(policy, "Pendulum-v1", **short)

    resumed, _ = normalized_pendulums()
    gymreel.load_normalizers(resumed, tmp_path / "ours.json")
    assert np.array_equal(resumed.obs_rms.var, envs.obs_rms.var) and not resumed.training
    resumed.training = True
    resumed.reset()
    assert resumed.obs_rms.count == envs.obs_rms.count + 2
    theirs.reset(), theirs.step(np.zeros((2, 1), np.float32))
    assert theirs.ret_rms.count == envs.ret_rms.count + 2


def test_a_snapshot_goes_through_to_sb3_but_not_past_a_wrapper_of_sb3():
    envs, push = normalized_pendulums()[0], np.ones((2, 1), np.float32)
    envs.reset()
    saved = gymreel.snapshot(envs)
    expected = tuple(envs.step(push)[:3] for _ in range(8))
    gymreel.restore(envs, saved)
    assert data_equivalence(tuple(envs.step(push)[:3] for _ in range(8)), expected, exact=True)
    with pytest.raises(gymreel.SnapshotError, match="VecFrameStack"):
        gymreel.snapshot(sb3.common.vec_env.VecFrameStack(envs, 2))
