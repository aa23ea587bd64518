"""Policies with state, with a wish for infos, and from Stable-Baselines3."""

import gymnasium
import numpy as np
import pytest

from gymreel import ConfigError, evaluate, evaluate_open_loop
from gymreel.evaluation import LazyPolicy, SB3Policy, per_observation
from helpers.labelled_recordings import oracle, write_labelled
from helpers.scored_envs import Countdown, noop

LENGTHS = (3, 12, 1, 7, 5)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("recording"), LENGTHS)


@pytest.mark.parametrize("rows", [1, 3, 8])
@pytest.mark.parametrize("form", ["object", "method", "class", "builder", "class without reset", "lazy"])
def test_a_chunk_broker_is_right_in_any_batch(ds, rows, form):
    asked = []

    class Forgetful:
        def __init__(self):
            self.waiting = []

        def __call__(self, observation):
            asked.append(1)
            self.waiting = self.waiting or list(oracle(ds, {"state": observation["state"][None]}, 4)[0])
            return self.waiting.pop(0)

    class Broker(Forgetful):
        def reset(self):
            self.waiting = []

    forms = {"object": Broker(), "method": Broker().__call__, "class": Broker, "builder": lambda: Broker()}
    policy = (
        LazyPolicy(lambda: per_observation(Broker())) if form == "lazy" else per_observation(forms.get(form, Forgetful))
    )
    assert evaluate_open_loop(policy, ds, batch_size=rows).mae == 0
    assert evaluate(policy, "gymreel/Replay-v0", num_envs=rows, dataset=ds).mean == 0
    assert len(asked) == 2 * sum(LENGTHS)


@pytest.mark.parametrize(("stateless", "first_steps"), [(False, [0, 1, 2]), (True, [0, 0, 0])])
def test_only_a_stateless_function_serves_episodes_side_by_side(stateless, first_steps):
    steps = []
    policy = per_observation(lambda observation: steps.append(observation[0]) or 0, stateless)
    evaluate(policy, lambda: Countdown(lambda seed: 5), 3)
    assert (steps[:3], len(steps)) == (first_steps, 15)


class Masked(Countdown):
    """Two of three actions are allowed at each step, and the info says which."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self._info()

    def step(self, action):
        assert self._info()["action_mask"][action]
        return *super().step(action)[:4], self._info()

    def _info(self):
        return {"action_mask": np.arange(3) != (self.steps + self.length) % 3, "record": "the env's own"}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_policy_can_ask_for_the_info(workers):
    def batched(observations, info):
        return info["action_mask"].argmax(axis=1)

    one_by_one = per_observation(lambda observation, info: info["action_mask"].argmax())
    result = evaluate(batched, Masked, 7, num_envs=3, workers=workers)
    assert result == evaluate(one_by_one, Masked, 7)
    assert result.returns.tolist() == [n + sum((t + n) % 3 == 0 for t in range(n)) for n in result.lengths]
    assert evaluate(batched, Masked, 7, epsilon=1).mean > result.mean  # and random actions keep to the mask


def test_the_info_holds_no_label(ds):
    seen = set()

    def policy(observations, info):
        seen.update(info)
        return observations["state"]

    evaluate(policy, "gymreel/Replay-v0", dataset=ds)
    evaluate_open_loop(policy, ds)
    assert seen <= {"instruction", "_instruction"}


def test_epsilon_greedy_is_seeded_by_the_episode():
    def play(epsilon, num_envs=4, **options):
        return evaluate(noop, lambda: Countdown(lambda seed: 500), num_envs=num_envs, epsilon=epsilon, **options)

    result = play(0.2, episodes=6)
    assert result == play(0.2, 1, episodes=6) == play(0.2, 6, episodes=6, workers=2)
    assert len(set(result.returns)) > 3
    assert result.mean == pytest.approx(500 * 1.2, abs=20)  # a random action earns 1 more on average
    assert play(0.2, seeds=result.seeds[::-1]).returns.tolist() == result.returns.tolist()[::-1]


def test_an_sb3_models_vec_normalize_is_applied(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    def venv():
        return DummyVecEnv([lambda: gymnasium.make("Pendulum-v1", max_episode_steps=20)])

    model = sb3.PPO("MlpPolicy", VecNormalize(venv()), n_steps=64, n_epochs=1, seed=0, device="cpu").learn(64)
    model.get_env().save(tmp_path / "statistics.pkl")
    model.save(tmp_path / "model.zip")
    trained = VecNormalize.load(tmp_path / "statistics.pkl", venv())
    trained.training = trained.norm_reward = False
    trained.seed(5)
    observation, expected = trained.reset(), 0.0
    for _ in range(20):
        observation, reward, *_ = trained.step(model.predict(observation, deterministic=True)[0])
        expected += reward[0]

    def score(policy):
        return evaluate(policy, "Pendulum-v1", seeds=[5], max_steps=20).mean

    loaded = sb3.PPO.load(tmp_path / "model.zip")
    assert score(model) == score(SB3Policy(loaded, normalizer=trained)) == pytest.approx(expected, rel=1e-6)
    assert score(SB3Policy(loaded, normalizer=False)) != pytest.approx(expected, rel=1e-5)
    with pytest.raises(ConfigError, match="VecNormalize"):
        score(loaded)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.zeros((2, 5, 14)), r"returned shape \(2, 5, 14\) of float64; expected shape \(2, 14\).*give io="),
        ({"actions": np.zeros((2, 14))}, "a dict of actions; expected one array"),
        ((np.zeros((2, 14)), None), r"a tuple of 2 \(shape \(2, 14\) of float64, None\); expected one batch"),
        ("left", "returned 'left'; expected a batch of numbers"),
    ],
)
def test_a_wrong_output_is_shown_beside_the_right_one(ds, output, message):
    with pytest.raises(ValueError, match=message):
        evaluate(lambda batch: output, "gymreel/Replay-v0", 2, dataset=ds)
