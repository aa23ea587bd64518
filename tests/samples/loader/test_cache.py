import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from gymreel import ConfigError, DatasetError, open_dataset
from gymreel.episodes import Track
from gymreel.samples import batches, fit_io
from helpers.training_sets import assert_same, hdf5_set, video_set


@pytest.fixture
def dataset(tmp_path):
    return video_set(tmp_path / "set")


def stored(folder):
    return [file for file in folder.rglob("*") if file.is_file()]


def test_ranks_fill_it_together_and_later_runs_decode_nothing(dataset, tmp_path, monkeypatch):
    io, cache = fit_io(dataset, image_size=(15, 21), resize="pad", history=2), tmp_path / "cache"
    with ThreadPoolExecutor(3) as ranks:
        list(ranks.map(list, [batches(dataset, io, 8, rank=rank, world_size=3, cache=cache) for rank in range(3)]))
    expected = [list(batches(data, io, 8, seed=5)) for data in (dataset, dataset[2:])]
    monkeypatch.setattr(Track, "read", lambda *_: pytest.fail("a frame was decoded"))
    assert_same(expected[0], batches(dataset, io, 8, seed=5, cache=cache))
    assert_same(expected[1], batches(dataset[2:], io, 8, seed=5, cache=cache))


def test_other_sizes_and_trims_do_not_get_each_others_frames(dataset, tmp_path):
    for data in (dataset, dataset.trim({"0": (5, None)})):
        for options in ({}, {"image_size": 16}, {"image_size": 16, "resize": "crop"}):
            io = fit_io(data, **options)
            assert_same(batches(data, io, 8), batches(data, io, 8, cache=tmp_path / "cache"))


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-9] + b"\x07" + data[-8:]],
    ids=["cut", "empty", "changed"],
)
def test_what_a_kill_or_a_bad_disk_left_is_decoded_again(dataset, tmp_path, damage):
    io, cache = fit_io(dataset), tmp_path / "cache"
    expected = list(batches(dataset, io, 8, cache=cache))
    sound = {file: file.read_bytes() for file in stored(cache)}
    for file, content in sound.items():
        file.write_bytes(damage(content))
    assert_same(expected, batches(dataset, io, 8, cache=cache))
    assert sound == {file: file.read_bytes() for file in stored(cache)}


def test_a_changed_recording_is_noticed_and_its_old_frames_go(tmp_path):
    cameras, cache = {"top": (8, 16)}, tmp_path / "cache"
    old = hdf5_set(tmp_path / "set", [4, 6], cameras=cameras)
    list(loader := batches(old, io := fit_io(old), cache=cache))
    new = hdf5_set(tmp_path / "set", [5, 6], cameras=cameras)
    with pytest.raises(DatasetError, match="changed"):
        list(loader)
    assert_same(batches(new, io), batches(new, io, cache=cache))
    assert len(stored(cache)) == 2


def test_it_says_what_it_needs_and_refuses_a_disk_that_is_too_small(dataset, tmp_path, capsys, monkeypatch):
    io, cache = fit_io(dataset, image_size=100), tmp_path / "cache"
    loader = batches(dataset, io, cache=cache)
    assert loader.cache_bytes == 109 * 100 * 100 * 3
    assert "needs 3.3 MB" in capsys.readouterr().err
    list(loader)
    assert np.isclose(sum(file.stat().st_size for file in stored(cache)), loader.cache_bytes, rtol=0.01)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    batches(dataset, io, cache=cache)  # it is full already
    with pytest.raises(ConfigError, match=r"needs 3\.3 MB.*room for 1\.0 MB"):
        batches(dataset, io, cache=tmp_path / "other")


def disk_used(cache):
    return sum(file.stat().st_size for file in stored(cache))


def test_it_holds_one_copy_whatever_the_trim_or_the_files_modes(dataset, tmp_path):
    io, cache = fit_io(dataset), tmp_path / "cache"
    list(loader := batches(dataset, io, cache=cache))
    for trim in ({"0": (5, None)}, {"0": (2, 20), "2": (None, 9)}):
        for file in stored(tmp_path / "set"):
            file.chmod(0o644)
        trimmed = open_dataset(dataset.path).trim(trim)
        assert_same(batches(trimmed, io), batches(trimmed, io, cache=cache))
        assert disk_used(cache) < 1.01 * loader.cache_bytes


def test_a_resampled_view_finds_its_frames_in_it(dataset, tmp_path, monkeypatch):
    list(batches(dataset, fit_io(dataset), cache=tmp_path / "cache"))
    slow = dataset.trim({"0": (4, None)}).resample(dataset.fps / 3)
    expected = list(batches(slow, io := fit_io(slow, history=2)))
    monkeypatch.setattr(Track, "read", lambda *_: pytest.fail("a frame was decoded"))
    assert_same(expected, batches(slow, io, cache=tmp_path / "cache"))


def test_a_rewritten_file_with_its_old_size_and_time_gives_its_new_frames(tmp_path):
    dataset, cache = hdf5_set(tmp_path / "set", [6], cameras={"top": (8, 16)}), tmp_path / "cache"
    list(batches(dataset, io := fit_io(dataset), cache=cache))
    before = (path := tmp_path / "set" / "episode_0.hdf5").stat()
    with h5py.File(path, "r+") as file:
        file["observations/images/top"][...] = 7
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    [batch] = batches(path.parent, io, cache=cache)
    assert (batch.observation["top"] == 7).all()


def test_frames_of_another_size_are_no_room(dataset, tmp_path, monkeypatch):
    list(batches(dataset, fit_io(dataset, image_size=100), cache=tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(ConfigError, match=r"room for 0\.0 MB"):
        batches(dataset, fit_io(dataset, image_size=24), cache=tmp_path / "cache")


@pytest.mark.parametrize("operation", ["mkdir", "touch", "open"])
def test_the_folder_may_be_deleted_at_any_moment(dataset, tmp_path, monkeypatch, operation):
    io, cache, original = fit_io(dataset), tmp_path / "cache", getattr(Path, operation)
    loader = batches(dataset, io, cache=cache, epochs=2, threads=0)

    def then_delete(path, *arguments, **options):
        if cache in path.parents and operation == "open":
            shutil.rmtree(cache, ignore_errors=True)
        result = original(path, *arguments, **options)
        if cache in path.parents:
            shutil.rmtree(cache, ignore_errors=True)
        return result

    monkeypatch.setattr(Path, operation, then_delete)
    assert_same(batches(dataset, io, epochs=2), loader)
