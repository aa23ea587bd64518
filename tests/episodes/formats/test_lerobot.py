import json
import shutil

import av
import cv2
import gymnasium
import numpy as np
import pytest

from gymreel import DatasetError, open_dataset
from helpers.recordings import number_in, numbered_frames, numbers, write_video

sets = pytest.importorskip("helpers.lerobot_sets")
TOP, WRIST = sets.TOP, sets.WRIST
VIDEO_1 = f"videos/chunk-000/{TOP}/episode_000001.mp4"


def shown(ds, camera="top"):
    return [number_in(frame) for episode in ds for frame in episode.frames(camera)]


def edited(lengths=(4, 6), **changes):
    """Episodes with some columns computed from the rest, or dropped where None."""
    episodes = sets.episodes_of(lengths)
    for number, episode in episodes.items():
        changed = episode | {name: change and change(episode) for name, change in changes.items()}
        episodes[number] = {name: values for name, values in changed.items() if values is not None}
    return episodes


@pytest.mark.parametrize("name", ["lerobot-v21", "lerobot-v30", "lerobot-v30-images"])
def test_the_samples_equal_lerobots_reader(samples, name):
    expected, ds = np.load(samples / f"expected/{name}.npz"), open_dataset(samples / name)
    np.testing.assert_array_equal(np.concatenate([episode.actions for episode in ds]), expected["action"])
    np.testing.assert_array_equal(np.concatenate([episode.observations["state"] for episode in ds]), expected["state"])
    np.testing.assert_array_equal(np.repeat(np.array(ds.ids, int), ds.lengths), expected["episode"])
    for camera in ds.cameras:
        small = [
            cv2.resize(f, (16, 12), interpolation=cv2.INTER_AREA) for episode in ds for f in episode.frames(camera)
        ]
        assert np.abs(np.array(small, int) - expected[camera]).max() <= 1


def test_the_gr1_sample_despite_its_metadata(samples):
    ds = open_dataset(samples / "lerobot-v20-gr1")
    assert (ds.cameras, list(ds.absent_cameras), ds.lengths.sum()) == (["ego_view"], ["egoview"], 2096)
    assert ds[1].instruction == "pick the sweet potato from the counter and place it in the plate"
    assert (ds.action_names[7], len(ds.arms["left"])) == ("left_hand_0", 13)
    with av.open(str(next(samples.glob("lerobot-v20-gr1/videos/*/*/episode_000000.mp4")))) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    for step in (415, 0, 250, 249, 1):
        np.testing.assert_array_equal(ds[0].frames("ego_view")[step], frames[step])


@pytest.mark.parametrize("offset", [2e-4, -2e-4])
def test_many_episodes_in_one_video_with_offsets_a_little_off(tmp_path, offset):
    def shift(row):
        for end in ("from", "to"):
            row[f"videos/{TOP}/{end}_timestamp"] += offset

    ds = open_dataset(sets.write_v3(tmp_path, sets.episodes_of([3, 4, 5, 1, 7] * 10), edit_row=shift))
    assert shown(ds) == list(range(200))
    assert shown(ds[::-7]) == [n for ep in ds[::-7] for n in ds.lengths[: int(ep.id)].sum() + np.arange(len(ep))]


def test_each_camera_has_its_own_file_and_offset(tmp_path):
    ds = open_dataset(sets.write_v3(tmp_path, sets.episodes_of([60, 5], (TOP, WRIST)), per_file={WRIST: 1}))
    assert shown(ds[1:], "top") == shown(ds[1:], "wrist") == list(range(60, 65))


@pytest.mark.parametrize("write", ["write_v2", "write_v3"])
def test_episodes_are_chosen_by_their_own_numbers(tmp_path, write):
    getattr(sets, write)(tmp_path, sets.episodes_of([2, 3, 4], ids=[0, 2, 7]))
    ds = open_dataset(tmp_path, episodes=[7, 2])
    assert (ds.ids, shown(ds), ds[0].instruction) == (["7", "2"], [5, 6, 7, 8, 2, 3, 4], "task 1")
    np.testing.assert_array_equal(ds[0].actions, numbers(4, seed=7))
    with pytest.raises(DatasetError, match=r"no episode 1\. Valid ids: 0, 2, 7"):
        open_dataset(tmp_path, episodes=[1])


def test_rows_are_found_in_another_file_than_the_one_named(tmp_path):
    sets.write_v3(tmp_path, sets.episodes_of([2, 3, 4]), {"data": 2}, lambda row: row.update({"data/file_index": 0}))
    np.testing.assert_array_equal(open_dataset(tmp_path)[2].actions, numbers(4, seed=2))
    (tmp_path / "data/chunk-000/file-001.parquet").unlink()
    with pytest.raises(DatasetError, match=r"file-000\.parquet, episode 2: the file has no rows"):
        open_dataset(tmp_path)


def test_episodes_keep_their_order_whatever_files_they_point_at(tmp_path):
    def point_last_at_first(row):
        row["data/file_index"] %= 2

    sets.write_v3(tmp_path, sets.episodes_of([2, 3, 4]), {"data": 1}, point_last_at_first)
    assert shown(open_dataset(tmp_path)) == list(range(9))


def test_drifting_clocks_are_ignored_where_every_row_has_a_frame(tmp_path):
    episodes = edited((40,), timestamp=lambda e: 1.7e9 + e["frame_index"] * (1 / 30 + 0.05))
    assert shown(open_dataset(sets.write_v2(tmp_path, episodes))) == list(range(40))


def test_dropped_rows_are_paired_by_time(tmp_path):
    kept = np.array([0, 1, 4, 6])
    episode = {name: values if name == TOP else values[kept] for name, values in sets.episodes_of([8])[0].items()}
    assert shown(open_dataset(sets.write_v2(tmp_path, {0: episode}))) == kept.tolist()


@pytest.mark.parametrize(("frames", "drift"), [(5, 0), (9, 0.015)])
def test_frames_that_cannot_be_paired_are_refused(tmp_path, frames, drift):
    sets.write_v2(tmp_path, edited(timestamp=lambda e: e["timestamp"] + drift))
    write_video(tmp_path / VIDEO_1, numbered_frames(frames))
    with pytest.raises(DatasetError, match=rf"episode_000001\.mp4, episode 1: it has {frames} frames for 6 rows"):
        open_dataset(tmp_path)


def test_numbers_replay_without_the_videos(tmp_path):
    shutil.rmtree(sets.write_v2(tmp_path, edited()) / "videos")
    assert set(gymnasium.make("gymreel/Replay-v0", dataset=tmp_path, cameras=[]).reset()[0]) == {"state"}
    with pytest.raises(DatasetError, match=r"episode_000000\.mp4.*missing"):
        gymnasium.make("gymreel/Replay-v0", dataset=tmp_path, cameras=["top"])


def test_one_missing_video_is_named_or_skipped(tmp_path):
    (sets.write_v2(tmp_path, edited()) / VIDEO_1).unlink()
    with pytest.raises(DatasetError, match=r"episode_000001\.mp4.*missing"):
        gymnasium.make("gymreel/Replay-v0", dataset=tmp_path)
    assert open_dataset(tmp_path, on_error="skip").ids == ["0"]


def test_other_column_names(tmp_path):
    renamed = {"actions": lambda e: e["action"], "state": lambda e: e["observation.state"]}
    episodes = edited(**renamed, **{"action": None, "observation.state": None})
    episode = open_dataset(sets.write_v2(tmp_path, episodes))[1]
    np.testing.assert_array_equal(episode.actions, numbers(6, seed=1))
    np.testing.assert_array_equal(episode.observations["state"], numbers(6, seed=1001))


def test_several_action_columns_need_a_choice(tmp_path):
    halves = {"action.left": lambda e: e["action"][:, :7], "action.right": lambda e: e["action"][:, 7:]}
    sets.write_v2(tmp_path, edited(action=None, **halves))
    with pytest.raises(DatasetError, match=r"action_key=.*action\.left, action\.right"):
        open_dataset(tmp_path)
    ds = open_dataset(tmp_path, action_key=list(halves))
    np.testing.assert_array_equal(ds[0].actions, numbers(4))
    assert ds.arms == {"left": list(range(7)), "right": list(range(7, 14))}


@pytest.mark.parametrize("write", ["write_v2", "write_v3"])
def test_bookkeeping_columns_may_be_missing(tmp_path, write):
    episodes = edited(timestamp=None, frame_index=None, episode_index=None, task_index=None)
    ds = open_dataset(getattr(sets, write)(tmp_path, episodes))
    assert (shown(ds), ds[1].instruction) == (list(range(10)), "task 1")
    np.testing.assert_array_equal(ds[1].actions, numbers(6, seed=1))


def test_rewards_ends_and_changing_tasks(tmp_path):
    columns = {
        "next.reward": lambda e: e["frame_index"] / 2,
        "next.done": lambda e: e["frame_index"] == e["frame_index"][-1],
        "next.truncated": lambda e: e["frame_index"] == 5,
        "task_index": lambda e: e["frame_index"] // 3 % 2,
    }
    ds = open_dataset(sets.write_v2(tmp_path, edited(**columns)))
    assert (ds[0].rewards.tolist(), ds[0].terminated, ds[1].terminated) == ([0, 0.5, 1, 1.5], True, False)
    assert [ds[0].instruction_at(step) for step in (2, 3)] == ["task 0", "task 1"]
    assert list(ds[0].observations) == ["state"]


@pytest.mark.parametrize(
    "bend",
    [
        lambda info: info.update(data_path="data/chunk-{chunk_index:03d}/episode_{episode_id:06d}.parquet"),
        lambda info: info.update(video_path="videos/chunk-{chunk:03d}/{camera_key}/episode_{file_index:06d}.mp4"),
        lambda info: info.update(data_path="data/train/{episode_index}.parquet", chunks_size=1),
        lambda info: info.update(data_path="data/{episode_index:0999999999d}{x.__class__}"),
        lambda info: info["features"][TOP].update(shape=[3, 480, 640], dtype="image"),
        lambda info: info["features"]["action"].update(dtype="float64", shape=[7], names=["motors"]),
        lambda info: info.update(total_episodes=100, splits={"train": "0:1"}),
    ],
)
def test_bent_metadata_with_one_reading_is_read(tmp_path, bend):
    sets.edit_info(sets.write_v2(tmp_path, edited()), bend)
    ds = open_dataset(tmp_path)
    assert shown(ds) == list(range(10))
    np.testing.assert_array_equal(ds[1].actions, numbers(6, seed=1))


@pytest.mark.parametrize(
    "shape", [list, lambda n: [n], lambda n: {"motors": n}, lambda n: {k: n.index(k) for k in n[::-1]}]
)
def test_names_in_every_spelling(tmp_path, shape):
    names = [f"joint {letter}" for letter in "abcdefghijklmn"]
    sets.edit_info(
        sets.write_v2(tmp_path, edited()), lambda info: info["features"]["action"].update(names=shape(names))
    )
    assert open_dataset(tmp_path).action_names == names


def test_unlisted_files_are_noted_unless_the_list_looks_cut(tmp_path):
    listing = sets.write_v2(tmp_path, edited()) / "meta/episodes.jsonl"
    listing.write_text(listing.read_text().splitlines()[0] + "\r\n\r\n", encoding="utf-8-sig")
    with pytest.raises(DatasetError, match=r"lists 1 episodes, but info\.json counts 2"):
        open_dataset(tmp_path)
    sets.edit_info(tmp_path, lambda info: info.update(total_episodes=1))
    ds = open_dataset(tmp_path)
    assert (ds.ids, "episode_000001.parquet" in ds.notes[0]) == (["0"], True)


def test_a_file_shorter_than_listed_or_with_anothers_rows_is_refused(tmp_path):
    data = sets.write_v2(tmp_path, edited((4, 4, 4))) / "data/chunk-000"
    shutil.copy(data / "episode_000000.parquet", data / "episode_000001.parquet")
    sets.write_table(data / "episode_000002.parquet", {"action": numbers(3)})
    reasons = [damage.reason for damage in open_dataset(tmp_path, on_error="skip").skipped]
    assert "no rows of this episode" in reasons[0]
    assert "3 rows, but the metadata counts 4" in reasons[1]


def test_gr00t_names_columns_cameras_and_tasks(tmp_path):
    columns = {"cmd": lambda e: e["action"][:, :3], "annotation.human.task": lambda e: 1 - e["task_index"]}
    modality = {
        "action": {
            "arm": {"start": 0, "end": 2, "original_key": "cmd"},
            "grip": {"start": 2, "end": 3, "original_key": "cmd"},
        },
        "video": {"front": {"original_key": TOP}},
        "annotation": {"human.task": {}},
    }
    (sets.write_v2(tmp_path, edited(**columns)) / "meta/modality.json").write_text(json.dumps(modality))
    ds = open_dataset(tmp_path)
    assert (ds.action_names, ds.cameras, ds[0].instruction) == (["arm_0", "arm_1", "grip"], ["front"], "task 1")


@pytest.mark.parametrize("way", ["template", "absolute", "camera"])
def test_metadata_cannot_lead_outside(tmp_path, way):
    root, outside = sets.write_v2(tmp_path / "set", edited()), sets.write_v2(tmp_path / "other", edited())
    if way == "camera":
        sets.edit_info(root, lambda info: info["features"].update({"../../../other/x": {"dtype": "video"}}))
    else:
        start = outside if way == "absolute" else "data/../../other"
        sets.edit_info(root, lambda info: info.update(data_path=f"{start}/{sets.V2_DATA}"))
    with pytest.raises(DatasetError, match="outside the recording"):
        open_dataset(root)


@pytest.mark.parametrize(("start", "end"), [(0, -1), (0, 1), (1, 0), (-1, -1), (1, 1)])
def test_time_ranges_that_are_off_by_a_frame(tmp_path, start, end):
    def shift(row):
        row[f"videos/{TOP}/from_timestamp"] += start / 30 * (row["episode_index"] > 0)
        row[f"videos/{TOP}/to_timestamp"] += end / 30

    assert shown(open_dataset(sets.write_v3(tmp_path, sets.episodes_of([3, 4, 5]), edit_row=shift))) == list(range(12))


def test_a_short_range_opens_unless_it_would_take_the_next_episodes_frame(tmp_path):
    def shorten(row):
        row[f"videos/{TOP}/to_timestamp"] -= 1 / 30
        row[f"videos/{TOP}/from_timestamp"] -= (row["episode_index"] == 2) / 30

    sets.write_v3(tmp_path, sets.episodes_of([3, 4, 5]), edit_row=shorten)
    write_video(next(tmp_path.glob("videos/*/*/*.mp4")), numbered_frames(20))
    assert [damage.id for damage in open_dataset(tmp_path, on_error="skip").skipped] == ["1"]
