"""`batches(columns=)`."""

import numpy as np
import pytest

import gymreel
from helpers.recordings import number_in, numbered_frames, numbers, write_hdf5

LENGTHS = (1, 5, 37)


def write_set(root, intervened=bool):
    for number, length in enumerate(LENGTHS):
        steps = np.arange(length)
        columns = {"action": numbers(length, 2), "state": numbers(length, 3), "top": numbered_frames(length)}
        columns |= {"reward": numbers(length, 1, number)[:, 0], "terminated": (steps == length - 1) & (number != 1)}
        columns |= {"intervened": (steps % 3 / 2).astype(intervened), "operator": "ab"[number % 2], "score": number / 2}
        write_hdf5(root / f"{number}.h5", columns)
    return gymreel.open_dataset(root)


@pytest.mark.parametrize("window", [{}, {"horizon": 4}, {"horizon": 4, "action_start": -2, "history": 3}])
@pytest.mark.parametrize("gamma", [1, 0.9, 0])
def test_columns_cover_the_steps_of_the_action_chunk(tmp_path, window, gamma):
    ds, seen = write_set(tmp_path), 0
    ds = ds.trim({"2.h5": (3, None)})
    names = ["reward", "return_to_go", "terminated", "truncated", "mask", "intervened", "operator", "score"]
    for batch in gymreel.batches(ds, gymreel.fit_io(ds, **window), 7, columns=names, gamma=gamma):
        assert list(batch.columns) == names
        assert batch.columns["reward"].shape == batch.mask.shape
        for row, (number, step) in enumerate(zip(batch.episode, batch.step, strict=True)):
            episode, seen = ds[number], seen + 1
            assert (batch.columns["operator"][row], batch.columns["score"][row]) == ("ab"[number % 2], number / 2)
            assert (
                number_in(batch.observation["top"][row].reshape(-1, *episode.track("top").shape)[-1])
                == step + episode.first_step
            )
            for place in range(window.get("horizon", 1)):
                t = step + window.get("action_start", 0) + place
                is_real, is_last = 0 <= t < len(episode), t == len(episode) - 1
                later = episode.rewards[t:] if is_real else [0]
                expected = [later[0], sum(gamma**k * reward for k, reward in enumerate(later))]
                expected += [is_last and number != 1, is_last and number == 1, is_real]
                expected += [episode.labels["intervened"][np.clip(t, 0, len(episode) - 1)]]
                found = [np.ravel(batch.columns[name][row])[place] for name in names[:6]]
                np.testing.assert_allclose(found, expected, atol=1e-5)
    assert seen == ds.lengths.sum()


def test_each_dataset_of_a_mixture_gives_its_own(tmp_path):
    sets = [write_set(tmp_path / "flags"), write_set(tmp_path / "floats", float)]
    mixture = gymreel.mix(sets)
    for batch in gymreel.batches(mixture, gymreel.fit_io(mixture, cameras=[]), 9, columns="intervened"):
        places = zip(batch.source, batch.episode, batch.step, strict=True)
        assert batch.columns["intervened"].tolist() == [sets[s][e].labels["intervened"][t] for s, e, t in places]


def test_a_column_that_is_not_there_is_named(tmp_path):
    ds = write_set(tmp_path / "set")
    with pytest.raises(gymreel.ConfigError, match="did you mean 'intervened'"):
        gymreel.batches(ds, gymreel.fit_io(ds), columns=["intervene"])
    ds = gymreel.open_dataset(write_hdf5(tmp_path / "0.h5", {"action": numbers(3), "state": numbers(3)}))
    with pytest.raises(gymreel.ConfigError, match="no rewards"):
        gymreel.batches(ds, gymreel.fit_io(ds), columns=["return_to_go"])
