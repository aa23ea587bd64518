"""Real, tiny, untrained policies, against lerobot's own way of running them."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from gymreel import ConfigError, batches, evaluate, evaluate_open_loop, fit_io, open_dataset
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


POLICIES = {
    "act": {"dim_model": 16, "n_heads": 2, "dim_feedforward": 16, "chunk_size": 4, "n_action_steps": 3},
    "diffusion": {"down_dims": (16, 32), "horizon": 8, "n_action_steps": 3, "num_inference_steps": 2},
    "vqbet": {"gpt_n_layer": 1, "gpt_n_head": 2, "gpt_hidden_dim": 16, "n_obs_steps": 2, "crop_shape": (60, 60)},
    "tdmpc": {"mlp_dim": 16, "n_gaussian_samples": 8, "n_pi_samples": 2, "n_elites": 4, "cem_iterations": 1},
    "gaussian_actor": {"latent_dim": 16, "state_encoder_hidden_dim": 16},
}


def tiny(kind, width=2, **options):
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

    shapes = {"observation.state": (2,), "observation.image": (3, 1, 1), "action": (2,)}
    inputs = {
        "observation.state": PolicyFeature(FeatureType.STATE, (2,)),
        "observation.image": PolicyFeature(FeatureType.VISUAL, (3, 64, 64)),
    }
    if kind in ("act", "diffusion", "vqbet"):
        options["pretrained_backbone_weights"] = None
    torch.manual_seed(0)
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (2,))}
    config = make_policy_config(
        kind, device="cpu", input_features=inputs, output_features=outputs, **POLICIES[kind], **options
    )
    policy = get_policy_class(kind)(config).eval()
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (width,))
    spans = {"mean": 0.5, "std": 2.0, "min": -3.0, "max": 4.0}
    statistics = {
        name: {key: torch.full(shape, value) for key, value in spans.items()} for name, shape in shapes.items()
    }
    return policy, *make_pre_post_processors(config, dataset_stats=statistics)


class Pusher(gymnasium.Env):
    """Goes where it is told, with the observations and the task that lerobot expects of a simulator."""

    observation_space = spaces.Dict(
        agent_pos=spaces.Box(-99, 99, (2,)), pixels=spaces.Box(0, 255, (64, 64, 3), np.uint8)
    )
    action_space = spaces.Box(-99, 99, (2,))
    task, task_description, _max_episode_steps = "push", "Push the block.", 7

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.received = []
        return self._observation(self.np_random.random(2, np.float32)), {}

    def step(self, action):
        self.received.append(action)
        return self._observation(action), 0.0, False, len(self.received) == 7, {"is_success": False}

    def _observation(self, state):
        return {"agent_pos": state, "pixels": self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8)}


def lerobots_actions(policy, before, after):
    from lerobot.processor import PolicyProcessorPipeline
    from lerobot.scripts.lerobot_eval import rollout

    envs, nothing = gymnasium.vector.SyncVectorEnv([Pusher] * 2), PolicyProcessorPipeline([])
    torch.manual_seed(1)
    return rollout(envs, policy, nothing, nothing, before, after, seeds=[5, 6])["action"].numpy()


def our_actions(policy):
    envs = []
    torch.manual_seed(1)
    evaluate(policy, lambda: envs.append(Pusher()) or envs[-1], seeds=[5, 6], workers=0)
    return np.array([env.received for env in envs[-2:]])


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pushed")
    frames = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
    write_aloha(folder / "episode_0.hdf5", numbers(3)[:, :2], numbers(3, seed=1)[:, :2], {"image": frames})
    return open_dataset(folder)


@pytest.mark.filterwarnings("ignore:To evaluate in the environment")
@pytest.mark.parametrize("kind", POLICIES)
def test_each_policy_gives_the_actions_of_lerobots_evaluation_in_both_loops(kind, pushed):
    policy, before, after = tiny(kind)
    np.testing.assert_array_equal(
        our_actions(LeRobotPolicy(policy, before, after)), lerobots_actions(policy, before, after)
    )

    adapted = LeRobotPolicy(policy, before, after)
    evaluate_open_loop(adapted, pushed)
    torch.manual_seed(1)
    chunk = evaluate_open_loop(adapted, pushed, stride=3, traces=[0]).traces[0].predicted[0]
    frame = torch.tensor(pushed[0].frames("image")[0][None]).permute(0, 3, 1, 2) / 255
    seen = {"observation.state": torch.tensor(pushed[0].observations["state"][:1]), "observation.image": frame}
    torch.manual_seed(1)
    policy.reset()
    with torch.no_grad():
        if kind == "vqbet":  # it samples at each step of the history
            policy.select_action(before(seen))
            policy.drop_queued_actions()
        played = [after(policy.select_action(before(seen)))[0]]
        played += [after(policy.select_action(before(seen)))[0] for _ in range(policy.count_queued_actions())]
    np.testing.assert_allclose(chunk[: len(played)], played, atol=1e-5)


@pytest.mark.parametrize("history", [None, 1])
def test_a_diffusion_policy_that_looks_at_one_step(pushed, history):
    adapted = LeRobotPolicy(tiny("diffusion", n_obs_steps=1)[0])
    io = fit_io(pushed, history=history, horizon=8, normalize=None)
    [batch] = batches(pushed, io, shuffle=False)
    inputs = adapted.training_batch(batch, io)
    torch.manual_seed(1)
    chunks = evaluate_open_loop(adapted, pushed, io=io, stride=3, traces=[0]).traces[0].predicted
    torch.manual_seed(1)
    first = {name: inputs[name][:1, 0] for name in adapted.policy.config.input_features}
    adapted.policy.reset()
    with torch.no_grad():
        played = [adapted.policy.select_action(first)[0] for _ in range(3)]
    np.testing.assert_allclose(chunks[0][:3], played, atol=1e-5)
    received = []
    torch.manual_seed(1)
    replay = {"dataset": pushed, "reward": lambda action, _: received.append(action) or 0}
    evaluate(adapted, "gymreel/Replay-v0", **replay, io=io, workers=0)
    np.testing.assert_allclose(received, played, atol=1e-5)


def test_an_io_may_have_a_shorter_horizon_or_a_history_of_one_step(pushed):
    adapted = LeRobotPolicy(*tiny("act"))
    whole, short = (fit_io(pushed, horizon=horizon, history=1, normalize=None) for horizon in (4, 2))
    chunks = [evaluate_open_loop(adapted, pushed, io=io, traces=[0]).traces[0].predicted for io in (whole, short)]
    np.testing.assert_allclose(chunks[0][0, :2], chunks[1][0], atol=1e-6)
    [batch] = batches(pushed, whole)
    assert adapted.policy.train().forward(adapted.training_batch(batch, whole))[0].isfinite()


def test_numbers_are_not_normalised_twice(pushed):
    adapted, io = LeRobotPolicy(*tiny("act")), fit_io(pushed, horizon=4)
    with pytest.raises(ConfigError, match="normalize=None"):
        evaluate_open_loop(adapted, pushed, io=io)
    with pytest.raises(ConfigError, match="normalize=None"):
        adapted.training_batch(next(iter(batches(pushed, io))), io)


def test_relative_actions_keep_their_anchor_while_a_chunk_plays():
    from lerobot.processor.relative_action_processor import AbsoluteActionsProcessorStep, RelativeActionsProcessorStep

    def relative():
        policy, before, after = tiny("act")
        step = RelativeActionsProcessorStep(enabled=True)
        before.steps = [step, *before.steps]
        after.steps = [*after.steps, AbsoluteActionsProcessorStep(enabled=True, relative_step=step)]
        return policy, before, after

    np.testing.assert_array_equal(our_actions(LeRobotPolicy(*relative())), lerobots_actions(*relative()))


def test_the_task_is_the_envs_and_a_mapping_of_outputs_gives_its_action():
    (policy, before, after), tasks = tiny("act"), set()
    expected, select = lerobots_actions(policy, before, after), policy.select_action
    policy.select_action = lambda batch: tasks.update(batch["task"]) or {"action": select(batch)}
    np.testing.assert_array_equal(our_actions(LeRobotPolicy(policy, before, after)), expected)
    assert tasks == {Pusher.task_description}


def test_a_state_may_be_narrower_than_the_config_says(pushed, tmp_path):
    padded, plain = (evaluate_open_loop(LeRobotPolicy(*tiny("act", width)), pushed) for width in (32, 2))
    assert padded == plain
    write_aloha(tmp_path / "episode_0.hdf5", numbers(3)[:, :2], numbers(3), {"image": pushed[0].frames("image")[:]})
    with pytest.raises(ConfigError, match=r"observation\.state of 14 values, where its config has 2"):
        evaluate_open_loop(LeRobotPolicy(*tiny("act")), tmp_path)


def test_a_checkpoints_folder_is_a_policy(pushed, tmp_path):
    parts = tiny("act")
    for part in parts:
        part.save_pretrained(tmp_path / "checkpoints/last/pretrained_model")
    np.testing.assert_array_equal(our_actions(LeRobotPolicy(tmp_path)), lerobots_actions(*parts))
    assert evaluate_open_loop(str(tmp_path / "checkpoints/last"), pushed) == evaluate_open_loop(
        LeRobotPolicy(*parts), pushed
    )
    with pytest.raises(ConfigError, match="no folder of a lerobot checkpoint"):
        evaluate(tmp_path / "checkpoints", Pusher)


def test_features_are_found_through_the_rename_map_and_masked_cameras_may_be_missing(pushed, tmp_path):
    from lerobot.configs.types import FeatureType, PolicyFeature

    expected = evaluate_open_loop(LeRobotPolicy(*tiny("act")), pushed).mae
    episode, (policy, before, after) = pushed[0], tiny("act")
    write_aloha(tmp_path / "a.hdf5", episode.actions, episode.observations["state"], {"up": episode.frames("image")[:]})
    before.steps[0].rename_map = {"observation.images.up": "observation.image"}
    adapted = LeRobotPolicy(policy, before, after)
    assert evaluate_open_loop(adapted, tmp_path).mae == expected

    policy.config.input_features["observation.images.wrist"] = PolicyFeature(FeatureType.VISUAL, (3, 64, 64))
    policy.predict_action_chunk = lambda batch: batch["observation.state"][:, None]
    with pytest.raises(ConfigError, match="wrist"):
        evaluate_open_loop(adapted, tmp_path)
    policy.config.empty_cameras = 1  # as pi0 and SmolVLA have it
    assert evaluate_open_loop(adapted, tmp_path).samples == 3


def test_in_a_vector_env_that_exists():
    (policy, before, after), tasks = tiny("act"), set()
    expected, select = lerobots_actions(policy, before, after), policy.select_action
    policy.select_action = lambda batch: tasks.update(batch["task"]) or select(batch)
    envs = gymnasium.vector.SyncVectorEnv([Pusher] * 2)
    evaluate(LeRobotPolicy(policy, before, after), envs, seeds=[1, 2, 5, 6])
    np.testing.assert_array_equal([env.received for env in envs.envs], expected)
    assert tasks == {Pusher.task_description}
