import json
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gymreel import ConfigError, open_dataset
from gymreel.episodes import Track
from gymreel.samples import batches, fit_io
from gymreel.samples.loader.sampler import Permutation
from helpers.lerobot_sets import episodes_of, write_v3
from helpers.recordings import number_in
from helpers.training_sets import assert_same, drawn, every_step, hdf5_set, video_set


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return video_set(tmp_path_factory.mktemp("video"))


@pytest.fixture(scope="module")
def io(dataset):
    return fit_io(dataset, history=2, horizon=3)


@settings(max_examples=15)
@given(
    batch_size=st.integers(1, 40),
    world_size=st.integers(1, 5),
    memory_mb=st.sampled_from([0.01, 0.3, 0.6, 100]),
    history=st.sampled_from([None, 1, 5, [-12, -3, 0]]),
    shuffle=st.booleans(),
)
def test_ranks_share_an_epoch_in_equally_many_batches(dataset, batch_size, world_size, memory_mb, history, shuffle):
    io, options = fit_io(dataset, history=history), {"world_size": world_size, "memory_mb": memory_mb}
    loaders = [batches(dataset, io, batch_size, shuffle=shuffle, rank=rank, **options) for rank in range(world_size)]
    ranks = [list(loader) for loader in loaders]
    assert {len(rank) for rank in ranks} == {len(loader) for loader in loaders} == {len(ranks[0])}
    given_batches = [batch for rank in ranks for batch in rank]
    assert all(1 <= len(batch.step) <= max(batch_size, 2) for batch in given_batches)
    assert (sorted(drawn(given_batches)) if shuffle else drawn(given_batches)) == every_step(dataset)
    firsts = np.cumsum([0, *dataset.lengths])
    for batch in given_batches:
        histories = batch.observation["top"] if history else batch.observation["top"][:, None]
        for (episode, step), frames in zip(drawn([batch]), histories, strict=True):
            offsets = history if isinstance(history, list) else range(1 - len(frames), 1)
            expected = [firsts[episode] + max(0, step + offset) for offset in offsets]
            assert [*map(number_in, frames)] == expected


def test_the_order_follows_the_seed_and_the_epoch_and_not_the_threads(dataset, io):
    loader = batches(dataset, io, 8, memory_mb=0.6, threads=5)
    first, second = list(loader), list(loader)
    assert drawn(first) != drawn(second) != drawn(batches(dataset, io, 8, seed=1, memory_mb=0.6))
    assert_same(first + second, batches(dataset, io, 8, epochs=2, memory_mb=0.6, threads=0))
    assert_same(first + second, islice(batches(dataset, io, 8, epochs=None, memory_mb=0.6), 2 * len(first)))
    loader.set_epoch(1)
    assert_same(second, loader)


def test_an_iteration_that_was_left_is_followed_by_a_whole_epoch(dataset, io):
    next(iter(loader := batches(dataset, io, 8)))
    assert sorted(drawn(loader)) == every_step(dataset)


def test_drop_last_gives_full_batches_and_drops_other_steps_each_epoch(dataset, io):
    loaders = [batches(dataset, io, 10, rank=rank, world_size=2, drop_last=True) for rank in (0, 1)]
    epochs = [[batch for loader in loaders for batch in loader] for _ in range(2)]
    assert [len(batch.step) for batch in epochs[0]] == [10] * 10
    assert len(set(drawn(epochs[0]))) == 100 < len(set(drawn(epochs[0] + epochs[1])))


@pytest.mark.parametrize("epochs", [1, 2, None])
@pytest.mark.parametrize("given_before", [0, 1, 9, 14])
def test_a_resumed_loader_gives_the_same_batches(dataset, io, epochs, given_before):
    loader, resumed = (batches(dataset, io, 8, epochs=epochs, memory_mb=0.6) for _ in range(2))
    iteration = iter(loader)
    list(islice(iteration, given_before))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert_same(islice(iteration, 30), islice(resumed, 30))
    assert loader.state_dict() == resumed.state_dict()
    assert_same(islice(loader, 3), islice(resumed, 3))


@pytest.mark.parametrize("first", [0, 1, 5])
def test_an_iteration_has_its_length_from_any_epoch_and_resumes_to_its_own_end(dataset, io, first):
    loader, resumed = (batches(dataset, io, 32, epochs=3) for _ in range(2))
    loader.set_epoch(first)
    iteration = iter(loader)
    given_first = list(islice(iteration, 6))
    resumed.load_state_dict(loader.state_dict())
    rest = list(iteration)
    assert len(given_first + rest) == len(loader) == 12
    assert_same(rest, resumed)
    assert len(list(resumed)) == 12


def test_a_state_of_other_episodes_of_the_same_lengths_is_refused(tmp_path):
    dataset = hdf5_set(tmp_path / "set", [9] * 4)
    next(iter(loader := batches(dataset[:2], io := fit_io(dataset), 4)))
    for other in (dataset[2:], dataset.select([1, 0]), hdf5_set(tmp_path / "other", [9] * 2, scale=2)):
        with pytest.raises(ConfigError, match="another set of episodes"):
            batches(other, io, 4).load_state_dict(loader.state_dict())
    moved = batches(open_dataset(shutil.copytree(tmp_path / "set", tmp_path / "moved"))[:2], io, 4)
    moved.load_state_dict(loader.state_dict())
    assert len(list(moved)) == 4


def test_a_state_of_the_first_release_resumes(dataset, io):
    loader = batches(dataset, io, 8, epochs=2, memory_mb=0.6)
    loader.load_state_dict(json.loads((Path(__file__).parents[1] / "fixtures" / "loader-v1.json").read_text()))
    assert_same(list(batches(dataset, io, 8, epochs=2, memory_mb=0.6))[17:], loader)


def test_all_ranks_save_one_state_and_sizes_may_change_between_epochs(dataset, io):
    ranks = [batches(dataset, io, 8, rank=rank, world_size=2) for rank in (0, 1)]
    iterations = [iter(loader) for loader in ranks]
    for advance in (next, list):
        [*map(advance, iterations)]
        assert ranks[0].state_dict() == ranks[1].state_dict()
    resumed, fresh = (batches(dataset, io, 5, memory_mb=0.6) for _ in range(2))
    resumed.load_state_dict(ranks[0].state_dict())
    fresh.set_epoch(1)
    assert_same(fresh, resumed)


def test_resuming_decodes_no_skipped_frame(dataset, monkeypatch):
    loader, read, steps = batches(dataset, fit_io(dataset), 8), Track.read, []
    list(islice(loader, 11))
    loader.load_state_dict(loader.state_dict())
    monkeypatch.setattr(Track, "read", lambda track, wanted, *rest: steps.extend(wanted) or read(track, wanted, *rest))
    assert len(drawn(loader)) == len(steps) == 109 - 88


@pytest.mark.parametrize("change", [{"seed": 1}, {"batch_size": 4}, {"world_size": 2}, {"memory_mb": 0.3}])
def test_a_state_of_another_order_is_refused(dataset, io, change):
    next(iter(loader := batches(dataset, io, batch_size=8)))
    with pytest.raises(ConfigError, match=next(iter(change))):
        batches(dataset, io, **{"batch_size": 8} | change).load_state_dict(loader.state_dict())
    with pytest.raises(ConfigError, match="data"):
        batches(dataset[1:], io, 8).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(("gop", "memory_mb"), [(2, 4), (250, 4), (250, 1.5), (250, 100)])
def test_a_batch_has_nearly_as_many_episodes_as_in_a_true_shuffle(tmp_path, gop, memory_mb):
    random = np.random.default_rng(0)
    dataset = video_set(tmp_path, random.integers(20, 90, 60).tolist(), gop)
    found = [len(set(batch.episode)) for batch in batches(dataset, fit_io(dataset), 32, memory_mb=memory_mb)][:-1]
    episodes = np.repeat(np.arange(60), dataset.lengths)
    true = np.mean([len(set(random.choice(episodes, 32, replace=False))) for _ in range(200)])
    assert np.mean(found) > 0.93 * true
    assert min(np.mean(found[:5]), np.mean(found[-5:])) > 0.85 * true


def test_a_large_set_without_cameras_is_truly_shuffled(tmp_path):
    io = fit_io(write_v3(tmp_path, episodes_of([7000] * 10, cameras=())))
    order = np.concatenate([batch.episode * 7000 + batch.step for batch in batches(tmp_path, io, 256)])
    np.testing.assert_array_equal(np.sort(order), np.arange(70_000))
    assert abs(np.corrcoef(order, np.arange(70_000))[0, 1]) < 0.02


@pytest.mark.parametrize("size", [1, 16_385, 32_768, 100_003])
def test_a_permutation_has_each_number_once_and_keeps_no_neighbours_together(size):
    values = Permutation(size, [0])[np.arange(size)]
    np.testing.assert_array_equal(np.sort(values), np.arange(size))
    assert (np.abs(np.diff(values)) < size / 100).sum() <= 0.025 * size  # 2% by chance


@pytest.mark.parametrize(
    "bad",
    [
        {"batch_size": 0},
        {"rank": 1},
        {"epochs": 0},
        {"memory_mb": -1},
        {"shuffle": "no"},
        {"transform": 3},
        {"seed": -1},
        {"cache": True},
        {"memory_mb": "1GB"},
    ],
)
def test_a_bad_argument_is_named(dataset, io, bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        batches(dataset, io, **bad)


def test_what_cannot_work_is_refused_at_once(dataset, io):
    with pytest.raises(ConfigError, match="109 steps are too few"):
        batches(dataset, io, world_size=110)
    with pytest.raises(ConfigError, match=r"memory_mb is 1024.*at least 2305"):
        batches(dataset, fit_io(dataset, image_size=2048))
