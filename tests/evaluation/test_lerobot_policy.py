"""A real, tiny, untrained ACT, against lerobot's own way of running it."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from gymreel import ConfigError, evaluate, evaluate_open_loop, fit_io, open_dataset
from gymreel.evaluation import LeRobotPolicy
from helpers.recordings import numbered_frames, numbers, write_aloha

act = pytest.importorskip("lerobot.policies.act.modeling_act")
torch = pytest.importorskip("torch")


def tiny_act(**options):
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.factory import make_pre_post_processors

    torch.manual_seed(0)
    config = act.ACTConfig(
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (14,)),
            "observation.images.top": PolicyFeature(FeatureType.VISUAL, (3, 24, 32)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (14,))},
        **{"chunk_size": 4, "n_action_steps": 3, "dim_model": 16, "n_heads": 2, "dim_feedforward": 16, **options},
        n_encoder_layers=1,
        use_vae=False,
        pretrained_backbone_weights=None,
        device="cpu",
    )
    shapes = {"observation.state": (14,), "action": (14,), "observation.images.top": (3, 1, 1)}
    statistics = {name: {"mean": torch.rand(shape), "std": 0.5 + torch.rand(shape)} for name, shape in shapes.items()}
    return act.ACTPolicy(config), *make_pre_post_processors(config, dataset_stats=statistics)


def prepared(state, image):
    from lerobot.policies.utils import prepare_observation_for_inference

    observation = {"observation.state": np.array(state), "observation.images.top": np.array(image)}
    return prepare_observation_for_inference(observation, torch.device("cpu"))


class Simulator(gymnasium.Env):
    """Names its observations as gym-aloha does. The reward weighs each joint of the action."""

    image = spaces.Box(0, 255, (24, 32, 3), np.uint8)
    observation_space = spaces.Dict(agent_pos=spaces.Box(-99, 99, (14,)), pixels=spaces.Dict(top=image))
    action_space = spaces.Box(-99, 99, (14,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4 + seed % 4
        return self._observation(np.zeros(14, np.float32)), {}

    def step(self, action):
        self.left -= 1
        return self._observation(action), float(action @ np.arange(14)), not self.left, False, {}

    def _observation(self, state):
        return {"agent_pos": state, "pixels": {"top": self.np_random.integers(256, size=(24, 32, 3), dtype=np.uint8)}}


@pytest.mark.parametrize("options", [{}, {"temporal_ensemble_coeff": 0.01, "n_action_steps": 1}])
def test_closed_loop_is_lerobots_own_rollout(options):
    policy, before, after = tiny_act(**options)
    result = evaluate(LeRobotPolicy(policy, before, after), Simulator, 5, num_envs=3, workers=0)
    assert policy.training
    for episode in result.episodes:
        env, score, over = Simulator(), 0.0, False
        observation, _ = env.reset(seed=episode.seed)
        policy.reset()
        while not over:
            action = after(
                policy.select_action(before(prepared(observation["agent_pos"], observation["pixels"]["top"])))
            )
            observation, reward, over, _, _ = env.step(action[0].numpy())
            score += reward
        assert episode.score == pytest.approx(score, rel=1e-4)


def test_open_loop_scores_its_chunks(tmp_path):
    for number in range(2):
        frames = numbered_frames(5 + number)
        write_aloha(tmp_path / f"episode_{number}.hdf5", numbers(len(frames), seed=number), None, {"high": frames})
    ds, (policy, before, after) = open_dataset(tmp_path), tiny_act()
    with pytest.raises(ConfigError, match=r"takes observation\.images\.top, but the observation has only .*high"):
        evaluate_open_loop(LeRobotPolicy(policy, before, after), ds)
    with pytest.raises(ConfigError, match="preprocessor, postprocessor"):
        evaluate_open_loop(policy, ds)
    adapted = LeRobotPolicy(policy, before, after, keys={"observation.images.top": "high"})
    with pytest.raises(ConfigError, match=r"as \(2, 14\), but state is \(2, 3, 14\)"):
        evaluate_open_loop(adapted, ds, history=3)
    predicted = evaluate_open_loop(adapted, ds, stride=2, traces=[1]).traces[1].predicted
    for chunk, state, frame in zip(predicted, ds[1].observations["state"][::2], ds[1].frames("high")[::2], strict=True):
        expected = after(policy.predict_action_chunk(before(prepared(state, frame))))[0]
        np.testing.assert_allclose(chunk, expected, atol=1e-4)


def test_a_bare_policy_works_where_it_needs_no_processors(tmp_path):
    from lerobot.configs.types import NormalizationMode

    identity = dict.fromkeys(["VISUAL", "STATE", "ACTION"], NormalizationMode.IDENTITY)
    policy, before, after = tiny_act(normalization_mapping=identity)
    assert evaluate(policy, Simulator, 2, workers=0) == evaluate(
        LeRobotPolicy(policy, before, after), Simulator, 2, workers=0
    )

    write_aloha(tmp_path / "episode_0.hdf5", numbers(5), numbers(5, seed=1), {"top": numbered_frames(5)})
    ds, policy = open_dataset(tmp_path), tiny_act()[0]
    io, state = fit_io(ds, horizon=4), ds[0].observations["state"][0]
    output = policy.predict_action_chunk(prepared(io.normalized({"state": state})["state"], ds[0].frames("top")[0]))
    predicted = evaluate_open_loop(policy, ds, io=io, traces=[0]).traces[0].predicted
    np.testing.assert_allclose(predicted[0], io.decode(output[0].numpy(), state), atol=1e-4)
    assert evaluate(policy, "gymreel/Replay-v0", io=io, dataset=ds).lengths.tolist() == [2]
