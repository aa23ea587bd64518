import gzip
import shutil
import zlib

import indexed_gzip
import numpy as np
import pytest

from gymreel.episodes.containers import memory
from gymreel.episodes.containers.gzip_streams import open_bytes, seek_points_folder
from gymreel.episodes.files import local_file

RANDOM = np.random.default_rng(0)
# Text-like bytes, whose blocks end at any bit, and noise, which is stored in whole bytes.
CONTENT = b"".join(RANDOM.integers(0, values, 40_000, np.uint8).tobytes() for values in (4, 9, 256, 30) * 12)


@pytest.fixture(autouse=True)
def close_points(monkeypatch):
    monkeypatch.setattr("gymreel.episodes.containers.gzip_streams._SPACING", 33_000)


def assert_reads_anywhere(path):
    with open_bytes(local_file(path), compressed=True) as read:
        for offset in RANDOM.integers(len(CONTENT), size=30).tolist():
            assert read(offset, 70_000) == CONTENT[offset : offset + 70_000]
        assert read(0, 2 * len(CONTENT)) == CONTENT
        assert read(len(CONTENT), 1) == b""


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        zlib.compress,
        lambda data: gzip.compress(data, 0),
        lambda data: b"".join(gzip.compress(data[start : start + 99_999]) for start in range(0, len(data), 99_999)),
    ],
    ids=["gzip", "zlib", "stored", "joined"],
)
def test_any_range_of_a_compressed_file(tmp_path, compress):
    (tmp_path / "f").write_bytes(compress(CONTENT))
    assert_reads_anywhere(tmp_path / "f")


def test_each_of_many_files_is_searched_once_even_across_processes(tmp_path, monkeypatch):
    files = [tmp_path / f"{number}.gz" for number in range(6)]
    for file in files:
        file.write_bytes(gzip.compress(CONTENT, 1))
        with open_bytes(local_file(file), compressed=True):
            pass
    memory.tables.clear()  # as in a new process
    monkeypatch.setattr(indexed_gzip, "IndexedGzipFile", None)
    for file in files:
        assert_reads_anywhere(file)


def test_the_cache_may_be_cleared_or_unwritable(tmp_path, monkeypatch):
    (tmp_path / "f").write_bytes(gzip.compress(CONTENT, 1))
    with open_bytes(local_file(tmp_path / "f"), compressed=True) as read:
        shutil.rmtree(seek_points_folder())
        assert read(1_000_000, 10) == CONTENT[1_000_000:][:10]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "f"))
    assert_reads_anywhere(tmp_path / "f")


def test_what_precedes_a_cut_is_read_and_the_cut_is_named(tmp_path):
    (tmp_path / "f").write_bytes(gzip.compress(CONTENT, 1)[:-200_000])
    with open_bytes(local_file(tmp_path / "f"), compressed=True) as read:
        assert read(500_000, 10) == CONTENT[500_000:][:10]
        with pytest.raises(ValueError, match="cut off"):
            read(0, len(CONTENT))
