import os
import subprocess
import sys

import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, DatasetError, open_dataset
from gymreel.episodes import FilePerEpisode, Scan, VideoTrack, formats, register_format
from helpers.recordings import number_in, numbered_frames, numbers, write_agilex, write_aloha, write_video


@pytest.fixture
def folder(tmp_path):
    for number, length in enumerate((1, 5, 9)):
        write_aloha(tmp_path / f"set/episode_{number}.hdf5", numbers(length, seed=number))
    return tmp_path / "set"


def test_episodes_are_chosen_by_id_or_position_in_the_order_given(folder):
    ds = open_dataset(folder, episodes=[2, "episode_0.hdf5"])
    assert ds.ids == ["episode_2.hdf5", "episode_0.hdf5"]
    assert ds.whole.lengths.tolist() == [1, 5, 9]
    with pytest.raises(DatasetError, match=r"no episode 3.*episode_0\.hdf5.*0 to 2"):
        open_dataset(folder, episodes=[3])


def test_one_file_opens_alone(folder):
    assert open_dataset(folder / "episode_1.hdf5").lengths.tolist() == [5]


def test_letter_case_of_a_file_does_not_matter(folder):
    write_aloha(folder / "EPISODE_3.H5", numbers(2))
    assert open_dataset(folder).ids[-1] == "EPISODE_3.H5"


def test_linked_folders_are_followed_but_not_in_circles(folder, tmp_path):
    write_aloha(tmp_path / "elsewhere/episode_0.hdf5", numbers(2))
    (folder / "more").symlink_to(tmp_path / "elsewhere")
    (folder / "again").symlink_to(folder)
    assert open_dataset(folder).lengths.tolist() == [1, 5, 9, 2]


def test_damage_raises_or_is_listed(folder):
    damaged = folder / "episode_1.hdf5"
    damaged.write_bytes(damaged.read_bytes()[:-8])
    with pytest.raises(DatasetError, match=r"episode_1\.hdf5: cut off"):
        open_dataset(folder)
    ds = open_dataset(folder, on_error="skip")
    assert ds.ids == ["episode_0.hdf5", "episode_2.hdf5"]
    assert [(damage.id, "cut off" in damage.reason) for damage in ds.skipped] == [("episode_1.hdf5", True)]
    assert open_dataset(folder, episodes=[2]).whole.lengths.tolist() == [1, 9]


def test_skipping_everything_is_an_error(tmp_path):
    (tmp_path / "episode_0.hdf5").touch()
    with pytest.raises(DatasetError, match=r"none of the 1 episodes.*empty"):
        open_dataset(tmp_path, on_error="skip")


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinite")])
def test_a_number_that_is_none_is_named(folder, value, word):
    state = numbers(4)
    state[2, 6] = value
    write_aloha(folder / "episode_3.hdf5", numbers(4), state)
    with pytest.raises(DatasetError, match=rf"episode_3\.hdf5: state is {word} at record \(step\) 2, column 6"):
        open_dataset(folder)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"actions": numbers(3, 7), "state": numbers(3)}, r"action has shape \(7,\)"),
        ({"actions": numbers(3), "cameras": {"top": numbered_frames(3)}}, "has camera top"),
        ({"actions": numbers(3), "state": numbers(2)}, "state has 2 rows, but 3 actions"),
    ],
)
def test_the_odd_episode_out_is_the_one_named_even_if_it_is_first(folder, odd, cause):
    write_aloha(folder / "episode_0.hdf5", **odd)
    with pytest.raises(DatasetError, match=rf"episode_0\.hdf5: .*{cause}"):
        open_dataset(folder)
    assert open_dataset(folder, on_error="skip").lengths.tolist() == [5, 9]


def test_episodes_of_two_precisions_share_the_wider(folder):
    write_aloha(folder / "episode_3.hdf5", numbers(3).astype(">f8"))
    assert {episode.actions.dtype for episode in open_dataset(folder)} == {np.dtype(float)}


def test_a_changed_file_is_scanned_again_even_with_its_old_time(folder):
    path = folder / "episode_1.hdf5"
    open_dataset(folder)
    before = path.stat()
    write_aloha(path, numbers(5, seed=77))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(open_dataset(folder)[1].actions, numbers(5, seed=77))


def test_a_file_that_changes_while_open_is_not_read_at_its_old_places(tmp_path):
    path = write_agilex(tmp_path / "0.tfrecord", numbers(3), cameras={"top": numbered_frames(3)})
    frames = open_dataset(path)[0].frames("top")
    write_agilex(path, numbers(4), cameras={"top": numbered_frames(4, 9)})
    with pytest.raises(DatasetError, match="changed"):
        frames[0]


@pytest.mark.parametrize("trouble", ["corrupt", "unwritable"])
def test_a_broken_cache_only_costs_time(folder, tmp_path, monkeypatch, trouble):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if trouble == "unwritable":
        (tmp_path / "cache").write_text("a file where the folder should be")
    open_dataset(folder)
    for path in tmp_path.glob("cache/*/*/*/*"):
        path.write_bytes(b"\1" * path.stat().st_size if path.suffix == ".bin" else path.read_bytes())
    np.testing.assert_array_equal(open_dataset(folder)[2].actions, numbers(9, seed=2))


def test_two_formats_in_a_folder_need_a_choice(folder):
    write_agilex(folder / "converted/0.tfrecord", numbers(2))
    with pytest.raises(DatasetError, match="several recordings"):
        open_dataset(folder)
    assert len(open_dataset(folder, format="agilex")) == 1


def test_wrong_arguments_are_named(folder, tmp_path):
    with pytest.raises(DatasetError, match="no such file or folder"):
        open_dataset(tmp_path / "nowhere")
    (tmp_path / "empty").mkdir()
    with pytest.raises(DatasetError, match="found no recording"):
        open_dataset(tmp_path / "empty")
    with pytest.raises(ConfigError, match="did you mean 'skip'"):
        open_dataset(folder, on_error="skipp")
    with pytest.raises(DatasetError, match="unknown split 'val'"):
        open_dataset(folder, split="val")
    with pytest.raises(DatasetError, match="unknown camera 'top'"):
        open_dataset(folder)[0].frames("top")


def test_a_format_of_ones_own_is_scanned_once(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "READERS", list(formats.READERS))
    scanned = []

    @register_format
    class Csv(FilePerEpisode):
        name, suffixes = "csv", (".csv",)

        def scan_file(self, name, path):
            scanned.append(name)
            return Scan(name, np.loadtxt(path, delimiter=","), cameras={"top": VideoTrack.whole(f"{path}.mp4")})

    (tmp_path / "a.csv").write_text("1,2\n3,4\n")
    write_video(tmp_path / "a.csv.mp4", numbered_frames(2, first=7))
    assert number_in(open_dataset(tmp_path)[0].frames("top")[1]) == 8
    assert [open_dataset(tmp_path)[0].actions.tolist() for _ in range(2)] == [[[1, 2], [3, 4]]] * 2
    assert scanned == ["a.csv"]


def test_only_the_first_scan_shows_a_progress_bar_on_a_terminal(folder):
    def shown():
        ours, theirs = os.openpty()
        code = f"import gymreel; gymreel.open_dataset({str(folder)!r}); print('open')"
        subprocess.run([sys.executable, "-c", code], stdout=theirs, stderr=theirs, cwd=folder, check=True)
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal:
            return terminal.read(4096)

    assert [b"Indexing set" in shown() for _ in range(2)] == [True, False]


def test_importing_loads_nothing_heavy():
    heavy = {"cv2", "av", "h5py", "pyarrow", "numba", "scipy", "torch", "google.protobuf"}
    code = f"import sys, {gymreel.__name__} as g; g.open_dataset; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd="/").strip() == "[]"
