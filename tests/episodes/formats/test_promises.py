"""What docs/formats.md and docs/recordings.md say, where no other test holds it."""

import json
import os

import h5py
import numpy as np
import pytest

from gymreel import DatasetError, open_dataset
from gymreel.episodes.statistics import column_statistics
from helpers import many_episodes as many
from helpers import recordings as r
from helpers.every_format import BUILDERS


@pytest.mark.parametrize("name", ["agilex-gzip", "robomimic", "zarr-zip", "lerobot-v3", "rlds", "minari"])
def test_a_dataset_keeps_no_file_open(tmp_path, name):
    process = pytest.importorskip("psutil").Process()
    BUILDERS[name](tmp_path)
    ds = open_dataset(tmp_path)
    assert [episode.frames(ds.cameras[0])[0].ndim for episode in ds] == [3] * 3
    assert [file.path for file in process.open_files() if file.path.startswith(str(tmp_path) + os.sep)] == []


@pytest.mark.parametrize(("values", "is_lazy"), [(4096, False), (4097, True)])
def test_the_limit_of_a_sensor(tmp_path, values, is_lazy):
    ds = open_dataset(r.write_aloha(tmp_path / "0.h5", r.numbers(2), extra={"obs/x": r.numbers(2, values)}))
    assert (ds.arrays == ["x"], "x" in ds[0].observations) == (is_lazy, not is_lazy)


def test_the_limits_of_metadata(tmp_path):
    extra = {"a": np.ones(128), "b": np.ones(129), "c": "x" * 16_000, "d": "x" * 16_001}
    ds = open_dataset(r.write_hdf5(tmp_path / "0.h5", {"action": r.numbers(2), **extra}))
    assert (set(ds[0].metadata), len(ds.notes)) == ({"a", "c"}, 2)


@pytest.mark.parametrize(("beside", "cameras", "arrays"), [({}, ["eye"], []), ({"top": 3}, ["top"], ["eye"])])
def test_a_gray_picture_is_a_camera_unless_a_colour_one_is_beside_it(tmp_path, beside, cameras, arrays):
    columns = {"action": r.numbers(3), "obs/eye": np.zeros((3, 70, 70), np.uint8)}
    ds = open_dataset(r.write_hdf5(tmp_path / "0.h5", columns | {k: r.numbered_frames(n) for k, n in beside.items()}))
    assert (ds.cameras, ds.arrays) == (cameras, arrays)


def test_a_rate_is_the_files_then_the_profiles_then_the_clocks_then_the_usual_one(tmp_path):
    path = r.write_aloha(tmp_path / "0.h5", r.numbers(9))
    rates = [open_dataset(path).fps]
    with h5py.File(path, "a") as file:
        file["timestamp"] = np.arange(9) / 30 + np.random.default_rng(0).normal(0, 1e-4, 9)
    rates += [open_dataset(path).fps, open_dataset(path, robot="agilex").fps]
    with h5py.File(path, "a") as file:
        file.attrs["fps"] = 20
    assert [*rates, open_dataset(path, robot="agilex").fps] == [50, 30, 25, 20]


def test_the_simulators_state_is_the_state_only_without_observations(tmp_path):
    demo = {"actions": r.numbers(3), "states": r.numbers(3, 5)}
    bare = open_dataset(many.write_groups(tmp_path / "a.h5", {"data/demo_0": demo}))[0]
    seen = open_dataset(many.write_groups(tmp_path / "b.h5", {"data/demo_0": demo | {"obs/x": r.numbers(3)}}))[0]
    assert (list(bare.observations), list(seen.observations), list(seen.labels)) == (["state"], ["x"], ["states"])


def test_rlds_leaves_out_a_sensor_whose_shape_may_vary(tmp_path):
    values = r.rlds_episode(r.numbers(3), r.numbers(3), r.numbered_frames(3)) | {"observation/x": r.numbers(3, 2)}
    features = r.RLDS_FEATURES | {"observation/x": r.rlds_tensor("float32", -1)}
    ds = open_dataset(r.write_rlds(tmp_path, features, {"train": [[values]]}))
    assert (list(ds[0].observations), ds.notes) == (["state"], ["the column observation/x is left out"])


def test_too_many_episodes_or_folders_are_refused(tmp_path):
    info = r.write_rlds(tmp_path / "a", r.RLDS_FEATURES, {"train": []}) / "dataset_info.json"
    info.write_text(json.dumps({"name": "toy", "splits": [{"name": "train", "shardLengths": ["5000001"]}]}))
    with pytest.raises(DatasetError, match="limit is 5000000"):
        open_dataset(info.parent)
    r.write_aloha(tmp_path.joinpath("b", *"c" * 33, "0.h5"), r.numbers(2))
    with pytest.raises(DatasetError, match="more than 32 deep"):
        open_dataset(tmp_path / "b")


def test_statistics_count_only_finite_values():
    values = np.random.default_rng(0).normal(size=(200_000, 3))
    values[:150_000:2, 0], values[::3, 1], values[:, 2] = np.inf, np.nan, -np.inf
    found = column_statistics(np.array_split(values, 9), len(values))
    for column in range(3):
        own = values[np.isfinite(values[:, column]), column] if column < 2 else np.zeros(1)
        expected = [own.mean(), own.std(), own.min(), own.max(), *np.quantile(own, [0.01, 0.99])]
        np.testing.assert_allclose([each[column] for each in found.values()], expected, atol=1e-12)


def test_loose_parquet_files_open_unless_they_are_strays_or_part_of_a_set(tmp_path):
    sets = pytest.importorskip("helpers.lerobot_sets")
    root = sets.write_v2(tmp_path / "set", sets.episodes_of([3, 4]), as_images=True)
    ds = open_dataset(root / "data")
    assert (ds.format, ds.lengths.tolist(), ds.fps, r.number_in(ds[1].frames("top")[2])) == ("parquet", [3, 4], 30, 5)
    np.testing.assert_array_equal(ds[1].actions, r.numbers(4, seed=1))
    (root / "meta/info.json").unlink()
    with pytest.raises(DatasetError, match="found no recording"):
        open_dataset(root)
    r.write_aloha(root / "data/0.h5", r.numbers(2))
    assert open_dataset(root / "data").format == "aloha"
