import json
import shutil
from dataclasses import replace

import pytest

from gymreel import ConfigError, evaluate_open_loop, open_dataset
from gymreel.evaluation import load_result
from helpers.checked_recordings import sound_episode, write_episodes


def hold(batch):
    return batch["state"]


def recording(folder, first_seed=0, joints=14):
    episodes = [sound_episode(first_seed + number, 20, joints) | {"cameras": {}} for number in range(3)]
    return open_dataset(write_episodes(folder, episodes))


@pytest.fixture
def report(tmp_path):
    return evaluate_open_loop(hold, recording(tmp_path / "a"))


@pytest.mark.parametrize(
    ("factor", "words"), [(9.5, "9.5 times the error"), (1.03, "3.0% above"), (1, "no gain"), (0.75, "25.0% below")]
)
def test_the_policy_is_held_against_the_best_baseline(report, factor, words):
    assert words in str(replace(report, mae=factor * report.baselines[report.best_baseline].mae))


def test_a_moved_recording_compares_whole_or_in_part(report, tmp_path):
    moved = open_dataset(shutil.copytree(tmp_path / "a", tmp_path / "moved"))
    assert [report.compare(evaluate_open_loop(hold, part)).equal for part in (moved, moved[1:])] == [3, 2]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("count", [2, 3])
def test_another_recording_with_the_same_ids_is_refused(report, tmp_path, stride, count):
    other = evaluate_open_loop(hold, recording(tmp_path / "b", first_seed=7)[:count], stride=stride)
    with pytest.raises(ConfigError, match="different recordings"):
        report.compare(other)


def test_other_joints_are_refused(report, tmp_path):
    with pytest.raises(ConfigError, match="different joints"):
        report.compare(evaluate_open_loop(hold, recording(tmp_path / "b", joints=7)))


def test_a_file_without_the_newer_fields_opens(report, tmp_path):
    document = report.to_dict()
    del document["clipped_label_rate"]
    released = ("episode", "step", "mae", "joint")
    document["worst_moments"] = [{key: moment[key] for key in released} for moment in document["worst_moments"]]
    (tmp_path / "old.json").write_text(json.dumps(document))
    old = load_result(tmp_path / "old.json")
    assert (old.worst_moments, old.worst_moments[0].joint_error) == (report.worst_moments, None)
    assert "over all joints" in str(old)
