import json
import subprocess
import sys

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from gymreel import ConfigError, DatasetError, open_dataset
from gymreel.episodes import export_lerobot
from gymreel.episodes.export.lerobot import statistics, writer
from gymreel.episodes.export.lerobot.encoding import CameraJob
from gymreel.episodes.export.output import new_folder
from helpers.checked_recordings import write_sound
from helpers.every_format import BUILDERS
from helpers.lerobot_sets import TOP, edit_info, episodes_of, write_v2, write_v3
from helpers.recordings import number_in, numbered_frames, numbers, write_aloha, write_carla, write_hdf5
from helpers.written_sets import assert_same, at_every_kill, contents, meta

versions = pytest.mark.parametrize("version", ["v3.0", "v2.1"])


def exported(dataset, folder, *arguments, **options):
    return open_dataset(export_lerobot(dataset, folder, *arguments, **options))


def packets(folder):
    found = []
    for path in sorted(folder.rglob("*.mp4")):
        with av.open(str(path)) as video:
            found += [bytes(packet) for packet in video.demux(video=0) if packet.size]
    return found


@pytest.mark.parametrize("name", BUILDERS)
def test_every_format_comes_back_the_same(tmp_path, name):
    BUILDERS[name](tmp_path / "source")
    source = open_dataset(tmp_path / "source")
    assert_same(exported(source, tmp_path / "video"), source, exact=False)
    assert_same(exported(source, tmp_path / "exact", "v2.1", lossless=True), source, exact=True)


@versions
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("gop", [1, 2, 12])
def test_any_view_of_a_video_keeps_each_rows_frame(tmp_path, version, gop, seed):
    random = np.random.default_rng(seed)
    source = open_dataset(write_v3(tmp_path / "source", episodes_of([24, 31, 1, 17, 40]), gop=gop))
    view = source.select(random.permutation(5)[:4].tolist())
    view = view.trim({e.id: (int(random.integers(5)), -int(random.integers(1, 5))) for e in view if len(e) > 20})
    back = exported(view, tmp_path / "out", version)
    assert_same(back, view, exact=version == "v3.0" or gop == 1)
    for one, other in zip(back, view, strict=True):
        assert list(map(number_in, one.frames("top"))) == list(map(number_in, other.frames("top")))


@versions
def test_video_is_copied_unless_it_must_change(tmp_path, version):
    source = open_dataset(write_v2(tmp_path / "source", episodes_of([20, 9])))
    assert packets(export_lerobot(source, tmp_path / "copy", version, fps=12.5)) == packets(source.path)
    assert open_dataset(tmp_path / "copy").fps == 12.5
    swapped = open_dataset(source.path, swap_red_blue=True)
    assert_same(exported(swapped, tmp_path / "swapped", version), swapped, exact=False)
    assert exported(source, tmp_path / "odd", version, image_size=(33, 47))[1].frames("top")[3].shape == (33, 47, 3)
    back = exported(source, tmp_path / "av1", version, codec="av1", image_size=(64, 64))
    assert meta(back.path, "info")["features"][TOP]["info"]["video.codec"] == "av1"
    assert [number_in(frame) for frame in back[1].frames("top")] == list(range(20, 29))


@versions
def test_ends_tasks_labels_and_keys_carry_over(tmp_path, version):
    episodes = episodes_of([4, 5, 3], cameras=["observation.image"])
    for number, columns in episodes.items():
        is_last = np.arange(len(columns["action"])) == len(columns["action"]) - 1
        columns |= {"next.reward": 0.1 * is_last, "next.done": is_last & (number < 2), "next.success": is_last}
        columns |= {"next.truncated": is_last & (number == 1), "task_index": is_last.astype(int)}
    episodes[1] |= {"force": numbers(5, 2), "timestamp": np.arange(5, dtype=np.float32)}
    edit_info(write_v2(tmp_path / "source", episodes), lambda info: info.update(robot_type="koch"))
    source = open_dataset(tmp_path / "source")
    back = exported(source, tmp_path / "out", version)
    assert [(e.terminated, e.instruction_at(len(e) - 1)) for e in back] == [(n == 0, "task 1") for n in range(3)]
    assert ["force" in episode.labels for episode in back] == [False, True, False]
    for name in ("force", "timestamp", "next.success", "next.done"):
        np.testing.assert_array_equal(back[1].labels[name], episodes[1][name])
    info = meta(back.path, "info")
    assert (info["robot_type"], info["features"]["observation.image"]["dtype"]) == ("koch", "video")


@versions
def test_depth_is_exact(tmp_path, version):
    depth = np.random.default_rng(0).integers(0, 65535, (6, 80, 96), np.uint16)
    extra = {"observations/images_depth/top": depth}
    write_aloha(tmp_path / "source/episode_0.hdf5", numbers(6), cameras={"top": numbered_frames(6)}, extra=extra)
    view = open_dataset(tmp_path / "source").trim({"episode_0.hdf5": (1, 4)})
    back = exported(view, tmp_path / "out", version)
    assert_same(back, view, exact=False)
    np.testing.assert_array_equal(back[0].track(back.depth_cameras[0]).read(range(4)), depth[1:5, ..., None])


@versions
def test_statistics_are_those_of_what_was_written(tmp_path, version):
    view = open_dataset(write_sound(tmp_path / "source", steps=40)).trim({"episode_1.hdf5": (25, None)})
    found = meta(export_lerobot(view, tmp_path / "out", version), "stats")
    actions = np.concatenate([episode.actions for episode in view]).astype(float)
    true = {name: getattr(actions, name)(axis=0) for name in ("mean", "std", "min", "max")} | {"count": [95]}
    true |= {f"q{share:02d}": np.quantile(actions, share / 100, axis=0) for share in (1, 10, 50, 90, 99)}
    assert found["action"].keys() == true.keys()
    for name, values in true.items():
        np.testing.assert_allclose(found["action"][name], values, atol=1e-12)
    pixels = np.concatenate([list(episode.frames("top")) for episode in view]).reshape(-1, 3, 1, 1) / 255
    again = meta(export_lerobot(open_dataset(tmp_path / "out"), tmp_path / "copy", version), "stats")
    for name in ("mean", "std"):
        np.testing.assert_allclose(found[TOP][name], getattr(pixels, name)(axis=0), atol=1e-6)
        np.testing.assert_allclose(again[TOP][name], found[TOP][name], atol=0.02)


def test_the_quantiles_of_a_large_set_come_from_a_fair_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_MOST_VALUES_FOR_QUANTILES", 14 * 2000)
    write_aloha(tmp_path / "source/episode_0.hdf5", np.sort(numbers(20_000), axis=0))
    found = meta(export_lerobot(open_dataset(tmp_path / "source"), tmp_path / "out"), "stats")["action"]
    np.testing.assert_allclose([found["q10"], found["q50"]], np.tile([[-0.8], [0]], 14), atol=0.06)


def test_files_roll_over(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_DATA_FILE_MB", 0)
    monkeypatch.setattr(writer, "_VIDEO_FILE_MB", 0)
    monkeypatch.setattr(writer, "_EPISODES_PER_TABLE", 2)
    source = open_dataset(write_v2(tmp_path / "source", episodes_of([3] * 5)))
    assert_same(exported(source, tmp_path / "out"), source, exact=True)
    assert [len(list((tmp_path / "out" / name).rglob("file-*"))) for name in ("data", "videos", "meta")] == [5, 5, 3]
    assert pq.read_table(tmp_path / "out/data/chunk-000/file-004.parquet")["index"].to_pylist() == [12, 13, 14]


def test_splits_stay_apart(tmp_path):
    for name, seed in (("SeqTrain/data_00000", 0), ("SeqTrain/data_00001", 1), ("SeqVal/data_00000", 2)):
        write_carla(tmp_path / f"source/{name}.h5", numbers(4, 2, seed), numbered_frames(4))
    back = exported(open_dataset(tmp_path / "source", split="all"), tmp_path / "out")
    assert (len(back), back.split_name, len(open_dataset(back.path, split="val"))) == (2, "train", 1)


def test_a_set_never_replaces_another_and_leaves_no_half(tmp_path):
    source = open_dataset(write_sound(tmp_path / "source", steps=5, compress=True))
    (tmp_path / "out").mkdir()
    export_lerobot(source, tmp_path / "out")
    with pytest.raises(FileExistsError):
        export_lerobot(source, tmp_path / "out")
    (tmp_path / "link").symlink_to(source.path)
    for inside in ("source/copy", "link/copy"):
        with pytest.raises(ConfigError, match="inside the recording"):
            export_lerobot(source, tmp_path / inside)
    (source.path / "episode_2.hdf5").unlink()
    with pytest.raises(DatasetError, match="episode_2"):
        export_lerobot(source, tmp_path / "half")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "out", "source"]


def test_a_kill_leaves_a_whole_set_or_none_and_the_next_export_removes_the_rest(tmp_path):
    source = open_dataset(write_v2(tmp_path / "source", episodes_of([3, 2]), as_images=True))
    setup = f"source = open_dataset({str(source.path)!r})"
    folders = at_every_kill(tmp_path / "parent", setup, "export_lerobot(source, folder / 'out', cameras=[])")
    assert {(folder / "out").exists() for folder in folders} == {False, True}
    for folder in folders:
        if not (folder / "out").exists():
            export_lerobot(source, folder / "out", cameras=[])
            assert [path.name for path in folder.iterdir()] == ["out"]
        assert open_dataset(folder / "out").lengths.tolist() == [3, 2]


def test_an_export_removes_what_any_killed_one_left_and_spares_one_under_way(tmp_path):
    source = open_dataset(write_sound(tmp_path / "source", 1, 3))
    (tmp_path / ".killed.gymreel-12345678/draft").mkdir(parents=True)
    with new_folder(tmp_path / "slow") as under_way:
        export_lerobot(source, tmp_path / "out")
        assert [path.name for path in tmp_path.glob(".*")] == [under_way.path.name]


class Encodings:
    """Counts the cameras that are encoded, and raises `error` in place of any after the first `allowed`."""

    def __init__(self, monkeypatch):
        self.count, self.allowed, self.error, encode = 0, 99, KeyboardInterrupt, CameraJob.encode

        def counting(*arguments):
            if self.count == self.allowed:
                raise self.error
            encode(*arguments)
            self.count += 1

        monkeypatch.setattr(CameraJob, "encode", counting)
        monkeypatch.setattr("gymreel.support.process._share", 1)

    def interrupt(self, after, *arguments, **options):
        self.count, self.allowed = 0, after
        with pytest.raises(self.error):
            export_lerobot(*arguments, **options)
        self.count, self.allowed = 0, 99


@pytest.mark.parametrize("lossless", [False, True])
def test_an_interrupted_export_goes_on_and_gives_the_same_bytes(tmp_path, monkeypatch, lossless):
    source, encodings = open_dataset(write_sound(tmp_path / "source", 4, 3)), Encodings(monkeypatch)
    whole, needed = export_lerobot(source, tmp_path / "whole/out", lossless=lossless), encodings.count
    encodings.interrupt(3, source, tmp_path / "cut/out", lossless=lossless)
    assert [path.name[0] for path in (tmp_path / "cut").iterdir()] == ["."]
    next(tmp_path.glob("cut/.*/kept/*.frames")).write_bytes(b"")  # as a power cut may leave it
    export_lerobot(source, tmp_path / "cut/other", cameras=[])
    assert contents(export_lerobot(source, tmp_path / "cut/out", lossless=lossless)) == contents(whole)
    assert encodings.count == needed - 2
    assert sorted(path.name for path in (tmp_path / "cut").iterdir()) == ["other", "out"]


@pytest.mark.parametrize("change", ["source", "crf", "trim"])
def test_frames_of_another_source_or_setting_are_not_used_again(tmp_path, monkeypatch, change):
    def source(first):
        write_aloha(tmp_path / "source/episode_0.hdf5", numbers(4), cameras={"top": numbered_frames(4, first)})
        write_aloha(tmp_path / "source/episode_1.hdf5", numbers(4), cameras={"top": numbered_frames(4, first)})
        return open_dataset(tmp_path / "source")

    dataset, encodings = source(0), Encodings(monkeypatch)
    encodings.interrupt(1, dataset, tmp_path / "out", crf=20)
    dataset = source(9) if change == "source" else dataset.shift(1) if change == "trim" else dataset
    export_lerobot(dataset, tmp_path / "out", crf=30 if change == "crf" else 20)
    assert encodings.count == 2
    assert not list(tmp_path.glob(".*"))


def test_kept_frames_go_once_their_set_exists_and_after_an_early_error(tmp_path, monkeypatch):
    source, encodings = open_dataset(write_sound(tmp_path / "source", 3, 3)), Encodings(monkeypatch)
    encodings.interrupt(1, source, tmp_path / "out", lossless=False)
    (tmp_path / "out/meta").mkdir(parents=True)
    encodings.error = DatasetError
    encodings.interrupt(1, source, tmp_path / "other", lossless=False)
    assert not list(tmp_path.glob(".*"))


def test_grids_of_codes_stay_exact_unless_video_is_asked_for(tmp_path):
    grids = np.random.default_rng(0).integers(0, 6, (4, 32, 32, 3), np.uint8)
    write_aloha(tmp_path / "source/episode_0.hdf5", numbers(4), cameras={"top": grids})
    source = open_dataset(tmp_path / "source")
    assert_same(exported(source, tmp_path / "exact"), source, exact=True)
    assert packets(export_lerobot(source, tmp_path / "video", lossless=False))


def test_gr00t_gets_the_groups_the_videos_and_the_task(tmp_path):
    source = open_dataset(write_sound(tmp_path / "source", 1, 5, compress=True))
    found = meta(folder := export_lerobot(source, tmp_path / "out", "v2.1"), "modality")
    ranges = {"left_arm": (0, 6), "left_gripper": (6, 7), "right_arm": (7, 13), "right_gripper": (13, 14)}
    for kind, key in (("state", "observation.state"), ("action", "action")):
        assert found[kind] == {name: {"start": a, "end": b, "original_key": key} for name, (a, b) in ranges.items()}
        assert meta(folder, "stats")[key].keys() >= {"mean", "std", "min", "max", "q01", "q99"}
    assert found["video"] == {"top": {"original_key": TOP}}
    assert found["annotation"]["human.task_description"] == {"original_key": "task_index"}
    assert meta(folder, "info")["features"][TOP]["info"].keys() >= {"video.channels", "video.fps"}


def test_names_that_are_corrected_in_info_json_count(tmp_path):
    folder = export_lerobot(open_dataset(write_sound(tmp_path / "source", 1, 3)), tmp_path / "out")
    edit_info(folder, lambda info: info["features"]["action"].update(names=list("abcdefghijklmn")))
    assert open_dataset(folder).action_names == list("abcdefghijklmn")


@pytest.mark.parametrize("room", [0, 3000, 12_000])
def test_a_full_disk_is_an_oserror_and_leaves_nothing(tmp_path, room):
    pytest.importorskip("resource")
    script = (
        "import gymreel, resource, sys; from gymreel.episodes import export_lerobot\n"
        f"source = gymreel.open_dataset(sys.argv[1]); resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))\n"
        "try: export_lerobot(source, sys.argv[2])\n"
        "except OSError: sys.exit(3)"
    )
    command = [sys.executable, "-c", script, write_sound(tmp_path / "source"), tmp_path / "out"]
    assert subprocess.run(command, capture_output=True).returncode == 3
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


@pytest.mark.parametrize(
    "options",
    [
        {"version": "v2"},
        {"fps": 0},
        {"codec": "vp9"},
        {"crf": 99},
        {"lossless": True, "crf": 20},
        {"lossless": "no"},
        {"fps": True},
        {"crf": 20.5},
        {"version": 3.0},
    ],
)
def test_bad_options_are_named(tmp_path, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        export_lerobot(open_dataset(write_sound(tmp_path / "source", 1, 3)), tmp_path / "out", **options)


@pytest.mark.parametrize("name", ["lerobot-v20-gr1", "lerobot-v30", "rlds-bridge", "maniskill-so101", "zarr-demogen"])
def test_real_recordings_come_back_the_same(samples, tmp_path, name):
    source = open_dataset(samples / name)[-1:]
    assert_same(exported(source, tmp_path / "out"), source, exact=name.startswith("lerobot"))


def test_a_lerobot_sets_still_images_stay_exact(tmp_path):
    source = open_dataset(write_v2(tmp_path / "source", episodes_of([5]), as_images=True)).trim({"0": (1, 4)})
    once = exported(source, tmp_path / "once")
    assert_same(exported(once, tmp_path / "twice"), source, exact=True)
    assert packets(export_lerobot(source, tmp_path / "video", codec="h264"))


@pytest.mark.parametrize(
    ("codec", "options", "container"),
    [
        ("libx265", {"x265-params": "keyint=8:min-keyint=8:bframes=3:b-adapt=0:open-gop=1:log-level=0"}, "mp4"),
        ("libx264", {"g": "8", "colorspace": "bt709", "color_range": "pc"}, "matroska"),
        ("mpeg4", {"g": "4"}, "mp4"),
        ("libvpx-vp9", {"g": "4", "deadline": "realtime"}, "mp4"),
    ],
)
def test_copies_keep_their_order_and_colours(tmp_path, codec, options, container):
    frames = np.maximum(numbered_frames(40, size=(64, 64)), np.uint8([40, 90, 60]))
    write_v3(tmp_path / "source", episodes_of([10, 14, 16]))
    with av.open(str(next(tmp_path.rglob("*.mp4"))), "w", format=container) as video:
        stream = video.add_stream(codec, 30, options=options, width=64, height=64)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        video.mux(stream.encode())
    source = open_dataset(tmp_path / "source").select([2, 0, 1])
    back = exported(source, tmp_path / "out")
    assert_same(back, source, exact=codec != "libx265")
    assert [number_in(frame) for episode in back for frame in episode.frames("top")] == [*range(24, 40), *range(24)]


def test_the_state_is_asked_for_where_the_sensors_do_not_tell(tmp_path):
    columns = {"actions": numbers(5, 2), "obs/a": numbers(5, 3, 1), "obs/b": numbers(5, 4, 2)}
    write_hdf5(tmp_path / "source/demos.hdf5", {f"data/demo_0/{name}": values for name, values in columns.items()})
    with pytest.raises(ConfigError, match=r"state_key=.*a, b"):
        export_lerobot(open_dataset(tmp_path / "source"), tmp_path / "out")
    export_lerobot(open_dataset(tmp_path / "source", state_key="b"), tmp_path / "out")
    np.testing.assert_array_equal(
        pq.read_table(tmp_path / "out/data")["observation.state"].to_pylist(), columns["obs/b"]
    )


@pytest.mark.parametrize("kind", ["absolute", "delta"])
def test_openpis_statistics_are_those_of_its_chunks(tmp_path, kind):
    source = open_dataset(write_sound(tmp_path / "source", steps=30))
    folder = export_lerobot(source, tmp_path / "out", "v2.1", cameras=[], openpi_stats=kind, openpi_horizon=8)
    mask = np.array(([True] * 6 + [False]) * 2) & (kind == "delta")  # openpi's make_bool_mask(6, -1, 6, -1)
    true = {"state": np.concatenate([e.observations["state"] for e in source]).astype(float)}
    true["actions"] = [
        e.actions[min(t + ahead, 29)].astype(float) - e.observations["state"][t] * mask
        for e in source
        for t in range(30)
        for ahead in range(8)
    ]
    found = json.loads((folder / "norm_stats.json").read_text())["norm_stats"]
    assert found.keys() == true.keys()
    for key, rows in true.items():
        assert list(found[key]) == ["mean", "std", "q01", "q99"]
        expected = [np.mean(rows, axis=0), np.std(rows, axis=0), *np.quantile(rows, [0.01, 0.99], axis=0)]
        np.testing.assert_allclose(list(found[key].values()), expected, atol=1e-9)


def test_deltas_from_a_state_that_holds_other_things_are_refused(tmp_path):
    episodes = episodes_of([5])
    episodes[0]["observation.state"] = numbers(5, 3)
    with pytest.raises(ConfigError, match="not the position of"):
        export_lerobot(open_dataset(write_v2(tmp_path / "source", episodes)), tmp_path / "out", openpi_stats="delta")
