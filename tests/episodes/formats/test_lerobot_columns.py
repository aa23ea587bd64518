"""LeRobot sets with groups, depth and large columns, and sets that grow or are only partly here."""

import json
import pickle
import shutil

import av
import cv2
import numpy as np
import pytest

from gymreel import DatasetError, open_dataset
from helpers.recordings import number_in, numbers

sets = pytest.importorskip("helpers.lerobot_sets")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
TOP, WRIST, DEPTH = sets.TOP, sets.WRIST, "observation.images.range"
DATA_0 = "data/chunk-000/episode_000000.parquet"


def shown(ds, camera="top"):
    return [number_in(frame) for episode in ds for frame in episode.frames(camera)]


def add_column(root, name, values, feature=None, **options):
    pq.write_table(pq.read_table(root / DATA_0).append_column(name, pa.array(values)), root / DATA_0, **options)
    sets.edit_info(root, lambda info: info["features"].update({name: feature or {"dtype": "image"}}))
    return root


def as_images(arrays, suffix=".png"):
    return [{"bytes": cv2.imencode(suffix, array)[1].tobytes(), "path": None} for array in arrays]


def test_gr00t_groups_from_several_columns_come_in_their_order(tmp_path):
    episode = sets.episodes_of([2], cameras=())[0] | {"action": numbers(2, 4), "teleop.move": numbers(2, 2, seed=5)}
    groups = {"left": {"start": 0, "end": 3}, "move": {"start": 0, "end": 2, "original_key": "teleop.move"}}
    modality = {"action": groups | {"grip": {"start": 3, "end": 4}}, "state": {"all": {"start": 0, "end": 14}}}
    (sets.write_v2(tmp_path, {0: episode}) / "meta/modality.json").write_text(json.dumps(modality))
    ds = open_dataset(tmp_path)
    assert list(ds.action_groups.items()) == [("left", [0, 1, 2]), ("move", [3, 4]), ("grip", [5])]
    assert ds.action_names == ["left_0", "left_1", "left_2", "move_0", "move_1", "grip"]
    expected = np.hstack([episode["action"][:, :3], episode["teleop.move"], episode["action"][:, 3:]])
    np.testing.assert_array_equal(ds[0].actions, expected)
    assert ds.state_groups == {"all": list(range(14))}
    assert open_dataset(tmp_path, action_key="teleop.move").action_groups == {"move": [0, 1]}


@pytest.mark.parametrize(("suffix", "dtype"), [(".png", np.uint16), (".tiff", np.uint16), (".tiff", np.float32)])
def test_images_of_16_bits_or_floats_are_depth_whatever_their_name(tmp_path, suffix, dtype):
    depth = (np.random.default_rng(0).random((3, 8, 10, 1)) * 5000).astype(dtype)
    ds = open_dataset(add_column(sets.write_v2(tmp_path, sets.episodes_of([3])), DEPTH, as_images(depth, suffix)))
    assert (ds.cameras, ds.depth_cameras, ds.observation_space(["range"])["range"].dtype) == (["top"], ["range"], dtype)
    np.testing.assert_array_equal(list(ds[0].frames("range")), depth)


def test_a_colour_camera_may_have_depth_in_its_name(tmp_path):
    ds = open_dataset(sets.write_v2(tmp_path, sets.episodes_of([3], cameras=("observation.images.depth_rgb", TOP))))
    assert (ds.cameras, shown(ds, "depth_rgb")) == (["depth_rgb", "top"], [0, 1, 2])
    sets.edit_info(tmp_path, lambda info: info["features"][TOP].update(video_info={"video.is_depth_map": True}))
    assert (open_dataset(tmp_path).cameras, open_dataset(tmp_path).depth_cameras) == (["depth_rgb"], ["top"])


@pytest.mark.parametrize("is_log", [None, False, True])
def test_depth_video_is_exact(tmp_path, is_log):
    codes = np.random.default_rng(0).integers(0, 4096, (3, 32, 32), np.uint16)
    path = (
        sets.write_v2(tmp_path, sets.episodes_of([3], cameras=(DEPTH,)))
        / f"videos/chunk-000/{DEPTH}/episode_000000.mp4"
    )
    with av.open(str(path), "w", "matroska") as video:
        stream = video.add_stream("ffv1", 30, width=32, height=32, pix_fmt="gray12le")
        for image in codes:
            frame = av.VideoFrame(32, 32, "gray12le")
            frame.planes[0].update(image)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    scale = {"video.depth_min": 0.5, "video.depth_max": 4.5, "video.shift": 1.5, "video.use_log": is_log}
    details = {"is_depth_map": True} | ({} if is_log is None else scale)
    sets.edit_info(tmp_path, lambda info: info["features"][DEPTH].update(info=details))
    expected = {None: codes, False: 500 + 4000 * (codes / 4095), True: 2000 * 3 ** (codes / 4095) - 1500}[is_log]
    found = np.array(list(open_dataset(tmp_path)[0].frames("range")))
    assert (found.dtype, found.shape) == (np.uint16, (3, 32, 32, 1))
    assert np.abs(found[..., 0] - expected).max() <= 0.502


def test_large_columns_are_read_when_asked_for(tmp_path):
    random, root = np.random.default_rng(0), sets.write_v2(tmp_path, sets.episodes_of([5]))
    points, depth = random.normal(size=(5, 1500, 3)), random.integers(0, 9999, (5, 70, 70, 1))
    add_column(root, "observation.points", points.tolist(), {"dtype": "float64"})
    add_column(root, DEPTH, pa.array(depth.tolist(), pa.list_(pa.list_(pa.list_(pa.uint16())))), {"dtype": "uint16"})
    ds = open_dataset(add_column(root, "remark", ["a"] * 5, {"dtype": "string"}, row_group_size=2))
    assert (ds.arrays, ds.depth_cameras, list(ds[0].observations)) == (["points"], ["range"], ["state"])
    assert ds.notes == ["the column remark is left out"]
    np.testing.assert_array_equal(list(ds[0].array("points")[::-1]), points[::-1])
    np.testing.assert_array_equal(ds[0].frames("range")[3], depth[3])


@pytest.mark.parametrize("codec", ["snappy", "none", "zstd", "gzip", "lz4"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "row_group_size": 7},
        {"dictionary_pagesize_limit": 100, "write_batch_size": 3, "data_page_size": 100},
        {"use_dictionary": False, "data_page_version": "2.0", "write_page_checksum": True},
        {"use_dictionary": False, "column_encoding": {f"{TOP}.bytes": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_images_in_parquet_in_every_encoding(tmp_path, codec, options):
    images = np.random.default_rng(0).integers(0, 255, (20, 90, 90, 3), np.uint8)
    images[5:9], images[10:14, 30:] = images[0], 7  # repeats, and stretches that compress
    stored = [{"bytes": cv2.imencode(".png", image, [cv2.IMWRITE_PNG_COMPRESSION, 0])[1].tobytes()} for image in images]
    root = add_column(sets.write_v2(tmp_path, sets.episodes_of([20], ())), TOP, stored, compression=codec, **options)
    episode = pickle.loads(pickle.dumps(open_dataset(root)[0]))
    np.testing.assert_array_equal(list(episode.frames("top")[::-1]), images[::-1, ..., ::-1])
    if codec in ("snappy", "none") and "column_encoding" not in options:  # a frame costs about its own bytes
        assert episode.track("top").places[:, 1].max() < 140_000


def test_other_fields_of_an_episodes_row_are_its_metadata(tmp_path):
    sets.write_v3(tmp_path, sets.episodes_of([2, 3]), edit_row=lambda row: row.update(success=row["length"] > 2))
    assert [episode.metadata for episode in open_dataset(tmp_path)] == [{"success": False}, {"success": True}]


def test_a_table_without_file_columns_opens_where_the_data_leaves_one_reading(tmp_path):
    def strip(row):
        for name in [name for name in row if "/" in name]:
            del row[name]

    sets.write_v3(tmp_path, sets.episodes_of([2, 3, 4], (TOP, WRIST)), edit_row=strip)
    sets.edit_info(tmp_path, lambda info: info.update(data_path="data/{a}/{b}.parquet", video_path="videos/{c}.mp4"))
    ds = open_dataset(tmp_path)
    assert shown(ds) == shown(ds, "wrist") == list(range(9))
    np.testing.assert_array_equal(ds[2].actions, numbers(4, seed=2))
    sets.write_video(next(tmp_path.glob(f"videos/{TOP}/*/*.mp4")), sets.numbered_frames(10))
    with pytest.raises(DatasetError, match="10 frames for 9 rows"):
        open_dataset(tmp_path)


def test_rows_in_any_order_and_vectors_of_any_width_find_their_episode(tmp_path):
    path = sets.write_v3(tmp_path, sets.episodes_of([4, 4, 4], ())) / "data/chunk-000/file-000.parquet"
    table = pq.read_table(path).append_column("contacts", pa.array([[1.0] * (1 + row // 4) for row in range(12)]))
    pq.write_table(table.take(np.random.default_rng(0).permutation(12)), path)
    for number, episode in enumerate(open_dataset(tmp_path)):
        np.testing.assert_array_equal(episode.actions, numbers(4, seed=number))
        assert episode.labels["contacts"].shape == (4, 1 + number)


@pytest.mark.parametrize("listing", ["absent", "short"])
def test_a_half_copied_set_is_an_error(tmp_path, listing):
    lines = sets.write_v2(tmp_path, sets.episodes_of([2] * 10, ())) / "meta/episodes.jsonl"
    sets.edit_info(tmp_path, lambda info: info.update(total_frames=20))
    lines.unlink() if listing == "absent" else lines.write_text("\n".join(lines.read_text().splitlines()[:4]))
    for path in sorted(tmp_path.rglob("*.parquet"))[4:]:
        path.unlink()
    with pytest.raises(DatasetError, match=r"episode_000004\.parquet.*counts 10 episodes, and 4 are here"):
        open_dataset(tmp_path)
    assert len(open_dataset(tmp_path, on_error="skip").skipped) == 6


def test_one_episode_without_video_is_named_with_the_way_on(tmp_path):
    (sets.write_v2(tmp_path, sets.episodes_of([2] * 3)) / f"videos/chunk-000/{TOP}/episode_000001.mp4").unlink()
    ds = open_dataset(tmp_path)
    assert (ds.cameras, ds.episodes_without("top"), ds.unrecorded_cameras) == (["top"], ["1"], [])
    with pytest.raises(DatasetError, match=r'1 of 3 episodes lack it \(1\).*on_error="skip"'):
        ds.transitions()
    assert ds.without(["1"]).choose_cameras(None) == ["top"]


def test_links_on_disk_are_followed(tmp_path):
    root = sets.write_v2(tmp_path / "set", sets.episodes_of([2, 3]))
    (root / "videos").symlink_to((root / "videos").rename(tmp_path / "other disk"))
    shutil.copytree(root, tmp_path / "farm", copy_function=lambda source, link: type(root)(link).symlink_to(source))
    assert shown(open_dataset(root)) == shown(open_dataset(tmp_path / "farm")) == list(range(5))


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [("episodes", '{"length"', "line 3 "), ("tasks", '{"task_index": 0, "task": "other"}', "task 0 is listed twice")],
)
def test_a_wrong_line_of_metadata_is_named(tmp_path, file, line, message):
    path = sets.write_v2(tmp_path, sets.episodes_of([2, 2], ())) / f"meta/{file}.jsonl"
    path.write_text(path.read_text() + line)
    with pytest.raises(DatasetError, match=rf"{file}\.jsonl.*{message}"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("write", [sets.write_v2, lambda root, episodes: sets.write_v3(root, episodes, {"data": 1})])
def test_a_set_that_grows_keeps_its_scans_but_not_a_task_that_changed(tmp_path, monkeypatch, write):
    def set_tasks(*texts):
        sets.write_table(root / "meta/tasks.parquet", {"task_index": list(range(len(texts))), "task": list(texts)})

    def opened():
        files.clear()
        return [episode.instruction for episode in open_dataset(root)], [name for name in files if "/data/" in name]

    root, larger = (
        write(tmp_path / "set", sets.episodes_of([2, 3], ())),
        write(tmp_path / "larger", sets.episodes_of([2, 3, 4], ())),
    )
    files, real = [], pq.ParquetFile
    monkeypatch.setattr(pq, "ParquetFile", lambda path, **options: files.append(path) or real(path, **options))
    opened()
    shutil.copytree(larger / "meta", root / "meta", dirs_exist_ok=True)
    new = shutil.copy(max(larger.glob("data/*/*")), root / "data/chunk-000")
    set_tasks("task 0", "task 1", "a new task")
    assert opened() == (["task 0", "task 1", "task 0"], [new])
    set_tasks("task 0", "reworded")
    assert opened()[0] == ["task 0", "reworded", "task 0"]
