"""Constrained decoding: every row that follows the mask decodes, and every label follows it."""

from pathlib import Path

import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, fit_io
from helpers.poses import recording, waves

PUBLISHED = Path(__file__).parents[1] / "actions/fixtures/published_fast"
TOKENIZERS = {
    **{kind: kind for kind in ("uniform", "quantile", "fitted", "rt1", "openvla")},
    "fast": {"kind": "fast", "vocab_size": 300},
    "fast with three bytes": {"kind": "fast", "vocab_size": 200, "scale": 100},
    "fast with a short row": {"kind": "fast", "vocab_size": 300, "max_tokens": 18},
    "published fast": {"kind": "fast", "pretrained": PUBLISHED},
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return recording(tmp_path_factory.mktemp("waves"), [waves(100, 3, seed) for seed in range(3)])


def random_rows(io, count=40):
    rng, rows = np.random.default_rng(0), np.zeros((count, 0), int)
    while (allowed := io.allowed_tokens(rows)).any():
        assert allowed.any(axis=1).all()
        rows = np.c_[rows, (rng.random(allowed.shape) + allowed).argmax(axis=1)]
    return rows.reshape(count, *io.action_space.shape)


def assert_follow_the_mask(io, labels):
    rows = labels.reshape(len(labels), -1)
    for place in range(rows.shape[1]):
        assert io.allowed_tokens(rows[:, :place])[np.arange(len(rows)), rows[:, place]].all()


@pytest.mark.parametrize("name", TOKENIZERS)
def test_rows_that_follow_the_mask_decode_and_labels_follow_it(ds, name):
    io = fit_io(ds, horizon=4, tokenizer=TOKENIZERS[name])
    assert np.isfinite(io.decode(random_rows(io))).all()
    assert_follow_the_mask(io, next(iter(gymreel.batches(ds, io, 100))).action)
    assert io.allowed_tokens([]).shape == ((io.action_space.start + io.action_space.nvec).max(),)
    assert io.allowed_tokens(np.zeros((2, 5, 0), int)).shape[:2] == (2, 5)


@pytest.mark.parametrize("name", [name for name in TOKENIZERS if "fast" in name])
def test_a_changed_row_follows_the_mask_just_if_it_decodes(ds, name):
    io, rng = fit_io(ds, horizon=4, tokenizer=TOKENIZERS[name]), np.random.default_rng(1)
    rows = random_rows(io).repeat(20, axis=0)
    rows[np.arange(800), rng.integers(0, 14, 800)] = rng.integers(0, io.tokenizer.pad_token + 1, 800)
    follows = io.allowed_tokens(rows[:, :-1])[np.arange(800), rows[:, -1]]
    assert 0 < follows.sum() < 800
    np.testing.assert_array_equal(follows, io.valid(rows))


def test_a_mixture_has_one_vocabulary_and_a_mask_for_each_source(ds, tmp_path):
    mixture = gymreel.mix([ds, recording(tmp_path, [waves(100, 5, 7)])])
    for name in ("uniform", "fast"):
        io = fit_io(mixture, horizon=4, relative=True, tokenizer=TOKENIZERS[name])
        batch = next(iter(gymreel.batches(mixture, io, 100)))
        for number in range(2):
            assert io.source(number).valid(random_rows(io.source(number))).all()
            assert_follow_the_mask(io.source(number), batch.action[batch.source == number])
    first, second = (source.tokenizer.to_dict() for source in io.sources)
    assert (first["bpe"], first["max_tokens"]) == (second["bpe"], second["max_tokens"])


@pytest.mark.parametrize("prefix", [3, [0.5], [-1], [10**6], [0] * 1000])
@pytest.mark.parametrize("name", ["uniform", "fast"])
def test_a_wrong_prefix_is_refused(ds, name, prefix):
    with pytest.raises(ValueError, match="prefix"):
        fit_io(ds, horizon=4, tokenizer=TOKENIZERS[name]).allowed_tokens(prefix)


def test_an_io_without_tokens_has_no_mask(ds):
    with pytest.raises(ConfigError, match="with a tokenizer"):
        fit_io(ds).allowed_tokens([])
