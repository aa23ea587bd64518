"""A config's vector wrappers, over our vector envs and over those of other libraries."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

import gymreel
from gymreel import ConfigError, make_vec
from gymreel.wrappers import VecNormalize
from gymreel.wrappers.parts.vector_steps import StepReader
from helpers.vector_envs import Walk


def actions_for(envs, steps):
    space = gymnasium.vector.utils.batch_space(envs.single_action_space, envs.num_envs)
    space.seed(0)
    return [space.sample() for _ in range(steps)]


@pytest.mark.parametrize(("env_id", "workers"), [("Hopper-v5", 2), ("Pendulum-v1", 0), ("CartPole-v1", 0)])
def test_mujoco_sb3_equals_vec_normalize(env_id, workers):
    pytest.importorskip("mujoco")
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    task = {"max_episode_steps": 25}
    theirs = vec_env.VecNormalize(vec_env.DummyVecEnv([partial(gymnasium.make, env_id, **task)] * 3))
    adapted = make_vec("mujoco_sb3", 3, 0, env_id=env_id, **task).to_sb3()
    with make_vec("mujoco_sb3", 3, workers, env_id=env_id, **task) as ours:
        theirs.seed(4), adapted.seed(4)
        np.testing.assert_array_equal([ours.reset(seed=4)[0], adapted.reset()], [theirs.reset()] * 2)
        ends = 0
        for actions in actions_for(ours, 80):
            observations, rewards, terminated, truncated, info = ours.step(actions)
            expected, again = theirs.step(actions), adapted.step(actions)
            assert data_equivalence((observations, rewards, terminated | truncated), expected[:3], exact=True)
            assert data_equivalence(again[:3], expected[:3], exact=True)
            for env in np.flatnonzero(expected[2]):
                ends += 1
                assert np.array_equal(info["final_obs"][env], expected[3][env]["terminal_observation"])
                assert again[3][env].pop("episode")["r"] == info["final_info"]["episode"]["r"][env]
                np.testing.assert_equal(again[3][env], expected[3][env])
    assert ends >= 9


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_snapshots_cover_it(mode):
    envs, other = (make_vec("mujoco_sb3", 3, 0, mode, env_id="CartPole-v1") for _ in range(2))
    envs.reset(seed=0)
    for actions in np.split(np.array(actions_for(envs, 60)), 20):
        gymreel.restore(other, gymreel.snapshot(envs))
        for each in actions:
            assert data_equivalence(other.step(each), envs.step(each), exact=True)


def test_the_statistics_reach_one_env_a_vector_env_and_evaluate(tmp_path):
    task = {"env_id": "Pendulum-v1", "normalizers": tmp_path / "n.json"}
    envs = make_vec("mujoco_sb3", 4, env_id="Pendulum-v1", VecNormalize={"clip_obs": 1})
    envs.reset(seed=0)
    assert max(np.abs(envs.step(actions)[0]).max() for actions in actions_for(envs, 30)) == 1
    gymreel.save_normalizers(envs, task["normalizers"])
    saved = json.loads(task["normalizers"].read_text())["observation"]
    assert round(saved["count"]) == 4 * 31

    raw = gymnasium.make("Pendulum-v1")
    expected = np.float32((raw.reset(seed=5)[0] - np.array(saved["mean"])) / np.sqrt(np.add(saved["variance"], 1e-8)))
    frozen, seen, still = make_vec("mujoco_sb3", 2, mode="eval", **task), [], np.zeros((2, 1), np.float32)
    gymreel.evaluate(lambda x: seen.append(x[0].copy()) or still[:1], "mujoco_sb3", episodes=1, seeds=[5], **task)
    for first in (seen[0], gymreel.make("mujoco_sb3", "eval", **task).reset(seed=5)[0], frozen.reset(seed=5)[0][0]):
        assert np.array_equal(first, expected)
    assert frozen.step(still)[1][0] == raw.step(still[0])[1]
    with pytest.warns(UserWarning, match="save_normalizers"):
        make_vec("mujoco_sb3", 2, mode="eval", env_id="Pendulum-v1")


def test_short_names_are_gymnasiums_vector_wrappers():
    config = {"env_id": "CartPole-v1", "vector_wrappers": ["NormalizeObservation", {"NormalizeReward": {"gamma": 0.5}}]}
    ours, theirs = make_vec(config, 3, NormalizeReward={"gamma": 0.9}), gymnasium.wrappers.vector
    theirs = theirs.NormalizeReward(theirs.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 3, "sync")), 0.9)
    assert data_equivalence(ours.reset(seed=0), theirs.reset(seed=0), exact=True)
    for actions in actions_for(ours, 40):
        assert data_equivalence(ours.step(actions), theirs.step(actions), exact=True)
    assert ours.get_attr("gravity") == (9.8,) * 3
    assert type(gymreel.make(config)) is gymnasium.wrappers.NormalizeReward


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make_vec("CartPole-v1", vector_wrappers=["VecNormalise"]), "did you mean 'VecNormalize'"),
        (lambda: make_vec("CartPole-v1", wrappers=["VecNormalize"]), "belongs under `vector_wrappers`"),
        (lambda: gymreel.make("CartPole-v1", vector_wrappers=["DictInfoToList"]), "DictInfoToList=None"),
        (lambda: make_vec("mujoco_sb3", env_id="Blackjack-v1"), "add FlattenObservation"),
        (lambda: make_vec("CartPole-v1", VecNormalize=True).to_sb3(), "SameStep"),
        (lambda: make_vec("CartPole-v1", env=make_vec(Walk), FrameStack=True), "FrameStack=None"),
        (lambda: make_vec("mujoco_sb3", 2, env=make_vec(Walk)), "keeps its own number"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


class TensorEnvs(gymnasium.vector.VectorEnv):
    """Counts steps as ManiSkill would: tensors that it reuses, a reset in the same step, and the older info keys."""

    num_envs = 2
    single_observation_space = gymnasium.spaces.Box(0, 9, (1,))
    single_action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.metadata, self.steps = {"autoreset_mode": AutoresetMode.SAME_STEP}, self.torch.zeros(2, 1)

    def reset(self, *, seed=None, options=None):
        return self.steps.zero_(), {}

    def step(self, actions):
        assert isinstance(actions, self.torch.Tensor)
        self.steps += 1
        ended, info = self.steps[:, 0] == self.torch.tensor([2, 3]), {"success": self.torch.zeros(2).bool()}
        if ended.any():
            info |= {"final_observation": self.steps.clone(), "final_info": {"success": ended}, "_final_info": ended}
            self.steps[ended] = 0
        return self.steps, self.torch.ones(2), ended, self.torch.zeros(2).bool(), info


def ale(mode):
    return pytest.importorskip("ale_py", "0.12").AtariVectorEnv(
        "breakout", 2, autoreset_mode=mode, max_num_frames_per_episode=40, img_height=8, img_width=8, noop_max=0
    )


READY_MADE = {
    "native": lambda: gymnasium.make_vec("CartPole-v1", 2),
    "sync, same step": lambda: gymnasium.make_vec("CartPole-v1", 2, "sync", {"autoreset_mode": "SameStep"}),
    "ALE": partial(ale, "NextStep"),
    "ALE, same step": partial(ale, "SameStep"),
    "EnvPool": lambda: pytest.importorskip("envpool").make_gymnasium("Hopper-v4", num_envs=2, max_episode_steps=15),
    "tensors": TensorEnvs,
}


def episodes_of(envs, steps=60):
    """Each finished episode's observations and rewards, as a `StepReader` gives them."""
    reader, finished = StepReader(envs), []
    first = reader.after_reset(*envs.reset(seed=0))
    playing = [([first.first_observation(env).copy()], []) for env in range(envs.num_envs)]
    for actions in actions_for(envs, steps):
        read = reader.after_step(*envs.step(reader.like_env(actions)))
        for env in range(envs.num_envs):
            if read.stepped[env]:
                playing[env][0].append(read.observation(env).copy())
                playing[env][1].append(read.rewards[env])
            if read.ended[env]:
                finished.append((env, *map(np.array, playing[env]), read.info(env)))
            if read.began[env]:
                playing[env] = [read.first_observation(env).copy()], []
    return finished


@pytest.mark.filterwarnings("ignore:EnvPool seeds")
@pytest.mark.parametrize("name", READY_MADE)
def test_a_config_and_its_normaliser_files_take_any_vector_env(name, tmp_path):
    envs, path = gymreel.make("mujoco_sb3", env=READY_MADE[name]()), tmp_path / "n.json"
    assert all(np.abs(rewards).max() <= 10 for _, _, rewards, _ in episodes_of(envs))
    gymreel.save_normalizers(envs, path)
    saved = json.loads(path.read_text())["observation"]
    assert round(saved["count"]) == 2 * 61

    frozen = make_vec("mujoco_sb3", env=READY_MADE[name](), mode="eval", normalizers=path)
    episodes = episodes_of(frozen)
    assert len(episodes) > 2
    for (_, seen, rewards, _), (_, raw, raw_rewards, _) in zip(episodes, episodes_of(READY_MADE[name]()), strict=True):
        expected = (raw - np.array(saved["mean"])) / np.sqrt(np.add(saved["variance"], 1e-8))
        np.testing.assert_allclose(seen, expected.clip(-10, 10), atol=1e-5)
        assert np.array_equal(rewards, raw_rewards)


def test_mujoco_ppo_wraps_the_batch_of_a_ready_made_env_and_tensors_stay_tensors():
    envs = gymreel.make("mujoco_ppo", env=TensorEnvs())
    torch = envs.unwrapped.torch
    envs.reset()
    *arrays, info = [envs.step(torch.full((2, 1), 5.0)) for _ in range(2)][-1]
    assert all(isinstance(each, torch.Tensor) for each in (*arrays, info["final_observation"]))
    assert info["episode"]["r"][info["_episode"]].tolist() == [2]


def test_gymnasiums_normaliser_over_a_native_env_is_saved_and_loaded(tmp_path):
    envs, other = (gymnasium.wrappers.vector.NormalizeObservation(READY_MADE["native"]()) for _ in range(2))
    envs.reset(seed=0)
    gymreel.save_normalizers(envs, tmp_path / "n.json")
    gymreel.load_normalizers(other, tmp_path / "n.json")
    other.reset(seed=1)
    assert np.array_equal(other.obs_rms.mean, envs.obs_rms.mean)


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_reader_gives_the_episodes_that_single_envs_play(mode, as_list):
    envs = make_vec(Walk, 2, 0, mode)
    singles = [Walk(), Walk()]
    episodes = episodes_of(gymnasium.wrappers.vector.DictInfoToList(envs) if as_list else envs, 20)
    assert len(episodes) > 8
    for env, observations, rewards, info in episodes:
        single = singles[env]
        assert np.array_equal(observations[0], single.reset(seed=None if hasattr(single, "length") else env)[0])
        for observation, reward in zip(observations[1:], rewards, strict=True):
            step = single.step(observation[2])
            assert (step[0].tolist(), step[1]) == (observation.tolist(), reward)
        assert any(step[2:4]) and info == step[4]


def test_the_reader_finds_the_final_step_of_tensor_envs():
    (_, observations, _, info), (_, longer, *_) = episodes_of(TensorEnvs(), 3)
    assert (observations[:, 0].tolist(), longer[:, 0].tolist(), info) == ([0, 1, 2], [0, 1, 2, 3], {"success": True})


@pytest.mark.parametrize(
    "make", [lambda: make_vec(Walk, 2, 0, "Disabled"), partial(ale, "NextStep")], ids=["ours", "ALE"]
)
def test_a_reset_of_some_envs_counts_only_those(make):
    envs = VecNormalize(make())
    envs.reset(seed=0)
    envs.reset(options={"reset_mask": np.array([False, True])})
    assert round(envs.obs_rms.count) == 3


@pytest.mark.parametrize(
    ("mode", "stack"),
    [
        *[(mode, {"EpisodeStatistics": True}) for mode in ("NextStep", "SameStep", "Disabled")],
        ("Disabled", {"vector_wrappers": ["RecordEpisodeStatistics"]}),
    ],
)
def test_the_scores_of_a_ready_made_env_are_those_of_whole_episodes(mode, stack):
    envs = make_vec({}, env=gymnasium.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode}), **stack)
    envs.reset(seed=0)
    totals, ends = np.zeros(3), 0
    for actions in actions_for(envs, 80):
        _, rewards, terminated, truncated, info = envs.step(actions)
        totals += rewards
        if (ended := terminated | truncated).any():
            assert np.array_equal(info["_episode"], ended)
            assert (
                info["episode"]["r"][ended].tolist() == info["episode"]["l"][ended].tolist() == totals[ended].tolist()
            )
            totals[ended], ends = 0, ends + 1
            if mode == "Disabled":
                envs.reset(options={"reset_mask": ended})
    assert ends > 5


def test_a_ready_made_envs_own_scores_are_not_replaced():
    envs = make_vec("mujoco_sb3", env=make_vec("CartPole-v1", EpisodeStatistics=True, max_episode_frames=1))
    envs.reset(seed=0)
    with pytest.raises(ConfigError, match="EpisodeStatistics=None"):
        envs.step(np.zeros(1, int))


def test_a_snapshot_of_a_normaliser_with_other_settings_is_refused():
    envs, other = (make_vec("mujoco_sb3", env_id="CartPole-v1", VecNormalize={"norm_reward": x}) for x in (False, True))
    envs.reset(seed=0)
    with pytest.raises(gymreel.SnapshotError, match="norm_reward=False"):
        gymreel.restore(other, gymreel.snapshot(envs))
