"""The kinds `uniform`, `quantile` and `fitted`, plain and relative."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gymreel import ConfigError, fit_tokenizer
from helpers.motions import OURS, motion

ACTIONS, STATES = motion(2000)
RECORDINGS = arrays(np.float32, (30, 2), elements=st.floats(-1024, 1024, width=32))


def all_levels(tokenizer, state=None):
    return tokenizer.decode(np.arange(tokenizer.vocab_size)[:, None].repeat(tokenizer.tokens_per_action, 1), state)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("kind", OURS)
@given(actions=RECORDINGS, states=RECORDINGS, vocab_size=st.sampled_from([2, 3, 4, 17, 256, 1000]))
def test_every_token_in_use_survives_decode_then_encode(kind, relative, actions, states, vocab_size):
    tokenizer = fit_tokenizer(kind, actions, vocab_size, relative=relative, state=states)
    tokens = tokenizer.encode(actions, states)
    np.testing.assert_array_equal(tokenizer.encode(tokenizer.decode(tokens, states), states), tokens)


@pytest.mark.parametrize("kind", OURS)
def test_a_value_gets_its_nearest_level(kind):
    tokenizer = fit_tokenizer(kind, ACTIONS)
    actions = np.random.default_rng(0).uniform(ACTIONS.min(axis=0), ACTIONS.max(axis=0), (2000, 4)).astype("f4")
    error = np.abs(tokenizer.decode(tokenizer.encode(actions)) - actions)
    nearest = np.abs(all_levels(tokenizer)[:, None] - actions).min(axis=0)
    inner = (actions > all_levels(tokenizer)[2]) & (actions < all_levels(tokenizer)[-3])  # Ends may be clipped.
    np.testing.assert_allclose(error[inner], nearest[inner], atol=1e-6)


@pytest.mark.parametrize("kind", OURS)
def test_decoding_stays_in_the_range_and_the_audit_counts_clipping(kind):
    tokenizer = fit_tokenizer(kind, ACTIONS)
    assert all(level in tokenizer.action_space for level in all_levels(tokenizer))
    far = np.float32([[-50] * 4, [50] * 4, ACTIONS[0], ACTIONS[1]])
    decoded = tokenizer.decode(tokenizer.encode(far[:2]))
    assert (np.abs(decoded - [ACTIONS.min(axis=0), ACTIONS.max(axis=0)]) <= np.ptp(ACTIONS, axis=0) / 500).all()
    assert tokenizer.audit(far).clipped.tolist() == [0.5] * 4


@pytest.mark.parametrize("kind", OURS)
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-0.3, 2), (-1e-4, 5), (0, 1), (-3, 0)])
def test_zero_is_exact(kind, low, high):
    tokenizer = fit_tokenizer(kind, np.linspace([low], [high], 998, dtype=np.float32))
    assert tokenizer.decode(tokenizer.encode([0.0])) == 0


def test_uniform_is_an_even_grid_that_wastes_at_most_one_token():
    tokenizer = fit_tokenizer("uniform", spaces.Box(np.float32([-1, 2, -0.7]), np.float32([1, 3, 0.1])))
    sweep = np.linspace(tokenizer.action_space.low, tokenizer.action_space.high, 5000)
    tokens = tokenizer.encode(sweep)
    assert min(len(np.unique(column)) for column in tokens.T) >= 255
    np.testing.assert_array_equal(tokenizer.encode(tokenizer.decode(tokens)), tokens)
    assert np.ptp(np.diff(all_levels(tokenizer)[2:-2], axis=0), axis=0).max() < 1e-6


def test_quantile_uses_its_tokens_about_equally():
    actions = np.random.default_rng(0).triangular(0, 1, 3, (100_000, 1))
    counts = np.bincount(fit_tokenizer("quantile", actions).encode(actions).ravel())
    assert len(counts) == 256
    assert np.percentile(counts, 90) < 1.15 * np.percentile(counts, 10)  # A few tokens go to the thin tails.


@pytest.mark.parametrize(("kind", "widest"), [("fitted", 2), ("quantile", 4)])
@given(middles=st.lists(st.floats(-2, 2), min_size=2, max_size=4))
def test_a_stretch_without_data_is_no_gap(kind, widest, middles):
    rng = np.random.default_rng(0)
    clusters = np.concatenate([rng.normal(middle, 0.01, (3000, 1)) for middle in middles])
    levels = all_levels(fit_tokenizer(kind, clusters))
    assert np.diff(levels, axis=0).max() <= widest * np.ptp(clusters) / 255 * 1.0001


def test_fitted_beats_uniform_on_new_data_of_the_same_kind():
    seen, unseen = np.random.default_rng(0).laplace(size=(2, 50_000, 3)).clip(-8, 8)
    errors = {kind: fit_tokenizer(kind, seen).audit(unseen).pooled_error for kind in OURS}
    assert errors["fitted"] < min(errors["uniform"] / 1.5, errors["quantile"])


@pytest.mark.parametrize("kind", OURS)
def test_relative_tokens_code_the_move_and_not_the_place(kind):
    tokenizer = fit_tokenizer(kind, ACTIONS, relative=True, state=STATES)
    assert tokenizer.audit(ACTIONS, STATES).pooled_error < fit_tokenizer(kind, ACTIONS).audit(ACTIONS).pooled_error / 5
    tokens = tokenizer.encode(ACTIONS, state=STATES)
    np.testing.assert_allclose(tokenizer.decode(tokens, state=STATES + 9), ACTIONS + 9, atol=0.003)
    np.testing.assert_array_equal(tokenizer.decode(tokenizer.encode(STATES, STATES), STATES), STATES)


@pytest.mark.parametrize("kind", ["quantile", "fitted"])
def test_relative_levels_reach_moves_larger_than_any_seen(kind):
    tokenizer = fit_tokenizer(kind, ACTIONS, relative=True, state=STATES)
    move = 3 * (ACTIONS - STATES).max(axis=0)
    np.testing.assert_allclose(tokenizer.decode(tokenizer.encode(move, np.zeros(4)), np.zeros(4)), move, rtol=0.2)


@pytest.mark.parametrize(
    ("state", "message"), [(None, "state="), (np.zeros(3), "4 joints"), ([0, np.nan, 0, 0], "state is NaN.*action_1")]
)
def test_relative_tokens_need_a_fitting_state(state, message):
    tokenizer = fit_tokenizer("uniform", ACTIONS, relative=True, state=STATES)
    with pytest.raises(ValueError, match=message):
        tokenizer.encode(ACTIONS[0], state)
    with pytest.raises(ValueError, match=message):
        tokenizer.decode([0, 0, 0, 0], state)


@pytest.mark.parametrize(
    ("kind", "data", "options", "message"),
    [
        ("unifrom", ACTIONS, {}, "did you mean 'uniform'"),
        ("uniform", ACTIONS, {"relativ": True}, "did you mean 'relative'"),
        ("uniform", ACTIONS, {"relative": "false"}, "relative must be"),
        ("rt1", ACTIONS, {"relative": True}, "option of the rt1 tokenizer"),
        ("uniform", ACTIONS, {"vocab_size": 1}, "vocab_size"),
        ("fitted", ACTIONS, {"vocab_size": 10**9}, "vocab_size"),
        ("uniform", ACTIONS, {"relative": True}, "state="),
        ("fitted", ACTIONS, {"relative": True, "state": STATES[1:]}, "one row for each action"),
        ("uniform", ACTIONS, {"names": ["a"]}, "4 joints"),
        ("uniform", ACTIONS[:0], {}, "no actions"),
        ("uniform", ACTIONS[0], {}, r"\(N, A\) array"),
        ("uniform", "recordings/", {}, "open_dataset"),
        ("uniform", spaces.Box(0, np.inf, (2,)), {}, "does not bound action_0, action_1"),
        ("uniform", spaces.Text(5), {}, "Box"),
        ("fitted", spaces.Box(0, 1, (2,)), {}, "needs recorded actions"),
    ],
)
def test_bad_arguments_are_named(kind, data, options, message):
    with pytest.raises(ConfigError, match=message):
        fit_tokenizer(kind, data, **options)


@pytest.mark.parametrize(
    ("kind", "relative", "gain"), [("uniform", False, 1.85), ("fitted", False, 2.3), ("fitted", True, 4)]
)
def test_precision_on_teleoperated_episodes(samples, kind, relative, gain):
    episodes = [np.load(path) for path in sorted((samples / "teleop").glob("*.npz"))]
    actions, states = (np.concatenate([episode[key] for episode in episodes]) for key in ("action", "state"))

    def error(tokenizer):
        decoded = tokenizer.decode(tokenizer.encode(actions, states), states)
        return np.sqrt(np.mean(((decoded - actions) / np.ptp(actions, axis=0)) ** 2))

    assert error(fit_tokenizer("rt1", actions)) > gain * error(
        fit_tokenizer(kind, actions, relative=relative, state=states)
    )
