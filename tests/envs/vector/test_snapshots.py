import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import AlreadyPendingCallError
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as vector_wrappers

from gymreel.envs.vector import make_vec
from gymreel.wrappers.parts.snapshots import SnapshotError, restore, snapshot
from helpers.vector_envs import Walk

anywhere = pytest.mark.parametrize("workers", [0, 2])
ACTIONS = np.random.default_rng(0).integers(0, 2, (60, 3))


def poles(workers, mode="NextStep"):
    return make_vec("CartPole-v1", 3, workers, mode, max_episode_steps=7)


def future(envs, actions):
    results = []
    for batch in actions:
        results.append(step := envs.step(batch))
        step[4].get("episode", {}).pop("t", None)
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and (step[2] | step[3]).any():
            results.append(envs.reset(mask=step[2] | step[3]))
    return tuple(results)


@pytest.mark.parametrize("mode", AutoresetMode)
@anywhere
def test_every_moment_has_the_same_future_here_and_in_another_vector_env(mode, workers):
    with poles(workers, mode) as envs, poles(2 - workers, mode) as other, poles(0, mode) as untouched:
        envs.reset(seed=0)
        for step in range(18):  # past two time limits, so some envs await their reset
            untouched.reset(seed=0)
            future(untouched, ACTIONS[:step])
            expected = future(untouched, ACTIONS[step : step + 10])
            saved = pickle.loads(pickle.dumps(snapshot(envs)))
            restore(other, saved)
            for twin in (envs, other):
                assert data_equivalence(future(twin, ACTIONS[step : step + 10]), expected, exact=True)
            restore(envs, saved)
            future(envs, ACTIONS[step : step + 1])


@anywhere
def test_some_envs_go_back_and_one_goes_to_many(workers):
    with poles(workers) as envs:
        start = envs.reset(seed=0)[0]
        saved, first_only = snapshot(envs, [2, 0]), snapshot(envs, [0])
        later = future(envs, ACTIONS[:3])[-1][0]
        restore(envs, saved)
        assert envs.step(ACTIONS[0], mask=[False] * 3)[0].tolist() == np.array([start[0], later[1], start[2]]).tolist()
        restore(envs, saved, [0, 1])
        assert envs.step(ACTIONS[0], mask=[False] * 3)[0].tolist() == start[[2, 0, 2]].tolist()
        restore(envs, first_only, range(3))
        for observations, *_ in future(envs, np.ones((20, 3), int)):
            assert observations.tolist() == [observations[0].tolist()] * 3
        with pytest.raises(SnapshotError, match="holds 2 envs, but env_ids names 3"):
            restore(envs, saved, range(3))
    with make_vec("CartPole-v1", 2, 0) as fewer, pytest.raises(SnapshotError, match="holds env 2"):
        restore(fewer, saved)


@anywhere
def test_gymnasiums_vector_wrappers_go_back_too(workers):
    envs = vector_wrappers.RecordEpisodeStatistics(poles(workers))
    envs = vector_wrappers.NormalizeReward(vector_wrappers.NormalizeObservation(envs))
    envs.reset(seed=0)
    future(envs, ACTIONS[:14])
    saved = snapshot(envs)
    expected = future(envs, ACTIONS[14:])
    restore(envs, saved)
    assert data_equivalence(future(envs, ACTIONS[14:]), expected, exact=True)
    envs.close()


def test_atari_with_sticky_actions():
    pytest.importorskip("ale_py")
    with make_vec("atari_dqn", 3, workers=2, env_id="ALE/Breakout-v5", repeat_action_probability=0.25) as envs:
        envs.reset(seed=0)
        future(envs, 2 * ACTIONS[:20] + 1)
        saved = snapshot(envs)
        expected = future(envs, ACTIONS + 2)
        assert any(step[2].any() for step in expected)
        restore(envs, saved)
        assert data_equivalence(future(envs, ACTIONS + 2), expected, exact=True)


@anywhere
def test_an_env_that_cannot_be_captured_is_named(workers):
    with make_vec(Walk, 2, workers) as envs, pytest.raises(SnapshotError) as refusal:
        snapshot(envs)
    assert refusal.value.layer == "Walk"


def test_an_env_at_work_is_refused_and_the_others_are_not():
    with make_vec(lambda: gymnasium.make("CartPole-v1"), 2, workers=2) as envs:
        envs.reset()
        envs.send([0], [1])
        restore(envs, snapshot(envs, [0]))
        with pytest.raises(AlreadyPendingCallError, match="env 1"):
            snapshot(envs)
