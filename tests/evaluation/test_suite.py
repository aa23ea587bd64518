import gymnasium
import numpy as np
import pytest

from gymreel import ConfigError, evaluate
from gymreel.evaluation import ATARI_57, ATARI_100K, SuiteResult, evaluate_suite, human_normalized, load_result
from helpers.scored_envs import noop


def random_suite(runs, games=ATARI_100K):
    rng = np.random.default_rng(3)
    spans = {game: 1 / (human_normalized(game, 1) - human_normalized(game, 0)) for game in games}
    return SuiteResult({game: rng.exponential(span, runs) for game, span in spans.items()})


def test_the_game_lists_are_ales_games():
    gymnasium.register_envs(pytest.importorskip("ale_py"))
    assert (len(set(ATARI_57)), len(set(ATARI_100K))) == (57, 26)
    assert set(ATARI_100K) < set(ATARI_57)
    for game in ATARI_57:
        assert gymnasium.spec(f"ALE/{game.title().replace('_', '')}-v5").kwargs["game"] == game


def test_aggregates_by_hand():
    suite = SuiteResult({"ALE/Freeway-v5": [0, 59.2], "enduro": [860.5 * 3, 860.5 * 5], "venture": [1187.5 * 9, 0]})
    np.testing.assert_allclose(suite.normalized, [[0, 3, 9], [2, 5, 0]])
    assert (suite.median, suite.iqm, suite.mean) == pytest.approx((4, 2.5, 19 / 6))


def test_aggregates_and_intervals_are_rliables():
    library, metrics = pytest.importorskip("rliable.library"), pytest.importorskip("rliable.metrics")
    suite = random_suite(5)

    def aggregates(scores):
        return np.array(
            [metrics.aggregate_median(scores), metrics.aggregate_iqm(scores), metrics.aggregate_mean(scores)]
        )

    np.random.seed(0)
    points, intervals = library.get_interval_estimates({"ours": suite.normalized}, aggregates)
    np.testing.assert_allclose([suite.median, suite.iqm, suite.mean], points["ours"])
    np.testing.assert_allclose([suite.median_interval, suite.iqm_interval, suite.mean_interval], intervals["ours"].T)


def test_only_runs_are_resampled():
    assert SuiteResult({"pong": [3, 3], "alien": [9000, 9000]}).mean_interval == pytest.approx(
        [(human_normalized("pong", 3) + human_normalized("alien", 9000)) / 2] * 2
    )
    assert "no interval" in str(random_suite(1))


def test_a_suite_is_each_games_evaluation(tmp_path):
    pytest.importorskip("ale_py")
    asked = []

    def policy_for(game, run):
        asked.append((game, run))
        return lambda batch: noop(batch) + run

    suite = evaluate_suite(policy_for, "atari_dqn", ["breakout", "ALE/Qbert-v5"], 2, episodes=1, output=tmp_path)
    assert asked == [("breakout", 0), ("breakout", 1), ("qbert", 0), ("qbert", 1)]
    alone = evaluate(policy_for("qbert", 1), "atari_dqn", 1, seed=1, env_id="ALE/Qbert-v5")
    assert (suite.results["qbert"][1], suite.normalized[1, 1]) == (alone, alone.human_normalized)
    assert (tmp_path / "qbert-1.jsonl").exists()
    suite.save(tmp_path / "suite.json")
    assert load_result(tmp_path / "suite.json") == suite

    cut = evaluate_suite(policy_for, games=["pong"], episodes=1, max_steps=5)
    assert (cut.scores, cut.median, cut.iqm_interval) == ({"pong": [0]}, None, None)
    assert "cut off: pong" in str(cut)


@pytest.mark.parametrize(
    ("scores", "message"),
    [({"pong": [1, 2], "alien": [1]}, "same number"), ({"pong": [1], "Pong-v4": [1]}, "once"), ({"pog": [1]}, "pong")],
)
def test_scores_that_make_no_suite(scores, message):
    with pytest.raises(ConfigError, match=message):
        SuiteResult(scores)
