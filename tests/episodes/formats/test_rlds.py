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


NAN = np.nan


@pytest.mark.parametrize(
    ("actions", "rewards", "flagged", "expected"),
    [
        ([1, 2, 3, 4], [0, 0, 0, 1], 1, ([0, 0, 0, 1], False)),  # as Open X's builder template writes it
        ([1, 2, 3, 0], [0, 0, 0, 1], 1, ([0, 0, 0, 1], False)),
        ([1, 2, 3, 4], [0, 0, 1, NAN], 1, ([0, 0, 1, 0], False)),
        ([1, 2, 3, NAN], [0, 0, 1, NAN], 1, ([0, 0, 1], True)),
        ([1, 2, 3, NAN], [0, 0, 0, 1], 1, ([0, 0, 1], True)),
        ([1, 2, 0, 0], [0, 1, 0, 0], 1, ([0, 1, 0], True)),
        ([1, 2, 3, 0], [0, 0, 1, 0], 2, ([0, 0, 1], True)),
        ([1, 2, 0, 0], [0, 1, 0, 0], 2, ([0, 1], True)),
        ([1, 2, 3, 4], [0, 0, 1, 1], 2, ([0, 0, 1, 1], False)),
    ],
)
def test_a_last_step_is_dropped_only_where_it_is_filler(tmp_path, actions, rewards, flagged, expected):
    flags = np.arange(4) >= 4 - flagged
    values = episode() | {"action": np.outer(actions, np.ones(14)), "reward": np.float32(rewards)}
    r.write_rlds(tmp_path, r.RLDS_FEATURES, {"train": [[values | {"is_last": flags, "is_terminal": flags}]]})
    (found,) = open_dataset(tmp_path)
    assert (found.rewards.tolist(), found.has_final_observation, found.terminated) == (*expected, True)


def test_instructions_as_codes_once_an_episode_or_in_several_columns(tmp_path):
    def wordings(name, features, values, fields=None):
        blank = episode() | {"language_instruction": [b""] * 4}
        r.write_rlds(tmp_path / name, r.RLDS_FEATURES | features, {"train": [[blank | values]]}, fields)
        return open_dataset(tmp_path / name)[0].wordings

    codes = np.tile(np.frombuffer("schiebe grün".encode().ljust(32, b"\0"), np.uint8), (4, 1))
    key = "observation/instruction"
    assert wordings("codes", {key: r.rlds_tensor("int32", 32)}, {key: codes}) == [["schiebe grün"]]
    assert wordings("tokens", {key: r.rlds_tensor("int32", 32)}, {key: codes * np.int32(9)}) == [[""]]
    assert wordings("once", {}, {}, {"language_instruction": ({"text": {}}, [b"lift"])}) == [["lift"]]
    texts = {"language_instruction_2": [b"b"] * 4, "language_instruction_3": [b"c"] * 4}
    assert wordings("droid", {name: {"text": {}} for name in texts}, texts) == [["b"], ["c"]]


def test_episode_fields_are_metadata_even_under_a_steps_name(tmp_path):
    fields = {name: (r.rlds_tensor("bool"), np.array([True])) for name in ("success", "invalid", "reward")}
    ds = open_dataset(r.write_rlds(tmp_path, r.RLDS_FEATURES, {"train": [[episode()]]}, fields))
    assert (ds[0].metadata, ds[0].rewards.tolist()) == (dict.fromkeys(fields, True), [0, 1, 2])
    assert "invalid" in ds.notes[0]


@pytest.mark.parametrize(("size", "is_swapped"), [(r.SIZE, True), ((256, 256), False)])
def test_the_open_x_sets_that_store_bgr_get_true_colours(tmp_path, size, is_swapped):
    red, cameras = r.numbered_frames(4, size=size), ("observation/image", "observation/hand_image")
    stored = dict(zip(cameras, (red, red[..., ::-1] if is_swapped else red), strict=True))
    values = episode() | {name: list(map(r.png, frames)) for name, frames in stored.items()}
    features = r.RLDS_FEATURES | dict.fromkeys(cameras, r.rlds_image(shape=(*size, 3)))
    ds = open_dataset(r.write_rlds(tmp_path, features, {"train": [[values]]}, name="berkeley_autolab_ur5"))
    assert [r.is_red(ds[0].frames(camera)[0]) for camera in ds.cameras] == [True] * 3


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float32", (40, 50)), ("uint16", (40, 50, 1)), ("uint8", (40, 50, 3)), ("int32", (70, 70, 2))]
)
def test_large_tensors_stored_as_lists_of_numbers_are_read_lazily(tmp_path, dtype, shape):
    low, high = (-9e4, 9e4) if "32" in dtype else (0, np.iinfo(dtype).max)
    stored = np.random.default_rng(0).uniform(low, high, (4, *shape)).astype(dtype)
    features = r.RLDS_FEATURES | {"observation/x": r.rlds_tensor(dtype, *shape)}
    ds = open_dataset(
        r.write_rlds(tmp_path, features, {"train": [[episode(is_last=False) | {"observation/x": stored}]]})
    )
    rows = ds[0].array("x") if dtype == "int32" else ds[0].frames("x")
    np.testing.assert_array_equal(np.reshape(list(rows), stored.shape), stored)
    assert list(ds[0].observations) == ["state"]
