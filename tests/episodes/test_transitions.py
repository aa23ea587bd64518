import pickle
from unittest import mock

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gymreel import ConfigError, batches, fit_io, open_dataset
from gymreel.episodes import Track
from helpers.recordings import (
    RLDS_FEATURES,
    number_in,
    numbered_frames,
    numbers,
    rlds_episode,
    write_agilex,
    write_aloha,
    write_rlds,
)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    """Episodes of 1, 5 and 9 steps. Frames and actions count on through them."""
    root = tmp_path_factory.mktemp("set")
    for number, (first, length) in enumerate([(0, 1), (1, 5), (6, 9)]):
        actions = np.arange(first, first + length, dtype=np.float32)[:, None].repeat(14, axis=1)
        write_agilex(root / f"{number}.tfrecord", actions, cameras={"top": numbered_frames(length, first)})
    return open_dataset(root, robot="raw")


def test_a_terminal_last_step_is_kept_and_repeats_its_observation(ds):
    transitions = list(ds.transitions())
    assert [t.action[0] for t in transitions] == list(range(15))
    for observation, action, reward, following, terminated, truncated in transitions:
        is_last = action[0] in (0, 5, 14)
        assert (number_in(observation["top"]), number_in(following["top"])) == (action[0], action[0] + (not is_last))
        assert (reward, terminated, truncated) == (0, is_last, False)


@pytest.mark.parametrize(("last_reward", "kept"), [(0, 3), (2, 4), (-1, 4)])
def test_a_truncated_last_step_is_kept_for_its_reward_alone(tmp_path, last_reward, kept):
    with h5py.File(tmp_path / "0.h5", "w") as file:
        file.update(action=numbers(4), state=np.arange(4.0)[:, None], reward=[0.0, 1, 0, last_reward])
    transitions = list(open_dataset(tmp_path).transitions())
    assert [t.truncated for t in transitions] == [False] * (kept - 1) + [True]
    assert sum(t.reward for t in transitions) == 1 + last_reward
    assert transitions[-1].next_observation["state"] == 3


def test_the_real_gr1_set_keeps_its_rewards_and_terminations(samples):
    transitions = list(open_dataset(samples / "lerobot-v20-gr1").transitions(cameras=[]))
    assert (sum(t.reward for t in transitions), sum(t.terminated for t in transitions)) == (5, 5)


def test_imitation_keeps_every_step(ds):
    transitions = ds.transitions(next_observation=False, cameras=[], instruction_in_observation=True)
    assert [(t.action[0], t.terminated) for t in transitions] == [(n, n in (0, 5, 14)) for n in range(15)]
    assert transitions[-1].next_observation == {}
    assert transitions.sample(2).observation["instruction"] == ["fold the towel"] * 2
    with pytest.raises(IndexError):
        transitions[15]


@given(st.integers(1, 12), st.booleans())
def test_chunks_stay_inside_their_episode(ds, horizon, with_next):
    for chunk in ds.transitions(horizon, with_next, cameras=[]):
        start = int(chunk.observation["state"][0])
        end = next(end for end in (1, 6, 15) if end > start)
        real = list(range(start, min(start + horizon, end)))
        assert chunk.action[:, 0].tolist() == real + real[-1:] * (horizon - len(real))
        assert chunk.mask.tolist() == [step < len(real) for step in range(horizon)]
        assert not with_next or chunk.next_observation["state"][0] == min(real[-1] + 1, end - 1)


def test_a_recorded_final_observation_makes_a_last_transition(tmp_path):
    episode = rlds_episode(numbers(4), numbers(4, seed=1), numbered_frames(4), is_terminal=True)
    transitions = open_dataset(write_rlds(tmp_path, RLDS_FEATURES, {"train": [[episode]]})).transitions()
    assert [(t.reward, t.terminated, t.truncated) for t in transitions] == [(0, 0, 0), (1, 0, 0), (2, 1, 0)]
    assert number_in(transitions[-1].next_observation["top"]) == 3


def test_samples_are_seeded_and_stacked(ds):
    first, second = ds.transitions(image_size=(16, 24), seed=3), ds.transitions(cameras=[], seed=3)
    batch = first.sample(40)
    assert batch.observation["top"].shape == (40, 16, 24, 3)
    assert [number_in(frame) for frame in batch.observation["top"]] == batch.action[:, 0].tolist()
    np.testing.assert_array_equal(batch.action, second.sample(40).action)
    assert (batch.action != second.sample(40).action).any()
    np.testing.assert_array_equal(first.sample(9, seed=1).action, second.sample(9, seed=1).action)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_it_feeds_torch_workers(ds, start_method):
    data = pytest.importorskip("torch.utils.data")
    transitions = ds.transitions(horizon=2)
    transitions.sample(4)  # decoding threads are running when the workers start
    batches = list(data.DataLoader(transitions, batch_size=5, num_workers=1, multiprocessing_context=start_method))
    assert [number_in(f.numpy()) for batch in batches for f in batch.observation["top"]] == list(range(15))
    assert batches[0].mask.shape == (5, 2)


def test_split_divides_by_episode(ds):
    first, second = ds.split(0.67, seed=1)
    assert (len(first), sorted(first.ids + second.ids)) == (2, ds.ids)
    assert ds.split(0.67, seed=1)[0].ids == first.ids
    assert len({ds.split(0.01, seed)[0].ids[0] for seed in range(20)}) == 3


@pytest.mark.parametrize("lengths", [(1,), (1, 5, 9), (30_000, 7, 25_000, 100)])
def test_stats_equal_numpys_over_the_real_rows(tmp_path, lengths):
    episodes = [numbers(length, 3, seed) + seed for seed, length in enumerate(lengths)]
    for number, actions in enumerate(episodes):
        write_aloha(tmp_path / f"{number}.hdf5", actions, actions * 2)
    stats, rows = open_dataset(tmp_path).stats, np.concatenate(episodes, dtype=float)
    expected = {name: getattr(rows, name)(axis=0) for name in ("mean", "std", "min", "max")}
    expected["q01"], expected["q99"] = np.quantile(rows, [0.01, 0.99], axis=0)
    for name, values in expected.items():
        np.testing.assert_allclose(stats["action"][name], values, atol=1e-12)
        np.testing.assert_allclose(stats.state[name], values * 2, atol=1e-12)


def plain_transition(episode, step, count, n_step, gamma, offsets):
    """One transition, worked out step by step. `count` of the episode's steps make a transition."""
    reward, discount, stop = 0.0, 1.0, step
    while stop < min(step + n_step, count):
        reward, discount, stop = reward + discount * float(episode.rewards[stop]), discount * gamma, stop + 1
    terminated = episode.terminated and stop == len(episode)
    following = stop if stop < len(episode) or episode.has_final_observation else stop - 1
    seen = [[episode.sensors_at(max(t + offset, 0))["state"] for offset in offsets] for t in (step, following)]
    return (
        *seen,
        episode.actions[step],
        reward,
        0.0 if terminated else discount,
        terminated,
        stop == count and not terminated,
    )


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    """Episodes that terminate and time out, with and without a final observation, and how many transitions each has."""
    root = tmp_path_factory.mktemp("endings")
    for number, (length, terminates, last_reward) in enumerate(
        [(6, 1, 1), (1, 1, 0), (1, 0, 0), (5, 0, 0), (4, 0, 2), (9, 1, 3)]
    ):
        rewards = np.append(numbers(length - 1, 1, number), last_reward)
        with h5py.File(root / f"{number}.h5", "w") as file:
            file.update(action=numbers(length, 2, number), state=numbers(length, 3, number + 9), reward=rewards)
            file["terminated"] = (np.arange(length) == length - 1) & bool(terminates)
    return open_dataset(root).trim({"5.h5": (2, 7)}), [6, 1, 0, 4, 4, 5]


@given(st.integers(1, 7), st.sampled_from([0, 0.5, 0.99, 1]), st.sampled_from([1, 3, [-4, -2, 0]]), st.booleans())
def test_n_step_returns_discounts_and_histories_are_those_of_a_plain_loop(endings, n_step, gamma, history, is_large):
    ds, counts = endings
    offsets = history if isinstance(history, list) else range(1 - history, 1)
    expected = [
        plain_transition(episode, step, count, n_step, gamma, offsets)
        for episode, count in zip(ds, counts, strict=True)
        for step in range(count)
    ]
    with mock.patch("gymreel.episodes.transitions._MOST_LOADED_BYTES", 0 if is_large else 1 << 20):
        buffer = pickle.loads(pickle.dumps(ds.transitions(n_step=n_step, gamma=gamma, history=history)))
        every, batch = list(buffer), buffer.sample(50, seed=0)
    drawn = [expected[index] for index in np.random.default_rng(0).integers(len(expected), size=50)]
    for t, right in [*zip(every, expected, strict=True), (batch, zip(*drawn, strict=True))]:
        states = t.observation["state"], t.next_observation["state"]
        for found, value in zip(
            (*states, t.action, t.reward, t.discount, t.terminated, t.truncated), right, strict=True
        ):
            np.testing.assert_allclose(found, value, atol=1e-12)


def test_a_discount_comes_with_every_kind_of_transition(endings):
    ds = endings[0][:1]
    assert [t.discount for t in ds.transitions()] == [1, 1, 1, 1, 1, 0]
    chunks = ds.transitions(horizon=2, gamma=0.5)
    assert [t.discount for t in chunks] == [0.25] * 4 + [0, 0]
    assert chunks[0].reward == pytest.approx(ds[0].rewards[0] + 0.5 * ds[0].rewards[1])
    assert chunks.sample(3).mask.shape == (3, 2)


@pytest.mark.parametrize("options", [{"gamma": 99}, {"n_step": 0}, {"n_step": True}, {"history": 1.5}, {"cache": True}])
def test_wrong_options_are_named(ds, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        ds.transitions(**options)


@pytest.mark.parametrize("is_cached", [False, True])
def test_frame_histories_stay_inside_their_episode(ds, tmp_path, monkeypatch, is_cached):
    monkeypatch.setattr("gymreel.episodes.decoding.random_access.TINY_FRAME_BYTES", 0)
    batch = ds.transitions(n_step=2, history=3, cache=tmp_path if is_cached else None).sample(30)
    for observation in (batch.observation, batch.next_observation):
        shown = [[number_in(frame) for frame in frames] for frames in observation["top"]]
        assert shown == observation["state"][..., 0].tolist()


def test_the_frame_cache_fills_in_blocks_and_is_shared_with_batches(ds, tmp_path):
    cut = ds.trim({ds.ids[2]: (2, -2)})
    buffer = cut.transitions(image_size=(16, 24), cache=tmp_path)
    buffer.__getitems__([0, 1, 6])  # one step of each episode
    with mock.patch.object(Track, "read", side_effect=AssertionError("a frame was decoded")):
        again = pickle.loads(pickle.dumps(buffer))
        assert [number_in(t.observation["top"]) for t in again] == [*range(6), *range(8, 13)]
        assert len(list(batches(cut, fit_io(cut, image_size=(16, 24)), 4, cache=tmp_path))) == 3
