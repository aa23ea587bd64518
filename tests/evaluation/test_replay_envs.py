"""Closed-loop evaluation of an env that replays recordings."""

import gymnasium
import numpy as np
import pytest

from gymreel import ConfigError, Evaluator, evaluate, fit_io, fit_tokenizer, open_dataset
from gymreel.envs.replay.demo import write_demo
from gymreel.wrappers import ActionChunks
from helpers.joint_envs import Arm
from helpers.labelled_recordings import oracle, write_labelled
from helpers.recordings import write_aloha


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("recording"), (3, 12, 1, 7, 5))


@pytest.mark.parametrize(("num_envs", "workers"), [(1, 0), (2, 2), (8, 0)])
def test_episode_i_is_recording_i(ds, num_envs, workers):
    tokenizer = fit_tokenizer("uniform", ds)

    def policy(batch):
        assert set(batch) == {"state"}
        return tokenizer.encode(oracle(ds, batch)[:, 0])

    result = evaluate(
        policy, "gymreel/BimanualReplay-v0", None, num_envs, workers=workers, dataset=ds, tokenizer=tokenizer
    )
    assert result.returns.tolist() == result.lengths.tolist() == [3, 12, 1, 7, 5]


@pytest.mark.parametrize(("episodes", "lengths"), [(2, [3, 12]), (7, [3, 12, 1, 7, 5, 3, 12])])
def test_fewer_or_more_episodes_than_recordings(ds, episodes, lengths):
    result = evaluate(lambda batch: oracle(ds, batch)[:, 0], "gymreel/Replay-v0", episodes, dataset=ds.path)
    assert (result.lengths.tolist(), result.mean) == (lengths, 0)


def test_a_recorded_success_is_not_the_policys(tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5", np.ones((3, 14)), extra={"success": np.ones(3, bool)})
    assert "success" in open_dataset(tmp_path)[0].labels
    assert evaluate(lambda batch: batch["state"], "gymreel/Replay-v0", dataset=tmp_path).success_rate is None


def test_chunks(ds):
    def build():
        return ActionChunks(gymnasium.make("gymreel/Replay-v0", dataset=ds), 4)

    result = evaluate(lambda batch: oracle(ds, batch, 4), build)
    assert (result.lengths.tolist(), result.mean) == ([1, 3, 1, 2, 2], 0)


def test_fast_chunks_without_their_last_token_fail(ds):
    pytest.importorskip("tokenizers")
    tokenizer = fit_tokenizer("fast", ds, horizon=4)

    def play(drop):
        def policy(batch):
            rows = [row[row != tokenizer.pad_token] for row in tokenizer.encode(oracle(ds, batch, 4))]
            return [row[: len(row) - drop] for row in rows]

        return evaluate(policy, "gymreel/BimanualReplay-v0", dataset=ds, tokenizer=tokenizer)

    whole, cut = play(0), play(1)
    assert (whole.failure_rate, cut.failure_rate) == (0, 1)
    assert cut.mean < whole.mean


@pytest.mark.parametrize("config", ["gymreel/BimanualReplay-v0", "agilex"])
def test_a_token_policy_needs_its_own_tokenizer(tmp_path, config):
    with pytest.raises(ConfigError, match="tokenizer="):
        evaluate(lambda batch: np.zeros((len(batch["state"]), 14), int), config, dataset=write_demo(tmp_path, 1, 3))


def test_the_policy_gets_each_rows_instruction_and_videos_show_the_cameras(tmp_path):
    ds = open_dataset(write_demo(tmp_path / "demo", episodes=3, steps=4))
    instructions = {tuple(state): episode.instruction for episode in ds for state in episode.observations["state"][1:]}
    seen = set()

    def policy(batch):
        assert set(batch) == {*ds.observation_space(), "instruction"}
        seen.update(zip(map(tuple, batch["state"]), batch["instruction"], strict=True))
        return batch["state"]

    result = evaluate(policy, "gymreel/Replay-v0", num_envs=2, dataset=ds, videos=tmp_path / "videos")
    assert seen >= set(instructions.items())
    assert result.video_array().shape[:3] == (3, 5, 3)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("gymreel/BimanualReplay-v0", {"tokenizer": "uniform"}),
        ("gymreel/BimanualReplay-v0", {"tokenizer": {"kind": "quantile", "vocab_size": 16}}),
        ({"env_id": "gymreel/Replay-v0", "wrappers": [{"TokenizedActions": {"tokenizer": "uniform"}}]}, {}),
    ],
)
def test_a_tokenizer_is_never_fitted_to_the_test_data(ds, config, options):
    with pytest.raises(ConfigError, match="another meaning"):
        evaluate(pytest.fail, config, dataset=ds, **options)


@pytest.mark.filterwarnings("ignore:.*clip")
def test_clipped_labels_are_counted(tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5", np.array([[5.0], [0], [0], [5], [5]]).repeat(14, 1))
    tokenizer = fit_tokenizer("uniform", gymnasium.spaces.Box(-1, 1, (14,)))
    result = evaluate(lambda batch: np.zeros((1, 14), int), "aloha", dataset=tmp_path, tokenizer=tokenizer)
    assert result.clipped_label_rate == 3 / 5
    assert "60.00% (outside the tokenizer's range)" in str(result)


@pytest.mark.parametrize(
    ("fitting", "playing", "lengths"),
    [
        ({"history": 2, "relative": False}, {}, [1, 3, 1, 2, 2]),
        ({"tokenizer": "uniform"}, {"execute": 2}, [2, 6, 1, 4, 3]),
        ({}, {"ensemble": 0.01}, [3, 12, 1, 7, 5]),
    ],
)
def test_an_io_gives_the_policys_units_and_chunks(ds, tmp_path, fitting, playing, lengths):
    io = fit_io(ds, horizon=4, **fitting)
    io.save(tmp_path / "io.json")

    def policy(batch):
        state = batch["state"][:, -1] if io.history else batch["state"]
        state = state * ds.stats["state"]["std"] + ds.stats["state"]["mean"]
        return io.encode(oracle(ds, {"state": state}, 4), state)

    result = evaluate(policy, "gymreel/Replay-v0", num_envs=3, io=tmp_path / "io.json", dataset=ds, **playing)
    assert result.lengths.tolist() == lengths
    assert result.min == pytest.approx(0, abs=0.03 if io.tokenizer else 1e-5)
    with Evaluator("gymreel/Replay-v0", io=io, dataset=ds, **playing) as evaluator:
        assert evaluator(policy, 0) == result


def test_an_io_in_a_simulator_with_other_names(tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5", np.linspace([0, 1, 2], [1, 2, 3], 9), np.linspace([0, 1, 2], [1, 2, 3], 9))
    io, arms = fit_io(open_dataset(tmp_path), horizon=3), []

    def build():
        arms.append(Arm())
        return arms[-1]

    def policy(batch):
        return np.zeros((1, 3, 3))

    result = evaluate(policy, build, 1, io=io, keys={"state": "joints"}, execute=2, workers=0)
    assert (result.lengths.tolist(), result.mean) == ([4], 28)
    np.testing.assert_allclose(arms[-1].received, [[0.5, 1.5, 2.5]] * 7, atol=1e-6)
    with pytest.raises(ConfigError, match="joints"):
        evaluate(policy, build, 1, io=io)


@pytest.mark.parametrize("with_io", [False, True])
def test_outputs_may_be_groots_named_groups(samples, with_io):
    ds = open_dataset(samples / "lerobot-v20-gr1")[:1]
    steps = iter(ds[0].actions)
    options = {"io": fit_io(ds, cameras=[], normalize=None)} if with_io else {}

    def policy(batch):
        action = next(steps)
        return {f"action.{name}": action[None, columns] for name, columns in reversed(ds.action_groups.items())}

    assert evaluate(policy, "gymreel/Replay-v0", dataset=ds, cameras=[], **options).mean == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    ("tokenizer", "value", "message"),
    [(None, 3, r"integers of shape \(1, 14\)"), ("uniform", 0.5, "whole-number tokens")],
)
def test_tokens_and_actions_are_not_taken_for_each_other(ds, tokenizer, value, message):
    with pytest.raises(ValueError, match=message):
        evaluate(
            lambda _: np.full((1, 14), value), "gymreel/Replay-v0", 1, io=fit_io(ds, tokenizer=tokenizer), dataset=ds
        )


def test_a_recording_under_an_io_holds_single_actions_in_the_robots_units(ds, tmp_path):
    io = fit_io(ds, horizon=4, relative=False)

    def policy(batch):
        return io.encode(oracle(ds, io.denormalized(batch), 4))

    evaluate(policy, "gymreel/Replay-v0", 2, io=io, dataset=ds, record=tmp_path, workers=0)
    for episode in open_dataset(tmp_path):
        source = ds[episode.metadata["index"]]
        np.testing.assert_allclose(episode.actions, source.actions, atol=1e-5)
        np.testing.assert_array_equal(episode.observations["state"][: len(source)], source.observations["state"])
