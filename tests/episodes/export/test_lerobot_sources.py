"""A LeRobot set that is exported keeps everything that was not edited."""

import json
import shutil

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from gymreel import DatasetError, concat, open_dataset
from gymreel.episodes import export_lerobot
from helpers.lerobot_sets import TOP, edit_info, episodes_of, write_v2, write_v3
from helpers.recordings import numbers
from helpers.written_sets import assert_same, assert_same_files, meta, rows_of

versions = pytest.mark.parametrize("version", ["v3.0", "v2.1"])
DEPTH = "observation.images.depth"


def add_columns(root, number, **columns):
    path = root / f"data/chunk-000/episode_{number:06d}.parquet"
    table = pq.read_table(path)
    for name, values in columns.items():
        table = table.append_column(name, pa.array(values))
    pq.write_table(table, path)


def write_meta(root, name, *documents):
    (root / "meta" / name).write_text("".join(json.dumps(document) + "\n" for document in documents))


@pytest.fixture
def annotated(tmp_path):
    """Three episodes with openpi's keys, depth in metres, lerobot's language, GR00T's annotations and subtasks."""
    episodes, root = episodes_of([6, 5, 7]), tmp_path / "source"
    for number, columns in episodes.items():
        steps = len(columns["action"])
        columns |= {"actions": columns.pop("action"), "state": columns.pop("observation.state")}
        columns |= {"annotation.human.validity": np.full(steps, 2), "subtask_index": np.arange(steps) // 4}
        columns |= {"reward": numbers(steps, 1, number)[:, 0], "done": np.arange(steps) >= 3}
        columns["task_index"] = np.full(steps, [1, 3, 1][number])
    write_v2(root, episodes, gop=1)
    for number, columns in episodes.items():
        steps = len(columns["actions"])
        metres = cv2.imencode(".tiff", np.full((32, 32), 1.5 + number, np.float32))[1].tobytes()
        subtasks = [{"content": "grasp", "timestamp": 0.0}, {"content": "lift", "timestamp": 4 / 30}]
        events = [[{"content": "stop"}] if (number, step) == (2, 3) else [] for step in range(steps)]
        texts = {"language_persistent": [subtasks] * steps, "language_events": events, "operator": ["ann"] * steps}
        add_columns(root, number, **texts, **{DEPTH: [{"bytes": metres, "path": None}] * steps})
    declared = {name: {"dtype": "language", "shape": [1]} for name in ("language_persistent", "language_events")}
    declared[DEPTH] = {"dtype": "image", "shape": [32, 32, 1], "info": {"is_depth_map": True, "depth_unit": "m"}}
    declared["operator"] = {"dtype": "string", "shape": [1]}
    edit_info(root, lambda info: info["features"].update(declared))
    edit_info(
        root, lambda info: info["features"]["actions"].update(names={"motors": list("abcdefghijklmn")}, unit="rad")
    )
    edit_info(
        root, lambda info: info.update(tools=[{"say": 1}], segments={str(n): [{"end_frame": 4 + n}] for n in range(3)})
    )
    write_meta(
        root, "tasks.jsonl", *({"task_index": n, "task": t} for n, t in enumerate(["unused", "pick", "valid", "pour"]))
    )
    write_meta(
        root, "subtasks.jsonl", {"subtask_index": 0, "subtask": "grasp"}, {"subtask_index": 1, "subtask": "lift"}
    )
    write_meta(root, "ratings.jsonl", *({"episode_index": n, "stars": n} for n in range(3)))
    listed = [
        {"episode_index": n, "tasks": [], "length": len(e["state"]), "scene": {"id": n}} for n, e in episodes.items()
    ]
    write_meta(root, "episodes.jsonl", *listed)
    return open_dataset(root)


@versions
def test_an_unedited_set_equals_its_source(annotated, tmp_path, version):
    once = export_lerobot(annotated, tmp_path / "once", version)
    twice = export_lerobot(open_dataset(once), tmp_path / "twice", version)
    for folder in (once, twice):
        assert_same_files(folder, annotated.path)
        assert_same(open_dataset(folder), annotated, exact=True)
        assert meta(folder, "info")["segments"] == meta(annotated.path, "info")["segments"]
        assert {"subtasks.jsonl", "ratings.jsonl"} <= {path.name for path in (folder / "meta").iterdir()}
        assert not {"action", "observation.state"} & meta(folder, "info")["features"].keys()


@versions
def test_what_refers_to_tasks_steps_and_episodes_stays_true_after_an_edit(annotated, tmp_path, version):
    view = annotated.select([2, 0]).trim({"2": (2, 5)})
    folder = export_lerobot(view, tmp_path / "out", version)
    assert_same(open_dataset(folder), view, exact=True)
    rows, tasks = rows_of(folder)
    assert {tasks[number] for number in rows["task_index"]} == {"pick"}
    assert {tasks[number] for number in rows["annotation.human.validity"]} == {"valid"}
    assert rows["language_events"][:3] == [[], [{"content": "stop"}], []]
    assert [entry["timestamp"] for entry in rows["language_persistent"][0]] == [-2 / 30, 2 / 30]
    assert meta(folder, "info")["segments"] == {"0": [{"end_frame": 3}], "1": [{"end_frame": 4}]}
    assert [(folder / "meta" / name).exists() for name in ("subtasks.jsonl", "ratings.jsonl")] == [True, False]


def test_depth_keeps_its_unit_when_it_is_resized(annotated, tmp_path):
    folder = export_lerobot(annotated, tmp_path / "out", image_size=(40, 40))
    assert meta(folder, "info")["features"][DEPTH]["info"] == {"depth_unit": "m", "is_depth_map": True}
    assert open_dataset(folder)[1].frames("depth")[0].max() == 2.5


def test_chosen_columns_become_the_action_and_the_state_beside_their_own(tmp_path):
    episodes = episodes_of([4, 3])
    for columns in episodes.values():
        columns |= {"action.arm": columns["action"][:, :3], "action.hand": columns["action"][:, 5]}
        columns["observation.pose"] = columns["action"][:, 6:] + 1
    write_v2(tmp_path / "source", episodes)
    source = open_dataset(tmp_path / "source", action_key=["action.hand", "action.arm"], state_key="observation.pose")
    folder = export_lerobot(source, tmp_path / "out")
    assert_same(open_dataset(folder), source, exact=True)
    rows, true = rows_of(folder)[0], rows_of(source.path)[0]
    assert rows["action"] == [[hand, *arm] for hand, arm in zip(true["action.hand"], true["action.arm"], strict=True)]
    assert (rows["observation.state"], rows["action.arm"]) == (true["observation.pose"], true["action.arm"])


def test_a_source_without_a_state_gets_one_beside_its_sensor(tmp_path):
    episodes = episodes_of([4])
    episodes[0]["observation.agent_pos"] = episodes[0].pop("observation.state")
    source = open_dataset(write_v2(tmp_path / "source", episodes))
    folder = export_lerobot(source, tmp_path / "out")
    assert_same(open_dataset(folder), source, exact=True)
    assert rows_of(folder)[0]["observation.state"] == rows_of(folder)[0]["observation.agent_pos"]


def test_groups_over_several_columns_keep_their_columns(tmp_path):
    episodes = episodes_of([4, 3])
    for columns in episodes.values():
        columns |= {"action.arms": (whole := columns.pop("action"))[:, :4], "action.hand": whole[:, 4].astype(float)}
    groups = {"right": ("action.arms", 2, 4), "left": ("action.arms", 0, 2), "hand": ("action.hand", 0, 1)}
    groups = {name: dict(zip(("original_key", "start", "end"), group, strict=True)) for name, group in groups.items()}
    write_meta(
        write_v2(tmp_path / "source", episodes),
        "modality.json",
        {"action": groups, "video": {"eye": {"original_key": TOP}}},
    )
    folder = export_lerobot(source := open_dataset(tmp_path / "source"), tmp_path / "out", "v2.1")
    assert_same_files(folder, source.path)
    assert_same(open_dataset(folder), source, exact=True)
    assert (meta(folder, "modality")["action"], list(meta(folder, "modality")["video"])) == (groups, ["eye"])


@pytest.mark.parametrize(
    "name", ["lerobot-v20-gr1", "lerobot-v21", "lerobot-v30", "lerobot-v30-images", "groot-franka"]
)
def test_real_sets_equal_their_source(samples, tmp_path, name):
    source = open_dataset(samples / name)
    cameras = [camera for camera in source.cameras if camera not in source.absent_cameras]
    assert_same_files(export_lerobot(source, tmp_path / "out", cameras=cameras), source.path)


def test_renamed_things_keep_their_declarations_under_new_keys(annotated, tmp_path):
    view = annotated.rename(
        {"depth": "top", "top": "depth", "c": "elbow", "annotation.human.validity": "annotation.ok"}
    )
    folder = export_lerobot(view, tmp_path / "out")
    assert_same(open_dataset(folder), view, exact=True)
    declared = meta(folder, "info")["features"]
    assert (declared[TOP]["info"]["depth_unit"], declared[DEPTH]["dtype"]) == ("m", "video")
    assert (declared["actions"]["names"][:4], declared["actions"]["unit"]) == (["a", "b", "elbow", "d"], "rad")
    assert "annotation.ok" in declared and "annotation.human.validity" not in declared


def test_a_new_task_replaces_the_old_in_every_column(tmp_path):
    episodes, root = episodes_of([4, 3]), tmp_path / "source"
    for columns in episodes.values():
        columns |= {"annotation.task": columns["task_index"], "next.success": columns["frame_index"] >= 2}
    write_meta(write_v2(root, episodes), "modality.json", {"annotation": {"task": {}}})
    for number, steps in enumerate([4, 3]):
        add_columns(root, number, language_instruction=[f"task {number}"] * steps)
    folder = export_lerobot(open_dataset(root).relabel({"1": "wipe"}, success={"0": False}), tmp_path / "out")
    (rows, tasks), texts = rows_of(folder), ["task 0"] * 4 + ["wipe"] * 3
    assert [[tasks[number] for number in rows[key]] for key in ("task_index", "annotation.task")] == [texts, texts]
    assert rows["language_instruction"] == texts
    assert pq.read_table(folder / "meta/episodes")["success"].to_pylist() == [False, True]
    assert [(e.instruction, e.metadata["success"]) for e in open_dataset(folder)] == [("task 0", False), ("wipe", True)]


def test_joined_sets_keep_the_meaning_of_their_numbers(annotated, tmp_path):
    other = shutil.copytree(annotated.path, tmp_path / "other")
    write_meta(
        other, "tasks.jsonl", *({"task_index": n, "task": t} for n, t in enumerate(["a", "valid", "bad", "pick"]))
    )
    rows, tasks = rows_of(export_lerobot(concat([annotated[:1], open_dataset(other)[1:2]]), tmp_path / "out"))
    assert [tasks[number] for number in rows["annotation.human.validity"]] == ["valid"] * 6 + ["bad"] * 5
    assert [tasks[number] for number in rows["task_index"]] == ["pick"] * 11
    write_meta(other, "subtasks.jsonl", {"subtask_index": 0, "subtask": "another"})
    with pytest.raises(DatasetError, match="subtask_index would mean two things"):
        export_lerobot(concat([annotated, open_dataset(other)]), tmp_path / "refused")


def test_a_file_is_copied_whole_only_if_it_holds_no_frame_that_was_removed(tmp_path):
    source = open_dataset(write_v3(tmp_path / "source", episodes_of([6, 5, 7, 4]), {TOP: 2}, gop=1))
    view = concat([source.without([3]), source[:2]])
    assert_same(open_dataset(folder := export_lerobot(view, tmp_path / "out")), view, exact=True)
    (whole, cut, again), (first, _) = (sorted(root.rglob("*.mp4")) for root in (folder, source.path))
    assert whole.read_bytes() == again.read_bytes() == first.read_bytes()
    with av.open(str(cut)) as video:
        assert video.streams.video[0].frames == 7


def test_the_card_keeps_the_sources_licence_and_credit_and_tasks_stay_text(tmp_path):
    root = write_v2(tmp_path / "source", episodes_of([3, 2]))
    (root / "README.md").write_text("---\r\nlicense: mit\r\n---\r\n# Recorded at the lab\r\n")
    once = export_lerobot(open_dataset(root).relabel({"0": "pour\n# <b>tea</b>"}), tmp_path / "once")
    for folder in (once, export_lerobot(open_dataset(once), tmp_path / "twice")):
        _, data, text = (folder / "README.md").read_text().split("---\n", 2)
        files = [{"config_name": "default", "data_files": "data/*/*.parquet"}]
        known = {"license": "mit", "pretty_name": folder.name, "task_categories": ["robotics"], "tags": ["LeRobot"]}
        assert yaml.safe_load(data) == known | {"configs": files}
        assert "2 episodes and 5 steps at 30 Hz" in text and "\n    pour\\n# <b>tea</b>\n" in text
        assert text.endswith("## Card of the source\n\n> # Recorded at the lab\n")
    unlicensed = open_dataset(write_v2(tmp_path / "other", episodes_of([3])))
    joined = export_lerobot(concat([open_dataset(root), unlicensed]), tmp_path / "joined")
    assert "license" not in (joined / "README.md").read_text()


def named_set(root, order):
    """Each joint holds its own number, wherever it stands."""
    episodes = episodes_of([4, 3], cameras=())
    for columns in episodes.values():
        columns["action"] = columns["observation.state"] = np.tile(np.float32(order), (len(columns["action"]), 1))
    write_v2(root, episodes)
    for key in ("action", "observation.state"):
        edit_info(root, lambda info, key=key: info["features"][key].update(names=[f"joint{n}" for n in order]))
    return open_dataset(root)


@pytest.mark.parametrize("positions", [[0, 2], [2, 0], [2, 3]])
@pytest.mark.parametrize("renamed", [{}, {"joint1": "first1"}])
def test_joints_keep_their_names_whichever_of_the_joined_sets_comes_first(tmp_path, positions, renamed):
    joined = concat([named_set(tmp_path / "a", [1, 2, 3]), named_set(tmp_path / "b", [3, 1, 2])])
    folder = export_lerobot(joined.rename(renamed).select(positions), tmp_path / "out")
    features, (rows, _) = json.loads((folder / "meta/info.json").read_text())["features"], rows_of(folder)
    for key in ("action", "observation.state"):
        assert features[key]["names"] == [renamed.get("joint1", "joint1"), "joint2", "joint3"]
        assert np.unique(rows[key], axis=0).tolist() == [[1, 2, 3]]


def test_a_set_without_names_does_not_cost_a_joined_one_its_own(tmp_path):
    bare = named_set(tmp_path / "a", [1, 2, 3]).path
    for key in ("action", "observation.state"):
        edit_info(bare, lambda info, key=key: info["features"][key].pop("names"))
    folder = export_lerobot(concat([open_dataset(bare), named_set(tmp_path / "b", [1, 2, 3])]), tmp_path / "out")
    features = json.loads((folder / "meta/info.json").read_text())["features"]
    assert features["action"]["names"] == features["observation.state"]["names"] == ["joint1", "joint2", "joint3"]


def test_a_sensor_that_a_join_leaves_out_is_not_written_half_empty(tmp_path):
    episodes = episodes_of([4], cameras=())
    plain = open_dataset(write_v2(tmp_path / "a", episodes))
    episodes[0]["observation.effort"] = numbers(4)
    joined = concat([open_dataset(write_v2(tmp_path / "b", episodes)), plain], only_shared=True)
    assert "observation.effort" not in rows_of(export_lerobot(joined, tmp_path / "out"))[0]
