import copy
import json
import multiprocessing
import pickle
import subprocess
import sys
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import gymreel
from gymreel import ConfigError, DatasetError
from helpers import recordings as r

PLAIN, TOKENS = "gymreel/Replay-v0", "gymreel/BimanualReplay-v0"
FIRSTS, LENGTHS = (0, 1, 6, 15), (1, 5, 9, 40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One camera is large enough to be decoded on threads, and the other is not."""
    root = tmp_path_factory.mktemp("set")
    for number, (first, length) in enumerate(zip(FIRSTS, LENGTHS, strict=True)):
        cameras = {
            "top": r.numbered_frames(length, first, (96, 96)),
            "wrist": r.numbered_frames(length, 100 + first, (16, 32)),
        }
        r.write_aloha(
            root / f"episode_{number}.hdf5", r.numbers(length, seed=number), None, cameras, f"täsk {number}!", True
        )
    return root


def play(env, **reset):
    """The numbers on one episode's top frames."""
    observation, info = env.reset(**reset)
    seen, is_over = [r.number_in(observation["top"])], False
    while not is_over:
        observation, _, terminated, truncated, info = env.step(info.get("recorded_tokens", info["recorded_action"]))
        seen.append(r.number_in(observation["top"]))
        is_over = terminated or truncated
    return seen


def expected(episode, start=0):
    frames = list(range(FIRSTS[episode] + start, FIRSTS[episode] + LENGTHS[episode]))
    return frames + frames[-1:]


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize("env_id", [PLAIN, TOKENS])
@pytest.mark.parametrize("options", [{}, {"cameras": []}, {"instruction_in_observation": True, "image_size": (8, 9)}])
def test_the_demo_passes_gymnasiums_checks(env_id, options):
    check_env(gymnasium.make(env_id, instruction_sampling="mixed", **options).unwrapped)


def test_resets_walk_a_seeded_shuffle_without_repeats(folder):
    def order(seed, **options):
        env = gymnasium.make(PLAIN, dataset=folder, **options)
        return [env.reset(seed=None if turn else seed)[1]["episode_index"] for turn in range(24)]

    laps = np.reshape(order(0), (6, 4))
    assert (np.sort(laps) == range(4)).all()
    assert len(np.unique(laps, axis=0)) > 1
    assert order(0) == order(0, cameras=[]) != order(1)
    assert order(5, shuffle=False) == [0, 1, 2, 3] * 6


@pytest.mark.parametrize("cache_mb", [0, 0.5, 10])
def test_any_mix_of_resets_gives_the_right_frames(folder, cache_mb):
    env, chance = gymnasium.make(TOKENS, dataset=folder, cache_mb=cache_mb), np.random.default_rng(0)
    env.reset(seed=0)
    for _ in range(40):
        episode = int(chance.integers(4))
        start = int(chance.integers(LENGTHS[episode]))
        assert play(env, options={"episode": episode, "start": start}) == expected(episode, start)
        seen = play(env)
        assert seen == expected(FIRSTS.index(seen[0]))
        env.reset()[0]["top"][:] = 255  # abandoned and scribbled on


def test_the_cache_spares_the_second_decoding(tmp_path):
    path = r.write_aloha(tmp_path / "0.hdf5", r.numbers(40), cameras={"top": r.numbered_frames(40, 15)})
    env = gymnasium.make(PLAIN, dataset=path, cache_mb=1)
    assert play(env) == play(env) == expected(3)
    path.unlink()
    assert play(env) == play(env) == expected(3)


def test_rewards_and_per_arm_errors(tmp_path):
    actions = np.zeros((3, 14), np.float32)
    actions[1, :13] = 4  # the last joint is constant
    path = r.write_aloha(tmp_path / "0.hdf5", actions)
    env = gymnasium.make(PLAIN, dataset=path)
    env.reset()
    _, reward, _, _, info = env.step(np.eye(14)[0] * 2 + np.eye(14)[13] * 0.25)
    assert (reward, info["left_error"], info["right_error"]) == pytest.approx((-0.75 / 14, 0.5 / 7, 0.25 / 7))

    env = gymnasium.make(TOKENS, dataset=path, vocab_size=5)
    tokens = env.reset()[1]["recorded_tokens"]
    tokens[:2] = 1
    _, reward, _, _, info = env.step(tokens)
    assert (reward, info["left_error"], info["right_error"]) == pytest.approx((12 / 14, 0.5 / 7, 0))

    env = gymnasium.make(TOKENS, dataset=path, vocab_size=5, reward=lambda action, label: (action - label).sum())
    env.reset()
    assert env.step(tokens)[1] == 2


def test_recorded_rewards(tmp_path, folder):
    path = r.write_aloha(tmp_path / "0.hdf5", r.numbers(2), extra={"reward": [0.5, 3]})
    env = gymnasium.make(PLAIN, dataset=path, reward="recorded")
    env.reset()
    assert [env.step(np.zeros(14))[1] for _ in range(2)] == [0.5, 3]
    with pytest.raises(DatasetError, match="no rewards"):
        gymnasium.make(PLAIN, dataset=folder, reward="recorded")


def test_bounds_are_the_whole_recordings_and_a_saved_tokenizer_loads(folder, tmp_path):
    whole, part = (gymnasium.make(TOKENS, dataset=folder, episodes=chosen).unwrapped for chosen in (None, [0]))
    assert part.tokenizer == whole.tokenizer
    assert gymnasium.make(PLAIN, dataset=whole.dataset[:1]).action_space == whole.dataset.action_space
    gymreel.fit_tokenizer("uniform", whole.dataset[1:2], vocab_size=16).save(tmp_path / "tokens.json")
    env = gymnasium.make(TOKENS, dataset=whole.dataset, episodes=[3], tokenizer=str(tmp_path / "tokens.json"))
    assert (env.action_space.nvec.max(), play(env)) == (16, expected(3))


def test_a_preset_gives_its_robot_to_an_open_dataset_that_has_none(folder):
    ds = gymreel.make("agilex", dataset=gymreel.open_dataset(folder)).unwrapped.dataset
    np.testing.assert_array_equal(ds[1].actions, gymreel.open_dataset(folder, robot="agilex")[1].actions)
    with pytest.raises(ConfigError, match="robot cannot change"):
        gymreel.make("aloha", dataset=ds)


def test_mixed_instructions_are_drawn_by_kind_and_point_at_their_embedding(tmp_path):
    r.write_agilex(tmp_path / "0.tfrecord", r.numbers(1))
    texts = {
        "instruction": "0",
        "simplified_instruction": ["1"],
        "expanded_instruction": [str(n) for n in range(2, 12)],
    }
    (tmp_path / "expanded_instruction_gpt-4-turbo.json").write_text(json.dumps(texts))
    for number in range(11):
        (tmp_path / f"lang_embed_{number}.pt").write_text("never loaded")
    assert gymnasium.make(PLAIN, dataset=tmp_path).reset()[1]["lang_embed"].endswith("lang_embed_0.pt")
    env = gymnasium.make(PLAIN, dataset=tmp_path, instruction_sampling="mixed")
    infos = [env.reset(seed=None if turn else 0)[1] for turn in range(900)]
    assert all(250 < count < 350 for count in Counter(min(int(info["instruction"]), 2) for info in infos).values())
    for info in infos:
        path = tmp_path / f"lang_embed_{info['instruction']}.pt"
        assert info.get("lang_embed") == (str(path) if path.exists() else None)
    assert [env.reset(seed=None if turn else 0)[1]["instruction"] for turn in range(9)] == [
        i["instruction"] for i in infos[:9]
    ]


def test_cameras_render_side_by_side(folder):
    env = gymnasium.make(PLAIN, dataset=folder, render_mode="rgb_array")
    env.reset(options={"episode": 2, "start": 3})[0]["top"][:] = 0
    picture = env.render()
    assert (picture.shape, r.number_in(picture[:, :96]), r.number_in(picture[:, 96:])) == ((96, 288, 3), 9, 109)
    assert env.metadata["render_fps"] == 50


def _finish(env, results):
    results.put([r.number_in(env.step(np.zeros(14))[0]["top"]) for _ in range(40)] + play(env))


def test_a_running_env_pickles_copies_and_survives_a_fork(folder):
    env, context = gymnasium.make(PLAIN, dataset=folder, shuffle=False), multiprocessing.get_context("fork")
    env.reset(options={"episode": 3})
    results = context.Queue()
    child = context.Process(target=_finish, args=(env, results), daemon=True)
    child.start()
    for twin in (pickle.loads(pickle.dumps(env)), copy.deepcopy(env), env):
        _finish(twin, results)
    assert [results.get(timeout=60) for _ in range(4)] == [expected(3)[1:] + expected(0)] * 4
    child.join()


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_gymnasiums_vector_envs_keep_frames_text_and_labels(folder, mode):
    envs = gymnasium.make_vec(TOKENS, 2, mode, dataset=folder, instruction_in_observation=True)
    observations, info = envs.reset(seed=0)
    for _ in range(60):
        for row, (episode, step) in enumerate(zip(info["episode_index"], info["step"], strict=True)):
            assert r.number_in(observations["top"][row]) == expected(episode)[step]
            assert observations["instruction"][row] == f"täsk {episode}!"
        observations, rewards, _, _, info = envs.step(info["recorded_tokens"])
        assert (rewards == (info["step"] > 0)).all()
    envs.close()


def test_a_damaged_frame_raises_at_its_own_step(tmp_path):
    images = r.padded_jpegs(r.numbered_frames(30))
    images[20, 640:] = 0
    path = r.write_aloha(tmp_path / "0.hdf5", r.numbers(30), extra={"observations/images/top": images})
    env = gymnasium.make(PLAIN, dataset=path)
    env.reset()
    assert [r.number_in(env.step(np.zeros(14))[0]["top"]) for _ in range(19)] == list(range(1, 20))
    with pytest.raises(DatasetError, match=r"0\.hdf5, frame 20"):
        env.step(np.zeros(14))


@pytest.mark.parametrize(
    ("env_id", "action", "cause"),
    [
        (PLAIN, np.zeros(7), "shape"),
        (PLAIN, np.zeros((2, 14)), "shape"),
        (PLAIN, [np.nan] + [0] * 13, "NaN or infinite at left_waist"),
        (TOKENS, np.full(14, 256), "256"),
        (TOKENS, np.full(14, -1), "-1"),
        (TOKENS, np.full(14, 0.5), "0.5|float|whole"),
        (TOKENS, np.zeros(13, int), "14 whole-number tokens"),
    ],
)
def test_a_wrong_action_is_refused_and_costs_no_step(folder, env_id, action, cause):
    env = gymnasium.make(env_id, dataset=folder, cameras=[])
    env.reset(options={"episode": 1})
    with pytest.raises(ValueError, match=cause):
        env.step(action)
    assert env.step(np.zeros(14, int))[4]["step"] == 1


def test_wrong_use_is_named(folder):
    env = gymnasium.make(TOKENS, dataset=folder)
    for options, cause in [
        ({"episode": 4}, "from 0 to 3"),
        ({"episode": 1, "start": 5}, "from 0 to 4"),
        ({"epsiode": 0}, "mean"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            env.reset(options=options)
    play(env)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(14, int))
    for options, cause in [
        ({"cameras": ["tpo"]}, "did you mean 'top'"),
        ({"tokenizer": "unifrom"}, "did you mean 'uniform'"),
        ({"image_size": (0, 3)}, "image_size"),
        ({"dataset": env.unwrapped.dataset, "swap_red_blue": True}, "open already"),
    ]:
        with pytest.raises(ValueError, match=cause):
            gymnasium.make(TOKENS, **{"dataset": folder, **options})


@pytest.mark.parametrize("kind", ["hdf5", "video"])
def test_300_episodes_replay_with_64_open_files(tmp_path, kind):
    if kind == "video":
        sets = pytest.importorskip("helpers.lerobot_sets")
        sets.write_v2(tmp_path, sets.episodes_of([2] * 300, (sets.TOP, sets.WRIST)), codec="mpeg4")
    for number in range(300 * (kind == "hdf5")):
        cameras = dict.fromkeys(("top", "wrist"), r.numbered_frames(2))
        r.write_aloha(tmp_path / f"{number}.hdf5", r.numbers(2), cameras=cameras, compression="lzf")
    script = f"""
import resource, gymnasium, gymreel
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
env = gymnasium.make({PLAIN!r}, dataset={str(tmp_path)!r})
peaks = []
for _ in range(900):
    env.step(env.step(env.reset()[1]["recorded_action"])[4]["recorded_action"])
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[-1] / peaks[300])
"""
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) < 1.1


@pytest.mark.parametrize("env_id", [PLAIN, TOKENS])
def test_a_snapshot_fits_only_the_episodes_that_it_was_taken_in(tmp_path, env_id):
    for name, seed in (("ours", 0), ("copy", 0), ("other", 5)):
        for number in range(2):
            r.write_aloha(tmp_path / name / f"episode_{number}.hdf5", r.numbers(9, seed=seed + number))
    env = gymnasium.make(env_id, dataset=tmp_path / "ours")
    env.reset(seed=0)
    gymreel.restore(gymnasium.make(env_id, dataset=tmp_path / "copy"), saved := gymreel.snapshot(env))
    for other in ({"dataset": tmp_path / "other"}, {"dataset": tmp_path / "ours", "episodes": [1, 0]}):
        with pytest.raises(gymreel.SnapshotError, match="other episodes"):
            gymreel.restore(gymnasium.make(env_id, **other), saved)
