import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from gymreel import ConfigError, RT1Tokenizer, fit_tokenizer
from gymreel.wrappers import ActionChunks, TokenizedActions
from helpers.joint_envs import Arm
from helpers.motions import BINNED, motion

ACTIONS, STATES = motion(200, 3)
RELATIVE = fit_tokenizer("fitted", ACTIONS, relative=True, state=STATES)
FAST = fit_tokenizer("fast", ACTIONS, 200, horizon=4)


@pytest.mark.parametrize("kind", BINNED)
def test_every_binned_kind_drives_an_env(kind, tmp_path):
    tokenizer = fit_tokenizer(kind, ACTIONS.astype(float))
    tokenizer.save(tmp_path / "tokens.json")
    for given in (tokenizer, tmp_path / "tokens.json"):
        env = TokenizedActions(Arm(), given)
        assert env.action_space == tokenizer.token_space
        env.reset()
        assert env.step(tokenizer.encode(ACTIONS[9]))[1:] == (1, False, False, {"steps": 1})
        [received] = env.unwrapped.received
        assert received.dtype == np.float32
        np.testing.assert_allclose(received, ACTIONS[9], atol=0.012)


def test_a_kind_covers_the_action_space():
    env = TokenizedActions(Arm(), "uniform", vocab_size=5)
    env.reset()
    env.step([0, 2, 3])
    assert env.unwrapped.received[0].tolist() == [-2, 0, 1]


def test_dict_actions():
    space = spaces.Dict(stop=spaces.MultiBinary(2), move=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3))
    env = TokenizedActions(Arm(space), RT1Tokenizer(space, order=["stop", "move", "gear"]))
    env.reset()
    env.step([1, 0, 255, 2])
    assert env.unwrapped.received[0] in space
    np.testing.assert_equal(env.unwrapped.received[0], {"stop": [0, 1], "move": [-1, 1], "gear": 2})
    with pytest.raises(ConfigError, match=r"env has .*gear"):
        TokenizedActions(Arm(space), RT1Tokenizer(space, order=["stop", "move"]))


def test_relative_tokens_start_from_the_latest_state():
    env = TokenizedActions(Arm(), RELATIVE, state_key="joints")
    tokens = RELATIVE.encode([0.01, 0, -0.02], state=[0, 0, 0])
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(tokens)
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        state = observation["joints"].copy()
        observation["joints"][:] = 99  # What the agent does to its observation is its own affair.
        observation, *_ = env.step(tokens)
        np.testing.assert_allclose(env.unwrapped.received[-1] - state, [0.01, 0, -0.02], atol=1e-3)


@pytest.mark.parametrize("chunks_outside", [False, True])
def test_a_chunk_of_relative_tokens_starts_from_the_state_at_its_first_step(chunks_outside):
    def build(tokenizer):
        if chunks_outside:
            return ActionChunks(TokenizedActions(Arm(), tokenizer, "joints"), 3)
        return TokenizedActions(ActionChunks(Arm(), 3), tokenizer, "joints")

    tokenizer = fit_tokenizer("fitted", ACTIONS, relative=True, horizon=3, state=STATES)
    env, moves = build(tokenizer), np.array([[0.01, 0, -0.02]] * 3)
    state = env.reset(seed=0)[0]["joints"]
    for _ in range(2):
        observation, *_ = env.step(tokenizer.encode(moves, np.zeros(3)))
        np.testing.assert_allclose(env.unwrapped.received[-3:] - state, moves, atol=1e-3)
        state = observation["joints"]
    with pytest.warns(UserWarning, match="horizon=3"):
        build(RELATIVE)


@pytest.mark.parametrize("inner", [Arm, lambda: ActionChunks(Arm(), 4)])
def test_fast_tokens_play_a_chunk(inner):
    env = TokenizedActions(inner(), FAST)
    env.reset()
    first, second = FAST.encode(ACTIONS[:8].reshape(2, 4, 3))
    assert env.step(first[first != FAST.pad_token])[1:3] == (1 + 2 + 3 + 4, False)
    with pytest.raises(ValueError, match="tokens"):
        env.step(second[second != FAST.pad_token][:-1])
    assert env.step(second)[1:3] == (5 + 6 + 7, True)
    np.testing.assert_allclose(env.unwrapped.received, ACTIONS[:7], atol=0.15)


def test_chunks_of_tokens_in_either_order():
    outside = ActionChunks(TokenizedActions(Arm(), "openvla"), 2)
    inside = TokenizedActions(ActionChunks(Arm(), 2), "openvla")
    assert outside.action_space == inside.action_space
    for env in (outside, inside):
        env.reset()
        env.step([[31999, 31872, 31744], [31872] * 3])
        np.testing.assert_allclose(env.unwrapped.received, [[-2, 0, 2], [0, 0, 0]], atol=0.01)


@pytest.mark.parametrize(
    ("kind", "tokens"),
    [("openvla", [5] * 3), ("rt1", [0, -1, 0]), ("rt1", [0, 256, 0]), ("rt1", [0, 0]), ("rt1", [[0] * 3]), ("rt1", 0)],
)
def test_a_token_outside_the_space_never_reaches_the_env(kind, tokens):
    env = TokenizedActions(Arm(), kind)
    env.reset()
    with pytest.raises(ValueError, match="token"):
        env.step(tokens)
    assert env.unwrapped.received == []


@pytest.mark.parametrize(
    ("env", "tokenizer", "options", "message"),
    [
        (Arm(spaces.Box(-1, 1, (4,))), FAST, {}, r"shape \(3,\), but the env has action of shape \(4,\)"),
        (Arm(), RELATIVE, {}, "unknown state_key 'state'.*joints"),
        (Arm(), FAST, {"horizon": 3}, "takes no options"),
        (Arm(), "fitted", {}, "needs recorded actions"),
        (Arm(), "unifrom", {}, "did you mean 'uniform'"),
        (Arm(), None, {}, "unknown tokenizer"),
        (ActionChunks(Arm(), 5), FAST, {}, "horizon is 4"),
        (TokenizedActions(Arm(), "rt1"), "rt1", {}, "tokens already"),
    ],
)
def test_what_does_not_fit_is_refused_when_built(env, tokenizer, options, message):
    with pytest.raises(ConfigError, match=message):
        TokenizedActions(env, tokenizer, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tokenizer", ["openvla", RELATIVE, FAST])
def test_passes_the_checker_pickles_and_is_rebuilt_from_its_spec(tokenizer):
    env = TokenizedActions(gymnasium.make(EnvSpec("Arm-v0", Arm, kwargs={"length": 99})), tokenizer, "joints")
    check_env(env, skip_render_check=True)
    tokens, ends = env.action_space.sample(), set()
    for copy in (env, pickle.loads(pickle.dumps(env)), gymnasium.make(env.spec)):
        copy.reset(seed=1)
        ends.add(copy.step(tokens)[0]["joints"].tobytes())
    assert len(ends) == 1
