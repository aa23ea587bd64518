import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, evaluate_open_loop, fit_io, fit_tokenizer, load_io
from gymreel.actions import KINDS
from gymreel.wrappers import PolicyView
from helpers.arm_recordings import CONSTANT, chunk_at, write_arms
from helpers.motions import motion
from helpers.recordings import rlds_tensor, write_aloha, write_rlds

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write_arms(tmp_path_factory.mktemp("arms"))


def all_steps(ds):
    return np.concatenate([e.actions for e in ds]), np.concatenate([e.observations["state"] for e in ds])


@pytest.mark.parametrize("method", ["mean_std", "min_max", "quantile"])
def test_normalisation_follows_its_formula_on_the_training_episodes_alone(ds, method):
    io, (actions, states) = fit_io(ds[2:], normalize=method), all_steps(ds[2:])
    for given, raw in ((io.encode(actions), actions), (io.normalized(ds[2].observations)["state"], states)):
        moving = np.delete(raw, CONSTANT, axis=1).astype(float)
        low, high = np.quantile(moving, (0.01, 0.99) if method == "quantile" else (0, 1), axis=0)
        expected = (
            (moving - moving.mean(0)) / moving.std(0) if method == "mean_std" else 2 * (moving - low) / (high - low) - 1
        )
        np.testing.assert_allclose(np.delete(given, CONSTANT, axis=1), expected, atol=1e-4)
        assert not given[:, CONSTANT].any()
    np.testing.assert_allclose(io.denormalized(io.normalized(ds[2].observations))["state"], states, atol=1e-6)


@pytest.mark.parametrize("tokenizer", [None, *KINDS])
@pytest.mark.parametrize("relative", [False, True])
def test_a_constant_joint_comes_back_exactly(ds, tokenizer, relative):
    io, (actions, states) = fit_io(ds, horizon=1, relative=relative, tokenizer=tokenizer), all_steps(ds)
    assert (io.decode(io.encode(actions[:, None], states), states)[..., CONSTANT] == np.float32(0.3)).all()


def test_a_rare_move_stays_bounded(tmp_path):
    actions = np.zeros((1000, 2), np.float32)
    actions[500:505, 0] = 0.5
    io = fit_io(write_aloha(tmp_path / "0.hdf5", actions), normalize="quantile")
    assert np.abs(io.encode(actions)).max() == 1
    np.testing.assert_array_equal(io.decode(io.encode(actions)), actions)


def test_offsets_start_from_the_first_state_and_leave_grippers_absolute(ds):
    episode, io = ds[2], fit_io(ds, horizon=5, relative=True, normalize=None)
    chunk, state = episode.actions[4:9], episode.observations["state"][4]
    is_offset = ~np.isin(np.arange(14), [CONSTANT, 6, 13])
    np.testing.assert_array_equal(io.encode(chunk, state), chunk - state * is_offset)
    assert io.relative == np.compress(is_offset, ds.action_names).tolist()


def test_offsets_have_their_own_statistics(ds):
    io = fit_io(ds, horizon=5, relative=True)
    rows = [
        io.encode(chunk_at(e.actions, step, 5), e.observations["state"][step])[: len(e) - step]
        for e in ds
        for step in range(len(e))
    ]
    offsets = np.concatenate(rows)[:, np.isin(ds.action_names, io.relative)]
    np.testing.assert_allclose([offsets.mean(axis=0), offsets.std(axis=0) - 1], 0, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("relative", [False, True])
def test_tokens_have_room_for_new_episodes_to_go_further(tmp_path, kind, relative):
    actions, states = motion(400, 4)
    io = fit_io(write_aloha(tmp_path / "0.hdf5", actions, states), horizon=8, relative=relative, tokenizer=kind)
    middle, span = (actions.max(axis=0) + actions.min(axis=0)) / 2, np.ptp(actions, axis=0)
    chunks, starts = (middle + 1.3 * (values - middle) for values in (actions.reshape(-1, 8, 4), states[::8]))
    assert (np.abs(io.decode(io.encode(chunks, starts), starts) - chunks) < 0.04 * span).all()


def test_a_published_fast_tokenizer_gets_normalised_offsets_as_in_openpi(ds):
    folder = Path(__file__).parents[1] / "actions/fixtures/published_fast"
    fast = gymreel.load_tokenizer(folder, horizon=5, action_dim=14)
    plain, coded = (fit_io(ds, horizon=5, relative=True, normalize="quantile", tokenizer=t) for t in (None, fast))
    chunk, state = ds[2].actions[:5], ds[2].observations["state"][0]
    np.testing.assert_array_equal(coded.encode(chunk, state), fast.encode(plain.encode(chunk, state)))


def test_discrete_actions_pass_through(tmp_path):
    ds = gymreel.open_dataset(write_aloha(tmp_path / "0.hdf5", np.array([0, 2, 1, 2]), motion(4, 3)[1]))
    io = fit_io(ds, horizon=3)
    env = PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=ds), io)
    label = env.reset()[1]["recorded_action"]
    assert (label.tolist(), label in io.action_space, env.step(label)[1]) == ([0, 2, 1], True, 3)
    assert evaluate_open_loop(lambda batch: [[2, 2, 2]], ds, io=io).per_horizon[0] == 0.75


def test_a_dict_action_is_flat_for_the_policy_and_a_dict_for_the_env(tmp_path):
    actions, states = motion(20, 3)
    features = {"action/move": rlds_tensor("float32", 3), "action/stop": rlds_tensor("int32", 2)}
    episode = {"action/move": actions, "action/stop": np.eye(2, dtype=int)[[0] * 19 + [1]], "observation/state": states}
    features["observation/state"] = rlds_tensor("float32", 3)
    ds = gymreel.open_dataset(write_rlds(tmp_path, features, {"train": [[episode]]}))
    for tokenizer in (None, "uniform", "rt1"):
        io = fit_io(ds, horizon=20, relative=True, tokenizer=tokenizer)
        env = PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=ds), io)
        label = env.reset()[1]["recorded_action"]
        assert io.decode(label, states[0])["stop"].tolist() == episode["action/stop"].tolist()
        assert env.step(label)[1] > -0.1


def test_groot_groups_are_joined_in_the_recordings_order(samples):
    ds = gymreel.open_dataset(samples / "lerobot-v20-gr1")[:1]
    io = fit_io(ds, cameras=[], horizon=2)

    def flat(batch):
        return np.stack([batch["state"]] * 2, axis=1)

    def grouped(batch):
        return {f"action.{name}": flat(batch)[..., columns] for name, columns in reversed(ds.action_groups.items())}

    for options in ({"io": io}, {"cameras": []}):
        assert evaluate_open_loop(grouped, ds, **options).mae == evaluate_open_loop(flat, ds, **options).mae
    with pytest.raises(ValueError, match=r"a dict of arm; expected the groups left_arm"):
        evaluate_open_loop(lambda batch: {"arm": flat(batch)}, ds, io=io)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resize": "fit"}, "unknown resize"),
        ({"normalize": "meanstd"}, "did you mean 'mean_std'"),
        ({"history": 0}, "history"),
        ({"horizon": 2.5}, "horizon"),
        ({"relative": "yes"}, "relative must be"),
        ({"relative": ["left_elbo"]}, "did you mean 'left_elbow'"),
        ({"sensors": ["force"]}, "unknown sensor 'force'"),
        ({"tokenizer": "fast"}, "give horizon="),
        ({"tokenizer": {"kind": "fitted", "relative": True}}, "give relative= to fit_io"),
        ({"tokenizer": fit_tokenizer("uniform", np.eye(3))}, r"shape \(3,\)"),
        ({"tokenizer": fit_tokenizer("uniform", np.eye(14)), "relative": True}, "fitted to offsets"),
    ],
)
def test_wrong_arguments_are_named(ds, options, message):
    with pytest.raises(ConfigError, match=message):
        fit_io(ds, **options)


def test_an_io_of_another_recording_says_what_differs(ds, tmp_path):
    io = fit_io(ds)
    narrow = gymreel.open_dataset(write_aloha(tmp_path / "narrow/0.hdf5", *motion(5, 7)))
    for other, message in (
        (narrow, r"takes action of shape \(7,\).*\(14,\).*state has shape \(7,\).*no qvel.*no top"),
        (gymreel.open_dataset(ds.path, robot="agilex"), "action's joints are left_arm_joint_0_pos.*io's left_waist"),
        (write_arms(tmp_path / "large", size=(64, 96)), r"top has shape \(64, 96, 3\).*image_size="),
    ):
        with pytest.raises(ConfigError, match=message):
            evaluate_open_loop(lambda batch: None, other, io=io)
        with pytest.raises(ConfigError, match=message):
            PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=other), io)
    with pytest.raises(ConfigError, match="leave out history="):
        evaluate_open_loop(lambda batch: None, ds, io=io, history=2)


@pytest.mark.parametrize(
    ("tokenizer", "output", "message"),
    [
        (None, np.zeros((3, 14)), r"shape \(3, 14\).*expected shape \(3, 4, 14\)"),
        (None, np.zeros((3, 4, 14), int), "integers"),
        ("uniform", np.full((3, 4, 14), 0.5), "float64; expected whole-number tokens"),
    ],
)
def test_an_output_of_the_wrong_kind_is_described(ds, tokenizer, output, message):
    with pytest.raises(ValueError, match=message):
        evaluate_open_loop(lambda batch: output, ds, io=fit_io(ds, [], horizon=4, tokenizer=tokenizer))


def test_it_pickles_and_differs_from_others(ds):
    io = fit_io(ds, horizon=4, relative=True, tokenizer="fitted")
    assert pickle.loads(pickle.dumps(io)) == io != fit_io(ds[:2], horizon=4, relative=True, tokenizer="fitted")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 99}, "upgrade"),
        ({"format": "gymreel-tokenizer"}, "not a saved PolicyIO"),
        ({"history": ...}, "'history' is missing"),
        ({"action_normalizer": {"centre": [0] * 14, "scale": [0] * 14}}, "positive scale"),
    ],
)
def test_a_damaged_file_is_named(ds, tmp_path, changes, message):
    document = {key: value for key, value in (fit_io(ds).to_dict() | changes).items() if value is not ...}
    (tmp_path / "io.json").write_text(json.dumps(document))
    with pytest.raises(ConfigError, match=rf"io\.json.*{message}"):
        load_io(tmp_path / "io.json")


@pytest.mark.parametrize("name", ["continuous", "tokens"])
def test_version_1_files_keep_their_meaning(name):
    actions, states = motion(3, 14)
    answer = json.loads((FIXTURES / "v1_answers.json").read_text())[name]
    np.testing.assert_allclose(load_io(FIXTURES / f"{name}-v1.json").encode(actions, states[0]), answer, rtol=1e-6)
