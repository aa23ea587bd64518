import numpy as np
import pytest

from gymreel import ConfigError, DatasetError, open_dataset
from helpers.recordings import numbers, write_agilex, write_aloha

PROFILE = "joints: [left_a, left_b, right_a]\naction_divisors: {left_b: -2e0}\nfps: 10\n"


def test_agilex_is_applied_unasked_to_tfrecords_only(tmp_path):
    stored = numbers(3)
    scaled = open_dataset(write_agilex(tmp_path / "0.tfrecord", stored))[0]
    np.testing.assert_allclose(scaled.actions[:, [0, 6, 13]], stored[:, [0, 6, 13]] / [1, 11.8997, 13.9231], 1e-6)
    np.testing.assert_allclose(scaled.observations["state"][:, [6, 13]], stored[:, [6, 13]] / [4.7908, 4.7888], 1e-6)
    hdf5 = write_aloha(tmp_path / "0.hdf5", stored)
    np.testing.assert_array_equal(open_dataset(hdf5)[0].actions, stored)
    np.testing.assert_array_equal(open_dataset(hdf5, robot="agilex")[0].actions, scaled.actions)


def test_tfrecords_of_another_width_are_read_as_stored(tmp_path):
    ds = open_dataset(write_agilex(tmp_path / "0.tfrecord", numbers(3, 7)))
    assert (ds.robot, ds[0].actions.tolist()) == (None, numbers(3, 7).tolist())


def test_mobile_aloha_appends_the_base(tmp_path):
    joints, base = numbers(4), numbers(4, 2, seed=1)
    write_aloha(tmp_path / "0.hdf5", joints, extra={"base_action": base})
    ds = open_dataset(tmp_path, robot="mobile_aloha")
    np.testing.assert_array_equal(ds[0].actions, np.hstack([joints, base]))
    np.testing.assert_array_equal(ds.bounds("action")[1], ds[0].actions.max(axis=0))
    assert (len(ds.action_names), len(ds.state_names), ds.arms["right"]) == (16, 14, list(range(7, 14)))
    assert "base_action" not in ds[0].observations
    np.testing.assert_array_equal(ds.shift(1)[0].actions[:, 14:], base[1:])
    np.testing.assert_array_equal(open_dataset(tmp_path).shift(1)[0].labels["base_action"], base[:-1])
    write_aloha(tmp_path / "1.hdf5", joints)
    with pytest.raises(DatasetError, match=r"1\.hdf5: it has no base_action"):
        open_dataset(tmp_path, robot="mobile_aloha")


@pytest.mark.parametrize(
    "saved", [PROFILE.encode(), PROFILE.replace("\n", "\r\n").encode("utf-8-sig"), PROFILE.encode("utf-16")]
)
def test_a_profile_of_ones_own(tmp_path, saved):
    (tmp_path / "arm.yaml").write_bytes(saved)
    ds = open_dataset(write_aloha(tmp_path / "0.hdf5", numbers(6, 3)), robot=tmp_path / "arm.yaml")
    np.testing.assert_array_equal(ds[0].actions, numbers(6, 3) / [1, -2, 1])
    np.testing.assert_array_equal(ds.bounds("action"), [ds[0].actions.min(axis=0), ds[0].actions.max(axis=0)])
    assert (ds.robot, ds.fps, ds.arms) == ("arm", 10, {"left": [0, 1], "right": [2]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("joint: [a]", "did you mean 'joints'"),
        ("joints: [a, a]", "'a' twice"),
        ("joints: [a]\njoints: [b]", "given twice"),
        ("joints: [grip]\naction_divisors: {gripp: 2}", "did you mean 'grip'"),
        ("joints: [a]\nstate_divisors: {a: 0}", "other than 0"),
        ("", "found nothing"),
    ],
)
def test_a_wrong_profile_names_its_file_and_fault(tmp_path, text, cause):
    (tmp_path / "arm.yaml").write_text(text)
    with pytest.raises(ConfigError, match=rf"arm\.yaml.*{cause}"):
        open_dataset(write_aloha(tmp_path / "0.hdf5", numbers(2, 1)), robot=tmp_path / "arm.yaml")


def test_a_profile_must_exist_and_fit(tmp_path):
    path = write_aloha(tmp_path / "0.hdf5", numbers(2, 7))
    with pytest.raises(ConfigError, match="did you mean 'aloha'"):
        open_dataset(path, robot="alhoa")
    with pytest.raises(DatasetError, match=r"14 joints.*actions of 7"):
        open_dataset(path, robot="aloha")
