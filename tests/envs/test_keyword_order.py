"""Where a wrapper that is added by name goes, and which wrapper a name means."""

import random
import re
from pathlib import Path

import gymnasium
import pytest

import gymreel
from gymreel import wrappers
from gymreel.envs import resolve
from gymreel.wrappers.parts.layers import layers, traits_of
from helpers.games import Game, play

MANUAL = (Path(__file__).parents[2] / "docs/wrappers.md").read_text()
PLACES = {name: float(place) for name, place in re.findall(r"`(\w+)`(?:\\\*)? (\d+\.\d)\b", MANUAL)}
ORDER = sorted(PLACES, key=PLACES.get)
ARGUMENTS = {
    "RecordVideo": {"video_folder": "videos"},
    "RecordEpisodes": {"folder": "episodes"},
    "TimeLimit": {"max_episode_steps": 9},
    "TokenizedActions": {"tokenizer": "uniform"},
    "ActionChunks": {"horizon": 4},
    "PolicyView": {"io": "io.json"},
}


def names(config, **keywords):
    return [layer.name for layer in resolve(config, **keywords).layers]


def test_every_wrapper_of_ours_has_a_place():
    assert set(wrappers.__all__) - set(ORDER) == {
        "GymToGymnasium",
        "GymnasiumToGym",
        "VecNormalize",
        "RecordVectorEpisodes",
    }
    for name, place in PLACES.items():
        assert traits_of(getattr(wrappers, name, None) or getattr(gymnasium.wrappers, name)).place == place, name


def test_a_users_wrapper_declares_its_place_and_that_it_renders():
    class Film(gymnasium.Wrapper):
        traits = gymreel.WrapperTraits(place=2.5, renders=True)

    class Longer(Film):
        pass

    recipe = resolve("atari_dopamine", wrappers={Film: {}, Longer: {}})
    assert " ".join(x.name for x in recipe.layers) == "FrameSkip Film EpisodeStatistics WarpFrame FrameStack Longer"
    assert resolve("CartPole-v1", wrappers=[Longer]).env_kwargs == {"render_mode": "rgb_array"}


@pytest.mark.parametrize("config", ["Game-v0", "atari_dqn", "atari_dopamine", "pixels", "mujoco_ppo"])
def test_keywords_in_any_order_give_the_manuals(config):
    draw = random.Random(0)
    for _ in range(10):
        added = draw.sample(ORDER, 8)
        stack = names(config, **{name: ARGUMENTS.get(name, {}) for name in added})
        assert stack == [name for name in ORDER if name in {*added, *names(config)}]


def test_a_list_in_another_order_keeps_it():
    stack = names("atari_lightzero", FrameStack=True, FireReset=True)
    assert stack[3:] == [
        "EpisodicLife",
        "FireReset",
        "TimeLimit",
        "WarpFrame",
        "ScaleFrame",
        "ClipReward",
        "FrameStack",
        "LegalActions",
    ]


def test_no_ops_added_to_a_preset_are_single_frames():
    env = gymreel.make("atari_dopamine", env=Game(), NoopReset=True)
    starts = {(env.reset(seed=seed), env.unwrapped.frame)[1] for seed in range(300)}
    assert starts == set(range(1, 31))


def test_a_video_added_to_a_preset_holds_the_whole_game(tmp_path):
    game = Game(life_frames=60, render_mode="rgb_array")
    env = gymreel.make("atari_dqn", env=game, RecordVideo={"video_folder": tmp_path})
    next(result for result in play(env, 100) if "episode" in result[-1])
    assert len(list(tmp_path.iterdir())) == 1


def test_history_beneath_chunks_is_of_consecutive_steps():
    env = gymreel.make("Game-v0", ActionChunks={"horizon": 8}, FrameStack={"size": 2})
    env.reset(seed=0)
    assert env.step([0] * 8)[0][:, 0, 0, 0].tolist() == [7, 8]


def test_an_added_limit_counts_the_agents_steps_and_the_score_is_reported():
    *_, cut, _ = play(gymreel.make("atari_dopamine", env=Game(), TimeLimit={"max_episode_steps": 5}), 5)
    assert (cut[3], cut[4]["episode"]) == (True, {"r": 20, "l": 5})


def test_gymnasiums_wrappers_go_by_short_name_and_ours_win():
    config = {"env_id": "CartPole-v1", "wrappers": ["ClipReward", {"FrameStackObservation": {"stack_size": 2}}]}
    kinds = [type(layer) for layer in layers(gymreel.make(config, FlattenObservation=True))[:3]]
    assert kinds == [
        gymnasium.wrappers.FlattenObservation,
        gymnasium.wrappers.FrameStackObservation,
        wrappers.ClipReward,
    ]


class TimeLimit(gymnasium.Wrapper):
    """A user's class that shares only its name with ours."""


class FrameSkip(gymnasium.Wrapper):
    pass


def test_a_users_class_is_not_taken_for_the_built_in_of_its_name():
    assert gymreel.make("CartPole-v1", wrappers=[TimeLimit]).spec.max_episode_steps == 500
    assert gymreel.make("CartPole-v1", wrappers=[FrameSkip], max_episode_steps=7).spec.max_episode_steps == 7

    added = resolve("atari_dopamine", wrappers={FrameSkip: {}}).layers
    assert (added[0].wrapper, added[-1].wrapper) == (wrappers.FrameSkip, FrameSkip)

    both = resolve({"env_id": "Game-v0", "wrappers": [FrameSkip, "FrameSkip"]}, FrameSkip={"skip": 2}).layers
    assert [layer.arguments for layer in both] == [{}, {"skip": 2}]
