import json
import shlex
from pathlib import Path

import av
import h5py
import numpy as np
import pytest

from gymreel import load_tokenizer, open_dataset
from helpers.checked_recordings import sound_episode, spoiled_episodes, write_episodes
from helpers.lerobot_sets import TOP, WRIST, episodes_of, write_v2
from helpers.recordings import is_red, number_in, numbered_frames, numbers, write_aloha, write_carla


def cut(path):
    path.write_bytes(path.read_bytes()[:5000])


def video_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def write_drives():
    for number, folder in enumerate(["SeqTrain", "SeqTrain", "SeqVal"]):
        write_carla(f"carla/{folder}/data_{number:05}.h5", numbers(6, 2, number), numbered_frames(6))


def test_inspect(gymreel, recording):
    summary = gymreel.json("inspect recording")
    actions = np.concatenate([sound_episode(seed, 30)["actions"] for seed in range(3)])
    assert (summary["format"], summary["episodes"], summary["steps"]) == ("aloha", 3, 90)
    assert summary["cameras"] == {"top": [32, 48, 3]}
    assert summary["action"][2] == {"name": "left_elbow", "min": actions[:, 2].min(), "max": actions[:, 2].max()}
    assert summary["tasks"] == [{"instruction": "fold the towel", "episodes": 3}]
    text = gymreel("inspect recording").stdout
    assert all(words in text for words in ("aloha", "top 32x48x3", "left_elbow", "3  fold the towel"))
    assert gymreel.json("inspect recording --episodes 2,0-1")["episode_ids"] == [f"episode_{n}.hdf5" for n in (2, 0, 1)]


def test_inspect_says_which_split_it_shows_and_check_covers_all(gymreel):
    write_drives()
    default, every = gymreel.json("inspect carla"), gymreel.json("inspect carla --split all")
    assert [(summary["split"], summary["episodes"]) for summary in (default, every)] == [("train", 2), ("all", 3)]
    assert "Using the train split" in gymreel("tokenize carla --no-compare").stderr
    assert gymreel.json("check carla")["episodes"] == 3


def test_damage_stops_a_command_unless_skipped(gymreel, recording):
    cut(recording / "episode_1.hdf5")
    message = gymreel.error("inspect recording", 1)
    assert "episode_1.hdf5" in message
    assert "--on-error skip" in message
    assert "Skipping 1 damaged episode" in gymreel("inspect recording --on-error skip").stderr
    gymreel("replay recording --episode 2 -o a.mp4")


def test_check_exits_with_1_on_damage_only(gymreel, recording):
    assert "no damage, nothing suspicious" in gymreel("check recording --strict").stdout
    write_episodes(recording / "copies", [sound_episode(0, 30)] * 7, instruction="fold the towel")
    assert "and 2 more" in gymreel("check recording").stdout
    assert gymreel("check recording --all --strict", 1).stdout.count("is a copy of") == 7
    cut(recording / "episode_1.hdf5")
    assert "DAMAGE" in gymreel("check recording", 1).stdout
    first = gymreel.json("check recording", 1)["findings"][0]
    assert (first["severity"], first["episode"]) == ("damage", "episode_1.hdf5")


def test_replay_shows_each_steps_own_frame_and_a_moving_cursor(gymreel):
    write_v2(Path("set"), episodes_of([5, 9]))
    assert gymreel.json("replay set -o a.mp4 --episode 1")["fps"] == 30
    frames = video_frames("a.mp4")
    cameras = [frame[72:488, 327:953] for frame in frames]
    assert [number_in(camera) for camera in cameras] == list(range(5, 14))
    assert all(map(is_red, cameras))
    assert np.abs(frames[0][500:].astype(int) - frames[4][500:]).max() > 100


def test_replay_leaves_out_a_missing_camera_unless_it_is_asked_for(gymreel):
    write_v2(Path("set"), episodes_of([5], cameras=(TOP, WRIST)))
    next(Path("set").glob(f"videos/*/{WRIST}/*")).unlink()
    assert "wrist" in gymreel("replay set -o a.mp4").stderr
    assert "is missing" in gymreel.error("replay set -o b.mp4 --cameras wrist", 1)
    assert "Valid ids: 0" in gymreel.error("replay set -o b.mp4 --episode 4", 1)


@pytest.mark.parametrize(("joints", "sizes"), [(1, []), (100, [(8, 8), (40, 900), (90, 20), (32, 48), (32, 48)])])
def test_replay_of_unusual_shapes(gymreel, joints, sizes):
    cameras = {f"camera_{number}": numbered_frames(1, size=size) for number, size in enumerate(sizes)}
    write_aloha("odd/episode_0.hdf5", numbers(1, joints), cameras=cameras, instruction="把" * 50 + "long " * 500)
    gymreel("replay odd -o a.mp4")
    assert len(video_frames("a.mp4")) == 1


def test_tokenize(gymreel, recording):
    result = gymreel.json("tokenize recording -o tokens.json --kind fitted --relative --vocab-size 16")
    tokenizer = load_tokenizer("tokens.json")
    assert (tokenizer.kind, tokenizer.relative, tokenizer.vocab_size) == ("fitted", True, 16)
    error = tokenizer.audit(open_dataset(recording)).pooled_error
    errors = {kind["name"]: kind["error"] for kind in result["comparison"]["kinds"]}
    assert result["audit"]["pooled_error"] == errors["fitted, relative"] == error
    assert list(errors.values()) == sorted(errors.values())
    assert {"uniform", "quantile", "rt1", "openvla", "fast"} <= set(errors)
    assert "did you mean 'fitted'" in gymreel.error("tokenize recording --kind fited")


def test_convert_says_which_cameras_it_leaves_out(gymreel):
    pytest.importorskip("minari")
    write_v2(Path("set"), episodes_of([5]))
    next(Path("set").glob("videos/*/*/*")).unlink()
    assert "lack their files (top)" in gymreel("convert set --to minari -o out").stderr


def test_convert_carla(gymreel, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    write_drives()
    assert gymreel.json("convert carla --to minari --split all --jpeg")["id"] == "carla-v0"
    converted = minari.load_dataset("carla-v0")
    assert converted.total_episodes == 3
    np.testing.assert_allclose(converted[2].actions, open_dataset("carla", split="val")[0].actions[:-1])
    assert "exists already" in gymreel.error("convert carla --to minari --split all --jpeg")
    assert "inside the recording" in gymreel.error("convert carla --to minari --split all --jpeg -o carla")


def test_inspect_lists_a_camera_that_one_episode_lacks(gymreel):
    write_v2(Path("set"), episodes_of([5] * 3))
    next(Path("set").glob("videos/*/*/episode_000001.mp4")).unlink()
    summary = gymreel.json("inspect set")
    assert (summary["cameras"], summary["episodes_without"]) == ({"top": [32, 48, 3]}, {"top": ["1"]})
    assert "top has no video in episode 1. --on-error skip goes on without it" in gymreel("inspect set").stdout
    assert gymreel.json("inspect set --on-error skip")["episode_ids"] == ["0", "2"]


def test_inspect_says_what_was_assumed(gymreel, recording):
    assert any(line.startswith("assumed") and "50" in line for line in gymreel("inspect recording").stdout.split("\n"))


def test_check_opens_with_the_verdict_and_a_command_that_a_shell_reads_back(gymreel):
    name = "-it's $(my) set"
    write_episodes(Path(name), spoiled_episodes())
    line = f"check --robot raw -- {shlex.quote(name)}"
    text = gymreel(line, 1).stdout
    assert text.startswith("Look at the findings before you train on it.\nOf 6 episodes: keep 1")
    command = json.loads(gymreel(line.replace("check", "check --json"), 1).stdout)["verdict"]["command"]
    assert f"\n  {command}\n" in text
    flags = ["--robot", "raw"]
    assert shlex.split(command) == ["gymreel", "clean", f"./{name}", "-o", f"./{name}-clean", *flags]


def test_the_suggested_command_leaves_what_a_person_must_judge(gymreel):
    episodes = spoiled_episodes()
    for episode in episodes:
        episode["cameras"] = {**episode["cameras"], "spare": episode["cameras"]["top"] * 0}
    write_episodes(Path("set"), episodes)
    gymreel(gymreel.json("check set", 1)["verdict"]["command"].removeprefix("gymreel "))
    assert list(gymreel.json("check set-clean")["verdicts"].values()) == ["keep", "keep", "review", "review"]
    assert "--drop frozen_camera,jump" in gymreel("check set-clean").stdout.replace("\n", " ")
    gymreel("clean set-clean -o fit --drop frozen_camera,jump")
    result = gymreel.json("check fit --strict")
    assert (result["verdict"]["fitness"], result["verdict"]["command"], result["episodes"]) == ("fit", None, 2)


def test_the_suggested_command_keeps_a_camera_that_shows_something_in_one_episode(gymreel):
    episodes = [sound_episode(seed, 12) for seed in (0, 1, 2, 3, 3)]
    for number, episode in enumerate(episodes):
        episode["cameras"]["spare"] = episode["cameras"]["top"] * (number == 0)
    write_episodes(Path("set"), episodes)
    verdict = gymreel.json("check set")["verdict"]
    assert (verdict["fitness"], verdict["command"]) == ("needs_review", "gymreel clean set -o set-clean")


def test_inspect_shows_depth_cameras_arrays_and_metadata(gymreel):
    with h5py.File("demos.hdf5", "w") as file:
        for number in range(3):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"], demo["obs/wrist_depth"] = numbers(12, seed=number), np.ones((12, 32, 48, 1), np.uint16)
            demo["obs/point_cloud"], demo.attrs["success"] = np.zeros((12, 4096, 3), np.float32), number > 0
    summary = gymreel.json("inspect demos.hdf5")
    assert (summary["depth_cameras"], summary["arrays"]) == ({"wrist_depth": [32, 48, 1]}, {"point_cloud": [4096, 3]})
    assert "success: true (2), false (1)" in gymreel("inspect demos.hdf5").stdout
    checked = gymreel.json("check demos.hdf5")
    assert (checked["frames"], checked["verdict"]["not_checked"][0]) == (36, "the values of point_cloud")
