"""Success at the end and at any step, seeds, and what `compare` pairs."""

import gymnasium
import numpy as np
import pytest

from gymreel import ConfigError, evaluate, open_dataset
from gymreel.evaluation import EpisodeResult, Result
from gymreel.wrappers import ActionChunks
from helpers.scored_envs import Countdown, Interrupted, balance, noop


class Passing(Countdown):
    """Lasts 8 steps. It succeeds only at the step whose number is the seed, and then only under action 0."""

    def reset(self, *, seed=None, options=None):
        self.at, self.length_of = seed, lambda seed: 8
        return super().reset(seed=seed)

    def step(self, action):
        return *super().step(action)[:4], {"is_success": self.steps == self.at and action == 0}


class Renamed(gymnasium.Wrapper):
    """Judges success for itself: at step 3 only."""

    def step(self, action):
        *step, _ = self.env.step(action)
        return *step, {"success": self.unwrapped.steps == 3}


class TheirChunks(gymnasium.Wrapper):
    def step(self, action):
        return [self.env.step(action) for _ in range(4)][-1]


def chunk_of_noops(batch):
    return np.zeros((len(batch), 4), int)


@pytest.mark.parametrize(
    ("build", "policy", "at_the_end", "at_any_step"),
    [
        (Passing, noop, 1 / 4, 3 / 4),
        (lambda: ActionChunks(Passing(), 4), chunk_of_noops, 1 / 4, 3 / 4),
        (lambda: TheirChunks(Passing()), noop, 1 / 4, 3 / 4),
        (lambda: ActionChunks(Renamed(Passing()), 4), chunk_of_noops, 0, 1),
    ],
)
def test_a_flag_that_does_not_stay_set(build, policy, at_the_end, at_any_step):
    result = evaluate(policy, build, seeds=[1, 6, 8, 99], num_envs=2)
    assert (result.seeds, result.success_rate, result.any_success_rate) == ([1, 6, 8, 99], at_the_end, at_any_step)
    assert f"success at any step  {at_any_step:.1%} (95% interval" in str(result)


@pytest.mark.parametrize(("successes", "count"), [(0, 10), (3, 10), (50, 50), (1, 1)])
def test_the_interval_is_wilsons(successes, count):
    expected = pytest.importorskip("scipy.stats").binomtest(successes, count).proportion_ci(method="wilson")
    result = Result(tuple(EpisodeResult(i, i, 0, 1, False, i < successes, 0, {}, i < successes) for i in range(count)))
    assert result.success_interval == result.any_success_interval == pytest.approx(tuple(expected))


def test_compare_pairs_successes_by_seed():
    still = evaluate(noop, Passing, seeds=[1, 8, 8, 99])
    moving = evaluate(lambda batch: (batch[:, 0] > 3).astype(int), Passing, seeds=[8, 99, 5, 1, 8])
    difference = still.compare(moving)
    assert (difference.mean, difference.pairs) == (-4, 4)
    assert (difference.success.mean, difference.any_success.higher, difference.any_success.equal) == (0.5, 2, 2)
    assert evaluate(noop, Countdown, 2).compare(evaluate(noop, Countdown, 2)).success is None


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"config": "Acrobot-v1"}, "the env is 'CartPole-v1' and 'Acrobot-v1'"),
        ({"config": Countdown}, "the env"),
        ({"sutton_barto_reward": True}, "sutton_barto_reward"),
        ({"max_steps": 5}, "max_steps"),
        ({"max_episode_steps": 5}, "TimeLimit"),
    ],
)
def test_different_tasks_do_not_compare(other, message):
    ours, theirs = evaluate(balance, "CartPole-v1", 2), evaluate(noop, **{"config": "CartPole-v1", **other}, episodes=2)
    with pytest.raises(ConfigError, match=message):
        ours.compare(theirs)
    assert ours.compare(theirs, allow_other_task=True).pairs == 2


def test_other_wrappers_and_limits_that_are_never_reached_are_the_same_task():
    def stacked():
        return gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1", render_mode="rgb_array"), 2)

    theirs = evaluate(lambda batch: balance(batch[:, -1]), stacked, 3, max_steps=400)
    assert evaluate(balance, "CartPole-v1", 3).compare(theirs).equal == 3


@pytest.mark.parametrize("workers", [0, 2])
def test_record_keeps_each_episode_with_its_success(tmp_path, workers):
    options = {"seeds": [1, 6, 8, 99], "max_steps": 6, "record": tmp_path / "kept", "output": tmp_path / "run.jsonl"}
    with pytest.raises(KeyboardInterrupt):
        evaluate(Interrupted(noop, 8), Passing, num_envs=2, workers=workers, **options)
    evaluate(noop, Passing, num_envs=2, workers=workers, **options)
    kept = sorted(open_dataset(tmp_path / "kept"), key=lambda episode: episode.metadata["index"])
    assert [(len(episode), episode.metadata["seed"], episode.metadata["success"]) for episode in kept] == [
        (6, seed, seed == 6) for seed in options["seeds"]
    ]
    with pytest.raises(ConfigError, match="new or empty folder"):
        evaluate(noop, Passing, 1, record=tmp_path / "kept")
