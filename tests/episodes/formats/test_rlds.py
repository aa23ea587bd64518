import zlib

import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from gymreel import DatasetError, open_dataset
from helpers import recordings as r


def episode(steps=4, seed=0, **flags):
    return r.rlds_episode(r.numbers(steps, seed=seed), r.numbers(steps, seed=9), r.numbered_frames(steps), **flags)


def test_the_sample(samples):
    train, val, both = (open_dataset(samples / "rlds-bridge", split=split) for split in (None, "val", "all"))
    assert (train.lengths.tolist(), train.splits, both.ids[25]) == ([10] * 25, ["train", "val"], "val/0")
    assert sorted(e.actions.tobytes() for e in train) == sorted(e.actions.tobytes() for e in val)
    assert (train[0].actions.shape, train[0].frames("image_0")[0].shape) == ((10, 7), (64, 64, 3))
    assert train[0].instruction == "put cup from counter or drying rack into sink"


def test_the_last_step_is_the_final_observation_only_where_it_is_marked(tmp_path):
    episodes = [episode(is_terminal=True), episode(), episode(is_last=False)]
    episodes[0]["action"][-1] = np.nan  # not a real action
    ds = open_dataset(r.write_rlds(tmp_path, r.RLDS_FEATURES, {"train": [episodes]}))
    assert [(len(e), e.terminated, e.has_final_observation) for e in ds] == [(3, 1, 1), (3, 0, 1), (4, 0, 0)]
    assert ds[0].rewards.tolist() == [0, 1, 2]


def test_a_missing_shard_is_named_and_the_rest_is_opt_in(tmp_path):
    r.write_rlds(tmp_path, r.RLDS_FEATURES, {"train": [[episode(seed=n), episode()] for n in range(3)]})
    (tmp_path / "toy-train.tfrecord-00001-of-00003").unlink()
    with pytest.raises(DatasetError, match="00001-of-00003: the file is missing"):
        open_dataset(tmp_path)
    ds = open_dataset(tmp_path, on_error="skip")
    assert (ds.ids, [damage.id for damage in ds.skipped]) == (["0", "1", "4", "5"], ["2", "3"])
    np.testing.assert_array_equal(ds[2].actions, r.numbers(4, seed=2)[:-1])


def test_one_corrupt_record_costs_one_episode(tmp_path):
    (shard,) = r.write_rlds(tmp_path, r.RLDS_FEATURES, {"train": [[episode()] * 3]}).glob("*.tfrecord-*")
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    assert open_dataset(tmp_path, on_error="skip").ids == ["0", "2"]
    shard.write_bytes(content[: len(content) // 3])
    with pytest.raises(DatasetError, match="holds 1 of 3 episodes"):
        open_dataset(tmp_path)


def test_dict_actions_as_in_rt1(tmp_path):
    values, features = episode(), dict(r.RLDS_FEATURES)
    del values["action"], features["action"]
    parts = {
        "world_vector": r.numbers(4, 3),
        "terminate_episode": np.eye(3, dtype=np.int32)[[1, 1, 0, 0]],
        "base/mode": np.array([0, -1, 2, 0]),
    }
    for name, part in parts.items():
        values[f"action/{name}"], features[f"action/{name}"] = part, r.rlds_tensor(part.dtype.name, *part.shape[1:])
    env = gymnasium.make("gymreel/Replay-v0", dataset=r.write_rlds(tmp_path, features, {"train": [[values]]}))
    assert env.action_space["terminate_episode"] == spaces.MultiBinary(3)
    assert env.action_space["base.mode"] == spaces.Discrete(4, start=-1)
    assert env.unwrapped.dataset[0].actions.shape == (4, 7)
    label = env.reset(options={"start": 1})[1]["recorded_action"]
    assert label in env.action_space
    assert (label["base.mode"], label["world_vector"].tolist()) == (-1, parts["world_vector"][1].tolist())
    assert env.step(label)[1] == 0


STATE = np.arange(24.0).reshape(4, 2, 3) / 7


@pytest.mark.parametrize(
    ("leaf", "stored"),
    [
        (r.rlds_tensor("float64", 2, 3, encoding="bytes"), {"": [row.tobytes() for row in STATE]}),
        (r.rlds_tensor("float64", 2, 3, encoding="zlib"), {"": [zlib.compress(row.tobytes()) for row in STATE]}),
        (
            r.rlds_tensor("float64", -1, -1, encoding="bytes"),
            {"/shape": np.tile([2, 3], 4), "/value": [row.tobytes() for row in STATE]},
        ),
        (
            {"sequence": {"feature": r.rlds_tensor("float32", 3), "length": "-1"}},
            {"/ragged_flat_values": STATE, "/ragged_row_lengths_0": np.full(4, 2)},
        ),
        (
            r.rlds_image("float32", (2, 3, 1)),
            {
                "": [
                    cv2.imencode(".png", np.float32(row)[..., None].view(np.uint8)[..., [2, 1, 0, 3]])[1].tobytes()
                    for row in STATE
                ]
            },
        ),
    ],
)
def test_every_way_to_store_a_tensor(tmp_path, leaf, stored):
    values = episode(is_last=False)
    del values["observation/state"]
    values |= {f"observation/state{suffix}": part for suffix, part in stored.items()}
    r.write_rlds(tmp_path, r.RLDS_FEATURES | {"observation/state": leaf}, {"train": [[values]]})
    np.testing.assert_allclose(open_dataset(tmp_path)[0].observations["state"].reshape(4, 2, 3), STATE, rtol=1e-7)


def test_a_camera_stored_as_a_deflated_tensor(tmp_path):
    values = episode() | {"observation/top": [zlib.compress(frame.tobytes()) for frame in r.numbered_frames(4)]}
    features = r.RLDS_FEATURES | {"observation/top": r.rlds_tensor("uint8", *r.SIZE, 3, encoding="zlib")}
    frames = open_dataset(r.write_rlds(tmp_path, features, {"train": [[values]]}))[0].frames("top")
    np.testing.assert_array_equal(list(frames), r.numbered_frames(3))


def test_nesting_has_a_limit(tmp_path):
    r.write_rlds(tmp_path, {"/".join("a" * 40): r.rlds_tensor("bool")}, {"train": []})
    with pytest.raises(DatasetError, match="nested more than"):
        open_dataset(tmp_path)
