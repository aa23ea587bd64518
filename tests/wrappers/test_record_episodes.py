import copy
import json
import shutil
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
from gymreel.wrappers import RecordEpisodes
from helpers.recordings import number_in
from helpers.written_sets import JOINTS, PICTURE, ROBOT, WITH_MASK, Sampled, killed_recordings, meta, play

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

_RANDOM = np.random.default_rng(0)
FRAMES = {
    "codes": _RANDOM.integers(0, 6, (32, 32, 3), np.uint8),
    "many codes": _RANDOM.integers(0, 100, (40, 40, 1), np.uint8).repeat(3, axis=2),
    "sprites": _RANDOM.integers(0, 256, (21, 16, 3), np.uint8).repeat(10, axis=0).repeat(10, axis=1),
    "camera": (np.indices((64, 64)).sum(axis=0)[..., None] * [2, 1.5, 1] + _RANDOM.random((64, 64, 3))).astype(
        np.uint8
    ),
}
OF_VERSION_1 = spaces.Dict(
    agent_pos=spaces.Box(0, 9, (2,)),
    grid=spaces.Box(0, 9, (2, 3)),
    mask=spaces.Box(0, 255, (32, 32), np.uint8),
    top=PICTURE,
)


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
    env = RecordEpisodes(Sampled(), tmp_path, "push", lossless=False)
    env.reset(seed=5)
    env.episode_metadata["weights"] = np.arange(2)
    for _ in range(4):
        env.step(env.action_space.sample())
    play(env, 1).close()
    assert [[number_in(o["top"]) for o in seen] for seen, _ in replayed(tmp_path)] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    dataset = gymreel.open_dataset(tmp_path)
    assert [e.metadata for e in dataset] == [{"seed": 5, "success": True, "weights": [0, 1]}, {"success": False}]
    assert (dataset.fps, dataset[1].instruction, dataset.action_space) == (20, "push", JOINTS)
    assert [path.parent.parent.parent.name for path in tmp_path.rglob("*.mp4")] == ["videos"] * 2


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


@pytest.mark.parametrize("before", [0, 2])
def test_a_kill_at_any_file_operation_leaves_a_sound_set_that_the_next_run_tidies(tmp_path, before):
    folders, found = killed_recordings(tmp_path, before), set()
    for folder in folders:
        assert not [*folder.glob("[!.]*/**/.*")], "a draft lies where readers look"
        listed = (
            [len(episode) for episode in gymreel.open_dataset(folder)] if (folder / "meta/info.json").exists() else []
        )
        assert listed in ([4] * before, [4] * before + [6])
        RecordEpisodes(Sampled(WITH_MASK), folder, lossless=False).close()
        assert [path.name for path in folder.glob(".*") if path.is_dir()] == []
        saved = len(list(folder.glob("data/*/*")))
        play(RecordEpisodes(Sampled(WITH_MASK, length=3, seed=2), folder, lossless=False), 1).close()
        lengths = [len(steps) for _, steps in replayed(folder)]
        assert (lengths[: len(listed)], lengths[saved:]) == (listed, [3])
        assert_true_statistics(folder)
        found.add(saved)
    assert found == {before, before + 1}


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e200])
def test_any_number_that_an_env_observes_opens_again_and_harms_no_other_episode(tmp_path, value, bare):
    class Lidar(Sampled):
        def _observe(self):
            observation = super()._observe()
            if self._shown == 2:
                for seen in (observation, self.played[-1][0][-1]):
                    (seen if bare else seen["lidar"])[0] = value
            return observation

    rays = spaces.Box(0, 1, (2,), float)
    env = play(RecordEpisodes(Lidar(rays if bare else spaces.Dict(state=JOINTS, lidar=rays)), tmp_path / "set"), 2)
    env.close()
    export_lerobot(gymreel.open_dataset(env.folder), tmp_path / "copy")
    for folder in (env.folder, tmp_path / "copy"):
        true = [[named(observation, "state") for observation in seen] for seen, _ in env.env.played]
        np.testing.assert_equal([seen for seen, _ in replayed(folder)], true)
        assert 0 < meta(folder, "stats")["observation.state" if bare else "observation.lidar"]["mean"][0] < 1


@pytest.mark.parametrize("broken", ["state", "action", "reward"])
def test_an_episode_that_blows_up_keeps_its_sound_steps(tmp_path, broken):
    class Unstable(Sampled):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            spoilt = np.nan if self._shown == 4 else 0
            return (
                observation + (spoilt if broken == "state" else 0),
                reward + (spoilt if broken == "reward" else 0),
                *rest,
            )

    env = RecordEpisodes(Unstable(JOINTS), tmp_path)
    env.reset()
    with pytest.warns(UserWarning, match=f"up to step 2, where .*{broken}"):
        for step in range(4):
            env.step(env.action_space.sample() * (np.nan if (step, broken) == (2, "action") else 1))
    play(env, 1).close()
    assert [(len(e), e.terminated, e.has_final_observation) for e in gymreel.open_dataset(tmp_path)] == [
        (2, False, True),
        (4, False, True),
    ]


@pytest.mark.parametrize("name", FRAMES)
def test_only_pictures_like_a_cameras_lose_anything_by_default(tmp_path, name):
    class Still(Sampled):
        def _observe(self):
            return FRAMES[name].copy()

    env = play(RecordEpisodes(Still(spaces.Box(0, 255, FRAMES[name].shape, np.uint8)), tmp_path), 1)
    error = np.abs(replayed(env.folder)[0][0][-1]["image"].astype(int) - FRAMES[name]).mean()
    assert (0 < error < 6 and list(tmp_path.rglob("*.mp4"))) if name == "camera" else error == 0


@pytest.mark.parametrize("ours", [False, True])
def test_a_restored_vector_env_records_no_jump(tmp_path, ours):
    envs = gymreel.make_vec("CartPole-v1", 2, workers=0) if ours else gymnasium.make_vec("CartPole-v1", 2, "sync")
    envs, right = RecordEpisodes(envs, tmp_path), np.ones(2, int)
    envs.reset(seed=0)
    while not envs.step(right)[2].any():
        pass
    saved, future = gymreel.snapshot(envs), [envs.step(right)[0] for _ in range(25)]
    gymreel.restore(envs, saved)
    np.testing.assert_array_equal([envs.step(right)[0] for _ in range(25)], future)
    envs.close()
    for episode in gymreel.open_dataset(tmp_path):  # the cart only ever gains speed
        speeds = [episode.sensors_at(step)["state"][1] for step in range(len(episode) + 1)]
        np.testing.assert_allclose(np.diff(speeds), 0.195, atol=0.01)


def test_a_set_of_version_1_opens_whole_and_takes_more_episodes(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/recorded_v1.zip", tmp_path)
    assert meta(tmp_path, "gymreel")["version"] == 1
    env = Sampled(OF_VERSION_1, spaces.Dict(arm=JOINTS, grip=spaces.Discrete(2)))
    (old, _), *_ = before = replayed(tmp_path)
    assert [number_in(observation["top"]) for observation in old] == [0, 1, 2, 3, 4]
    assert [
        (observation["agent_pos"][0], observation["grid"][1, 2], observation["mask"][0, 0]) for observation in old
    ] == [(n, n, n) for n in range(5)]
    assert gymreel.open_dataset(tmp_path)[0].metadata == {"seed": 7, "success": True}
    play(RecordEpisodes(env, tmp_path), 1).close()
    *again, (new, _) = replayed(tmp_path)
    np.testing.assert_equal(again, before)
    np.testing.assert_equal([o["grid"] for o in new], [o["grid"] for o in env.played[0][0]])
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
    for name, options in {"folder": {"folder": 3}, "lossless": {"lossless": "no"}, "fps": {"fps": "20"}}.items():
        with pytest.raises(gymreel.ConfigError, match=name):
            RecordEpisodes(Sampled(), **{"folder": tmp_path / "set"} | options)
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


class Helped(Sampled):
    """A person takes over at the second step. `force` is 0 at first, and absent at the third step."""

    def step(self, action):
        step = len(self.played[-1][1])
        helped = {"human": {"arm": np.float32([1, 1, 1])}, "bumped": True} if step == 1 else {}
        *outcome, info = super().step(helped.get("human", action))
        force = {} if step == 2 else {"force": [0.0, 0.5, None, 2.0][step]}
        return *outcome, info | helped | {"sensors": {"tip": np.float32([step, 7]), **force}}


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_info_entries_become_labels_and_the_action_is_the_one_that_ran(tmp_path, mode):
    make, given = partial(Helped, JOINTS, spaces.Dict(arm=JOINTS)), np.zeros((2, 3) if mode else 3, np.float32)
    env = gymnasium.vector.SyncVectorEnv([make, make], autoreset_mode=mode) if mode else make()
    labels = {"bumped": False, "sensors.tip": [0, 0], "sensors.force": np.nan}
    env = RecordEpisodes(env, tmp_path / "set", labels=labels, executed_action="human")
    env.reset()
    for _ in range(4):
        env.step({"arm": given})
    env.close()
    for episode in gymreel.open_dataset(export_lerobot(gymreel.open_dataset(env.folder), tmp_path / "copy")):
        assert episode.actions[:, 0].tolist() == [0, 1, 0, 0]
        assert episode.labels["intervened"].tolist() == episode.labels["bumped"].tolist() == [False, True, False, False]
        np.testing.assert_array_equal(episode.labels["policy_action"], np.zeros((4, 3)))
        np.testing.assert_array_equal(episode.labels["sensors.force"], [0, 0.5, np.nan, 2])
        assert (episode.labels["sensors.tip"][3].tolist(), list(episode.observations)) == ([3, 7], ["state"])


def test_labels_that_cannot_be_kept_are_named(tmp_path):
    def record(folder, **options):
        return play(RecordEpisodes(Helped(JOINTS, spaces.Dict(arm=JOINTS)), tmp_path / folder, **options), 1)

    force = gymreel.open_dataset(record("set", labels="sensors.force").folder)[0].labels["sensors.force"]
    np.testing.assert_array_equal(force, [0, 0.5, np.nan, 2])
    for words, options in {
        "other spaces, labels": {"folder": "set"},
        "no bumped.*'bumped': False": {"folder": "a", "labels": ["bumped"]},
        "sensors must be a flag": {"folder": "b", "labels": ["sensors"]},
        "sensors.force is .*0.5.* bool": {"folder": "c", "labels": {"sensors.force": False}},
    }.items():
        with pytest.raises(ValueError, match=words):
            record(**options)
