"""Journals that earlier releases wrote resume, and give what a new run gives."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import gymreel
from gymreel.evaluation import WithinTolerance

FIXTURES = Path(__file__).parent / "fixtures"


def write_recording(folder):
    """Three episodes whose actions are moves. Every number is exact, so the digests are the same on any machine."""
    folder.mkdir()
    for number in range(3):
        moves = (np.arange(80).reshape(40, 2) * (number + 3) % 7 - 3) / 16
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file["action"], file["observations/qpos"] = np.float32(moves), np.float32(moves.cumsum(axis=0) - moves + 5)
    return folder


def actions(batch):
    return np.full((len(batch["state"]), 2), 0.125)


def tokens(batch):
    """Invalid in the first steps of every episode."""
    return np.where(batch["state"][:, :1] == 5, -1, [[100, 200]])


RUNS = {
    "moves-v1": lambda ds, **more: gymreel.evaluate_open_loop(actions, ds, **more),
    "tokens-v2": lambda ds, **more: gymreel.evaluate_open_loop(tokens, ds, io=FIXTURES / "journal-io.json", **more),
    "metrics-v2": lambda ds, **more: gymreel.evaluate_open_loop(
        tokens, ds, io=FIXTURES / "journal-io.json", metrics=[WithinTolerance(0.25)], **more
    ),
    "replay-v2": lambda ds, **more: gymreel.evaluate(actions, "gymreel/Replay-v0", dataset=ds, **more),
    "failing-replay-v2": lambda ds, **more: gymreel.evaluate(
        tokens, "gymreel/Replay-v0", dataset=ds, io=FIXTURES / "journal-io.json", **more
    ),
}


@pytest.mark.parametrize(
    ("name", "new_records"),
    [("moves-v1", 1), ("tokens-v2", 1), ("replay-v2", 1), ("metrics-v2", 3), ("failing-replay-v2", 3)],
)
def test_it_resumes_and_repeats_only_episodes_that_are_scored_otherwise_now(tmp_path, name, new_records):
    folder, journal = write_recording(tmp_path / "data"), tmp_path / "run.jsonl"
    stored = (FIXTURES / f"journal-{name}.jsonl").read_text().replace('"RECORDING"', json.dumps(str(folder)))
    journal.write_text(stored)
    resumed, fresh = (RUNS[name](str(folder), **more) for more in ({"output": journal}, {}))
    assert journal.read_text().removeprefix(stored).count("\n") == new_records
    assert resumed.to_dict() | {"worst_moments": []} == fresh.to_dict() | {"worst_moments": []}
