"""Latency, the env's own rate, limits on a step, and rotations in `PolicyView`."""

import copy
import threading
import time

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import gymreel
from gymreel import ConfigError, fit_io
from gymreel.wrappers import PolicyView
from helpers.joint_envs import Arm
from helpers.motions import motion
from helpers.recordings import write_aloha

MOBILE = "joints: [arm, gripper, slide, wheel]\ngrippers: [gripper]\nmoves: [slide]\nvelocities: [wheel]\n"


class Robot(gymnasium.Env):
    """Keeps every command. It starts at `start`, and its state is then the number of commands. Step n pays n."""

    def __init__(self, width=3, length=100, start=0.0, period=0.0):
        self.action_space = self.observation_space = spaces.Box(-np.inf, np.inf, (width,))
        self.length, self.start, self.period = length, np.broadcast_to(np.float32(start), width), period

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.received = []
        return self.start.copy(), {}

    def step(self, action):
        time.sleep(self.period)
        self.received.append(action)
        count = len(self.received)
        return np.full_like(self.start, count), float(count), count == self.length, False, {}


def recording(folder, actions, states, fps=10, profile=None):
    path = write_aloha(folder / "episode_0.hdf5", np.float32(actions), np.float32(states))
    with h5py.File(path, "r+") as file:
        file.attrs["fps"] = fps
    if profile:
        (folder / "robot.yaml").write_text(profile)
    return gymreel.open_dataset(path, robot=folder / "robot.yaml" if profile else None)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return recording(tmp_path_factory.mktemp("arm"), *motion(60, 3))


@pytest.fixture(scope="module")
def mobile(tmp_path_factory):
    return fit_io(recording(tmp_path_factory.mktemp("mobile"), *motion(60, 4), 10, MOBILE), horizon=4, normalize=None)


def numbered(io, step):
    """A chunk whose actions tell the step of their observation, and the step that they are meant for."""
    return np.float32([[step, step + io.action_start + row, 0] for row in range(io.horizon)])


def play(view, think=lambda: None):
    """Each step's outcome, for a policy of `numbered` chunks."""
    steps, (observation, _) = [], view.reset()
    while not (steps and steps[-1][2]):
        think()
        steps.append(view.step(numbered(view.io, observation["state"].flat[-1])))
        observation = steps[-1][0]
    return steps


@settings(max_examples=40)
@given(execute=st.integers(1, 5), delay=st.integers(0, 5), start=st.integers(-2, 0), length=st.integers(1, 24))
def test_an_output_takes_over_after_its_delay_with_or_without_a_thread(ds, execute, delay, start, length):
    io = fit_io(ds, history=[-3, 0], horizon=12, normalize=None, action_start=start)
    steps = play(view := PolicyView(Robot(length=length), io, execute, delay=delay))
    expected = [[max(0, step - delay) // execute * execute, step, 0] for step in range(length)]
    np.testing.assert_array_equal(view.unwrapped.received, expected)
    ends = [*range(execute, length, execute), length]
    assert [step[0]["state"][:, 0].tolist() for step in steps] == [[max(0, end - 3), end] for end in ends]
    if 0 < delay <= execute:
        threaded = play(view := PolicyView(Robot(length=length), io, execute, delay=delay, overlap=True))
        np.testing.assert_array_equal(view.unwrapped.received, expected)
        np.testing.assert_equal([step[:4] for step in threaded], [step[:4] for step in steps])


def test_a_chunk_that_starts_later_takes_over_then(ds):
    play(view := PolicyView(Robot(length=7), fit_io(ds, horizon=4, normalize=None, action_start=2), 3))
    assert np.array(view.unwrapped.received)[:, :2].T.tolist() == [[0, 0, 0, 0, 0, 3, 3], [2, 2, 2, 3, 4, 5, 6]]


def test_only_outputs_that_have_taken_over_are_ensembled(ds):
    play(view := PolicyView(Robot(length=9), fit_io(ds, horizon=5, normalize=None), ensemble=0.3, delay=2))
    for step, action in enumerate(view.unwrapped.received):
        made = [seen for seen in range(max(0, step - 4), step + 1) if seen == 0 or seen + 2 <= step]
        expected = np.average(made, weights=np.exp(-0.3 * np.arange(len(made))))
        np.testing.assert_allclose(action, [expected, step, 0], atol=1e-5)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_the_robot_moves_while_the_policy_thinks_and_holds_if_it_is_late(tmp_path):
    io = fit_io(recording(tmp_path, *motion(60, 4), 200, MOBILE), horizon=4, normalize=None)
    view, first = PolicyView(robot := Robot(4, 10**6, period=0.005), io, 2, delay=2, overlap=True), np.ones((4, 4))
    view.reset()
    assert view.step(first * np.arange(4)[:, None])[4] == {"late_outputs": 0, "held_steps": 0}
    wait_until(lambda: len(robot.received) >= 7)
    view.overlap = False  # so that the robot stands still afterwards
    _, reward, *_, info = view.step(9 * first)
    held = [[3, 3, 0, 0]] * info["held_steps"]
    assert (info["late_outputs"], len(held) >= 3) == (1, True)
    np.testing.assert_array_equal(robot.received, [[step] * 4 for step in range(4)] + held)
    assert reward == sum(range(3, len(robot.received) + 1))


def test_an_action_that_may_be_a_move_is_not_given_again_to_hold(tmp_path):
    actions, states = np.random.default_rng(0).normal(size=(2, 60, 3))
    io = fit_io(recording(tmp_path, actions, states, 200), horizon=4, normalize=None)
    view = PolicyView(robot := Robot(period=0.005), io, 2, delay=2, overlap=True)
    view.reset()
    view.step(np.ones((4, 3)))
    time.sleep(0.2)
    view.overlap = False
    assert view.step(np.ones((4, 3)))[4]["held_steps"] == 0
    assert len(robot.received) == 4


def test_a_simulator_only_waits_for_a_late_policy(ds):
    view = PolicyView(Robot(length=6), fit_io(ds, horizon=4, normalize=None), 3, delay=1, overlap=True)
    assert play(view)[-1][4] == {"late_outputs": 0, "held_steps": 0}
    assert play(view, think=lambda: time.sleep(0.3))[-1][4] == {"late_outputs": 1, "held_steps": 0}


def test_an_error_on_the_thread_reaches_the_caller_and_no_thread_outlives_the_view(ds):
    before, io = set(threading.enumerate()), fit_io(ds, horizon=4, normalize=None)
    view = PolicyView(robot := Robot(), io, 2, delay=2, overlap=True)
    view.reset()
    robot.step = lambda action: Robot.step(robot, action) if len(robot.received) < 3 else 1 / 0
    view.step(numbered(io, 0))
    with pytest.raises(gymreel.SnapshotError, match="overlap"):
        view.get_snapshot()
    with pytest.raises(ZeroDivisionError):
        view.step(numbered(io, 2))
    del robot.step
    view.reset()
    view.step(numbered(io, 0))
    view.close()
    assert set(threading.enumerate()) <= before


def test_a_faster_env_gets_targets_between_and_parts_of_moves(mobile):
    view = PolicyView(robot := Robot(4, start=2), mobile, 2, env_fps=20)
    view.reset()
    observation, reward, *_ = view.step(np.float32([[4, 1, 6, 5], [8, 0, 2, 7]] * 2))
    np.testing.assert_allclose(robot.received, [[3, 1, 3, 5], [4, 1, 3, 5], [6, 0, 1, 7], [8, 0, 1, 7]])
    assert (observation["state"][0], reward) == (4, 1 + 2 + 3 + 4)


@pytest.mark.parametrize("env_fps", [3, 5, 10, 25, 33, 50])
@pytest.mark.parametrize("execute", [1, 4])
def test_at_any_rate_the_motion_takes_the_same_time(mobile, env_fps, execute):
    view = PolicyView(robot := Robot(4, length=1000), mobile, execute, env_fps=env_fps)
    view.reset()
    for step in range(0, 20, execute):
        view.step(np.float32([[step + row + 1, 1, 0.5, 2] for row in range(4)]))
    times = np.arange(1, 2 * env_fps + 1) * 10 / env_fps  # in the io's steps
    expected = np.stack(np.broadcast_arrays(times, 1, 0.5 * 10 / env_fps, 2), axis=1)
    np.testing.assert_allclose(robot.received, expected, rtol=1e-5)


def test_a_history_counts_the_ios_steps(ds):
    view = PolicyView(Robot(), fit_io(ds, history=3, horizon=4, normalize=None), env_fps=30)
    view.reset()
    assert view.step(np.zeros((4, 3)))[0]["state"][:, 0].tolist() == [6, 9, 12]


@pytest.mark.parametrize(
    ("max_move", "arm", "gripper"),
    [(0.5, [1.5, 2, 2.5, 2.2], 9), ({"gripper": 3}, [9, 9, 9, 2.2], 4), ([2, None, 0, 0], [3, 5, 7, 5], 9)],
)
def test_max_move_limits_targets_from_the_first_state_on(mobile, max_move, arm, gripper):
    view = PolicyView(robot := Robot(4, start=1), mobile, max_move=max_move)
    view.reset()
    view.step(np.float32([[9] * 4] * 3 + [[2.2, 9, 9, 9]]))
    np.testing.assert_allclose(np.array(robot.received)[:, 0], arm, rtol=1e-6)
    assert robot.received[0][1:].tolist() == [gripper, 9, 9]


def test_max_move_starts_from_a_state_that_the_policy_does_not_see(ds):
    view = PolicyView(arm := Arm(), fit_io(ds, sensors=[], normalize=None), keys={"state": "joints"}, max_move=0.25)
    view.reset(seed=0)
    start = arm.joints
    view.step(np.full(3, 2.0))
    np.testing.assert_allclose(arm.received, [start + 0.25], atol=1e-6)


def test_a_copy_and_a_snapshot_go_on_alike(mobile):
    view = PolicyView(
        gymnasium.make(gymnasium.envs.registration.EnvSpec("R-v0", Robot, kwargs={"width": 4})),
        mobile,
        1,
        delay=2,
        env_fps=25,
        max_move=0.1,
    )
    view.reset()
    outputs = np.random.default_rng(0).normal(size=(6, 4, 4))
    [view.step(output) for output in outputs[:3]]
    twin, rebuilt = copy.deepcopy(view), gymnasium.make(view.spec)
    rebuilt.reset()
    rebuilt.set_snapshot(copy.deepcopy(view.get_snapshot()))
    for env in (view, twin, rebuilt):
        env.unwrapped.received.clear()
        [env.step(output) for output in outputs[3:]]
        np.testing.assert_array_equal(env.unwrapped.received, view.unwrapped.received)


def test_an_angle_goes_the_short_way_round(tmp_path):
    roll = (np.pi + 0.3 * np.sin(np.arange(61)[:, None] / 5) + np.pi) % (2 * np.pi) - np.pi
    io = fit_io(recording(tmp_path, roll[1:], roll[:-1]), horizon=2, normalize=None)
    for options, outputs, expected in [
        ({"ensemble": 0}, [3.13, -3.11], [3.13, 0.01 - np.pi]),
        ({"env_fps": 20, "execute": 1}, [-3.0], [np.pi - 0.05, -3.0]),
        ({"max_move": 0.2}, [-3.0], [3.1, -3.0]),
    ]:
        view = PolicyView(robot := Robot(1, start=2.9), io, **options)
        view.reset()
        [view.step(io.encode([[angle]] * 2)) for angle in outputs]
        np.testing.assert_allclose(np.ravel(robot.received), expected, atol=1e-5)


def test_a_replay_scores_an_angle_the_short_way_round(tmp_path):
    roll = (np.pi + 0.3 * np.sin(np.arange(61)[:, None] / 5) + np.pi) % (2 * np.pi) - np.pi
    env = gymnasium.make("gymreel/Replay-v0", dataset=recording(tmp_path, roll[1:], roll[:-1]))
    env.reset()
    assert -env.step([3.13])[1] == pytest.approx((roll[1, 0] + 2 * np.pi - 3.13) / np.ptp(roll[1:]), rel=1e-3)


def test_quaternions_are_ensembled_and_interpolated_as_rotations(tmp_path):
    profile = "joints: [x, y, z, a, b, c, d]\nposes: [{position: [x, y, z], rotation: [a, b, c, d], form: xyzw}]\n"
    turns = Rotation.from_rotvec(motion(61, 3)[0])
    poses = np.hstack([motion(61, 3, 1)[0], turns.as_quat()])
    io = fit_io(recording(tmp_path, poses[1:], poses[:-1], 10, profile), horizon=2, normalize=None)
    first, second = poses[0], poses[30] * [1, 1, 1, -1, -1, -1, -1]
    for options, outputs in [({"ensemble": 0}, [first, second]), ({"env_fps": 20, "execute": 1}, [second])]:
        view = PolicyView(robot := Robot(7, start=first), io, **options)
        view.reset()
        [view.step(np.stack([pose] * 2)) for pose in outputs]
        between = robot.received[len(outputs) - 1]
        assert (Rotation.from_quat(between[3:]) * turns[[0, 30]].mean().inv()).magnitude() < 1e-5
        np.testing.assert_allclose(
            [np.linalg.norm(between[3:]), *between[:3]], [1, *(first + second)[:3] / 2], atol=1e-5
        )


@pytest.mark.parametrize("form", ["xyz", "xyzw", "rotvec"])
def test_max_move_never_lets_a_hand_jump(tmp_path, form):
    def spelled(turns):
        return {"xyz": turns.as_euler("xyz"), "xyzw": turns.as_quat(), "rotvec": turns.as_rotvec()}[form]

    parse = {"xyz": lambda rows: Rotation.from_euler("xyz", rows), "xyzw": Rotation.from_quat}
    rows = spelled(Rotation.from_rotvec(motion(61, 3)[0] / 4))
    names = ", ".join("abcd"[: rows.shape[1]])
    profile = f"joints: [{names}]\nposes: [{{rotation: [{names}], form: {form}}}]\n"
    io = fit_io(recording(tmp_path, rows[1:], rows[:-1], 10, profile), horizon=200, normalize=None)
    across_the_lock = Rotation.from_euler("xyz", [[0, 1.3, 0], [0.5, 1.9, 0.01]])
    for ends in [across_the_lock, *(Rotation.random(2, seed) for seed in range(3))]:
        start, goal = spelled(ends)
        view = PolicyView(robot := Robot(len(start), 200, start), io, max_move=0.03)
        view.reset()
        view.step(np.stack([goal] * 200))
        sent = np.array([start, *robot.received])
        turns = parse.get(form, Rotation.from_rotvec)(sent)
        assert (turns[1:] * turns[:-1].inv()).magnitude().max() < 0.121
        assert np.abs(io.coding.quantities.difference(sent[1:], sent[:-1])).max() < 0.03001
        assert (turns[-1] * ends[1].inv()).magnitude() < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": 4}, "reach only 4 steps"),
        ({"delay": 2, "execute": 3}, "reach 5 steps"),
        ({"delay": -1}, "delay must be"),
        ({"overlap": True}, "overlap needs a delay"),
        ({"overlap": True, "delay": 3}, r"execute \(1\)"),
        ({"overlap": "yes", "delay": 1}, "overlap must be"),
        ({"env_fps": 0}, "env_fps must be"),
        ({"max_move": -1}, "max_move must be"),
        ({"max_move": "0.1"}, "max_move must be"),
        ({"max_move": [1, 2]}, "list of 4"),
        ({"max_move": {"arms": 1}}, "did you mean 'arm'"),
        ({"max_move": {"wheel": 1}}, "wheel is a velocity"),
    ],
)
def test_what_cannot_work_is_refused_when_built(mobile, options, message):
    with pytest.raises(ConfigError, match=message):
        PolicyView(Robot(4), mobile, **options)


def test_env_fps_does_not_guess_what_an_action_means(tmp_path):
    actions, states = np.random.default_rng(0).normal(size=(2, 60, 3))
    with pytest.raises(ConfigError, match="robot profile"):
        PolicyView(Robot(), fit_io(recording(tmp_path, actions, states)), env_fps=20)
