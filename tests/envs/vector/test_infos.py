from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gymreel.envs.vector import make_vec
from helpers.vector_envs import Scripted


def batched(*infos, workers=0):
    with make_vec([partial(Scripted, info=info) for info in infos], workers=workers) as envs:
        return envs.reset()[1]


@pytest.mark.parametrize("workers", [0, 2])
def test_the_first_env_does_not_decide_the_type(workers):
    info = batched(
        {"score": 1, "flag": True, "rows": np.zeros(2), "mixed": 1, "game": {"r": 2}, "text": "a"},
        {"score": 1.5, "flag": 7, "rows": np.ones(3), "mixed": "one", "game": {"r": 0.25}, "text": "a longer one"},
        {},
        workers=workers,
    )
    assert info["score"].tolist() == [1, 1.5, 0]
    assert info["flag"].tolist() == [1, 7, 0]
    assert [row.tolist() for row in info["rows"][:2]] == [[0, 0], [1, 1, 1]]
    assert info["mixed"].tolist() == [1, "one", None]
    assert info["game"]["r"].tolist() == [2, 0.25, 0]
    assert info["text"].tolist() == ["a", "a longer one", None]
    assert info["_game"].tolist() == info["game"]["_r"].tolist() == [True, True, False]


def test_arrays_keep_their_type():
    info = batched({}, {"action": np.ones((2, 3), np.float32), "ok": np.True_})
    assert (info["action"].shape, info["action"].dtype, info["ok"].dtype) == ((2, 2, 3), np.float32, bool)


values = st.one_of(
    st.integers(-(2**70), 2**70),
    st.integers(2**62, 2**64),
    st.floats(allow_nan=False),
    st.booleans(),
    st.none(),
    st.text(),
    st.binary(),
    st.lists(st.integers(), max_size=2),
)


@given(st.lists(st.dictionaries(st.sampled_from("ab"), values), min_size=1, max_size=4))
def test_every_value_comes_back(infos):
    batch = batched(*infos)
    for index, info in enumerate(infos):
        assert {key: batch[key].tolist()[index] for key in "ab" if key in batch and batch[f"_{key}"][index]} == info


def test_large_seeds_are_not_rounded():
    assert batched({"seed": 2**63 + 1}, {"seed": 5})["seed"].tolist() == [2**63 + 1, 5]


def test_a_step_gives_the_same_infos_with_and_without_workers():
    draw = np.random.default_rng(0)
    kinds = [1, 2**63, 0.5, True, np.True_, np.float32(2), np.float64(3), np.int8(4), "a", None, {"r": np.float32(1)}]
    kinds += [{}, {"r": 2, "game": {"l": np.ones(2)}}, {"game": 1}]
    kinds += [np.ones(2), np.ones(3), np.ones(2, np.int16), np.ones(()), np.ones(0), np.ones(2, ">f4")]
    here, there = (make_vec(Scripted, 5, workers=workers) for workers in (0, 2))
    with there:
        for _ in range(600):
            few = [kinds[index] for index in draw.integers(len(kinds), size=draw.integers(1, 3))]
            infos = [{key: few[draw.integers(len(few))] for key in "ab" if draw.random() < 0.9} for _ in range(5)]
            for envs in (here, there):
                envs.set_attr("info", infos)
            assert repr(there.step([0] * 5)[4]) == repr(here.step([0] * 5)[4])
