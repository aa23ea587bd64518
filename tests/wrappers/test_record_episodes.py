import copy
import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

import gymreel
from gymreel.episodes import export_lerobot
from gymreel.episodes.export.lerobot import writer
from gymreel.wrappers import RecordEpisodes
from helpers.recordings import number_in
from helpers.written_sets import JOINTS, PICTURE, ROBOT, Sampled, play

SPACES = {
    "vector": (spaces.Box(-1, 1, (4,), float), spaces.Discrete(7, start=-2)),
    "number": (spaces.Discrete(9), spaces.Box(-1, 1, (1,), float)),
    "picture": (PICTURE, spaces.MultiDiscrete([3, 4])),
    "gray": (spaces.Box(0, 255, (33, 41), np.uint8), spaces.MultiBinary(3)),
    "stack": (spaces.Box(0, 255, (4, 40, 40), np.uint8), spaces.Box(-1, 1, (2, 3))),
    "tuple": (spaces.Tuple([spaces.Discrete(3), JOINTS]), spaces.Tuple([spaces.Discrete(3), JOINTS])),
    "nested": (
        spaces.Dict(
            pixels=spaces.Dict(left=PICTURE, mask=spaces.Box(0, 255, (32, 32, 1), np.uint8)),
            image=spaces.Box(0, 255, (7, 7, 3), np.uint8),
            depth=spaces.Box(0, 9, (70, 70, 1)),
            qpos=spaces.Box(0, 9, (1,), np.int16),
            **{"a/b c": spaces.MultiBinary(2), "index": spaces.Box(0, 1, ())},
        ),
        spaces.Dict(arm=JOINTS, hand=spaces.Dict(close=spaces.Discrete(2))),
    ),
}


def named(value, bare, keys=()):
    """The leaves of an observation or action under the names that a recording gives them."""
    if not isinstance(value, dict | tuple):
        return {".".join(keys) or bare: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, child in children for k, v in named(child, bare, (*keys, str(key))).items()}


def replayed(folder):
    env = gymreel.make("gymreel/Replay-v0", dataset=folder, shuffle=False, reward="recorded")
    episodes = []
    for _ in env.unwrapped.dataset:
        observation, info = env.reset()
        observations, steps = [observation], []
        while not steps or not any(steps[-1][2:]):
            action = info["recorded_action"]
            assert env.action_space.contains(action)
            observation, *outcome, info = env.step(action)
            observations.append(observation)
            steps.append((action, *outcome))
        episodes.append((observations, steps))
    return episodes


@pytest.mark.parametrize("name", SPACES)
def test_any_spaces_replay_exactly(tmp_path, name):
    env = play(RecordEpisodes(Sampled(*SPACES[name]), tmp_path, lossless=True), 3)
    bare = "image" if name in ("picture", "gray") else "state"
    for (observations, steps), (true_observations, true_steps) in zip(replayed(tmp_path), env.env.played, strict=True):
        for found, true in zip(observations, true_observations, strict=True):
            assert found.keys() == named(true, bare).keys()
            for key, value in named(true, bare).items():
                np.testing.assert_array_equal(found[key], value, strict=True)
        np.testing.assert_equal(*([(named(a, ""), *rest) for a, *rest in rows] for rows in (steps, true_steps)))


def test_video_replays_with_its_final_frame_and_the_episodes_facts(tmp_path):
    env = RecordEpisodes(Sampled(), tmp_path, "push")
    env.reset(seed=5)
    env.episode_metadata["weights"] = np.arange(2)
    for _ in range(4):
        env.step(env.action_space.sample())
    play(env, 1).close()
    assert [[number_in(o["top"]) for o in seen] for seen, _ in replayed(tmp_path)] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    dataset = gymreel.open_dataset(tmp_path)
    assert [e.metadata for e in dataset] == [{"seed": 5, "success": True, "weights": [0, 1]}, {"success": False}]
    assert (dataset.fps, dataset[1].instruction, dataset.action_space) == (20, "push", JOINTS)
    assert not list(tmp_path.rglob(".*.mp4"))


def test_the_envs_own_words_are_the_task(tmp_path):
    space = spaces.Dict(state=JOINTS, mission=spaces.Text(8), note=spaces.Text(8))
    seen = play(RecordEpisodes(Sampled(space), tmp_path), 1).env.played[0][0]
    episode = gymreel.open_dataset(tmp_path)[0]
    assert [episode.instruction_at(step) for step in range(4)] == [observation["mission"] for observation in seen[:4]]


def test_arrays_that_the_env_reuses_are_copied(tmp_path):
    class Reusing(Sampled):
        buffer = np.zeros(3, np.float32)

        def _observe(self):
            self.buffer += 1
            return self.buffer

        def step(self, action):
            action *= 0
            return super().step(action)

    episode = gymreel.open_dataset(play(RecordEpisodes(Reusing(JOINTS), tmp_path), 1).folder)[0]
    assert episode.observations["state"][:, 0].tolist() == [1, 2, 3, 4]
    assert episode.actions.all()


@pytest.mark.parametrize(("keep", "lengths"), [(True, [2, 4, 1]), (False, [4])])
def test_unfinished_episodes(tmp_path, keep, lengths):
    env = RecordEpisodes(Sampled(), tmp_path, keep_unfinished=keep)
    for steps in (2, 0, 4, 1):
        env.reset()
        for _ in range(steps):
            env.step(env.action_space.sample())
    copy.deepcopy(env).close()
    env.close()
    env.close()
    assert [(len(e), e.terminated) for e in gymreel.open_dataset(tmp_path)] == [(n, n == 4) for n in lengths]


def assert_true_statistics(folder):
    actions = np.concatenate([episode.actions for episode in gymreel.open_dataset(folder)]).astype(float)
    found = json.loads((folder / "meta/stats.json").read_text())["action"]
    true = [actions.mean(axis=0), actions.std(axis=0), np.quantile(actions, 0.9, axis=0)]
    np.testing.assert_allclose([found["mean"], found["std"], found["q90"]], true, atol=1e-9)
    assert json.loads((folder / "meta/info.json").read_text())["total_frames"] == found["count"][0] == len(actions)


def test_finished_episodes_survive_a_kill_and_a_later_run_adds_to_them(tmp_path):
    script = (
        "import os, sys; from helpers.written_sets import *;"
        "from gymreel.wrappers import RecordEpisodes;"
        "env = play(RecordEpisodes(Sampled(), sys.argv[1], 'first'), 3); env.reset();"
        "env.step(env.action_space.sample()); os.kill(os.getpid(), 9)"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[1])
    assert (result.returncode, len(replayed(tmp_path))) == (-signal.SIGKILL, 3)
    play(RecordEpisodes(Sampled(seed=1), tmp_path, "second"), 1).close()
    assert [episode.instruction for episode in gymreel.open_dataset(tmp_path)] == ["first"] * 3 + ["second"]
    assert_true_statistics(tmp_path)


@pytest.mark.parametrize("before", [0, 1, 2])
@pytest.mark.parametrize("file", ["tasks.parquet", "file-00", "stats.json", "info.json"])
def test_a_crash_between_any_two_files_leaves_a_sound_set(tmp_path, monkeypatch, file, before):
    monkeypatch.setattr(writer, "_EPISODES_PER_TABLE", 2)
    play(RecordEpisodes(Sampled(), tmp_path, "first"), before)

    def failing(write, path, content):
        if path.name.startswith(file):
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(writer, "_write_table", partial(failing, writer._write_table))
        patch.setattr(writer, "write_json", partial(failing, writer.write_json))
        with pytest.raises(KeyboardInterrupt):
            play(RecordEpisodes(Sampled(length=6, seed=1), tmp_path, "second"), 1)
    lengths = [4] * before + [6] * file.endswith("json")
    if before:
        assert [len(steps) for _, steps in replayed(tmp_path)] == lengths
    play(RecordEpisodes(Sampled(length=3, seed=2), tmp_path), 2).close()
    assert [len(steps) for _, steps in replayed(tmp_path)] == [*lengths, 3, 3]
    assert_true_statistics(tmp_path)


def recording_env(folder, length):
    return RecordEpisodes(Sampled(length=length, seed=length), folder, keep_unfinished=False)


def test_worker_processes_share_a_folder(tmp_path):
    makers = [partial(recording_env, tmp_path, length) for length in (2, 3, 5)]
    envs = gymnasium.vector.AsyncVectorEnv(makers, autoreset_mode="SameStep")
    envs.reset()
    for _ in range(16):
        envs.step(envs.action_space.sample())
    envs.close()
    episodes = replayed(tmp_path)
    assert sorted(len(steps) for _, steps in episodes) == [2] * 8 + [3] * 5 + [5] * 3
    assert all((np.diff([number_in(o["top"]) for o in seen]) == 1).all() for seen, _ in episodes)
    assert_true_statistics(tmp_path)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("ours", [False, True])
def test_a_wrapped_vector_env_gives_each_envs_episodes(tmp_path, mode, ours):
    inner = [Sampled(length=length, seed=length) for length in (2, 3)]
    makers = [lambda env=env: env for env in inner]
    if ours:
        envs = gymreel.make_vec(makers, workers=0, autoreset_mode=mode)
    else:
        envs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    envs = RecordEpisodes(envs, tmp_path, lossless=True, keep_unfinished=False)
    envs.reset(seed=3)
    for _ in range(9):
        ended = np.logical_or(*envs.step(envs.action_space.sample())[2:4])
        if mode == "Disabled" and ended.any():
            envs.reset(options={"reset_mask": ended})
    envs.close()
    played = [episode for env in inner for episode in env.played if len(episode[1]) == env.length]
    np.testing.assert_equal(sorted(replayed(tmp_path), key=lambda episode: len(episode[1])), played)
    assert [e.metadata for e in gymreel.open_dataset(tmp_path)[:2]] == [{"seed": s, "success": True} for s in (3, 4)]


def test_what_cannot_be_recorded_is_refused_when_built(tmp_path):
    with pytest.raises(gymreel.ConfigError, match="Sequence"):
        RecordEpisodes(Sampled(spaces.Sequence(JOINTS)), tmp_path / "set")
    play(RecordEpisodes(Sampled(), tmp_path / "set"), 1)
    with pytest.raises(gymreel.ConfigError, match="other spaces"):
        RecordEpisodes(Sampled(ROBOT, spaces.Discrete(2)), tmp_path / "set")
    with pytest.raises(gymreel.ConfigError, match="20 fps"):
        RecordEpisodes(Sampled(), tmp_path / "set", fps=30)
    with pytest.raises(gymreel.ConfigError, match="other files"):
        RecordEpisodes(Sampled(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


@pytest.mark.parametrize(
    ("names", "joined"),
    [
        (["agent_pos"], ["agent_pos"]),
        (["agent_pos", "environment_state", "goal"], ["agent_pos"]),
        (["gripper", "joint_pos", "object_state"], ["gripper", "joint_pos"]),
        (["position", "velocity"], ["position", "velocity"]),
    ],
)
def test_lerobot_gets_a_state_and_the_replay_the_envs_own_names(tmp_path, names, joined):
    space = spaces.Dict({name: spaces.Box(n, n + 1, (n + 1,)) for n, name in enumerate(names)})
    seen = play(RecordEpisodes(Sampled(space), tmp_path / "set"), 1).env.played[0][0]
    export_lerobot(gymreel.open_dataset(tmp_path / "set"), tmp_path / "copy")
    for folder in (tmp_path / "set", tmp_path / "copy"):
        state = pq.read_table(folder / "data")["observation.state"].to_pylist()
        true = [np.concatenate([observation[name] for name in joined]) for observation in seen[:-1]]
        np.testing.assert_array_equal(np.reshape(state, (4, -1)), true)
        np.testing.assert_equal(replayed(folder)[0][0], seen)
