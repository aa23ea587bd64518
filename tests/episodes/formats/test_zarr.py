import json
import shutil
import sys

import numpy as np
import pytest

from gymreel import DatasetError, open_dataset
from helpers import recordings as r
from helpers.many_episodes import write_zarr

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")


def episodes(lengths=(5, 9), **more):
    frames = np.split(r.numbered_frames(sum(lengths)), np.cumsum(lengths)[:-1])
    return [
        {"action": r.numbers(len(f), 2, n), "state": r.numbers(len(f), 5), "img": f, **more}
        for n, f in enumerate(frames)
    ]


def shown(episode, camera="img"):
    return [r.number_in(frame) for frame in episode.frames(camera)]


def test_the_samples_equal_the_zarr_library(samples):
    ds, stored = open_dataset(samples / "zarr-pusht"), zarr.open(str(next(samples.glob("zarr-pusht/*.zarr"))), mode="r")
    ends = stored["meta/episode_ends"][:]
    assert (np.cumsum(ds.lengths).tolist(), ds.cameras) == (ends.tolist(), ["img"])
    np.testing.assert_array_equal(np.concatenate([e.actions for e in ds]), stored["data/action"][:])
    np.testing.assert_array_equal(list(ds[150].frames("img")), stored["data/img"][ends[149] :])
    (episode,), stored = (
        open_dataset(samples / "zarr-demogen"),
        zarr.open(str(samples / "zarr-demogen/jar.zarr"), mode="r"),
    )
    np.testing.assert_array_equal(episode.observations["state"], stored["data/agent_pos"][:])
    np.testing.assert_array_equal(list(episode.array("point_cloud")), stored["data/point_cloud"][:])


@pytest.mark.parametrize(
    "options",
    [
        {"version": 3},
        {"options": {"img": {"chunks": (3, 20, 20, 2)}, "action": {"chunks": (5, 1)}}},
        {"options": {"img": {"order": "F"}, "action": {"compressor": None}}},
        {"options": {"img": {"dimension_separator": "/", "filters": [numcodecs.Delta("u1")]}}},
    ],
)
@pytest.mark.parametrize("name", ["a.zarr", "a.zarr.zip"])
def test_any_layout_of_chunks(tmp_path, name, options):
    ds = open_dataset(write_zarr(tmp_path / name, episodes(), **options))
    np.testing.assert_array_equal(ds[1].actions, r.numbers(9, 2, 1))
    assert shown(ds[1]) == list(range(5, 14))


def test_a_zip_may_hold_the_store_in_a_folder_and_other_zips_are_ignored(tmp_path):
    write_zarr(tmp_path / "source/pusht/replay.zarr", episodes())
    shutil.make_archive(str(tmp_path / "set/pusht"), "zip", tmp_path / "source")
    shutil.make_archive(str(tmp_path / "set/other"), "zip", tmp_path / "source/pusht/replay.zarr/data")
    assert shown(open_dataset(tmp_path / "set")[1]) == list(range(5, 14))
    with pytest.raises(DatasetError, match=r"several recordings.*replay\.zarr.*pusht\.zip"):
        open_dataset(tmp_path)


def test_a_chunk_is_decoded_once(tmp_path, monkeypatch):
    ds = open_dataset(write_zarr(tmp_path / "a.zarr", episodes(), chunk_rows=7))
    decoded, decode = [], numcodecs.Blosc.decode
    monkeypatch.setattr(numcodecs.Blosc, "decode", lambda *given: decoded.append(1) or decode(*given))
    assert [r.number_in(e.frames("img")[t]) for e in ds for t in range(len(e))] == list(range(14))
    assert len(decoded) == 2


def test_colours_kept_as_floats_are_a_camera_and_other_floats_are_exact(tmp_path):
    frames = r.numbered_frames(5).astype(np.float32)
    ds = open_dataset(write_zarr(tmp_path / "a.zarr", episodes([5], img=frames, normals=frames / 300)))
    assert (ds.cameras, ds.depth_cameras, ds[0].frames("img")[0].dtype) == (["img"], ["normals"], np.uint8)
    np.testing.assert_array_equal(list(ds[0].frames("img")), frames)
    np.testing.assert_array_equal(list(ds[0].frames("normals")), frames / 300)
    frames[4, 0, 0] = 0.5
    with pytest.raises(DatasetError, match="whole numbers"):
        open_dataset(write_zarr(tmp_path / "b.zarr", episodes([5], img=frames)))[0].frames("img")[4]


def test_umi(tmp_path, monkeypatch):
    codec = pytest.importorskip("imagecodecs.numcodecs").Jpegxl
    widths = {"eef_pos": 3, "eef_rot_axis_angle": 3, "gripper_width": 1, "demo_end_pose": 6}
    columns = {f"robot{n}_{part}": r.numbers(4, w, n + len(part)) for n in (0, 1) for part, w in widths.items()}
    with monkeypatch.context() as patch:
        patch.setitem(numcodecs.registry.codec_registry, codec.codec_id, codec)
        options = {"camera0_rgb": {"chunks": (1, *r.SIZE, 3), "compressor": codec(level=99, lossless=False)}}
        write_zarr(tmp_path / "cup.zarr.zip", [columns | {"camera0_rgb": r.numbered_frames(4)}], options=options)
    ds = open_dataset(tmp_path / "cup.zarr.zip")
    poses = [name for name in columns if "demo" not in name]
    np.testing.assert_array_equal(ds[0].actions, np.hstack([columns[name] for name in poses]))
    assert (shown(ds[0], "camera0_rgb"), ds.fps, ds.action_names[6]) == ([0, 1, 2, 3], 59.94, "robot0_gripper_width")
    assert set(ds[0].observations) == {"state", *poses}
    assert set(ds[0].labels) == {"robot0_demo_end_pose", "robot1_demo_end_pose"}
    assert codec.codec_id not in numcodecs.registry.codec_registry


def real_robot(root, frame_counts):
    times = 1.68e9 + np.arange(20) / 10
    rows = {"action": r.numbers(20, 6), "robot_eef_pose": r.numbers(20, 6, 1), "timestamp": times}
    write_zarr(root / "replay_buffer.zarr", [rows] * len(frame_counts))
    for episode, count in enumerate(frame_counts):
        r.write_video(root / f"videos/{episode}/0.mp4", r.numbered_frames(count, first=100 * episode), fps=30)
    return root


def test_real_robot_videos_are_paired_by_time(tmp_path):
    real_robot(tmp_path, [75, 53])
    for ds in map(open_dataset, (tmp_path, tmp_path / "replay_buffer.zarr")):
        assert (ds.fps, shown(ds[0], "camera_0")) == (10, list(range(0, 60, 3)))
        assert shown(ds[1], "camera_0") == [*range(100, 152, 3), 152, 152]
        np.testing.assert_array_equal(ds[0].observations["state"], r.numbers(20, 6, 1))


def test_a_short_or_missing_video_is_named(tmp_path):
    real_robot(tmp_path, [60, 12, 60])
    (tmp_path / "videos/2/0.mp4").unlink()
    ds = open_dataset(tmp_path, on_error="skip")
    assert ds.ids == ["0"]
    assert "1/0.mp4 is cut off" in ds.skipped[0].reason
    assert "2/0.mp4: the file is missing" in ds.skipped[1].reason


def test_meta_arrays_are_each_episodes_metadata(tmp_path):
    ds = open_dataset(write_zarr(tmp_path / "a.zarr", episodes(), meta={"success": np.array([True, False])}))
    assert [episode.metadata for episode in ds] == [{"success": True}, {"success": False}]


@pytest.mark.parametrize("chunk", ["action/3.0", "img/3.0.0.0"])
def test_a_lost_chunk_costs_its_episode_and_is_never_read_as_zeros(tmp_path, chunk):
    (write_zarr(tmp_path / "a.zarr", episodes()) / "data" / chunk).unlink()
    ds = open_dataset(tmp_path, on_error="skip")
    assert ds.ids == ["0"]
    assert f"{chunk} is missing" in ds.skipped[0].reason


def test_a_cut_chunk_of_numbers_costs_only_its_episode(tmp_path):
    chunk = write_zarr(tmp_path / "a.zarr", episodes()) / "data/state/3.0"
    chunk.write_bytes(chunk.read_bytes()[:-3])
    assert open_dataset(tmp_path, on_error="skip").ids == ["0"]


def test_chunks_of_zeros_that_a_writer_omits_are_no_damage(tmp_path):
    ds = open_dataset(write_zarr(tmp_path / "a.zarr", episodes([5], n_contacts=np.zeros((5, 1)))))
    assert ds[0].labels["n_contacts"].tolist() == [[0]] * 5


def test_a_chunk_that_is_written_over_shows_on_reopening(tmp_path):
    images = write_zarr(tmp_path / "a.zarr", episodes()) / "data/img"
    assert shown(open_dataset(tmp_path)[0]) == [0, 1, 2, 3, 4]
    (images / "0.0.0.0").write_bytes((images / "2.0.0.0").read_bytes())
    assert shown(open_dataset(tmp_path)[0]) == [8, 9, 10, 11, 4]


def test_a_copy_without_hidden_files_is_explained(tmp_path):
    (write_zarr(tmp_path / "a.zarr", episodes()) / "data/img/.zarray").unlink()
    with pytest.raises(DatasetError, match=r"img/\.zarray is missing.*hidden"):
        open_dataset(tmp_path)


def test_pickles_are_refused(tmp_path):
    settings = write_zarr(tmp_path / "a.zarr", episodes()) / "data/state/.zarray"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(DatasetError, match="pickles"):
        open_dataset(tmp_path)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    write_zarr(tmp_path / "a.zarr", episodes())
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ImportError, match=r"gymreel\[zarr\]"):
        open_dataset(tmp_path)
