"""Envs to record, and what it means that a written set is the same as its source."""

import json
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet as pq
from gymnasium import spaces

from helpers.recordings import numbered_frames

PICTURE = spaces.Box(0, 255, (48, 64, 3), np.uint8)
JOINTS = spaces.Box(-1, 1, (3,), np.float32)
ROBOT = spaces.Dict(state=JOINTS, top=PICTURE)
WITH_MASK = spaces.Dict({**ROBOT, "mask": spaces.Box(0, 255, (32, 32), np.uint8)})


class Sampled(gymnasium.Env):
    """Gives random observations, with numbered frames as `top`. Episodes terminate and truncate by turns."""

    metadata = {"render_fps": 20}  # noqa: RUF012

    def __init__(self, observation_space=ROBOT, action_space=JOINTS, length=4, seed=0):
        self.observation_space, self.action_space = deepcopy(observation_space), deepcopy(action_space)
        self.observation_space.seed(seed)
        self.action_space.seed(seed)
        self.length, self.played = length, []  # per episode its observations, and each action, reward and flags
        self._shown = 0

    def reset(self, *, seed=None, options=None):
        self.played.append(([], []))
        return self._observe(), {}

    def step(self, action):
        steps = self.played[-1][1]
        is_over, is_odd = len(steps) + 1 == self.length, len(self.played) % 2 == 1
        outcome = (len(steps) + 0.1, is_over and is_odd, is_over and not is_odd)
        steps.append((deepcopy(action), *outcome))
        return self._observe(), *outcome, {"is_success": is_over and is_odd}

    def _observe(self):
        observation = self.observation_space.sample()
        if isinstance(observation, dict) and "top" in observation:
            observation["top"] = numbered_frames(1, self._shown, observation["top"].shape[:2])[0]
        self._shown += 1
        self.played[-1][0].append(deepcopy(observation))
        return observation


def play(env, episodes):
    for _ in range(episodes):
        env.reset()
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    return env


def at_every_kill(folder, setup, work):
    """Copies of `folder` as a kill would leave it, at each file operation of the code `work` that changed anything."""
    script = f"""
import shutil, sys, threading
from pathlib import Path
from gymreel import open_dataset
from gymreel.episodes import export_lerobot
from gymreel.episodes.export.lerobot import writer
from gymreel.wrappers import RecordEpisodes
from helpers.written_sets import *
folder, states, turn = Path(sys.argv[1]), [], threading.Lock()
def copy(event, arguments):
    if event in ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir") and turn.acquire(blocking=False):
        paths = [path.relative_to(folder) for path in folder.rglob("*")]
        visible = [(path, (folder / path).stat().st_ino) for path in paths if path.suffix and path.parts[0][0] != "."]
        depths = {{len(path.parts) for path in paths if path.parts[0][0] == "."}}
        if (state := (sorted(visible), depths)) not in states:
            states.append(state)
            shutil.copytree(folder, f"{{folder}}-{{len(states):03d}}")
        turn.release()
{setup}
sys.addaudithook(copy)
{work}
copy("open", ())
"""
    folder.mkdir(exist_ok=True)
    subprocess.run([sys.executable, "-c", script, folder], cwd=Path(__file__).parents[1], check=True)
    return sorted(folder.parent.glob(f"{folder.name}-*"))


def killed_recordings(parent, before):
    """Sets of `before` episodes of 4 steps, whose recorder was killed in one of 6 steps that begins a new table."""
    earlier = f"play(RecordEpisodes(Sampled(WITH_MASK), folder, 'a', lossless=False), {before})"
    work = "play(RecordEpisodes(Sampled(WITH_MASK, length=6, seed=1), folder, 'b', lossless=False), 1).close()"
    return at_every_kill(parent / "set", f"writer._EPISODES_PER_TABLE = 2; {earlier}", work)


def assert_same(found, expected, exact):
    """Colour frames are the same within a codec's error, unless `exact`."""
    for name in ("cameras", "depth_cameras", "arrays", "action_names", "state_names", "action_groups"):
        assert getattr(found, name) == getattr(expected, name), name
    assert found.observation_space() == expected.observation_space()
    assert found.action_layout.space == expected.action_layout.space
    for one, other in zip(found, expected, strict=True):
        for name in ("terminated", "has_final_observation", "metadata", "wordings"):
            assert getattr(one, name) == getattr(other, name), name
        assert [one.instruction_at(t) for t in range(len(one))] == [other.instruction_at(t) for t in range(len(other))]
        np.testing.assert_array_equal(one.actions, other.actions, strict=True)
        np.testing.assert_array_equal(one.rewards, other.rewards, strict=True)
        for name in other.labels.keys() - {"task_index", "timestamp"}:
            np.testing.assert_array_equal(one.labels[name], other.labels[name], name)
        steps = range(len(other) + other.has_final_observation)
        np.testing.assert_equal([one.sensors_at(t) for t in steps], [other.sensors_at(t) for t in steps])
        for name in expected.arrays:
            np.testing.assert_array_equal(list(one.array(name)), list(other.array(name)), strict=True)
        for name in (*expected.cameras, *expected.depth_cameras):
            frames, true = (np.array(episode.track(name).read(steps)) for episode in (one, other))
            if exact or name in expected.depth_cameras:
                np.testing.assert_array_equal(frames, true, strict=True)
            else:
                assert np.abs(frames.astype(int) - true).mean(axis=(1, 2, 3)).max() < 6


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def meta(folder, name):
    return json.loads((folder / f"meta/{name}.json").read_text())


def rows_of(folder):
    """A LeRobot set's columns as lists, and its tasks by number, read without gymreel."""
    tables = [pq.read_table(path).to_pydict() for path in sorted(folder.glob("data/*/*.parquet"))]
    if (path := folder / "meta/tasks.jsonl").exists():
        tasks = [json.loads(line) for line in path.read_text().splitlines()]
    else:
        tasks = pq.read_table(folder / "meta/tasks.parquet").to_pylist()
    rows = {name: [value for table in tables for value in table[name]] for name in tables[0]}
    return rows, {task["task_index"]: task.get("task", task.get("__index_level_0__")) for task in tasks}


def assert_same_files(folder, source):
    """Every stored column, declaration and task of one LeRobot set is in the other."""
    (rows, tasks), (true_rows, true_tasks) = rows_of(folder), rows_of(source)
    declared, true_declared = (meta(each, "info")["features"] for each in (folder, source))
    assert tasks == true_tasks
    for name in true_rows.keys() - {"timestamp", "index"}:
        if isinstance(true_rows[name][0], dict):  # an image, whose path means nothing
            assert [row["bytes"] for row in rows[name]] == [row["bytes"] for row in true_rows[name]], name
        elif rows[name] != true_rows[name]:  # lerobot has no lists of one number
            assert [[value] for value in rows[name]] == true_rows[name], name
    np.testing.assert_allclose(rows.get("label.timestamp", rows["timestamp"]), true_rows["timestamp"], atol=1e-4)
    shared = [key for key in true_declared if key in declared]
    assert shared == list(declared)[: len(shared)]
    for key in set(shared) - {"timestamp"}:
        assert {name: declared[key][name] for name in true_declared[key]} == true_declared[key], key
