import gymnasium
import numpy as np
import pytest

from gymreel import ConfigError, evaluate, evaluate_open_loop, fit_tokenizer
from gymreel.evaluation import WithinTolerance
from helpers.labelled_recordings import write_labelled
from helpers.scored_envs import Countdown, Interrupted, balance, noop


@pytest.fixture
def output(tmp_path):
    return tmp_path / "runs" / "run.jsonl"


def test_only_unfinished_episodes_are_played_again(output):
    whole = evaluate(noop, Countdown, 8)
    with pytest.raises(KeyboardInterrupt):
        evaluate(Interrupted(noop, whole.lengths[:3].sum() + 1), Countdown, 8, num_envs=1, output=output)
    assert evaluate(Interrupted(noop, whole.lengths[3:].sum()), Countdown, 8, num_envs=1, output=output) == whole
    assert evaluate(Interrupted(noop, 0), Countdown, 8, num_envs=5, output=output) == whole


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-20], lambda data: data[:-1], lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")],
    ids=["cut record", "cut line end", "saved on Windows"],
)
def test_a_cut_or_resaved_file_resumes(output, spoil):
    whole = evaluate(noop, Countdown, 8, output=output)
    output.write_bytes(spoil(output.read_bytes()))
    assert evaluate(noop, Countdown, 8, output=output) == whole
    assert evaluate(Interrupted(noop, 0), Countdown, 8, output=output) == whole


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"episodes": 4}, "episodes"),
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
    resumed = evaluate_open_loop(Interrupted(halved, 12), ds, output=output, **options)
    assert resumed.to_dict() == whole.to_dict()
    np.testing.assert_array_equal(resumed.traces[0].predicted, whole.traces[0].predicted)
    for change in ({"stride": 2}, {"ds": ds.select([1, 0, 2, 3])}, {"tokenizer": fit_tokenizer("uniform", ds)}):
        with pytest.raises(ConfigError, match="other settings"):
            evaluate_open_loop(halved, **{"ds": ds, "output": output, **options, **change})
