"""Snapshots and copies of simulators, of Gymnasium's wrappers and vector envs, and of users' own layers."""

import copy
import pickle
import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers as theirs
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.utils import EzPickle

import gymreel
from gymreel import SnapshotError, restore, snapshot, wrappers
from helpers.futures import assert_same, assert_same_futures, future, random_actions
from helpers.games import Still

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


@pytest.mark.parametrize(
    ("preset", "game", "options"),
    [
        ("atari_dqn", "Breakout", {}),
        ("atari_dopamine", "Breakout", {}),  # sticky actions, with a paddle
        ("atari_dopamine", "Qbert", {}),  # and with a joystick, in a game whose reset stops inside a frame
        ("atari_lightzero", "Qbert", {"StickyActions": True}),
    ],
)
def test_atari_presets_have_one_future(preset, game, options):
    pytest.importorskip("ale_py")
    make = partial(gymreel.make, preset, env_id=f"ALE/{game}-v5", max_episode_frames=500, **options)
    assert_same_futures(make, steps=150, chance=0.1)


@pytest.mark.parametrize("stickiness", [0, 0.25, 0.9])
@pytest.mark.parametrize("game", ["Amidar", "Qbert"])
def test_every_frame_of_a_plain_atari_env_comes_back(game, stickiness):
    pytest.importorskip("ale_py")
    make = partial(gymreel.make, f"ALE/{game}-v5", frameskip=1, repeat_action_probability=stickiness)
    assert_same_futures(make, steps=5, chance=1, copies=False)


def test_a_snapshot_leaves_the_picture_of_a_sticky_game():
    pytest.importorskip("ale_py")
    env = gymreel.make("ALE/Seaquest-v5", render_mode="rgb_array")
    env.reset(seed=0)
    for action in random_actions(env, 40):
        frame = env.step(action)[0]
        snapshot(env)
        assert np.array_equal(env.render(), frame)


@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Blackjack-v1"],
)
def test_classic_envs_have_one_future(env_id):
    assert_same_futures(partial(gymnasium.make, env_id, max_episode_steps=25))


def test_an_env_that_has_rendered_has_one_future():
    pytest.importorskip("pygame")
    assert_same_futures(partial(gymreel.make, "pixels"), steps=8, ahead=3)
    both = {"render_only": False, "render_key": "image"}
    make = partial(gymreel.make, "CartPole-v1", AddRenderObservation=both)
    assert_same_futures(make, steps=4, ahead=3)
    plain = theirs.AddRenderObservation(gymnasium.make("CartPole-v1", render_mode="rgb_array"), **both)
    assert_same([make().reset(seed=0)], [plain.reset(seed=0)])
    assert make().observation_space == plain.observation_space
    beneath_ours = lambda: wrappers.ClipReward(  # noqa: E731
        theirs.AddRenderObservation(gymnasium.make("CartPole-v1", render_mode="rgb_array"), **both)
    )
    assert_same_futures(beneath_ours, steps=4, ahead=3)


@pytest.mark.parametrize("name", ["Ant", "HalfCheetah", "Hopper", "Humanoid", "Pusher", "Reacher", "Walker2d"])
def test_mujoco_envs_have_one_future(name, tmp_path, monkeypatch):
    pytest.importorskip("mujoco")
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to a file there
    assert_same_futures(partial(gymreel.make, f"{name}-v5", max_episode_steps=30), steps=40, chance=0.1)


@pytest.mark.parametrize(
    "wrap",
    [
        theirs.NormalizeObservation,
        theirs.NormalizeReward,
        theirs.RecordEpisodeStatistics,
        theirs.Autoreset,
        theirs.TimeAwareObservation,
        theirs.ClipAction,
        partial(theirs.FrameStackObservation, stack_size=3),
        partial(theirs.DelayObservation, delay=2),
        partial(theirs.MaxAndSkipObservation, skip=3),
        partial(theirs.StickyAction, repeat_action_probability=0.5),
    ],
    ids=lambda wrap: getattr(wrap, "func", wrap).__name__,
)
def test_gymnasiums_wrappers_have_one_future(wrap):
    assert_same_futures(lambda: wrap(gymnasium.make("Pendulum-v1", max_episode_steps=17)), copies=False)


def test_the_adapters_pass_snapshots_on():
    gym = pytest.importorskip("gym")
    assert_same_futures(lambda: wrappers.GymToGymnasium(gymreel.make("CartPole-v1", api="gym")))
    options = {"disable_env_checker": True} if gym.__version__ >= "0.25" else {}
    assert_same_futures(lambda: wrappers.GymToGymnasium(gym.make("CartPole-v1", **options)), copies=False)


class Tally(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.played = []

    def step(self, action):
        self.played.append(action)
        *step, info = self.env.step(action)
        return *step, {**info, "played": len(self.played)}


class RestorableTally(Tally):
    def get_snapshot(self):
        return self.played

    def set_snapshot(self, state):
        self.played = state


class WindyPole(CartPoleEnv):
    def step(self, action):
        self.force_mag += 1
        return super().step(action)


class RestorableWindyPole(WindyPole):
    def get_snapshot(self):
        return self.force_mag

    def set_snapshot(self, state):
        self.force_mag = state


class LongerStack(wrappers.FrameStack):
    pass


class Locked(RestorableTally):
    def get_snapshot(self):
        return threading.Lock()


def test_own_layers_join_with_two_methods_that_need_not_copy():
    assert_same_futures(lambda: RestorableTally(RestorableWindyPole()))


@pytest.mark.parametrize(
    ("make", "layer"),
    [
        (lambda: wrappers.ClipReward(Tally(gymnasium.make("CartPole-v1"))), "Tally"),
        (lambda: wrappers.ClipReward(WindyPole()), "WindyPole"),
        (lambda: LongerStack(gymnasium.make("CartPole-v1")), "LongerStack"),
        (lambda: Locked(gymnasium.make("CartPole-v1")), "Locked"),
        (lambda: type("TimeLimit", (Tally,), {})(gymnasium.make("CartPole-v1")), "TimeLimit"),
    ],
)
def test_a_layer_that_cannot_be_captured_is_named(make, layer):
    with pytest.raises(SnapshotError, match=layer) as caught:
        snapshot(make())
    assert pickle.loads(pickle.dumps(caught.value)).layer == layer


class Simulator(Still, EzPickle):
    def __init__(self):
        super().__init__(np.zeros(2, np.uint8))
        EzPickle.__init__(self)


def test_a_copy_that_would_restart_is_refused_once_the_env_has_begun():
    env = copy.deepcopy(wrappers.StickyActions(Simulator()))
    env.reset(seed=0)
    with pytest.raises(SnapshotError, match="Simulator"):
        copy.deepcopy(env)


@pytest.mark.parametrize(
    ("config", "one", "other", "message"),
    [
        ("CartPole-v1", {}, {"ClipReward": True}, "ClipReward"),
        ("CartPole-v1", {"FrameStack": {"size": 2}}, {"FrameStack": {"size": 3}}, "size=2"),
        ("atari_dqn", {"env_id": "ALE/Pong-v5"}, {"env_id": "ALE/Breakout-v5"}, "game='pong'"),
    ],
)
def test_a_snapshot_of_another_config_is_refused_and_changes_nothing(config, one, other, message):
    env = gymreel.make(config, **other)
    env.reset(seed=0)
    before = snapshot(env)
    with pytest.raises(SnapshotError, match=message):
        restore(env, snapshot(gymreel.make(config, **one)))
    assert snapshot(env) == before


def vector_future(envs, actions):
    return [envs.step(action) for action in actions]


def test_gymnasiums_vector_env_and_its_wrappers_have_one_future():
    def make():
        envs = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync")
        return theirs.vector.NormalizeReward(theirs.vector.NormalizeObservation(envs))

    envs, other = make(), make()
    envs.reset(seed=0)
    for seed in range(20):
        saved, actions = snapshot(envs), random_actions(envs, 7, seed)
        restore(other, saved)
        assert_same(vector_future(other, actions), vector_future(envs, actions))
    with pytest.raises(SnapshotError, match="NormalizeObservation"):
        snapshot(envs, env_ids=[0])


def test_one_env_of_a_vector_env_goes_to_another_place():
    envs = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync")
    envs.reset(seed=0)
    restore(envs, snapshot(envs, env_ids=[0]), env_ids=[2])
    for observations, *_ in vector_future(envs, [[1, 1, 1]] * 30):
        assert np.array_equal(observations[0], observations[2])
        assert not np.array_equal(observations[0], observations[1])
    with pytest.raises(gymreel.ConfigError, match="env_ids"):
        snapshot(envs, env_ids=[3])


def test_an_env_that_was_never_reset_has_one_future_too():
    env = gymreel.make("CartPole-v1")
    saved, actions = snapshot(env), random_actions(env, 30)
    first = future(env, actions, has_ended=True)
    restore(env, saved)
    assert_same(future(env, actions, has_ended=True), first)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5"])
def test_wrapping_and_copying_leave_the_env_as_it_was(env_id):
    pytest.importorskip("mujoco")
    env = gymnasium.make(env_id)
    env.reset(seed=0)
    before = set(vars(env.unwrapped)), pickle.dumps(env)
    copy.deepcopy(wrappers.ClipReward(env))
    assert (set(vars(env.unwrapped)), pickle.dumps(env)) == before


@pytest.mark.parametrize(
    ("env_id", "change"),
    [
        ("Hopper-v5", lambda env: env.model.body_mass.__imul__(2)),
        ("Hopper-v5", lambda env: env.model.geom_friction.fill(0.1)),
        ("Hopper-v5", lambda env: env.model.opt.gravity.fill(-3)),
        ("Hopper-v5", lambda env: setattr(env.model.opt, "timestep", 0.001)),
        ("Hopper-v5", lambda env: setattr(env, "frame_skip", 2)),
        ("Pendulum-v1", lambda env: setattr(env, "g", 2)),
    ],
)
def test_changed_physics_go_along_in_copies_and_restores(env_id, change):
    pytest.importorskip("mujoco")
    env, other = gymreel.make(env_id), gymreel.make(env_id)
    env.reset(seed=0)
    before, actions = snapshot(env), random_actions(env, 40)
    usual = future(env, actions)
    restore(env, before)
    change(env.unwrapped)
    restore(other, snapshot(env))
    twins = [other, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    changed = future(env, actions)
    assert not np.array_equal(changed[-1][0], usual[-1][0])
    for twin in twins:
        assert_same(future(twin, actions), changed)
    restore(env, before)
    assert_same(future(env, actions), usual)
