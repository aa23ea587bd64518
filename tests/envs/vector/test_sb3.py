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
