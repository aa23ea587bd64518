"""The `mujoco_ppo` preset, and its normalisers' statistics on the way to evaluation."""

import json
import pickle
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers as theirs

import gymreel
from gymreel.wrappers.parts.layers import layers
from helpers.futures import assert_same, assert_same_futures, future
from helpers.games import play

ENV_ID = "Pendulum-v1"  # the preset fits any env of continuous actions
make = partial(gymreel.make, "mujoco_ppo", env_id=ENV_ID)


@pytest.fixture
def trained(tmp_path):
    env = make()
    list(play(env, 300))
    gymreel.save_normalizers(env, tmp_path / "normalizers.json")
    return env, tmp_path / "normalizers.json"


@pytest.mark.parametrize("env_id", [ENV_ID, "Hopper-v5"])
def test_it_equals_cleanrls_stack(env_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to a file there
    if env_id != ENV_ID:
        pytest.importorskip("mujoco")
    env = theirs.NormalizeObservation(theirs.ClipAction(theirs.RecordEpisodeStatistics(gymnasium.make(env_id))))
    env = theirs.TransformObservation(env, lambda observation: np.clip(observation, -10, 10), None)
    env = theirs.TransformReward(
        theirs.NormalizeReward(env, gamma=0.99), lambda reward: float(np.clip(reward, -10, 10))
    )
    ours = make(env_id=env_id)
    actions = np.random.default_rng(0).normal(0, 2, (250, *ours.action_space.shape)).astype(np.float32)
    assert_same(ours.reset(seed=0), env.reset(seed=0))
    results = future(ours, actions)
    np.testing.assert_equal(results, future(env, actions))
    assert any("episode" in result[-1] for result in results)


def test_it_has_one_future_in_snapshots_and_copies():
    assert_same_futures(make)


def test_evaluation_sees_frozen_statistics_and_raw_rewards(trained):
    env, path = trained
    next(x for x in layers(env) if isinstance(x, theirs.NormalizeObservation)).update_running_mean = False
    runs = [list(play(each, 20)) for each in (make(mode="eval", normalizers=path), env, gymnasium.make(ENV_ID))]
    assert_same([result[0] for result in runs[0]], [result[0] for result in runs[1]])
    assert [result[1] for result in runs[0][1:]] == [result[1] for result in runs[2][1:]]


def test_training_goes_on_from_the_statistics(trained):
    env, path = trained
    assert_same(list(play(make(normalizers=path), 0)), list(play(env, 0)))
    resumed = make(normalizers=path)
    list(play(resumed, 10))
    assert resumed.get_wrapper_attr("return_rms").count == pytest.approx(310, abs=0.01)


def test_evaluate_gets_them_and_refuses_to_go_without(trained):
    _, path = trained
    seen = []

    def policy(observations):
        seen.append(observations[0].copy())
        return np.zeros((len(observations), 1), np.float32)

    gymreel.evaluate(policy, "mujoco_ppo", env_id=ENV_ID, normalizers=path, episodes=1, seeds=[5], workers=0)
    assert np.array_equal(seen[0], make(mode="eval", normalizers=path).reset(seed=5)[0])
    with pytest.warns(UserWarning, match="save_normalizers"), pytest.raises(ValueError, match="save_normalizers"):
        gymreel.evaluate(policy, "mujoco_ppo", env_id=ENV_ID, episodes=1, workers=0)


@pytest.mark.parametrize("workers", [None, 0, 2], ids=["gymnasium", "in process", "workers"])
def test_a_vector_envs_statistics_are_pooled(workers, tmp_path):
    def make_envs():
        if workers is None:
            return gymnasium.vector.SyncVectorEnv([make] * 2)
        return gymreel.make_vec("mujoco_ppo", 2, env_id=ENV_ID, workers=workers)

    envs, bare = make_envs(), gymnasium.make_vec(ENV_ID, 2, vectorization_mode="sync")
    envs.reset(seed=0)
    seen = [bare.reset(seed=0)[0]]
    for _ in range(50):
        envs.step(np.ones((2, 1), np.float32))
        seen.append(bare.step(np.ones((2, 1), np.float32))[0])
    gymreel.save_normalizers(envs, tmp_path / "pooled.json")
    saved = json.loads((tmp_path / "pooled.json").read_text())["observation"]
    np.testing.assert_allclose(saved["mean"], np.concatenate(seen).mean(0), atol=1e-4)
    np.testing.assert_allclose(saved["variance"], np.concatenate(seen).var(0), rtol=1e-3)

    gymreel.load_normalizers(envs, tmp_path / "pooled.json")
    envs.reset(seed=1)
    assert [each.mean.tolist() for each in envs.get_attr("obs_rms")] == [saved["mean"]] * 2
    envs.close()


def test_version_1_opens_beside_the_config_that_names_it(tmp_path):
    (tmp_path / "statistics.json").write_bytes((Path(__file__).parent / "normalizers_v1.json").read_bytes())
    (tmp_path / "run.yaml").write_text(f"extends: mujoco_ppo\nenv_id: {ENV_ID}\nnormalizers: statistics.json")
    observation = gymreel.make(tmp_path / "run.yaml", "eval").reset(seed=0)[0]
    np.testing.assert_allclose(observation, (gymnasium.make(ENV_ID).reset(seed=0)[0] - [1, 0, 0]) / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"version": 2}, {}, "upgrade gymreel"),
        ({"format": "other"}, {}, "not a file of normalisers"),
        ({}, {"env_id": "MountainCarContinuous-v0"}, "of Pendulum"),
        ({"env": None}, {"env_id": "MountainCarContinuous-v0"}, "shape"),
        ({}, {"NormalizeObservation": None}, "has no NormalizeObservation"),
        ({"reward": {"count": 5, "dtype": "float64", "mean": 0, "variance": -1}}, {}, "negative"),
        ({"observation": {}}, {}, "missing"),
    ],
)
def test_a_file_that_does_not_fit_is_named(trained, changes, keywords, message):
    _, path = trained
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    with pytest.raises(gymreel.ConfigError, match=f"normalizers.json.*{message}"):
        make(normalizers=path, **keywords)


@pytest.mark.parametrize(("config", "message"), [("mujoco_ppo", "seen nothing"), (ENV_ID, "has no Normalize")])
def test_nothing_is_saved_where_there_are_no_statistics(config, message, tmp_path):
    with pytest.raises(gymreel.ConfigError, match=message):
        gymreel.save_normalizers(gymreel.make(config, env_id=ENV_ID), tmp_path / "normalizers.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("way", ["config", "load", "gymnasium"])
def test_resuming_counts_each_observation_once(way, tmp_path):
    path, seen, actions = tmp_path / "n.json", [], np.ones((4, 1), np.float32)
    for run in range(3):
        resume = {"normalizers": path} if run and way != "load" else {}
        if way == "gymnasium":
            envs = gymnasium.vector.SyncVectorEnv([partial(make, **resume)] * 4)
        else:
            envs = gymreel.make_vec("mujoco_ppo", 4, workers=0, env_id=ENV_ID, **resume)
        if run and way == "load":
            gymreel.load_normalizers(envs, path, freeze=False)
        bare = gymnasium.make_vec(ENV_ID, 4, vectorization_mode="sync")
        envs.reset(seed=9 * run)
        seen.append(bare.reset(seed=9 * run)[0])
        for _ in range(20):
            envs.step(actions)
            seen.append(bare.step(actions)[0])
        gymreel.save_normalizers(envs, path)
    saved = json.loads(path.read_text())
    assert [round(saved[kind]["count"]) for kind in ("observation", "reward")] == [3 * 4 * 21, 3 * 4 * 20]
    np.testing.assert_allclose(saved["observation"]["mean"], np.concatenate(seen).mean(0), atol=1e-4)
    np.testing.assert_allclose(saved["observation"]["variance"], np.concatenate(seen).var(0), rtol=1e-3)


class Goal(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Dict(goal=action_space, state=gymnasium.spaces.Box(0, 9, (2,)))

    def reset(self, *, seed=None, options=None):
        return {"goal": np.float32([-1]), "state": np.float32([2, 3])}, {}


def test_a_dict_observation_is_flattened_as_in_cleanrl():
    expected = theirs.NormalizeObservation(theirs.FlattenObservation(Goal())).reset()
    assert_same(gymreel.make("mujoco_ppo", env=Goal()).reset(), expected)


def test_an_id_without_a_version(monkeypatch):
    with pytest.raises(gymreel.ConfigError, match="import the env's package"):
        gymreel.make("Suite/Task")
    monkeypatch.setitem(gymnasium.registry, "Suite/Task", gymnasium.envs.registration.EnvSpec("Suite/Task", Goal))
    for config in ("Suite/Task", "json:Suite/Task"):
        assert type(gymreel.make(config).unwrapped) is Goal
        assert gymreel.make_vec(config, 2, workers=0).single_observation_space == Goal.observation_space


def test_each_of_its_wrappers_pickles_and_is_rebuilt_from_the_spec():
    env = make()
    for twin in (pickle.loads(pickle.dumps(env)), gymnasium.make(env.spec)):
        assert str(twin) == str(env)
        assert_same(list(play(twin, 5)), list(play(make(), 5)))
