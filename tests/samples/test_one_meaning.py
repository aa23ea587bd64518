"""Training batches, open loop and `PolicyView` agree on every observation and label."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gymreel
from gymreel.actions import KINDS
from gymreel.wrappers import PolicyView
from helpers.arm_recordings import chunk_at, write_arms
from helpers.recordings import numbers, write_aloha


@st.composite
def io_options(draw):
    tokenizer = draw(st.sampled_from([None, None, None, *KINDS]))
    horizon = draw(st.sampled_from([1, 4, 13] if tokenizer == "fast" else [None, 1, 4, 13]))
    return {
        "cameras": draw(st.sampled_from([None, [], ["wrist"]])),
        "image_size": draw(st.sampled_from([None, (16, 16), (20, 36)])),
        "resize": draw(st.sampled_from(["stretch", "pad", "crop"])),
        "history": draw(st.sampled_from([None, 1, 3, [-7, -2, 0]])),
        "horizon": horizon,
        "action_start": draw(st.sampled_from([0, -2])) if horizon in (4, 13) else 0,
        "normalize": draw(st.sampled_from(["mean_std", "min_max", "quantile", None])),
        "relative": draw(st.sampled_from([False, True, ["left_elbow", "right_gripper"]])),
        "tokenizer": {"kind": "fast", "vocab_size": 120, "scale": 40} if tokenizer == "fast" else tokenizer,
    }


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write_arms(tmp_path_factory.mktemp("arms"))


def from_batches(ds, io):
    samples = {}
    for batch in gymreel.batches(ds, io, batch_size=5):
        for row, place in enumerate(zip(batch.episode.tolist(), batch.step.tolist(), strict=True)):
            observation = {key: np.array(values[row]) for key, values in batch.observation.items()}
            samples[place] = observation, batch.action[row].copy(), batch.mask[row].copy()
    return [samples[place] for place in sorted(samples)]


def from_view(ds, io):
    """The samples of a replay that is driven by its own labels, and how far it strays from the recorded actions."""
    errors, samples = [], []

    def note_error(action, recorded):
        errors.append(np.abs(action - recorded).max())
        return 0

    env = PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=ds, reward=note_error), io, execute=1)
    for position, length in enumerate(ds.lengths):
        observation, info = env.reset(options={"episode": position})
        for _ in range(length):
            assert observation in io.observation_space
            assert info["recorded_action"] in io.action_space
            samples.append((observation, info["recorded_action"], info["recorded_mask"]))
            observation, *_, info = env.step(info["recorded_action"])
    return samples, max(errors)


def assert_open_loop_sees(ds, io, samples):
    """Returns the report of a policy that answers with the labels."""
    expected = iter(samples)

    def policy(batch):
        observation, label, _ = next(expected)
        np.testing.assert_equal({key: values[0] for key, values in batch.items()}, observation)
        return label[None]

    report = gymreel.evaluate_open_loop(policy, ds, io=io, batch_size=1)
    assert next(expected, None) is None
    return report


@given(io_options())
@settings(max_examples=40)
def test_all_three_give_the_same_samples_and_the_labels_play_the_recording(ds, tmp_path_factory, options):
    fitted, path = gymreel.fit_io(ds, **options), tmp_path_factory.mktemp("io") / "io.json"
    fitted.save(path)
    io = gymreel.load_io(path)
    assert io == fitted

    samples, error = from_view(ds, io)
    np.testing.assert_equal(from_batches(ds, fitted), samples)
    report = assert_open_loop_sees(ds, io, samples)
    tolerance = 0.06 if io.tokenizer else 1e-5
    assert max(error, report.mae) < tolerance
    assert (report.token_accuracy, report.clipped_label_rate) == ((1, 0) if io.tokenizer else (None, None))

    places = [(episode, step) for episode in ds for step in range(len(episode))]
    for (episode, step), (_, label, mask) in zip(places, samples, strict=True):
        recorded = chunk_at(episode.actions, step + io.action_start, io.horizon or 1)
        decoded = io.decode(label, episode.observations["state"][step])
        np.testing.assert_allclose(decoded.reshape(recorded.shape), recorded, atol=tolerance)
        first = step + io.action_start
        assert np.sum(mask) == min(first + (io.horizon or 1), len(episode)) - max(first, 0)


@pytest.mark.parametrize("folder", ["agilex-tfrecord", "lerobot-v30"])
@pytest.mark.parametrize("resize", ["stretch", "pad"])
def test_real_frames_are_the_same_bytes_on_every_path(samples, folder, resize):
    ds = gymreel.open_dataset(samples / folder)[:1]
    ds = ds.trim({ds.ids[0]: (0, 6)})
    io = gymreel.fit_io(ds, image_size=(224, 224), resize=resize, history=2, horizon=3)
    viewed, _ = from_view(ds, io)
    np.testing.assert_equal(from_batches(ds, io), viewed)
    assert_open_loop_sees(ds, io, viewed)


@pytest.mark.parametrize("way", ["keys", "recorder", "closed loop", "recorded closed loop"])
def test_a_replay_gives_the_training_bytes_however_it_is_viewed(tmp_path, way):
    noise = np.random.default_rng(0).integers(0, 255, (4, 400, 400, 3), np.uint8)  # large: it is shrunk in two stages
    ds, renamed = (
        gymreel.open_dataset(write_aloha(tmp_path / f"{name}.hdf5", numbers(4), None, {name: noise}, compress=True))
        for name in ("top", "roof")
    )
    io, seen = gymreel.fit_io(ds, image_size=200), []

    def policy(batch):
        seen.append(batch["top"][0].copy())
        return np.zeros((1, 14), np.float32)

    if "closed loop" in way:
        record = tmp_path / "played" if "recorded" in way else None
        gymreel.evaluate(policy, "gymreel/Replay-v0", dataset=ds, io=io, record=record, workers=0)
    else:
        env = gymnasium.make("gymreel/Replay-v0", dataset=renamed if way == "keys" else ds)
        env = PolicyView(env, io, keys={"top": "roof"}) if way == "keys" else PolicyView(Recorder(env), io)
        seen = [env.reset()[0]["top"], *(env.step(np.zeros(14))[0]["top"] for _ in range(3))]
    [batch] = gymreel.batches(ds, io, shuffle=False)
    np.testing.assert_array_equal(seen, batch.observation["top"])


class Recorder(gymnasium.ObservationWrapper):
    traits = gymreel.WrapperTraits(records=True)

    def observation(self, observation):
        assert observation["top"].shape == (400, 400, 3)
        return observation
