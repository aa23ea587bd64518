"""What containers keep between reads."""

import os

import numpy as np
import pytest

import gymreel
from gymreel.episodes.containers import memory
from helpers import many_episodes as many
from helpers import recordings as r

FRAMES = np.random.default_rng(0).integers(0, 256, (40, 128, 128, 3), np.uint8)


def write_hdf5(path, frames=FRAMES):
    return r.write_aloha(path, r.numbers(40), r.numbers(40), {"top": frames}, chunks=(4, 32, 32, 1))


def read_all(ds):
    return np.array(list(ds[0].frames(ds.cameras[0])))


def test_all_containers_share_one_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "BUDGET_BYTES", 12 << 20)
    many.write_zarr(tmp_path / "a.zarr", [{"action": r.numbers(40), "img": FRAMES}])
    for path in (tmp_path / "a.zarr", *(write_hdf5(tmp_path / f"{number}.hdf5") for number in range(3))):
        np.testing.assert_array_equal(read_all(gymreel.open_dataset(path)), FRAMES)
        assert 0 < memory.chunks.nbytes <= 0.8 * memory.BUDGET_BYTES


def test_a_loader_sets_the_budget_by_its_memory_and_frees_it(tmp_path):
    ds = gymreel.open_dataset(write_hdf5(tmp_path / "0.hdf5"))
    loader = gymreel.batches(ds, gymreel.fit_io(ds), batch_size=4, memory_mb=50)
    assert len(list(loader)) == 10
    assert memory.chunks.nbytes and memory.budget() < memory.BUDGET_BYTES / 2
    loader.close()
    assert (memory.chunks.nbytes, memory.budget()) == (0, memory.BUDGET_BYTES)


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no time of the last change")
def test_a_file_rewritten_with_its_size_and_time_gives_no_old_frame(tmp_path):
    before = write_hdf5(path := tmp_path / "0.hdf5").stat()
    np.testing.assert_array_equal(read_all(gymreel.open_dataset(path)), FRAMES)
    os.utime(write_hdf5(path, FRAMES[::-1]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    np.testing.assert_array_equal(read_all(gymreel.open_dataset(path)), FRAMES[::-1])
