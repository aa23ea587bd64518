"""Which state column is an action column's position, as baselines and relative tokens use it."""

import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, evaluate_open_loop, fit_io, fit_tokenizer
from helpers.motions import motion
from helpers.poses import recording_of
from helpers.recordings import numbers, write_aloha

ACTIONS, STATES = motion(300, 6)
MOVES = np.diff(np.vstack([STATES, ACTIONS[-1:]]), axis=0)


def recording(folder, actions, states, robot="raw"):
    return gymreel.open_dataset(write_aloha(folder / "episode_0.hdf5", actions, states), robot=robot)


@pytest.mark.parametrize(
    ("actions", "states", "expected"),
    [
        (ACTIONS, STATES, (0, 1, 2, 3, 4, 5)),
        (ACTIONS, STATES[:, ::-1], (5, 4, 3, 2, 1, 0)),
        (ACTIONS, np.hstack([MOVES[:, :2], STATES]), (2, 3, 4, 5, 6, 7)),
        (np.hstack([ACTIONS, MOVES[:, :2]]), STATES, (0, 1, 2, 3, 4, 5, None, None)),
        (ACTIONS, STATES * np.float32([1, 1, 1, 1, 1, 0.3]), (0, 1, 2, 3, 4, 5)),
        (MOVES, STATES, (None,) * 6),
        (np.hstack([MOVES[:, :5], ACTIONS[:, 5:]]), STATES, (None,) * 6),
        (numbers(300, 6), numbers(300, 6, seed=1), (None,) * 6),
    ],
    ids=["same", "reversed", "wider state", "wider action", "gripper", "moves", "moves and a gripper", "unrelated"],
)
def test_unnamed_joints_are_paired_from_the_data(tmp_path, actions, states, expected):
    assert recording(tmp_path, actions, states).position_columns() == expected


def test_names_come_first_but_a_move_has_no_position(tmp_path):
    profile = tmp_path / "robot.yaml"
    profile.write_text("joints: [a, b, c, d, e, f]")
    assert recording(tmp_path / "a", numbers(300, 6), STATES, profile).position_columns() == (0, 1, 2, 3, 4, 5)
    assert recording(tmp_path / "b", MOVES, STATES, profile).position_columns() == (None,) * 6


def test_hold_and_relative_tokens_use_the_paired_columns(tmp_path):
    ds = recording(tmp_path, ACTIONS, np.hstack([MOVES[:, :2], STATES[:, ::-1]]))
    report = evaluate_open_loop(lambda batch: batch["state"][:, :1:-1], ds)
    assert report.baselines["hold"].mae == report.mae == pytest.approx(np.abs(ACTIONS - STATES).mean())
    fit_tokenizer("fitted", ds, relative=True).save(tmp_path / "tokens.json")
    assert gymreel.load_tokenizer(tmp_path / "tokens.json").audit(ds).max_error.max() < 0.002


def test_bridge_has_no_hold_and_no_relative_actions(samples):
    ds = gymreel.open_dataset(samples / "rlds-bridge")
    report = evaluate_open_loop(lambda batch: 0 * batch["state"], ds, cameras=[])
    assert report.baselines["hold"] is None
    assert "no state column" in report.unavailable["hold"]
    for fit in (lambda: fit_tokenizer("fitted", ds, relative=True), lambda: fit_io(ds, relative=True)):
        with pytest.raises(ConfigError, match="relative already"):
            fit()


def test_one_faulty_episode_changes_no_pair(tmp_path):
    pairs = [motion(100, 2, seed) for seed in range(10)]
    pairs[3] = (pairs[3][0], pairs[3][1] * [1, -7])
    ds = recording_of(tmp_path, [(actions, np.hstack([states, numbers(100, 3)])) for actions, states in pairs])
    assert ds.position_columns() == (0, 1)


def test_joints_with_their_sign_reversed_keep_their_places(tmp_path, samples):
    episodes = gymreel.open_dataset(samples / "aloha-hdf5")
    pairs = [(episode.actions[:, 1:], -episode.observations["state"][:, 1:]) for episode in episodes]
    assert recording_of(tmp_path, pairs).position_columns(same_units=False) == tuple(range(13))
