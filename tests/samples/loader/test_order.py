import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gymreel import ConfigError
from gymreel.episodes import Track
from gymreel.samples import batches, fit_io
from gymreel.samples.loader.sampler import Permutation
from helpers.lerobot_sets import episodes_of, write_v3
from helpers.recordings import number_in
from helpers.training_sets import assert_same, drawn, every_step, video_set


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
    history=st.sampled_from([None, 1, 5]),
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
            expected = [firsts[episode] + max(0, seen) for seen in range(step + 1 - len(frames), step + 1)]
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
    ],
)
def test_a_bad_argument_is_named(dataset, io, bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        batches(dataset, io, **bad)


def test_what_cannot_work_is_refused_at_once(dataset, io):
    with pytest.raises(ConfigError, match="109 steps are too few"):
        batches(dataset, io, world_size=110)
    with pytest.raises(ConfigError, match=r"memory_mb is 1024.*at least 2304"):
        batches(dataset, fit_io(dataset, image_size=2048))
