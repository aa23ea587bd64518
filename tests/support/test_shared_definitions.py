from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from gymreel import ConfigError
from gymreel.support import arguments
from gymreel.support.json_files import parse_json
from gymreel.support.moments import Moments
from gymreel.support.spaces import leaves, value_at

NO_NUMBERS = [True, np.True_, "3", None, [3], np.array([3, 3]), float("nan"), float("inf"), 3j]


@pytest.mark.parametrize(
    "check, meant, given, refused",
    [
        (arguments.whole_number, 3, [3, 3.0, np.uint8(3), np.float32(3), np.array(3)], [*NO_NUMBERS, 2.5, 0]),
        (arguments.real_number, -0.5, [-0.5, np.float32(-0.5), np.array(-0.5)], NO_NUMBERS),
        (arguments.positive_number, 2.0, [2, np.int64(2)], [*NO_NUMBERS, 0, -1]),
        (arguments.share, 2.0, [2, np.float16(2)], [*NO_NUMBERS, 101, -1]),
        (arguments.flag, True, [True, 1, np.True_, np.array(True)], ["false", None, 2, [True], np.ones(2, bool)]),
        (arguments.name_list, ["top"], ["top", np.str_("top"), ("top",), np.array(["top"])], [0, [0], b"top", None]),
        (arguments.name_list, ["a", "b"], [{"b", "a"}, {"a": 1, "b": 2}.keys(), iter("ab")], [{"a": "b"}, [["a"]]]),
        (arguments.as_path, Path.home() / "a", ["~/a", Path("~/a")], ["", None, 3, ["a"]]),
    ],
)
def test_an_argument_gives_what_was_meant_or_an_error_that_names_it(check, meant, given, refused):
    for value in given:
        assert repr(check("option", value)) == repr(meant)
    for value in refused:
        with pytest.raises(ConfigError, match=r"^option must be"):
            check("option", value)


def test_moments_of_pieces_merge_to_those_of_the_whole():
    values, merged = np.random.default_rng(0).normal(1e6, 3, (1000, 2, 3)), None
    for piece in np.split(values, [1, 10, 700]):
        merged = Moments.of(piece).merged(merged)
    assert merged.steps == 1000
    np.testing.assert_allclose(merged[1:], [values.mean(0), values.std(0), values.min(0), values.max(0)])


def test_each_leaf_of_a_space_finds_its_value():
    pair = spaces.Tuple([spaces.Discrete(2, start=5), spaces.Dict(c=spaces.Box(0, 1))])
    space = spaces.Dict([("z", spaces.Text(3)), ("a", pair)], seed=0)
    assert [path for path, _ in leaves(space)] == [("z",), ("a", 0), ("a", 1, "c")]
    assert [path for path, _ in leaves(space, tuples=False)] == [("z",), ("a",)]
    assert all(value_at(space.sample(), path) in leaf for path, leaf in leaves(space))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_as_editors_save_it(encoding):
    assert parse_json('{"é": 1}\r\n'.encode(encoding)) == {"é": 1}
    assert parse_json("1\r\n\r\n[2]\r\n".encode(encoding), lines=True) == [1, [2]]
    with pytest.raises(ValueError, match="line 3 column 3"):
        parse_json("1\n\n[2".encode(encoding), lines=True)
