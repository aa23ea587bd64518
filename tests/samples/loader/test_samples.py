import threading
import tracemalloc

import gymnasium
import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, DatasetError, open_dataset
from gymreel.samples import batches, fit_io
from gymreel.wrappers.policy_view import PolicyView
from helpers.recordings import numbered_frames, numbers, padded_jpegs, write_aloha
from helpers.training_sets import drawn, hdf5_set, video_set


def test_a_sample_is_the_recordings_history_and_chunk(tmp_path):
    dataset = hdf5_set(tmp_path, [5, 2, 7], cameras={"top": (8, 12)}, instruction="fold")
    for batch in batches(dataset, fit_io(dataset, history=3, horizon=4, normalize=None), 4):
        for row, (position, step) in enumerate(drawn([batch])):
            episode = dataset[position]
            seen, ahead = [max(0, step - back) for back in (2, 1, 0)], np.arange(step, step + 4)
            np.testing.assert_array_equal(batch.observation["state"][row], episode.observations["state"][seen])
            np.testing.assert_array_equal(batch.observation["top"][row], [episode.frames("top")[t] for t in seen])
            np.testing.assert_array_equal(batch.action[row], episode.actions.take(ahead, axis=0, mode="clip"))
            np.testing.assert_array_equal(batch.mask[row], ahead < len(episode))
        assert batch.observation["instruction"] == ("fold",) * len(batch.step)
        assert not batch.source.any()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"image_size": (20, 20), "resize": "pad", "history": 2, "horizon": 5},
        {"image_size": (20, 20), "resize": "crop", "horizon": 3, "tokenizer": "uniform"},
    ],
)
def test_training_sees_what_the_policy_sees_in_a_replay(tmp_path, options):
    dataset = video_set(tmp_path, (9, 6, 11)).trim({"2": (3, -1)})
    io, samples = fit_io(dataset, **options), {}
    for batch in batches(dataset, io, 4):
        for row, place in enumerate(drawn([batch])):
            samples[place] = {name: values[row] for name, values in batch.observation.items()}, batch.action[row]
    env = PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=dataset), io, execute=1)
    for position, length in enumerate(dataset.lengths):
        observation, info = env.reset(options={"episode": position})
        for step in range(length):
            np.testing.assert_equal(samples[position, step], (observation, info["recorded_action"]))
            assert samples[position, step][0] in io.observation_space
            assert samples[position, step][1] in io.action_space
            observation, *_, info = env.step(info["recorded_action"])


def test_a_batch_that_is_kept_or_changed_leaves_the_others_alone(tmp_path):
    dataset = hdf5_set(tmp_path, [20, 20], cameras={"top": (96, 128)})
    loader, kept = batches(dataset, fit_io(dataset, history=2), 4, epochs=2), []
    for batch in loader:
        kept.append((batch.observation["top"][0, -1], *drawn([batch])[0]))
        batch.observation["top"][1:] = 9
    for frame, position, step in kept:
        np.testing.assert_array_equal(frame, dataset[position].frames("top")[step])


def test_a_transform_runs_in_order_and_its_error_reaches_the_caller(tmp_path):
    dataset = video_set(tmp_path)
    io, seen = fit_io(dataset), []
    assert list(batches(dataset, io, 8, transform=lambda batch: drawn([batch]))) == [
        drawn([batch]) for batch in batches(dataset, io, 8, transform=lambda batch: seen.append(batch))
    ]
    assert drawn(seen) == drawn(batches(dataset, io, 8))
    with pytest.raises(ZeroDivisionError):
        list(batches(dataset, io, 8, transform=lambda batch: 1 / 0))


def test_a_damaged_frame_is_an_error_that_names_it(tmp_path):
    jpegs = padded_jpegs(numbered_frames(20))
    jpegs[13, 2:] = 0
    write_aloha(tmp_path / "a.hdf5", numbers(20), extra={"observations/images/top": jpegs})
    dataset = open_dataset(tmp_path)
    with pytest.raises(DatasetError, match=r"a\.hdf5, frame 13"):
        list(batches(dataset, fit_io(dataset), 4))


def test_an_io_of_another_robot_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="does not fit"):
        batches(hdf5_set(tmp_path / "a", [5]), fit_io(hdf5_set(tmp_path / "b", [5], width=7)))


@pytest.mark.parametrize("mixed", [False, True])
def test_a_wide_sensor_counts_in_the_memory(tmp_path, mixed):
    features = np.random.default_rng(0).random((128, 4096), np.float32)
    write_aloha(tmp_path / "0.hdf5", numbers(128), extra={"observations/features": features})
    data = gymreel.mix([tmp_path] * 2) if mixed else tmp_path
    io = fit_io(data, history=8)
    loader = batches(data, io, 64, memory_mb=32, epochs=2)  # a batch has 8 MB
    tracemalloc.start()
    try:
        for batch in loader:
            newest = (io.source(0) if mixed else io).denormalized({k: v[:, -1] for k, v in batch.observation.items()})
            assert np.abs(newest.pop("features") - features[batch.step]).max() < 1e-5
        assert tracemalloc.get_traced_memory()[1] < 48 * 2**20
    finally:
        tracemalloc.stop()
    with pytest.raises(ConfigError, match="memory_mb is 32"):
        batches(data, fit_io(data, history=64), 64, memory_mb=32)


def test_with_no_threads_all_work_is_done_by_the_caller_and_close_ends_the_others(tmp_path):
    dataset, before = hdf5_set(tmp_path, [20], cameras={"top": (96, 96)}), set(threading.enumerate())
    for threads in (0, 2):
        next(iteration := iter(loader := batches(dataset, fit_io(dataset), 4, threads=threads)))
        assert bool(set(threading.enumerate()) - before) == bool(threads)
        loader.close()
        assert set(threading.enumerate()) <= before
        assert next(iteration, None) is None
