"""lerobot itself reads what is written: release 0.3 the v2.1 sets, and later ones v3.0."""

import json
import shutil
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

from gymreel import open_dataset
from gymreel.episodes import export_lerobot
from gymreel.wrappers import RecordEpisodes
from helpers.checked_recordings import write_sound
from helpers.lerobot_sets import TOP, edit_info, episodes_of, write_v2, write_v3
from helpers.recordings import number_in, numbered_frames
from helpers.written_sets import ROBOT, WITH_MASK, Sampled, assert_same, killed_recordings, play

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
        folder = export_lerobot(SOURCES["jpeg"](tmp_path / "source"), tmp_path / "out", VERSION, fps=59.94)
    else:
        folder = recorded(tmp_path, spaces.Dict(agent_pos=ROBOT["state"], top=ROBOT["top"]))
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


with_tools = pytest.mark.skipif(VERSION == "v2.1", reason="lerobot 0.3 has no such tools")


WITH_MATRIX = spaces.Dict({**WITH_MASK, "grid": spaces.Box(0, 9, (2, 3))})


def made(how, folder, fps, space=WITH_MATRIX):
    """A set of three episodes: copied with cuts between keyframes, encoded with final frames, or recorded."""
    if how == "recorded":
        env = play(RecordEpisodes(Sampled(space, length=5), folder / "set", "push", fps, lossless=False), 3)
        env.close()
        return env.folder
    if how == "copied":
        source = open_dataset(write_v2(folder / "source", episodes_of([30, 9, 12]), gop=2)).trim({"0": (13, 27)})
    else:
        source = SOURCES["jpeg"](folder / "source")
        source = source.trim(dict.fromkeys(source.ids, (0, 7)))
    return export_lerobot(source, folder / "set", fps=fps)


def assert_both_read(loaded, episodes):
    """lerobot and gymreel both find these episodes in what lerobot has made."""
    assert_rows(loaded, episodes)
    assert_rows(loaded, found := open_dataset(loaded.root))
    for one, true in zip(found, episodes, strict=True):
        assert one.terminated == true.terminated
        assert one.metadata.items() <= true.metadata.items() | {("success", False)}
        if one.has_final_observation:
            np.testing.assert_equal(one.sensors_at(len(one)), true.sensors_at(len(true)))
            assert number_in(one.track("top").read([len(one)])[0]) == number_in(true.track("top").read([len(true)])[0])


@with_tools
@pytest.mark.parametrize("fps", [30, 59.94])
@pytest.mark.parametrize("how", ["copied", "encoded", "recorded"])
def test_lerobot_deletes_from_splits_and_merges_the_set(tmp_path, how, fps):
    from lerobot.datasets import dataset_tools

    loaded = in_lerobot(made(how, tmp_path, fps))
    a, b, c = open_dataset(loaded.root)
    assert_both_read(dataset_tools.delete_episodes(loaded, [1], tmp_path / "fewer", "local/fewer"), [a, c])
    splits = dataset_tools.split_dataset(loaded, {"train": [0, 1], "val": [2]}, tmp_path / "splits")
    assert_both_read(splits["train"], [a, b])
    plain = in_lerobot(made(how, tmp_path / "plain", fps, WITH_MASK))  # lerobot merges no matrices, not even its own
    merged = dataset_tools.merge_datasets([plain, plain], "local/more", tmp_path / "more")
    assert_both_read(merged, [*open_dataset(plain.root)] * 2)


def add_with_lerobot(folder, task):
    target = lerobot_dataset.LeRobotDataset.resume("local/set", root=folder)
    for frame in numbered_frames(3, 40, target.meta.features[TOP]["shape"][:2]):
        row = {
            key: frame
            if key == TOP
            else np.ones(entry["shape"], "uint8" if entry["dtype"] == "image" else entry["dtype"])
            for key, entry in target.meta.features.items()
            if key != "timestamp" and not key.endswith("index")
        }
        target.add_frame(row | {"task": task})
    target.save_episode()
    target.finalize()


@with_tools
@pytest.mark.parametrize("how", ["copied", "encoded", "recorded"])
def test_lerobot_resumes_the_set(tmp_path, how):
    before = open_dataset(shutil.copytree(folder := made(how, tmp_path, 30), tmp_path / "before"))
    add_with_lerobot(folder, "more")
    new = (after := open_dataset(folder))[-1]
    assert_same(after[:3], before, exact=True)
    assert (new.instruction, new.metadata, new.has_final_observation) == ("more", {}, False)
    assert [number_in(frame) for frame in new.frames("top")] == [40, 41, 42]
    assert_rows(in_lerobot(folder), [*before, new])
    if how == "recorded":  # and the recorder goes on after lerobot
        env = Sampled(WITH_MATRIX)
        play(RecordEpisodes(env, folder, "again", 30), 1).close()
        loaded = in_lerobot(folder)
        assert [episode.instruction for episode in open_dataset(folder)[2:]] == ["push", "more", "again"]
        assert_rows(loaded, open_dataset(folder))
        assert loaded.meta.stats["action"]["count"] == len(loaded)


@with_tools
def test_rewordings_go_with_a_task_that_lerobot_replaces(tmp_path):
    from lerobot.datasets import dataset_tools

    root = write_sound(tmp_path / "source", 2, 4)
    wordings = {"instruction": "fold", "simplified_instruction": ["do it"], "expanded_instruction": []}
    (root / "expanded_instruction_gpt-4-turbo.json").write_text(json.dumps(wordings))
    dataset_tools.modify_tasks(
        in_lerobot(export_lerobot(open_dataset(root), tmp_path / "out")), episode_tasks={1: "wipe"}
    )
    first, second = open_dataset(tmp_path / "out")
    assert (first.wordings[:2], second.wordings) == ([["fold"], ["do it"]], [["wipe"]])


@with_tools
def test_lerobot_reads_what_a_killed_recorder_left(tmp_path):
    for folder in killed_recordings(tmp_path, 2):
        loaded = in_lerobot(folder)
        assert loaded.meta.episodes["episode_index"] in ([0, 1], [0, 1, 2])
        assert_rows(loaded, open_dataset(folder)[: loaded.num_episodes])
        RecordEpisodes(Sampled(WITH_MASK), folder).close()
        assert_rows(in_lerobot(folder), open_dataset(folder))


@with_tools
@pytest.mark.parametrize("storage", ["video", "image"])
def test_lerobots_own_depth_and_language_come_back_the_same(tmp_path, storage):
    from lerobot.datasets import language

    key, root = "observation.images.depth", tmp_path / "source"
    features = {"action": {"dtype": "float32", "shape": (2,), "names": ["a", "b"]}}
    features[key] = {
        "dtype": storage,
        "shape": (64, 64, 1),
        "names": ["height", "width", "channels"],
        "info": {"is_depth_map": True},
    }
    written = lerobot_dataset.LeRobotDataset.create("local/set", 10, features, root)
    for step in range(12):
        written.add_frame(
            {"task": "go", "action": np.float32([step, 1]), key: np.full((64, 64, 1), 1.5 + step / 10, np.float32)}
        )
        if step % 6 == 5:
            written.save_episode()
    written.finalize()
    said = {"role": "assistant", "content": "lift", "style": "subtask", "camera": None, "tool_calls": None}
    table = pq.read_table(path := next(root.glob("data/*/*")))
    persistent = pa.array([[said | {"timestamp": 0.3}]] * 12).cast(language.language_persistent_arrow_type())
    table = table.append_column("language_persistent", persistent).replace_schema_metadata()
    pq.write_table(
        table.append_column("language_events", pa.array([[]] * 12).cast(language.language_events_arrow_type())), path
    )
    edit_info(root, lambda info: info["features"].update(language.language_feature_info()))

    source, view = in_lerobot(root), open_dataset(root).trim({"1": (2, None)})
    loaded = in_lerobot(export_lerobot(view, tmp_path / "out"))
    assert loaded.meta.features == source.meta.features
    for row, true_row in enumerate([*range(6), *range(8, 12)]):
        assert loaded[row][key].equal(source[true_row][key])
    assert loaded[0]["language_persistent"] == source[0]["language_persistent"]
    assert loaded[7]["language_persistent"][0]["timestamp"] == loaded[7]["timestamp"].item()
    np.testing.assert_allclose(loaded.meta.stats[key]["mean"], 2030, rtol=0.05)  # lerobot gives millimetres
