"""HDF5 files of many episodes: a group for each, or flat arrays."""

import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gymreel import DatasetError, open_dataset
from helpers import many_episodes as many
from helpers import recordings as r


def demo(steps=4, seed=0):
    return many.robomimic_demo(r.numbers(steps + 1, seed=seed), r.numbered_frames(steps + 1))


def demos(count, **changes):
    return {f"data/demo_{n}": demo(seed=n) | changes for n in range(count)}


def test_the_samples_equal_h5py(samples):
    (lift,), (cube,), soccer = (open_dataset(samples / n) for n in ("robosuite-lift", "maniskill-so101", "d4rl-soccer"))
    with h5py.File(lift.path) as file:
        np.testing.assert_array_equal(lift.observations["state"], file["data/demo_1/states"])
    with h5py.File(cube.path) as file:
        np.testing.assert_array_equal(cube.sensors_at(100)["state"], file["traj_0/obs"][100])
        np.testing.assert_array_equal(cube.rewards, file["traj_0/rewards"])
    with h5py.File(soccer[0].path) as file:
        np.testing.assert_array_equal(soccer[3].actions, file["actions"][6000:8000])
        np.testing.assert_array_equal(soccer[3].sensors_at(2000)["state"], file["next_observations"][7999])
    assert (lift.instruction, cube.metadata["episode_seed"], soccer.lengths.tolist()) == ("Lift", 2022, [2000] * 10)


def test_robomimic(tmp_path):
    env_args = {"env_name": "Can", "env_kwargs": {"control_freq": 20}}
    attributes = {"data": {"env_args": json.dumps(env_args)}, "data/demo_0": {"model_file": "<a/>" * 9000}}
    ds = open_dataset(many.write_groups(tmp_path / "image.hdf5", demos(12), attributes))
    assert (ds.ids, ds.fps, ds.cameras) == ([f"demo_{n}" for n in range(12)], 20, ["agentview_image"])
    assert (list(ds[0].observations), set(ds[0].labels)) == (["robot0_eef_pos"], {"states", "dones"})
    assert (ds[1].instruction, ds[1].metadata["env_args"], ds[1].terminated) == ("Can", env_args, True)
    last = ds[1:2].transitions()[3]
    np.testing.assert_array_equal(last.next_observation["robot0_eef_pos"], r.numbers(5, seed=1)[4, :3])
    assert r.number_in(last.next_observation["agentview_image"]) == 4
    assert "the column model_file is left out" in ds.notes


def test_masks_are_splits_that_may_overlap(tmp_path):
    masks = {"train": [0, 1, 2], "valid": [3], "20_percent": [1, 77]}
    extra = {f"mask/{name}": np.array([f"demo_{n}" for n in members], "S") for name, members in masks.items()}
    path = many.write_groups(tmp_path / "a.hdf5", demos(5), extra=extra)
    assert [len(open_dataset(path, split=split)) for split in (None, "train", "valid", "20_percent")] == [5, 3, 1, 1]
    assert (open_dataset(path, split="val").ids, set(open_dataset(path).splits)) == (["demo_3"], set(masks))


@pytest.mark.parametrize(("convention", "is_flipped"), [("opengl", True), ("opencv", False), (None, True)])
def test_libero_is_turned_upright(tmp_path, convention, is_flipped):
    frames, depth = r.numbered_frames(3), np.random.default_rng(0).random((3, *r.SIZE, 1), np.float32)
    columns = {"actions": r.numbers(3, 7), "obs/agentview_rgb": frames, "obs/eye_in_hand_rgb": frames}
    for number, task in enumerate(("open the drawer", "lift the bowl")):
        facts = {"problem_info": json.dumps({"language_instruction": f'"{task}"'})}
        facts |= {"macros_image_convention": convention} if convention else {}
        stored = columns | {"obs/agentview_depth": depth, "states": r.numbers(3, 40 + number)}
        many.write_groups(tmp_path / f"task_{number}.hdf5", {"data/demo_0": stored}, {"data": facts})
    ds, upright = open_dataset(tmp_path), slice(None, None, -1 if is_flipped else 1)
    assert [(e.id, e.instruction) for e in ds][1] == ("task_1.hdf5/demo_0", "lift the bowl")
    np.testing.assert_array_equal(ds[1].frames("agentview_rgb")[2], frames[2, upright])
    np.testing.assert_array_equal(ds[1].frames("agentview_depth")[2], depth[2, upright])
    assert [episode.labels["states"].shape[1] for episode in ds] == [40, 41]


def test_robocasa_and_isaac_lab_keep_their_facts_in_attributes(tmp_path):
    columns = {"actions": r.numbers(4), "obs/actions": r.numbers(4, seed=1), "initial_state/cube": r.numbers(1, 2)}
    attributes = {
        "data": {"env_args": json.dumps({"env_name": "", "sim_args": {"dt": 0.01, "decimation": 5}})},
        "data/demo_0": {"success": False, "ep_meta": json.dumps({"lang": "close the tap"})},
    }
    ds = open_dataset(many.write_groups(tmp_path / "a.hdf5", {"data/demo_0": columns}, attributes))
    np.testing.assert_array_equal(ds[0].actions, r.numbers(4))
    assert (ds.fps, ds[0].instruction, ds[0].metadata["success"]) == (20, "close the tap", False)
    assert ds[0].metadata["initial_state.cube"] == r.numbers(1, 2).tolist()


def test_maniskill(tmp_path):
    rows = r.numbers(5)
    path = many.write_maniskill(tmp_path / "t.h5", [many.maniskill_trajectory(rows, r.numbered_frames(5))] * 2)
    ds = open_dataset(path)
    assert (ds.cameras, ds[1].instruction, ds[1].metadata["episode_seed"]) == (["base_camera"], "PickCube-v1", 71)
    np.testing.assert_array_equal(ds[0].labels["env_states.actors.cube"], -rows[:-1])
    assert ds[0].metadata["final.env_states.actors.cube"] == (-rows[-1]).tolist()
    with h5py.File(path, "a") as file:
        del file["traj_1"]
    with pytest.raises(DatasetError, match="traj_1: it is listed but not in the file"):
        open_dataset(path)


@pytest.mark.parametrize(
    "paths", [["episode_0", "episode_1"], ["runs/a", "runs/b", "runs/c"], ["pour/demo_0", "wipe/demo_0"]]
)
def test_groups_under_other_names(tmp_path, paths):
    ds = open_dataset(many.write_groups(tmp_path / "a.h5", {path: demo(seed=n) for n, path in enumerate(paths)}))
    np.testing.assert_array_equal([e.actions for e in ds], [demo(seed=n)["actions"] for n in range(len(paths))])


def test_one_damaged_demo_or_file_costs_only_itself(tmp_path):
    stored = demos(3) | {"data/demo_0": {}}
    stored["data/demo_1"]["obs/robot0_eef_pos"] = r.numbers(2, 3)
    many.write_groups(tmp_path / "a.hdf5", stored)
    (tmp_path / "b.hdf5").write_bytes((tmp_path / "a.hdf5").read_bytes()[:-99])
    ds = open_dataset(tmp_path, on_error="skip")
    assert (ds.ids, [d.id for d in ds.skipped]) == (["a.hdf5/demo_2"], ["a.hdf5/demo_0", "a.hdf5/demo_1", "b.hdf5"])


def test_versions_of_one_set_are_not_called_damaged(tmp_path):
    many.write_groups(tmp_path / "image.hdf5", demos(2))
    many.write_groups(tmp_path / "demo.hdf5", {"data/demo_0": {"actions": r.numbers(4), "states": r.numbers(4)}})
    with pytest.raises(DatasetError, match=r"several recordings.*demo\.hdf5, image\.hdf5"):
        open_dataset(tmp_path, on_error="skip")


def test_a_named_action_applies_to_every_demo(tmp_path):
    path = many.write_groups(tmp_path / "a.hdf5", {f"data/demo_{n}": {"cmd": r.numbers(3)} for n in range(50)})
    with pytest.raises(DatasetError, match=r"action_key=\. Columns: cmd$"):
        open_dataset(path)
    assert len(open_dataset(path, action_key="cmd")) == 50


def test_next_observations_that_differ_are_kept(tmp_path):
    other = r.numbers(4, 3, seed=8)
    ds = open_dataset(many.write_groups(tmp_path / "a.hdf5", demos(1, **{"next_obs/robot0_eef_pos": other})))
    np.testing.assert_array_equal(ds[0].labels["next.robot0_eef_pos"], other)


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=6), st.sampled_from([1, 4, 99]))
def test_flat_arrays_give_back_their_transitions(tmp_path_factory, endings, chunk_rows):
    rows = [r.numbers(steps + 1, 3, seed) for seed, (steps, _) in enumerate(endings)]
    stored = many.end_to_end([many.d4rl_episode(x, 2 * x, end[1]) for x, end in zip(rows, endings, strict=True)])
    with h5py.File(path := tmp_path_factory.mktemp("flat") / "a.hdf5", "w") as file:
        for name, values in stored.items():
            file.create_dataset(name, data=values, chunks=(min(chunk_rows, len(values)), *values.shape[1:]))
    steps = list(open_dataset(path).transitions())
    np.testing.assert_array_equal([step.next_observation["state"] for step in steps], stored["next_observations"])
    np.testing.assert_array_equal([step.action for step in steps], stored["actions"])
    flags = np.stack([stored["rewards"], stored["terminals"], stored["timeouts"]], axis=1)
    np.testing.assert_array_equal([(step.reward, step.terminated, step.truncated) for step in steps], flags)


def ends_at(*rows):
    return np.isin(np.arange(9), rows).astype(np.float32)


@pytest.mark.parametrize(
    ("flags", "lengths", "terminated"),
    [
        ({"terminals": ends_at(2), "timeouts": ends_at(4)}, [3, 2, 4], [1, 0, 0]),
        ({"terminals": ends_at(1, 2, 8), "episode_terminals": ends_at(2, 4, 8)}, [3, 2, 4], [1, 0, 1]),
        ({"dones": ends_at(2, 8)[:, None]}, [3, 6], [1, 1]),
        ({"episode_index": np.repeat([4, 0, 1], 3)}, [3, 3, 3], [0, 0, 0]),
        ({"terminals": ends_at(8), "next_observations": np.float32([1, 2, 3, 77, 5, 6, 7, 8, 9])}, [4, 5], [0, 1]),
    ],
)
def test_where_flat_episodes_end(tmp_path, flags, lengths, terminated):
    columns = {"observations": np.arange(9, dtype=np.float32), "actions": r.numbers(9), **flags}
    ds = open_dataset(r.write_hdf5(tmp_path / "a.h5", columns))
    assert (ds.lengths.tolist(), [episode.terminated for episode in ds]) == (lengths, terminated)


def test_a_short_column_of_a_flat_file_is_damage(tmp_path):
    columns = {"observations": r.numbers(8), "actions": r.numbers(9), "terminals": ends_at(2)}
    with pytest.raises(DatasetError, match="observations has 8 rows"):
        open_dataset(r.write_hdf5(tmp_path / "a.h5", columns))


def test_d3rlpy_2_with_gray_frames_and_discrete_actions(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (3, 1, 84, 84), np.uint8)
    ds = open_dataset(many.write_d3rlpy(tmp_path / "a.h5", [(frames, np.array([[0], [3], [1]]))] * 12))
    assert (len(ds), ds[10].terminated, ds[11].terminated) == (12, True, False)
    np.testing.assert_array_equal(ds[11].frames("image")[2], frames[2, 0, ..., None])


@given(
    st.sampled_from([("u1", (9, 14, 3)), (">u2", (9, 14)), ("f4", (1, 9, 14)), ("f8", (1400, 3))]),
    st.lists(st.integers(1, 7), min_size=4, max_size=4),
    st.sampled_from([{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True}]),
)
def test_any_chunks_give_the_stored_values(tmp_path_factory, kind, chunk, filters):
    values = np.random.default_rng(0).uniform(0, 255, (7, *kind[1])).astype(kind[0])
    chunks = tuple(min(c * (1 + length // 20), length) for c, length in zip(chunk, values.shape, strict=False))
    with h5py.File(path := r.write_hdf5(tmp_path_factory.mktemp("c") / "a.h5", {"action": r.numbers(7)}), "a") as file:
        file.create_dataset("x", data=values, chunks=chunks, **filters)
    ds = open_dataset(path)
    rows = ds[0].array("x") if ds.arrays else ds[0].frames("x")
    np.testing.assert_array_equal(np.reshape([rows[t] for t in (6, 0, 3)], (3, *kind[1])), values[[6, 0, 3]])


def test_libero_can_be_turned_as_lerobot_and_openpi_turn_it(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (3, 8, 8, 3), np.uint8)
    columns = {"actions": r.numbers(3, 7), "obs/agentview_rgb": frames, "obs/eye_in_hand_rgb": frames}
    many.write_groups(tmp_path / "a.hdf5", {"data/demo_0": columns}, {"data": {"macros_image_convention": "opengl"}})
    upright, turned = open_dataset(tmp_path), open_dataset(tmp_path, mirror=True)
    assert ("mirror=True" in upright.assumed[0], turned.assumed) == (True, [])
    np.testing.assert_array_equal(list(turned[0].frames("agentview_rgb")), frames[:, ::-1, ::-1])


def test_arrays_numbered_by_episode(tmp_path):
    columns = {f"{name}_{n}": r.numbers(3 + n, seed=n) for name in ("actions", "states") for n in range(11)}
    ds = open_dataset(r.write_hdf5(tmp_path / "a.h5", columns))
    assert ds.lengths.tolist() == list(range(3, 14))
    np.testing.assert_array_equal(ds[10].observations["state"], columns["states_10"])


@pytest.mark.parametrize(("is_delta", "scale", "are_moves"), [(True, 1, True), (False, 1, False), (True, 3, False)])
def test_robosuites_controller_says_which_actions_are_moves(tmp_path, is_delta, scale, are_moves):
    env_args = {"env_kwargs": {"controller_configs": {"type": "OSC_POSE", "control_delta": is_delta}}}
    groups, attributes = {"data/demo_0": {"actions": scale * r.numbers(9, 7)}}, {"env_args": json.dumps(env_args)}
    ds = open_dataset(many.write_groups(tmp_path / "a.h5", groups, {"data": attributes}))
    assert ds.schema.action.of_kind("move").tolist() == [are_moves] * 6 + [False]
