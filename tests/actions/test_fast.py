import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.fft import dct, idct

from gymreel import ConfigError, fit_tokenizer, load_tokenizer
from helpers.motions import motion

PUBLISHED = Path(__file__).parent / "fixtures/published_fast"
ANSWERS = json.loads((PUBLISHED / "answers.json").read_text())
ACTIONS, _ = motion(1000, 14)
CHUNKS = ACTIONS.reshape(-1, 10, 14)


def rounded(normalised):
    return idct(np.around(dct(normalised, axis=-2, norm="ortho") * 10) / 10, axis=-2, norm="ortho")


def unpadded(tokenizer, rows):
    return [row[row != tokenizer.pad_token].tolist() for row in rows]


@pytest.fixture(scope="module")
def tokenizer():
    return fit_tokenizer("fast", ACTIONS, horizon=10)


def test_a_published_folder_gives_its_own_tokens():
    tokenizer = load_tokenizer(PUBLISHED, horizon=10, action_dim=3)
    assert unpadded(tokenizer, tokenizer.encode(ANSWERS["chunks"])) == ANSWERS["tokens"]
    np.testing.assert_allclose(tokenizer.decode(ANSWERS["tokens"]), rounded(ANSWERS["chunks"]), atol=1e-6)


def test_a_published_folder_takes_statistics_or_data():
    q01, q99 = np.array([[0, -4, 1], [1, 4, 1.5]])
    tokenizer = load_tokenizer(PUBLISHED, horizon=10, q01=q01, q99=q99)
    chunks = (np.array(ANSWERS["chunks"]) + 1) / 2 * (q99 - q01 + 1e-6) + q01
    assert unpadded(tokenizer, tokenizer.encode(chunks)) == ANSWERS["tokens"]
    fitted = fit_tokenizer("fast", chunks, pretrained=PUBLISHED)
    assert (fitted.horizon, fitted.vocab_size, fitted.min_token) == (10, 512, -354)
    assert fitted.audit(chunks).pooled_error < 0.02


def test_a_published_folder_must_be_whole_and_sized(tmp_path):
    with pytest.raises(ConfigError, match="horizon="):
        load_tokenizer(PUBLISHED)
    shutil.copy(PUBLISHED / "processor_config.json", tmp_path)
    with pytest.raises(ConfigError, match=r"cannot read tokenizer\.json"):
        load_tokenizer(tmp_path, horizon=10, action_dim=3)


def test_a_fit_loses_only_the_rounding_of_coefficients(tokenizer):
    q01, q99 = np.quantile(ACTIONS, [0.01, 0.99], axis=0).astype(float)
    unseen = np.random.default_rng(0).uniform(q01 - 1, q99 + 1, (20, 10, 14))
    for chunks in (CHUNKS, unseen):
        tokens = tokenizer.encode(chunks)
        assert all(row in tokenizer.token_space for row in tokens)
        expected = (rounded((chunks - q01) / (q99 - q01 + 1e-6) * 2 - 1) + 1) / 2 * (q99 - q01 + 1e-6) + q01
        np.testing.assert_allclose(tokenizer.decode(tokens), expected, atol=1e-5)
        np.testing.assert_array_equal(tokenizer.encode(tokenizer.decode(tokens)), tokens)


def test_the_audit_counts_tokens_against_binning(tokenizer):
    audit = tokenizer.audit(ACTIONS)
    assert audit.tokens_per_chunk == np.mean([len(row) for row in unpadded(tokenizer, tokenizer.encode(CHUNKS))]) < 35
    assert "(binning takes 140)" in str(audit)


@pytest.mark.parametrize("leading", [(), (0,), (2, 3)])
def test_any_leading_axes(tokenizer, leading):
    tokens = tokenizer.encode(np.broadcast_to(CHUNKS[0], (*leading, 10, 14)))
    assert tokens.shape == (*leading, tokenizer.tokens_per_action)
    assert tokenizer.decode(tokens).shape == (*leading, 10, 14)
    assert tokenizer.valid(tokens).shape == leading


def test_tokens_of_the_wrong_length_are_an_error(tokenizer):
    padded = tokenizer.encode(CHUNKS[0])
    [bare] = unpadded(tokenizer, [padded])
    np.testing.assert_array_equal(tokenizer.decode(bare), tokenizer.decode(padded))
    last_dropped = np.where(np.arange(len(padded)) == len(bare) - 1, tokenizer.pad_token, padded)
    for wrong in (bare[:-1], bare * 2, [], last_dropped, padded[:-1], np.roll(padded, 1), [-1, *bare], [0.5], 3):
        assert not tokenizer.valid(wrong)
        with pytest.raises(ValueError, match="token"):
            tokenizer.decode(wrong)
    assert tokenizer.valid([padded, last_dropped]).tolist() == [True, False]


@pytest.mark.parametrize(("value", "message"), [(1800, "range"), (-1800, "range"), (1e38, "range"), (np.nan, "NaN")])
def test_wild_values_are_refused_by_joint(tokenizer, value, message):
    for codec in (tokenizer, load_tokenizer(PUBLISHED, horizon=10, action_dim=14)):
        chunk = np.zeros((10, 14))
        chunk[:, 5] = value
        with pytest.raises(ValueError, match=rf"{message}.* at action_5\b"):
            codec.encode(chunk)


def test_clipping_is_counted_and_on_request():
    chunk = CHUNKS[0].copy()
    chunk[:, 5] = 1800
    tokenizer = fit_tokenizer("fast", CHUNKS, 200, clip=True)
    assert tokenizer.valid(tokenizer.encode(chunk))
    assert tokenizer.audit([chunk, CHUNKS[1]]).clipped.tolist() == [0] * 5 + [0.5] + [0] * 8


def test_a_rare_move_survives_and_a_constant_joint_is_exact():
    actions = np.zeros((1000, 2), np.float32)
    actions[500:505, 0], actions[:, 1] = 0.5, 0.3
    tokenizer = fit_tokenizer("fast", actions, horizon=10)
    assert tokenizer.audit(actions).max_error.tolist() == [pytest.approx(0, abs=0.02), 0]
    assert tokenizer.audit(actions + np.float32([0, 1])).clipped.tolist() == [0, 1]


def test_training_never_sees_a_jump_between_episodes():
    still = [np.full((length, 1), level, np.float32) for length, level in [(13, -1), (3, 1), (30, 1), (9, -1)]]
    twice = fit_tokenizer("fast", still * 2, horizon=8)
    assert twice.audit(still).tokens_per_chunk == 1
    merges = twice.to_dict()["bpe"]["model"]["merges"]
    assert (
        len(merges)
        < 15
        < len(fit_tokenizer("fast", np.concatenate(still * 2), horizon=8).to_dict()["bpe"]["model"]["merges"])
    )


def test_a_fine_scale_lowers_the_error(tokenizer):
    fine = fit_tokenizer("fast", CHUNKS, 300, scale=200)
    assert fine.audit(ACTIONS).pooled_error < tokenizer.audit(ACTIONS).pooled_error / 10
    assert fine.valid(fine.encode(CHUNKS)).all()


def test_a_chunk_is_never_cut_to_fit(tokenizer):
    with pytest.raises(ValueError, match="max_tokens=3"):
        fit_tokenizer("fast", CHUNKS, 100, max_tokens=3).encode(CHUNKS)
    with pytest.raises(ValueError, match=r"chunks of shape \(10, 14\)"):
        tokenizer.encode(ACTIONS[:9])


@pytest.mark.parametrize("options", [{"horizon": 0}, {"scale": 0}, {"scale": 1e6}, {"vocab_size": 50}])
def test_arguments_are_checked(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        fit_tokenizer("fast", ACTIONS, **options)


def test_entries_that_spell_no_byte_change_no_id():
    folder = Path(__file__).parent / "fixtures" / "narrow_fast"
    tokenizer = load_tokenizer(folder)
    tokens = tokenizer.encode((motion(1600, 6)[0] / 3).astype(float).reshape(-1, 16, 6))
    assert [row[row != tokenizer.pad_token].tolist() for row in tokens] == json.loads(
        (folder / "answers.json").read_text()
    )


def test_relative_chunks_code_the_move_from_their_first_state(tmp_path):
    actions, states = motion(400, 4)
    tokenizer = fit_tokenizer("fast", actions, 200, horizon=10, relative=True, state=states)
    tokenizer.save(tmp_path / "fast.json")
    chunks, starts = actions.reshape(-1, 10, 4), states[::10]
    tokens = tokenizer.encode(chunks, starts)
    np.testing.assert_allclose(load_tokenizer(tmp_path / "fast.json").decode(tokens, starts + 9), chunks + 9, atol=0.1)
    assert tokenizer.audit(actions, states).max_error.max() < 0.1
    assert tokenizer.valid(tokenizer.token_space.sample())
