import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gymreel import open_dataset
from helpers.checked_recordings import sound_episode, write_episodes
from helpers.lerobot_sets import TOP, WRIST, edit_info, episodes_of, write_v2, write_v3
from helpers.recordings import number_in, numbered_frames

JOIN = "convert monday tuesday --to lerobot -o"


def waiting(episode, steps):
    """The episode after `steps` in its first pose."""
    joints = {
        name: np.concatenate([np.tile(episode[name][0], (steps, 1)), episode[name]]) for name in ("actions", "state")
    }
    return {**joints, "cameras": {"top": numbered_frames(len(joints["actions"]))}}


@pytest.fixture
def spoilt():
    """0 is sound, 1 is cut off, 2 copies 0, 3 starts idle and 4 jumps."""
    episodes = [sound_episode(0), sound_episode(1), sound_episode(0), waiting(sound_episode(3), 80), sound_episode(4)]
    episodes[4]["state"][50, 2] += 5
    file = write_episodes(Path("spoilt"), episodes) / "episode_1.hdf5"
    file.write_bytes(file.read_bytes()[:3000])
    return {path: path.read_bytes() for path in Path("spoilt").iterdir()}


def kinds(gymreel, path, status=0):
    return {finding["kind"] for finding in gymreel.json(f"check {path}", status)["findings"]}


def test_check_no_longer_finds_what_was_cleaned(gymreel, spoilt):
    assert kinds(gymreel, "spoilt", 1) >= {"unreadable", "duplicate_episode", "idle_start", "jump"}
    text = gymreel("clean spoilt -o out").stdout
    for words in ("episode_1.hdf5", "episode_2.hdf5", "episode_3.hdf5, first 81 steps", "jump (1 episode)", "3 of 5"):
        assert words in text
    assert kinds(gymreel, "out") == {"jump"}
    trimmed = open_dataset("out")[1]
    np.testing.assert_array_equal(trimmed.actions, sound_episode(3)["actions"][1:])
    assert number_in(trimmed.frames("top")[0]) == 81
    assert {path: path.read_bytes() for path in Path("spoilt").iterdir()} == spoilt


def test_drop_and_keep_choose_the_kinds(gymreel, spoilt):
    result = gymreel.json("clean spoilt -o out --drop jump --keep idle_start,duplicate_episode")
    assert result["kept"] == [f"episode_{number}.hdf5" for number in (0, 2, 3)]
    assert kinds(gymreel, "out") == {"idle_start", "duplicate_episode"}


def test_a_dry_run_says_the_same_and_writes_nothing(gymreel, spoilt):
    planned = gymreel.json("clean spoilt -o out --dry-run")
    assert not Path("out").exists()
    assert gymreel.json("clean spoilt -o out") | {"path": None} == planned


def test_saved_edits_give_what_cleaning_writes(gymreel, spoilt):
    before = set(Path().iterdir())
    text = gymreel("clean spoilt --save-edits edits.json").stdout
    assert set(Path().iterdir()) - before == {Path("edits.json")}
    edits = json.loads(Path("edits.json").read_text())["episodes"]
    assert {name: (edit.get("keep"), edit.get("trim")) for name, edit in edits.items()} == {
        "episode_1.hdf5": (False, None),
        "episode_2.hdf5": (False, None),
        "episode_3.hdf5": (None, [81, None]),
    }
    assert edits["episode_2.hdf5"]["reason"] == "duplicate_episode: it is a copy of episode_0.hdf5"
    gymreel(text.splitlines()[-1].removeprefix("  gymreel "))
    gymreel("clean spoilt -o out")
    for applied, cleaned in zip(open_dataset("spoilt-clean"), open_dataset("out"), strict=True):
        np.testing.assert_array_equal(applied.actions, cleaned.actions)


def test_saving_edits_replaces_no_file_and_stays_out_of_the_recording(gymreel, recording):
    Path("mine.json").write_text("{}")
    assert "exists already" in gymreel.error("clean recording --save-edits mine.json")
    assert "inside the recording" in gymreel.error("clean recording --save-edits recording/edits.json")
    gymreel("clean recording --save-edits edits.json --dry-run")
    assert (Path("mine.json").read_text(), Path("edits.json").exists()) == ("{}", False)


def test_a_copy_stays_when_its_original_goes(gymreel):
    episodes = [sound_episode(0), sound_episode(0), sound_episode(1)]
    episodes[0]["cameras"]["top"][:] = 0
    write_episodes(Path("set"), episodes)
    assert gymreel.json("clean set --dry-run --drop black_camera")["kept"] == ["episode_1.hdf5", "episode_2.hdf5"]


def test_episodes_that_differ_only_in_their_wait_are_one(gymreel):
    episodes = [waiting(sound_episode(0), 80), waiting(sound_episode(0), 90), sound_episode(1)]
    write_episodes(Path("set"), [episode | {"cameras": {}} for episode in episodes])
    changes = gymreel.json("clean set -o out")["changes"]
    assert [(change["episode"], change["action"]) for change in changes] == [
        ("episode_0.hdf5", "trim"),
        ("episode_1.hdf5", "drop"),
    ]
    assert not kinds(gymreel, "out")


def test_clean_refuses_what_it_cannot_do(gymreel, recording):
    assert "-o FOLDER" in gymreel.error("clean recording")
    assert "inside the recording" in gymreel.error("clean recording -o recording/out")
    assert "did you mean 'jump'" in gymreel.error("clean recording -o out --drop jumps")
    assert "cannot be kept" in gymreel.error("clean recording -o out --keep unreadable")
    shutil.copytree("recording", "taken")
    assert "exists already" in gymreel.error("clean recording -o taken")
    write_episodes(Path("idle"), [waiting(sound_episode(0), 80)])
    assert "no episode would be left" in gymreel.error("clean idle -o out --drop idle_start", status=1)
    assert not Path("out").exists()


def test_convert_to_lerobot(gymreel, recording):
    result = gymreel.json("convert recording --to lerobot -o out --version v2.1 --episodes 2,0 --image-size 32x40")
    converted = open_dataset(result["path"])
    assert (converted[0].instruction, converted[0].frames("top")[0].shape) == ("fold the towel", (32, 40, 3))
    np.testing.assert_array_equal(converted[0].actions, open_dataset(recording)[2].actions)
    assert Path("out/meta/episodes.jsonl").exists()
    assert "-o FOLDER" in gymreel.error("convert recording --to lerobot")
    assert "--jpeg does not apply" in gymreel.error("convert recording --to lerobot -o new --jpeg")
    assert "--lossless does not apply" in gymreel.error("convert recording --to minari --lossless")


def test_convert_resamples_and_changes_no_stored_rate_unasked(gymreel, recording):
    assert "from the recording's 50 Hz" in gymreel("convert recording --to lerobot -o a --fps 40 --no-cameras").stderr
    assert "--resample 10" in gymreel.error("convert a --to lerobot -o b --fps 10")
    gymreel("convert a --to lerobot -o b --resample 10")
    gymreel("convert a --to lerobot -o c --fps 10 --force-fps")
    source, slow, forced = map(open_dataset, "abc")
    assert (slow.fps, forced.fps, len(forced[0]), len(slow[0])) == (10, 10, len(source[0]), -(-len(source[0]) // 4))


@pytest.fixture
def days():
    """Two sets of three episodes, whose camera was called otherwise on Monday."""
    write_v3(Path("monday"), episodes_of([6, 5, 7], ["observation.images.ceiling"]), gop=1)
    write_v2(Path("tuesday"), episodes_of([4, 8, 9], ["observation.images.above"]), gop=1)
    return [
        episode.frames(name)
        for day, name in (("monday", "ceiling"), ("tuesday", "above"))
        for episode in open_dataset(day)
    ]


def write_edits(name, episodes):
    Path(name).write_text(json.dumps({"format": "gymreel.edits", "version": 1, "episodes": episodes}))


@pytest.mark.parametrize("edits", ["--edits both.json", "--edits first.json --edits second.json"])
def test_convert_joins_and_edits_without_encoding(gymreel, days, edits):
    dropped, cut = {"keep": False}, {"trim": [2, None], "instruction": "fold", "success": True}
    write_edits("first.json", {"1": dropped})
    write_edits("second.json", {"2": cut})
    write_edits("both.json", {"monday/1": dropped, "tuesday/2": cut})
    gymreel(f"{JOIN} week --rename ceiling=above {edits} --without tuesday/0 --relabel monday/0=a=b")
    week = open_dataset("week")
    assert [(e.instruction, e.metadata) for e in week] == [
        ("a=b", {}),
        ("task 0", {}),
        ("task 1", {}),
        ("fold", {"success": True}),
    ]
    for episode, frames in zip(week, [days[0], days[2], days[4], days[5][2:]], strict=True):
        np.testing.assert_array_equal(list(episode.frames("above")), list(frames))
    assert "observation.images.above" in json.loads(Path("week/meta/info.json").read_text())["features"]


def test_convert_retimes_each_recording_before_it_joins_them(gymreel, days):
    edit_info(Path("tuesday"), lambda info: info.update(fps=15))
    result = gymreel(f"{JOIN} week --only-shared --resample 15 --shift 1 --task wipe --openpi-stats absolute")
    assert "left out, since the camera ceiling" in result.stderr
    week = open_dataset("week")
    assert (week.fps, week.cameras, week.lengths.tolist()) == (15, [], [3, 2, 3, 3, 7, 8])
    assert {episode.instruction for episode in week} == {"wipe"} and Path("week/norm_stats.json").exists()


def test_convert_says_what_does_not_fit(gymreel, days):
    assert "ceiling" in gymreel.error(f"{JOIN} week", status=1)
    assert "did you mean 'ceiling'" in gymreel.error(f"{JOIN} week --rename celing=above")
    assert "OLD=NEW" in gymreel.error(f"{JOIN} week --rename ceiling")
    assert "inside the recording" in gymreel.error(f"{JOIN} tuesday/week --only-shared")
    assert "once for each PATH" in gymreel.error(f"{JOIN} week --edits a --edits b --edits c")
    assert "needs --openpi-stats" in gymreel.error(f"{JOIN} week --openpi-horizon 10")
    assert not Path("week").exists()


@pytest.fixture
def lacking():
    """0 is sound, 1 lacks the wrist camera, 2 the top camera and 3 its numbers."""
    folder = write_v2(Path("set"), episodes_of([5, 6, 7, 8], cameras=(TOP, WRIST)))
    for lost in (f"videos/*/{WRIST}/*1.mp4", f"videos/*/{TOP}/*2.mp4", "data/*/*3.parquet"):
        next(folder.glob(lost)).unlink()


@pytest.mark.parametrize(
    ("command", "lengths", "cameras"),
    [
        ("clean", [5], ["top", "wrist"]),
        ("clean --quick", [5], ["top", "wrist"]),
        ("clean --cameras top", [5, 6], ["top"]),
        ("clean --cameras top --quick", [5, 6], ["top"]),
        ("clean --no-cameras", [5, 6, 7], []),
        ("convert --to lerobot --on-error skip", [5], ["top", "wrist"]),
        ("convert --to lerobot --on-error skip --cameras hand --rename wrist=hand", [5, 7], ["hand"]),
        ("convert --to lerobot --on-error skip --no-cameras", [5, 6, 7], []),
    ],
)
def test_an_episode_goes_only_for_the_lack_of_a_camera_that_is_used(gymreel, lacking, command, lengths, cameras):
    gymreel(f"{command} set -o out")
    assert (open_dataset("out").lengths.tolist(), open_dataset("out").cameras) == (lengths, cameras)
    if command.startswith("clean"):
        gymreel(gymreel(f"{command} set --save-edits edits.json").stdout.rpartition("gymreel ")[2])
        assert (open_dataset("set-clean").lengths.tolist(), open_dataset("set-clean").cameras) == (lengths, cameras)


@pytest.mark.parametrize("line", ["tokenize set --no-compare", "evaluate set --policy random --no-cameras"])
def test_a_command_without_cameras_skips_no_episode_for_its_video(gymreel, lacking, line):
    assert "Skipping 1 damaged" in gymreel(f"{line} --on-error skip").stderr
