import json

import numpy as np
import pytest
from gymnasium import spaces

from gymreel import ConfigError, OpenVLATokenizer, fit_tokenizer, load_tokenizer

STATISTICS = {
    "q01": [-0.03, -1.2, 0.4, 0.0],
    "q99": [0.028, 0.7, 0.4, 1.0],
    "min": [-0.4, -2.0, 0.4, 0.0],
    "max": [0.4, 3.0, 0.4, 1.0],
    "mask": [True, True, True, False],
}


def published_ids(normalised, bins=256):
    return 32000 - np.digitize(np.clip(normalised, -1, 1), np.linspace(-1, 1, bins))


@pytest.fixture
def checkpoint(tmp_path):
    (tmp_path / "dataset_statistics.json").write_text(
        json.dumps({"bridge": {"action": STATISTICS, "num_transitions": 9}})
    )
    return tmp_path


def test_the_ends_of_the_range():
    tokenizer = OpenVLATokenizer(spaces.Box(-1, 1, (3,)))
    assert tokenizer.encode([-1, 0, 1]).tolist() == [31999, 31872, 31744]
    np.testing.assert_allclose(tokenizer.decode([31999, 31872, 31744]), [-0.99608, 0, 0.99608], atol=1e-5)
    for outside in (31743, 32000, 5):
        assert np.full(3, outside) not in tokenizer.token_space
        with pytest.raises(ValueError, match="from 31744 to 31999"):
            tokenizer.decode([outside] * 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bins", [2, 256, 257, 1000])
def test_equals_digitize_at_every_edge(bins, dtype):
    edges = np.linspace(-1, 1, bins).astype(dtype)
    values = np.concatenate([edges, np.nextafter(edges, 2), np.nextafter(edges, -2), dtype([-9, 9])])[:, None]
    tokenizer = OpenVLATokenizer(spaces.Box(-1, 1, (1,)), bins)
    np.testing.assert_array_equal(tokenizer.encode(values), published_ids(values, bins))
    np.testing.assert_array_equal([tokenizer.encode(value) for value in values], published_ids(values, bins))


def test_a_checkpoints_statistics_give_its_ids_and_actions(checkpoint):
    q01, q99, low, high, mask = map(np.array, STATISTICS.values())
    actions = np.random.default_rng(0).uniform(q01 - 0.01, q99 + 0.01, (200_000, 4)).astype("f4")
    scaled = np.clip(2 * (actions - q01.astype("f4")) / (q99 - q01 + 1e-8).astype("f4") - 1, -1, 1)
    ids = published_ids(np.where(low == high, 0, np.where(mask, scaled, actions)))
    centres = -1 + (np.clip(32000 - ids - 1, 0, 254) + 0.5) * 2 / 255
    for path in (checkpoint, checkpoint / "dataset_statistics.json"):
        tokenizer = load_tokenizer(path)
        np.testing.assert_array_equal(tokenizer.encode(actions), ids)
        expected = np.where(mask, 0.5 * (centres + 1) * (q99 - q01) + q01, centres)
        np.testing.assert_allclose(tokenizer.decode(ids), expected, atol=1e-7)


def test_several_datasets_need_a_key(tmp_path):
    bare = {"q01": [0, 0], "q99": [2, 4]}
    (tmp_path / "config.json").write_text(
        json.dumps({"norm_stats": {"a": {"action": STATISTICS}, "b": {"action": bare}}})
    )
    with pytest.raises(ConfigError, match=r"unnorm_key=: a, b"):
        load_tokenizer(tmp_path)
    with pytest.raises(ConfigError, match="unknown unnorm_key 'c'"):
        load_tokenizer(tmp_path, unnorm_key="c")
    tokenizer = load_tokenizer(tmp_path, unnorm_key="b")
    assert tokenizer.encode([1, 0]).tolist() == [31872, 31999]
    tokenizer.save(tmp_path / "saved.json")
    assert load_tokenizer(tmp_path / "saved.json") == tokenizer


def test_grippers_are_masked_out_on_request_and_never_by_guess():
    rng = np.random.default_rng(0)
    actions = rng.uniform(-2.2, 2.2, (1000, 14)).clip(-2, 2).astype("f4")
    actions[:, [6, 13]] = rng.integers(2, size=(1000, 2))
    mask = ~np.isin(range(14), [6, 13])
    space = spaces.Box(actions.min(axis=0), actions.max(axis=0))
    for tokenizer in (fit_tokenizer("openvla", actions, mask=mask), OpenVLATokenizer(space, mask=mask)):
        tokens = tokenizer.encode(actions)
        np.testing.assert_array_equal(tokens[:, ~mask], published_ids(actions[:, ~mask]))
        np.testing.assert_allclose(tokenizer.decode(tokens), actions, atol=2.001 / 255)
    assert set(fit_tokenizer("openvla", actions).encode(actions)[:, 13]) == {31999, 31744}


@pytest.mark.parametrize(
    "options", [{"mask": [1]}, {"mask": [0, 6]}, {"q01": [5, 0]}, {"vocab_size": 255}, {"bins": 1}]
)
def test_arguments_are_checked(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        OpenVLATokenizer(spaces.Box(-1, 1, (2,)), **options)
