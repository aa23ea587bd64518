import json

import numpy as np
import pytest
from gymnasium import spaces

from gymreel import ConfigError, RT1Tokenizer

SPACE = spaces.Dict(terminate=spaces.MultiBinary(3), move=spaces.Box(-1, 1, (2,)), grip=spaces.Box(0, 1, (1,)))
ORDER = ["terminate", "move", "grip"]
ACTION = {"terminate": [0, 0, 1], "move": [0.9, -7], "grip": [0.5]}


@pytest.mark.parametrize("case", [0, 1])
def test_equals_the_original_bit_for_bit(samples, case):
    expected = json.loads((samples / "expected/rt1-tokens.json").read_text())[case]
    entries = {
        key: spaces.Box(*bounds, np.shape(expected["action"][key])[1:]) for key, bounds in expected["bounds"].items()
    }
    entries |= {key: spaces.MultiBinary(length) for key, length in expected["one_hot"].items()}
    tokenizer = RT1Tokenizer(spaces.Dict(entries), expected["vocab_size"], expected["order"])
    assert tokenizer.encode(expected["action"]).tolist() == expected["tokens"]
    assert {key: values.tolist() for key, values in tokenizer.decode(expected["tokens"]).items()} == expected["decoded"]


def test_keeps_the_originals_float32_faults():
    tokenizer = RT1Tokenizer(spaces.Box(-1, 1, (1,)))
    tokens = np.arange(256)[:, None]
    assert (tokenizer.encode(tokenizer.decode(tokens)) != tokens).sum() == 63
    assert tokenizer.decode(tokenizer.encode([0])) == pytest.approx(-1 / 255, rel=1e-4)


def test_order_fixes_the_tokens_and_may_pick_a_subset():
    assert RT1Tokenizer(SPACE, order=ORDER).encode(ACTION).tolist() == [2, 242, 0, 127]
    subset = RT1Tokenizer(SPACE, order=["grip", "terminate"])
    assert subset.encode(ACTION).tolist() == [127, 2]
    assert list(subset.decode([255, 1])) == ["grip", "terminate"]


@pytest.mark.parametrize("order", [["mvoe"], ["move", "move"], [], "move", {"move", "grip"}])
def test_order_is_checked(order):
    with pytest.raises(ConfigError, match="order"):
        RT1Tokenizer(SPACE, order=order)


@pytest.mark.parametrize("flags", [[0, 0, 0], [1, 1, 0], [0.5, 0.5, 0], [2, -1, 0], [np.nan, 1, 0]])
def test_flags_that_are_not_one_hot_are_refused(flags):
    with pytest.raises(ValueError, match="terminate must be one-hot"):
        RT1Tokenizer(SPACE).encode({**ACTION, "terminate": flags})


@pytest.mark.parametrize(("token", "flags"), [(2, [0, 0, 1]), (3, [1, 0, 0]), (255, [1, 0, 0])])
def test_a_token_past_the_classes_is_class_0(token, flags):
    assert RT1Tokenizer(SPACE, order=["terminate"]).decode([token])["terminate"].tolist() == flags


@pytest.mark.parametrize("leading", [(2, 5), (300, 301)])
def test_batch_and_time_axes(leading):
    tokenizer = RT1Tokenizer(SPACE, order=ORDER)
    tokens = tokenizer.encode({key: np.tile(values, (*leading, 1)) for key, values in ACTION.items()})
    np.testing.assert_array_equal(tokens, np.tile([2, 242, 0, 127], (*leading, 1)), strict=True)
    assert tokenizer.decode(tokens)["terminate"].shape == (*leading, 3)
    with pytest.raises(ValueError, match="leading axes"):
        tokenizer.encode({**ACTION, "move": np.zeros((*leading, 2))})


def test_bounds_may_differ_by_dimension_and_have_no_width():
    tokenizer = RT1Tokenizer(spaces.Box(np.float32([0, -10, 3]), np.float32([1, 10, 3])), vocab_size=11)
    assert tokenizer.encode([0.55, 5, 8]).tolist() == [5, 7, 0]
    assert tokenizer.decode([5, 10, 6]).tolist() == [0.5, 10, 3]
