import threading
from functools import partial

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from gymreel import ConfigError, evaluate_open_loop, fit_tokenizer, open_dataset
from gymreel.evaluation import Metric, Moment, WithinTolerance, per_observation
from helpers.labelled_recordings import oracle, write_labelled
from helpers.recordings import (
    RLDS_FEATURES,
    number_in,
    numbered_frames,
    rlds_episode,
    rlds_tensor,
    write_aloha,
    write_rlds,
)

LENGTHS = (1, 5, 9, 300)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("recording"), LENGTHS)


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filmed")
    for number, length in enumerate((7, 3, 5)):
        frames = np.ones((length, 8, 12, 3), np.uint8) * np.arange(length, dtype=np.uint8)[:, None, None, None] * 30
        state = np.ones((length, 14)) * np.arange(length)[:, None]
        cameras = {"top": frames, "wrist": frames}
        write_aloha(folder / f"episode_{number}.hdf5", state, state, cameras, instruction=f"task of {length}")
    return open_dataset(folder)


def hold(batch):
    return batch["state"]


def errors_by_hand(ds, predict, horizon, stride):
    """Rows of (episode, steps ahead, error of each joint)."""
    return np.array(
        [
            [number, ahead, *(predict(episode, step, ahead) - episode.actions[step + ahead].astype(float))]
            for number, episode in enumerate(ds)
            for step in range(0, len(episode), stride)
            for ahead in range(min(horizon, len(episode) - step))
        ]
    )


@settings(max_examples=12)
@given(st.integers(1, 6), st.integers(1, 4), st.integers(1, 5))
def test_every_figure_is_what_a_plain_loop_finds(ds, horizon, stride, batch_size):
    def policy(batch):
        return batch["state"][:, None].astype(float) * np.arange(horizon)[:, None]

    report = evaluate_open_loop(policy, ds, stride=stride, batch_size=batch_size)
    mean = np.concatenate([episode.actions for episode in ds]).astype(float).mean(axis=0)
    predictors = {
        "policy": lambda episode, step, ahead: episode.observations["state"][step].astype(float) * ahead,
        "hold": lambda episode, step, _: episode.observations["state"][step],
        "previous": lambda episode, step, _: episode.actions[step - 1] if step else episode.observations["state"][0],
        "mean": lambda *_: mean,
    }
    assert list(report.per_joint) == ds.action_names
    for name, predict in predictors.items():
        found = {"policy": report, **report.baselines}[name]
        rows = errors_by_hand(ds, predict, horizon, stride)
        for errors, overall, prefix in ((np.abs(rows[:, 2:]), "mae", ""), (rows[:, 2:] ** 2, "mse", "mse_")):
            expected = {
                overall: errors.mean(),
                f"{prefix}per_joint": errors.mean(axis=0),
                f"{prefix}per_arm": [errors[:, :7].mean(), errors[:, 7:].mean()],
                f"{prefix}per_episode": [errors[rows[:, 0] == number].mean() for number in range(len(ds))],
                f"{prefix}per_horizon": [errors[rows[:, 1] == ahead].mean() for ahead in range(horizon)],
            }
            for figure, value in expected.items():
                np.testing.assert_allclose(getattr(found, figure), value, rtol=1e-9, err_msg=f"{name} {figure}")


class MedianError(Metric):
    def score(self, predicted, recorded, mask):
        return np.abs(predicted - recorded)[:, 0, 3]

    def reduce(self, scores):
        return np.median(scores)


def test_batch_size_changes_no_digit(ds):
    metrics = [MedianError(), WithinTolerance(2.5)]
    first, *others = (evaluate_open_loop(hold, ds, batch_size=size, metrics=metrics) for size in (1, 3, 64))
    assert all(other.to_dict() == first.to_dict() for other in others)
    errors = np.abs(np.concatenate([episode.observations["state"].astype(float) - episode.actions for episode in ds]))
    expected = {"MedianError": np.median(errors[:, 3]), "within 2.5": np.mean(errors.max(axis=1) <= 2.5)}
    assert first.metrics == first.baselines["hold"].metrics == expected


def test_holding_still_on_a_slow_ramp_shows_no_gain(tmp_path):
    ramp = np.linspace(0, 0.1, 101)[:, None] * np.ones(14)
    write_aloha(tmp_path / "episode_0.hdf5", ramp[1:], ramp[:-1])
    report = evaluate_open_loop(hold, tmp_path)
    assert report.mae == report.baselines["hold"].mae == pytest.approx(0.001)
    assert report.gain == 0
    assert "shows no gain" in str(report)
    assert "does not measure task success" in str(report)


def test_a_state_of_another_width_has_no_hold_baseline(tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5", np.full((5, 16), 2.0), np.zeros((5, 14)))
    report = evaluate_open_loop(lambda batch: np.zeros((len(batch["state"]), 16)), tmp_path)
    assert (report.mae, report.baselines["hold"], report.baselines["mean"].mae) == (2, None, 0)
    assert "hold is unavailable: the state has 14 values and the action 16" in str(report)


def test_the_worst_episode_and_moment_are_found(ds):
    def slips(batch):
        actions = oracle(ds, batch)
        actions[np.isclose(batch["state"][:, :2], (0.2, 0.07)).all(axis=1), 0, 5] += 14
        return actions

    report = evaluate_open_loop(slips, ds, traces=[2])
    assert report.worst_episodes[0] == ds[2].id
    assert report.worst_moments == [Moment(ds[2].id, 7, pytest.approx(1), ds.action_names[5])]
    assert report.per_joint[5] == report.per_joint[ds.action_names[5]] == pytest.approx(14 / sum(LENGTHS))
    assert list(report.traces) == [2]
    trace = report.traces[2]
    assert np.argwhere(trace.predicted[:, 0] != trace.recorded).tolist() == [[7, 5]]
    np.testing.assert_array_equal(trace.baselines["hold"], ds[2].observations["state"])


def test_padding_is_not_scored_and_horizon_cuts_the_output(ds):
    assert evaluate_open_loop(partial(oracle, ds, horizon=4, padding=np.nan), ds).mae == 0
    report = evaluate_open_loop(partial(oracle, ds, horizon=4), ds, horizon=2)
    assert report.per_horizon == [0, 0]


def test_a_policy_may_reuse_its_output_and_spoil_its_input(ds):
    buffer = np.zeros((len(ds), 14))

    def thrifty(batch):
        buffer[:] = batch["state"][:, 0]
        batch["state"][:] = 0
        return buffer

    assert evaluate_open_loop(thrifty, ds, history=2) == evaluate_open_loop(lambda b: b["state"][:, 0], ds, history=2)


@pytest.mark.parametrize(("history", "stride"), [(3, 1), (3, 2), (2, 4)])
def test_rows_follow_episodes_with_history_and_instruction_and_no_label(filmed, history, stride):
    class Watching:
        def __init__(self):
            self.episodes, self.rows = [], {}

        def reset(self, mask):
            for row in np.flatnonzero(mask):
                self.rows[row] = []
                self.episodes.append(self.rows[row])

        def __call__(self, batch):
            assert set(batch) == {"state", "top", "instruction"}
            assert batch["top"].shape == (2, history, 4, 6, 3)
            np.testing.assert_array_equal(np.rint(batch["top"].mean(axis=(2, 3, 4)) / 30), batch["state"][..., 0])
            for row, seen in self.rows.items():
                moment = batch["instruction"][row], batch["state"][row, :, 0].tolist()
                seen += [] if moment in seen[-1:] else [moment]  # a row with nothing left repeats itself
            return batch["state"][:, -1]

    policy = Watching()
    evaluate_open_loop(policy, filmed, None, stride, history, ["top"], (4, 6), batch_size=2)
    assert policy.episodes == [
        [(f"task of {n}", [max(0, t - back) for back in reversed(range(history))]) for t in range(0, n, stride)]
        for n in (7, 3, 5)
    ]


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize("compress", [False, True])
def test_frames_are_right_in_every_row_and_stay_right_while_a_view_is_kept(tmp_path, compress, kept):
    for number, length in enumerate((3, 100, 20, 7)):
        state = np.ones((length, 14)) * (40 * number + np.arange(length))[:, None]
        frames = numbered_frames(length, first=40 * number)
        write_aloha(tmp_path / f"episode_{number}.hdf5", state, cameras={"top": frames}, compress=compress)
    views = []

    def policy(batch):
        assert list(map(number_in, batch["top"])) == batch["state"][:, 0].tolist()
        views.extend([(batch["top"][1, :, :], batch["state"][1, 0])] * kept)
        return batch["state"]

    evaluate_open_loop(policy, tmp_path, batch_size=3)
    assert all(number_in(frame) == number for frame, number in views)


def test_frames_are_decoded_while_the_policy_runs(tmp_path, monkeypatch):
    write_aloha(tmp_path / "episode_0.hdf5", np.zeros((6, 14)), cameras={"top": numbered_frames(6)}, compress=True)
    ds, decoded, decode = open_dataset(tmp_path), threading.Semaphore(0), simplejpeg.decode_jpeg
    monkeypatch.setattr(
        simplejpeg, "decode_jpeg", lambda *args, **kwargs: (decode(*args, **kwargs), decoded.release())[0]
    )
    waits = iter([2, 1, 1, 1, 1, 0])

    def waits_for_the_next_frame(batch):
        assert all(decoded.acquire(timeout=20) for _ in range(next(waits)))
        return batch["state"]

    evaluate_open_loop(waits_for_the_next_frame, ds)


def test_a_function_of_one_observation(filmed):
    def act(observation):
        assert observation["instruction"].startswith("task of")
        return observation["state"]

    assert evaluate_open_loop(per_observation(act), filmed).mae == 0


class TestTokens:
    @pytest.mark.parametrize(("kind", "options"), [("uniform", {}), ("uniform", {"relative": True}), ("openvla", {})])
    def test_the_labels_own_tokens_cost_only_their_rounding(self, ds, tmp_path, kind, options):
        tokenizer = fit_tokenizer(kind, ds, **options)
        tokenizer.save(tmp_path / "tokens.json")

        def tokens(batch):
            return tokenizer.encode(oracle(ds, batch, 3), state=batch["state"][:, None])

        report = evaluate_open_loop(tokens, ds, tokenizer=tmp_path / "tokens.json")
        decoded = evaluate_open_loop(lambda batch: tokenizer.decode(tokens(batch), batch["state"][:, None]), ds)
        assert (report.token_accuracy, report.invalid_token_rate, report.failure_rate) == (1, 0, 0)
        assert report.per_horizon == decoded.per_horizon

    @pytest.mark.parametrize(
        ("kind", "bad"), [("openvla", 5), ("rt1", -1), ("rt1", 256), ("rt1", 3.5), ("rt1", np.nan)]
    )
    def test_a_token_outside_the_space_is_a_failed_step(self, ds, kind, bad):
        tokenizer = fit_tokenizer(kind, ds)

        def policy(batch):
            tokens = tokenizer.encode(oracle(ds, batch)[:, 0]).astype(type(bad))
            tokens[batch["state"][:, 1] == 0, 3] = bad
            return tokens

        report = evaluate_open_loop(policy, ds, tokenizer=tokenizer)
        assert report.failure_rate == 4 / sum(LENGTHS)
        assert report.invalid_token_rate == pytest.approx(1 - report.token_accuracy) == 4 / sum(LENGTHS) / 14
        assert report.mae == pytest.approx(2 * report.failure_rate, abs=0.01)  # the actions are sines
        assert report.worst_episodes[0] == ds[0].id

    @pytest.mark.parametrize("kind", ["uniform", "fast"])
    def test_a_chunk_without_its_last_token_fails(self, ds, kind):
        if kind == "fast":
            pytest.importorskip("tokenizers")
        tokenizer = fit_tokenizer(kind, ds, **({"horizon": 10} if kind == "fast" else {}))

        def policy(batch, drop):
            rows = [row.ravel() for row in tokenizer.encode(oracle(ds, batch, 10))]
            rows = [row[row != tokenizer.pad_token] for row in rows] if kind == "fast" else rows
            return [row[: len(row) - drop] for row in rows]

        whole, cut = (evaluate_open_loop(partial(policy, drop=n), ds, stride=10, tokenizer=tokenizer) for n in (0, 1))
        assert (whole.horizon, whole.failure_rate, whole.token_accuracy) == (10, 0, 1)
        assert cut.failure_rate == 1
        assert cut.mae >= 2 * 0.99
        assert "100.00% of predictions failed" in str(cut)

    def test_the_tokenizer_must_be_given_and_must_fit(self, ds):
        with pytest.raises(ConfigError, match="tokenizer="):
            evaluate_open_loop(lambda batch: hold(batch).astype(int), ds)
        with pytest.raises(ConfigError, match="another meaning"):
            evaluate_open_loop(hold, ds, tokenizer="uniform")
        with pytest.raises(ConfigError, match="shape"):
            evaluate_open_loop(hold, ds, tokenizer=fit_tokenizer("uniform", np.eye(3)))


def test_discrete_actions_have_an_accuracy(tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5", np.array([0, 1, 1, 2]), np.zeros((4, 3)))
    report = evaluate_open_loop(lambda batch: [1], tmp_path, metrics=[WithinTolerance(0)])
    assert (report.mae, report.metrics["within 0"], report.baselines["previous"].metrics["within 0"]) == (
        0.5,
        0.5,
        0.25,
    )


def test_dict_actions_are_scored_joint_by_joint(tmp_path):
    features = {**RLDS_FEATURES, "action/move": rlds_tensor("float32", 2), "action/grip": rlds_tensor("float32")}
    episode = rlds_episode(np.zeros((4, 14)), np.zeros((4, 14)), numbered_frames(4))
    episode |= {"action/move": np.full((4, 2), [1.0, 2.0]), "action/grip": np.full(4, 3.0)}
    del features["action"], episode["action"]
    ds = open_dataset(write_rlds(tmp_path, features, {"train": [[episode]]}))
    report = evaluate_open_loop(per_observation(lambda _: {"move": np.zeros(2), "grip": 0.0}), ds)
    assert report.per_joint == {"grip": 3, "move_0": 1, "move_1": 2}


class BatchMean(Metric):
    def score(self, predicted, recorded, mask):
        return np.abs(predicted - recorded).mean()


@pytest.mark.parametrize(
    ("policy", "arguments", "message"),
    [
        (lambda batch: hold(batch)[:, :7], {}, r"shape \(4, 7\).*expected shape \(4, 14\)"),
        (lambda batch: hold(batch)[0], {}, "per_observation"),
        (lambda batch: hold(batch) * np.nan, {}, "NaN or infinity in episode_0.hdf5, at step 0"),
        (hold, {"horizon": 4}, "horizon is 4, but the policy predicts 1"),
        (hold, {"stride": 0}, "stride must be"),
        (hold, {"cameras": ["top"]}, "top"),
        (hold, {"traces": [4]}, "traces"),
        (hold, {"workers": 2}, "needs executor"),
        (hold, {"metrics": [np.mean]}, "a metric is an object"),
        (hold, {"metrics": [BatchMean()]}, "must score each"),
        (hold, {"metrics": [MedianError(), MedianError()]}, "different names"),
    ],
)
def test_bad_input_is_named(ds, policy, arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate_open_loop(policy, ds, **arguments)


def test_real_recording_beside_its_baselines(samples):
    report = evaluate_open_loop(hold, samples / "aloha-hdf5", stride=10, image_size=32)
    assert report.baselines["previous"].mae < report.mae == report.baselines["hold"].mae < report.baselines["mean"].mae
