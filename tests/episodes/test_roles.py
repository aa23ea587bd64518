"""The same columns mean the same in every format."""

import h5py
import numpy as np
import pytest

from gymreel import DatasetError, open_dataset
from helpers import many_episodes as many
from helpers import recordings as r

STEPS = 5
LAST = np.arange(STEPS) == STEPS - 1
NEVER = np.zeros(STEPS, bool)
ACTION, STATE = r.numbers(STEPS, 3), r.numbers(STEPS + 1, 4, seed=1)


def hdf5(root, episodes):
    for number, columns in enumerate(episodes):
        r.write_hdf5(root / f"{number}.hdf5", columns)


def robomimic(root, episodes):
    many.write_groups(root / "a.hdf5", {f"data/demo_{number}": columns for number, columns in enumerate(episodes)})


def flat_hdf5(root, episodes):
    numbered = [columns | {"episode_index": np.full(STEPS, number)} for number, columns in enumerate(episodes)]
    r.write_hdf5(root / "a.hdf5", many.end_to_end(numbered))


def zarr(root, episodes):
    many.write_zarr(root / "a.zarr", episodes)


def lerobot(root, episodes):
    sets = pytest.importorskip("helpers.lerobot_sets")
    dotted = [{name.replace("/", "."): values for name, values in columns.items()} for columns in episodes]
    sets.write_v2(root, dict(enumerate(dotted)), as_images=True)


def rlds(root, episodes):
    features = {name: r.rlds_tensor(values.dtype.name, *values.shape[1:]) for name, values in episodes[0].items()}
    r.write_rlds(root, features, {"train": [episodes]})


def tfrecord(root, episodes):
    def feature(value):
        return [r.tensor(value)] if value.ndim or value.dtype.kind == "f" else value[None]

    for number, columns in enumerate(episodes):
        steps = [{name: feature(values[step, ...]) for name, values in columns.items()} for step in range(STEPS)]
        r.write_tfrecord(root / f"{number}.tfrecord", list(map(r.example, steps)))


@pytest.fixture(params=[hdf5, robomimic, flat_hdf5, zarr, lerobot, rlds, tfrecord])
def opened(request, tmp_path):
    """Opens three episodes with these columns beside an action and a state. `last` changes only the third."""

    def write_and_open(columns, last={}, **options):  # noqa: B006
        columns = {"action": ACTION, "observation/state": STATE[:-1], **columns}
        request.param(tmp_path, [columns, columns, columns | last])
        return open_dataset(tmp_path, robot="raw", **options)

    return write_and_open


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"rewards": 2.0 * LAST, "terminated": LAST, "success": LAST}, (2, True, True)),
        ({"reward": 2.0 * LAST, "done": LAST, "is_success": NEVER}, (2, True, False)),
        (
            {"next.reward": 2.0 * LAST, "next.done": LAST, "next.truncated": LAST, "next.success": LAST},
            (2, False, True),
        ),
        ({"dones": LAST, "terminated": NEVER}, (None, False, None)),
        ({"is_terminal": LAST}, (None, True, None)),
    ],
)
def test_reward_ending_and_success(opened, columns, expected):
    episode = opened(columns)[1]
    reward = None if episode.rewards is None else episode.rewards.sum()
    assert (reward, episode.terminated, episode.metadata.get("success")) == expected


def test_sensors_labels_and_cameras(opened):
    leak = "observation/datagen_info/target_eef_pose/arm"
    frames = r.numbered_frames(STEPS, size=(8, 16))
    ds = opened({"observation/force": ACTION, leak: ACTION, "base_action": ACTION, "observation/images/top": frames})
    assert (list(ds[0].observations), ds.cameras) == (["state", "force"], ["top"])
    assert set(ds[0].labels) - {"episode_index"} == {"base_action", leak.replace("/", ".")}
    np.testing.assert_array_equal(list(ds[2].frames("top")), frames)


def test_a_last_action_of_nan_marks_the_final_observation(opened):
    action = np.where(LAST[:, None], np.float32("nan"), ACTION)
    ds = opened({"action": action, "reward": 1.0 * LAST, "terminated": LAST})
    assert (ds.lengths.tolist(), ds.has_final_observation.all(), ds.terminated.all()) == ([4] * 3, True, True)
    assert ds[0].rewards.tolist() == [0, 0, 0, 1]
    np.testing.assert_array_equal(ds[0].sensors_at(4)["state"], STATE[4])


def test_a_last_action_of_nan_in_one_episode_is_damage(opened):
    with pytest.raises(DatasetError, match=r"action is NaN at record \(step\) 4"):
        opened({}, last={"action": np.where(LAST[:, None], np.float32("nan"), ACTION)})


def test_next_observations_give_the_final_one(opened):
    ds = opened({"next_observation/state": STATE[1:]})
    assert ds.has_final_observation.all()
    np.testing.assert_array_equal(ds[2].sensors_at(STEPS)["state"], STATE[-1])


@pytest.mark.parametrize("write", [hdf5, robomimic, zarr, rlds])
def test_timestamps_give_the_rate(tmp_path, write):
    write(tmp_path, [{"action": ACTION, "time": 0.08 * np.arange(STEPS)}])
    assert open_dataset(tmp_path).fps == 12.5


def test_the_robohive_sample(samples):
    ds = open_dataset(samples / "robohive")
    assert (ds.lengths.tolist(), ds.fps) == ([50] * 10, 12.5)
    with h5py.File(ds[0].path) as file:
        np.testing.assert_array_equal(ds[3].sensors_at(50)["state"], file["Trial3/observations"][50])
