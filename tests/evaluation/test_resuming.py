import gymnasium
import numpy as np
import pytest

from gymreel import ConfigError, evaluate, evaluate_open_loop, fit_tokenizer, open_dataset
from gymreel.evaluation import LazyPolicy, SB3Policy, WithinTolerance
from helpers.labelled_recordings import write_labelled
from helpers.recordings import numbered_frames, numbers, write_aloha
from helpers.scored_envs import Countdown, Interrupted, balance, noop


@pytest.fixture
def output(tmp_path):
    return tmp_path / "runs" / "run.jsonl"


def test_only_unfinished_episodes_are_played_again(output):
    whole = evaluate(noop, Countdown, 8)
    again = whole.lengths[0]  # as a check, one finished episode is played again, and the first step of the others
    with pytest.raises(KeyboardInterrupt):
        evaluate(Interrupted(noop, whole.lengths[:3].sum() + 1), Countdown, 8, num_envs=1, output=output)
    assert evaluate(Interrupted(noop, again + 2 + whole.lengths[3:].sum()), Countdown, 8, 1, output=output) == whole
    assert evaluate(Interrupted(noop, again + 2), Countdown, 8, num_envs=5, output=output) == whole


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-20], lambda data: data[:-1], lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")],
    ids=["cut record", "cut line end", "saved on Windows"],
)
def test_a_cut_or_resaved_file_resumes(output, spoil):
    whole = evaluate(noop, Countdown, 8, output=output)
    output.write_bytes(spoil(output.read_bytes()))
    assert evaluate(noop, Countdown, 8, output=output) == whole
    assert evaluate(Interrupted(noop, whole.lengths[0] + 1), Countdown, 8, output=output) == whole


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"episodes": 4}, "episodes"),
        ({"epsilon": 0.1}, "epsilon"),
        ({"seeds": [1, 2, 3]}, "seeds"),
        ({"max_steps": 5}, "max_steps"),
        ({"policy_name": "new"}, "policy_name"),
        ({"sutton_barto_reward": True}, "env"),
        ({"config": "Acrobot-v1"}, "env"),
        ({"config": lambda: gymnasium.make("CartPole-v1", max_episode_steps=9)}, "env"),
    ],
)
def test_other_settings_are_refused(output, change, named):
    settings = {"config": "CartPole-v1", "episodes": 3, "output": output}
    evaluate(balance, **settings)
    before = output.read_bytes()
    with pytest.raises(ConfigError, match=f"other settings: {named}"):
        evaluate(balance, **{**settings, **change})
    assert output.read_bytes() == before


def test_other_weights_are_refused(output):
    sb3 = pytest.importorskip("stable_baselines3")
    first, same, other = (sb3.PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu") for seed in (0, 0, 1))
    assert evaluate(first, "CartPole-v1", 2, output=output) == evaluate(same, "CartPole-v1", 2, output=output)
    with pytest.raises(ConfigError, match="policy_weights"):
        evaluate(other, "CartPole-v1", 2, output=output)


@pytest.mark.parametrize("content", [b"notes\n", b"[1]", b"\xff\x00"])
def test_another_file_is_left_alone(tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    with pytest.raises(ConfigError, match="choose another file"):
        evaluate(noop, Countdown, 2, output=tmp_path / "notes")
    assert (tmp_path / "notes").read_bytes() == content


def test_open_loop_resumes_to_the_same_digits(tmp_path, output):
    def halved(batch):
        return batch["state"] / 2

    ds = write_labelled(tmp_path, (6, 6, 6, 6))
    options = {"batch_size": 1, "metrics": [WithinTolerance(1.2)], "traces": [0]}
    whole = evaluate_open_loop(halved, ds, **options)
    with pytest.raises(KeyboardInterrupt):
        evaluate_open_loop(Interrupted(halved, 15), ds, output=output, **options)
    resumed = evaluate_open_loop(Interrupted(halved, 6 + 1 + 12), ds, output=output, **options)
    assert resumed.to_dict() == whole.to_dict()
    np.testing.assert_array_equal(resumed.traces[0].predicted, whole.traces[0].predicted)
    for change in ({"stride": 2}, {"ds": ds.select([1, 0, 2, 3])}, {"tokenizer": fit_tokenizer("uniform", ds)}):
        with pytest.raises(ConfigError, match="other settings"):
            evaluate_open_loop(halved, **{"ds": ds, "output": output, **options, **change})


def test_a_changed_policy_is_refused_even_where_its_score_is_the_same(output):
    def unpaid():
        env = Countdown()
        step = env.step
        env.step = lambda action: step(0)
        return env

    evaluate(noop, unpaid, 4, output=output, policy_name="same name")
    before = output.read_bytes()
    with pytest.raises(ConfigError, match="the policy, the env or the data has changed"):
        evaluate(LazyPolicy(lambda: lambda batch: noop(batch) + 1), unpaid, 4, output=output, policy_name="same name")
    assert output.read_bytes() == before


@pytest.mark.parametrize("loop", ["closed", "open"])
def test_a_policy_that_cannot_repeat_itself_needs_a_name(tmp_path, loop):
    rng, ds = np.random.default_rng(0), write_labelled(tmp_path / "data", (6, 6))

    def run(**options):
        if loop == "open":
            return evaluate_open_loop(lambda batch: rng.normal(size=batch["state"].shape), ds, **options).mae
        return evaluate(lambda batch: rng.integers(3, size=len(batch)), lambda: Countdown(lambda _: 30), 3, **options)

    run(output=tmp_path / "unnamed.jsonl")
    with pytest.raises(ConfigError, match="policy_name="):
        run(output=tmp_path / "unnamed.jsonl")
    named = {"output": tmp_path / "named.jsonl", "policy_name": "step 500"}
    assert run(**named) == run(**named)


def test_the_check_gives_the_policy_the_batch_size_that_it_had(output):
    def rounds_by_batch_size(batch):
        return np.full(len(batch), len(batch) % 3)

    first = evaluate(rounds_by_batch_size, Countdown, 8, num_envs=4, output=output)
    assert evaluate(rounds_by_batch_size, Countdown, 8, num_envs=2, output=output) == first


def test_sampling_is_told_from_the_same_models_best_actions(output):
    model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
    evaluate(model, "CartPole-v1", 2, output=output, policy_name="ppo")
    with pytest.raises(ConfigError, match="policy_weights"):
        evaluate(SB3Policy(model, deterministic=False), "CartPole-v1", 2, output=output, policy_name="ppo")


@pytest.mark.parametrize("loop", ["closed", "open"])
@pytest.mark.parametrize("change", ["state", "frames", "colours", "profile"])
def test_changed_data_is_refused_though_the_first_episode_is_the_same(tmp_path, output, loop, change):
    def write(number, shift=0.0, frames=None):
        frames = numbered_frames(4) if frames is None else frames
        state = numbers(4, seed=number) + np.float32(shift)
        write_aloha(tmp_path / f"data/episode_{number}.hdf5", numbers(4, seed=number), state, {"top": frames})

    def run(divisor=1, **opening):
        joints = [f"j{joint}" for joint in range(14)]
        (tmp_path / "arm.yaml").write_text(f"joints: {joints}\nstate_divisors: {{j0: {divisor}}}\n")
        ds = open_dataset(tmp_path / "data", robot=tmp_path / "arm.yaml", **opening)
        if loop == "open":
            return evaluate_open_loop(still, ds, output=output).mae
        return evaluate(still, "gymreel/Replay-v0", dataset=ds, output=output).mean

    def still(batch):
        return 0 * batch["state"]

    write(0), write(1)
    assert run() == run()
    if change in ("state", "frames"):
        write(1, **({"shift": 0.5} if change == "state" else {"frames": 255 - numbered_frames(4)}))
    with pytest.raises(ConfigError, match="other data"):
        run(**{"colours": {"swap_red_blue": True}, "profile": {"divisor": 10}}.get(change, {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"output": True}, "output must be a path"), ({"policy_name": ["a"]}, "policy_name must be text")],
)
def test_bad_arguments_are_named_in_both_loops(tmp_path, arguments, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(noop, Countdown, 1, **arguments)
    with pytest.raises(ConfigError, match=message):
        evaluate_open_loop(noop, write_labelled(tmp_path, (2,)), **arguments)


def test_a_path_or_a_step_number_names_a_policy(tmp_path):
    for name, saved in ((tmp_path, str(tmp_path)), (np.int64(500), 500)):
        assert evaluate(noop, Countdown, 1, policy_name=name).settings["policy_name"] == saved
