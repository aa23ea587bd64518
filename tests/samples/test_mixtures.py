from collections import Counter

import numpy as np
import pytest

from gymreel import ConfigError
from gymreel.samples import batches, fit_io, load_io, mix
from helpers.training_sets import assert_same, drawn, every_step, hdf5_set


@pytest.fixture(scope="module")
def two_arms(tmp_path_factory):
    return hdf5_set(
        tmp_path_factory.mktemp("two"), [30, 10], 14, {"top": (16, 24), "wrist": (8, 8)}, instruction="fold"
    )


@pytest.fixture(scope="module")
def one_arm(tmp_path_factory):
    return hdf5_set(tmp_path_factory.mktemp("one"), [50, 41, 29], 6, {"top": (32, 32)}, scale=100)


def by_source(given):
    counts = [Counter(), Counter()]
    for batch in given:
        for source, place in zip(batch.source, drawn([batch]), strict=True):
            counts[source][place] += 1
    return counts


def test_without_weights_an_epoch_has_every_step_once(two_arms, one_arm):
    io = fit_io(mixture := mix([two_arms, one_arm]))
    given = [batch for rank in range(3) for batch in batches(mixture, io, 8, rank=rank, world_size=3, memory_mb=0.1)]
    assert by_source(given) == [Counter(every_step(two_arms)), Counter(every_step(one_arm))]


def test_weights_hold_all_through_and_each_source_is_gone_through_evenly(two_arms, one_arm):
    io = fit_io(mixture := mix([two_arms, one_arm], weights=[3, 1]))
    given = list(batches(mixture, io, 16, epochs=3))
    first, second = by_source(given)
    assert (first, second) == (dict.fromkeys(every_step(two_arms), 9), dict.fromkeys(every_step(one_arm), 1))
    assert all(0 < np.mean([batch.source for batch in given[start : start + 5]]) < 0.4 for start in range(0, 30, 5))
    assert not by_source(batches(mix([two_arms, one_arm], [0, 2]), io))[0]


@pytest.mark.parametrize("options", [{}, {"history": 2, "horizon": 4, "image_size": 12, "resize": "pad"}])
def test_a_sample_is_that_of_its_source_alone_with_padding_and_masks(two_arms, one_arm, options):
    io, alone = fit_io(mixture := mix([two_arms, one_arm]), **options), {}
    for source, dataset in enumerate(mixture.datasets):
        sizes = {} if options or not source else {"image_size": (16, 24)}  # that of the first source
        [alone[source]] = batches(dataset, fit_io(dataset, **options, **sizes), 200, shuffle=False)
    for batch in batches(mixture, io, 16):
        for row, (source, place) in enumerate(zip(batch.source, drawn([batch]), strict=True)):
            own, width = alone[source], (14, 6)[source]
            at, seen = drawn([own]).index(place), {name: values[row] for name, values in batch.observation.items()}
            assert {
                name: np.asarray(v) if name == "wrist_mask" else v for name, v in seen.items()
            } in io.observation_space
            assert batch.action[row] in io.action_space
            for ours, theirs in (batch.action[row], own.action[at]), (seen["state"], own.observation["state"][at]):
                np.testing.assert_array_equal(ours[..., :width], theirs)
                assert not ours[..., width:].any()
            np.testing.assert_array_equal(batch.mask[row], own.mask[at][..., None] & (np.arange(14) < width))
            np.testing.assert_array_equal(seen["state_mask"], np.arange(14) < width)
            np.testing.assert_array_equal(seen["top"], own.observation["top"][at])
            assert seen["wrist_mask"] == seen["wrist"].any() == (source == 0)
            assert seen["instruction"] == ("fold", "")[source] and "top_mask" not in seen


@pytest.mark.parametrize(("tokenizer", "error"), [(None, 1e-4), ("uniform", 1), ("fast", 15)])
def test_a_sources_io_gives_the_robots_units_back(two_arms, one_arm, tokenizer, error):
    if tokenizer == "fast":
        pytest.importorskip("tokenizers")
    io = fit_io(mix([two_arms, one_arm]), horizon=3, tokenizer=tokenizer)
    batch = next(iter(batches(one_arm, io.source(1), 20, shuffle=False)))
    recorded = np.stack([one_arm[0].actions[step : step + 3] for step in range(20)])
    assert batch.action.shape == batch.mask.shape == (20, *io.action_space.shape)
    np.testing.assert_array_equal(io.source(1).encode(recorded), batch.action)
    np.testing.assert_allclose(io.source(1).decode(batch.action), recorded, atol=error)
    states = one_arm[0].observations["state"][:20]
    np.testing.assert_allclose(io.source(1).denormalized(batch.observation)["state"], states, atol=1e-4)


def test_the_io_and_a_sources_part_are_saved_whole(two_arms, one_arm, tmp_path):
    io = fit_io(mixture := mix([two_arms, one_arm], keys=[None, {"wrist": "top"}]), horizon=2)
    for saved in (io.source(1), io):
        saved.save(tmp_path / "io.json")
        assert load_io(tmp_path / "io.json") == saved != io.source(0)
    assert_same(batches(mixture, io), batches(mixture, tmp_path / "io.json"))


def test_keys_rename_a_sources_camera(two_arms, one_arm):
    mixture = mix([two_arms, one_arm], keys=[None, {"wrist": "top"}])
    batch = next(iter(batches(mixture, fit_io(mixture, cameras=["wrist"]))))
    assert batch.observation.keys() == {"wrist", "state", "state_mask", "instruction"}
    assert batch.observation["wrist"].any(axis=(1, 2, 3)).all()


def test_recordings_of_one_robot_may_share_a_plain_io(one_arm):
    batch = next(iter(batches(mix([one_arm[:1], one_arm[1:]]), fit_io(one_arm, horizon=2))))
    assert (set(batch.source), batch.mask.shape) == ({0, 1}, (64, 2))


def test_a_plain_io_takes_a_source_that_names_its_camera_otherwise(one_arm, tmp_path):
    other = hdf5_set(tmp_path, [50, 41, 29], 6, {"ceiling": (32, 32)}, scale=100)
    io, cache = fit_io(one_arm, history=2), tmp_path / "cache"
    renamed = mix([one_arm, other], keys=[None, {"top": "ceiling"}])
    assert_same(batches(mix([one_arm, one_arm]), io), batches(renamed, io, cache=cache))
    with pytest.raises(ConfigError, match=r"has no roof, only.*ceiling"):
        batches(mix([one_arm, other], keys=[None, {"top": "roof"}]), io)


def test_mistakes_are_named(two_arms, one_arm):
    io = fit_io(mixture := mix([two_arms, one_arm]))
    for message, mistake in {
        "list of datasets": lambda: mix(two_arms),
        "weights must be 2": lambda: mix([two_arms, one_arm], [1]),
        "each of weights.*-1": lambda: mix([two_arms, one_arm], [1, -1]),
        "each of weights.*True": lambda: mix([two_arms, one_arm], [True, 2]),
        "keys must list": lambda: mix([two_arms, one_arm], keys={"a": "b"}),
        "did you mean 'wrist'": lambda: fit_io(mixture, cameras=["wrists"]),
        "one name": lambda: fit_io(mix([two_arms], keys=[{"top": "wrist"}])),
        "io.source": lambda: batches(one_arm, io),
        "does not fit": lambda: batches(mix([one_arm, two_arms]), io),
    }.items():
        with pytest.raises(ConfigError, match=message):
            mistake()
