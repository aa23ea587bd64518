import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import gymreel
from gymreel import ConfigError, evaluate
from gymreel.evaluation import LazyPolicy, SB3Policy, per_observation
from helpers.scored_envs import Countdown, balance, noop


@pytest.mark.parametrize(("num_envs", "workers"), [(1, 0), (3, 0), (16, 0), (3, 2), (16, None)])
def test_short_episodes_are_not_favoured(num_envs, workers):
    result = evaluate(noop, Countdown, episodes=8, num_envs=num_envs, workers=workers)
    assert result.seeds == [int(np.random.SeedSequence([0, index]).generate_state(1)[0]) for index in range(8)]
    assert result.returns.tolist() == result.lengths.tolist() == [20 if seed % 2 else 2 for seed in result.seeds]
    assert (result.mean, result.std, result.min, result.max, result.truncated) == (11, 9, 2, 20, 0)


@settings(max_examples=15)
@given(st.integers(1, 9), st.integers(1, 12), st.integers(0, 2**40))
def test_each_episode_is_the_one_that_a_plain_loop_plays(episodes, num_envs, seed):
    result = evaluate(balance, "CartPole-v1", episodes, num_envs, seed, workers=0)
    env = gymnasium.make("CartPole-v1")
    assert len(result.episodes) == episodes
    for episode in result.episodes:
        (observation, _), score, over = env.reset(seed=episode.seed), 0, False
        while not over:
            observation, reward, over, _, _ = env.step(int(observation[2] > 0))
            score += reward
        assert episode.score == score


def test_no_env_idles_while_episodes_remain():
    batches = []

    def watching(batch):
        batches.append(batch)
        return noop(batch)

    evaluate(watching, lambda: Countdown(lambda seed: 1 + seed % 30), episodes=20, num_envs=3)
    steps, lengths = np.moveaxis(batches, 2, 0)
    last_start = np.flatnonzero((steps == 0).any(axis=1))[-1]
    assert (steps == 0).sum() == 20
    assert (steps < lengths)[: last_start + 1].all()


def test_a_stateful_policy_is_told_which_rows_start():
    class Counting:
        steps = np.zeros(3)

        def reset(self, mask):
            self.steps[mask] = 0

        def __call__(self, batch):
            in_step = self.steps == batch[:, 0]
            self.steps += 1
            return in_step.astype(int)

    result = evaluate(Counting(), Countdown, episodes=9, num_envs=3)
    assert result.returns.tolist() == (2 * result.lengths).tolist()


def test_truncation_is_counted_but_not_at_a_real_end():
    result = evaluate(noop, Countdown, episodes=8, max_steps=2)
    assert result.lengths.tolist() == [2] * 8
    assert [episode.truncated for episode in result.episodes] == [seed % 2 == 1 for seed in result.seeds]
    assert result.episodes == evaluate(noop, lambda: gymnasium.wrappers.TimeLimit(Countdown(), 2), 8).episodes


def test_success_and_numbers_come_from_the_last_info():
    def final_info(length):
        extra = {"is_success": np.True_} if length == 20 else {}
        return {"length": np.float32(length), "parts": {"arm": np.array([0.5])}, "name": "x", "path": [1], **extra}

    result = evaluate(noop, lambda: gymnasium.wrappers.RecordEpisodeStatistics(Countdown(final_info=final_info)), 8)
    assert result.success_rate == 0.5
    assert result.info == {"length": 11, "parts/arm": 0.5, "is_success": 1}
    assert evaluate(noop, Countdown, 2).success_rate is None


class Nested(gymnasium.Env):
    observation_space = spaces.Dict(pair=spaces.Tuple([spaces.Discrete(5), spaces.Box(0, 1)]), text=spaces.Text(5))
    action_space = spaces.Dict(move=spaces.Box(0, 9, (2,)), pair=spaces.Tuple([spaces.Discrete(5)] * 2))

    def reset(self, *, seed=None, options=None):
        self.observation = {"pair": (seed % 5, np.ones(1, np.float32)), "text": "abc"}
        return self.observation, {}

    def step(self, action):
        assert action in self.action_space
        return self.observation, action["move"][1] + action["pair"][0], True, False, {}


def test_a_function_of_one_observation_with_nested_spaces():
    def act(observation):
        return {"move": [0, len(observation["text"])], "pair": (observation["pair"][0], 0)}

    result = evaluate(per_observation(act), Nested, episodes=5, num_envs=3, workers=0)
    assert result.returns.tolist() == [3 + seed % 5 for seed in result.seeds]


def test_a_lazy_policy_is_built_once():
    built = []
    policy = LazyPolicy(lambda: built.append(1) or noop)
    assert not built
    assert evaluate(policy, Countdown, 8, num_envs=2).mean == 11
    assert built == [1]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_tensors_are_accepted(dtype):
    torch = pytest.importorskip("torch")

    def ones(batch):
        return torch.ones(len(batch), 1, dtype=getattr(torch, dtype), requires_grad=True)

    assert evaluate(ones, Countdown, 8).mean == 22


def test_an_sb3_model_is_a_policy():
    model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
    one_by_one = per_observation(lambda observation: model.predict(observation, deterministic=True)[0])
    expected = evaluate(one_by_one, "CartPole-v1", 4)
    assert evaluate(model, "CartPole-v1", 4) == evaluate(SB3Policy(model), "CartPole-v1", 4, num_envs=3) == expected


def test_invalid_tokens_are_failed_steps_that_earn_nothing():
    class Paid(Countdown):
        action_space = spaces.Box(-1, 1, (2,))

        def step(self, action):
            return super().step(0)

    tokenizer = gymreel.OpenVLATokenizer(Paid.action_space)

    def policy(batch):
        return [{1: [31999, 5], 2: [31999], 3: [31999, 31800.5]}.get(step, [31999, 31744]) for step in batch[:, 0]]

    result = evaluate(policy, lambda: gymreel.wrappers.TokenizedActions(Paid(lambda seed: 10), tokenizer), 3)
    assert (result.mean, result.failure_rate) == (7, 0.3)
    assert "30.00%" in str(result)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda batch: 0, "per_observation"),
        (lambda batch: None, "returned None; expected a batch of numbers"),
        (lambda batch: (noop(batch), None), "nothing else"),
        (lambda batch: np.zeros((len(batch), 3)), r"returned shape \(4, 3\)"),
        (lambda batch: np.full(len(batch), 0.5), "fractions"),
        (lambda batch: np.full(len(batch), np.nan), "NaN"),
        ("model.zip", "policy must be a function"),
    ],
)
def test_bad_outputs_are_named(policy, message):
    with pytest.raises(ValueError, match=message):
        evaluate(policy, Countdown, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be"),
        ({"seed": -1}, "seed must be"),
        ({"seeds": [True, False]}, "each of seeds"),
        ({"seeds": "12"}, "seeds must hold"),
        ({"num_envs": 2.5}, "num_envs must be"),
        ({"epsilon": True}, "epsilon must be"),
        ({"videos": True}, "videos must be a path"),
        ({"keys": {"state": "x"}}, "keys= needs io="),
        ({"executor": "rey"}, "did you mean 'ray'"),
        ({"ray_options": {}}, "needs executor"),
        ({"n_envs": 3}, "n_envs"),
        ({"config": Countdown()}, "function that returns a new env"),
        ({"config": lambda: None}, "needs a Gymnasium env"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(noop, **{"config": Countdown, **arguments})


def test_numpy_values_are_the_numbers_that_they_hold():
    given = {
        "episodes": np.int64(3),
        "num_envs": 2.0,
        "seeds": np.arange(3),
        "max_steps": 1e1,
        "epsilon": np.float32(0),
    }
    result, plain = evaluate(noop, Countdown, **given), evaluate(noop, Countdown, seeds=[0, 1, 2], max_steps=10)
    assert (result, result.settings["seeds"]) == (plain, [0, 1, 2])


def test_a_gym_env_that_cannot_be_seeded_gives_an_unseeded_result(tmp_path):
    gym = pytest.importorskip("gym")

    class Old:
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self):
            return np.zeros(1, np.float32)

        def step(self, action):
            return np.zeros(1, np.float32), 1.0, True, {}

        def close(self):
            pass

    def build():
        return gymreel.wrappers.GymToGymnasium(Old())

    result = evaluate(noop, build, 3, workers=0, epsilon=0.5, record=tmp_path / "record")
    assert (result.mean, result.seeded, result.seeds, result.compare(result).pairs) == (1, False, [None] * 3, 3)
    assert "unseeded" in str(result)
    assert result.to_dict()["summary"]["seeded"] is False
    with pytest.raises(ConfigError, match="cannot be seeded"):
        evaluate(noop, build, seeds=[1, 2])
