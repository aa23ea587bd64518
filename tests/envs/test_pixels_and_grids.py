"""Skipped frames, the dm_control presets against dm_control itself, snapshots, and the recipes in docs/pixels.md."""

import copy
import importlib.util
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import gymreel
from gymreel import wrappers
from helpers.futures import assert_same, assert_same_futures, future, random_actions

PAGE = (Path(__file__).parents[2] / "docs/pixels.md").read_text(encoding="utf-8")


class Counter(gymnasium.Env):
    """Ends after 10 steps, and logs the steps that it renders. Its frames get darker."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = gymnasium.spaces.Discrete(11), gymnasium.spaces.Box(-2, 6, (2,), float)
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.rendered = 0, []
        return 0, {}

    def step(self, action):
        self.steps, self.action = self.steps + 1, action
        return self.steps, 1.0, self.steps == 10, False, {}

    def render(self):
        self.rendered.append(self.steps)
        return np.full((40, 48, 3), [100 - self.steps] * 3, np.uint8) + np.arange(3, dtype=np.uint8)


@pytest.mark.parametrize(
    ("max_pool", "rendered", "shown"), [(False, [0, 4, 8, 10], [4, 8, 10]), (True, [0, 3, 4, 7, 8, 10], [3, 7, 10])]
)
@pytest.mark.parametrize("built", ["by keyword", "by hand", "over Gymnasium's"])
def test_a_skipped_frame_is_never_rendered(max_pool, rendered, shown, built):
    if built == "by keyword":
        edits = {"StickyActions": {}, "WarpFrame": None, "FrameStack": None}
        env = gymreel.make("pixels", env=Counter(), FrameSkip={"max_pool": max_pool}, **edits)
    else:
        renderer = (wrappers if built == "by hand" else gymnasium.wrappers).AddRenderObservation
        env = wrappers.FrameSkip(renderer(Counter()), 4, max_pool)
    env.reset(seed=0)
    steps = [env.step(np.zeros(2)) for _ in range(3)]
    assert [(100 - step[0][0, 0, 0], step[1]) for step in steps] == list(zip(shown, [4, 4, 2], strict=True))
    assert env.unwrapped.rendered == rendered


@pytest.mark.parametrize(
    ("inner", "axis", "shape", "channels"),
    [
        ({"ChannelFirst": {}}, 0, (6, 40, 48), [100, 101, 102, 99, 100, 101]),
        ({}, -1, (40, 48, 6), [100, 101, 102, 99, 100, 101]),
        ({"WarpFrame": {"keep_channel": False}}, 0, (2, 84, 84), [101, 100]),
        ({"WarpFrame": {"keep_channel": False}}, -1, (84, 84, 2), [101, 100]),
    ],
)
def test_frames_are_joined_on_the_channel_axis(inner, axis, shape, channels):
    config = {"wrappers": ["AddRenderObservation"]}
    env = gymreel.make(config, env=Counter(), FrameStack={"size": 2, "channel_axis": axis}, **inner)
    first, second = env.reset()[0], env.step(np.zeros(2))[0]
    assert first.shape == shape and first in env.observation_space and second.flags.c_contiguous
    assert np.moveaxis(second, axis, 0)[:, 0, 0].tolist() == channels


def test_joining_on_an_axis_of_pixels_is_refused():
    with pytest.raises(gymreel.ConfigError, match="channels are not on axis 0"):
        wrappers.FrameStack(wrappers.AddRenderObservation(Counter()), channel_axis=0)


def test_normalised_actions_span_the_envs_bounds():
    env = wrappers.NormalizeAction(Counter())
    env.reset()
    env.step(np.float32([-1, 0.5]))
    assert env.action_space == gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    np.testing.assert_array_equal(env.unwrapped.action, [-2.0, 4.0], strict=True)


@pytest.fixture
def suite():
    pytest.importorskip("shimmy")
    return pytest.importorskip("dm_control.suite")


@pytest.mark.parametrize(("domain", "task", "camera"), [("cheetah", "run", 0), ("quadruped", "walk", 2)])
@pytest.mark.parametrize(("preset", "repeat", "side"), [("dmc_drq", 2, 84), ("dmc_dreamer", 1, 64)])
def test_a_preset_gives_what_dm_control_gives(suite, domain, task, camera, preset, repeat, side):
    from dm_control.suite.wrappers import action_scale

    env = gymreel.make(preset, env_id=f"dm_control/{domain}-{task}-v0")
    theirs = action_scale.Wrapper(suite.load(domain, task, {"random": 5}), -1.0, 1.0)
    theirs.reset()
    frames = [theirs.physics.render(side, side, camera)] * 3
    observation, _ = env.reset(seed=5)
    env.action_space.seed(0)
    assert env.action_space == gymnasium.spaces.Box(-1, 1, theirs.action_spec().shape, np.float32)
    for _ in range(4):
        stack = np.concatenate(frames[-3:], axis=2).transpose(2, 0, 1)
        np.testing.assert_array_equal(observation, stack if preset == "dmc_drq" else frames[-1], strict=True)
        observation, reward, *_ = env.step(action := env.action_space.sample())
        assert reward == pytest.approx(sum(theirs.step(action.astype(float)).reward for _ in range(repeat)))
        frames.append(theirs.physics.render(side, side, camera))
    assert frames[-1].std() > 10
    theirs.physics.free()  # left to the collector, dm_control may wait for ever for its rendering thread
    env.close()


def test_an_episode_of_dm_control_is_truncated_after_a_thousand_of_its_steps(suite):
    env = gymreel.make(
        "dmc_drq", env_id="dm_control/cartpole-balance-v0", DmControlCamera=None, ChannelFirst=None, FrameStack=None
    )
    env.reset(seed=0)
    steps = [env.step(np.zeros(1, np.float32)) for _ in range(500)]
    assert [step[2:4] for step in steps] == [(False, False)] * 499 + [(False, True)]
    assert steps[-1][4]["episode"]["r"] == pytest.approx(sum(step[1] for step in steps))


@pytest.mark.parametrize("task", ["reacher-easy", "cartpole-swingup", "walker-walk", "finger-turn_hard", "hopper-hop"])
def test_snapshots_of_dm_control_have_the_same_future(suite, task):
    config = {"env_id": f"dm_control/{task}-v0", "wrappers": [{"FrameSkip": {"skip": 2}}, "EpisodeStatistics"]}
    assert_same_futures(partial(gymreel.make, config, task_kwargs={"time_limit": 0.3}), steps=25, copies=False, ahead=8)


@pytest.mark.parametrize(
    ("package", "saved", "other"),
    [
        ("dm_control", "dm_control/walker-walk-v0", "dm_control/walker-run-v0"),
        ("minigrid", "MiniGrid-Empty-5x5-v0", "MiniGrid-Empty-8x8-v0"),
    ],
)
def test_a_snapshot_of_another_task_of_the_same_class_is_refused(package, saved, other):
    pytest.importorskip(package)
    env = gymreel.make(saved)
    env.reset(seed=0)
    for source in (env, copy.deepcopy(env)):
        with pytest.raises(gymreel.SnapshotError, match=f"{saved}, not {other}"):
            gymreel.restore(gymreel.make(other), gymreel.snapshot(source))


@pytest.mark.parametrize(("task", "fps"), [("cartpole-balance", 50), ("walker-walk", 20)])
def test_dm_control_is_recorded_at_the_rate_of_the_agents_steps(suite, task, fps, tmp_path):
    pytest.importorskip("pyarrow")
    config = {"env_id": f"dm_control/{task}-v0", "wrappers": [{"FrameSkip": {"skip": 2}}], "max_episode_frames": 4}
    with gymreel.make_vec(config, 1) as envs:
        gymreel.evaluate(lambda _: envs.action_space.sample(), config, episodes=1, record=tmp_path / "scored")
        recorder = wrappers.RecordEpisodes(envs, tmp_path / "played")
        recorder.reset(seed=0)
        recorder.step(envs.action_space.sample())
        assert envs.metadata["render_fps"] == 2 * fps
        recorder.close()
    assert [gymreel.open_dataset(tmp_path / name).fps for name in ("scored", "played")] == [fps, fps]


def test_a_deep_copy_of_dm_control_goes_on_from_where_it_stands(suite):
    env = gymreel.make({"env_id": "dm_control/reacher-easy-v0", "wrappers": ["EpisodeStatistics"]})
    env.reset(seed=0)
    future(env, actions := random_actions(env, 5))
    assert_same(future(copy.deepcopy(env), actions), future(env, actions))


@pytest.mark.parametrize("task", ["reacher-hard", "quadruped-escape"])
def test_a_restored_env_of_dm_control_shows_the_same_frames(suite, task):
    make = partial(gymreel.make, "dmc_drq", env_id=f"dm_control/{task}-v0")
    assert_same_futures(make, steps=2, chance=1, copies=False, ahead=2)


@pytest.mark.parametrize(
    "level", ["MiniGrid-Dynamic-Obstacles-6x6-v0", "MiniGrid-KeyCorridorS3R1-v0", "BabyAI-GoToLocalS5N2-v0"]
)
def test_snapshots_of_minigrid_have_the_same_future(level):
    pytest.importorskip("minigrid")
    stack = ["minigrid.wrappers:ActionBonus", "minigrid.wrappers:FlatObsWrapper", "EpisodeStatistics"]
    make = partial(gymreel.make, {"env_id": level, "wrappers": stack}, max_steps=30)
    assert_same_futures(make, steps=80, copies=False)


@pytest.mark.parametrize(
    ("package", "code"),
    re.findall(r"it needs (\w+);.*?```python\n(.*?)```", PAGE, re.DOTALL),
    ids=lambda text: text.split()[0],
)
def test_the_manuals_recipes_run(package, code, tmp_path):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
