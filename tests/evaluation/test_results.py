import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gymreel import ConfigError, evaluate, evaluate_open_loop
from gymreel.evaluation import EpisodeResult, Result, WithinTolerance, human_normalized, load_result
from helpers.labelled_recordings import oracle, write_labelled
from helpers.recordings import write_aloha
from helpers.scored_envs import Countdown, Interrupted, noop

FIXTURES = Path(__file__).parent / "fixtures"


def result_of(scores, game=None):
    episodes = (EpisodeResult(index, index, score, 1, False, None, 0, {}) for index, score in enumerate(scores))
    return Result(tuple(episodes), game)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=40))
def test_iqm_is_scipys_trimmed_mean(scores):
    expected = pytest.importorskip("scipy.stats").trim_mean(scores, 0.25)
    assert result_of(scores).iqm == pytest.approx(expected, abs=1e-6)


def test_the_interval_agrees_with_scipys_bootstrap():
    stats = pytest.importorskip("scipy.stats")
    scores = np.random.default_rng(1).exponential(100, 200)
    expected = stats.bootstrap(
        [scores], lambda values, axis: stats.trim_mean(values, 0.25, axis), method="percentile", random_state=0
    ).confidence_interval
    assert result_of(scores).iqm_interval == pytest.approx(expected, abs=1)


def test_one_episode_has_no_interval():
    assert "no interval" in str(result_of([3.0]))
    assert result_of([3.0]).to_dict()["summary"]["iqm_interval"] == [None, None]


def test_pairing_finds_a_small_gain_under_a_wide_spread():
    rng = np.random.default_rng(0)
    luck, gain = rng.normal(0, 100, 50), rng.normal(1, 0.1, 50)
    difference = result_of(luck + gain).compare(result_of(luck[:40]))
    assert (difference.pairs, difference.higher) == (40, 40)
    assert difference.mean == pytest.approx(gain[:40].mean())
    assert np.diff(difference.interval)[0] == pytest.approx(2 * 1.96 * gain[:40].std() / 40**0.5, rel=0.1)


def test_results_with_nothing_in_common_do_not_compare():
    with pytest.raises(ConfigError, match="same seed"):
        evaluate(noop, Countdown, 3).compare(evaluate(noop, Countdown, 3, seed=1))
    with pytest.raises(ConfigError, match="different games"):
        result_of([1], "pong").compare(result_of([1], "breakout"))


def test_human_normalized_scores():
    for name in ("ms_pacman", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4"):
        assert (human_normalized(name, 307.3), human_normalized(name, 6951.6)) == (0, 1)
    assert "dqn_zoo" in str(result_of([14.6], "pong"))
    assert result_of([1], "tetris").human_normalized is None
    with pytest.raises(ConfigError, match="did you mean 'pong'"):
        human_normalized("pongg", 0)


def test_a_result_saves_as_json_and_csv(tmp_path):
    result = evaluate(noop, lambda: Countdown(final_info=lambda length: {"success": length > 2, "odd": np.inf}), 8)
    result.save(tmp_path / "result.JSON")
    result.save(tmp_path / "result.csv")
    document = json.loads((tmp_path / "result.JSON").read_text(), parse_constant=pytest.fail)
    assert load_result(tmp_path / "result.JSON").to_dict() == document == result.to_dict()
    rows = list(csv.DictReader((tmp_path / "result.csv").read_text().splitlines()))
    assert [(int(row["seed"]), float(row["score"])) for row in rows] == [(e.seed, e.score) for e in result.episodes]
    assert (rows[0]["version"], rows[0]["info/success"]) == ("1", "0.0")
    with pytest.raises(ConfigError, match=r"\.json or \.csv"):
        result.save(tmp_path / "result.pkl")


def test_a_report_saves_and_compares(tmp_path):
    ds = write_labelled(tmp_path, (2, 3, 2))
    near, far = (
        evaluate_open_loop(lambda batch, by=by: oracle(ds, batch, 4) + by, ds, metrics=[WithinTolerance(1)])
        for by in (0.25, 1)
    )
    near.save(tmp_path / "near.json")
    loaded = load_result(tmp_path / "near.json")
    assert (loaded.to_dict(), str(loaded)) == (near.to_dict(), str(near))
    assert np.isnan(loaded.per_horizon[3])
    assert loaded.compare(far).interval == pytest.approx((-0.75, -0.75))
    assert near.compare(near.baselines["hold"]).lower == 3


def test_an_episodes_name_stays_text_in_csv(tmp_path):
    write_aloha(tmp_path / "=1+1, é.hdf5", np.ones((2, 14)), np.zeros((2, 14)))
    evaluate_open_loop(lambda batch: batch["state"], tmp_path).save(tmp_path / "report.csv")
    (row,) = csv.DictReader((tmp_path / "report.csv").read_text("utf-8").splitlines())
    assert (row["episode"], row["mae"], row["previous_mae"]) == ("'=1+1, é.hdf5", "1.0", "0.5")


def test_files_of_version_1_open(tmp_path):
    result, report = (load_result(FIXTURES / f"{name}-v1.json") for name in ("closed-loop", "open-loop"))
    assert (result.returns.tolist(), result.success_rate) == ([2, 2, 20], 1 / 3)
    assert result.any_success_rate is None
    assert (report.mae, report.baselines["hold"], report.baselines["mean"].mae) == (2, None, 0)
    (tmp_path / "run.jsonl").write_bytes((FIXTURES / "journal-v1.jsonl").read_bytes())
    assert evaluate(Interrupted(noop, 2), Countdown, 3, output=tmp_path / "run.jsonl").returns.tolist() == [2, 2, 20]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("index,seed\n", "not valid JSON"),
        ("[]", "no JSON object"),
        ("{}", "not a result"),
        ('{"format": "gymreel.closed_loop", "version": 1}', "'episodes' is missing"),
        ('{"format": "gymreel.closed_loop", "version": 2}', "upgrade"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "file.json").write_text(text)
    with pytest.raises(ConfigError, match=rf"file\.json.*{message}"):
        load_result(tmp_path / "file.json")
