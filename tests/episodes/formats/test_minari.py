import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from gymreel import ConfigError, DatasetError, open_dataset
from gymreel.episodes import export_minari
from gymreel.episodes.export import minari as minari_export
from helpers.every_format import BUILDERS, write_minari
from helpers.recordings import numbered_frames, numbers, write_agilex

minari = pytest.importorskip("minari")


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def test_discrete_actions_replay(tmp_path):
    states, actions = numbers(4, 4), np.array([1, 0, 1])
    write_minari(tmp_path / "cart-v0", spaces.Box(-1, 1, (4,)), spaces.Discrete(5), [(states, actions, 3)])
    env = gymnasium.make("gymreel/Replay-v0", dataset=tmp_path / "cart-v0")
    assert env.action_space == spaces.Discrete(5)
    assert env.reset()[1]["recorded_action"] == 1
    steps = [env.step(1) for _ in range(3)]
    assert [step[1:4] for step in steps] == [(1, False, False), (0, False, False), (1, True, False)]
    np.testing.assert_array_equal(steps[-1][0]["state"], states[-1])
    env.reset()
    with pytest.raises(ValueError, match="not in Discrete"):
        env.step(5)


def test_nested_spaces_text_and_gray_images(tmp_path):
    gray = spaces.Box(0, 255, (32, 32), np.uint8)
    space = spaces.Dict(eye=gray, hand=spaces.Tuple([spaces.Discrete(9), spaces.Discrete(2)]), mission=spaces.Text(9))
    observations = {"eye": np.full((3, 32, 32), 80, np.uint8), "hand": ([4, 5, 6], [0, 1, 0]), "mission": ["go"] * 3}
    write_minari(
        tmp_path / "a-v0", space, spaces.MultiDiscrete([3, 4]), [(observations, np.array([[2, 3], [0, 1]]), 2)]
    )
    env = gymnasium.make("gymreel/Replay-v0", dataset=tmp_path / "a-v0")
    observation, info = env.reset()
    assert observation in env.observation_space
    assert (observation["eye"].shape, observation["hand.0"], info["instruction"]) == ((32, 32), 4, "go")
    assert env.action_space == spaces.MultiDiscrete([3, 4])


@pytest.mark.parametrize("stored", [[False, False, False, True], [False, False, True]])
def test_a_label_is_the_info_that_its_step_returned(tmp_path, stored):
    joints = spaces.Box(-1, 1, (14,))
    write_minari(tmp_path / "a-v0", joints, joints, [(numbers(4), numbers(3), 3)], {"success": np.array(stored)})
    (episode,) = open_dataset(tmp_path / "a-v0")
    assert (episode.labels["success"].tolist(), episode.metadata["success"]) == ([False, False, True], True)


def test_keys_keep_their_names_and_one_float_lies_in_its_space(tmp_path):
    hand, values = spaces.Dict(left_index_tip=spaces.Box(-1, 1, (2,))), {"left_index_tip": numbers(3, 2)}
    write_minari(tmp_path / "a-v0", hand, spaces.Box(-1, 1, ()), [(values, numbers(2, 1)[:, 0], 2)])
    ds = open_dataset(tmp_path / "a-v0")
    assert list(ds[0].observations) == ["left_index_tip"]
    assert ds.transitions()[0].action in ds.action_space


def test_too_few_observations_are_reported_by_episode(tmp_path):
    joints = spaces.Box(-1, 1, (14,))
    write_minari(tmp_path / "a-v0", joints, joints, [(numbers(6), numbers(5), 5), (numbers(5), numbers(5), 5)])
    with pytest.raises(DatasetError, match="episode 1: state has 5 rows, but 5 actions need 6"):
        open_dataset(tmp_path / "a-v0")


def test_the_env_that_a_file_names_is_never_made(tmp_path):
    joints = spaces.Box(-1, 1, (14,))
    file = write_minari(tmp_path / "a-v0", joints, joints, [(numbers(2), numbers(1), 1)]) / "data/metadata.json"
    metadata = json.loads(file.read_text()) | {"env_spec": gymnasium.spec("CartPole-v1").to_json()}
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(DatasetError, match="'action_space' is missing"):
        open_dataset(tmp_path / "a-v0")


@pytest.mark.parametrize("name", ["agilex", "carla", "lerobot-v3", "rlds", "robotwin", "minari"])
def test_an_export_is_lossless_in_minari_and_back_here(tmp_path, monkeypatch, name):
    monkeypatch.setattr(minari_export, "_BYTES_AT_ONCE", 20_000)  # several pieces an episode
    BUILDERS[name](tmp_path / "source")
    source = open_dataset(tmp_path / "source")
    back, camera = open_dataset(export_minari(source, "lab/copy-v0")), source.cameras[0]
    loaded = minari.load_dataset("lab/copy-v0")
    assert loaded.total_steps == len(source.transitions())
    assert (back.action_names, back.fps) == (source.action_names, source.fps)
    for original, theirs, ours in zip(source, loaded, back, strict=True):
        steps = len(original) - (not original.has_final_observation and not original.terminated)
        np.testing.assert_array_equal(theirs.actions, original.actions[:steps])
        np.testing.assert_array_equal(theirs.observations[camera][: len(original)], list(original.frames(camera)))
        assert (theirs.terminations | theirs.truncations).tolist() == [False] * (steps - 1) + [True]
        assert (ours.instruction, set(ours.labels)) == (original.instruction, set(original.labels))
        assert ours.terminated == original.terminated
    for ours, original in zip(back.transitions(), source.transitions(), strict=True):
        np.testing.assert_equal(ours, original)


def test_an_export_never_replaces_and_leaves_no_half(tmp_path, minari_root):
    path = write_agilex(tmp_path / "set/0.tfrecord", numbers(3), cameras={"top": numbered_frames(3)})
    ds = open_dataset(path.parent)
    export_minari(ds, "copy-v0", jpeg=True)
    with pytest.raises(FileExistsError):
        export_minari(ds, "copy-v0")
    with pytest.raises(ConfigError, match="name-v0"):
        export_minari(ds, "../copy")
    with pytest.raises(ConfigError, match="inside the recording"):
        export_minari(ds, "copy-v0", root=path.parent)
    path.unlink()
    with pytest.raises(DatasetError):
        export_minari(ds, "copy-v1", jpeg=True)
    assert [folder.name for folder in minari_root.iterdir()] == ["copy-v0"]
