"""Training wrappers, anyone's, change neither the episodes nor their scores."""

import zlib

import gymnasium
import numpy as np
import pytest

import gymreel
from gymreel import evaluate
from gymreel.wrappers import ClipReward, EpisodicLife, FrameStack, TimeLimit
from helpers.scored_envs import Countdown, ThreeLives, noop


def ours(env):
    return FrameStack(ClipReward(EpisodicLife(env)))


def sb3s(env):
    wrappers = pytest.importorskip("stable_baselines3.common.atari_wrappers")
    monitor = pytest.importorskip("stable_baselines3.common.monitor")
    return monitor.Monitor(wrappers.ClipRewardEnv(wrappers.EpisodicLifeEnv(env)))


def gymnasiums(env):
    wrappers = gymnasium.wrappers
    return wrappers.Autoreset(wrappers.NormalizeReward(wrappers.ClipReward(env, -1, 1)))


@pytest.mark.parametrize("wrap", [ours, sb3s, gymnasiums])
def test_three_lives_are_one_game_worth_80(wrap):
    result = evaluate(noop, lambda: wrap(ThreeLives()), episodes=3, num_envs=2, workers=0)
    assert result.returns.tolist() == [80] * 3
    assert (result.truncated, result.info) == (0, {"lives": 0})


@pytest.mark.parametrize("wrap", [ours, sb3s])
@pytest.mark.parametrize(("cap", "score"), [(6, 10), (7, 10), (14, 30)])
def test_a_cap_beneath_the_lives_truncates_the_game(wrap, cap, score):
    result = evaluate(noop, lambda: wrap(TimeLimit(ThreeLives(), cap)), episodes=3, num_envs=1)
    assert (result.returns.tolist(), result.truncated) == ([score] * 3, 3)


@pytest.mark.parametrize("wrap", [ours, sb3s])
def test_an_episode_cut_off_from_above_does_not_run_into_the_next(wrap):
    result = evaluate(noop, lambda: wrap(ThreeLives()), episodes=3, num_envs=1, max_steps=8)
    assert (result.returns.tolist(), result.truncated) == ([10] * 3, 3)


def test_a_wrappers_own_end_is_respected():
    class StopsAtFive(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, *_ = self.env.step(action)
            return observation, reward, observation[0] == 5, False, {"success": True}

    result = evaluate(noop, lambda: StopsAtFive(Countdown(lambda seed: 9)), episodes=3, num_envs=1)
    assert (result.returns.tolist(), result.truncated, result.success_rate) == ([5] * 3, 0, 1)


def test_running_statistics_do_not_tie_episodes_together():
    def play(num_envs):
        return evaluate(
            lambda batch: (batch[:, 2] > 0.01).astype(int),
            lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")),
            episodes=6,
            num_envs=num_envs,
        )

    assert play(1) == play(6)


class TestAtari:
    @pytest.fixture(autouse=True)
    def _ale(self):
        gymnasium.register_envs(pytest.importorskip("ale_py"))

    def test_noop_policy_is_served_the_ball_until_game_over(self):
        result = evaluate(noop, "atari_dqn", 2, env_id="ALE/Breakout-v5", max_steps=2000)
        assert (result.truncated, result.info["lives"]) == (0, 0)
        assert result.human_normalized == pytest.approx((result.mean - 1.7) / (30.5 - 1.7))

    def test_a_400_frame_cap_truncates(self):
        result = evaluate(noop, "atari_dqn", 2, env_id="ALE/Breakout-v5", max_num_frames_per_episode=400)
        assert (result.truncated, result.info["episode_frame_number"]) == (2, 400)
        assert result.info["lives"] < 4

    @pytest.mark.parametrize("library", ["gymreel", "sb3", "gymnasium"])
    def test_training_stacks_give_the_emulators_score(self, library):
        scores = []

        def tally(reward):
            scores.append(reward)
            return reward

        def build():
            env = gymnasium.make("ALE/SpaceInvaders-v5", frameskip=1, repeat_action_probability=0.0)
            env = gymnasium.wrappers.TransformReward(env, tally)
            if library == "gymreel":
                return gymreel.make("atari_dqn", env=env, mode="train")
            if library == "sb3":
                return pytest.importorskip("stable_baselines3.common.atari_wrappers").AtariWrapper(env)
            return gymnasium.wrappers.AtariPreprocessing(env, terminal_on_life_loss=True)

        result = evaluate(lambda batch: np.ones(len(batch), int), build, episodes=1)
        assert result.mean == sum(scores) > 100
        assert result.info["lives"] == 0

    @pytest.mark.parametrize(("game", "stickiness"), [("Breakout", 0.0), ("Breakout", 0.25), ("MsPacman", 0.0)])
    def test_each_game_is_the_one_that_a_plain_loop_plays(self, game, stickiness):
        options = {"env_id": f"ALE/{game}-v5", "repeat_action_probability": stickiness}
        seen = []

        def policy(batch):
            seen.append(zlib.crc32(batch[0]))
            return [seen[-1] % 4]

        result = evaluate(policy, "atari_dqn", 2, num_envs=1, max_steps=120, **options)
        evaluated, seen = seen, []
        env = gymreel.make("atari_dqn", mode="eval", **options)
        for episode in result.episodes:
            observation, _ = env.reset(seed=episode.seed)
            for _ in range(episode.length):
                observation = env.step(policy([observation])[0])[0]
        assert seen == evaluated

    def test_results_do_not_depend_on_envs_or_workers(self):
        def policy(batch):
            return batch.reshape(len(batch), -1).sum(axis=1) % 4

        first, second = (
            evaluate(policy, "atari_dqn", 3, num_envs, workers=workers, env_id="ALE/Breakout-v5", max_steps=300)
            for num_envs, workers in ((1, 0), (3, 2))
        )
        assert first == second
