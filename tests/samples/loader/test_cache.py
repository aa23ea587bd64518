import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from gymreel import ConfigError, DatasetError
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
