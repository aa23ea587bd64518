"""No-ops, skips, lives, FIRE, limits and scores."""

import warnings

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gymreel import ConfigError
from gymreel.wrappers import (
    ClipReward,
    EpisodeStatistics,
    EpisodicLife,
    FireReset,
    FrameSkip,
    LegalActions,
    NoopReset,
    StickyActions,
    TimeLimit,
)
from helpers.games import Game, NoisyGame, OneBuffer, Still


def finish(env, action=0):
    """The steps up to the episode's end."""
    steps = [env.step(action)]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(action))
    return steps


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [({"noop_max": 3}, {1, 2, 3}), ({"noop_max": 2, "noop_min": 0}, {0, 1, 2}), ({"noop_max": 0}, {0})],
)
def test_noop_counts_cover_their_range(arguments, counts):
    env = NoopReset(Game(), **arguments)
    assert {env.reset(seed=seed)[0].max() for seed in range(40)} == counts


def test_noops_ignore_the_global_generator():
    def starts(global_seed):
        np.random.seed(global_seed)
        env = NoopReset(Game())
        return [env.reset(seed=0 if game == 0 else None)[0].max() for game in range(10)]

    assert starts(1) == starts(2)
    assert len(set(starts(1))) > 3


def test_a_game_that_ends_during_the_noops_starts_again():
    env = NoopReset(Game(end_at=3), noop_max=7, noop_min=7, noop_action=2)
    observation, _ = env.reset(seed=0)
    assert (observation.max(), env.unwrapped.games, env.unwrapped.actions) == (1, 3, [2])


def test_one_number_is_a_noop_for_all_joints():
    env = NoopReset(gymnasium.make("Pendulum-v1"))
    env.reset(seed=0)
    assert env.unwrapped.last_u == 0


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize(("end_at", "last_reward"), [(1, 1), (2, 2), (4, 4), (6, 2)])
def test_an_end_inside_a_skip_gives_the_final_frame_unpooled(end_at, last_reward, truncates):
    for game, shown in ((Game, end_at), (OneBuffer, 200 - end_at)):
        env = FrameSkip(game(end_at=end_at, truncates=truncates), 4, max_pool=True)
        env.reset()
        observation, reward, terminated, truncated, _ = finish(env)[-1]
        assert (observation.max(), reward, terminated, truncated) == (shown, last_reward, not truncates, truncates)


@pytest.mark.parametrize(
    ("skip", "max_pool", "shown"), [(4, True, 197), (4, False, 196), (2, True, 199), (1, True, 199)]
)
def test_pooling_takes_the_last_two_frames_even_from_one_buffer(skip, max_pool, shown):
    env = FrameSkip(OneBuffer(), skip, max_pool)
    env.reset()
    assert env.step(0)[0].max() == shown


def test_pooling_leaves_the_state_alone():
    env, plain = FrameSkip(NoisyGame(cameras=True), 2, max_pool=True), NoisyGame(cameras=True)
    env.reset(seed=0), plain.reset(seed=0)
    pooled, first, second = env.step(0)[0], plain.step(0)[0], plain.step(0)[0]
    assert np.array_equal(pooled["state"], second["state"])
    assert np.array_equal(pooled["top"], np.maximum(first["top"], second["top"]))
    assert np.array_equal(pooled["wrists"]["left"], np.maximum(first["wrists"]["left"], second["wrists"]["left"]))
    with pytest.raises(ConfigError, match="max_pool=False"):
        FrameSkip(gymnasium.make("CartPole-v1"), max_pool=True)


def test_a_skip_over_gymnasiums_skip_is_refused():
    with pytest.raises(ConfigError, match="MaxAndSkipObservation"):
        FrameSkip(gymnasium.wrappers.MaxAndSkipObservation(Game()))


def test_only_a_plain_reset_right_after_a_lost_life_continues():
    env = EpisodicLife(Game(lives=5, life_frames=6))
    env.reset()
    for _ in range(3):
        env.step(0)
    assert env.reset()[1]["lives"] == 5
    assert env.unwrapped.frame == 0

    for arguments in ({"seed": 1}, {"options": {"frame": 0}}):
        assert len(finish(env)) == 6
        assert env.reset(**arguments)[1]["lives"] == 5

    finish(env)
    observation, info = env.reset()
    assert (observation.max(), info["lives"]) == (7, 4)
    assert env.reset()[1]["lives"] == 5

    finish(env)
    env.step(0)
    assert env.reset()[1]["lives"] == 5


def test_a_bonus_life_can_be_lost_too():
    env = EpisodicLife(Game(life_frames=3))
    env.reset()
    env.unwrapped.lives += 1
    assert [step[4]["lives"] for step in finish(env)] == [4, 4, 3]


def test_an_env_without_lives_is_named():
    env = EpisodicLife(gymnasium.make("CartPole-v1"))
    env.reset()
    with pytest.raises(ConfigError, match=r"lives.*CartPole"):
        env.step(0)


def test_a_limit_beneath_lives_counts_the_whole_game():
    env = EpisodicLife(TimeLimit(Game(lives=99, life_frames=6), 20))
    env.reset()
    ends = []
    for _ in range(4):
        observation, _, terminated, truncated, _ = finish(env)[-1]
        ends.append((observation.max(), terminated, truncated))
        info = env.reset()[1]
    assert ends == [(6, True, False), (12, True, False), (18, True, False), (20, False, True)]
    assert (info["lives"], env.unwrapped.games) == (99, 2)


@given(st.integers(3, 9), st.integers(4, 40), st.booleans())
def test_each_game_is_reported_once_wherever_it_ends(life_frames, end_at, fire):
    """It may end on the agent's step, on the no-op between lives, or on a press of FIRE."""
    game = Game(lives=99, life_frames=life_frames, end_at=end_at)
    env = EpisodicLife(EpisodeStatistics(game))
    env = FireReset(env) if fire else env
    infos = [env.reset()[1]]
    while game.games < 4:
        infos += [step[4] for step in finish(env)]
        infos.append(env.reset()[1])
    assert [info["episode"] for info in infos if "episode" in info] == [{"r": end_at, "l": end_at}] * (game.games - 1)


def test_fire_is_pressed_after_reset_and_after_each_lost_life():
    env = FireReset(Game(life_frames=5))
    assert env.reset()[0].max() == 2
    steps = finish(env, action=3)
    assert env.unwrapped.actions == [1, 2, 3, 3, 3] * 3
    assert sum(step[1] for step in steps) == 13
    assert steps[2][0].max() == 7


def test_fire_is_pressed_once_a_life_above_episodic_life():
    env = FireReset(EpisodicLife(Game(life_frames=5)))
    for _ in range(2):
        env.reset()
        finish(env, action=3)
    assert env.unwrapped.actions == [1, 2, 3, 3, 3, 0, 1, 2, 3, 3]


def test_an_end_during_the_presses_reaches_the_agent():
    env = FireReset(Game(life_frames=5, end_at=6, truncates=True))
    env.reset()
    observation, reward, _, truncated, _ = finish(env)[-1]
    assert (observation.max(), reward, truncated) == (6, 2, True)


@pytest.mark.parametrize("meanings", [("NOOP", "UP", "DOWN"), ("NOOP", "FIRE")])
def test_a_game_without_fire_is_refused(meanings):
    with pytest.raises(ConfigError, match=", ".join(meanings)):
        FireReset(Game(meanings=meanings))


def test_time_limit():
    env = TimeLimit(Game(end_at=5), 5)
    for _ in range(2):
        env.reset()
        assert [step[2:4] for step in finish(env)] == [(False, False)] * 4 + [(True, True)]
    env = TimeLimit(Game(end_at=300), None)
    env.reset()
    assert finish(env)[-1][2:4] == (True, False)


def test_time_limit_keeps_its_place_in_a_spec():
    env = gymnasium.make(TimeLimit(FrameSkip(gymnasium.make("Game-v0")), 10).spec)
    env.reset()
    assert (len(finish(env)), env.unwrapped.frame) == (10, 40)


def test_a_shorter_inner_limit_is_named():
    with pytest.warns(UserWarning, match="inner limit of 500"):
        TimeLimit(gymnasium.make("CartPole-v1"), 1000)
    with pytest.warns(UserWarning, match="inner limit of 500"):
        TimeLimit(FrameSkip(gymnasium.make("CartPole-v1")), 126)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        TimeLimit(gymnasium.make("CartPole-v1"), 500)
        TimeLimit(FrameSkip(gymnasium.make("CartPole-v1")), 125)


def test_rewards_become_their_sign():
    env = ClipReward(Game(rewards={1: 0.2, 2: -30, 3: np.float32(7), 5: np.nan}, end_at=5))
    env.reset()
    np.testing.assert_equal([step[1] for step in finish(env)], [1, -1, 1, 0, np.nan])


def test_actions_stick_at_the_given_rate():
    env = StickyActions(Game(), 0.25)
    env.reset(seed=0)
    for action in range(2000):
        env.step(action)
    taken = np.array(env.unwrapped.actions)
    stuck = np.flatnonzero(taken != np.arange(2000))
    assert 450 < len(stuck) < 550
    assert np.array_equal(taken[stuck], taken[stuck - 1])


def test_no_action_sticks_across_a_reset_or_follows_the_agents_array():
    env = StickyActions(Game(), 1)
    for value in (1, 2):
        env.reset()
        action = np.array([value])
        env.step(action)
        action[0] = 3
        env.step(action)
        assert np.ravel(env.unwrapped.actions).tolist() == [value, value]


def test_legal_actions():
    env = LegalActions(Still(np.zeros((2, 2), np.uint8)))
    assert env.legal_actions() == [0, 1]
    env.reset()[1]["action_mask"][0] = 0
    assert env.action_mask().tolist() == [1, 1]


def test_legal_actions_follow_the_envs_own_mask():
    class Alternating(Game):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.arange(4) % 2 == self.frame % 2}

    env = LegalActions(Alternating())
    env.reset()
    assert [(env.step(0), env.legal_actions())[1] for _ in range(2)] == [[1, 3], [0, 2]]
