import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import gymreel
from gymreel import make_vec
from helpers.recordings import number_in, numbered_frames, numbers, write_aloha

EPISODES, STEPS = 7, 3


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Frame t of episode i shows the number 3 i + t."""
    folder = tmp_path_factory.mktemp("recording")
    for index in range(EPISODES):
        cameras = {"cam_high": numbered_frames(STEPS, first=index * STEPS)}
        path = folder / f"episode_{index}.hdf5"
        write_aloha(path, numbers(STEPS, seed=index), numbers(STEPS), cameras, f"fold the café's towel {index}")
    return folder


def replay(recording, num_envs, workers, **options):
    return make_vec("gymreel/BimanualReplay-v0", num_envs, workers, dataset=recording, **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_envs_share_the_episodes_out(recording, workers):
    with replay(recording, 3, workers, cameras=[]) as envs:
        played = np.array([envs.reset(seed=None if lap else 0)[1]["episode_index"] for lap in range(3)])
    assert len(set(played[:2].flat)) == 6
    assert sorted(index for column in played.T for index in set(column)) == list(range(EPISODES))


def test_there_may_be_more_envs_than_episodes(recording):
    with replay(recording, 9, 2, cameras=[]) as envs:
        assert set(envs.reset(seed=0)[1]["episode_index"]) == set(range(EPISODES))


@pytest.mark.parametrize(("workers", "start_method"), [(3, "fork"), (2, "spawn")])
def test_workers_give_the_same_while_the_callers_own_decoding_is_under_way(recording, workers, start_method):
    options = {"instruction_in_observation": True, "image_size": (16, 16)}
    with (
        replay(recording, 3, 0, **options) as here,
        replay(recording, 3, 0, **options) as under_way,
    ):
        under_way.reset()
        with replay(recording, 3, workers, start_method=start_method, **options) as there:
            expected = here.reset(seed=4)
            assert data_equivalence(there.reset(seed=4), expected, exact=True)
            assert expected[0]["instruction"][0].startswith("fold the café's towel")
            for _ in range(10):
                tokens = expected[-1]["recorded_tokens"]
                expected = here.step(tokens)
                assert data_equivalence(there.step(tokens), expected, exact=True)


def test_each_env_plays_the_episode_it_is_told_to_and_frames_may_be_compressed(recording):
    with replay(recording, 3, 2, JpegCompression={}) as envs:
        observations, _ = envs.reset(options=[{"episode": 5}, {"episode": 5, "start": 1}, {"episode": 0}])
    assert [number_in(gymreel.frames.decode(data)) for data in observations["cam_high"]] == [15, 16, 0]


@pytest.mark.parametrize("env_id", ["gymreel/Replay-v0", "gymreel/BimanualReplay-v0"])
def test_a_recording_is_opened_once_with_its_options(recording, env_id):
    options = {"dataset": recording, "episodes": [4, 1, 6], "swap_red_blue": True, "state_key": "action"}
    if "Bimanual" in env_id:
        options |= {"tokenizer": "quantile", "vocab_size": 16}
    with make_vec(env_id, 3, 0, **options) as once, make_vec(lambda: gymreel.make(env_id, **options), 3, 0) as thrice:
        assert len(set(map(id, once.get_attr("dataset")))) == 1
        assert data_equivalence(once.reset(seed=0), thrice.reset(seed=0), exact=True)
