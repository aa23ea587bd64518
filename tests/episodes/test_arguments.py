"""Arguments of a plausible but other type give what was meant, or a clear error."""

from pathlib import Path

import numpy as np
import pytest

from gymreel import ConfigError, DatasetError, open_dataset
from helpers import recordings as r


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    root = tmp_path_factory.mktemp("recording")
    for number in range(3):
        r.write_aloha(
            root / f"{number}.h5", r.numbers(4 + number, seed=number), cameras={"top": r.numbered_frames(4 + number)}
        )
    return open_dataset(root)


MASKS = [[True, False, True], np.array([True, False, True]), [np.True_, np.False_, np.True_]]


@pytest.mark.parametrize("chosen", [*MASKS, [0.0, 2.0], np.uint8([0, 2]), {2, 0}, slice(0, 3, 2)])
def test_every_way_to_choose_the_first_and_the_third(ds, chosen):
    assert ds.select(chosen).ids == open_dataset(ds.path, episodes=chosen).ids == ["0.h5", "2.h5"]
    assert ds.without(chosen).ids == ["1.h5"]


def test_indexing_and_ids(ds):
    assert ds[ds.lengths > 4].ids == ds[[1, -1]].ids == ds.without(Path("0.h5")).ids == ds.without([ds[0]]).ids
    assert ds[np.int64(1)] == ds[1.0] == ds.select(1)[0]
    assert ds.trim({0: slice(1, None), 1: (np.int64(1), 3.0), 2: range(2)}).lengths.tolist() == [3, 2, 2]
    assert [r.number_in(frame) for frame in ds[0].frames("top")[np.arange(4) % 2 == 1]] == [1, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.select([True, False]), "each of the 3 episodes"),
        (lambda ds: ds.select([True, 2]), "whole number"),
        (lambda ds: ds.select([0.5]), "whole number"),
        (lambda ds: ds.select("01"), "whole number"),
        (lambda ds: ds[True], "whole number"),
        (lambda ds: ds.trim({True: (1, None)}), "ids of episodes"),
        (lambda ds: ds.trim({0: (True, None)}), "whole numbers"),
        (lambda ds: ds.split("0.5"), "fraction"),
        (lambda ds: ds.split(0.5, seed=0.5), "seed"),
        (lambda ds: ds.action_column.at([True, False, True], 0), "episodes must be whole"),
        (lambda ds: ds.instructions_at([0], [0.5]), "steps must be whole"),
        (lambda ds: ds.episodes_without("tip"), "did you mean 'top'"),
        (lambda ds: ds.observation_space(True), "cameras must be"),
        (lambda ds: ds[0].sensors_at(True), "step must be"),
        (lambda ds: ds[0].frames(["top"]), "unknown camera"),
        (lambda ds: open_dataset(ds.path, action_key={"a", "b"}), "order"),
        (lambda ds: open_dataset(ds.path, state_key=0), "state_key must be"),
        (lambda ds: open_dataset(ds.path, split=["train"]), "split must be"),
        (lambda ds: open_dataset(ds.path, mirror="false"), "camera in mirror"),
    ],
)
def test_what_has_no_clear_meaning_is_refused(ds, call, message):
    with pytest.raises((ConfigError, DatasetError), match=message):
        call(ds)
