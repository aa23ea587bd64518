"""What holds for every kind that gives a joint one token a step."""

import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from gymreel import ConfigError, fit_tokenizer
from helpers.motions import BINNED, OURS, motion

ACTIONS, STATES = motion()
NAMES = ["waist", "shoulder", "elbow", "gripper"]


@pytest.fixture(params=BINNED)
def tokenizer(request):
    return fit_tokenizer(request.param, ACTIONS, names=NAMES)


def test_tokens_lie_in_the_token_space_and_decode_near_the_action(tokenizer):
    tokens = tokenizer.encode(ACTIONS)
    assert tokenizer.tokens_per_action == 4
    assert all(row in tokenizer.token_space for row in tokens)
    decoded = tokenizer.decode(tokens)
    assert decoded.dtype == np.float32
    assert (np.abs(decoded - ACTIONS) / np.ptp(ACTIONS, axis=0)).max() < 2.1 / 255


@pytest.mark.parametrize("leading", [(), (0,), (1,), (5, 3), (2, 0, 3)])
def test_any_leading_axes(tokenizer, leading):
    actions = np.broadcast_to(ACTIONS[7], (*leading, 4))
    tokens = tokenizer.encode(actions)
    np.testing.assert_array_equal(tokens, np.broadcast_to(tokenizer.encode(ACTIONS)[7], actions.shape), strict=True)
    assert tokenizer.decode(tokens).shape == actions.shape
    assert tokenizer.valid(tokens).shape == leading


def test_a_large_batch_equals_its_rows_taken_alone(tokenizer):
    actions = np.random.default_rng(0).normal(0.5, 1, (3, 100_001, 4)).astype(np.float32)
    tokens = tokenizer.encode(actions)
    decoded = tokenizer.decode(tokens)
    for place in [*np.random.default_rng(1).integers((3, 100_001), size=(300, 2)), (2, -1)]:
        np.testing.assert_array_equal(tokens[tuple(place)], tokenizer.encode(actions[tuple(place)]))
        np.testing.assert_array_equal(decoded[tuple(place)], tokenizer.decode(tokens[tuple(place)]))
    actions[2, -1, 1], tokens[2, -1, 2] = np.nan, -1
    with pytest.raises(ValueError, match="shoulder"):
        tokenizer.encode(actions)
    with pytest.raises(ValueError, match="elbow"):
        tokenizer.decode(tokens)


def test_inputs_are_left_alone_and_may_be_lists(tokenizer):
    actions = ACTIONS * 3
    actions.flags.writeable = False
    tokens = tokenizer.encode(actions)
    tokens.flags.writeable = False
    np.testing.assert_array_equal(tokenizer.encode(actions.tolist()), tokens)
    for form in (tokens.tolist(), tokens.astype(np.uint16), tokens.astype(np.float32)):
        np.testing.assert_array_equal(tokenizer.decode(form), tokenizer.decode(tokens))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_is_refused_by_joint(tokenizer, bad):
    actions = ACTIONS.copy()
    actions[5, 2] = bad
    for given in (actions, actions[5]):
        with pytest.raises(ValueError, match=r"NaN or infinite at elbow$"):
            tokenizer.encode(given)
    with pytest.raises(ValueError, match="elbow"):
        fit_tokenizer(tokenizer.kind, actions, names=NAMES)


@pytest.mark.parametrize("action", [np.zeros(3), np.zeros((4, 1)), 0.5, None, {"arm": np.zeros(4)}, list("abcd")])
def test_an_action_of_another_shape_is_refused(tokenizer, action):
    with pytest.raises(ValueError, match="action must"):
        tokenizer.encode(action)


def test_tokens_outside_the_space_are_refused(tokenizer):
    first = tokenizer.token_space.start[0]
    good = tokenizer.encode(ACTIONS[0])
    for bad in (first - 1, first + 256, first + 0.5, np.nan):
        tokens = np.array([good, [*good[:3], bad]])
        assert tokenizer.valid(tokens).tolist() == [True, False]
        with pytest.raises(ValueError, match="not a token of gripper"):
            tokenizer.decode(tokens)
    assert not tokenizer.valid(good[:3])
    with pytest.raises(ValueError, match="4 whole-number tokens"):
        tokenizer.decode(good[:3])


@pytest.mark.parametrize("kind", ["rt1", "openvla"])
def test_tokens_are_clipped_on_request(kind):
    tokenizer = fit_tokenizer(kind, ACTIONS, clip_tokens=True)
    first = tokenizer.token_space.start[0]
    wild, tame = first + np.array([[-1, 256, -900, 900], [0, 255, 0, 255]])
    assert tokenizer.valid(wild)
    np.testing.assert_array_equal(tokenizer.decode(wild), tokenizer.decode(tame))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("kind", "relative"), [*((kind, False) for kind in BINNED), *((kind, True) for kind in OURS)])
def test_constant_joints_come_back_exactly(kind, relative, dtype):
    actions = ACTIONS.astype(dtype)
    actions[:, 1:3] = 0.1, 0
    tokenizer = fit_tokenizer(kind, actions, relative=relative, state=STATES)
    decoded = tokenizer.decode(tokenizer.encode(actions, STATES), STATES)
    np.testing.assert_array_equal(decoded[:, 1:3], actions[:, 1:3], strict=True)


@pytest.mark.parametrize("kind", BINNED)
def test_a_rare_move_survives_or_the_audit_reports_its_loss(kind):
    actions = np.zeros((1000, 1), np.float32)
    actions[500:505] = 0.5
    audit = fit_tokenizer(kind, actions).audit(actions)
    assert (audit.max_error[0], audit.clipped[0]) == ((0.5, 0.005) if kind == "openvla" else (0, 0))


@pytest.mark.parametrize("kind", BINNED)
def test_nested_dicts_keep_their_structure_and_their_classes(kind):
    arm = spaces.Dict(pose=spaces.Box(-1, 2, (2, 3)), grip=spaces.Box(0, 1, ()))
    classes = {"mode": spaces.Discrete(5, start=-2), "gears": spaces.MultiDiscrete([3, 7])}
    space = spaces.Dict({"arm": arm, **classes}, seed=0)
    actions = [space.sample() for _ in range(50)]
    stacked = concatenate(space, actions, create_empty_array(space, len(actions)))
    tokenizer = fit_tokenizer(kind, space if kind == "openvla" else stacked, space=space)
    for action in actions:
        decoded = tokenizer.decode(tokenizer.encode(action))
        assert decoded in space
        assert (decoded["mode"], *decoded["gears"]) == (action["mode"], *action["gears"])
        np.testing.assert_allclose(decoded["arm"]["pose"], action["arm"]["pose"], atol=0.03)
    with pytest.raises(ValueError, match="mode holds 3"):
        tokenizer.encode({**actions[0], "mode": 3})
    with pytest.raises(ValueError, match="'arm/grip'"):
        tokenizer.encode({**actions[0], "arm": {"pose": np.zeros((2, 3))}})


def test_more_classes_than_tokens_are_refused():
    with pytest.raises(ConfigError, match="300 classes"):
        fit_tokenizer("uniform", spaces.Discrete(300))


def test_the_default_tokenizer_loads_no_heavy_library():
    script = (
        "import sys, gymreel; t = gymreel.fit_tokenizer('uniform', [[0.0], [1.0]]); t.decode(t.encode([0.3]));"
        "print([name for name in ('scipy', 'tokenizers', 'numba', 'cv2') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
