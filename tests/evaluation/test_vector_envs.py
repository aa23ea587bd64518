"""`evaluate` and `Evaluator` in vector envs that exist already."""

import gc
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

import gymreel
from gymreel import ConfigError, Evaluator, evaluate, fit_io, open_dataset
from gymreel.evaluation import per_observation
from gymreel.evaluation.policies.policy import Lockstep
from helpers.joint_envs import Arm
from helpers.labelled_recordings import oracle, write_labelled
from helpers.poses import recording, waves
from helpers.scored_envs import Countdown, balance, noop

KINDS = {
    "sync": lambda build, mode: SyncVectorEnv([build] * 3, autoreset_mode=mode),
    "async": lambda build, mode: AsyncVectorEnv([build] * 3, autoreset_mode=mode),
    "gymreel": lambda build, mode: gymreel.make_vec(build, 3, 0, mode),
}
modes = pytest.mark.parametrize("mode", list(AutoresetMode))


class Succeeding(Countdown):
    """Succeeds at its second step, so at the end only if it is short."""

    def step(self, action):
        return *super().step(action)[:4], {"is_success": self.steps == 2}


class Native(VectorEnv):
    """Env n's episodes last 2 + 3n steps. They cannot be seeded, and the infos have no masks."""

    def __init__(self, mode, convert=np.asarray):
        self.num_envs, self.metadata, self.convert = 3, {"autoreset_mode": mode}, convert
        self.single_observation_space = spaces.Dict(state=spaces.Box(-99, 99, (3,)))
        self.single_action_space, self.lengths = spaces.Box(-99, 99, (3,)), np.array([2, 5, 8])

    def reset(self, *, seed=None, options=None):
        self.steps = np.where(options["reset_mask"], 0, self.steps) if options else np.zeros(3, int)
        return self._observations(), {}

    def step(self, actions):
        assert type(actions) is type(self.convert(np.zeros(1)))
        mode, was_over = self.metadata["autoreset_mode"], self.steps == self.lengths
        assert not (mode is AutoresetMode.DISABLED and was_over.any())
        self.steps = np.where(was_over, 0, self.steps + 1)
        is_over, infos = self.steps == self.lengths, {"success": self.convert(self.steps == 2)}
        if mode is AutoresetMode.SAME_STEP:
            infos = {"final_info": infos, "final_observation": self._observations(), "success": infos["success"]}
            self.steps = np.where(is_over, 0, self.steps)
        rewards = np.where(was_over, 0, 1 + np.asarray(actions)[:, 0])
        return self._observations(), *map(self.convert, (rewards, is_over, np.zeros(3, bool))), infos

    def _observations(self):
        return {"state": self.convert(np.float32(self.steps)[:, None].repeat(3, axis=1))}


@pytest.fixture(params=["numpy", "torch"])
def convert(request):
    return np.asarray if request.param == "numpy" else pytest.importorskip("torch").as_tensor


def ones(batch):
    assert isinstance(batch["state"], np.ndarray)
    return np.ones_like(batch["state"])


@modes
@pytest.mark.parametrize("kind", KINDS)
def test_envs_that_take_single_seeds_play_the_episodes_of_a_config(kind, mode):
    envs = KINDS[kind](Succeeding, mode)
    for options in ({"episodes": 8}, {"seeds": [1, 2]}, {"episodes": 7, "max_steps": 4, "epsilon": 0.5}):
        assert evaluate(noop, envs, **options) == evaluate(noop, Succeeding, workers=0, **options)
    gc.collect()
    assert not envs.closed
    envs.close()


@modes
def test_each_native_env_gets_a_fixed_number_of_episodes(mode, convert, tmp_path):
    result = evaluate(ones, Native(mode, convert), 7, record=tmp_path)
    assert (result.lengths.tolist(), result.mean) == ([2, 5, 8, 2, 5, 8, 2], 2 * 32 / 7)
    assert (result.success_rate, result.any_success_rate, result.seeded, result.truncated) == (3 / 7, 1, False, 0)
    recorded = sorted(open_dataset(tmp_path), key=lambda episode: episode.metadata["index"])
    assert [episode.observations["state"][: len(episode), 0].tolist() for episode in recorded] == [
        list(range(length)) for length in result.lengths
    ]
    cut = evaluate(ones, Native(mode, convert), 9, max_steps=4)
    assert (cut.returns.tolist(), cut.truncated) == ([4, 8, 8] * 3, 6)


@modes
@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.parametrize("memory", ["by row", "for the batch", "one episode"])
def test_a_stateful_policy_follows_its_episodes(mode, is_native, memory):
    class Counting:
        steps = np.zeros(3)

        def reset(self, mask=True):
            self.steps = np.where(mask if memory == "by row" else True, 0, self.steps)

        def __call__(self, batch):
            seen = batch["state"] if is_native else batch
            in_step = seen[..., 0] == (self.steps[0] if memory == "one episode" else self.steps)
            self.steps = self.steps + 1
            return in_step[..., None] * np.ones(3) if is_native else in_step.astype(int)

    class Together(Counting, Lockstep):
        pass

    policy = {"by row": Counting(), "for the batch": Together(), "one episode": per_observation(Counting())}[memory]
    result = evaluate(policy, Native(mode) if is_native else KINDS["sync"](Countdown, mode), 8)
    assert (len(result.episodes), result.returns.tolist()) == (8, (2 * result.lengths).tolist())


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return recording(tmp_path_factory.mktemp("arm"), [waves(60, 3, 0)])


@modes
@pytest.mark.parametrize("options", [{"execute": 3}, {"delay": 1, "max_steps": 2}, {"ensemble": 0.1}])
def test_an_io_plays_what_it_plays_in_single_envs(arm, mode, options, tmp_path):
    class Paid(Arm):
        def reset(self, *, seed=None, options=None):
            self.length = 4 + (seed or 0) % 7
            return super().reset(seed=seed)

        def step(self, action):
            observation, _, *flags, info = super().step(action)
            return observation, float(action.sum()), *flags, info | {"success": info["steps"] == 2}

    def policy(batch):
        return batch["state"].sum(axis=1, keepdims=True) / np.arange(3, 7)[:, None]

    options = {"io": fit_io(arm, history=2, horizon=4), "keys": {"state": "joints"}, "episodes": 7, **options}
    ours = evaluate(policy, KINDS["sync"](Paid, mode), record=tmp_path / "ours", **options)
    theirs = evaluate(policy, Paid, workers=0, record=tmp_path / "theirs", **options)
    assert ours.returns == pytest.approx(theirs.returns)
    assert (ours.lengths.tolist(), ours.truncated, ours.any_success_rate) == (
        theirs.lengths.tolist(),
        theirs.truncated,
        1,
    )
    kept = [
        {e.metadata["seed"]: e.actions.tolist() for e in open_dataset(tmp_path / name)} for name in ("ours", "theirs")
    ]
    assert kept[0] == kept[1]


@modes
def test_an_io_with_tokens_in_a_native_env(arm, mode, convert):
    io = fit_io(arm, horizon=3, tokenizer="uniform")
    tokens = io.encode(np.full((3, 3, 3), 0.5))
    result = evaluate(lambda batch: tokens, Native(mode, convert), 6, io=io)
    assert (result.lengths.tolist(), result.any_success_rate) == ([1, 2, 3] * 2, 1)
    assert result.returns == pytest.approx([3, 7.5, 12] * 2, abs=0.05)

    def fails_at_step_3(batch):
        return np.where(io.denormalized(batch)["state"][:, :1, None].round() == 3, -1, tokens)

    failing = evaluate(fails_at_step_3, Native(mode, convert), 6, io=io)
    assert (failing.returns, failing.failure_rate) == (pytest.approx([3, 4.5, 7.5] * 2, abs=0.05), 1 / 3)
    assert evaluate(lambda batch: 0 * tokens - 1, Native(mode, convert), 3, io=io).max == -np.inf


def test_gymnasiums_native_cartpole():
    envs = gymnasium.make_vec("CartPole-v1", 4, "vector_entry_point")
    first, again, other = (evaluate(balance, envs, 40, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first.returns.tolist() == first.lengths.tolist()
    assert first.mean == pytest.approx(evaluate(balance, "CartPole-v1", 40).mean, abs=6)
    assert first.compare(other).pairs == 40


def test_a_result_compares_with_that_of_the_same_id():
    envs = gymnasium.make_vec("CartPole-v1", 2, "sync", max_episode_steps=30)
    assert evaluate(balance, envs, 5).compare(evaluate(balance, "CartPole-v1", 5, max_episode_steps=30)).equal == 5


def test_async_envs_without_shared_memory_count_no_reset_as_a_step():
    envs = AsyncVectorEnv([lambda: Countdown(lambda seed: 3)] * 2, shared_memory=False)
    for _ in range(2):
        assert evaluate(noop, envs, 4).lengths.tolist() == [3] * 4
    envs.close()


@pytest.mark.parametrize(
    "wrap",
    [
        gymreel.wrappers.VecNormalize,
        lambda envs: gymnasium.wrappers.vector.NormalizeObservation(gymnasium.wrappers.vector.NormalizeReward(envs)),
    ],
)
def test_training_wrappers_change_no_score_and_learn_nothing(wrap):
    envs = wrap(gymnasium.make_vec("CartPole-v1", 2, "sync"))
    envs.reset(seed=0)
    count = envs.obs_rms.count
    with Evaluator(envs, every=1, episodes=4) as evaluator:
        result = evaluator(noop, 0)
        assert evaluator(noop, 1) == result
    assert result.returns.tolist() == result.lengths.tolist()
    assert (envs.obs_rms.count, envs.update_running_mean, envs.unwrapped.closed) == (count, True, False)


def test_each_envs_own_statistics_are_frozen_and_its_clipped_rewards_refused():
    envs = gymnasium.make_vec("CartPole-v1", 2, "sync", wrappers=[gymnasium.wrappers.NormalizeObservation])
    envs.reset(seed=0)
    count = envs.envs[0].obs_rms.count
    evaluate(noop, envs, 2)
    assert (envs.envs[0].obs_rms.count, envs.get_attr("update_running_mean")) == (count, (True, True))
    with pytest.raises(ConfigError, match=r'ClipReward.*mode="eval"'):
        evaluate(noop, gymreel.make_vec("CartPole-v1", 2, workers=0, ClipReward={}))


def test_infos_as_a_list_reach_a_policy_that_asks():
    def policy(batch, info):
        return info.get("is_success", np.zeros(3)).astype(int)

    envs = gymnasium.wrappers.vector.DictInfoToList(
        VectorWrapper(KINDS["sync"](lambda: Succeeding(lambda _: 4), "NextStep"))
    )
    result = evaluate(policy, envs, 5)
    assert (result.returns.tolist(), result.success_rate, result.any_success_rate) == ([5] * 5, 0, 1)


def test_replay_envs_show_no_label(tmp_path):
    ds, seen = write_labelled(tmp_path, (3, 5)), set()

    def policy(batch, info):
        seen.update(info)
        return oracle(ds, batch)[:, 0]

    result = evaluate(policy, gymreel.make_vec("gymreel/Replay-v0", 2, dataset=ds), 4)
    assert (result.mean, seen) == (0, {"instruction", "_instruction"})
    assert all(key.endswith("_error") for key in result.info)


@pytest.mark.parametrize(
    "options", [{"videos": "v"}, {"output": "o"}, {"workers": 2}, {"num_envs": 5}, {"env_id": "x"}, {"seeds": [1]}]
)
def test_what_needs_envs_of_our_own_is_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        evaluate(ones, Native(AutoresetMode.NEXT_STEP), **options)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ales_vector_env(mode, tmp_path):
    ale_py = pytest.importorskip("ale_py", "0.12")
    options = {"max_num_frames_per_episode": 200, "noop_max": 0, "use_fire_reset": False, "reward_clipping": False}
    envs = ale_py.AtariVectorEnv("breakout", 2, autoreset_mode=mode, stack_num=1, **options)
    result = evaluate(noop, envs, 3, record=tmp_path)
    assert (result.lengths.tolist(), result.truncated) == ([50] * 3, 3)
    assert open_dataset(tmp_path).lengths.tolist() == [50] * 3
    assert evaluate(noop, envs, 3) == result


@pytest.mark.filterwarnings("ignore:.*seed")
def test_envpool(tmp_path):
    envs = pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=3, seed=0)
    result = evaluate(balance, envs, 30, record=tmp_path)
    assert (
        result.returns.tolist()
        == result.lengths.tolist()
        == [episode.info["elapsed_step"] for episode in result.episodes]
    )
    assert sorted(open_dataset(tmp_path).lengths) == sorted(result.lengths)
    assert result.mean == pytest.approx(42, abs=7)
    assert evaluate(balance, envs, 7, max_steps=5).returns.tolist() == [5] * 7
    io = fit_io(open_dataset(tmp_path), horizon=2)
    chunked = evaluate(lambda batch: np.zeros((3, 2), int), envs, 6, io=io)
    assert chunked.lengths.tolist() == np.ceil(chunked.returns / 2).tolist()
    with pytest.raises(ValueError, match="50, which is no action"):
        evaluate(lambda batch: [50] * 3, envs, 3)


@pytest.mark.filterwarnings("ignore:.*seed")
def test_envpools_arguments_are_seen():
    make = partial(pytest.importorskip("envpool").make_gymnasium, num_envs=2)
    for name in ("reward_clip", "episodic_life"):
        with pytest.raises(ConfigError, match=name):
            evaluate(noop, make("Asterix-v5", **{name: True}), 2)
    with pytest.raises(ConfigError, match="batch_size"):
        evaluate(noop, make("CartPole-v1", batch_size=1), 2)
    asterix, boxing = (evaluate(noop, make(game), 2, max_steps=2) for game in ("Asterix-v5", "Boxing-v5"))
    assert evaluate(noop, make("Boxing-v5", seed=1), 2, max_steps=2).compare(boxing).equal == 2
    with pytest.raises(ConfigError, match=r"asterix.*boxing"):
        asterix.compare(boxing)


def test_ales_clipped_rewards_never_pass_in_silence(caplog):
    vector_env = pytest.importorskip("ale_py.vector_env")
    with pytest.raises(ConfigError, match="reward_clipping"):
        evaluate(noop, gymnasium.make_vec("ALE/Asterix-v5", 1), 1)
    for clips in (False, True):
        result = evaluate(noop, vector_env.AtariVectorEnv("asterix", 1, reward_clipping=clips), 1, max_steps=150)
        assert result.mean > 0
        assert ("reward_clipping=False" in caplog.text) == clips


class OneLife(gymnasium.Wrapper):
    was_real_done = True  # as in the EpisodicLifeEnv of SB3, CleanRL and DI-engine


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wrap", [lambda env: gymnasium.wrappers.TransformReward(env, lambda r: r + 100), OneLife])
def test_any_librarys_training_wrappers_are_refused_inside_envs_without_an_id(kind, wrap):
    envs = KINDS[kind](lambda: wrap(Countdown()), "NextStep")
    with pytest.raises(ConfigError, match=r"TransformReward|OneLife"):
        evaluate(noop, envs, 3)
    envs.close()


@pytest.mark.parametrize("wrappers", ["wrappers", "vector_wrappers"])
def test_a_normaliser_that_has_seen_nothing_is_refused(wrappers):
    envs = gymreel.make_vec({"env_id": "CartPole-v1", wrappers: ["NormalizeObservation"]}, 2, workers=0)
    with pytest.raises(ConfigError, match="has seen no observation"):
        evaluate(noop, envs, 2)


def test_envs_without_an_id_compare_by_their_class():
    ours = evaluate(noop, KINDS["sync"](Countdown, "NextStep"), 3)
    assert ours.compare(evaluate(noop, Countdown, 3, workers=0)).equal == 3
    with pytest.raises(ConfigError, match="different tasks"):
        ours.compare(evaluate(noop, KINDS["sync"](Succeeding, "NextStep"), 3))


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize("action", [-1, 3, 2**32, np.inf])
def test_a_discrete_action_outside_the_space_is_refused(is_vector, action):
    envs = gymnasium.make_vec("Acrobot-v1", 2) if is_vector else "Acrobot-v1"
    with pytest.raises(ValueError, match="no action of Discrete"):
        evaluate(lambda batch: [action] * len(batch), envs, 2)


@pytest.mark.parametrize("is_vector", [False, True])
def test_limits_compare_in_the_envs_own_steps(is_vector, tmp_path):
    def played(max_steps, shape=(1,), wrappers=(), **options):
        config = {"env_id": "Pendulum-v1", "wrappers": list(wrappers)}
        envs = gymreel.make_vec(config, 2) if is_vector else config
        return evaluate(lambda batch: np.zeros((2, *shape)), envs, 2, max_steps=max_steps, **options)

    plain, skip = played(8), {"FrameSkip": {"skip": 4}}
    evaluate(lambda batch: batch[:, :1], "Pendulum-v1", 1, max_steps=9, record=tmp_path)
    io = fit_io(open_dataset(tmp_path), horizon=4)
    for options in ({"wrappers": [skip]}, {"io": io, "shape": (4, 1)}):
        assert played(2, **options).compare(plain).pairs == 2
        with pytest.raises(ConfigError, match="is 32 and 8"):
            played(8, **options).compare(plain)
    chunked = played(2, (4, 1), io=io)
    stored = {key: value for key, value in chunked.settings.items() if key != "actions_per_step"}
    assert replace(chunked, settings=stored).compare(chunked).equal == 2
    limit = {"TimeLimit": {"max_episode_steps": 8}}
    with pytest.raises(ConfigError, match="TimeLimit is 32 and 8"):
        played(None, wrappers=[skip, limit]).compare(played(None, wrappers=[limit]))
