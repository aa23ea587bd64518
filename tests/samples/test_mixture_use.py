import gymnasium
import numpy as np
import pytest

import gymreel
from gymreel.wrappers.policy_view import PolicyView
from helpers.training_sets import hdf5_set


@pytest.mark.parametrize("tokenizer", [None, "uniform"])
def test_a_mixtures_policy_meets_its_training_samples_on_one_robot(tmp_path, tokenizer):
    wide = hdf5_set(tmp_path / "wide", [9], 14, {"top": (16, 24), "wrist": (8, 8)}, instruction="fold")
    narrow = hdf5_set(tmp_path / "narrow", [12], 6, {"front": (32, 32)}, scale=100)
    mixture = gymreel.mix([wide, narrow], keys=[None, {"top": "front"}])
    io = gymreel.fit_io(mixture, history=2, horizon=3, tokenizer=tokenizer)
    [batch] = gymreel.batches(mixture, io, shuffle=False)
    samples = [({k: v[row] for k, v in batch.observation.items()}, batch.action[row]) for row in range(9, 21)]

    env = PolicyView(gymnasium.make("gymreel/Replay-v0", dataset=narrow), io.source(1), execute=1)
    observation, info = env.reset()
    for seen, action in samples:
        np.testing.assert_equal((observation, info["recorded_action"]), (seen, action))
        assert observation in env.observation_space
        observation, *_, info = env.step(action)
        assert info["action_error"] < 0.01

    coming = iter(samples)

    def policy(observations):
        seen, action = next(coming)
        np.testing.assert_equal({name: values[0] for name, values in observations.items()}, seen)
        return action[None]

    assert gymreel.evaluate_open_loop(policy, narrow, io=io.source(1)).mae < (0.5 if tokenizer else 1e-4)
    with pytest.raises(gymreel.ConfigError, match=r"io\.source"):
        gymreel.evaluate_open_loop(policy, narrow, io=io)
