"""What the manual promises of open files, changed files, limits and the size of the cache."""

import json
import os
import shutil
import struct
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from gymreel import ConfigError, DatasetError, open_dataset
from gymreel.episodes import ImageFiles, ObservationStream, RawTrack
from gymreel.episodes.index import stores
from gymreel.frames import side_by_side
from helpers import many_episodes as many
from helpers import recordings as r
from helpers.every_format import BUILDERS


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def built(name, tmp_path):
    (root := tmp_path / "set").mkdir()
    BUILDERS[name](root)
    return root


def files_in(root):
    return [path for path in root.rglob("*") if path.is_file()]


def first_frame(ds, position=0):
    return ds[position].frames(ds.cameras[0])[0]


@pytest.mark.parametrize("name", BUILDERS)
def test_a_dataset_keeps_no_file_open_outlives_chmod_and_refuses_changed_frames(name, tmp_path):
    root = built(name, tmp_path)
    ds = open_dataset(root)
    for path in files_in(root):
        path.chmod(0o600)
    assert r.number_in(first_frame(ds)) == 0
    held = [os.path.realpath(link) for link in Path("/proc/self/fd").glob("*")]
    assert [path for path in held if path.startswith(str(root))] == []
    ds = open_dataset(root)
    time.sleep(0.02)  # a tick of the clock that files are stamped by
    for path in files_in(root):
        path.write_bytes(path.read_bytes())
    with pytest.raises(DatasetError, match="changed"):
        first_frame(ds, -1)


def test_a_zarr_chunk_that_is_removed_while_open_is_not_read_as_black(tmp_path):
    if pytest.importorskip("zarr").__version__ < "3":
        pytest.skip("needs Zarr's format 3")
    many.write_zarr(tmp_path / "a.zarr", [{"action": r.numbers(8), "img": r.numbered_frames(8)}], version=3)
    ds = open_dataset(tmp_path / "a.zarr")
    time.sleep(0.02)
    shutil.rmtree(tmp_path / "a.zarr/data/img/c/0")
    with pytest.raises(DatasetError, match="changed or removed"):
        first_frame(ds)


def edit_json(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("lerobot-v2", lambda root: os.truncate(root / "meta/info.json", (256 << 20) + 1), "info.json.*256 MiB"),
        ("hdf5", lambda root: root.joinpath(*"a" * 33).mkdir(parents=True), "nested more than 32"),
        (
            "rlds",
            lambda root: edit_json(
                root / "toy/1.0.0/dataset_info.json", lambda info: info["splits"][0].update(shardLengths=[5_000_001])
            ),
            "dataset_info.json.*limit is 5000000",
        ),
        (
            "minari",
            lambda root: edit_json(root / "toy-v0/data/metadata.json", lambda info: info.update(total_episodes=6e6)),
            "metadata.json.*limit is 5000000",
        ),
    ],
)
def test_input_past_a_limit_is_refused(name, spoil, cause, tmp_path):
    spoil(root := built(name, tmp_path))
    with pytest.raises(DatasetError, match=cause):
        open_dataset(root)


def test_a_tfrecord_record_has_a_limit(tmp_path):
    path = tmp_path / "0.tfrecord"
    length = struct.pack("<Q", (1 << 30) + 1)
    path.write_bytes(length + r.masked_crc(length))
    os.truncate(path, 2 << 30)  # sparse
    with pytest.raises(DatasetError, match=r"0\.tfrecord.*limit of 1 GiB"):
        open_dataset(path)


def test_an_hdf5_array_has_a_limit(tmp_path):
    with h5py.File(tmp_path / "0.hdf5", "w") as file:
        file.create_dataset("action", ((1 << 24) + 1, 16), "f4", chunks=(1 << 16, 16))  # no chunk is written
    with pytest.raises(DatasetError, match=r"0\.hdf5.*action.*limit of 1 GiB"):
        open_dataset(tmp_path / "0.hdf5")


def test_a_yaml_file_has_a_limit(tmp_path):
    path, profile = r.write_aloha(tmp_path / "0.hdf5", r.numbers(3)), tmp_path / "robot.yaml"
    text = f"joints: {[f'j{n}' for n in range(14)]}\n"
    profile.write_text(text.ljust(1 << 20, "#"))
    assert open_dataset(path, robot=profile).action_names[6] == "j6"
    profile.write_text(text.ljust((1 << 20) + 1, "#"))
    with pytest.raises(ConfigError, match=r"robot\.yaml.*1 MiB"):
        open_dataset(path, robot=profile)


def test_a_parquet_row_group_has_a_limit(tmp_path, monkeypatch):
    root = built("lerobot-v2", tmp_path)
    monkeypatch.setattr("gymreel.episodes.containers.parquet.MAX_GROUP_BYTES", 100)
    with pytest.raises(DatasetError, match=r"\.parquet.*row group is past the limit"):
        open_dataset(root)


def cache_bytes(cache):
    return sum(path.stat().st_size for path in files_in(cache))


def test_the_index_forgets_files_that_are_gone_and_keeps_those_not_chosen(tmp_path, cache):
    r.write_aloha(tmp_path / "set/kept.hdf5", r.numbers(500))
    path, sizes = r.write_aloha(tmp_path / "set/0.hdf5", r.numbers(500, seed=1)), []
    for number in range(1, 10):
        path = path.rename(path.with_stem(str(number)))
        open_dataset(path if sizes else path.parent)
        sizes.append(cache_bytes(cache))
    assert max(sizes) < 2.1 * sizes[0]
    assert len(open_dataset(path.parent)) == 2
    assert cache_bytes(cache) == sizes[-1]


def test_the_cache_stays_below_its_limit_and_drops_the_oldest_first(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("GYMREEL_CACHE_GB", "0.0003")
    for age, (name, steps) in enumerate([("small", 50), ("large", 2000), ("newest", 2000)]):
        open_dataset(r.write_aloha(tmp_path / name / "0.hdf5", r.numbers(steps), r.numbers(steps, seed=1)))
        os.utime(stores.cached_indexes()[0].folder, (age, age))
    assert [os.path.split(index.recording)[1] for index in stores.cached_indexes()] == ["newest"]
    r.write_aloha(tmp_path / "damaged/0.hdf5", r.numbers(2000), r.numbers(2000, seed=1))
    (tmp_path / "damaged/1.hdf5").write_bytes(b"no HDF5")
    with pytest.raises(DatasetError, match=r"1\.hdf5"):
        open_dataset(tmp_path / "damaged")
    assert cache_bytes(cache) < 300_000


def test_tracks_take_paths_lists_and_numpys_types(tmp_path):
    (tmp_path / "f").write_bytes((values := np.arange(24, dtype=np.uint16).reshape(2, 3, 4, 1)).tobytes())
    track = RawTrack(tmp_path / "f", [3, np.int64(4), 1], [[0, 24], [24, 24]], dtype=np.uint16)
    np.testing.assert_array_equal(track.read(np.array([1]))[0], values[1], strict=True)
    assert track.read([0], [6, 8.0])[0].shape == (6, 8, 1)
    (tmp_path / "7.png").write_bytes(r.png(r.numbered_frames(1, 7)[0]))
    assert r.number_in(ImageFiles.numbered(tmp_path / "%d.png", np.array([7])).read([0])[0]) == 7
    with pytest.raises(ValueError, match="a pattern such as"):
        ImageFiles.numbered(tmp_path / "{}.png", [7])


def test_arguments_of_another_type_give_what_was_meant_or_an_error(tmp_path):
    ds = open_dataset(built("aloha-raw", tmp_path))
    assert next(ObservationStream([(ds[0], 0)], "top", np.array([8, 16])))["top"].shape == (8, 16, 3)
    frame = first_frame(ds)
    assert side_by_side({"a": frame, "b": frame}, np.float32(10)).shape[0] == 10
    for name, call in [
        ("images", lambda: side_by_side(frame)),
        ("height", lambda: side_by_side([frame], True)),
        ("image_size", lambda: ds.transitions(image_size="64x64")),
        ("image_size", lambda: ds.transitions(image_size={64, 48})),
        ("next_observation", lambda: ds.transitions(next_observation="false")),
        ("seed", lambda: ds.transitions(seed=0.5)),
    ]:
        with pytest.raises(ConfigError, match=name):
            call()
