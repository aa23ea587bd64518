import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import gymreel
from gymreel import ConfigError, fit_io
from gymreel.wrappers import ActionChunks, PolicyView
from helpers.joint_envs import Arm
from helpers.motions import motion
from helpers.recordings import number_in, numbered_frames, write_aloha

KEYS = {"state": "joints", "top": "pixels.above"}


class FilmedArm(Arm):
    """Draws the number of its steps, always into the same array."""

    def __init__(self, **options):
        super().__init__(**options)
        self.frame = np.zeros((32, 48, 3), np.uint8)
        self.observation_space["pixels"] = spaces.Dict(above=spaces.Box(0, 255, self.frame.shape, np.uint8))

    def reset(self, **arguments):
        return self._filmed(*super().reset(**arguments))

    def step(self, action):
        return self._filmed(*super().step(action))

    def _filmed(self, observation, *rest):
        self.frame[:] = numbered_frames(1, len(self.received))[0]
        return observation | {"pixels": {"above": self.frame}}, *rest


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    path = tmp_path_factory.mktemp("arm") / "0.hdf5"
    return gymreel.open_dataset(write_aloha(path, *motion(60, 3), {"top": numbered_frames(60)}))


def test_the_history_keeps_every_inner_step_and_starts_afresh(ds):
    env = PolicyView(FilmedArm(), fit_io(ds, history=3, horizon=8), execute=5, keys=KEYS)
    for _ in range(2):
        assert [*map(number_in, env.reset()[0]["top"])] == [0, 0, 0]
        observation, *outcome, _ = env.step(np.zeros((8, 3)))
        assert ([*map(number_in, observation["top"])], outcome) == ([3, 4, 5], [15, False, False])
        observation, *outcome, _ = env.step(np.zeros((8, 3)))
        assert ([*map(number_in, observation["top"])], outcome) == ([5, 6, 7], [13, True, False])


def test_offsets_start_from_the_state_that_the_policy_saw(ds):
    env = PolicyView(Arm(), fit_io(ds, [], horizon=3, relative=True, normalize=None), keys={"state": "joints"})
    offsets, state = np.float32([[0.1], [0.2], [0.3]]).repeat(3, axis=1), env.reset(seed=0)[0]["state"]
    for _ in range(2):
        observation = env.step(offsets)[0]
        np.testing.assert_array_equal(env.unwrapped.received[-3:], state + offsets)
        state = observation["state"]


def test_ensembling_weighs_the_oldest_prediction_most(ds):
    env = PolicyView(Arm(), fit_io(ds, [], horizon=3, normalize=None), ensemble=0.5, keys={"state": "joints"})
    chunks = np.random.default_rng(0).uniform(-1, 1, (5, 3, 3))
    for _ in range(2):
        env.reset()
        for step, chunk in enumerate(chunks):
            env.step(chunk)
            votes = [chunks[made, step - made] for made in range(max(0, step - 2), step + 1)]
            expected = np.average(votes, axis=0, weights=np.exp(-0.5 * np.arange(len(votes))))
            np.testing.assert_allclose(env.unwrapped.received[step], expected, atol=1e-6)


@pytest.mark.parametrize(("resize", "black_rows", "columns"), [("stretch", 0, 8), ("pad", 8, 8), ("crop", 0, 6)])
def test_a_simulators_frames_are_fitted_as_in_training(ds, resize, black_rows, columns):
    env = FilmedArm()
    view = PolicyView(env, fit_io(ds, image_size=24, resize=resize), keys=KEYS)
    view.reset()
    env.received[:] = [0] * 0b01010100
    frame = view.step(np.zeros(3))[0]["top"]
    assert frame.shape == (24, 24, 3)
    assert (frame.max(axis=(1, 2)) == 0).sum() == black_rows
    assert np.count_nonzero(np.diff(frame[6, :, 1] > 127)) + 1 == columns


@pytest.mark.parametrize("output", [np.zeros(3), np.zeros((3, 3)), np.zeros((1, 2, 3)), np.full((2, 3), np.nan), {}])
def test_a_wrong_output_never_reaches_the_env(ds, output):
    env = PolicyView(Arm(), fit_io(ds, [], horizon=2), keys={"state": "joints"})
    env.reset()
    with pytest.raises(ValueError, match=r"expected|NaN"):
        env.step(output)
    assert env.unwrapped.received == []


def test_tokens_that_fail_in_an_evaluation_never_become_an_action_of_our_choosing(ds):
    io, arm = fit_io(ds, [], horizon=2, tokenizer="uniform"), Arm()
    good = io.encode(ds[0].actions[:2])
    outputs = iter([good * 0 - 1, good, good * 0 - 1, good, good])
    result = gymreel.evaluate(
        lambda batch: [next(outputs)], lambda: arm, 1, 1, io=io, keys={"state": "joints"}, workers=0
    )
    assert result.failure_rate == 2 / 5
    np.testing.assert_array_equal(arm.received, io.decode(good)[[0, 1, 1, 1, 0, 1, 0]])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (FilmedArm(), {}, r"no state, top, only joints, pixels\.above.*keys="),
        (FilmedArm(), {"keys": KEYS | {"top": "pixels.abov"}}, "did you mean 'pixels.above'"),
        (FilmedArm(), {"keys": KEYS | {"side": "joints"}}, "unknown name in the io 'side'"),
        (FilmedArm(), {"keys": KEYS | {"state": "pixels.above"}}, r"its state has shape \(32, 48, 3\)"),
        (FilmedArm(action_space=spaces.Box(-1, 1, (4,))), {"keys": KEYS}, r"takes action of shape \(4,\)"),
        (FilmedArm(), {"keys": KEYS, "execute": 5}, "execute must be a whole number from 1 to 4"),
        (FilmedArm(), {"keys": KEYS, "execute": 2, "ensemble": 0.01}, "one action a step"),
    ],
)
def test_what_does_not_fit_is_refused_when_built(ds, env, options, message):
    with pytest.raises(ConfigError, match=message):
        PolicyView(env, fit_io(ds, horizon=4), **options)


def test_it_takes_no_other_wrapper_of_chunks_or_tokens(ds):
    io = fit_io(ds, [])
    with pytest.raises(ConfigError, match="Replay-v0 takes plain actions"):
        PolicyView(gymnasium.make("gymreel/BimanualReplay-v0", dataset=ds), io)
    with pytest.raises(ConfigError, match="horizon="):
        ActionChunks(PolicyView(Arm(), io, keys={"state": "joints"}), 2)


def test_a_simulator_gets_the_only_instruction_of_the_fit_or_the_one_given(tmp_path):
    for number in range(2):
        write_aloha(tmp_path / f"{number}.hdf5", *motion(9, 3), instruction=f"task {number}")
    ds, keys = gymreel.open_dataset(tmp_path), {"state": "joints"}
    assert PolicyView(Arm(), fit_io(ds[1:]), keys=keys).reset()[0]["instruction"] == "task 1"
    assert PolicyView(Arm(), fit_io(ds), keys=keys, instruction="wave").reset()[0]["instruction"] == "wave"
    with pytest.warns(UserWarning, match="instruction="):
        PolicyView(Arm(), fit_io(ds), keys=keys).reset()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_checker_copies_snapshots_and_spec_give_the_same_future(ds):
    io = fit_io(ds, image_size=16, history=2, horizon=3, relative=True)
    env = PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=ds), io, ensemble=0.1)
    check_env(env, skip_render_check=True)
    rebuilt, output = gymnasium.make(env.spec), np.ones((3, 3), np.float32)
    env.reset(seed=0)
    env.step(output)
    gymreel.restore(rebuilt, gymreel.snapshot(env))
    twins = [rebuilt, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    future = [env.step(output) for _ in range(3)]
    for twin in twins:
        np.testing.assert_equal([twin.step(output) for _ in range(3)], future)
    assert env.unwrapped.reset()[0]["top"].shape == (32, 48, 3)


def test_tokens_that_are_perfect_in_open_loop_hand_over_the_cube_in_the_simulator(samples, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    pytest.importorskip("gym_aloha")
    teleop = np.load(samples / "teleop" / "transfer_cube.npz")
    ds = gymreel.open_dataset(write_aloha(tmp_path / "episode_0.hdf5", teleop["action"], teleop["state"]))
    fit_io(ds, horizon=50, relative=True, tokenizer="fitted").save(tmp_path / "io.json")
    io = gymreel.load_io(tmp_path / "io.json")
    chunks = io.encode(teleop["action"].reshape(8, 50, 14), teleop["state"][::50])

    tokens = iter(chunks[:, None])
    assert gymreel.evaluate_open_loop(lambda batch: next(tokens), ds, stride=50, io=io).token_accuracy == 1

    tokens = iter(chunks[:, None])
    result = gymreel.evaluate(
        lambda batch: next(tokens),
        "gym_aloha:gym_aloha/AlohaTransferCube-v0",
        seeds=[0],
        io=io,
        keys={"state": "agent_pos"},
        obs_type="pixels_agent_pos",
        max_episode_steps=400,
    )
    assert result.success_rate == 1
