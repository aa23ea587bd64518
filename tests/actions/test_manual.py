"""Promises of the page on tokenizers that no other test holds, and arguments of a plausible but other type."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import gymreel
from gymreel import ConfigError, fit_tokenizer, load_tokenizer
from helpers.motions import OURS, motion
from helpers.poses import recording

ACTIONS, STATES = motion(400, 3)


def levels_of(tokenizer):
    return tokenizer.decode(np.arange(tokenizer.vocab_size)[:, None].repeat(3, axis=1), np.zeros(3))


def test_vocabulary_sizes():
    sizes = {kind: fit_tokenizer(kind, ACTIONS).vocab_size for kind in gymreel.actions.KINDS}
    assert sizes == {"uniform": 256, "quantile": 256, "fitted": 256, "rt1": 256, "openvla": 32000, "fast": 1024}
    assert fit_tokenizer("uniform", ACTIONS, 65_536).token_space.nvec.tolist() == [65_536] * 3
    with pytest.raises(ConfigError, match="65536"):
        fit_tokenizer("uniform", ACTIONS, 65_537)


@pytest.mark.parametrize("kind", ["uniform", "rt1", "openvla"])
def test_a_space_is_enough(kind):
    tokenizer = fit_tokenizer(kind, spaces.Box(-2, 2, (3,)))
    np.testing.assert_allclose(tokenizer.decode(tokenizer.encode([-1.5, 0, 1.9])), [-1.5, 0, 1.9], atol=0.016)


@pytest.mark.parametrize("kind", OURS)
def test_room_covers_a_quarter_of_the_range_at_each_end(kind):
    low, high = ACTIONS.min(axis=0), ACTIONS.max(axis=0)
    beyond = np.stack([low - 0.249 * (high - low), high + 0.249 * (high - low)])
    assert fit_tokenizer(kind, ACTIONS).clipped(beyond).all()
    assert not fit_tokenizer(kind, ACTIONS, room=0.25).clipped(beyond).any()
    assert not fit_tokenizer(kind, ACTIONS, space=spaces.Box(-9, 9, (3,))).clipped(beyond).any()


@pytest.mark.parametrize(("kind", "steps"), [("fitted", 2), ("quantile", 4)])
@pytest.mark.parametrize("seed", range(3))
def test_no_gap_is_wider_than_promised(kind, steps, seed):
    actions = np.random.default_rng(seed).standard_cauchy((2000, 3)).astype(np.float32)
    levels = levels_of(fit_tokenizer(kind, actions))
    assert (np.diff(levels, axis=0).max(axis=0) <= 1.001 * steps * np.ptp(actions, axis=0) / 255).all()


def test_bounds_come_from_every_step_where_levels_come_from_a_sample(monkeypatch):
    monkeypatch.setattr("gymreel.actions.samples._MOST_NUMBERS", 100)
    actions = ACTIONS.copy()
    actions[201] = 7
    for options in ({}, {"relative": True, "state": STATES}):
        assert not fit_tokenizer("fitted", actions, **options).clipped(actions, STATES).any()


def test_relative_levels_spend_an_eighth_beyond_the_fit_and_the_sum_is_not_clipped():
    tokenizer = fit_tokenizer("fitted", ACTIONS, state=STATES, relative=True)
    levels, moves = levels_of(tokenizer), ACTIONS - STATES
    beyond = (levels < moves.min(axis=0) - 1e-6) | (levels > moves.max(axis=0) + 1e-6)
    assert beyond.sum(axis=0).tolist() == [32] * 3
    np.testing.assert_allclose(levels[-1] - moves.max(axis=0), np.ptp(ACTIONS, axis=0) / 2, rtol=1e-4)
    assert tokenizer.decode([255] * 3, ACTIONS.max(axis=0)) not in tokenizer.action_space
    even = levels_of(fit_tokenizer("uniform", ACTIONS, state=STATES, relative=True))
    np.testing.assert_allclose(even[[0, -1]], [moves.min(axis=0), moves.max(axis=0)], atol=1e-3)


def test_the_usual_horizon_of_fast(tmp_path):
    assert fit_tokenizer("fast", recording(tmp_path / "long", [ACTIONS])).horizon == 50
    assert fit_tokenizer("fast", recording(tmp_path / "short", [ACTIONS[:31]])).horizon == 30
    assert fit_tokenizer("fast", ACTIONS).horizon == 25
    assert fit_tokenizer("fast", ACTIONS.reshape(10, 40, 3)).horizon == 40


def test_a_sample_of_fasts_token_space_decodes():
    tokenizer = fit_tokenizer("fast", ACTIONS, horizon=10)
    tokenizer.token_space.seed(0)
    assert tokenizer.valid([tokenizer.token_space.sample() for _ in range(20)]).all()


def test_check_fits_compares_shapes_and_names(tmp_path):
    ds = recording(tmp_path, [ACTIONS], {"joints": ["a", "b", "c"]})
    fit_tokenizer("uniform", ACTIONS).check_fits(ds)
    fit_tokenizer("uniform", ds).check_fits(spaces.Box(-1, 1, (3,)))
    with pytest.raises(ConfigError, match="the dataset has a, b, c"):
        fit_tokenizer("uniform", ACTIONS, names=["b", "a", "c"]).check_fits(ds)
    with pytest.raises(ConfigError, match=r"shape \(4,\)"):
        fit_tokenizer("uniform", ds).check_fits(spaces.Box(-1, 1, (4,)))


def test_arguments_of_other_types_mean_the_same(tmp_path):
    usual = fit_tokenizer("fitted", ACTIONS, 64, state=STATES, names=["a", "b", "c"], relative=["b"], horizon=4)
    for names, relative in ((np.array(["a", "b", "c"]), "b"), (iter("abc"), {"b"}), (("a", "b", "c"), np.array(["b"]))):
        options = {"state": STATES.tolist(), "names": names, "relative": relative, "horizon": np.float32(4)}
        assert fit_tokenizer(np.str_("fitted"), ACTIONS, np.array(64), **options) == usual
    assert fit_tokenizer("rt1", ACTIONS, relative=np.False_) == fit_tokenizer("rt1", ACTIONS)
    usual.save(str(tmp_path / "tokens.json"))
    assert load_tokenizer(tmp_path / "tokens.json") == usual
    tokens = usual.encode(ACTIONS, STATES)
    for dtype in (np.uint8, np.int32, np.float16):
        np.testing.assert_array_equal(usual.decode(tokens.astype(dtype), STATES), usual.decode(tokens, STATES))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_tokenizer("uniform", ACTIONS, names="abc"), "names must list"),
        (lambda: fit_tokenizer("uniform", ACTIONS, names={"a", "b", "c"}), "names must list"),
        (lambda: fit_tokenizer("uniform", ACTIONS, names=3), "names must list"),
        (lambda: fit_tokenizer("uniform", ACTIONS, True), "vocab_size must be"),
        (lambda: fit_tokenizer("uniform", ACTIONS, state=STATES, relative=[True, False, True]), "list of names"),
        (lambda: fit_tokenizer("uniform", ACTIONS, state=STATES, relative=[0, 1]), "list of names"),
        (lambda: fit_tokenizer("uniform", Path("recordings")), "a dataset from open_dataset"),
        (lambda: fit_tokenizer("uniform", [[1, 2], [3]]), "a dataset from open_dataset"),
        (lambda: fit_tokenizer("uniform", ACTIONS, space=(-1, 1)), "need a Gymnasium Box"),
        (lambda: fit_tokenizer("openvla", ACTIONS, mask=[0, 1, 2]), "true or false"),
        (lambda: fit_tokenizer("fast", ACTIONS, scale=True), "scale must be"),
        (lambda: fit_tokenizer("fast", ACTIONS, pretrained=True), "pretrained must be a path"),
        (lambda: fit_tokenizer("uniform", ACTIONS).check_fits("recordings"), "a dataset or an action space"),
        (lambda: fit_tokenizer("uniform", ACTIONS).save(None), "path"),
        (lambda: gymreel.RT1Tokenizer(spaces.Dict(a=spaces.Discrete(2)), order=True), "order must be"),
        (lambda: load_tokenizer({"kind": "uniform"}), "path must be a path"),
        (lambda: gymreel.open_dataset(".", robot={"joints": ["a"]}), "robot must be a path"),
    ],
)
def test_arguments_of_other_types_are_refused_by_name(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
