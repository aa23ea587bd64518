"""What `ds.schema` says of the numbers of the action and the state."""

import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

import gymreel
from gymreel import ConfigError, fit_io, fit_tokenizer, open_dataset
from gymreel.actions import Quantities
from gymreel.cli import main
from helpers import lerobot_sets as sets
from helpers.poses import FORMS, hand, profile_of, read, recording, recording_of, waves, written
from helpers.recordings import numbers

TURN = 2 * np.pi


def facts(quantities, fact):
    return [getattr(column, fact) for column in quantities]


def rotations(quantities):
    return [(each.columns, each.form, each.position, each.known) for each in quantities.rotations]


@pytest.mark.parametrize(("degrees", "turn"), [(False, TURN), (True, 360)])
def test_an_angle_that_wraps_is_seen_in_the_data(tmp_path, degrees, turn):
    schema = recording(tmp_path, [hand("xyz", seed, degrees=degrees) for seed in range(3)]).schema
    for vector in (schema.action, schema.state):
        assert facts(vector, "turn") == [None, None, None, turn, None, None, None]
        assert facts(vector, "gripper") == [False] * 6 + [True]
        assert (vector[3].low, vector[3].known["turn"], vector.rotations) == (-turn / 2, "data", ())
    assert (facts(schema.action, "kind"), schema.action.positions) == (["target"] * 7, tuple(range(7)))


def test_an_angle_from_zero_and_one_that_wraps_only_between_episodes(tmp_path):
    sway = waves(200, 2, 0)
    paths = [np.c_[sway[:, 0] % TURN, side * (np.pi - 0.1 + 0.09 * sway[:, 1])] for side in (1, -1)]
    action = recording(tmp_path, paths).schema.action
    assert (facts(action, "turn"), facts(action, "low")) == ([TURN, TURN], [0, -np.pi])


@pytest.mark.parametrize(("form", "seen"), [("xyzw", "quaternion"), ("wxyz", "quaternion"), ("rotvec", "rotvec")])
def test_a_rotation_is_seen_in_the_data_but_a_pose_never_is(tmp_path, form, seen):
    schema = recording(tmp_path, [hand(form, seed) for seed in range(3)]).schema
    columns = tuple(range(3, len(schema.action) - 1))
    assert rotations(schema.action) == rotations(schema.state) == [(columns, seen, (), "data")]
    assert schema.action.positions == tuple(range(len(schema.action)))
    assert not schema.action.poses
    assert not any(facts(schema.action, "turn"))


SWAY = waves(300, 7, 1)
NO_ROTATIONS = {
    "noise over a turn": np.pi * numbers(300, 7),
    "joints that sweep a turn": np.pi * SWAY,
    "grippers of nearly a turn": (SWAY > 0) * [6, 6.1, 350, 355, 340, 5.9, 1],
    "small moves beside a gripper": np.c_[0.01 * SWAY[:, :6], np.sign(SWAY[:, 6])],
    "a sine and a cosine beside zeros": np.c_[np.sin(4 * SWAY[:, 0]), np.cos(4 * SWAY[:, 0]), 0 * SWAY[:, :3]],
    "one-hot flags": np.eye(4)[SWAY[:, :4].argmax(axis=1)],
}


@pytest.mark.parametrize("case", NO_ROTATIONS)
def test_what_only_looks_like_a_rotation_is_none(tmp_path, case):
    schema = recording(tmp_path, [NO_ROTATIONS[case]]).schema
    assert not schema.action.has_rotations
    assert not schema.state.has_rotations


def test_moves_velocities_and_what_cannot_be_told(tmp_path):
    paths = [waves(201, 4, seed) for seed in range(5)]
    changes = [np.diff(path, axis=0) for path in paths]
    pairs = [
        (np.c_[change * [1, 1, 50, 50], numbers(200, 1)], np.c_[path[:-1], 50 * change[:, 0]])
        for path, change in zip(paths, changes, strict=True)
    ]
    schema = recording_of(tmp_path, pairs).schema
    assert (schema.fps, schema.fps_known) == (50, "format")
    assert facts(schema.action, "kind") == ["move", "move", "velocity", "velocity", None]
    assert (facts(schema.action, "follower"), schema.action.positions) == ([0, 1, 2, 3, None], (None,) * 5)
    assert (facts(schema.state, "kind"), schema.action[4].known) == (["position"] * 4 + ["velocity"], {})


def test_a_joint_that_lags_more_is_a_velocity_like_the_rest_of_its_arm(tmp_path):
    paths = [waves(201, 4, seed) for seed in range(5)]
    pairs = [(50 * np.diff(path, axis=0) / [0.9, 0.8, 0.6, 0.85], path[:-1]) for path in paths]
    assert facts(recording_of(tmp_path, pairs).schema.action, "kind") == ["velocity"] * 4


@pytest.mark.parametrize(
    ("width", "switches", "grippers"), [(16, [7, 15], [7, 15]), (16, [14, 15], [14, 15]), (8, [6, 7], [7])]
)
def test_grippers_follow_their_arms_or_both_arms(tmp_path, width, switches, grippers):
    path = waves(400, width, 0)
    path[:, switches] = path[:, switches] > 0
    assert np.flatnonzero(recording(tmp_path, [path]).schema.action.grippers).tolist() == grippers


def test_a_state_of_changes_has_no_position_for_the_action(tmp_path):
    rng = np.random.default_rng(0)
    bursts = [rng.normal(0, 1, (100, 4)).repeat(3, axis=0) * (waves(300, 4, seed) > 0.7) for seed in range(4)]
    dataset = recording_of(tmp_path, [(burst, burst / 5 + rng.normal(0, 0.002, burst.shape)) for burst in bursts])
    assert facts(dataset.schema.state, "kind") == ["velocity"] * 4
    assert facts(dataset.schema.action, "follower") == [None] * 4


def test_joints_that_mostly_rest_at_zero_are_positions(tmp_path):
    path = np.r_[np.zeros((600, 4)), waves(200, 4, 0) * np.hanning(200)[:, None]]
    schema = recording(tmp_path, [path]).schema
    assert (facts(schema.state, "kind"), schema.action.positions) == (["position"] * 4, (0, 1, 2, 3))


def test_names_tell_kinds_grippers_and_a_quaternions_order(tmp_path):
    names = ["hand_x", "hand_y", "hand_z", "hand_qw", "hand_qx", "hand_qy", "hand_qz", "kLeftThumb"]
    names += ["wheel.vel", "delta_lift", "elbow_torque", "level"]
    path = np.c_[hand("wxyz"), waves(121, 4, 5)]
    action = recording(tmp_path, [path], {"joints": names}).schema.action
    assert facts(action, "kind") == ["target"] * 8 + ["velocity", "move", "force", "target"]
    assert action.positions == (*range(8), None, None, None, 11)
    assert np.flatnonzero(action.grippers).tolist() == [7]
    assert rotations(action) == [((3, 4, 5, 6), "wxyz", (0, 1, 2), "names")]


@pytest.mark.parametrize("form", FORMS)
def test_a_profile_states_poses_for_the_action_and_a_state_of_another_order(tmp_path, form):
    paths = [np.c_[hand(form, seed), hand(form, seed + 9)] for seed in range(2)]
    pairs = [(path[1:], np.c_[numbers(120, 2), path[:-1]]) for path in paths]
    schema = recording_of(tmp_path, pairs, profile_of(form, ["left_", "right_"])).schema
    width = len(schema.action) // 2
    for vector, first in ((schema.action, 0), (schema.state, 2)):
        starts = (first, first + width)
        assert [pose.name for pose in vector.poses] == ["left", "right"]
        assert rotations(vector) == [
            (tuple(range(at + 3, at + width - 1)), form, (at, at + 1, at + 2), "profile") for at in starts
        ]
    assert Quantities.from_dict(json.loads(json.dumps(schema.action.to_dict()))) == schema.action


def moves_of(seed):
    """The moves that make `hand`'s path, as a rotation vector about fixed axes."""
    path = hand("xyzw", seed)
    turns = read(path[1:, 3:7], "xyzw") * read(path[:-1, 3:7], "xyzw").inv()
    return np.c_[np.diff(path[:, :3], axis=0), turns.as_rotvec(), path[1:, -1]]


@pytest.mark.parametrize("form", ["xyz", "rotvec"])
def test_moves_that_are_named_like_the_state_are_all_moves(tmp_path, form):
    pairs = [(moves_of(seed), hand(form, seed)[:-1]) for seed in range(6)]
    ds = recording_of(tmp_path, pairs, {"joints": ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]})
    assert facts(ds.schema.action, "kind") == ["move"] * 6 + ["target"]
    assert ds.position_columns() == (None,) * 6 + (6,)
    assert not ds.schema.action.has_rotations


def numbered_set(folder, actions, states, names=(None, None)):
    """A LeRobot set that calls the columns of both `motor_0`, `motor_1` and so on, unless it has `names` for each."""
    episode = sets.episodes_of([len(actions)], cameras=())[0] | {"action": actions, "observation.state": states}
    info = sets.write_v2(folder, {0: episode}) / "meta/info.json"
    content = json.loads(info.read_text())
    for key, own in zip(("action", "observation.state"), names, strict=True):
        content["features"][key]["names"] = own or [f"motor_{number}" for number in range(episode[key].shape[1])]
    info.write_text(json.dumps(content))
    return open_dataset(folder)


def test_a_gripper_is_not_paired_with_padding_of_its_number(tmp_path):
    path = hand("xyz", steps=900)
    assert numbered_set(tmp_path, path[1:], np.insert(path[:-1], 6, 0, axis=1)).position_columns() == (*range(6), 7)


@pytest.mark.parametrize("is_stored", [True, False])
def test_columns_that_are_only_numbered_alike_are_no_pairs(tmp_path, is_stored):
    names, path, joints = [f"motor_{number}" for number in range(7)], hand("xyz", steps=900), waves(900, 7, 9)
    pair = path[1:], joints
    ds = numbered_set(tmp_path, *pair) if is_stored else recording_of(tmp_path, [pair], {"joints": names})
    assert (ds.state_names, ds.position_columns()) == (names, (None,) * 7)
    assert not ds.schema.state.has_rotations


@pytest.mark.parametrize("are_moves", [False, True])
def test_a_hands_profile_is_not_put_on_a_state_of_as_many_joints(tmp_path, are_moves):
    paths = [hand("rotvec", seed) for seed in range(6)]
    mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0][[1, 2, 0]]
    pairs = [
        (moves_of(seed) if are_moves else path[1:], np.c_[waves(120, 4, seed + 9), 9 * path[:-1, :3] @ mixing])
        for seed, path in enumerate(paths)
    ]
    ds = recording_of(tmp_path, pairs, profile_of("rotvec", moves=[*"xyzabc"] if are_moves else []))
    assert (len(ds.schema.action.poses), ds.position_columns()) == (1, (None,) * 7)
    joined = gymreel.concat([ds[:3], ds[3:]]).rename({"x": "forward"})
    for each in (ds, joined, open_dataset(gymreel.episodes.export_lerobot(joined, tmp_path / "set"))):
        state = each.schema.state
        assert (state.names, state.rotations) == ([f"state_{number}" for number in range(7)], ())
        assert (state.grippers.any(), each.position_columns()) == (False, (None,) * 7)


@pytest.mark.parametrize("has_profile", [True, False])
@pytest.mark.parametrize(("ours", "theirs"), [("xyz", "rotvec"), ("rotvec", "xyz")])
def test_a_rotation_in_another_form_is_no_position(tmp_path, ours, theirs, has_profile):
    pairs = [(hand(ours, seed)[1:], hand(theirs, seed)[:-1]) for seed in range(6)]
    ds = recording_of(tmp_path, pairs, profile_of(ours) if has_profile else None)
    assert ds.position_columns() == (0, 1, 2, None, None, None, 6)
    assert not ds.schema.state.poses
    assert fit_io(ds, relative=True).relative == ds.action_names[:3]
    if has_profile:
        with pytest.raises(ConfigError, match="position of a, b, c: the state must hold the pose in the same form"):
            fit_io(ds, relative=True, rotation="6d")


@pytest.mark.parametrize("ours", ["6d", "6d_rows"])
@pytest.mark.parametrize("theirs", ["6d", "6d_rows"])
def test_a_matrixs_rows_are_not_taken_for_its_columns(tmp_path, ours, theirs):
    pairs = [(hand(ours, seed)[1:], hand(theirs, seed)[:-1]) for seed in range(6)]
    ds = recording_of(tmp_path, pairs, profile_of(ours))
    assert ds.position_columns() == (0, 1, 2, *(range(3, 9) if ours == theirs else [None] * 6), 9)
    assert len(ds.schema.state.poses) == (ours == theirs)


def hardly_turned(form, seed, size):
    path = hand("rotvec", seed, around=Rotation.identity())
    return np.c_[path[:, :3], written(Rotation.from_rotvec(size * path[:, 3:6]), form), path[:, 6]]


@pytest.mark.parametrize(("ours", "theirs"), [("xyz", "XYZ"), ("xyz", "rotvec"), ("rotvec", "xyz"), ("xyz", "xyz")])
def test_stated_forms_count_however_alike_their_numbers_are(tmp_path, ours, theirs):
    pairs = [(hardly_turned(ours, seed, 0.2)[1:], hardly_turned(theirs, seed, 0.2)[:-1]) for seed in range(6)]
    profile, of_state = profile_of(ours), profile_of(theirs, hands=["now_"])
    profile |= {"state_joints": of_state["joints"], "poses": profile["poses"] + of_state["poses"]}
    ds = recording_of(tmp_path, pairs, profile)
    assert ds.position_columns() == (0, 1, 2, *((3, 4, 5) if ours == theirs else [None] * 3), 6)


def test_small_angles_in_reverse_order_are_paired_by_their_axes(tmp_path):
    pairs = [(hardly_turned("xyz", seed, 0.5)[1:], hardly_turned("ZYX", seed, 0.5)[:-1]) for seed in range(6)]
    assert recording_of(tmp_path, pairs, profile_of("xyz")).position_columns() == (0, 1, 2, 5, 4, 3, 6)


@pytest.mark.parametrize(("ours", "theirs"), [("6d", "6d_rows"), ("xyz", "rotvec")])
def test_offsets_do_not_fit_a_recording_whose_state_has_another_form(tmp_path, ours, theirs):
    def with_state(name, form):
        pairs = [(hand(ours, seed)[1:], hand(form, seed)[:-1]) for seed in range(6)]
        return recording_of(tmp_path / name, pairs, profile_of(ours))

    fitted, alike, other = with_state("fitted", ours), with_state("alike", ours), with_state("other", theirs)
    for fit in (fit_io(fitted, relative=True, rotation="6d"), fit_tokenizer("uniform", fitted, relative=True)):
        fit.check_fits(alike)
        with pytest.raises(ConfigError, match=r"its state has .*a, b, c"):
            fit.check_fits(other)


def test_offsets_fit_a_stalled_arm_but_no_state_in_degrees(tmp_path):
    path, names = 1 + waves(301, 4, 0), [[*"abcd"]] * 2
    io = fit_io(numbered_set(tmp_path / "fitted", path[1:], path[:-1], names), relative=True)
    io.check_fits(numbered_set(tmp_path / "stalled", path[1:], 1 + 0.01 * waves(300, 4, 1), names))
    with pytest.raises(ConfigError, match="its state has a, b, c, d in other units"):
        io.check_fits(numbered_set(tmp_path / "degrees", path[1:], np.degrees(path[:-1]), names))


@pytest.mark.parametrize("profile", [None, profile_of("xyz")])
def test_a_state_in_millimetres_follows_and_is_no_position(tmp_path, profile):
    pairs = [(path[1:], path[:-1] * [1000, 1000, 1000, 1, 1, 1, 1]) for path in (hand("xyz", n) for n in range(4))]
    ds = recording_of(tmp_path, pairs, profile)
    assert ds.position_columns() == (None, None, None, 3, 4, 5, 6)
    assert ds.position_columns(same_units=False) == tuple(range(7))
    with pytest.raises(ConfigError, match="on another scale: give state_divisors"):
        fit_io(ds, relative=ds.action_names[:3])
    divided = recording_of(tmp_path, pairs, profile_of("xyz", state_divisors=dict.fromkeys("xyz", 1000)))
    assert divided.position_columns() == tuple(range(7))


def test_a_joint_that_follows_badly_is_in_the_units_of_its_arm(tmp_path):
    path = waves(601, 4, 0)
    reached = np.c_[path[:-1, :3], path[:-1, 3].clip(max=0)]  # as a gripper that closes on an object
    assert numbered_set(tmp_path, np.degrees(path[1:]), reached).position_columns() == (None,) * 4


@pytest.mark.parametrize("are_stated", [True, False])
def test_moves_are_not_joined_with_targets(tmp_path, are_stated):
    paths, names = [hand("xyz", seed) for seed in range(6)], [*"xyzabc", "gripper"]
    of_moves, of_targets = (
        {"joints": names} | ({key: names[:6]} if are_stated else {}) for key in ("moves", "targets")
    )
    moves = recording_of(tmp_path / "moves", [(moves_of(n), path[:-1]) for n, path in enumerate(paths)], of_moves)
    with pytest.raises(gymreel.DatasetError, match="x as a move in moves/data, and as a target in targets/data"):
        gymreel.concat([moves, recording(tmp_path / "targets", paths, of_targets)])


def test_a_state_with_its_quaternion_in_another_order_is_read_in_that_order(tmp_path):
    pairs = [(hand("xyzw", seed)[1:], hand("wxyz", seed)[:-1]) for seed in range(6)]
    ds = recording_of(tmp_path, pairs, profile_of("xyzw"))
    assert ds.position_columns() == (0, 1, 2, 4, 5, 6, 3, 7)
    io = fit_io(ds, horizon=2, relative=True, rotation="6d", frame="tool", normalize=None)
    actions, states = pairs[0]
    output = io.encode(actions[:2], state=states[0])
    expected = read(states[0, 3:7], "wxyz").inv() * read(actions[:2, 3:7], "xyzw")
    assert (read(output[:, 3:9], "6d") * expected.inv()).magnitude().max() < 1e-4
    assert np.allclose(io.decode(output, state=states[0]), actions[:2], atol=1e-5)


@pytest.mark.parametrize(("form", "seen"), [("rotvec", "profile"), ("xyz", None), ("wxyz", "data")])
def test_the_form_of_moves_holds_for_the_state_unless_its_numbers_show_another(tmp_path, form, seen):
    pairs = [(moves_of(seed), hand(form, seed)[:-1, :7]) for seed in range(6)]
    state = recording_of(tmp_path, pairs, profile_of("rotvec", moves=[*"xyzabc"])).schema.state
    assert [each.known for each in state.rotations] == ([seen] if seen else [])


def test_a_profile_names_the_states_own_columns(tmp_path):
    pairs = [(moves_of(seed), hand("wxyz", seed)[:-1, :7] * [1000, 1, 1, 1, 1, 1, 1]) for seed in range(2)]
    moves, places = ["dx", "dy", "dz", "drx", "dry", "drz"], ["x", "y", "z", "a", "b", "c", "d"]
    forms = (moves, "rotvec"), (places, "wxyz")
    poses = [{"position": own[:3], "rotation": own[3:], "form": form, "name": "left"} for own, form in forms]
    profile = {"joints": [*moves, "gripper"], "state_joints": places, "poses": poses, "state_divisors": {"x": 1000}}
    ds = recording_of(tmp_path, pairs, profile)
    assert (ds.state_names, facts(ds.schema.action, "kind")[:6]) == (places, ["move"] * 6)
    assert rotations(ds.schema.action) == [((3, 4, 5), "rotvec", (0, 1, 2), "profile")]
    assert rotations(ds.schema.state) == [((3, 4, 5, 6), "wxyz", (0, 1, 2), "profile")]
    assert np.allclose(ds[0].observations["state"], hand("wxyz")[:-1, :7])
    with pytest.raises(gymreel.DatasetError, match="8 joints, but the recording has a state of 7"):
        recording_of(tmp_path, pairs, profile | {"state_joints": [*places, "finger"]})


def test_an_export_keeps_what_the_profile_stated(tmp_path):
    paths = [np.c_[hand("ZYX", seed), waves(121, 1, seed), waves(121, 1, seed + 9) > 0] for seed in range(2)]
    profile = profile_of("ZYX", grippers=[], velocities=["base"], angles=["turret"])
    ds = recording(tmp_path, paths, profile | {"joints": [*profile["joints"], "base", "turret"]})
    once = exported(ds, tmp_path / "once")
    again = open_dataset(gymreel.episodes.export_lerobot(once, tmp_path / "twice", "v2.1"))
    assert (ds.schema.action["base"].kind, len(ds.schema.state.poses)) == ("velocity", 1)
    for each in (once, again):
        assert (each.schema.action, each.schema.state) == (ds.schema.action, ds.schema.state)
    renamed = open_dataset(gymreel.episodes.export_lerobot(again.rename({"base": "drive"}), tmp_path / "renamed"))
    assert (renamed.schema.action["drive"].kind, renamed.state_names[7]) == ("velocity", "drive")
    (tmp_path / "robot.yaml").write_text(json.dumps({"joints": ds.action_names, "moves": ["base"]}))
    assert open_dataset(again.path, tmp_path / "robot.yaml").schema.action["base"].kind == "move"
    assert open_dataset(again.path, action_key="observation.state").schema.action[7].kind != "velocity"


def exported(ds, folder, profile=None):
    path = gymreel.episodes.export_lerobot(ds, folder)
    return with_profile(open_dataset(path), folder.parent, profile) if profile else open_dataset(path)


def with_profile(ds, folder, profile):
    (folder / "other.yaml").write_text(json.dumps(profile))
    return ds.with_robot(folder / "other.yaml")


@pytest.mark.parametrize("keys", [{}, {"degrees": False}])
def test_an_export_in_degrees_is_in_radians_once_it_is_divided(tmp_path, keys):
    ds = recording(tmp_path, [hand("xyz", degrees=True)], profile_of("xyz", degrees=True))
    divisors = dict.fromkeys("abc", 180 / np.pi)
    profile = {"joints": ds.action_names, "action_divisors": divisors, "state_divisors": divisors, **keys}
    divided = exported(ds, tmp_path / "export", profile)
    assert facts(divided.schema.action, "turn")[3:6] == facts(divided.schema.state, "turn")[3:6] == [TURN] * 3
    io = fit_io(divided, rotation="6d", normalize=None)
    output = io.encode(divided[0].actions, state=divided[0].observations["state"])
    assert (read(output[:, 3:9], "6d") * read(hand("xyz")[1:, 3:6], "xyz").inv()).magnitude().max() < 1e-4


def test_a_profile_does_not_divide_its_own_export_again(tmp_path):
    path, divisors = hand("xyz"), dict.fromkeys("xyz", 1000)
    profile = profile_of("xyz", action_divisors=divisors, state_divisors=divisors)
    ds = recording(tmp_path / "mm", [path * [1000, 1000, 1000, 1, 1, 1, 1]], profile)
    both = gymreel.concat([recording(tmp_path / "m", [path], profile_of("xyz")), ds])
    again = exported(exported(both, tmp_path / "once"), tmp_path / "twice", profile)
    assert (again.divisors, len(ds.divisors)) == (ds.divisors, 6)
    assert np.allclose(again[1].actions, path[1:], atol=1e-6)
    assert np.allclose(again[1].observations["state"], path[:-1], atol=1e-6)
    named = open_dataset(again.path, tmp_path / "other.yaml", action_key="action", state_key="observation.state")
    assert np.allclose(np.c_[named[1].actions, named[1].observations["state"]], np.c_[path[1:], path[:-1]], atol=1e-6)
    wider = profile | {"joints": [*profile["joints"], *"hijklmn"], "state_joints": profile["joints"]}
    (tmp_path / "wider.yaml").write_text(json.dumps(wider))
    joined = open_dataset(again.path, tmp_path / "wider.yaml", action_key=["action", "observation.state"])
    assert np.allclose(joined[1].actions, np.c_[path[1:], path[:-1]], atol=1e-6)
    with pytest.raises(gymreel.DatasetError, match=r"action's x was divided by 1000 before export.*again, by 2"):
        with_profile(again, tmp_path, profile_of("xyz", action_divisors={"x": 2}))


def test_divisors_stay_with_a_column_that_gets_another_name_or_role(tmp_path):
    path, old, new = waves(201, 3, 0), {"joints": [*"abc"]}, {"joints": [*"zbc"]}
    old["state_divisors"], new["state_divisors"] = {"a": 5}, {"z": 5}
    ds = recording_of(tmp_path, [(path[1:], path[:-1] * [5, 1, 1])], old)
    again = exported(ds.rename({"a": "z"}), tmp_path / "export")
    for profile in (old, new):
        named = with_profile(again, tmp_path, profile)
        assert np.allclose(named[0].observations["state"], path[:-1], atol=1e-6)
        assert named.divisors == [("state", profile["joints"][0], 5)]
    as_action = open_dataset(again.path, action_key="observation.state")
    assert as_action.divisors == [("action", "z", 5), ("state", "z", 5)]


@pytest.mark.parametrize(("noise", "gain"), [(0.02, 0.3), (0.001, 0.3), (0.3, 0.1)])
def test_restless_targets_near_zero_are_no_moves(tmp_path, noise, gain):
    random, pose, pairs = np.random.default_rng(0), np.array([0, -0.9, 1.1, 0, -0.3, 0]), []
    for _ in range(3):
        targets, states = pose + random.normal(0, noise, (300, 6)), [pose]
        for target in targets[:-1]:
            states.append(states[-1] + gain * (target - states[-1]))
        pairs.append((targets, np.array(states)))
    ds = recording_of(tmp_path, pairs, {"joints": [*"abcdef"]})
    assert (facts(ds.schema.action, "kind"), ds.position_columns()) == (["target"] * 6, tuple(range(6)))


@pytest.mark.parametrize("has_profile", [True, False])
def test_an_export_keeps_a_gripper_whose_new_name_does_not_tell(tmp_path, has_profile):
    path, names = waves(201, 3, 0), ["a", "gripper", "b"]
    ds = numbered_set(tmp_path / "set", path[1:], path[:-1], (names, names))
    ds = with_profile(ds, tmp_path, {"joints": names}) if has_profile else ds
    schema = exported(ds.rename({"gripper": "tool"}), tmp_path / "export").schema
    assert schema.action.grippers.tolist() == schema.state.grippers.tolist() == [False, True, False]


def test_an_export_keeps_velocities_that_its_own_steps_do_not_show(tmp_path):
    paths = [waves(301, 4, seed) for seed in range(6)]
    slow = recording_of(tmp_path, [(50 * np.diff(path, axis=0), path[:-1]) for path in paths]).resample(2)
    assert facts(slow.schema.action, "kind") == ["velocity"] * 4
    assert facts(exported(slow, tmp_path / "export").schema.action, "kind") == ["velocity"] * 4


@pytest.mark.parametrize("stored", [[*"xyzabc", "gripper"], [*"pqrstu", "hand"]])
def test_a_profile_follows_the_stored_order_of_the_state(tmp_path, stored):
    path, order = hand("xyz"), [3, 4, 5, 0, 1, 2, 6]
    states = (path[:-1] * np.float32([1000, 1000, 1000, 1, 1, 1, 1]))[:, order]
    raw = numbered_set(tmp_path / "set", path[1:], states, (stored, [stored[n] for n in order]))
    ds = with_profile(raw, tmp_path, profile_of("xyz", state_divisors=dict.fromkeys("xyz", 1000)))
    assert ds.state_names == ds.schema.state.names == [*"abcxyz", "gripper"]
    assert np.allclose(ds[0].observations["state"], path[:-1, order], atol=1e-6)


@pytest.mark.parametrize("key", ["joints", "state_joints"])
@pytest.mark.parametrize("last", ["z", "height"])
def test_a_profile_with_the_stored_names_in_another_order_is_refused(tmp_path, key, last):
    path, names = hand("xyz"), [*"xyzabc", "gripper"]
    raw = numbered_set(tmp_path / "set", path[1:], path[:-1], (names, names))
    with pytest.raises(gymreel.DatasetError, match=f"its {key} in another order .* has x, y, z, a, b, c, gripper"):
        with_profile(raw, tmp_path, {"joints": names, key: [*sorted(names)[:-1], last]})


def test_a_profile_overrules_names_that_are_only_usual_or_counted_from_zero(tmp_path):
    path = waves(101, 14, 0)
    aloha = recording(tmp_path, [path])
    names = aloha.action_names[7:] + aloha.action_names[:7]
    ds = with_profile(aloha, tmp_path, {"joints": names, "action_divisors": {"left_gripper": 2}})
    assert ds.action_names == ds.state_names == names
    assert np.allclose(ds[0].actions, path[1:] / ([1] * 13 + [2]))
    from_one = [f"motor_{number + 1}" for number in range(14)]
    ds = with_profile(numbered_set(tmp_path / "set", path[1:], path[:-1]), tmp_path, {"joints": from_one})
    assert ds.action_names == ds.state_names == from_one


def test_a_join_orders_a_sensor_by_the_names_of_its_values(tmp_path):
    path, speeds, parts = waves(21, 3, 0), waves(20, 3, 1), []
    for order in ([0, 1, 2], [2, 0, 1]):
        episode = sets.episodes_of([20], cameras=())[0] | {"action": path[1:], "observation.state": path[:-1]}
        root = sets.write_v2(tmp_path / str(order[0]), {0: episode | {"observation.qvel": speeds[:, order]}})
        content = json.loads((root / "meta/info.json").read_text())
        content["features"]["observation.qvel"]["names"] = ["abc"[number] for number in order]
        (root / "meta/info.json").write_text(json.dumps(content))
        parts.append(open_dataset(root).rename({"qvel": "speed"}))
    for ds in (both := gymreel.concat(parts), exported(both, tmp_path / "export")):
        assert np.allclose([episode.observations["speed"] for episode in ds], speeds)
        assert np.allclose(ds.sensor_columns["speed"].read(), np.tile(speeds, (2, 1)))


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("other", ["a state in another form", "a state of joints", "another form without a profile"])
def test_a_pose_is_not_joined_with_numbers_that_are_seen_to_be_something_else(tmp_path, other, is_first):
    paths = [hand("xyz", seed) for seed in range(6)]
    others = [waves(121, 7, seed + 20) if "joints" in other else hand("rotvec", seed) for seed in range(6)]
    if "state" in other:
        pairs = [(path[1:], states[:-1]) for path, states in zip(paths, others, strict=True)]
        odd = recording_of(tmp_path / "odd", pairs, profile_of("xyz"))
    else:
        odd = recording(tmp_path / "odd", others)
    sound = recording(tmp_path / "sound", paths, profile_of("xyz"))
    with pytest.raises(
        gymreel.DatasetError, match=r"cannot be joined: the (state has the position|action has a, b, c)"
    ):
        gymreel.concat([odd, sound] if is_first else [sound, odd])


def test_a_join_is_not_refused_on_little_evidence(tmp_path):
    path = waves(601, 6, 0)
    whole = numbered_set(tmp_path / "whole", path[1:], path[:-1])
    short = numbered_set(tmp_path / "short", path[1:41], waves(40, 6, 5))
    one_odd = numbered_set(tmp_path / "odd", np.c_[path[1:, :5], np.diff(path[:, 5])], path[:-1])
    assert (short.position_columns().count(None) > 2, one_odd.schema.action[5].kind) == (True, "move")
    assert gymreel.concat([whole, short, one_odd]).position_columns() == tuple(range(6))


def test_a_gripper_that_stops_at_an_object_is_still_seen_on_another_scale(tmp_path):
    path, names = waves(601, 3, 0), ["shoulder", "elbow", "gripper"]
    command = (path[:, 2] > 0) * 100.0
    reached = np.convolve(command / 100, np.ones(8) / 8)[:601].clip(min=0.4 * (np.arange(601) > 300))
    ds = numbered_set(tmp_path, np.c_[path[:, :2], command][1:], np.c_[path[:, :2], reached][:-1], (names, names))
    assert (ds.position_columns(), ds.schema.action["gripper"].follower) == ((0, 1, None), 2)


@pytest.mark.parametrize(("unit", "turn"), [(1, TURN), (180 / np.pi, 360)])
def test_moves_show_their_unit_beside_a_state_in_degrees(tmp_path, unit, turn):
    pairs = [(moves_of(n) * [1, 1, 1, unit, unit, unit, 1], hand("xyz", n, degrees=True)[:-1]) for n in range(3)]
    moves, state = profile_of("rotvec", ["d"]), profile_of("xyz")
    profile = moves | {"moves": moves["joints"][:6], "state_joints": state["joints"]}
    schema = recording_of(tmp_path, pairs, profile | {"poses": moves["poses"] + state["poses"]}).schema
    assert (schema.action.poses[0].turn, schema.state.poses[0].turn) == (turn, 360)


def test_a_profile_comes_before_names_and_data(tmp_path):
    profile = {"joints": ["a", "b_vel", "c", "d", "grip", "e"], "moves": ["a"], "targets": ["b_vel"]}
    profile |= {"velocities": "c", "angles": ["d"], "degrees": True, "grippers": ["e"]}
    action = recording(tmp_path, [waves(100, 6, 0)], profile).schema.action
    assert facts(action, "kind") == ["move", "target", "velocity", "target", "target", "target"]
    assert (action["d"].turn, action["d"].known["turn"]) == (360, "profile")
    assert action.grippers.tolist() == [False] * 5 + [True]
    assert action.positions == (None, 1, None, 3, 4, 5)


POSE = {"position": ["x", "y", "z"], "rotation": ["a", "b", "c"], "form": "xyz"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grippers": ["griper"]}, "did you mean 'gripper'"),
        ({"moves": ["x"], "velocities": ["x"]}, "'x' twice"),
        ({"state_joints": ["q"], "moves": ["q"]}, "moves: .*'q'"),
        ({"degrees": "yes"}, "degrees must be true or false"),
        ({"poses": [POSE | {"form": "xYz"}]}, r"poses\[0\].form must be"),
        ({"poses": [POSE | {"form": "xxz"}]}, r"poses\[0\].form must be"),
        ({"poses": [POSE | {"form": "wxyz"}]}, "must list 4 joints for wxyz"),
        ({"poses": [POSE | {"position": ["x"]}]}, "must list 3 joints"),
        ({"poses": [POSE | {"from": "xyz"}]}, "did you mean 'form'"),
        ({"poses": [POSE, POSE]}, "'x' twice"),
        ({"poses": ["x"]}, "must be like"),
    ],
)
def test_a_wrong_profile_names_its_key(tmp_path, keys, message):
    with pytest.raises(ConfigError, match=rf"robot\.yaml: .*{message}"):
        recording(tmp_path, [hand("xyz")], profile_of("xyz") | keys)


@pytest.mark.parametrize(
    ("stated", "form"),
    [("euler_angles_rpy", "xyz"), ("quaternion", "wxyz"), ("axis_angle", "rotvec"), ("rotation_6d", "6d_rows")],
)
def test_gr00ts_metadata_states_poses_and_moves(tmp_path, stated, form):
    path = hand(form)
    end = path.shape[1] - 1
    groups = {"eef_position": {"start": 0, "end": 3}, "eef_rotation": {"start": 3, "end": end, "rotation_type": stated}}
    modality = {"state": groups, "action": groups | {"lift": {"start": end, "end": end + 1, "absolute": False}}}
    episode = sets.episodes_of([120], cameras=())[0] | {"action": path[1:], "observation.state": path[:-1]}
    (sets.write_v2(tmp_path, {0: episode}) / "meta/modality.json").write_text(json.dumps(modality))
    action = open_dataset(tmp_path).schema.action
    assert rotations(action) == [(tuple(range(3, end)), form, (0, 1, 2), "metadata")]
    assert (action.poses[0].name, action["lift"].kind, action["lift"].known["kind"]) == ("eef", "move", "metadata")


def test_the_schema_is_that_of_the_recording_whatever_is_selected(tmp_path):
    upright = [hand("xyz", seed, around=Rotation.identity()) for seed in range(5)]
    ds = recording(tmp_path, [*upright, hand("xyz")])
    first = open_dataset(ds.path, episodes=[0])
    views = [first, ds[:1], ds.split(0.5)[0], ds.trim({0: (0, 2)}), pickle.loads(pickle.dumps(first))]
    assert first.schema.action[3].turn == TURN
    assert all(view.schema == ds.schema for view in views)
    assert ds[:1].schema is ds.schema


def test_relative_true_has_one_meaning(tmp_path):
    path = hand("xyz", around=Rotation.identity())
    ds = recording(tmp_path, [path])
    names = [*"abcdef", "gripper"]
    of_arrays = fit_tokenizer("uniform", path[1:], state=path[:-1], names=names, relative=True)
    for io in (fit_io(ds, relative=True), fit_io(ds, tokenizer=fit_tokenizer("uniform", ds, relative=True))):
        assert io.relative == ds.action_names[:6]
    assert of_arrays.to_dict()["relative_joints"] == [True] * 6 + [False]


def test_inspect_shows_the_schema(tmp_path):
    ds = recording(tmp_path, [hand("xyz")], profile_of("xyz"))
    command = ["inspect", str(ds.path), "--robot", str(tmp_path / "robot.yaml")]
    text = CliRunner().invoke(main, command).output
    assert "target (names), wraps in radians (profile), xyz of the pose hand (profile)" in text
    assert json.loads(CliRunner().invoke(main, [*command, "--json"]).output)["schema"] == ds.schema.to_dict()


def test_a_real_set_with_every_kind_of_action(samples):
    ds = gymreel.open_dataset(samples / "groot-franka")
    action, state = ds.schema.action, ds.schema.state
    assert [column.name for column in action if column.turn] == ["eef_rotation_0"]
    assert [each.columns for each in action.rotations] == [
        tuple(columns) for name, columns in ds.action_groups.items() if "quaternion" in name
    ]
    for column in action:
        assert (column.kind == "move") == column.name.startswith("delta")
        assert column.position == (state.names.index(column.name) if column.name in state.names else None)
    assert not action.poses
    assert np.abs(np.diff(action.continuous(ds[0].actions), axis=0))[:, ~action.grippers].max() < 0.03


@pytest.mark.parametrize("state_key", [None, ["state.eef_position", "state.eef_rotation"]])
def test_a_hand_that_is_held_still_keeps_its_positions_under_other_names_or_none(samples, tmp_path, state_key):
    (tmp_path / "robot.yaml").write_text(json.dumps(profile_of("xyz")))
    keys = ["action.eef_position", "action.eef_rotation", "action.gripper_close"]
    ds = open_dataset(samples / "groot-franka", tmp_path / "robot.yaml", action_key=keys, state_key=state_key)
    first = ds.state_names.index("eef_position_0")
    unnamed = recording_of(tmp_path, [(episode.actions, episode.observations["state"]) for episode in ds])
    assert ds.position_columns() == unnamed.position_columns() == (*range(first, first + 6), None)
    assert [pose.position[0] for pose in ds.schema.state.poses] == [first]
