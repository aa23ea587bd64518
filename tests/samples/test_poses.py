"""Rotations in what a policy sees and gives: without jumps by default, and as true poses on request."""

import json

import gymnasium
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gymreel
from gymreel import ConfigError, fit_io, fit_tokenizer, load_io
from gymreel.wrappers import PolicyView
from helpers.poses import FORMS, hand, hard_rotations, profile_of, read, recording, recording_of, waves, written

pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")
SEEN_IN_DATA = ("xyz", "xyzw", "rotvec")
HORIZON = 8


@pytest.fixture(scope="module")
def unnamed(tmp_path_factory):
    """A gripper that points down, without names or a profile."""
    return {form: recording(tmp_path_factory.mktemp(form), [hand(form, n) for n in range(3)]) for form in SEEN_IN_DATA}


@pytest.fixture(scope="module")
def two_hands(tmp_path_factory):
    def made(form):
        around = Rotation.from_euler("xyz", [3, 1, 2])
        paths = [np.c_[hand(form, n, around=around), hand(form, n + 9, around=around.inv())] for n in range(2)]
        return recording(tmp_path_factory.mktemp("hands"), paths, profile_of(form, ["left_", "right_"]))

    return {form: made(form) for form in FORMS}


def chunks_of(episode):
    starts = np.arange(len(episode) - HORIZON)
    return episode.actions[starts[:, None] + np.arange(HORIZON)], episode.observations["state"][starts]


def reloaded(io, folder):
    io.save(folder / "io.json")
    assert load_io(folder / "io.json") == io
    return load_io(folder / "io.json")


def angle_between(ours, theirs, form):
    return (read(ours, form) * read(theirs, form).inv()).magnitude().max()


@pytest.mark.parametrize("form", SEEN_IN_DATA)
@pytest.mark.parametrize("relative", [False, True])
def test_by_default_nothing_jumps_and_all_comes_back(unnamed, tmp_path, form, relative):
    ds = unnamed[form]
    actions, state = chunks_of(ds[0])
    assert np.abs(np.diff(ds[0].actions, axis=0))[:, 3:-1].max() > 1
    raw = reloaded(fit_io(ds, history=2, horizon=HORIZON, relative=relative, normalize=None), tmp_path)
    for batch in gymreel.batches(ds, raw, 512):
        seen, given = batch.observation["state"][..., 3:-1], batch.action[..., 3:-1]
        assert np.ptp(seen, axis=(0, 1)).max() < 1.5
        assert np.abs(given if relative else given - seen[:, -1:]).max() < 0.5
    io = reloaded(fit_io(ds, horizon=HORIZON, relative=relative), tmp_path)
    np.testing.assert_allclose(io.decode(io.encode(actions, state), state), actions, atol=1e-5)
    np.testing.assert_allclose(io.denormalized(io.normalized({"state": state}))["state"], state, atol=1e-5)
    labels = np.concatenate([batch.action[batch.mask] for batch in gymreel.batches(ds, io, 512)])
    np.testing.assert_allclose(labels.std(axis=0), 1, atol=0.05)


@pytest.mark.parametrize("relative", [False, True])
def test_a_quaternions_sign_changes_no_label_and_no_observation(unnamed, relative):
    io, (actions, state) = fit_io(unnamed["xyzw"], horizon=HORIZON, relative=relative), chunks_of(unnamed["xyzw"][0])
    other = np.float32([1, 1, 1, -1, -1, -1, -1, 1])
    for signs in ((other, 1), (1, other)):
        np.testing.assert_array_equal(io.encode(actions * signs[0], state * signs[1]), io.encode(actions, state))
    np.testing.assert_array_equal(
        io.normalized({"state": state * other})["state"], io.normalized({"state": state})["state"]
    )
    wild = io.decode(np.random.default_rng(0).normal(0, 5, actions.shape), state)
    np.testing.assert_allclose(np.linalg.norm(wild[..., 3:7], axis=-1), 1, atol=1e-6)


def test_an_angle_that_goes_all_round_does_not_jump_within_a_chunk(tmp_path):
    paths = [np.c_[(n + 0.11 * np.arange(200)) % (2 * np.pi), waves(200, 1, n)] for n in range(3)]
    ds = recording(tmp_path, paths)
    io, (actions, _) = reloaded(fit_io(ds, horizon=HORIZON, normalize=None), tmp_path), chunks_of(ds[0])
    np.testing.assert_allclose(np.diff(io.encode(actions)[..., 0]), 0.11, atol=1e-5)
    np.testing.assert_allclose(io.encode(actions)[:, 0], actions[:, 0])
    np.testing.assert_allclose(io.decode(io.encode(actions)), actions, atol=1e-5)


def test_an_angle_that_counts_whole_turns_keeps_them(tmp_path):
    ds = recording(tmp_path, [9 * waves(200, 2, 0)], {"joints": ["a", "b"], "angles": ["a"], "degrees": False})
    actions, state = chunks_of(ds[0])
    for relative in (False, True):
        io = fit_io(ds, horizon=HORIZON, relative=relative)
        np.testing.assert_allclose(io.decode(io.encode(actions, state), state), actions, atol=1e-5)


@pytest.mark.parametrize("form", SEEN_IN_DATA)
@pytest.mark.parametrize("kind", gymreel.actions.KINDS)
@pytest.mark.parametrize("relative", [False, True])
def test_tokens_spend_nothing_on_the_jump(unnamed, tmp_path, form, kind, relative):
    ds, options = unnamed[form], {"vocab_size": 200} if kind == "fast" else {}
    io = reloaded(fit_io(ds, horizon=HORIZON, relative=relative, tokenizer={"kind": kind, **options}), tmp_path)
    actions, state = chunks_of(ds[1])
    decoded = io.decode(io.encode(actions, state), state)
    assert angle_between(decoded[..., 3:-1], actions[..., 3:-1], form) < (0.08 if kind == "fast" else 0.011)
    assert np.abs(decoded[..., 3:-1]).max() <= np.float32(np.pi)


@pytest.mark.parametrize("form", SEEN_IN_DATA)
@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_tokenizer_and_its_audit_know_rotations(unnamed, tmp_path, form, as_arrays):
    data = [episode.actions for episode in unnamed[form]] if as_arrays else unnamed[form]
    fit_tokenizer("uniform", data).save(tmp_path / "tokens.json")
    assert json.loads((tmp_path / "tokens.json").read_text())["version"] == 2
    audit = gymreel.load_tokenizer(tmp_path / "tokens.json").audit(data)
    assert (audit.range[3:-1].max() < 1.5, audit.max_error.max() < 0.003, audit.clipped.max()) == (True, True, 0)
    assert fit_tokenizer("rt1", data).audit(data).max_error.max() < 0.03


def test_files_without_rotations_keep_their_meaning(unnamed, tmp_path):
    ds = unnamed["xyz"]
    saved = fit_io(ds, horizon=HORIZON, relative=True, normalize=None).to_dict()
    old = {key: value for key, value in saved.items() if key not in ("rotations", "action", "fps")} | {"version": 1}
    del old["sensors"]["state"]["rotations"]
    (tmp_path / "io.json").write_text(json.dumps(old))
    io, (actions, state) = load_io(tmp_path / "io.json"), chunks_of(ds[0])
    np.testing.assert_array_equal(io.encode(actions, state)[..., :6], (actions - state[:, None])[..., :6])
    np.testing.assert_array_equal(io.normalized({"state": state})["state"], state)
    assert io.to_dict() == old


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("rotation", "frame"), [("6d", None), ("6d", "base"), ("6d", "tool"), (None, "base"), (None, "tool")]
)
def test_poses_are_coded_as_scipy_has_them(two_hands, tmp_path, form, rotation, frame):
    ds, rng = two_hands[form], np.random.default_rng(0)
    io = reloaded(fit_io(ds, normalize=None, relative=bool(frame), rotation=rotation, frame=frame), tmp_path)
    hard = hard_rotations(form)
    targets, starts = hard, Rotation.concatenate([hard[::-1][:30], hard[30:].inv()])
    action, state = (np.c_[rng.normal(size=(44, 3)), written(each, form), np.ones(44)] for each in (targets, starts))
    move, turn = action[:, :3], targets
    if frame:
        move = (starts.inv() if frame == "tool" else Rotation.identity()).apply(move - state[:, :3])
        turn = starts.inv() * targets if frame == "tool" else targets * starts.inv()
    coded = io.encode(np.tile(action, 2), np.tile(state, 2))
    assert coded.shape[1:] == io.action_space.shape == (2 * (10 if rotation else action.shape[1]),)
    for one in np.split(coded, 2, axis=1):
        np.testing.assert_allclose(one[:, :3], move, atol=1e-5)
        assert angle_between(one[:, 3:-1], written(turn, rotation or form), rotation or form) < 1e-5
        assert (one[:, -1] == 1).all()
    for one in np.split(io.decode(coded, np.tile(state, 2)), 2, axis=1):
        np.testing.assert_allclose(one[:, :3], action[:, :3], atol=1e-5)
        assert angle_between(one[:, 3:-1], action[:, 3:-1], form) < 1e-5


def test_6d_in_degrees_and_an_imperfect_output(tmp_path):
    ds = recording(tmp_path, [hand("ZYX", degrees=True)], profile_of("ZYX", degrees=True))
    io, actions = fit_io(ds, normalize=None, rotation="6d"), ds[0].actions
    np.testing.assert_allclose(io.decode(io.encode(actions)), actions, atol=1e-3)
    noisy = io.encode(actions) + np.random.default_rng(0).normal(0, 0.2, (120, 10))
    nearest = Rotation.concatenate([Rotation.align_vectors(row[3:9].reshape(2, 3), np.eye(3)[:2])[0] for row in noisy])
    np.testing.assert_allclose(io.decode(noisy)[:, 3:6], nearest.as_euler("ZYX", degrees=True), atol=1e-3)


@pytest.mark.parametrize("tokenizer", [None, "fitted", "rt1", {"kind": "fast", "vocab_size": 200}])
def test_a_pose_means_the_same_in_training_in_open_loop_and_in_an_env(two_hands, tmp_path, tokenizer):
    ds, within = two_hands["xyz"], 0.03 if tokenizer else 1e-5
    options = {"history": 2, "horizon": 4, "relative": True, "rotation": "6d", "frame": "tool", "tokenizer": tokenizer}
    io = reloaded(fit_io(ds, **options), tmp_path)
    batch = next(iter(gymreel.batches(ds, io, 512)))
    assert batch.observation["state"].shape[1:] == io.observation_space["state"].shape == (2, 20)
    labels = dict(zip((state.tobytes() for state in batch.observation["state"]), batch.action, strict=True))

    def policy(observations):
        return np.stack([labels.get(state.tobytes(), batch.action[0]) for state in observations["state"]])

    assert gymreel.evaluate_open_loop(policy, ds, io=io).mae < within
    env = PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=ds), io)
    observation, info = env.reset(seed=0)
    np.testing.assert_array_equal(labels[observation["state"].tobytes()], info["recorded_action"])
    assert abs(env.step(info["recorded_action"])[1]) < 4 * within


def test_a_mixture_gives_6d_to_the_sources_with_poses(two_hands, tmp_path):
    mixture = gymreel.mix([two_hands["xyz"], recording(tmp_path, [waves(100, 3, 0)])])
    io = reloaded(fit_io(mixture, horizon=4, relative=True, rotation="6d", frame="tool"), tmp_path)
    batch = next(iter(gymreel.batches(mixture, io, 64)))
    assert (batch.action.shape, batch.observation["state"].shape) == ((64, 4, 20), (64, 20))
    assert io.source(0).denormalized(batch.observation)["state"].shape == (64, 14)


def test_poses_that_are_moves_become_6d_as_they_are(tmp_path):
    moves, names = 0.1 * hand("xyz", around=Rotation.identity()), profile_of("xyz")["joints"]
    ds = recording_of(tmp_path, [(moves, waves(121, 2, 0))], profile_of("xyz", moves=names[:6]))
    coded = fit_io(ds, rotation="6d", normalize=None).encode(moves)
    np.testing.assert_allclose(coded[:, 3:9], written(read(moves[:, 3:6], "xyz"), "6d"), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rotation": "6D "}, "unknown rotation"),
        ({"frame": "world", "relative": True}, "unknown frame"),
        ({"frame": "tool"}, "give relative=True"),
        ({"frame": "tool", "relative": ["left_a", "left_b", "left_c"]}, "left_x, left_y, left_z is not"),
        ({"rotation": "6d", "relative": ["left_a"]}, "left_b, left_c is not"),
        ({"rotation": "6d", "tokenizer": fit_tokenizer("uniform", np.eye(14))}, "give its kind"),
    ],
)
def test_wrong_pose_options_are_named(two_hands, options, message):
    with pytest.raises(ConfigError, match=message):
        fit_io(two_hands["xyz"], **options)


def test_a_convention_is_never_guessed(unnamed):
    with pytest.raises(ConfigError, match="poses: in a robot profile"):
        fit_io(unnamed["xyzw"], rotation="6d")


def test_a_real_gripper_that_points_down(samples):
    ds = gymreel.open_dataset(samples / "groot-franka")
    io = fit_io(ds, cameras=[], horizon=16, relative=True, normalize=None)
    turning = ds.schema.action.turning & ds.schema.action.of_kind("target")
    assert max(np.abs(batch.action[..., turning]).max() for batch in gymreel.batches(ds, io, 512)) < 0.2
