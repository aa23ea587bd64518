"""Training wrappers, anyone's, change neither the episodes nor their scores."""

import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec, WrapperSpec

import gymreel
from gymreel import evaluate
from gymreel.wrappers import ClipReward, EpisodicLife, FrameStack, TimeLimit
from helpers.scored_envs import Countdown, ThreeLives, balance, noop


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


def normalized_cartpole(steps):
    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
    for seed in range(steps):
        env.reset(seed=seed)
    return env


def test_running_statistics_do_not_tie_episodes_together():
    first, second = (evaluate(balance, lambda: normalized_cartpole(50), 6, num_envs) for num_envs in (1, 6))
    assert first == second


@pytest.mark.parametrize(
    "config",
    [
        lambda: normalized_cartpole(0),
        {"env_id": "CartPole-v1", "wrappers": ["gymnasium.wrappers:NormalizeObservation"]},
    ],
)
@pytest.mark.filterwarnings("ignore:NormalizeObservation")
def test_statistics_that_have_seen_nothing_are_refused(config):
    with pytest.raises(gymreel.ConfigError, match="normalizers"):
        evaluate(balance, config, 2)


class LosesAtTheEnd(gymnasium.Wrapper):
    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, -1.0 * terminated, terminated, truncated, info


@pytest.mark.parametrize(
    "registration",
    [
        {"entry_point": lambda: LosesAtTheEnd(Countdown())},
        {"entry_point": lambda: LosesAtTheEnd(Countdown()), "order_enforce": False, "disable_env_checker": True},
        {"entry_point": lambda: LosesAtTheEnd(gymnasium.make("CartPole-v1")), "max_episode_steps": 99},
        {"entry_point": Countdown, "additional_wrappers": (WrapperSpec("L", f"{__name__}:LosesAtTheEnd", {}),)},
    ],
)
def test_the_task_is_the_env_as_it_was_registered(registration, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Loses-v0", EnvSpec("Loses-v0", **registration))

    def shaped():
        return gymnasium.wrappers.TransformReward(gymnasium.make("Loses-v0"), lambda reward: 100)

    for config in ("Loses-v0", shaped):
        assert evaluate(noop, config, 4, workers=0).returns.tolist() == [-1] * 4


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
        assert result.human_normalized is None

    def test_an_env_function_has_a_human_normalized_score(self):
        def build():
            return gymnasium.make("gymreel/AtariDQN-v0", env_id="ALE/Breakout-v5")

        result = evaluate(noop, build, 1)
        assert result.human_normalized == pytest.approx((result.mean - 1.7) / (30.5 - 1.7))
        assert evaluate(noop, build, 1, max_steps=10).human_normalized is None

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


class CarriesOn(gymnasium.Wrapper):
    """Starts the env again whenever it ends, and ends after 100 steps itself."""

    def __init__(self, env, terminates):
        super().__init__(env)
        self.terminates = terminates

    def reset(self, **arguments):
        self.steps = 0
        return self.env.reset(**arguments)

    def step(self, action):
        observation, _, over, _, info = self.env.step(action)
        self.steps += 1
        is_last = self.steps == 100
        observation = self.env.reset()[0] if over else observation
        return observation, 0.0, is_last and self.terminates, is_last and not self.terminates, info


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("length", [1, 7])
def test_a_wrapper_may_carry_an_episode_past_a_termination(length, terminates):
    result = evaluate(noop, lambda: CarriesOn(Countdown(lambda seed: length), terminates), 3, num_envs=2, workers=0)
    assert result.returns.tolist() == result.lengths.tolist() == [100] * 3
    assert result.truncated == (0 if terminates else 3)


def test_the_users_stack_is_as_it_was_built(tmp_path):
    class ReadsItsEnv(gymnasium.Wrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, -self.env.steps, *rest

    bare = Countdown(lambda seed: 8, render_mode="rgb_array")
    normalized = gymnasium.wrappers.NormalizeObservation(ReadsItsEnv(bare))
    normalized.reset(seed=0)
    env = gymreel.wrappers.ActionChunks(normalized, 2)
    before = set(vars(bare)), set(vars(normalized))
    files = {"record": tmp_path / "record", "videos": tmp_path / "videos"}
    assert evaluate(lambda batch: [[0, 0]], lambda: env, 1, workers=0, **files).mean == 8
    assert env.env is normalized
    assert (set(vars(bare)), set(vars(normalized)), normalized.update_running_mean) == (*before, True)
