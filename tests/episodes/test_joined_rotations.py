"""Recordings that are joined, or that meet an io, agree on what their rotations mean."""

import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, DatasetError, concat, fit_io
from helpers.recordings import write_aloha

STEPS = np.arange(81)[:, None]


def hand(folder, roll=0.0, profile=None, order=(0, 1, 2)):
    """A hand that sways about this roll."""
    folder.mkdir()
    angles = ([roll, 0, 0] + 0.1 * np.sin(STEPS / [5, 7, 9]) + np.pi) % (2 * np.pi) - np.pi
    angles = np.float32(angles[:, list(order)])
    path = write_aloha(folder / "episode_0.hdf5", angles[1:], angles[:-1])
    if profile:
        (folder / "robot.yaml").write_text(profile)
    return gymreel.open_dataset(path, robot=folder / "robot.yaml" if profile else None)


def pose(form="xyz", rotation="a, b, c", degrees=False):
    return f"joints: [a, b, c]\ndegrees: {degrees}\nposes: [{{rotation: [{rotation}], form: {form}}}]\n"


def test_an_angle_that_wraps_in_only_a_later_part_wraps_in_the_whole(tmp_path):
    monday = hand(tmp_path / "monday", 3.0, "joints: [a, b, c]")
    tuesday = hand(tmp_path / "tuesday", np.pi, "joints: [a, b, c]")
    assert monday.schema.action["a"].turn is None
    both = concat([monday, tuesday])
    assert both.schema.action["a"].turn == both.schema.state[0].turn == 2 * np.pi
    io = fit_io(both, relative=True, normalize=None)
    assert np.abs(io.encode(both[1].actions, both[1].observations["state"])).max() < 0.021


def test_a_pose_of_a_later_part_follows_its_joints(tmp_path):
    plain = hand(tmp_path / "plain", profile="joints: [a, b, c]")
    posed = hand(tmp_path / "posed", profile=pose().replace("joints: [a, b, c]", "joints: [c, a, b]"), order=(2, 0, 1))
    [found] = concat([plain, posed]).schema.action.poses
    assert (found.columns, found.form) == ((0, 1, 2), "xyz")


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        (pose("ZYX"), "ZYX in radians"),
        (pose("rotvec"), "rotvec in radians"),
        (pose(degrees=True), "xyz in degrees"),
        ("joints: [a, b, c]\nangles: [a]\ndegrees: true", "a as .*degrees"),
    ],
)
def test_another_convention_or_unit_is_refused(tmp_path, profile, words):
    ours, theirs = hand(tmp_path / "ours", profile=pose()), hand(tmp_path / "theirs", profile=profile)
    with pytest.raises(DatasetError, match=words):
        concat([ours, theirs])
    with pytest.raises(ConfigError, match=words):
        gymreel.batches(theirs, fit_io(ours, rotation="6d"))


@pytest.mark.parametrize("profile", [pose("ZYX", "c, b, a"), "joints: [a, b, c]"])
def test_the_same_convention_in_other_words_or_none_fits(tmp_path, profile):
    ours, theirs = hand(tmp_path / "ours", profile=pose()), hand(tmp_path / "theirs", profile=profile)
    fit_io(ours, rotation="6d").check_fits(theirs)
    assert concat([ours, theirs]).schema.action.poses == ours.schema.action.poses
