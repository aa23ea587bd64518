"""From a first look at a bag to a LeRobot set."""

from pathlib import Path

import numpy as np
import pytest

from gymreel import open_dataset
from helpers.recordings import jpeg, numbered_frames

pytest.importorskip("rosbags")
from helpers.bags import joints, picture, write_bag

KEYS = "--action-key /leader/joint_states --state-key /follower/joint_states"


@pytest.fixture(autouse=True)
def bags(empty_folder):
    messages = []
    for step, frame in enumerate(numbered_frames(40)):
        at = step * 50 * 10**6
        messages += [
            joints(f"/{arm}/joint_states", at, ["a"], [step - n]) for n, arm in enumerate(("leader", "follower"))
        ]
        messages += [picture(f"/{camera}/compressed", at, jpeg(frame)) for camera in ("top", "wrist")]
    write_bag(Path("bags/run"), "mcap", messages)


def test_inspect_lists_the_topics_and_its_command_and_profile_work(gymreel):
    text, found = gymreel("inspect bags").stdout, gymreel.json("inspect bags")
    assert "/leader/joint_states sensor_msgs/JointState 40 20 1" in " ".join(text.split()) and "only a guess" in text
    assert found["command"] == f"gymreel inspect bags {KEYS}"
    Path("arm.yaml").write_text(found["profile"])
    for line in (f"inspect bags {KEYS}", "inspect bags --robot arm.yaml"):
        summary = gymreel.json(line)
        assert (summary["steps"], summary["fps"], len(summary["topics"])) == (40, 20, 4)
    assert "--action-key" in gymreel.error("check bags", 1)


def test_check_prints_rates_ages_gaps_and_skew(gymreel):
    text = " ".join(gymreel(f"check bags {KEYS}").stdout.split())
    assert "wrist 20 0 ms 0 ms 0" in text and "Skew between cameras: usually 0 ms" in text
    assert gymreel.json(f"check bags {KEYS}")["streams"]["top"]["hz"] == 20


def test_fps_sets_the_steps_in_every_command(gymreel):
    assert gymreel.json(f"inspect bags {KEYS} --fps 10")["steps"] == 20
    assert gymreel.json(f"check bags {KEYS} --fps 10")["steps"] == 20
    assert gymreel.json(f"replay bags {KEYS} --fps 10 -o film.mp4")["frames"] == 20
    for command, folder in (("convert --to lerobot", "converted"), ("clean", "cleaned")):
        gymreel(f"{command} bags {KEYS} --fps 10 -o {folder}")
        ds = open_dataset(folder)
        np.testing.assert_array_equal(ds[0].actions.ravel(), np.arange(0, 40, 2))
        assert ds.fps == 10


@pytest.mark.parametrize(
    ("action", "state"),
    [
        ("/leader/left/arm,/leader/left/gripper,/leader/right/arm,/leader/right/gripper", "/follower/gripper"),
        ("/teleop/joint_cmd", "/teleop/joint_states"),
        ("/arm_traj,/claw_command", "/joint_states,/claw_state"),
    ],
)
def test_the_guess_has_the_grippers_and_tells_commands_from_states(gymreel, action, state):
    messages = [
        (topic, "std_msgs/Float64", 1, {}) if "gripper" in topic or "claw" in topic else joints(topic, 0, ["a"], [0])
        for topic in f"{action},{state}".split(",")
    ]
    write_bag(Path("other"), "mcap", messages)
    assert gymreel.json("inspect other")["command"].endswith(f"--action-key {action} --state-key {state}")
