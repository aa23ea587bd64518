import re

import numpy as np
import pytest

from gymreel import open_dataset
from gymreel.episodes.checks import check_dataset, check_recording
from helpers.checked_recordings import STEPS, sound_episode, spoiled_episodes, write_episodes
from helpers.lerobot_sets import TOP, episodes_of, write_v2
from helpers.recordings import write_hdf5

SECOND = "episode_1.hdf5"


@pytest.fixture
def episodes():
    return [sound_episode(seed) for seed in range(3)]


@pytest.fixture
def found(tmp_path, episodes):
    """The findings in `episodes` as the test has left them, which must include no damage."""

    def check():
        result = check_recording(write_episodes(tmp_path, episodes))
        assert not result.damage
        return result.findings

    return check


def places(findings):
    return [(finding.kind, finding.episode, finding.step, finding.last_step) for finding in findings]


@pytest.mark.parametrize("noise", [0, 0.003, 0.05])
@pytest.mark.parametrize("first_seed", [0, 10, 20])
def test_sound_motion_gives_no_finding(found, episodes, first_seed, noise):
    episodes[:] = [sound_episode(first_seed + number) for number in range(4)]
    for episode in episodes:
        episode["state"] += np.random.default_rng(first_seed).normal(0, noise, (STEPS, 14)).astype(np.float32)
    assert found() == []


@pytest.mark.parametrize(("colour", "word"), [((3, 2, 5), "black"), ((0, 135, 0), "flat colour")])
def test_blank_frames(found, episodes, colour, word):
    episodes[1]["cameras"]["top"][30:60] = colour
    findings = found()
    assert places(findings) == [("black_camera", SECOND, 30, 59)]
    assert word in findings[0].message


def test_frozen_camera(found, episodes):
    episodes[1]["cameras"]["top"][40:70] = episodes[1]["cameras"]["top"][40]
    assert places(found()) == [("frozen_camera", SECOND, 40, 69)]


@pytest.mark.parametrize("grip", [0, 0.5])
def test_a_still_picture_of_a_still_arm_is_not_frozen(found, episodes, grip):
    order = np.r_[0:40, [40] * 30, 40:90]
    episode = episodes[1]
    episode.update(
        {key: episode[key][order] for key in ("actions", "state")}, cameras={"top": episode["cameras"]["top"][order]}
    )
    for key in ("actions", "state"):  # the fingers may be hidden
        episode[key][40:70, 13] += grip * np.hanning(30)
    assert found() == []


def test_slow_change_is_not_frozen(found, episodes):
    frames = episodes[1]["cameras"]["top"]
    frames[:] = frames[1] // 2 + np.arange(STEPS, dtype=np.uint8)[:, None, None, None]
    assert found() == []


def test_frozen_camera_in_a_lossy_video(tmp_path):
    episodes = episodes_of([60])
    episodes[0][TOP][20:50] = episodes[0][TOP][20]
    (finding,) = check_recording(write_v2(tmp_path, episodes)).findings
    assert places([finding]) == [("frozen_camera", "0", 20, 49)]


def test_a_resting_arms_wrist_camera_is_not_frozen(found, episodes):
    for episode in episodes:
        for values in (episode["actions"][:, :7], episode["state"][:, :7], episode["cameras"]["top"]):
            values[:] = values[np.r_[0:40, [40] * 30, 40:90]]
        episode["cameras"] = {"cam_left_wrist": episode["cameras"]["top"]}
    assert found() == []


def test_joint_that_is_constant_throughout(found, episodes):
    for episode in episodes:
        episode["actions"][:, 2] = 0.5
    (finding,) = found()
    assert (finding.kind, finding.episode) == ("constant_joint", None)
    assert "action" in finding.message
    assert finding.message.endswith(": left_elbow")


@pytest.mark.parametrize("column", ["actions", "state"])
def test_joint_that_is_stuck_in_one_episode(found, episodes, column):
    episodes[1][column][:, 8] = 0.1
    findings = found()
    assert places(findings) == [("constant_joint", SECOND, None, None)]
    assert findings[0].message.endswith(": right_shoulder")


@pytest.mark.parametrize(("steps", "expected"), [(slice(50, None), (50, 50)), (slice(50, 51), (50, 51))])
@pytest.mark.parametrize("column", ["actions", "state"])
def test_jump_and_spike(found, episodes, column, steps, expected):
    episodes[1][column][steps, 3] += 1.5
    findings = found()
    assert places(findings) == [("jump", SECOND, *expected)]
    assert findings[0].message.endswith(": left_forearm_roll")


def test_a_switch_does_not_jump(found, episodes):
    for episode in episodes:
        episode["actions"][:, 3] = episode["state"][:, 3] = np.arange(STEPS) // 40 % 2
    assert found() == []


def test_idle_start_with_sensor_noise(found, episodes):
    order = np.r_[[0] * 70, 1:51]
    episodes[1]["actions"] = episodes[1]["actions"][order]
    episodes[1]["state"] = episodes[1]["state"][order] + np.random.default_rng(0).normal(0, 1e-3, (STEPS, 14))
    assert places(found()) == [("idle_start", SECOND, 0, 69)]


def test_a_long_slow_ramp_is_not_idle(tmp_path):
    ramp = np.linspace(0, 1, 20_001)[:, None] * np.ones(14)
    assert check_recording(write_episodes(tmp_path, [{"actions": ramp[2:], "state": ramp[:-2]}])).findings == []


def test_duplicate(found, episodes):
    episodes.append(episodes[1])
    findings = found()
    assert places(findings) == [("duplicate_episode", "episode_3.hdf5", None, None)]
    assert SECOND in findings[0].message


def test_action_equal_to_state(found, episodes):
    episodes[1]["state"] = episodes[1]["actions"]
    assert places(found()) == [("action_equals_state", SECOND, None, None)]


def test_action_that_is_the_next_state(found, episodes):
    for episode in episodes:
        episode["state"][1:] = episode["actions"][:-1]
    (finding,) = found()
    assert (finding.kind, finding.verdict, len(finding.episodes)) == ("action_is_next_state", "keep", 3)


@pytest.mark.parametrize(("spoiled", "episode"), [([1], SECOND), ([0, 1, 2], None)])
def test_state_that_moves_against_its_action(found, episodes, spoiled, episode):
    for number in spoiled:
        episodes[number]["state"][:, 2] *= -1
    (finding,) = found()
    assert (finding.kind, finding.episode, finding.joints) == ("reversed_joint", episode, ("left_elbow",))


def test_state_that_moves_against_an_action_of_moves(found, episodes):
    for episode in episodes:
        episode["actions"] = np.gradient(episode["state"], axis=0) * np.where(np.arange(14) == 2, -1, 1)
    assert [(finding.kind, finding.joints) for finding in found()] == [("reversed_joint", ("left_elbow",))]


@pytest.mark.parametrize("spoiled", [[1], [0, 1, 2]])
@pytest.mark.parametrize("limit", [0.02, 0.15])
def test_joint_that_stalls_at_a_limit(found, episodes, spoiled, limit):
    for number in spoiled:
        episodes[number]["state"][:, 2] = episodes[number]["state"][:, 2].clip(-limit, limit)
    (finding,) = found()
    assert (finding.kind, finding.joints) == ("stalled_joint", ("left_elbow",))
    assert finding.episodes == [f"episode_{number}.hdf5" for number in spoiled]
    case = (finding.cases or [finding])[0]
    assert np.ptp(episodes[spoiled[0]]["state"][case.step : case.last_step + 1, 2]) < 0.1


@pytest.mark.parametrize("steps", [1, 2])
def test_first_state_left_over_from_the_episode_before(found, episodes, steps):
    episodes[1]["state"][:steps] = episodes[0]["state"][-1]
    assert places(found()) == [("stale_start", SECOND, 0, steps - 1)]


def test_a_gripper_that_opens_at_once_is_no_stale_start(found, episodes):
    whole = sound_episode(0, 2 * STEPS)
    episodes[:] = [{key: whole[key][part].copy() for key in ("actions", "state")} for part in np.s_[:STEPS, STEPS:]]
    for episode in episodes:
        episode["actions"][:, 13] = np.arange(STEPS) < 60
        episode["state"][:, 13] = np.r_[0, episode["actions"][:-1, 13]]
    assert found() == []


def test_an_episode_that_goes_on_where_the_last_ended_is_not_stale(found, episodes):
    whole = sound_episode(0, 2 * STEPS)
    episodes[:] = [{key: whole[key][part] for key in ("actions", "state")} for part in np.s_[:STEPS, STEPS - 1 :]]
    assert found() == []


@pytest.mark.parametrize("count", [1, 6])
def test_an_unnamed_velocity_column_does_not_jump(tmp_path, count):
    episodes = []
    for seed in range(count):
        speeds = np.random.default_rng(seed).uniform(-1, 1, (6, 3)).repeat(20, axis=0)
        state = np.c_[speeds.cumsum(axis=0) / 20, speeds]
        episodes.append({"actions": state[:, :3] + speeds / 10, "state": state})
    assert check_recording(write_episodes(tmp_path, episodes)).findings == []
    episodes[0]["state"][50, 1] += 9
    assert places(check_recording(write_episodes(tmp_path, episodes)).findings) == [("jump", "episode_0.hdf5", 50, 51)]


def test_a_commanded_velocity_that_rests_at_zero_does_not_jump(found, episodes):
    for seed, episode in enumerate(episodes):
        speed = np.where(np.arange(STEPS) // 15 % 2, 1 + np.random.default_rng(seed).normal(0, 0.01, STEPS), 0)
        episode["actions"] = np.c_[episode["actions"], speed]
    assert found() == []


def test_an_episode_without_motion(found, episodes):
    episodes[1].update({key: episodes[1][key][[0] * STEPS] for key in ("actions", "state")})
    assert places(found()) == [("idle_episode", SECOND, 0, STEPS - 1)]


def test_gripper_on_another_scale(found, episodes):
    for episode in episodes:
        episode["actions"][:, 6] *= 2.5
    (finding,) = found()
    assert (finding.kind, finding.episode) == ("scale_mismatch", None)
    assert "left_gripper (2.5" in finding.message


def test_one_episode_in_degrees(found, episodes):
    episodes[1]["actions"] = np.degrees(episodes[1]["actions"])
    assert places(found()) == [("scale_mismatch", SECOND, None, None)]


def test_actions_that_are_changes_of_pose_are_not_out_of_scale(found, episodes):
    for episode in episodes:
        episode["actions"] = episode["actions"] - episode["state"]
    assert found() == []


def test_a_gripper_that_closes_on_an_object_is_not_out_of_scale(found, episodes):
    for episode in episodes:
        episode["actions"][:, 6] = np.arange(STEPS) < 60
        episode["state"][:, 6] = np.maximum(episode["actions"][:, 6], 0.6)
    assert found() == []


DRIFT = "drifts from the rate of 30 Hz: it runs at"
GRID = np.arange(90) / 30
JITTER = np.random.default_rng(0).uniform(-0.005, 0.005, 90)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (GRID + 1.7e9 + JITTER, []),
        ((GRID * 1e9).astype(np.int64), []),
        (GRID * 1.04, [(38, f"{DRIFT} 28.8 Hz, and is off by +0.0507 s at step 38 and +0.119 s at step 89")]),
        (GRID + 0.1 * (GRID > 1.01), [(31, "has a gap of 4 steps")]),
        (GRID - 0.1 * (GRID > 1.01), [(31, "runs backwards")]),
        (GRID * 0, [(1, "stands still, the first of 89 times")]),
    ],
)
def test_clocks(tmp_path, times, expected):
    episodes = episodes_of([90], cameras=())
    episodes[0]["timestamp"] = times
    findings = check_dataset(open_dataset(write_v2(tmp_path, episodes))).findings
    assert [(f.kind, f.step, f.message) for f in findings] == [("clock", s, f"timestamp {m}") for s, m in expected]


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_very_short_episodes(found, episodes, steps):
    episodes[:] = [sound_episode(seed, steps) for seed in range(2)]
    assert found() == []


@pytest.mark.parametrize(("factor", "kinds"), [(1, []), (57.3, [("scale_mismatch", "1.h5")])])
def test_real_teleoperation_without_joint_names(samples, tmp_path, factor, kinds):
    """Its grippers hold objects, and its joints are pushed aside on contact."""
    dataset = open_dataset(samples / "aloha-hdf5")
    for number in range(6):
        episode, size = dataset[number % 2], 1 + number / 50
        actions = episode.actions * size * (factor if number == 1 else 1)
        write_hdf5(tmp_path / f"{number}.h5", {"actions": actions, "state": episode.observations["state"] * size})
    assert [(f.kind, f.episode) for f in check_recording(tmp_path).findings if f.kind != "lag"] == kinds


def write_sensors(folder, sensors):
    """Three episodes of random moves, with the sensors that a function makes of the actions and the pose."""
    columns = {}
    for number in range(3):
        actions = np.random.default_rng(number).normal(size=(40, 4)).astype(np.float32)
        pose = (actions.cumsum(axis=0) - actions) / 10
        named = {"actions": actions} | {f"obs/{name}": values for name, values in sensors(actions, pose).items()}
        columns |= {f"data/demo_{number}/{name}": values for name, values in named.items()}
    write_hdf5(folder / "demos.hdf5", columns)
    return folder / "demos.hdf5"


@pytest.mark.parametrize(
    ("sensors", "leak"),
    [
        (lambda action, pose: {"pose": pose, "extra": 3 * action[:, :2] + 1}, ("extra", 2)),
        (lambda action, pose: {"pose": pose, "extra": action @ np.tri(4)}, ("extra", 4)),
        (lambda action, pose: {"goal": pose[:, :3] + action[:, :3] / 10, "state": pose}, ("goal", 3)),
        (lambda action, pose: {"state": np.c_[pose, action[:, 0]]}, ("state", 1)),
        (lambda action, pose: {"pose": pose, "last_action": np.roll(action, 1, axis=0)}, None),
    ],
)
def test_a_sensor_from_which_the_action_follows(tmp_path, sensors, leak):
    result = check_recording(write_sensors(tmp_path, sensors))
    assert [(f.kind, f.column, len(f.joints)) for f in result.findings] == ([("action_leak", *leak)] if leak else [])
    assert result.verdict.fitness == ("needs_review" if leak else "fit")


def lagging(episodes, lag, joints=slice(2, 3)):
    for seed, episode in enumerate(episodes):
        episode.update(sound_episode(seed, 300), cameras={})
        command = np.interp(np.arange(300), [40 + seed, 50 + seed, 150, 280], [0, 1.5, 1.5, 0])
        episode["actions"][:, joints] = command[:, None]
        episode["state"][:, joints] = command[(np.arange(300) - lag).clip(0, 299), None]


@pytest.mark.parametrize(("lag", "words"), [(25, "trails the action by 25 steps (0.5 s)"), (-3, "is ahead of")])
def test_lag_is_measured_for_each_joint_reported_once_and_is_no_stall(tmp_path, episodes, lag, words):
    lagging(episodes, lag)
    result = check_recording(write_episodes(tmp_path, episodes))
    (finding,) = result.findings
    assert (finding.kind, finding.joints, finding.amount) == ("lag", ("left_elbow",), lag)
    assert words in finding.message
    assert sorted(result.lags.values()) == sorted([lag] + [2] * 13)
    assert result.verdict.fitness == "fit"


def test_a_joint_that_lags_can_still_stall(found, episodes):
    lagging(episodes, 25)
    episodes[1]["state"][:130, 2] = 0
    assert [(f.kind, f.episode) for f in found()] == [("stalled_joint", SECOND), ("lag", None)]


def test_a_joint_that_sags_or_is_pushed_aside_does_not_stall(found, episodes):
    for episode in episodes:
        episode["actions"][:, 2:4] *= 0.01
        episode["state"][:, 2:4] *= 0.01
        episode["state"][:, 2] -= 0.4
    episodes[1]["state"][:, 3] += np.interp(np.arange(STEPS), [20, 40, 80, 100], [0, 0.5, 0.5, 0])
    assert found() == []


def test_a_slow_sensor_that_catches_up_does_not_jump(found, episodes):
    for episode in episodes:
        episode["state"][:, 2] = episode["state"][np.arange(STEPS) // 8 * 8, 2]
    assert found() == []


def test_a_spike_in_every_episode_is_still_a_jump(found, episodes):
    for seed, episode in enumerate(episodes):
        episode["state"][40 + seed, 2] += 2
    assert [(f.kind, len(f.episodes)) for f in found()] == [("jump", 3)]


def test_a_spike_in_metres_beside_degrees(found, episodes):
    for episode in episodes:
        episode["actions"][:, 3:] *= 90
        episode["state"][:, 3:] *= 90
    episodes[1]["state"][50, 1] += 1.5
    assert [(f.kind, f.joints) for f in found()] == [("jump", ("left_shoulder",))]


def test_a_stuttering_camera_is_one_finding(found, episodes):
    episodes[1]["cameras"]["top"][:] = episodes[1]["cameras"]["top"][np.arange(STEPS) // 12 * 12]
    (finding,) = found()
    assert places([finding]) == [("frozen_camera", SECOND, 0, STEPS - 1)]
    assert "10 times" in finding.message


@pytest.mark.parametrize("spoiled", [[1], [0, 1, 2, 3]])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_sign_reversed_in_all_joints_lists_them_all(samples, tmp_path, spoiled, is_named):
    dataset = open_dataset(samples / "aloha-hdf5")
    for number in range(4):
        episode, size = dataset[number % 2], 1 + number / 50
        state = episode.observations["state"] * size * (-1 if number in spoiled else 1)
        names = ("action", "observations/qpos") if is_named else ("actions", "state")
        write_hdf5(tmp_path / f"{number}.h5", dict(zip(names, (episode.actions * size, state), strict=True)))
    (finding,) = [finding for finding in check_recording(tmp_path).findings if finding.verdict != "keep"]
    assert (finding.kind, len(finding.joints), len(finding.episodes)) == ("reversed_joint", 14, len(spoiled))


@pytest.mark.parametrize(
    ("successes", "fitness"), [([0, 0, 0], "needs_review"), ([0], "needs_review"), ([1, 0, 1], "fit")]
)
def test_episodes_that_are_marked_as_failed(tmp_path, successes, fitness):
    episodes = [sound_episode(n, 30) | {"extra": {"success": np.full(30, bool(s))}} for n, s in enumerate(successes)]
    result = check_recording(write_episodes(tmp_path, episodes))
    assert [(case.kind, case.column) for case in result.cases] == [("failed_episode", "success")] * successes.count(0)
    assert result.verdict.fitness == fitness


def test_a_clock_that_is_a_little_slow_does_no_harm(tmp_path):
    episodes = episodes_of([600], cameras=())
    episodes[0]["timestamp"] = np.arange(600) / 29.7
    assert check_recording(write_v2(tmp_path, episodes)).findings == []


def test_each_finding_names_its_evidence(tmp_path):
    episodes = [*spoiled_episodes()[:4], *map(sound_episode, range(6, 10))]
    episodes[4]["state"] = episodes[4]["actions"]
    episodes[5]["state"][:, 2] = episodes[5]["state"][:, 2].clip(-0.02, 0.02)
    episodes[6]["state"][:, 2] *= -1
    episodes[7].update({key: episodes[7][key][[0] * STEPS] for key in ("actions", "state")})
    cases = check_recording(write_episodes(tmp_path, episodes)).cases
    assert len({case.kind for case in cases}) == 7
    assert all(case.joints or case.camera or case.column for case in cases)


def turning(seed, turn, wait=0):
    """Two joints, a roll that crosses its cut, and a quaternion whose sign is the logger's whim."""
    random, columns = np.random.default_rng(seed), []
    for name in ("actions", "state"):
        motion = sound_episode(seed)[name][np.r_[[0] * wait, 1 : STEPS - wait + 1] % STEPS, :7].astype(float)
        roll = motion[:, 2] - motion[0, 2] * bool(wait) + random.normal(0, 1e-4, STEPS)  # it waits on the cut
        quaternion = motion[:, 3:] + [0, 0, 0, 1.5]
        quaternion *= (
            random.choice([-1, 1], STEPS // 20).repeat(20)[:, None] / np.linalg.norm(quaternion, axis=1)[:, None]
        )
        columns.append(np.c_[motion[:, :2], (roll / (2 * np.pi) % 1 - 0.5) * turn, quaternion])
    return dict(zip(("actions", "state"), columns, strict=True))


@pytest.mark.parametrize("turn", [2 * np.pi, 360])
def test_a_wrap_or_a_change_of_sign_is_no_jump_stall_or_motion(tmp_path, turn):
    episodes = [turning(0, turn, 1), turning(1, turn, 60), turning(2, turn, 1), turning(3, turn, 1)]
    episodes[2]["state"][50, 2] = (episodes[2]["state"][50, 2] + 0.8 * turn) % turn - turn / 2
    for number, episode in enumerate(episodes):
        write_hdf5(tmp_path / f"{number}.h5", episode)
    result = check_recording(tmp_path)
    assert places(result.findings) == [("jump", "2.h5", 50, 51), ("idle_start", "1.h5", 0, 59)]
    assert list(result.lags.values()) == [2] * 7


def test_a_real_roll_that_lies_on_its_cut(samples):
    result = check_dataset(open_dataset(samples / "groot-franka"), cameras=[])
    assert set(result.by_kind()) <= {"missing_camera", "lag"}


@pytest.mark.parametrize("late", [-4, 3])
def test_the_shift_that_check_names_lines_the_action_up(tmp_path, late):
    episodes = [sound_episode(seed) for seed in range(3)]
    episodes = [{"actions": e["actions"][5:-5], "state": np.roll(e["state"], late, axis=0)[5:-5]} for e in episodes]
    dataset = open_dataset(write_episodes(tmp_path, episodes))
    shift = int(re.search(r"ds\.shift\((-?\d+)\)", check_dataset(dataset).lag)[1])
    assert check_dataset(dataset.shift(shift)).lag == "the state trails the action by 1 step (0.02 s)."
