import numpy as np
import pytest

from gymreel import open_dataset
from gymreel.episodes import export_minari
from gymreel.wrappers import RecordEpisodes
from helpers.recordings import numbered_frames, numbers, write_aloha
from helpers.written_sets import Sampled, play

minari = pytest.importorskip("minari")


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.mark.parametrize("jpeg", [False, True])
def test_depth_is_exact(tmp_path, jpeg):
    depth = np.random.default_rng(0).integers(0, 65535, (6, 80, 96), np.uint16)
    extra = {"observations/images_depth/top": depth}
    write_aloha(tmp_path / "source/episode_0.hdf5", numbers(6), cameras={"top": numbered_frames(6)}, extra=extra)
    (name,) = (source := open_dataset(tmp_path / "source")).depth_cameras
    back = open_dataset(export_minari(source, "depth-v0", jpeg=jpeg))
    np.testing.assert_array_equal(minari.load_dataset("depth-v0")[0].observations[name], depth[..., None], strict=True)
    np.testing.assert_array_equal(back[0].frames(name)[4], depth[4, ..., None], strict=True)


def test_episode_metadata_carries_over(tmp_path):
    env = RecordEpisodes(Sampled(), tmp_path / "source")
    env.reset(seed=3)
    env.episode_metadata.update(id="mine", scene={"cubes": [1, 2]}, note=None)
    env.step(env.action_space.sample())
    source = open_dataset(play(env, 2).folder)
    back = open_dataset(export_minari(source, "facts-v0"))
    assert [episode.metadata for episode in back] == [episode.metadata for episode in source]
    found = minari.load_dataset("facts-v0").storage.get_episode_metadata(range(3))
    assert [bool(facts["success"]) for facts in found] == [False, False, True]
