"""Recordings that are joined, or that meet an io, agree on what their rotations mean."""

from itertools import permutations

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


def arm(folder, scale, seed=0, profile=None):
    """Five joints about a pose of their own, in units of 1 / `scale`, and a gripper."""
    folder.mkdir()
    random = np.random.default_rng(seed)
    joints = random.uniform(-0.5, 0.5, 5) + random.uniform(0.4, 1, 5) * np.sin(STEPS / random.uniform(4, 9, 5))
    values = np.float32(np.hstack([joints * scale, STEPS > 40]))
    path = write_aloha(folder / "episode_0.hdf5", values[1:], values[:-1])
    (folder / "robot.yaml").write_text(f"joints: [a, b, c, d, e, gripper]\n{profile}")
    return gymreel.open_dataset(path, robot=None if profile is None else folder / "robot.yaml")


@pytest.mark.parametrize(("scale", "words"), [(180 / np.pi, "57 times.*degrees"), (1000, "1000 times.*millimetres")])
def test_units_that_only_the_numbers_tell_apart_are_refused_until_a_profile_converts_them(tmp_path, scale, words):
    small, large = arm(tmp_path / "small", 1), arm(tmp_path / "large", scale, seed=1)
    for parts in ([small, large], [large, small[:0], small]):
        with pytest.raises(DatasetError, match=words):
            concat(parts)
    divisors = dict.fromkeys("abcde", scale)
    converted = arm(tmp_path / "converted", scale, 1, f"action_divisors: {divisors}\nstate_divisors: {divisors}")
    np.testing.assert_allclose(concat([small, converted])[1].actions, arm(tmp_path / "true", 1, 1)[0].actions, 1e-5)
    vouched = concat([arm(tmp_path / "a", 1, profile=""), arm(tmp_path / "b", scale, 1, profile="")])
    assert any("times as large" in text for text in vouched.assumed)


@pytest.mark.parametrize("by", [12, 0.1])
def test_a_joint_that_was_divided_in_only_one_recording_is_refused_unless_it_is_as_large(tmp_path, by):
    scale, profile = np.array([by, 1, 1, 1, 1]), f"action_divisors: {{a: {by}}}"
    divided = arm(tmp_path / "divided", scale, profile=profile)
    for parts in permutations([divided, arm(tmp_path / "raw", scale)]):
        with pytest.raises(DatasetError, match=rf"about {by} times as large in .*raw.* \(as in a\)"):
            concat(parts)
    alike = arm(tmp_path / "alike", 1)
    assert len(concat([divided, alike])) == 2
    unused = np.array(alike[0].actions)
    unused[:, 0] = abs(unused[:, 0]).max()  # at rest where, divided, it is smaller by just the divisor
    still = gymreel.open_dataset(write_aloha(tmp_path / "0.hdf5", unused, unused), tmp_path / "divided/robot.yaml")
    assert len(concat([still, alike])) == 2


@pytest.mark.parametrize("scales", [(0.02, 1), (57, 200), (57, [1, 57, 57, 57, 57])])
def test_a_recording_that_only_moves_less_is_joined(tmp_path, scales):
    assert len(concat([arm(tmp_path / str(seed), scale, seed) for seed, scale in enumerate(scales)])) == 2
