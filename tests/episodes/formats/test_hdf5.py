import json
import sys

import cv2
import h5py
import numpy as np
import pytest

import gymreel
from gymreel import DatasetError, open_dataset
from helpers import recordings as r


@pytest.mark.parametrize("name", ["aloha-hdf5", "aloha-hdf5-raw"])
def test_the_aloha_samples_equal_h5py_and_opencv(samples, name):
    ds = open_dataset(samples / name)
    with h5py.File(ds[0].path) as file:
        np.testing.assert_array_equal(ds[0].actions, file["action"])
        np.testing.assert_array_equal(ds[0].observations["state"], file["observations/qpos"])
        for camera in ds.cameras:
            stored = file[f"observations/images/{camera}"][-1]
            np.testing.assert_array_equal(
                ds[0].frames(camera)[-1], cv2.imdecode(stored, 1) if stored.ndim == 1 else stored
            )


def test_the_aborted_sample_is_refused(samples):
    with pytest.raises(DatasetError, match=r"episode_0\.hdf5.*cut off"):
        open_dataset(samples / "hdf5-aborted")


@pytest.mark.parametrize("dtype", [None, h5py.vlen_dtype(np.uint8)])
def test_jpegs_as_strings_or_ragged_rows(tmp_path, dtype):
    images = [r.jpeg(frame) for frame in r.numbered_frames(3)]
    path = r.write_aloha(tmp_path / "0.hdf5", r.numbers(3), instruction="pour ☕")
    with h5py.File(path, "a") as file:
        rows = [np.frombuffer(image, np.uint8) for image in images] if dtype else np.array(images)
        file.create_dataset("observations/images/top", data=rows, dtype=dtype)
    episode = open_dataset(path, swap_red_blue=False)[0]
    assert [(r.number_in(frame), r.is_red(frame)) for frame in episode.frames("top")] == [(0, 1), (1, 1), (2, 1)]
    assert episode.instruction == "pour ☕"
    for given, is_assumed in ((None, True), (False, False)):
        assert any("red and blue" in note for note in open_dataset(path, swap_red_blue=given).notes) == is_assumed
    r.write_aloha(path, r.numbers(1))  # the file was not left open


def test_constants_are_metadata_but_a_short_sensor_is_damage(tmp_path):
    extra = {"observations/intrinsics": np.eye(3), "task": 7, "compress_len": np.ones((1, 5)), "map": np.ones(999)}
    path = r.write_aloha(tmp_path / "0.hdf5", r.numbers(5), extra=extra)
    ds = open_dataset(path)
    assert dict(ds[0].metadata) == {"observations.intrinsics": np.eye(3).tolist(), "task": 7}
    assert (ds.notes[0], ds[0].instruction, dict(ds[0].labels)) == ("the column map is left out", "", {})
    r.write_aloha(path, r.numbers(5), extra={"observations/qvel": r.numbers(4)})
    with pytest.raises(DatasetError, match="qvel has 4 rows"):
        open_dataset(path)


def test_a_frame_of_another_size_is_refused(tmp_path):
    images = np.array([r.jpeg(r.numbered_frames(1, size=size)[0]) for size in ((32, 48), (64, 48))])
    frames = open_dataset(r.write_aloha(tmp_path / "0.hdf5", r.numbers(2), extra={"observations/images/top": images}))
    with pytest.raises(DatasetError, match=r"frame 1: its size is \(64, 48\), not \(32, 48\)"):
        list(frames[0].frames("top", (64, 48)))


def test_frames_that_were_never_written_are_not_played_as_black(tmp_path):
    with h5py.File(r.write_aloha(tmp_path / "0.hdf5", r.numbers(4)), "a") as file:
        file.create_dataset("observations/images/top", (4, *r.SIZE, 3), np.uint8, chunks=(1, *r.SIZE, 3))[:2] = 9
    with pytest.raises(DatasetError, match="top was not written to its end"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda file: file.create_dataset("action", (10**11, 14), "f4", chunks=(1, 14)), "limit"),
        (lambda file: file.update(action=h5py.ExternalLink("/etc/other.h5", "action")), "another file"),
        (lambda file: file.create_dataset("action", (2, 2), "u1", external="/etc/hostname"), "another file"),
        (lambda file: file.update(loop=h5py.SoftLink("/")), "nested"),
    ],
)
def test_hostile_files_are_refused(tmp_path, edit, cause):
    with h5py.File(tmp_path / "0.h5", "w") as file:
        edit(file)
    with pytest.raises(DatasetError, match=cause):
        open_dataset(tmp_path)


@pytest.mark.parametrize("place", [24, 48, 49])
def test_a_damaged_heap_of_strings_does_not_hang(tmp_path, place):
    path = r.write_aloha(tmp_path / "0.hdf5", r.numbers(3), instruction="hello")
    content = bytearray(path.read_bytes())
    content[content.index(b"GCOL") + place] ^= 15 if place == 49 else 64
    path.write_bytes(content)
    with pytest.raises(DatasetError, match="heap"):
        open_dataset(path)


def test_flat_files_take_column_names(tmp_path):
    columns = {
        "cmd/arm": r.numbers(3, 6),
        "cmd/grip": r.numbers(3, 1)[:, 0],
        "q": r.numbers(3, 7),
        "next_q": r.numbers(3),
    }
    r.write_hdf5(tmp_path / "0.h5", columns)
    with pytest.raises(DatasetError, match=r"action_key=.*cmd/arm, cmd/grip"):
        open_dataset(tmp_path)
    episode = open_dataset(tmp_path, action_key=["/cmd/arm", "cmd/grip"], state_key="q")[0]
    np.testing.assert_array_equal(episode.actions, np.column_stack([columns["cmd/arm"], columns["cmd/grip"]]))
    assert (list(episode.observations), list(episode.labels)) == (["state"], ["next_q"])


def test_robotwin_takes_the_next_row_as_action(tmp_path):
    joints = r.numbers(4)
    path = r.write_robotwin(tmp_path / "stack/clean/data/episode0.hdf5", joints, r.numbered_frames(4))
    (tmp_path / "stack/clean/instructions").mkdir()
    (tmp_path / "stack/clean/instructions/episode0.json").write_text(json.dumps({"seen": ["a", "b"], "unseen": ["c"]}))
    for ds in map(open_dataset, (tmp_path, path.parent, path)):
        np.testing.assert_array_equal(ds[0].observations["state"], joints[:-1])
        np.testing.assert_array_equal(ds[0].actions, joints[1:])
        assert (ds[0].wordings, ds.cameras, ds.action_names[6]) == ([["a"], ["b"]], ["head_camera"], "left_gripper")


@pytest.fixture
def carla(tmp_path):
    for name in ("SeqTrain/data_00001.h5", "SeqTrain/data_00002.h5", "SeqTrain/data_00003.h5", "SeqVal/data_00000.h5"):
        r.write_carla(tmp_path / name, r.numbers(5, 2), r.numbered_frames(5), commands=[0, 2, 3, 4, 5])
    return tmp_path


def test_carla_has_splits_and_commands_from_zero(carla):
    assert [len(open_dataset(carla, split=split)) for split in (None, "train", "SeqVal", "val", "all")] == [
        3,
        3,
        1,
        1,
        4,
    ]
    env = gymreel.make("carla", dataset=carla)
    steps = [env.reset(seed=0), *(env.step(np.zeros(2)) for _ in range(5))]
    assert set(steps[0][0]) == {"forward_camera", "measurements", "high_level_command"}
    assert [step[0]["high_level_command"] for step in steps[:5]] == [0, 0, 1, 2, 3]
    assert steps[3][0]["measurements"].tolist() == [3]
    assert steps[-1][2:4] == (False, True)


def test_a_carla_file_of_zeros_is_named_or_skipped(carla):
    damaged = carla / "SeqTrain/data_00002.h5"
    damaged.write_bytes(bytes(damaged.stat().st_size))
    with pytest.raises(DatasetError, match=r"data_00002\.h5"):
        open_dataset(carla)
    assert open_dataset(carla, on_error="skip").lengths.tolist() == [5, 5]


def marked(frame):
    image = r.jpeg(frame)
    return image[:2] + b"\xff\xfe\x00\x0aXPL-RGB1" + image[2:]


def test_robotwin_with_marked_jpegs_and_another_action(tmp_path):
    joints = r.numbers(4)
    with h5py.File(r.write_robotwin(tmp_path / "episode0.hdf5", joints, r.numbered_frames(4)), "a") as file:
        file["observation/left_camera/rgb"] = np.array(list(map(marked, r.numbered_frames(4))))
    ds = open_dataset(tmp_path, action_key="endpose/left_endpose")
    assert [r.is_red(ds[0].frames(camera)[0]) for camera in ds.cameras] == [True, True]
    np.testing.assert_array_equal(ds[0].actions, joints[1:, :7])
    np.testing.assert_array_equal(ds[0].observations["left_endpose"], joints[:-1, :7])
    assert ds[0].labels["observation.head_camera.intrinsic_cv"].shape == (3, 3, 3)


def test_robotwins_second_layout(tmp_path):
    columns = {"instructions": json.dumps(["lift the pot", "raise it"]), "additional_info/frequency": 15}
    columns["vision/cam_head/colors"] = np.array(list(map(marked, r.numbered_frames(3))))
    parts = [f"{side}_{part}_joint_states" for side in ("left", "right") for part in ("arm", "ee")]
    for seed, group in enumerate(("state", "action")):
        values = np.split(r.numbers(3, seed=seed), [6, 7, 13], axis=1)
        columns |= {f"{group}/{part}": value for part, value in zip(parts, values, strict=True)}
    ds = open_dataset(r.write_hdf5(tmp_path / "episode_0.hdf5", columns))
    np.testing.assert_array_equal([ds[0].observations["state"], ds[0].actions], [r.numbers(3), r.numbers(3, seed=1)])
    assert (ds.fps, ds.action_names[6], ds[0].wordings) == (15, "left_gripper", [["lift the pot"], ["raise it"]])
    assert r.is_red(ds[0].frames("cam_head")[0])


def test_a_stored_rate_wins_and_an_assumed_one_is_said(tmp_path):
    path = r.write_aloha(tmp_path / "0.hdf5", r.numbers(2), cameras={"top": r.numbered_frames(2)}, compress=True)
    assert [("50 Hz" in note, "red and blue" in note) for note in open_dataset(path).notes] == [(1, 0), (0, 1)]
    with h5py.File(path, "a") as file:
        file.attrs["fps"] = 30
    assert (open_dataset(path).fps, len(open_dataset(path).notes)) == (30, 1)


def test_sixteen_bit_pngs_are_depth_and_small_matrices_stay_sensors(tmp_path):
    depth = np.arange(2 * 8 * 9, dtype=np.uint16).reshape(2, 8, 9, 1) * 400
    extra = {"observations/images/top": np.array([cv2.imencode(".png", frame)[1].tobytes() for frame in depth])}
    ds = open_dataset(
        r.write_aloha(tmp_path / "0.hdf5", r.numbers(2), extra=extra | {"obs/jacobian": np.ones((2, 6, 7))})
    )
    np.testing.assert_array_equal(list(ds[0].frames("top")), depth)
    assert (ds.cameras, list(ds[0].observations)) == ([], ["state", "jacobian"])


def test_a_compression_that_needs_a_plugin_is_not_called_damage(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with h5py.File(tmp_path / "0.h5", "w") as file:
        action = file.create_dataset(
            "action", (2, 2), "f4", chunks=(2, 2), compression=32030, allow_unknown_filter=True
        )
        action.id.write_direct_chunk((0, 0), bytes(16))
    with pytest.raises(ImportError, match=r"hdf5plugin.*gymreel\[hdf5\]"):
        open_dataset(tmp_path, on_error="skip")
