"""An io's rate, a history of chosen steps, and chunks that start before the present step."""

import json

import gymnasium
import h5py
import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, batches, fit_io, mix
from gymreel.wrappers import PolicyView
from helpers.motions import motion
from helpers.recordings import write_aloha


def recording(folder, fps, actions=None):
    targets, states = motion(100, 3)
    path = write_aloha(folder / f"{fps}.hdf5", targets if actions is None else actions, states)
    with h5py.File(path, "r+") as file:
        file.attrs["fps"] = fps
    return gymreel.open_dataset(path)


def test_the_rate_is_saved_and_another_is_refused_everywhere(tmp_path):
    fit_io(recording(tmp_path, 30), horizon=4).save(tmp_path / "io.json")
    io, slow = gymreel.load_io(tmp_path / "io.json"), recording(tmp_path, 10)
    assert io.fps == 30
    io.check_fits(recording(tmp_path, 29.97))
    replay = gymnasium.make("gymreel/Replay-v0", dataset=slow)
    for use in (
        lambda: io.check_fits(slow),
        lambda: batches(slow, io),
        lambda: gymreel.evaluate_open_loop(print, slow, io=io),
        lambda: gymreel.evaluate(print, "gymreel/Replay-v0", dataset=slow, io=io),
        lambda: PolicyView(replay, io),
        lambda: PolicyView(gymnasium.Wrapper(replay), io, keys={"state": "state"}),
    ):
        with pytest.raises(ConfigError, match="10 Hz, and the io at 30 Hz"):
            use()
    with pytest.raises(ConfigError, match="runs at 10 Hz"):
        PolicyView(replay, io, env_fps=60)


def test_an_io_of_version_1_has_no_rate_and_is_saved_as_it_was(tmp_path):
    document = fit_io(recording(tmp_path, 30), history=2, horizon=4).settings()
    (tmp_path / "io.json").write_text(json.dumps(document))
    io = gymreel.load_io(tmp_path / "io.json")
    io.check_fits(recording(tmp_path, 10))
    assert (io.fps, io.action_start, io.to_dict(), document["version"]) == (None, 0, document, 1)


def test_a_sample_has_the_listed_steps_and_its_chunk_starts_at_action_start(tmp_path):
    ds = recording(tmp_path, 30)
    io = fit_io(ds, history=np.array([-10, -5, 0]), horizon=6, action_start=-2, relative=True, normalize=None)
    assert (io.history, io.action_start, io.observation_space["state"].shape) == ([-10, -5, 0], -2, (3, 3))
    [batch], actions, states = batches(ds, io, 100, shuffle=False), ds[0].actions, ds[0].observations["state"]
    for step in range(100):
        rows = range(step - 2, step + 4)
        np.testing.assert_array_equal(batch.observation["state"][step], states[[max(0, step + n) for n in io.history]])
        np.testing.assert_allclose(batch.action[step], actions[np.clip(rows, 0, 99)] - states[step], atol=1e-6)
        assert batch.mask[step].tolist() == [0 <= row < 100 for row in rows]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": [0, -5]}, "oldest first"),
        ({"history": [-5, -1]}, "ending in 0"),
        ({"history": [-1, -1, 0]}, "different"),
        ({"history": []}, "ending in 0"),
        ({"history": [-0.5, 0]}, "whole number"),
        ({"history": [0, 5]}, "each offset"),
        ({"action_start": -1}, "give horizon="),
        ({"action_start": -4, "horizon": 4}, "no action to play"),
    ],
)
def test_wrong_steps_are_named(tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        fit_io(recording(tmp_path, 30), **options)


def test_a_mixture_has_one_rate(tmp_path):
    fast, slow = recording(tmp_path, 50), recording(tmp_path, 10)
    with pytest.raises(ConfigError, match=r"at 50 Hz.*at 10 Hz.*fps=10"):
        mix([fast, slow])
    io = fit_io(mixture := mix([fast, slow], fps=10), normalize=None)
    [batch] = batches(mixture, io, 200, shuffle=False)
    assert (io.fps, io.source(0).fps, np.bincount(batch.source).tolist()) == (10, 10, [20, 100])
    np.testing.assert_array_equal(batch.action[batch.source == 0], fast[0].actions[4::5])


def test_a_faster_replay_is_played_with_env_fps_and_labelled_at_the_ios_rate(tmp_path):
    ds = recording(tmp_path, 50)
    io = fit_io(ds.resample(10), history=2, horizon=3)
    [batch], view = (
        batches(ds.resample(10), io, shuffle=False),
        PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=ds), io, 1, env_fps=50),
    )
    observation, info = view.reset()
    for step in range(20):
        np.testing.assert_array_equal(observation["state"], batch.observation["state"][step])
        np.testing.assert_array_equal(info["recorded_action"], batch.action[step])
        observation, _, _, truncated, info = view.step(info["recorded_action"])
    assert (truncated, info["recorded_mask"].any()) == (True, False)


def test_relative_applies_to_the_sources_whose_actions_are_targets(tmp_path):
    moves = recording(tmp_path / "moves", 30, np.diff(motion(100, 3)[1], axis=0, append=motion(100, 3)[1][-1:]))
    io = fit_io(mix([recording(tmp_path, 30), moves]), horizon=4, relative=True)
    assert [len(source.relative) for source in io.sources] == [3, 0]
    with pytest.raises(ConfigError, match="relative already"):
        fit_io(mix([moves, moves]), relative=True)
