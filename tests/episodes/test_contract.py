"""What holds for every format."""

import pickle
import random
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import gymreel
from helpers.every_format import BUILDERS, LENGTHS
from helpers.recordings import SIZE, is_red, number_in


@pytest.fixture(scope="module", params=BUILDERS)
def built(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("recording")
    return root, BUILDERS[request.param](root), request.param


def files_in(root):
    return {path: path.read_bytes() for path in sorted(root.rglob("*")) if path.is_file()}


def test_numbers_and_frames_come_back_in_natural_order(built):
    root, expected, name = built
    before = files_in(root)
    for _ in ("scanned", "from the index"):
        ds = gymreel.open_dataset(root, robot="raw")
        assert ds.format == name.split("-")[0]
        assert [len(episode) for episode in ds] == list(LENGTHS)
        for episode, (actions, first) in zip(ds, expected, strict=True):
            np.testing.assert_array_equal(episode.actions, actions)
            assert all(len(values) == len(episode) for values in episode.observations.values())
            frames = list(episode.frames(ds.cameras[0]))
            assert [number_in(frame) for frame in frames] == list(range(first, first + len(episode)))
            assert all(frame.shape == (*SIZE, 3) and frame.dtype == np.uint8 and is_red(frame) for frame in frames)
    assert files_in(root) == before


def test_frames_are_right_in_any_order_and_at_any_size(built):
    root, expected, _ = built
    ds = gymreel.open_dataset(root)
    frames, first = ds[-1].frames(ds.cameras[0], size=(20, 40)), expected[-1].first_frame
    for step in random.Random(0).choices(range(-len(frames), len(frames)), k=30):
        assert frames[step].shape == (20, 40, 3)
        assert number_in(frames[step]) == first + step % len(frames)
    assert [number_in(frame) for frame in frames[9:2:-3]] == [first + 9, first + 6, first + 3]
    with pytest.raises(IndexError):
        frames[len(frames)]


def test_an_episode_is_frozen_and_frames_are_the_callers(built):
    ds = gymreel.open_dataset(built[0])
    episode = ds[0]
    with pytest.raises(AttributeError):
        episode.id = "other"
    with pytest.raises(ValueError, match="read-only"):
        episode.actions[0] = 0
    episode.frames(ds.cameras[0])[0][:] = 0
    assert is_red(episode.frames(ds.cameras[0])[0])


def test_red_and_blue_can_be_swapped_either_way(built):
    frames = [
        ds[0].frames(ds.cameras[0])[0] for ds in (gymreel.open_dataset(built[0], swap_red_blue=s) for s in (0, 1))
    ]
    np.testing.assert_array_equal(frames[0], frames[1][..., ::-1])
    assert is_red(frames[0]) != is_red(frames[1])


def test_it_pickles_and_outlives_its_cache(built, tmp_path, monkeypatch):
    root, expected, _ = built
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    ds = pickle.loads(pickle.dumps(gymreel.open_dataset(root, robot="raw")))
    shutil.rmtree(tmp_path / "cache")
    np.testing.assert_array_equal(ds[1].actions, expected[1].actions)
    assert number_in(pickle.loads(pickle.dumps(ds[1])).frames(ds.cameras[0])[0]) == expected[1].first_frame


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric|different from the unwrapped)")
@pytest.mark.parametrize("env_id", ["gymreel/Replay-v0", "gymreel/BimanualReplay-v0"])
def test_it_replays(built, env_id, monkeypatch):
    if "Bimanual" in env_id:  # sends even these tiny frames to the decoding threads
        monkeypatch.setattr("gymreel.episodes.decoding.stream.TINY_FRAME_BYTES", 0)
    root, expected, _ = built
    env = gymnasium.make(env_id, dataset=root, shuffle=False)
    camera, label = env.unwrapped.cameras[0], "recorded_tokens" if "Bimanual" in env_id else "recorded_action"
    for episode, (_, first) in zip(env.unwrapped.dataset, expected, strict=True):
        observation, info = env.reset()
        seen, ends = [number_in(observation[camera])], []
        for _ in range(len(episode)):
            observation, reward, terminated, truncated, info = env.step(info[label])
            assert observation in env.observation_space
            assert reward == ("Bimanual" in env_id)
            seen.append(number_in(observation[camera]))
            ends.append(terminated + truncated)
        assert ends == [0] * (len(episode) - 1) + [1]
        last = len(episode) - 1 + episode.has_final_observation
        assert seen == [first + min(step, last) for step in range(len(episode) + 1)]
    check_env(env.unwrapped)


def test_strays_are_passed_over(built, tmp_path):
    root = shutil.copytree(built[0], tmp_path / "copy")
    for path in files_in(root):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        (path.parent / ".DS_Store").write_bytes(b"\0")
    (root / "notes.txt").write_text("recorded on Tuesday")
    assert gymreel.open_dataset(root).lengths.tolist() == list(LENGTHS)


def test_a_git_lfs_pointer_is_called_that(built, tmp_path):
    root = shutil.copytree(built[0], tmp_path / "copy")
    largest = max(files_in(root), key=lambda path: path.stat().st_size)
    largest.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    with pytest.raises(gymreel.DatasetError, match=rf"{largest.name}.*git lfs pull"):
        gymreel.open_dataset(root)


def test_cut_and_corrupt_files_give_the_right_data_or_a_dataset_error(built, tmp_path):
    source, expected, name = built
    chance, refused = random.Random(name), 0
    for trial in range(30):
        root = shutil.copytree(source, tmp_path / str(trial))
        path, content = chance.choice(list(files_in(root).items()))
        place, is_cut = chance.randrange(len(content)), trial % 2
        path.write_bytes(content[:place] + (b"" if is_cut else chance.randbytes(4) + content[place + 4 :]))
        try:
            ds = gymreel.open_dataset(root, robot="raw")
            shown = [[number_in(frame) for camera in ds.cameras for frame in episode.frames(camera)] for episode in ds]
        except gymreel.DatasetError:
            refused += 1
            continue
        assert ds.lengths.tolist() == list(LENGTHS), path
        if is_cut or path.suffix.startswith(".tfrecord"):  # elsewhere no checksum shows a changed value
            for episode, frames, (actions, first) in zip(ds, shown, expected, strict=True):
                np.testing.assert_array_equal(episode.actions, actions)
                assert frames == list(range(first, first + len(episode)))
    assert refused >= 8
