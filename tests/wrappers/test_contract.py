"""What every wrapper promises, alone and in random legal stacks."""

import copy
import pickle
import random
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from gymreel import ConfigError, wrappers
from gymreel.wrappers.parts.base import Wrapper
from helpers.futures import assert_same_futures
from helpers.games import Game, Still, assert_same_run, play

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN", "ignore:TimeLimit of")

# In a legal order. Within a group any order is legal, and of a tuple only one may be used.
GROUPS = [
    ["StickyActions", "NoopReset", "FrameSkip", "EpisodeStatistics", "RecordVideo", "TimeLimit"],
    ["EpisodicLife", "FireReset", "ClipReward", "LegalActions", "WarpFrame"],
    ["ChannelFirst"],
    ["ScaleFrame", "FrameStack"],
    ["JpegCompression", "LosslessCompression"],
]
ARGUMENTS = {
    "NoopReset": {"noop_max": 5},
    "FrameSkip": {"skip": 3, "max_pool": True},
    "TimeLimit": {"max_episode_steps": 25},
    "WarpFrame": {"width": 9, "height": 7},
    "FrameStack": {"size": 3},
    "ActionChunks": {"horizon": 2},
}
NOT_ON_A_GAME = {
    "VecNormalize",
    "AddRenderObservation",
    "DmControlCamera",
    "NormalizeAction",
    "GymToGymnasium",
    "GymnasiumToGym",
    "PolicyView",
    "RecordEpisodes",
    "RecordVectorEpisodes",
    "ClipAction",
    "ClipObservation",
}
NAMES = [name for name in wrappers.__all__ if name not in NOT_ON_A_GAME]


def build(names, cameras, folder):
    if names == ["TokenizedActions"]:
        return wrappers.TokenizedActions(gymnasium.make("Pendulum-v1"), "uniform")
    env = gymnasium.make("NoisyGame-v0", cameras=cameras, render_mode="rgb_array")
    for name in names:
        arguments = {"video_folder": folder, "episode_trigger": np.logical_not} if name == "RecordVideo" else {}
        env = getattr(wrappers, name)(env, **arguments, **ARGUMENTS.get(name, {}))
    return env


def random_stack(seed):
    draw = random.Random(seed)
    names = [name for group in GROUPS[:-1] for name in draw.sample(group, len(group)) if draw.random() < 0.6]
    if "ScaleFrame" not in names:
        is_one_image = not {"ChannelFirst", "FrameStack"} & set(names)
        names.append("JpegCompression" if is_one_image else "LosslessCompression")
    return names + ["ActionChunks"] * (draw.random() < 0.3)


STACKS = [[name] for name in NAMES] + [random_stack(seed) for seed in range(16)]


@pytest.mark.parametrize("cameras", [False, True], ids=["box", "dict"])
@pytest.mark.parametrize("names", STACKS, ids="-".join)
def test_contract(names, cameras, tmp_path):
    make = partial(build, names, cameras, tmp_path)
    env = make()
    inner_space = copy.deepcopy(env.unwrapped.observation_space)

    kept = [(result, copy.deepcopy(result)) for result in play(env, 60)]
    for result, as_returned in kept:
        assert result[0] in env.observation_space
        assert data_equivalence(result, as_returned, exact=True)
        if len(result) == 5 and names != ["TokenizedActions"]:
            assert [type(value) for value in result[1:4]] == [float, bool, bool]
    assert env.unwrapped.observation_space == inner_space == gymnasium.make(env.unwrapped.spec).observation_space

    for twin in (make(), pickle.loads(pickle.dumps(env)), gymnasium.make(env.spec)):
        assert str(twin) == str(env)
        assert (twin.observation_space, twin.action_space) == (env.observation_space, env.action_space)
        assert_same_run(env, twin, 30, seed=1)
        twin.close()
    check_env(env, skip_render_check=names == ["TokenizedActions"])
    env.close()


@pytest.mark.parametrize("names", STACKS, ids="-".join)
def test_snapshots_and_copies_have_the_same_future(names, tmp_path):
    assert_same_futures(partial(build, names, len(names) % 2 == 0, tmp_path), steps=120, chance=0.05, ahead=6)


def test_every_wrapper_says_what_its_state_is():
    for name in set(wrappers.__all__) - {"RecordVectorEpisodes"}:
        wrapper = getattr(wrappers, name)
        assert wrapper.get_snapshot is not Wrapper.get_snapshot or wrapper._STATE is not None, name


def test_random_stacks_reach_every_wrapper():
    assert {name for seed in range(16) for name in random_stack(seed)} == set(NAMES) - {"TokenizedActions"}


@pytest.mark.parametrize(
    ("names", "fix"),
    [
        (["FrameSkip", "WarpFrame", "FrameSkip"], "remove one of FrameSkip"),
        (["ScaleFrame", "JpegCompression"], "before ScaleFrame"),
        (["ScaleFrame", "LosslessCompression"], "before ScaleFrame"),
        (["ScaleFrame", "WarpFrame"], "before ScaleFrame"),
        (["ScaleFrame", "ScaleFrame"], "uint8"),
        (["ChannelFirst", "WarpFrame"], "before ChannelFirst"),
        (["ChannelFirst", "JpegCompression"], "before ChannelFirst"),
        (["ChannelFirst", "ChannelFirst"], "leave ChannelFirst out"),
        (["FrameStack", "WarpFrame"], "before ChannelFirst and FrameStack"),
        (["FrameStack", "JpegCompression"], "before ChannelFirst and FrameStack"),
        (["JpegCompression", "FrameStack"], "compression goes last"),
        (["LosslessCompression", "FrameSkip"], "compression goes last"),
        (["ClipReward", "EpisodeStatistics"], "before ClipReward"),
        (["EpisodicLife", "EpisodeStatistics"], "before EpisodicLife"),
    ],
    ids=str,
)
@pytest.mark.parametrize("cameras", [False, True], ids=["box", "dict"])
def test_an_order_that_ruins_data_is_refused_with_the_fix(names, fix, cameras):
    with pytest.raises(ConfigError, match=fix):
        build(names, cameras, None)


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("NoopReset", "noop_max", -1),
        ("NoopReset", "noop_min", 31),
        ("NoopReset", "noop_action", 9),
        ("FrameSkip", "skip", 0),
        ("FrameSkip", "skip", 2.5),
        ("FrameSkip", "max_pool", "false"),
        ("TimeLimit", "max_episode_steps", 0),
        ("WarpFrame", "width", 0),
        ("WarpFrame", "height", 10**6),
        ("WarpFrame", "interpolation", "cubic"),
        ("WarpFrame", "keys", ["top"]),
        ("FrameStack", "size", True),
        ("FrameStack", "padding", "zeros"),
        ("JpegCompression", "quality", 101),
        ("ClipReward", "bound", 0),
        ("ClipObservation", "bound", "10"),
        ("StickyActions", "repeat_action_probability", 25),
    ],
)
def test_a_bad_argument_is_named(name, argument, value):
    with pytest.raises(ConfigError, match=argument):
        getattr(wrappers, name)(Game(), **{argument: value})


@pytest.mark.parametrize("name", ["WarpFrame", "ScaleFrame", "ChannelFirst", "JpegCompression", "LosslessCompression"])
def test_pixel_wrappers_refuse_a_state_vector(name):
    state = gymnasium.spaces.Box(-1, 1, (4,))
    for space in (state, gymnasium.spaces.Dict({"state": state}), gymnasium.spaces.Discrete(3)):
        with pytest.raises(ConfigError, match=f"{name}: the observation"):
            getattr(wrappers, name)(Still(None, space))
