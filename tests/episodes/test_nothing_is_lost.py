"""For every format: all that is stored can be reached, and naming a default changes nothing."""

import json

import cv2
import h5py
import numpy as np
import pytest
from gymnasium import spaces

import gymreel
from helpers import many_episodes as many
from helpers import recordings as r

STEPS = 6
CHANCE = np.random.default_rng(5)
ACTIONS, STATE, FORCE = (r.numbers(STEPS, seed=seed) for seed in range(3))
FRAMES = r.numbered_frames(STEPS)
DEPTH = CHANCE.integers(0, 65536, (STEPS, *r.SIZE, 1)).astype(np.uint16)
CLOUD = CHANCE.random((STEPS, 1024, 6), np.float32)
REWARDS = np.float32([0, 0.5, 0, 0, 0, 2])
ENDS = many.at_end(STEPS)
REMARKS = [f"remark {step}".encode() for step in range(STEPS)]


def named(action, state, observed="observations/"):
    """The columns that all the writers below store. The RGB camera is named as if it were depth."""
    pictures = {f"{observed}depth_cam": FRAMES, f"{observed}range": DEPTH, f"{observed}cloud": CLOUD}
    return {action: ACTIONS, state: STATE, "force": FORCE, "rewards": REWARDS, "terminated": ENDS, **pictures}


def one_file(action, state):
    def write(root):
        r.write_hdf5(root / "0.h5", named(action, state) | {"remark": REMARKS})
        with h5py.File(root / "0.h5", "a") as file:
            file.attrs["operator"] = "Ada"
        return action, state

    return write


def robotwin(root):
    one_file("action/left_arm_joint_states", "state/left_arm_joint_states")(root)
    return "action/left_arm_joint_states", "state/left_arm_joint_states"


def groups(path):
    def write(root):
        columns = named("actions", "obs/state", "obs/") | {"remark": REMARKS}
        many.write_groups(root / "set.h5", {path: columns}, {path: {"operator": "Ada"}}, compression="gzip")
        return "actions", "obs/state"

    return write


def d4rl(root):
    columns = named("actions", "observations/state") | {"remark": REMARKS, "terminals": ENDS, "operator": "Ada"}
    r.write_hdf5(root / "set.h5", columns, chunks=(1, *r.SIZE, 1))
    return "actions", "observations/state"


def zarr(root):
    columns = named("action", "state", "") | {"remark": np.array(REMARKS)}
    many.write_zarr(root / "set.zarr", [columns])
    (root / "set.zarr/.zattrs").write_text(json.dumps({"operator": "Ada"}))
    return "action", "state"


def agilex(root):
    columns = {name: values for name, values in named("action", "qpos", "").items() if name != "terminated"}
    steps = [{name: [r.tensor(np.asarray(values[t]))] for name, values in columns.items()} for t in range(STEPS)]
    for t, step in enumerate(steps):
        step |= {"depth_cam": [r.tensor(r.png(FRAMES[t, ..., ::-1]))], "terminate_episode": ENDS[t : t + 1]}
        step |= {"remark": [REMARKS[t]], "operator": [b"Ada"]}
    r.write_tfrecord(root / "0.tfrecord", [r.example(step) for step in steps])
    return "action", "qpos"


def rlds(root):
    values = {"action": ACTIONS, "observation/state": STATE, "force": FORCE, "observation/cloud": CLOUD}
    values |= {"reward": REWARDS, "is_last": ENDS, "is_terminal": ENDS}
    features = {name: r.rlds_tensor(column.dtype.name, *column.shape[1:]) for name, column in values.items()}
    features |= {"observation/depth_cam": r.rlds_image(), "observation/range": r.rlds_image("uint16", DEPTH.shape[1:])}
    values |= {"observation/depth_cam": list(map(r.png, FRAMES)), "remark": REMARKS}
    values |= {"observation/range": [cv2.imencode(".png", frame)[1].tobytes() for frame in DEPTH]}
    fields = {"episode_metadata/operator": ({"text": {}}, [b"Ada"])}
    r.write_rlds(root, features | {"remark": {"text": {}}}, {"train": [[values]]}, fields)
    return "action", "observation/state"


def minari(data_format):
    def write(root):
        storages = pytest.importorskip("minari.dataset.minari_storage")
        from minari.data_collector import EpisodeBuffer

        observed = {"state": STATE, "depth_cam": FRAMES, "range": DEPTH, "cloud": CLOUD}
        boxes = {name: spaces.Box(-1, 1, values.shape[1:]) for name, values in observed.items()}
        boxes |= {"range": spaces.Box(0, 65535, DEPTH.shape[1:], np.uint16)}
        boxes |= {"depth_cam": spaces.Box(0, 255, FRAMES.shape[1:], np.uint8)}
        storage = storages.MinariStorage.new(root / "data", spaces.Dict(boxes), boxes["state"], data_format=data_format)
        observations = {name: np.concatenate([values, values[:1]]) for name, values in observed.items()}
        infos = {"force": np.concatenate([FORCE[:1], FORCE]), "remark": ["reset", *map(bytes.decode, REMARKS)]}
        outcomes = {"rewards": REWARDS, "terminations": ENDS, "truncations": ENDS & False}
        storage.update_episodes([EpisodeBuffer(observations=observations, actions=ACTIONS, infos=infos, **outcomes)])
        storage.update_episode_metadata([{"operator": "Ada"}], [0])
        return "actions", "state"

    return write


def lerobot(root):
    pa = pytest.importorskip("pyarrow")
    import pyarrow.parquet as pq

    from helpers import lerobot_sets as sets

    episode = sets.episodes_of([STEPS], cameras=["observation.images.depth_cam"])[0]
    episode |= {
        "action": ACTIONS,
        "observation.state": STATE,
        "force": FORCE,
        "next.reward": REWARDS,
        "next.done": ENDS,
    }
    sets.write_v2(root, {0: episode})
    added = {
        "observation.images.range": [{"bytes": cv2.imencode(".png", d)[1].tobytes(), "path": None} for d in DEPTH],
        "observation.cloud": pa.array(CLOUD.tolist(), pa.list_(pa.list_(pa.float32()))),
        "remark": list(map(bytes.decode, REMARKS)),
    }
    table = pq.read_table(path := root / sets.V2_DATA.format(episode_chunk=0, episode_index=0))
    pq.write_table(pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added), path)
    declared = [("image", DEPTH.shape[1:]), ("float32", CLOUD.shape[1:]), ("string", [1])]
    features = {name: {"dtype": dtype, "shape": shape} for name, (dtype, shape) in zip(added, declared, strict=True)}
    sets.edit_info(root, lambda info: info["features"].update(features))
    listing = root / "meta/episodes.jsonl"
    listing.write_text(json.dumps(json.loads(listing.read_text()) | {"operator": "Ada"}))
    return "action", "observation.state"


WRITERS = {
    "hdf5": one_file("action", "state"),
    "aloha": one_file("action", "observations/qpos"),
    "robotwin": robotwin,
    "robomimic": groups("data/demo_0"),
    "maniskill": groups("traj_0"),
    "d4rl": d4rl,
    "zarr": zarr,
    "agilex": agilex,
    "rlds": rlds,
    "minari": minari("hdf5"),
    "minari-arrow": minari("arrow"),
    "lerobot": lerobot,
}


@pytest.fixture(scope="module", params=WRITERS)
def stored(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("recording")
    return root, WRITERS[request.param](root), request.param


def test_every_column_and_field_is_reachable_or_noted(stored):
    root, _, name = stored
    ds = gymreel.open_dataset(root, robot="raw")
    (episode,) = ds
    assert ds.format == name.split("-")[0]
    np.testing.assert_array_equal(episode.actions, ACTIONS)
    np.testing.assert_array_equal(episode.observations["state"], STATE)
    np.testing.assert_array_equal(episode.labels["force"], FORCE)
    np.testing.assert_array_equal(list(episode.array("cloud")), CLOUD)
    assert (ds.arrays, episode.metadata["operator"]) == (["cloud"], "Ada")
    assert [note for note in ds.notes if "left out" in note] == ["the column remark is left out"]


def test_a_camera_is_what_its_type_says_and_depth_is_exact(stored):
    ds = gymreel.open_dataset(stored[0])
    assert (ds.cameras, ds.depth_cameras) == (["depth_cam"], ["range"])
    assert set(ds.observation_space()) == {"state", "depth_cam"}
    assert [(r.number_in(frame), r.is_red(frame)) for frame in ds[0].frames("depth_cam")] == [(t, 1) for t in range(6)]
    depth = np.array(list(ds[0].frames("range")))
    assert depth.dtype == np.uint16
    np.testing.assert_array_equal(depth, DEPTH)
    small = ds[0].frames("range", size=(11, 16))[2]
    assert small.shape == (11, 16, 1)
    assert np.isin(small, DEPTH[2]).all()


def test_rewards_and_terminations_are_conserved(stored):
    transitions = list(gymreel.open_dataset(stored[0]).transitions(cameras=[]))
    assert [step.reward for step in transitions] == REWARDS.tolist()
    assert [step.terminated for step in transitions] == ENDS.tolist()


def summary(ds):
    episode = ds[0]
    described = (ds.robot, ds.fps, ds.action_names, ds.state_names, ds.cameras, ds.arrays, ds.notes, ds.action_space)
    return described, episode.actions, dict(episode.observations), dict(episode.labels), episode.metadata


def test_naming_a_default_changes_nothing(stored):
    root, (action, state), name = stored
    usual = summary(gymreel.open_dataset(root))
    for options in ({"action_key": action}, {"state_key": [state]}, {"format": name.split("-")[0], "split": "all"}):
        np.testing.assert_equal(summary(gymreel.open_dataset(root, **options)), usual)


@pytest.mark.parametrize("option", ["action_key", "state_key"])
def test_a_wrong_column_name_is_not_called_damage(stored, option):
    with pytest.raises(gymreel.DatasetError, match=f"{option}.*nonsense") as caught:
        gymreel.open_dataset(stored[0], on_error="skip", **{option: "nonsense"})
    assert not getattr(caught.value, "damage", None)
