"""ROS bags, held to plain loops over the messages that were written."""

import math
import os
import struct
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

import gymreel
from helpers.recordings import is_red, jpeg, number_in, numbered_frames, numbers

pytest.importorskip("rosbags")
from helpers.bags import EPOCH, STORAGES, joints, picture, stamped, write_bag, write_episode

MS = 10**6
NAMES = ["waist", "shoulder", "elbow", "forearm_roll", "gripper"]
KEYS = {"action_key": "/leader/joint_states", "state_key": "/follower/joint_states"}


def messy(seed=0, seconds=1.5):
    """Jitter, dropped frames, late messages, and joints in a new order in every message."""
    chance, messages = np.random.default_rng(seed), []

    def stamps(hz, first):
        times = first * MS + np.arange(int(seconds * hz)) * 10**9 // hz
        return (times + chance.integers(-2 * MS, 2 * MS, len(times)))[chance.random(len(times)) > 0.05].tolist()

    def delay():
        return int(chance.choice([1, 3, 80], p=[0.5, 0.4, 0.1])) * MS

    for topic, hz, first in ((KEYS["action_key"], 50, 10), (KEYS["state_key"], 100, 95)):
        for stamp in stamps(hz, first):
            messages.append(joints(topic, stamp, chance.permutation(NAMES).tolist(), chance.random(5), delay()))
    for topic, hz in (("/top/color/image_raw/compressed", 30), ("/wrist/image_raw/compressed", 60)):
        for number, stamp in enumerate(stamps(hz, 40)):
            messages.append(picture(topic, stamp, jpeg(numbered_frames(1, number)[0]), delay()))
    return messages


def plain_loop(messages, fps, time_of=lambda message: message[3]["header"]["stamp"]):
    """For each step, each topic's newest message."""
    topics = {message[0]: sorted((m for m in messages if m[0] == message[0]), key=time_of) for message in messages}
    start, end = (max(time_of(each[place]) for each in topics.values()) for place in (0, -1))
    steps = []
    while (now := start + math.ceil(Fraction(len(steps) * 10**9, fps))) <= end:
        steps.append({topic: [m[3] for m in each if time_of(m) <= now][-1] for topic, each in topics.items()})
    return steps


def assert_matches(ds, episode, steps):
    for topic, names, found in (
        (KEYS["action_key"], ds.action_names, episode.actions),
        (KEYS["state_key"], ds.state_names, episode.observations["state"]),
    ):
        wanted = [[step[topic]["position"][step[topic]["name"].index(name)] for name in names] for step in steps]
        np.testing.assert_array_equal(found, wanted)
    for camera, topic in (("top", "/top/color/image_raw/compressed"), ("wrist", "/wrist/image_raw/compressed")):
        wanted = [number_in(cv2.imdecode(np.frombuffer(step[topic]["data"], np.uint8), 1)) for step in steps]
        assert [number_in(frame) for frame in episode.frames(camera)] == wanted
        assert is_red(episode.frames(camera)[0])


@pytest.mark.parametrize("storage", STORAGES)
def test_every_storage_gives_what_a_plain_loop_does(tmp_path, storage):
    recorded = [messy(seed) for seed in range(2)]
    for number, messages in enumerate(recorded):
        write_bag(tmp_path / f"bags/run_{number}", storage, messages)
    before = sorted(tmp_path.rglob("bags/**/*"))
    for fps in (None, 25):
        ds = gymreel.open_dataset(tmp_path / "bags", **KEYS, fps=fps)
        assert ds.fps == (fps or 30) and ds.action_names == ds.state_names and ds.cameras == ["top", "wrist"]
        assert any("aligned by header stamps" in note for note in ds.notes)
        for episode, messages in zip(ds, recorded, strict=True):
            assert_matches(ds, episode, plain_loop(messages, fps or 30))
    assert sorted(tmp_path.rglob("bags/**/*")) == before


@pytest.mark.parametrize(
    ("restamp", "why"),
    [
        (lambda stamp: 0, "has no stamps"),
        (lambda stamp: stamp - EPOCH + 10**9, "different clocks"),
        (lambda stamp: stamp + 300 * MS, "different clocks"),
        (lambda stamp: stamp - 300 * MS * (stamp > EPOCH + 1000 * MS), "jump"),
        (lambda stamp: EPOCH, "stand still"),
        (lambda stamp: stamp + 60_000 * MS * (stamp > EPOCH + 1200 * MS), "jump"),
    ],
)
def test_stamps_that_share_no_clock_give_way_to_the_receive_time(tmp_path, restamp, why):
    messages = messy()
    for topic, _, _, fields in messages:
        if topic == KEYS["action_key"]:
            fields["header"]["stamp"] = restamp(fields["header"]["stamp"])
    ds = gymreel.open_dataset(write_bag(tmp_path / "run", "mcap", messages), **KEYS, fps=30)
    assert any("aligned by receive time" in note and why in note for note in ds.notes)
    in_order = sorted(messages, key=lambda message: message[2])
    assert_matches(ds, ds[0], plain_loop(in_order, 30, lambda message: message[2]))


@pytest.mark.parametrize("storage", ["ros1-lz4", "mcap-zstd", "sqlite"])
def test_a_split_bag_is_one_episode(tmp_path, storage):
    messages = sorted(messy(), key=lambda message: message[2])
    (folder := tmp_path / "bags/run").mkdir(parents=True)
    for number, third in enumerate(np.array_split(range(len(messages)), 3)):
        path = write_bag(tmp_path / f"run_2024-05-01-10-00-0{number}_{number}", storage, [messages[n] for n in third])
        file = path if path.is_file() else next(each for each in path.iterdir() if each.suffix != ".yaml")
        file.rename(folder / file.name)
    files = sorted(folder.iterdir())
    if storage != "ros1-lz4":
        listing = {"rosbag2_bagfile_information": {"relative_file_paths": [file.name for file in files]}}
        (folder / "metadata.yaml").write_text(yaml.dump(listing))
    ds = gymreel.open_dataset(folder.parent, **KEYS)
    [episode] = ds
    assert_matches(ds, episode, plain_loop(messages, 30))
    if storage != "ros1-lz4":
        files[1].unlink()
        with pytest.raises(gymreel.DatasetError, match=f"lacks {files[1].name}"):
            gymreel.open_dataset(folder.parent, **KEYS)


@pytest.mark.parametrize("storage", ["ros1", "mcap-zstd", "sqlite", "sqlite-file"])
@pytest.mark.parametrize("aborted", [0, 1])
def test_an_aborted_bag_is_damage_to_its_episode_alone(tmp_path, storage, aborted):
    paths = [write_bag(tmp_path / f"run_{number}", storage, messy(number)) for number in range(3)]
    path = paths[aborted]
    file = path if path.is_file() else next(each for each in path.iterdir() if each.suffix != ".yaml")
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(gymreel.DatasetError, match=path.name):
        gymreel.open_dataset(tmp_path, **KEYS)
    ds = gymreel.open_dataset(tmp_path, **KEYS, on_error="skip")
    assert [damage.id for damage in ds.skipped] == [path.name] and len(ds) == 2


def test_a_database_without_its_metadata_was_aborted_but_opens_by_its_own_path(tmp_path):
    path = write_bag(tmp_path / "run", "sqlite", messy())
    (file := next(path.glob("*.db3"))).rename(file := path / "run_0.db3")
    (path / "metadata.yaml").unlink()
    with pytest.raises(gymreel.DatasetError, match="aborted"):
        gymreel.open_dataset(tmp_path, **KEYS)
    assert len(gymreel.open_dataset(file, **KEYS)) == 1


def test_the_action_is_never_guessed(tmp_path):
    path = write_bag(tmp_path / "run", "ros1", messy())
    with pytest.raises(gymreel.DatasetError, match=r"action_key=.*/leader/joint_states"):
        gymreel.open_dataset(path)
    with pytest.raises(gymreel.DatasetError, match="did you mean '/leader/joint_states'"):
        gymreel.open_dataset(path, action_key="/leader/joint_state")
    ds = gymreel.open_dataset(write_episode(tmp_path / "named", "ros1", numbers(4), numbered_frames(4)))
    assert any("/action is the action" in note for note in ds.notes)


def test_a_profile_holds_the_topics_the_rate_and_the_order(tmp_path):
    path = write_bag(tmp_path / "run", "ros1", messy())
    topics = {"action": KEYS["action_key"], "state": [KEYS["state_key"]], "cameras": ["/wrist/image_raw/compressed"]}
    (profile := tmp_path / "arm.yaml").write_text(yaml.dump({"topics": topics, "fps": 10}))
    free = gymreel.open_dataset(path, robot=profile)
    assert (free.fps, free.cameras) == (10, ["wrist"]) and "/top/color" in " ".join(free.notes)
    profile.write_text(yaml.dump({"topics": topics, "fps": 10, "joints": NAMES}))
    named = gymreel.open_dataset(path, robot=profile)
    assert named.action_names == NAMES != free.action_names
    np.testing.assert_array_equal(named[0].actions, free[0].actions[:, [free.action_names.index(n) for n in NAMES]])
    assert gymreel.open_dataset(path, robot=profile, fps=20).fps == 20


def test_two_arms_with_the_same_names_and_two_publishers_on_one_topic(tmp_path):
    messages = []
    for step in range(20):
        messages += [joints(f"/master/joint_{side}", step * 20 * MS, ["j0"], [step + n]) for n, side in enumerate("lr")]
        messages.append(joints("/joint_states", step * 20 * MS, ["arm"], [step]))
        messages += [joints("/joint_states", step * 20 * MS, ["gripper"], [-step])] * (step % 5 == 0)
    path = write_bag(tmp_path / "run", "mcap", messages)
    ds = gymreel.open_dataset(path, action_key=["/master/joint_l", "master/joint_r"], state_key="/joint_states")
    assert (ds.action_names, ds.state_names, ds.fps) == (["l.j0", "r.j0"], ["arm", "gripper"], 50)
    assert ds[0].actions.tolist() == [[step, step + 1] for step in range(20)]
    assert ds[0].observations["state"].tolist() == [[step, -(step - step % 5)] for step in range(20)]


def test_a_bag_with_other_joints_is_damage(tmp_path):
    for number, names in enumerate((["a", "b"], ["b", "a"], ["a", "c"])):
        write_bag(tmp_path / f"{number}", "ros1", [joints("/action", n * MS, names, [1, 2]) for n in range(3)])
    ds = gymreel.open_dataset(tmp_path, on_error="skip")
    assert [episode.actions[0].tolist() for episode in ds] == [[1, 2], [2, 1]]
    assert "has c where the first bag has b" in ds.skipped[0].reason


def test_a_profile_that_renames_some_joints_keeps_the_others_true(tmp_path):
    messages = [joints(topic, 0, ["elbow", "finger", "waist"], [1, 2, 3]) for topic in ("/action", "/state")]
    (profile := tmp_path / "arm.yaml").write_text("joints: [waist, elbow, gripper]")
    [episode] = gymreel.open_dataset(write_bag(tmp_path / "run", "ros1", messages), robot=profile)
    assert episode.actions.tolist() == episode.observations["state"].tolist() == [[3, 1, 2]]


def test_a_bag_without_the_names_of_the_first_is_damage(tmp_path):
    for number, names in enumerate((["a", "b"], [])):
        write_bag(tmp_path / f"{number}", "ros1", [joints("/action", 0, names, [1, 2])])
    assert "where the first bag has a, b" in gymreel.open_dataset(tmp_path, on_error="skip").skipped[0].reason


@pytest.mark.parametrize("storage", ["ros1", "sqlite"])
def test_custom_types_are_matched_by_the_names_that_they_carry(tmp_path, storage):
    for number, order in enumerate(("ab", "ba")):
        messages, value = [], {"a": 1, "b": 2, "c": 3, "d": 4}
        for step, names in enumerate((order, order[::-1])):
            left, right = ({"name": list(each), "position": [value[n] for n in each]} for each in (names, "cd"))
            fields = {
                "Command": {"mode": 7, "names": left["name"], "command": left["position"], "gripper": 9},
                "Arms": {"left": left, "right": right},
                "Motors": {"motors": [{"name": name, "angle": value[name]} for name in order]},
                "Interfaces": {"joint_names": list(order), "values": [{"data": value[name]} for name in order]},
            }
            messages += [(f"/{kind}", f"lab/{kind}", EPOCH + step * MS, each) for kind, each in fields.items()]
        write_bag(tmp_path / f"run_{number}", storage, messages)
    for key, wanted in {
        "/Command": {"a": 1, "b": 2, "gripper": 9},
        "/Arms": {"left.a": 1, "left.b": 2, "right.c": 3, "right.d": 4},
        "/Arms.right": {"c": 3, "d": 4},
        "/Motors": {"a.angle": 1, "b.angle": 2},
        "/Interfaces": {"a.data": 1, "b.data": 2},
    }.items():
        ds = gymreel.open_dataset(tmp_path, action_key=key)
        assert ds.action_names == list(wanted)
        assert [episode.actions.tolist() for episode in ds] == [[list(wanted.values())] * 2] * 2


def test_a_trajectory_ends_with_the_recording_and_has_no_gaps(tmp_path):
    points = [{"positions": [n], "time_from_start": (n + 1) * 100 * MS} for n in range(12)]
    plan = {"joint_names": ["a"], "points": [*points, {"time_from_start": 9000 * MS, "positions": [12]}, points[0]]}
    messages = [joints("/state", n * 100 * MS, ["a"], [n]) for n in range(20)]
    messages.append(stamped("/action", "trajectory_msgs/JointTrajectory", 0, **plan))
    ds = gymreel.open_dataset(write_bag(tmp_path / "run", "ros1", messages), fps=10)
    assert ds[0].actions.ravel().tolist() == [min(n, 12) for n in range(20)]
    assert gymreel.episodes.check_dataset(ds).streams["action"]["gaps"] == 0


def test_what_real_recorders_leave_behind_is_no_damage(tmp_path):
    messages = [joints("/action", 0, ["a"], [5])]
    padded = write_bag(tmp_path / "padded", "mcap", messages, tail=b"\x07" * 8)
    content = (unused := write_bag(tmp_path / "unused", "ros1", messages)).read_bytes()
    [index] = struct.unpack_from("<Q", content, at := content.index(b"index_pos=") + 10)
    head = content[:at] + struct.pack("<Q", index + 49) + content[at + 8 : index]
    unused.write_bytes(head + bytes(49) + content[index:])
    assert [gymreel.open_dataset(path)[0].actions.tolist() for path in (padded, unused)] == [[[5]]] * 2
    with pytest.raises(gymreel.DatasetError, match="longer than the definition"):
        gymreel.open_dataset(write_bag(tmp_path / "long", "mcap", messages, tail=bytes(40)))


def test_a_bag_without_messages_says_so(tmp_path):
    write_bag(tmp_path / "run_0", "ros1", [])
    with pytest.raises(gymreel.DatasetError, match="has no messages"):
        gymreel.open_dataset(tmp_path)
    write_bag(tmp_path / "run_1", "ros1", [joints("/action", 0, ["a"], [0])])
    ds = gymreel.open_dataset(tmp_path, on_error="skip")
    assert ds.ids == ["run_1.bag"] and "has no messages" in ds.skipped[0].reason


def test_a_backup_is_no_episode_and_any_selection_says_where_the_rate_is_from(tmp_path):
    for name in ("a", "b", "b.orig"):
        write_bag(tmp_path / name, "ros1", messy())
    assert gymreel.open_dataset(tmp_path, **KEYS).ids == ["a.bag", "b.bag"]
    assert "rate of the slowest camera" in " ".join(gymreel.open_dataset(tmp_path, **KEYS, episodes=["b.bag"]).notes)


def test_bags_with_only_a_state_give_the_next_state_as_the_action(tmp_path):
    path = write_bag(tmp_path / "run", "ros1", [joints("/joint_states", n * 100 * MS, ["a"], [n]) for n in range(4)])
    [episode] = gymreel.open_dataset(path, action_key="/joint_states", state_key="/joint_states").shift(1)
    assert episode.actions.ravel().tolist() == [1, 2, 3] and episode.observations["state"][0] == 0


def test_a_labs_own_metadata_does_not_join_loose_bags(tmp_path):
    (folder := tmp_path / "bags").mkdir()
    for name in ("a", "b"):
        next(write_bag(tmp_path / name, "mcap", messy()).glob("*.mcap")).rename(folder / f"{name}.mcap")
    (folder / "metadata.yaml").write_text("task: pour")
    assert gymreel.open_dataset(folder, **KEYS).ids == ["a.mcap", "b.mcap"]


@pytest.mark.parametrize("number", [1, 2])
def test_files_that_only_look_split_are_not_joined_in_silence(tmp_path, number):
    for name, at in (("00_0", 0), (f"30_{number}", 30_000 * MS)):
        write_bag(tmp_path / f"run_2024-05-01-10-00-{name}", "ros1", [joints("/action", at, ["a"], [0])])
    with pytest.raises(gymreel.DatasetError, match="begins 30 s later"):
        gymreel.open_dataset(tmp_path, fps=10)


@pytest.mark.parametrize("storage", ["ros1", "mcap", "sqlite"])
def test_poses_twists_arrays_trajectories_and_custom_types(tmp_path, storage):
    messages = []
    for n in range(6):
        at, turn = n * 100 * MS, {"z": math.sin(n / 9), "w": math.cos(n / 9)}
        messages.append(
            stamped("/hand", "geometry_msgs/PoseStamped", at, pose={"position": {"x": n}, "orientation": turn})
        )
        messages.append(("/base", "geometry_msgs/Twist", EPOCH + at, {"angular": {"z": n}}))
        messages.append(("/array", "std_msgs/Float32MultiArray", EPOCH + at, {"data": [n, -n]}))
        fingers = [{"label": "x" * (n + k), "mode": k, "angle": n / 2} for k in range(2)]
        messages.append(stamped("/custom", "lab/Hand", at, closed=True, counts=[-n, 0, n], fingers=fingers))
        messages.append(stamped("/wheels", "sensor_msgs/JointState", at, name=["w"], position=[1], velocity=[n]))
    points = [{"positions": [n, 10 + n], "time_from_start": (n + 1) * 200 * MS} for n in range(4)]
    messages.append(stamped("/plan", "trajectory_msgs/JointTrajectory", 0, joint_names=["a", "b"], points=points))
    again = {"joint_names": ["b", "a"], "points": [{"positions": [7, 8]}]}
    messages.append(stamped("/plan", "trajectory_msgs/JointTrajectory", 500 * MS, **again))
    messages.append(("/task_description", "std_msgs/String", EPOCH, {"data": "wave"}))
    path = write_bag(tmp_path / "run", storage, messages)

    def opened(*keys):
        return gymreel.open_dataset(path, action_key=keys, fps=10)

    ds = opened("/hand", "/base")
    [pose], kinds = ds.schema.action.poses, [quantity.kind for quantity in ds.schema.action]
    assert (pose.form, pose.position, kinds) == ("xyzw", (0, 1, 2), ["target"] * 7 + ["velocity"] * 6)
    assert ds[0].actions[:, [0, 12]].tolist() == [[n, n] for n in range(6)] and ds[0].instruction == "wave"
    assert opened("/array")[0].actions.tolist() == [[n, -n] for n in range(6)]
    assert opened("/custom")[0].actions.tolist() == [[1, -n, 0, n, 0, n / 2, 1, n / 2] for n in range(6)]
    assert opened("/custom.fingers.1.angle", "/wheels.velocity")[0].actions.tolist() == [[n / 2, n] for n in range(6)]
    assert opened("/plan")[0].actions.tolist() == [[0, 10], [0, 10], [1, 11], [1, 11], [2, 12], [8, 7]]
    with pytest.raises(gymreel.DatasetError, match="did you mean 'counts'"):
        opened("/custom.count")


@pytest.mark.parametrize("storage", ["ros1", "sqlite"])
def test_cameras_in_their_usual_encodings(tmp_path, storage):
    chance = np.random.default_rng(0)
    rgb, depth = numbered_frames(1, 5)[0], chance.integers(0, 65536, (32, 48, 1), np.uint16)
    metres, opaque = chance.random((32, 48, 1), np.float32), np.full((32, 48, 1), 255, np.uint8)
    red_only = np.zeros((32, 48), np.uint8)
    red_only[::2, ::2] = 255

    def raw(encoding, pixels, padding=0):
        rows = np.pad(pixels.reshape(32, -1).copy().view(np.uint8), ((0, 0), (0, padding)))
        fields = {"height": 32, "width": 48, "step": rows.shape[1], "is_bigendian": pixels.dtype.byteorder == ">"}
        return stamped(
            f"/{encoding}/image_raw", "sensor_msgs/Image", 0, encoding=encoding, data=rows.tobytes(), **fields
        )

    png = struct.pack("<iff", 0, 100, -1) + cv2.imencode(".png", depth)[1].tobytes()
    cases = {
        "rgb8": (raw("rgb8", rgb, padding=3), rgb),
        "bgr8": (raw("bgr8", rgb[..., ::-1]), rgb),
        "bgra8": (raw("bgra8", np.dstack([rgb[..., ::-1], opaque])), rgb),
        "mono8": (raw("mono8", rgb[..., 0]), rgb[..., :1]),
        "bayer_rggb8": (raw("bayer_rggb8", red_only), np.broadcast_to([255, 0, 0], rgb.shape)),
        "mosaic": (
            picture("/mosaic", 0, cv2.imencode(".png", red_only)[1].tobytes(), format="bayer_rggb8; png compressed "),
            np.broadcast_to([255, 0, 0], rgb.shape),
        ),
        "16UC1": (raw("16UC1", depth.astype(">u2"), padding=2), depth),
        "32FC1": (raw("32FC1", metres), metres),
        "png": (picture("/png/compressed", 0, cv2.imencode(".png", rgb[..., ::-1])[1].tobytes(), format="png"), rgb),
        "mm": (picture("/mm/compressedDepth", 0, png, format="16UC1; compressedDepth png"), depth),
        "m": (
            picture("/m/compressedDepth", 0, png, format="32FC1; compressedDepth"),
            np.where(depth, 100 / (depth.astype(np.float32) + 1), np.nan),
        ),
    }
    video = picture("/video/compressed", 0, b"\0\0\0\1", format="h264")
    messages = [joints("/action", 0, ["a"], [0]), video, *(message for message, _ in cases.values())]
    ds = gymreel.open_dataset(write_bag(tmp_path / "run", storage, messages))
    assert sorted(ds.depth_cameras) == ["16UC1", "32FC1", "m", "mm"] and "h264" in " ".join(ds.notes)
    for name, (_, wanted) in cases.items():
        np.testing.assert_array_equal(ds[0].frames(name)[0], wanted, name)


def test_a_topic_whose_frames_take_turns_is_refused(tmp_path):
    turns = [{"transforms": [{"child_frame_id": frame}]} for frame in ("left", "right")]
    path = write_bag(tmp_path / "run", "mcap", [("/tf", "tf2_msgs/TFMessage", n, turns[n % 2]) for n in range(4)])
    with pytest.raises(gymreel.DatasetError, match="different things: left, right"):
        gymreel.open_dataset(path, action_key="/tf", fps=10)


@pytest.mark.parametrize("storage", ["ros1", "ros1-lz4", "mcap", "mcap-zstd", "sqlite"])
def test_any_damaged_byte_gives_a_dataset_or_an_error_that_names_the_bag(tmp_path, storage):
    path = write_episode(tmp_path / "run", storage, numbers(5, 2), numbered_frames(5))
    file = path if path.is_file() else next(each for each in path.iterdir() if each.suffix != ".yaml")
    sound, chance = file.read_bytes(), np.random.default_rng(0)
    for place in chance.choice(np.flatnonzero(np.frombuffer(sound, np.uint8) & ~np.uint8(32)), 12).tolist():
        file.write_bytes(sound[:place] + b"\xff" + sound[place + 1 :])
        try:
            assert len(gymreel.open_dataset(path, action_key="/action")) == 1
        except gymreel.DatasetError as error:
            assert "run" in str(error)


def test_fps_is_refused_where_steps_are_stored(tmp_path):
    np.savez(tmp_path / "a.npz", action=numbers(3))
    with pytest.raises(gymreel.ConfigError, match="resample"):
        gymreel.open_dataset(tmp_path, fps=10)


@pytest.mark.skipif("GYMREEL_SAMPLES" not in os.environ, reason="needs the sample recordings")
def test_real_bags():
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    folder = Path(os.environ["GYMREEL_SAMPLES"], "bags")
    ds = gymreel.open_dataset(folder / "turtlebot", action_key="/cmd_vel", state_key="/odom", fps=10)
    with AnyReader([folder / "turtlebot"], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
        odometry = reader.messages([each for each in reader.connections if each.topic == "/odom"])
        places = [(at, reader.deserialize(data, c.msgtype).pose.pose.position.x) for c, at, data in odometry]
    start = ds[0].metadata["start_ns"]
    wanted = [[x for at, x in places if at <= start + step * 100 * MS][-1] for step in range(len(ds[0]))]
    assert ds[0].observations["state"][:, 0].tolist() == wanted and ds[0].metadata["clock"] == "receive time"
    for name, key in (("humanoid.bag", "/kuavo_arm_traj"), ("two_arms.mcap", "/robocodec/upperlimb/joint_states")):
        ds = gymreel.open_dataset(folder / name, action_key=key)
        assert len(ds.cameras) == len(ds.depth_cameras) > 1
        assert ds[0].frames(ds.depth_cameras[0])[0].dtype == np.uint16
