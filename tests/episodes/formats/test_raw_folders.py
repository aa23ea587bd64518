"""Unitree's folders, and one .npz per episode."""

import json
import pickle

import numpy as np
import pytest

import gymreel
from helpers.every_format import write_unitree
from helpers.recordings import number_in, numbered_frames, numbers


def test_unitree_names_its_joints_and_parts(tmp_path):
    write_unitree(tmp_path, 1, actions := numbers(4), numbered_frames(4))
    ds = gymreel.open_dataset(tmp_path)
    assert (ds.ids, ds.fps, ds[0].instruction, ds.cameras) == (["episode_0001"], 30, "pour", ["color_0"])
    assert ds.action_names[6:8] == ["kLeft6", "right_arm_0"]
    for path in (tmp_path / "episode_0001", tmp_path / "episode_0001/data.json"):
        right = gymreel.open_dataset(path, action_key="right_arm")
        np.testing.assert_array_equal(right[0].actions, actions[:, 7:])


@pytest.mark.parametrize("harm", ["no listing", "unclosed listing", "no image", "short row", "path outside"])
def test_unitree_damage_stays_with_its_episode(tmp_path, harm):
    for number in range(2):
        write_unitree(tmp_path, number, numbers(4), numbered_frames(4))
    listing = tmp_path / "episode_0000/data.json"
    content = json.loads(listing.read_text())
    if harm == "short row":
        content["data"][2]["actions"]["left_arm"]["qpos"] = []
    if harm == "path outside":
        content["data"][2]["colors"]["color_0"] = "../episode_0001/colors/000002_color_0.jpg"
    listing.write_text(json.dumps(content)[: -2 if harm == "unclosed listing" else None])
    if harm.startswith("no "):
        (listing if harm == "no listing" else listing.parent / "colors/000002_color_0.jpg").unlink()
    ds = gymreel.open_dataset(tmp_path, on_error="skip")
    assert (ds.ids, [damage.id for damage in ds.skipped]) == (["episode_0001"], ["episode_0000"])


def test_npz_is_never_unpickled(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", action=np.asfortranarray(numbers(3)), info=np.array([{}, {}, {}]), task="lift")
    np.savez(tmp_path / "b.npz", action=np.array([{}, {}]))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    ds = gymreel.open_dataset(tmp_path / "a.npz")
    np.testing.assert_array_equal(ds[0].actions, numbers(3))
    assert ds[0].instruction == "lift" and "the column info is left out" in ds.notes
    with pytest.raises(gymreel.DatasetError, match="never read: action"):
        gymreel.open_dataset(tmp_path / "b.npz")


def test_a_replay_buffer_pairs_each_frame_with_the_action_that_follows(tmp_path):
    actions, frames = np.r_[np.zeros((1, 2)), numbers(4, 2)], numbered_frames(5).transpose(0, 3, 1, 2)
    stacks = np.concatenate([frames[np.maximum(np.arange(5) - ago, 0)] for ago in (2, 1, 0)], axis=1)
    columns = {"observation": stacks, "action": actions, "reward": np.arange(5.0), "discount": np.ones((5, 1))}
    np.savez_compressed(tmp_path / "a.npz", **columns)
    [episode] = gymreel.open_dataset(tmp_path)
    np.testing.assert_array_equal(episode.actions, actions[1:])
    assert episode.rewards.tolist() == [1, 2, 3, 4] and episode.has_final_observation
    assert [number_in(frame) for frame in episode.frames("image")][:4] == [0, 1, 2, 3]


def test_npz_with_flat_names_and_a_success_in_an_array(tmp_path):
    np.savez(tmp_path / "a.npz", actions=numbers(3), obs_state=numbers(4), success=np.array([False]))
    [episode] = gymreel.open_dataset(tmp_path)
    np.testing.assert_array_equal(episode.observations["state"][:3], numbers(4)[:3])
    assert episode.metadata["success"] is False and episode.has_final_observation


@pytest.mark.parametrize("width", [1, 6])
def test_unitrees_end_effectors_are_grippers(tmp_path, width):
    write_unitree(tmp_path, 0, numbers(4), numbered_frames(4))
    content = json.loads((listing := tmp_path / "episode_0000/data.json").read_text())
    for step in content["data"]:
        step["actions"]["left_ee"] = {"qpos": [0.5] * width}
    listing.write_text(json.dumps(content))
    grippers = [quantity.gripper for quantity in gymreel.open_dataset(tmp_path).schema.action]
    assert grippers[14:] == [True] * width


def test_unitree_is_found_whatever_its_listing_begins_with(tmp_path):
    write_unitree(tmp_path, 0, numbers(40), numbered_frames(40))
    listing = tmp_path / "episode_0000/data.json"
    listing.write_text(json.dumps(json.loads(listing.read_text()), sort_keys=True))
    assert len(gymreel.open_dataset(tmp_path)[0]) == 40
    listing.write_text("")
    with pytest.raises(gymreel.DatasetError, match="is empty"):
        gymreel.open_dataset(tmp_path)
