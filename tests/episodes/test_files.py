"""The file interface, and that nothing else opens a recording."""

import ast
import random
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import gymreel
from gymreel.episodes import files
from helpers.every_format import BUILDERS
from helpers.recordings import number_in


class Bucket(files.ObjectStorage):
    """Holds a folder's files in memory, and logs each request."""

    def __init__(self, root):
        super().__init__()
        self.objects = {path.as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}
        self.listings, self.reads = [], []

    def list_objects(self, path):
        self.listings.append(path)
        below = {key: data for key, data in self.objects.items() if f"{key}/".startswith(f"{path}/")}
        return {key: files.make_fingerprint(len(data), zlib.crc32(data)) for key, data in below.items()}

    def fetch(self, file, ranges):
        self.reads += [(file.path, *each) for each in ranges]
        return [self.objects[file.path][offset : offset + size] for offset, size in ranges]


@pytest.mark.parametrize("name", BUILDERS)
def test_every_format_opens_with_no_file_on_disk_and_one_listing(name, tmp_path, monkeypatch):
    root = tmp_path / "set"
    root.mkdir()
    expected = BUILDERS[name](root)
    monkeypatch.setattr(files, "LOCAL", bucket := Bucket(root))
    shutil.rmtree(root)
    root.mkdir()
    for _ in ("scanned", "from the index"):
        ds = gymreel.open_dataset(root, robot="raw")
        for episode, (actions, first) in zip(ds, expected, strict=True):
            np.testing.assert_array_equal(episode.actions, actions)
            frames = episode.frames(ds.cameras[0])
            assert [number_in(frame) for frame in frames] == list(range(first, first + len(episode)))
    assert bucket.listings == [root.as_posix()]


def test_only_the_file_interface_touches_the_disk():
    episodes = Path(files.__file__).parent
    openers = {"open", "FileIO", "read_bytes", "read_text", "stat", "exists", "is_file", "is_dir", "isdir", "isfile"}
    openers |= {"scandir", "listdir", "iterdir", "glob", "rglob", "memmap", "fromfile", "loadtxt", "Path"}
    handles = {
        "file.open",
        "self.file.open",
        "source.open",
        "archive.open",
        "self._archive.open",
        "h5py.h5o.open",
        "group.id.links.exists",
    }
    found = [
        f"{path.name}: {called}"
        for folder in ("containers", "formats", "schema", "decoding")
        for path in (episodes / folder).rglob("*.py")
        if path.name != "disk_cache.py"  # its files are the user's frame cache
        if path.name != "disk_cache.py"  # it opens only the frame cache
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and (called := ast.unparse(node.func)) not in handles
        if called.rpartition(".")[2] in openers
    ]
    in_the_cache_folder = ["bags.py: draft.open", "gzip_streams.py: self._cached.open", "mp4.py: cached.open"]
    assert sorted(found) == in_the_cache_folder


@pytest.mark.parametrize("is_local", [True, False])
def test_any_ranges_give_their_bytes(tmp_path, is_local):
    chance = random.Random(0)
    (tmp_path / "f").write_bytes(content := chance.randbytes(3_000_000))
    file = (files.LOCAL if is_local else Bucket(tmp_path)).file(f"{tmp_path.as_posix()}/f")
    for _ in range(50):
        sizes = [chance.choice([0, 10, 5000, 2_000_000]) for _ in range(chance.randrange(8))]
        ranges = [(chance.randrange(chance.choice([100, 3_000_100])), size) for size in sizes]
        wanted = [content[offset : offset + size] for offset, size in ranges]
        assert file.read_ranges(ranges) == wanted
        with file.open(ranges[::2]) as stream:
            assert [stream.seek(offset) * b"" + stream.read(size) for offset, size in ranges] == wanted


def test_ranges_that_lie_close_take_one_request(tmp_path):
    (tmp_path / "f").write_bytes(bytes(3_000_000))
    file = (bucket := Bucket(tmp_path)).file(f"{tmp_path.as_posix()}/f")
    file.read_ranges([(2_900_000, 10), (5000, 100), (0, 10)])
    assert bucket.reads == [(file.path, 0, 5100), (file.path, 2_900_000, 10)]
