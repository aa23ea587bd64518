"""Views of a dataset, and its columns, against plain slices of what was recorded."""

import pickle

import numpy as np
import pytest

from gymreel import ConfigError, DatasetError, open_dataset
from gymreel.episodes import Part, RawTrack, Reader, Scan, formats, register_format
from gymreel.episodes.statistics import column_statistics

LENGTHS = (9, 1, 14, 6)


def recorded(number):
    """Odd episodes have a final observation, and the last one is stored in single precision."""
    random, steps = np.random.default_rng(number), LENGTHS[number]
    seen, dtype = steps + number % 2, np.float32 if number == 3 else float
    return {
        "action": random.normal(size=(steps, 3)).astype(dtype),
        "state": random.normal(size=(seen, 2)).astype(dtype),
        "reward": random.normal(size=steps),
        "phase": np.arange(steps) // 2,
        "texts": [f"task {number}.{step // 4}" for step in range(steps)],
        "top": random.integers(0, 255, (seen, 4, 6, 3), np.uint8),
        "depth": random.integers(0, 65535, (seen, 4, 6, 1), np.uint16),
        "points": random.normal(size=(steps, 5 + number, 3)).astype(np.float32),
    }


def raw_track(path, values):
    places = np.array([(step * values[0].nbytes, values[0].nbytes) for step in range(len(values))])
    return RawTrack(path, values.shape[1:], places, dtype=values.dtype.name)


class Numbered(Reader):
    name = "numbered"

    @classmethod
    def find(cls, tree):
        return tree.folders_holding("0.top")

    def parts(self):
        return [Part(f"{n}.top", [str(n // 2)], [f"{n}.top"], ("train", "val")[n % 2]) for n in range(len(LENGTHS))]

    def scan(self, part):
        values = recorded(number := int(part.name[0]))
        tracks = {
            name: raw_track(self.tree.path(f"{number}.{name}"), values[name]) for name in ("top", "depth", "points")
        }
        yield Scan(
            part.ids[0],
            values["action"],
            {"state": values["state"]},
            arrays={"points": tracks.pop("points")},
            cameras=tracks,
            labels={"phase": values["phase"], "operator": np.full(LENGTHS[number], number)},
            rewards=values["reward"],
            terminated=number != 2,
            has_final_observation=bool(number % 2),
            instruction=values["texts"][0],
            later_instructions=list(enumerate(values["texts"]))[4::4],
            metadata={"success": np.bool_(number), "seed": number},
            assumed=["red comes first"],
        )


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "READERS", list(formats.READERS))
    register_format(Numbered)
    for number in range(len(LENGTHS)):
        for name in ("top", "depth", "points"):
            recorded(number)[name].tofile(tmp_path / f"{number}.{name}")
    return tmp_path


@pytest.fixture
def ds(root):
    return open_dataset(root, split="all", episodes=["train/0", "val/0", "train/1", "val/1"])


@pytest.mark.parametrize("seed", range(8))
def test_a_trimmed_view_is_a_slice_of_everything(ds, seed):
    random = np.random.default_rng(seed)
    spans = [sorted(random.choice(length + 1, 2, replace=False).tolist()) for length in LENGTHS]
    starts = {name: (start, None) for name, (start, _) in zip(ds.ids, spans, strict=True)}
    view = ds.trim(starts).trim({name: (None, stop - start) for name, (start, stop) in zip(ds.ids, spans, strict=True)})
    view = pickle.loads(pickle.dumps(view))
    kept = [{name: values[slice(*span)] for name, values in recorded(n).items()} for n, span in enumerate(spans)]
    for number, (episode, expected, (start, stop)) in enumerate(zip(view, kept, spans, strict=True)):
        found = {"action": episode.actions, "reward": episode.rewards, **episode.observations, **episode.labels}
        found |= {"top": episode.frames("top"), "depth": episode.frames("depth"), "points": episode.array("points")}
        found["texts"] = [episode.instruction, *map(episode.instruction_at, range(1, len(episode)))]
        for name, values in expected.items():
            np.testing.assert_array_equal(list(found[name]), values)
        assert (episode.first_step, found["operator"].tolist()) == (start, [number] * (stop - start))
        is_cut = stop < LENGTHS[number]
        assert episode.terminated == view.terminated[number] == (number != 2 and not is_cut)
        assert episode.has_final_observation == view.has_final_observation[number] == (is_cut or bool(number % 2))
        if episode.has_final_observation:
            for state in (
                episode.sensors_at(len(episode))["state"],
                view.sensor_columns["state"].at(number, len(episode)),
            ):
                np.testing.assert_array_equal(state, recorded(number)["state"][stop])
            np.testing.assert_array_equal(episode.track("top").read([len(episode)])[0], recorded(number)["top"][stop])
    actions, states = (np.concatenate([each[name] for each in kept]) for name in ("action", "state"))
    assert view.lengths.tolist() == [stop - start for start, stop in spans]
    assert view.last_rewards.tolist() == [each["reward"][-1] for each in kept]
    np.testing.assert_array_equal(view.bounds("state"), [states.min(axis=0), states.max(axis=0)])
    np.testing.assert_allclose(view.stats.action.q01, np.quantile(actions, 0.01, axis=0))
    np.testing.assert_array_equal(np.concatenate(list(view.action_column.blocks(rows=1 + seed))), actions)
    episodes = np.arange(4).repeat(view.lengths)
    steps = np.concatenate([np.arange(length) for length in view.lengths])
    assert view.instructions_at(episodes, steps) == [text for each in kept for text in each["texts"]]
    assert view.whole.lengths.tolist() == [9, 14, 1, 6]


def test_a_column_gathers_windows_and_refuses_steps_outside(ds):
    found = ds.action_column.at([[2], [3]], [[0, 13], [5, 5]])
    np.testing.assert_array_equal(found, [recorded(2)["action"][[0, 13]], recorded(3)["action"][[5, 5]]])
    assert (ds.action_column.shape, ds.reward_column.shape, found.dtype) == ((3,), (), float)
    for column, episode, step in (
        (ds.action_column, 3, 6),
        (ds.action_column, 0, -1),
        (ds.sensor_columns["state"], 0, 9),
    ):
        with pytest.raises(IndexError):
            column.at(episode, step)


def test_episodes_are_left_out_by_id(ds):
    view = ds.trim({"val/1": (-2, None)}).without(["val/0", "train/0"])
    assert (view.ids, view.lengths.tolist(), view.is_whole) == (["train/1", "val/1"], [14, 2], False)
    assert (ds.without([]).ids, len(ds.without("val/0")), ds.lengths.tolist()) == (ds.ids, 3, list(LENGTHS))
    with pytest.raises(DatasetError, match="no episode val/7"):
        ds.without(["val/7"])


@pytest.mark.parametrize("span", [(5, 5), (20, None), (1.5, None), 3, (1, 2, 3), "ab"])
def test_a_wrong_trim_names_its_episode(ds, span):
    with pytest.raises(ConfigError, match="episode train/0"):
        ds.trim({"train/0": span})


def test_the_whole_of_a_set_with_splits_has_unique_ids(root):
    ds = open_dataset(root)
    assert (ds.ids, ds.whole.ids) == (["0", "1"], ["train/0", "train/1", "val/0", "val/1"])
    assert [episode.split for episode in ds.whole] == ["train", "train", "val", "val"]


def test_depth_and_arrays_come_only_when_named(ds):
    assert (ds.cameras, ds.depth_cameras, ds.arrays) == (["top"], ["depth"], ["points"])
    assert set(ds.observation_space()) == set(ds.transitions()[0].observation) == {"state", "top"}
    space, observation = (
        ds.observation_space(["depth"], (2, 3)),
        ds.transitions(cameras=["depth"], image_size=(2, 3))[0][0],
    )
    assert (space["depth"].shape, space["depth"].dtype, observation in space) == ((2, 3, 1), np.uint16, True)
    assert (ds[2].metadata, ds.notes) == ({"success": True, "seed": 2}, ["assumed: red comes first"])
    with pytest.raises(DatasetError, match="unknown array 'point'"):
        ds[0].array("point")


def test_red_and_blue_are_swapped_in_the_cameras_named(root):
    np.testing.assert_array_equal(
        open_dataset(root, swap_red_blue=["top"])[0].frames("top")[0], recorded(0)["top"][0, ..., ::-1]
    )
    np.testing.assert_array_equal(open_dataset(root, swap_red_blue=[])[0].frames("top")[0], recorded(0)["top"][0])
    with pytest.raises(ConfigError, match="swap_red_blue 'tip'"):
        open_dataset(root, swap_red_blue="tip")


@pytest.mark.parametrize("order", ["random", "rising", "falling", "few values"])
def test_statistics_of_many_blocks_are_exact(order):
    values = np.random.default_rng(0).normal(size=(300_000, 2, 2))
    values = {"random": values, "rising": np.sort(values, 0), "falling": -np.sort(values, 0)}.get(order, values.round())
    found = column_statistics(np.array_split(values, 37), len(values))
    expected = [values.mean(0), values.std(0), values.min(0), values.max(0), *np.quantile(values, [0.01, 0.99], axis=0)]
    np.testing.assert_allclose(list(found.values()), expected, atol=1e-12)
