"""`resample` and `shift`. Chains of all edits are in test_edits.py."""

import gymnasium
import numpy as np
import pytest
import yaml

import gymreel
from gymreel import ConfigError, open_dataset
from gymreel.episodes import check_dataset, export_lerobot
from helpers import recordings as r

sets = pytest.importorskip("helpers.lerobot_sets")


def with_profile(tmp_path, actions, **profile):
    (tmp_path / "robot.yaml").write_text(yaml.safe_dump({"fps": 30, **profile}))
    rewards, ends = np.arange(len(actions)), np.arange(len(actions)) == len(actions) - 1
    path = r.write_hdf5(tmp_path / "0.h5", {"action": actions, "reward": 1.0 * rewards, "terminated": ends})
    return open_dataset(path, robot=tmp_path / "robot.yaml")


@pytest.mark.parametrize("memo_bytes", [0, 1000])
def test_a_target_is_the_last_a_move_the_sum_and_a_velocity_the_mean(tmp_path, monkeypatch, memo_bytes):
    monkeypatch.setattr("gymreel.episodes.views._MEMO_BYTES", memo_bytes)
    actions = np.arange(7.0)[:, None].repeat(3, axis=1)
    ds = with_profile(tmp_path, actions, joints=["a", "b", "c"], targets=["a"], moves=["b"], velocities=["c"])
    (episode,) = slow = ds.resample(10)
    assert episode.actions.tolist() == slow.action_column.read().tolist() == [[2, 3, 1], [5, 12, 4], [6, 6, 6]]
    assert (episode.rewards.tolist(), episode.labels["terminated"].tolist()) == ([3, 12, 6], [False, False, True])
    assert (slow.fps, slow.schema.fps, episode.terminated, episode.recorded_steps.tolist()) == (10, 10, True, [0, 3, 6])
    later = ds.trim({0: (1, None)}).resample(10)
    assert all(action in later.action_space for action in later[0].actions)


def test_turns_are_composed(tmp_path):
    rotation = pytest.importorskip("scipy.spatial.transform").Rotation
    turns, names = r.numbers(4, 6).astype(float), ["x", "y", "z", "rx", "ry", "rz"]
    pose = {"position": names[:3], "rotation": names[3:], "form": "rotvec"}
    slow = with_profile(tmp_path, turns, joints=names, moves=names, poses=[pose]).resample(15)
    expected = rotation.from_rotvec(turns[1::2, 3:]) * rotation.from_rotvec(turns[::2, 3:])
    np.testing.assert_allclose(slow[0].actions[:, 3:], expected.as_rotvec(), atol=1e-9)


def test_what_cannot_be_done_or_told_is_said(tmp_path):
    ds = with_profile(tmp_path, r.numbers(3, 2), joints=["a", "b"])
    assert "takes a, b for targets" in ds.resample(10).assumed[-1]
    for edit, message in (
        (lambda: ds.resample(60), "lower rate"),
        (lambda: ds.with_robot("raw").resample(10), "needs the recording's rate"),
        (lambda: ds.resample(True), "fps must be"),
        (lambda: ds.shift(-3), r"no step.*0\.h5"),
        (lambda: ds.shift(0.5), "whole number"),
    ):
        with pytest.raises(ConfigError, match=message):
            edit()


@pytest.fixture
def view(tmp_path):
    """Its steps show the frames 0, 3, 6, 9 and 13, 16, 19 of one video."""
    return open_dataset(sets.write_v3(tmp_path / "set", sets.episodes_of([13, 11]))).shift(2).resample(10)


SHOWN = [[0, 3, 6, 9], [13, 16, 19]]


def test_it_replays_is_checked_and_is_scored(view):
    env = gymnasium.make("gymreel/Replay-v0", dataset=view, shuffle=False)
    seen = [env.reset()[0], *(env.step(action)[0] for action in view[0].actions)]
    assert [r.number_in(observation["top"]) for observation in seen] == [*SHOWN[0], 11]
    np.testing.assert_array_equal(view[0].actions, r.numbers(13)[[4, 7, 10, 12]])
    assert not {case.kind for case in check_dataset(view).cases} & {"clock", "bad_frame", "unreadable"}
    result = gymreel.evaluate_open_loop(lambda batch: np.zeros_like(batch["state"]), view)
    assert result.mae == pytest.approx(np.abs(view.action_column.read()).mean())


@pytest.mark.parametrize("is_cached", [False, True])
def test_batches_have_its_frames_and_actions(view, tmp_path, is_cached):
    loader = gymreel.batches(view, gymreel.fit_io(view), 7, cache=tmp_path / "cache" if is_cached else None)
    for batch in [*loader, *loader]:
        expected = [SHOWN[episode][step] for episode, step in zip(batch.episode, batch.step, strict=True)]
        assert list(map(r.number_in, batch.observation["top"])) == expected


def test_it_is_exported_at_its_rate(view, tmp_path):
    back = open_dataset(export_lerobot(view, tmp_path / "out"))
    assert (back.fps, [list(map(r.number_in, episode.frames("top"))) for episode in back]) == (10, SHOWN)
    np.testing.assert_array_equal(back.action_column.read(), view.action_column.read())
    np.testing.assert_allclose(back[1].labels.get("timestamp", [0, 0.1, 0.2]), [0, 0.1, 0.2], atol=1e-6)
