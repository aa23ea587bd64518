import logging
import pickle

import gymnasium
import numpy as np
import pytest

from gymreel import ConfigError, Evaluator, evaluate, fit_tokenizer
from gymreel.evaluation import WithinTolerance
from helpers.labelled_recordings import oracle, write_labelled
from helpers.scored_envs import Countdown


def always(action):
    return lambda batch: np.full(len(batch), action)


def test_it_runs_first_and_then_at_intervals_on_the_same_seeds():
    evaluator = Evaluator(Countdown, every=10, episodes=4, seed=3)
    results = {iteration: evaluator(always(0), iteration) for iteration in range(3, 40, 4)}
    done = {iteration: result for iteration, result in results.items() if result}
    assert list(done) == [3, 15, 27, 39]
    assert len({tuple(result.seeds) for result in done.values()}) == 1


def test_it_keeps_the_best_and_logs(caplog):
    caplog.set_level(logging.INFO, "gymreel")
    evaluator = Evaluator(Countdown, every=2, episodes=8)
    improved = []
    for iteration, action in enumerate([0, 2, 2, 0, 1, 0, 2]):
        evaluator(always(action), iteration)
        improved.append(evaluator.improved)
    assert improved == [True, False, True, False, False, False, False]
    assert (evaluator.best.mean, evaluator.best_value, evaluator.best_iteration) == (33, 33, 2)
    assert "iteration 4: mean 22 (best 33 at 2)" in caplog.messages


def test_it_stops_at_the_value_but_never_at_iteration_0():
    evaluator = Evaluator(Countdown, every=1, stop_value=22, episodes=8)
    stops = []
    for iteration, action in enumerate([2, 0, 1]):
        evaluator(always(action), iteration)
        stops.append(evaluator.should_stop)
    assert stops == [False, False, True]


@pytest.mark.parametrize(("metric", "stop_value"), [(None, 0.15), (WithinTolerance(0.15), 1)])
def test_open_loop_goes_by_its_metrics_direction(tmp_path, metric, stop_value):
    ds = write_labelled(tmp_path, (4, 6))
    evaluator = Evaluator(ds, every=1, stop_value=stop_value, metric=metric)
    stops = []
    for iteration, offset in enumerate([0.5, 0.9, 0.1, 0.3]):
        evaluator(lambda batch, offset=offset: oracle(ds, batch) + offset, iteration)
        stops.append(evaluator.should_stop)
    assert (evaluator.best_iteration, stops) == (2, [False, False, True, True])


def test_failing_on_the_hard_steps_is_no_improvement(tmp_path):
    ds = write_labelled(tmp_path, (4, 6))
    tokenizer = fit_tokenizer("uniform", ds)
    evaluator = Evaluator(ds, every=1, stop_value=0.01, tokenizer=tokenizer)
    for iteration, guess in enumerate([0, -1]):
        report = evaluator(
            lambda batch, guess=guess: np.where(
                batch["state"][:, 1:2], guess, tokenizer.encode(oracle(ds, batch)[:, 0])
            ),
            iteration,
        )
    assert 0.01 < evaluator.best_value < report.mae
    assert (evaluator.best_iteration, evaluator.should_stop) == (0, False)


def test_each_iteration_keeps_its_videos(tmp_path):
    evaluator = Evaluator(lambda: Countdown(render_mode="rgb_array"), every=5, episodes=2, videos=tmp_path)
    for iteration in (0, 5):
        evaluator(always(0), iteration)
    assert sorted(path.parent.name for path in tmp_path.glob("*/best.mp4")) == ["iteration-0", "iteration-5"]


@pytest.mark.parametrize("options", [{"output": "run.jsonl"}, {"metric": "mae"}, {"every": 0}, {"stop_value": "9"}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Evaluator(Countdown, **options)


def test_a_figure_that_the_env_does_not_give_is_named():
    with pytest.raises(ConfigError, match="no success_rate"):
        Evaluator(Countdown, metric="success_rate", episodes=1)(always(0), 0)


class Counted(Countdown):
    def __init__(self, opened):
        super().__init__()
        self.opened = opened
        opened.append(self)

    def close(self):
        self.opened.remove(self)


def test_envs_are_kept_between_calls_until_it_is_closed():
    opened = []
    with Evaluator(lambda: Counted(opened), every=1, episodes=5, num_envs=3, workers=0) as evaluator:
        first = evaluator(always(1), 0)
        kept = list(opened)
        assert evaluator(always(1), 1) == first == evaluate(always(1), Countdown, 5)
        assert len(kept) == 3
        assert opened == kept
        with pytest.raises(ZeroDivisionError):
            evaluator(lambda batch: 1 / 0, 2)
        assert evaluator(always(1), 3) == first
    assert opened == []


def test_an_open_evaluator_goes_into_a_checkpoint():
    with Evaluator("CartPole-v1", every=1, episodes=2, workers=2) as evaluator:
        result = evaluator(always(0), 0)
        with pickle.loads(pickle.dumps(evaluator)) as restored:
            assert restored.best == restored(always(0), 1) == result


def test_each_call_has_the_newest_statistics():
    mean, seen = [0.0], []

    def build():
        env = gymnasium.wrappers.NormalizeObservation(Countdown(lambda seed: 1))
        env.obs_rms.mean[:], env.obs_rms.count = mean[0], 100
        return env

    evaluator = Evaluator(build, every=1, episodes=1)
    for iteration, mean[0] in enumerate([2.0, 5.0]):
        evaluator(lambda batch: seen.append(batch[0, 0]) or [0], iteration)
    assert seen == pytest.approx([-2, -5])


def test_without_keep_envs_each_call_builds_its_own():
    opened = []
    evaluator = Evaluator(lambda: Counted(opened), every=1, keep_envs=False, seeds=iter([1, 2]), workers=0)
    assert evaluator(always(1), np.int64(0)) == evaluator(always(1), 1.0)
    assert opened == []
