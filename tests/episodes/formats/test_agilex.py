import gzip
import hashlib
import json
import pickle
import struct

import numpy as np
import pytest

from gymreel import DatasetError, open_dataset
from helpers import recordings as r
from helpers.every_format import BUILDERS


def test_the_sample_equals_rdts_loader(samples):
    expected = json.loads((samples / "expected/agilex-tfrecord.json").read_text())
    ds = open_dataset(samples / "agilex-tfrecord")
    assert ds.ids == list(expected)
    for episode in ds:
        answers = expected[episode.id]
        assert ds.action_names == answers["names"]
        np.testing.assert_array_equal(episode.actions, np.float32(answers["action"]))
        np.testing.assert_array_equal(episode.observations["state"], np.float32(answers["state"]))
        digests = {c: hashlib.sha256(b"".join(f.tobytes() for f in episode.frames(c))).hexdigest() for c in ds.cameras}
        assert digests == answers["frames_sha256"]


def test_base_action_and_the_end_flag_are_labels(tmp_path):
    episode = open_dataset(r.write_agilex(tmp_path / "0.tfrecord", r.numbers(3)))[0]
    assert set(episode.observations) == {"state", "qvel"}
    assert episode.labels["terminate_episode"].tolist() == [False, False, True]
    assert episode.labels["base_action"].shape == (3, 2)
    assert (episode.terminated, episode.instruction) == (True, "fold the towel")


def test_every_cut_and_every_changed_byte_is_noticed(tmp_path):
    content = r.write_agilex(tmp_path / "whole", r.numbers(2, 1), instruction="").read_bytes()
    damaged = [content[:place] for place in range(len(content))]
    damaged += [content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :] for place in range(len(content))]
    for number, data in enumerate(damaged):
        (tmp_path / f"{number}.tfrecord").write_bytes(data)
    (tmp_path / "sound.tfrecord").write_bytes(content)
    ds = open_dataset(tmp_path, robot="raw", on_error="skip")
    assert ds.ids == ["sound.tfrecord"]
    assert f"{len(damaged) - 1}.tfrecord, record 1: its checksum" in ds.skipped[-1].reason


def test_a_plain_file_that_starts_like_gzip(tmp_path):
    (step,) = r.agilex_steps(r.numbers(1), instruction="x" * 30_000)
    step["instruction"] = [b"x" * (30_000 + 0x8B1F - len(r.example(step)))]
    path = r.write_tfrecord(tmp_path / "0.tfrecord", [r.example(step)])
    assert path.read_bytes()[:2] == b"\x1f\x8b"
    assert len(open_dataset(path)[0]) == 1


def test_a_large_gzip_file_of_joined_streams_reads_in_any_order(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (60, 480, 640, 3), np.uint8)
    plain = r.write_agilex(tmp_path / "plain.tfrecord", r.numbers(60), cameras={"top": frames}).read_bytes()
    (tmp_path / "z.tfrecord.gz").write_bytes(gzip.compress(plain[:5_000_000], 1) + gzip.compress(plain[5_000_000:], 1))
    expected, found = (episode.frames("top") for episode in open_dataset(tmp_path))
    for step in (59, 0, 31, 12, 45, 13):
        np.testing.assert_array_equal(found[step], expected[step])


def test_tensors_may_list_their_values_or_give_one_for_all(tmp_path):
    (step,) = r.agilex_steps(r.numbers(1, 2))
    shape = r.field(1, 1) + r.field(2, r.field(2, r.field(1, 2)))
    step["action"] = [shape + b"".join(b"\x2d" + struct.pack("<f", value) for value in (0.5, -2))]  # unpacked
    step["qpos"] = [shape + r.field(5, struct.pack("<f", 7))]
    episode = open_dataset(r.write_tfrecord(tmp_path / "0.tfrecord", [r.example(step)]), robot="raw")[0]
    assert (episode.actions.tolist(), episode.observations["state"].tolist()) == ([[0.5, -2]], [[7, 7]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda step: step.pop("qpos"), "lacking qpos"),
        (lambda step: step.update(action=[r.tensor(r.numbers(1, 7)[0])]), r"action has shape \(7,\)"),
        (lambda step: step.update(top=[r.tensor(b"not a picture")]), "not a JPEG"),
    ],
)
def test_an_odd_record_is_named(tmp_path, change, cause):
    steps = list(r.agilex_steps(r.numbers(3), cameras={"top": r.numbered_frames(3)}))
    change(steps[1])
    with pytest.raises(DatasetError, match=rf"0\.tfrecord, record 1: .*{cause}"):
        open_dataset(r.write_tfrecord(tmp_path / "0.tfrecord", [r.example(step) for step in steps]))


def test_a_huge_length_is_refused_unread(tmp_path):
    length = struct.pack("<Q", 2**60)
    (tmp_path / "0.tfrecord").write_bytes(length + r.masked_crc(length))
    with pytest.raises(DatasetError, match="limit"):
        open_dataset(tmp_path)


def test_the_instruction_file_wins_and_may_change(tmp_path):
    r.write_agilex(tmp_path / "0.tfrecord", r.numbers(2))
    assert open_dataset(tmp_path)[0].instruction == "fold the towel"
    file = tmp_path / "expanded_instruction_gpt-4-turbo.json"
    texts = {"instruction": "plie", "simplified_instruction": "plié", "expanded_instruction": ["a", "b"]}
    file.write_text(json.dumps(texts, ensure_ascii=False), encoding="utf-8-sig")
    assert open_dataset(tmp_path)[0].wordings == [["plie"], ["plié"], ["a", "b"]]
    file.write_text("{")
    with pytest.raises(DatasetError, match=r"turbo\.json: not valid JSON"):
        open_dataset(tmp_path)


def test_raw_frames_are_alohas_and_keep_their_units(tmp_path):
    BUILDERS["agilex-raw"](tmp_path)
    ds = open_dataset(tmp_path)
    np.testing.assert_array_equal([ds[0].actions, ds[0].observations["state"]], [r.numbers(5)] * 2)
    assert (ds.robot, ds.fps, ds.cameras) == ("aloha", 50, ["top"])
    r.write_agilex(tmp_path / "episode_99.tfrecord", r.numbers(2), cameras={"top": r.numbered_frames(2)})
    with pytest.raises(DatasetError, match=r"99\.tfrecord.*another robot"):
        open_dataset(tmp_path)


def test_another_state_leaves_the_actions_units_alone(tmp_path):
    path = r.write_agilex(tmp_path / "0.tfrecord", r.numbers(3))
    episode = open_dataset(path, state_key="qvel")[0]
    np.testing.assert_array_equal(episode.actions, open_dataset(path)[0].actions)
    np.testing.assert_array_equal(episode.observations["state"], -r.numbers(3))


@pytest.mark.parametrize("robot", [None, "agilex"])
@pytest.mark.parametrize(
    "action_key",
    ["action", "qpos", "qvel", "base_action", ["action", "base_action"], ["base_action", "qpos", "action"]],
)
@pytest.mark.parametrize("state_key", [None, "qpos", "qvel", ["qpos", "qvel"], ["qvel", "qpos"]])
def test_a_column_has_the_same_units_in_any_role_and_whatever_it_is_joined_with(tmp_path, robot, action_key, state_key):
    path = r.write_agilex(tmp_path / "0.tfrecord", r.numbers(3))
    usual, ds = open_dataset(path), open_dataset(path, robot, action_key=action_key, state_key=state_key)
    columns = {"action": usual[0].actions, "qpos": usual[0].observations["state"], **usual[0].labels}
    columns["qvel"] = usual[0].observations["qvel"]
    for key, values in ((action_key, ds[0].actions), (state_key or "qpos", ds[0].observations["state"])):
        np.testing.assert_array_equal(values, np.hstack([columns[name] for name in np.atleast_1d(key)]))
    assert np.array_equal(pickle.loads(pickle.dumps(ds))[0].actions, ds[0].actions)


def test_joined_columns_keep_the_joints_names(tmp_path):
    path = r.write_agilex(tmp_path / "0.tfrecord", r.numbers(3))
    joints, ds = open_dataset(path).action_names, open_dataset(path, action_key=["base_action", "action"])
    assert (ds.action_names[2:], ds.state_names, ds.robot) == (joints, joints, "agilex")
