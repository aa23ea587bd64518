"""`PolicyView` over a vector env gives each env what it would get alone."""

import inspect
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import gymreel
from gymreel import ConfigError, fit_io
from gymreel.wrappers import PolicyView
from helpers.joint_envs import Arm
from helpers.motions import motion
from helpers.recordings import write_aloha

KEYS, LENGTHS, EPISODES = {"state": "joints"}, (7, 4, 12), 3


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return gymreel.open_dataset(write_aloha(tmp_path_factory.mktemp("arm") / "0.hdf5", *motion(60, 3), None, "wave"))


@pytest.fixture(scope="module")
def io(ds):
    return fit_io(ds, history=[-3, 0], horizon=6, relative=True)


def policy(state):
    return np.sin(np.asarray(state).sum(axis=-2, keepdims=True) + np.arange(6)[:, None])


def arms(mode="NextStep"):
    return SyncVectorEnv([partial(Arm, length=length) for length in LENGTHS], autoreset_mode=mode)


def alone(io, row, **options):
    """The return and the final state of each episode."""
    view, episodes = PolicyView(Arm(length=LENGTHS[row]), io, keys=KEYS, **options), []
    for number in range(EPISODES):
        (observation, _), total, is_over = view.reset(seed=None if number else row), 0, False
        while not is_over:
            observation, reward, is_over, *_ = view.step(policy(observation["state"]))
            total += reward
        episodes.append((total, observation["state"]))
    return episodes


def together(envs, mode):
    (observations, infos), totals, episodes = envs.reset(seed=0), np.zeros(3), [[], [], []]
    while min(map(len, episodes)) < EPISODES:
        outputs = np.where(infos["needs_output"][:, None, None], policy(observations["state"]), np.nan)
        observations, rewards, terminated, _, infos = envs.step(outputs)
        totals += np.asarray(rewards)
        for row in np.flatnonzero(terminated):
            final = infos["final_obs"][row]["state"] if mode == "SameStep" else observations["state"][row]
            episodes[row].append((totals[row], np.asarray(final)))
            totals[row] = 0
        if mode == "Disabled" and terminated.any():
            observations, infos = envs.reset(options={"reset_mask": terminated})
    return [of[:EPISODES] for of in episodes]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(
    "options", [{}, {"execute": 3, "delay": 2}, {"ensemble": 0.1}, {"execute": 2, "env_fps": 125, "max_move": 0.1}]
)
def test_each_env_plays_as_it_would_alone(io, mode, options):
    envs = PolicyView(arms(mode), io, keys=KEYS, **options)
    np.testing.assert_equal(together(envs, mode), [alone(io, row, **options) for row in range(3)])
    observations, _ = envs.reset()
    assert observations in envs.observation_space
    assert observations["instruction"] == ("wave",) * 3


def test_an_env_of_tensors_gets_and_gives_tensors(io):
    torch = pytest.importorskip("torch")

    class InTorch(gymnasium.vector.VectorWrapper):
        def reset(self, **arguments):
            observations, infos = self.env.reset(**arguments)
            return {"joints": torch.from_numpy(observations["joints"])}, infos

        def step(self, actions):
            observations, *outcome, infos = self.env.step(actions.numpy())
            return {"joints": torch.from_numpy(observations["joints"])}, *map(torch.from_numpy, outcome), infos

    envs = PolicyView(InTorch(arms()), io, 4, keys=KEYS)
    np.testing.assert_equal(together(envs, "NextStep"), [alone(io, row, execute=4) for row in range(3)])
    observations, *outcome, _ = envs.step(torch.zeros(3, 6, 3, requires_grad=True))
    assert all(isinstance(part, torch.Tensor) for part in (observations["state"], *outcome))


def test_a_native_vector_env_of_discrete_actions(tmp_path):
    states, actions = motion(60, 4)[0], np.arange(60) % 2
    io = fit_io(write_aloha(tmp_path / "0.hdf5", actions, states), history=2, horizon=3)
    envs, plain = PolicyView(gymnasium.make_vec("CartPole-v1", 4), io), gymnasium.make_vec("CartPole-v1", 4)
    envs.reset(seed=0), plain.reset(seed=0)
    observations, rewards, *_ = envs.step([[0, 1, 1]] * 4)
    expected = [plain.step(np.full(4, action))[0] for action in (0, 1, 1)][1:]
    np.testing.assert_allclose(io.denormalized(observations)["state"], np.stack(expected, axis=1), atol=1e-5)
    assert rewards.tolist() == [3] * 4
    assert sum(envs.step(np.ones((4, 3), int))[2].sum() for _ in range(30)) >= 4


def test_a_wrong_output_moves_no_env_and_costs_no_other_its_turn(io):
    envs = PolicyView(arms(), io, 2, keys=KEYS)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros((3, 6, 3)))
    envs.reset(seed=0)
    for wrong in (np.zeros((6, 3)), np.zeros((3, 5, 3)), np.add(np.zeros((3, 6, 3)), [[[0]], [[0]], [[np.nan]]])):
        with pytest.raises(ValueError, match=r"expected|NaN"):
            envs.step(wrong)
    assert [arm.received for arm in envs.unwrapped.envs] == [[]] * 3
    assert envs.step(np.zeros((3, 6, 3)))[1].tolist() == [3, 3, 3]


def test_an_env_whose_first_tokens_are_invalid_stays_where_it_is(ds):
    envs = PolicyView(arms(), io := fit_io(ds, horizon=2, tokenizer="uniform"), keys=KEYS)
    for playback in envs.playbacks:
        playback.tolerates_invalid = True
    envs.reset(seed=0)
    good, start = io.encode(ds[0].actions[:2]), envs.unwrapped.envs[1].joints
    assert envs.step([good, good * 0 - 1, good])[4]["invalid_tokens"].tolist() == [False, True, False]
    np.testing.assert_array_equal(envs.unwrapped.envs[1].received, [start])


def test_a_snapshot_holds_the_chunks_under_way(ds, io):
    envs = PolicyView(gymnasium.make_vec("gymreel/Replay-v0", 2, dataset=ds), io, 4, delay=1)
    outputs = np.random.default_rng(0).normal(size=(20, 2, 6, 3))
    envs.reset(seed=0)
    envs.step(outputs[0])
    saved, future = gymreel.snapshot(envs), [envs.step(output)[:4] for output in outputs]
    gymreel.restore(envs, saved)
    np.testing.assert_equal([envs.step(output)[:4] for output in outputs], future)


def test_what_only_one_env_can_do_is_refused(io):
    for options, message in ({"overlap": True, "delay": 1}, "one robot"), ({"env_fps": 10}, "slower"):
        with pytest.raises(ConfigError, match=message):
            PolicyView(arms(), io, keys=KEYS, **options)
    assert "delay" in inspect.signature(PolicyView).parameters
