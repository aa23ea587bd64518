"""lerobot itself reads what is written: release 0.3 the v2.1 sets, and later ones v3.0."""

from importlib.metadata import version

import numpy as np
import pytest
from gymnasium import spaces

from gymreel import open_dataset
from gymreel.episodes import export_lerobot
from gymreel.wrappers import RecordEpisodes
from helpers.checked_recordings import write_sound
from helpers.lerobot_sets import TOP, episodes_of, write_v2, write_v3
from helpers.recordings import number_in
from helpers.written_sets import ROBOT, Sampled, play

lerobot_dataset = pytest.importorskip("lerobot.datasets.lerobot_dataset")
VERSION = "v2.1" if version("lerobot").startswith("0.3.") else "v3.0"


@pytest.fixture(autouse=True)
def private_datasets_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")


def in_lerobot(folder, **options):
    return lerobot_dataset.LeRobotDataset("local/set", root=folder, **options)


def pixels(tensor):
    return (tensor.numpy().transpose(1, 2, 0) * 255).round().astype(np.uint8)


def assert_rows(loaded, source):
    rows = [(number, episode, step) for number, episode in enumerate(source) for step in range(len(episode))]
    assert len(loaded) == len(rows)
    for index, (number, episode, step) in enumerate(rows):
        item = loaded[index]
        assert (item["index"], item["episode_index"], item["frame_index"]) == (index, number, step)
        assert item["task"] == episode.instruction_at(step)
        np.testing.assert_array_equal(item["action"], episode.actions[step])
        np.testing.assert_array_equal(item["observation.state"], episode.observations["state"][step])
        assert number_in(pixels(item[TOP])) == number_in(episode.frames("top")[step])


SOURCES = {
    "jpeg": lambda root: open_dataset(write_sound(root, steps=9, compress=True, instruction="plie la serviette, 毛巾")),
    "b-frames": lambda root: open_dataset(write_v2(root, episodes_of([14, 1, 5]))),
    "shared video": lambda root: open_dataset(write_v3(root, episodes_of([15, 20, 26]))).select([2, 1]),
    "trimmed": lambda root: open_dataset(write_v2(root, episodes_of([30, 20]))).trim({"0": (13, 27), "1": (0, 6)}),
}


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"fps": 29.97}, {"image_size": (45, 65)}], ids=str)
@pytest.mark.parametrize("name", SOURCES)
def test_each_row_has_its_numbers_task_and_frame(tmp_path, name, options):
    source = SOURCES[name](tmp_path / "source")
    assert_rows(in_lerobot(export_lerobot(source, tmp_path / "out", VERSION, **options)), source)


def test_copied_av1_gives_the_frames_of_the_source(samples, tmp_path):
    folder = samples / ("lerobot-v21" if VERSION == "v2.1" else "lerobot-v30")
    source = open_dataset(folder).select([2, 0])
    loaded, key = in_lerobot(export_lerobot(source, tmp_path / "out", VERSION)), "observation.images.cam_high"
    original = in_lerobot(folder)
    assert loaded.meta.features["action"]["names"] == original.meta.features["action"]["names"]
    for index, true_index in ((0, 117), (53, 170), (54, 0), (113, 59)):
        assert loaded[index][key].equal(original[true_index][key])


def recorded(folder, space):
    env = play(RecordEpisodes(Sampled(space), folder / "recorded", "push"), 3)
    env.close()
    return env.folder if VERSION == "v3.0" else export_lerobot(open_dataset(env.folder), folder / "old", VERSION)


def test_recorded_episodes_have_their_ends_depth_and_arrays(tmp_path):
    kinds = {"depth": spaces.Box(0, 9, (70, 70, 1)), "grid": spaces.Box(0, 9, (2, 3), int), "on": spaces.Discrete(5)}
    folder = recorded(tmp_path, spaces.Dict({**ROBOT, **kinds}))
    loaded, source = in_lerobot(folder), open_dataset(folder)
    assert_rows(loaded, source)
    ends = [(bool(loaded[row]["next.done"]), bool(loaded[row]["next.truncated"])) for row in (2, 3, 7)]
    assert (ends, loaded[3]["next.reward"].item()) == (
        [(False, False), (True, False), (False, True)],
        pytest.approx(3.1),
    )
    for name in kinds:
        np.testing.assert_array_equal(loaded[5][f"observation.{name}"], source[1].observations[name][1])


def test_depth_cameras_are_exact(tmp_path):
    depth = np.random.default_rng(0).integers(0, 30_000, (3, 80, 96), np.uint16)
    extra = {"observations/images_depth/near": depth, "observations/images_depth/far": depth / np.float32(7)}
    source = open_dataset(write_sound(tmp_path / "source", 1, 3, extra=extra))
    item = in_lerobot(export_lerobot(source, tmp_path / "out", VERSION))[2]
    assert len(source.depth_cameras) == 2
    for name in source.depth_cameras:
        np.testing.assert_array_equal(item[f"observation.images.{name}"][0], source[0].frames(name)[2][..., 0])


@pytest.mark.parametrize("how", ["exported", "recorded"])
def test_act_computes_a_training_loss(tmp_path, how):
    import torch
    from lerobot.policies import factory

    if how == "exported":
        folder = export_lerobot(SOURCES["jpeg"](tmp_path / "source"), tmp_path / "out", VERSION)
    else:
        folder = recorded(tmp_path, ROBOT)
    small = {"dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "n_vae_encoder_layers": 1}
    config = factory.make_policy_config(
        "act", device="cpu", chunk_size=3, n_action_steps=3, pretrained_backbone_weights=None, **small
    )
    fps = open_dataset(folder).fps
    loaded = in_lerobot(folder, delta_timestamps={"action": [step / fps for step in range(3)]})
    policy, batch = factory.make_policy(config, loaded.meta), next(iter(torch.utils.data.DataLoader(loaded, 6)))
    if VERSION == "v3.0":
        batch = factory.make_pre_post_processors(config, dataset_stats=loaded.meta.stats)[0](batch)
    loss, _ = policy.forward(batch)
    loss.backward()
    assert torch.isfinite(loss)
    np.testing.assert_allclose(loaded.meta.stats["action"]["std"], open_dataset(folder).stats.action.std, atol=1e-6)


@pytest.mark.skipif(VERSION == "v2.1", reason="lerobot 0.3 has no such tools")
def test_lerobots_tools_edit_the_set(tmp_path):
    from lerobot.datasets import dataset_tools

    source = SOURCES["trimmed"](tmp_path / "source")
    loaded = in_lerobot(export_lerobot(source, tmp_path / "out"))
    assert_rows(dataset_tools.delete_episodes(loaded, [0], tmp_path / "fewer", "local/fewer"), source[1:])
    assert_rows(dataset_tools.merge_datasets([loaded, loaded], "local/more", tmp_path / "more"), [*source, *source])
